"""VICTIM and THRIFT, both advisory: which pods are evicted, and how many."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import chain

from typing_extensions import override

from pytest_yunikorn.oracles.checks.preemption import is_quota_preemption, list_checked_evictions
from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import THRIFT, VICTIM, CheckResult
from pytest_yunikorn.policy.fit import has_only_modelled_constraints, is_node_allowed
from pytest_yunikorn.record.objects import ALLOW_PREEMPTION, Pod
from pytest_yunikorn.record.resources import Resources, add_resources, fits_in, is_within_limit
from pytest_yunikorn.state.cluster_state import ClusterState, group_by
from pytest_yunikorn.state.evictions import Eviction
from pytest_yunikorn.state.replay import Bind
from pytest_yunikorn.state.usage import get_queue_ancestry


class VictimRank(IntEnum):
    """Pods of a lower rank should be evicted first."""

    ORDINARY = 0
    OPTED_OUT = 1
    ORIGINATOR = 2


_RANK_TEXTS = ("an ordinary pod", "a pod that opted out", "an originator")


class WrongVictimOrder(ObjectFinding, frozen=True):
    """A pod was evicted although the equivalent pod `alternative_ref` has a lower rank."""

    rank: VictimRank
    alternative_ref: str
    alternative_rank: VictimRank

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was evicted although {self.alternative_ref} would have sufficed"
        return Message(summary, f"{_RANK_TEXTS[self.alternative_rank]} goes", f"{_RANK_TEXTS[self.rank]} went")


class EvictionWithoutBind(ObjectFinding, frozen=True):
    """A pod was evicted, and none of the pods that were pending then has been bound."""

    @override
    def describe(self) -> Message:
        return Message(f"{self.ref} was evicted, and no pending pod was bound", "the preemptor bound", "still pending")


class NeedlessEviction(ObjectFinding, frozen=True):
    """A victim would have fitted on its node and in its queues beside `preemptor`."""

    preemptor: Pod

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was evicted, but would have fitted beside {self.preemptor.ref}"
        return Message(summary, "still running", "evicted")


def has_opted_out(state: ClusterState, pod: Pod) -> bool:
    """Return whether an annotation of `pod`, or else of its priority class, disallows its preemption."""
    annotations = pod.metadata.annotations
    cache = state.dump.rm_diagnostics.cache
    if cache and pod.spec.priority_class_name in cache.priority_classes:
        annotations = cache.priority_classes[pod.spec.priority_class_name].annotations | annotations
    return annotations.get(ALLOW_PREEMPTION) == "false"


def get_victim_rank(state: ClusterState, pod: Pod) -> VictimRank:
    """Return the rank of `pod` among the candidates for eviction."""
    if state.replay.originators.get(state.get_app_id(pod), pod).uid == pod.uid:
        return VictimRank.ORIGINATOR
    return VictimRank.OPTED_OUT if has_opted_out(state, pod) else VictimRank.ORDINARY


def _is_equivalent_victim(state: ClusterState, candidate: Pod, victim: Pod, preemptor: Pod) -> bool:
    replay = state.replay
    if candidate.uid in replay.preemption_times or candidate.required_node or candidate.terminating:
        return False
    if replay.get_queue(candidate) != replay.get_queue(victim) or candidate.spec.priority > victim.spec.priority:
        return False
    node = state.nodes.get(candidate.node)
    return node is not None and candidate.size() == victim.size() and is_node_allowed(preemptor, node)


@VICTIM.add_check("cheapest_victim")
def check_victim_order(state: ClusterState) -> Iterator[CheckResult]:
    """Check that ordinary pods are evicted before those that opted out, and those before originators."""
    yield list_checked_evictions(state)
    replay = state.replay
    if not replay.evictions:
        return
    pods = (change.pod for change in replay.last_changes.values() if not change.pod.foreign)
    pods_by_queue_and_rank = group_by(pods, lambda pod: (replay.get_queue(pod), get_victim_rank(state, pod)))
    for eviction in replay.evictions:
        victim = eviction.pod
        bind = replay.find_next_bind(eviction)
        if bind is None:  # THRIFT reports it.
            continue
        if not has_only_modelled_constraints(bind.pod):
            yield Exemption(victim.ref, ExemptionReason.CONSTRAINTS_NOT_MODELLED, eviction.at)
            continue
        rank = get_victim_rank(state, victim)
        lower_ranks = [each for each in VictimRank if each < rank]
        for candidate in chain.from_iterable(
            pods_by_queue_and_rank[replay.get_queue(victim), each] for each in lower_ranks
        ):
            pod = eviction.find_pod(candidate.uid)
            if pod and get_victim_rank(state, pod) < rank and _is_equivalent_victim(state, pod, victim, bind.pod):
                yield WrongVictimOrder(
                    victim.ref, rank, pod.ref, get_victim_rank(state, pod), grace_period=0, advisory=True
                )
                break


def _fits_beside_preemptor(state: ClusterState, eviction: Eviction, bind: Bind, size: Resources) -> bool:
    replay = state.replay
    shared_paths = bind.queue_usage.keys() & get_queue_ancestry(replay.get_queue(eviction.pod)) & state.queues.keys()
    for path in shared_paths:
        if not is_within_limit(add_resources(bind.queue_usage[path], size), state.queues[path].max_resource):
            return False
    node = state.core_nodes[eviction.pod.node]
    if not fits_in(add_resources(bind.node_usage, node.occupied, size), node.capacity):
        return False
    for pod in eviction.iterate_other_pods():
        # Resources that another pod released meanwhile were not available when the core decided.
        if pod.node and pod.uid not in state.pods and pod.uid not in replay.preemption_times:
            return False
    return True


@THRIFT.add_check("evictions_are_needed")
def check_evictions_are_needed(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each eviction leads to a bind, and that its victim would not have fitted beside that pod."""
    yield list_checked_evictions(state)
    # By preemptor UID, the total size of its victims that have been reported, and so count as still running.
    spared_sizes: dict[str, Resources] = {}
    for eviction in state.replay.evictions:
        if is_quota_preemption(state.replay, eviction):
            continue
        victim = eviction.pod
        bind = state.replay.find_next_bind(eviction)
        if victim.node not in state.core_nodes:
            yield Exemption(victim.ref, ExemptionReason.NODE_DELETED, eviction.at)
        elif bind is None:
            has_pending_pod = any(eviction.was_pending(uid) for uid in state.pods)
            if has_pending_pod and victim.uid not in state.pods:
                yield EvictionWithoutBind(victim.ref, advisory=True)
        elif bind.pod.node == victim.node:
            size = spared_sizes.get(bind.pod.uid, {})
            last_change = state.replay.last_changes[victim.uid]
            # The usage at the bind already includes a victim that was still terminating.
            if last_change.has_ended and last_change.at <= bind.at:
                size = add_resources(size, victim.size())
            if _fits_beside_preemptor(state, eviction, bind, size):
                spared_sizes[bind.pod.uid] = size
                yield NeedlessEviction(victim.ref, bind.pod, grace_period=0, advisory=True)
