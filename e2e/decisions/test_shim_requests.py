"""The size and the required node that the shim derives from a pod's spec and status."""

import pytest

from e2e.well_known_keys import REQUIRED

MEBIBYTE = 2**20


def build_container(name, requests, **fields):
    return {"name": name, "image": "busybox", "resources": {"requests": requests}, **fields}


def build_status(name, *, allocated_cpu, actual_cpu):
    """Return the status of a container whose resize the kubelet has not finished."""
    return {
        "name": name,
        "image": "busybox",
        "allocatedResources": {"cpu": allocated_cpu},
        "resources": {"requests": {"cpu": actual_cpu}},
    }


def wait_for_vcore(cluster, pod, millicores):
    cluster.wait_equal("the allocated vcore", lambda: pod.allocation().resource["vcore"], millicores)


def test_pod_level_request_replaces_only_its_own_resource_type(cluster, queue):
    cluster.require(yunikorn="1.7.0", kubernetes="1.34")
    cluster.nodes(1, {"ephemeral-storage": "1Gi"}, simulated=True)
    size = {"cpu": "100m", "memory": "1Mi", "ephemeral-storage": "2Mi"}
    pod = queue.submit(size=size, spec={"resources": {"requests": {"memory": "5Mi"}}})
    expected = {"vcore": 100, "memory": 5 * MEBIBYTE, "ephemeral-storage": 2 * MEBIBYTE, "pods": 1}
    assert pod.wait_bound().allocation().resource == expected


@pytest.mark.parametrize("status_field", ["containerStatuses", "initContainerStatuses"])
def test_container_counts_with_the_largest_of_its_requested_allocated_and_actual_size(cluster, queue, status_field):
    cluster.require(yunikorn="1.9.0", kubernetes="1.33")  # Earlier releases count a sidecar twice: YUNIKORN-3206.
    cluster.nodes(1, simulated=True)
    sidecar = build_container("sidecar", {"cpu": "100m"}, restartPolicy="Always")
    pod = queue.submit(spec={"initContainers": [sidecar]}).wait_running()
    name = "sleep" if status_field == "containerStatuses" else "sidecar"
    for allocated_cpu, actual_cpu, millicores in ("400m", "200m", 500), ("200m", "300m", 400), ("50m", "50m", 200):
        status = build_status(name, allocated_cpu=allocated_cpu, actual_cpu=actual_cpu)
        pod.patch({"status": {status_field: [status]}}, "status")
        wait_for_vcore(cluster, pod, millicores)


def test_node_loses_a_resource_type_that_it_no_longer_advertises(cluster):
    gpu = "example.com/gpu"
    (node,) = cluster.nodes(1, {gpu: 1}, simulated=True)
    cluster.api.patch(f"{node.path}/status", {"status": {"allocatable": {gpu: None}}})
    cluster.wait("the core to drop the type", lambda: gpu not in cluster.dump().core_nodes()[node.name].capacity)


def test_pod_requires_a_node_only_if_a_daemon_set_owns_it_and_names_that_node(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    manifests = {
        name: queue.manifest(name, required_node=node)
        for name in ("second-owner", "other-owner", "no-affinity", "no-node-affinity", "not-required")
    }
    # The garbage collector cannot resolve the kind Job in v1, so it does not delete these pods.
    job = {"apiVersion": "v1", "kind": "Job", "name": "none", "uid": "job"}
    manifests["second-owner"]["metadata"]["ownerReferences"].insert(0, job)
    manifests["other-owner"]["metadata"]["ownerReferences"] = [job]
    del manifests["no-affinity"]["spec"]["affinity"]
    del manifests["no-node-affinity"]["spec"]["affinity"]["nodeAffinity"]
    del manifests["not-required"]["spec"]["affinity"]["nodeAffinity"][REQUIRED]
    pods = [queue.create(manifest) for manifest in manifests.values()]
    for pod in pods:
        pod.wait_bound()
    allocations = cluster.rest.get("partition", "default", "node", node.name)["allocations"]
    tags = [allocation["allocationTags"] for allocation in allocations]
    required_nodes = {each["kubernetes.io/meta/podName"]: each.get("yunikorn.apache.org/requiredNode") for each in tags}
    assert required_nodes == dict.fromkeys(manifests) | {"second-owner": node.name}


def test_allocation_has_the_creation_time_of_its_pod(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # Earlier releases do not list foreign pods.
    (node,) = cluster.nodes(1, simulated=True)
    pods = [queue.submit(scheduler="another", spec={"nodeName": node.name}), queue.submit().wait_bound()]
    state = cluster.rest.get("partition", "default", "node", node.name)
    allocations = state["foreignAllocations"] + state["allocations"]
    assert [int(each["allocationTags"]["creationTime"]) for each in allocations] == [pod.state.created for pod in pods]


@pytest.mark.known_bug("request-overflow-strands-pod", violates="PROGRESS", on="pod/huge")
def test_pod_whose_requests_overflow_an_int64_has_an_ask_or_fails(cluster, queue):
    cluster.nodes(1, simulated=True)
    containers = [build_container(name, {"memory": "5Ei"}) for name in ("first", "second")]
    pod = queue.submit("huge", spec={"containers": containers})
    pod.wait("to have an ask, or to fail", lambda: pod.ask() or pod.phase == "Failed")
