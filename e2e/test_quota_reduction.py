"""A queue's maximum is reduced below its usage while a small pod is pending."""

import pytest

from e2e.quota_preemption_helpers import build_delay_properties, enable_quota_preemption

pytestmark = [pytest.mark.embedded_core, pytest.mark.exclusive]


def reduce_maximum(cluster, new_cpu_maximum):
    """Reduce a full queue's maximum from 300m to `new_cpu_maximum`, and wait for one preemption."""
    enable_quota_preemption(cluster)
    cluster.nodes(1)
    queue = cluster.queue(max={"cpu": "300m"})
    large_pods = queue.submit_app("large", 3).wait_running()
    small_pod = queue.submit("small", size={"cpu": "50m"}).wait_pending("Not enough queue quota")
    queue.update(max={"cpu": new_cpu_maximum}, properties=build_delay_properties(1))
    cluster.wait("one large pod to be preempted", lambda: len(large_pods.in_phase("Running")) == 2, lambda: large_pods)
    return large_pods, small_pod


@pytest.mark.upstream(
    "quota-preemption", "Needs Investigation-New_Pods_Not_Allocated_While_Over_Quota_Then_Scheduled_After_Preemption"
)
@pytest.mark.known_bug("YUNIKORN-3284", violates="QUOTA", on="queue/*.default")
def test_reduction_by_less_than_one_pod_is_enforced(cluster):
    large_pods, small_pod = reduce_maximum(cluster, new_cpu_maximum="250m")
    small_pod.wait_running()
    assert len(large_pods.in_phase("Running")) == 2


def test_reduction_by_one_whole_pod_is_enforced(cluster):
    large_pods, small_pod = reduce_maximum(cluster, new_cpu_maximum="200m")
    cluster.settle()
    assert (len(large_pods.in_phase("Running")), small_pod.phase) == (2, "Pending")
