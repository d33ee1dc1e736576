"""Rules of the oracles that follow YuniKorn's source, each on a history that holds and one that does not."""

import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.policy.preemption import Law
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.core_events import ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import SchedulerRestarted
from tests.histories import QUOTA_DELAY, RunBuilder, find_exemption_reasons, find_violations

MEMBER = {objects.TASK_GROUP_NAME: "w"}
GANG = {objects.TASK_GROUPS: json.dumps([{"name": "w", "minMember": 1, "minResource": {"cpu": "100m"}}])}


def build_run(release="1.9.0", slots=4):
    run = RunBuilder(release)
    run.add_node(slots=slots)
    run.configure_queue("root.a")
    return run


def test_constructed_run_holds_and_counts_its_objects():
    run = build_run()
    run.run_pod("p")
    verdict = evaluate_oracles(run.build())
    # The pod, its application, the node, two queues, the partition, the cache and the scheduler.
    assert (verdict.status, verdict.count_checked_objects(), verdict.exemptions) == ("holds", 8, [])


@pytest.mark.parametrize(
    ("own_cpu", "sidecar_cpu", "expected"), [("100m", "50m", set()), ("150m", "0", {"TaskGroupOverallocated"})]
)
def test_placeholder_may_exceed_min_resource_only_by_what_the_api_server_adds(own_cpu, sidecar_cpu, expected):
    run = build_run()
    run.run_pod("driver", app="gang", annotations=GANG)
    run.submit("tg-gang-w-1", app="gang", annotations=MEMBER | {objects.PLACEHOLDER: "true"})
    run.pods["tg-gang-w-1"].spec.containers = [
        objects.Container("pause", objects.Requirements({"cpu": own_cpu})),
        objects.Container("injected", objects.Requirements({"cpu": sidecar_cpu})),
    ]
    run.bind("tg-gang-w-1")
    assert find_violations(run.build()) == expected


@pytest.mark.parametrize(("setting", "expected"), [("true", set()), ("false", {"FieldMismatch"})])
def test_task_group_is_not_sent_while_gang_scheduling_is_disabled(setting, expected):
    run = build_run()
    run.run_pod("member", annotations=GANG | MEMBER)
    record = run.build()
    record.final.dump.config.extra.disable_gang_scheduling = setting
    record.final.dump.applications[0].allocations[0].task_group_name = ""
    record.final.dump.core_nodes()["n1"].allocations[0].task_group_name = ""
    assert find_violations(record) == expected


@pytest.mark.parametrize(("is_plugin_version", "expected"), [("true", set()), ("false", {"PodWithoutAsk"})])
@pytest.mark.parametrize("annotations", [{objects.YK + "ignore-application": "true"}, {}])
def test_plugin_mode_leaves_some_pods_to_the_default_scheduler(is_plugin_version, expected, annotations):
    run = build_run("1.7.0")
    run.submit("p", annotations=annotations)
    if not annotations:
        run.pods["p"].metadata.labels.clear()
    run.app_queues.clear()
    record = run.build()
    record.final.dump.cluster_info[0].rm_build_information[0].is_plugin_version = is_plugin_version
    assert find_violations(record) == expected


def test_cpu_in_a_queue_is_an_ordinary_type_and_gets_advice():
    run = build_run()
    run.partition.get_queues_by_path()["root.a"].resources.max = {"cpu": "2"}
    run.reload()
    record = run.build()
    assert record.final.dump.queue_tree()["root.a"].max_resource == {"cpu": 2}
    verdict = evaluate_oracles(record)
    assert (verdict.status, [type(each).__name__ for each in verdict.advisories]) == (
        "holds",
        ["CpuResourceConfigured"],
    )


LONG_NAMESPACE = "n" * 60


@pytest.mark.parametrize("has_api_objects", [True, False])
@pytest.mark.parametrize(
    ("app_id", "has_pod"), [(f"{'n' * 26}-p", True), (f"yunikorn-{'n' * 54}", True), (f"{'n' * 26}-another-uid", False)]
)
def test_generated_application_ids_are_matched_to_their_pods(app_id, has_pod, has_api_objects):
    run = build_run()
    run.submit("p", scheduling_gates=[objects.Named("gate")])
    run.pods["p"].metadata.labels.clear()
    run.pods["p"].metadata.namespace = LONG_NAMESPACE
    run.app_queues = {app_id: "root.a"}
    record = run.build()
    record.final.dump.applications[0].state = "New"
    cache = record.final.dump.rm_diagnostics.cache
    cache.pods = {f"{LONG_NAMESPACE}/p": cache.pods["ns/p"]}
    if not has_api_objects:
        record.final.pods = None
    assert find_violations(record) == (set() if has_pod else {"ApplicationWithoutPods"})


@pytest.mark.parametrize(("release", "is_advisory"), [("1.8.0", True), ("1.9.0", False), ("", False)])
def test_cordon_must_reach_the_core_from_1_9_on(release, is_advisory):
    run = build_run(release)
    run.nodes["n1"].spec.unschedulable = True
    record = run.build()
    assert evaluate_oracles(record).findings == []
    record.final.dump.core_nodes()["n1"].schedulable = True
    assert [finding.advisory for finding in evaluate_oracles(record).findings] == [is_advisory]


@pytest.mark.parametrize(("release", "grace_period"), [("1.9.0", 2), ("", 33)])
def test_later_builds_get_time_to_retry_a_bind(release, grace_period):
    run = build_run(release)
    run.run_pod("p")
    record = run.build()
    record.final.pods[0] = replace(
        run.pods["p"], spec=replace(run.pods["p"].spec, node_name=""), status=objects.PodStatus()
    )
    cache = record.final.dump.rm_diagnostics.cache
    cache.scheduling_state["ns/p"] = dump.Assignment("p", "n1", assumed=True, all_volumes_bound=True)
    cache.statistics.assumed = 1
    cache.pods["ns/p"].status = objects.PodStatus()
    violations = evaluate_oracles(record).violations
    assert {(each.oracle, each.grace_period) for each in violations} == {
        (oracle, grace_period) for oracle in ("O1", "O3", "O6a", "O6b")
    }


def run_preemption(victim_queue="root.b", victim_app="victim", **victim_queue_options):
    run = build_run(slots=2)
    run.configure_queue("root.a", guaranteed=2)
    run.configure_queue("root.b", **victim_queue_options)
    run.run_pod("other", "root.b")
    run.run_pod("victim", victim_queue, app=victim_app)
    run.wait(5)
    run.submit("preemptor", "root.a")
    run.wait(40)
    run.evict("victim")
    run.bind("preemptor")
    return run


@pytest.mark.parametrize(
    ("options", "laws"),
    [
        ({}, []),
        ({"guaranteed": 1}, []),
        ({"guaranteed": 1.5}, [Law.VICTIM_QUEUE_LEFT_UNDER_GUARANTEE]),
        ({"guaranteed": 2}, [Law.VICTIM_QUEUE_NOT_OVER_GUARANTEE]),
        ({"victim_queue": "root.a", "victim_app": "preemptor"}, [Law.SAME_APPLICATION]),
        ({"victim_queue": "root.a"}, [Law.SAME_QUEUE]),
    ],
)
def test_illegal_eviction_names_the_law(options, laws):
    findings = [
        each for each in evaluate_oracles(run_preemption(**options).build()).violations if each.oracle == "LAWS"
    ]
    assert [law for finding in findings for _, law in finding.objections] == laws


@pytest.mark.parametrize(
    "entry",
    [
        'Preempting task\t{"victimAllocationKey": "victim"}',
        'try to release pod from application\t{"taskID": "victim", "terminationType": "PREEMPTED_BY_SCHEDULER"}',
    ],
    ids=["core", "shim"],
)
@pytest.mark.parametrize(("selection_delay", "is_exempt"), [(1, True), (-0.005, False)])
def test_deletion_that_precedes_the_selection_of_a_victim_is_not_its_eviction(entry, selection_delay, is_exempt):
    run = run_preemption(guaranteed=2)
    (deletion,) = [change for change in run.history.pods if change.deleted]
    timestamp = datetime.fromtimestamp(deletion.at + selection_delay, UTC).isoformat(timespec="milliseconds")
    run.history.log = f"{timestamp}\tINFO\t{entry}\n"
    record = run.build()
    assert ("already-terminating" in find_exemption_reasons(record)) == is_exempt
    assert ("IllegalEviction" in find_violations(record)) != is_exempt


REMOVAL_CASES = pytest.mark.parametrize(
    ("status", "removal", "is_violated"),
    [
        ("Draining", "restart", False),
        ("Draining", "cleanup", False),
        ("Draining", "", True),
        ("Active", "restart", True),
    ],
)


def remove_last_queue(run, status, removal):
    """Give root.b the `status` at the last reload, and record a `removal` just after that."""
    reload = run.history.reloads[-1]
    reload.root.children[-1].status = status
    at = reload.at + 0.001
    if removal == "restart":
        run.history.events.append(SchedulerRestarted(at=at))
    elif removal == "cleanup":
        run.history.core_events.insert(
            0, CoreEvent(at, 0, 0, ObjectType.QUEUE, ChangeType.REMOVE, 0, "root.b", "", "", {})
        )


@REMOVAL_CASES
def test_guarantee_of_a_draining_queue_ends_with_its_removal(status, removal, is_violated):
    run = run_preemption(guaranteed=2)
    remove_last_queue(run, status, removal)
    record = run.build()
    record.final.dump.queue_tree()["root.b"].guaranteed_resource = {}
    assert ("IllegalEviction" in find_violations(record)) == is_violated


@REMOVAL_CASES
def test_maximum_of_a_draining_queue_ends_with_its_removal(status, removal, is_violated):
    run = build_run()
    run.configure_queue("root.b", maximum=1)
    remove_last_queue(run, status, removal)
    run.wait(10)
    run.run_pod("large", "root.b", size=2)
    record = run.build()
    assert ("LimitExceededByBind" in find_violations(record)) == is_violated
    assert ("queue-removed" in find_exemption_reasons(record)) != is_violated


@pytest.mark.parametrize(("properties", "expected"), [(QUOTA_DELAY, {"MaximumNotEnforced"}), ({}, set())])
def test_lowered_maximum_must_be_enforced_only_while_a_delay_is_configured(properties, expected):
    run = build_run()
    run.partition.preemption = dump.ConfiguredPreemption(quota_preemption_enabled=True)
    run.configure_queue("root.a", maximum=2, properties=QUOTA_DELAY)
    run.run_pod("first")
    run.run_pod("second")
    run.wait(10)
    run.configure_queue("root.a", maximum=1, properties=properties)
    run.wait(30)
    record = run.build()
    record.final.dump.queue_tree()["root.a"].quota_preemption_delay = "1s"
    assert find_violations(record) == expected


@pytest.mark.parametrize(("preemptor_requests_memory", "expected"), [(False, set()), (True, {"IllegalEviction"})])
def test_victims_guarantee_counts_in_the_types_that_the_preemptor_requests(preemptor_requests_memory, expected):
    run = run_preemption()
    for change in run.history.pods:
        if change.pod.name == "victim" or (change.pod.name == "preemptor" and preemptor_requests_memory):
            change.pod.spec.containers[0].resources.requests["memory"] = "1"
    for reload in run.history.reloads[-1:]:
        reload.root.children[-1].guaranteed_resource = {"memory": 50}
    assert find_violations(run.build()) & {"IllegalEviction"} == expected


@pytest.mark.parametrize("terminating_names", [[], ["p2", "p3"]])
def test_only_the_surplus_victims_are_needless(terminating_names):
    run = build_run(slots=6)
    run.configure_queue("root.b", guaranteed=3)
    for name in "p1", "p2", "p3", "p4":
        run.run_pod(name)
    run.submit("large", "root.b", size=3)
    run.wait(40)
    for name in "p1", "p2", "p3":
        run.evict(name, is_terminating=name in terminating_names)
    run.bind("large")
    for name in terminating_names:
        run.delete(name)
    assert [type(each).__name__ for each in evaluate_oracles(run.build()).findings] == ["NeedlessEviction"] * 2


@pytest.mark.parametrize("state", ["Failed", "Rejected"])
def test_pod_of_a_failed_application_is_not_exempt(state):
    run = build_run()
    run.submit("p")
    run.app_queues.clear()
    record = run.build()
    record.final.dump.applications.append(dump.Application("p", "root.a", state))
    assert find_violations(record) == {"PodWithoutAsk"}


@pytest.mark.parametrize(("seconds", "is_exempt"), [(59, True), (61, False)])
def test_exemption_of_a_terminating_pod_ends(seconds, is_exempt):
    run = build_run()
    run.run_pod("p")
    pod = run.pods.pop("p")
    pod.metadata.deletion_timestamp = datetime.fromtimestamp(run.now, UTC)
    run.wait(seconds)
    record = run.build()
    record.final.pods.append(pod)
    assert ("terminating" in find_exemption_reasons(record)) == is_exempt
    assert ("BoundButNotAllocated" in find_violations(record)) != is_exempt


@pytest.mark.parametrize(("seconds", "expected"), [(59, set()), (61, {"ApplicationWithoutPods"})])
def test_exemption_of_a_completing_application_ends(seconds, expected):
    run = build_run()
    run.run_pod("p")
    run.delete("p")
    record = run.build()
    record.final.at += seconds
    assert find_violations(record) == expected


def test_findings_outside_a_shared_runs_scope_are_counted():
    run = build_run()
    record = run.build()
    record.final.dump.partitions[0].total_nodes = 7
    assert find_violations(record) == {"FieldMismatch"}
    record.scope = ["t123456"]
    assert (find_violations(record), find_exemption_reasons(record)) == (set(), {"out-of-scope"})


def test_each_field_of_one_queue_has_its_own_key():
    record = build_run().build()
    queue = record.final.dump.queue_tree()["root.a"]
    queue.headroom = {"vcore": 1}
    queue.running_apps = 3
    keys = {finding.key for finding in evaluate_oracles(record).violations}
    assert {(key.object, key.field) for key in keys} == {("queue/root.a", "headroom"), ("queue/root.a", "runningApps")}


def test_ask_outlives_its_pod():
    run = RunBuilder()
    run.configure_queue("root.a")
    run.submit("p")
    record = run.build()
    assert find_violations(record) == set()
    record.final.pods.clear()
    assert "StaleAsk" in find_violations(record)


@pytest.mark.parametrize(("memory", "reasons"), [("1G", set()), ("1GB", {"invalid-task-groups"})])
def test_pod_with_invalid_task_groups_is_counted(memory, reasons):
    run = build_run()
    task_groups = json.dumps([{"name": "w", "minMember": 1, "minResource": {"memory": memory}}])
    run.run_pod("driver", annotations={objects.TASK_GROUPS: task_groups})
    assert find_exemption_reasons(run.build()) == reasons


@pytest.mark.parametrize(("class_name", "expected"), [("high", set()), ("", {"PlaceholderPriorityMismatch"})])
def test_placeholder_has_the_priority_class_of_its_originator(class_name, expected):
    run = build_run()
    run.run_pod("driver", app="gang", annotations=GANG, priority_class_name="high")
    run.run_pod("tg", app="gang", annotations=MEMBER | {objects.PLACEHOLDER: "true"}, priority_class_name=class_name)
    run.pods["tg"].metadata.owner_references = [objects.Owner("Pod", "driver", "driver")]
    assert find_violations(run.build()) == expected
