"""Faults between the scheduler and the API server. These run on the local cluster only."""

import pytest

from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES

pytestmark = pytest.mark.embedded_core


def test_throttled_bind_is_retried(cluster, queue, proxy):
    cluster.nodes(1)
    with proxy.throttle("bind", times=1):
        pod = queue.submit()
    pod.wait_running()


@pytest.mark.known_bug("YUNIKORN-2884", violates="PROGRESS", on="faulted")
def test_bind_is_retried_after_a_conflict(cluster, queue, proxy):
    cluster.nodes(1)
    with proxy.conflict("bind", times=1):
        pod = queue.submit()
    pod.wait_running()


@pytest.mark.parametrize("carried_out", [False, True])
@RESTART_RESETS_SUBMISSION_TIMES
def test_pod_runs_once_when_the_scheduler_is_killed_during_its_bind(cluster, queue, proxy, carried_out):
    cluster.nodes(1)
    with proxy.kill_at("bind", carried_out=carried_out):
        pod = queue.submit()
    cluster.wait("its allocation", pod.allocation)
    pod.wait_running()
    event_types = [type(event).__name__ for event in cluster.context.recorder.get_events()]
    assert event_types[-2:] == ["CallFaulted", "SchedulerRestarted"]


@pytest.mark.parametrize("watch_action", ["resume", "drop", "relist"])
def test_scheduler_converges_after_a_stalled_watch(cluster, queue, proxy, watch_action):
    cluster.nodes(1, slots=1)
    old_pod = queue.submit("old").wait_running()
    with proxy.hold_watch("pods", watch_action):
        old_pod.delete()
        new_pod = queue.submit("new")
        cluster.hold(
            "the scheduler to receive neither pod event", lambda: old_pod.allocation() and not new_pod.ask(), 0.3
        )
    new_pod.wait_running()
