"""ORDER on constructed histories: for each rule one that holds and one that does not, and each exemption."""

import pytest
from msgspec.structs import replace

from pytest_yunikorn.known_bugs.attribution import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks import order
from pytest_yunikorn.policy.order import get_node_utilization, get_queue_priority
from pytest_yunikorn.record import dump, model, objects
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import CoreEventGap, PodSubmitted
from tests.histories import RunBuilder

FAIR = {"application.sort.policy": "fair"}
NO_PRIORITY = {"application.sort.priority": "disabled"}


class OrderRun(RunBuilder):
    """A run with all the core events that ORDER reads."""

    def __init__(self, release="1.9.0"):
        super().__init__(release)
        self.configure_queue("root.a")
        self.configure_queue("root.other")
        self.add_node(slots=20)

    def publish(self, object_type, change_type, detail, object_id, reference_id="", message="", resource=None):
        self.wait(0.01)
        events = self.history.core_events
        fields = (object_type, change_type, detail, object_id, reference_id, message, resource)
        events.append(CoreEvent(self.now, 0, len(events), *fields))

    def add_node(self, name="n1", slots=20):
        super().add_node(name, slots)
        self.publish(ObjectType.NODE, ChangeType.ADD, ChangeDetail.NONE, name, resource=self.nodes[name].capacity())
        self.publish(ObjectType.NODE, ChangeType.SET, ChangeDetail.NODE_SCHEDULABLE, name, message="schedulable: true")
        self.wait(1)

    def submit(self, name, queue="root.a", app=None, **options):
        if (app or name) not in self.app_queues:
            self.publish(ObjectType.QUEUE, ChangeType.ADD, ChangeDetail.QUEUE_APPLICATION, queue, app or name)
        super().submit(name, queue, app=app, **options)

    def bind(self, name, node="n1"):
        size = self.pods[name].size()
        self.publish(ObjectType.NODE, ChangeType.ADD, ChangeDetail.NODE_ALLOCATION, node, name, resource=size)
        super().bind(name, node)

    def end_cycle(self):
        """Make an allocation that no order applies to, so that the next cycle sees everything so far."""
        name = f"reserving-{len(self.pods)}"
        self.submit(name, "root.other", size=0)
        self.publish(ObjectType.NODE, ChangeType.ADD, ChangeDetail.NODE_RESERVATION, "n1", name)
        self.bind(name)
        self.publish(ObjectType.NODE, ChangeType.REMOVE, ChangeDetail.NODE_RESERVATION, "n1", name)

    def decide(self, name, node="n1"):
        self.end_cycle()
        self.bind(name, node)

    def preload(self, name, node="n1", **options):
        self.submit(name, **options)
        self.publish(ObjectType.NODE, ChangeType.ADD, ChangeDetail.NODE_RESERVATION, node, name)
        self.bind(name, node)
        self.publish(ObjectType.NODE, ChangeType.REMOVE, ChangeDetail.NODE_RESERVATION, node, name)

    def add_foreign_pod(self, node, slots):
        container = objects.Container("main", objects.Requirements({"cpu": f"{slots * 100}m"}))
        pod = objects.Pod(objects.Metadata("foreign", "ns", "foreign"), objects.PodSpec(node, containers=[container]))
        self.history.pods.append(model.PodChange(self.now, pod))
        return pod

    def evaluate(self):
        """Return the class names of ORDER's findings, and the reasons for exempting the pod `chosen`."""
        (result,) = [each for each in evaluate_oracles(self.build()).results if each.oracle == "ORDER"]
        self.findings = result.findings
        reasons = {each.reason.id for each in result.exemptions if each.ref == "pod/ns/chosen"}
        return {type(finding).__name__ for finding in result.findings} | reasons


def assert_only_first_is_allowed(build_run, finding_type):
    """`build_run` returns a run in which the pods `first` and `second` are pending."""
    for name, expected in ("first", set()), ("second", {finding_type}):
        run = build_run()
        run.decide(name)
        assert run.evaluate() == expected, name
    assert "pod/ns/second was allocated on n1 before pod/ns/first" in run.findings[0].summary


def test_request_of_higher_priority_is_first():
    def build_run():
        run = OrderRun()
        run.submit("second", app="app", priority=-1)
        run.submit("first", app="app")
        return run

    assert_only_first_is_allowed(build_run, "RequestSkipped")


@pytest.mark.parametrize(
    ("properties", "old_priority", "new_priority", "is_old_first"),
    [
        ({}, 0, 0, True),
        ({}, 0, 1, False),
        (NO_PRIORITY, 0, 1, True),
        ({"application.sort.policy": "stateaware"}, 0, 0, True),
        (FAIR, 0, 0, False),
        (FAIR, 1, 0, True),
        (FAIR | NO_PRIORITY, 1, 0, False),
    ],
)
def test_applications_follow_the_policy_of_their_queue(properties, old_priority, new_priority, is_old_first):
    def build_run():
        run = OrderRun()
        run.configure_queue("root.a", properties=properties)
        run.preload("running", app="old")
        run.wait(1)
        run.submit("first" if is_old_first else "second", app="old", priority=old_priority)
        run.submit("second" if is_old_first else "first", app="new", priority=new_priority)
        return run

    assert_only_first_is_allowed(build_run, "ApplicationSkipped")


@pytest.mark.parametrize("name", ["x", "y"])
def test_applications_created_in_one_second_are_tied(name):
    run = OrderRun()
    run.submit("x")
    run.submit("y")
    run.decide(name)
    assert run.evaluate() == set()


@pytest.mark.parametrize(
    ("parent_properties", "first_queue", "first_pod", "second_queue", "second_pod"),
    [
        pytest.param({}, {}, {"priority": 1}, {}, {}, id="priority"),
        pytest.param({}, {"properties": {"priority.offset": "6"}}, {}, {}, {"priority": 5}, id="offset"),
        pytest.param(
            {}, {}, {"priority": 1}, {"properties": {"priority.policy": "fence"}}, {"priority": 5}, id="fence"
        ),
        pytest.param({}, {"guaranteed": 8}, {}, {"guaranteed": 4}, {}, id="guarantee"),
        pytest.param({}, {"maximum": 8}, {}, {"maximum": 4}, {}, id="maximum"),
        pytest.param(NO_PRIORITY, {"guaranteed": 8}, {}, {"guaranteed": 4}, {"priority": 5}, id="disabled"),
        pytest.param({}, {}, {"size": 2}, {}, {}, id="pending"),
    ],
)
def test_queues_follow_priority_and_share(parent_properties, first_queue, first_pod, second_queue, second_pod):
    def build_run():
        run = OrderRun()
        run.configure_queue("root.p", properties=parent_properties)
        for name, options in {"first": first_queue, "second": second_queue}.items():
            run.configure_queue(f"root.p.{name}", **options)
            run.configure_queue(f"root.p.{name}.leaf")
            run.preload(f"running-{name}", queue=f"root.p.{name}.leaf")
        run.submit("first", "root.p.first.leaf", **first_pod)
        run.submit("second", "root.p.second.leaf", **second_pod)
        return run

    assert_only_first_is_allowed(build_run, "QueueSkipped")


@pytest.mark.parametrize(
    ("policy", "allowed_nodes"),
    [
        (dump.ConfiguredNodeSortPolicy(), {"n2"}),
        (dump.ConfiguredNodeSortPolicy("binpacking"), {"n1"}),
        (dump.ConfiguredNodeSortPolicy("fair", {"pods": 1}), {"n1", "n2"}),
    ],
)
@pytest.mark.parametrize("node", ["n1", "n2"])
def test_nodes_follow_the_policy_of_the_partition(policy, allowed_nodes, node):
    run = OrderRun()
    run.partition.node_sort_policy = policy
    run.reload()
    run.add_node("n2", slots=40)
    run.preload("on-n1", "n1", size=2)
    run.preload("on-n2", "n2", size=3)
    run.run_pod("chosen", node=node)
    assert run.evaluate() == (set() if node in allowed_nodes else {"NodeSkipped"})


def test_utilization_and_priority_match_the_documented_examples():
    capacity, available = {"vcore": 100, "memory": 100}, {"vcore": 10, "memory": 50}
    assert get_node_utilization(dump.ConfiguredNodeSortPolicy(), capacity, available) == pytest.approx(0.7)
    weighted_policy = dump.ConfiguredNodeSortPolicy("fair", {"vcore": 4, "memory": 1})
    assert get_node_utilization(weighted_policy, capacity, available) == pytest.approx(0.82)
    assert get_queue_priority({"priority.offset": "5"}, [10, 20]) == 25


@pytest.mark.parametrize(
    ("is_submitted_by_test", "is_known_to_core", "expected"),
    [(True, True, "NodeSkipped"), (False, True, "order-foreign-pod"), (True, False, "order-concurrent-change")],
)
def test_foreign_pod_counts_in_the_order_of_nodes(is_submitted_by_test, is_known_to_core, expected):
    run = OrderRun()
    run.add_node("n2")
    run.preload("on-n1", "n1", size=3 if is_known_to_core else 1)
    run.preload("on-n2", "n2", size=2)
    pod = run.add_foreign_pod("n2", slots=9)
    if is_submitted_by_test:
        run.history.events.append(PodSubmitted(pod.ref, "root.a", at=run.now))
    if is_known_to_core:
        run.publish(ObjectType.NODE, ChangeType.ADD, ChangeDetail.NODE_ALLOCATION, "n2", pod.uid, resource=pod.size())
    run.run_pod("chosen", node="n2")
    assert run.evaluate() == {expected}
    bug_ids = [bug.id for bug in attribute_findings(run.findings, run.build()).bugs]
    assert bug_ids == (["YUNIKORN-3677"] if run.findings else [])


def build_inversion(queue_options=None, **skipped_options):
    """Return a run in which the pending pod `skipped` precedes the pending pod `chosen` by priority."""
    run = OrderRun()
    run.configure_queue("root.b", **queue_options or {})
    run.submit("chosen")
    run.submit("skipped", "root.b", priority=1, **skipped_options)
    return run


@pytest.mark.parametrize(
    ("queue_options", "pod_options", "expected"),
    [
        ({}, {}, {"QueueSkipped"}),
        ({}, {"size": 21}, set()),
        ({"maximum": 1}, {"size": 2}, set()),
        ({}, {"node_selector": {"absent": "label"}}, set()),
        ({"max_applications": 1}, {}, {"order-limit"}),
        ({"limits": [{"Users": ["*"], "MaxApplications": 1}]}, {}, {"order-limit"}),
        ({}, {"resource_claims": [objects.Named("claim")]}, {"order-predicates"}),
        ({}, {"annotations": {objects.TASK_GROUP_NAME: "workers"}}, {"order-state-unknown"}),
    ],
)
def test_only_an_eligible_candidate_counts(queue_options, pod_options, expected):
    run = build_inversion(queue_options, **pod_options)
    run.decide("chosen")
    assert run.evaluate() == expected
    assert not attribute_findings(run.findings, run.build()).bugs


def test_ask_that_arrives_during_the_cycle_is_exempt():
    run = build_inversion()
    run.bind("chosen")
    assert run.evaluate() == {"order-concurrent-change"}


def test_ask_that_is_published_just_after_the_decision_is_exempt():
    run = build_inversion()
    run.decide("chosen")
    run.submit("late", app="chosen", priority=2)
    assert run.evaluate() == {"order-concurrent-change"}


def test_capacity_that_appears_during_the_cycle_is_exempt():
    run = build_inversion()
    run.end_cycle()
    run.add_node("n2")
    run.bind("chosen", "n2")
    assert run.evaluate() == {"order-concurrent-change"}


def test_candidate_that_exceeds_the_headroom_of_root_is_exempt():
    run = build_inversion(size=5)
    run.add_node("overcommitted", slots=1)
    run.preload("large", "overcommitted", queue="root.other", size=19)
    run.decide("chosen")
    assert run.evaluate() == {"order-limit"}


@pytest.mark.parametrize(("size", "expected"), [(1, "order-predicates"), (0, "QueueSkipped")])
def test_pod_that_only_the_shim_may_count_blocks_only_its_own_resource_types(size, expected):
    run = build_inversion(size=size)
    run.add_foreign_pod("n1", slots=30)
    run.decide("chosen")
    assert run.evaluate() == {expected}


def test_taint_that_the_shim_may_still_have_is_exempt():
    run = build_inversion()
    run.end_cycle()
    tainted_node = replace(run.nodes["n1"], spec=objects.NodeSpec(taints=[objects.Taint("key", effect="NoSchedule")]))
    run.history.nodes.append(model.NodeChange(run.now, tainted_node))
    run.wait(5)
    run.history.nodes.append(model.NodeChange(run.now, run.nodes["n1"]))
    run.bind("chosen")
    assert run.evaluate() == {"order-predicates"}


def test_ask_with_a_reservation_is_exempt():
    run = build_inversion()
    run.publish(ObjectType.NODE, ChangeType.ADD, ChangeDetail.NODE_RESERVATION, "n1", "chosen")
    run.bind("chosen")
    assert run.evaluate() == {"order-reserved"}


def test_reload_during_the_cycle_is_exempt():
    run = build_inversion()
    run.end_cycle()
    run.configure_queue("root.b", properties={"priority.offset": "3"})
    run.bind("chosen")
    assert run.evaluate() == {"order-settings-unknown"}


def test_queue_whose_property_was_removed_is_exempt():
    run = build_inversion({"properties": {"priority.offset": "-3"}})
    run.configure_queue("root.b")
    run.decide("chosen")
    assert run.evaluate() == {"order-settings-unknown"}


def test_decisions_after_lost_events_are_exempt():
    run = build_inversion()
    run.history.events.append(CoreEventGap("overflow", 0, 2, 3))
    run.decide("chosen")
    assert run.evaluate() == {"order-events-lost"}


def test_decisions_beyond_the_comparison_limit_are_exempt(monkeypatch):
    monkeypatch.setattr(order, "MAX_COMPARISON_COUNT", 50)
    run = build_inversion()
    run.decide("chosen")
    assert run.evaluate() == {"order-comparison-limit"}
