"""Upstream's suites bin_packing, foreign_pod and node_resources."""

import pytest

from e2e.well_known_keys import HOSTNAME, REQUIRED
from pytest_yunikorn import drop_zeros, parse_quantities


@pytest.mark.upstream("bin_packing", "Verify_BinPacking_Node_Order_Memory")
@pytest.mark.exclusive
def test_bin_packing_fills_the_fullest_node_first(cluster, queue):
    cluster.configure(nodesortpolicy={"type": "binpacking"})
    # Three equal nodes, with the fullest neither first nor last by name.
    _, fullest, next_fullest = cluster.nodes(3, {"memory": "1000M"}, simulated=True)
    queue.submit(size={"memory": "200M"}, node=fullest, labels={"fills": "fullest"}).wait_running()
    queue.submit(size={"memory": "100M"}, node=next_fullest).wait_running()
    first_pods = queue.submit_workload("Job", replicas=3, size=0).wait_pods(3).wait_running()
    assert {pod.node for pod in first_pods} == {fullest.name}
    term = {"labelSelector": {"matchLabels": {"fills": "fullest"}}, "topologyKey": HOSTNAME}
    anti_affinity = {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    second_pods = queue.submit_workload("Job", replicas=3, size=0, spec=anti_affinity).wait_pods(3).wait_running()
    assert {pod.node for pod in second_pods} == {next_fullest.name}


@pytest.mark.upstream("foreign_pod", "Verify foreign pod tracking")
@pytest.mark.embedded_core
def test_foreign_pod_is_tracked_until_it_is_deleted(cluster, queue):
    cluster.require(yunikorn="1.7.0")
    (node,) = cluster.nodes(1, slots=8)

    def get_node_accounting():
        core_node = cluster.dump().core_nodes()[node.name]
        allocations = [allocation for allocation in core_node.foreign_allocations if allocation.uid == pod.uid]
        return [drop_zeros(allocation.resource) for allocation in allocations], core_node.available["vcore"]

    pod = queue.submit(size=3, scheduler="another", spec={"nodeName": node.name}).wait_running()
    cluster.wait_equal(
        "its allocations and the node's available vcore", get_node_accounting, ([{"vcore": 300, "pods": 1}], 500)
    )
    pod.delete()
    cluster.wait_equal("its allocations and the node's available vcore", get_node_accounting, ([], 800))


@pytest.mark.upstream("node_resources", "Verify_Node_Capacity")
@pytest.mark.exclusive
@pytest.mark.embedded_core
def test_every_node_capacity_equals_its_allocatable(cluster):
    cluster.nodes(1)
    cluster.nodes(1, {"cpu": "1500m", "memory": "1234567Ki", "example.com/widget": "3"})
    allocatable_by_node = {
        node["metadata"]["name"]: drop_zeros(parse_quantities(node["status"]["allocatable"]))
        for node in cluster.api.get("/api/v1/nodes")["items"]
    }
    capacity_by_node = {
        node["nodeID"]: drop_zeros(node["capacity"]) for node in cluster.rest.get("partition", "default", "nodes")
    }
    assert len(allocatable_by_node) >= 2
    assert capacity_by_node == allocatable_by_node
