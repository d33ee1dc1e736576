"""A large cluster under faults. It runs only with `-m scale`."""

import pytest

from pytest_yunikorn import Pods, named

NODE_COUNT = 1000
PLAIN_APPLICATION_COUNT = 19
PODS_PER_APPLICATION = 500
GANG_COUNT = 50
MEMBERS_PER_GANG = 9


@pytest.mark.scale
@pytest.mark.known_bug("YUNIKORN-3355", violates="O1", on="faulted")
@pytest.mark.known_bug("YUNIKORN-3375", violates="O5", on="faulted")
def test_ten_thousand_pods_with_failing_binds_and_a_node_flap(cluster, queue, faults):
    nodes = cluster.nodes(NODE_COUNT, slots=16, simulated=True)
    gangs = [queue.submit_gang(f"gang{index}", members=MEMBERS_PER_GANG, timeout=900) for index in range(GANG_COUNT)]
    with faults.deny_bind(named("plain*"), probability=0.01, seed=1) as fault:
        pods = Pods()
        for index in range(PLAIN_APPLICATION_COUNT):
            pods.extend(queue.submit_app(f"plain{index}", PODS_PER_APPLICATION))
        for pod in pods:
            pod.wait("to be bound or denied", lambda p=pod: p.node or any(hit.uid == p.uid for hit in fault.hit), 600)
        for gang in gangs:
            gang.wait_running(timeout=600)
        flapping_node = next(node for node in nodes if node.name == gangs[0].originator.node)
        with faults.node_flap(flapping_node):
            pass
    assert len(cluster.pods()) == 10_000
    pods.wait_running(timeout=600)
