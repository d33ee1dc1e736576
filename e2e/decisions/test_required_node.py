"""A DaemonSet's pod runs only on its required node, and preempts there whatever the guarantees are."""

import pytest

from e2e.decisions.event_helpers import CoreEventLog
from e2e.decisions.preemption_helpers import (
    SLOW_TO_TERMINATE,
    add_nodes_with_spare_quota,
    assert_evicts_in_order,
    assert_finds_no_victim,
    assert_stays_unbound,
    build_preemptor_options,
    list_evicted_names,
)

pytestmark = pytest.mark.embedded_core


def test_victims_are_ordered_by_type_priority_and_age(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # 1.6 does not log that a required node has no victim.
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=6)
    high_class = cluster.priority_class(5)
    options = {"app": "job", "node": node}
    originator = queue.submit("originator", **options).wait_running()
    low = queue.submit("low", **options).wait_running()
    old = queue.submit("old", priority_class=high_class, **options).wait_running()
    cluster.next_second()
    young = queue.submit("young", priority_class=high_class, **options).wait_running()
    opted_out = queue.submit("opted-out", allow_preemption=False, **options).wait_running()
    higher = queue.submit("higher", priority_class=cluster.priority_class(6), **options).wait_running()

    def submit_daemon_pod():
        return queue.submit(required_node=node, priority_class=high_class)

    assert_evicts_in_order([low, young, old, opted_out, originator], submit_daemon_pod)
    assert_finds_no_victim(submit_daemon_pod())
    assert higher.phase == "Running"


def test_victims_and_available_resources_must_add_up_to_the_request(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # 1.6 does not log that a required node has no victim.
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=4)
    queue.submit(required_node=node).wait_running()
    victims = queue.submit_app("victim", 2).wait_running()
    too_large = queue.submit(size=3.5, required_node=node)
    assert_finds_no_victim(too_large)
    assert list_evicted_names(victims) == []
    too_large.delete()
    queue.submit(size=3, required_node=node).wait_bound()
    assert len(list_evicted_names(victims)) == 2


def test_each_daemon_pod_preempts_once_and_takes_its_own_victim(cluster):
    cluster.require(yunikorn="1.7.0")  # 1.6.0 allows one reservation on a node: YUNIKORN-2976.
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=3)
    victim_queue, queue = cluster.queues({"a": {"guaranteed": 3}, "b": {}})
    victims = victim_queue.submit_app("victim", 3, **SLOW_TO_TERMINATE).wait_running()
    daemon_pods = []
    for count in 1, 2:
        daemon_pods.append(queue.submit(required_node=node))
        cluster.wait_equal("the number of victims", lambda: len(victims.in_phase("Terminating")), count)
        assert_stays_unbound(cluster, daemon_pods[-1])
        assert victim_queue.state().preempting_resource["vcore"] == 100 * count
    assert len(cluster.dump().core_nodes()[node.name].reservations) == 2
    assert daemon_pods[0].ask().required_node_id == node.name
    for victim in victims.in_phase("Terminating"):
        victim.delete(grace=0)
    for pod in daemon_pods:
        pod.wait_bound()
    assert len(victims.in_phase("Running")) == 1


def test_daemon_pod_waits_for_its_node_to_exist(cluster, queue):
    node, _ = cluster.nodes(2, simulated=True)
    node.delete()
    pod = queue.submit(required_node=node)
    assert_stays_unbound(cluster, pod)
    node.restore()
    assert pod.wait_bound().node == node.name


def test_daemon_pod_does_not_preempt_beyond_its_queues_maximum(cluster):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=2)
    victim_queue, queue = cluster.queues({"a": {}, "b": {"max": 1}})
    victim = victim_queue.submit(size=2).wait_running()
    queue.submit(size=2, required_node=node).wait_pending("Not enough queue quota")
    assert victim.phase == "Running"


def test_smallest_pod_is_the_first_victim_among_equal_priorities(cluster, queue):
    cluster.require(yunikorn="1.8.0")  # Earlier releases have no event on such a victim.
    events = CoreEventLog(cluster)
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=10)
    queue.submit(app="job", size=0).wait_running()
    # The core compares the second of creation before the size. The smaller pods are younger, so both orders agree.
    cluster.next_second()
    pods = [queue.submit(f"size-{size}", app="job", size=size) for size in (4, 3, 2, 1)]
    for pod in pods:
        pod.wait_running()
    daemon = queue.submit(size=3, required_node=node).wait_bound()
    assert list_evicted_names(pods) == ["size-2", "size-1"]
    (event,) = cluster.wait("an event on the victim", lambda: events.list_events(pods[-1].uid))
    expected_message = f"Preempted by {daemon.uid} from application {daemon.state.app_id} in {queue.path}"
    assert (event.reference_id, event.message) == (pods[-1].state.app_id, expected_message)


def test_lowest_priority_is_the_first_victim_although_it_is_the_oldest(cluster, queue):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=5)
    queue.submit(app="job", size=0).wait_running()
    classes = [cluster.priority_class(priority) for priority in range(1, 6)]
    pods = [queue.submit(app="job", priority_class=name).wait_running() for name in classes]
    assert_evicts_in_order(pods, lambda: queue.submit(required_node=node, priority_class=classes[-1]))


def test_daemon_pod_does_not_preempt_for_the_guarantee_of_its_queue(cluster):
    (node,) = cluster.nodes(1, simulated=True)
    _, victim_queue, queue = cluster.queues({"p": {"max": 1}, "p.a": {}, "p.b": build_preemptor_options(1)})
    victim = victim_queue.submit().wait_running()
    assert_finds_no_victim(queue.submit(required_node=node))
    assert victim.phase == "Running"
