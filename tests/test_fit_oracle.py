"""FIT and PROGRESS on constructed histories: each constraint once met and once broken."""

import pytest
from msgspec.structs import replace

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.policy.fit import Constraint
from pytest_yunikorn.record import model
from pytest_yunikorn.record.events import PodBoundByTest, WatchHeld
from pytest_yunikorn.record.objects import REQUIRED, Claim, NodeSpec, Port, Taint, Toleration, Volume
from tests.histories import RunBuilder, find_exemption_reasons, find_violations

WEB = {"role": "web"}


class ConstraintRun(RunBuilder):
    """Nodes n1 and n2 are in zone a, and n3 is in zone b."""

    def __init__(self):
        super().__init__()
        self.configure_queue("root.a")
        for name, zone in ("n1", "a"), ("n2", "a"), ("n3", "b"):
            self.add_node(name)
            self.nodes[name].metadata.labels = {"zone": zone, "host": name, "cores": "8"}
        self.wait(10)

    def submit(self, name, queue="root.a", labels=None, ports=(), **options):
        super().submit(name, queue, **options)
        self.pods[name].metadata.labels.update(labels or {})
        self.pods[name].spec.containers[0].ports = list(ports)

    def edit_node(self, name, labels=None, **spec):
        node = self.nodes[name]
        metadata = replace(node.metadata, labels=node.metadata.labels | (labels or {}))
        self.nodes[name] = replace(node, metadata=metadata, spec=NodeSpec(**spec))
        self.history.nodes.append(model.NodeChange(self.now, self.nodes[name]))

    def find_broken_constraints(self):
        violations = evaluate_oracles(self.build()).violations
        return [finding.constraint for finding in violations if finding.oracle == "FIT"]

    def find_suggested_nodes(self):
        violations = evaluate_oracles(self.build()).violations
        return [finding.node for finding in violations if finding.check == "fits_but_waits"]


@pytest.fixture
def run():
    return ConstraintRun()


def build_node_affinity(key, operator, *values, kind="matchExpressions"):
    terms = [{}, {kind: [{"key": key, "operator": operator, "values": list(values)}]}]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def build_pod_affinity(kind, **fields):
    return {kind: {REQUIRED: [{"labelSelector": {"matchLabels": WEB}, "topologyKey": "zone", **fields}]}}


def build_spread(**fields):
    constraint = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    return [{**constraint, "labelSelector": {"matchLabels": WEB}, **fields}]


@pytest.mark.parametrize(
    ("affinity", "is_allowed"),
    [
        (build_node_affinity("zone", "In", "a", "c"), True),
        (build_node_affinity("zone", "In", "b"), False),
        (build_node_affinity("absent", "NotIn", "a"), True),
        (build_node_affinity("zone", "NotIn", "a"), False),
        (build_node_affinity("zone", "Exists"), True),
        (build_node_affinity("absent", "Exists"), False),
        (build_node_affinity("absent", "DoesNotExist"), True),
        (build_node_affinity("zone", "DoesNotExist"), False),
        (build_node_affinity("cores", "Gt", "7"), True),
        (build_node_affinity("cores", "Gt", "8"), False),
        (build_node_affinity("cores", "Lt", "10"), True),
        (build_node_affinity("cores", "Lt", "8"), False),
        (build_node_affinity("zone", "Lt", "8"), False),
        (build_node_affinity("metadata.name", "In", "n1", kind="matchFields"), True),
        (build_node_affinity("metadata.name", "NotIn", "n1", kind="matchFields"), False),
    ],
)
def test_node_affinity_operators(run, affinity, is_allowed):
    run.submit("pod", affinity=affinity)
    assert (run.find_suggested_nodes() == ["n1"]) is is_allowed
    run.bind("pod", "n1")
    assert run.find_broken_constraints() == ([] if is_allowed else [Constraint.NODE_AFFINITY])


@pytest.mark.parametrize(
    ("edit", "constraint"),
    [
        ({"labels": {"zone": "c"}}, Constraint.NODE_SELECTOR),
        ({"unschedulable": True}, Constraint.CORDON),
        ({"taints": [Taint("gpu", "", "NoSchedule")]}, Constraint.TAINT),
    ],
)
@pytest.mark.parametrize(("seconds", "is_known"), [(1, False), (6, True)])
def test_node_edit_counts_once_the_scheduler_must_have_it(run, edit, constraint, seconds, is_known):
    run.edit_node("n1", **edit)
    run.wait(seconds)
    run.run_pod("pod", node_selector={"zone": "a"})
    assert run.find_broken_constraints() == ([constraint] if is_known else [])


def test_tolerated_taint_and_cordon_allow_a_bind(run):
    run.edit_node("n1", unschedulable=True, taints=[Taint("gpu", "", "NoSchedule")])
    run.wait(6)
    run.run_pod("pod", tolerations=[Toleration(operator="Exists")])
    assert run.find_broken_constraints() == []


def test_held_watch_allows_any_earlier_node_state(run):
    run.edit_node("n1", unschedulable=True)
    run.wait(6)
    run.run_pod("pod")
    run.history.events.append(WatchHeld("nodes", "resume", at=run.now))
    assert run.find_broken_constraints() == []


def test_bind_by_the_test_is_not_the_schedulers(run):
    run.run_pod("pod", node_selector={"zone": "b"})
    run.history.events.append(PodBoundByTest("pod/ns/pod", "n1", at=run.now))
    assert run.find_broken_constraints() == []


# The options of a pod that runs on n1, those of a second pod, the constraint, an excluded node and an allowed one.
INTER_POD_CASES = {
    "host-port": ({"ports": [Port(80, "", "TCP")]}, {"ports": [Port(80, "10.0.0.1", "TCP")]}, "host port", "n1", "n2"),
    "affinity": ({"labels": WEB}, {"affinity": build_pod_affinity("podAffinity")}, "pod affinity", "n3", "n2"),
    "self-affinity": (
        {"labels": WEB},
        {"labels": WEB, "affinity": build_pod_affinity("podAffinity")},
        "pod affinity",
        "n3",
        "n2",
    ),
    "anti-affinity": (
        {"labels": WEB},
        {"affinity": build_pod_affinity("podAntiAffinity", namespaceSelector={})},
        "pod anti-affinity",
        "n2",
        "n3",
    ),
    "existing-anti-affinity": (
        {"affinity": build_pod_affinity("podAntiAffinity")},
        {"labels": WEB},
        "anti-affinity of another pod",
        "n2",
        "n3",
    ),
    "spread": (
        {"labels": WEB},
        {"labels": WEB, "topology_spread_constraints": build_spread()},
        "topology spread",
        "n2",
        "n3",
    ),
}


@pytest.mark.parametrize("name", INTER_POD_CASES)
@pytest.mark.parametrize("is_allowed", [True, False])
def test_inter_pod_constraint_decides_binds_and_progress(run, name, is_allowed):
    first_options, second_options, constraint, excluded_node, allowed_node = INTER_POD_CASES[name]
    node = allowed_node if is_allowed else excluded_node
    for other_node in sorted(run.nodes.keys() - {node}):
        run.run_pod(f"filler-{other_node}", node=other_node, size=3)
    run.run_pod("first", node="n1", **first_options)
    run.submit("second", size=2, **second_options)
    assert run.find_suggested_nodes() == ([node] if is_allowed else [])
    run.bind("second", node)
    assert run.find_broken_constraints() == ([] if is_allowed else [constraint])


def test_first_pod_with_affinity_to_itself_may_go_anywhere(run):
    run.submit("pod", labels=WEB, affinity=build_pod_affinity("podAffinity"))
    assert run.find_suggested_nodes() == ["n1"]
    run.bind("pod", "n3")
    assert run.find_broken_constraints() == []


@pytest.mark.parametrize("fields", [{"namespaces": ["other"]}, {"topologyKey": "absent"}, {"topologyKey": "host"}])
def test_anti_affinity_is_limited_to_its_namespaces_and_domain(run, fields):
    run.run_pod("first", labels=WEB)
    run.run_pod("second", node="n2", affinity=build_pod_affinity("podAntiAffinity", **fields))
    assert run.find_broken_constraints() == []


def test_pod_that_left_before_the_bind_does_not_repel(run):
    run.run_pod("first", labels=WEB)
    run.submit("second", affinity=build_pod_affinity("podAntiAffinity"))
    run.delete("first")
    run.bind("second")
    assert run.find_broken_constraints() == []


@pytest.mark.parametrize(
    ("fields", "is_allowed"),
    [
        ({}, True),
        ({"nodeAffinityPolicy": "Ignore"}, False),
        ({"nodeAffinityPolicy": "Ignore", "maxSkew": 2}, True),
        ({"nodeAffinityPolicy": "Ignore", "whenUnsatisfiable": "ScheduleAnyway"}, True),
        ({"minDomains": 2}, False),
        ({"minDomains": 2, "matchLabelKeys": ["revision"]}, True),
        ({"topologyKey": "absent"}, False),
    ],
)
def test_spread_fields(run, fields, is_allowed):
    run.run_pod("first", labels=WEB)
    labels = {**WEB, "revision": "2"}
    run.run_pod(
        "second", labels=labels, node_selector={"zone": "a"}, topology_spread_constraints=build_spread(**fields)
    )
    assert run.find_broken_constraints() == ([] if is_allowed else [Constraint.TOPOLOGY_SPREAD])


def test_namespace_labels_are_unknown(run):
    run.run_pod("first", labels=WEB)
    affinity = build_pod_affinity("podAntiAffinity", namespaceSelector={"matchLabels": {"team": "x"}})
    run.submit("second", affinity=affinity, node_selector={"zone": "a"})
    assert (run.find_suggested_nodes(), find_exemption_reasons(run.build())) == ([], {"constraints-not-modelled"})
    run.bind("second")
    assert (run.find_broken_constraints(), find_exemption_reasons(run.build())) == ([], {"other-pods-uncertain"})


def test_relabelled_node_exempts_earlier_binds(run):
    run.run_pod("first", labels=WEB)
    run.run_pod("second", node="n3", affinity=build_pod_affinity("podAntiAffinity"))
    run.edit_node("n3", labels={"zone": "a"})
    assert (run.find_broken_constraints(), find_exemption_reasons(run.build())) == ([], {"topology-changed"})


def test_pending_pod_with_a_claim_is_exempt(run):
    run.submit("pod", volumes=[Volume(Claim("data"))])
    assert (find_violations(run.build()), find_exemption_reasons(run.build())) == (set(), {"constraints-not-modelled"})


@pytest.mark.parametrize(
    "port", [Port(81, "10.0.0.1", "TCP"), Port(80, "10.0.0.2", "TCP"), Port(80, "10.0.0.1", "UDP"), Port(80)]
)
def test_host_ports_that_differ_or_have_no_recorded_protocol_do_not_conflict(run, port):
    run.run_pod("first", ports=[Port(80, "10.0.0.1", "TCP")])
    run.run_pod("second", ports=[port])
    assert run.find_broken_constraints() == []
