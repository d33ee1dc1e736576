"""Random bind failures and node flaps, as in upstream's chaos harness (YUNIKORN-3377), on a real API server."""

import itertools
import time

import pytest

from pytest_yunikorn import Pods

pytestmark = pytest.mark.embedded_core
APPLICATION_COUNT = 3
PODS_PER_APPLICATION = 50
NODE_COUNT = 4


def submit_under_failing_binds(cluster, queue, faults, seed):
    """Submit the pods while 30% of binds fail, and return the nodes and the pods."""
    # The nodes are simulated, since two real workers would take minutes to start 150 containers.
    nodes = cluster.nodes(NODE_COUNT, slots=80, simulated=True)
    pods = Pods()
    with faults.deny_bind(probability=0.3, seed=seed) as fault:
        for index in range(APPLICATION_COUNT):
            pods.extend(queue.submit_app(f"app{index}", PODS_PER_APPLICATION))
        for pod in pods:
            pod.wait("to be bound or denied", lambda pod=pod: pod.node or any(hit.uid == pod.uid for hit in fault.hit))
    denied_uids = {hit.uid for hit in fault.hit}
    assert 0.2 < len(denied_uids) / len(pods) < 0.4
    return nodes, pods


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.known_bug("YUNIKORN-3355", violates="O1", on="faulted")
def test_binds_fail_at_random(cluster, queue, faults, seed):
    _, pods = submit_under_failing_binds(cluster, queue, faults, seed)
    pods.wait_running()


@pytest.mark.known_bug("YUNIKORN-3375", violates="O5", on="faulted")
def test_binds_fail_at_random_and_nodes_flap(cluster, queue, faults):
    nodes, pods = submit_under_failing_binds(cluster, queue, faults, seed=1)
    for node in itertools.islice(itertools.cycle(nodes), 8):
        with faults.node_flap(node):
            time.sleep(0.6)  # As in upstream's harness, the node is absent for 600 ms of every 700 ms.
        time.sleep(0.1)
    pods.wait_running()
