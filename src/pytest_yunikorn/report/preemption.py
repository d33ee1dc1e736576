"""The queues, the pods and the node of a preemption finding, as they were at that moment."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_yunikorn.oracles.checks.guarantee import GuaranteeNotMet
from pytest_yunikorn.oracles.checks.preemption import DECISION_LATENCY, IllegalEviction
from pytest_yunikorn.oracles.checks.victims import EvictionWithoutBind, NeedlessEviction, WrongVictimOrder
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.policy.preemption import QueuedPod
from pytest_yunikorn.record.dump import Queue
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, add_resources, format_resources, sum_resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.evictions import Eviction
from pytest_yunikorn.state.usage import get_queue_ancestry

MAX_QUEUE_ROWS = 20
_EVICTION_FINDINGS = (IllegalEviction, EvictionWithoutBind, NeedlessEviction, WrongVictimOrder)


@dataclass(frozen=True)
class QueueRow:
    """One queue's amounts, as text. `roles` says which of the finding's pods are directly in it."""

    path: str
    roles: list[str]
    guarantee: str
    maximum: str
    usage: str


@dataclass(frozen=True)
class PreemptionDetails:
    """An eviction that occurred or, unless `is_evicted`, one that should have."""

    is_evicted: bool
    # Since the start of the run. None without a history.
    seconds: float | None
    # The record does not name an eviction's preemptor, so these can be all pods that were pending.
    preemptors: list[QueuedPod]
    victims: list[QueuedPod]
    node: str
    node_capacity: Resources
    node_usage: Resources
    queues: list[QueueRow]

    @property
    def is_preemptor_known(self) -> bool:
        """Whether only one pod can be the preemptor."""
        return len(self.preemptors) == 1


def build_preemption_details(state: ClusterState, finding: Finding) -> PreemptionDetails | None:
    """Return the details of `finding`, or None if it is not about preemption."""
    if isinstance(finding, GuaranteeNotMet):
        return _build_guarantee_details(state, finding)
    if not isinstance(finding, _EVICTION_FINDINGS):
        return None
    evictions = [eviction for eviction in state.replay.evictions if eviction.pod.ref == finding.ref]
    if isinstance(finding, IllegalEviction):
        # A controller can reuse a victim's name.
        evictions = [eviction for eviction in evictions if eviction.at == finding.evicted_at]
    if not evictions:
        return None
    return _build_eviction_details(state, evictions[0], _list_preemptors(finding, evictions[0]))


def _build_guarantee_details(state: ClusterState, finding: GuaranteeNotMet) -> PreemptionDetails:
    history = state.record.history
    preemptors = [QueuedPod(state.pods[finding.pod.uid], finding.queue.path)]
    usage = {path: queue.allocated_resource for path, queue in state.queues.items()}
    return PreemptionDetails(
        is_evicted=False,
        seconds=state.final.at - history.start_time if history else None,
        preemptors=preemptors,
        victims=finding.victims,
        node=finding.node.name,
        node_capacity=finding.node.capacity,
        node_usage=add_resources(finding.node.allocated, finding.node.occupied),
        queues=_build_queue_rows(state.queues, usage, preemptors, finding.victims),
    )


def _list_preemptors(finding: Finding, eviction: Eviction) -> list[Pod]:
    if isinstance(finding, NeedlessEviction):
        return [finding.preemptor]
    if isinstance(finding, IllegalEviction):
        return list({preemptor.pod.uid: preemptor.pod for preemptor, _ in finding.objections}.values())
    return [pod for pod in eviction.iterate_other_pods() if pod.waiting]


def _build_eviction_details(state: ClusterState, eviction: Eviction, candidates: list[Pod]) -> PreemptionDetails:
    replay = state.replay
    node_name = eviction.pod.node
    # One decision's victims are deleted one after another, so the moment is before the first deletion.
    evictions = [
        other
        for other in replay.evictions
        if other.pod.node == node_name and _is_same_decision(other, eviction, candidates)
    ]
    first = evictions[0]
    bound_pods = [pod for pod in (first.pod, *first.iterate_other_pods()) if pod.node]
    preemptors = [QueuedPod(pod, replay.get_queue(pod)) for pod in candidates]
    victims = [QueuedPod(other.pod, replay.get_queue(other.pod)) for other in evictions]
    # A dynamic queue can be younger than every reload.
    queues = {path: queue for path, queue in state.queues.items() if not queue.is_managed}
    for reload in replay.find_reloads(first.at, first.at):
        queues |= {queue.path: queue for queue in reload.root.walk()}
    node_capacity: Resources = {}
    for node_change in state.history.nodes:
        if node_change.node.name == node_name and node_change.at <= first.at:
            node_capacity = node_change.node.capacity()
    last_changes = {change.pod.uid: change for change in state.pod_changes if change.at < first.at}
    foreign_pods = [change.pod for change in last_changes.values() if change.pod.foreign and not change.deleted]
    node_pods = [pod for pod in (*bound_pods, *foreign_pods) if pod.node == node_name and not pod.ended]
    return PreemptionDetails(
        is_evicted=True,
        seconds=first.at - state.history.start_time,
        preemptors=preemptors,
        victims=victims,
        node=node_name,
        node_capacity=node_capacity,
        node_usage=sum_resources(pod.size() for pod in node_pods),
        queues=_build_queue_rows(queues, first.queue_usage, preemptors, victims),
    )


def _is_same_decision(other: Eviction, eviction: Eviction, candidates: list[Pod]) -> bool:
    if other is eviction:
        return True
    if abs(other.at - eviction.at) > DECISION_LATENCY:
        return False
    return any(other.was_pending(pod.uid) for pod in candidates)


def _build_queue_rows(
    queues: Mapping[str, Queue], usage: Mapping[str, Resources], preemptors: list[QueuedPod], victims: list[QueuedPod]
) -> list[QueueRow]:
    """Return the rows of the pods' queues and their ancestors. Root has no configured amounts, so it is omitted."""
    paths = dict.fromkeys(path for each in (*victims, *preemptors) for path in get_queue_ancestry(each.queue))
    rows = []
    for path in sorted([path for path in paths if path not in ("", "root")][:MAX_QUEUE_ROWS]):
        roles = []
        if any(each.queue == path for each in preemptors):
            roles.append("preemptor" if len(preemptors) == 1 else "pending")
        if any(each.queue == path for each in victims):
            roles.append("victim")
        guarantee = "unknown"
        maximum = "unknown"
        if path in queues:
            guarantee = _format_limit(queues[path].guaranteed_resource)
            maximum = _format_limit(queues[path].max_resource)
        rows.append(QueueRow(path, roles, guarantee, maximum, format_resources(usage.get(path, {}))))
    return rows


def _format_limit(limit: Resources) -> str:
    """Unlike in a usage, a zero in a limit differs from an absent resource."""
    parts = [format_resources({name: amount}) if amount else f"{name}=0" for name, amount in sorted(limit.items())]
    return " ".join(parts) or "not set"
