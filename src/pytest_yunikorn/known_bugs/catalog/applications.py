"""Bugs in the life cycle of applications."""

from itertools import accumulate, pairwise

from msgspec.structs import replace

from pytest_yunikorn.known_bugs.bug import Component, Consequence, define_bug
from pytest_yunikorn.known_bugs.causes import (
    get_new_app_id_without_pods,
    get_nil_panic_functions,
    is_excess_within,
    is_field_mismatch,
)
from pytest_yunikorn.known_bugs.consequences import (
    SAME_POD_MISPLACED,
    SCHEDULER_EXITED,
    USAGE_LEAKED,
    find_accounting_objects,
)
from pytest_yunikorn.oracles.checks.gangs import PlaceholderPriorityMismatch
from pytest_yunikorn.oracles.checks.placement import AllocationWithoutApplication, BoundButNotAllocated
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk, SchedulablePodPending
from pytest_yunikorn.oracles.findings import FieldMismatch, Finding
from pytest_yunikorn.record.events import get_object_name
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import get_queue_ancestry


@define_bug("YUNIKORN-3089", "a pod that is deleted early leaves its application New", Component.SHIM, fixed_in="1.9.0")
def is_application_left_new(finding: Finding, state: ClusterState) -> bool:
    """Only an ask takes an application past New, and nothing removes one whose pods end before their asks."""
    if not get_new_app_id_without_pods(finding):
        return False
    # The fix covers only the pods that end before the application is accepted.
    return state.is_older_than("1.9.0") or not is_accepted_application_left_new(finding, state)


@define_bug(
    "accepted-application-stays-new",
    "YUNIKORN-3089, for a pod deleted just before its ask",
    Component.SHIM,
    since="1.9.0",
)
def is_accepted_application_left_new(finding: Finding, state: ClusterState) -> bool:
    """The fix for YUNIKORN-3089 removes an application only if its pods end before the shim sees it accepted."""
    app_id = get_new_app_id_without_pods(finding)
    if not app_id:
        return False
    return state.record.history is None or app_id not in state.log.apps_ended_before_acceptance


@define_bug(
    "YUNIKORN-2910",
    "an application that starts before its first pod is added ignores that pod",
    Component.SHIM,
    fixed_in="1.6.1",
    race=True,
)
def is_application_started_before_originator(finding: Finding, state: ClusterState) -> bool:
    """`UpdatePod` takes no lock, so the application can start before it has its first pod.

    Its placeholders then lack that pod's priority class, and a rejection does not fail that pod.
    """
    if isinstance(finding, PlaceholderPriorityMismatch) and not finding.actual_class:
        return finding.app_id in state.log.apps_started_without_originator
    if not isinstance(finding, PodWithoutAsk) or finding.pod.api_pod is None:
        return False
    app = state.find_app(finding.pod.api_pod)
    return app is not None and app.state == "Rejected" and app.id in state.log.apps_started_without_originator


@define_bug(
    "failed-application-hides-pod",
    "later pods of a failed application never reach the core",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED],
)
def is_pod_added_to_failed_application(finding: Finding, state: ClusterState) -> bool:
    """While a failed or rejected application has any pod left, the shim neither forwards nor fails its later pods."""
    if not isinstance(finding, BoundButNotAllocated | PodWithoutAsk) or finding.pod.api_pod is None:
        return False
    pod = finding.pod.api_pod
    app = state.find_app(pod)
    if (
        app is None
        or app.state not in ("Failing", "Failed", "Rejected")
        or finding.pod.assigned_node not in ("", pod.node)
    ):
        return False
    if pod.node or state.record.history is None:
        return True
    # The shim must fail the pods that it had when the application failed, its first one above all.
    failed_at = min(
        (change.time / 1e9 for change in app.state_log if change.application_state in ("Failing", "Rejected")),
        default=0,
    )
    first_change = state.replay.first_changes[pod.uid]
    is_first_pod = state.replay.originators.get(app.id, pod).uid == pod.uid
    return bool(first_change.pod.spec.scheduling_gates) or (not is_first_pod and first_change.at > failed_at - 1)


@define_bug("YUNIKORN-3218", "a pod that joins an application as it completes stays pending", Component.SHIM, race=True)
def is_pod_removed_with_completed_application(finding: Finding, state: ClusterState) -> bool:
    """When the core completes an application, the shim removes it with the tasks that it has not yet submitted."""
    if not isinstance(finding, PodWithoutAsk) or finding.pod.is_known_to_core:
        return False
    uid = finding.pod.uid
    if uid not in state.log.tasks_added_before_completion:
        return False
    # Completing an application that has an ask would be another bug.
    return not any(event.reference_id == uid for event in state.history.core_events)


def _find_pods_of_skipped_queue(cause: Finding, state: ClusterState) -> list[str]:
    """Return the pods in the queue of `cause`, if the core skips that queue since it counts no pending resources."""
    if not isinstance(cause, FieldMismatch) or cause.actual:
        return []
    apps = (app for app in state.apps.values() if app.queue_name == get_object_name(cause.ref))
    return [pod.ref for app in apps for pod in state.pods_by_app[app.id]]


def _find_objects_of_leaked_allocation(cause: Finding, state: ClusterState) -> list[str]:
    """Return the objects that count the allocation of `cause`. An ask that was never allocated leaks no usage."""
    return find_accounting_objects(cause, state) if isinstance(cause, AllocationWithoutApplication) else []


ALLOCATION_LEAKED = Consequence(USAGE_LEAKED.matches, _find_objects_of_leaked_allocation)
QUEUE_SKIPPED = Consequence(lambda finding: isinstance(finding, SchedulablePodPending), _find_pods_of_skipped_queue)


@define_bug(
    "completed-application-accepts-ask",
    "an ask that arrives as its application completes is lost, leaks or crashes",
    Component.CORE,
    consequences=[SCHEDULER_EXITED, SAME_POD_MISPLACED, ALLOCATION_LEAKED, QUEUE_SKIPPED],
    race=True,
)
def is_ask_added_to_completed_application(finding: Finding, state: ClusterState) -> bool:
    """`AddAllocationAsk` accepts an ask while a goroutine removes the Completed application from its queue.

    Depending on the timing, the ask is dropped or allocated, or code that handles it dereferences the unset queue.
    The queue subtracts it from its pending resources never, once or twice.
    """
    functions = get_nil_panic_functions(finding)
    if functions[:2] == ("incPendingResource", "AddAllocationAsk"):
        return state.log.was_last_ask_for_completed_app
    if "tryAllocate" in functions:
        return bool(state.log.asks_added_after_completion)
    if isinstance(finding, PodWithoutAsk | AllocationWithoutApplication):
        return not finding.pod.bound_node and finding.pod.uid in state.log.asks_added_after_completion
    if isinstance(finding, FieldMismatch) and is_field_mismatch(finding, "O6c", "pendingResource"):
        return _is_difference_within_late_asks(finding, state)
    return False


def _is_difference_within_late_asks(finding: FieldMismatch, state: ClusterState) -> bool:
    """Return whether the queue of `finding` differs, up or down, by at most its asks added after completion."""
    queue_path = get_object_name(finding.ref)
    app_ids = {app.id for app in state.dump.applications if app.queue_name == queue_path}
    pods = (pod for app_id in app_ids for pod in state.past_pods_by_app[app_id])
    sizes = [pod.size() for pod in pods if pod.uid in state.log.asks_added_after_completion]
    if finding.is_too_low:
        finding = replace(finding, expected=finding.actual, actual=finding.expected)
    return is_excess_within(finding, sizes)


@define_bug("running-applications-undercounted", "a queue past its limit of applications loses count", Component.CORE)
def is_running_count_capped(finding: Finding, state: ClusterState) -> bool:
    """`incRunningApps` stops at the limit and `decRunningApps` counts every end."""
    if not isinstance(finding, FieldMismatch) or not is_field_mismatch(finding, "TOTALS", "runningApps"):
        return False
    reloads = state.record.history.reloads if state.record.history else []
    versions = [*state.queues.values(), *(queue for reload in reloads for queue in reload.root.walk())]
    limits = [queue.max_running_apps for queue in versions if queue.ref == finding.ref and queue.max_running_apps]
    if not limits or not finding.is_too_low:
        return False
    # The dump of a cluster that has run for long lacks the applications that have expired.
    return state.record.history is None or _find_peak_running_count(state, get_object_name(finding.ref)) > min(limits)


def _find_peak_running_count(state: ClusterState, queue_path: str) -> int:
    """Return the most applications that were Running at one time in the queue `queue_path`."""
    count_changes = []
    for app in state.dump.applications:
        if queue_path not in get_queue_ancestry(app.queue_name):
            continue
        count_changes += [(change.time, 1) for change in app.state_log if change.application_state == "Running"]
        for previous, change in pairwise(app.state_log):
            if previous.application_state == "Running":
                count_changes.append((change.time, -1))
    return max(accumulate(delta for _, delta in sorted(count_changes)), default=0)
