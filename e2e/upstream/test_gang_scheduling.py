"""Upstream's suite gang_scheduling."""

import json
from collections import Counter

import pytest

from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES
from e2e.upstream.marks import Suite
from e2e.well_known_keys import TASK_GROUP_NAME
from pytest_yunikorn import TaskGroup, drop_zeros

spec = Suite("gang_scheduling")
pytestmark = pytest.mark.embedded_core
SMALL_REQUESTS = {"cpu": "50m", "memory": "20M"}
PARTLY_BLOCKED_GROUPS = [TaskGroup("a", 3, SMALL_REQUESTS), TaskGroup("b", 1, SMALL_REQUESTS, blocked=True)]


def submit_members_as_job(queue, gang, group, count):
    """Create `count` members of the task group `group` through a Job, and return the pods."""
    annotations = {TASK_GROUP_NAME: group}
    job = queue.submit_workload(
        "Job", replicas=count, app="gang", size=gang.groups[group].size, annotations=annotations
    )
    return job.wait_pods(count)


def assert_nothing_allocated(cluster, queue, app_id):
    """Wait until the application `app_id` has no allocation on any node, and `queue` has no usage."""

    def get_usage():
        dump = cluster.dump()
        uids_on_nodes = []
        for node in dump.core_nodes().values():
            uids_on_nodes += [allocation.uid for allocation in node.allocations if allocation.application_id == app_id]
        state = dump.queue_tree()[queue.path]
        return (
            dump.app(app_id).allocations,
            uids_on_nodes,
            drop_zeros(state.allocated_resource),
            drop_zeros(state.abs_used_capacity),
        )

    cluster.wait_equal("the usage of the application, the nodes and the queue", get_usage, ([], [], {}, {}))


@spec("Verify_Annotation_TaskGroup_Def")
def test_members_replace_the_placeholders(cluster, queue):
    cluster.nodes(1)
    gang = queue.submit_gang(task_groups=[TaskGroup("a", 5, SMALL_REQUESTS)], with_members=False)
    gang.wait_placeholders(running=5)
    gang.wait_state("Running")
    assert gang.placeholder_counts() == {"a": (5, 0, 0)}
    submit_members_as_job(queue, gang, "a", 5).wait_running()
    gang.wait_placeholders()
    assert gang.placeholder_counts() == {"a": (5, 5, 0)}


@spec("Verify_Multiple_TaskGroups_Nodes")
def test_members_are_bound_to_their_placeholders_nodes(cluster, queue):
    cluster.nodes(2, slots=5)
    member_counts = {"a": 3, "b": 5, "c": 7}
    gang = queue.submit_gang(
        task_groups=[TaskGroup(name, count, SMALL_REQUESTS) for name, count in member_counts.items()],
        with_members=False,
    )
    placeholder_counts = Counter((pod.state.task_group, pod.node) for pod in gang.wait_placeholders(running=15))
    assert len({node for _, node in placeholder_counts}) == 2
    members = []
    for name, count in member_counts.items():
        members.extend(submit_members_as_job(queue, gang, name, count))
    assert Counter((pod.state.task_group, pod.wait_running().node) for pod in members) == placeholder_counts
    gang.wait_placeholders()


@spec("Verify_TG_with_More_Than_minMembers")
def test_surplus_members_are_ordinary_pods(cluster, queue):
    cluster.nodes(1)
    gang = queue.submit_gang(task_groups=[TaskGroup("a", 3, SMALL_REQUESTS)], with_members=False)
    members = submit_members_as_job(queue, gang, "a", 6).wait_running()
    gang.wait_placeholders()
    assert gang.placeholder_counts() == {"a": (3, 3, 0)}
    assert sorted(pod.allocation().placeholder_used for pod in members) == [False] * 3 + [True] * 3


@spec("Verify_Default_GS_Style")
def test_default_style_is_soft(cluster, queue):
    cluster.nodes(1)
    gang = queue.submit_gang(task_groups=PARTLY_BLOCKED_GROUPS, style=None, timeout=3, with_members=False)
    pods = queue.submit_app("gang", 2)
    node_name = cluster.wait("a real pod to be bound", lambda: gang.originator.node or pods[0].node or pods[1].node)
    assert "Resuming" in gang.application().states, f"bound to {node_name} before the timeout"
    for pod in gang.originator, *pods:
        assert not pod.wait_running().allocation().placeholder_used
    assert gang.application().states == ["Accepted", "Resuming", "Accepted", "Running"]
    assert gang.placeholder_counts() == {"a": (3, 0, 3), "b": (1, 0, 1)}


@spec("Verify_Hard_GS_Failed_State")
def test_hard_gang_fails_at_its_timeout(cluster, queue):
    cluster.nodes(1)
    groups = [TaskGroup("a", 3, SMALL_REQUESTS, blocked=True), TaskGroup("b", 3, SMALL_REQUESTS)]
    gang = queue.submit_gang(task_groups=groups, style="Hard", timeout=3, with_members=False)
    assert gang.wait_state("Failed").states == ["Accepted", "Failing", "Failed"]
    assert gang.placeholder_counts() == {"a": (3, 0, 3), "b": (3, 0, 3)}
    assert gang.originator.wait_phase("Failed").state.status.reason == "ResourceReservationTimeout"

    def list_completed_application_ids():
        return [app["applicationID"] for app in cluster.rest.get("partition", "default", "applications", "completed")]

    cluster.wait(
        "it to be listed as completed",
        lambda: gang.app_id in list_completed_application_ids(),
        list_completed_application_ids,
    )


@spec("Verify_GangApp_FIFO_Order")
def test_gang_is_scheduled_before_a_later_application(cluster):
    cluster.nodes(1)
    queue = cluster.namespace_queue({"yunikorn.apache.org/namespace.quota": json.dumps({"cpu": "300m"})})
    first_pod = queue.submit("first").wait_running()
    gang = queue.submit_gang(members=3, size=0)
    gang.wait_placeholders(running=2, pending=1)
    # Submission times are whole seconds, so a pod of the same second would tie with the gang.
    cluster.next_second()
    later_pod = queue.submit("later").wait_pending("Not enough queue quota")
    first_pod.delete()
    gang.wait_running()
    assert gang.placeholder_counts() == {"w": (3, 3, 0)}
    assert (first_pod.application().state, later_pod.application().state, later_pod.node) == (
        "Completing",
        "Accepted",
        "",
    )


@spec("Verify_Deleted_Placeholders")
def test_deleted_placeholders_are_released(cluster):
    cluster.nodes(1)
    queue = cluster.queue(max={"cpu": "1"})
    gang = queue.submit_gang(task_groups=PARTLY_BLOCKED_GROUPS, with_members=False)
    gang.wait_placeholders(running=3, pending=1)
    assert queue.state().abs_used_capacity["vcore"] == 15
    for placeholder in gang.placeholders("a"):
        placeholder.delete(grace=0)
    assert_nothing_allocated(cluster, queue, gang.app_id)


@pytest.mark.parametrize(
    "owner",
    [
        spec.case("Verify_Completed_Job_Placeholders_Cleanup", "Job", id="job"),
        spec.case("Verify_OriginatorDeletion_Trigger_Placeholders_Cleanup", None, id="bare"),
        spec.case("Verify_OriginatorDeletionWithOwnerreference_Trigger_Placeholders_Cleanup", "ConfigMap", id="owned"),
    ],
)
def test_placeholders_are_deleted_with_their_originator(cluster, queue, owner):
    cluster.nodes(1)
    annotations = queue.build_gang_annotations(
        [TaskGroup("a", 3, SMALL_REQUESTS, blocked=True), TaskGroup("b", 3, SMALL_REQUESTS)], "Soft", 600
    )
    if owner == "Job":
        originator = queue.submit_workload("Job", "gang", annotations=annotations)
    else:
        manifest = queue.manifest("gang", annotations=annotations)
        if owner:
            owner_object = cluster.create(
                {"apiVersion": "v1", "kind": owner, "metadata": {"name": "owner", "namespace": cluster.namespace}}
            )
            manifest["metadata"]["ownerReferences"] = [
                {"apiVersion": "v1", "kind": owner, "name": "owner", "uid": owner_object["metadata"]["uid"]}
            ]
        originator = queue.create(manifest)

    def get_placeholder_phases():
        return sorted(pod.phase for pod in cluster.pods() if pod.state.placeholder)

    cluster.wait_equal("the placeholders", get_placeholder_phases, ["Pending"] * 3 + ["Running"] * 3)
    originator.delete()
    cluster.wait_equal("the placeholders", get_placeholder_phases, [])
    assert_nothing_allocated(cluster, queue, f"gang-{cluster.id}")
    cluster.wait_equal("the application", lambda: cluster.dump().app(f"gang-{cluster.id}").state, "Completing")


@spec("Verify_HugePage")
def test_gang_with_huge_pages(cluster, queue):
    cluster.nodes(1, {"cpu": "1", "hugepages-2Mi": "1Gi"})
    gang = queue.submit_gang(
        task_groups=[TaskGroup("a", 3, SMALL_REQUESTS | {"hugepages-2Mi": "100Mi"})]
    ).wait_running()
    assert gang.placeholder_counts() == {"a": (3, 3, 0)}
    assert gang.application().used_resource["hugepages-2Mi"] == 300 * 2**20


@spec("Verify_Gang_App_Originator_Pod_Does_Not_Change_After_Restart")
@RESTART_RESETS_SUBMISSION_TIMES
def test_originator_survives_a_restart(cluster, queue, faults):
    cluster.nodes(1)
    gang = queue.submit_gang(
        task_groups=[TaskGroup("a", 5, SMALL_REQUESTS)], timeout=600, with_members=False
    ).wait_running()
    # Each value is (originator, placeholder).
    expected_flags = {gang.originator.uid: (True, False)}
    for pod in gang.wait_placeholders(running=5):
        expected_flags[pod.uid] = (False, True)

    def get_allocation_flags():
        return {
            allocation.uid: (allocation.originator, allocation.placeholder)
            for allocation in gang.wait_state("Running").allocations
        }

    assert get_allocation_flags() == expected_flags
    faults.restart_scheduler()
    cluster.wait_equal("the originator and placeholder flags", get_allocation_flags, expected_flags)
