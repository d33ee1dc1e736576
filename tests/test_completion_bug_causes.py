"""Each race between a new pod and the end of its application is recognised only by its own cause."""

import pytest
from msgspec.structs import replace

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.alive import AlarmLogged
from pytest_yunikorn.oracles.checks.gang_timeouts import PlaceholderPastTimeout
from pytest_yunikorn.oracles.checks.placement import AllocationWithoutApplication
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk, SchedulablePodPending
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.events import PodDeleted
from tests.bug_causes import HARD_GANG, CauseBuilder, list_bug_ids
from tests.histories import PLACEHOLDER_ANNOTATIONS, to_resources

TASK_ADDITION_LOG = '\ttask added\t{"appID": "db", "taskID": "db", "taskState": "New"}\n'
APP_COMPLETION_LOG = '\tApplication state transition\t{"appID": "db", "destination": "Completed"}\n'
APP_ACCEPTANCE_LOG = '\tApplication state transition\t{"appID": "db", "destination": "Accepted"}\n'
ASK_RECEIPT_LOG = '\thandling new request\t{"appID": "%s", "allocationKey": "db"}\n'
ASK_ADDITION_LOG = '\task added successfully to application\t{"appID": "db", "ask": "db"}\n'
REPLACEMENT_LOG = (
    '\tscheduler replace placeholder processed\t{"allocationKey": "db", "placeholder released allocationKey": "tg"}\n'
)
RELEASE_LOG = '\tremoving allocation from application\t{"allocationKey": "tg", "terminationType": "%s"}\n'
ASK_PANIC_LOG = """panic: runtime error: invalid memory address or nil pointer dereference

goroutine 15 [running]:
github.com/apache/yunikorn-core/pkg/scheduler/objects.(*Queue).incPendingResource(0x0, 0x1)
github.com/apache/yunikorn-core/pkg/scheduler/objects.(*Application).AddAllocationAsk(0x1, 0x1)
"""
ALLOCATION_PANIC_LOG = ASK_PANIC_LOG.replace("incPendingResource", "GetHeadRoom").replace(
    "AddAllocationAsk", "tryAllocate"
)
LATE_ASK_BUG = "completed-application-accepts-ask"


def build_record_with_completed_app(run, log):
    """Submit the pod db, and return a record in which its application is Completed and the core lacks its ask."""
    run.submit("db")
    run.history.log = log
    record = run.build()
    app = record.final.dump.app("db")
    app.requests.clear()
    app.state = "Completed"
    return record


def add_member_to_node(record):
    """Make n1 list an allocation of the pod db, which no application lists."""
    allocation = dump.Allocation("db", dump.Tags("ns", "db"), to_resources(1))
    allocation = replace(allocation, application_id="db", node_id="n1", task_group_name="w")
    record.final.dump.core_nodes()["n1"].allocations.append(allocation)


@pytest.mark.parametrize(
    ("log", "had_ask", "expected"),
    [
        (TASK_ADDITION_LOG + APP_COMPLETION_LOG, False, ["YUNIKORN-3218"]),
        (TASK_ADDITION_LOG + APP_COMPLETION_LOG, True, []),
        (APP_COMPLETION_LOG + TASK_ADDITION_LOG, False, []),
        (TASK_ADDITION_LOG + APP_COMPLETION_LOG + TASK_ADDITION_LOG, False, []),
    ],
    ids=["dropped", "had-ask", "added-later", "added-again"],
)
def test_dropped_pod_must_precede_the_completion_and_have_had_no_ask(log, had_ask, expected):
    run = CauseBuilder()
    run.submit("db")
    if not had_ask:
        run.history.core_events.clear()
    run.history.log = log
    record = run.build()
    record.final.dump.applications.clear()
    assert list_bug_ids(record, PodWithoutAsk) == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (APP_COMPLETION_LOG + ASK_ADDITION_LOG, [LATE_ASK_BUG]),
        (ASK_ADDITION_LOG + APP_COMPLETION_LOG, []),
        (APP_COMPLETION_LOG + APP_ACCEPTANCE_LOG + ASK_ADDITION_LOG, []),
    ],
    ids=["late", "early", "new-application"],
)
def test_lost_ask_must_be_added_to_a_completed_application(log, expected):
    assert list_bug_ids(build_record_with_completed_app(CauseBuilder(), log), PodWithoutAsk) == expected


@pytest.mark.parametrize(
    ("other_size", "counted_size", "is_known"), [(1, 2, True), (1, 3, False), (1, 0, True), (2, 0, False)]
)
def test_late_ask_explains_pending_resources_that_differ_by_at_most_its_size(other_size, counted_size, is_known):
    run = CauseBuilder()
    run.submit("other", size=other_size)
    record = build_record_with_completed_app(run, APP_COMPLETION_LOG + ASK_ADDITION_LOG)
    for queue in record.final.dump.queue_tree().values():
        queue.pending_resource = {"vcore": 100 * counted_size, "pods": 1} if counted_size else {}
    findings = [each for each in evaluate_oracles(record).findings if each.compared_field == "pendingResource"]
    assert attribute_findings(findings, record).is_known == is_known


@pytest.mark.parametrize(("pending_resources", "is_known"), [({}, True), ({"vcore": 200, "pods": 2}, False)])
def test_late_ask_explains_a_pending_pod_only_if_its_queue_counts_nothing(pending_resources, is_known):
    run = CauseBuilder()
    run.submit("other")
    record = build_record_with_completed_app(run, APP_COMPLETION_LOG + ASK_ADDITION_LOG)
    for queue in record.final.dump.queue_tree().values():
        queue.pending_resource = pending_resources
    findings = evaluate_oracles(record).findings
    findings = [each for each in findings if each.oracle == "O6c" or isinstance(each, SchedulablePodPending)]
    assert len(findings) == 2
    assert attribute_findings(findings, record).is_known == is_known


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (ASK_RECEIPT_LOG % "db" + ASK_PANIC_LOG, [LATE_ASK_BUG]),
        (ASK_RECEIPT_LOG % "other" + ASK_PANIC_LOG, []),
        (ASK_RECEIPT_LOG % "db" + APP_ACCEPTANCE_LOG + ASK_PANIC_LOG, []),
        (ASK_ADDITION_LOG + ALLOCATION_PANIC_LOG, [LATE_ASK_BUG]),
        (ALLOCATION_PANIC_LOG, []),
    ],
    ids=["addition", "addition-to-another", "addition-to-reused-id", "allocation", "allocation-without-late-ask"],
)
def test_crash_needs_an_ask_for_a_completed_application(log, expected):
    run = CauseBuilder()
    run.history.log = APP_COMPLETION_LOG + log
    assert list_bug_ids(run.build(), AlarmLogged, "PANIC") == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (REPLACEMENT_LOG, ["swap-completes-application"]),
        (APP_COMPLETION_LOG + ASK_ADDITION_LOG, [LATE_ASK_BUG]),
        ("", []),
    ],
    ids=["replacement", "late-ask", "neither"],
)
def test_member_that_only_its_node_lists_needs_a_replacement_or_a_late_ask(log, expected):
    record = build_record_with_completed_app(CauseBuilder(), log)
    add_member_to_node(record)
    assert list_bug_ids(record, AllocationWithoutApplication) == expected


@pytest.mark.parametrize("was_allocated", [True, False])
def test_late_ask_explains_leaked_usage_only_if_it_was_allocated(was_allocated):
    record = build_record_with_completed_app(CauseBuilder(), APP_COMPLETION_LOG + ASK_ADDITION_LOG)
    if was_allocated:
        add_member_to_node(record)
    record.final.dump.queue_tree()["root.a"].allocated_resource = to_resources(1)
    attribution = attribute_findings(evaluate_oracles(record).violations, record)
    assert [bug.id for bug in attribution.bugs] == [LATE_ASK_BUG]
    assert any(each.compared_field == "allocatedResource" for each in attribution.unattributed) != was_allocated


@pytest.mark.parametrize(
    ("termination_type", "is_deleted_by_test", "expected"),
    [
        ("STOPPED_BY_RM", True, ["placeholder-deletion-races-swap"]),
        ("STOPPED_BY_RM", False, []),
        ("PLACEHOLDER_REPLACED", True, []),
    ],
)
def test_unconfirmed_replacement_needs_the_tests_deletion_of_the_placeholder(
    termination_type, is_deleted_by_test, expected
):
    run = CauseBuilder()
    run.run_pod("tg", app="db", annotations=PLACEHOLDER_ANNOTATIONS)
    if is_deleted_by_test:
        run.history.events.append(PodDeleted("pod/ns/tg", at=run.now))
    run.delete("tg")
    record = build_record_with_completed_app(run, REPLACEMENT_LOG + RELEASE_LOG % termination_type)
    assert list_bug_ids(record, PodWithoutAsk) == expected


@pytest.mark.parametrize(
    ("states", "lost_count", "expected"),
    [
        (["Accepted", "Completing", "Running"], 1, ["YUNIKORN-3682"]),
        (["Accepted", "Completing", "Running"], 0, []),
        (["Accepted", "Running", "Completing", "Running"], 1, []),
    ],
    ids=["lost-first", "lost-none", "lost-later"],
)
def test_missing_timer_needs_the_loss_of_a_placeholder_while_accepted(states, lost_count, expected):
    run = CauseBuilder()
    run.run_pod("gang", annotations=HARD_GANG | {objects.GANG_PARAMETERS: "placeholderTimeoutInSeconds=10"})
    run.run_pod("tg", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    run.wait(60)
    record = run.build()
    app = record.final.dump.app("gang")
    app.state_log = [dump.StateChange(application_state=name) for name in states]
    app.placeholder_data = [dump.PlaceholderData("w", 2, timedout=lost_count)]
    assert list_bug_ids(record, PlaceholderPastTimeout) == expected
