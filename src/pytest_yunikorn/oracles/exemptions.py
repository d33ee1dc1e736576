"""Exemptions: a check skips an object only for a named reason, and until a deadline."""

from enum import Enum

import msgspec

from pytest_yunikorn.oracles.findings import Finding


class Reason(Enum):
    """Why an object is not checked, and what ends that. A group of checks may define its own subclass."""

    def __init__(self, description: str, ends_when: str) -> None:
        self.description = description
        self.ends_when = ends_when

    @property
    def id(self) -> str:
        """The reason's name in JSON and in messages."""
        return self.name.lower().replace("_", "-")


class ExemptionReason(Reason):
    """The reasons that the checks on accounting, gangs, progress and preemption share."""

    IN_FLIGHT = ("it was changing while the state was collected", "its grace period ends")
    OUT_OF_SCOPE = ("it is not this test's own object on a shared scheduler", "the test ends")
    TERMINATING = ("the pod is being deleted", "60 s after its deletion grace period")
    BINDING_VOLUMES = (
        "the pod has a node and waits for its volumes",
        "service.volumeBindTimeout expires, or the shim logs that the binding failed",
    )
    REPLACING_PLACEHOLDER = ("the member replaces a placeholder on another node", "that placeholder is deleted")
    NODE_DELETED = ("the pod's node was deleted", "the pod is deleted or the node is registered again")
    RECOVERED_POD = ("the scheduler did not see its own bind of the pod succeed", "the pod is updated or deleted")
    FOREIGN_POD_BEFORE_1_7 = ("releases before 1.7 do not track each foreign pod", "the pod is deleted")
    GANG_METADATA_IGNORED = ("the shim may ignore the pod's gang metadata", "the pod is deleted")
    INVALID_TASK_GROUPS = ("the shim rejects the pod's task groups, so it has no gang", "the pod is deleted")
    COMPLETING = ("the application is Completing", "the core's 30 s completing timeout expires")
    APPLICATION_COUNT_CAPPED = ("the core stops counting at maxapplications", "the queue is within that limit")
    GATED = ("the pod has a scheduling gate", "the gate is removed")
    HAS_CLAIMS = ("the pod's claims are not modelled", "the pod is bound or deleted")
    GANG_NOT_READY = ("the pod waits for its gang's placeholders", "they are placed or time out")
    GANG_TIMING_OUT = ("the gang is handling its timeout", "its placeholders are deleted")
    GANG_NOT_ENFORCEABLE = ("the gang began bound, had ended, or lost its originator before a restart", "that bind")
    CONSTRAINTS_NOT_MODELLED = ("the pod has a constraint that the fit check does not model", "it is bound or deleted")
    QUEUE_NOT_SCHEDULED = ("the queue is stopped, not a leaf, or backs off", "the queue's configuration changes")
    LIMIT_MAY_BE_REACHED = ("a user, group or application limit may be reached", "the limit certainly has headroom")
    PREEMPTION_IN_PROGRESS = ("victims have been selected", "they are deleted")
    TIMER_RUNNING = ("a delay of YuniKorn's has not expired", "that delay expires")
    QUEUE_UNKNOWN = ("the pod's queue or user at that time is unknown", "that bind or eviction")
    REPLACED_PLACEHOLDER = ("the member may have taken over a placeholder's allocation", "that bind")
    DELETED_BY_TEST = ("the test deleted the victim too", "that eviction")
    ALREADY_TERMINATING = ("the victim was being deleted before it was selected", "that eviction")
    CORE_EVENTS_LOST = ("core events were lost, so evictions may be unknown", "the end of that gap")
    PLACEMENT_MAY_CHANGE = ("the application's first pod or its placement inputs changed", "that restart")
    PROTECTED_FROM_EVICTION = ("guarantees or DaemonSets protect all of the queue's pods", "a pod becomes evictable")
    MAXIMUM_NEVER_LOWERED = ("the queue is over a maximum that was not lowered in the run", "it is lowered")


class Exemption(msgspec.Struct, frozen=True):
    """A check skipped the object `ref`."""

    ref: str
    reason: Reason
    # The Unix time at which the exemption ends. None if that is the event `reason.ends_when`, whose time is unknown.
    deadline: float | None = None


def exempt_until(finding: Finding, reason: Reason, deadline: float, now: float) -> Finding | Exemption:
    """Return an exemption for the object of `finding` before `deadline`, and the finding itself from then on."""
    if now < deadline:
        return Exemption(finding.objects[0], reason, deadline)
    return finding
