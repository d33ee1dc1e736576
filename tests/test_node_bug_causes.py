"""Each bug in tracking nodes is recognised only by its own cause."""

import pytest
from msgspec.structs import replace

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.cache import StaleCachedPod
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk, SchedulablePodPending
from pytest_yunikorn.oracles.checks.shim import AssignedButUnbound
from pytest_yunikorn.oracles.findings import FieldMismatch
from pytest_yunikorn.record import dump, model, objects
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from tests.bug_causes import BIND_FAILURE_LOG, CauseBuilder, list_bug_ids, remove_allocations
from tests.histories import to_resources

RESULT_WITHOUT_NODE_LOG = '\tTarget node was removed while allocating\t{"nodeID": "n1", "appID": "job"}\n'
NODE_REMOVAL_RACE_MESSAGES = [
    "node not found while releasing allocation",
    "allocation is not found, skipping while removing the node",
]


def build_record_with_foreign_pod(is_node_older):
    run = CauseBuilder()
    if is_node_older:
        run.recreate_node()
    run.add_foreign_pod("foreign")
    if not is_node_older:
        run.recreate_node()
    return run.build()


@pytest.mark.parametrize(("is_node_older", "expected"), [(False, ["ended-orphan-stays-cached"]), (True, [])])
def test_stale_foreign_pod_must_have_lost_its_node(is_node_older, expected):
    record = build_record_with_foreign_pod(is_node_older)
    ended_pod = replace(record.final.pods.pop(), status=objects.PodStatus("Succeeded"))
    record.history.pods.append(model.PodChange(record.final.at, ended_pod))
    assert list_bug_ids(record, StaleCachedPod) == expected


@pytest.mark.parametrize(("is_node_older", "expected"), [(False, ["returned-node-forgets-foreign"]), (True, [])])
def test_uncounted_foreign_pod_must_be_older_than_its_node(is_node_older, expected):
    record = build_record_with_foreign_pod(is_node_older)
    allocation = dump.Allocation("foreign", dump.Tags("ns", "foreign"), {"pods": 1})
    record.final.dump.core_nodes()["n1"].foreign_allocations = [allocation]
    assert list_bug_ids(record, FieldMismatch, "occupied") == expected


@pytest.mark.parametrize(("adopted_name", "expected"), [("db", ["YUNIKORN-3374"]), ("another", [])])
def test_assigned_pod_without_an_allocation_needs_its_adoption_by_a_returned_node(adopted_name, expected):
    run = CauseBuilder()
    run.run_pod("db")
    run.recreate_node()
    run.history.log = f'\tAdopting previously orphaned pod\t{{"namespace": "ns", "podName": "{adopted_name}"}}\n'
    record = run.build()
    pod = run.pods["db"]
    record.final.pods[0] = replace(pod, spec=replace(pod.spec, node_name=""), status=objects.PodStatus())
    remove_allocations(record, "db")
    assert list_bug_ids(record, AssignedButUnbound) == expected


@pytest.mark.parametrize(
    ("messages", "leaked_slots", "expected"),
    [
        (NODE_REMOVAL_RACE_MESSAGES, 1, ["release-races-node-removal"]),
        (NODE_REMOVAL_RACE_MESSAGES, 2, []),
        (NODE_REMOVAL_RACE_MESSAGES[:1], 1, []),
    ],
)
def test_pod_that_both_removals_skipped_must_explain_the_whole_leak(messages, leaked_slots, expected):
    run = CauseBuilder()
    run.run_pod("pod")
    run.release_pod("pod")
    run.history.log = "".join(f'{message}\t{{"allocationKey": "pod"}}\n' for message in messages)
    record = run.build()
    for path in "root", "root.a":
        record.final.dump.queue_tree()[path].allocated_resource = to_resources(leaked_slots)
    assert list_bug_ids(record, FieldMismatch, "allocatedResource") == expected


@pytest.mark.parametrize(("message", "is_known"), [("failed plugin: 'NodeResourcesFit'", True), ("another", False)])
def test_pod_is_blocked_by_a_stale_cached_pod_only_if_the_shim_finds_it_too_large(message, is_known):
    run = CauseBuilder()
    run.run_pod("orphan", size=4)
    stale_cache = run.build().final.dump.rm_diagnostics.cache
    run.history.nodes.append(model.NodeChange(run.now, run.nodes["n1"], deleted=True))
    run.add_node()
    run.release_pod("orphan")
    run.submit("next")
    record = run.build()
    cache = record.final.dump.rm_diagnostics.cache
    cache.pods["ns/orphan"] = stale_cache.pods["ns/orphan"]
    cache.scheduling_state["ns/orphan"] = stale_cache.scheduling_state["ns/orphan"]
    record.final.dump.app("next").requests[0].allocation_log = [dump.LogEntry(message)]
    findings = evaluate_oracles(record).findings
    findings = [each for each in findings if isinstance(each, StaleCachedPod | SchedulablePodPending)]
    assert len(findings) == 2
    assert attribute_findings(findings, record).is_known == is_known


@pytest.mark.parametrize(
    ("log_entry_count", "total_containers", "expected"),
    [(1, -1, ["allocation-races-node-removal"]), (0, -1, []), (1, -2, []), (1, 1, [])],
)
def test_allocation_count_may_lack_only_the_allocations_that_lost_their_node(
    log_entry_count, total_containers, expected
):
    run = CauseBuilder()
    run.history.log = RESULT_WITHOUT_NODE_LOG * log_entry_count
    record = run.build()
    record.final.dump.partitions[0].total_containers = total_containers
    assert list_bug_ids(record, FieldMismatch, "totalContainers") == expected


@pytest.mark.parametrize(
    ("app_id", "leaked_slots", "expected"),
    [("job", 1, ["allocation-races-node-removal"]), ("job", 2, []), ("db", 1, [])],
)
def test_application_may_count_twice_only_its_allocations_that_lost_their_node(app_id, leaked_slots, expected):
    run = CauseBuilder()
    run.submit(app_id)
    run.history.log = RESULT_WITHOUT_NODE_LOG
    record = run.build()
    record.final.dump.app(app_id).used_resource = to_resources(leaked_slots)
    assert list_bug_ids(record, FieldMismatch, "usedResource") == expected


@pytest.mark.parametrize(
    ("log", "is_node_deleted", "expected"),
    [(BIND_FAILURE_LOG, True, ["YUNIKORN-2884"]), (BIND_FAILURE_LOG, False, []), ("", True, [])],
    ids=["both", "failure-only", "deletion-only"],
)
def test_pod_is_stranded_without_a_fault_only_if_its_bind_failed_on_a_deleted_node(log, is_node_deleted, expected):
    run = CauseBuilder()
    run.submit("db")
    run.history.core_events.append(
        CoreEvent(run.now, 0, 1, ObjectType.NODE, ChangeType.ADD, ChangeDetail.NODE_ALLOCATION, "n1", "db", "", {})
    )
    if is_node_deleted:
        run.recreate_node()
    run.history.log = log
    record = run.build()
    record.final.dump.app("db").requests.clear()
    assert list_bug_ids(record, PodWithoutAsk) == expected
