"""O6a: bound pods, applications' allocations and nodes' allocations match one to one."""

from collections import Counter
from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, PodFinding, compare_field
from pytest_yunikorn.oracles.registry import O6A, Checked, CheckResult
from pytest_yunikorn.oracles.transitions import (
    allow_bind_retries,
    exempt_if_terminating,
    find_swap_exemption,
    find_volume_exemption,
)
from pytest_yunikorn.record.dump import Allocation
from pytest_yunikorn.state.cluster_state import ClusterState


class BoundButNotAllocated(PodFinding, frozen=True):
    """The core has no allocation for a bound pod on its node."""

    @override
    def describe(self) -> Message:
        node = self.pod.bound_node
        return self.build_message(f"is bound to {node} but not allocated there", f"allocated on {node}")


class AllocatedButUnbound(PodFinding, frozen=True):
    """The API has no bound pod of YuniKorn's for `allocation`."""

    allocation: Allocation

    @override
    def describe(self) -> Message:
        return self.build_message(f"is allocated on {self.allocation.node_id} but not bound", "bound, or not allocated")


class AllocationListingMismatch(PodFinding, frozen=True):
    """An allocation is not listed exactly once by its application and once by its own node."""

    @override
    def describe(self) -> Message:
        return self.build_message("is not listed once by its application and once by its node", "one entry in each")


class AllocationWithoutApplication(PodFinding, frozen=True):
    """A node lists `allocation`, which no live application has."""

    allocation: Allocation

    @override
    def describe(self) -> Message:
        return self.build_message(f"is listed by {self.pod.listing_node} but by no live application", "not listed")


@O6A.add_check("bound_but_not_booked")
def check_bound_pods_are_allocated(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each bound pod of YuniKorn's has an allocation on its node."""
    yield Checked(state.bound_pods, "bound pods")
    for uid, pod in state.pods.items():
        if pod.foreign or not pod.node:
            continue
        if uid not in state.bound_pods:
            yield Exemption(pod.ref, ExemptionReason.NODE_DELETED)
        elif uid not in state.allocations:
            yield exempt_if_terminating(state, BoundButNotAllocated(state.get_pod_views(uid)))
        elif state.allocations[uid].node_id != pod.node:
            yield BoundButNotAllocated(state.get_pod_views(uid))


@O6A.add_check("booked_but_not_bound")
def check_allocations_are_bound(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each allocation belongs to a bound pod of YuniKorn's."""
    yield Checked(state.allocations, "allocations")
    for uid, allocation in state.allocations.items():
        pod = state.pods.get(uid)
        if pod is None or not pod.node or pod.foreign:
            finding = AllocatedButUnbound(state.get_pod_views(uid), allocation)
            yield find_volume_exemption(state, uid) or allow_bind_retries(state, finding, [uid])


@O6A.add_check("applications_and_nodes_agree")
def check_applications_and_nodes_agree(state: ClusterState) -> Iterator[CheckResult]:
    """Check that applications and nodes list the same allocations, each once."""
    node_entries = [allocation for node in state.core_nodes.values() for allocation in node.allocations]
    node_counts = Counter(allocation.uid for allocation in node_entries)
    app_counts = Counter(allocation.uid for app in state.apps.values() for allocation in app.allocations)
    yield Checked(node_counts.keys() | app_counts.keys(), "allocations")
    for uid, allocation in state.allocations.items():
        if node_counts[uid] != 1 or app_counts[uid] != 1 or state.listing_nodes[uid] != allocation.node_id:
            yield AllocationListingMismatch(state.get_pod_views(uid))
    for node_entry in node_entries:
        app_entry = state.allocations.get(node_entry.uid)
        if app_entry is None:
            exemption = find_swap_exemption(state, node_entry)
            yield exemption or AllocationWithoutApplication(state.get_pod_views(node_entry.uid), node_entry)
        elif app_entry != node_entry:
            ref = state.get_pod_ref(node_entry.uid)
            yield from compare_field(
                ref, "the node's entry", expected=app_entry, actual=node_entry, source="the application's"
            )
