"""Conditions that the causes of several bugs share.

A record without a history can neither show nor exclude an event. Conditions on events then hold, so `check` on files
names each bug that is consistent with the state.
"""

from collections.abc import Collection

from pytest_yunikorn.oracles.checks.alive import AlarmLogged
from pytest_yunikorn.oracles.checks.cleanup import ApplicationWithoutPods
from pytest_yunikorn.oracles.findings import FieldMismatch, Finding
from pytest_yunikorn.record.events import ApiCall, CallFaulted, FaultEffect
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, add_resources, fits_in
from pytest_yunikorn.record.scheduler_text import AlarmKind
from pytest_yunikorn.state.cluster_state import ClusterState

MAX_INT64 = 2**63 - 1
# Recovery sends the running pods to the core within this many seconds of the scheduler's start.
RECOVERY_PERIOD = 15
# With these effects the call is not executed, and the client does not retry it by itself.
REJECTING_EFFECTS: tuple[FaultEffect, ...] = ("deny", "conflict")


def was_call_faulted(
    state: ClusterState, refs: Collection[str], call: ApiCall, effects: Collection[FaultEffect] = REJECTING_EFFECTS
) -> bool:
    """Return whether a fault with one of `effects` hit the scheduler's `call` on one of the pods `refs`."""
    if state.record.history is None:
        return True
    events = (event for ref in refs for event in state.events_by_object.get(ref, []))
    return any(isinstance(event, CallFaulted) and event.call == call and event.effect in effects for event in events)


def was_node_deleted(state: ClusterState, node_name: str, since: float = 0) -> bool:
    """Return whether the Node object `node_name` was deleted at or after the time `since`."""
    if state.record.history is None:
        return True
    return any(
        change.deleted and change.node.name == node_name and change.at >= since for change in state.history.nodes
    )


def find_recovery_time(state: ClusterState, uid: str, at: float) -> float | None:
    """Return the start of a scheduler process that found the pod `uid`, and may still have been recovering at `at`."""
    first_seen_time = get_first_seen_time(state, uid)
    start_times = reversed(state.replay.recovery_times)
    return next((each for each in start_times if first_seen_time < each < at < each + RECOVERY_PERIOD), None)


def was_created_bound(state: ClusterState, uid: str) -> bool:
    """Return whether the history shows that the pod had a node from the start."""
    first_change = state.replay.first_changes.get(uid) if state.record.history else None
    return first_change is not None and bool(first_change.pod.node)


def was_never_bound(state: ClusterState, uid: str) -> bool:
    """Return whether the API never showed the pod on a node."""
    if state.record.history is None:
        return True
    return uid in state.replay.last_changes and not state.replay.last_changes[uid].pod.node


def get_first_seen_time(state: ClusterState, uid: str) -> float:
    """Return when the pod first appeared in the history, or 0 if that is unknown."""
    if state.record.history is None or uid not in state.replay.first_changes:
        return 0
    return state.replay.first_changes[uid].at


def find_app_pods(state: ClusterState, app_id: str) -> list[Pod]:
    """Return every pod that the application has had, each as last observed."""
    if state.record.history is None:
        return [] if state.final.pods is None else state.pods_by_app[app_id]
    return state.past_pods_by_app[app_id]


def find_placeholders(state: ClusterState, app_id: str) -> list[Pod]:
    """Return every placeholder that the application has had."""
    return [pod for pod in find_app_pods(state, app_id) if pod.placeholder]


def get_new_app_id_without_pods(finding: Finding) -> str:
    """Return the id of the application if `finding` is that it is still New and has no pods, and otherwise ""."""
    if isinstance(finding, ApplicationWithoutPods) and finding.app.state == "New":
        return finding.app.id
    return ""


def is_field_mismatch(finding: Finding, oracle: str, *fields: str) -> bool:
    """Return whether `finding` is the oracle's mismatch in one of `fields`."""
    return isinstance(finding, FieldMismatch) and finding.oracle == oracle and finding.field in fields


def is_excess_within(finding: FieldMismatch, sizes: Collection[Resources]) -> bool:
    """Return whether the field of `finding` has too many resources, and by no more than the sum of `sizes`."""
    if finding.is_too_low or not isinstance(finding.expected, dict) or not isinstance(finding.actual, dict):
        return False
    return fits_in(finding.actual, add_resources(finding.expected, *sizes))


def get_nil_panic_functions(finding: Finding) -> tuple[str, ...]:
    """Return the functions on the stack if `finding` is a logged nil pointer panic, and otherwise nothing."""
    if isinstance(finding, AlarmLogged) and finding.alarm.kind is AlarmKind.PANIC and finding.alarm.is_nil_dereference:
        return finding.alarm.functions
    return ()
