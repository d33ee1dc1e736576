import msgspec
import pytest

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.exemptions import Reason
from pytest_yunikorn.oracles.registry import ORACLES
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record.objects import Claim, Volume
from pytest_yunikorn.report.text import format_verdict
from tests.mutations import enlarge_nodes
from tests.recorded import FAULTY_NAMES, HEALTHY_NAMES, RECORDED_ORACLES, RECORDING_DIRECTORY, load_recording


@pytest.mark.parametrize("name", HEALTHY_NAMES)
def test_healthy_run_holds(name):
    record = load_recording(name)
    verdict = evaluate_oracles(record)
    assert (verdict.status, format_verdict(verdict, record)) == (Status.HOLDS, "")


def test_every_oracle_holds_on_some_real_run():
    held = {
        result.oracle
        for name in HEALTHY_NAMES
        for result in evaluate_oracles(load_recording(name)).results
        if result.status == "holds"
    }
    assert RECORDED_ORACLES - held == set()


@pytest.mark.parametrize("name", FAULTY_NAMES)
def test_run_with_a_real_bug_is_violated_and_attributed(name):
    record = load_recording(name)
    verdict = evaluate_oracles(record)
    assert verdict.status is Status.VIOLATED
    attribution = attribute_findings(verdict.violations, record)
    assert attribution.is_known
    assert f"YUNIKORN-{name.split('-')[1]}" in [bug.id for bug in attribution.bugs]


def test_oracle_with_nothing_to_check_does_not_hold():
    results = {result.oracle: result for result in evaluate_oracles(load_recording("preemption")).results}
    assert (results["G1"].status, results["G1"].describe_skipped_checks()) == (
        Status.NOT_APPLICABLE,
        ["there are no hard gangs"],
    )


def test_oracles_on_the_cache_do_not_apply_without_the_shim():
    record = load_recording("gang")
    record.final.dump.rm_diagnostics.cache = None
    statuses = {result.oracle: result.status for result in evaluate_oracles(record).results}
    assert {statuses[name] for name in ("O1", "O2", "O3", "O4", "O5", "CACHE")} == {Status.NOT_APPLICABLE}
    assert statuses["O6a"] is Status.HOLDS


@pytest.mark.parametrize(("all_bound", "violated"), [(False, set()), (True, {"O1", "O3", "O6a", "O6b"})])
def test_pod_may_have_its_node_and_wait_for_its_volumes(all_bound, violated):
    record = load_recording("gang")
    record.history = None
    record.is_live = True
    pod = record.final.pods[0]
    pod.spec.node_name, pod.spec.volumes = "", [Volume(Claim("data"))]
    state = record.final.dump.rm_diagnostics.cache.scheduling_state[pod.ref.removeprefix("pod/")]
    state.assumed, state.all_volumes_bound = True, all_bound
    record.final.dump.rm_diagnostics.cache.statistics.assumed += 1
    assert {finding.oracle for finding in evaluate_oracles(record).violations} == violated


def test_expected_is_the_api_and_actual_is_yunikorn():
    record = load_recording("gang")
    (node,) = record.final.dump.core_nodes().values()
    node.allocated["vcore"] = 999
    (finding,) = [f for f in evaluate_oracles(record).violations if f.check == "node_usage"]
    assert finding.describe()[1:] == ("pods=3 vcore=300m", "pods=3 vcore=999m")
    assert "  expected  pods=3 vcore=300m\n  actual    pods=3 vcore=999m" in format_verdict(
        evaluate_oracles(record), record
    )


def test_all_violations_are_reported_with_the_fault_behind_them():
    record = load_recording("bug-3355")
    message = format_verdict(evaluate_oracles(record), record)
    assert all(f"\n{oracle} " in f"\n{message}" for oracle in ("O1", "O3", "O6a", "O6b"))
    assert "was denied (fault deny_bind, 1 of 1)" in message


def test_harness_error_makes_a_healthy_run_inconclusive_but_does_not_hide_a_violation():
    healthy, violated = load_recording("gang"), load_recording("bug-3375")
    healthy.inconclusive_reasons = violated.inconclusive_reasons = ["the watch had a gap"]
    assert (evaluate_oracles(healthy).status, evaluate_oracles(violated).status) == (
        Status.INCONCLUSIVE,
        Status.VIOLATED,
    )


def test_run_without_a_dump_is_inconclusive():
    assert evaluate_oracles(msgspec.structs.replace(load_recording("gang"), final=None)).status is Status.INCONCLUSIVE


def test_shared_run_is_checked_on_its_own_objects_only():
    record = load_recording("bug-2884")
    record.scope = ["someone-else"]
    assert evaluate_oracles(record).status is Status.HOLDS
    record.scope = [record.final.pods[0].metadata.namespace]
    assert evaluate_oracles(record).status is Status.VIOLATED


def test_every_oracle_is_in_the_manual():
    manual = "".join(page.read_text() for page in (RECORDING_DIRECTORY.parents[1] / "docs").glob("*.md"))
    assert [name for name in ORACLES if f"| {name} |" not in manual] == []


@pytest.mark.parametrize(
    ("limits", "has_headroom"),
    [
        ([{"Users": ["*"], "MaxResources": {"vcore": "400m"}}], True),
        ([{"Users": ["*"], "MaxResources": {"vcore": "399m"}}], False),
        ([{"Users": ["other"], "MaxResources": {"vcore": "1m"}}], True),
        ([{"Users": ["ann"], "MaxApplications": 9}, {"Users": ["*"], "MaxResources": {"vcore": "1m"}}], True),
        ([{"Groups": ["any"], "MaxResources": {"vcore": "399m"}}], False),
        ([{"Users": ["ann"], "MaxApplications": 3}], True),
        ([{"Users": ["ann"], "MaxApplications": 2}], False),
    ],
)
def test_pending_pod_must_run_only_if_its_limits_have_headroom(limits, has_headroom):
    record = load_recording("preemption")
    for node in enlarge_nodes(record):
        node.available = {"vcore": 9000, "pods": 99}
    record.final.dump.config.partition.queues[0].limits = limits
    for app in record.final.dump.applications:
        app.user = "ann"
    assert any(finding.check == "fits_but_waits" for finding in evaluate_oracles(record).violations) == has_headroom


def test_every_exemption_reason_is_in_the_manual():
    manual = "".join(page.read_text() for page in (RECORDING_DIRECTORY.parents[1] / "docs").glob("*.md"))
    reasons = [reason for reason_type in Reason.__subclasses__() for reason in reason_type]
    assert reasons
    assert [reason.id for reason in reasons if f"| {reason.id} |" not in manual] == []
