"""Bugs in the shim's checks of a pod's volumes."""

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.known_bugs.causes import (
    find_app_pods,
    get_first_seen_time,
    get_new_app_id_without_pods,
    was_call_faulted,
    was_node_deleted,
)
from pytest_yunikorn.known_bugs.consequences import GANG_STALLED, SAME_POD_MISPLACED, SUBMISSION_TIME_CHANGED
from pytest_yunikorn.oracles.checks.placement import BoundButNotAllocated
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk
from pytest_yunikorn.oracles.checks.shim import AssignedButUnbound, AssumedButUnbound
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.core_events import ChangeDetail
from pytest_yunikorn.record.events import get_object_name
from pytest_yunikorn.state.cluster_state import ClusterState

# The shim repeats a failed `AssumePod` each second, so it is still doing so if its last attempt is this recent.
MAX_ASSUME_RETRY_AGE = 2


@define_bug(
    "YUNIKORN-3128",
    "a pod is never retried after its volume binding fails",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, GANG_STALLED],
)
def is_volume_binding_not_retried(finding: Finding, state: ClusterState) -> bool:
    """`postTaskAllocated` fails the task if `bindPodVolumes` fails. That releases the allocation before any bind."""
    if not isinstance(finding, AssignedButUnbound | AssumedButUnbound):
        return False
    pod = finding.pod.api_pod
    if pod is None or not pod.waiting or not pod.claim_names:
        return False
    is_released = not finding.pod.is_known_to_core and not state.get_assignment(pod.uid).all_volumes_bound
    if state.record.history is None:
        return is_released
    # A failed bind and a deleted node release the allocation too.
    if was_call_faulted(state, finding.objects, "bind"):
        return False
    if was_node_deleted(state, finding.pod.assigned_node, get_first_seen_time(state, pod.uid)):
        return False
    # The pod keeps its assigned node, so its next update can give it an allocation again.
    return is_released or pod.uid in state.log.failed_volume_bindings


@define_bug(
    "missing-claim-leaks-application",
    "a deleted pod whose claim never existed leaves its application New",
    Component.SHIM,
)
def is_application_left_new_by_claim_check(finding: Finding, state: ClusterState) -> bool:
    """`checkPodPVCs` withholds the ask after the application is accepted, and only an ask takes it past New."""
    app_id = get_new_app_id_without_pods(finding)
    pods = find_app_pods(state, app_id) if app_id else []
    return bool(pods) and all(pod.claim_names for pod in pods)


def _is_recovered_pod_with_claim(finding: BoundButNotAllocated, state: ClusterState) -> bool:
    """Return whether the pod has a volume claim, and was already bound when the running scheduler first saw it."""
    pod = finding.pod.api_pod
    if pod is None or not pod.claim_names or finding.pod.is_known_to_core:
        return False
    return state.record.history is None or state.replay.bind_times.get(pod.uid, 0) < state.dump.started


def _was_allocated_since_restart(state: ClusterState, uid: str) -> bool:
    epoch = len(state.replay.restart_times)
    return any(
        event.epoch == epoch and event.detail == ChangeDetail.APPLICATION_ALLOCATION and event.reference_id == uid
        for event in state.history.core_events
    )


@define_bug(
    "deleted-claim-blocks-recovery",
    "a running pod whose claim is being deleted is not recovered",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, SUBMISSION_TIME_CHANGED],
)
def is_recovery_withheld_by_claim_check(finding: Finding, state: ClusterState) -> bool:
    """`checkPodPVCs` runs for a bound pod too, and withholds its allocation if a claim is missing or terminating."""
    if not isinstance(finding, BoundButNotAllocated) or not _is_recovered_pod_with_claim(finding, state):
        return False
    if finding.pod.api_pod is None or not state.find_unusable_claims(finding.pod.api_pod):
        return False
    return state.record.history is None or not _was_allocated_since_restart(state, finding.pod.uid)


@define_bug(
    "unusable-volume-ends-allocation",
    "a running pod whose volume no longer matches its node loses its allocation",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED],
)
def is_recovered_pod_failed_by_volume_check(finding: Finding, state: ClusterState) -> bool:
    """`AssumePod` checks the volumes of a bound pod too. If that fails, the task fails and releases its allocation."""
    if not isinstance(finding, BoundButNotAllocated) or not _is_recovered_pod_with_claim(finding, state):
        return False
    return get_object_name(finding.objects[0]) in state.log.pods_with_volume_conflicts


@define_bug(
    "unusable-volume-blocks-shim",
    "a running pod whose volume no longer matches its node stops all scheduling for 30 s",
    Component.SHIM,
    since="1.8.0",
)
def is_callback_blocked_by_volume_check(finding: Finding, state: ClusterState) -> bool:
    """`UpdateAllocation` repeats a failed `AssumePod` on the one goroutine that delivers the core's responses."""
    if not isinstance(finding, PodWithoutAsk):
        return False
    retry_time = state.log.last_assume_retry_time
    return retry_time is not None and retry_time > state.dump.timestamp / 1e9 - MAX_ASSUME_RETRY_AGE
