"""O1 to O5: the shim's pod assignments, against the API and against the core."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, PodFinding
from pytest_yunikorn.oracles.registry import O1, O2, O3, O4, O5, Checked, CheckResult
from pytest_yunikorn.oracles.transitions import (
    allow_bind_retries,
    exempt_if_terminating,
    find_termination_exemption,
    find_volume_exemption,
)
from pytest_yunikorn.state.cluster_state import ClusterState


class AssignedButUnbound(PodFinding, frozen=True):
    """The cache assigns a node to a pod that the API shows as unbound."""

    @override
    def describe(self) -> Message:
        return self.build_message(f"is assigned to {self.pod.assigned_node} but was never bound", "no assignment")


class NotCachedOnNode(PodFinding, frozen=True):
    """The cache does not assign a bound pod to its node."""

    @override
    def describe(self) -> Message:
        return self.build_message("is not cached on the node that it is bound to", f"assigned to {self.pod.bound_node}")


class AssumedButUnbound(PodFinding, frozen=True):
    """The cache assumes a bind that has not happened."""

    @override
    def describe(self) -> Message:
        return self.build_message("stays assumed, and is not bound", "bound, or no longer assumed")


class AssumedWhileRunning(PodFinding, frozen=True):
    """The cache still marks a running pod as assumed."""

    @override
    def describe(self) -> Message:
        return self.build_message("is still assumed although it runs", "no longer assumed")


class AssignedToUnknownNode(PodFinding, frozen=True):
    """The cache assigns a pod to a node that it does not have."""

    @override
    def describe(self) -> Message:
        return self.build_message(f"is assigned to {self.pod.assigned_node}, which the cache lacks", "a cached node")


class AssignedOnlyInShim(PodFinding, frozen=True):
    """The core has no allocation on the node that the cache assigns."""

    is_foreign: bool

    @override
    def describe(self) -> Message:
        predicate = "is placed in the shim but not in the core"
        if self.is_foreign:
            predicate = f"belongs to another scheduler, and {predicate}"
        return self.build_message(predicate, f"allocated on {self.pod.assigned_node}")


class AllocatedOnlyInCore(PodFinding, frozen=True):
    """The cache assigns no node to a pod that the core has allocated on `node`."""

    node: str

    @override
    def describe(self) -> Message:
        return self.build_message("is placed in the core but not in the shim", f"assigned to {self.node}")


def _get_assigned_nodes(state: ClusterState) -> dict[str, str]:
    return {uid: each.assigned_node for uid, each in state.assignments.items() if each.assigned_node}


def _report_unbound(state: ClusterState, finding: PodFinding) -> CheckResult:
    uid = finding.pod.uid
    exemption = find_volume_exemption(state, uid)
    if state.record.history is None:  # In a run, the grace period shows whether the assignment outlasts a deletion.
        exemption = exemption or find_termination_exemption(state, uid)
    return exemption or allow_bind_retries(state, finding, [uid])


@O1.add_check("assigned_but_never_bound")
def check_assigned_pods_are_bound(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the API shows each assigned pod as bound."""
    assigned_nodes = _get_assigned_nodes(state)
    yield Checked(assigned_nodes, "assigned pods")
    for uid in assigned_nodes:
        if uid in state.pods and not state.pods[uid].node:
            yield _report_unbound(state, AssignedButUnbound(state.get_pod_views(uid)))


@O2.add_check("cached_elsewhere")
def check_bound_pods_are_assigned(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the cache assigns each bound pod to its node."""
    assigned_nodes = _get_assigned_nodes(state)
    yield Checked(state.bound_pods, "bound pods")
    for uid, pod in state.bound_pods.items():
        if assigned_nodes.get(uid) != pod.node:
            yield exempt_if_terminating(state, NotCachedOnNode(state.get_pod_views(uid)))


@O3.add_check("assumed_without_a_bind")
def check_assumed_pods_are_bound(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each assumed pod is bound."""
    yield Checked([cached.uid for cached in state.cache.pods.values()], "cached pods")
    for key, cached in state.cache.pods.items():
        assignment = state.cache.scheduling_state.get(key)
        if assignment is None or not assignment.assumed:
            continue
        if state.final.pods is None:
            # A bind sets this condition, so the dump alone shows it.
            is_unbound = cached.status.phase == "Pending" and cached.status.condition("PodScheduled").status != "True"
        else:
            is_unbound = assignment.uid in state.pods and not state.pods[assignment.uid].node
        if is_unbound:
            yield _report_unbound(state, AssumedButUnbound(state.get_pod_views(assignment.uid)))


@O3.add_check("assumed_while_running")
def check_running_pods_are_not_assumed(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a pod which this scheduler process has bound is no longer assumed once it runs."""
    assigned_nodes = _get_assigned_nodes(state)
    scheduled = {
        change.pod.uid for change in state.pod_changes if change.pod.waiting and change.at > state.dump.started
    }
    faulted_refs = {ref for fault in state.history.find_faults() for ref in fault.objects}
    yield Checked(assigned_nodes, "assigned pods")
    for uid in assigned_nodes:
        pod = state.pods.get(uid)
        if pod is None or pod.status.phase != "Running" or not state.assignments[uid].assumed:
            continue
        # A pod that the scheduler finds already bound stays assumed until its next update, which is harmless.
        if uid not in scheduled or pod.node in state.replay.deleted_nodes or pod.ref in faulted_refs:
            yield Exemption(pod.ref, ExemptionReason.RECOVERED_POD)
        else:
            yield AssumedWhileRunning(state.get_pod_views(uid))


@O4.add_check("assigned_to_unknown_node")
def check_assigned_nodes_are_cached(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the cache has each node that it assigns."""
    assigned_nodes = _get_assigned_nodes(state)
    yield Checked(assigned_nodes, "assigned pods")
    for uid, node_name in assigned_nodes.items():
        if node_name not in state.cache.nodes:
            yield AssignedToUnknownNode(state.get_pod_views(uid))


@O5.add_check("placed_by_the_shim_alone")
def check_assignments_are_allocated(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the core has an allocation on the node of each assignment."""
    assigned_nodes = _get_assigned_nodes(state)
    yield Checked(assigned_nodes, "assigned pods")
    for key, assignment in state.cache.scheduling_state.items():
        uid, allocation = assignment.uid, state.allocations.get(assignment.uid)
        if uid not in assigned_nodes or (allocation and allocation.node_id == assignment.assigned_node):
            continue
        is_foreign = key in state.cache.pods and state.build_cached_pod(key).foreign
        if is_foreign and not state.lists_foreign_pods:
            yield Exemption(f"pod/{key}", ExemptionReason.FOREIGN_POD_BEFORE_1_7)
        elif not is_foreign or state.listing_nodes.get(uid) != assignment.assigned_node:
            yield exempt_if_terminating(state, AssignedOnlyInShim(state.get_pod_views(uid), is_foreign))


@O5.add_check("placed_by_the_core_alone")
def check_allocations_are_assigned(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the cache assigns a node to each allocated pod."""
    assigned_nodes = _get_assigned_nodes(state)
    yield Checked(state.allocations, "allocations")
    for uid, allocation in state.allocations.items():
        if uid not in assigned_nodes:
            yield AllocatedOnlyInCore(state.get_pod_views(uid), allocation.node_id)
