"""Which pods are preempted when a queue's maximum is lowered."""

import pytest

from e2e.decisions.event_helpers import CoreEventLog
from e2e.decisions.preemption_helpers import SLOW_TO_TERMINATE, list_evicted_names
from e2e.quota_preemption_helpers import build_delay_properties, enable_quota_preemption
from e2e.well_known_keys import YK

pytestmark = [pytest.mark.embedded_core, pytest.mark.exclusive]
SHORT_DELAY = build_delay_properties(0.001)
QUEUE_PREEMPTION = 407


@pytest.fixture(autouse=True)
def node(cluster):
    cluster.require(yunikorn="1.9.0")  # 1.8 checks the timer only while a pod is pending: YUNIKORN-3249.
    enable_quota_preemption(cluster)
    return cluster.nodes(1, slots=20, simulated=True)[0]


def build_summary(candidate_count, victim_count):
    """Return the message of a queue's event on a preemption whose victims have one slot each."""
    vcore = 100 * victim_count
    return (
        f"Quota Preemption results summary: preemptable resources: map[vcore:{vcore}], "
        f"claimed resources: map[pods:{victim_count} vcore:{vcore}], "
        f"selected victims: {candidate_count}, preempted victims: {victim_count}"
    )


def test_children_yield_in_proportion_to_their_usage_above_their_guarantees(cluster):
    events = CoreEventLog(cluster)
    parent, large_queue, _, nested_queue, guaranteed_queue, _ = cluster.queues(
        {
            "p": {"max": 12, "properties": SHORT_DELAY},
            "p.large": {"guaranteed": 2},
            "p.team": {},
            "p.team.nested": {},
            "p.guaranteed": {"guaranteed": 2},
            "p.empty": {},
        }
    )
    groups = [
        large_queue.submit_app("large", 8).wait_running(),
        nested_queue.submit_app("nested", 2).wait_running(),
        guaranteed_queue.submit_app("guaranteed", 2).wait_running(),
    ]
    parent.update(max=8)
    cluster.wait_equal("the running pods", lambda: [len(pods.in_phase("Running")) for pods in groups], [5, 1, 2])
    (event,) = cluster.wait("the summary event", lambda: events.list_events(parent.path, [QUEUE_PREEMPTION]))
    assert (event.resource, event.message) == ({"vcore": 800}, build_summary(candidate_count=10, victim_count=4))


def test_lowest_priority_is_preempted_first_and_daemon_pods_never(cluster, node):
    events = CoreEventLog(cluster)
    queue = cluster.queue(max=5, properties=SHORT_DELAY)
    pods = [queue.submit("daemon", app="job", required_node=node).wait_running()]
    pods.append(queue.submit("no-cpu", app="job", size=0).wait_running())
    for priority in 3, 1, 4, 2:
        priority_class = cluster.priority_class(priority)
        pods.append(queue.submit(f"priority-{priority}", app="job", priority_class=priority_class).wait_running())
    queue.update(max=3)
    cluster.wait_equal("the victims", lambda: list_evicted_names(pods), ["priority-1", "priority-2"])
    cluster.wait_equal("the queue's usage", lambda: queue.state().allocated_resource["vcore"], 300)
    (event,) = cluster.wait("the summary event", lambda: events.list_events(queue.path, [QUEUE_PREEMPTION]))
    assert (event.resource, event.message) == ({"vcore": 300}, build_summary(candidate_count=4, victim_count=2))
    (event,) = events.list_events(pods[-1].uid)
    expected_message = f"Preempted by Quota change enforcement process in {queue.path}"
    assert (event.reference_id, event.message) == (pods[-1].state.app_id, expected_message)


def test_second_reduction_counts_the_terminating_victims_of_the_first(cluster):
    queue = cluster.queue(max=4, properties=SHORT_DELAY)
    pods = queue.submit_app(pods=4, **SLOW_TO_TERMINATE).wait_running()
    for victim_count in 1, 2:
        queue.update(max=4 - victim_count)
        cluster.wait_equal("the number of victims", lambda: len(pods.in_phase("Terminating")), victim_count)
        assert queue.state().preempting_resource["vcore"] == 100 * victim_count


def test_only_the_resource_type_that_is_over_its_maximum_selects_victims(cluster, node):
    node.resize({"memory": "1G"})
    queue = cluster.queue(max={"cpu": "1", "memory": "300M"}, properties=SHORT_DELAY)
    cpu_pods = queue.submit_app("cpu", 2).wait_running()
    memory_pods = queue.submit_app("memory", 3, size={"memory": "100M"}).wait_running()
    queue.update(max={"cpu": "500m", "memory": "200M"})
    cluster.wait_equal("the queue's memory", lambda: queue.state().allocated_resource["memory"], 200_000_000)
    assert (len(cpu_pods.in_phase("Running")), len(memory_pods.in_phase("Running"))) == (2, 2)


def test_pod_that_is_created_bound_beyond_the_maximum_starts_the_timer(cluster, node):
    queue = cluster.queue(max=1, properties=SHORT_DELAY)
    pods = [queue.submit(app="job").wait_running(), queue.submit(app="job", spec={"nodeName": node.name})]
    cluster.wait_equal("the pods' phases", lambda: sorted(pod.phase for pod in pods), ["Gone", "Running"])


def test_pod_that_is_larger_than_the_excess_is_spared_for_a_smaller_one(cluster):
    queue = cluster.queue(max=6, properties=SHORT_DELAY)
    queue.submit(app="job", size=0).wait_running()
    pods = [queue.submit(f"size-{size}", app="job", size=size).wait_running() for size in (3, 1, 2)]
    queue.update(max=5)
    cluster.wait_equal("the victims", lambda: list_evicted_names(pods), ["size-1"])


def test_delay_that_is_set_after_the_reduction_starts_the_timer(cluster):
    queue = cluster.queue(max=2)
    pods = queue.submit_app(pods=2).wait_running()
    queue.update(max=1)
    queue.update(properties=SHORT_DELAY)
    cluster.wait_equal("the number of running pods", lambda: len(pods.in_phase("Running")), 1)


def test_candidate_that_would_exceed_the_remaining_excess_is_skipped(cluster):
    queue = cluster.queue(max=5, properties=SHORT_DELAY)
    queue.submit(app="job", size=0).wait_running()
    pods = [
        queue.submit(name, app="job", size=size, priority_class=cluster.priority_class(priority)).wait_running()
        for name, size, priority in (("first", 2, 1), ("skipped", 2, 2), ("last", 1, 3))
    ]
    queue.update(max=2)
    cluster.wait_equal("the victims", lambda: list_evicted_names(pods), ["first", "last"])


def test_smallest_pods_are_preempted_first_among_equal_priorities(cluster):
    queue = cluster.queue(max=20, properties=SHORT_DELAY)
    queue.submit(app="job", size=0).wait_running()
    # The core compares the hour of creation before the size. The smaller pods are younger, so both orders agree.
    large_pods = [queue.submit(app="job", size=size).wait_running() for size in (4, 3.5, 3, 2.5, 2)]
    small_pods = queue.submit_app("small", 4, app="job").wait_running()
    queue.update(max=15)
    expected = [pod.name for pod in small_pods]
    cluster.wait_equal("the victims", lambda: list_evicted_names(large_pods + small_pods), expected)


def test_pod_with_every_exceeded_resource_type_is_preempted_first(cluster):
    queue = cluster.queue(max={"cpu": "200m", "memory": "2M"}, properties=SHORT_DELAY)
    queue.submit(app="job", size=0).wait_running()
    sizes = {"both": {"cpu": "100m", "memory": "1M"}, "cpu": {"cpu": "100m"}, "memory": {"memory": "1M"}}
    pods = [queue.submit(name, app="job", size=size).wait_running() for name, size in sizes.items()]
    queue.update(max={"cpu": "100m", "memory": "1M"})
    cluster.wait_equal("the victims", lambda: list_evicted_names(pods), ["both"])


def test_second_reload_moves_or_keeps_a_running_timer(cluster):
    """Each queue has four pods, and a timer of an hour for a maximum of two."""
    long_delay = build_delay_properties(3600)
    # The options of the second reload, and the number of pods that remain.
    cases = {
        "lowered-sooner": ({"max": 1, "properties": SHORT_DELAY}, 1),
        "raised-sooner": ({"max": 3, "properties": SHORT_DELAY}, 3),
        "lowered": ({"max": 1}, 4),
        "raised": ({"max": 3}, 4),
        "postponed": ({"properties": build_delay_properties(7200)}, 4),
    }
    queues = cluster.queues({name: {"max": 4, "properties": long_delay} for name in cases})
    groups = [queue.submit_app(name, 4) for name, queue in zip(cases, queues, strict=True)]
    for pods in groups:
        pods.wait_running()
    cluster.queues({name: {"max": 2} for name in cases})
    cluster.queues({name: options for name, (options, _) in cases.items()})
    expected_counts = [count for _, count in cases.values()]
    cluster.wait_equal("the running pods", lambda: [len(pods.in_phase("Running")) for pods in groups], expected_counts)


def test_pod_that_is_created_bound_is_preempted_only_after_a_configured_delay(cluster, node):
    queue, delayed_queue, control_queue = cluster.queues(
        {
            "no-delay": {"max": 1},
            "delayed": {"max": 1, "properties": build_delay_properties(3600)},
            "control": {"max": 2, "properties": SHORT_DELAY},
        }
    )
    pods = []
    dynamic_queue = cluster.namespace_queue({YK + "namespace.quota": '{"cpu": "100m"}'})
    for name, target in ("no-delay", queue), ("delayed", delayed_queue), ("dynamic", dynamic_queue):
        pods += target.submit_app(name, 2, spec={"nodeName": node.name}).wait_running()
    for pod in pods:
        pod.wait("to be allocated", pod.allocation)
    control_pods = control_queue.submit_app("control", 2).wait_running()
    control_queue.update(max=1)
    cluster.wait("a victim in the control queue", lambda: list_evicted_names(control_pods))
    assert list_evicted_names(pods) == []
