"""The predicates that decide which node a pending pod may reserve, and which victims let it run."""

import pytest

from e2e.well_known_keys import HOSTNAME, REQUIRED

HOST_PORT = {"container": {"ports": [{"containerPort": 80, "hostPort": 8080}]}}
NO_DELAY = {"preemption.delay": "1ms"}


def test_pod_reserves_only_a_node_that_could_run_it_once_it_has_capacity(cluster, queue):
    """No node has enough capacity. The pod for each of the first three also violates one constraint there."""
    # The core considers only the best node for a reservation, so a resource of its own ties each pod to its node.
    sizes = [{"cpu": "200m", f"example.com/node-{index}": 1} for index in range(4)]
    nodes = [cluster.nodes(1, size, simulated=True)[0] for size in sizes]
    for node in nodes:
        queue.submit(node=node, labels={"role": "peer"}, **HOST_PORT).wait_running()
    nodes[0].taint()
    # An ask reserves a node only if root has headroom for it. The shim also has the taint once the core has this node.
    cluster.nodes(1, simulated=True)
    term = {"labelSelector": {"matchLabels": {"role": "peer"}}, "topologyKey": HOSTNAME}
    queue.submit("untolerating", size=sizes[0])
    queue.submit("same-port", size=sizes[1], **HOST_PORT)
    queue.submit("avoiding", size=sizes[2], spec={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
    queue.submit("fitting", size=sizes[3])
    suitable = nodes[3]

    def list_reserved_nodes():
        core_nodes = cluster.dump().core_nodes()
        return [node.name for node in nodes if core_nodes[node.name].is_reserved]

    # The older asks have passed the reservation delay by then too.
    cluster.wait("a reservation", lambda: suitable.name in list_reserved_nodes())
    cluster.hold("the other nodes to stay unreserved", lambda: list_reserved_nodes() == [suitable.name], 0.3)


def test_failed_search_for_victims_leaves_their_node_unchanged(cluster):
    """No victim frees the host port, whose holder has a higher priority. Each still occupies its own port."""
    (node,) = cluster.nodes(1, slots=2, simulated=True)
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 2, "properties": NO_DELAY}})
    other_port = {"container": {"ports": [{"containerPort": 80, "hostPort": 8081}]}}
    victim_queue.submit("holder", priority_class=cluster.priority_class(10), **HOST_PORT).wait_running()
    candidate = victim_queue.submit("candidate", **other_port).wait_running()
    preemptor = queue.submit("preemptor", **HOST_PORT).wait_asking()
    cluster.hold("the candidate to keep running", lambda: candidate.phase == "Running", 0.3)
    preemptor.delete()
    node.resize(3)
    victim_queue.submit("same-port", **other_port).wait_pending("free ports")


@pytest.mark.known_bug("constraint-victim-spared", violates="THRIFT", on="pod/newest")
def test_preemptor_takes_the_victim_that_holds_its_host_port(cluster):
    """The newest pod would be the first victim, and would free enough resources."""
    cluster.nodes(1, slots=2, simulated=True)
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 2, "properties": NO_DELAY}})
    holder = victim_queue.submit("holder", **HOST_PORT).wait_running()
    cluster.next_second()
    newest = victim_queue.submit("newest").wait_running()
    preemptor = queue.submit("preemptor", **HOST_PORT)
    cluster.wait("an eviction", lambda: "Gone" in (holder.phase, newest.phase))
    preemptor.wait_bound()
    assert holder.phase == "Gone"
