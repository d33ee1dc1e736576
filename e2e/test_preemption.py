"""Preemption between queues: known bugs, each with a similar case that passes."""

import pytest

pytestmark = [pytest.mark.embedded_core, pytest.mark.exclusive, pytest.mark.strict("VICTIM", "THRIFT")]


def create_priority_queues(cluster, **parent_options):
    """Return the queues low, mid and high, which differ only in their priority offset."""
    return cluster.queues(
        {
            "": parent_options,
            "low": {"guaranteed": 1, "priority": -100},
            "mid": {"guaranteed": 1, "priority": 0},
            "high": {"guaranteed": 1, "priority": 100},
        }
    )


def assert_one_evicted(cluster, victims):
    cluster.settle()
    assert sorted(pod.phase for pod in victims) == ["Gone"] + ["Running"] * (len(victims) - 1)


@pytest.mark.upstream("preemption", "Verify_preemption_on_priority_queue")
def test_priority_queue_evicts_exactly_one_pod(cluster):
    """The deterministic form of upstream's spec: the parent's maximum prevents the low pod from reserving the node."""
    cluster.nodes(1, slots=3)
    low_queue, mid_queue, high_queue = create_priority_queues(cluster, max=3)
    running_pods = mid_queue.submit_app("mid", 3).wait_running()
    low_pod = low_queue.submit("low").wait_pending("Not enough queue quota")
    high_queue.submit("high").wait_running()
    assert_one_evicted(cluster, running_pods)
    assert low_pod.phase == "Pending"


@pytest.mark.known_bug("YUNIKORN-2808", violates="GUARANTEE", on="pod/high")
def test_low_priority_reservation_does_not_block_preemption(cluster):
    """Forces the race that makes the spec flaky: the low pod reserves the only node before the high pod exists."""
    (node,) = cluster.nodes(1, slots=3)
    (cordoned_node,) = cluster.nodes(1, slots=8)
    cordoned_node.cordon()  # It only gives the root queue headroom, without which nothing reserves.
    low_queue, mid_queue, high_queue = create_priority_queues(cluster)
    running_pods = mid_queue.submit_app("mid", 3).wait_running()
    low_pod = low_queue.submit("low")
    cluster.wait("the node to be reserved", lambda: cluster.dump().core_nodes()[node.name].is_reserved)
    high_queue.submit("high").wait_running()
    assert_one_evicted(cluster, running_pods)
    assert low_pod.phase == "Pending"


def test_sibling_preempts_under_a_parent_that_is_over_its_guarantee(cluster):
    """YUNIKORN-2769, fixed before 1.6.0."""
    cluster.nodes(1, slots=16)
    _, preemptor_queue, victim_queue = cluster.queues(
        {"p": {"guaranteed": 2, "max": 4}, "p.a": {"guaranteed": 2}, "p.b": {}}
    )
    running_pods = victim_queue.submit_app("b", 4).wait_running()
    preemptor_queue.submit("preemptor").wait_running()
    assert_one_evicted(cluster, running_pods)


def assert_worker_is_preempted_before_originator(cluster, **worker_options):
    driver_node, worker_node = cluster.nodes(2, slots=2)
    preemptor_queue, victim_queue = cluster.queues({"a": {"guaranteed": 2}, "b": {}})
    driver = victim_queue.submit("driver", app="job", size=2, node=driver_node).wait_running()
    worker = victim_queue.submit("worker", app="job", size=2, node=worker_node, **worker_options).wait_running()
    assert (driver.allocation().originator, worker.allocation().originator) == (True, False)
    preemptor_queue.submit("preemptor", size=2).wait_running()
    cluster.settle()
    assert (driver.phase, worker.phase) == ("Running", "Gone")


@pytest.mark.known_bug("YUNIKORN-3452", violates="VICTIM", on="pod/driver")
def test_originator_is_protected_over_an_opted_out_pod(cluster):
    assert_worker_is_preempted_before_originator(cluster, allow_preemption=False)


def test_originator_is_protected_over_an_ordinary_pod(cluster):
    assert_worker_is_preempted_before_originator(cluster)
