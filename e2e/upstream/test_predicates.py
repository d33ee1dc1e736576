"""Upstream's suite predicates."""

import pytest

from e2e.upstream.marks import Suite
from e2e.well_known_keys import HOSTNAME, REQUIRED

spec = Suite("predicates")


@pytest.fixture
def loaded_node(cluster, queue):
    """The more loaded of two nodes. Node sorting prefers the other, so only a constraint puts a pod here."""
    node = cluster.nodes(2)[1]
    queue.submit("existing", size=4, node=node, labels={"service": "scan"}).wait_bound()
    return node


def build_expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def build_node_selector(value):
    return {"selector": {"zone": value}}


def build_node_affinity(value):
    terms = [{"matchExpressions": [build_expression("zone", "In", zone)]} for zone in ("nowhere", value)]
    return {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}}


@pytest.mark.parametrize(
    "build_constraint",
    [
        spec.case("Verify_Matching_NodeSelector_Respected", build_node_selector, id="selector"),
        spec.case("Verify_Matching_NodeAffinity_Respected", build_node_affinity, id="affinity"),
    ],
)
def test_pod_is_bound_to_the_matching_node(queue, loaded_node, build_constraint):
    loaded_node.label({"zone": "a"})
    assert queue.submit(**build_constraint("a")).wait_running().node == loaded_node.name


@pytest.mark.parametrize(
    "build_constraint",
    [
        spec.case("Verify_Non_Matching_NodeSelector_Respected", build_node_selector, id="selector"),
        spec.case("Verify_Non_Matching_NodeAffinity_Respected", build_node_affinity, id="affinity"),
    ],
)
def test_pod_waits_until_a_node_matches(cluster, queue, build_constraint):
    (node,) = cluster.nodes(1)
    node.label({"zone": "a"})
    pod = queue.submit(**build_constraint("b")).wait_pending("didn't match Pod's node affinity").wait_unschedulable()
    node.label({"zone": "b"})
    pod.wait_running()


@spec("Verify_Matching_Taint_Tolerations_Respected")
@pytest.mark.embedded_core
def test_pod_with_a_toleration_runs_on_a_tainted_node(cluster, queue):
    (node,) = cluster.nodes(1)
    node.taint("special")
    pod = queue.submit(spec={"tolerations": [{"key": "special", "operator": "Exists"}]})
    assert pod.wait_running().node == node.name


@spec("Verify_Not_Matching_Taint_Tolerations_Respected")
def test_taint_blocks_a_pod_until_it_is_removed(cluster, queue):
    (node,) = cluster.nodes(1)
    node.taint("special")
    pod = queue.submit().wait_pending("taint").wait_unschedulable()
    node.untaint("special")
    assert pod.wait_running().node == node.name


@spec("Verify_PodFitsHost_Respected")
@pytest.mark.embedded_core
def test_pod_with_a_node_name_is_allocated_on_that_node(cluster, queue, loaded_node):
    pod = queue.submit(spec={"nodeName": loaded_node.name}).wait_running()
    assert cluster.wait("its allocation", pod.allocation).node_id == loaded_node.name


def build_host_port(port, address="", protocol="TCP"):
    return {"container": {"ports": [{"containerPort": 80, "hostPort": port, "hostIP": address, "protocol": protocol}]}}


@spec("Verify_No_Conflict_With_Same_HostPort_Diff_IP_Protocol")
def test_host_port_does_not_conflict_across_addresses_and_protocols(cluster, queue):
    (node,) = cluster.nodes(1)
    endpoints = [("127.0.0.1", "TCP"), ("127.0.0.2", "TCP"), ("127.0.0.2", "UDP")]
    pods = [queue.submit(**build_host_port(54321, *endpoint)).wait_bound() for endpoint in endpoints]
    assert {pod.wait_running().node for pod in pods} == {node.name}


@spec("Verify_Conflict_With_Same_HostPort_Same_IP_Protocol")
def test_host_port_conflict_blocks_a_pod_in_any_namespace(cluster, queue):
    cluster.nodes(1)
    first_pod = queue.submit(**build_host_port(54322)).wait_running()
    pod = cluster.namespace_queue().submit(**build_host_port(54322, "127.0.0.1")).wait_pending("free ports")
    first_pod.delete()
    pod.wait_bound()


def build_term(*expressions, **extra_fields):
    return {"labelSelector": {"matchExpressions": list(expressions)}, "topologyKey": HOSTNAME, **extra_fields}


def build_pod_affinity(*terms, anti_affinity_term=None):
    """Return a pod spec with required pod affinity `terms` and, if given, the required `anti_affinity_term`."""
    rules = {"podAffinity": {REQUIRED: list(terms)}}
    if anti_affinity_term:
        rules["podAntiAffinity"] = {REQUIRED: [anti_affinity_term]}
    return {"affinity": rules}


IN_SCAN = build_expression("service", "In", "scan", "x")
IN_OTHER = build_expression("service", "In", "other")
NOT_IN_OTHER = build_expression("service", "NotIn", "other")
HAS_SERVICE_TERM = build_term(build_expression("service", "Exists"), build_expression("absent", "DoesNotExist"))


@pytest.mark.parametrize(
    "pod_spec",
    [
        spec.case("Verify_Matching_Inter_Pod-Affinity_Respected", build_pod_affinity(build_term(IN_SCAN)), id="in"),
        spec.case(
            "Verify_Matching_Inter_Pod-Affinity_Respected_For_NotIn_Operator",
            build_pod_affinity(build_term(NOT_IN_OTHER)),
            id="not-in",
        ),
        spec.case(
            "Verify_Inter-Pod-Affinity_With_Multiple_Affinities",
            build_pod_affinity(HAS_SERVICE_TERM, build_term(IN_SCAN, NOT_IN_OTHER)),
            id="two-terms",
        ),
        spec.case(
            "Verfiy_Matched_Pod_Affinity_Anti_Affinity_Respected",
            build_pod_affinity(build_term(IN_SCAN), anti_affinity_term=build_term(IN_OTHER)),
            id="idle-anti-affinity",
        ),
    ],
)
def test_pod_affinity_colocates_the_pod(queue, loaded_node, pod_spec):
    assert queue.submit(spec=pod_spec).wait_running().node == loaded_node.name


@pytest.mark.parametrize(
    ("pod_spec", "reason"),
    [
        spec.case(
            "Verify_Matching_Inter-Pod-Affinity_Under_Diff_NS",
            build_pod_affinity(build_term(IN_SCAN, namespaces=["elsewhere"])),
            "pod affinity",
            id="other-namespace",
        ),
        spec.case(
            "Verify_Inter-Pod-Affinity_With_UnMatching_LabelSelector",
            build_pod_affinity(build_term(IN_OTHER)),
            "pod affinity",
            id="other-label",
        ),
        spec.case(
            "Verify_Pod_Affinity_With_One_UnMatched_Expression",
            build_pod_affinity(HAS_SERVICE_TERM, build_term(IN_OTHER, NOT_IN_OTHER)),
            "pod affinity",
            id="one-wrong-term",
        ),
        spec.case(
            "Verify_Matched_Pod_Affinity_Unmatched_Pod_Antiaffinity",
            build_pod_affinity(build_term(IN_SCAN), anti_affinity_term=build_term(IN_SCAN)),
            "pod anti-affinity",
            id="contradiction",
        ),
    ],
)
def test_pod_with_unmet_affinity_is_unschedulable(queue, loaded_node, pod_spec, reason):
    queue.submit(spec=pod_spec).wait_pending(f"didn't match {reason} rules").wait_unschedulable()


@spec("Verify_Not_Matching_Inter_Pod-Affinity_Respected")
def test_pod_affinity_blocks_the_pod_until_a_matching_pod_is_bound(cluster, queue):
    cluster.nodes(2)
    pod = (
        queue.submit(spec=build_pod_affinity(build_term(IN_SCAN)))
        .wait_pending("didn't match pod affinity rules")
        .wait_unschedulable()
    )
    matching_pod = queue.submit(labels={"service": "scan"}).wait_bound()
    assert pod.wait_bound().node == matching_pod.node
