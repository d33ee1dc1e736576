"""Which pods a queue under its guarantee may preempt, how many, in which order and on which node."""

import pytest

from e2e.decisions.preemption_helpers import (
    NO_DELAY,
    SLOW_TO_TERMINATE,
    add_nodes_with_spare_quota,
    assert_evicts_in_order,
    assert_finds_no_victim,
    assert_stays_unbound,
    build_preemptor_options,
    list_evicted_names,
)
from e2e.known_bug_marks import build_bug_and_control

pytestmark = pytest.mark.embedded_core
PRIORITY_FENCE = {"priority.policy": "fence"}


@pytest.mark.parametrize(
    ("victim_options", "victim_priority", "preemptor_options", "lowest_sufficient_priority"),
    [
        pytest.param({}, 5, {}, 5, id="equal"),
        pytest.param({"priority": 3}, 5, {}, 8, id="victim-offset"),
        pytest.param({}, 5, {"priority": 3}, 2, id="preemptor-offset"),
        pytest.param({"priority": 3, "properties": PRIORITY_FENCE}, 100, {}, 3, id="victim-fence"),
    ],
)
def test_preemptor_needs_at_least_the_victims_priority(
    cluster, victim_options, victim_priority, preemptor_options, lowest_sufficient_priority
):
    add_nodes_with_spare_quota(cluster, 1, slots=1)
    _, victim_queue, _, queue = cluster.queues(
        {"a": victim_options, "a.leaf": {}, "b": preemptor_options, "b.leaf": build_preemptor_options(1)}
    )
    victim = victim_queue.submit(priority_class=cluster.priority_class(victim_priority)).wait_running()
    too_low = queue.submit(priority_class=cluster.priority_class(lowest_sufficient_priority - 1))
    assert_finds_no_victim(too_low)
    too_low.delete()
    queue.submit(priority_class=cluster.priority_class(lowest_sufficient_priority)).wait_bound()
    assert victim.phase == "Gone"


def test_preemptor_behind_a_priority_fence_has_the_offset_of_the_fence(cluster):
    high_node, low_node = add_nodes_with_spare_quota(cluster, 2, slots=1)
    victim_queue, queue = cluster.queues(
        {"a": {}, "b": build_preemptor_options(1, priority=3, properties=PRIORITY_FENCE)}
    )
    high = victim_queue.submit("high", node=high_node, priority_class=cluster.priority_class(4)).wait_running()
    low = victim_queue.submit("low", node=low_node, priority_class=cluster.priority_class(3)).wait_running()
    assert_finds_no_victim(queue.submit(node=high_node, priority_class=cluster.priority_class(100)))
    queue.submit(node=low_node).wait_bound()
    assert list_evicted_names([high, low]) == ["low"]


def test_youngest_ordinary_pod_is_the_first_victim(cluster):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=4)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(4)})
    victim_queue.submit(app="job", size=0, required_node=node).wait_running()  # An originator that is no candidate.
    old = victim_queue.submit("old", app="job").wait_running()
    cluster.next_second()
    young = victim_queue.submit("young", app="job").wait_running()
    cluster.next_second()
    protected_pods = [victim_queue.submit(app="job", allow_preemption=False), victim_queue.submit("originator")]
    for pod in protected_pods:
        pod.wait_running()
    assert_evicts_in_order([young, old], queue.submit)
    assert list_evicted_names(protected_pods) == []
    queue.submit(size=2).wait_bound()  # Opting out is not a guarantee.
    assert [pod.phase for pod in protected_pods] == ["Gone", "Gone"]


def test_node_with_the_fewest_and_least_protected_victims_is_chosen(cluster):
    # The best node has the last name, since names break ties.
    originator_node, opted_out_node, two_victim_node, one_victim_node = add_nodes_with_spare_quota(cluster, 4, slots=2)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(4)})
    victim_queue.submit(app="job", size=2, node=originator_node).wait_running()
    victim_queue.submit(app="job", size=2, node=opted_out_node, allow_preemption=False).wait_running()
    victim_queue.submit_app("job", 2, node=two_victim_node).wait_running()
    victim_queue.submit(app="job", size=2, node=one_victim_node).wait_running()
    assert queue.submit(size=2).wait_bound().node == one_victim_node.name
    assert queue.submit(size=2).wait_bound().node == two_victim_node.name


def test_victims_of_several_queues_are_just_enough_for_the_preemptor(cluster):
    add_nodes_with_spare_quota(cluster, 1, slots=5)
    first_queue, second_queue, queue = cluster.queues(
        {"a": {"guaranteed": 1}, "b": {"guaranteed": 2}, "c": build_preemptor_options(6)}
    )
    first_pods = first_queue.submit_app("first", 2).wait_running()
    second_pods = second_queue.submit_app("second", 3).wait_running()
    too_large = queue.submit(size=3)
    assert_finds_no_victim(too_large)
    too_large.delete()
    queue.submit(size=2).wait_bound()
    assert (len(first_pods.in_phase("Running")), len(second_pods.in_phase("Running"))) == (1, 2)


@pytest.mark.parametrize(
    "size", build_bug_and_control("third-victim-never-taken", 3, 2, violates="THRIFT", on="pod/victim-*")
)
def test_preemptor_takes_as_many_victims_as_it_needs(cluster, size):
    add_nodes_with_spare_quota(cluster, 1, slots=4)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(4)})
    victims = victim_queue.submit_app("victim", 4).wait_running()
    preemptor = queue.submit(size=size)
    cluster.wait("an eviction", lambda: victims.in_phase("Gone"))
    preemptor.wait_bound()
    assert len(list_evicted_names(victims)) == size


def test_victims_are_not_taken_from_several_nodes(cluster):
    nodes = add_nodes_with_spare_quota(cluster, 2, slots=2)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(2)})
    for node in nodes:
        victim_queue.submit(required_node=node).wait_running()  # A DaemonSet's pod is never a victim.
        victim_queue.submit(node=node).wait_running()
    assert_finds_no_victim(queue.submit(size=2))


@pytest.mark.parametrize(
    "guarantees",
    [
        pytest.param({"a.leaf": 2, "b.leaf": 4}, id="victim"),
        pytest.param({"a": 2, "b.leaf": 4}, id="victim-parent"),
        pytest.param({"b.leaf": 2}, id="preemptor"),
        pytest.param({"b": 2}, id="preemptor-parent"),
    ],
)
def test_preemption_stops_at_a_guarantee(cluster, guarantees):
    add_nodes_with_spare_quota(cluster, 1, slots=4)
    tree = {"a": {}, "a.leaf": {}, "b": {}, "b.leaf": {"properties": NO_DELAY}}
    for path, slots in guarantees.items():
        tree[path]["guaranteed"] = slots
    _, victim_queue, _, queue = cluster.queues(tree)
    victims = victim_queue.submit_app("victim", 4).wait_running()
    for _ in range(2):
        queue.submit().wait_bound()
    assert_finds_no_victim(queue.submit())
    assert len(victims.in_phase("Running")) == 2


@pytest.mark.parametrize(("guaranteed", "victim_count"), [(1, 2), (2, 1)])
def test_terminating_victim_counts_as_preempted(cluster, guaranteed, victim_count):
    add_nodes_with_spare_quota(cluster, 3, slots=1)
    victim_queue, queue = cluster.queues({"a": {"guaranteed": guaranteed}, "b": build_preemptor_options(3)})
    victims = victim_queue.submit_app("victim", 3, **SLOW_TO_TERMINATE).wait_running()
    preemptors = []
    for count in range(1, victim_count + 1):
        preemptors.append(queue.submit())
        cluster.wait_equal("the number of victims", lambda: len(victims.in_phase("Terminating")), count)
    assert_finds_no_victim(queue.submit())
    assert victim_queue.state().preempting_resource["vcore"] == 100 * victim_count
    for victim in victims.in_phase("Terminating"):
        victim.delete(grace=0)
    for preemptor in preemptors:
        preemptor.wait_bound()


def test_freed_resources_are_reserved_for_the_preemptor(cluster):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=2)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(2)})
    victims = victim_queue.submit_app("victim", 2, **SLOW_TO_TERMINATE).wait_running()
    preemptor = queue.submit(size=2)
    victims.wait_phase("Terminating")
    cluster.wait("a reservation", lambda: cluster.dump().core_nodes()[node.name].is_reserved, timeout=1.5)
    victims[0].delete(grace=0)
    assert_stays_unbound(cluster, victim_queue.submit(priority_class=cluster.priority_class(100)))
    victims[1].delete(grace=0)
    preemptor.wait_bound()


def test_full_parent_queue_yields_a_victim_of_its_own(cluster):
    cluster.require(yunikorn="1.9.0")  # Earlier releases fence a full queue only if its maximum has every used type.
    cluster.nodes(1, slots=8, simulated=True)
    _, sibling_queue, queue, outer_queue = cluster.queues(
        {"p": {"max": 3}, "p.a": {}, "p.b": build_preemptor_options(2), "outer": {}}
    )
    siblings = sibling_queue.submit_app("sibling", 3).wait_running()
    cluster.next_second()
    outer_pods = outer_queue.submit_app("outer", 3).wait_running()
    queue.submit(size=2).wait_bound()
    assert (len(siblings.in_phase("Running")), len(outer_pods.in_phase("Running"))) == (1, 3)
    assert siblings[0].phase == "Running"  # The originator.


def test_queue_does_not_preempt_its_own_pods(cluster):
    add_nodes_with_spare_quota(cluster, 1, slots=1)
    queue = cluster.queue(**build_preemptor_options(2))
    queue.submit().wait_running()
    assert_finds_no_victim(queue.submit(priority_class=cluster.priority_class(100)))


def test_pod_on_a_cordoned_node_is_not_preempted(cluster):
    cluster.require(yunikorn="1.9.0")  # Earlier releases do not tell the core of a cordon: YUNIKORN-3269.
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=1)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(1)})
    victim_queue.submit().wait_running()
    node.cordon()
    assert_finds_no_victim(queue.submit())


def test_deleted_node_releases_its_victim_and_its_reservation(cluster):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=1)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(1)})
    victim = victim_queue.submit(**SLOW_TO_TERMINATE).wait_running()
    preemptor = queue.submit()
    victim.wait_phase("Terminating")
    node.delete()
    cluster.wait_equal("the preempting vcore", lambda: victim_queue.state().preempting_resource.get("vcore", 0), 0)
    (new_node,) = cluster.nodes(1, slots=1, simulated=True)
    assert preemptor.wait_bound().node == new_node.name


def test_siblings_preempt_each_other_although_their_parent_is_within_its_guarantee(cluster):
    add_nodes_with_spare_quota(cluster, 1, slots=2)
    _, victim_queue, queue = cluster.queues({"p": {"guaranteed": 4}, "p.a": {}, "p.b": build_preemptor_options(1)})
    victims = victim_queue.submit_app("victim", 2).wait_running()
    queue.submit().wait_bound()
    assert list_evicted_names(victims) == ["victim-2"]


def test_younger_pod_is_spared_if_it_frees_nothing_that_the_preemptor_lacks(cluster):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=2)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options({"cpu": "200m", "memory": "2M"})})
    victim_queue.submit(app="job", size=0, required_node=node).wait_running()  # An originator that is no candidate.
    pods = victim_queue.submit_app("job", 2).wait_running()
    cluster.next_second()
    memory_pod = victim_queue.submit(app="job", size={"memory": "2M"}).wait_running()
    queue.submit(size=2).wait_bound()
    assert list_evicted_names([memory_pod, *pods]) == ["job-1", "job-2"]


def test_younger_pod_is_spared_if_its_queue_is_back_at_its_guarantee(cluster):
    add_nodes_with_spare_quota(cluster, 1, slots=4)
    old_queue, young_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 2}, "c": build_preemptor_options(2)})
    old_pod = old_queue.submit("old").wait_running()
    young_pods = young_queue.submit_app("young", 3).wait_running()
    queue.submit(size=2).wait_bound()
    assert (old_pod.phase, len(young_pods.in_phase("Running"))) == ("Gone", 2)


def test_pod_that_opted_out_outlasts_an_originator_of_any_age(cluster):
    add_nodes_with_spare_quota(cluster, 1, slots=5)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(5)})
    originator = victim_queue.submit("originator", app="job").wait_running()
    ordinary = victim_queue.submit("ordinary", app="job").wait_running()
    opted_out = victim_queue.submit("opted-out", app="job", allow_preemption=False).wait_running()
    cluster.next_second()
    young_originator = victim_queue.submit("young-originator").wait_running()
    opted_out_originator = victim_queue.submit("opted-out-originator", allow_preemption=False).wait_running()
    assert_evicts_in_order([ordinary, young_originator, originator, opted_out, opted_out_originator], queue.submit)


def test_search_for_the_best_node_continues_beyond_the_first_ten(cluster):
    """The core checks ten nodes at a time, and stops once one has only ordinary victims."""
    nodes = add_nodes_with_spare_quota(cluster, 12, slots=1)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(1)})
    *protected_nodes, best_node = sorted(nodes, key=str)
    victim_queue.submit(app="job", node=protected_nodes[0]).wait_running()
    pods = [victim_queue.submit(app="job", node=node, allow_preemption=False) for node in protected_nodes[1:]]
    pods.append(victim_queue.submit(app="job", node=best_node))
    for pod in pods:
        pod.wait_running()
    assert queue.submit().wait_bound().node == best_node.name


def test_node_that_another_pod_has_reserved_has_no_victims(cluster):
    reserved_node, free_node = add_nodes_with_spare_quota(cluster, 2, slots=2)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(4)})
    victim_queue.submit(app="job", size=2, node=free_node).wait_running()  # The originator, so the last choice.
    victims = victim_queue.submit_app("job", 2, node=reserved_node, **SLOW_TO_TERMINATE).wait_running()
    first_preemptor = queue.submit(node=reserved_node)
    cluster.wait("a reservation", lambda: cluster.dump().core_nodes()[reserved_node.name].is_reserved)
    (victim,) = cluster.wait("a victim", lambda: victims.in_phase("Terminating"))
    queue.submit(size=2).wait_bound()
    excluded_preemptor = queue.submit(node=reserved_node)
    assert_finds_no_victim(excluded_preemptor)
    excluded_preemptor.delete()
    victim.delete(grace=0)
    first_preemptor.wait_bound()


def test_full_parent_queue_yields_its_victims_in_order_from_any_node(cluster):
    """The preemptor fits a node as it is, so it needs only quota."""
    cluster.require(yunikorn="1.9.0")  # See test_full_parent_queue_yields_a_victim_of_its_own.
    victim_node, empty_node = cluster.nodes(2, simulated=True)
    _, victim_queue, queue = cluster.queues(
        {"p": {"max": 5}, "p.a": {"guaranteed": 1}, "p.b": build_preemptor_options(4)}
    )
    options = {"app": "job", "node": victim_node}
    victim_queue.submit("opted-out-originator", allow_preemption=False, **options).wait_running()
    old = victim_queue.submit("old", **options).wait_running()
    cluster.next_second()
    young = victim_queue.submit("young", **options).wait_running()
    opted_out = victim_queue.submit("opted-out", allow_preemption=False, **options).wait_running()
    originator = victim_queue.submit("originator", node=victim_node).wait_running()
    assert_evicts_in_order([young, old, originator, opted_out], lambda: queue.submit(node=empty_node))
    assert_finds_no_victim(queue.submit(node=empty_node))


def test_full_parent_queue_takes_from_each_child_only_what_exceeds_its_guarantee(cluster):
    cluster.require(yunikorn="1.9.0")  # See test_full_parent_queue_yields_a_victim_of_its_own.
    cluster.nodes(1, simulated=True)
    _, old_queue, young_queue, queue = cluster.queues(
        {"p": {"max": 5}, "p.a": {}, "p.b": {"guaranteed": 2}, "p.c": build_preemptor_options(2)}
    )
    old_pods = [old_queue.submit().wait_running() for _ in range(2)]
    young_pods = young_queue.submit_app("young", 3).wait_running()
    queue.submit(size=2).wait_bound()
    assert (len(list_evicted_names(old_pods)), len(list_evicted_names(young_pods))) == (1, 1)


def test_guarantee_of_one_resource_type_does_not_protect_another(cluster):
    cluster.require(yunikorn="1.8.0")  # Earlier releases also compare the types that the preemptor does not request.
    add_nodes_with_spare_quota(cluster, 1, slots=3)
    guaranteed = {"cpu": "200m", "memory": "10M"}
    victim_queue, queue = cluster.queues({"a": {"guaranteed": guaranteed}, "b": build_preemptor_options(guaranteed)})
    victims = victim_queue.submit_app("victim", 3, size={"cpu": "100m", "memory": "1M"}).wait_running()
    queue.submit().wait_bound()
    assert_finds_no_victim(queue.submit())
    assert len(victims.in_phase("Running")) == 2


def test_preemptor_takes_victims_on_the_node_that_it_has_reserved(cluster):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=1)
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 1, "properties": {"preemption.delay": "1h"}}})
    victim = victim_queue.submit().wait_running()
    preemptor = queue.submit()
    cluster.wait("a reservation", lambda: cluster.dump().core_nodes()[node.name].is_reserved)
    queue.update(properties=NO_DELAY)
    preemptor.wait_bound()
    assert victim.phase == "Gone"


def test_pod_that_frees_nothing_needed_does_not_use_up_the_preemptors_guarantee(cluster):
    """The youngest candidate has as much memory as is guaranteed, so counting it would leave none for the victim."""
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=1)
    size = {"cpu": "100m", "memory": "1M"}
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(size)})
    victim_queue.submit(app="job", size=0, required_node=node).wait_running()  # An originator that is no candidate.
    victim = victim_queue.submit("victim", app="job", size=size).wait_running()
    cluster.next_second()
    memory_pod = victim_queue.submit(app="job", size={"memory": "1M"}).wait_running()
    queue.submit(size=size).wait_bound()
    assert list_evicted_names([memory_pod, victim]) == ["victim"]
