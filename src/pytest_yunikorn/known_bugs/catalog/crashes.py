"""Bugs that crash or deadlock the scheduler."""

from pytest_yunikorn.known_bugs.bug import Component, Consequence, define_bug
from pytest_yunikorn.known_bugs.causes import get_nil_panic_functions
from pytest_yunikorn.known_bugs.consequences import SAME_POD_MISPLACED, SCHEDULER_EXITED, USAGE_LEAKED
from pytest_yunikorn.oracles.checks.alive import SchedulerFailed
from pytest_yunikorn.oracles.checks.placement import AllocationWithoutApplication
from pytest_yunikorn.oracles.checks.progress import SchedulablePodPending
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.events import WatchHeld
from pytest_yunikorn.state.cluster_state import ClusterState


@define_bug(
    "YUNIKORN-3036",
    "a crash when an application ends with a placeholder",
    Component.CORE,
    consequences=[SCHEDULER_EXITED],
    fixed_in="1.6.2",
    race=True,
)
def is_queue_read_after_application_end(finding: Finding, state: ClusterState) -> bool:
    """`removeAllocation` reads the application's queue after the removal has ended the application and unset it."""
    return {"GetQueuePath", "removeAllocation"} <= set(get_nil_panic_functions(finding))


def _find_task_group_members(cause: Finding, state: ClusterState) -> list[str]:
    """Return the members of a leaked placeholder's task group. `canReplace` still counts that placeholder."""
    if not isinstance(cause, AllocationWithoutApplication):
        return []
    placeholder = cause.allocation
    return [
        pod.ref
        for pod in state.pods_by_app[placeholder.application_id]
        if pod.task_group == placeholder.task_group_name and not pod.placeholder
    ]


MEMBERS_PENDING = Consequence(lambda finding: isinstance(finding, SchedulablePodPending), _find_task_group_members)


@define_bug(
    "YUNIKORN-3379",
    "a replacement that loses its member's node crashes or leaks",
    Component.CORE,
    consequences=[SCHEDULER_EXITED, SAME_POD_MISPLACED, USAGE_LEAKED, MEMBERS_PENDING],
)
def is_replacement_missing_at_release(finding: Finding, state: ClusterState) -> bool:
    """The removal of its node clears a placeholder's replacement, which `removeAllocation` then needs."""
    if isinstance(finding, AllocationWithoutApplication) and finding.allocation.placeholder:
        # Before 1.7 it skips the placeholder instead of crashing.
        was_reversed = finding.allocation.application_id in state.log.apps_with_reversed_replacement
        return finding.pod.is_deleted and was_reversed and state.is_older_than("1.7.0")
    functions = get_nil_panic_functions(finding)
    if "removeAllocation" not in functions or "GetQueuePath" in functions:
        return False
    return bool(state.log.apps_with_reversed_replacement)


@define_bug(
    "user-tracker-crash",
    "a crash when a user's last pod ends while others are pending",
    Component.CORE,
    consequences=[SCHEDULER_EXITED],
    race=True,
)
def is_user_tracker_removed_concurrently(finding: Finding, state: ClusterState) -> bool:
    """`ensureGroupTrackerForApp` looks the user's tracker up a second time, after a release may have removed it."""
    return "hasGroupForApp" in get_nil_panic_functions(finding)


@define_bug(
    "cleaner-crashes-on-new-queue",
    "a crash when a dynamic queue is removed as it is created",
    Component.CORE,
    consequences=[SCHEDULER_EXITED],
    race=True,
)
def is_queue_removed_before_its_initialization(finding: Finding, state: ClusterState) -> bool:
    """A dynamic queue is added to its parent before `queueEvents` is set, and the cleaner may remove it in between."""
    return get_nil_panic_functions(finding)[:3] == ("SendRemoveQueueEvent", "RemoveQueue", "cleanQueues")


@define_bug("YUNIKORN-3421", "a deadlock when a pod ends as it is forwarded or allocated", Component.SHIM, race=True)
def is_task_state_machine_deadlocked(finding: Finding, state: ClusterState) -> bool:
    """A task's state machine holds its read lock while `releaseAllocation` takes it again, behind a waiting writer."""
    if not isinstance(finding, SchedulerFailed):
        return False
    return any({"releaseAllocation", "beforeTaskCompleted"} <= set(stack) for stack in finding.failure.blocked_stacks)


@define_bug(
    "missed-config-map-deletion-crashes",
    "a crash when the watch misses the deletion of a config map",
    Component.SHIM,
    consequences=[SCHEDULER_EXITED],
)
def is_config_map_tombstone_not_unwrapped(finding: Finding, state: ClusterState) -> bool:
    """`deleteConfigMaps` converts the informer's tombstone instead of the object in it, which gives nil."""
    if "deleteConfigMaps" not in get_nil_panic_functions(finding):
        return False
    return any(event.resource == "configmaps" for event in state.history.find_events(WatchHeld))
