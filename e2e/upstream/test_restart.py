"""Upstream's suites recovery_and_restart and restart_changed_config."""

import pytest

from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES
from e2e.upstream.marks import Suite
from pytest_yunikorn import TaskGroup

spec = Suite("recovery_and_restart")
pytestmark = [RESTART_RESETS_SUBMISSION_TIMES, pytest.mark.embedded_core]


@spec("Verify_Pod_Alloc_Props")
def test_allocations_are_recovered(cluster, queue, faults):
    cluster.nodes(1)
    pods = [queue.submit(size={"cpu": "100m", "memory": "50M"}).wait_running() for _ in range(2)]
    faults.restart_scheduler()
    for pod in [*pods, queue.submit(size={"cpu": "100m", "memory": "50M"}).wait_running()]:
        allocation = cluster.wait("its allocation", pod.allocation)
        assert (allocation.node_id, allocation.application_id) == (pod.node, pod.state.app_id)
        assert allocation.resource == {"vcore": 100, "memory": 50_000_000, "pods": 1}
        assert pod.application().state == "Running"


@spec("Verify_SleepJobs_Restart_YK")
def test_jobs_in_flight_run_after_a_restart(cluster, queue, faults):
    cluster.nodes(1)
    jobs = [queue.submit_workload("Job", replicas=3) for _ in range(2)]
    faults.restart_scheduler()
    for job in jobs:
        job.wait_phases(Running=3)


@spec("Verify_GangScheduling_TwoGangs_Restart_YK")
def test_partly_allocated_gang_times_out_after_a_restart(cluster, queue, faults):
    (node,) = cluster.nodes(1)
    groups = [TaskGroup("a", 3), TaskGroup("b", 4, blocked=True)]
    # The timeout must outlast the restart, which on kind replaces a real container.
    gang = queue.submit_gang(task_groups=groups, style="Soft", timeout=8 if node.simulated else 20, with_members=False)
    members = gang.submit_members("a", seconds=1)
    original_uids = {pod.uid for pod in gang.wait_placeholders(running=3, pending=4)}
    faults.restart_scheduler()
    cluster.wait_equal("the recovered placeholders", gang.placeholder_counts, {"a": (3, 0, 0), "b": (4, 0, 0)})
    assert {pod.uid for pod in gang.placeholders()} == original_uids
    assert [pod.node for pod in members] == [""] * 3
    queue.submit("plain").wait_running()
    members.wait_phase("Succeeded")
    gang.wait_placeholders()


@spec("Verify_GangScheduling_PendingPlaceholders_Restart_YK")
@pytest.mark.known_bug("YUNIKORN-2978", violates=["O6a", "ALIVE"], on=["pod/*", "scheduler"], incidental=True)
def test_pending_placeholders_are_allocated_after_a_restart(cluster, queue, faults):
    _, tainted_node = cluster.nodes(2, slots=3)
    tainted_node.taint()
    gang = queue.submit_gang(members=5, style="Soft", timeout=900, size=0)
    gang.wait_placeholders(running=3, pending=2)
    faults.restart_scheduler()
    tainted_node.untaint()
    gang.wait_running()
    assert gang.placeholder_counts() == {"w": (5, 5, 0)}


@pytest.mark.upstream("restart_changed_config", "Pod_Restored_In_Recovery_Queue")
def test_pod_of_a_removed_queue_is_recovered_in_the_recovery_queue(cluster, faults):
    cluster.nodes(1)
    retained_queue = cluster.namespace_queue()
    removed_queue = cluster.namespace_queue()
    pods = [queue.submit().wait_running() for queue in (retained_queue, removed_queue)]

    def get_queue_paths():
        applications = [pod.application() for pod in pods]
        return [application.queue_name if application else None for application in applications]

    cluster.configure(
        placementrules=[{"name": "tag", "value": "namespace", "create": False}],
        queues=[{"name": "root", "submitacl": "*", "queues": [{"name": retained_queue.namespace}]}],
    )
    assert get_queue_paths() == [retained_queue.path, removed_queue.path]
    faults.restart_scheduler()
    cluster.wait_equal("the pods' queues", get_queue_paths, [retained_queue.path, "root.@recovery@"])
