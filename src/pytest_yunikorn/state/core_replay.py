"""Replays the core's events of one epoch, and stops at each allocation that the scheduler decided.

One goroutine schedules, and makes at most one allocation or reservation in a cycle. So the cycle of a decision began
after the previous decision, and every change that was complete by then was visible to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import CallFaulted, PodBoundByTest
from pytest_yunikorn.record.model import Snapshot
from pytest_yunikorn.record.objects import Metadata, Pod
from pytest_yunikorn.record.resources import Resources, add_resources, subtract_resources, sum_resources
from pytest_yunikorn.record.scheduler_text import parse_schedulable_flag
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.core_objects import (
    ReplayedApplication,
    ReplayedAsk,
    ReplayedNode,
    ReplayedQueue,
    TrackedObject,
)

# The most seconds between an event and its change, where the core does not hold one lock over both.
EVENT_LAG = 0.25


@dataclass(frozen=True)
class Decision:
    """The allocation of `ask` on `node`, published as `event`, in a cycle that began after `cycle_start`."""

    ask: ReplayedAsk
    node: ReplayedNode
    event: CoreEvent
    cycle_start: CoreEvent


def find_irregular_uids(state: ClusterState) -> set[str]:
    """Return the pods that the core may allocate, resize or release without the usual events."""
    refs = {event.pod for event in state.history.events if isinstance(event, CallFaulted | PodBoundByTest)}
    uids = set()
    for uid, change in state.replay.last_changes.items():
        pod = change.pod
        if pod.placeholder or pod.task_group or (refs and pod.ref in refs):
            uids.add(uid)
    for change in state.pod_changes:
        spec = change.pod.spec
        first_spec = state.replay.first_changes[change.pod.uid].pod.spec
        if spec.containers != first_spec.containers or spec.resources != first_spec.resources:
            uids.add(change.pod.uid)
    return uids


class CoreReplay:
    """The core's state during one epoch. While `iterate_decisions` is suspended, it is that before the decision."""

    def __init__(self, state: ClusterState, events: list[CoreEvent], end: Snapshot, irregular_uids: set[str]) -> None:
        """`events` are consecutive and not empty, and `end` is the last snapshot of their epoch."""
        self.nodes: dict[str, ReplayedNode] = {}
        self.asks: dict[str, ReplayedAsk] = {}
        # The sum of the nodes' capacities, and when it last changed.
        self.capacity: Resources = {}
        self.capacity_changes = TrackedObject()
        # Whether an application that predates the run has had an ask, and its queue is unknown.
        self.has_unplaced_ask = False
        self._state = state
        self._events = events
        self._irregular_uids = irregular_uids
        self._final_queue_paths = {app.id: app.queue_name for app in end.dump.applications}
        self._queues: dict[str, ReplayedQueue] = {}
        self._apps: dict[str, ReplayedApplication] = {}
        # By pod UID, the node of each allocation, and the objects that wait for the end of each release.
        self._allocation_nodes: dict[str, ReplayedNode] = {}
        self._releases: dict[str, list[TrackedObject]] = {}
        # The size of each allocation that is being released, and the last event and the size of each earlier release.
        self._releasing_sizes: dict[str, Resources] = {}
        self._ended_releases: list[tuple[CoreEvent, Resources]] = []
        self._cycle_start = events[0]
        self._decided_uid = ""
        if events[0].epoch == 0:
            self._add_initial_objects()

    def iterate_decisions(self) -> Iterator[Decision]:
        """Apply the events in order, and yield each decision before it is applied."""
        for event in self._events:
            if event.object_type == ObjectType.NODE:
                node = self._get_node(event.object_id)
                ask = self.asks.get(event.reference_id)
                if ask and event.detail == ChangeDetail.NODE_ALLOCATION and event.change_type == ChangeType.ADD:
                    yield Decision(ask, node, event, self._cycle_start)
                    if ask.pod.uid not in self._irregular_uids:
                        self._decided_uid = ask.pod.uid
                self._apply_node_event(node, event)
            elif event.object_type == ObjectType.APPLICATION and event.reference_id:
                self._apply_pod_event(event)
            elif event.object_type == ObjectType.QUEUE and event.detail == ChangeDetail.QUEUE_APPLICATION:
                self._apply_application_event(event)

    def may_have_unpublished_addition(self, queue: ReplayedQueue, decision: Decision) -> bool:
        """Return whether an ask or allocation that is published after `decision` may already have changed `queue`."""
        first_index = (decision.event.sequence or 0) - (self._events[0].sequence or 0)
        for index in range(first_index, len(self._events)):
            event = self._events[index]
            if event.at > decision.event.at + EVENT_LAG:
                break
            is_addition = event.object_type == ObjectType.APPLICATION and event.change_type == ChangeType.ADD
            # One goroutine adds them all, so only the next one can be in progress.
            if is_addition and event.reference_id not in self.asks:
                app = self._apps.get(event.object_id)
                return app is not None and queue in app.queue.list_ancestry()
        return False

    def get_minimum_root_headroom(self, start: CoreEvent) -> Resources:
        """Return a lower bound on root's headroom since `start`. An overcommitted node lowers it for all nodes."""
        parts = []
        for node in self.nodes.values():
            if node.is_reconstructed and node.is_unchanged_since(start):
                parts.append(node.available)
            else:
                parts.append({name: min(amount, 0) for name, amount in node.available.items()})
        unreleased_sizes = list(self._releasing_sizes.values())
        for event, size in reversed(self._ended_releases):
            if (event.sequence or 0) < (start.sequence or 0):
                break
            unreleased_sizes.append(size)
        return subtract_resources(sum_resources(parts), sum_resources(unreleased_sizes))

    def _add_initial_objects(self) -> None:
        history = self._state.history
        for node_change in history.nodes:
            if node_change.at <= history.start_time:
                node = self._get_node(node_change.node.name)
                self._set_capacity(node, node_change.node.capacity())
                node.is_schedulable = not node_change.node.spec.unschedulable
                node.recent_foreign_pods = None
        for change in self._state.replay.first_changes.values():
            pod = change.pod
            if change.at <= history.start_time and pod.node in self.nodes and not pod.ended:
                self._add_node_allocation(self.nodes[pod.node], pod.uid, pod.size())
        for reload in history.reloads[:1]:
            for queue in reload.root.walk():
                if any(queue.allocated_resource.values()) or any(queue.pending_resource.values()):
                    self._get_queue(queue.path).is_reconstructed = False

    def _get_node(self, name: str) -> ReplayedNode:
        if name not in self.nodes:
            # The core and the shim disagree on the pods of a node that was deleted and registered again.
            self.nodes[name] = ReplayedNode(name, is_reconstructed=name not in self._state.replay.deleted_nodes)
        return self.nodes[name]

    def _get_queue(self, path: str) -> ReplayedQueue:
        if path not in self._queues:
            parent_path = path.rpartition(".")[0]
            parent = self._get_queue(parent_path) if parent_path else None
            self._queues[path] = ReplayedQueue(path, parent)
            if parent:
                parent.children.append(self._queues[path])
        return self._queues[path]

    def _get_pod(self, uid: str) -> Pod:
        """The core may know a pod before the recorder's watch has delivered it."""
        change = self._state.replay.last_changes.get(uid)
        return change.pod if change else Pod(Metadata(uid, "?", uid))

    def _is_regular(self, uid: str) -> bool:
        return uid in self._state.replay.last_changes and uid not in self._irregular_uids

    def _set_capacity(self, node: ReplayedNode, capacity: Resources) -> None:
        self.capacity = add_resources(self.capacity, subtract_resources(capacity, node.capacity))
        node.set_capacity(capacity)

    def _add_node_allocation(self, node: ReplayedNode, uid: str, size: Resources) -> None:
        node.add_allocation(uid, size)
        self._allocation_nodes[uid] = node
        if not self._is_regular(uid):
            node.is_reconstructed = False

    def _apply_node_event(self, node: ReplayedNode, event: CoreEvent) -> None:
        if event.detail == ChangeDetail.NODE_ALLOCATION:
            self._apply_node_allocation(node, event)
        elif event.detail == ChangeDetail.NODE_RESERVATION:
            self._apply_reservation(node, event)
        elif event.detail == ChangeDetail.NODE_SCHEDULABLE:
            node.is_schedulable = parse_schedulable_flag(event.message)
            node.record_change(event)
        elif event.detail == ChangeDetail.NODE_OCCUPIED:
            # Before 1.7 the events have only the total of the foreign pods.
            node.is_reconstructed = False
        elif event.detail in (ChangeDetail.NONE, ChangeDetail.NODE_CAPACITY, ChangeDetail.NODE_REMOVED):
            self._set_capacity(node, event.resource or {})
            self.capacity_changes.record_change(event, EVENT_LAG)
            node.record_change(event, EVENT_LAG if event.detail == ChangeDetail.NODE_CAPACITY else 0)
        if event.detail == ChangeDetail.NODE_REMOVED:
            for uid in node.allocations:
                self._end_release(uid, event)
            del self.nodes[node.name]

    def _apply_node_allocation(self, node: ReplayedNode, event: CoreEvent) -> None:
        pod = self._get_pod(event.reference_id)
        is_addition = event.change_type == ChangeType.ADD
        if is_addition:
            self._add_node_allocation(node, pod.uid, event.resource or {})
        else:
            node.remove_allocation(pod.uid)
        if is_addition and pod.uid == self._decided_uid:
            node.first_scheduled_pod = node.first_scheduled_pod or pod
        else:
            node.record_change(event)
        if not pod.foreign:
            node.recent_foreign_pods = []
        elif node.recent_foreign_pods is not None:
            node.recent_foreign_pods.append(pod)

    def _apply_reservation(self, node: ReplayedNode, event: CoreEvent) -> None:
        uid = event.reference_id
        is_addition = event.change_type == ChangeType.ADD
        if is_addition:
            node.reserved_uids.add(uid)
        else:
            node.reserved_uids.discard(uid)
        if uid in self.asks:
            self.asks[uid].has_reservation = is_addition
        # The scheduling goroutine makes a reservation, and removes that of the ask that it has just allocated.
        if is_addition or uid == self._decided_uid:
            self._cycle_start = event
        else:
            node.record_change(event)

    def _apply_application_event(self, event: CoreEvent) -> None:
        if event.change_type == ChangeType.ADD:
            queue = self._get_queue(event.object_id)
            self._apps[event.reference_id] = ReplayedApplication(event.reference_id, queue, event.at, event.at)
            return
        self._final_queue_paths.pop(event.reference_id, None)
        if app := self._apps.pop(event.reference_id, None):
            if app.asks or app.allocations:
                self._record_queue_change(app, event, EVENT_LAG)
            for uid in list(app.asks):
                self._remove_ask(app, uid)
            self._add_usage(app, subtract_resources({}, app.usage))

    def _find_application(self, event: CoreEvent) -> ReplayedApplication | None:
        app_id = event.object_id
        if app_id not in self._apps and app_id in self._final_queue_paths:
            self._apps[app_id] = ReplayedApplication(app_id, self._get_queue(self._final_queue_paths[app_id]), 0, 0)
            self._mark_not_reconstructed(self._apps[app_id])
        return self._apps.get(app_id)

    def _apply_pod_event(self, event: CoreEvent) -> None:
        uid = event.reference_id
        app = self._find_application(event)
        if event.change_type == ChangeType.ADD:
            if app:
                self._apply_addition(app, event)
            else:
                self.has_unplaced_ask = True
        elif event.detail in (ChangeDetail.REQUEST_CANCELLED, ChangeDetail.REQUEST_TIMED_OUT):
            self._end_release(uid, event)
            if app and uid in app.asks:
                self._remove_ask(app, uid)
                self._record_queue_change(app, event, EVENT_LAG)
        elif app and uid in app.allocations:
            self._add_usage(app, subtract_resources({}, app.allocations.pop(uid)))
            self._begin_release(app, event)

    def _apply_addition(self, app: ReplayedApplication, event: CoreEvent) -> None:
        pod = self._get_pod(event.reference_id)
        size = event.resource or {}
        app.created_at = min(app.created_at, pod.created)
        if not self._is_regular(pod.uid):
            self._mark_not_reconstructed(app)
        is_decided = pod.uid == self._decided_uid and event.detail == ChangeDetail.APPLICATION_ALLOCATION
        if is_decided:
            self._cycle_start = event
        else:
            self._record_queue_change(app, event)
        self._remove_ask(app, pod.uid)
        if event.detail == ChangeDetail.APPLICATION_REQUEST:
            self.asks[pod.uid] = app.asks[pod.uid] = ReplayedAsk(pod, size, app, event)
            app.queue.pending_apps[app.id] = app
            for queue in app.queue.list_ancestry():
                queue.pending = add_resources(queue.pending, size)
        elif pod.uid not in app.allocations:
            app.allocations[pod.uid] = size
            self._add_usage(app, size)

    def _remove_ask(self, app: ReplayedApplication, uid: str) -> None:
        if ask := app.asks.pop(uid, None):
            self.asks.pop(uid, None)
            for queue in app.queue.list_ancestry():
                queue.pending = subtract_resources(queue.pending, ask.size)
            if not app.asks:
                del app.queue.pending_apps[app.id]

    def _add_usage(self, app: ReplayedApplication, delta: Resources) -> None:
        app.usage = add_resources(app.usage, delta)
        for queue in app.queue.list_ancestry():
            queue.usage = add_resources(queue.usage, delta)

    def _begin_release(self, app: ReplayedApplication, event: CoreEvent) -> None:
        """The core updates the application first, then the node and the queues, and removes the request last."""
        uid = event.reference_id
        self._end_release(uid, event)
        if uid == self._decided_uid:
            self._decided_uid = ""
        if not self._is_regular(uid):  # A placeholder that times out has no last event.
            self._record_queue_change(app, event, EVENT_LAG)
            return
        self._releasing_sizes[uid] = event.resource or {}
        self._releases[uid] = [*app.queue.list_ancestry()]
        if uid in self._allocation_nodes:
            self._releases[uid].append(self._allocation_nodes[uid].releases)
        for tracked in self._releases[uid]:
            tracked.release_count += 1

    def _end_release(self, uid: str, event: CoreEvent) -> None:
        if uid in self._releasing_sizes:
            self._ended_releases.append((event, self._releasing_sizes.pop(uid)))
        for tracked in self._releases.pop(uid, []):
            tracked.release_count -= 1
            tracked.record_change(event)

    def _record_queue_change(self, app: ReplayedApplication, event: CoreEvent, lag: float = 0) -> None:
        for queue in app.queue.list_ancestry():
            queue.record_change(event, lag)

    def _mark_not_reconstructed(self, app: ReplayedApplication) -> None:
        app.is_reconstructed = False
        for queue in app.queue.list_ancestry():
            queue.is_reconstructed = False
