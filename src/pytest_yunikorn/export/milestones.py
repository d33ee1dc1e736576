"""What a script must observe, as the recorded run did, before it may report that the bug is absent."""

import math
from collections import Counter
from collections.abc import Iterable

from pytest_yunikorn.export.checks import EVICTION_FINDINGS
from pytest_yunikorn.export.names import NameTranslator
from pytest_yunikorn.export.plan import format_command
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record import events
from pytest_yunikorn.record.core_events import ChangeDetail
from pytest_yunikorn.record.model import History
from pytest_yunikorn.record.objects import Pod

_STEP_EVENT_TYPES = (
    events.NodesAdded,
    events.NodeChanged,
    events.PodSubmitted,
    events.PodPatched,
    events.PodBoundByTest,
    events.PodDeleted,
    events.WorkloadCreated,
    events.SchedulerRestarted,
)


def list_milestones_before_last_step(history: History, names: NameTranslator) -> list[str]:
    """Return the commands that wait for the asks, and for exactly the binds and evictions, before the last step."""
    step_times = [event.at for event in history.events if isinstance(event, _STEP_EVENT_TYPES)]
    step_times += [reload.at for reload in history.reloads]
    end_time = max(step_times, default=0)
    asking_pods = _find_pods(history, ChangeDetail.APPLICATION_REQUEST, end_time)
    bound_pods = {change.pod.uid: change.pod for change in history.pods if change.pod.node and change.at < end_time}
    bind_counts = _count_by_pattern(bound_pods.values(), names)
    for pattern in _count_by_pattern(asking_pods, names):
        bind_counts.setdefault(pattern, 0)
    evicted_pods = _find_pods(history, ChangeDetail.ALLOCATION_PREEMPTED, end_time)
    commands = _format_expectations("count_asks", "-ge", _count_by_pattern(asking_pods, names))
    commands += _format_expectations("count_binds", "-eq", bind_counts)
    if any(bind_counts.values()):
        commands += _format_expectations("count_evictions", "-eq", {".*": len(evicted_pods)})
    return commands


def list_final_milestones(history: History, names: NameTranslator, finding: Finding) -> list[str]:
    """Return the commands that check the asks, reservations and evictions of the run that a fix leaves as they are."""
    pods = [pod for pod in _find_pods(history, ChangeDetail.APPLICATION_REQUEST) if pod.ref not in finding.objects]
    commands = _format_expectations("count_asks", "-ge", _count_by_pattern(pods, names))
    # A slower step leaves the core time to reserve a node, which keeps other pods from it.
    reserved_patterns = _count_by_pattern(_find_pods(history, ChangeDetail.NODE_RESERVATION), names)
    pending_pods = [pod for pod in pods if not pod.node]
    reservation_counts = {each: 0 for each in _count_by_pattern(pending_pods, names) if each not in reserved_patterns}
    commands += _format_expectations("count_reservations", "-eq", reservation_counts)
    if not isinstance(finding, EVICTION_FINDINGS):
        evicted_pods = _find_pods(history, ChangeDetail.ALLOCATION_PREEMPTED)
        commands += _format_expectations("count_evictions", "-ge", _count_by_pattern(evicted_pods, names))
    return commands


def _find_pods(history: History, detail: ChangeDetail, end_time: float = math.inf) -> list[Pod]:
    """Return the pods for which the core had an event with `detail` before `end_time`."""
    uids = {event.reference_id for event in history.core_events if event.detail == detail and event.at < end_time}
    pods_by_uid = {change.pod.uid: change.pod for change in history.pods if change.pod.uid in uids}
    return list(pods_by_uid.values())


def _count_by_pattern(pods: Iterable[Pod], names: NameTranslator) -> dict[str, int]:
    return Counter(names.build_pattern(pod.ref) for pod in pods if names.is_trial_pod(pod))


def _format_expectations(function: str, operator: str, counts: dict[str, int]) -> list[str]:
    return [format_command("expect", function, pattern, operator, str(count)) for pattern, count in counts.items()]
