"""GUARANTEE: a pod within its queue's guarantee is bound if legal victims would free enough resources."""

from collections import ChainMap
from collections.abc import Iterator
from functools import cached_property

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, Message, PodFinding
from pytest_yunikorn.oracles.pending import EligibleAsk, find_eligible_asks
from pytest_yunikorn.oracles.registry import GUARANTEE, Checked, CheckResult
from pytest_yunikorn.policy.fit import get_fit_key, is_node_allowed
from pytest_yunikorn.policy.preemption import PreemptionRules, QueuedPod, stays_within_guarantee
from pytest_yunikorn.policy.queue_config import get_preemption_delay
from pytest_yunikorn.record.dump import CoreNode, Queue
from pytest_yunikorn.record.resources import (
    Resources,
    add_resources,
    fits_in,
    get_maximum,
    get_minimum,
    is_within_limit,
    subtract_resources,
)
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import get_queue_ancestry

# The core retries a failed preemption attempt after this many seconds.
PREEMPTION_RETRY_INTERVAL = 15


class GuaranteeNotMet(PodFinding, frozen=True):
    """A pod stays pending within the guarantee of `queue`, although evicting `victims` from `node` would be legal."""

    queue: Queue
    node: CoreNode
    victims: list[QueuedPod]

    @override
    def describe(self) -> Message:
        message = self.build_message(
            f"is pending within the guarantee of {self.queue.path}, although there are legal victims",
            f"bound to {self.node.name}, for example in place of {', '.join(each.pod.ref for each in self.victims)}",
        )
        log = sorted(entry.message for entry in self.pod.ask.allocation_log) if self.pod.ask else []
        return message._replace(actual=f"{message.actual}\n{'; '.join(log)}".strip())


@GUARANTEE.add_check("owed_room")
def check_guarantees_are_met(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no pod stays pending past its preemption delay while a set of certainly legal victims exists."""
    history = state.record.history
    search = _VictimSearch(state)
    plans: dict[tuple[str, str, int, str], tuple[CoreNode, list[QueuedPod]] | None] = {}
    # A run with an eviction exercised the guarantee, although no pod is pending any more.
    checked_uids = list(history.find_preemption_times()) if history else []
    for eligible in find_eligible_asks(state, with_inter_pod=True):
        if isinstance(eligible, Exemption):  # PROGRESS counts it.
            continue
        ask, pod, leaf = eligible.ask, eligible.pod, eligible.queues[0]
        if not leaf.guaranteed_resource or ask.placeholder or pod.required_node:
            continue
        if eligible.depends_on_other_pods:  # Each eviction would change which nodes the pod may use.
            yield Exemption(pod.ref, ExemptionReason.CONSTRAINTS_NOT_MODELLED)
            continue
        checked_uids.append(pod.uid)
        delay_expiry = pod.created + get_preemption_delay(leaf.properties)
        if state.final.at < delay_expiry:
            yield Exemption(pod.ref, ExemptionReason.TIMER_RUNNING, delay_expiry)
            continue
        if ask.triggered_preemption or any(queue.preempting_resource.get("pods") for queue in eligible.queues):
            yield Exemption(pod.ref, ExemptionReason.PREEMPTION_IN_PROGRESS)
            continue
        key = (get_fit_key(pod, search.get_size(eligible)), leaf.path, pod.spec.priority, pod.spec.preemption_policy)
        if key not in plans:
            plans[key] = search.find_plan(eligible)
        if plan := plans[key]:
            grace_period = PREEMPTION_RETRY_INTERVAL + DEFAULT_GRACE_PERIOD
            views = state.get_pod_views(pod.uid)
            yield GuaranteeNotMet(views, leaf, *plan, grace_period=grace_period, advisory=history is None)
    yield Checked(checked_uids, "pods that are pending within a guarantee")


class _VictimSearch:
    """Finds legal victims. It is greedy, so an empty result proves nothing."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._rules = PreemptionRules(state.queues, state.dump.config)
        self._usage = {path: queue.allocated_resource for path, queue in state.queues.items()}

    def get_size(self, eligible: EligibleAsk) -> Resources:
        """Return what the pod needs in both the core and the shim. Another oracle reports a difference between them."""
        return get_maximum(self._state.pod_sizes[eligible.pod.uid], eligible.ask.resource)

    def find_plan(self, eligible: EligibleAsk) -> tuple[CoreNode, list[QueuedPod]] | None:
        """Return a node, and the victims there whose eviction would let the pod run."""
        state = self._state
        size = self.get_size(eligible)
        if not stays_within_guarantee(eligible.queues[0], self._usage, size):
            return None
        if not self._candidates_by_node or not fits_in(size, self._largest_reclaimable):
            return None
        for node in state.find_candidate_nodes(eligible.pod):
            reclaimable = self._reclaimable_by_node.get(node.name)
            if reclaimable is None or not fits_in(size, reclaimable):
                continue
            if not is_node_allowed(eligible.pod, state.nodes[node.name]):
                continue
            if victims := self._select_victims(eligible, node):
                return node, victims
        return None

    @cached_property
    def _candidates_by_node(self) -> dict[str, list[tuple[QueuedPod, Resources]]]:
        """The pods that some preemptor may evict, with their allocated sizes, smallest first."""
        state = self._state
        candidates_by_node: dict[str, list[tuple[QueuedPod, Resources]]] = {}
        for node in state.core_nodes.values():
            for allocation in sorted(node.allocations, key=lambda allocation: sorted(allocation.resource.items())):
                pod = state.pods.get(allocation.uid)
                app = state.apps.get(allocation.application_id)
                if pod is None or app is None or pod.uid not in state.allocations:
                    continue
                if pod.terminating or allocation.placeholder or node.name not in state.nodes:
                    continue
                victim = QueuedPod(pod, app.queue_name)
                if self._rules.may_be_certain_victim(victim, self._usage):
                    candidates_by_node.setdefault(node.name, []).append((victim, allocation.resource))
        return candidates_by_node

    @cached_property
    def _reclaimable_by_node(self) -> dict[str, Resources]:
        """What each node has available once all of its candidates are evicted."""
        return {
            name: add_resources(self._state.core_nodes[name].available, *(size for _, size in candidates))
            for name, candidates in self._candidates_by_node.items()
        }

    @cached_property
    def _largest_reclaimable(self) -> Resources:
        return get_maximum(*self._reclaimable_by_node.values())

    def _select_victims(self, eligible: EligibleAsk, node: CoreNode) -> list[QueuedPod]:
        preemptor = QueuedPod(eligible.pod, eligible.queues[0].path)
        size = self.get_size(eligible)
        # The shim refuses a node that its own cache shows as full, whatever the core's accounting says.
        available = get_minimum(self._state.available_by_node[node.name], node.available)
        usage = ChainMap({}, self._usage)

        def adjust_usage(victim: QueuedPod, released: Resources) -> None:
            available.update(add_resources(available, released))
            for path in get_queue_ancestry(victim.queue):
                usage[path] = subtract_resources(usage.get(path, {}), released)

        def can_run() -> bool:
            return fits_in(size, available) and all(
                is_within_limit(add_resources(usage[queue.path], size), queue.max_resource) for queue in eligible.queues
            )

        selected = []
        for victim, victim_size in self._candidates_by_node[node.name]:
            if self._rules.is_certainly_legal(preemptor, victim, usage):
                selected.append((victim, victim_size))
                adjust_usage(victim, victim_size)
                if can_run():
                    break
        else:
            return []
        # A later, larger victim can make earlier ones unnecessary. The last one is always kept.
        victims = []
        for victim, victim_size in selected[:-1]:
            adjust_usage(victim, subtract_resources({}, victim_size))
            if not can_run():
                adjust_usage(victim, victim_size)
                victims.append(victim)
        return [*victims, selected[-1][0]]
