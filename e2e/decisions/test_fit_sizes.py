"""A pod's effective request and a node's available resources decide whether the pod fits, to the last unit."""

import pytest

GPU = "example.com/gpu"
EMBEDDED_CORE = pytest.mark.embedded_core


def build_container(name, cpu, memory="0", **fields):
    return {"name": name, "image": "busybox", "resources": {"requests": {"cpu": cpu, "memory": memory}}, **fields}


def assert_stays_pending(queue, pod):
    """Assert that the core skips `pod`, and binds a later pod without requests."""
    pod.wait_asking()
    probe = queue.submit(size=0).wait_bound()
    assert pod.ask()
    probe.delete()


def wait_for_occupied_vcore(cluster, node, millicores):
    def get_occupied_vcore():
        return cluster.rest.get("partition", "default", "node", node.name).get("occupied", {}).get("vcore", 0)

    cluster.wait_equal(f"the occupied vcore of {node}", get_occupied_vcore, millicores)


SIDECAR = build_container("sidecar", "200m", "2Mi", restartPolicy="Always")
INIT = build_container("init", "400m", "1Mi")
SECOND_CONTAINER = build_container("second", "150m", "1Mi")


@pytest.mark.parametrize(
    ("spec", "release", "millicores", "mebibytes"),
    [
        pytest.param({"containers": [build_container("first", "1", "3Mi"), SECOND_CONTAINER]}, "0", 1150, 4, id="sum"),
        pytest.param({"initContainers": [INIT, build_container("small", "300m", "2Mi")]}, "0", 400, 3, id="init"),
        pytest.param({"initContainers": [SIDECAR, INIT]}, "1.9.0", 600, 5, id="sidecar-first"),
        pytest.param({"initContainers": [INIT, SIDECAR]}, "1.9.0", 400, 5, id="sidecar-last"),
        pytest.param({"initContainers": [SIDECAR, {**SIDECAR, "name": "other"}]}, "1.9.0", 500, 7, id="two-sidecars"),
        pytest.param({"resources": {"requests": {"cpu": "700m"}}}, "1.7.0", 700, 3, id="pod-level"),
    ],
)
def test_pod_needs_exactly_its_effective_request(cluster, queue, spec, release, millicores, mebibytes):
    cluster.require(yunikorn=release, kubernetes="1.34" if "resources" in spec else "1.29")
    (node,) = cluster.nodes(1, slots={"cpu": f"{millicores - 1}m"}, simulated=True)
    pod = queue.submit(size={"cpu": "100m", "memory": "3Mi"}, spec=spec)
    assert_stays_pending(queue, pod)
    node.resize({"cpu": f"{millicores}m"})
    assert pod.wait_bound().allocation().resource == {"vcore": millicores, "memory": mebibytes * 2**20, "pods": 1}


def test_overhead_is_added_to_the_largest_init_container(cluster, queue):
    cluster.nodes(1, simulated=True)
    cluster.create(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": cluster.id},
            "handler": "sandbox",
            "overhead": {"podFixed": {"cpu": "50m", "memory": "1Mi"}},
        }
    )
    pod = queue.submit(spec={"runtimeClassName": cluster.id, "initContainers": [INIT]})
    assert pod.wait_bound().allocation().resource == {"vcore": 450, "memory": 2 * 2**20, "pods": 1}


@EMBEDDED_CORE
@pytest.mark.parametrize(("resource", "half"), [(GPU, 1), ("memory", 2**20), ("ephemeral-storage", 2**30)])
def test_each_resource_type_limits_a_node(cluster, queue, resource, half):
    (node,) = cluster.nodes(1, slots={"cpu": "1", resource: 2 * half}, simulated=True)
    first_pod, _ = queue.submit_app(pods=2, size={resource: half}).wait_running()
    pod = queue.submit(size={resource: 1})
    assert_stays_pending(queue, pod)
    first_pod.delete()
    assert pod.wait_bound().node == node.name


@EMBEDDED_CORE
def test_extended_resource_waits_for_a_node_that_advertises_it(cluster, queue):
    loaded_node, _ = cluster.nodes(2, simulated=True)
    queue.submit(size=4, node=loaded_node).wait_bound()
    pod = queue.submit(size={"cpu": "100m", GPU: 1})
    assert_stays_pending(queue, pod)
    loaded_node.resize({GPU: 1})
    assert pod.wait_bound().node == loaded_node.name


@EMBEDDED_CORE
def test_pod_count_limits_a_node(cluster, queue):
    (node,) = cluster.nodes(1, slots={"cpu": "1", "pods": 1}, simulated=True)
    other_node = cluster.nodes(1, simulated=True)[0]
    queue.submit(node=node).wait_bound()
    pod = queue.submit(node=node, size=0)
    assert_stays_pending(queue, pod)
    node.resize({"pods": 2})
    assert pod.wait_bound().node != other_node.name


@EMBEDDED_CORE
def test_node_that_shrinks_below_its_usage_keeps_its_pods_and_takes_no_more(cluster, queue):
    node, _ = cluster.nodes(2, slots=4, simulated=True)
    first_pod, second_pod, third_pod = queue.submit_app(pods=3, node=node).wait_running()
    node.resize(2)
    assert cluster.dump().core_nodes()[node.name].available["vcore"] == -100
    pod = queue.submit(node=node)
    first_pod.delete()
    assert_stays_pending(queue, pod)
    second_pod.delete()
    pod.wait_bound()
    assert third_pod.phase == "Running"


@EMBEDDED_CORE
@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_pod_that_ends_frees_its_node(cluster, queue, phase):
    cluster.nodes(1, slots=1, simulated=True)
    first_pod = queue.submit().wait_running()
    pod = queue.submit().wait_asking()
    first_pod.patch({"status": {"phase": phase}}, "status")
    pod.wait_bound()
    assert first_pod.allocation() is None


@EMBEDDED_CORE
def test_resize_of_a_running_pod_changes_what_fits(cluster, queue):
    cluster.require(yunikorn="1.7.0", kubernetes="1.33")
    cluster.nodes(1, slots=4, simulated=True)
    resized_pod = queue.submit(size=1).wait_running()
    resized_pod.resize(3)
    cluster.wait_equal("the allocation", lambda: resized_pod.allocation().resource["vcore"], 300)
    pod = queue.submit(size=2)
    assert_stays_pending(queue, pod)
    resized_pod.resize(2)
    pod.wait_bound()


@pytest.mark.parametrize("ending", ["Succeeded", "Failed", "deleted"])
@EMBEDDED_CORE
def test_foreign_pod_occupies_its_node_until_it_ends(cluster, queue, ending):
    node, _ = cluster.nodes(2, slots=2, simulated=True)
    foreign_pod = queue.submit(size=2, grace=60, scheduler="another", spec={"nodeName": node.name}).wait_running()
    wait_for_occupied_vcore(cluster, node, 200)
    pod = queue.submit(node=node)
    if ending == "deleted":
        foreign_pod.delete()
    assert_stays_pending(queue, pod)
    if ending == "deleted":
        foreign_pod.delete(grace=0)
    else:
        foreign_pod.patch({"status": {"phase": ending}}, "status")
    pod.wait_bound()
    wait_for_occupied_vcore(cluster, node, 0)


@EMBEDDED_CORE
def test_foreign_pod_counts_from_its_bind_and_follows_a_resize(cluster, queue):
    cluster.require(yunikorn="1.9.0", kubernetes="1.33")  # Earlier releases have YUNIKORN-3317.
    (node,) = cluster.nodes(1, slots=4, simulated=True)
    foreign_pod = queue.submit(size=3, scheduler="another", node=node)
    queue.submit(size=4).wait_bound().delete()
    foreign_pod.bind(node)
    wait_for_occupied_vcore(cluster, node, 300)
    pod = queue.submit(size=2)
    assert_stays_pending(queue, pod)
    foreign_pod.wait_running().resize(2)
    pod.wait_bound()
    wait_for_occupied_vcore(cluster, node, 200)
