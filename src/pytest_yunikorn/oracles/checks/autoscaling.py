"""PROGRESS: a pod asks an autoscaler for a node only while another node would let it run."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, Message, PodFinding
from pytest_yunikorn.oracles.pending import list_pending_pods
from pytest_yunikorn.oracles.registry import PROGRESS, Checked, CheckResult
from pytest_yunikorn.record.dump import Allocation, Queue
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, add_resources, drop_zeros, is_within_limit
from pytest_yunikorn.state.cluster_state import ClusterState

# The core decides which pods to mark at this interval, in seconds.
INSPECTION_INTERVAL = 1


class NeedlessScaleUpSignal(PodFinding, frozen=True):
    """A pod is marked Unschedulable although the maximum of `queue` blocks it, so that a new node would stay idle."""

    queue: Queue

    @override
    def describe(self) -> Message:
        return self.build_message(
            f"is marked Unschedulable, although the maximum of {self.queue.path} blocks it",
            "not marked, so that no autoscaler adds a node for it",
        )


def is_marked_unschedulable(pod: Pod) -> bool:
    """Return whether `pod` has the condition for which autoscalers add a node."""
    return pod.status.condition("PodScheduled").reason == "Unschedulable"


def has_headroom(usage: Resources, size: Resources, maximum: Resources) -> bool:
    """Return whether `usage` plus `size` is within `maximum`, in the resource types that `size` requests."""
    requested_types = drop_zeros(size).keys()
    relevant_maximum = {name: amount for name, amount in maximum.items() if name in requested_types}
    return is_within_limit(add_resources(usage, size), relevant_maximum)


@PROGRESS.add_check("scale_up_signal")
def check_unschedulable_pods_fit_their_queues(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no pod with the condition Unschedulable exceeds a configured queue maximum."""
    checked_uids = []
    for pod in list_pending_pods(state):
        ask = state.asks.get(pod.uid)
        if ask is None or not is_marked_unschedulable(pod):
            continue
        if ask.triggered_preemption:
            yield Exemption(pod.ref, ExemptionReason.PREEMPTION_IN_PROGRESS)
            continue
        checked_uids.append(pod.uid)
        if queue := _find_blocking_queue(state, ask):
            yield NeedlessScaleUpSignal(
                state.get_pod_views(pod.uid),
                queue,
                grace_period=INSPECTION_INTERVAL + DEFAULT_GRACE_PERIOD,
                # Files cannot show for how long the queue has been full.
                advisory=state.record.history is None,
            )
    yield Checked(checked_uids, "pods that are marked Unschedulable")


def _find_blocking_queue(state: ClusterState, ask: Allocation) -> Queue | None:
    """Return a queue below root that has no headroom for `ask`."""
    # The maximum of root is the cluster's capacity, which a new node raises.
    for queue in state.find_queue_ancestry(state.apps[ask.application_id].queue_name)[:-1]:
        if not has_headroom(queue.allocated_resource, ask.resource, queue.max_resource):
            return queue
    return None
