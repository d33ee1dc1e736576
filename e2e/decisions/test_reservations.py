"""A pod that has fitted no node for 2 s reserves one, which then takes no other pod."""

import pytest

from e2e.decisions.event_helpers import CoreEventLog
from e2e.decisions.order_helpers import GatedNode
from e2e.decisions.preemption_helpers import add_nodes_with_spare_quota, assert_stays_unbound
from pytest_yunikorn import ChangeDetail, ChangeType, TaskGroup

pytestmark = pytest.mark.embedded_core
RESERVATION_DELAY = 2


def get_reservations(cluster, nodes):
    """Return the UIDs of the pods that have reserved each of `nodes`. Before 1.7 a key is `PREFIX|UID`."""
    core_nodes = cluster.dump().core_nodes()
    return [sorted(key.rpartition("|")[2] for key in core_nodes[node.name].reservations) for node in nodes]


def wait_for_reservations(cluster, pods_by_node):
    expected = [sorted(pod.uid for pod in pods) for pods in pods_by_node.values()]
    cluster.wait_equal("the reservations", lambda: get_reservations(cluster, pods_by_node), expected)


def test_reservation_starts_after_its_delay_and_ends_with_the_allocation(cluster, queue):
    events = CoreEventLog(cluster)
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=3)
    filler = queue.submit(size=2).wait_running()
    large = queue.submit(size=3)
    wait_for_reservations(cluster, {node: [large]})
    small = queue.submit(priority_class=cluster.priority_class(10))
    assert_stays_unbound(cluster, small)
    small.delete()
    filler.delete()
    large.wait_bound()
    detail = ChangeDetail.NODE_RESERVATION
    events.wait_for_changes(
        node.name, [(change, detail, large.uid, 300) for change in (ChangeType.ADD, ChangeType.REMOVE)]
    )
    assert events.list_events(node.name, [detail])[0].at - large.state.created >= RESERVATION_DELAY


def test_reservation_follows_the_smallest_shortfall_through_deletions(cluster):
    queue = cluster.queue(max=12)
    nodes = add_nodes_with_spare_quota(cluster, 3, slots=8)
    for node, size in zip(nodes, (6, 2, 4), strict=True):
        queue.submit(size=size, node=node).wait_running()
    worst, best, second_best = nodes
    # The core checks the delay for each node, so it skips the first ones if the delay expires during its search.
    large = queue.submit(size=7).wait_pending("Not enough queue quota")
    cluster.hold("no node to be reserved", lambda: not any(get_reservations(cluster, nodes)), RESERVATION_DELAY)
    queue.update(max=30)
    wait_for_reservations(cluster, {worst: [], best: [large], second_best: []})
    best.delete()
    wait_for_reservations(cluster, {worst: [], second_best: [large]})
    small = queue.submit(size=3)
    assert_stays_unbound(cluster, small)
    large.delete()
    assert small.wait_bound().node == second_best.name


def test_each_pod_of_an_application_keeps_its_own_reservation(cluster, queue):
    nodes = add_nodes_with_spare_quota(cluster, 3, slots=2)
    fillers = [queue.submit(node=node).wait_running() for node in nodes]
    pods = [queue.submit(app="large", size=2, node=node) for node in nodes]
    wait_for_reservations(cluster, {node: [pod] for node, pod in zip(nodes, pods, strict=True)})
    pods[0].delete()
    for filler, pod in zip(fillers[1:], pods[1:], strict=True):
        filler.delete()
        pod.wait_bound()
    wait_for_reservations(cluster, {node: [] for node in nodes})


def test_daemon_pod_cancels_an_ordinary_reservation(cluster, queue):
    nodes = add_nodes_with_spare_quota(cluster, 2, slots=3)
    fillers = [queue.submit(size=2, node=node).wait_running() for node in nodes]
    pods = [queue.submit(app=f"app-{index}", size=2, node=node) for index, node in enumerate(nodes)]
    wait_for_reservations(cluster, {node: [pod] for node, pod in zip(nodes, pods, strict=True)})
    for node in nodes:  # One reservation is of the daemon pod's own application.
        queue.submit(app="app-0", required_node=node).wait_bound()
    assert [filler.phase for filler in fillers] == ["Running", "Running"]
    wait_for_reservations(cluster, {node: [pod] for node, pod in zip(nodes, pods, strict=True)})
    for filler, pod in zip(fillers, pods, strict=True):
        filler.delete()
        pod.wait_bound()


def test_reserved_pod_obeys_user_limits_that_were_reached_after_its_reservation(cluster):
    """Each pod is blocked by one limit, both on its reserved node and on another."""
    options_by_queue = {
        "user-quota": {"limits": [{"users": ["ann"], "maxresources": 2}]},
        "user-applications": {"limits": [{"users": ["ann"], "maxapplications": 1}]},
    }
    filler_queue, *queues = cluster.queues({"filler": {}, **options_by_queue})
    nodes = add_nodes_with_spare_quota(cluster, len(queues), slots=2)
    fillers = filler_queue.submit_app("filler", len(queues), size=2).wait_running()
    pods = [queue.submit(size=2, user="ann") for queue in queues]
    cluster.wait("every node to be reserved", lambda: all(get_reservations(cluster, nodes)))
    cluster.nodes(1, slots=len(queues) / 4, simulated=True)
    small_pods = [queue.submit(size=0.25, user="ann").wait_bound() for queue in queues]
    for filler in fillers:
        filler.delete()
    cluster.nodes(1, slots=2, simulated=True)
    cluster.hold("the reserved pods to stay unbound", lambda: not any(pod.node for pod in pods), 0.5)
    for small_pod, pod in zip(small_pods, pods, strict=True):
        small_pod.delete()
        pod.wait_bound()


def test_reserved_pod_is_first_on_another_node_and_frees_its_own(cluster):
    cluster.require(yunikorn="1.7.0")  # YUNIKORN-2978.
    gate = GatedNode(cluster, {"leaf": {}})
    (node,) = cluster.nodes(1, slots=2, simulated=True)
    gate.run_pod("leaf", node=node)
    gate.add_pending_pods("high", "leaf", size=3, priority=10)
    (pod,) = gate.add_pending_pods("reserved", "leaf", size=2)
    wait_for_reservations(cluster, {node: [pod]})
    assert gate.release() == ["reserved", "high"]
    assert pod.wait_bound().node == gate.node.name
    assert get_reservations(cluster, [node]) == [[]]


def test_reserved_pod_moves_to_one_node_that_can_run_it(cluster, queue):
    """The unsuitable nodes are first in the order of nodes, since they are as empty and have earlier names."""
    cluster.require(yunikorn="1.9.0")  # Earlier releases do not tell the core of a cordon: YUNIKORN-3269.
    cluster.nodes(1, slots=1, simulated=True)
    cordoned_node, reserved_node, *free_nodes = add_nodes_with_spare_quota(cluster, 4, slots=2)
    for node in cordoned_node, *free_nodes:
        node.cordon()
    queue.submit(node=reserved_node).wait_running()
    pod = queue.submit(size=2)
    wait_for_reservations(cluster, {cordoned_node: [], reserved_node: [pod]})
    queue.update(max=2)
    for node in free_nodes:
        node.uncordon()
    assert_stays_unbound(cluster, pod)
    queue.update(max=20)
    assert pod.wait_bound().node == free_nodes[0].name
    wait_for_reservations(cluster, {reserved_node: []})


def test_pod_does_not_reserve_a_node_that_it_does_not_select(cluster, queue):
    # The core considers only the best node for a reservation, so a resource of its own ties each pod to its node.
    sizes = [{"cpu": "200m", f"example.com/node-{index}": 1} for index in range(2)]
    unselected_node, node = [cluster.nodes(1, size, simulated=True)[0] for size in sizes]
    cluster.nodes(1, simulated=True)
    for each in unselected_node, node:
        queue.submit(node=each).wait_running()
    queue.submit(size=sizes[0], selector={"absent": "label"}).wait_asking()
    pod = queue.submit(size=sizes[1])
    wait_for_reservations(cluster, {node: [pod]})
    cluster.hold("the other node to stay unreserved", lambda: get_reservations(cluster, [unselected_node]) == [[]], 0.3)


def test_application_counts_as_running_from_its_first_reservation(cluster):
    filler_queue, queue = cluster.queues({"filler": {}, "limited": {"max_applications": 1}})
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=2)
    filler = filler_queue.submit(size=2).wait_running()
    pod = queue.submit(size=2)
    wait_for_reservations(cluster, {node: [pod]})
    cluster.nodes(1, slots=1, simulated=True)
    other_pod = queue.submit()
    assert_stays_unbound(cluster, other_pod)
    filler.delete()
    pod.wait_bound().delete()
    other_pod.wait_bound()


def test_reservation_of_a_placeholder_ends_at_the_timeout_of_its_gang(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # YUNIKORN-2978.
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=2)
    queue.submit().wait_running()
    gang = queue.submit_gang(task_groups=[TaskGroup(members=2, size=2)], timeout=1, with_members=False)
    gang.wait_placeholders(pending=2)
    cluster.wait("a reservation", lambda: get_reservations(cluster, [node]) != [[]])
    for placeholder in gang.placeholders():
        placeholder.wait_asking()
    cluster.nodes(1, slots=2, simulated=True)  # Its allocation starts the timer.
    gang.wait_state("Failed")
    wait_for_reservations(cluster, {node: []})
    queue.submit(node=node).wait_bound()


def test_reservation_stays_while_its_queue_is_full(cluster):
    filler_queue, queue = cluster.queues({"filler": {}, "limited": {"max": 2}})
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=2)
    filler = filler_queue.submit(size=2).wait_running()
    large = queue.submit(size=2)
    wait_for_reservations(cluster, {node: [large]})
    cluster.nodes(1, slots=1, simulated=True)
    small = queue.submit().wait_bound()
    filler.delete()
    cluster.hold("the reservation to stay", lambda: get_reservations(cluster, [node]) == [[large.uid]], 0.3)
    small.delete()
    assert large.wait_bound().node == node.name
