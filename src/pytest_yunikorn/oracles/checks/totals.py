"""TOTALS: headroom, percentages, counts and reservations follow from the rest of the dump."""

from collections import Counter
from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.checks.nodes import list_checked_nodes
from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import FieldMismatch, Message, ObjectFinding, compare_field
from pytest_yunikorn.oracles.registry import TOTALS, Checked, CheckResult
from pytest_yunikorn.record.dump import Queue, is_default_partition
from pytest_yunikorn.record.resources import Resources, sum_resources
from pytest_yunikorn.state.cluster_state import ClusterState, get_reserved_uids
from pytest_yunikorn.state.usage import get_queue_ancestry

PARTITION_REF = "partition/default"


class ReservationWithoutAsk(ObjectFinding, frozen=True):
    """A node is reserved for `pod_ref`, which has no ask."""

    pod_ref: str

    @override
    def describe(self) -> Message:
        return Message(f"{self.ref} is reserved for {self.pod_ref}, which has no ask", "not reserved", "reserved")


def _compare_percentages(
    ref: str, field: str, actual: Resources, usage: Resources, capacity: Resources
) -> Iterator[FieldMismatch]:
    expected = {name: 100 * usage.get(name, 0) // amount for name, amount in capacity.items() if amount > 0}
    # The core rounds through floating point, so a percentage may be off by one.
    if any(abs(actual.get(name, 0) - percent) > 1 for name, percent in expected.items()):
        yield FieldMismatch(ref, field, sorted(expected.items()), sorted(actual.items()), "its usage in percent")


def _compute_headroom(queue: Queue, parent: Queue | None) -> Resources:
    headroom = dict(parent.headroom) if parent else {}
    for name, maximum in queue.max_resource.items():
        remaining = maximum - queue.allocated_resource.get(name, 0)
        headroom[name] = min(remaining, headroom.get(name, remaining))
    return headroom


@TOTALS.add_check("reservations")
def check_reservations(state: ClusterState) -> Iterator[CheckResult]:
    """Check that nodes and applications list the same reservations, each for a pending ask."""
    yield list_checked_nodes(state)
    reserved_uids = set()
    for name, node in state.core_nodes.items():
        ref = f"node/{name}"
        yield from compare_field(
            ref, "isReserved", expected=bool(node.reservations), actual=node.is_reserved, source="its reservations"
        )
        for uid in get_reserved_uids(node):
            reserved_uids.add(uid)
            if uid not in state.asks:
                yield ReservationWithoutAsk(ref, state.get_pod_ref(uid))
    for app in state.apps.values():
        expected_uids = sorted(ask.uid for ask in app.requests if ask.uid in reserved_uids)
        expected, actual = (bool(expected_uids), expected_uids), (app.has_reserved, sorted(get_reserved_uids(app)))
        yield from compare_field(app.ref, "reservations", expected=expected, actual=actual, source="the nodes'")


@TOTALS.add_check("queue_figures")
def check_queue_totals(state: ClusterState) -> Iterator[CheckResult]:
    """Check each queue's headroom, used percentage and count of running applications."""
    running_apps = [app for app in state.apps.values() if app.state == "Running"]
    running_counts = Counter(path for app in running_apps for path in get_queue_ancestry(app.queue_name))
    yield Checked([queue.ref for queue in state.queues.values()], "queues")
    for path, queue in state.queues.items():
        ref = queue.ref
        headroom = _compute_headroom(queue, state.queues.get(path.rpartition(".")[0]))
        yield from compare_field(ref, "headroom", expected=headroom, actual=queue.headroom, source="its maxima")
        yield from _compare_percentages(
            ref, "absUsedCapacity", queue.abs_used_capacity, queue.allocated_resource, queue.max_resource
        )
        # Pods that are created already bound can take a queue past its limit.
        if 0 < queue.max_running_apps <= queue.running_apps < running_counts[path]:
            yield Exemption(ref, ExemptionReason.APPLICATION_COUNT_CAPPED)
        else:
            yield from compare_field(
                ref, "runningApps", expected=running_counts[path], actual=queue.running_apps, source="its applications"
            )


@TOTALS.add_check("partition_figures")
def check_partition_totals(state: ClusterState) -> Iterator[CheckResult]:
    """Check the default partition's counts and capacity, and each node's used percentage."""
    partition = next((each for each in state.dump.partitions if is_default_partition(each.name)), None)
    root = state.queues.get("root")
    if partition is None or root is None:
        yield Checked([], "partitions")
        return
    yield Checked([PARTITION_REF], "partitions")
    nodes = state.core_nodes.values()
    capacity = sum_resources(node.capacity for node in nodes)
    running_apps = [app for app in state.apps.values() if app.state == "Running"]
    for field, expected, actual, source in (
        ("totalNodes", len(nodes), partition.total_nodes, "its nodes"),
        ("capacity", capacity, partition.capacity.capacity, "its nodes"),
        ("root's maxResource", capacity, root.max_resource, "its nodes"),
        ("usedCapacity", root.allocated_resource, partition.capacity.used_capacity, "the root queue"),
        ("totalContainers", len(state.allocations), partition.total_containers, "its allocations"),
        ("running applications", len(running_apps), partition.applications.get("Running", 0), "their list"),
    ):
        yield from compare_field(PARTITION_REF, field, expected=expected, actual=actual, source=source)
    for node in nodes:
        yield from _compare_percentages(f"node/{node.name}", "utilized", node.utilized, node.allocated, node.capacity)
