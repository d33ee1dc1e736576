"""The states of applications, queues, nodes and pods, from their creation to their removal."""

import pytest

from e2e.decisions.event_helpers import CoreEventLog, wait_for_kubernetes_event
from e2e.decisions.gang_helpers import submit_gang_that_times_out
from e2e.decisions.preemption_helpers import assert_stays_unbound
from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES
from pytest_yunikorn import ChangeDetail, ChangeType

EMBEDDED_CORE = pytest.mark.embedded_core
COMPLETING_TIMEOUT = 30


def wait_for_states(cluster, pod, *states, timeout=30):
    cluster.wait_equal(f"the states of {pod.state.app_id}", lambda: pod.application().states, list(states), timeout)


@EMBEDDED_CORE
def test_idle_applications_complete_and_unused_queues_are_removed(cluster):
    """These share one test, since each waits for the core's completing timeout or for its queue cleaner."""
    cluster.require(yunikorn="1.7.0")  # 1.6 publishes a queue's event for the dry run of a reload too.
    events = CoreEventLog(cluster)
    queue, unused_queue, emptied_queue, draining_queue = cluster.queues(
        {"main": {}, "unused": {}, "emptied": {}, "draining": {}}
    )
    dynamic_queue = cluster.namespace_queue()
    occupied_dynamic_queue = cluster.namespace_queue()
    submit_gang_that_times_out(dynamic_queue, "failing", "Hard")
    cluster.nodes(1, simulated=True)
    for occupied_queue in draining_queue, occupied_dynamic_queue:
        occupied_queue.submit().wait_running()
    draining_queue.remove()
    emptied_queue.remove()

    gang = queue.submit_gang(members=1, timeout=600, with_members=False).wait_running()
    gang.wait_placeholders(running=1)
    resumed = queue.submit(app="resumed").wait_running()
    ended = queue.submit(app="ended").wait_running()
    ended.delete()
    wait_for_states(cluster, ended, "Accepted", "Running", "Completing")
    # The timer of this first idle period must not end the second one.
    ended = queue.submit(app="ended").wait_running()
    gang.originator.patch({"status": {"phase": "Succeeded"}}, "status")
    resumed.delete()
    wait_for_states(cluster, resumed, "Accepted", "Running", "Completing")
    ended.delete()
    queue.submit(app="resumed").wait_running()

    idle_period = ["Running", "Completing"]
    wait_for_states(
        cluster, ended, "Accepted", *idle_period, *idle_period, "Completed", timeout=COMPLETING_TIMEOUT + 15
    )
    # The core starts the timer before it logs Completing, so only the previous entry is sure to precede that start.
    running, completing, completed = ended.application().state_log[-3:]
    assert running.time / 1e9 + COMPLETING_TIMEOUT <= completed.time / 1e9
    assert completed.time / 1e9 < completing.time / 1e9 + COMPLETING_TIMEOUT + 5
    assert cluster.wait("its finish time", lambda: ended.application().finished_time) >= completed.time
    assert resumed.application().states == ["Accepted", "Running", "Completing", "Running"]
    gang.wait_state("Completed")
    assert gang.placeholders() == []

    def list_application_ids(*path):
        return {app["applicationID"] for app in cluster.rest.get("partition", "default", *path)}

    assert ended.state.app_id in list_application_ids("applications", "completed")
    assert list_application_ids("queue", queue.path, "applications") == {resumed.state.app_id}
    events.wait_for_changes(
        ended.state.app_id,
        [(ChangeType.ADD, ChangeDetail.APPLICATION_NEW, "", 0), (ChangeType.REMOVE, ChangeDetail.NONE, "", 0)],
    )
    queue_events = events.list_events(queue.path, [ChangeDetail.QUEUE_APPLICATION])
    ended_changes = [event.change_type for event in queue_events if event.reference_id == ended.state.app_id]
    assert ended_changes == [ChangeType.ADD, ChangeType.REMOVE]
    assert unused_queue.submit(app="ended").wait_running().application().queue_name == unused_queue.path

    for removed_queue, detail in (emptied_queue, ChangeDetail.NONE), (dynamic_queue, ChangeDetail.QUEUE_DYNAMIC):
        events.wait_for_changes(
            removed_queue.path, [(ChangeType.ADD, detail, "", 0), (ChangeType.REMOVE, detail, "", 0)]
        )
        assert removed_queue.path not in cluster.dump().queue_tree()
    assert (draining_queue.state().status, occupied_dynamic_queue.state().status) == ("Draining", "Active")


@EMBEDDED_CORE
def test_application_is_completing_only_without_asks_and_allocations(cluster, queue):
    cluster.nodes(1, slots=2, simulated=True)
    never_ran = queue.submit(size=3).wait_asking()
    never_ran.delete()
    wait_for_states(cluster, never_ran, "Accepted", "Completing")
    first, second = queue.submit_app(pods=2).wait_running()
    queue.submit(app="app", size=3).wait_asking().delete()
    first.delete()
    pending = queue.submit(app="app", size=3).wait_asking()
    second.delete()
    cluster.wait_equal("the allocations", lambda: pending.application().allocations, [])
    assert pending.application().states == ["Accepted", "Running"]
    pending.delete()
    wait_for_states(cluster, pending, "Accepted", "Running", "Completing")
    queue.submit(app="app", size=3).wait_asking()
    assert pending.application().state == "Running"


@EMBEDDED_CORE
def test_gated_pod_is_scheduled_once_its_last_gate_is_removed(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # 1.6 ignores scheduling gates: YUNIKORN-3031.
    cluster.nodes(1, simulated=True)
    gates = [{"name": "example.com/first"}, {"name": "example.com/second"}]
    pod = queue.submit(spec={"schedulingGates": gates})
    for gate in gates:
        queue.submit().wait_bound()
        assert (pod.application(), pod.node) == (None, "")
        pod.patch({"spec": {"schedulingGates": [{**gate, "$patch": "delete"}]}})
    pod.wait_running()


@EMBEDDED_CORE
@RESTART_RESETS_SUBMISSION_TIMES
def test_restart_recovers_neither_ended_pods_nor_a_cordoned_node_as_schedulable(cluster, queue, faults):
    cluster.require(yunikorn="1.9.0")  # Earlier releases do not tell the core of a cordon: YUNIKORN-3269.
    node, cordoned_node = cluster.nodes(2, slots=4, simulated=True)
    ended_pods = [
        queue.submit(node=node),
        queue.submit(node=node),
        queue.submit(scheduler="another", spec={"nodeName": node.name}),
    ]
    for pod, phase in zip(ended_pods, ("Succeeded", "Failed", "Succeeded"), strict=True):
        pod.wait_running().patch({"status": {"phase": phase}}, "status")
    running = queue.submit(node=cordoned_node).wait_running()
    cordoned_node.cordon()
    faults.restart_scheduler()
    assert cluster.wait("its allocation", running.allocation).node_id == cordoned_node.name
    assert queue.submit(size=4).wait_bound().node == node.name
    assert not cluster.dump().core_nodes()[cordoned_node.name].schedulable
    cordoned_node.uncordon()
    assert queue.submit().wait_bound().node == cordoned_node.name


@EMBEDDED_CORE
def test_deleted_node_returns_the_quota_of_its_pods(cluster):
    node, other_node = cluster.nodes(2, simulated=True)
    queue = cluster.queue(max=1, max_applications=1, limits=[{"users": ["ann"], "maxresources": 1}])
    lost = queue.submit(node=node, user="ann").wait_running()
    waiting = queue.submit(node=other_node, user="ann")
    assert_stays_unbound(cluster, waiting)
    node.delete()
    waiting.wait_bound()
    assert lost.application().state == "Completing"


@EMBEDDED_CORE
def test_pods_that_are_bound_before_their_node_exists_are_adopted(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # 1.6 does not add an adopted foreign pod to `occupied`.
    (node,) = cluster.nodes(1, slots=4, simulated=True)
    node.delete()
    bound = {"spec": {"nodeName": node.name}}
    own_pod = queue.submit(**bound)
    queue.submit(size=2, scheduler="another", **bound)
    queue.submit(**bound).delete()
    cluster.settle()
    node.restore()
    assert cluster.wait("its allocation", own_pod.allocation).node_id == node.name
    cluster.wait_equal("the available vcore", lambda: cluster.dump().core_nodes()[node.name].available["vcore"], 100)


def test_kubernetes_events_follow_a_node(cluster):
    (node,) = cluster.nodes(1, simulated=True)
    wait_for_kubernetes_event(cluster, node.name, "NodeAccepted", "default")
    assert "added" in wait_for_kubernetes_event(cluster, node.name, "Informational", "default")["note"]
    node.delete()
    assert wait_for_kubernetes_event(cluster, node.name, "NodeDeleted", "default")["type"] == "Normal"


def test_single_pod_claim_is_used_by_one_pod_at_a_time(cluster, queue):
    _, node = cluster.nodes(2, simulated=True)
    storage = cluster.storage()
    storage.add_volume(node, accessModes=["ReadWriteOncePod"])
    storage.add_claim(accessModes=["ReadWriteOncePod"])
    first = queue.submit(spec=storage.pod_spec()).wait_running()
    second = queue.submit(spec=storage.pod_spec()).wait_pending("ReadWriteOncePod")
    first.delete()
    assert second.wait_bound().node == node.name


def test_deletions_that_a_watch_missed_are_applied(cluster, queue, proxy):
    """After a new list, an informer reports each missing object in a wrapper, with its last known state."""
    node, deleted_node = cluster.nodes(2, slots=2, simulated=True)
    pods = [queue.submit(node=node), queue.submit(scheduler="another", spec={"nodeName": node.name})]
    for pod in pods:
        pod.wait_running()
    cluster.settle()
    with proxy.hold_watch("pods", then="relist"):
        for pod in pods:
            pod.delete()
    with proxy.hold_watch("nodes", then="relist"):
        cluster.api.delete(deleted_node.path)
    cluster.wait("the node's removal", lambda: deleted_node.name not in cluster.dump().core_nodes())
    assert queue.submit(size=2).wait_bound().node == node.name


@EMBEDDED_CORE
def test_pod_that_is_created_bound_is_accounted_although_it_does_not_fit(cluster, queue):
    (node,) = cluster.nodes(1, slots=2, simulated=True)
    queue.submit().wait_running()
    queue.submit(size=2, spec={"nodeName": node.name})
    cluster.wait_equal("the available vcore", lambda: cluster.dump().core_nodes()[node.name].available["vcore"], -100)
