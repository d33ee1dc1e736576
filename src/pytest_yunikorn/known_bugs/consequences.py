"""The consequences that several bugs share."""

from pytest_yunikorn.known_bugs.bug import Consequence
from pytest_yunikorn.known_bugs.causes import find_app_pods, is_field_mismatch
from pytest_yunikorn.oracles.checks import alive, cleanup, gang_timeouts, gangs, nodes, placement, progress, shim
from pytest_yunikorn.oracles.checks.totals import PARTITION_REF
from pytest_yunikorn.oracles.checks.trackers import TrackerMismatch
from pytest_yunikorn.oracles.findings import Finding, PodFinding
from pytest_yunikorn.record.predicate_messages import Predicate, find_current_failure
from pytest_yunikorn.record.resources import fits_in
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import get_queue_ancestry

# The three views disagree on where a pod is.
PLACEMENT_FINDING_TYPES = (
    shim.AssignedButUnbound,
    shim.AssumedButUnbound,
    shim.AssignedOnlyInShim,
    shim.AllocatedOnlyInCore,
    placement.BoundButNotAllocated,
    placement.AllocatedButUnbound,
    placement.AllocationListingMismatch,
    placement.AllocationWithoutApplication,
    nodes.NodeUsageMismatch,
    cleanup.AllocationOfEndedApplication,
    gang_timeouts.DeletedPlaceholderAllocated,
    progress.PodWithoutAsk,
)
# A gang does not get through its placeholder phase as documented.
GANG_PROGRESS_FINDING_TYPES = (
    gangs.MemberBoundEarly,
    gang_timeouts.PlaceholderOfEndedApplication,
    gang_timeouts.PlaceholderPastTimeout,
    gang_timeouts.WrongTimeoutTransition,
    progress.PodWithoutAsk,
    progress.PlaceholderNotReplaced,
)


def get_own_objects(cause: Finding, state: ClusterState) -> tuple[str, ...]:
    """Return the objects of `cause` itself."""
    return cause.objects


def find_app_id(cause: Finding, state: ClusterState) -> str:
    """Return the id of the application that `cause` is about, or whose pod it is about, or ""."""
    ref = cause.objects[0]
    if ref.startswith("app/"):
        return ref.removeprefix("app/")
    if isinstance(cause, PodFinding) and cause.pod.api_pod:
        return state.get_app_id(cause.pod.api_pod)
    if isinstance(cause, placement.AllocatedButUnbound | placement.AllocationWithoutApplication):
        return cause.allocation.application_id
    if state.record.history and ref in state.past_pods_by_ref:
        return state.get_app_id(state.past_pods_by_ref[ref])
    return ""


def find_gang_objects(cause: Finding, state: ClusterState) -> list[str]:
    """Return the application of `cause` and all of its pods, if that application is a gang."""
    app_id = find_app_id(cause, state)
    has_pods = state.record.history is not None or state.final.pods is not None
    if not has_pods or app_id not in state.gangs:
        return []
    return [f"app/{app_id}", *(pod.ref for pod in find_app_pods(state, app_id))]


def find_accounting_objects(cause: Finding, state: ClusterState) -> list[str]:
    """Return the partition and the queues above the application of `cause`."""
    app_id = find_app_id(cause, state)
    app = state.apps.get(app_id) or state.ended_apps.get(app_id)
    paths = get_queue_ancestry(app.queue_name) if app else ()
    return [PARTITION_REF, *(f"queue/{path}" for path in paths)]


def _find_victim_accounting_objects(cause: Finding, state: ClusterState) -> list[str]:
    """Return `find_accounting_objects` if the allocation that `cause` is about was preempted."""
    if isinstance(cause, placement.AllocationWithoutApplication) and cause.allocation.preempted:
        return find_accounting_objects(cause, state)
    return []


def _find_pods_blocked_by_cache(cause: Finding, state: ClusterState) -> list[str]:
    """Return the pods that the core can place on the node of a stale cached pod, and that the shim finds too large."""
    node = state.core_nodes.get(cause.pod.assigned_node) if isinstance(cause, PodFinding) else None
    if node is None:
        return []
    return [
        state.get_pod_views(ask.uid).ref
        for ask in state.asks.values()
        if fits_in(ask.resource, node.available) and find_current_failure(ask, Predicate.RESOURCES)
    ]


def _is_tracked_usage_mismatch(finding: Finding) -> bool:
    return isinstance(finding, TrackerMismatch) and finding.json_key == "resourceUsage"


def _is_leaked_usage(finding: Finding) -> bool:
    is_queue_sum = is_field_mismatch(finding, "O6c", "allocatedResource")
    is_tracked_sum = _is_tracked_usage_mismatch(finding)
    return is_queue_sum or is_tracked_sum or is_field_mismatch(finding, "TOTALS", "totalContainers")


SAME_POD_MISPLACED = Consequence(lambda finding: isinstance(finding, PLACEMENT_FINDING_TYPES), get_own_objects)
GANG_STALLED = Consequence(lambda finding: isinstance(finding, GANG_PROGRESS_FINDING_TYPES), find_gang_objects)
GANG_PODS_MISPLACED = Consequence(lambda finding: isinstance(finding, PLACEMENT_FINDING_TYPES), find_gang_objects)
NODE_USAGE_WRONG = Consequence(
    lambda finding: isinstance(finding, nodes.NodeUsageMismatch | nodes.NodeOvercommitted), get_own_objects
)
NODE_FULL_IN_CACHE = Consequence(
    lambda finding: isinstance(finding, progress.SchedulablePodPending), _find_pods_blocked_by_cache
)
USAGE_LEAKED = Consequence(_is_leaked_usage, find_accounting_objects)
TRACKED_USAGE_LEAKED = Consequence(_is_tracked_usage_mismatch, find_accounting_objects)
VICTIM_STAYS_PREEMPTING = Consequence(
    lambda finding: is_field_mismatch(finding, "O6c", "preemptingResource"), _find_victim_accounting_objects
)
# The core takes an application's submission time from the oldest pod that it has.
SUBMISSION_TIME_CHANGED = Consequence(
    lambda finding: is_field_mismatch(finding, "RESTART", "submissionTime"),
    lambda cause, state: [f"app/{find_app_id(cause, state)}"],
)
SCHEDULER_EXITED = Consequence(
    lambda finding: isinstance(finding, alive.SchedulerFailed) and finding.failure.kind == "exit", get_own_objects
)
