"""LAWS: each eviction had a preemptor that the documented laws allow."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, Message, ObjectFinding
from pytest_yunikorn.oracles.registry import LAWS, Checked, CheckResult
from pytest_yunikorn.policy.preemption import Law, PreemptionRules, QueuedPod
from pytest_yunikorn.record.events import CoreEventGap
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, add_resources, is_within_limit, subtract_resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.evictions import Eviction
from pytest_yunikorn.state.queue_history import RemovalTimes, find_removal_times
from pytest_yunikorn.state.replay import HistoryReplay
from pytest_yunikorn.state.usage import get_queue_ancestry

# The core decides an eviction up to this many seconds before the API shows it.
DECISION_LATENCY = DEFAULT_GRACE_PERIOD


class IllegalEviction(ObjectFinding, frozen=True):
    """No pending pod was allowed to evict `victim`. `objections` has each of them with the law that forbade it."""

    victim: QueuedPod
    evicted_at: float
    objections: list[tuple[QueuedPod, Law]]

    @override
    def describe(self) -> Message:
        lines = dict.fromkeys(f"{preemptor.pod.ref}: {law.value}" for preemptor, law in self.objections)
        summary = f"{self.ref} was evicted from {self.victim.queue}, and no pod was allowed to preempt it"
        return Message(summary, "a preemptor within the laws", "; ".join(list(lines)[:5]) or "no pod was pending")


def list_checked_evictions(state: ClusterState) -> Checked:
    """Return the run's victims as the objects of a check."""
    return Checked([eviction.pod.uid for eviction in state.replay.evictions], "evictions")


def is_quota_preemption(replay: HistoryReplay, eviction: Eviction) -> bool:
    """Return whether quota preemption was enabled, and a queue of the victim's was over its maximum."""
    reloads = replay.find_reloads(eviction.at - DECISION_LATENCY, eviction.at)
    reloads = [reload for reload in reloads if reload.config.partition.preemption.quota_preemption_enabled]
    if not reloads:
        return False
    usage = eviction.queue_usage
    paths_below_root = get_queue_ancestry(replay.get_queue(eviction.pod))[:-1]
    return any(
        queue.path in paths_below_root and not is_within_limit(usage.get(queue.path, {}), queue.max_resource)
        for reload in reloads
        for queue in reload.root.walk()
    )


@LAWS.add_check("evictions_are_lawful")
def check_evictions_are_legal(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each eviction enforced a quota, served a DaemonSet's pod, or had a preemptor within laws 2 to 7."""
    replay = state.replay
    yield list_checked_evictions(state)
    for gap in state.history.find_events(CoreEventGap):
        yield Exemption("scheduler", ExemptionReason.CORE_EVENTS_LOST, gap.at)
    for uid, preempted_at in replay.preemption_times.items():
        if uid in replay.last_changes and replay.last_changes[uid].pod.ref in replay.refs_deleted_by_test:
            yield Exemption(replay.last_changes[uid].pod.ref, ExemptionReason.DELETED_BY_TEST, preempted_at)
    for eviction in replay.victims_deleted_earlier:
        uid = eviction.pod.uid
        yield Exemption(eviction.pod.ref, ExemptionReason.ALREADY_TERMINATING, replay.preemption_times[uid])
    removal_times = find_removal_times(state) if replay.evictions else {}
    for eviction in replay.evictions:
        if any(eviction.queue_usage.get("", {}).values()):
            yield Exemption(eviction.pod.ref, ExemptionReason.QUEUE_UNKNOWN, eviction.at)
        elif not is_quota_preemption(replay, eviction):
            yield from _check_queue_preemption(state, eviction, removal_times)


def _get_usage_bounds(
    replay: HistoryReplay, eviction: Eviction, changed: dict[str, Pod]
) -> tuple[dict[str, Resources], dict[str, Resources]]:
    """Return the lowest and the highest usage by queue at the decision. A `changed` pod may or may not have counted."""
    possibly_uncounted = []
    possibly_counted = []
    for uid, changed_pod in (changed | {eviction.pod.uid: eviction.pod}).items():
        pod = eviction.find_pod(uid)
        if pod and pod.node:
            if pod.node not in replay.deleted_nodes:
                possibly_uncounted.append(pod)
        elif not changed_pod.foreign:
            possibly_counted.append(pod or changed_pod)
    lowest_usage = dict(eviction.queue_usage)
    for usage in eviction.deleted_node_usage, replay.sum_queue_usage(possibly_uncounted):
        for path, amounts in usage.items():
            lowest_usage[path] = subtract_resources(lowest_usage[path], amounts)
    highest_usage = dict(eviction.queue_usage)
    for path, amounts in replay.sum_queue_usage(possibly_counted).items():
        highest_usage[path] = add_resources(highest_usage.get(path, {}), amounts)
    return lowest_usage, highest_usage


def _iterate_possible_preemptors(replay: HistoryReplay, eviction: Eviction, changed: dict[str, Pod]) -> Iterator[Pod]:
    """Yield each pod that may have been unbound at the decision. The probable one comes first."""
    candidates = dict(changed)
    if bind := replay.find_next_bind(eviction):
        candidates = {bind.pod.uid: bind.pod} | changed
    for uid, changed_pod in candidates.items():
        yield eviction.find_pod(uid) or changed_pod
    for pod in eviction.iterate_other_pods():
        if not pod.node and pod.uid not in candidates:
            yield pod


def _check_queue_preemption(
    state: ClusterState, eviction: Eviction, removal_times: RemovalTimes
) -> Iterator[CheckResult]:
    replay = state.replay
    victim = QueuedPod(eviction.pod, replay.get_queue(eviction.pod))
    decision_time = eviction.at - DECISION_LATENCY
    # A pod that changed since the decision may have been in either state then.
    changed = {change.pod.uid: change.pod for change in replay.list_changes(decision_time, eviction.at)}
    # The victim's queues count with their highest possible usage, and the preemptor's with their lowest.
    lowest_usage, highest_usage = _get_usage_bounds(replay, eviction, changed)
    managed_paths = {queue.path for queue in state.history.reloads[-1].root.walk() if queue.is_managed}
    objections = []
    for pod in _iterate_possible_preemptors(replay, eviction, changed):
        if pod.foreign or pod.uid == victim.pod.uid or not replay.first_changes[pod.uid].pod.waiting:
            continue
        if pod.required_node == victim.pod.node and pod.spec.priority >= victim.pod.spec.priority:
            return
        preemptor = QueuedPod(pod, replay.get_queue(pod))
        if not preemptor.queue:
            yield Exemption(victim.pod.ref, ExemptionReason.QUEUE_UNKNOWN, eviction.at)
            return
        victim_only_paths = set(get_queue_ancestry(victim.queue)) - set(get_queue_ancestry(preemptor.queue))
        usage = lowest_usage | {path: highest_usage.get(path, {}) for path in victim_only_paths}
        for reload in replay.find_reloads(decision_time, eviction.at):
            queues = {queue.path: queue for queue in reload.root.walk()}
            if (managed_paths & {preemptor.queue, victim.queue}) - queues.keys():
                continue  # One of the two queues did not exist yet.
            for path, removal_time in removal_times[id(reload)].items():
                if removal_time < eviction.at:
                    del queues[path]
            law = PreemptionRules(state.queues | queues, reload.config).find_broken_law(preemptor, victim, usage)
            if law is None:
                return
            objections.append((preemptor, law))
    yield IllegalEviction(victim.pod.ref, victim, eviction.at, objections, grace_period=0)
