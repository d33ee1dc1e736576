"""TIMERS on constructed histories: each timer on both sides of its deadline."""

import json

import pytest

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record import objects
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from tests.histories import RunBuilder, find_exemption_reasons


def find_early_timers(run):
    violations = evaluate_oracles(run.build()).violations
    return [(finding.timer.name, finding.timer.owner_ref) for finding in violations if finding.oracle == "TIMERS"]


def start_preemption_run():
    run = RunBuilder()
    run.add_node(slots=1)
    run.configure_queue("root.a")
    run.configure_queue("root.b", guaranteed=1, properties={"preemption.delay": "3s"})
    run.run_pod("victim")
    return run


@pytest.mark.parametrize(("seconds", "expected"), [(2, [("preemption delay", "pod/ns/preemptor")]), (3, [])])
def test_queue_preemption_waits_for_the_delay(seconds, expected):
    run = start_preemption_run()
    run.submit("preemptor", "root.b")
    run.wait(seconds)
    run.evict("victim")
    run.bind("preemptor")
    assert find_early_timers(run) == expected


def test_delay_of_a_pod_that_was_bound_at_once_does_not_count():
    run = start_preemption_run()
    run.add_node("n2", slots=1)
    run.run_pod("earlier", "root.b", node="n2")
    run.wait(3)
    run.submit("preemptor", "root.b")
    run.evict("victim")
    assert find_early_timers(run) == [("preemption delay", "pod/ns/preemptor")]


def test_daemon_pod_has_no_delay():
    run = start_preemption_run()
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    run.submit("daemon", "root.b", affinity={"nodeAffinity": {objects.REQUIRED: {"nodeSelectorTerms": [term]}}})
    run.pods["daemon"].metadata.owner_references = [objects.Owner("DaemonSet")]
    run.evict("victim")
    assert find_early_timers(run) == []


@pytest.mark.parametrize(("seconds", "expected"), [(4, [("quota preemption delay", "queue/root.a")]), (5, [])])
def test_quota_preemption_waits_for_the_delay(seconds, expected):
    run = RunBuilder()
    run.partition.preemption.quota_preemption_enabled = True
    run.add_node()
    run.configure_queue("root.a", maximum=2)
    run.run_pod("first")
    run.run_pod("second")
    run.wait(10)
    run.configure_queue("root.a", maximum=1)
    run.history.reloads[-1].root.children[0].quota_preemption_delay = "5s"
    run.wait(seconds)
    run.evict("second")
    assert find_early_timers(run) == expected


def add_application_event(run, change_type, detail):
    events = run.history.core_events
    events.append(CoreEvent(run.now, 0, len(events), ObjectType.APPLICATION, change_type, detail, "gang"))


def start_gang_run():
    """The gang's timeout is 60 s, and its placeholder is allocated 20 s after the gang's submission."""
    run = RunBuilder()
    run.add_node()
    run.configure_queue("root.a")
    groups = json.dumps([{"name": "w", "minMember": 2, "minResource": {"cpu": "100m"}}])
    annotations = {objects.TASK_GROUPS: groups, objects.GANG_PARAMETERS: "placeholderTimeoutInSeconds=60"}
    run.submit("gang", annotations=annotations)
    add_application_event(run, ChangeType.ADD, 0)
    run.wait(20)
    run.run_pod("placeholder", app="gang", annotations={objects.PLACEHOLDER: "true", objects.TASK_GROUP_NAME: "w"})
    return run


@pytest.mark.parametrize(
    "detail", [ChangeDetail.APPLICATION_FAILING, ChangeDetail.APPLICATION_RESUMING, ChangeDetail.ALLOCATION_TIMED_OUT]
)
@pytest.mark.parametrize(("seconds", "expected"), [(58, [("placeholder timeout", "app/gang")]), (60, [])])
def test_placeholder_timeout_counts_from_the_first_allocation(detail, seconds, expected):
    run = start_gang_run()
    run.wait(seconds)
    add_application_event(run, ChangeType.SET, detail)
    assert find_early_timers(run) == expected


def test_completing_application_releases_its_placeholders():
    run = start_gang_run()
    add_application_event(run, ChangeType.SET, ChangeDetail.APPLICATION_COMPLETING)
    run.wait(30)
    add_application_event(run, ChangeType.REMOVE, ChangeDetail.ALLOCATION_TIMED_OUT)
    assert find_early_timers(run) == []


def test_placeholder_that_is_too_small_is_released_at_once():
    run = start_gang_run()
    run.submit("member", app="gang", size=2, annotations={objects.TASK_GROUP_NAME: "w"})
    add_application_event(run, ChangeType.REMOVE, ChangeDetail.ALLOCATION_TIMED_OUT)
    assert find_early_timers(run) == []
    assert "member-exceeds-placeholder" in find_exemption_reasons(run.build())
