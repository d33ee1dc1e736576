"""Bugs in applying a changed queue configuration."""

from pytest_yunikorn.known_bugs.bug import Component, Consequence, define_bug
from pytest_yunikorn.known_bugs.causes import is_field_mismatch
from pytest_yunikorn.known_bugs.consequences import find_accounting_objects, get_own_objects
from pytest_yunikorn.oracles.checks.queues import ApplicationNotInLeaf
from pytest_yunikorn.oracles.findings import FieldMismatch, Finding
from pytest_yunikorn.policy.queue_config import QUOTA_DELAY_PROPERTIES
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import get_queue_ancestry

# The cleaner reports the removal of a queue within this many seconds of finding it empty.
MAX_REMOVAL_SECONDS = 1
# The properties from which the core derives each field of a queue.
PROPERTIES_BY_FIELD = {
    "preemptionEnabled": ["preemption.policy"],
    "isPreemptionFence": ["preemption.policy"],
    "isPriorityFence": ["priority.policy"],
    "priorityOffset": ["priority.offset"],
    "preemptionDelay": ["preemption.delay"],
    "sortingPolicy": ["application.sort.policy"],
    "quotaPreemptionDelay": QUOTA_DELAY_PROPERTIES,
}
DERIVED_FIELDS_WRONG = Consequence(
    lambda finding: finding.oracle in ("RELOAD", "RESTART") and finding.compared_field in PROPERTIES_BY_FIELD,
    get_own_objects,
)


@define_bug("YUNIKORN-3245", "a property that a reload removes stays in force", Component.CORE, since="1.7.0")
def is_removed_property_in_force(finding: Finding, state: ClusterState) -> bool:
    """`UpdateQueueProperties` sets a queue's fields from the properties that are present, and resets none."""
    if not isinstance(finding, FieldMismatch) or not DERIVED_FIELDS_WRONG.matches(finding):
        return False
    if state.record.history is None:
        return True
    keys = PROPERTIES_BY_FIELD[finding.field]
    for path in get_queue_ancestry(finding.ref.removeprefix("queue/")):
        was_set = False
        for reload in state.history.reloads:
            queue = reload.config.partition.get_queues_by_path().get(path)
            is_set = queue is not None and any(key in queue.properties for key in keys)
            if was_set and not is_set:
                return True
            was_set = is_set
    return False


@define_bug(
    "YUNIKORN-3285",
    "a reload strips inherited properties",
    Component.CORE,
    consequences=[DERIVED_FIELDS_WRONG],
    fixed_in="1.9.0",
)
def is_inherited_property_stripped(finding: Finding, state: ClusterState) -> bool:
    """A reload gives an existing queue its own configured properties only."""
    if not isinstance(finding, FieldMismatch) or not is_field_mismatch(finding, "RELOAD", "properties"):
        return False
    path = finding.ref.removeprefix("queue/")
    return state.queues[path].properties == state.dump.config.partition.get_queues_by_path()[path].properties


def _was_reloaded_since_submission(finding: ApplicationNotInLeaf, state: ClusterState) -> bool:
    history = state.record.history
    return history is None or any(
        reload.active_at > finding.app.submission_time / 1e9 for reload in history.reloads[1:]
    )


@define_bug("leaf-turned-parent", "pods stay pending in a leaf that a reload makes a parent", Component.CORE)
def is_leaf_with_applications_made_parent(finding: Finding, state: ClusterState) -> bool:
    """A reload may give children to a leaf that has applications, and only leaves are scheduled."""
    return (
        isinstance(finding, ApplicationNotInLeaf)
        and finding.problem == "parent"
        and _was_reloaded_since_submission(finding, state)
    )


@define_bug("parent-turned-leaf", "pods stay pending under a parent that a reload makes a leaf", Component.CORE)
def is_parent_with_children_made_leaf(finding: Finding, state: ClusterState) -> bool:
    """A reload may make a leaf of a parent that still has children, and the scheduler does not look below a leaf."""
    if not isinstance(finding, ApplicationNotInLeaf) or finding.problem != "under-leaf":
        return False
    if state.record.history is None:
        return True
    leaf = state.find_leaf_ancestor(finding.app.queue_name)
    return any(
        queue.path == leaf and not queue.is_leaf for reload in state.history.reloads for queue in reload.root.walk()
    )


@define_bug(
    "cleaner-removes-new-queue",
    "a new dynamic queue is removed from under its application",
    Component.CORE,
    consequences=[
        Consequence(lambda finding: is_field_mismatch(finding, "O6c", "pendingResource"), find_accounting_objects)
    ],
    race=True,
)
def is_new_queue_removed_by_cleaner(finding: Finding, state: ClusterState) -> bool:
    """Every 10 s `cleanQueues` removes empty dynamic queues, and a new one is empty until it has its application."""
    if not isinstance(finding, ApplicationNotInLeaf) or finding.problem != "missing" or finding.app.allocations:
        return False
    if finding.app.queue_name in state.dump.config.partition.get_queues_by_path():
        return False
    return state.record.history is None or not _was_queue_removed_late(finding.app, state)


def _was_queue_removed_late(app: Application, state: ClusterState) -> bool:
    """Return whether the core removed the queue of `app` while it had long had the application's asks."""
    events = state.history.core_events
    ask_times = [
        event.at for event in events if event.object_id == app.id and event.detail == ChangeDetail.APPLICATION_REQUEST
    ]
    removal_times = [
        event.at
        for event in events
        if event.object_id == app.queue_name
        and (event.change_type, event.detail) == (ChangeType.REMOVE, ChangeDetail.QUEUE_DYNAMIC)
    ]
    if not ask_times or not removal_times:
        return False
    return min(removal_times) > max(ask_times) + MAX_REMOVAL_SECONDS
