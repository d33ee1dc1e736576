"""PROGRESS: a DaemonSet's pod preempts other pods on its required node, as the DaemonSet preemption design says."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, PodFinding
from pytest_yunikorn.oracles.pending import EligibleAsk, find_eligible_asks
from pytest_yunikorn.oracles.registry import PROGRESS, Checked, CheckResult
from pytest_yunikorn.policy.fit import is_node_allowed
from pytest_yunikorn.policy.limits import find_exceeded_queue
from pytest_yunikorn.record.dump import CoreNode
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import add_resources, fits_in, is_within_limit, subtract_resources, sum_resources
from pytest_yunikorn.state.cluster_state import ClusterState


class DaemonPodDoesNotPreempt(PodFinding, frozen=True):
    """A DaemonSet's pod stays pending, although evicting some of `candidates` would make it fit `node`."""

    node: str
    candidates: list[Pod]

    @override
    def describe(self) -> Message:
        return self.build_message(
            f"is pending for {self.node}, although it may preempt enough pods there",
            f"bound to {self.node}, for example in place of {self.candidates[0].ref}",
        )


@PROGRESS.add_check("daemon_pods_preempt")
def check_daemon_pods_preempt(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no DaemonSet's pod stays pending for resources that pods of no higher priority hold on its node."""
    checked_uids = []
    if any(ask.required_node_id for ask in state.asks.values()) and state.dump.config.partition.preemption.enabled:
        for eligible in find_eligible_asks(state):
            # The check that schedulable pods are bound counts these exemptions, and those that triggered preemption.
            if isinstance(eligible, Exemption) or eligible.ask.triggered_preemption:
                continue
            if node := state.core_nodes.get(eligible.pod.required_node):
                checked_uids.append(eligible.pod.uid)
                yield from _check_daemon_pod(state, eligible, node)
    yield Checked(checked_uids, "pending pods of DaemonSets")


def _check_daemon_pod(state: ClusterState, eligible: EligibleAsk, node: CoreNode) -> Iterator[CheckResult]:
    pod = eligible.pod
    size = eligible.ask.resource
    *queues_below_root, root = eligible.queues
    if not node.schedulable or node.name not in state.nodes or not is_node_allowed(pod, state.nodes[node.name]):
        return
    if fits_in(size, node.available) or find_exceeded_queue(queues_below_root, size):
        return
    if any(allocation.preempted for allocation in node.allocations):
        yield Exemption(pod.ref, ExemptionReason.PREEMPTION_IN_PROGRESS)
        return
    candidates = _list_candidates(state, pod, node)
    freed = sum_resources(state.pod_sizes[candidate.uid] for candidate in candidates)
    # The shim refuses a node that its own cache shows as full, whatever the core's accounting says.
    for available in node.available, state.available_by_node[node.name]:
        if not fits_in(size, add_resources(available, freed)):
            return
    if is_within_limit(add_resources(subtract_resources(root.allocated_resource, freed), size), root.max_resource):
        # Files cannot show for how long the pod has been pending in this state.
        advisory = state.record.history is None
        yield DaemonPodDoesNotPreempt(state.get_pod_views(pod.uid), node.name, candidates, advisory=advisory)


def _list_candidates(state: ClusterState, preemptor: Pod, node: CoreNode) -> list[Pod]:
    """Return the running pods on `node` that belong to no DaemonSet and have no higher priority than `preemptor`."""
    candidates = []
    for allocation in node.allocations:
        pod = state.bound_pods.get(allocation.uid)
        if pod is None or pod.terminating or pod.required_node:
            continue
        if pod.spec.priority <= preemptor.spec.priority:
            candidates.append(pod)
    return candidates
