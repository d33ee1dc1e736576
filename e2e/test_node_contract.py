"""Node behaviour that tests rely on. These tests run unchanged on simulated nodes and on kind's real kubelets."""

import time

import pytest

from pytest_yunikorn import parse_quantities

pytestmark = pytest.mark.embedded_core


@pytest.fixture(params=["simulated", "real"])
def node(request, cluster):
    """A node with three slots, once simulated and once with a real kubelet."""
    cluster.require(real_containers=request.param == "real")
    return cluster.nodes(1, slots=3, simulated=request.param == "simulated")[0]


def test_node_has_exactly_the_requested_capacity(cluster, queue, node):
    queue.submit(size=3).wait_running()
    assert cluster.dump().core_nodes()[node.name].available.get("vcore", 0) == 0


def test_sleep_pod_succeeds_after_its_duration(queue, node):
    start_time = time.monotonic()
    queue.submit(seconds=2).wait_running().wait_phase("Succeeded")
    assert time.monotonic() - start_time >= 2


def test_grace_period_is_honoured(queue, node):
    pod = queue.submit(grace=2).wait_running()
    start_time = time.monotonic()
    pod.delete()
    assert pod.phase == "Terminating"
    pod.wait_gone()
    assert time.monotonic() - start_time >= 2


def test_resize_is_acknowledged_or_found_infeasible(cluster, queue, node):
    cluster.require(yunikorn="1.7.0", kubernetes="1.33")
    pod = queue.submit(size=1).wait_running()

    def get_status_resources():
        status = pod.state.status.container_statuses[0]
        return parse_quantities(status.allocated_resources), parse_quantities(status.resources.requests)

    pod.resize(2)
    cluster.wait_equal("the container status resources", get_status_resources, ({"vcore": 200}, {"vcore": 200}))
    pod.resize(10_000)
    pod.wait("to have its resize marked Infeasible", lambda: pod.state.status.resize_infeasible)
    assert get_status_resources() == ({"vcore": 200}, {"vcore": 200})
