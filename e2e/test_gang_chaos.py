"""Hard and soft gangs under each fault. The oracles make most of the assertions."""

import pytest

from pytest_yunikorn import TaskGroup, placeholders, real_pods

pytestmark = [pytest.mark.embedded_core, pytest.mark.parametrize("style", ["Hard", "Soft"])]


def test_control(cluster, queue, style):
    cluster.nodes(1, slots=4)
    gang = queue.submit_gang(members=2, style=style).wait_running()
    gang.wait_placeholders()
    assert gang.placeholder_counts() == {"w": (2, 2, 0)}


@pytest.mark.known_bug("YUNIKORN-3355", violates="O1", on="faulted")
def test_bind_failure_on_a_placeholder(cluster, queue, faults, style):
    cluster.nodes(1, slots=6)
    with faults.deny_bind(placeholders, times=1):
        gang = queue.submit_gang(members=2, style=style)
    gang.wait_running()


@pytest.mark.known_bug("YUNIKORN-3355", violates="O6a", on=["faulted", "pod/gang"])
def test_placeholder_is_not_readopted_after_a_failed_bind(cluster, queue, faults, style):
    cluster.nodes(1, slots=6)
    with faults.deny_bind(placeholders, times=1) as fault:
        gang = queue.submit_gang(members=2, style=style, with_members=False)
    denied_uid = fault.hit[0].uid
    (placeholder,) = cluster.wait(
        "the placeholder", lambda: [pod for pod in gang.placeholders() if pod.uid == denied_uid]
    )
    placeholder.wait("to be released or bound", lambda: placeholder.node or not placeholder.allocation())

    def touch_and_get_allocation():
        placeholder.touch()
        return placeholder.allocation()

    cluster.wait("the updated placeholder to be allocated", touch_and_get_allocation)
    gang.wait_placeholders(running=2)


@pytest.mark.known_bug("YUNIKORN-3355", violates="O1", on="faulted")
def test_bind_failure_on_a_real_pod(cluster, queue, faults, style):
    cluster.nodes(1, slots=6)
    gang = queue.submit_gang(members=2, style=style, with_members=False)
    gang.originator.wait_bound()
    with faults.deny_bind(real_pods, times=1):
        gang.submit_members()
    gang.wait_running()


@pytest.mark.known_bug("YUNIKORN-3382", violates="RELEASE", on=["faulted", "pod/gang-*"])
def test_delete_failure(cluster, queue, faults, style):
    cluster.nodes(1, slots=4)
    with faults.deny_delete(placeholders, times=1):
        gang = queue.submit_gang(members=2, style=style)
    gang.wait_running()
    gang.wait_placeholders()


@pytest.mark.known_bug("YUNIKORN-3375", violates="O5", on="faulted")
def test_node_flap(cluster, queue, faults, style):
    (node,) = cluster.nodes(1, slots=4)
    gang = queue.submit_gang(members=2, style=style).wait_running()
    with faults.node_flap(node):
        pass
    cluster.wait("the gang to be allocated again", lambda: all(pod.allocation() for pod in gang.members))


def test_timeout_expiry(cluster, queue, faults, style):
    cluster.nodes(1, slots=4)
    groups = [TaskGroup("fits", members=2), TaskGroup("blocked", members=1, blocked=True)]
    gang = queue.submit_gang(task_groups=groups, style=style, timeout=3, with_members=False)
    gang.submit_members("fits")
    faults.placeholder_timeout(gang)
    gang.wait_placeholders()
    if style == "Hard":
        gang.wait_state("Failed")
        gang.members.wait_phase("Failed")
        assert {pod.state.status.reason for pod in gang.members} == {"ResourceReservationTimeout"}
        assert not any(pod.node for pod in gang.members)
    else:
        gang.wait_running()
        assert not any(pod.allocation().placeholder_used for pod in gang.members)
