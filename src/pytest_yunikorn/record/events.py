"""History events: what a test did, which faults fired, and where the record is incomplete.

Code reads an event's type and fields. `describe` renders it for people, and nothing parses that text.
"""

import time
from typing import Literal

from msgspec import field
from typing_extensions import override

from pytest_yunikorn.record.objects import FrozenData
from pytest_yunikorn.record.resources import Resources, format_resources

ApiCall = Literal["bind", "delete", "create"]
FaultEffect = Literal["deny", "delay", "lose_reply", "conflict", "throttle", "kill_before", "kill_after"]
NodeOperation = Literal["label", "taint", "untaint", "cordon", "uncordon", "resize", "delete", "restore"]
FlapMethod = Literal["delete", "cordon", "taint"]
WatchRecovery = Literal["resume", "drop", "relist"]

_NODE_OPERATION_TEXTS: dict[NodeOperation, str] = {
    "label": "labelled",
    "taint": "tainted",
    "untaint": "untainted",
    "cordon": "cordoned",
    "uncordon": "uncordoned",
    "resize": "resized",
    "delete": "deleted",
    "restore": "created again",
}
_FAULT_EFFECT_TEXTS: dict[FaultEffect, str] = {
    "deny": "denied",
    "delay": "delayed by {delay:g} s",
    "lose_reply": "executed, and its reply lost",
    "conflict": "answered with 409",
    "throttle": "answered with 429",
    "kill_before": "not forwarded, and the scheduler killed",
    "kill_after": "executed, and the scheduler killed before the reply",
}


def get_object_name(ref: str) -> str:
    """Return the last segment of an object reference such as `pod/NAMESPACE/NAME`."""
    return ref.rpartition("/")[2]


class HistoryEvent(FrozenData, frozen=True, kw_only=True, tag_field="type"):
    """The base of all history events. Each subclass's `tag` is stored, so it must not change."""

    at: float = field(default_factory=time.time)

    @property
    def objects(self) -> tuple[str, ...]:
        """References to the objects that the event affects."""
        return ()

    def describe(self) -> str:
        """Render the event as one clause."""
        raise NotImplementedError


class NodesAdded(HistoryEvent, frozen=True, tag="nodesAdded"):
    """The test added `count` nodes, each with `capacity` available."""

    count: int
    capacity: Resources

    @override
    def describe(self) -> str:
        return f"{self.count} nodes were added, each with {format_resources(self.capacity)}"


class NodeChanged(HistoryEvent, frozen=True, tag="nodeChanged"):
    """The test edited, deleted or re-created the Node object named `node`."""

    node: str
    operation: NodeOperation

    @property
    @override
    def objects(self) -> tuple[str, ...]:
        return (f"node/{self.node}",)

    @override
    def describe(self) -> str:
        return f"{self.node} was {_NODE_OPERATION_TEXTS[self.operation]}"


class PodEvent(HistoryEvent, frozen=True):
    """The base of events on one pod. `pod` is its reference."""

    pod: str

    @property
    @override
    def objects(self) -> tuple[str, ...]:
        return (self.pod,)


class PodSubmitted(PodEvent, frozen=True, tag="podSubmitted"):
    """The test created a pod for `queue`."""

    queue: str

    @override
    def describe(self) -> str:
        return f"{get_object_name(self.pod)} was submitted to {self.queue}"


class PodPatched(PodEvent, frozen=True, tag="podPatched"):
    """The test patched a pod."""

    @override
    def describe(self) -> str:
        return f"{get_object_name(self.pod)} was edited"


class PodBoundByTest(PodEvent, frozen=True, tag="podBoundByTest"):
    """The test bound a pod, as another scheduler would."""

    node: str

    @override
    def describe(self) -> str:
        return f"{get_object_name(self.pod)} was bound to {self.node} by the test"


class PodDeleted(PodEvent, frozen=True, tag="podDeleted"):
    """The test deleted a pod."""

    @override
    def describe(self) -> str:
        return f"{get_object_name(self.pod)} was deleted by the test"


class PlaceholdersTimedOut(PodEvent, frozen=True, tag="placeholdersTimedOut"):
    """The test observed the placeholder timeout of the gang whose originator is `pod`."""

    @override
    def describe(self) -> str:
        return f"the placeholders of {get_object_name(self.pod)} timed out"


class WorkloadCreated(HistoryEvent, frozen=True, tag="workloadCreated"):
    """The test created a controller object, such as a Job."""

    kind: str
    name: str

    @override
    def describe(self) -> str:
        return f"{self.kind} {self.name} was created"


class WorkloadDeleted(HistoryEvent, frozen=True, tag="workloadDeleted"):
    """The test deleted a controller object."""

    name: str

    @override
    def describe(self) -> str:
        return f"{self.name} was deleted by the test"


class CallFaulted(PodEvent, frozen=True, tag="callFaulted"):
    """The fault named `fault` fired on one of the scheduler's API calls, for the `count`th time out of `times`."""

    call: ApiCall
    effect: FaultEffect
    fault: str
    count: int
    times: int | None = None
    delay: float = 0

    @override
    def describe(self) -> str:
        effect = _FAULT_EFFECT_TEXTS[self.effect].format(delay=self.delay)
        count = f"{self.count} of {self.times}" if self.times else f"number {self.count}"
        return f"the scheduler's {self.call} of {get_object_name(self.pod)} was {effect} (fault {self.fault}, {count})"


class NodeFlapped(HistoryEvent, frozen=True, tag="nodeFlapped"):
    """A node was unavailable for the duration of a fault, while `pods` were bound to it."""

    node: str
    method: FlapMethod
    pods: tuple[str, ...] = ()

    @property
    @override
    def objects(self) -> tuple[str, ...]:
        return (f"node/{self.node}", *self.pods)

    @override
    def describe(self) -> str:
        return f"{self.node} flapped (fault node_flap, {self.method})"


class WatchHeld(HistoryEvent, frozen=True, tag="watchHeld"):
    """The proxy withheld the scheduler's watch events for `resource` until now."""

    resource: str
    recovery: WatchRecovery

    @override
    def describe(self) -> str:
        return f"the scheduler's watch on {self.resource} was held (then: {self.recovery})"


class SchedulerRestarted(HistoryEvent, frozen=True, tag="schedulerRestarted"):
    """The scheduler process was killed and is about to start. Each restart begins the next epoch."""

    # The build that starts, as `--yunikorn` would name it. Empty if the build does not change.
    build: str = ""

    @override
    def describe(self) -> str:
        if self.build:
            return f"the scheduler was restarted as the build {self.build}"
        return "the scheduler was restarted"


class ConfigMapChanged(HistoryEvent, frozen=True, tag="configMapChanged"):
    """The full content of one of YuniKorn's config maps, at the start of the run and after each write."""

    name: str
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, str] = field(default_factory=dict)

    @override
    def describe(self) -> str:
        return f"the config map {self.name} was written"


class AdmissionProbed(HistoryEvent, frozen=True, tag="admissionProbed"):
    """The admission controller routed a plain pod in `namespace` to YuniKorn, in a dry run."""

    namespace: str

    def describe(self) -> str:
        """Return the probe as a line of the timeline."""
        return f"the admission controller handled a probe in {self.namespace}"


class CoreEventGap(HistoryEvent, frozen=True, tag="coreEventGap"):
    """Core events `first_sequence` to `last_sequence` of `epoch` were lost. None means an unknown bound."""

    cause: Literal["overflow", "disabled"]
    epoch: int
    first_sequence: int | None = None
    last_sequence: int | None = None

    def describe(self) -> str:
        """Return the gap as a line of the timeline."""
        if self.cause == "disabled":
            return "the core's event tracking is disabled, so evictions are not checked"
        return "the core's event ring overflowed, so earlier evictions are not checked"


AnyEvent = (
    NodesAdded
    | NodeChanged
    | PodSubmitted
    | PodPatched
    | PodBoundByTest
    | PodDeleted
    | PlaceholdersTimedOut
    | WorkloadCreated
    | WorkloadDeleted
    | CallFaulted
    | NodeFlapped
    | WatchHeld
    | SchedulerRestarted
    | ConfigMapChanged
    | AdmissionProbed
    | CoreEventGap
)
FAULT_EVENT_TYPES = (CallFaulted, NodeFlapped, WatchHeld)
# After one of these, the scheduler's state cannot be reused by another trial.
DISRUPTIVE_EVENT_TYPES = (*FAULT_EVENT_TYPES, SchedulerRestarted)
