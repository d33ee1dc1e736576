"""Bugs in binding and releasing pods."""

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.known_bugs.causes import (
    find_placeholders,
    get_nil_panic_functions,
    was_call_faulted,
    was_never_bound,
)
from pytest_yunikorn.known_bugs.consequences import (
    GANG_STALLED,
    NODE_FULL_IN_CACHE,
    NODE_USAGE_WRONG,
    SAME_POD_MISPLACED,
    SCHEDULER_EXITED,
    USAGE_LEAKED,
    find_app_id,
)
from pytest_yunikorn.known_bugs.usage_share import UsageShare
from pytest_yunikorn.oracles.checks.cache import StaleCachedPod
from pytest_yunikorn.oracles.checks.gang_timeouts import PlaceholderPastTimeout, WrongTimeoutTransition
from pytest_yunikorn.oracles.checks.placement import (
    AllocationListingMismatch,
    AllocationWithoutApplication,
    BoundButNotAllocated,
)
from pytest_yunikorn.oracles.checks.progress import PlaceholderNotReplaced, PodWithoutAsk, VictimNotDeleted
from pytest_yunikorn.oracles.checks.quota import LimitExceededByBind
from pytest_yunikorn.oracles.checks.shim import AssignedButUnbound, AssignedOnlyInShim, AssumedButUnbound
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.core_events import ChangeDetail
from pytest_yunikorn.state.cluster_state import ClusterState, cache_per_state


@define_bug(
    "YUNIKORN-2884", "one failed bind strands a pod", Component.SHIM, consequences=[SAME_POD_MISPLACED, GANG_STALLED]
)
def is_failed_bind_not_retried(finding: Finding, state: ClusterState) -> bool:
    """The shim fails the task and releases its allocation, and never sends another ask."""
    if not isinstance(finding, PodWithoutAsk):
        return False
    was_faulted = was_call_faulted(state, finding.objects, "bind")
    if was_faulted and finding.pod.assigned_node:
        return True
    # A bind starts with the volumes. That step fails if the node has just been deleted, even for a pod without any.
    if not was_faulted and finding.pod.uid not in state.log.failed_volume_bindings:
        return False
    # The deletion of that node ends the assignment.
    node_names = [
        event.object_id
        for event in state.history.core_events
        if event.detail == ChangeDetail.NODE_ALLOCATION and event.reference_id == finding.pod.uid
    ]
    return bool(node_names) and node_names[-1] in state.replay.deleted_nodes


@define_bug(
    "YUNIKORN-3355",
    "a failed bind leaves a phantom placement",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, GANG_STALLED],
)
def is_assignment_kept_after_failed_bind(finding: Finding, state: ClusterState) -> bool:
    """The cache keeps the assigned node, and the pod's next update recovers it as an existing allocation."""
    return isinstance(finding, AssignedButUnbound | AssumedButUnbound) and was_call_faulted(
        state, finding.objects, "bind"
    )


@define_bug(
    "lost-reply-unbooks-pod",
    "a pod runs without an allocation if the reply to its bind is lost",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, GANG_STALLED],
    race=True,
)
def is_bound_pod_released_after_lost_reply(finding: Finding, state: ClusterState) -> bool:
    """The shim fails the task and releases its allocation without checking whether the pod was bound."""
    if isinstance(finding, LimitExceededByBind):
        return finding.kind == "queue" and _compute_released_share(state).explains_excess(finding, state)
    if not isinstance(finding, AssignedOnlyInShim | BoundButNotAllocated) or finding.pod.is_known_to_core:
        return False
    is_unbound = finding.pod.has_api_view and not finding.pod.bound_node
    is_foreign = isinstance(finding, AssignedOnlyInShim) and finding.is_foreign
    return not is_unbound and not is_foreign and was_call_faulted(state, finding.objects, "bind", ["lose_reply"])


@cache_per_state
def _compute_released_share(state: ClusterState) -> UsageShare:
    """Return the share of the existing pods that the core released after a lost reply."""
    unallocated_pods = (pod for pod in state.pods.values() if pod.uid not in state.allocations)
    uids = {pod.uid for pod in unallocated_pods if was_call_faulted(state, [pod.ref], "bind", ["lose_reply"])}
    return UsageShare(state, uids)


@define_bug(
    "YUNIKORN-3031",
    "a gated pod is assigned a node",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED],
    fixed_in="1.7.0",
)
def is_gated_pod_assigned(finding: Finding, state: ClusterState) -> bool:
    """The shim ignores scheduling gates, and the API server refuses the bind."""
    if not isinstance(finding, AssignedButUnbound) or finding.pod.api_pod is None:
        return False
    first_change = state.replay.first_changes.get(finding.pod.uid) if state.record.history else None
    return bool((first_change.pod if first_change else finding.pod.api_pod).spec.scheduling_gates)


@define_bug(
    "deleted-pod-stays-assumed",
    "a deleted pod that a finalizer holds keeps its node's resources",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, GANG_STALLED],
)
def is_terminating_pod_assumed(finding: Finding, state: ClusterState) -> bool:
    """The shim ignores a deletion timestamp. The API server refuses the bind, and the pod stays assumed."""
    pod = finding.pod.api_pod if isinstance(finding, AssignedButUnbound) else None
    return pod is not None and pod.terminating and bool(pod.metadata.finalizers)


@define_bug(
    "YUNIKORN-2978",
    "a pod is allocated on one node and bound to another",
    Component.CORE,
    consequences=[SAME_POD_MISPLACED, NODE_USAGE_WRONG, USAGE_LEAKED, SCHEDULER_EXITED],
    fixed_in="1.6.1",
)
def is_allocation_on_reserved_node(finding: Finding, state: ClusterState) -> bool:
    """An ask that is allocated on another node than the one that it reserved gets the reserved node's id."""
    # The replacement of such a placeholder looks it up on the reserved node, and finds nil.
    if "ReplaceAllocation" in get_nil_panic_functions(finding):
        return state.log.has_allocated_reservation
    # A release also searches the reserved node, so the allocation stays on the node that lists it.
    if isinstance(finding, AllocationWithoutApplication):
        return finding.allocation.node_id not in ("", finding.pod.listing_node)
    if not isinstance(finding, AllocationListingMismatch) or finding.pod.allocation is None:
        return False
    return finding.pod.listing_node not in ("", finding.pod.allocation.node_id)


@define_bug(
    "release-races-allocation",
    "a pod that is deleted as it is allocated is never released",
    Component.CORE,
    consequences=[SAME_POD_MISPLACED, USAGE_LEAKED],
    race=True,
)
def is_allocation_released_before_node_id(finding: Finding, state: ClusterState) -> bool:
    """An allocation gets its node id after the application's lock is released. A release in between finds no node."""
    if not isinstance(finding, AllocationWithoutApplication) or not finding.pod.is_deleted:
        return False
    is_member = bool(finding.allocation.task_group_name) and not finding.allocation.placeholder
    return not is_member and was_never_bound(state, finding.pod.uid)


@define_bug("YUNIKORN-3382", "a failed delete is never retried", Component.SHIM, consequences=[GANG_STALLED])
def is_failed_delete_not_retried(finding: Finding, state: ClusterState) -> bool:
    """The shim only logs a failed delete of a victim, or of a placeholder that is replaced or has timed out."""
    if isinstance(finding, VictimNotDeleted | PlaceholderPastTimeout):
        return was_call_faulted(state, finding.objects, "delete")
    is_stuck = isinstance(finding, WrongTimeoutTransition) and finding.actual_states == finding.expected_states[:1]
    if is_stuck or isinstance(finding, PlaceholderNotReplaced):
        return was_call_faulted(
            state, [pod.ref for pod in find_placeholders(state, find_app_id(finding, state))], "delete"
        )
    return False


@define_bug(
    "deleted-pod-cached-again",
    "a pod that is deleted as it is assumed returns to the cache",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, NODE_FULL_IN_CACHE],
    fixed_in="1.6.1",
    race=True,
)
def is_deleted_pod_assumed(finding: Finding, state: ClusterState) -> bool:
    """`deleteYuniKornPod` does not take the context's lock, so `AssumePod` can store its copy after the removal."""
    return (
        isinstance(finding, StaleCachedPod)
        and bool(finding.pod.assigned_node)
        and was_never_bound(state, finding.pod.uid)
    )
