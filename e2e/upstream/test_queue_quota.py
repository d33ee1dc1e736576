"""Upstream's suite queue_quota_mgmt."""

import json

import pytest

from e2e.key_marks import on_object
from e2e.upstream.marks import Suite
from pytest_yunikorn import ConfigRefused, drop_zeros, parse_duration

spec = Suite("queue_quota_mgmt")
ANNOTATION_PREFIX = "yunikorn.apache.org/namespace."
# A pod reaches the core within this many of the shim's scheduling intervals.
SHIM_LATENCY_TICKS = 5
POD_REQUESTS = {"cpu": "100m", "memory": "100M"}


def build_legacy_annotations(cpu, memory):
    return {ANNOTATION_PREFIX + "max.cpu": cpu, ANNOTATION_PREFIX + "max.memory": memory}


def build_quota_annotation(max_pods, gpu_count):
    return {
        ANNOTATION_PREFIX + "quota": json.dumps(
            {"cpu": f"{max_pods}00m", "memory": f"{max_pods}00M", "nvidia.com/gpu": str(gpu_count)}
        )
    }


@pytest.mark.parametrize(
    ("annotations", "max_pods", "gpu_count"),
    [
        spec.case(
            "Verify_Queue_Quota_Allocation_Using_Old_Annotations",
            build_legacy_annotations("300m", "300M"),
            3,
            0,
            id="old",
        ),
        spec.case("Verify_Queue_Quota_Allocation_Using_New_Annotations", build_quota_annotation(4, 1), 4, 1, id="new"),
        spec.case(
            "Verify_Queue_Quota_Allocation_Using_Old_New_Annotations",
            build_legacy_annotations("300m", "300M") | build_quota_annotation(6, 2),
            6,
            2,
            id="new-wins",
        ),
    ],
)
@on_object("annotation yunikorn.apache.org/namespace.max.cpu", "annotation yunikorn.apache.org/namespace.max.memory")
def test_namespace_quota_blocks_a_pod_until_another_terminates(cluster, annotations, max_pods, gpu_count):
    cluster.nodes(1)
    queue = cluster.namespace_queue(annotations)
    # The last pod must still run when the shim sends the extra pod to the core, at any scheduling interval.
    lifetime = 2 + SHIM_LATENCY_TICKS * parse_duration(cluster.dump().config.extra.interval)
    for count in range(1, max_pods + 1):
        options = {"seconds": lifetime} if count == max_pods else {}
        last_pod = queue.submit(size=POD_REQUESTS, **options).wait_bound()
        state = queue.state()
        assert (state.status, state.properties) == ("Active", {})
        assert state.max_resource == drop_zeros(
            {"vcore": 100 * max_pods, "memory": 10**8 * max_pods, "nvidia.com/gpu": gpu_count}
        )
        assert state.allocated_resource == {"vcore": 100 * count, "memory": 10**8 * count, "pods": count}
        expected_percentage = 100 * count // max_pods
        assert state.abs_used_capacity["vcore"] == expected_percentage
        assert state.abs_used_capacity["memory"] == expected_percentage
    extra_pod = queue.submit(size=POD_REQUESTS).wait_pending("Not enough queue quota")
    assert extra_pod.application().states[0] == "Accepted"
    extra_pod.wait_running()
    assert last_pod.phase == "Succeeded"


@pytest.mark.parametrize(
    "annotations",
    [
        spec.case("Verify_NS_Without_Quota", {}, id="none"),
        spec.case("Verify_NS_With_Empty_Quota_Annotations", build_legacy_annotations("nil", "nil"), id="nil"),
        spec.case(
            "Verify_NS_With_Wrong_Quota_Annotations",
            build_legacy_annotations("some", "12 apples") | {ANNOTATION_PREFIX + "quota": "{"},
            id="garbled",
        ),
    ],
)
@pytest.mark.embedded_core
def test_namespace_without_a_valid_quota_has_no_maximum(cluster, annotations):
    cluster.nodes(1)
    queue = cluster.namespace_queue(annotations)
    queue.submit(size={"cpu": "300m", "memory": "300M"}).wait_running()
    assert queue.state().max_resource == {}


@spec("Verify_Child_Max_Resource_Must_Be_Less_Than_Parent_Max")
@pytest.mark.embedded_core
def test_child_maximum_may_not_exceed_its_parents(cluster):
    _, child = cluster.queues({"p": {"max": 3}, "p.child": {"max": 3}})
    with pytest.raises(ConfigRefused, match=r"max resource of parent .* is smaller than maximum resource"):
        child.update(max=4)
    assert child.state().max_resource == {"vcore": 300}


@spec("Verify_Sum_Of_All_Child_Resource_Must_Be_Less_Than_Parent_Max")
@pytest.mark.embedded_core
def test_total_usage_of_children_is_limited_by_the_parent_maximum(cluster):
    cluster.nodes(1)
    _, first_queue, second_queue = cluster.queues({"p": {"max": 3}, "p.a": {"max": 2}, "p.b": {"max": 2}})
    with pytest.raises(ConfigRefused, match=r"max resource .* is smaller than sum of guaranteed"):
        cluster.queues({"p.a": {"guaranteed": 2}, "p.b": {"guaranteed": 2}})
    first_queue.submit_app("a", 2).wait_running()
    second_queue.submit().wait_running()
    second_queue.submit().wait_pending("Not enough queue quota")
