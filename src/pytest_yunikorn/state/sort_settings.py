"""The settings that the scheduler sorted by between two of the core's events."""

from dataclasses import dataclass

from pytest_yunikorn.record.core_events import ChangeDetail, CoreEvent, ObjectType
from pytest_yunikorn.record.dump import ConfiguredNodeSortPolicy, Queue
from pytest_yunikorn.record.model import Reload, Snapshot
from pytest_yunikorn.record.resources import Resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import get_queue_ancestry

INHERITED_SORT_PROPERTIES = ("application.sort.policy", "application.sort.priority")
SORT_PROPERTIES = (*INHERITED_SORT_PROPERTIES, "priority.policy", "priority.offset")


@dataclass(frozen=True)
class QueueSettings:
    """A queue's settings as the core reports them. RELOAD compares those with the configuration."""

    is_leaf: bool
    guaranteed: Resources
    # Empty for root, whose maximum is the sum of the nodes.
    maximum: Resources
    # Only those in `SORT_PROPERTIES`.
    properties: dict[str, str]
    # Whether a user, group or application limit, or a backoff, may make the scheduler skip an application.
    may_skip_applications: bool


class SortSettings:
    """The settings of one epoch. A query returns None if the record does not prove one value for its interval."""

    def __init__(self, state: ClusterState, events: list[CoreEvent], end: Snapshot) -> None:
        """`events` are those of the epoch, and `end` is its last snapshot."""
        self._state = state
        # The core's clock is at most this far ahead of the recorder's, or is behind it if this is negative.
        self._clock_offset = end.dump.timestamp / 1e9 - end.at
        self._dynamic_queues = {path: queue for path, queue in end.dump.queue_tree().items() if not queue.is_managed}
        self._last_queue_changes = {
            event.object_id: event.at
            for event in events
            if event.object_type == ObjectType.QUEUE and event.detail != ChangeDetail.QUEUE_APPLICATION
        }
        # The core may keep the effect of a property or a limit that a reload has removed.
        self._past_keys: dict[str, set[str]] = {}
        self._limited_paths: set[str] = set()
        self._settings = {id(reload): self._read_reload(reload) for reload in state.history.reloads}

    def find_reloads(self, start: CoreEvent, end: CoreEvent) -> list[Reload]:
        """Return each configuration that may have been active between the two events."""
        offset = self._clock_offset
        return self._state.replay.find_reloads(start.at - max(offset, 0), end.at - min(offset, 0))

    def find_queue_settings(self, path: str, start: CoreEvent, reloads: list[Reload]) -> QueueSettings | None:
        """Return the settings of the queue `path` from `start` on, under all of `reloads`."""
        if path in self._dynamic_queues:
            if self._last_queue_changes.get(path, 0) >= start.at:
                return None
            return self._build_settings(self._dynamic_queues[path])
        versions = [self._settings[id(reload)].get(path) for reload in reloads]
        if versions and all(version == versions[0] for version in versions):
            return versions[0]
        return None

    def find_node_sort_policy(self, start: CoreEvent, end: CoreEvent) -> ConfiguredNodeSortPolicy | None:
        """Return the node sorting policy between the two events."""
        reloads = self.find_reloads(start, end)
        policies = [reload.config.partition.node_sort_policy or ConfiguredNodeSortPolicy() for reload in reloads]
        if policies and all(policy == policies[0] for policy in policies):
            return policies[0]
        return None

    def _read_reload(self, reload: Reload) -> dict[str, QueueSettings]:
        configured_queues = reload.config.partition.get_queues_by_path()
        if reload.config.partition.limits:
            self._limited_paths.add("root")
        settings = {}
        for queue in reload.root.walk():
            if queue.path not in configured_queues:
                continue
            past_keys = self._past_keys.setdefault(queue.path, set())
            past_keys.update(key for key in SORT_PROPERTIES if key in configured_queues[queue.path].properties)
            for path in get_queue_ancestry(queue.path)[1:2]:
                past_keys.update(self._past_keys.get(path, set()).intersection(INHERITED_SORT_PROPERTIES))
            if configured_queues[queue.path].limits or _has_backoff(queue):
                self._limited_paths.add(queue.path)
            if past_keys <= queue.properties.keys():
                settings[queue.path] = self._build_settings(queue)
        return settings

    def _build_settings(self, queue: Queue) -> QueueSettings:
        return QueueSettings(
            is_leaf=queue.is_leaf,
            guaranteed=queue.guaranteed_resource,
            maximum={} if queue.path == "root" else queue.max_resource,
            properties={key: value for key, value in queue.properties.items() if key in SORT_PROPERTIES},
            may_skip_applications=(
                queue.max_running_apps > 0 or _has_backoff(queue) or queue.path in self._limited_paths
            ),
        )


def _has_backoff(queue: Queue) -> bool:
    return any("backoff" in key for key in queue.properties)
