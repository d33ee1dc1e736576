"""Whether the shim's predicates certainly accepted a pod on a node at a past time.

No event shows the shim's cache, so every version of a node and every pod that it may have held counts.
"""

import math
from functools import cached_property

from pytest_yunikorn.policy.fit import (
    ALL_NAMESPACES,
    find_anti_affinity_namespaces,
    find_node_constraint,
    has_only_modelled_constraints,
    is_node_allowed,
)
from pytest_yunikorn.policy.pod_constraints import get_node_constraint_key
from pytest_yunikorn.record.events import WatchHeld
from pytest_yunikorn.record.model import NodeChange, PodChange
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, are_equal, sum_resources
from pytest_yunikorn.state.cluster_state import ClusterState, group_by
from pytest_yunikorn.state.core_objects import ReplayedNode

# The most seconds by which the shim's watches are ahead of or behind the recorder's.
WATCH_SKEW = 2.0


class PastFit:
    """Answers for the whole of one history. Its indexes are built on first use."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._max_watch_delay = math.inf if state.history.find_events(WatchHeld) else WATCH_SKEW

    def has_only_node_constraints(self, pod: Pod) -> bool:
        """Return whether only its size and constant constraints on nodes decide where `pod` fits."""
        first_pod = self._state.replay.first_changes[pod.uid].pod
        if get_node_constraint_key(first_pod) != get_node_constraint_key(pod):
            return False
        if not self._repelled_namespaces.isdisjoint((pod.metadata.namespace, ALL_NAMESPACES)):
            return False
        return has_only_modelled_constraints(pod)

    def may_have_ended(self, pod: Pod, time: float) -> bool:
        """Return whether the shim may have seen `pod` end or be deleted by `time`."""
        return self._end_times.get(pod.uid, math.inf) <= time + WATCH_SKEW

    def find_node_verdicts(self, pod: Pod, node: ReplayedNode, start_time: float, end_time: float) -> set[bool]:
        """Return whether `pod` is allowed, for each version of `node` that the shim may have had between the times."""
        changes = [change for change in self._node_changes[node.name] if change.at <= end_time + WATCH_SKEW]
        first_index = 0
        # The shim was past the initial versions that refuse a pod which it has accepted, or that the core has replaced.
        while first_index + 1 < len(changes) and self._is_superseded(changes[first_index], node):
            first_index += 1
        while first_index + 1 < len(changes) and changes[first_index + 1].at < start_time - self._max_watch_delay:
            first_index += 1
        verdicts = set()
        for change in changes[first_index:]:
            is_current = not change.deleted and are_equal(change.node.capacity(), node.capacity)
            verdicts.add(is_current and is_node_allowed(pod, change.node))
        return verdicts

    def sum_unaccounted_pods(self, node: ReplayedNode, time: float) -> Resources:
        """Return the size of the pods that the shim may have counted on `node` at `time`, and that the core did not."""
        replay = self._state.replay
        pods = []
        for uid in node.released_uids:
            # The shim may keep a pod assumed if it is released before its bind.
            if uid in replay.last_changes and not replay.last_changes[uid].pod.node:
                pods.append(replay.last_changes[uid].pod)
        for change in self._first_bound_changes[node.name]:
            pod = change.pod
            is_bound_by_scheduler = not pod.foreign and not replay.first_changes[pod.uid].pod.node
            start_time = change.at if is_bound_by_scheduler else change.at - WATCH_SKEW
            end_time = self._end_times.get(pod.uid, math.inf)
            if pod.uid not in node.released_uids:
                end_time += self._max_watch_delay
            if pod.uid not in node.allocations and start_time <= time <= end_time:
                pods.append(pod)
        return sum_resources(pod.size() for pod in pods)

    def _is_superseded(self, change: NodeChange, node: ReplayedNode) -> bool:
        if not are_equal(change.node.capacity(), node.capacity):
            return True
        pod = node.first_scheduled_pod
        return pod is not None and find_node_constraint(pod, change.node) is not None

    @cached_property
    def _repelled_namespaces(self) -> set[str]:
        return find_anti_affinity_namespaces(change.pod for change in self._state.replay.last_changes.values())

    @cached_property
    def _node_changes(self) -> dict[str, list[NodeChange]]:
        return group_by(self._state.history.nodes, lambda change: change.node.name)

    @cached_property
    def _first_bound_changes(self) -> dict[str, list[PodChange]]:
        changes: dict[str, PodChange] = {}
        for change in self._state.pod_changes:
            if change.pod.node and not change.pod.ended:
                changes.setdefault(change.pod.uid, change)
        return group_by(changes.values(), lambda change: change.pod.node)

    @cached_property
    def _end_times(self) -> dict[str, float]:
        times: dict[str, float] = {}
        for change in self._state.pod_changes:
            if change.deleted or change.pod.ended:
                times.setdefault(change.pod.uid, change.at)
        return times
