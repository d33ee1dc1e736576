"""Each bug of gangs is recognised only by its own cause."""

import pytest
from msgspec.structs import replace

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.alive import AlarmLogged
from pytest_yunikorn.oracles.checks.gang_timeouts import WrongTimeoutTransition
from pytest_yunikorn.oracles.checks.gangs import MemberBoundEarly, PlaceholderPriorityMismatch
from pytest_yunikorn.oracles.checks.placement import AllocationWithoutApplication, BoundButNotAllocated
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk, SchedulablePodPending
from pytest_yunikorn.oracles.findings import FieldMismatch
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import CallFaulted, PodDeleted, SchedulerRestarted
from tests.bug_causes import HARD_GANG, ORIGINATOR_LOG, CauseBuilder, list_bug_ids, remove_allocations
from tests.histories import PLACEHOLDER_ANNOTATIONS, to_resources

RESERVED_ALLOCATION_LOG = '\tallocation found on queue\t{"resultType": "AllocatedReserved"}\n'
GANG_RESERVATION_LOG = '\ttrying to reserve resources for gang members\t{"appID": "gang"}\n'
REPLACEMENT_REVERSAL_LOG = '\tinflight placeholder replacement reversed due to node removal\t{"appID": "gang"}\n'
REVERSAL_WITHOUT_ASK_LOG = '\tnode removal: repeat update failure for inflight replacement\t{"appID": "gang"}\n'
REPLACEMENT_PANIC_LOG = """panic: runtime error: invalid memory address or nil pointer dereference

goroutine 57 [running]:
github.com/apache/yunikorn-core/pkg/scheduler/objects.(*Node).ReplaceAllocation(0x1)
github.com/apache/yunikorn-core/pkg/scheduler.(*PartitionContext).removeAllocation(0x1)
"""


def delete_member(run):
    run.submit("member", app="gang")
    run.history.events.append(PodDeleted(run.pods["member"].ref, at=run.now))
    run.delete("member")


def evict_placeholder(run):
    run.run_pod("placeholder", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    run.evict("placeholder")


def deny_placeholder_creation(run):
    run.history.events.append(CallFaulted("pod/ns/tg-1", "create", "deny", "deny_create", 1, at=run.now))


@pytest.mark.parametrize(
    ("trigger_bug", "bug_id"),
    [
        (delete_member, "deleted-member-skips-gang"),
        (evict_placeholder, "eviction-starts-hard-gang"),
        (deny_placeholder_creation, "hard-gang-falls-back"),
    ],
)
def test_cause_of_an_early_bind_must_precede_it(trigger_bug, bug_id):
    cause_first = CauseBuilder()
    cause_first.submit("gang", annotations=HARD_GANG)
    trigger_bug(cause_first)
    cause_first.bind("gang")
    assert list_bug_ids(cause_first.build(), MemberBoundEarly) == [bug_id]

    bind_first = CauseBuilder()
    bind_first.run_pod("gang", annotations=HARD_GANG)
    bind_first.wait(1)
    trigger_bug(bind_first)
    assert list_bug_ids(bind_first.build(), MemberBoundEarly) == []


@pytest.mark.parametrize(("placeholder_age", "expected"), [(0, ["eviction-starts-hard-gang"]), (5, [])])
def test_placeholder_without_an_ask_must_be_no_older_than_the_eviction(placeholder_age, expected):
    run = CauseBuilder()
    run.submit("gang", annotations=HARD_GANG)
    run.run_pod("victim", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    run.submit("late", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    run.wait(placeholder_age)
    run.evict("victim")
    run.bind("gang")
    record = run.build()
    record.final.dump.app("gang").requests.clear()
    assert list_bug_ids(record, PodWithoutAsk) == expected


@pytest.mark.parametrize(("placeholder_delay", "expected"), [(0, ["restart-changes-gang-user"]), (1, [])])
def test_placeholder_that_gives_its_user_must_be_as_old_as_the_originator(placeholder_delay, expected):
    run = CauseBuilder()
    run.run_pod("gang", annotations=HARD_GANG | {objects.USER_INFO: '{"user": "ann"}'})
    run.wait(placeholder_delay)
    run.run_pod("placeholder", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    before_restart = run.build().final
    before_restart.dump.app("gang").user = "ann"
    before_restart.dump.app("gang").allocations[0].originator = True
    run.history.before_restarts.append(before_restart)
    assert list_bug_ids(run.build(), FieldMismatch, "user") == expected


@pytest.mark.parametrize(
    ("details", "is_known"),
    [
        ([ChangeDetail.APPLICATION_RESUMING, ChangeDetail.APPLICATION_ALLOCATION], True),
        # The timeout should have released a placeholder that the core already had.
        ([ChangeDetail.APPLICATION_ALLOCATION, ChangeDetail.APPLICATION_RESUMING], False),
    ],
)
def test_remaining_placeholder_must_be_recovered_after_the_timeout(details, is_known):
    run = CauseBuilder()
    run.submit("originator", app="gang", annotations=HARD_GANG | {objects.GANG_PARAMETERS: "gangSchedulingStyle=Soft"})
    run.run_pod("placeholder", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    run.wait(1)
    run.history.events.append(SchedulerRestarted(at=run.now))
    for index, detail in enumerate(details):
        event = CoreEvent(run.now, 1, index, ObjectType.APPLICATION, ChangeType.ADD, detail, "gang", "placeholder")
        run.history.core_events.append(event)
    record = run.build()
    record.final.dump.app("gang").state_log.append(dump.StateChange(run.now * 1e9, "Resuming"))
    assert ("recovery-outlasts-gang-timeout" in list_bug_ids(record, WrongTimeoutTransition)) == is_known


@pytest.mark.parametrize("is_preempted", [True, False])
def test_leaked_member_explains_preempting_resources_only_if_it_was_a_victim(is_preempted):
    run = CauseBuilder()
    run.run_pod("originator", app="gang")
    run.submit("member", app="gang")
    run.release_pod("member")
    record = run.build()
    allocation = dump.Allocation("member", dump.Tags("ns", "member"), to_resources(1))
    allocation = replace(allocation, application_id="gang", node_id="n1", task_group_name="w", preempted=is_preempted)
    record.final.dump.core_nodes()["n1"].allocations.append(allocation)
    record.final.dump.queue_tree()["root.a"].preempting_resource = to_resources(1)
    findings = evaluate_oracles(record).violations
    attribution = attribute_findings(findings, record)
    assert [bug.id for bug in attribution.bugs] == ["deleted-member-stays-booked"]
    assert any(each.compared_field == "preemptingResource" for each in attribution.unattributed) != is_preempted


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (REPLACEMENT_REVERSAL_LOG, ["YUNIKORN-3379"]),
        (REVERSAL_WITHOUT_ASK_LOG, ["YUNIKORN-3379"]),
        (RESERVED_ALLOCATION_LOG, ["YUNIKORN-2978"]),
        ("", []),
    ],
    ids=["reversal", "deleted-member", "reservation", "unrelated-node"],
)
def test_crash_in_a_replacement_needs_its_reversal_or_a_reservation(log, expected):
    run = CauseBuilder("1.6.0")
    run.recreate_node()
    run.history.log = log + REPLACEMENT_PANIC_LOG
    assert list_bug_ids(run.build(), AlarmLogged, "PANIC") == expected


def delete_owner_of_placeholder(run, name, owner_name=""):
    """Delete the pod `name`, and then a placeholder of the application "gang" that `owner_name` or that pod owns."""
    run.submit("placeholder", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    run.pods["placeholder"].metadata.owner_references = [objects.Owner("Pod", uid=owner_name or name)]
    run.history.events.append(PodDeleted(run.pods[name].ref, at=run.now))
    run.delete(name)
    run.delete("placeholder")


@pytest.mark.parametrize(("owner_name", "expected"), [("second", ["gang-outwaits-placeholders"]), ("gang", [])])
def test_deleted_pod_explains_the_loss_only_of_placeholders_that_it_owns(owner_name, expected):
    run = CauseBuilder()
    run.submit("gang", annotations=HARD_GANG)
    run.submit("second", app="gang")
    delete_owner_of_placeholder(run, "second", owner_name)
    record = run.build()
    record.final.dump.app("gang").requests.clear()
    record.final.dump.app("gang").placeholder_data = [dump.PlaceholderData("w", 2, timedout=2)]
    assert list_bug_ids(record, PodWithoutAsk) == expected


@pytest.mark.parametrize(("has_started", "expected"), [(False, ["gang-outwaits-placeholders"]), (True, [])])
def test_gang_that_has_started_does_not_wait_for_lost_placeholders(has_started, expected):
    run = CauseBuilder()
    run.submit("gang", annotations=HARD_GANG)
    delete_owner_of_placeholder(run, "gang")
    if has_started:
        run.run_pod("member", app="gang")
    run.submit("late", app="gang")
    record = run.build()
    record.final.dump.app("gang").requests.clear()
    record.final.dump.app("gang").placeholder_data = [dump.PlaceholderData("w", 2, timedout=2)]
    assert list_bug_ids(record, PodWithoutAsk) == expected


@pytest.mark.parametrize(
    ("task_group", "size", "expected"), [("w", 2, ["YUNIKORN-2926"]), ("w", 1, []), ("other", 2, [])]
)
def test_deleted_member_explains_a_pending_one_only_if_it_was_oversized_for_their_group(task_group, size, expected):
    run = CauseBuilder("1.6.0")
    run.run_pod("gang", size=0, annotations=HARD_GANG)
    run.submit("earlier", app="gang", size=size, annotations={objects.TASK_GROUP_NAME: task_group})
    run.delete("earlier")
    run.submit("later", app="gang", annotations={objects.TASK_GROUP_NAME: "w"})
    assert list_bug_ids(run.build(), SchedulablePodPending) == expected


@pytest.mark.parametrize(("is_created_bound", "expected"), [(True, ["gang-outwaits-placeholders"]), (False, [])])
def test_gang_without_placeholders_withholds_only_a_pod_that_was_created_bound(is_created_bound, expected):
    run = CauseBuilder()
    run.submit("gang", annotations=HARD_GANG)
    delete_owner_of_placeholder(run, "gang")
    if is_created_bound:
        run.submit("late", app="gang", node_name="n1")
    else:
        run.run_pod("late", app="gang")
    record = run.build()
    remove_allocations(record, "gang")
    record.final.dump.app("gang").placeholder_data = [dump.PlaceholderData("w", 2, timedout=2)]
    assert list_bug_ids(record, BoundButNotAllocated) == expected


@pytest.mark.parametrize(("task_group", "is_attributed"), [("w", True), ("other", False)])
def test_leaked_placeholder_explains_only_the_pending_members_of_its_task_group(task_group, is_attributed):
    run = CauseBuilder("1.6.0")
    run.run_pod("placeholder", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    (allocation,) = run.build().final.dump.core_nodes()["n1"].allocations
    run.delete("placeholder")
    run.submit("member", app="gang", annotations={objects.TASK_GROUP_NAME: task_group})
    run.history.log = REPLACEMENT_REVERSAL_LOG
    run.wait(60)
    record = run.build()
    record.final.dump.core_nodes()["n1"].allocations.append(allocation)
    finding_types = AllocationWithoutApplication | SchedulablePodPending
    leak, pending = [each for each in evaluate_oracles(record).findings if isinstance(each, finding_types)]
    attribution = attribute_findings([leak, pending], record)
    assert [bug.id for bug in attribution.bugs] == ["YUNIKORN-3379"]
    assert attribution.unattributed == ([] if is_attributed else [pending])


@pytest.mark.parametrize(
    ("log", "expected"),
    [(GANG_RESERVATION_LOG + ORIGINATOR_LOG, ["YUNIKORN-2910"]), (ORIGINATOR_LOG + GANG_RESERVATION_LOG, [])],
    ids=["before", "after"],
)
def test_placeholder_without_a_priority_class_must_precede_its_originator(log, expected):
    run = CauseBuilder("1.6.0")
    run.submit("gang", annotations=HARD_GANG, priority_class_name="high")
    run.submit("placeholder", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    run.pods["placeholder"].metadata.owner_references = [objects.Owner("Pod", "gang", "gang")]
    run.history.log = log
    assert list_bug_ids(run.build(), PlaceholderPriorityMismatch) == expected


@pytest.mark.parametrize(("node_id", "expected"), [("reserved", ["YUNIKORN-2978"]), ("n1", [])])
def test_allocation_that_stays_after_its_release_must_name_another_node(node_id, expected):
    run = CauseBuilder("1.6.0")
    run.submit("db")
    record = run.build()
    allocation = dump.Allocation("db", dump.Tags("ns", "db"), to_resources(1))
    record.final.dump.core_nodes()["n1"].allocations.append(replace(allocation, application_id="db", node_id=node_id))
    assert list_bug_ids(record, AllocationWithoutApplication) == expected
