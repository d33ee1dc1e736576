"""PROGRESS and RELEASE: the core knows each pending pod and binds those that fit, and released pods are deleted."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, PodFinding
from pytest_yunikorn.oracles.pending import EligibleAsk, find_eligible_asks, find_pods_without_ask, list_pending_pods
from pytest_yunikorn.oracles.registry import PROGRESS, RELEASE, Checked, CheckResult
from pytest_yunikorn.policy.fit import build_inter_pod_rules, find_fitting_node, get_fit_key
from pytest_yunikorn.policy.limits import find_exceeded_queue
from pytest_yunikorn.policy.pod_constraints import InterPodRules
from pytest_yunikorn.policy.pod_terms import list_host_ports
from pytest_yunikorn.record.dump import CoreNode
from pytest_yunikorn.record.resources import Resources, fits_in, get_maximum
from pytest_yunikorn.state.cluster_state import ClusterState, get_reserved_uids


class PodWithoutAsk(PodFinding, frozen=True):
    """The core has no ask for a pending pod, so it will never be scheduled."""

    @override
    def describe(self) -> Message:
        return self.build_message("is pending, but the core has no ask for it", "an ask, or bound")


class SchedulablePodPending(PodFinding, frozen=True):
    """A pod stays pending although `node` and all of its queues and limits have enough resources."""

    node: str

    @override
    def describe(self) -> Message:
        return self.build_message(f"is pending although it fits {self.node}, its queues and its limits", "bound")


class VictimNotDeleted(PodFinding, frozen=True):
    """The core has preempted a pod that the API does not show as being deleted."""

    @override
    def describe(self) -> Message:
        return self.build_message("was preempted, but is not being deleted", "deleted")


class PlaceholderNotReplaced(PodFinding, frozen=True):
    """The core has selected a placeholder for a member, and that placeholder is not being deleted."""

    @override
    def describe(self) -> Message:
        return self.build_message("waits for a placeholder that is not being deleted", "bound in its place")


class _NodeSearch:
    """Finds a node for each pending pod. Pods with equal constraints share one search."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._reserved_nodes = {uid: node for node in state.core_nodes.values() for uid in get_reserved_uids(node)}
        self._node_by_key: dict[str, str] = {}
        self._undecided_keys: set[str] = set()

    def find_node(self, eligible: EligibleAsk) -> str:
        """Return the name of a node that can certainly take the pod now, or ""."""
        pod = eligible.pod
        if not fits_in(eligible.ask.resource, self._largest_available):
            return ""
        key = self._get_key(eligible)
        if key not in self._node_by_key:
            # Only a DaemonSet's pod may use a node that is reserved for another pod.
            nodes = self._state.find_candidate_nodes(pod)
            candidates = (node for node in nodes if pod.required_node or not node.is_reserved)
            self._node_by_key[key] = self._search_nodes(eligible, candidates)
        if not self._node_by_key[key] and pod.uid in self._reserved_nodes:
            return self._search_nodes(eligible, [self._reserved_nodes[pod.uid]])
        return self._node_by_key[key]

    def is_undecided(self, eligible: EligibleAsk) -> bool:
        """Return whether `find_node` skipped a node because the record cannot decide an inter-pod constraint."""
        return eligible.depends_on_other_pods and self._get_key(eligible) in self._undecided_keys

    def _search_nodes(self, eligible: EligibleAsk, candidates: Iterable[CoreNode]) -> str:
        remaining_nodes = iter(candidates)
        while node_name := find_fitting_node(self._state, eligible.pod, eligible.ask.resource, remaining_nodes):
            if not eligible.depends_on_other_pods:
                return node_name
            exclusion = self._inter_pod_rules.find_exclusion(eligible.pod, self._state.nodes[node_name])
            if exclusion is None:
                return node_name
            if not exclusion.is_certain:
                self._undecided_keys.add(self._get_key(eligible))
        return ""

    def _get_key(self, eligible: EligibleAsk) -> str:
        pod = eligible.pod
        key = get_fit_key(pod, eligible.ask.resource)
        if not eligible.depends_on_other_pods:
            return key
        constraints = (pod.spec.affinity, pod.spec.topology_spread_constraints, list_host_ports(pod))
        return repr((key, pod.metadata.namespace, pod.metadata.labels, constraints))

    @cached_property
    def _largest_available(self) -> Resources:
        """In a full cluster, this bound saves a search of all nodes for each distinct size."""
        return get_maximum({}, *(node.available for node in self._state.core_nodes.values() if node.schedulable))

    @cached_property
    def _inter_pod_rules(self) -> InterPodRules:
        return build_inter_pod_rules(self._state)


@PROGRESS.add_check("lost_by_the_core")
def check_pending_pods_have_asks(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the core has an ask or an allocation for each pending pod."""
    yield Checked([pod.uid for pod in list_pending_pods(state)], "pending pods")
    for result in find_pods_without_ask(state):
        yield result if isinstance(result, Exemption) else PodWithoutAsk(state.get_pod_views(result.uid))


@PROGRESS.add_check("fits_but_waits")
def check_schedulable_pods_are_bound(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no pod stays pending while a node and its queues have resources for it."""
    search = _NodeSearch(state)
    checked_uids = []
    for eligible in find_eligible_asks(state, with_inter_pod=True):
        if isinstance(eligible, Exemption):
            yield eligible
            continue
        ask, pod = eligible.ask, eligible.pod
        if ask.triggered_preemption:
            yield Exemption(pod.ref, ExemptionReason.PREEMPTION_IN_PROGRESS)
            continue
        checked_uids.append(pod.uid)
        if find_exceeded_queue(eligible.queues, ask.resource):
            continue
        if node_name := search.find_node(eligible):
            # Files cannot show for how long the resources have been available.
            yield SchedulablePodPending(state.get_pod_views(pod.uid), node_name, advisory=state.record.history is None)
        elif search.is_undecided(eligible):
            yield Exemption(pod.ref, ExemptionReason.CONSTRAINTS_NOT_MODELLED)
    yield Checked(checked_uids, "pending pods with modelled constraints")


@RELEASE.add_check("victims_go")
def check_victims_are_deleted(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each preempted pod is being deleted."""
    victim_uids = [uid for uid, allocation in state.allocations.items() if allocation.preempted]
    released_uids = state.record.history.find_preemption_times() if state.record.history else {}
    yield Checked([*victim_uids, *released_uids], "victims")
    for uid in victim_uids:
        if uid in state.pods and not state.pods[uid].terminating:
            yield VictimNotDeleted(state.get_pod_views(uid))


@RELEASE.add_check("replaced_placeholders_go")
def check_replaced_placeholders_are_deleted(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the placeholder which a member replaces is being deleted."""
    gang_refs = [app.ref for app in state.apps.values() if app.placeholder_data]
    yield Checked(gang_refs, "gangs")
    if not gang_refs:
        return
    # The core hides a member's ask once it has selected a placeholder for it.
    for pod in find_pods_without_ask(state):
        if isinstance(pod, Exemption) or pod.placeholder or state.get_assignment(pod.uid).assigned_node:
            continue
        app = state.apps.get(state.get_app_id(pod))
        if app is None or app.state != "Running":
            continue
        if any(each.placeholder and each.task_group_name == pod.task_group for each in app.allocations):
            yield PlaceholderNotReplaced(state.get_pod_views(pod.uid))
