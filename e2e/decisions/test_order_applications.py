"""The order of the applications in a leaf queue, and of the requests in an application."""

import pytest

from e2e.decisions.order_helpers import GatedNode
from e2e.key_marks import at_startup, by_reload

pytestmark = pytest.mark.embedded_core

SORT_POLICY = "application.sort.policy"
SORT_PRIORITY = "application.sort.priority"


def test_requests_are_allocated_by_priority(cluster):
    gate = GatedNode(cluster, {"leaf": {}})
    pods = {}
    for priority in 5, -3, 20, 0, 30, 10, -8, 15:
        (pods[priority],) = gate.add_pending_pods(priority, "leaf", priority=priority, app="app")
    gate.wait_for_asks()
    pods[10].delete()
    assert gate.release() == [30, 20, 15, 5, 0, -3, -8]


def test_oldest_request_is_first_among_equal_priorities(cluster):
    """The documentation leaves this order open, so ORDER allows any. Every release sorts by creation time."""
    gate = GatedNode(cluster, {"leaf": {}})
    gate.add_pending_pods("old", "leaf", 2, app="app")
    gate.add_pending_pods("low", "leaf", priority=-1, app="app")
    cluster.next_second()
    gate.add_pending_pods("new", "leaf", 2, app="app")
    assert gate.release() == ["old", "old", "new", "new", "low"]


def test_application_priority_follows_its_pending_requests(cluster):
    gate = GatedNode(cluster, {"leaf": {}})
    for app, priorities in {"a": (10, 40, -20), "b": (30, -10), "c": (20, -5)}.items():
        for priority in priorities:
            gate.add_pending_pods(priority, "leaf", priority=priority, app=app)
    (deleted_pod,) = gate.add_pending_pods(50, "leaf", priority=50, app="c")
    gate.wait_for_asks()
    deleted_pod.delete()
    assert gate.release() == [40, 30, 20, 10, -5, -10, -20]


@by_reload(SORT_POLICY, SORT_PRIORITY)
def test_reloads_change_the_order_of_applications(cluster):
    """`old` is the oldest and has the highest usage, and `new` is the newest and has the highest priority."""
    gate = GatedNode(cluster, {"leaf": {}})
    gate.run_pod("leaf", app="old", size=20)
    cluster.next_second()
    gate.run_pod("leaf", app="middle", size=1)
    cluster.next_second()
    gate.run_pod("leaf", app="new", size=10)
    for properties, expected in (
        ({}, ["new", "old", "middle"]),
        ({SORT_POLICY: "fair"}, ["new", "middle", "old"]),
        ({SORT_PRIORITY: "disabled"}, ["middle", "new", "old"]),
        ({SORT_POLICY: "fifo"}, ["old", "middle", "new"]),
        ({SORT_POLICY: "fair", SORT_PRIORITY: "enabled"}, ["new", "middle", "old"]),
        ({SORT_POLICY: "stateaware"}, ["new", "old", "middle"]),
    ):
        gate.queues["leaf"].update(properties=properties)
        gate.add_pending_pods("middle", "leaf")
        gate.add_pending_pods("new", "leaf", priority=10)
        gate.add_pending_pods("old", "leaf")
        assert gate.release() == expected, properties


@pytest.mark.parametrize(
    ("sort_priority", "expected"),
    [("enabled", ["urgent"] * 2 + ["old"] * 5 + ["new"] * 3), ("disabled", ["old"] * 5 + ["urgent"] * 2 + ["new"] * 3)],
    ids=["enabled", "disabled"],
)
def test_many_applications_are_ordered_by_priority_and_submission_time(cluster, sort_priority, expected):
    """A Go map with at most eight entries tends to keep their order, which would hide a wrong comparison."""
    gate = GatedNode(cluster, {"leaf": {"properties": {SORT_PRIORITY: sort_priority}}})
    for index in range(5):
        gate.add_pending_pods("old", "leaf", app=f"old-{index}")
    gate.wait_for_asks()
    cluster.next_second()
    for index in range(2):
        gate.add_pending_pods("urgent", "leaf", priority=10, app=f"urgent-{index}")
    gate.wait_for_asks()
    for index in range(3):
        gate.add_pending_pods("new", "leaf", app=f"new-{index}")
    assert gate.release() == expected


@pytest.mark.parametrize("sort_priority", ["enabled", "disabled"])
def test_inherited_fair_policy_balances_usage(cluster, sort_priority):
    gate = GatedNode(cluster, {"": {"properties": {SORT_POLICY: "fair", SORT_PRIORITY: sort_priority}}, "leaf": {}})
    released_pod = gate.run_pod("leaf", app="small", size=30)
    gate.run_pod("leaf", app="small", size=1)
    gate.run_pod("leaf", app="large", size=2)
    released_pod.delete()
    gate.add_pending_pods("large", "leaf", 2, size=4)
    gate.add_pending_pods("small", "leaf", 5, size=2)
    # The usage of small goes 1, 3, 5, 7, 9 and that of large goes 2, 6.
    assert gate.release() == ["small", "large", "small", "small", "large", "small", "small"]


def test_fair_policy_compares_dominant_shares_of_the_guarantee(cluster):
    guaranteed = {"cpu": "1", "memory": "1000M", "example.com/gpu": 10, "pods": 100}
    gate = GatedNode(cluster, {"leaf": {"guaranteed": guaranteed, "properties": {SORT_POLICY: "fair"}}})
    sizes = {
        "gpu": {"cpu": "10m", "memory": "10M", "example.com/gpu": 2},
        "cpu": {"cpu": "500m", "memory": "20M"},
        "cpu-and-memory": {"cpu": "500m", "memory": "100M"},
        "memory": {"cpu": "350m", "memory": "400M"},
    }
    for app, size in sizes.items():
        gate.run_pod("leaf", app=app, size=size)
    for app in sizes:
        gate.add_pending_pods(app, "leaf")
    assert gate.release() == ["gpu", "memory", "cpu", "cpu-and-memory"]


def test_disabled_priority_only_breaks_ties(cluster):
    """The documentation leaves ties open, so ORDER allows any order. Every release prefers the higher priority."""
    gate = GatedNode(cluster, {"leaf": {"properties": {SORT_POLICY: "fair", SORT_PRIORITY: "disabled"}}})
    for priority in 2, 4, 1, 3:
        gate.add_pending_pods(priority, "leaf", priority=priority, app=f"app{priority}")
    assert gate.release() == [4, 3, 2, 1]


def test_disabled_priority_breaks_ties_in_submission_time(cluster):
    """From 1.7 on, submission times are whole seconds."""
    cluster.require(yunikorn="1.7.0")
    gate = GatedNode(cluster, {"leaf": {"properties": {SORT_PRIORITY: "disabled"}}})
    creation_times = {}
    for priority in 2, 4, 1, 3:
        (pod,) = gate.add_pending_pods(priority, "leaf", priority=priority, app=f"app{priority}")
        creation_times[priority] = pod.state.created
    assert gate.release() == sorted(creation_times, key=lambda priority: (creation_times[priority], -priority))


@pytest.mark.exclusive
def test_dynamic_queue_sorts_by_the_properties_of_its_template(cluster):
    cluster.configure(placementrules=[{"name": "provided", "create": True}])
    gate = GatedNode(
        cluster, {"": {"child_template": {"properties": {SORT_POLICY: "fair", SORT_PRIORITY: "disabled"}}}}
    )
    gate.run_pod("dynamic", app="large", size=5)
    gate.run_pod("dynamic", app="small")
    gate.add_pending_pods("large", "dynamic", priority=10)
    gate.add_pending_pods("small", "dynamic")
    assert gate.release() == ["small", "large"]


def test_blocked_candidates_do_not_hold_back_later_ones(cluster):
    gate = GatedNode(cluster, {"leaf": {"max": 5}})
    gate.add_pending_pods("too large", "leaf", priority=30, size=6, app="a")
    gate.add_pending_pods("no node", "leaf", priority=20, selector={"absent": "label"}, app="a")
    gate.add_pending_pods("a", "leaf", priority=1)
    gate.add_pending_pods("b", "leaf", priority=10)
    # The blocked requests still give their application its priority.
    assert gate.release(2) == ["a", "b"]


@at_startup(SORT_POLICY)
def test_order_of_applications_survives_a_restart(cluster, faults):
    cluster.require(yunikorn="1.7.0")
    gate = GatedNode(cluster, {"fifo": {"priority": 100}, "fair": {"properties": {SORT_POLICY: "fair"}}})
    gate.run_pod("fair", app="large", size=5)
    for app in "z-old", "m-middle":
        gate.run_pod("fifo", app=app)
        cluster.next_second()
    gate.run_pod("fifo", app="a-new")
    gate.run_pod("fair", app="small")
    faults.restart_scheduler()
    cluster.settle()
    for app in "large", "small":
        gate.add_pending_pods(app, "fair")
    for app in "m-middle", "a-new", "z-old":
        gate.add_pending_pods(app, "fifo")
    assert gate.release() == ["z-old", "m-middle", "a-new", "small", "large"]
