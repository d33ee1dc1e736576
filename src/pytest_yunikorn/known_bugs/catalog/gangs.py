"""Bugs in gang scheduling."""

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.known_bugs.causes import (
    REJECTING_EFFECTS,
    find_app_pods,
    find_placeholders,
    get_first_seen_time,
    was_call_faulted,
    was_created_bound,
    was_never_bound,
)
from pytest_yunikorn.known_bugs.consequences import (
    GANG_STALLED,
    SAME_POD_MISPLACED,
    USAGE_LEAKED,
    VICTIM_STAYS_PREEMPTING,
)
from pytest_yunikorn.oracles.checks.cleanup import ApplicationWithoutPods
from pytest_yunikorn.oracles.checks.gang_timeouts import PlaceholderPastTimeout
from pytest_yunikorn.oracles.checks.gangs import MemberBoundEarly
from pytest_yunikorn.oracles.checks.placement import (
    AllocatedButUnbound,
    AllocationWithoutApplication,
    BoundButNotAllocated,
)
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk, SchedulablePodPending
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.events import CallFaulted, PodDeleted, PodPatched
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import fits_in, parse_quantities
from pytest_yunikorn.state.cluster_state import ClusterState

# The shim sends a new pod to the core in its next scheduling cycle, of which it runs one a second by default.
MAX_FORWARD_SECONDS = 2


def _is_member(finding: AllocatedButUnbound | AllocationWithoutApplication) -> bool:
    return bool(finding.allocation.task_group_name) and not finding.allocation.placeholder


@define_bug(
    "YUNIKORN-2926",
    "members larger than their placeholders never run",
    Component.CORE,
    consequences=[GANG_STALLED],
    fixed_in="1.6.1",
)
def is_oversized_member_pending(finding: Finding, state: ClusterState) -> bool:
    """The core discards the placeholders but still counts them as replaceable, so it allocates no later member."""
    if not isinstance(finding, SchedulablePodPending) or (pod := finding.pod.api_pod) is None:
        return False
    gang = state.gangs.get(pod.app_id)
    groups = [group for group in gang.groups if group.name == pod.task_group] if gang else []
    return any(
        not fits_in(member.size(), parse_quantities(group.min_resource) | {"pods": 1})
        for group in groups
        for member in find_app_pods(state, pod.app_id)
        if member.task_group == group.name and not member.placeholder
    )


@define_bug(
    "YUNIKORN-3332",
    "a placeholder that is created after the timeout stays pending",
    Component.SHIM,
    consequences=[GANG_STALLED],
    race=True,
)
def is_placeholder_created_after_timeout(finding: Finding, state: ClusterState) -> bool:
    """Placeholders are still being created when the first times out. The shim forwards them only while Reserving."""
    if not isinstance(finding, PodWithoutAsk) or (pod := finding.pod.api_pod) is None or not pod.placeholder:
        return False
    app = state.find_app(pod)
    return app is not None and "Resuming" in app.states and not finding.pod.assigned_node


@define_bug(
    "gathering-gang-hides-pod",
    "a bound pod has no allocation while its gang waits for placeholders",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED],
)
def is_bound_pod_held_while_reserving(finding: Finding, state: ClusterState) -> bool:
    """While an application is Reserving, the shim forwards only its placeholders, and withholds even a bound pod."""
    if not isinstance(finding, BoundButNotAllocated) or (pod := finding.pod.api_pod) is None or pod.placeholder:
        return False
    app = state.find_app(pod)
    return app is not None and app.state == "Accepted" and any(ask.placeholder for ask in app.requests)


@define_bug(
    "late-placeholder-stays",
    "a running gang's placeholder that is placed after the timeout stays",
    Component.CORE,
    # The gang must start before its timer fires, which depends on the latency of the API server.
    race=True,
)
def is_placeholder_placed_after_timer(finding: Finding, state: ClusterState) -> bool:
    """For a Running application the timeout keeps the pending placeholders, and the timer starts only in Accepted."""
    if not isinstance(finding, PlaceholderPastTimeout) or finding.app.state != "Running":
        return False
    # The timer is shortened by the originator's age, and is no longer than the timeout from the first placement.
    originator = state.replay.originators[finding.app.id]
    return state.replay.bind_times.get(finding.pod.uid, 0) >= min(
        originator.created + finding.timeout, finding.expires_at - 1
    )


@define_bug("YUNIKORN-3682", "a gang that loses its first placeholder never times out", Component.CORE, race=True)
def is_timer_cleared_with_first_placeholder(finding: Finding, state: ClusterState) -> bool:
    """That removal clears the timer and starts Completing. The next ask leads to Running, where no timer starts."""
    if not isinstance(finding, PlaceholderPastTimeout):
        return False
    if finding.app.states[:3] != ["Accepted", "Completing", "Running"]:
        return False
    return any(data.timedout for data in finding.app.placeholder_data)


@define_bug(
    "swap-completes-application",
    "a gang whose last pod ends during a replacement strands its member",
    Component.CORE,
    consequences=[SAME_POD_MISPLACED, USAGE_LEAKED],
)
def is_application_completed_during_swap(finding: Finding, state: ClusterState) -> bool:
    """A replacing member is neither pending nor allocated, so the placeholder's removal completes the application."""
    if not isinstance(finding, AllocationWithoutApplication) or not _is_member(finding):
        return False
    if state.record.history is not None and finding.pod.uid not in state.log.replaced_placeholders:
        return False
    is_pending = finding.pod.api_pod is not None and not finding.pod.bound_node
    return is_pending and finding.allocation.application_id in state.ended_apps


@define_bug(
    "placeholder-deletion-races-swap",
    "a member stays pending if its placeholder is deleted as the replacement starts",
    Component.CORE,
    race=True,
)
def is_replacement_left_unconfirmed(finding: Finding, state: ClusterState) -> bool:
    """Only a release of type PLACEHOLDER_REPLACED ends a replacement, and the shim has already sent STOPPED_BY_RM."""
    if not isinstance(finding, PodWithoutAsk) or finding.pod.assigned_node:
        return False
    change = state.replay.last_changes.get(state.log.replaced_placeholders.get(finding.pod.uid, ""))
    if change is None or change.pod.uid not in state.log.allocations_stopped_by_shim:
        return False
    # The wrong type for a placeholder that the shim itself deleted would be another bug.
    return _was_removed_by_test(state, change.pod)


@define_bug(
    "deleted-member-stays-booked",
    "a member that is deleted during a replacement stays allocated",
    Component.CORE,
    consequences=[SAME_POD_MISPLACED, USAGE_LEAKED, VICTIM_STAYS_PREEMPTING],
)
def is_deleted_member_allocated(finding: Finding, state: ClusterState) -> bool:
    """Removing a member's ask does not cancel its replacement of a placeholder."""
    if not isinstance(finding, AllocatedButUnbound | AllocationWithoutApplication) or not _is_member(finding):
        return False
    return finding.pod.is_deleted and was_never_bound(state, finding.pod.uid)


@define_bug(
    "gang-outwaits-placeholders",
    "pods stay pending in a gang that lost its placeholders early",
    Component.SHIM,
    consequences=[GANG_STALLED, SAME_POD_MISPLACED],
)
def is_gang_reserving_without_placeholders(finding: Finding, state: ClusterState) -> bool:
    """The shim leaves Reserving only when all placeholders are bound or the core times them out."""
    if not isinstance(finding, PodWithoutAsk | BoundButNotAllocated) or (pod := finding.pod.api_pod) is None:
        return False
    app = state.find_app(pod)
    if app is None or pod.placeholder or finding.pod.is_known_to_core:
        return False
    # The shim did not withhold a pod that the scheduler placed.
    if finding.pod.assigned_node and not was_created_bound(state, pod.uid):
        return False
    # The core counts every loss of a placeholder as a timeout.
    has_lost_one = any(data.timedout for data in app.placeholder_data)
    has_none_left = bool(app.placeholder_data) and not any(each.placeholder for each in app.allocations + app.requests)
    if not (has_lost_one or has_none_left) or any(each.originator for each in app.allocations):
        return False
    if state.record.history is None:
        return True
    placeholders = find_placeholders(state, app.id)
    real_pods = [each for each in find_app_pods(state, app.id) if not each.placeholder]
    # A bind of a real pod since then proves that the shim has left Reserving.
    start_time = max([state.dump.started, *(get_first_seen_time(state, each.uid) for each in placeholders)])
    if any(state.replay.bind_times.get(each.uid, 0) > start_time for each in real_pods):
        return False
    # The garbage collector deletes placeholders after their owner, which is a later pod if the gang was resubmitted.
    owner_uids = {owner.uid for each in placeholders for owner in each.metadata.owner_references}
    owners = [each for each in real_pods if each.uid in owner_uids]
    return any(_was_removed_by_test(state, each) for each in (*owners, *placeholders))


def _was_removed_by_test(state: ClusterState, pod: Pod) -> bool:
    has_finished = pod.ended and any(isinstance(event, PodPatched) for event in state.events_by_object.get(pod.ref, []))
    return has_finished or pod.ref in state.replay.refs_deleted_by_test or pod.node in state.replay.deleted_nodes


@define_bug("resumed-gang-stays-accepted", "a soft gang that is deleted as it times out stays Accepted", Component.CORE)
def is_resumed_gang_left_accepted(finding: Finding, state: ClusterState) -> bool:
    """The last placeholder's release moves a Resuming application to Accepted, and only an ask moves it on."""
    return isinstance(finding, ApplicationWithoutPods) and finding.app.states[-2:] == ["Resuming", "Accepted"]


def _get_bind_time(finding: MemberBoundEarly, state: ClusterState) -> float:
    return max(bind.at for bind in state.replay.binds if bind.pod.ref == finding.ref)


@define_bug("eviction-starts-hard-gang", "a partly placed hard gang runs once a placeholder is evicted", Component.SHIM)
def is_gang_started_by_eviction(finding: Finding, state: ClusterState) -> bool:
    """In the shim's state machine, any release by the core takes an application from Reserving to Running."""
    if isinstance(finding, MemberBoundEarly):
        return _was_placeholder_evicted(state, finding.app_id, _get_bind_time(finding, state))
    if not isinstance(finding, PodWithoutAsk) or (pod := finding.pod.api_pod) is None or not pod.placeholder:
        return False
    # The shim forwards placeholders only while Reserving, so it ignores one that it was still creating.
    forward_time = get_first_seen_time(state, pod.uid) + MAX_FORWARD_SECONDS
    return not finding.pod.assigned_node and _was_placeholder_evicted(state, state.get_app_id(pod), forward_time)


def _was_placeholder_evicted(state: ClusterState, app_id: str, end_time: float) -> bool:
    victims = [pod for pod in find_placeholders(state, app_id) if pod.uid in state.replay.preemption_times]
    # The core reports a preemption only once the pod is gone, and the shim deletes the pod during the transition.
    earlier_changes = state.replay.list_changes(0, end_time) if victims else []
    deleted_uids = {change.pod.uid for change in earlier_changes if change.deleted or change.pod.terminating}
    return any(pod.uid in deleted_uids or was_call_faulted(state, [pod.ref], "delete") for pod in victims)


@define_bug(
    "deleted-member-skips-gang", "a gang that loses a pod early gets no placeholders", Component.SHIM, race=True
)
def is_reservation_skipped_after_deletion(finding: Finding, state: ClusterState) -> bool:
    """`skipReservationStage` takes any task past New as a sign of recovery, a deleted one too."""
    if not isinstance(finding, MemberBoundEarly) or find_placeholders(state, finding.app_id):
        return False
    refs = {pod.ref for pod in find_app_pods(state, finding.app_id)}
    bind_time = _get_bind_time(finding, state)
    return any(event.pod in refs and event.at <= bind_time for event in state.history.find_events(PodDeleted))


@define_bug(
    "hard-gang-falls-back",
    "a hard gang runs without its placeholders if one cannot be created",
    Component.SHIM,
    consequences=[GANG_STALLED],
)
def is_hard_gang_scheduled_after_failed_create(finding: Finding, state: ClusterState) -> bool:
    """When a placeholder cannot be created, `onReserving` falls back to ordinary scheduling whatever the style."""
    if not isinstance(finding, MemberBoundEarly):
        return False
    # The pod of a failed create does not exist, so its fault is matched by namespace and time.
    originator = state.replay.first_changes[state.replay.originators[finding.app_id].uid]
    bind_time = _get_bind_time(finding, state)
    return any(
        event.call == "create"
        and event.effect in (*REJECTING_EFFECTS, "lose_reply")
        and originator.pod.created <= event.at <= bind_time
        for event in state.history.find_events(CallFaulted)
        if event.pod.startswith(f"pod/{originator.pod.metadata.namespace}/")
    )
