"""The order of nodes: the policies fair and binpacking, and their resource weights."""

import pytest

from e2e.key_marks import at_startup, by_reload
from pytest_yunikorn import TaskGroup

pytestmark = pytest.mark.embedded_core

GPU = "example.com/gpu"
NODE_SIZE = {"cpu": "1", "memory": "1000M", GPU: 10}
# The load on each node. The order of the names is none of the expected orders.
LOADS = {
    "balanced": {"cpu": "450m", "memory": "450M", GPU: 3},
    "cpu": {"cpu": "700m", "memory": "100M", GPU: 1},
    "memory": {"cpu": "100m", "memory": "600M", GPU: 2},
    "gpu": {"cpu": "200m", "memory": "300M", GPU: 9},
    "busy": {"cpu": "550m", "memory": "550M", GPU: 4},
}
PROBE_SIZE = {"cpu": "1m"}


def add_loaded_nodes(cluster, queue):
    """Add a node for each of `LOADS`, and return the name of the load by the name of the node."""
    nodes = cluster.nodes(len(LOADS), NODE_SIZE, simulated=True)
    pods = [queue.submit(size=size, node=node) for node, size in zip(nodes, LOADS.values(), strict=True)]
    return {pod.wait_bound().node: name for pod, name in zip(pods, LOADS, strict=True)}


def wait_for_available_vcore(cluster, node, millicores):
    cluster.wait_equal(
        f"the available vcore of {node}", lambda: cluster.dump().core_nodes()[node.name].available["vcore"], millicores
    )


@pytest.mark.exclusive
@by_reload("partitions.nodesortpolicy.type", "partitions.nodesortpolicy.resourceweights")
def test_reloads_change_the_order_of_nodes(cluster, queue):
    loads_by_node = add_loaded_nodes(cluster, queue)
    for policy, weights, expected in (
        ("fair", {}, "gpu"),
        ("binpacking", {}, "busy"),
        ("binpacking", {"vcore": 4, "memory": 1}, "cpu"),
        ("binpacking", {"vcore": 1, "memory": 0}, "cpu"),
        ("binpacking", {"memory": 0.5}, "memory"),
        ("binpacking", {"vcore": 1, "memory": 1, GPU: 2}, "gpu"),
        ("fair", {"vcore": 4, "memory": 1}, "memory"),
        ("fair", {"vcore": 0.25, "memory": 1}, "cpu"),
        ("fair", {GPU: 1}, "cpu"),
        ("fair", {}, "gpu"),
    ):
        cluster.configure(nodesortpolicy={"type": policy, "resourceweights": weights})
        probe = queue.submit(app="probe", size=PROBE_SIZE).wait_bound()
        assert loads_by_node[probe.node] == expected, (policy, weights)


@at_startup("partitions.nodesortpolicy.type", "partitions.nodesortpolicy.resourceweights")
def test_node_sort_policy_survives_a_restart(cluster, queue, faults):
    cluster.require(yunikorn="1.7.0")
    cluster.configure(nodesortpolicy={"type": "binpacking", "resourceweights": {"memory": 1}})
    loads_by_node = add_loaded_nodes(cluster, queue)
    faults.restart_scheduler()
    cluster.settle()
    assert loads_by_node[queue.submit(size=PROBE_SIZE).wait_bound().node] == "memory"


def test_fair_policy_follows_allocations_releases_and_resizes(cluster, queue):
    (small,) = cluster.nodes(1, slots=10, simulated=True)
    (large,) = cluster.nodes(1, slots=35, simulated=True)
    queue.submit(size=1, node=small).wait_bound()
    queue.submit(size=1, node=large).wait_bound()
    # Utilization counts, and not the available amount: small goes 10%, 30% and large goes 3%, 9%, 14%, 20%.
    pods = [queue.submit(app="app", size=2).wait_bound() for _ in range(4)]
    assert [pod.node for pod in pods] == [large.name, large.name, small.name, large.name]
    pods[2].delete()
    wait_for_available_vcore(cluster, small, 900)
    assert queue.submit(app="app", size=2).wait_bound().node == small.name
    small.resize(70)
    assert queue.submit(app="app", size=2).wait_bound().node == small.name


@pytest.mark.exclusive
def test_binpacking_fills_one_node_after_another(cluster, queue):
    cluster.configure(nodesortpolicy={"type": "binpacking"})
    nodes = cluster.nodes(3, slots=5, simulated=True)
    for node, size in zip(nodes, (2, 1, 3), strict=True):
        queue.submit(size=size, node=node).wait_bound()
    pods = [queue.submit(app="app", size=2).wait_bound() for _ in range(4)]
    assert [pod.node for pod in pods] == [nodes[index].name for index in (2, 0, 1, 1)]


@pytest.mark.exclusive
def test_utilization_averages_only_the_resources_that_a_node_has(cluster, queue):
    cluster.configure(nodesortpolicy={"type": "fair", "resourceweights": {"vcore": 1, GPU: 3}})
    (cpu_node,) = cluster.nodes(1, {"cpu": "1"}, simulated=True)
    (gpu_node,) = cluster.nodes(1, {"cpu": "1", GPU: 10}, simulated=True)
    queue.submit(size={"cpu": "500m"}, node=cpu_node).wait_bound()
    queue.submit(size={"cpu": "600m", GPU: 3}, node=gpu_node).wait_bound()
    assert queue.submit(size=PROBE_SIZE).wait_bound().node == gpu_node.name


@pytest.mark.known_bug("YUNIKORN-3677", violates="ORDER", on="pod/probe")
def test_foreign_pod_changes_the_order_of_nodes(cluster, queue):
    shared_node, other_node = cluster.nodes(2, slots=10, simulated=True)
    queue.submit(size=1, node=shared_node).wait_bound()
    queue.submit(size=3, node=other_node).wait_bound()
    queue.submit(size=6, scheduler="another", spec={"nodeName": shared_node.name})
    wait_for_available_vcore(cluster, shared_node, 300)
    probe = queue.submit("probe").wait_bound()
    cluster.settle()
    assert probe.node == other_node.name


def test_nodes_with_equal_usage_are_ordered_by_name(cluster, queue):
    """The documentation leaves ties open, so ORDER allows any order. Every release sorts by name."""
    nodes = cluster.nodes(3, simulated=True)
    assert [queue.submit().wait_bound().node for _ in nodes] == sorted(node.name for node in nodes)


def test_smaller_replacement_of_a_placeholder_changes_the_order_of_nodes(cluster, queue):
    other_node, gang_node = cluster.nodes(2, simulated=True)
    queue.submit(size=3, node=other_node).wait_bound()
    task_groups = [TaskGroup(members=1, size=5, node=gang_node)]
    gang = queue.submit_gang(task_groups=task_groups, with_members=False, size=0).wait_running()
    gang.submit_members(size=1).wait_running()
    assert queue.submit(size=PROBE_SIZE).wait_bound().node == gang_node.name
