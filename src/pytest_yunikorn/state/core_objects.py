"""The core's asks, applications, queues and nodes, as `CoreReplay` reconstructs them from its events."""

from dataclasses import dataclass, field

from pytest_yunikorn.record.core_events import CoreEvent
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, add_resources, subtract_resources


@dataclass(eq=False, kw_only=True)
class TrackedObject:
    """An object that other goroutines may change during a scheduling cycle."""

    # The sequence number of the last change that the scheduling goroutine did not make.
    change_sequence: int = -1
    # The Unix time by which every change that the core applies after its event has been applied.
    applied_at: float = 0
    # The number of releases whose first event has been published and whose last one has not.
    release_count: int = 0
    # False once it has, or has had, a pod whose changes the events do not show.
    is_reconstructed: bool = True

    def record_change(self, event: CoreEvent, lag: float = 0) -> None:
        """Note the change `event`, which takes effect up to `lag` seconds later."""
        self.change_sequence = event.sequence or 0
        if lag:
            self.applied_at = max(self.applied_at, event.at + lag)

    def is_unchanged_since(self, event: CoreEvent) -> bool:
        """Return whether every concurrent change was complete before `event`."""
        return not self.release_count and self.change_sequence < (event.sequence or 0) and self.applied_at <= event.at


@dataclass(eq=False)
class ReplayedQueue(TrackedObject):
    """A queue. `usage` and `pending` include its descendants."""

    path: str
    parent: "ReplayedQueue | None"
    children: list["ReplayedQueue"] = field(default_factory=list)
    # The applications that have pending asks, by id.
    pending_apps: dict[str, "ReplayedApplication"] = field(default_factory=dict)
    usage: Resources = field(default_factory=dict)
    pending: Resources = field(default_factory=dict)

    def list_ancestry(self) -> list["ReplayedQueue"]:
        """Return this queue and its ancestors, up to root."""
        return [self, *self.parent.list_ancestry()] if self.parent else [self]

    def list_pending_children(self) -> list["ReplayedQueue"]:
        """Return the children that have pending asks."""
        return [child for child in self.children if any(child.pending.values())]

    def list_asks(self) -> list["ReplayedAsk"]:
        """Return the pending asks in this queue and its descendants."""
        asks = [ask for app in self.pending_apps.values() for ask in app.asks.values()]
        for child in self.list_pending_children():
            asks += child.list_asks()
        return asks


@dataclass(eq=False)
class ReplayedApplication:
    """An application. Its asks and allocations are keyed by pod UID."""

    id: str
    queue: ReplayedQueue
    # When the core added it, and the earlier of that and the creation time of its oldest pod.
    added_at: float
    created_at: float
    asks: dict[str, "ReplayedAsk"] = field(default_factory=dict)
    allocations: dict[str, Resources] = field(default_factory=dict)
    usage: Resources = field(default_factory=dict)
    is_reconstructed: bool = True

    def get_priority(self) -> int:
        """Return the highest priority of the pending asks, of which there must be one."""
        return max(ask.pod.spec.priority for ask in self.asks.values())


@dataclass(eq=False)
class ReplayedAsk:
    """A pending ask, which `event` added."""

    pod: Pod
    size: Resources
    app: ReplayedApplication
    event: CoreEvent
    has_reservation: bool = False


@dataclass(eq=False)
class ReplayedNode(TrackedObject):
    """A node. Its allocations, which include foreign ones, are keyed by pod UID."""

    name: str
    capacity: Resources = field(default_factory=dict)
    available: Resources = field(default_factory=dict)
    is_schedulable: bool = False
    allocations: dict[str, Resources] = field(default_factory=dict)
    # A release changes `available` with its event, and the node's sort position only afterwards.
    releases: TrackedObject = field(default_factory=TrackedObject)
    released_uids: set[str] = field(default_factory=set)
    reserved_uids: set[str] = field(default_factory=set)
    # The foreign pods that came or went since any other change of the node. None if that change predates the run.
    recent_foreign_pods: list[Pod] | None = field(default_factory=list)
    # The first pod that the scheduler allocated here. The shim's predicates have accepted it.
    first_scheduled_pod: Pod | None = None

    def set_capacity(self, capacity: Resources) -> None:
        """Replace the capacity, and adjust `available`."""
        self.available = add_resources(self.available, subtract_resources(capacity, self.capacity))
        self.capacity = capacity

    def add_allocation(self, uid: str, size: Resources) -> None:
        """Add an allocation, unless the node has it."""
        if uid not in self.allocations:
            self.allocations[uid] = size
            self.available = subtract_resources(self.available, size)

    def remove_allocation(self, uid: str) -> None:
        """Remove an allocation, if the node has it."""
        self.released_uids.add(uid)
        self.available = add_resources(self.available, self.allocations.pop(uid, {}))
