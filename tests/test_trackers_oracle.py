"""TRACKERS on constructed histories."""

import msgspec
import pytest

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record.trackers import GroupTracker, TrackedQueue, Trackers, UserTracker
from tests.histories import RunBuilder

LIMITS = [{"Users": ["*"], "MaxApplications": 3}, {"Groups": ["dev"], "MaxResources": {"vcore": "400m"}}]


@pytest.fixture
def record():
    """One pod of the user `nobody` runs in root.a, and is charged to the group `dev`."""
    run = RunBuilder()
    run.add_node()
    run.configure_queue("root.a", limits=LIMITS)
    run.run_pod("ended")
    run.delete("ended")
    run.run_pod("pod")
    record = run.build()

    def build_tree(**limits):
        usage = {"vcore": 100, "pods": 1}
        leaf = TrackedQueue("root.a", dict(usage), ["pod"], **limits)
        return TrackedQueue("root", usage, ["pod"], children=[leaf])

    user = UserTracker("nobody", {"pod": "dev"}, build_tree(max_applications=3))
    record.final.trackers = Trackers([user], [GroupTracker("dev", build_tree(max_resources={"vcore": 400}))])
    return record


def list_mismatches(record):
    findings = [finding for finding in evaluate_oracles(record).findings if finding.oracle == "TRACKERS"]
    return [(finding.kind, finding.path, finding.json_key, finding.advisory) for finding in findings]


def test_consistent_trackers_hold(record):
    assert list_mismatches(record) == []


@pytest.mark.parametrize(
    ("kind", "attribute", "value", "json_key", "advisory"),
    [
        ("user", "resource_usage", {"vcore": 200, "pods": 1}, "resourceUsage", False),
        ("group", "resource_usage", {}, "resourceUsage", False),
        ("user", "max_applications", 0, "maxApplications", False),
        ("user", "max_resources", {"vcore": 100}, "maxResources", False),
        ("group", "max_resources", {"vcore": 100}, "maxResources", False),
        ("user", "running_applications", [], "runningApplications", True),
        ("user", "running_applications", ["pod", "ended"], "runningApplications", True),
    ],
)
def test_wrong_field_is_reported(record, kind, attribute, value, json_key, advisory):
    trackers = record.final.trackers
    (tracker,) = trackers.users if kind == "user" else trackers.groups
    setattr(tracker.queues.children[0], attribute, value)
    assert list_mismatches(record) == [(kind, "root.a", json_key, advisory)]


def test_application_of_an_earlier_run_is_not_reported(record):
    record.final.trackers.users[0].queues.running_applications.append("earlier")
    assert list_mismatches(record) == []


def test_missing_tracker_is_reported(record):
    record.final.trackers.groups = []
    assert ("group", "root.a", "maxResources", False) in list_mismatches(record)


def test_nested_amounts_of_release_1_6_are_read():
    text = '{"resourceUsage": {"Resources": {"vcore": 100}}, "maxResources": {"Resources": null}}'
    entry = msgspec.json.decode(text, type=TrackedQueue)
    assert (entry.resource_usage, entry.max_resources) == ({"vcore": 100}, {})
