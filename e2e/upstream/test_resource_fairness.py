"""Upstream's suite resource_fairness."""

import pytest


@pytest.mark.upstream("resource_fairness", "Test_Wait_Queue_Order")
@pytest.mark.embedded_core
def test_application_with_the_smallest_share_is_scheduled_first(cluster):
    cluster.nodes(1)
    queue_resources = {"cpu": "500m", "memory": "500M"}
    queue = cluster.queue(
        max=queue_resources, guaranteed=queue_resources, properties={"application.sort.policy": "fair"}
    )
    shares = {"large": ("150m", "50M"), "medium": ("100m", "25M"), "small": ("50m", "75M")}
    for app, (cpu, memory) in shares.items():
        queue.submit(app=app, size={"cpu": cpu, "memory": memory}).wait_bound()
    fillers = queue.submit_app("filler", 4, size={"cpu": "50m", "memory": "6M"}).wait_running()
    # Largest share first, so that FIFO order would fail the test.
    pending_pods = [
        queue.submit(app=app, size={"cpu": "50m", "memory": "25M"}).wait_pending("queue quota") for app in shares
    ]
    while pending_pods:
        fillers.pop().delete()
        cluster.wait("a pending pod to be bound", lambda: any(pod.node for pod in pending_pods))
        assert [bool(pod.node) for pod in pending_pods] == [False] * (len(pending_pods) - 1) + [True]
        pending_pods.pop().wait_running()
