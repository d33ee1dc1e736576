"""yunikorn-e2e rehearse: the plan of the copy, the comparison of states, and rehearsals on real YuniKorn."""

import json
import subprocess

import msgspec
import pytest
import yaml
from msgspec.structs import replace

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.store import RECORD_FILE
from pytest_yunikorn.rehearsal.blueprint import MAX_AGE_GROUPS, build_blueprint
from pytest_yunikorn.rehearsal.delays import Delay, find_longest_delay
from pytest_yunikorn.rehearsal.execution import RehearsalResult
from pytest_yunikorn.rehearsal.output import format_result, write_rehearsal_page
from pytest_yunikorn.rehearsal.pod_states import find_effects
from pytest_yunikorn.rehearsal.replica import find_differences
from tests.histories import RunBuilder


@pytest.fixture
def run():
    builder = RunBuilder()
    builder.configure_queue("root.a", maximum=3)
    builder.configure_queue("root.b")
    builder.add_node(slots=8)
    return builder


def list_manifests(blueprint):
    return [manifest for batch in blueprint.pod_batches for manifest in batch]


def build_result(run, source, before):
    record = run.build()
    differences = find_differences(build_blueprint(source), before.final)
    effects = find_effects(before.final, record.final, record.history, before.final.at)
    return RehearsalResult(record, evaluate_oracles(record), before.final, [], differences, effects)


def test_configuration_keeps_the_case_of_user_keys(run):
    run.configure_queue("root.no", properties={"Mixed.Case": "on"}, submit_acl=" team")
    run.partition.placement_rules = [{"Name": "user", "Parent": {"Name": "fixed", "Value": "root.no"}}]
    run.reload()
    (partition,) = yaml.safe_load(build_blueprint(run.build()).config_data["queues.yaml"])["partitions"]
    queue = partition["queues"][0]["queues"][-1]
    assert (queue["name"], queue["properties"], queue["submitacl"]) == ("no", {"Mixed.Case": "on"}, " team")
    assert partition["placementrules"] == [{"name": "user", "parent": {"name": "fixed", "value": "root.no"}}]


def test_copy_has_the_size_priority_and_user_of_its_source(run):
    init_container = objects.Container("init", objects.Requirements({"cpu": "2", "example.com/gpu": "1"}))
    run.run_pod("p", priority=7, priority_class_name="high", init_containers=[init_container])
    record = run.build()
    record.final.dump.applications[0].user = "ann"
    record.final.dump.applications[0].groups = ["staff"]
    blueprint = build_blueprint(record)
    (manifest,) = list_manifests(blueprint)
    assert manifest["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "2000m", "example.com/gpu": "1"},
        "limits": {"example.com/gpu": "1"},
    }
    assert blueprint.priority_classes[manifest["spec"]["priorityClassName"]]["value"] == 7
    assert json.loads(manifest["metadata"]["annotations"][objects.USER_INFO]) == {"user": "ann", "groups": ["staff"]}


def test_omitted_pods_and_claims_are_listed(run):
    run.run_pod("terminating")
    run.evict("terminating", is_terminating=True)
    run.submit("claimant", volumes=[objects.Volume(objects.Claim("data"))])
    blueprint = build_blueprint(run.build())
    assert [manifest["metadata"]["name"] for manifest in list_manifests(blueprint)] == ["claimant"]
    assert [note.object for note in blueprint.omissions] == ["pod/ns/terminating", "pod/ns/claimant"]


def test_pods_are_created_oldest_first_in_a_bounded_number_of_batches(run):
    names = [f"p{99 - index}" for index in range(30)]
    for name in names:
        run.submit(name)
        run.wait(5)
    blueprint = build_blueprint(run.build())
    assert len(blueprint.pod_batches) == MAX_AGE_GROUPS
    assert [manifest["metadata"]["name"] for manifest in list_manifests(blueprint)] == names


def test_only_a_started_gang_is_recovered_without_its_task_groups(run):
    annotations = {objects.TASK_GROUPS: '[{"name": "g", "minMember": 1, "minResource": {"cpu": "100m"}}]'}
    run.run_pod("started", annotations=annotations)
    run.submit("waiting", annotations=annotations)
    blueprint = build_blueprint(run.build())
    declares_gang = [objects.TASK_GROUPS in each["metadata"]["annotations"] for each in list_manifests(blueprint)]
    assert declares_gang == [False, True]
    assert [pod.name for pod in blueprint.started_gang_pods] == ["started"]


def test_started_gang_is_recovered_with_its_remaining_placeholders(run):
    groups = [{"name": name, "minMember": 5, "minResource": {"cpu": "100m"}} for name in ("driver", "executor")]
    run.run_pod("driver", app="job", annotations={objects.TASK_GROUPS: json.dumps(groups)})
    for name in ("tg-1", "tg-2"):
        run.run_pod(name, app="job", annotations={objects.PLACEHOLDER: "true", objects.TASK_GROUP_NAME: "executor"})
    manifest = list_manifests(build_blueprint(run.build()))[0]
    assert json.loads(manifest["metadata"]["annotations"][objects.TASK_GROUPS]) == [groups[1] | {"minMember": 2}]


def test_running_pod_without_an_allocation_is_a_mismatch(run):
    run.run_pod("running")
    blueprint = build_blueprint(run.build())
    copy = run.build().final
    copy.dump.core_nodes()["n1"].allocations = []
    assert [(note.object, note.is_mismatch) for note in find_differences(blueprint, copy)] == [("pod/ns/running", True)]


def test_dump_without_objects_is_refused(run):
    record = run.build()
    with pytest.raises(InputError, match="--objects"):
        build_blueprint(replace(record, final=replace(record.final, pods=None)))


def test_effects_name_evicted_rejected_moved_and_started_pods(run, tmp_path):
    for name in ("<evicted>", "moved", "unchanged"):
        run.run_pod(name)
    run.submit("started")
    run.submit("rejected")
    before = run.build()
    run.wait(10)
    run.evict("<evicted>")
    run.bind("started")
    run.app_queues["moved"] = "root.b"
    after = run.build()
    after.final.dump.app("rejected").state = "Rejected"
    effects = find_effects(before.final, after.final, after.history, before.final.at)
    assert [(effect.kind, effect.pod, effect.is_lost, effect.seconds) for effect in effects] == [
        ("evicted", "ns/<evicted>", True, 10),
        ("rejected", "ns/rejected", False, None),
        ("moved", "ns/moved", False, None),
        ("started", "ns/started", False, 10),
    ]
    result = build_result(run, before, before)
    assert result.status is Status.VIOLATED
    assert "ns/moved: from root.a to root.b" in format_result(result)
    page = write_rehearsal_page(result, tmp_path).read_text()
    assert "ns/&lt;evicted&gt;" in page
    assert "3 → 2" in page
    assert "300m CPU" in page


def test_copy_that_lacks_a_running_pod_is_inconclusive(run):
    run.run_pod("running")
    run.submit("in-flight")
    source = run.build()
    run.bind("in-flight")
    assert build_result(run, source, run.build()).status is Status.HOLDS
    run.delete("running")
    del run.app_queues["running"]
    result = build_result(run, source, run.build())
    assert result.status is Status.INCONCLUSIVE
    assert "running in the source and ended in the copy: pod/ns/running" in format_result(result)


def test_only_a_delay_that_can_act_is_awaited(run):
    run.partition.preemption = dump.ConfiguredPreemption(quota_preemption_enabled=True)
    properties = {"quota.preemption.delay": "2m", "preemption.delay": "40s"}
    run.configure_queue("root.a", guaranteed=3, maximum=3, properties=properties)
    run.run_pod("running", size=2)
    assert find_longest_delay(run.build().final.dump) == Delay(0)
    run.submit("pending")
    assert find_longest_delay(run.build().final.dump) == Delay(40, "preemption.delay", "root.a")
    run.configure_queue("root.a", maximum=1, properties=properties)
    assert find_longest_delay(run.build().final.dump) == Delay(120, "quota.preemption.delay", "root.a")
    assert find_longest_delay(run.build().final.dump, has_changed=False).name != "quota.preemption.delay"
    run.configure_queue("root.a", maximum=1, properties={"preemption.quota.delay": "2m"})
    assert find_longest_delay(run.build().final.dump) == Delay(120, "preemption.quota.delay", "root.a")


@pytest.fixture
def rehearse(run, scheduler_option, warm_cache, command, tmp_path):
    """A function that rehearses a change of the queues on real YuniKorn, and returns the status and the effects."""
    run.configure_queue("root.b", maximum=1)
    run.partition.placement_rules = [{"Name": "provided"}]
    run.reload()
    for name in ("a1", "a2", "a3"):
        run.run_pod(name, annotations={objects.QUEUE: "root.a"})
    run.run_pod("b1", "root.b", annotations={objects.QUEUE: "root.b"})
    # A pod that fits root.b could take its quota during a recovery (the known bug restart-passes-maximum).
    run.submit("b2", "root.b", size=2, annotations={objects.QUEUE: "root.b"})
    (tmp_path / RECORD_FILE).write_bytes(msgspec.json.encode(run.build()))

    def run_rehearsal(queues, *options):
        partition = {
            "name": "default",
            "placementrules": [{"name": "provided"}],
            "queues": [{"name": "root", "submitacl": "*", "queues": queues}],
        }
        (tmp_path / "queues.yaml").write_text(yaml.safe_dump({"partitions": [partition]}))
        arguments = ["rehearse", RECORD_FILE, scheduler_option, "--yunikorn-config=queues.yaml", "--json", *options]
        process = subprocess.run([*command, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=False)
        result = json.loads(process.stdout)
        assert result["copy_matches"]
        assert result["oracles"]["status"] == "holds"
        return process.returncode, [(effect["kind"], effect["queue"]) for effect in result["effects"]]

    return run_rehearsal


def test_restart_moves_and_rejects_the_pods_of_a_removed_queue(rehearse, scheduler_option):
    upgrade_option = scheduler_option.replace("--yunikorn", "--upgrade-to", 1)
    expected = [("rejected", "root.b"), ("moved", "root.b")]
    assert rehearse([{"name": "a"}], upgrade_option, "--restart") == (0, expected)
