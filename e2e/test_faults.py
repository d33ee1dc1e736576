"""Failed and slow API calls, and node flaps. Faults on gang pods are in test_gang_chaos.py."""

import time

import pytest

from pytest_yunikorn import named

pytestmark = pytest.mark.embedded_core


@pytest.mark.known_bug("YUNIKORN-2884", violates="PROGRESS", on="faulted")
def test_failed_bind_is_repeated(cluster, queue, faults):
    cluster.nodes(1, slots=4)
    with faults.deny_bind(times=1):
        pod = queue.submit()
    pod.wait_running()


def test_slow_bind_only_delays_its_pod(cluster, queue, faults):
    cluster.nodes(1, slots=4)
    start_time = time.monotonic()
    with faults.delay_bind(1, named("slow"), times=1) as fault:
        queue.submit("fast").wait_bound()
        queue.submit("slow").wait_bound()
    assert time.monotonic() - start_time >= 1
    assert [pod.name for pod in fault.hit] == ["slow"]


def set_up_preemption(cluster):
    """Fill a node with two preemptable pods, and return a queue that is guaranteed one slot."""
    cluster.nodes(1, slots=2)
    preemptor_queue, victim_queue = cluster.queues({"a": {"guaranteed": 1}, "b": {}})
    victim_queue.submit_app("victim", 2).wait_running()
    return preemptor_queue


@pytest.mark.known_bug("YUNIKORN-3382", violates="RELEASE", on="faulted")
def test_failed_victim_delete_is_retried(cluster, faults):
    preemptor_queue = set_up_preemption(cluster)
    with faults.deny_delete(times=1):
        preemptor = preemptor_queue.submit("preemptor")
    preemptor.wait_running()


def test_slow_victim_delete_only_delays_the_preemptor(cluster, faults):
    preemptor_queue = set_up_preemption(cluster)
    with faults.delay_delete(1, times=1):
        preemptor = preemptor_queue.submit("preemptor")
    preemptor.wait_running()
    assert sorted(pod.phase for pod in cluster.pods()) == ["Running", "Running"]


def test_soft_gang_runs_although_a_placeholder_cannot_be_created(cluster, queue, faults):
    cluster.nodes(1, slots=4)
    with faults.deny_create(times=1):
        gang = queue.submit_gang(style="Soft")
    gang.wait_running().wait_placeholders()


@pytest.mark.parametrize(
    "flap_method",
    [
        pytest.param("delete", marks=pytest.mark.known_bug("YUNIKORN-3375", violates="O6a", on="faulted")),
        "cordon",
        "taint",
    ],
)
def test_running_pods_stay_allocated_after_a_node_flap(cluster, queue, faults, flap_method):
    (node,) = cluster.nodes(1, slots=4)
    running_pods = queue.submit_app("running", 2).wait_running()
    with faults.node_flap(node, flap_method):
        late_pod = queue.submit("late").wait_asking()
    late_pod.wait_running()
    cluster.wait("the running pods to be allocated", lambda: all(pod.allocation() for pod in running_pods))
