"""Upstream's suite priority_scheduling."""

import json

import pytest

from e2e.decisions.order_helpers import GatedNode
from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD
from e2e.upstream.marks import Suite

spec = Suite("priority_scheduling")
pytestmark = pytest.mark.embedded_core
FENCE_OPTIONS = {"properties": {"priority.policy": "fence"}}


@pytest.fixture
def priority_classes(cluster):
    """The names of three non-preempting priority classes, in ascending order of priority."""
    return [cluster.priority_class(value, preempts=False) for value in (-100, 0, 100)]


@spec("Verify_Static_Queue_App_Scheduling_Order")
def test_classes_order_pods_across_queues(cluster):
    node = GatedNode(cluster, {"": FENCE_OPTIONS, "first": {}, "second": {}})
    node.add_pending_pods("low", "first", priority=-100)
    node.add_pending_pods("normal", "second")
    node.add_pending_pods("high", "first", priority=100)
    assert node.release() == ["high", "normal", "low"]


@spec("Verify_Dynamic_Queue_App_Scheduling_Order")
def test_classes_order_pods_in_a_namespace_queue(cluster, priority_classes):
    cluster.nodes(1)
    queue = cluster.namespace_queue({"yunikorn.apache.org/namespace.quota": json.dumps({"cpu": "100m"})})
    running_pod = queue.submit("blocker").wait_running()
    pending_pods = [
        queue.submit(priority_class=name).wait_pending("Not enough queue quota") for name in priority_classes
    ]
    while pending_pods:
        running_pod.delete()
        running_pod.wait("to be replaced by a pending pod", lambda: any(pod.node for pod in pending_pods))
        running_pod = pending_pods.pop()
        assert running_pod.node
        assert [pod.node for pod in pending_pods] == [""] * len(pending_pods)
        running_pod.wait_running()


@spec("Verify_Priority_Offset_Queue_App_Scheduling_Order")
def test_offsets_order_queues(cluster):
    leaves = {"low": {"priority": -100}, "normal": {"priority": 0}, "high": {"priority": 100}}
    node = GatedNode(cluster, {"": FENCE_OPTIONS, **leaves})
    for name in leaves:
        node.add_pending_pods(name, name)
    assert node.release() == ["high", "normal", "low"]


@spec("Verify_Gang_Scheduling_With_Priority")
@APPLICATION_STARTS_WITHOUT_POD
def test_classes_order_gangs(cluster, priority_classes):
    cluster.nodes(1)
    queue = cluster.queue(max=1)
    running_pod = queue.submit("blocker").wait_running()
    gangs = [
        queue.submit_gang(f"gang{index}", members=1, size=0, priority_class=name)
        for index, name in enumerate(priority_classes)
    ]
    for gang in gangs:
        gang.wait_placeholders(pending=1)[0].wait_pending("Not enough queue quota")
    while gangs:
        running_pod.delete()
        (running_pod,) = gangs.pop().members.wait_running()
        assert running_pod.allocation().placeholder_used
        assert [pod.node for gang in gangs for pod in gang.placeholders()] == [""] * len(gangs)
