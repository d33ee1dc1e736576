"""Upstream's suite pod_resource_scaling."""

import pytest

from e2e.upstream.marks import Suite
from pytest_yunikorn import ApiError, parse_quantities, parse_version

spec = Suite("pod_resource_scaling")


@pytest.fixture(autouse=True)
def node(cluster):
    """Add one node, and skip the test on versions without in-place resize."""
    cluster.require(yunikorn="1.7.0", kubernetes="1.33")
    cluster.nodes(1)


def build_requests(cpu, memory):
    return {"cpu": cpu, "memory": memory}


@pytest.mark.parametrize(
    "sizes",
    [
        spec.case(
            "Pod resources(cpu/memory) resize up",
            [build_requests("100m", "100M"), build_requests("200m", "100Mi"), build_requests("200m", "200Mi")],
            id="up",
        ),
        spec.case(
            "Pod resources(cpu/memory) resize down",
            [build_requests("200m", "200M"), build_requests("100m", "200Mi"), build_requests("100m", "100Mi")],
            id="down",
        ),
    ],
)
@pytest.mark.embedded_core
def test_allocation_is_updated_after_a_resize(cluster, queue, sizes):
    pod = queue.submit(size=sizes[0]).wait_running()
    start_time = pod.state.status.start_time
    for requests in sizes[1:]:
        pod.resize(requests)
        cluster.wait_equal(
            "the container status requests",
            lambda: parse_quantities(pod.state.status.container_statuses[0].resources.requests),
            parse_quantities(requests),
        )
        cluster.wait_equal(
            "the allocation's resources", lambda: pod.allocation().resource, parse_quantities(requests) | {"pods": 1}
        )
    assert (pod.state.status.start_time, pod.state.status.container_statuses[0].restart_count) == (start_time, 0)


@spec("Pod resources(cpu/memory) resize to excessive values should fail")
def test_infeasible_resize_does_not_change_the_allocation(cluster, queue):
    pod = queue.submit(size=build_requests("100m", "100M")).wait_running()
    if parse_version(cluster.subject.kubernetes) >= (1, 36):
        with pytest.raises(ApiError, match="403"):
            pod.resize(build_requests("1000", "100000Gi"))
    else:
        pod.resize(build_requests("1000", "100000Gi"))
        pod.wait("to have its resize marked Infeasible", lambda: pod.state.status.resize_infeasible)
    cluster.wait_equal(
        "the allocation's resources", lambda: pod.allocation().resource, {"vcore": 100, "memory": 10**8, "pods": 1}
    )
