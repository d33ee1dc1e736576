"""Upgrades from --yunikorn-previous to --yunikorn, and rollbacks, with work in progress."""

import pytest

from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES

pytestmark = RESTART_RESETS_SUBMISSION_TIMES


@pytest.fixture(params=["upgrade", "rollback"])
def target_build(request, cluster, faults):
    """Run the build that the test starts on, and return the one that it changes to."""
    settings = cluster.context.backend.settings
    if not settings.yunikorn_previous:
        pytest.skip("it needs a second build: give --yunikorn-previous")
    if request.param == "rollback":
        return settings.yunikorn_previous
    faults.restart_scheduler(to=settings.yunikorn_previous)
    return settings.yunikorn


@pytest.mark.known_bug("restart-recreates-placeholders", violates="RESTART", on="pod/tg-*")
def test_running_gang_keeps_its_allocations(target_build, cluster, queue, faults):
    cluster.nodes(2, simulated=True)
    gang = queue.submit_gang(members=3).wait_running()
    gang.wait_placeholders()
    pods = cluster.pods()
    faults.restart_scheduler(to=target_build)
    assert len(pods) == 4
    for pod in pods:
        assert cluster.wait("its allocation", pod.allocation).node_id == pod.node
    gang.wait_state("Running")
    cluster.settle()
    assert {pod.uid for pod in cluster.pods()} == {pod.uid for pod in pods}


def test_members_replace_the_other_builds_placeholders(target_build, cluster, queue, faults):
    cluster.nodes(2, simulated=True)
    gang = queue.submit_gang(members=3, with_members=False)
    placeholder_uids = {pod.uid for pod in gang.wait_placeholders(running=3)}
    faults.restart_scheduler(to=target_build)
    cluster.wait_equal("the recovered placeholders", lambda: list(gang.placeholder_counts().values()), [(3, 0, 0)])
    assert {pod.uid for pod in gang.placeholders()} == placeholder_uids
    gang.submit_members().wait_running()
    gang.wait_placeholders()


def test_pending_pod_stays_pending_until_a_node_fits(target_build, cluster, queue, faults):
    cluster.nodes(1, slots=2, simulated=True)
    queue.submit("running", app="app").wait_running()
    pending_pod = queue.submit("pending", app="app", size=3).wait_asking()
    faults.restart_scheduler(to=target_build)
    pending_pod.wait_asking()
    cluster.settle()
    (large_node,) = cluster.nodes(1, slots=3, simulated=True)
    assert pending_pod.wait_running().node == large_node.name


@pytest.mark.known_bug("released-victim-stays-preempting", violates="O6c", on="queue/*", incidental=True)
def test_preemption_in_flight_completes(target_build, cluster, faults):
    cluster.nodes(1, slots=4, simulated=True)
    victim_queue, preemptor_queue = cluster.queues({"victims": {}, "preemptors": {"guaranteed": 2}})
    # The grace period keeps the victim Terminating until the test deletes it.
    candidates = victim_queue.submit_app(pods=4, grace=600).wait_running()
    preemptor = preemptor_queue.submit("preemptor")
    (victim,) = cluster.wait("a victim", lambda: candidates.in_phase("Terminating"))
    faults.restart_scheduler(to=target_build)
    assert not preemptor.node
    victim.delete(grace=0)
    preemptor.wait_running()
    # The new process does not know that the Terminating pod was a victim, so it may select one more.
    assert len(candidates.in_phase("Running")) in (2, 3)
