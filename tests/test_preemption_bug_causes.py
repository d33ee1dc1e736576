"""Each bug of preemption is recognised only by its own cause."""

import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.guarantee import GuaranteeNotMet
from pytest_yunikorn.oracles.checks.quota import MaximumNotEnforced
from pytest_yunikorn.oracles.checks.victims import EvictionWithoutBind
from pytest_yunikorn.oracles.findings import FieldMismatch
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.core_events import CoreEvent, ObjectType
from pytest_yunikorn.record.events import SchedulerRestarted
from tests.bug_causes import CauseBuilder, list_bug_ids
from tests.histories import QUOTA_DELAY, to_resources


@pytest.mark.parametrize(("large_pod_queue", "expected"), [("root.b", ["YUNIKORN-3458"]), ("root.a", [])])
def test_oversized_candidate_must_be_outside_the_preemptors_queue(large_pod_queue, expected):
    run = CauseBuilder(guaranteed=4)
    run.configure_queue("root.b")
    run.run_pod("large", large_pod_queue, size=3)
    run.run_pod("small", "root.b")
    run.submit("preemptor")
    run.wait(60)
    assert list_bug_ids(run.build(), GuaranteeNotMet) == expected


@pytest.mark.parametrize(
    ("release", "expected"), [("1.7.0", ["YUNIKORN-3449"]), ("1.8.0", ["other-guarantee-shields-queue"])]
)
def test_guarantee_of_another_type_hides_a_shortfall_only_on_releases_that_it_stops(release, expected):
    run = CauseBuilder(release, guaranteed=4)
    run.configure_queue("root.b")
    run.run_pod("victim", "root.b")
    run.submit("preemptor", size=4)
    run.wait(60)
    record = run.build()
    victim_queue = record.final.dump.queue_tree()["root.b"]
    victim_queue.guaranteed_resource = {"memory": 1}
    victim_queue.allocated_resource["memory"] = 2
    (ask,) = record.final.dump.app("preemptor").requests
    ask.allocation_log = [dump.LogEntry("Preemption helped but short of resources")]
    assert list_bug_ids(record, GuaranteeNotMet) == expected


@pytest.mark.parametrize(
    ("preemptor_size", "is_late", "expected"), [(1, False, ["constraint-victim-spared"]), (2, False, []), (1, True, [])]
)
def test_blocked_preemptor_must_have_caused_the_eviction(preemptor_size, is_late, expected):
    run = CauseBuilder()
    run.run_pod("holder", size=3)
    run.run_pod("victim")
    run.submit("other", size=9)
    if is_late:
        run.evict("victim")
    run.submit("preemptor", size=preemptor_size)
    if not is_late:
        run.evict("victim")
    record = run.build()
    (ask,) = record.final.dump.app("preemptor").requests
    ask.triggered_preemption = True
    ask.allocation_log = [dump.LogEntry("node(s) didn't have free ports for the requested pod ports")]
    assert list_bug_ids(record, EvictionWithoutBind) == expected


@pytest.mark.parametrize(("leaked_slots", "expected"), [(1, ["released-victim-stays-preempting"]), (2, [])])
def test_released_victim_must_explain_the_whole_preempting_amount(leaked_slots, expected):
    run = CauseBuilder()
    run.run_pod("victim")
    run.release_pod("victim")
    run.history.core_events.append(CoreEvent(run.now, 0, 9, ObjectType.REQUEST, 0, 0, "victim", "victim"))
    record = run.build()
    record.final.dump.queue_tree()["root.a"].preempting_resource = to_resources(leaked_slots)
    assert list_bug_ids(record, FieldMismatch, "preemptingResource") == expected


def build_record_with_lowered_parent(sizes_by_leaf, excess, release="1.9.0", has_started=True):
    """Return a record in which root.a is still `excess` slots over its lowered maximum."""
    total_size = sum(sum(sizes) for sizes in sizes_by_leaf.values())
    run = CauseBuilder(release, maximum=total_size, parent=True)
    run.partition.preemption = dump.ConfiguredPreemption(quota_preemption_enabled=True)
    for leaf, sizes in sizes_by_leaf.items():
        run.configure_queue(f"root.a.{leaf}")
        for index, size in enumerate(sizes):
            run.run_pod(f"{leaf}{index}", f"root.a.{leaf}", size=size)
    children = run.partition.get_queues_by_path()["root.a"].queues
    run.configure_queue("root.a", maximum=total_size - excess, parent=True, queues=children, properties=QUOTA_DELAY)
    run.wait(1)
    if has_started:
        start_time = datetime.fromtimestamp(run.now, UTC).isoformat(timespec="milliseconds")
        run.history.log = f'{start_time}\tINFO\tpreemption to enforce new max resources\t{{"queueName": "root.a"}}\n'
    run.wait(30)
    record = run.build()
    record.final.dump.queue_tree()["root.a"].quota_preemption_delay = "1s"
    return record


@pytest.mark.parametrize(("has_started", "expected"), [(False, ["YUNIKORN-3249"]), (True, [])])
def test_unchecked_cut_needs_a_preemption_that_never_started(has_started, expected):
    record = build_record_with_lowered_parent({"x": [1, 1]}, 1, "1.8.0", has_started)
    assert list_bug_ids(record, MaximumNotEnforced) == expected


@pytest.mark.parametrize(
    ("sizes_by_leaf", "excess", "expected"),
    [
        ({"x": [1], "y": [1]}, 1, ["split-excess-not-enforced"]),
        ({"x": [2], "y": [2]}, 1, ["YUNIKORN-3284"]),
        # However two slots are divided, one leaf's share holds a pod.
        ({"x": [1, 1], "y": [1, 1]}, 2, []),
    ],
)
def test_split_excess_must_be_less_than_one_pod_of_each_leaf(sizes_by_leaf, excess, expected):
    assert list_bug_ids(build_record_with_lowered_parent(sizes_by_leaf, excess), MaximumNotEnforced) == expected


@pytest.mark.parametrize(
    ("sizes_by_leaf", "path", "guarantee", "expected"),
    [
        ({"x": [1, 1]}, "root.a.x", {"pods": 1}, ["YUNIKORN-3506"]),
        ({"x": [1, 1]}, "root.a.x", {"pods": 1, "vcore": 100}, []),
        ({"x": [1, 1]}, "root.a", {"pods": 1}, []),
        # The whole excess is then the share of y, whose pod fits within it.
        ({"x": [1, 1], "y": [1]}, "root.a.x", {"pods": 1}, []),
    ],
)
def test_child_without_a_share_needs_a_guarantee_that_omits_the_exceeded_type(sizes_by_leaf, path, guarantee, expected):
    record = build_record_with_lowered_parent(sizes_by_leaf, 1)
    record.final.dump.queue_tree()[path].guaranteed_resource = guarantee
    assert list_bug_ids(record, MaximumNotEnforced) == expected


def test_child_with_a_share_of_one_exceeded_type_is_not_skipped():
    record = build_record_with_lowered_parent({"x": [1, 1]}, 1)
    record.final.dump.queue_tree()["root.a.x"].guaranteed_resource = {"pods": 1}
    (finding,) = [each for each in evaluate_oracles(record).findings if isinstance(each, MaximumNotEnforced)]
    finding = replace(finding, excess=finding.excess | {"pods": 1})
    assert attribute_findings([finding], record).unattributed == [finding]


@pytest.mark.parametrize(("originator", "expected"), [("large", ["large-victim-never-taken"]), ("spare", [])])
@pytest.mark.parametrize("has_mixed_users", [False, True])
def test_pods_that_exceed_the_guarantee_with_the_victims_must_be_tried_before_them(
    originator, expected, has_mixed_users
):
    run = CauseBuilder(guaranteed=3)
    run.configure_queue("root.b")
    size_by_name = {"large": 2, "small": 1, "spare": 1}
    for name in sorted(size_by_name, key=lambda name: name != originator):
        user_info = json.dumps({"user": name if has_mixed_users else "ann"})
        run.run_pod(name, "root.b", app="job", size=size_by_name[name], annotations={objects.USER_INFO: user_info})
        run.wait(1)
    # After a restart, the history cannot tell the past queue of an application with several users.
    run.history.events.append(SchedulerRestarted(at=run.now))
    run.submit("preemptor", size=3)
    run.wait(60)
    record = run.build()
    (finding,) = [each for each in evaluate_oracles(record).findings if isinstance(each, GuaranteeNotMet)]
    finding = replace(finding, victims=[each for each in finding.victims if each.pod.uid != "spare"])
    assert [bug.id for bug in attribute_findings([finding], record).bugs] == expected


@pytest.mark.parametrize(("allows_preemption", "expected"), [("false", ["large-victim-never-taken"]), ("true", [])])
def test_originator_is_tried_before_a_victim_that_opted_out(allows_preemption, expected):
    run = CauseBuilder(guaranteed=3)
    run.configure_queue("root.b")
    run.run_pod("originator", "root.b", app="job")
    run.run_pod("large", "root.b", app="job", size=3, annotations={objects.ALLOW_PREEMPTION: allows_preemption})
    run.submit("preemptor", size=3)
    run.wait(60)
    assert list_bug_ids(run.build(), GuaranteeNotMet) == expected


@pytest.mark.parametrize(
    ("other_size", "guarantee", "expected"),
    [
        (3, {"vcore": 200, "memory": 1}, ["surplus-victim-cancels-preemption"]),
        (2, {"vcore": 200, "memory": 1}, []),
        (3, {"vcore": 200}, []),
    ],
)
def test_surplus_pods_must_exceed_a_guarantee_of_several_types(other_size, guarantee, expected):
    run = CauseBuilder("1.7.0", guaranteed=2)
    run.configure_queue("root.b")
    run.add_node("n2", slots=other_size)
    run.add_node("n1", slots=2)
    run.run_pod("victim", "root.b", size=2)
    run.run_pod("other", "root.b", node="n2", size=other_size)
    run.submit("preemptor", size=2)
    run.wait(60)
    record = run.build()
    record.final.dump.queue_tree()["root.a"].guaranteed_resource = guarantee
    assert list_bug_ids(record, GuaranteeNotMet) == expected
