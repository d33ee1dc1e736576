"""Which pending asks the core reports to the autoscaler: those that only lack a node."""

import pytest

from e2e.decisions.log_helpers import LogReader
from e2e.decisions.rest_helpers import fetch_application
from pytest_yunikorn import TaskGroup

pytestmark = pytest.mark.embedded_core

# No node has this label, so each ask with it stays pending.
UNSCHEDULABLE = {"selector": {"absent": "label"}}


@pytest.fixture(autouse=True)
def add_node(cluster):
    cluster.require(
        yunikorn="1.9.0"
    )  # Earlier releases do not subtract one ask's request from the next one's headroom.
    cluster.nodes(1, slots=40, simulated=True)


def list_reported_uids(cluster, pods):
    """Return the UIDs of the reported asks in the applications of `pods`."""
    requests = [request for pod in pods for request in fetch_application(cluster, pod).get("requests", [])]
    return {request["allocationKey"] for request in requests if request.get("triggeredScaleUp")}


def wait_for_inspection(cluster, queue, pods):
    """Wait until the core has inspected the asks of `pods`. It does so once a second."""
    for pod in pods:
        pod.wait_asking()
    probe = queue.submit(**UNSCHEDULABLE).wait_asking()
    cluster.wait("the probe to be reported", lambda: list_reported_uids(cluster, [probe]))


def test_asks_are_reported_up_to_the_headroom_of_their_queue_and_user(cluster):
    queue, limited_queue, probe_queue = cluster.queues(
        {"a": {"max": 5}, "b": {"limits": [{"users": ["ann"], "maxresources": 5}]}, "probe": {"priority": -1}}
    )
    groups = []
    for target in queue, limited_queue:
        app = target.path.rpartition(".")[2]
        target.submit(app=app, user="ann").wait_bound()
        groups.append(target.submit_app(app, 3, size=2, user="ann", **UNSCHEDULABLE))
    wait_for_inspection(cluster, probe_queue, groups[0] + groups[1])
    assert [len(list_reported_uids(cluster, pods)) for pods in groups] == [2, 2]


def test_asks_that_a_new_node_would_not_help_are_not_reported(cluster):
    queue, one_app_queue, probe_queue = cluster.queues({"a": {}, "b": {"max_applications": 1}, "c": {"priority": -1}})
    one_app_queue.submit().wait_running()
    gang = queue.submit_gang(task_groups=[TaskGroup(members=1)], with_members=False).wait_running()
    pods = [
        one_app_queue.submit("beyond-max-applications"),
        queue.submit("daemon", required_node="absent"),
        *gang.submit_members(**UNSCHEDULABLE),
    ]
    wait_for_inspection(cluster, probe_queue, pods)
    assert list_reported_uids(cluster, pods) == set()


@pytest.mark.exclusive
def test_applications_and_sibling_queues_share_the_headroom_of_their_parent(cluster):
    """Each later inspection reports further asks, so only the log shows what the first one reported."""
    parent, *children = cluster.queues({"p": {"max": 1}, "p.a": {}, "p.b": {}})
    for pod in [child.submit(size=2, **UNSCHEDULABLE) for child in children for _ in range(3)]:
        pod.wait_pending("queue quota")
    log = LogReader(cluster)
    parent.update(max=5)

    def list_inspections():
        return [entry.fields for entry in log.read_entries() if "will trigger autoscaling" in entry.message]

    first_inspection = cluster.wait("an inspection that reports asks", list_inspections)[0]
    assert first_inspection == {"number of requests": 2, "total resources": "map[pods:2 vcore:400]"}
