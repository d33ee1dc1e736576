"""Bugs in recovering state after a restart."""

import math

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.known_bugs.causes import find_placeholders, find_recovery_time, is_field_mismatch
from pytest_yunikorn.known_bugs.consequences import (
    GANG_PODS_MISPLACED,
    GANG_STALLED,
    SUBMISSION_TIME_CHANGED,
    find_app_id,
)
from pytest_yunikorn.known_bugs.usage_share import UsageShare
from pytest_yunikorn.oracles.checks.gang_timeouts import PlaceholderPastTimeout, WrongTimeoutTransition
from pytest_yunikorn.oracles.checks.quota import LimitExceededByBind
from pytest_yunikorn.oracles.checks.restart import PlaceholderRecreated
from pytest_yunikorn.oracles.findings import FieldMismatch, Finding
from pytest_yunikorn.policy.identity import find_allowed_identities
from pytest_yunikorn.record.core_events import ChangeDetail
from pytest_yunikorn.state.cluster_state import ClusterState, cache_per_state


@define_bug("YUNIKORN-2772", "a restart resets submission times", Component.SHIM, fixed_in="1.7.0")
def is_submission_time_reset(finding: Finding, state: ClusterState) -> bool:
    """The shim does not send the first pod's creation time, so the core uses the time of the recovery."""
    if not isinstance(finding, FieldMismatch) or not is_field_mismatch(finding, "RESTART", "submissionTime"):
        return False
    # A whole second is the creation time of a pod, which has no finer resolution.
    if not isinstance(finding.actual, int | float) or finding.actual % 1e9 == 0:
        return False
    return finding.actual / 1e9 >= state.dump.started


@define_bug(
    "restart-passes-maximum", "a restart lets a pending pod past a full queue's maximum", Component.SHIM, race=True
)
def is_quota_taken_during_recovery(finding: Finding, state: ClusterState) -> bool:
    """The shim enables nodes before it has sent the running pods, so a pending pod can take their quota."""
    if not isinstance(finding, LimitExceededByBind):
        return False
    start_time = find_recovery_time(state, finding.bind.pod.uid, finding.bind.at)
    return start_time is not None and _compute_recovered_shares(state)[start_time].explains_excess(finding, state)


@cache_per_state
def _compute_recovered_shares(state: ClusterState) -> dict[float, UsageShare]:
    """Return, by the start time of each scheduler process, the share of the pods that were bound before it."""
    return {
        start_time: UsageShare(state, {bind.pod.uid for bind in state.replay.binds if bind.at < start_time})
        for start_time in state.replay.recovery_times
    }


@define_bug(
    "restart-recreates-placeholders",
    "a restart creates placeholders for a gang that already runs",
    Component.SHIM,
    consequences=[GANG_PODS_MISPLACED, GANG_STALLED, SUBMISSION_TIME_CHANGED],
)
def is_reservation_repeated_after_restart(finding: Finding, state: ClusterState) -> bool:
    """`skipReservationStage` looks for tasks past New, and recovered tasks are all still New."""
    return isinstance(finding, PlaceholderRecreated)


@define_bug(
    "recovery-outlasts-gang-timeout",
    "a gang whose timeout expires during a restart keeps its placeholders",
    Component.CORE,
    consequences=[GANG_PODS_MISPLACED, GANG_STALLED],
    race=True,
)
def is_gang_timed_out_during_recovery(finding: Finding, state: ClusterState) -> bool:
    """The first recovered placeholder starts an expired timer, which releases only those that the core has by then."""
    if isinstance(finding, PlaceholderPastTimeout):
        return finding.pod.uid in _find_pods_recovered_after_timeout(state, finding.app.id)
    if not isinstance(finding, WrongTimeoutTransition) or len(finding.actual_states) != 1:
        return False
    late_uids = _find_pods_recovered_after_timeout(state, finding.app.id)
    return any(allocation.placeholder and allocation.uid in late_uids for allocation in finding.app.allocations)


def _find_pods_recovered_after_timeout(state: ClusterState, app_id: str) -> set[str]:
    """Return the UIDs of pods that were bound before the last restart, and reached the core after the timeout."""
    restart_times = state.replay.restart_times
    if not restart_times:
        return set()
    uids = set()
    has_timed_out = False
    for event in state.history.core_events:
        if event.epoch != len(restart_times) or event.object_id != app_id:
            continue
        if event.detail in (ChangeDetail.APPLICATION_FAILING, ChangeDetail.APPLICATION_RESUMING):
            has_timed_out = True
        elif has_timed_out and event.detail == ChangeDetail.APPLICATION_ALLOCATION:
            uids.add(event.reference_id)
    return {uid for uid in uids if state.replay.bind_times.get(uid, math.inf) < restart_times[-1]}


@define_bug(
    "restart-changes-gang-user", "a restart gives a gang the user of its placeholders", Component.SHIM, race=True
)
def is_application_rebuilt_from_placeholder(finding: Finding, state: ClusterState) -> bool:
    """`registerPods` sorts by whole seconds, so a placeholder may precede the originator, whose user it lacks."""
    if not isinstance(finding, FieldMismatch) or not is_field_mismatch(finding, "RESTART", "user"):
        return False
    app_id = find_app_id(finding, state)
    originator = state.replay.originators.get(app_id)
    if originator is None:
        return False
    tied_placeholders = [pod for pod in find_placeholders(state, app_id) if pod.created <= originator.created]
    users = {identity.user for pod in tied_placeholders for identity in find_allowed_identities(pod)}
    return finding.actual in users
