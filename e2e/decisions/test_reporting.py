"""What the scheduler tells people: pod conditions, Kubernetes events, the core's events, metrics and REST values."""

import json
import re
import time

import pytest

from e2e.decisions.rest_helpers import PARTITION, fetch_application, fetch_metric
from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES
from e2e.well_known_keys import TASK_GROUPS
from pytest_yunikorn import ChangeType, CoreEventReader, ObjectType, RestError, TaskGroup

EMBEDDED_CORE = pytest.mark.embedded_core
NO_DELAY = {"preemption.delay": "1ms"}


def is_unschedulable(pod):
    condition = pod.state.status.condition("PodScheduled")
    return (condition.status, condition.reason) == ("False", "Unschedulable")


def list_events(cluster, pod):
    path = f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events"
    return cluster.api.get(path, params={"fieldSelector": f"regarding.uid={pod.uid}"})["items"]


def wait_for_events(cluster, pod, *actions):
    """Wait until `pod` has a Kubernetes event with each of `actions`, and return all of its events by action."""

    def get_events():
        return {event["action"]: event for event in list_events(cluster, pod)}

    cluster.wait(f"the events {actions}", lambda: get_events().keys() >= set(actions), lambda: list(get_events()))
    return get_events()


def test_only_pods_that_a_new_node_would_run_are_marked_unschedulable(cluster):
    cluster.nodes(4, slots=1, simulated=True)
    limit = {"users": ["limited"], "maxresources": 1}
    open_queue, full_queue = cluster.queues({"open": {"limits": [limit]}, "full": {"max": 1}})
    blocked_pods = [
        full_queue.submit(size=2).wait_pending("queue quota"),
        open_queue.submit(size=2, user="limited").wait_pending("user quota"),
    ]
    pod = open_queue.submit(size=2).wait_unschedulable()
    assert is_unschedulable(pod)
    assert "waiting for cluster resources" in pod.state.status.condition("PodScheduled").message
    assert [blocked for blocked in blocked_pods if is_unschedulable(blocked)] == []
    assert "pending" in wait_for_events(cluster, pod, "PodUnschedulable")["PodUnschedulable"]["note"]
    full_queue.update(max=2)
    blocked_pods[0].wait_unschedulable()


@RESTART_RESETS_SUBMISSION_TIMES
def test_unschedulable_pod_is_not_written_again_after_a_restart(cluster, queue, faults):
    cluster.nodes(4, slots=1, simulated=True)
    pod = queue.submit(size=2).wait_unschedulable()
    version = pod.state.metadata.resource_version
    faults.restart_scheduler()
    pod.wait_asking()
    # The core reports asks in the order of their applications, so it has then reported the earlier pod again.
    queue.submit(size=2).wait_unschedulable()
    assert pod.state.metadata.resource_version == version


def test_pod_events_follow_its_life(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    pod = queue.submit().wait_running()
    events = wait_for_events(cluster, pod, "Scheduling", "Scheduled", "PodBindSuccessful")
    for action in "Scheduled", "PodBindSuccessful":
        assert (events[action]["type"], events[action]["reason"]) == ("Normal", action)
        assert events[action]["note"].endswith(f"node {node.name}")
        assert f"{pod.namespace}/{pod.name}" in events[action]["note"]
    assert "TaskCompleted" not in events
    pod.patch({"status": {"phase": "Succeeded"}}, "status")
    assert "TaskFailed" not in wait_for_events(cluster, pod, "TaskCompleted")


def test_core_event_on_a_blocked_pod_reaches_kubernetes(cluster):
    cluster.nodes(1, simulated=True)
    queue = cluster.queue(max=1)
    pod = queue.submit(size=2)
    note = wait_for_events(cluster, pod, "Informational")["Informational"]["note"]
    assert f"does not fit in queue '{queue.path}'" in note


def test_gang_events_are_on_the_originator_and_the_members(cluster, queue):
    cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(task_groups=[TaskGroup("workers", members=1)]).wait_running()
    wait_for_events(cluster, gang.originator, "CreatingPlaceholders", "PlaceholderAllocated", "GangReservationComplete")
    assert "workers" in wait_for_events(cluster, gang.members[0], "TaskGroupMatch")["TaskGroupMatch"]["note"]
    malformed = queue.submit(annotations={TASK_GROUPS: "["}).wait_running()
    assert wait_for_events(cluster, malformed, "TaskGroupsError")["TaskGroupsError"]["type"] == "Warning"


@EMBEDDED_CORE
def test_core_events_follow_a_node_a_queue_and_an_application(cluster):
    reader = CoreEventReader(cluster.rest)
    reader.skip_existing_events()
    (node,) = cluster.nodes(1, slots=4, simulated=True)
    queue = cluster.queue(max=2)
    pod = queue.submit(size=2).wait_running()
    queue.update(max=3)
    node.resize(5)
    pod.delete()
    cluster.wait_equal("the application's state", lambda: pod.application().state, "Completing")
    node.delete()
    events = []

    def list_changes(object_type, object_id):
        """Return the change type, the detail code and the vcore of each event on one object."""
        events.extend(reader.read_new_events())
        own_events = [each for each in events if (each.object_type, each.object_id) == (object_type, object_id)]
        return [(each.change_type, each.detail, (each.resource or {}).get("vcore")) for each in own_events]

    cluster.wait("the node's removal", lambda: list_changes(ObjectType.NODE, node.name)[-1][:2] == (3, 300))
    add, change, remove = ChangeType.ADD, ChangeType.SET, ChangeType.REMOVE
    # The detail codes are those of the scheduler interface's EventRecord.
    added, allocated, resized, released = (add, 0, 400), (add, 303, 200), (change, 304, 500), (remove, 303, 200)
    assert {added, allocated, resized, released} <= set(list_changes(ObjectType.NODE, node.name))
    assert {(add, 405, None), (change, 403, 300)} <= set(list_changes(ObjectType.QUEUE, queue.path))
    application_changes = list_changes(ObjectType.APPLICATION, pod.state.app_id)
    assert [each for each in application_changes if each[2]][:3] == [
        (add, 201, 200),
        (add, 200, 200),
        (remove, 500, 200),
    ]
    accepted, running, completing = 204, 206, 207
    assert [each[1] for each in application_changes if each[0] == change] == [accepted, running, completing]


@EMBEDDED_CORE
def test_event_batches_are_slices_of_one_sequence(cluster, queue):
    cluster.nodes(1, simulated=True)
    queue.submit().wait_bound()

    def fetch_batch(start, count):
        return json.loads(cluster.rest.fetch(f"/ws/v1/events/batch?start={start}&count={count}"))

    start = fetch_batch(0, 1)["HighestID"] - 4
    events = fetch_batch(start, 5)["EventRecords"]
    assert len(events) == 5
    assert fetch_batch(start + 2, 2)["EventRecords"] == events[2:4]


@EMBEDDED_CORE
def test_queue_metrics_follow_the_queue(cluster):
    cluster.require(yunikorn="1.7.0")
    cluster.nodes(1, simulated=True)
    parent, queue = cluster.queues({"p": {}, "p.a": {"guaranteed": 1, "max": 4}})

    def wait_for_metrics(expected_vcore, expected_apps):
        def fetch_metrics():
            vcore = fetch_metric(cluster, "yunikorn_queue_resource", "state", queue=queue.path, resource="vcore")
            return vcore, fetch_metric(cluster, "yunikorn_queue_app", "state", queue=queue.path)

        cluster.wait_equal("the queue's metrics", fetch_metrics, (expected_vcore, expected_apps))

    first_pod = queue.submit(size=2).wait_bound()
    queue.submit(size=3).wait_asking()
    wait_for_metrics({"guaranteed": 100, "max": 400, "allocated": 200, "pending": 300}, {"running": 1, "accepted": 1})
    parent_vcore = fetch_metric(cluster, "yunikorn_queue_resource", "state", queue=parent.path, resource="vcore")
    assert parent_vcore == {"allocated": 200, "pending": 300}
    queue.update(guaranteed=2, max=5)
    wait_for_metrics({"guaranteed": 200, "max": 500, "allocated": 500}, {"running": 2})
    first_pod.delete()
    wait_for_metrics({"guaranteed": 200, "max": 500, "allocated": 300}, {"running": 1, "completing": 1})
    counter_name = f"yunikorn_{re.sub(r'[^a-zA-Z0-9]', '_', queue.path)}_queue_container"
    cluster.wait_equal("the release counter", lambda: fetch_metric(cluster, counter_name, "state").get("released"), 1)


@pytest.mark.exclusive
@pytest.mark.embedded_core
def test_scheduler_metrics_count_nodes_applications_and_allocations(cluster, queue):
    def fetch_counts():
        nodes = fetch_metric(cluster, "yunikorn_scheduler_node", "state")
        apps = fetch_metric(cluster, "yunikorn_scheduler_application_total", "state")
        submissions = fetch_metric(cluster, "yunikorn_scheduler_application_submission_total", "result")
        containers = fetch_metric(cluster, "yunikorn_scheduler_container_allocation_attempt_total", "state")
        return {
            "active": nodes.get("active", 0),
            "running": apps.get("running", 0),
            "accepted": submissions.get("accepted", 0),
            "allocated": containers.get("allocated", 0),
        }

    def wait_for_increase(**expected):
        def fetch_increase():
            return {name: count - initial_counts[name] for name, count in fetch_counts().items()}

        cluster.wait_equal("the increase of the metrics", fetch_increase, expected)

    cluster.wait_equal("the number of running applications", lambda: cluster.dump().queues[0].running_apps, 0)
    initial_counts = fetch_counts()
    node, spare_node = cluster.nodes(2, simulated=True)
    queue.submit_app(pods=2, node=node).wait_running()
    pod = queue.submit(node=node).wait_bound()
    wait_for_increase(active=2, running=2, accepted=2, allocated=3)
    pod.delete()
    spare_node.delete()
    wait_for_increase(active=1, running=1, accepted=2, allocated=3)


@EMBEDDED_CORE
def test_application_reports_its_times_peak_and_highest_pending_priority(cluster, queue):
    cluster.nodes(1, slots=3, simulated=True)
    submitted_at = time.time()
    first_pod, second_pod = queue.submit_app(pods=2).wait_running()
    high_pod = queue.submit(app="app", size=4, priority_class=cluster.priority_class(20)).wait_asking()
    queue.submit(app="app", size=4, priority_class=cluster.priority_class(10)).wait_asking()
    application = fetch_application(cluster, first_pod)
    assert submitted_at - 1 <= application["submissionTime"] / 1e9 <= application["startTime"] / 1e3 + 0.001
    assert application["startTime"] / 1e3 == pytest.approx(application["stateLog"][-1]["time"] / 1e9, abs=0.5)
    assert (application.get("finishedTime"), application["maxRequestPriority"]) == (None, 20)
    assert {ask["requestTime"] for ask in application["requests"]} >= {high_pod.state.created * 1e9}
    high_pod.delete()
    second_pod.delete()

    def fetch_values():
        current = fetch_application(cluster, first_pod)
        return current["usedResource"]["vcore"], current["maxUsedResource"]["vcore"], current["maxRequestPriority"]

    cluster.wait_equal("the used and peak vcore, and the priority", fetch_values, (100, 200, 10))
    assert fetch_application(cluster, first_pod)["startTime"] == application["startTime"]


@EMBEDDED_CORE
def test_application_endpoints_filter_by_queue_and_state(cluster):
    cluster.nodes(1, simulated=True)
    queue, other_queue = cluster.queues({"a": {"max": 1}, "b": {}})
    running_id = queue.submit().wait_bound().state.app_id
    accepted_id = queue.submit().wait_asking().state.app_id
    other_id = other_queue.submit().wait_bound().state.app_id

    def list_ids(path):
        applications = json.loads(cluster.rest.fetch(f"/ws/v1/partition/default/{path}")) or []
        return {each["applicationID"] for each in applications} & {running_id, accepted_id, other_id}

    assert list_ids("applications/active") == {running_id, accepted_id, other_id}
    assert list_ids("applications/active?status=running") == {running_id, other_id}
    assert list_ids("applications/completed") == list_ids("applications/rejected") == set()
    assert list_ids(f"queue/{queue.path}/applications") == {running_id, accepted_id}
    assert list_ids(f"queue/{queue.path}/applications/active?status=accepted") == {accepted_id}
    assert cluster.rest.get(*PARTITION, "queue", queue.path, "application", running_id)["queueName"] == queue.path
    for path, status in (
        (f"queue/{other_queue.path}/application/{running_id}", 404),
        ("queue/root.absent", 404),
        ("node/absent", 404),
        ("applications/unknown", 400),
    ):
        with pytest.raises(RestError) as error:
            list_ids(path)
        assert error.value.status == status, path


@EMBEDDED_CORE
def test_node_utilization_has_each_node_in_the_bucket_of_its_usage(cluster, queue):
    nodes = cluster.nodes(4, slots=10, simulated=True)
    for node, size in zip(nodes[1:], (1, 5.5, 10), strict=True):
        queue.submit(node=node, size=size).wait_bound()
    (partition,) = cluster.rest.get("scheduler", "node-utilizations")
    buckets = next(each["utilization"] for each in partition["utilizations"] if each["type"] == "vcore")
    bucket_names = {name: bucket["bucketName"] for bucket in buckets for name in bucket.get("nodeNames", [])}
    assert [bucket_names[node.name] for node in nodes] == ["0-10%", "0-10%", "50-60%", "90-100%"]
    assert all(bucket.get("numOfNodes", 0) == len(bucket.get("nodeNames", [])) for bucket in buckets)


@pytest.mark.embedded_core
def test_victim_is_reported_as_preempted_until_it_is_gone(cluster):
    cluster.nodes(1, slots=1, simulated=True)
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 1, "properties": NO_DELAY}})
    victim = victim_queue.submit(grace=60).wait_running()
    preemptor = queue.submit()
    victim.wait_phase("Terminating")
    cluster.wait("the ask to show its preemption", lambda: preemptor.ask().triggered_preemption)
    assert victim.allocation().preempted
    assert victim_queue.state().preempting_resource["vcore"] == 100
    metrics = fetch_metric(cluster, "yunikorn_queue_resource", "resource", queue=victim_queue.path, state="preempting")
    assert metrics == {"vcore": 100, "pods": 1}
    victim.delete(grace=0)
    preemptor.wait_bound()
    assert victim_queue.state().preempting_resource.get("vcore", 0) == 0


@pytest.mark.strict("STATUS")
@pytest.mark.known_bug("YUNIKORN-3669", violates="STATUS", on="app/*")
@pytest.mark.embedded_core
def test_application_that_never_ran_has_no_start_time(cluster, queue):
    cluster.nodes(1, slots=1, simulated=True)
    pod = queue.submit(size=2).wait_asking()
    cluster.settle()
    assert not fetch_application(cluster, pod).get("startTime")


@EMBEDDED_CORE
def test_node_usage_metric_counts_the_nodes_in_each_range(cluster, queue):
    resource = f"example.com/{cluster.id}"
    nodes = cluster.nodes(5, {resource: 100}, simulated=True)
    for node, amount in zip(nodes[1:], (10, 21, 29, 100), strict=True):
        queue.submit(node=node, size={resource: amount}).wait_bound()
    name = f"yunikorn_scheduler_example_com_{cluster.id}_node_usage_total"
    expected = {"[0,10%]": 2, "(20%,30%]": 2, "(90%,100%]": 1}
    cluster.wait_equal("the number of nodes by range", lambda: fetch_metric(cluster, name, "range"), expected)
