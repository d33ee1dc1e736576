"""Upstream's suite quota-preemption. Its pending spec is in ../test_quota_reduction.py."""

import time

import pytest

from e2e.quota_preemption_helpers import build_delay_properties, enable_quota_preemption
from e2e.upstream.marks import Suite

spec = Suite("quota-preemption")
pytestmark = [pytest.mark.exclusive, pytest.mark.embedded_core]
# The core checks its timers every second, so with a delay of 1 s an eviction occurs within this many seconds.
EVICTION_TIMEOUT = 2.5
REDUCTION_NEEDS_A_PENDING_POD = pytest.mark.known_bug("YUNIKORN-3249", violates="QUOTA", on="queue/*.p.a")


def build_resources_for_pods(count):
    return {"cpu": f"{count * 100:g}m", "memory": f"{count * 100:g}Mi"}


def deploy_pods(cluster, replicas=3, *, enabled=True, parent_properties=None, leaf_properties=None):
    """Run a Deployment in a leaf queue that fits three pods, and return the queue, the Deployment and its pods."""
    enable_quota_preemption(cluster, enabled)
    cluster.nodes(1)
    leaf_options = {
        "guaranteed": build_resources_for_pods(2),
        "max": build_resources_for_pods(3),
        "properties": leaf_properties or {},
    }
    _, queue = cluster.queues(
        {"p": {"max": build_resources_for_pods(3), "properties": parent_properties or {}}, "p.a": leaf_options}
    )
    deployment = queue.submit_workload("Deployment", replicas=replicas, size=build_resources_for_pods(1))
    return queue, deployment, deployment.wait_pods(replicas).wait_running()


def reduce_maximum(queue, max_pods, **options):
    """Reduce the maximum of `queue` to `max_pods` pods, and return a monotonic time from before the update."""
    start_time = time.monotonic()
    queue.update(max=build_resources_for_pods(max_pods), guaranteed=build_resources_for_pods(1), **options)
    return start_time


def measure_seconds_to_first_eviction(cluster, pods, start_time):
    cluster.wait("an eviction", lambda: len(pods.in_phase("Running")) < len(pods), lambda: pods)
    return time.monotonic() - start_time


def assert_no_eviction(cluster, pods):
    cluster.hold("every pod to keep running", lambda: len(pods.in_phase("Running")) == len(pods), EVICTION_TIMEOUT)


@pytest.mark.parametrize(
    ("seconds", "properties_argument"),
    [
        spec.case("Check_Basic_Quota_Preemption", 1, "leaf_properties", id="soon"),
        spec.case("Check_Quota_Preemption_With_Delay", 3, "leaf_properties", id="later"),
        spec.case("Quota_Preemption_Delay_Inherited_From_Parent", 3, "parent_properties", id="inherited"),
    ],
)
@REDUCTION_NEEDS_A_PENDING_POD
def test_reduction_evicts_one_pod_after_the_delay(cluster, seconds, properties_argument):
    if properties_argument == "parent_properties":
        cluster.require(yunikorn="1.9.0")  # On 1.8 the reload drops the inherited delay (YUNIKORN-3285).
    queue, deployment, pods = deploy_pods(cluster, **{properties_argument: build_delay_properties(seconds)})
    reduction_time = reduce_maximum(queue, 2)
    assert measure_seconds_to_first_eviction(cluster, pods, reduction_time) >= seconds
    deployment.wait_phases(Running=2, Pending=1)
    deployment.pods().in_phase("Pending")[0].wait_pending("Not enough queue quota")
    assert len(pods.in_phase("Running")) == 2


@spec("Quota_Preemption_NOT_triggered_On_Quota_Increase")
def test_increase_evicts_nothing(cluster):
    _, _, pods = deploy_pods(cluster, leaf_properties=build_delay_properties(1))
    cluster.queues({"p": {"max": build_resources_for_pods(4)}, "p.a": {"max": build_resources_for_pods(4)}})
    assert_no_eviction(cluster, pods)


@pytest.mark.parametrize(
    ("enabled", "seconds", "replicas", "max_pods"),
    [
        spec.case("Quota_Preemption_With_Zero_Delay", True, 0, 3, 2, id="zero-delay"),
        spec.case("Basic_Quota_Preemption_Disabled", False, 1, 3, 2, id="disabled"),
        spec.case("Quota_Preemption_NOT_Triggered_When_New_Quota_Above_Usage", True, 1, 2, 2.5, id="above-usage"),
    ],
)
def test_reduction_evicts_nothing(cluster, enabled, seconds, replicas, max_pods):
    queue, _, pods = deploy_pods(cluster, replicas, enabled=enabled, leaf_properties=build_delay_properties(seconds))
    reduce_maximum(queue, max_pods)
    assert queue.state().max_resource["vcore"] == 100 * max_pods
    assert_no_eviction(cluster, pods)


@pytest.mark.parametrize(
    "second_max_pods",
    [
        spec.case("Quota_Preemption_Delay_Timer_Reset_On_Delay_Update", 2, id="longer-delay"),
        spec.case("Quota_Preemption_Delay_Timer_Reset_On_Quota_Re_Reduction", 1, id="second-cut"),
    ],
)
@REDUCTION_NEEDS_A_PENDING_POD
def test_longer_delay_extends_a_running_timer(cluster, second_max_pods):
    queue, deployment, pods = deploy_pods(cluster, leaf_properties=build_delay_properties(2))
    first_reduction_time = reduce_maximum(queue, 2)
    reduce_maximum(queue, second_max_pods, properties=build_delay_properties(4))
    assert measure_seconds_to_first_eviction(cluster, pods, first_reduction_time) >= 4
    deployment.wait_phases(Running=second_max_pods, Pending=3 - second_max_pods)
