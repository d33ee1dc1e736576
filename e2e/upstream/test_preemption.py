"""Upstream's suites preemption and simple_preemptor. The priority queue's spec is in ../test_preemption.py."""

import pytest

from e2e.upstream.marks import Suite

spec = Suite("preemption")
daemon_spec = Suite("simple_preemptor")
pytestmark = [pytest.mark.embedded_core, pytest.mark.strict("VICTIM", "THRIFT")]


def settle_and_get_phases(cluster, *groups):
    """Evaluate the oracles, then return the sorted pod phases of each of `groups`."""
    cluster.settle()
    return [sorted(pod.phase for pod in group) for group in groups]


@spec("Verify_basic_preemption")
def test_queue_takes_back_its_guarantee(cluster):
    cluster.nodes(1, slots=3)
    victim_queue, preemptor_queue = cluster.queues({"q1": {"guaranteed": 1}, "q2": {"guaranteed": 1}})
    running_pods = victim_queue.submit_app("q1", 3).wait_running()
    preemptor_queue.submit().wait_running()
    assert settle_and_get_phases(cluster, running_pods) == [["Gone", "Running", "Running"]]


@pytest.mark.parametrize(
    ("guaranteed", "properties"),
    [
        spec.case("Verify_no_preemption_on_resources_less_than_guaranteed_value", 3, {}, id="within-guarantee"),
        spec.case("Verify_no_preemption_outside_fence", 1, {"preemption.policy": "fence"}, id="fenced"),
    ],
)
def test_protected_pods_are_not_preempted(cluster, guaranteed, properties):
    cluster.nodes(1, slots=3)
    cluster.nodes(1, simulated=True)[0].cordon()  # Headroom for the root queue, so that only the node is full.
    victim_queue, preemptor_queue = cluster.queues(
        {"q1": {"guaranteed": guaranteed}, "q2": {"guaranteed": guaranteed, "properties": properties}}
    )
    running_pods = victim_queue.submit_app("q1", 3).wait_running()
    preemptor = preemptor_queue.submit()
    # This is also logged while the delay of 1 s runs, so only a later entry shows a real attempt.
    preemptor.wait_pending("Preemption does not help", since=preemptor.state.created + 1.1)
    assert settle_and_get_phases(cluster, running_pods) == [["Running"] * 3]
    running_pods[0].delete()
    preemptor.wait_running()
    assert settle_and_get_phases(cluster, running_pods[1:]) == [["Running"] * 2]


@spec("Verify_allow_preemption_tag")
def test_pod_whose_class_opts_out_is_not_preempted(cluster):
    cluster.nodes(1, slots=4)
    opted_in_queue, opted_out_queue, preemptor_queue = cluster.queues(
        {name: {"guaranteed": 1} for name in ("q1", "q2", "q3")}
    )
    opted_in = opted_in_queue.submit_app(
        "in", 2, priority_class=cluster.priority_class(0, allow_preemption=True)
    ).wait_running()
    # These are newer, which would otherwise make them the first victims.
    opted_out = opted_out_queue.submit_app(
        "out", 2, priority_class=cluster.priority_class(0, allow_preemption=False)
    ).wait_running()
    preemptor_queue.submit().wait_running()
    assert settle_and_get_phases(cluster, opted_in, opted_out) == [["Gone", "Running"], ["Running", "Running"]]


@daemon_spec("Verify_basic_simple_preemption")
def test_daemon_pod_preempts_on_its_required_node(cluster, queue):
    first_node, second_node = cluster.nodes(2, slots=3)
    daemon = queue.submit(size=2, required_node=first_node).wait_running()
    ordinary = queue.submit(size=2).wait_running()
    assert ordinary.node == second_node.name
    assert queue.submit(size=2, required_node=second_node).wait_running().node == second_node.name
    assert settle_and_get_phases(cluster, [daemon], [ordinary]) == [["Running"], ["Gone"]]


@daemon_spec("Verify_simple_preemption")
def test_daemon_pod_preempts_the_pod_that_allows_preemption(cluster, queue):
    first_node, second_node = cluster.nodes(2, slots=3.5)
    daemons = queue.submit_app("daemon", 3, required_node=first_node).wait_running()
    opted_out = [queue.submit(app="job", allow_preemption=False).wait_running()]
    regular = queue.submit(app="job", allow_preemption=True).wait_running()
    opted_out.append(queue.submit(app="job", allow_preemption=False).wait_running())
    assert queue.submit(required_node=second_node).wait_running().node == second_node.name
    assert settle_and_get_phases(cluster, daemons, opted_out, [regular]) == [["Running"] * 3, ["Running"] * 2, ["Gone"]]
