"""The record of one run: everything that the oracles and the report may read.

Field names are the stored JSON keys. tests/test_formats.py pins them, so a rename needs a new format and a migration.
"""

from typing import Literal, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from pytest_yunikorn.record.core_events import ChangeDetail, CoreEvent
from pytest_yunikorn.record.dump import Config, Dump, Queue
from pytest_yunikorn.record.events import FAULT_EVENT_TYPES, AnyEvent, HistoryEvent
from pytest_yunikorn.record.objects import Data, FrozenData, Node, Pod, VolumeClaim
from pytest_yunikorn.record.trackers import Trackers

RECORD_FORMAT = 2
Event = TypeVar("Event", bound=HistoryEvent)


class SystemUnderTest(Data):
    """The YuniKorn build and the cluster that were tested. An empty `release` is an unknown build."""

    source: str = ""
    release: str = ""
    has_shim: bool = True
    cluster: str = ""
    kubernetes: str = ""

    def __str__(self) -> str:
        build = f"YuniKorn {self.release or 'of an unknown version'}"
        if not self.has_shim:
            build = f"YuniKorn's embedded core {self.release}".strip()
        elif self.source not in ("", self.release):
            build += f" ({self.source})"
        if not self.cluster:
            return build
        return f"{build} on {self.cluster}, Kubernetes {self.kubernetes}"


class Snapshot(Data):
    """The state dump and, if they were collected, the API's pods and nodes at about the same time."""

    at: float
    dump: Dump
    pods: list[Pod] | None = None
    nodes: list[Node] | None = None
    # In a snapshot before a restart, the build that ran until then. None means `Record.subject`.
    subject: SystemUnderTest | None = None
    trackers: Trackers | None = None
    # The persistent volume claims that `pods` refer to. A run collects them only if one of its own pods has a claim.
    claims: list[VolumeClaim] | None = None


class PodChange(Data):
    """One watch event on a pod, stamped on receipt."""

    at: float
    pod: Pod
    deleted: bool = field(default=False, name="gone")

    @property
    def has_ended(self) -> bool:
        """Whether the pod is deleted, or has succeeded or failed."""
        return self.deleted or self.pod.ended


class NodeChange(Data):
    """One watch event on a node, stamped on receipt."""

    at: float
    node: Node
    deleted: bool = field(default=False, name="gone")


class Reload(Data):
    """A queue configuration that was written at `at` and observed to be active at `active_at`."""

    at: float
    active_at: float = field(name="live")
    config: Config
    root: Queue


class History(Data):
    """What happened during a run. It begins with the objects and the configuration that existed at `start_time`."""

    start_time: float = field(name="began")
    pods: list[PodChange] = []
    nodes: list[NodeChange] = []
    reloads: list[Reload] = []
    events: list[AnyEvent] = []
    core_events: list[CoreEvent] = []
    before_restarts: list[Snapshot] = []
    log: str = ""

    def find_events(self, event_type: type[Event]) -> list[Event]:
        """Return the events of `event_type`, oldest first."""
        return [event for event in self.events if isinstance(event, event_type)]

    def find_faults(self) -> list[HistoryEvent]:
        """Return the events of injected faults, oldest first."""
        return [event for event in self.events if isinstance(event, FAULT_EVENT_TYPES)]

    def find_preemption_times(self) -> dict[str, float]:
        """Return, by pod UID, when the core reported the release of a preempted allocation."""
        times: dict[str, float] = {}
        for event in self.core_events:
            if event.detail == ChangeDetail.ALLOCATION_PREEMPTED:
                times.setdefault(event.reference_id, event.at)
        return times


class SchedulerFailure(Data):
    """How the scheduler stopped working."""

    kind: Literal["exit", "hang", "deadlock"]
    # The exit status, or the request that timed out.
    detail: str = ""
    log_tail: list[str] = []
    # For each deadlocked goroutine, its innermost YuniKorn functions, callee first.
    blocked_stacks: list[list[str]] = []


class FindingKey(FrozenData, frozen=True, order=True):
    """Identifies one finding across oracle passes."""

    oracle: str
    check: str
    object: str
    # The compared field. In `Record.unconfirmed_findings`, an empty one matches every field.
    field: str = ""

    def __str__(self) -> str:
        return f"{self.oracle} {self.check} {self.object} {self.field}".rstrip()


class Record(Data):
    """One test, scenario or checked cluster."""

    format: int
    name: str = ""
    command: str = ""
    subject: SystemUnderTest = msgspec.field(default_factory=SystemUnderTest)
    final: Snapshot | None = None
    history: History | None = None
    # On a shared scheduler, only objects whose reference contains one of these strings are checked.
    scope: list[str] = []
    # The oracles that checked the run. Format 1 did not list them.
    oracles: list[str] = []
    # Advisory oracles whose findings count as violations in this run.
    strict: list[str] = []
    # `final` is the last of several snapshots of a live cluster, and its findings were confirmed over time.
    is_live: bool = False
    scheduler_failure: SchedulerFailure | None = None
    # For example a fault that never fired, a gap in a watch, or an exception on a background thread.
    inconclusive_reasons: list[str] = []
    # Findings in `final` that were not observed to outlast their grace period.
    unconfirmed_findings: list[FindingKey] = []
    # The test's own exception, if it raised one.
    failure: str = ""
    # The known bugs that the test reproduced, as its marks expected.
    reproduced: str = ""

    def with_claims(self, claims: list[VolumeClaim] | None) -> "Record":
        """Return a copy whose final snapshot, if it has one, has `claims`."""
        if self.final is None:
            return self
        return replace(self, final=replace(self.final, claims=claims))

    def is_in_scope(self, ref: str) -> bool:
        """Return whether the object `ref` belongs to this run."""
        if not self.scope or ref == "scheduler":
            return True
        # A node's reference must match exactly, since one worker's name is a prefix of the other's.
        return any(entry == ref if entry.startswith("node/") else entry in ref for entry in self.scope)
