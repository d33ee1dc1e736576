"""Kubernetes' scheduling constraints decide which node a pod gets. e2e/upstream/test_predicates.py has the basics."""

import json

import pytest

from e2e.well_known_keys import HOSTNAME, REQUIRED, TASK_GROUPS
from pytest_yunikorn import TaskGroup

WEB = {"role": "web"}
HOST_PORT = {"ports": [{"containerPort": 80, "hostPort": 8080}]}


def add_zone(cluster, zone, count=1, **labels):
    return cluster.nodes(count, simulated=True, labels={"zone": zone, **labels})


def build_node_affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def build_pod_affinity(kind, topology_key="zone", **fields):
    term = {"labelSelector": {"matchLabels": WEB}, "topologyKey": topology_key, **fields}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def build_spread(topology_key="zone", **fields):
    constraint = {"maxSkew": 1, "topologyKey": topology_key, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [{**constraint, "labelSelector": {"matchLabels": WEB}, **fields}]}


def wait_for_bound_count(cluster, pods, count):
    """Wait until `count` of `pods` are bound, and return the others."""
    cluster.wait_equal("the number of bound pods", lambda: len([pod for pod in pods if pod.node]), count)
    return [pod for pod in pods if not pod.node]


@pytest.mark.embedded_core
def test_node_affinity_operators(cluster, queue):
    (small_node,) = add_zone(cluster, "a", cores="4")
    (large_node,) = add_zone(cluster, "b", cores="16", gpu="yes")
    cases = [
        (("zone", "NotIn", "a"), large_node),
        (("gpu", "Exists"), large_node),
        (("cores", "Gt", "4"), large_node),
        (("gpu", "DoesNotExist"), small_node),
        (("cores", "Lt", "16"), small_node),
    ]
    for requirement, node in cases:
        pods = queue.submit_app(requirement[1].lower(), pods=2, spec=build_node_affinity(*requirement))
        assert {pod.wait_bound().node for pod in pods} == {node.name}, requirement
    queue.submit(spec=build_node_affinity("cores", "Gt", "16")).wait_pending("node affinity")


@pytest.mark.embedded_core
def test_toleration_must_match_the_value_and_effect(cluster, queue):
    taints = [{"key": "team", "value": "a", "effect": "NoExecute"}, {"key": "spot", "effect": "PreferNoSchedule"}]
    cluster.nodes(1, simulated=True, taints=taints)
    for toleration in {"key": "team", "value": "b"}, {"key": "team", "value": "a", "effect": "NoSchedule"}:
        queue.submit(spec={"tolerations": [toleration]}).wait_pending("taint")
    queue.submit(spec={"tolerations": [{"key": "team", "value": "a"}]}).wait_bound()


def test_added_toleration_unblocks_a_pending_pod(cluster, queue):
    cluster.nodes(1, simulated=True, taints=[{"key": "team", "effect": "NoSchedule"}])
    pod = queue.submit().wait_pending("taint")
    tolerations = cluster.api.get(pod.path)["spec"]["tolerations"]
    pod.patch({"spec": {"tolerations": [*tolerations, {"key": "team", "operator": "Exists"}]}})
    assert pod.wait_bound().node


def test_burst_of_pods_with_one_host_port_gets_one_node_each(cluster, queue):
    pods = queue.submit_app(pods=3, container=HOST_PORT)
    pods[-1].wait_asking()
    cluster.nodes(2, simulated=True)
    (pending_pod,) = wait_for_bound_count(cluster, pods, 2)
    pending_pod.wait_pending("free ports")
    first_pod, second_pod = (pod for pod in pods if pod.node)
    assert first_pod.node != second_pod.node
    first_pod.wait_running().patch({"status": {"phase": "Succeeded"}}, "status")
    assert pending_pod.wait_bound().node == first_pod.node


def test_host_port_of_a_foreign_pod_is_in_use(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    foreign_pod = queue.submit(scheduler="another", container=HOST_PORT, spec={"nodeName": node.name})
    pod = queue.submit(container=HOST_PORT).wait_pending("free ports")
    foreign_pod.delete()
    assert pod.wait_bound().node == node.name


def test_anti_affinity_allows_one_pod_in_each_zone(cluster, queue):
    zone_a_names = {node.name for node in add_zone(cluster, "a", 2)}
    add_zone(cluster, "b")
    pods = queue.submit_app(pods=3, labels=WEB, spec=build_pod_affinity("podAntiAffinity"))
    (pending_pod,) = wait_for_bound_count(cluster, pods, 2)
    pending_pod.wait_pending("anti-affinity")
    assert len([pod for pod in pods if pod.node in zone_a_names]) == 1
    (new_node,) = add_zone(cluster, "c")
    assert pending_pod.wait_bound().node == new_node.name


@pytest.mark.parametrize("scheduler", ["yunikorn", "another"])
def test_anti_affinity_of_a_running_pod_repels_until_it_is_deleted(cluster, queue, scheduler):
    first_node, second_node = add_zone(cluster, "a", 2)
    # This fills the shim's list of nodes with anti-affinity, which the next pod must invalidate.
    queue.submit(labels=WEB).wait_bound().delete()
    spec = build_pod_affinity("podAntiAffinity")
    if scheduler != "yunikorn":
        spec["nodeName"] = first_node.name
    repelling_pod = queue.submit(scheduler=scheduler, node=first_node, spec=spec).wait_running()
    pod = queue.submit(labels=WEB, node=second_node).wait_pending("existing pods anti-affinity")
    repelling_pod.delete()
    assert pod.wait_bound().node == second_node.name


def test_affinity_follows_a_label_that_is_added_to_a_running_pod(cluster, queue):
    first_node, second_node = add_zone(cluster, "a", 2)
    add_zone(cluster, "b")
    target = queue.submit(size=8, node=first_node).wait_running()
    pod = queue.submit(spec=build_pod_affinity("podAffinity")).wait_pending("pod affinity")
    target.patch({"metadata": {"labels": WEB}})
    assert pod.wait_bound().node == second_node.name


def test_pods_with_affinity_to_each_other_share_a_node(cluster, queue):
    cluster.nodes(3, simulated=True)
    pods = queue.submit_app(pods=3, labels=WEB, spec=build_pod_affinity("podAffinity", HOSTNAME))
    assert len({pod.wait_bound().node for pod in pods}) == 1


def test_anti_affinity_selects_namespaces_by_label(cluster, queue):
    add_zone(cluster, "a")
    queue.submit(labels=WEB).wait_bound()
    other_queue = cluster.namespace_queue()
    other_queue.submit(spec=build_pod_affinity("podAntiAffinity")).wait_bound()
    selector = {"matchLabels": {"kubernetes.io/metadata.name": queue.namespace}}
    other_queue.submit(spec=build_pod_affinity("podAntiAffinity", namespaceSelector=selector)).wait_pending(
        "anti-affinity"
    )


def test_spread_balances_zones_of_unequal_size(cluster, queue):
    add_zone(cluster, "a", 3)
    (small_zone_node,) = add_zone(cluster, "b")
    pods = queue.submit_app(pods=6, labels=WEB, spec=build_spread())
    assert [pod.wait_bound().node for pod in pods].count(small_zone_node.name) == 3


def test_spread_counts_a_full_zone_until_its_node_is_deleted(cluster, queue):
    (node,) = add_zone(cluster, "a")
    queue.submit(labels=WEB, spec=build_spread()).wait_bound()
    (full_node,) = cluster.nodes(1, slots=0.5, simulated=True, labels={"zone": "b"})
    pod = queue.submit(labels=WEB, spec=build_spread()).wait_pending("topology spread")
    queue.submit(spec=build_spread(maxSkew=2)).wait_bound()
    full_node.delete()
    assert pod.wait_bound().node == node.name


@pytest.mark.parametrize(
    "constraint", [build_pod_affinity("podAntiAffinity", HOSTNAME), build_spread(HOSTNAME)], ids=["affinity", "spread"]
)
def test_placeholders_have_the_constraints_of_their_task_group(cluster, queue, constraint):
    loaded_node, _ = cluster.nodes(2, simulated=True)
    queue.submit(size=5, node=loaded_node).wait_bound()
    annotations = queue.build_gang_annotations([TaskGroup(members=2)])
    (group,) = json.loads(annotations[TASK_GROUPS])
    annotations[TASK_GROUPS] = json.dumps([{**group, **constraint, "labels": WEB}])
    queue.submit(annotations=annotations).wait_bound()
    assert len({pod.node for pod in cluster.pods() if pod.state.placeholder}) == 2


@pytest.mark.embedded_core
def test_member_leaves_a_placeholders_node_that_it_does_not_select(cluster, queue):
    first_node, second_node = cluster.nodes(2, simulated=True)
    gang = queue.submit_gang(task_groups=[TaskGroup(members=1, node=first_node)], with_members=False)
    gang.originator.wait_bound()
    (member,) = gang.submit_members(node=second_node)
    assert member.wait_bound().node == second_node.name
    gang.wait_placeholders(running=0)


def test_preemption_frees_a_node_that_the_preemptor_may_use(cluster):
    open_node, port_node = cluster.nodes(2, slots=2, simulated=True)
    (tainted_node,) = cluster.nodes(1, slots=1, simulated=True, taints=[{"key": "team", "effect": "NoSchedule"}])
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 2, "properties": {"preemption.delay": "1ms"}}})
    toleration = {"tolerations": [{"key": "team", "operator": "Exists"}]}
    # On the other nodes the victims would be cheaper, because they are not originators.
    victim = victim_queue.submit(app="victims", size=2, node=open_node).wait_bound()
    others = [
        victim_queue.submit(app="victims", node=tainted_node, spec=toleration).wait_bound(),
        victim_queue.submit(app="victims", node=port_node).wait_bound(),
        queue.submit(size=0, node=port_node, container=HOST_PORT).wait_bound(),
        victim_queue.submit(app="victims", node=port_node).wait_bound(),
    ]
    assert queue.submit(size=2, container=HOST_PORT).wait_bound().node == open_node.name
    assert victim.phase == "Gone"
    assert [pod for pod in others if pod.phase in ("Terminating", "Gone")] == []
