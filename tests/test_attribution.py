"""A finding is a known bug only by its cause, and only on a build that can have that bug."""

import pytest

from pytest_yunikorn.explorer.attempt import Attempt
from pytest_yunikorn.explorer.group_index import ShrinkTask
from pytest_yunikorn.explorer.symptom import Symptom, build_symptom
from pytest_yunikorn.explorer.worker import _matches_task
from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.quota import MaximumNotEnforced
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.events import CallFaulted
from tests.histories import QUOTA_DELAY, RunBuilder
from tests.recorded import load_recording


def attribute(record):
    """Return whether the run is known, its known bugs and its regressions."""
    violations = evaluate_oracles(record).violations
    attribution = attribute_findings(violations, record)
    assert bool(build_symptom(violations, record).known) == attribution.is_known
    return attribution.is_known, [bug.id for bug in attribution.bugs], [bug.id for bug in attribution.regressions]


def build_unenforced_reduction(release, size_by_pod):
    """Return a record in which the pods still run long after their queue's maximum was lowered to 2 slots."""
    run = RunBuilder(release)
    run.partition.preemption = dump.ConfiguredPreemption(quota_preemption_enabled=True)
    run.add_node()
    run.configure_queue("root.a", maximum=12)
    for name, size in size_by_pod.items():
        run.run_pod(name, size=size)
    run.configure_queue("root.a", maximum=2, properties=QUOTA_DELAY)
    run.wait(30)
    record = run.build()
    record.final.dump.queue_tree()["root.a"].quota_preemption_delay = "1s"
    return record


@pytest.mark.parametrize(
    ("release", "millicores", "expected"),
    [
        ("1.8.0", 600, (True, ["YUNIKORN-3206"], [])),
        ("1.9.0", 600, (False, [], ["YUNIKORN-3206"])),
        ("", 600, (False, [], ["YUNIKORN-3206"])),
        # The same symptom, but not the size that counting the sidecar twice gives.
        ("1.8.0", 100, (False, [], [])),
        ("", 100, (False, [], [])),
    ],
)
def test_wrong_size_of_a_pod_with_a_sidecar(release, millicores, expected):
    run = RunBuilder(release)
    run.configure_queue("root.a")
    run.submit("p", size=1, init_containers=[objects.Container("s", objects.Requirements({"cpu": "300m"}), "Always")])
    record = run.build()
    (app,) = record.final.dump.applications
    app.requests[0].resource = app.pending_resource = {"pods": 1, "vcore": millicores}
    for queue in record.final.dump.queue_tree().values():
        queue.pending_resource = app.pending_resource
    assert attribute(record) == expected


@pytest.mark.parametrize(("release", "bugs"), [("", ["YUNIKORN-3284"]), ("1.8.0", ["YUNIKORN-3249", "YUNIKORN-3284"])])
def test_fixed_bug_with_the_same_symptom_does_not_make_an_open_one_new(release, bugs):
    assert attribute(build_unenforced_reduction(release, {"p": 3})) == (True, bugs, [])


@pytest.mark.parametrize("is_released", [False, True])
def test_preempted_or_released_pod_is_no_candidate_for_the_remaining_excess(is_released):
    record = build_unenforced_reduction("", {"large": 3, "victim": 1})
    for app in record.final.dump.live_apps():
        for allocation in app.allocations:
            allocation.preempted = allocation.uid == "victim"
        if is_released:
            app.allocations[:] = [allocation for allocation in app.allocations if not allocation.preempted]
    (finding,) = [each for each in evaluate_oracles(record).violations if isinstance(each, MaximumNotEnforced)]
    assert [size["vcore"] for size in finding.evictable_sizes["root.a"]] == [300]


@pytest.mark.parametrize(("known", "is_accepted"), [((), True), (("YUNIKORN-3284",), False)])
def test_new_finding_does_not_shrink_into_a_known_bug(known, is_accepted):
    task = ShrinkTask("key", Attempt([], symptom=Symptom("QUOTA cuts_are_enforced", ())), set())
    assert _matches_task(Symptom("QUOTA cuts_are_enforced", known), task) == is_accepted


def test_symptom_without_its_cause_is_not_attributed():
    record = load_recording("bug-3375")
    assert attribute(record) == (True, ["YUNIKORN-3375"], [])
    record.history.nodes = [change for change in record.history.nodes if not change.deleted]
    assert attribute(record) == (False, [], [])


def test_fault_on_another_pod_is_not_the_cause():
    record = load_recording("bug-2884")
    assert attribute(record) == (True, ["YUNIKORN-2884", "YUNIKORN-3355"], [])
    record.history.events = [CallFaulted("pod/ns/another", "bind", "deny", "deny_bind", 1, at=record.final.at)]
    assert attribute(record) == (False, [], [])


def test_new_violation_beside_a_known_bug_makes_the_run_new():
    record = load_recording("bug-2884")
    record.final.dump.queue_tree()["root"].running_apps += 5
    assert attribute(record) == (False, ["YUNIKORN-2884", "YUNIKORN-3355"], [])


def test_new_violation_on_the_pod_of_a_known_bug_makes_the_run_new():
    record = load_recording("bug-2884")
    (cached,) = record.final.dump.rm_diagnostics.cache.pods.values()
    cached.labels = {}
    assert attribute(record) == (False, ["YUNIKORN-2884", "YUNIKORN-3355"], [])
