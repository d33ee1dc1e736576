"""`faults.restart_scheduler(to=BUILD)` changes the build for one test, and the oracles know which ran when."""

import pytest
from msgspec.structs import replace

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record.model import NodeChange, SystemUnderTest
from tests.histories import PLACEHOLDER_ANNOTATIONS, RunBuilder, find_exemption_reasons


@pytest.mark.parametrize(
    ("old_release", "new_release", "is_violated"),
    [("1.6.0", "1.7.0", False), ("1.6.0", "", False), ("1.6.0", "1.6.0", True), ("1.7.0", "1.8.0", True)],
)
def test_only_an_upgrade_from_1_6_may_change_the_submission_time(old_release, new_release, is_violated):
    run = RunBuilder(new_release)
    run.configure_queue("root.a")
    run.add_node()
    run.run_pod("p1")
    before_restart = replace(run.build().final, subject=SystemUnderTest(release=old_release))
    (application,) = before_restart.dump.applications
    application.allocations[0].originator = True
    application.submission_time += 300_000_000
    run.history.before_restarts.append(before_restart)
    violations = evaluate_oracles(run.build()).violations
    assert [finding.field for finding in violations if finding.oracle == "RESTART"] == (
        ["submissionTime"] if is_violated else []
    )


@pytest.mark.parametrize(
    ("deleted_node", "is_deleted_before_restart", "is_exempt"),
    [("n1", True, True), ("n1", False, False), ("n2", True, False)],
)
def test_submission_time_may_change_only_if_the_oldest_pod_had_no_node_at_the_restart(
    deleted_node, is_deleted_before_restart, is_exempt
):
    run = RunBuilder()
    run.configure_queue("root.a")
    for index in (1, 2):
        run.add_node(f"n{index}")
        run.run_pod(f"p{index}", node=f"n{index}", app="app")
        run.wait(2)
    before_restart = run.build().final
    (application,) = before_restart.dump.applications
    application.allocations[0].originator = True
    application.submission_time -= 2e9
    run.history.before_restarts.append(before_restart)
    run.history.nodes.append(NodeChange(run.now, run.nodes.pop(deleted_node), deleted=True))
    record = run.build()
    record.final.dump.cluster_info[0].start_time = (
        run.now if is_deleted_before_restart else before_restart.at
    ) * 1e9 - 1e6
    verdict = evaluate_oracles(record)
    fields = [finding.field for finding in verdict.violations if finding.oracle == "RESTART"]
    assert fields == ([] if is_exempt else ["submissionTime"])
    assert ("oldest-pod-not-recovered" in find_exemption_reasons(record)) == is_exempt


@pytest.mark.parametrize(
    ("has_placeholder", "has_ask", "expected_fields"),
    [(True, False, []), (True, True, ["submissionTime"]), (False, False, ["submissionTime"])],
)
def test_submission_time_may_change_while_the_originator_waits_for_placeholders(
    has_placeholder, has_ask, expected_fields
):
    run = RunBuilder()
    run.configure_queue("root.a")
    run.submit("gang")
    before_restart = run.build().final
    before_restart.dump.app("gang").requests[0].originator = True
    before_restart.dump.app("gang").submission_time -= 2e9
    run.history.before_restarts.append(before_restart)
    if has_placeholder:
        run.submit("placeholder", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    record = run.build()
    if not has_ask:
        del record.final.dump.app("gang").requests[0]
    violations = evaluate_oracles(record).violations
    assert [finding.field for finding in violations if finding.oracle == "RESTART"] == expected_fields


@pytest.mark.parametrize(("status", "expected_fields"), [("Draining", []), ("Active", ["queueName"])])
def test_application_may_leave_only_a_draining_queue_at_a_restart(status, expected_fields):
    run = RunBuilder()
    run.configure_queue("root.a")
    run.configure_queue("root.b")
    run.submit("job")
    before_restart = run.build().final
    before_restart.dump.app("job").requests[0].originator = True
    before_restart.dump.queue_tree()["root.a"].status = status
    run.history.before_restarts.append(before_restart)
    run.app_queues["job"] = "root.b"
    violations = evaluate_oracles(run.build()).violations
    assert [finding.field for finding in violations if finding.oracle == "RESTART"] == expected_fields


@pytest.mark.parametrize(("old_source", "expected_fields"), [("", ["sortingPolicy"]), ("./other-build", [])])
def test_queues_are_compared_only_across_a_restart_of_one_build(old_source, expected_fields):
    run = RunBuilder()
    run.configure_queue("root.a")
    before_restart = replace(run.build().final, subject=SystemUnderTest(source=old_source))
    before_restart.dump.queue_tree()["root.a"].sorting_policy = "fair"
    run.history.before_restarts.append(before_restart)
    assert [finding.field for finding in evaluate_oracles(run.build()).violations] == expected_fields


def test_build_lasts_until_the_test_ends(run_suite, scheduler_option):
    source = """
    from pytest_yunikorn.errors import SetupError
    from pytest_yunikorn.record.events import SchedulerRestarted

    def is_embedded_core(cluster):
        return cluster.dump().version == "embedded"

    def test_change(cluster, faults):
        with pytest.raises(SetupError, match="is not a file"):
            faults.restart_scheduler(to="./missing")
        assert not is_embedded_core(cluster)
        faults.restart_scheduler(to="core")
        faults.restart_scheduler()
        assert is_embedded_core(cluster)
        record = cluster.context.recorder.build_record()
        assert [event.build for event in record.history.find_events(SchedulerRestarted)] == ["core", ""]
        assert [each.subject.has_shim for each in record.history.before_restarts] == [True, False]
        assert (record.subject.source, record.subject.has_shim) == ("core", False)

    def test_original_build(cluster):
        assert not is_embedded_core(cluster)
        assert cluster.context.recorder.subject.has_shim
    """
    run_suite(source, scheduler_option).assert_outcomes(passed=2)
