"""Each test has a history with a bug's cause, and a similar one with its symptom only, which must stay unattributed."""

import pytest

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.known_bugs.bug import BUGS
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.cleanup import ApplicationWithoutPods
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk, SchedulablePodPending
from pytest_yunikorn.oracles.checks.queues import ApplicationNotInLeaf
from pytest_yunikorn.oracles.checks.quota import LimitExceededByBind
from pytest_yunikorn.oracles.checks.trackers import TrackerMismatch
from pytest_yunikorn.oracles.findings import FieldMismatch
from pytest_yunikorn.record import dump
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import CallFaulted
from pytest_yunikorn.record.trackers import TrackedQueue, Trackers, UserTracker
from tests.bug_causes import ORIGINATOR_LOG, CauseBuilder, list_bug_ids
from tests.histories import START_TIME

ACCEPTANCE_LOG = '\tAccepting app\t{"appID": "brief"}\n'
COMPLETION_LOG = '\tTask state transition\t{"app": "brief", "source": "New", "destination": "Completed"}\n'
REJECTION_LOG = '\tapp is rejected by scheduler\t{"appID": "gang"}\n'
GROUP_LINK_LOG = '\tGroup tracker set for user application\t{"group": "%s", "user": "nobody", "application": "job"}\n'


def build_record_with_full_tracker(run, tracked_ids):
    """Submit a pod that fits, and return a record in which `tracked_ids` fill its user's limit of applications."""
    run.submit("next")
    record = run.build()
    leaf = TrackedQueue("root.a", running_applications=tracked_ids, max_applications=len(tracked_ids))
    record.final.trackers = Trackers([UserTracker("nobody", queues=TrackedQueue("root", children=[leaf]))])
    return record


@pytest.mark.parametrize(
    ("released_pods", "expected"),
    [
        (["running", "pending"], ["ended-application-stays-tracked"]),
        (["pending", "running"], []),
        # The application has not ended, so the tracker is right to list it.
        (["pending"], []),
    ],
)
def test_tracked_application_must_have_ended_with_an_ask(released_pods, expected):
    run = CauseBuilder()
    run.run_pod("running", app="first")
    run.submit("pending", app="first", size=9)
    for name in released_pods:
        run.release_pod(name)
    assert list_bug_ids(build_record_with_full_tracker(run, ["first"]), SchedulablePodPending) == expected


def test_limit_must_be_reached_without_applications_that_are_tracked_for_another_cause():
    run = CauseBuilder()
    run.run_pod("running", app="first")
    run.submit("pending", app="first", size=9)
    run.run_pod("second")
    for name in "running", "pending", "second":
        run.release_pod(name)
    assert list_bug_ids(build_record_with_full_tracker(run, ["first", "second"]), SchedulablePodPending) == []


@pytest.mark.parametrize(("limit", "expected"), [(1, ["running-applications-undercounted"]), (2, [])])
def test_undercount_needs_more_applications_than_the_limit(limit, expected):
    run = CauseBuilder(max_applications=limit)
    run.run_pod("first")
    run.run_pod("second")
    run.delete("first")
    record = run.build()
    for app in record.final.dump.applications:
        app.state_log.insert(0, dump.StateChange(START_TIME * 1e9, "Running"))
    record.final.dump.queue_tree()["root.a"].running_apps = 0
    assert list_bug_ids(record, FieldMismatch, "runningApps") == expected


@pytest.mark.parametrize(("removal_delay", "expected"), [(0, ["cleaner-removes-new-queue"]), (5, [])])
def test_cleaner_must_remove_the_queue_as_its_application_is_added(removal_delay, expected):
    run = CauseBuilder()
    run.submit("pod", "root.dynamic")
    run.wait(removal_delay)
    removal = CoreEvent(run.now, 0, 1, ObjectType.QUEUE, ChangeType.REMOVE, ChangeDetail.QUEUE_DYNAMIC, "root.dynamic")
    run.history.core_events.append(removal)
    assert list_bug_ids(run.build(), ApplicationNotInLeaf) == expected


@pytest.mark.parametrize(("second_size", "expected"), [(2, ["lost-reply-unbooks-pod"]), (3, [])])
def test_pod_that_was_released_after_a_lost_reply_must_explain_the_whole_excess(second_size, expected):
    run = CauseBuilder(maximum=2)
    run.run_pod("first")
    run.history.events.append(CallFaulted("pod/ns/first", "bind", "lose_reply", "lose_reply", 1, at=run.now))
    run.run_pod("second", size=second_size)
    record = run.build()
    assert list_bug_ids(record, LimitExceededByBind) == []
    record.final.dump.app("first").allocations.clear()
    assert list_bug_ids(record, LimitExceededByBind) == expected


def test_pod_that_shrank_after_a_lost_reply_explains_only_its_remaining_size():
    run = CauseBuilder(maximum=2)
    run.run_pod("first", size=2)
    run.history.events.append(CallFaulted("pod/ns/first", "bind", "lose_reply", "lose_reply", 1, at=run.now))
    run.resize_pod("first", 1)
    run.run_pod("second", size=3)
    record = run.build()
    record.final.dump.app("first").allocations.clear()
    assert list_bug_ids(record, LimitExceededByBind) == []


def build_record_with_binds_in_recovery(run, *names):
    """Bind the pending pods `names` just after the scheduler's start, and return the record."""
    run.wait(1)
    start_time = run.now
    for name in names:
        run.bind(name)
    record = run.build()
    record.final.dump.cluster_info[0].start_time = start_time * 1e9
    return record


@pytest.mark.parametrize("first_size_after_resize", [1, 2])
@pytest.mark.parametrize(("second_size", "expected"), [(2, ["restart-passes-maximum"]), (3, [])])
def test_recovered_pods_must_explain_the_whole_excess(first_size_after_resize, second_size, expected):
    run = CauseBuilder(maximum=2)
    run.run_pod("first")
    run.resize_pod("first", first_size_after_resize)
    run.submit("second", size=second_size)
    assert list_bug_ids(build_record_with_binds_in_recovery(run, "second"), LimitExceededByBind) == expected


@pytest.mark.parametrize(("recovered_queue", "expected"), [("root.a", ["restart-passes-maximum"]), ("root.b", [])])
def test_recovered_application_must_count_towards_the_exceeded_limit(recovered_queue, expected):
    run = CauseBuilder(max_applications=2)
    run.configure_queue("root.b")
    run.run_pod("recovered", recovered_queue)
    names = ["first", "second"] if expected else ["first", "second", "third"]
    for name in names:
        run.submit(name)
    assert list_bug_ids(build_record_with_binds_in_recovery(run, *names), LimitExceededByBind) == expected


@pytest.mark.parametrize(("recovered_user", "expected"), [("nobody", ["restart-passes-maximum"]), ("other", [])])
@pytest.mark.parametrize("limit_key", ["Users", "Groups"])
def test_recovered_pod_must_belong_to_the_limited_tenant(limit_key, recovered_user, expected):
    run = CauseBuilder(limits=[{limit_key: ["nobody"], "MaxResources": {"vcore": "200m"}}])
    run.run_pod("first")
    run.submit("second", size=2 if expected else 3)
    record = build_record_with_binds_in_recovery(run, "second")
    for app_id, user in ("first", recovered_user), ("second", "nobody"):
        app = record.final.dump.app(app_id)
        app.user, app.groups = user, [user]
    assert list_bug_ids(record, LimitExceededByBind) == expected


@pytest.mark.parametrize("has_ended_before_restart", [True, False])
def test_pod_that_ended_before_the_bind_explains_no_excess(has_ended_before_restart):
    run = CauseBuilder(maximum=2)
    run.run_pod("first")
    run.submit("second", size=3)
    if has_ended_before_restart:
        run.complete_pod("first")
    run.wait(1)
    start_time = run.now
    run.complete_pod("first")
    run.bind("second")
    run.delete("first")
    record = run.build()
    record.final.dump.cluster_info[0].start_time = start_time * 1e9
    assert list_bug_ids(record, LimitExceededByBind) == []


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (ACCEPTANCE_LOG + COMPLETION_LOG, ["accepted-application-stays-new"]),
        (COMPLETION_LOG + ACCEPTANCE_LOG + COMPLETION_LOG, ["accepted-application-stays-new"]),
        (COMPLETION_LOG + ACCEPTANCE_LOG, []),
    ],
    ids=["after", "before-and-after", "before"],
)
def test_new_application_needs_a_pod_that_ended_after_its_acceptance(log, expected):
    run = CauseBuilder()
    run.submit("brief")
    record = run.build()
    record.history.log = log
    record.final.pods.clear()
    app = record.final.dump.app("brief")
    app.state = "New"
    app.requests.clear()
    assert list_bug_ids(record, ApplicationWithoutPods) == expected
    # A mark of the fixed bug matches only the case that its fix covers.
    findings = [each for each in evaluate_oracles(record).findings if isinstance(each, ApplicationWithoutPods)]
    attribution = attribute_findings(findings, record, assumed=[BUGS["YUNIKORN-3089"]])
    assert [bug.id for bug in attribution.bugs] == (expected or ["YUNIKORN-3089"])


@pytest.mark.parametrize(
    ("groups", "has_other_application", "expected"),
    [
        (["dev", "ops"], False, ["regrouped-application-not-charged"]),
        (["dev", "ops"], True, []),
        (["ops", "ops"], False, []),
        (["qa", "ops"], False, []),
    ],
    ids=["moved", "larger-deficit", "same-group", "group-without-removed-limit"],
)
def test_group_may_lack_only_the_usage_of_applications_that_a_removed_limit_moved(
    groups, has_other_application, expected
):
    run = CauseBuilder(limits=[{"Groups": ["dev"], "MaxApplications": 3}])
    for name in ["job", "other"] if has_other_application else ["job"]:
        run.run_pod(name)
    run.configure_queue("root.a", limits=[{"Groups": ["ops"], "MaxApplications": 3}])
    run.history.log = "".join(GROUP_LINK_LOG % group for group in groups)
    record = run.build()
    record.final.trackers = Trackers([UserTracker("nobody", {"job": "ops", "other": "ops"})])
    assert list_bug_ids(record, TrackerMismatch, "group ops's resourceUsage") == expected


@pytest.mark.parametrize(
    ("removed_path", "expected"), [("root.a", ["parent-limit-removal-clears-child"]), ("root.b", [])]
)
def test_lost_group_limit_needs_the_removal_of_one_above_it(removed_path, expected):
    run = CauseBuilder(parent=True)
    limits = [{"Groups": ["dev"], "MaxApplications": 3}]
    run.configure_queue(removed_path, parent=True, limits=limits)
    run.configure_queue(removed_path, parent=True)
    run.configure_queue("root.a.child", limits=limits)
    record = run.build()
    record.final.trackers = Trackers()
    assert list_bug_ids(record, TrackerMismatch, "group dev's maxApplications") == expected


@pytest.mark.parametrize(("fraction", "expected"), [(0.25, ["YUNIKORN-2772"]), (0, [])])
def test_reset_submission_time_is_not_the_creation_time_of_a_pod(fraction, expected):
    run = CauseBuilder("1.6.0")
    run.run_pod("job")
    before_restart = run.build().final
    before_restart.dump.app("job").allocations[0].originator = True
    run.history.before_restarts.append(before_restart)
    record = run.build()
    record.final.dump.app("job").submission_time = int(START_TIME + 5) * 10**9 + int(fraction * 1e9)
    assert list_bug_ids(record, FieldMismatch, "submissionTime") == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [(REJECTION_LOG + ORIGINATOR_LOG, ["YUNIKORN-2910"]), (ORIGINATOR_LOG + REJECTION_LOG, [])],
    ids=["before", "after"],
)
def test_first_pod_stays_pending_only_if_the_rejection_preceded_it(log, expected):
    run = CauseBuilder("1.6.0")
    run.submit("gang")
    run.history.log = log
    record = run.build()
    app = record.final.dump.app("gang")
    app.state = "Rejected"
    app.requests.clear()
    assert list_bug_ids(record, PodWithoutAsk) == expected
