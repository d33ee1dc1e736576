"""The order of sibling queues: by priority, with offsets and fences, and by fair share."""

import pytest

from e2e.decisions.order_helpers import INHERITANCE_RELEASE, GatedNode
from e2e.key_marks import at_startup, by_reload

pytestmark = pytest.mark.embedded_core

SORT_PRIORITY = "application.sort.priority"
FENCE = {"priority.policy": "fence"}


def test_priorities_propagate_through_offsets_and_fences(cluster):
    gate = GatedNode(
        cluster,
        {
            "system": {"priority": 5},
            "system.high": {"priority": 1000},
            "system.normal": {},
            "system.low": {"priority": -1000},
            "tenants": {"properties": FENCE},
            "tenants.a": {"priority": 10, "properties": FENCE},
            "tenants.a.x": {},
            "tenants.a.y": {},
            "tenants.b": {"properties": FENCE},
            "tenants.b.x": {},
            "tenants.b.y": {"priority": 2},
        },
    )
    expected = [
        ("system.high", 1),
        ("system.normal", 9),
        ("system.normal", -3),
        ("tenants.a.x", 9),
        ("tenants.a.y", 1),
        ("tenants.a.x", -3),
        ("tenants.a.y", -20),
        ("tenants.b.x", 50),
        ("tenants.b.y", 8),
        ("tenants.b.x", 9),
        ("system.normal", -20),
        ("system.low", 50),
    ]
    for queue, priority in sorted(expected):
        gate.add_pending_pods((queue, priority), queue, priority=priority, app=queue)
    assert gate.release() == expected


def test_queue_priority_follows_asks_that_come_and_go(cluster):
    gate = GatedNode(cluster, {"a": {}, "a.deep": {}, "a.deep.x": {}, "a.deep.y": {}, "b": {}, "b.x": {}})
    for queue, priority in ("a.deep.x", 10), ("b.x", 20), ("a.deep.y", 30), ("b.x", -10), ("a.deep.x", -5):
        gate.add_pending_pods(priority, queue, priority=priority, app=f"app{priority}")
    deleted_pods = gate.add_pending_pods(90, "b.x", priority=90, app="app20")
    deleted_pods += gate.add_pending_pods(90, "b.x", priority=90, app="deleted")
    gate.wait_for_asks()
    for pod in deleted_pods:
        pod.delete()
    assert gate.release() == [30, 20, 10, -5, -10]


def test_offset_does_not_overflow_the_priority(cluster):
    gate = GatedNode(cluster, {"top": {"priority": 2**31 - 1}, "middle": {}, "bottom": {"priority": -(2**31) + 1}})
    for queue, priority in ("bottom", -10), ("middle", 0), ("top", 10):
        gate.add_pending_pods(queue, queue, priority=priority)
    assert gate.release() == ["top", "middle", "bottom"]


@by_reload("priority.offset", "priority.policy", SORT_PRIORITY)
def test_reloads_change_the_order_of_queues(cluster):
    """By share the order is c, b, a. The pods of a, b and c have the priorities 30, 20 and 10."""
    cluster.require(yunikorn=INHERITANCE_RELEASE)
    gate = GatedNode(cluster, {"a": {"guaranteed": 10}, "b": {"guaranteed": 10}, "c": {"guaranteed": 10}})
    gate.run_pod("a", size=6)
    gate.run_pod("b", size=3)
    for queue, options, expected in (
        ("a", {"priority": -15}, "bac"),
        ("b", {"properties": FENCE}, "acb"),
        ("b", {"priority": 12}, "abc"),
        ("b", {"properties": {"priority.policy": "default"}}, "bac"),
        ("", {"properties": {SORT_PRIORITY: "disabled"}}, "cba"),
        ("a", {"guaranteed": 1000}, "acb"),
        ("", {"properties": {SORT_PRIORITY: "enabled"}}, "bac"),
    ):
        gate.queues[queue].update(**options)
        for name, priority in {"a": 30, "b": 20, "c": 10}.items():
            gate.add_pending_pods(name, name, priority=priority)
        assert "".join(gate.release()) == expected, (queue, options)


@pytest.mark.parametrize("sort_priority", ["enabled", "disabled"])
def test_queues_share_in_proportion_to_their_guarantees(cluster, sort_priority):
    tree = {
        "": {"properties": {SORT_PRIORITY: sort_priority}},
        "a": {"guaranteed": 7},
        "b": {"guaranteed": 17},
        "b.x": {"guaranteed": 3},
        "b.y": {"guaranteed": 7},
    }
    gate = GatedNode(cluster, tree)
    for queue in "a", "b.x", "b.y":
        gate.run_pod(queue)
    for queue, count in {"a": 3, "b.x": 2, "b.y": 4}.items():
        gate.add_pending_pods(queue, queue, count)
    assert gate.release() == ["b.y", "a", "b.y", "b.x", "a", "b.y", "b.y", "b.x", "a"]


def test_share_is_that_of_the_dominant_resource(cluster):
    guarantee = {"guaranteed": {"cpu": "1", "memory": "1000M", "example.com/gpu": 10}}
    sizes = {
        "gpu": {"cpu": "10m", "example.com/gpu": 6},
        "cpu": {"cpu": "500m", "memory": "10M"},
        "memory": {"cpu": "350m", "memory": "400M"},
    }
    gate = GatedNode(cluster, {"idle": guarantee} | dict.fromkeys(sizes, guarantee))
    for queue, size in sizes.items():
        gate.run_pod(queue, size=size)
    for queue in *sizes, "idle":
        gate.add_pending_pods(queue, queue)
    assert gate.release() == ["idle", "memory", "cpu", "gpu"]


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        pytest.param({"a": {"max": 40}, "b": {"max": 9}}, "aabb", id="own-maximum"),
        pytest.param({"": {"max": 12}, "a": {}, "b": {"guaranteed": 3}}, "aabb", id="parent-maximum"),
        pytest.param({"a": {"guaranteed": 5, "max": 70}, "b": {"max": 9}}, "bbaa", id="guarantee-before-maximum"),
        pytest.param({"a": {}, "b": {}}, "bbaa", id="cluster-capacity"),
    ],
)
def test_share_without_a_guarantee_is_that_of_the_nearest_maximum(cluster, tree, expected):
    gate = GatedNode(cluster, tree)
    gate.run_pod("a", size=4)
    gate.run_pod("b", size=2)
    for queue in "a", "b":
        gate.add_pending_pods(queue, queue, 2)
    assert "".join(gate.release()) == expected


@pytest.mark.parametrize("sort_priority", ["enabled", "disabled"])
def test_queue_with_more_pending_resources_wins_a_tie(cluster, sort_priority):
    tree = {"": {"properties": {SORT_PRIORITY: sort_priority}}, "a": {}, "b": {}, "c": {}, "d": {}}
    gate = GatedNode(cluster, tree)
    for queue, size in {"a": 2, "b": 4, "c": 1, "d": 3}.items():
        gate.add_pending_pods(queue, queue, size=size)
    assert "".join(gate.release()) == "bdac"


def test_disabled_priority_only_breaks_ties(cluster):
    """The documentation leaves ties open, so ORDER allows any order. Every release prefers the higher priority."""
    offsets = {"a": {"priority": 2}, "b": {"priority": 4}, "c": {"priority": 1}, "d": {"priority": 3}}
    gate = GatedNode(cluster, {"": {"properties": {SORT_PRIORITY: "disabled"}}} | offsets)
    for queue in offsets:
        gate.add_pending_pods(queue, queue)
    assert "".join(gate.release()) == "bdac"


@at_startup("priority.offset", "priority.policy", SORT_PRIORITY)
def test_order_of_queues_survives_a_restart(cluster, faults):
    tree = {
        "offset": {"priority": 20},
        "fenced": {"priority": 5, "properties": FENCE},
        "shared": {"properties": {SORT_PRIORITY: "disabled"}},
        "shared.busy": {"guaranteed": 5},
        "shared.idle": {"guaranteed": 5},
    }
    gate = GatedNode(cluster, tree)
    gate.run_pod("shared.busy", size=3)
    faults.restart_scheduler()
    cluster.settle()
    for queue, priority in {"fenced": 100, "shared.busy": 10, "shared.idle": 0, "offset": 0}.items():
        gate.add_pending_pods(queue, queue, priority=priority)
    assert gate.release() == ["offset", "shared.idle", "shared.busy", "fenced"]


@pytest.mark.known_bug("parent-keeps-old-priority", violates="ORDER", on="pod/*")
def test_offset_that_is_reloaded_while_pods_are_pending_reaches_the_parent(cluster):
    gate = GatedNode(cluster, {"a": {}, "a.leaf": {}, "b": {}})
    gate.add_pending_pods("a", "a.leaf")
    (pod,) = gate.add_pending_pods("b", "b", priority=10)
    gate.wait_for_asks()
    gate.queues["a.leaf"].update(priority=100)
    # ORDER exempts a cycle that is closer to a reload than the uncertainty of the scheduler's clock.
    cluster.hold("the gate to stay closed", lambda: not pod.node, seconds=0.5)
    labels = gate.release()
    cluster.settle()
    assert labels == ["a", "b"]


@pytest.mark.known_bug("share-uses-sibling-maximum", violates="ORDER", on="pod/*")
def test_shares_of_several_queues_are_those_of_their_own_maxima(cluster):
    maxima = {"a": 7, "b": 11, "c": 23, "d": 47}
    gate = GatedNode(cluster, {queue: {"max": maximum} for queue, maximum in maxima.items()})
    for queue in maxima:
        gate.run_pod(queue)
    for queue in maxima:
        gate.add_pending_pods(queue, queue, 4)
    labels = gate.release()
    cluster.settle()
    assert "".join(labels) == "ddcddcbcacbbabaa"
