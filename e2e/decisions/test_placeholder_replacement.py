"""How a gang's members replace its placeholders, and what interrupts a replacement."""

import time

import pytest

from e2e.decisions.event_helpers import CoreEventLog, wait_for_kubernetes_event
from e2e.decisions.gang_helpers import submit_gang_that_times_out
from e2e.decisions.preemption_helpers import (
    add_nodes_with_spare_quota,
    assert_finds_no_victim,
    assert_stays_unbound,
    build_preemptor_options,
)
from e2e.decisions.rest_helpers import fetch_application, fetch_queue
from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD
from e2e.well_known_keys import TASK_GROUP_NAME
from pytest_yunikorn import ChangeDetail, ChangeType, TaskGroup, placeholders

EMBEDDED_CORE = pytest.mark.embedded_core


def start_gang(queue, *task_groups, **options):
    """Submit a gang without members whose originator requests nothing, and wait until it runs."""
    gang = queue.submit_gang(task_groups=task_groups, with_members=False, size=0, **options)
    return gang.wait_running()


def begin_replacement(gang, **member_options):
    """Return the gang's only placeholder, which a finalizer keeps Terminating, and the member that replaces it."""
    (placeholder,) = gang.wait_placeholders(running=1)
    placeholder.patch({"metadata": {"finalizers": ["example.com/hold"]}})
    (member,) = gang.submit_members(**member_options)
    return placeholder.wait_phase("Terminating"), member


def remove_finalizers(pod):
    pod.patch({"metadata": {"finalizers": None}})
    pod.wait_gone()


@EMBEDDED_CORE
@pytest.mark.parametrize("member_node_index", [0, 1], ids=["same-node", "other-node"])
def test_smaller_member_frees_the_rest_of_its_placeholder(cluster, member_node_index):
    nodes = cluster.nodes(2, slots=3, simulated=True)
    queue = cluster.queue(max=3, limits=[{"users": ["ann"], "maxresources": 3}])
    gang = start_gang(queue, TaskGroup(members=1, size=3, node=nodes[0]), user="ann")
    other = queue.submit(size=2, node=nodes[0], user="ann").wait_pending("quota")
    placeholder, member = begin_replacement(gang, size=1, node=nodes[member_node_index])
    assert_stays_unbound(cluster, other)
    assert member.node == ""
    remove_finalizers(placeholder)
    assert member.wait_bound().allocation().placeholder_used
    other.wait_bound()
    assert gang.placeholder_counts() == {"w": (1, 1, 0)}


@EMBEDDED_CORE
def test_member_replaces_only_a_placeholder_of_its_own_task_group(cluster, queue):
    cluster.nodes(1, simulated=True)
    gang = start_gang(queue, TaskGroup("a", 1), TaskGroup("b", 2))
    members = gang.submit_members("a", count=2).wait_running()
    strangers = [queue.submit(app="gang"), queue.submit(app="gang", annotations={TASK_GROUP_NAME: "unknown"})]
    assert [pod.wait_bound().allocation().placeholder_used for pod in strangers] == [False, False]
    assert sorted(pod.allocation().placeholder_used for pod in members) == [False, True]
    assert gang.placeholder_counts() == {"a": (1, 1, 0), "b": (2, 0, 0)}
    gang.submit_members("b", count=1).wait_running()
    assert gang.placeholder_counts() == {"a": (1, 1, 0), "b": (2, 1, 0)}


@EMBEDDED_CORE
def test_member_that_is_larger_in_one_resource_cancels_its_placeholder(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # YUNIKORN-2926.
    cluster.nodes(1, simulated=True)
    gang = start_gang(queue, TaskGroup(members=1, size={"cpu": "200m", "memory": "1M"}))
    (placeholder,) = gang.wait_placeholders(running=1)
    events = CoreEventLog(cluster)
    (member,) = gang.submit_members(size={"cpu": "100m", "memory": "2M"}).wait_running()
    (event,) = cluster.wait("an event on the placeholder", lambda: events.list_events(placeholder.uid))
    assert (event.reference_id, event.resource) == (gang.app_id, member.allocation().resource)
    assert event.message == (
        f"Task group 'w' in application '{gang.app_id}': allocation resources 'map[memory:2000000 pods:1 vcore:100]' "
        f"are not matching placeholder 'map[memory:1000000 pods:1 vcore:200]' allocation with ID '{placeholder.uid}'"
    )
    assert not member.allocation().placeholder_used
    assert gang.placeholder_counts() == {"w": (1, 0, 1)}
    assert gang.placeholders() == []


@EMBEDDED_CORE
def test_member_that_needs_another_node_waits_for_one_that_it_fits(cluster, queue):
    placeholder_node, full_node = add_nodes_with_spare_quota(cluster, 2, slots=1)
    filler = queue.submit(node=full_node).wait_running()
    gang = start_gang(queue, TaskGroup(members=1, node=placeholder_node))
    (member,) = gang.submit_members(node=full_node)
    assert_stays_unbound(cluster, member)
    assert len(gang.placeholders().in_phase("Running")) == 1
    filler.delete()
    assert member.wait_bound().allocation().placeholder_used


@EMBEDDED_CORE
def test_replacement_on_another_node_completes_when_the_placeholders_node_is_deleted(cluster, queue):
    placeholder_node, member_node = cluster.nodes(2, simulated=True)
    gang = start_gang(queue, TaskGroup(members=1, size=2, node=placeholder_node), node=member_node)
    placeholder, member = begin_replacement(gang, size=1, node=member_node)
    placeholder_node.delete()
    assert member.wait_bound().node == member_node.name
    remove_finalizers(placeholder)
    assert queue.state().allocated_resource["vcore"] == 100


@EMBEDDED_CORE
def test_member_is_scheduled_again_when_the_node_of_its_replacement_is_deleted(cluster, queue):
    (placeholder_node,) = cluster.nodes(1, simulated=True)
    placeholder, member = begin_replacement(start_gang(queue, TaskGroup(members=1)))
    (other_node,) = cluster.nodes(1, simulated=True)
    placeholder_node.delete()
    assert member.wait_bound().node == other_node.name
    remove_finalizers(placeholder)
    assert not member.allocation().placeholder_used


@EMBEDDED_CORE
def test_daemon_pod_preempts_a_placeholder(cluster, queue):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=2)
    gang = start_gang(queue, TaskGroup(members=2))
    queue.submit(required_node=node).wait_bound()
    gang.wait_placeholders(running=1)
    gang.submit_members(count=1).wait_running()
    assert gang.placeholder_counts() == {"w": (2, 1, 1)}


@EMBEDDED_CORE
def test_gang_whose_placeholders_were_replaced_outlives_its_timeout(cluster, queue):
    cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(members=1, timeout=2).wait_running()
    deadline = gang.application().start_time / 1e3 + 2.5
    cluster.hold("the gang to run", lambda: gang.members[0].phase == "Running", max(0, deadline - time.time()))
    assert gang.application().states == ["Accepted", "Running"]
    assert gang.originator.phase == "Running"


@EMBEDDED_CORE
@APPLICATION_STARTS_WITHOUT_POD
def test_gang_is_rejected_by_a_queue_that_sorts_fairly(cluster):
    cluster.nodes(1, simulated=True)
    queue = cluster.queue(properties={"application.sort.policy": "fair"})
    gang = queue.submit_gang(with_members=False)
    assert gang.originator.wait_phase("Failed").state.status.reason == "ApplicationRejected"
    assert gang.wait_state("Rejected").rejected_message == (
        f"queue {queue.path} cannot run application {gang.app_id} with task group request: unsupported sort type"
    )
    assert gang.placeholders() == []


def test_timeouts_are_reported_on_the_originator(cluster, queue):
    soft_gang = submit_gang_that_times_out(queue, "soft", "Soft")
    hard_gang = submit_gang_that_times_out(queue, "hard", "Hard")
    cluster.nodes(1, simulated=True)
    for action in "PlaceholderTimeOut", "GangSchedulingFailed":
        assert wait_for_kubernetes_event(cluster, "soft", action)["type"] == "Warning"
    assert "ResourceReservationTimeout" in wait_for_kubernetes_event(cluster, "hard", "ApplicationFailed")["note"]
    assert hard_gang.originator.wait_phase("Failed").state.status.reason == "ResourceReservationTimeout"
    soft_gang.wait_running()


@EMBEDDED_CORE
def test_placeholder_of_a_failed_gang_is_deleted_although_the_first_attempts_are_denied(cluster, queue, faults):
    gang = submit_gang_that_times_out(queue, "hard", "Hard")
    with faults.deny_delete(placeholders):
        cluster.nodes(1, simulated=True)
        gang.originator.wait_phase("Failed")
        cluster.hold("the placeholders to remain", lambda: len(gang.placeholders()) == 2, 0.5)
    gang.wait_placeholders()
    gang.wait_state("Failed")


@EMBEDDED_CORE
def test_member_that_needs_another_node_takes_only_the_first_that_can_run_it(cluster, queue):
    """The unsuitable nodes are first in the order of nodes, since they are as empty and have earlier names."""
    cluster.require(yunikorn="1.9.0")  # Earlier releases do not tell the core of a cordon: YUNIKORN-3269.
    pool = {"pool": "members"}
    cluster.nodes(1, slots=1, simulated=True, labels=pool)
    _, placeholder_node = cluster.nodes(2, simulated=True)
    cordoned_node, first_node, _ = cluster.nodes(3, simulated=True, labels=pool)
    cordoned_node.cordon()
    gang = queue.submit_gang(
        task_groups=[TaskGroup(members=1, size=2, node=placeholder_node)], with_members=False, node=placeholder_node
    )
    gang.wait_running()
    member = queue.submit(app="gang", size=2, selector=pool, annotations={TASK_GROUP_NAME: "w"}).wait_bound()
    assert (member.node, member.allocation().placeholder_used) == (first_node.name, True)


@EMBEDDED_CORE
def test_member_keeps_its_priority_when_the_node_of_its_replacement_is_deleted(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    gang = start_gang(queue, TaskGroup(members=1))
    placeholder, member = begin_replacement(gang, priority_class=cluster.priority_class(7))
    node.delete()
    member.wait_asking()
    cluster.wait_equal("the queue's priority", lambda: fetch_queue(cluster, queue.path)["currentPriority"], 7)
    assert fetch_application(cluster, member)["maxRequestPriority"] == 7
    remove_finalizers(placeholder)


@EMBEDDED_CORE
def test_gang_runs_once_it_has_all_placeholders_and_reports_their_peak(cluster, queue):
    (node,) = cluster.nodes(1, slots=2, simulated=True)
    # The originator fits no node, so only placeholders change the application's state.
    gang = queue.submit_gang(task_groups=[TaskGroup(members=2, size=2)], with_members=False, size=20)
    gang.wait_placeholders(running=1, pending=1)
    assert gang.application().states == ["Accepted"]
    node.resize(4)
    gang.wait_placeholders(running=2)
    assert gang.application().states == ["Accepted", "Running"]
    assert fetch_application(cluster, gang.originator)["maxUsedResource"] == {"vcore": 400, "pods": 2}


@EMBEDDED_CORE
@APPLICATION_STARTS_WITHOUT_POD
def test_gang_is_rejected_only_if_it_exceeds_the_maximum_of_its_queue_or_an_ancestor(cluster):
    cluster.nodes(1, slots=1, simulated=True)
    _, child_queue, smaller_queue = cluster.queues({"p": {"max": 3}, "p.a": {}, "p.b": {"max": 2}})
    for name, queue, slots in ("child", child_queue, 3), ("smaller", smaller_queue, 2):
        fitting = queue.submit_gang(
            f"{name}-fitting", task_groups=[TaskGroup(members=1, size=slots)], with_members=False
        )
        fitting.wait_placeholders(pending=1)
        excessive = queue.submit_gang(name, task_groups=[TaskGroup(members=1, size=slots + 1)], with_members=False)
        assert excessive.wait_state("Rejected").rejected_message.endswith(
            f"queue {queue.path} cannot fit application {excessive.app_id}: task group request "
            f"map[pods:1 vcore:{slots + 1}00] larger than max queue allocation map[vcore:{slots}00]"
        )


@EMBEDDED_CORE
def test_timeout_releases_both_allocated_and_pending_placeholders(cluster, queue):
    events = CoreEventLog(cluster)
    gang = submit_gang_that_times_out(queue, "gang", "Soft")
    (placed,) = gang.placeholders("placed")
    (blocked,) = gang.placeholders("blocked")
    cluster.nodes(1, simulated=True)
    gang.originator.wait_bound()
    events.wait_for_changes(gang.app_id, [(ChangeType.REMOVE, ChangeDetail.ALLOCATION_TIMED_OUT, placed.uid, 100)])
    assert gang.application().states[:3] == ["Accepted", "Resuming", "Accepted"]
    assert gang.placeholder_counts() == {"placed": (1, 0, 1), "blocked": (1, 0, 1)}
    timed_out_asks = events.list_events(gang.app_id, [ChangeDetail.REQUEST_TIMED_OUT])
    assert sorted(event.reference_id for event in timed_out_asks) == sorted([placed.uid, blocked.uid])
    (event,) = events.list_events(gang.app_id, [ChangeDetail.APPLICATION_RESUMING])
    assert event.message == "ResourceReservationTimeout"


@EMBEDDED_CORE
def test_placeholder_that_is_being_replaced_is_no_victim(cluster):
    cluster.require(yunikorn="1.8.0")
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=1)
    gang_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options(1)})
    placeholder, member = begin_replacement(start_gang(gang_queue, TaskGroup(members=1)))
    for options in {}, {"required_node": node}:
        preemptor = queue.submit(**options)
        assert_finds_no_victim(preemptor)
        preemptor.delete()
        preemptor.wait("to leave the core", lambda preemptor=preemptor: not preemptor.ask())
    assert not placeholder.allocation().preempted
    remove_finalizers(placeholder)
    member.wait_bound()


@EMBEDDED_CORE
def test_member_does_not_replace_a_preempted_placeholder(cluster, queue):
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=1)
    gang = start_gang(queue, TaskGroup(members=1))
    (placeholder,) = gang.wait_placeholders(running=1)
    placeholder.patch({"metadata": {"finalizers": ["example.com/hold"]}})
    daemon = queue.submit(required_node=node)
    placeholder.wait_phase("Terminating")
    (other_node,) = cluster.nodes(1, simulated=True)
    (member,) = gang.submit_members()
    assert_stays_unbound(cluster, member)
    remove_finalizers(placeholder)
    daemon.wait_bound()
    assert (member.wait_bound().node, member.allocation().placeholder_used) == (other_node.name, False)
