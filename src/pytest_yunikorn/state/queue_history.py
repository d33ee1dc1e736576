"""Which queues existed at each point of a run, from the recorded configurations and the core's events."""

import math
from collections import defaultdict
from dataclasses import dataclass

from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.dump import ConfiguredQueue
from pytest_yunikorn.state.cluster_state import ClusterState, group_by

# The core publishes a queue's removal after it has happened, and by at most this many seconds.
REMOVAL_EVENT_DELAY = 0.5
# Seconds added to a measured lag of the core's clock, which the latency of the request makes look smaller.
CLOCK_LAG_MARGIN = 1

# By the `id` of a reload, and then by queue path.
RemovalTimes = dict[int, dict[str, float]]


@dataclass(frozen=True)
class QueueVersion:
    """What placement reads of one existing queue."""

    path: str
    is_leaf: bool
    is_draining: bool = False
    # The queue's own submit and admin ACLs.
    acls: tuple[str, ...] = ()


def is_before(first: CoreEvent, second: CoreEvent) -> bool:
    """Return whether the core published `first` before `second`."""
    return (first.epoch, first.sequence or 0) < (second.epoch, second.sequence or 0)


def _is_queue_removal(event: CoreEvent) -> bool:
    is_removal = event.object_type == ObjectType.QUEUE and event.change_type == ChangeType.REMOVE
    return is_removal and event.detail in (ChangeDetail.NONE, ChangeDetail.QUEUE_DYNAMIC)


def find_removal_times(state: ClusterState) -> RemovalTimes:
    """Return when each dynamic or draining queue of each reload was next removed, or else infinity.

    A restart or the core's cleanup removes such a queue, and a pod can then create another one with its path.
    """
    removals_by_path = group_by(filter(_is_queue_removal, state.history.core_events), lambda event: event.object_id)
    times: RemovalTimes = {}
    for reload in state.history.reloads:
        restart_time = min((at for at in state.replay.restart_times if at > reload.at), default=math.inf)
        times[id(reload)] = {}
        for queue in reload.root.walk():
            if not queue.is_managed or queue.status != "Active":
                later_times = [
                    each.at - REMOVAL_EVENT_DELAY for each in removals_by_path[queue.path] if each.at > reload.at
                ]
                times[id(reload)][queue.path] = min([restart_time, *later_times])
    return times


class QueueHistory:
    """The configured, draining and dynamic queues of a run. A configuration is given by its index in the reloads."""

    def __init__(self, state: ClusterState) -> None:
        self._reloads = state.history.reloads
        self._replay = state.replay
        self._clock_offset = state.dump.timestamp / 1e9 - state.final.at
        self.configured_queues = [reload.config.partition.get_queues_by_path() for reload in self._reloads]
        self._indexes_by_id = {id(reload): index for index, reload in enumerate(self._reloads)}
        self._initial_queues = {queue.path: queue for reload in self._reloads[:1] for queue in reload.root.walk()}
        # By epoch and path, the creations of dynamic queues and the removals of all queues.
        self._lifecycle_events: defaultdict[tuple[int, str], list[CoreEvent]] = defaultdict(list)
        self._dynamic_parent_creations: set[tuple[int, int | None]] = set()
        self._last_resource_events: dict[tuple[str, int], CoreEvent] = {}
        self._last_creation: CoreEvent | None = None
        for event in state.history.core_events:
            if event.object_type == ObjectType.QUEUE:
                self._add_event(event)

    def find_reload_indexes(self, event: CoreEvent, not_before: float = 0) -> list[int]:
        """Return each configuration that may have been active at `event`, which followed the time `not_before`.

        Events have the core's clock and reloads have ours, so the interval is widened by the measured offset.
        """
        start_time = min(event.at, max(not_before, event.at - max(self._clock_offset, 0)))
        reloads = self._replay.find_reloads(start_time, self._get_latest_time(event))
        return [self._indexes_by_id[id(reload)] for reload in reloads]

    def find_creation(self, path: str) -> CoreEvent | None:
        """Return the event that created the dynamic queue which is now at `path`, if the record has it."""
        events = self._lifecycle_events.get((len(self._replay.restart_times), path))
        if events and events[-1].change_type == ChangeType.ADD:
            return events[-1]
        return None

    def find_resource_change(self, creation: CoreEvent, detail: ChangeDetail) -> CoreEvent | None:
        """Return the last change of the maximum or the guarantee of the queue that `creation` created."""
        event = self._last_resource_events.get((creation.object_id, detail))
        return event if event and is_before(creation, event) else None

    def find_queue(self, path: str, reload_index: int, event: CoreEvent) -> QueueVersion | None:
        """Return the queue at `path` just before `event`, under the configuration `reload_index`."""
        if configured := self.configured_queues[reload_index].get(path):
            return _build_version(path, configured, is_draining=False)
        earlier_events = [
            each for each in self._lifecycle_events.get((event.epoch, path), []) if is_before(each, event)
        ]
        last_event = earlier_events[-1] if earlier_events else None
        for index in reversed(range(reload_index)):
            if configured := self.configured_queues[index].get(path):
                dropped_at = self._reloads[index + 1].at
                has_restarted = any(at > dropped_at for at in self._replay.restart_times[: event.epoch])
                was_removed = last_event is not None and self._get_latest_time(last_event) > dropped_at
                if not has_restarted and not was_removed:
                    return _build_version(path, configured, is_draining=True)
                break
        if last_event:
            if last_event.change_type == ChangeType.REMOVE:
                return None
            is_parent = (last_event.epoch, last_event.sequence) in self._dynamic_parent_creations
            return QueueVersion(path, is_leaf=not is_parent)
        if event.epoch == 0 and (initial := self._initial_queues.get(path)):
            return QueueVersion(path, initial.is_leaf, is_draining=initial.is_managed)
        return None

    def is_being_removed(self, path: str, event: CoreEvent) -> bool:
        """Return whether the queue at `path` may have been gone at `event`, ahead of the event of its removal."""
        events = self._lifecycle_events.get((event.epoch, path), [])
        removals = (each for each in events if each.change_type == ChangeType.REMOVE)
        return any(is_before(event, each) and each.at < event.at + REMOVAL_EVENT_DELAY for each in removals)

    def _get_latest_time(self, event: CoreEvent) -> float:
        if self._clock_offset < -0.001:  # jq and floats round the dump's timestamp.
            return event.at - self._clock_offset + CLOCK_LAG_MARGIN
        return event.at

    def _add_event(self, event: CoreEvent) -> None:
        if event.detail in (ChangeDetail.QUEUE_MAXIMUM, ChangeDetail.QUEUE_GUARANTEE):
            self._last_resource_events[event.object_id, event.detail] = event
        elif event.detail == ChangeDetail.QUEUE_APPLICATION and event.change_type == ChangeType.ADD:
            self._last_creation = None
        elif _is_queue_removal(event):
            self._lifecycle_events[event.epoch, event.object_id].append(event)
        elif event.change_type == ChangeType.ADD and event.detail == ChangeDetail.QUEUE_DYNAMIC:
            self._lifecycle_events[event.epoch, event.object_id].append(event)
            # The queues of one path are created in a row, and only the last is a leaf.
            if self._last_creation and self._last_creation.object_id == event.object_id.rpartition(".")[0]:
                self._dynamic_parent_creations.add((event.epoch, self._last_creation.sequence))
            self._last_creation = event


def _build_version(path: str, queue: ConfiguredQueue, *, is_draining: bool) -> QueueVersion:
    is_leaf = path != "root" and not queue.parent and not queue.queues
    return QueueVersion(path, is_leaf, is_draining, (queue.submit_acl, queue.admin_acl))
