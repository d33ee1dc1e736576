"""TIMERS: no preemption and no placeholder timeout happens before its delay.

GUARANTEE, QUOTA, G2 and G4 check that they do happen afterwards.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from typing_extensions import override

from pytest_yunikorn.oracles.checks.preemption import is_quota_preemption
from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason, Reason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.policy.queue_config import get_preemption_delay
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.dump import Queue
from pytest_yunikorn.record.events import CoreEventGap
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, fits_in, get_maximum, is_within_limit, parse_duration
from pytest_yunikorn.state.allocation_times import find_allocation_times
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.evictions import Eviction
from pytest_yunikorn.state.usage import get_queue_ancestry

TIMERS = define_oracle("TIMERS", "nothing happens before its delay")

# After this many seconds in Completing, the core releases an application's placeholders as timed out.
COMPLETING_TIMEOUT = 30
# The core selects a victim up to this many seconds before its deletion begins, unless a fault delays that.
DELETION_LATENCY = 5
# The core reads its clock for a timer and for the event at slightly different times, in seconds.
CLOCK_TOLERANCE = 0.25


class TimerReason(Reason):
    """Why a timer is not checked."""

    MEMBER_EXCEEDS_PLACEHOLDER = ("the core discards placeholders that are smaller than their member", "that release")


@dataclass(frozen=True)
class Timer:
    """A delay of `seconds` that belongs to the object `owner_ref`, and cannot expire before `expires_at`."""

    name: str
    owner_ref: str
    seconds: float
    expires_at: float


class TimerFiredEarly(ObjectFinding, frozen=True):
    """The core took `action` on an object at `at`, before `timer` expired."""

    action: str
    at: float
    timer: Timer

    @override
    def describe(self) -> Message:
        timer = self.timer
        return Message(
            f"{self.ref} {self.action} before the {timer.name} of {timer.owner_ref} expired",
            f"a delay of {timer.seconds:g} s",
            f"at least {timer.expires_at - self.at:.1f} s early",
        )


class _EarliestTimers:
    """Finds the timer that expires first among the asks that were still pending at a given time."""

    def __init__(self, timers_with_end_times: list[tuple[Timer, float]]) -> None:
        entries = sorted(timers_with_end_times, key=lambda entry: entry[1])
        self._end_times = [end_time for _, end_time in entries]
        self._earliest = list(accumulate((timer for timer, _ in reversed(entries)), _get_earlier_timer))[::-1]

    def find_timer(self, pending_at: float) -> Timer | None:
        """Return that timer, or None if no ask was pending at or after `pending_at`."""
        index = bisect_left(self._end_times, pending_at)
        return self._earliest[index] if index < len(self._earliest) else None


def _get_earlier_timer(first: Timer, second: Timer) -> Timer:
    return first if first.expires_at <= second.expires_at else second


def _list_application_events(state: ClusterState) -> list[CoreEvent]:
    """Return the core's events on applications. A record of format 1 has none that can prove a time."""
    events = state.history.core_events
    return [event for event in events if event.object_type == ObjectType.APPLICATION and event.sequence is not None]


def _list_preemption_timers(state: ClusterState) -> list[tuple[Timer, float]]:
    """Return each ask's preemption timer, with the time until which the ask was pending."""
    end_times: dict[str, float] = {}
    for event in _list_application_events(state):
        if event.detail == ChangeDetail.APPLICATION_REQUEST:
            end_times[event.reference_id] = math.inf
        elif event.detail == ChangeDetail.APPLICATION_ALLOCATION:
            end_times[event.reference_id] = event.at
        elif event.detail == ChangeDetail.REQUEST_CANCELLED:
            end_times[event.reference_id] = min(event.at, end_times.get(event.reference_id, math.inf))
    queues = [queue for reload in state.history.reloads for queue in reload.root.walk()]
    shortest_delays: dict[str, float] = {}
    for queue in (*queues, *state.queues.values()):
        delay = get_preemption_delay(queue.properties)
        shortest_delays[queue.path] = min(delay, shortest_delays.get(queue.path, delay))
    timers = []
    for uid, change in state.replay.first_changes.items():
        pod = change.pod
        if pod.foreign or not pod.waiting:
            continue
        # A DaemonSet's pod preempts at once. So may a pod whose queue is unknown.
        delay = 0 if pod.required_node else shortest_delays.get(state.replay.get_queue(pod), 0)
        expires_at = pod.created + delay if delay else -math.inf
        timers.append((Timer("preemption delay", pod.ref, delay, expires_at), end_times.get(uid, math.inf)))
    return timers


def _find_quota_timers(state: ClusterState) -> dict[str, Timer]:
    """Return each queue's quota preemption timer, from the first maximum that its usage ever exceeded."""
    peak_usage: dict[str, Resources] = {}
    for _, path, usage in state.replay.iterate_queue_usage():
        peak_usage[path] = get_maximum(peak_usage.get(path, {}), usage)
    versions: defaultdict[str, list[tuple[float, Queue]]] = defaultdict(list)
    for index, reload in enumerate(state.history.reloads):
        for queue in reload.root.walk():
            # The first configuration is older than the run.
            versions[queue.path].append((reload.at if index else -math.inf, queue))
    timers = {}
    for path, queue_versions in versions.items():
        delays = [delay for _, queue in queue_versions if (delay := parse_duration(queue.quota_preemption_delay or ""))]
        usage = peak_usage.get(path, {})
        cut_times = [at for at, queue in queue_versions if not is_within_limit(usage, queue.max_resource)]
        if delays and cut_times:
            timers[path] = Timer("quota preemption delay", f"queue/{path}", min(delays), cut_times[0] + min(delays))
    return timers


@TIMERS.add_check("preemption_waits")
def check_preemption_waits_for_its_delay(state: ClusterState) -> Iterator[CheckResult]:
    """Check that at each eviction the delay of some pending pod, or of a queue over its maximum, had expired."""
    replay = state.replay
    evictions = replay.evictions if replay.evictions and _list_application_events(state) else []
    yield Checked([eviction.pod.uid for eviction in evictions], "evictions")
    if not evictions:
        return
    if gaps := state.history.find_events(CoreEventGap):
        yield Exemption("scheduler", ExemptionReason.CORE_EVENTS_LOST, gaps[-1].at)
        return
    timers = _list_preemption_timers(state)
    all_timers = _EarliestTimers(timers)
    expired_timers = _EarliestTimers([(timer, end_time) for timer, end_time in timers if timer.expires_at <= end_time])
    quota_timers = _find_quota_timers(state)
    allocation_times = find_allocation_times(state)
    latency = math.inf if state.history.find_faults() else DELETION_LATENCY
    for eviction in evictions:
        victim = eviction.pod
        # The core reports the release, by its own clock, once the victim is gone.
        released_at = replay.preemption_times[victim.uid]
        deletion_duration = replay.last_changes[victim.uid].at - eviction.at
        selected_after = max(released_at - deletion_duration - latency, allocation_times.get(victim.uid, -math.inf))
        expired_timer = expired_timers.find_timer(math.nextafter(selected_after, math.inf))
        if expired_timer and expired_timer.expires_at <= released_at:
            continue
        if not replay.get_queue(victim):
            yield Exemption(victim.ref, ExemptionReason.QUEUE_UNKNOWN, eviction.at)
        elif is_quota_preemption(replay, eviction):
            yield from _check_quota_timers(state, eviction, quota_timers)
        elif timer := all_timers.find_timer(released_at):  # LAWS reports an eviction without any pending pod.
            yield TimerFiredEarly(victim.ref, "was evicted", released_at, timer, grace_period=0)


def _check_quota_timers(state: ClusterState, eviction: Eviction, timers: dict[str, Timer]) -> Iterator[CheckResult]:
    paths = get_queue_ancestry(state.replay.get_queue(eviction.pod))
    timer = min((timers[path] for path in paths if path in timers), key=lambda timer: timer.expires_at, default=None)
    if timer and eviction.at < timer.expires_at:
        yield TimerFiredEarly(eviction.pod.ref, "was evicted", eviction.at, timer, grace_period=0)


@TIMERS.add_check("placeholders_wait")
def check_placeholders_wait_for_their_timeout(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no gang times out, and no spare placeholder is released, before the placeholder timeout."""
    events_by_app: dict[str, list[CoreEvent]] = {app_id: [] for app_id in state.gangs}
    for event in _list_application_events(state):
        if event.object_id in events_by_app:
            events_by_app[event.object_id].append(event)
    yield Checked([f"app/{app_id}" for app_id, events in events_by_app.items() if events], "gangs")
    for app_id, events in events_by_app.items():
        yield from _check_gang_timer(app_id, state.past_pods_by_app[app_id], events)


def _check_gang_timer(app_id: str, pods: list[Pod], events: list[CoreEvent]) -> Iterator[CheckResult]:
    ref = f"app/{app_id}"
    # After a restart, any of the pods may be the one that declares the gang.
    timeout = min((gang.timeout for pod in pods if (gang := pod.gang())), default=0)
    created_at = min(pod.created for pod in pods)
    added_at = None
    timer = None
    completes_at = math.inf
    for event in events:
        if event.change_type == ChangeType.ADD and not event.reference_id:
            added_at = event.at
            timer = None
        elif event.detail == ChangeDetail.APPLICATION_ALLOCATION and added_at is not None and timer is None:
            # The timer starts at the first allocation, and is shortened by the first pod's age at submission.
            timer = Timer("placeholder timeout", ref, timeout, event.at + timeout - max(0, added_at - created_at))
        elif event.detail == ChangeDetail.APPLICATION_COMPLETING:
            completes_at = min(completes_at, event.at + COMPLETING_TIMEOUT)
        elif (
            event.detail
            in (ChangeDetail.APPLICATION_FAILING, ChangeDetail.APPLICATION_RESUMING, ChangeDetail.ALLOCATION_TIMED_OUT)
            and timer
        ):
            if event.at + CLOCK_TOLERANCE >= min(timer.expires_at, completes_at):
                continue
            if event.detail == ChangeDetail.ALLOCATION_TIMED_OUT and _has_oversized_member(pods):
                yield Exemption(ref, TimerReason.MEMBER_EXCEEDS_PLACEHOLDER, event.at)
            else:
                yield TimerFiredEarly(ref, "timed out", event.at, timer, grace_period=0)
            return


def _has_oversized_member(pods: list[Pod]) -> bool:
    sizes = {pod.task_group: pod.size() for pod in pods if pod.placeholder}
    return any(pod.task_group in sizes and not fits_in(pod.size(), sizes[pod.task_group]) for pod in pods)
