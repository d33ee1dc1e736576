"""Bugs in queue preemption and in preemption for DaemonSets."""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_yunikorn.known_bugs.bug import BUGS, Component, define_bug
from pytest_yunikorn.known_bugs.causes import is_excess_within, is_field_mismatch
from pytest_yunikorn.oracles.checks.daemon_sets import DaemonPodDoesNotPreempt
from pytest_yunikorn.oracles.checks.guarantee import GuaranteeNotMet
from pytest_yunikorn.oracles.checks.preemption import IllegalEviction
from pytest_yunikorn.oracles.checks.progress import SchedulablePodPending
from pytest_yunikorn.oracles.checks.status import RELEASE_DETAILS
from pytest_yunikorn.oracles.checks.victims import (
    EvictionWithoutBind,
    VictimRank,
    WrongVictimOrder,
    get_victim_rank,
    has_opted_out,
)
from pytest_yunikorn.oracles.findings import FieldMismatch, Finding
from pytest_yunikorn.policy.preemption import Law
from pytest_yunikorn.record.core_events import ObjectType
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.predicate_messages import Predicate, find_current_failure
from pytest_yunikorn.record.resources import (
    Resources,
    add_resources,
    drop_zeros,
    fits_in,
    is_within_limit,
    subtract_resources,
    sum_resources,
)
from pytest_yunikorn.record.scheduler_text import AllocationFailure, parse_allocation_failure
from pytest_yunikorn.state.cluster_state import ClusterState, get_reserved_uids
from pytest_yunikorn.state.usage import get_queue_ancestry


@dataclass(frozen=True)
class _Obstacles:
    """What may have kept the core from preempting for a `GuaranteeNotMet`."""

    # The example victims add up to more than the preemptor's unused guarantee.
    victims_exceed_guarantee: bool
    # The node is reserved for another pod.
    node_is_reserved: bool
    # A queue of the victims has a guarantee, but for none of the requested resource types.
    has_unrelated_guarantee: bool
    # A queue of the victims has a guarantee, and exceeds it in no resource type.
    has_victim_within_guarantee: bool
    logged_failures: set[AllocationFailure]


def _exceeds_guarantee(finding: GuaranteeNotMet, *sizes: Resources) -> bool:
    return not is_within_limit(
        add_resources(finding.queue.allocated_resource, *sizes), finding.queue.guaranteed_resource
    )


def _is_within_guarantees(state: ClusterState, path: str) -> bool:
    queues = [queue for queue in state.find_queue_ancestry(path) if queue.guaranteed_resource]
    return bool(queues) and all(
        is_within_limit(queue.allocated_resource, queue.guaranteed_resource) for queue in queues
    )


def _iterate_tried_candidates(finding: GuaranteeNotMet, state: ClusterState) -> Iterator[Pod]:
    """Yield the node's pods of the victims' queues in the core's order, until the preemptor fits without them."""
    victim_queues = {victim.queue for victim in finding.victims}
    candidates = []
    for allocation in finding.node.allocations:
        app = state.apps.get(allocation.application_id)
        if app and app.queue_name in victim_queues and allocation.uid in state.pods:
            candidates.append(state.pods[allocation.uid])
    # Unlike the documented order, that of `sortVictimsForPreemption` has the pods that opted out last.
    candidates.sort(key=lambda pod: (has_opted_out(state, pod), get_victim_rank(state, pod), -pod.created))
    available = finding.node.available
    for pod in candidates:
        yield pod
        available = add_resources(available, pod.size())
        if fits_in(state.asks[finding.pod.uid].resource, available):
            return


def _is_guarantee_used_by_earlier_candidates(finding: GuaranteeNotMet, state: ClusterState) -> bool:
    """Return whether a candidate exceeds the guarantee together with the pods that the core tries before it."""
    if state.record.history is None:
        return False
    total_size: Resources = {}
    for pod in _iterate_tried_candidates(finding, state):
        total_size = add_resources(total_size, pod.size())
        if _exceeds_guarantee(finding, total_size):
            # A candidate that exceeds it alone is the cause of YUNIKORN-3458.
            return not _exceeds_guarantee(finding, pod.size())
    return False


def _find_obstacles(finding: GuaranteeNotMet, state: ClusterState) -> _Obstacles:
    ask = state.asks[finding.pod.uid]
    guarantees = [
        queue.guaranteed_resource for victim in finding.victims for queue in state.find_queue_ancestry(victim.queue)
    ]
    return _Obstacles(
        victims_exceed_guarantee=_exceeds_guarantee(finding, *(victim.pod.size() for victim in finding.victims)),
        node_is_reserved=any(uid != ask.uid for uid in get_reserved_uids(finding.node)),
        has_unrelated_guarantee=any(
            guarantee and guarantee.keys().isdisjoint(ask.resource) for guarantee in guarantees
        ),
        has_victim_within_guarantee=any(_is_within_guarantees(state, victim.queue) for victim in finding.victims),
        logged_failures={parse_allocation_failure(entry.message) for entry in ask.allocation_log},
    )


@define_bug("YUNIKORN-2808", "a low-priority reservation blocks preemption", Component.CORE)
def is_preemption_blocked_by_reservation(finding: Finding, state: ClusterState) -> bool:
    """Nodes that are reserved for another ask are excluded from preemption."""
    if not isinstance(finding, GuaranteeNotMet):
        return False
    obstacles = _find_obstacles(finding, state)
    return obstacles.node_is_reserved and not obstacles.victims_exceed_guarantee


@define_bug("YUNIKORN-3113", "excess in another resource type stops preemption", Component.CORE, fixed_in="1.8.0")
def is_preemption_blocked_by_other_type(finding: Finding, state: ClusterState) -> bool:
    """The preemptor's queue must be within its guarantee in every type, not only in those that it requests."""
    if not isinstance(finding, GuaranteeNotMet) or not _exceeds_guarantee(finding):
        return False
    return AllocationFailure.PREEMPTION_GUARANTEE_CHECK in _find_obstacles(finding, state).logged_failures


@define_bug(
    "large-victim-never-taken", "victims that add up to more than the guarantee are never taken", Component.CORE
)
def is_victim_size_held_against_guarantee(finding: Finding, state: ClusterState) -> bool:
    """`calculateVictimsByNode` compares the victims' size, not the preemptor's, with the unused guarantee."""
    if not isinstance(finding, GuaranteeNotMet):
        return False
    obstacles = _find_obstacles(finding, state)
    is_stopped_earlier = (
        _exceeds_guarantee(finding) and AllocationFailure.PREEMPTION_GUARANTEE_CHECK in obstacles.logged_failures
    )
    if is_stopped_earlier:
        return False
    return obstacles.victims_exceed_guarantee or _is_guarantee_used_by_earlier_candidates(finding, state)


@define_bug(
    "other-guarantee-shields-queue",
    "a queue that is guaranteed only memory never gives up CPU",
    Component.CORE,
    since="1.8.0",
)
def is_victim_queue_guaranteed_other_types(finding: Finding, state: ClusterState) -> bool:
    """`isVictimQueueOverGuaranteed` finds an excess only in types that are both requested and guaranteed."""
    if not isinstance(finding, GuaranteeNotMet):
        return False
    obstacles = _find_obstacles(finding, state)
    if obstacles.has_victim_within_guarantee:
        return False
    return (
        obstacles.has_unrelated_guarantee and not obstacles.node_is_reserved and not obstacles.victims_exceed_guarantee
    )


@define_bug("unguaranteed-resource-not-preempted", "a queue at its memory guarantee never gives up CPU", Component.CORE)
def is_victim_queue_skipped_as_within_guarantee(finding: Finding, state: ClusterState) -> bool:
    """`findEligiblePreemptionVictims` skips a queue that exceeds no guaranteed type, whatever it uses of the others."""
    return isinstance(finding, GuaranteeNotMet) and _find_obstacles(finding, state).has_victim_within_guarantee


def _find_search_failures(finding: GuaranteeNotMet, state: ClusterState) -> set[AllocationFailure] | None:
    """Return the logged failures, or None if the core may not have searched the node for victims at all."""
    obstacles = _find_obstacles(finding, state)
    if obstacles.node_is_reserved or obstacles.victims_exceed_guarantee or obstacles.has_victim_within_guarantee:
        return None
    if obstacles.has_unrelated_guarantee and BUGS["other-guarantee-shields-queue"].affects(state.record.subject):
        return None
    return obstacles.logged_failures


@define_bug("YUNIKORN-3449", "a node's available resources are ignored when sizing a preemption", Component.CORE)
def is_available_capacity_ignored(finding: Finding, state: ClusterState) -> bool:
    """The victims alone must add up to the ask, even where the node has some resources available."""
    if not isinstance(finding, GuaranteeNotMet):
        return False
    failures = _find_search_failures(finding, state)
    if failures is None or AllocationFailure.PREEMPTION_SHORTFALL not in failures:
        return False
    requested_types = drop_zeros(state.asks[finding.pod.uid].resource).keys() - {"pods"}
    return any(
        node.allocations and node.available.get(name, 0) > 0
        for node in state.core_nodes.values()
        for name in requested_types
    )


@define_bug("YUNIKORN-3458", "one oversized candidate ends the victim search", Component.CORE)
def is_search_ended_by_large_candidate(finding: Finding, state: ClusterState) -> bool:
    """A candidate that is larger than the preemptor's unused guarantee ends the search on its node."""
    if not isinstance(finding, GuaranteeNotMet):
        return False
    failures = _find_search_failures(finding, state)
    if failures is None or AllocationFailure.PREEMPTION_SHORTFALL in failures:
        return False
    # It may be tried after some of the victims, which count against the guarantee too.
    victim_uids = {victim.pod.uid for victim in finding.victims}
    earlier_size = add_resources(*(victim.pod.size() for victim in finding.victims[:-1]))
    ask_size = state.asks[finding.pod.uid].resource
    own_app_ids = {app.id for app in state.apps.values() if app.queue_name == finding.queue.path}
    return any(
        not is_within_limit(each.resource, ask_size) or _exceeds_guarantee(finding, each.resource, earlier_size)
        for each in finding.node.allocations
        if each.uid not in victim_uids and each.application_id not in own_app_ids
    )


@define_bug(
    "surplus-victim-cancels-preemption",
    "a pod that need not be evicted cancels a preemption",
    Component.CORE,
    fixed_in="1.8.0",
)
def is_guarantee_exceeded_by_additional_victims(finding: Finding, state: ClusterState) -> bool:
    """`calculateAdditionalVictims` adds pods until every guaranteed type is used up, and fails if any is exceeded."""
    if not isinstance(finding, GuaranteeNotMet) or len(finding.queue.guaranteed_resource) < 2:
        return False
    failures = _find_search_failures(finding, state)
    if failures is None or AllocationFailure.PREEMPTION_SHORTFALL in failures:
        return False
    victim_queues = state.queues.keys() & {victim.queue for victim in finding.victims}
    total_size = sum_resources(state.queues[path].allocated_resource for path in victim_queues)
    victim_size = sum_resources(pod.size() for pod in _iterate_tried_candidates(finding, state))
    return _exceeds_guarantee(finding, subtract_resources(total_size, victim_size))


@define_bug("YUNIKORN-3452", "an originator is evicted ahead of an opted-out pod", Component.CORE)
def is_originator_ranked_below_opted_out(finding: Finding, state: ClusterState) -> bool:
    """The penalty for evicting an originator is lower than that for a pod which has opted out."""
    if not isinstance(finding, WrongVictimOrder):
        return False
    return finding.rank is VictimRank.ORIGINATOR and finding.alternative_rank is VictimRank.OPTED_OUT


@define_bug("victim-queue-under-guarantee", "preemption takes a queue below its guarantee", Component.CORE)
def is_guarantee_checked_before_removal(finding: Finding, state: ClusterState) -> bool:
    """`calculateVictimsByNode` checks that the queue is over its guarantee before the victim is removed, not after."""
    if not isinstance(finding, IllegalEviction):
        return False
    return any(law is Law.VICTIM_QUEUE_LEFT_UNDER_GUARANTEE for _, law in finding.objections)


@define_bug("YUNIKORN-2976", "one stuck DaemonSet pod blocks the others on its node", Component.CORE, fixed_in="1.6.1")
def is_blocked_by_daemon_set_ask(finding: Finding, state: ClusterState) -> bool:
    """A DaemonSet's ask that does not fit keeps its node's only reservation, and ends its application's turn."""
    if not isinstance(finding, SchedulablePodPending | DaemonPodDoesNotPreempt) or (ask := finding.pod.ask) is None:
        return False
    return any(
        other.uid != ask.uid
        and (other.required_node_id == ask.required_node_id or other.application_id == ask.application_id)
        for other in state.required_node_asks
    )


@define_bug("oversized-daemon-stalls-all", "a DaemonSet's pod larger than its node stops other queues", Component.CORE)
def is_cycle_ended_by_oversized_ask(finding: Finding, state: ClusterState) -> bool:
    """`tryRequiredNode` returns a reservation that the node refuses, which ends each scheduling cycle at that ask."""
    if not isinstance(finding, SchedulablePodPending | GuaranteeNotMet | DaemonPodDoesNotPreempt):
        return False
    nodes = state.core_nodes
    return any(
        ask.required_node_id in nodes and not fits_in(ask.resource, nodes[ask.required_node_id].capacity)
        for ask in state.required_node_asks
    )


@define_bug("constraint-victim-spared", "a preemptor evicts a pod other than the one that blocks it", Component.CORE)
def is_blocking_victim_dropped(finding: Finding, state: ClusterState) -> bool:
    """`TryPreemption` keeps victims only until their resources suffice, and drops the rest that the predicates need."""
    if not isinstance(finding, EvictionWithoutBind):
        return False
    nodes = state.core_nodes
    evictions = [each for each in state.replay.evictions if each.pod.ref == finding.ref and each.pod.node in nodes]
    return any(
        eviction.was_pending(ask.uid) and fits_in(ask.resource, nodes[eviction.pod.node].available)
        for eviction in evictions
        for ask in state.asks.values()
        if ask.triggered_preemption and find_current_failure(ask, Predicate.OTHER_PODS)
    )


@define_bug(
    "released-victim-stays-preempting",
    "a pod that ends as it becomes a victim stays in its queue's preempting resources",
    Component.CORE,
    race=True,
)
def is_victim_released_during_selection(finding: Finding, state: ClusterState) -> bool:
    """`TryPreemption` adds a victim to its queue's total without a lock, after the release that would subtract it."""
    if not isinstance(finding, FieldMismatch) or not is_field_mismatch(finding, "O6c", "preemptingResource"):
        return False
    released_uids = set()
    leaked_sizes = []
    for event in state.history.core_events:
        if event.detail in RELEASE_DETAILS and event.reference_id in state.replay.last_changes:
            released_uids.add(event.reference_id)
        # The only request event of an allocated pod announces its preemption.
        elif event.object_type == ObjectType.REQUEST and event.object_id in released_uids:
            app = state.dump.app(event.reference_id)
            if app and finding.ref in [f"queue/{path}" for path in get_queue_ancestry(app.queue_name)]:
                leaked_sizes.append(state.replay.last_changes[event.object_id].pod.size())
    return is_excess_within(finding, leaked_sizes)
