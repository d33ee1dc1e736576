"""Which pods the scheduler had on which nodes. The record shows that only within bounds, so a count is a range."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.state.cluster_state import ClusterState


@dataclass(frozen=True)
class Resident:
    """A pod on a node. The times are those of the pod watch, and the defaults mean that it is always there."""

    pod: Pod
    # Empty for a pod that was never bound, which the scheduler may have assumed on any node.
    node_name: str
    created_at: float = -math.inf
    # Infinite if the scheduler is not known to have had the pod on the node, with these labels.
    bound_at: float = -math.inf
    # When its deletion was requested, or else `removed_at`.
    terminating_at: float = math.inf
    removed_at: float = math.inf


class DecisionWindow(NamedTuple):
    """At a decision, the scheduler had received every pod change before `start` and none after `end`."""

    start: float
    end: float


# The window for the residents of a snapshot, whose times are all infinite.
SNAPSHOT_WINDOW = DecisionWindow(0, 0)


class ResidentGroup:
    """A set of residents that is counted for any window in logarithmic time."""

    def __init__(self, certain: Iterable[Resident] = (), uncertain: Iterable[Resident] = ()) -> None:
        """`uncertain` are the residents whose membership the record cannot decide."""
        certain = list(certain)
        members = [*certain, *uncertain]
        bound = [resident for resident in certain if resident.bound_at < math.inf]
        self._uids = {resident.pod.uid for resident in members}
        self._creation_times = sorted(resident.created_at for resident in members)
        self._removal_times = sorted(resident.removed_at for resident in members)
        self._bind_times = sorted(resident.bound_at for resident in bound)
        self._termination_times = sorted(resident.terminating_at for resident in bound)

    def count_at_least(self, window: DecisionWindow) -> int:
        """Return a lower bound of the members that were on their nodes, and not terminating, throughout `window`."""
        return max(0, bisect_left(self._bind_times, window.start) - bisect_right(self._termination_times, window.end))

    def count_at_most(self, window: DecisionWindow, excluded_uid: str) -> int:
        """Return an upper bound of the members, other than the pod being scheduled, at any time in `window`."""
        count = bisect_right(self._creation_times, window.end) - bisect_left(self._removal_times, window.start)
        if excluded_uid in self._uids:
            return count - 1
        return count

    def list_count_changes(self) -> list[tuple[float, int]]:
        """Return the time of each creation with 1, and of each removal with -1."""
        return [(at, 1) for at in self._creation_times] + [(at, -1) for at in self._removal_times]


class MinimumCounts:
    """The smallest number of existing members that any of several groups has, as a function of time."""

    def __init__(self, groups: list[ResidentGroup]) -> None:
        changes = [(at, step, index) for index, group in enumerate(groups) for at, step in group.list_count_changes()]
        counts = [0] * len(groups)
        group_count_by_size = Counter(counts)
        minimum = 0
        self._times = [-math.inf]
        self._minima = [minimum]
        for at, step, index in sorted(changes):
            group_count_by_size[counts[index]] -= 1
            counts[index] += step
            group_count_by_size[counts[index]] += 1
            if counts[index] < minimum or not group_count_by_size[minimum]:
                minimum = counts[index]
            self._times.append(at)
            self._minima.append(minimum)

    def get_minimum(self, at: float) -> int:
        """Return the smallest count at the time `at`."""
        return self._minima[bisect_right(self._times, at) - 1]


def list_current_residents(state: ClusterState) -> list[Resident]:
    """Return the pods of the last snapshot that are bound, or that the shim has assigned to a node."""
    residents = []
    for uid, pod in state.pods.items():
        node_name = pod.node or state.get_assignment(uid).assigned_node
        if pod.node and not pod.terminating:
            residents.append(Resident(pod, node_name))
        elif node_name:
            residents.append(Resident(pod, node_name, bound_at=math.inf))
    return residents


def list_past_residents(state: ClusterState) -> list[Resident]:
    """Return every pod of the history that may have been on a node, once for each set of labels that it had."""
    bind_times: dict[str, float] = {}
    termination_times: dict[str, float] = {}
    removal_times: dict[str, float] = {}
    versions: dict[str, list[Pod]] = {}
    for change in state.pod_changes:
        pod = change.pod
        pod_versions = versions.setdefault(pod.uid, [pod])
        if pod.metadata.labels != pod_versions[-1].metadata.labels:
            pod_versions.append(pod)
        if pod.node:
            bind_times.setdefault(pod.uid, change.at)
        if change.deleted or pod.ended:
            removal_times.setdefault(pod.uid, change.at)
        if change.deleted or pod.ended or pod.terminating:
            termination_times.setdefault(pod.uid, change.at)
    residents = []
    for uid, pod_versions in versions.items():
        node_name = state.replay.last_changes[uid].pod.node
        bound_at = bind_times.get(uid, math.inf)
        if len(pod_versions) > 1 or node_name in state.replay.deleted_nodes:
            bound_at = math.inf
        created_at = state.replay.first_changes[uid].at
        terminating_at = termination_times.get(uid, math.inf)
        for pod in pod_versions:
            residents.append(
                Resident(pod, node_name, created_at, bound_at, terminating_at, removal_times.get(uid, math.inf))
            )
    return residents
