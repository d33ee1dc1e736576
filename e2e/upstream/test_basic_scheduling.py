"""Upstream's suite basic_scheduling."""

import pytest

from e2e.upstream.marks import Suite
from pytest_yunikorn import drop_zeros

spec = Suite("basic_scheduling")
pytestmark = pytest.mark.embedded_core


@pytest.fixture
def namespace(cluster):
    """The queue of a new namespace, on a cluster with one node."""
    cluster.nodes(1)
    return cluster.namespace_queue()


@spec("Verify_App_Queue_Info")
def test_application_is_in_its_namespace_queue(cluster, namespace):
    app_id = namespace.submit().wait_running().state.app_id
    application = cluster.rest.get("partition", "default", "queue", namespace.path, "application", app_id)
    assert (application["applicationID"], application["queueName"]) == (app_id, namespace.path)


@spec("Verify_Job_State")
def test_application_runs_with_its_pod(namespace):
    pod = namespace.submit().wait_running()
    assert pod.application().states == ["Accepted", "Running"]


@pytest.mark.parametrize(
    ("requests", "qos", "expected_resources"),
    [
        spec.case(
            "Verify_Pod_Alloc_Props",
            {"cpu": "100m", "memory": "50M"},
            "Burstable",
            {"vcore": 100, "memory": 50_000_000},
            id="decimal",
        ),
        spec.case("Verify_BestEffort_QOS_Pod_Scheduling", {}, "BestEffort", {}, id="best-effort"),
        spec.case(
            "Verify_NonBestEffort_QOS_Pod_Scheduling",
            {"cpu": "0.25", "memory": "1Mi"},
            "Burstable",
            {"vcore": 250, "memory": 2**20},
            id="binary",
        ),
    ],
)
def test_allocation_equals_the_pod_request(namespace, requests, qos, expected_resources):
    namespace.submit("first").wait_running()
    pod = namespace.submit("second", size=requests).wait_running()
    allocation = pod.allocation()
    assert pod.state.status.qos_class == qos
    assert drop_zeros(allocation.resource) == expected_resources | {"pods": 1}
    assert (allocation.uid, allocation.node_id, allocation.application_id) == (pod.uid, pod.node, pod.state.app_id)
