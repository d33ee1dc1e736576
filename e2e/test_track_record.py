"""Reproducers of known bugs. Most have a control: nearly the same steps, which pass on every release."""

import pytest

from e2e.helpers import has_application_ended
from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES, build_bug_and_control
from e2e.quota_preemption_helpers import build_delay_properties, enable_quota_preemption
from pytest_yunikorn import Pods, TaskGroup

pytestmark = pytest.mark.exclusive


@pytest.mark.parametrize(
    "delete_node",
    build_bug_and_control(
        "YUNIKORN-3379",
        True,
        False,
        violates=["ALIVE", "O6a"],
        on=["scheduler", "pod/tg-*", "pod/gang-1", "queue/*", "partition/*", "app/gang-*", "node/*"],
    ),
)
@pytest.mark.embedded_core
def test_placeholder_replacement_survives_deletion_of_its_target_node(cluster, queue, delete_node):
    # The nodes are simulated, since a kubelet would terminate the placeholder despite its finalizer.
    placeholder_node, member_node = cluster.nodes(2, slots=4, simulated=True)
    gang = queue.submit_gang(
        task_groups=[TaskGroup(members=1, node=placeholder_node)],
        style="Soft",
        with_members=False,
        node=placeholder_node,
    )
    (placeholder,) = gang.wait_placeholders(running=1)
    placeholder.patch({"metadata": {"finalizers": ["example.com/hold"]}})
    (member,) = gang.submit_members(node=member_node)
    placeholder.wait_phase("Terminating")
    if delete_node:
        member_node.delete()
    placeholder.patch({"metadata": {"finalizers": None}})
    placeholder.wait_gone()
    if delete_node:
        cluster.wait("the member to have an ask again", member.ask)
    else:
        assert member.wait_running().node == member_node.name


@pytest.mark.parametrize(
    "size", build_bug_and_control("YUNIKORN-2926", 2, 1, violates="PROGRESS", on=["pod/gang-*", "app/gang-*"])
)
@pytest.mark.embedded_core
def test_members_larger_than_their_placeholders_run(cluster, queue, size):
    cluster.nodes(1, slots=8)
    gang = queue.submit_gang(members=2, style="Soft", with_members=False, size=0)
    gang.wait_placeholders(running=2)
    gang.submit_members(size=size).wait_running()
    if size > 1:
        assert gang.placeholder_counts() == {"w": (2, 0, 2)}
    else:
        assert gang.placeholder_counts() == {"w": (2, 2, 0)}


@pytest.mark.parametrize(
    "free_unreserved_node",
    build_bug_and_control("YUNIKORN-2978", True, False, violates="O6a", on=["pod/late", "node/*"]),
)
@pytest.mark.embedded_core
def test_pod_is_bound_to_the_node_of_its_allocation(cluster, queue, free_unreserved_node):
    nodes = cluster.nodes(2, slots=4, simulated=True)
    filler_by_node_name = {node.name: queue.submit(size=3, node=node).wait_running() for node in nodes}
    late_pod = queue.submit("late", size=2)
    (reserved_node_name,) = cluster.wait(
        "a reservation", lambda: [name for name, node in cluster.dump().core_nodes().items() if node.is_reserved]
    )
    if free_unreserved_node:
        (freed_node_name,) = filler_by_node_name.keys() - {reserved_node_name}
    else:
        freed_node_name = reserved_node_name
    filler_by_node_name[freed_node_name].delete()
    late_pod.wait_bound()
    cluster.settle()
    assert late_pod.node == freed_node_name


@pytest.mark.parametrize(
    "with_unschedulable_pod", build_bug_and_control("YUNIKORN-2976", True, False, violates="PROGRESS", on="pod/small")
)
@pytest.mark.embedded_core
def test_daemon_pod_that_fits_runs_beside_one_that_does_not(cluster, queue, with_unschedulable_pod):
    node, _ = cluster.nodes(2, slots=4)
    queue.submit(size=3, node=node, priority_class=cluster.priority_class(1000)).wait_running()
    if with_unschedulable_pod:
        queue.submit("large", size=2, required_node=node)
        cluster.wait("a reservation", lambda: cluster.dump().core_nodes()[node.name].is_reserved)
    queue.submit("small", size=0.5, required_node=node).wait_running()


@pytest.mark.parametrize(
    "memory", build_bug_and_control("YUNIKORN-3113", {"memory": "100Mi"}, {}, violates="GUARANTEE", on="pod/preemptor")
)
@pytest.mark.embedded_core
def test_excess_in_one_resource_does_not_void_the_guarantee_of_another(cluster, memory):
    cluster.nodes(1, slots=4)
    preemptor_queue, victim_queue = cluster.queues({"a": {"guaranteed": {"cpu": "200m"} | memory}, "b": {}})
    preemptor_queue.submit(size={"cpu": "100m", "memory": "200Mi"}).wait_running()
    victims = victim_queue.submit_app("b", 3).wait_running()
    preemptor_queue.submit("preemptor").wait_running()
    assert len(victims.in_phase("Running")) == 2


@pytest.mark.embedded_core
@pytest.mark.parametrize(
    "sizes", build_bug_and_control("YUNIKORN-3449", [2], [1, 1], violates="GUARANTEE", on="pod/preemptor")
)
def test_available_resources_count_toward_a_preemption(cluster, sizes):
    cluster.nodes(1, slots=4)
    preemptor_queue, victim_queue = cluster.queues({"a": {"guaranteed": 4}, "b": {}})
    victims = [victim_queue.submit(app="b", size=size).wait_running() for size in sizes]
    preemptor_queue.submit("preemptor", size=4).wait_running()
    assert {pod.phase for pod in victims} == {"Gone"}


@pytest.mark.embedded_core
@pytest.mark.parametrize(
    "sizes", build_bug_and_control("YUNIKORN-3458", [1, 1, 2], [2, 1, 1], violates="GUARANTEE", on="pod/preemptor")
)
def test_oversized_candidate_does_not_end_the_search(cluster, sizes):
    cluster.nodes(1, slots=4)
    preemptor_queue, victim_queue = cluster.queues({"a": {"guaranteed": 1}, "b": {}})
    for size in sizes:
        cluster.next_second()
        victim_queue.submit(app="b", size=size).wait_running()
    preemptor_queue.submit("preemptor").wait_running()
    assert sorted(pod.state.size()["vcore"] for pod in cluster.pods()) == [100, 100, 200]


@pytest.mark.parametrize(
    "restart", build_bug_and_control("YUNIKORN-3228", True, False, violates="QUOTA", on="queue/*.default")
)
@pytest.mark.embedded_core
def test_quota_reduction_is_enforced_across_a_restart(cluster, faults, restart):
    enable_quota_preemption(cluster)
    cluster.nodes(1)
    queue = cluster.queue(max=4)
    pods = queue.submit_app("a", 4).wait_running()
    queue.submit(size=5).wait_asking()  # It never fits, but 1.8 needs a pending pod (YUNIKORN-3249).
    queue.update(max=2, properties=build_delay_properties(3))
    if restart:
        faults.restart_scheduler()
    cluster.wait("two pods to be preempted", lambda: len(pods.in_phase("Running")) == 2, lambda: pods)


@pytest.mark.parametrize(
    "with_pending_pod", build_bug_and_control("YUNIKORN-3249", False, True, violates="QUOTA", on="queue/*.default")
)
@pytest.mark.embedded_core
def test_quota_reduction_is_enforced_with_or_without_a_pending_pod(cluster, with_pending_pod):
    enable_quota_preemption(cluster)
    cluster.nodes(1)
    queue = cluster.queue(max=2)
    pods = queue.submit_app("a", 2).wait_running()
    if with_pending_pod:
        queue.submit().wait_asking()
    queue.update(max=1, properties=build_delay_properties(1))
    cluster.wait("one pod to be preempted", lambda: len(pods.in_phase("Running")) == 1, lambda: pods)


@pytest.mark.parametrize("restart", build_bug_and_control("YUNIKORN-2772", True, False, violates="RESTART", on="app/*"))
@pytest.mark.embedded_core
def test_submission_times_are_preserved(cluster, queue, faults, restart):
    cluster.nodes(1)
    pods = [queue.submit().wait_running() for _ in range(2)]
    original_times = [pod.application().submission_time for pod in pods]
    if restart:
        faults.restart_scheduler()
    cluster.settle()
    assert [pod.application().submission_time for pod in pods] == original_times


@pytest.mark.parametrize(
    "restart_count", build_bug_and_control("restart-passes-maximum", 8, 0, violates="QUOTA", on="pod/waiting*")
)
@RESTART_RESETS_SUBMISSION_TIMES
def test_pods_stay_pending_in_a_full_queue(cluster, faults, restart_count):
    cluster.nodes(1, simulated=True)
    queue = cluster.queue(max=1)
    queue.submit("running").wait_running()
    pending_pods = [queue.submit(f"waiting{index}") for index in range(40)]
    for _ in range(restart_count):
        faults.restart_scheduler()
        cluster.settle()
    assert [pod.wait_pending("Not enough queue quota").node for pod in pending_pods] == [""] * 40


@pytest.mark.parametrize(
    "restart", build_bug_and_control("restart-recreates-placeholders", True, False, violates="RESTART", on="pod/tg-*")
)
@RESTART_RESETS_SUBMISSION_TIMES
def test_running_gang_gets_no_new_placeholders(cluster, queue, faults, restart):
    cluster.nodes(1)
    gang = queue.submit_gang(timeout=600).wait_running()
    if restart:
        faults.restart_scheduler()
    queue.submit("later").wait_running()
    cluster.settle()
    assert not gang.placeholders()


@pytest.mark.known_bug("recovery-outlasts-gang-timeout", violates="G4", on=["app/gang-*", "pod/tg-*"])
@RESTART_RESETS_SUBMISSION_TIMES
def test_gang_resumes_if_its_timeout_expires_during_a_restart(cluster, queue, faults):
    cluster.nodes(1, slots=24, simulated=True)
    groups = [TaskGroup("fits", members=20), TaskGroup("blocked", members=1, blocked=True)]
    gang = queue.submit_gang(task_groups=groups, style="Soft", timeout=12, with_members=False)
    gang.wait_placeholders(running=20, pending=1)
    faults.restart_scheduler(downtime=12)
    gang.wait_placeholders()
    gang.originator.wait_running()


@pytest.mark.parametrize(
    "reload", build_bug_and_control("YUNIKORN-3285", True, False, violates="RELOAD", on="queue/*.p.a")
)
@pytest.mark.embedded_core
def test_child_queue_keeps_inherited_properties(cluster, reload):
    _, child = cluster.queues({"p": {"properties": {"application.sort.policy": "fair"}}, "p.a": {}})
    if reload:
        cluster.queue("unrelated")
    cluster.settle()
    assert child.state().properties["application.sort.policy"] == "fair"


def set_slow_scheduling_interval(cluster, faults):
    """Widen the race window between two of the shim's scheduling cycles. The interval is read only at startup."""
    cluster.nodes(1)
    cluster.configure({"service.schedulingInterval": "1s"})
    faults.restart_scheduler()


@pytest.mark.parametrize(
    "delete_early",
    build_bug_and_control("accepted-application-stays-new", True, False, violates="CLEAN", on="app/brief*"),
)
def test_pod_deleted_before_its_ask_does_not_leak_its_application(cluster, queue, faults, delete_early):
    cluster.require(yunikorn="1.9.0")  # On earlier releases YUNIKORN-3089 covers this case.
    set_slow_scheduling_interval(cluster, faults)
    pod = queue.submit("brief")
    cluster.wait("the core to have its application", pod.application if delete_early else pod.allocation)
    pod.delete()
    cluster.wait("its application to end", lambda: has_application_ended(pod))


@pytest.mark.parametrize(
    "delete_early", build_bug_and_control("YUNIKORN-3089", True, False, violates="CLEAN", on="app/brief*")
)
# On a slow machine a deletion can follow the next scheduling cycle.
@pytest.mark.known_bug("accepted-application-stays-new", violates="CLEAN", on="app/brief*", incidental=True)
def test_deleted_pod_does_not_leak_its_application(cluster, queue, faults, delete_early):
    set_slow_scheduling_interval(cluster, faults)
    queue.submit("earlier").wait_bound()  # A scheduling cycle has just run.
    pods = []
    for index in range(5):
        pods.append(queue.submit(f"brief{index}"))
        if delete_early:
            pods[-1].delete()
    # Once a later pod runs, the shim has sent all earlier pods to the core.
    queue.submit("later").wait_running()
    for pod in pods:
        pod.delete()
    cluster.settle()
    assert {app.state for app in cluster.dump().live_apps() if app.id.startswith("brief")} <= {"Completing"}


@pytest.mark.parametrize(
    "bound_later", build_bug_and_control("YUNIKORN-3317", True, False, violates="O6b", on="pod/foreign")
)
def test_foreign_pod_occupies_its_node(cluster, queue, bound_later):
    (node,) = cluster.nodes(1, slots=4)
    pod_spec = {} if bound_later else {"nodeName": node.name}
    pod = queue.submit("foreign", size=3, scheduler="another", spec=pod_spec)
    if bound_later:
        queue.submit(size=0).wait_running()  # The shim has then seen the foreign pod unbound.
        pod.bind(node)
    cluster.wait_equal(
        "the node's available vcore", lambda: cluster.dump().core_nodes()[node.name].available["vcore"], 100
    )


@pytest.mark.parametrize(
    "resized", build_bug_and_control("YUNIKORN-3053", True, False, violates="SIZE", on="pod/growing")
)
def test_resize_in_progress_is_accounted_at_the_larger_size(cluster, queue, resized):
    cluster.require(kubernetes="1.33")
    cluster.nodes(1, simulated=True)
    pod = queue.submit("growing", size=1 if resized else 2).wait_running()
    if resized:  # `pod.resize` would make the simulated node complete the resize.
        pod.patch({"spec": {"containers": [{"name": "sleep", "resources": {"requests": {"cpu": "200m"}}}]}}, "resize")
    cluster.wait_equal("the allocation's vcore", lambda: pod.allocation().resource["vcore"], 200)


@pytest.mark.parametrize(
    "pod_level", build_bug_and_control("YUNIKORN-3039", True, False, violates="SIZE", on="pod/big-*")
)
def test_pod_level_and_container_requests_are_accounted(cluster, queue, pod_level):
    cluster.require(kubernetes="1.34")
    cluster.nodes(1, slots=4, simulated=True)
    if pod_level:
        pods = queue.submit_app("big", 3, size=0, spec={"resources": {"requests": {"cpu": "200m"}}})
    else:
        pods = queue.submit_app("big", 3, size=2)
    cluster.settle()
    bound_pods = [pod for pod in pods if pod.node]
    assert len(bound_pods) == 2


# Seconds. The API server responds only after it has deleted the last pod of a collection.
COLLECTION_TIMEOUT = 60
# The next test can trigger any of four races, and stops at the first.
RELEASE_RACE_MARKS = [
    pytest.mark.known_bug("user-tracker-crash", violates="ALIVE", on="scheduler"),
    pytest.mark.known_bug("release-races-allocation", violates="O6a", on=["pod/pod-*", "queue/*.default"]),
    pytest.mark.known_bug("deleted-pod-cached-again", violates="CACHE", on="pod/pod-*"),
    pytest.mark.known_bug("YUNIKORN-3421", violates="ALIVE", on="scheduler", incidental=True),
]


@pytest.mark.parametrize(
    "delete_concurrently", [pytest.param(True, marks=RELEASE_RACE_MARKS, id="bug"), pytest.param(False, id="control")]
)
def test_pods_can_be_deleted_while_they_are_being_scheduled(cluster, delete_concurrently):
    cluster.nodes(1, simulated=True)
    queue = cluster.queue(max=1)
    for _ in range(25 if delete_concurrently else 1):
        running_pod = queue.submit().wait_bound()
        pending_pods = Pods(queue.submit() for _ in range(40))
        pending_pods[-1].wait_pending("Not enough queue quota")
        if not delete_concurrently:
            for pod in pending_pods:
                pod.delete()
            cluster.settle()
        # Each deletion frees the queue for the next pod, which is itself about to be deleted.
        cluster.api.delete(f"/api/v1/namespaces/{cluster.namespace}/pods", grace=0, timeout=COLLECTION_TIMEOUT)
        Pods([running_pod, *pending_pods]).wait_phase("Gone")
