"""The steps of a scenario. Sizes are in slots of 100m CPU, and memory is in units of 100M.

Field names are the keys of scenario files, so they must not change.
"""

import functools
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import yaml

Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9]{0,15}\Z")]
QueueName = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9]{0,15}(\.[a-z][a-z0-9]{0,15}){0,5}\Z")]
Amount = Annotated[int, msgspec.Meta(ge=0, le=1000)]
Count = Annotated[int, msgspec.Meta(ge=1, le=100)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=120)]
# A release, `core` or a path. An image is refused, so that a file from a ticket cannot run a third party's program.
Build = Annotated[str, msgspec.Meta(pattern=r"^(\d+\.\d+\.\d+|core|\.{0,2}/.+)\Z")]
# The keys of the config map that can affect scheduling, and that the harness does not depend on.
SettingKey = Literal[
    "admissionController.filtering.generateUniqueAppId",
    "event.RESTResponseSize",
    "event.requestCapacity",
    "event.ringBufferCapacity",
    "health.checkInterval",
    "log.level",
    "service.clusterId",
    "service.disableGangScheduling",
]


class Step(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The base of all steps."""

    # Start the next step without waiting for the scheduler to converge.
    hurry: bool = False


StepT = TypeVar("StepT", bound=Step)


class Node(Step, kw_only=True):
    """Adds a simulated node."""

    name: Name
    slots: Amount = 4
    memory: Amount = 0
    gpus: Amount = 0
    zone: Name | None = None


class ChangeNode(Step, kw_only=True):
    """Modifies, deletes or restores a node. `slots` applies to resize, and `zone` to relabel."""

    node: Name
    do: Literal["cordon", "uncordon", "taint", "untaint", "delete", "restore", "flap", "resize", "relabel"]
    slots: Amount = 4
    zone: Name | None = None


class Queue(Step, kw_only=True):
    """Adds a queue, or replaces all settings of an existing one."""

    name: QueueName
    guaranteed: Amount = 0
    guaranteed_memory: Amount = 0
    max: Amount = 0
    max_memory: Amount = 0
    max_applications: Amount = 0
    # The user that the user limits apply to. By default they apply to every user.
    user: Name | None = None
    user_max: Amount = 0
    user_applications: Amount = 0
    # The group that the group limits apply to. By default it is the one that contains all named users.
    group: Name | None = None
    group_max: Amount = 0
    group_applications: Amount = 0
    # The wildcard limit, which all other groups share.
    other_groups_max: Amount = 0
    # The user and the group of the submit ACL, and the user of the admin ACL.
    submitter: Name | None = None
    submit_group: Name | None = None
    admin: Name | None = None
    # Seconds after which a lowered maximum is enforced.
    quota_delay: Amount = 0
    # Makes the queue a parent. Its pods go to a dynamic child, whose template has this maximum.
    child_max: Amount = 0
    child_guaranteed: Amount = 0
    child_applications: Amount = 0
    child_properties: dict[str, str] = {}
    properties: dict[str, str] = {}


class RemoveQueue(Step, kw_only=True):
    """Removes a queue and its descendants from the configuration."""

    queue: QueueName


class Partition(Step, kw_only=True):
    """Replaces all settings of the partition."""

    node_sort: Literal["fair", "binpacking"] = "fair"
    weights: dict[Literal["vcore", "memory", "gpus"], Amount] = {}
    # A placement rule before the others: one queue per user or per namespace (tag), or `queue` for all.
    rule: Literal["none", "user", "tag", "fixed"] = "none"
    queue: QueueName | None = None
    create: bool = True
    # The rule's filter.
    user: Name | None = None
    group: Name | None = None
    filter: Literal["allow", "deny"] = "allow"
    # Removes the root queue's wildcard submit ACL.
    closed: bool = False
    preemption: bool = True
    # The limit of each user across all queues.
    user_max: Amount = 0
    # Unlike the other fields, these stay until a later step changes them.
    settings: dict[SettingKey, str] = {}


class Submission(Step, kw_only=True):
    """The base of the steps that submit to a queue."""

    name: Name
    # By default, the queue that YuniKorn creates for the namespace.
    queue: QueueName | None = None
    size: Amount = 1
    priority: Annotated[int, msgspec.Meta(ge=-1000, le=1000)] = 0
    user: Name | None = None
    # The groups of `user`, besides the one that contains all named users.
    groups: tuple[Name, ...] = ()
    # The limits that the annotations of its namespace set. Steps with equal limits share a namespace.
    namespace: dict[Literal["max", "guaranteed", "applications"], Count] = {}


class Pod(Submission, kw_only=True):
    """Submits one pod."""

    app: Name | None = None
    # The keys that carry the application id and the queue. By default they are a label and an annotation.
    named_by: Literal["default", "labels", "annotations", "legacy", "spark", "nothing"] = "default"
    memory: Amount = 0
    gpus: Amount = 0
    sized_by: Literal["container", "init", "sidecar", "pod", "overhead"] = "container"
    node: Name | None = None
    # The mechanism that pins the pod to `node`.
    via: Literal["selector", "daemon", "nodeName", "volume"] = "selector"
    zone: Name | None = None
    constraint: Literal["none", "port", "avoid", "join", "spread"] = "none"
    # The domain of `constraint`.
    topology: Literal["node", "zone"] = "node"
    # Tolerates the taint that `ChangeNode` adds.
    tolerates: bool = False
    never_preempts: bool = False
    opts_out: bool = False
    foreign: bool = False
    gated: bool = False
    finalizer: bool = False
    grace: Amount = 0
    seconds: Seconds | None = None


class Gang(Submission, kw_only=True):
    """Submits an originator pod that declares `members` placeholders of `size`."""

    members: Count = 2
    style: Literal["Hard", "Soft"] = "Soft"
    timeout: Amount = 600
    node: Name | None = None


class Workload(Submission, kw_only=True):
    """Submits one application whose pods a controller creates and replaces."""

    kind: Literal["Job", "Deployment", "StatefulSet"] = "Deployment"
    replicas: Count = 1


class Member(Step, kw_only=True):
    """Submits a member of a gang. `size` and `node` override those of its task group."""

    gang: Name
    name: Name
    size: Amount | None = None
    node: Name | None = None


class ChangePod(Step, kw_only=True):
    """Modifies or deletes a pod, one pod of a workload, or with `placeholder` one placeholder of a gang."""

    pod: Name
    do: Literal["delete", "kill", "finish", "touch", "resize", "ungate", "hold", "release", "bind"]
    placeholder: bool = False
    size: Count = 1
    node: Name | None = None


class Fault(Step, kw_only=True):
    """Injects a fault into one API call of the scheduler: the first match after `after` matches have passed."""

    do: Literal["deny", "delay", "lose_reply", "conflict", "throttle", "kill_before", "kill_after"]
    call: Literal["bind", "delete", "create"]
    pods: Literal["any", "placeholders", "real"] = "any"
    after: Amount = 0


class HoldWatch(Step, kw_only=True):
    """Withholds pod events from the scheduler during the next `steps` steps."""

    steps: Count = 1
    then: Literal["resume", "drop", "relist"] = "resume"


class Restart(Step, kw_only=True):
    """Restarts the scheduler. The build `to` then runs until the scenario ends: an upgrade or a rollback."""

    to: Build | None = None


class Wait(Step, kw_only=True):
    """Waits for `seconds` while the oracles are evaluated."""

    seconds: Seconds = 1


STEP_TYPE_BY_KIND: dict[str, type[Step]] = {
    "node": Node,
    "change_node": ChangeNode,
    "queue": Queue,
    "remove_queue": RemoveQueue,
    "partition": Partition,
    "pod": Pod,
    "gang": Gang,
    "member": Member,
    "workload": Workload,
    "change_pod": ChangePod,
    "fault": Fault,
    "hold_watch": HoldWatch,
    "restart": Restart,
    "wait": Wait,
}
KIND_BY_STEP_TYPE = {step_type: kind for kind, step_type in STEP_TYPE_BY_KIND.items()}


def needs_proxy(step: Step) -> bool:
    """Return whether `step` requires the API proxy, which only the local cluster has."""
    if isinstance(step, Fault):
        return step.do not in ("deny", "delay")
    return isinstance(step, HoldWatch)


@functools.cache
def _get_fields(step_type: type[Step]) -> tuple[msgspec.structs.FieldInfo, ...]:
    """msgspec evaluates the annotations on every call, which would dominate the generator's time."""
    return msgspec.structs.fields(step_type)


def get_explicit_fields(step: Step) -> dict[str, Any]:
    """Return the fields of `step` that differ from their defaults."""
    values = msgspec.structs.asdict(step)
    explicit_fields = {}
    for field in _get_fields(type(step)):
        value = values[field.name]
        if value != field.default and value != {}:
            explicit_fields[field.name] = value
    return explicit_fields


def get_required_field_names(step: Step) -> set[str]:
    """Return the names of the fields of `step` that have no default."""
    return {field.name for field in _get_fields(type(step)) if field.required}


def reset_fields(step: StepT, field_names: set[str]) -> StepT:
    """Return a copy of `step` in which the optional fields among `field_names` have their defaults."""
    reset_names = field_names - get_required_field_names(step)
    values = {name: value for name, value in get_explicit_fields(step).items() if name not in reset_names}
    return type(step)(**values)


def format_step(step: Step) -> str:
    """Return `step` as one line of YAML, such as `pod: {name: p1}`."""
    fields = yaml.safe_dump(get_explicit_fields(step), default_flow_style=True, sort_keys=False, width=1000)
    return f"{KIND_BY_STEP_TYPE[type(step)]}: {fields.strip()}"
