"""Reproducers of races inside the scheduler. Most hold the watch on pods, so that many attempts run as one burst."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_yunikorn import Pods, placeholders

pytestmark = pytest.mark.exclusive

# Seconds between the core's passes that remove empty dynamic queues, counted from its start.
QUEUE_CLEANUP_INTERVAL = 10
# Seconds before such a pass at which the watch resumes, so that the core is creating queues during the pass.
RELEASE_LEAD_TIME = 0.045


@pytest.mark.known_bug("YUNIKORN-3036", violates="ALIVE", on="scheduler")
def test_gangs_can_end_with_a_placeholder(cluster, queue, proxy):
    cluster.nodes(1, slots=16, simulated=True)
    for round_index in range(12):
        gangs = [queue.submit_gang(f"g{round_index}-{index}", members=1, with_members=False) for index in range(6)]
        originators = Pods(gang.originator for gang in gangs).wait_running()
        placeholder_pods = [pod for gang in gangs for pod in gang.placeholders()]
        # The release of each placeholder completes its application, and races with the removal from the queue.
        with proxy.hold_watch("pods"):
            for pod in [*originators, *placeholder_pods]:
                pod.delete(grace=0)
    queue.submit().wait_running()


@pytest.mark.known_bug("cleaner-crashes-on-new-queue", violates="ALIVE", on="scheduler", incidental=True)
@pytest.mark.known_bug("cleaner-removes-new-queue", violates="O6c", on=["app/*", "queue/*"])
def test_new_dynamic_queues_survive_queue_cleanup(cluster, faults, proxy):
    cluster.nodes(1, simulated=True)
    cluster.configure(placementrules=[{"name": "provided", "create": True}])
    # The core creates a path level by level, and the newest level is empty meanwhile. A long path widens that window.
    path_suffix = ".a" * 120
    # A pass visits the queues in random order, and reaches the unfinished path in time in about half of the attempts.
    for _ in range(5):
        partition_start_time = cluster.rest.get("partitions")[0]["lastStateTransitionTime"] / 1e9
        with proxy.hold_watch("pods"):
            pods = Pods(cluster.get_queue(f"d{index}{path_suffix}").submit(size=0) for index in range(6))
            time.sleep((partition_start_time - RELEASE_LEAD_TIME - time.time()) % QUEUE_CLEANUP_INTERVAL)
        for pod in pods.wait_running(timeout=120):  # An oracle pass over 726 queues is slow.
            pod.delete(grace=0)
        pods.wait_phase("Gone")
        faults.restart_scheduler()  # It drops the dynamic queues.


@pytest.mark.known_bug("release-races-node-removal", violates="O6c", on="queue/*")
def test_pods_can_end_while_their_node_is_removed(cluster, queue):
    (node,) = cluster.nodes(1, slots=60, simulated=True)
    pods = queue.submit_app("job", 60).wait_running()
    with ThreadPoolExecutor(1) as executor:
        deletion = executor.submit(cluster.api.delete, f"/api/v1/namespaces/{cluster.namespace}/pods", grace=0)
        cluster.wait("the first pod to be deleted", lambda: len(cluster.pods()) < len(pods))
        node.delete()
        deletion.result()
    pods.wait_phase("Gone")


@pytest.mark.known_bug(
    "allocation-races-node-removal", violates=["TOTALS", "O6c"], on=["partition/*", "app/job-*", "queue/*"]
)
@pytest.mark.known_bug("release-races-node-removal", violates="O6c", on="queue/*", incidental=True)
@pytest.mark.known_bug("YUNIKORN-2884", violates="PROGRESS", on="pod/job-*", incidental=True)
def test_pods_can_be_allocated_while_their_node_is_removed(cluster, queue):
    nodes = cluster.nodes(10, slots=1, simulated=True)
    pods = queue.submit_app("job", 60, size=2)
    cluster.wait("the last pod to have an ask", pods[-1].ask)
    # The methods of `Node` would wait for the scheduler to see each change.
    for node in nodes:
        cluster.api.patch(f"{node.path}/status", {"status": {"allocatable": {"cpu": "8"}}})
        cluster.api.delete(node.path)
    cluster.wait("the core to remove the nodes", lambda: not cluster.rest.get("partition/default/nodes"))


@pytest.mark.known_bug("user-tracker-crash", violates="ALIVE", on="scheduler", incidental=True)
@pytest.mark.known_bug(
    "completed-application-accepts-ask",
    violates=["PROGRESS", "ALIVE"],
    on=["pod/gang-1", "queue/*", "partition/*", "scheduler"],
)
@pytest.mark.known_bug("placeholder-deletion-races-swap", violates="PROGRESS", on="pod/gang-1")
@pytest.mark.known_bug("YUNIKORN-3218", violates="PROGRESS", on="pod/gang-1")
def test_member_can_join_a_gang_as_it_completes(cluster, queue, proxy):
    cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(members=1, with_members=False)
    (placeholder,) = gang.wait_placeholders(running=1)
    gang.originator.wait_running().patch({"status": {"phase": "Succeeded"}}, "status")
    gang.wait_state("Completing")
    # The release of the last placeholder completes the application, and races with each stage of the member's ask.
    with proxy.hold_watch("pods"):
        (member,) = gang.submit_members()
        placeholder.delete(grace=0)
    member.wait_running()


@pytest.mark.known_bug("YUNIKORN-3682", violates="G2", on="pod/tg-*")
def test_gang_times_out_after_losing_its_first_placeholder(cluster, queue, faults):
    cluster.nodes(1, simulated=True)
    with faults.delay_create(3, placeholders, after=1, times=1):
        gang = queue.submit_gang(members=2, timeout=5, style="Hard", with_members=False)
        bound = cluster.wait("a placeholder to be bound", lambda: [pod for pod in gang.placeholders() if pod.node])
        # The shim never forwards this originator, and that violation would end the test first.
        gang.originator.patch({"status": {"phase": "Succeeded"}}, "status")
        bound[0].delete(grace=0)
    # The core counts the deleted placeholder as timed out too.
    cluster.wait("the other placeholder to time out", lambda: list(gang.placeholder_counts().values()) == [(2, 0, 2)])
