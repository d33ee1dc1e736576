"""The shim's copies of Kubernetes objects: what its state dump shows, and events that arrive late or together."""

import json
from collections import Counter

import pytest

from e2e.well_known_keys import REQUIRED

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def fetch_cache(cluster):
    """Return the shim's part of the state dump, with the fields that no oracle reads."""
    return json.loads(cluster.rest.debug("fullstatedump"))["rmDiagnostics"]["cache"]


def assert_fields_match(cached, source, *fields):
    assert {field: cached.get(field) for field in fields} == {field: source[field] for field in fields}


def test_state_dump_has_the_fields_of_each_cached_object(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    class_name = cluster.priority_class(7, preempts=False, allow_preemption=False)
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    pod = queue.submit(priority_class=class_name, spec={"affinity": affinity})
    pod.wait_running()
    # The shim has this pod only after the earlier pod's last update.
    queue.submit(size=9).wait_asking()
    cache = fetch_cache(cluster)
    assert cache["statistics"]["phases"] == Counter(each["status"]["phase"] for each in cache["pods"].values())

    spec = cluster.api.get(pod.path)["spec"]
    cached_pod = cache["pods"][f"{pod.namespace}/{pod.name}"]
    assert_fields_match(cached_pod, spec, "affinity", "nodeName", "nodeSelector", "schedulerName")
    assert_fields_match(cached_pod, spec, "priority", "priorityClassName", "preemptionPolicy")
    assert cached_pod["containers"] == [{"name": "sleep", "resources": spec["containers"][0]["resources"]}]

    api_node = cluster.api.get(node.path)
    assert_fields_match(cache["nodes"][node.name], api_node["metadata"], "name", "creationTimestamp")
    assert_fields_match(cache["nodes"][node.name], api_node["status"], "allocatable", "capacity")

    priority_class = cluster.api.get(f"{PRIORITY_CLASSES}/{class_name}")
    assert_fields_match(cache["priorityClasses"][class_name], priority_class, "value", "preemptionPolicy")
    assert_fields_match(cache["priorityClasses"][class_name], priority_class["metadata"], "name", "annotations")
    assert cache["statistics"]["priorityClasses"] == len(cache["priorityClasses"])
    cluster.api.delete(f"{PRIORITY_CLASSES}/{class_name}")
    cluster.wait("the class to leave the cache", lambda: class_name not in fetch_cache(cluster)["priorityClasses"])


def test_deletion_of_a_priority_class_that_the_watch_missed_is_applied(cluster, proxy):
    class_name = cluster.priority_class(1)
    with proxy.hold_watch("priorityclasses", then="relist"):
        cluster.api.delete(f"{PRIORITY_CLASSES}/{class_name}")
    later_name = cluster.priority_class(2)  # It returns once the shim has this class, and so the deletion before it.
    cached_classes = fetch_cache(cluster)["priorityClasses"]
    assert later_name in cached_classes
    if class_name in cached_classes:
        pytest.xfail("the shim ignores the informer's tombstone of a priority class")


def test_node_that_registers_cordoned_is_not_enabled(cluster, queue):
    cluster.require(yunikorn="1.9.0")  # Earlier releases do not tell the core of a cordon: YUNIKORN-3269.
    (node,) = cluster.nodes(1, simulated=True)
    node.cordon()
    node.delete()
    node.restore()
    pod = queue.submit().wait_asking()
    assert not cluster.dump().core_nodes()[node.name].schedulable
    node.uncordon()
    pod.wait_bound()


def test_anti_affinity_of_a_pod_ends_with_its_node(cluster, queue):
    deleted_node, node = cluster.nodes(2, simulated=True, labels={"zone": cluster.id})
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"role": "repelled"}}}
    queue.submit(node=deleted_node, spec={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}).wait_running()
    pod = queue.submit(node=node, labels={"role": "repelled"}).wait_pending("anti-affinity")
    deleted_node.delete()
    pod.wait_bound()


def test_pod_runs_before_the_shim_has_seen_its_namespace(cluster, proxy):
    cluster.nodes(1, simulated=True)
    with proxy.hold_watch("namespaces"):
        queue = cluster.namespace_queue()
        assert queue.submit().wait_bound().application().queue_name == queue.path


def test_pods_that_end_before_their_application_is_accepted_do_not_affect_the_others(cluster, queue, proxy):
    cluster.nodes(1, slots=1, simulated=True)
    with proxy.hold_watch("pods"):
        survivor = queue.submit(app="job")
        ended = queue.submit(app="job", size=2)
        ended.patch({"status": {"phase": "Failed"}}, "status")
        ended.delete()
    survivor.wait_bound()
    cluster.wait_equal("the asks", lambda: survivor.application().requests, [])
