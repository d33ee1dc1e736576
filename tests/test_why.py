"""`why` on constructed states: one for each cause, and those in which it must not name one."""

import json
import random

import msgspec
import pytest
from msgspec.structs import replace

from pytest_yunikorn.cli import main
from pytest_yunikorn.explanation import Explainer
from pytest_yunikorn.explanation.node_groups import NodeGrouper
from pytest_yunikorn.explanation.rendering import build_explanation_json, format_groups
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.state.cluster_state import ClusterState
from tests.histories import NAMESPACE, RunBuilder
from tests.recorded import HEALTHY_NAMES, build_kubectl_list, load_recording

CLAIM = [objects.Volume(objects.Claim("data"))]


@pytest.fixture
def run():
    builder = RunBuilder()
    builder.add_node("n1", slots=8)
    builder.configure_queue("root.a")
    return builder


def build_idle_record(run, idle_seconds=100):
    """Return the record as files would give it, `idle_seconds` after the last change."""
    record = replace(run.build(), history=None)
    record.final.dump.timestamp += idle_seconds * 1e9
    return record


def explain(record, name="p"):
    results = {each.pod: build_explanation_json(each) for each in Explainer(ClusterState(record)).explain_pods()}
    return results[f"{NAMESPACE}/{name}"]


def list_causes(result):
    return [each["cause"] for each in (result, *result["other_obstacles"])]


def test_queue_maximum_gives_the_smallest_value_for_each_exceeded_queue(run):
    run.configure_queue("root.a", maximum=4)
    run.configure_queue("root.a.b", maximum=3)
    run.run_pod("running", "root.a.b", size=3)
    run.submit("p", "root.a.b", size=2)
    result = explain(run.build())
    assert result["summary"] == "root.a.b is at 300m of 300m CPU; a request of 200m CPU needs 200m CPU more"
    assert (result["cause"], result["required_maximum"]) == ("queue-maximum", {"vcore": 500})
    assert [(each["queue"], each["shortfall"]) for each in result["other_obstacles"]] == [("root.a", {"vcore": 100})]


def test_application_limit_blocks_only_an_application_that_has_not_started(run):
    run.configure_queue("root.a", max_applications=1)
    run.run_pod("running")
    run.submit("p")
    run.submit("sibling", app="running", size=9)
    record = run.build()
    assert list_causes(explain(record)) == ["application-limit"]
    assert explain(record)["required_max_applications"] == 2
    assert list_causes(explain(record, "sibling")) == ["insufficient-resources"]


@pytest.mark.parametrize("bound", [{"MaxApplications": 1}, {"MaxResources": {"vcore": "100m"}}])
@pytest.mark.parametrize(
    ("subject", "other_user", "expected_cause"),
    [
        ({"Users": ["*"]}, "ann", "user-limit"),
        ({"Users": ["ann"]}, "ann", "user-limit"),
        ({"Users": ["*"]}, "bob", "scheduler-fault"),
        ({"Groups": ["dev"]}, "bob", "group-limit"),
        ({"Groups": ["ops"]}, "bob", "scheduler-fault"),
    ],
)
def test_limits_count_only_the_same_user_or_group(run, bound, subject, other_user, expected_cause):
    run.configure_queue("root.a", limits=[subject | bound])
    run.run_pod("running")
    run.submit("p")
    record = build_idle_record(run)
    for app in record.final.dump.applications:
        app.user = "ann" if app.id == "p" else other_user
        app.groups = ["dev"]
    assert list_causes(explain(record)) == [expected_cause]


def test_group_limit_is_unknown_in_a_record_without_groups(run):
    run.configure_queue("root.a", limits=[{"Groups": ["dev"], "MaxApplications": 1}])
    run.submit("p")
    assert list_causes(explain(build_idle_record(run))) == ["unknown"]


def test_full_cluster_is_insufficient_resources_and_names_the_closest_node(run):
    run.add_node("n2", slots=8)
    run.run_pod("first", size=8)
    run.run_pod("second", size=6, node="n2")
    run.submit("p", size=3)
    result = explain(run.build())
    assert list_causes(result) == ["insufficient-resources"]
    assert (result["node"], result["shortfall"]) == ("n2", {"vcore": 100})


def test_node_that_is_reserved_for_another_pod_is_no_fault(run):
    run.submit("large", size=9)
    run.submit("p")
    record = build_idle_record(run)
    core_node = record.final.dump.core_nodes()["n1"]
    core_node.is_reserved = True
    core_node.reservations = ["large"]
    assert explain(record)["reserved_for"] == [f"pod/{NAMESPACE}/large"]


def test_constraint_lists_every_change_for_the_selected_node(run):
    run.add_node("n2")
    run.nodes["n2"].metadata.labels = {"disk": "ssd"}
    run.nodes["n2"].spec = objects.NodeSpec(True, [objects.Taint("gpu", "yes", "NoSchedule")])
    run.submit("p", node_selector={"disk": "ssd"})
    result = explain(run.build())
    assert (result["cause"], result["node"]) == ("constraint", "n2")
    assert result["fix"] == "uncordon n2; and add a toleration of gpu=yes:NoSchedule, or remove that taint from n2"


@pytest.mark.parametrize(
    ("size", "expected_causes"), [(1, ["constraint"]), (9, ["insufficient-resources", "constraint"])]
)
def test_selector_that_matches_no_node(run, size, expected_causes):
    run.submit("p", size=size, node_selector={"disk": "ssd"})
    assert list_causes(explain(run.build())) == expected_causes


def test_gang_member_gets_the_limit_that_admits_all_placeholders(run):
    run.configure_queue("root.a", maximum=3)
    run.run_pod("running", size=3)
    for name in "ph1", "ph2":
        run.submit(name, app="p", annotations={objects.PLACEHOLDER: "true", objects.TASK_GROUP_NAME: "g"})
    run.submit("p")
    record = run.build()
    record.final.dump.app("p").requests.pop()
    result = explain(record)
    assert result["cause"] == "gang"
    assert [each["required_maximum"] for each in result["placeholder_obstacles"]] == [{"vcore": 500}]


def build_record_without_ask(run, **spec):
    run.submit("p", **spec)
    record = build_idle_record(run)
    record.final.dump.app("p").requests.clear()
    return record


def test_gate_other_scheduler_and_rejection(run):
    record = build_record_without_ask(run, scheduling_gates=[objects.Named("example.com/quota")])
    assert (explain(record)["cause"], explain(record)["gates"]) == ("gate", ["example.com/quota"])
    (pod,) = record.final.pods
    pod.spec = objects.PodSpec(scheduler_name="volcano")
    assert list_causes(explain(record)) == ["other-scheduler"]
    pod.spec = objects.PodSpec(scheduler_name="yunikorn")
    record.final.dump.applications = [dump.Application("p", state="Rejected", rejected_message="no rule matched")]
    for status in objects.PodStatus(), objects.PodStatus("Failed", "ApplicationRejected"):
        pod.status = status
        assert (explain(record)["cause"], explain(record)["message"]) == ("rejected", "no rule matched")
    record.final.dump.applications[0].rejected_message = "failed to place application p: no rule matched"
    assert explain(record)["summary"] == "YuniKorn rejected its application: no rule matched"


@pytest.mark.parametrize(
    ("claim_names", "expected_cause"), [(None, "unknown"), (["other"], "volume"), (["data"], "scheduler-fault")]
)
def test_missing_claim_is_named_only_if_claims_were_collected(run, claim_names, expected_cause):
    record = build_record_without_ask(run, volumes=CLAIM)
    claims = claim_names and [objects.VolumeClaim(objects.Metadata(name, NAMESPACE)) for name in claim_names]
    assert list_causes(explain(record.with_claims(claims))) == [expected_cause]


@pytest.mark.parametrize(("entry_age", "expected_cause"), [(0, "volume"), (60, "unknown")])
def test_volume_failure_counts_only_if_it_is_current(run, entry_age, expected_cause):
    run.submit("p", volumes=CLAIM)
    record = build_idle_record(run)
    record.final.dump.app("p").requests[0].allocation_log = [
        dump.LogEntry(
            "failed plugin: 'VolumeBinding'\nnode(s) had volume node affinity conflict", (99 - entry_age) * 1e9
        ),
        dump.LogEntry("Preemption does not help", 99e9),
    ]
    assert explain(record)["cause"] == expected_cause


@pytest.mark.parametrize(("volumes", "expected_cause"), [(CLAIM, "volume"), ([], "scheduler-fault")])
def test_allocated_pod_that_is_not_bound(run, volumes, expected_cause):
    run.run_pod("p", volumes=volumes)
    record = build_idle_record(run)
    record.final.pods[0].spec.node_name = ""
    record.final.pods[0].status.phase = "Pending"
    record.final.dump.rm_diagnostics.cache.scheduling_state[f"{NAMESPACE}/p"].assumed = True
    assert explain(record)["cause"] == expected_cause


def test_allocation_of_a_deleted_pod_is_a_fault_and_not_a_full_queue(run):
    run.configure_queue("root.a", maximum=1)
    run.run_pod("deleted")
    run.submit("p")
    record = build_idle_record(run)
    assert explain(record)["cause"] == "queue-maximum"
    del record.final.pods[0]
    del record.final.dump.rm_diagnostics.cache.pods[f"{NAMESPACE}/deleted"]
    assert explain(record)["cause"] == "scheduler-fault"
    assert "deleted pods" in explain(record)["summary"]


def test_equal_obstacles_share_one_entry(run):
    for index in range(5):
        run.submit(f"p{index}", size=9)
    lines = format_groups(Explainer(ClusterState(run.build())).explain_pods())
    assert lines[:2] == ["insufficient-resources: 5 pods", "  ns/p0, ns/p1, ns/p2 and 2 more"]
    assert len(lines) == 4


@pytest.mark.parametrize("name", HEALTHY_NAMES)
def test_recorded_healthy_runs_have_no_scheduler_fault(name):
    assert "scheduler-fault" not in {
        each.cause for each in Explainer(ClusterState(load_recording(name))).explain_pods()
    }


@pytest.fixture
def run_why(tmp_path, capsys):
    def run_command(record, *options, with_objects=True):
        (tmp_path / "dump").write_bytes(msgspec.json.encode(record.final.dump))
        (tmp_path / "objects").write_text(json.dumps(build_kubectl_list(record)))
        if with_objects:
            options = (*options, "--objects", str(tmp_path / "objects"))
        return main(["why", str(tmp_path / "dump"), *options]), "".join(capsys.readouterr())

    return run_command


@pytest.mark.parametrize(
    ("size", "idle_seconds", "with_objects", "expected"),
    [
        (9, 100, True, (0, "insufficient-resources", False)),
        (9, 100, False, (0, "insufficient-resources", False)),
        (1, 100, True, (1, "scheduler-fault", False)),
        (1, 0, True, (0, "unknown", True)),
        (1, 100, False, (3, "unknown", False)),
    ],
)
def test_exit_status(run, run_why, size, idle_seconds, with_objects, expected):
    run.submit("p", size=size)
    status, output = run_why(build_idle_record(run, idle_seconds), "--json", with_objects=with_objects)
    result = json.loads(output)
    assert (status, result["cause"], result["in_flight"]) == expected


@pytest.mark.parametrize(
    ("pod_key", "expected_status", "expected_text"),
    [
        ("ns/large", 0, "insufficient-resources: 1 pod"),
        ("ns/running", 0, "does not wait for a scheduler"),
        ("ns/absent", 2, "has no pod ns/absent"),
        ("large", 2, "must be NAMESPACE/NAME"),
    ],
)
def test_pod_option(run, run_why, pod_key, expected_status, expected_text):
    run.run_pod("running")
    run.submit("large", size=9)
    run.submit("stuck")
    status, output = run_why(build_idle_record(run), "--pod", pod_key)
    assert status == expected_status
    assert expected_text in output
    assert "stuck" not in output


def test_wait_that_times_out_prints_the_explanation(run_suite):
    result = run_suite(
        """
        def test_pod(cluster):
            cluster.nodes(1)
            queue = cluster.queue(max=1)
            queue.submit("first").wait_running()
            queue.submit("second").wait_asking().wait_running(timeout=0.5)

        def test_pods(cluster, queue):
            cluster.nodes(1, slots=1)
            pods = queue.submit_app(pods=2, size=2)
            for pod in pods:
                pod.wait_asking()
            cluster.wait("both", lambda: False, pods.explain, timeout=0.1)
        """
    )
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        [
            "*queue-maximum: root.* is at 100m of 100m CPU; a request of 100m CPU needs 100m CPU more",
            "*fix: raise resources.max of root.* to {vcore: 200m}, or free 100m CPU there",
            "*<app-1: Pending>*insufficient-resources*<app-2: Pending>*insufficient-resources*",
        ]
    )


def build_team_term(topology_key, team="a"):
    requirement = {"key": "team", "operator": "In", "values": [team]}
    return {"labelSelector": {"matchExpressions": [requirement]}, "topologyKey": topology_key}


def add_team_pod(run, name, node=None, team="a", **spec):
    run.submit(name, **spec)
    run.pods[name].metadata.labels["team"] = team
    if node:
        run.bind(name, node)


def test_every_inter_pod_constraint_is_listed_with_its_domain_and_skew(run):
    run.nodes["n1"].metadata.labels = {"zone": "east"}
    for name in ("r1", "r2"):
        add_team_pod(run, name, "n1")
    affinity = {
        "podAffinity": {objects.REQUIRED: [build_team_term("rack")]},
        "podAntiAffinity": {objects.REQUIRED: [build_team_term("zone")]},
    }
    spread = build_team_term("zone") | {"maxSkew": 1, "minDomains": 2}
    add_team_pod(run, "p", affinity=affinity, topology_spread_constraints=[spread])
    assert explain(build_idle_record(run))["constraints"] == [
        {"constraint": "pod affinity", "topology_key": "rack", "domain": None},
        {"constraint": "pod anti-affinity", "topology_key": "zone", "domain": "east"},
        {"constraint": "topology spread", "topology_key": "zone", "domain": "east", "required_max_skew": 3},
    ]


def build_random_spec(rng):
    term = build_team_term(rng.choice(["host", "zone"]), rng.choice("ab"))
    requirement = {"key": "zone", "operator": rng.choice(["In", "NotIn"]), "values": ["z0", "z1"]}
    specs = [
        {"node_selector": {"zone": "z0"}},
        {"tolerations": [objects.Toleration(operator="Exists")]},
        {
            "affinity": {
                "nodeAffinity": {objects.REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}}
            }
        },
        {"affinity": {rng.choice(["podAffinity", "podAntiAffinity"]): {objects.REQUIRED: [term]}}},
        {"topology_spread_constraints": [term | {"maxSkew": 1}]},
    ]
    return rng.choice(specs) | rng.choice(specs)


@pytest.mark.parametrize("seed", range(10))
def test_grouped_nodes_give_the_same_results_as_single_nodes(run, monkeypatch, seed):
    rng = random.Random(seed)
    for index in range(2, 14):
        name = f"n{index}"
        run.add_node(name, slots=rng.randint(3, 8))
        run.nodes[name].metadata.labels = {"host": name, "zone": f"z{rng.randrange(4)}"}
        if rng.random() < 0.3:
            run.nodes[name].spec.taints = [objects.Taint("reserved", effect="NoSchedule")]
        if rng.random() < 0.6:
            add_team_pod(run, f"r{index}", name, rng.choice("ab"), **build_random_spec(rng))
    for index in range(30):
        add_team_pod(run, f"p{index}", team=rng.choice("ab"), size=rng.randint(4, 9), **build_random_spec(rng))
    record = build_idle_record(run)

    def summarize_results():
        results = [build_explanation_json(each) for each in Explainer(ClusterState(record)).explain_pods()]
        keys = ("cause", "eligible_nodes", "excluded_nodes", "shortfall")
        return [[result.get(key) for key in keys] + [len(result.get("constraints", []))] for result in results]

    grouped_results = summarize_results()
    monkeypatch.setattr(NodeGrouper, "_get_group_key", lambda self, node_name, distinctions: node_name)
    assert grouped_results == summarize_results()
