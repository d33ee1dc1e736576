"""Bugs in sorting queues and nodes."""

from itertools import pairwise

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.oracles.checks.order_findings import NodeSkipped, QueueSkipped
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.policy.order import Criterion
from pytest_yunikorn.policy.queue_config import get_priority_offset, is_priority_fence
from pytest_yunikorn.record.model import Reload
from pytest_yunikorn.state.cluster_state import ClusterState


@define_bug("YUNIKORN-3677", "a foreign pod does not change its node's sort position", Component.CORE, since="1.7.0")
def is_node_order_stale_after_foreign_pod(finding: Finding, state: ClusterState) -> bool:
    """A node notifies the sorted collection of YuniKorn's own allocations only."""
    return isinstance(finding, NodeSkipped) and finding.follows_foreign_pod


@define_bug(
    "share-uses-sibling-maximum", "a queue's share is measured against a sibling's maximum", Component.CORE, race=True
)
def is_share_of_sibling_maximum(finding: Finding, state: ClusterState) -> bool:
    """`sortQueue` moves the queues and not the list of their maxima, which matters from the second comparison on."""
    if not isinstance(finding, QueueSkipped) or finding.criterion is not Criterion.SHARE:
        return False
    maxima = finding.sibling_maxima
    return len(maxima) > 2 and any(maximum != maxima[0] for maximum in maxima)


def _get_priority_settings(reload: Reload, prefixes: tuple[str, ...]) -> dict[str, tuple[int, bool]]:
    return {
        queue.path: (get_priority_offset(queue.properties), is_priority_fence(queue.properties))
        for queue in reload.root.walk()
        if queue.path.startswith(prefixes)
    }


@define_bug(
    "parent-keeps-old-priority", "a reloaded priority offset or fence does not reach the parent", Component.CORE
)
def is_parent_priority_stale_after_reload(finding: Finding, state: ClusterState) -> bool:
    """A parent caches the priority of each child, and only a change in the child's asks updates that."""
    if not isinstance(finding, QueueSkipped):
        return False
    prefixes = (f"{finding.queue}.", f"{finding.skipped_queue}.")
    submission_time = min(
        change.at
        for change in state.replay.first_changes.values()
        if change.pod.ref in (finding.ref, finding.skipped_ref)
    )
    reloads = state.replay.find_reloads(submission_time, finding.at)
    for before, after in pairwise(_get_priority_settings(reload, prefixes) for reload in reloads):
        if any(before[path] != after[path] for path in before.keys() & after.keys()):
            return True
    return False
