"""Bugs in tracking nodes and other schedulers' pods."""

from itertools import pairwise

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.known_bugs.causes import (
    get_first_seen_time,
    is_excess_within,
    is_field_mismatch,
    was_created_bound,
    was_node_deleted,
)
from pytest_yunikorn.known_bugs.consequences import (
    GANG_STALLED,
    NODE_FULL_IN_CACHE,
    SAME_POD_MISPLACED,
    TRACKED_USAGE_LEAKED,
)
from pytest_yunikorn.oracles.checks.cache import StaleCachedPod
from pytest_yunikorn.oracles.checks.nodes import CordonMismatch, NodeUsageMismatch
from pytest_yunikorn.oracles.checks.shim import AssignedButUnbound, AssignedOnlyInShim
from pytest_yunikorn.oracles.findings import FieldMismatch, Finding
from pytest_yunikorn.record.events import get_object_name
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import fits_in, get_maximum
from pytest_yunikorn.state.cluster_state import ClusterState

# A node's registration waits for the shim's dispatcher, which a slow API call blocks.
MAX_REGISTRATION_SECONDS = 5


@define_bug(
    "YUNIKORN-3375",
    "a re-created node loses its running pods",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, GANG_STALLED],
)
def is_pod_lost_with_its_node(finding: Finding, state: ClusterState) -> bool:
    """The core drops a deleted node's allocations. When it returns, the shim adopts the pods in its cache only."""
    if not isinstance(finding, AssignedOnlyInShim) or finding.is_foreign or finding.pod.is_known_to_core:
        return False
    if finding.pod.has_api_view and not finding.pod.bound_node:
        return False
    return was_node_deleted(state, finding.pod.assigned_node, since=get_first_seen_time(state, finding.pod.uid))


@define_bug(
    "YUNIKORN-3374",
    "a node that returns makes a phantom of a pod assumed on it",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, GANG_STALLED],
    race=True,
)
def is_assumed_pod_adopted_by_returned_node(finding: Finding, state: ClusterState) -> bool:
    """A deleted node's assumed pods are kept as orphans, and count as bound when it returns."""
    if not isinstance(finding, AssignedButUnbound):
        return False
    # If the shim still has the pod's failed task when it adopts the pod, it reports no allocation to the core.
    if finding.pod.allocation is None and finding.pod.ref not in state.log.adopted_pod_refs:
        return False
    return was_node_deleted(state, finding.pod.assigned_node, since=get_first_seen_time(state, finding.pod.uid))


def _has_outlived_node(state: ClusterState, pod: Pod) -> bool:
    """Return whether the node of `pod` was deleted, or was not yet registered again, while the pod existed."""
    since = get_first_seen_time(state, pod.uid) - MAX_REGISTRATION_SECONDS
    earlier_changes = [change for change in state.history.nodes if change.node.name == pod.node and change.at < since]
    was_absent = bool(earlier_changes) and earlier_changes[-1].deleted
    return was_absent or was_node_deleted(state, pod.node, since)


def _has_foreign_pod_outlived_node(state: ClusterState, node_name: str) -> bool:
    if state.record.history is None:
        return True
    pods = (change.pod for change in state.replay.last_changes.values())
    return any(pod.foreign and pod.node == node_name and _has_outlived_node(state, pod) for pod in pods)


@define_bug("returned-node-forgets-foreign", "a re-created node does not count its foreign pods", Component.SHIM)
def is_foreign_usage_lost_with_node(finding: Finding, state: ClusterState) -> bool:
    """The partition keeps a removed node's foreign allocations, so the same pods later add nothing to `occupied`."""
    if isinstance(finding, NodeUsageMismatch):
        is_too_low = fits_in(finding.actual, finding.expected) or any(amount < 0 for amount in finding.actual.values())
        return (
            finding.field == "occupied"
            and not finding.pod_refs
            and is_too_low
            and _has_foreign_pod_outlived_node(state, finding.node)
        )
    if isinstance(finding, FieldMismatch) and is_field_mismatch(finding, "O6b", "occupied"):
        return finding.is_too_low and _has_foreign_pod_outlived_node(state, get_object_name(finding.ref))
    return False


@define_bug(
    "YUNIKORN-3317",
    "foreign pods that are bound after their creation are not seen",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED],
    since="1.8.0",
    fixed_in="1.9.0",
)
def is_late_bound_foreign_pod_missed(finding: Finding, state: ClusterState) -> bool:
    """The shim reports a foreign pod to the core only if it is already bound when first seen."""
    if not isinstance(finding, AssignedOnlyInShim) or not finding.is_foreign or finding.pod.is_known_to_core:
        return False
    return not was_created_bound(state, finding.pod.uid)


@define_bug(
    "ended-orphan-stays-cached", "a foreign pod that ends while its node is deleted stays cached", Component.SHIM
)
def is_ended_orphan_cached(finding: Finding, state: ClusterState) -> bool:
    """`updateForeignPod` drops an ended pod only if its node is known."""
    if not isinstance(finding, StaleCachedPod):
        return False
    if not state.build_cached_pod(finding.pod.ref.removeprefix("pod/")).foreign:
        return False
    last_change = state.replay.last_changes.get(finding.pod.uid) if state.record.history else None
    return last_change is None or _has_outlived_node(state, last_change.pod)


@define_bug(
    "deleted-orphan-is-adopted",
    "a pod that is deleted while its node registers again stays cached",
    Component.SHIM,
    consequences=[SAME_POD_MISPLACED, NODE_FULL_IN_CACHE],
)
def is_deleted_orphan_adopted(finding: Finding, state: ClusterState) -> bool:
    """The shim lists the node's pods, waits for the core without its lock, and then caches every pod of that list."""
    if not isinstance(finding, StaleCachedPod) or finding.pod.uid not in state.replay.last_changes:
        return False
    deletion = state.replay.last_changes[finding.pod.uid]
    if not deletion.deleted:
        return False
    node_changes = [change for change in state.history.nodes if change.node.name == deletion.pod.node]
    for previous, change in pairwise(node_changes):
        has_returned = previous.deleted and previous.at >= get_first_seen_time(state, finding.pod.uid)
        if has_returned and abs(deletion.at - change.at) <= MAX_REGISTRATION_SECONDS:
            return True
    return False


@define_bug("YUNIKORN-3269", "the core does not learn that a node is cordoned", Component.SHIM, fixed_in="1.9.0")
def is_cordon_not_forwarded(finding: Finding, state: ClusterState) -> bool:
    """The shim sends the core no update when a node's `unschedulable` changes."""
    return isinstance(finding, CordonMismatch) and finding.is_cordoned


@define_bug(
    "release-races-node-removal",
    "a pod that ends as its node is removed stays in its queue's usage",
    Component.CORE,
    race=True,
)
def is_release_concurrent_with_node_removal(finding: Finding, state: ClusterState) -> bool:
    """The release finds no node, and the node's removal finds no allocation. Neither updates the queue."""
    is_queue_sum = is_field_mismatch(finding, "O6c", "allocatedResource", "preemptingResource")
    if not isinstance(finding, FieldMismatch) or not is_queue_sum:
        return False
    uids = state.log.releases_without_node & state.replay.last_changes.keys()
    leaked_usage = state.replay.sum_queue_usage(state.replay.last_changes[uid].pod for uid in uids)
    return is_excess_within(finding, [leaked_usage.get(get_object_name(finding.ref), {})])


@define_bug(
    "allocation-races-node-removal",
    "an allocation on a node that is being removed is miscounted",
    Component.CORE,
    consequences=[TRACKED_USAGE_LEAKED],
    race=True,
)
def is_allocation_concurrent_with_node_removal(finding: Finding, state: ClusterState) -> bool:
    """`allocate` finds no node and does not count the allocation, but the node's removal subtracts it.

    If that removal misses the allocation, the application keeps it in its usage, and adds it again on another node.
    """
    if not isinstance(finding, FieldMismatch):
        return False
    if is_field_mismatch(finding, "O6c", "usedResource"):
        app_id = get_object_name(finding.ref)
        largest_size = get_maximum({}, *(pod.size() for pod in state.past_pods_by_app[app_id]))
        return is_excess_within(finding, [largest_size] * state.log.results_without_node[app_id])
    if not is_field_mismatch(finding, "TOTALS", "totalContainers"):
        return False
    if not finding.is_too_low or not isinstance(finding.actual, int):
        return False
    return len(state.allocations) - finding.actual <= state.log.results_without_node.total()
