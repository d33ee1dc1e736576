"""Pods and nodes as the API serves them. Commands and environment values are left out on purpose."""

import re
from datetime import datetime
from typing import Any

import msgspec

from pytest_yunikorn.record import resources
from pytest_yunikorn.record.resources import Quantities, Resources
from pytest_yunikorn.record.task_groups import TaskGroup, parse_task_groups

YK = "yunikorn.apache.org/"
APP_ID = YK + "app-id"
QUEUE = YK + "queue"
TASK_GROUPS = YK + "task-groups"
TASK_GROUP_NAME = YK + "task-group-name"
GANG_PARAMETERS = YK + "schedulingPolicyParameters"
ALLOW_PREEMPTION = YK + "allow-preemption"
USER_INFO = YK + "user.info"
PLACEHOLDER = "internal." + YK + "placeholder"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DEFAULT_PLACEHOLDER_TIMEOUT = 900


class Data(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Fields are camelCase in JSON. Unknown ones are ignored, and missing ones take their default."""


class FrozenData(msgspec.Struct, rename="camel", omit_defaults=True, gc=False, frozen=True):
    """An immutable `Data`."""


class Owner(Data):
    """An owner reference."""

    kind: str = ""
    name: str = ""
    uid: str = ""


class Metadata(Data):
    """An object's metadata."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Owner] = []
    finalizers: list[str] = []

    def get_deletion_request_time(self) -> float:
        """Return when the deletion was requested, or 0. `deletion_timestamp` is the end of its grace period."""
        if self.deletion_timestamp is None:
            return 0
        return self.deletion_timestamp.timestamp() - self.deletion_grace_period_seconds


class Requirements(Data):
    """The resource requests of a container or a pod."""

    requests: Quantities = {}


class Port(Data):
    """A container's port."""

    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    # The API server always sets it, so it is empty only in a record that kept neither it nor `host_ip`.
    protocol: str = ""


class Container(Data):
    """A container's specification."""

    name: str = ""
    resources: Requirements | None = None
    restart_policy: str = ""
    ports: list[Port] = []


class Toleration(Data):
    """A pod's toleration of taints."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Taint(Data):
    """A node's taint."""

    key: str = ""
    value: str = ""
    effect: str = ""


class Named(Data):
    """An entry of which only the name or the presence matters."""

    name: str = ""


class Claim(Data):
    """A reference to a persistent volume claim."""

    claim_name: str = ""


class Volume(Data):
    """A pod's volume. Only the sources that affect scheduling are kept."""

    persistent_volume_claim: Claim | None = None
    ephemeral: Named | None = None


class PodSpec(Data):
    """The fields of a pod's specification that affect scheduling."""

    node_name: str = ""
    scheduler_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Requirements | None = None
    overhead: Quantities = {}
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    affinity: dict[str, Any] = {}
    topology_spread_constraints: list[dict[str, Any]] = []
    scheduling_gates: list[Named] = []
    resource_claims: list[Named] = []
    volumes: list[Volume] = []
    termination_grace_period_seconds: int = 30


class Condition(Data):
    """A condition of a pod or a node."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    last_heartbeat_time: datetime | None = None


class TerminatedState(Data):
    """The state of a container that has exited."""

    finished_at: datetime | None = None


class ContainerState(Data):
    """A container's current state."""

    terminated: TerminatedState | None = None


class ContainerStatus(Data):
    """A container's status."""

    name: str = ""
    state: ContainerState | None = None
    restart_count: int = 0
    allocated_resources: Quantities = {}
    resources: Requirements | None = None


class PodStatus(Data):
    """A pod's status."""

    phase: str = "Pending"
    reason: str = ""
    resize: str = ""
    qos_class: str = ""
    start_time: datetime | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []

    def condition(self, kind: str) -> Condition:
        """Return the condition of type `kind`, or an empty one."""
        return next((condition for condition in self.conditions if condition.type == kind), Condition())

    def find_container_status(self, name: str) -> ContainerStatus | None:
        """Return the status of the container or init container `name`, if it has one."""
        for status in self.container_statuses + self.init_container_statuses:
            if status.name == name:
                return status
        return None

    @property
    def resize_infeasible(self) -> bool:
        """Whether the kubelet has rejected a resize as infeasible."""
        return self.resize == "Infeasible" or self.condition("PodResizePending").reason == "Infeasible"

    def get_latest_timestamp(self) -> float:
        """Return the latest time in this status, in seconds since the epoch, or 0."""
        times = [self.start_time]
        times += [condition.last_transition_time for condition in self.conditions]
        for status in self.container_statuses:
            if status.state and status.state.terminated:
                times.append(status.state.terminated.finished_at)
        return max(map(to_epoch_seconds, times))


class GangSpec(Data):
    """A gang's task groups, its style, and its placeholder timeout in seconds."""

    groups: list[TaskGroup]
    hard: bool
    timeout: int


class Pod(Data):
    """A pod."""

    metadata: Metadata
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def uid(self) -> str:
        """The UID, which is also the core's allocation key."""
        return self.metadata.uid

    @property
    def name(self) -> str:
        """The name within its namespace."""
        return self.metadata.name

    @property
    def ref(self) -> str:
        """The reference that findings use: pod/NAMESPACE/NAME."""
        return f"pod/{self.metadata.namespace}/{self.metadata.name}"

    @property
    def node(self) -> str:
        """The name of the node that the pod is bound to, or ""."""
        return self.spec.node_name

    @property
    def created(self) -> float:
        """The creation time in whole seconds since the epoch, or 0."""
        return to_epoch_seconds(self.metadata.creation_timestamp)

    @property
    def ended(self) -> bool:
        """Whether the phase is Succeeded or Failed."""
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        """Whether the pod's deletion has been requested."""
        return self.metadata.deletion_timestamp is not None

    @property
    def waiting(self) -> bool:
        """Whether the pod still needs a node."""
        return not (self.node or self.ended or self.terminating)

    @property
    def foreign(self) -> bool:
        """Whether the pod belongs to another scheduler."""
        return self.spec.scheduler_name != "yunikorn"

    @property
    def placeholder(self) -> bool:
        """Whether the pod is a gang's placeholder."""
        annotations = self.metadata.annotations
        flag = annotations.get(PLACEHOLDER) or annotations.get(YK + "placeholder")
        flag = flag or self.metadata.labels.get("placeholder")
        return flag in ("true", "True", "TRUE", "t", "T", "1")

    @property
    def task_group(self) -> str:
        """The name of the pod's task group, or ""."""
        return self.metadata.annotations.get(TASK_GROUP_NAME, "")

    @property
    def app_id(self) -> str:
        """The application id that the pod declares, or "" if YuniKorn generates one."""
        labels = self.metadata.labels
        app_id = (
            labels.get(APP_ID)
            or self.metadata.annotations.get(APP_ID)
            or labels.get("applicationId")
            or labels.get("spark-app-selector", "")
        )
        return app_id.replace("-uniqueautogen", f"-{self.uid}")

    @property
    def required_node(self) -> str:
        """The node that a DaemonSet's pod requires, or ""."""
        if not any(owner.kind == "DaemonSet" for owner in self.metadata.owner_references):
            return ""
        for term in self.node_terms:
            for requirement in term.get("matchFields") or []:
                if requirement.get("key") == "metadata.name" and requirement.get("values"):
                    return str(requirement["values"][0])
        return ""

    @property
    def node_terms(self) -> list[dict[str, Any]]:
        """The terms of the required node affinity."""
        node_affinity = self.spec.affinity.get("nodeAffinity") or {}
        node_selector = node_affinity.get(REQUIRED) or {}
        return list(node_selector.get("nodeSelectorTerms") or [])

    @property
    def claim_names(self) -> list[str]:
        """The names of the persistent volume claims that the pod refers to."""
        claims = (volume.persistent_volume_claim for volume in self.spec.volumes)
        return [claim.claim_name for claim in claims if claim]

    @property
    def has_claims(self) -> bool:
        """Whether the pod has a volume claim or a resource claim."""
        if self.spec.resource_claims:
            return True
        return any(volume.persistent_volume_claim or volume.ephemeral for volume in self.spec.volumes)

    def gang(self) -> GangSpec | None:
        """Return the gang that the pod declares. YuniKorn treats an invalid declaration as none."""
        try:
            groups = parse_task_groups(self.metadata.annotations.get(TASK_GROUPS, ""))
        except ValueError:
            return None
        if not groups:
            return None
        parameters = self.metadata.annotations.get(GANG_PARAMETERS, "")
        timeout_match = re.search(r"placeholderTimeoutInSeconds=([1-9]\d{0,9})\b", parameters)
        timeout = int(timeout_match[1]) if timeout_match else DEFAULT_PLACEHOLDER_TIMEOUT
        return GangSpec(groups, hard="gangSchedulingStyle=Hard" in parameters.split(), timeout=timeout)

    def find_task_groups_error(self) -> str:
        """Return why YuniKorn ignores the pod's task groups annotation, or "" if it is valid or absent."""
        try:
            parse_task_groups(self.metadata.annotations.get(TASK_GROUPS, ""))
        except ValueError as error:
            return str(error)
        return ""

    def size(self) -> Resources:
        """Return the effective request by Kubernetes' rules, plus one of the resource `pods`."""
        size = resources.sum_resources([{"pods": 1}, *map(self._get_request, self.spec.containers)])
        sidecar_total: Resources = {}
        init_peak: Resources = {}
        for container in self.spec.init_containers:
            running_total = resources.add_resources(sidecar_total, self._get_request(container))
            init_peak = resources.get_maximum(init_peak, running_total)
            if container.restart_policy == "Always":
                sidecar_total = running_total
        if init_peak:
            size = resources.get_maximum(resources.add_resources(size, sidecar_total), init_peak)
        if self.spec.resources:
            size |= resources.parse_quantities(self.spec.resources.requests)
        if self.spec.overhead:
            size = resources.add_resources(size, resources.parse_quantities(self.spec.overhead))
        return size

    def _get_request(self, container: Container) -> Resources:
        requests = container.resources.requests if container.resources else {}
        status = self.status.find_container_status(container.name)
        if status is None or status.resources is None:
            return resources.parse_quantities(requests)
        if requests == status.resources.requests == status.allocated_resources:
            return resources.parse_quantities(requests)
        # During a resize the largest value counts, except for a request that is infeasible.
        candidates = [status.resources.requests, status.allocated_resources]
        if not self.status.resize_infeasible:
            candidates.append(requests)
        return resources.get_maximum(*map(resources.parse_quantities, candidates))


class NodeSpec(Data):
    """A node's specification."""

    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(Data):
    """A node's status."""

    allocatable: Quantities = {}
    conditions: list[Condition] = []


class Node(Data):
    """A node."""

    metadata: Metadata
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def name(self) -> str:
        """The node's name."""
        return self.metadata.name

    def capacity(self) -> Resources:
        """Return the allocatable resources, which YuniKorn calls the capacity."""
        return resources.parse_quantities(self.status.allocatable)


class VolumeClaim(Data):
    """A persistent volume claim. Only its existence and its deletion are read."""

    metadata: Metadata


class ConfigMap(Data):
    """A config map."""

    metadata: Metadata
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}

    @property
    def name(self) -> str:
        """The name within its namespace."""
        return self.metadata.name


def to_epoch_seconds(time: datetime | None) -> float:
    """Return `time` in seconds since the epoch, or 0 for None."""
    return time.timestamp() if time else 0


def get_latest_timestamp(item: Pod | Node) -> float:
    """Return the time of the latest change that `item` shows. It was read from the API then or later."""
    times = [to_epoch_seconds(item.metadata.creation_timestamp), item.metadata.get_deletion_request_time()]
    if isinstance(item, Pod):
        times.append(item.status.get_latest_timestamp())
    else:
        for condition in item.status.conditions:
            times.append(to_epoch_seconds(condition.last_transition_time))
            times.append(to_epoch_seconds(condition.last_heartbeat_time))
    return max(times)
