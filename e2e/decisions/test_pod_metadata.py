"""The labels and annotations of pods, namespaces and priority classes, and the other fields that the shim reads."""

import pytest

from e2e.key_marks import on_object
from e2e.well_known_keys import ALLOW_PREEMPTION, APP_ID, YK
from pytest_yunikorn import get_object_path


@on_object(f"label {APP_ID}", f"annotation {APP_ID}", "label applicationId", "label spark-app-selector")
def test_application_id_comes_from_the_first_source_that_has_one(cluster, queue):
    cluster.nodes(1, simulated=True)
    sources = [("labels", APP_ID), ("annotations", APP_ID), ("labels", "applicationId")]
    sources.append(("labels", "spark-app-selector"))
    pods = []
    for first_index in range(len(sources) + 1):
        options = {"labels": {}, "annotations": {}}
        for index, (field, key) in enumerate(sources):
            # An empty value counts as none.
            options[field][key] = f"{cluster.id}-{index}" if index >= first_index else ""
        pods.append(queue.submit(app="", **options))
    expected_ids = [f"{cluster.id}-{index}" for index in range(len(sources))]
    expected_ids.append(f"yunikorn-{cluster.namespace}-autogen")
    assert [pod.wait_bound().allocation().application_id for pod in pods] == expected_ids


@on_object(f"annotation {ALLOW_PREEMPTION}")
def test_annotation_of_a_pod_overrides_that_of_its_priority_class(cluster, queue):
    """A DaemonSet's pod takes a victim that allows preemption first, and otherwise the newest one."""

    def assert_first_is_victim(victim_options, survivor_options):
        (node,) = cluster.nodes(1, slots=3, simulated=True)
        queue.submit(app="job", node=node, size=0).wait_running()  # An originator is taken last.
        victim = queue.submit(app="job", node=node, **victim_options).wait_running()
        survivors = [queue.submit(app="job", node=node, **survivor_options).wait_running() for _ in range(2)]
        queue.submit(required_node=node).wait_bound()
        assert [pod.phase for pod in (victim, *survivors)] == ["Gone", "Running", "Running"]

    def set_annotation(class_name, value):
        patch = {"metadata": {"annotations": {ALLOW_PREEMPTION: value}}}
        cluster.api.patch(f"/apis/scheduling.k8s.io/v1/priorityclasses/{class_name}", patch)

    cluster.nodes(1, simulated=True)  # A DaemonSet's pod preempts only if root has headroom for it.
    protected = cluster.priority_class(0, allow_preemption=True)
    unprotected = cluster.priority_class(0, allow_preemption=False)
    set_annotation(protected, "false")
    set_annotation(unprotected, None)
    cluster.priority_class(1)  # It returns once the shim has this class, and so the edits before it.
    assert_first_is_victim({"priority_class": unprotected}, {"priority_class": protected})
    assert_first_is_victim(
        {"priority_class": protected, "allow_preemption": True},
        {"priority_class": unprotected, "allow_preemption": False},
    )


@on_object(
    *[f"annotation {YK}namespace.{name}" for name in ("quota", "guaranteed", "maxApps", "max.cpu", "max.memory")]
)
def test_namespace_annotations_set_only_valid_limits(cluster):
    cluster.nodes(1, slots=20, simulated=True)
    cases = [
        ({"max.cpu": "1.5"}, ({"vcore": 1500}, {}, 0)),
        ({"max.memory": "1Gi", "maxApps": "1"}, ({"memory": 2**30}, {}, 1)),
        ({"guaranteed": '{"cpu": "1", "example.com/gpu": "2"}'}, ({}, {"vcore": 1000, "example.com/gpu": 2}, 0)),
        ({"quota": "{", "max.cpu": "1", "guaranteed": '{"cpu": "some"}', "maxApps": "-1"}, ({}, {}, 0)),
        ({"quota": '{"cpu": "1", "memory": "some"}', "guaranteed": "[]", "maxApps": "two"}, ({}, {}, 0)),
        ({"max.cpu": "1", "max.memory": "some", "guaranteed": '{"cpu": "0"}', "maxApps": "0"}, ({}, {}, 0)),
    ]
    queues = [
        cluster.namespace_queue({f"{YK}namespace.{key}": text for key, text in case[0].items()}) for case in cases
    ]
    for pod in [queue.submit() for queue in queues]:
        pod.wait_bound()
    for queue, (annotations, expected) in zip(queues, cases, strict=True):
        state = queue.state()
        assert (state.max_resource, state.guaranteed_resource, state.max_running_apps) == expected, annotations


@on_object(f"annotation {YK}namespace.quota")
def test_edited_namespace_quota_applies_with_the_next_application(cluster):
    cluster.nodes(1, simulated=True)
    queue = cluster.namespace_queue({YK + "namespace.quota": '{"cpu": "100m"}'})
    queue.submit(app="first").wait_running()
    blocked_pod = queue.submit(app="first").wait_pending("queue quota")
    patch = {"metadata": {"annotations": {YK + "namespace.quota": '{"cpu": "200m"}'}}}
    cluster.api.patch(f"/api/v1/namespaces/{queue.namespace}", patch)
    # The shim's informer for namespaces may lag behind the one for pods.
    cluster.wait("a new application to raise the quota", lambda: queue.submit(size=0).wait_bound() and blocked_pod.node)
    assert queue.state().max_resource == {"vcore": 200}


def test_core_gets_the_labels_priority_and_kind_of_each_pod(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # Earlier releases do not list foreign pods.
    (node,) = cluster.nodes(1, simulated=True)
    options = {"priority_class": cluster.priority_class(7), "labels": {"team": "a"}}
    foreign_options = options | {"scheduler": "another", "spec": {"nodeName": node.name}}
    static_manifest = queue.manifest("static", **foreign_options)
    node_uid = cluster.api.get(node.path)["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node_uid}
    static_manifest["metadata"]["ownerReferences"] = [owner]
    queue.create(static_manifest)
    queue.submit("foreign", **foreign_options)
    queue.submit("own", **options).wait_bound()
    state = cluster.rest.get("partition", "default", "node", node.name)
    actual = {}
    for allocation in state["allocations"] + state["foreignAllocations"]:
        tags = allocation["allocationTags"]
        assert (tags["kubernetes.io/meta/namespace"], tags["kubernetes.io/label/team"]) == (cluster.namespace, "a")
        details = (allocation["priority"], tags.get("foreign"), allocation.get("preemptable", False))
        actual[tags["kubernetes.io/meta/podName"]] = details
    assert actual == {"own": ("7", None, False), "foreign": ("7", "default", True), "static": ("7", "static", False)}


@pytest.mark.parametrize("claim_state", ["absent", "terminating"])
def test_pod_reaches_the_core_only_once_its_claim_is_usable(cluster, queue, claim_state):
    (node,) = cluster.nodes(1, simulated=True)
    storage = cluster.storage()
    if claim_state == "terminating":
        path = get_object_path(storage.add_claim())
        cluster.api.patch(path, {"metadata": {"finalizers": ["example.com/hold"]}})
        cluster.api.delete(path)
    queue.submit("first", app="job").wait_running()
    pod = queue.submit("waiting", app="job", spec=storage.pod_spec())
    # The shim submits the pods of an application in order of creation.
    queue.submit("last", app="job").wait_running()
    assert not pod.ask()
    if claim_state == "terminating":
        cluster.api.patch(path, {"metadata": {"finalizers": None}})
    storage.add_volume(node)
    storage.add_claim()
    pod.wait_bound()


def test_restart_recovers_each_kind_of_node_and_pod(cluster, faults, queue):
    cluster.require(yunikorn="1.9.0")  # Earlier releases do not tell the core about a cordon.
    open_node, cordoned_node = cluster.nodes(2, slots=3, simulated=True)
    options = {"node": open_node, "priority_class": cluster.priority_class(7)}
    running = queue.submit("running", **options).wait_running()
    ended = queue.submit("ended", **options).wait_running()
    ended.patch({"status": {"phase": "Failed"}}, "status")
    queue.submit("foreign", scheduler="another", spec={"nodeName": open_node.name})
    gated = queue.submit("gated", spec={"schedulingGates": [{"name": "example.com/gate"}]})
    cordoned_node.cordon()
    faults.restart_scheduler()
    running.wait("to be recovered", running.allocation)
    assert running.allocation().priority == "7"
    nodes = cluster.dump().core_nodes()
    assert (nodes[open_node.name].available["vcore"], nodes[cordoned_node.name].schedulable) == (100, False)
    assert not gated.application()
    gated.patch({"spec": {"schedulingGates": None}})
    assert gated.wait_bound().node == open_node.name
    cordoned_node.uncordon()
    assert queue.submit().wait_bound().node == cordoned_node.name
