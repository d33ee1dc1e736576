"""O6b and O6d: the core's nodes and their usage."""

from collections.abc import Iterator
from typing import Literal

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption
from pytest_yunikorn.oracles.findings import Finding, Message, ObjectFinding, compare_field
from pytest_yunikorn.oracles.registry import O6B, O6D, Checked, CheckResult
from pytest_yunikorn.oracles.transitions import (
    allow_bind_retries,
    find_swap_exemption,
    find_termination_exemption,
    find_volume_exemption,
)
from pytest_yunikorn.record.dump import CoreNode
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import (
    Resources,
    add_resources,
    are_equal,
    fits_in,
    format_resources,
    get_maximum,
    subtract_resources,
    sum_resources,
)
from pytest_yunikorn.state.cluster_state import ClusterState, group_by

UsageField = Literal["allocated", "occupied"]


class NodeUsageMismatch(Finding, frozen=True):
    """A node's usage differs from the pods bound to it. `pod_refs` are those with a wrong or missing entry."""

    node: str
    field: UsageField
    pod_refs: tuple[str, ...]
    expected: Resources
    actual: Resources

    @property
    @override
    def objects(self) -> tuple[str, ...]:
        return self.pod_refs or (f"node/{self.node}",)

    @property
    @override
    def compared_field(self) -> str:
        return self.field

    @override
    def describe(self) -> Message:
        summary = f"{self.field} of node/{self.node} differs from the pods bound there"
        if self.pod_refs:
            summary += f": see {', '.join(self.pod_refs[:3])}"
        return Message(summary, format_resources(self.expected), format_resources(self.actual))


class NodeOvercommitted(ObjectFinding, frozen=True):
    """The bind of a pod took the usage of `node` above its capacity."""

    node: str
    capacity: Resources
    usage: Resources

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was bound to {self.node}, which had insufficient resources"
        return Message(summary, f"at most {format_resources(self.capacity)}", format_resources(self.usage))


class NodeSetMismatch(ObjectFinding, frozen=True):
    """The core and the API, or the shim and the core, disagree on whether a node exists."""

    component: Literal["core", "shim"]
    is_missing: bool

    @override
    def describe(self) -> Message:
        summary = f"the {self.component} and the {'API' if self.component == 'core' else 'core'} differ on {self.ref}"
        return Message(summary, "known", "missing") if self.is_missing else Message(summary, "gone", "known")


class CordonMismatch(ObjectFinding, frozen=True):
    """The core's `schedulable` flag does not follow the node's cordon."""

    is_cordoned: bool

    @override
    def describe(self) -> Message:
        if self.is_cordoned:
            return Message(f"{self.ref} is cordoned, but not in the core", "unschedulable", "schedulable")
        return Message(f"{self.ref} is not cordoned, but unschedulable in the core", "schedulable", "unschedulable")


def list_checked_nodes(state: ClusterState) -> Checked:
    """Return the core's nodes as the objects of a check."""
    return Checked([f"node/{name}" for name in state.core_nodes], "nodes")


@O6B.add_check("node_sums")
def check_node_sums(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a node's allocated, occupied and available follow from its own lists."""
    yield list_checked_nodes(state)
    for name, node in state.core_nodes.items():
        ref = f"node/{name}"
        allocated = sum_resources(allocation.resource for allocation in node.allocations)
        yield from compare_field(ref, "allocated", expected=allocated, actual=node.allocated, source="its allocations")
        if state.lists_foreign_pods:
            occupied = sum_resources(allocation.resource for allocation in node.foreign_allocations)
            yield from compare_field(
                ref, "occupied", expected=occupied, actual=node.occupied, source="its foreign pods"
            )
        available = subtract_resources(node.capacity, add_resources(node.allocated, node.occupied))
        yield from compare_field(ref, "available", expected=available, actual=node.available, source="its usage")


def _compare_usage(state: ClusterState, node: CoreNode, field: UsageField, pods: list[Pod]) -> Iterator[CheckResult]:
    entries, actual_total = node.allocations, node.allocated
    if field == "occupied":
        entries, actual_total = node.foreign_allocations, node.occupied
    expected = {pod.uid: state.pod_sizes[pod.uid] for pod in pods}
    wrong_uids = []
    if field == "allocated" or state.lists_foreign_pods:
        actual = {entry.uid: entry.resource for entry in entries}
        exemption: Exemption | None
        for uid in expected.keys() - actual.keys():
            if exemption := find_termination_exemption(state, uid):
                del expected[uid]
                yield exemption
        for entry in entries:
            is_unbound = entry.uid not in expected and entry.uid in state.pods
            if is_unbound and (
                exemption := find_volume_exemption(state, entry.uid) or find_swap_exemption(state, entry)
            ):
                expected[entry.uid] = entry.resource
                yield exemption
        if expected != actual:
            uids = expected.keys() | actual.keys()
            wrong_uids = [uid for uid in uids if not are_equal(expected.get(uid, {}), actual.get(uid, {}))]
    expected_total = sum_resources(expected.values())
    if wrong_uids or not are_equal(expected_total, actual_total):
        refs = tuple(sorted(state.get_pod_ref(uid) for uid in wrong_uids))
        finding = NodeUsageMismatch(node.name, field, refs, expected_total, actual_total)
        yield allow_bind_retries(state, finding, wrong_uids)


@O6B.add_check("node_usage")
def check_node_usage(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a node's allocated and occupied are the sizes of the pods that the API shows on it."""
    pods_by_node = group_by(state.bound_pods.values(), lambda pod: (pod.node, pod.foreign))
    yield list_checked_nodes(state)
    for name, node in state.core_nodes.items():
        yield from _compare_usage(state, node, "allocated", pods_by_node[name, False])
        yield from _compare_usage(state, node, "occupied", pods_by_node[name, True])


@O6B.add_check("node_capacity")
def check_node_capacity(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a node's capacity in the core is its allocatable in the API."""
    yield list_checked_nodes(state)
    for name in state.nodes.keys() & state.core_nodes.keys():
        expected, actual = state.nodes[name].capacity(), state.core_nodes[name].capacity
        yield from compare_field(f"node/{name}", "capacity", expected=expected, actual=actual, source="its allocatable")


@O6B.add_check("never_overcommitted")
def check_binds_fit_their_nodes(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no bind takes a node above its capacity."""
    # Nodes and pods have separate watches, so each node counts with the largest capacity that it ever had.
    capacities: dict[str, Resources] = {}
    for change in state.history.nodes:
        capacities[change.node.name] = get_maximum(capacities.get(change.node.name, {}), change.node.capacity())
    yield Checked(state.replay.bind_times, "binds")
    for bind in state.replay.binds:
        pod = bind.pod
        usage = {name: bind.node_usage.get(name, 0) for name, amount in pod.size().items() if amount}
        if pod.node in capacities and not fits_in(usage, capacities[pod.node]):
            yield NodeOvercommitted(pod.ref, pod.node, capacities[pod.node], usage, grace_period=0)


@O6D.add_check("core_has_the_nodes")
def check_core_node_set(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the core has exactly the API's nodes, and that those that are not cordoned are schedulable."""
    names = state.nodes.keys() | state.core_nodes.keys()
    yield Checked([f"node/{name}" for name in names], "nodes")
    for name in names:
        if name not in state.nodes or name not in state.core_nodes:
            yield NodeSetMismatch(f"node/{name}", "core", is_missing=name in state.nodes)
            continue
        is_cordoned = state.nodes[name].spec.unschedulable
        if state.core_nodes[name].schedulable == is_cordoned:
            # Releases before 1.9 did not promise to mirror a cordon: only the shim's predicate enforced it.
            advisory = is_cordoned and state.is_older_than("1.9.0")
            yield CordonMismatch(f"node/{name}", is_cordoned, advisory=advisory)


@O6D.add_check("shim_has_the_nodes")
def check_shim_node_set(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the shim's cache has exactly the core's nodes."""
    yield Checked([f"node/{name}" for name in state.cache.nodes.keys() | state.core_nodes.keys()], "nodes")
    for name in state.cache.nodes.keys() ^ state.core_nodes.keys():
        yield NodeSetMismatch(f"node/{name}", "shim", is_missing=name in state.core_nodes)
