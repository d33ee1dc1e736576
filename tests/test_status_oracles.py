"""STATUS and WEBHOOK on constructed histories."""

import pytest

from pytest_yunikorn.known_bugs import attribute_findings, select_notable_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.status import ZERO_TIME
from pytest_yunikorn.record import objects
from pytest_yunikorn.record.core_events import ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import AdmissionProbed, ConfigMapChanged, CoreEventGap
from tests.histories import NAMESPACE, RunBuilder, find_violations

GENERATED_ID = f"yunikorn-{NAMESPACE}-autogen"


@pytest.fixture
def run():
    builder = RunBuilder()
    builder.add_node()
    builder.configure_queue("root.a")
    builder.history.core_events.append(CoreEvent(builder.now, 0, 0, ObjectType.NODE, ChangeType.ADD, object_id="n1"))
    return builder


def test_allocation_needs_its_event(run):
    run.run_pod("pod")
    assert find_violations(run.build()) == set()
    run.history.core_events.pop()
    assert find_violations(run.build()) == {"AllocationEventMissing"}
    run.history.events.append(CoreEventGap("overflow", 0))
    assert find_violations(run.build()) == set()


def test_release_needs_its_event(run):
    run.run_pod("pod")
    run.evict("pod")
    assert "ReleaseEventMissing" not in find_violations(run.build())
    run.history.core_events.pop()
    assert find_violations(run.build()) == {"ReleaseEventMissing"}


def submit_mutated_pod(run, name):
    run.run_pod(name, app=GENERATED_ID, annotations={objects.ALLOW_PREEMPTION: "true"})
    run.pods[name].metadata.labels["applicationId"] = GENERATED_ID


def submit_skipped_pod(run, app_label):
    run.submit("skipped")
    run.pods["skipped"].spec.scheduler_name = "default-scheduler"
    run.pods["skipped"].metadata.labels["app"] = app_label


def find_webhook_findings(record):
    return [finding for finding in evaluate_oracles(record).violations if finding.oracle == "WEBHOOK"]


@pytest.mark.parametrize(("app_label", "bug_ids"), [("yunikorn", ["YUNIKORN-3472"]), ("other", [])])
def test_pod_between_two_mutated_pods_must_be_mutated(run, app_label, bug_ids):
    submit_mutated_pod(run, "earlier")
    submit_skipped_pod(run, app_label)
    assert find_webhook_findings(run.build()) == []
    submit_mutated_pod(run, "later")
    record = run.build()
    findings = find_webhook_findings(record)
    assert [finding.ref for finding in findings] == ["pod/ns/skipped"]
    assert [bug.id for bug in attribute_findings(findings, record).bugs] == bug_ids


def test_probes_prove_that_the_controller_handled_the_namespace(run):
    run.history.events.append(AdmissionProbed(NAMESPACE, at=run.now))
    submit_skipped_pod(run, "other")
    run.history.events.append(AdmissionProbed("another-namespace", at=run.now + 1))
    assert find_webhook_findings(run.build()) == []
    run.history.events.append(AdmissionProbed(NAMESPACE, at=run.now + 1))
    assert len(find_webhook_findings(run.build())) == 1


def test_namespace_filter_may_have_skipped_the_pod(run):
    submit_mutated_pod(run, "earlier")
    submit_skipped_pod(run, "other")
    submit_mutated_pod(run, "later")
    settings = {"admissionController.filtering.bypassNamespaces": NAMESPACE}
    run.history.events.append(ConfigMapChanged("yunikorn-configs", settings))
    assert find_webhook_findings(run.build()) == []


@pytest.mark.parametrize(("offset", "expected"), [(0, set()), (-60, {"TimestampWithoutTransition"})])
def test_start_time_is_that_of_the_transition_to_running(run, offset, expected):
    run.run_pod("pod")
    record = run.build()
    record.final.dump.applications[0].start_time = (run.now + offset) * 1000
    assert find_violations(record) == expected


def test_zero_start_time_is_advisory_unless_the_oracle_is_strict(run):
    run.submit("pod", size=9)
    record = run.build()
    record.final.dump.applications[0].start_time = ZERO_TIME * 1000
    verdict = evaluate_oracles(record)
    assert (verdict.violations, [finding.field for finding in verdict.advisories]) == ([], ["startTime"])
    assert select_notable_findings(verdict.advisories, record) == []
    record.strict = ["STATUS"]
    assert len(select_notable_findings(evaluate_oracles(record).findings, record)) == 1
    assert [bug.id for bug in attribute_findings(evaluate_oracles(record).violations, record).bugs] == ["YUNIKORN-3669"]
