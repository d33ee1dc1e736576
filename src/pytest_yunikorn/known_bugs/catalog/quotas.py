"""Bugs in enforcing a lowered maximum."""

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.oracles.checks.quota import MaximumNotEnforced
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.resources import Resources, add_resources, is_within_limit
from pytest_yunikorn.state.cluster_state import ClusterState


def _has_preemption_started(finding: MaximumNotEnforced, state: ClusterState) -> bool:
    """Return whether the core has logged a quota preemption for the queue since its maximum was lowered."""
    return state.log.quota_preemption_times.get(finding.queue.path, 0) > finding.cut.at


def _find_leaves_without_share(finding: MaximumNotEnforced, state: ClusterState) -> set[str]:
    """Return the leaves with evictable pods under a child queue whose guarantee has none of the exceeded types."""
    return {
        path
        for path in finding.evictable_sizes
        for queue in state.find_queue_ancestry(path)
        if queue.path.startswith(finding.queue.path + ".")
        and queue.guaranteed_resource
        and finding.excess.keys().isdisjoint(queue.guaranteed_resource)
    }


def _is_excess_below_one_pod_per_leaf(finding: MaximumNotEnforced, leaf_paths: set[str]) -> bool:
    """Return whether each of `leaf_paths` can have been left with a share of the excess that none of its pods fits."""

    def get_fraction_of_excess(size: Resources) -> float:
        return max(size.get(name, 0) / amount for name, amount in finding.excess.items())

    smallest_sizes = [min(finding.evictable_sizes[path], key=get_fraction_of_excess) for path in leaf_paths]
    return not is_within_limit(add_resources(*smallest_sizes), finding.excess)


@define_bug("YUNIKORN-3228", "a restart cancels quota enforcement", Component.CORE, since="1.8.0", fixed_in="1.9.0")
def is_cut_forgotten_by_restart(finding: Finding, state: ClusterState) -> bool:
    """Only a reload that lowers the maximum starts the delay, and a restart loads the lowered one as it is."""
    if not isinstance(finding, MaximumNotEnforced) or _has_preemption_started(finding, state):
        return False
    return any(at > finding.cut.at for at in state.replay.restart_times)


@define_bug(
    "YUNIKORN-3249",
    "a quota cut is enforced only while a pod is pending",
    Component.CORE,
    since="1.8.0",
    fixed_in="1.9.0",
)
def is_cut_unchecked_without_pending_pods(finding: Finding, state: ClusterState) -> bool:
    """Quota preemption runs in the scheduling cycle, which skips queues without pending resources."""
    if not isinstance(finding, MaximumNotEnforced) or _has_preemption_started(finding, state):
        return False
    return not finding.queue.pending_resource.get("pods")


@define_bug("YUNIKORN-3284", "a quota cut smaller than every pod is not enforced", Component.CORE, since="1.8.0")
def is_excess_smaller_than_every_pod(finding: Finding, state: ClusterState) -> bool:
    """Quota preemption takes only victims that fit within the excess."""
    if not isinstance(finding, MaximumNotEnforced):
        return False
    return all(_is_excess_below_one_pod_per_leaf(finding, {path}) for path in finding.evictable_sizes)


@define_bug(
    "YUNIKORN-3506", "a parent's CPU quota cut skips a child with a memory guarantee", Component.CORE, since="1.8.0"
)
def is_child_share_limited_to_guaranteed_types(finding: Finding, state: ClusterState) -> bool:
    """`getChildQueuesPreemptableResource` gives a child with a guarantee a share only of the guaranteed types."""
    if not isinstance(finding, MaximumNotEnforced):
        return False
    skipped_paths = _find_leaves_without_share(finding, state)
    other_paths = finding.evictable_sizes.keys() - skipped_paths
    return bool(skipped_paths) and (not other_paths or _is_excess_below_one_pod_per_leaf(finding, other_paths))


@define_bug(
    "split-excess-not-enforced",
    "a parent's quota cut is not enforced if each child's share is smaller than its pods",
    Component.CORE,
    since="1.8.0",
)
def is_share_smaller_than_every_pod(finding: Finding, state: ClusterState) -> bool:
    """A parent's excess is divided among its leaves by usage, and each takes only victims that fit within its share."""
    if not isinstance(finding, MaximumNotEnforced) or is_excess_smaller_than_every_pod(finding, state):
        return False
    paths = finding.evictable_sizes.keys() - _find_leaves_without_share(finding, state)
    return len(paths) > 1 and _is_excess_below_one_pod_per_leaf(finding, paths)


@define_bug(
    "first-maximum-not-enforced", "a queue's first maximum starts no quota preemption", Component.CORE, since="1.8.0"
)
def is_first_maximum_ignored(finding: Finding, state: ClusterState) -> bool:
    """`setPreemptionTime` starts the delay if the old maximum is greater than the new one, and none counts as zero."""
    if not isinstance(finding, MaximumNotEnforced) or _has_preemption_started(finding, state):
        return False
    return finding.cut.is_first_maximum
