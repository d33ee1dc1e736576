"""FIT: no bind breaks a scheduling constraint of Kubernetes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, Reason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.policy.node_constraints import Constraint, find_node_constraint
from pytest_yunikorn.policy.pod_constraints import InterPodRules
from pytest_yunikorn.record.core_events import ObjectType
from pytest_yunikorn.record.events import PodBoundByTest, WatchHeld
from pytest_yunikorn.record.model import NodeChange
from pytest_yunikorn.record.objects import Node
from pytest_yunikorn.state.allocation_times import find_allocation_times
from pytest_yunikorn.state.cluster_state import ClusterState, group_by
from pytest_yunikorn.state.replay import Bind
from pytest_yunikorn.state.residents import DecisionWindow, list_past_residents

FIT = define_oracle("FIT", "binds keep to their constraints")

# The scheduler's watches and the record's may differ by this many seconds, unless a fault delays them.
WATCH_LAG = 5


class FitReason(Reason):
    """Why a bind's constraints are not checked."""

    TOPOLOGY_CHANGED = ("a node, or the pod's labels, changed around or after the bind", "that bind")
    OTHER_PODS_UNCERTAIN = ("the pods that the constraint counts were changing, or are not known", "that bind")
    NO_INTER_POD_PREDICATES = ("the embedded core has no predicates that refer to other pods", "that bind")


class ConstraintBrokenByBind(ObjectFinding, frozen=True):
    """A pod was bound to `node`, which `constraint` excluded in every state that the scheduler can have had."""

    node: str
    constraint: Constraint

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was bound to {self.node}, which a constraint excludes: {self.constraint}"
        return Message(summary, "pending, or bound to another node", f"bound to {self.node}")


class _BindHistory:
    """The scheduler's binds, and what it can have known at each."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        history = state.history
        refs_bound_by_test = {event.pod for event in history.find_events(PodBoundByTest)}
        self.binds = [bind for bind in state.replay.binds if bind.pod.ref not in refs_bound_by_test]
        self._lag = math.inf if history.find_faults() else WATCH_LAG
        self._was_watch_held = bool(history.find_events(WatchHeld))
        self._node_changes = group_by(history.nodes, lambda change: change.node.name)
        self._allocation_times = find_allocation_times(state)

    def get_earliest_state_time(self, bind: Bind) -> float:
        """Return the time of the oldest cluster state on which the scheduler can have decided `bind`."""
        decided_at = self._state.replay.first_changes[bind.pod.uid].at
        # A gang's member gets its node before its placeholder is deleted, and its allocation only afterwards.
        if not bind.pod.task_group and bind.pod.uid in self._allocation_times:
            decided_at = min(bind.at, self._allocation_times[bind.pod.uid])
        return decided_at - self._lag

    def get_pod_window(self, bind: Bind) -> DecisionWindow:
        """Return the window of `bind`. Pods share one watch, so every change before the pod's creation was known."""
        if self._was_watch_held:  # A new list has the pods in any order.
            return DecisionWindow(-math.inf, bind.at)
        created_at = self._state.replay.first_changes[bind.pod.uid].at
        return DecisionWindow(max(created_at, self.get_earliest_state_time(bind)), bind.at)

    def list_node_versions(self, bind: Bind) -> list[Node]:
        """Return each state of the bind's node that the scheduler can have had, newest first."""
        changes = self._node_changes[bind.pod.node]
        first_index = bisect_left(changes, self.get_earliest_state_time(bind), key=_get_time) - 1
        end_index = bisect_right(changes, bind.at + WATCH_LAG, key=_get_time)
        return [change.node for change in reversed(changes[max(0, first_index) : end_index])]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """The nodes that exist at the end of the history."""
        return {name: changes[-1].node for name, changes in self._node_changes.items() if _exists(changes)}

    @cached_property
    def inter_pod_rules(self) -> InterPodRules:
        """The rules for every pod of the history, on the nodes as they are at its end."""
        times = {name: self._node_changes[name][0].at + self._lag for name in self.nodes}
        for event in self._state.history.core_events:
            # The shim caches a node before the core reports anything on it.
            if event.object_type == ObjectType.NODE and event.object_id in times:
                times[event.object_id] = min(times[event.object_id], event.at)
        return InterPodRules(self.nodes, list_past_residents(self._state), times)

    def has_topology_changed(self, bind: Bind) -> bool:
        """Return whether the scheduler can have had other labels or nodes than `inter_pod_rules` has."""
        pod = bind.pod
        if pod.node not in self.nodes or pod.uid in self._relabelled_uids:
            return True
        last_relabel_time, last_taint_time = self._last_node_edit_times
        state_time = self.get_earliest_state_time(bind)
        honors_taints = any(each.get("nodeTaintsPolicy") == "Honor" for each in pod.spec.topology_spread_constraints)
        return last_relabel_time > state_time or (honors_taints and last_taint_time > state_time)

    @cached_property
    def _relabelled_uids(self) -> set[str]:
        first_changes = self._state.replay.first_changes
        pods = (change.pod for change in self._state.pod_changes)
        return {pod.uid for pod in pods if pod.metadata.labels != first_changes[pod.uid].pod.metadata.labels}

    @cached_property
    def _last_node_edit_times(self) -> tuple[float, float]:
        """When any node was last relabelled or deleted, and when the taints of any last changed."""
        relabel_time = -math.inf
        taint_time = -math.inf
        for changes in self._node_changes.values():
            for index, change in enumerate(changes):
                previous = changes[max(0, index - 1)].node
                if change.deleted or change.node.metadata.labels != previous.metadata.labels:
                    relabel_time = max(relabel_time, change.at)
                if change.node.spec.taints != previous.spec.taints:
                    taint_time = max(taint_time, change.at)
        return relabel_time, taint_time


def _get_time(change: NodeChange) -> float:
    return change.at


def _exists(changes: list[NodeChange]) -> bool:
    return bool(changes) and not changes[-1].deleted


@FIT.add_check("binds_keep_to_constraints")
def check_binds_keep_to_constraints(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each bind was allowed in some state of the cluster that the scheduler can have had."""
    history = _BindHistory(state)
    yield Checked([bind.pod.uid for bind in history.binds], "binds")
    for bind in history.binds:
        pod = bind.pod
        versions = history.list_node_versions(bind)
        constraints = (find_node_constraint(pod, node) for node in versions)
        newest_constraint = next(constraints, None)
        if newest_constraint and all(constraints):
            yield ConstraintBrokenByBind(pod.ref, pod.node, newest_constraint)
        elif history.inter_pod_rules.is_constrained(pod):
            yield from _check_inter_pod_constraints(state, history, bind)


def _check_inter_pod_constraints(state: ClusterState, history: _BindHistory, bind: Bind) -> Iterator[CheckResult]:
    pod = bind.pod
    if not state.record.subject.has_shim:
        yield Exemption(pod.ref, FitReason.NO_INTER_POD_PREDICATES, bind.at)
        return
    if history.has_topology_changed(bind):
        yield Exemption(pod.ref, FitReason.TOPOLOGY_CHANGED, bind.at)
        return
    exclusion = history.inter_pod_rules.find_exclusion(pod, history.nodes[pod.node], history.get_pod_window(bind))
    if exclusion and exclusion.is_certain:
        yield ConstraintBrokenByBind(pod.ref, pod.node, exclusion.constraint)
    elif exclusion:
        yield Exemption(pod.ref, FitReason.OTHER_PODS_UNCERTAIN, bind.at)
