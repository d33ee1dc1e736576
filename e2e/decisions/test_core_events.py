"""The core publishes one event for each change, with its cause. Detail codes are those of EventRecord."""

import pytest

from e2e.decisions.event_helpers import CoreEventLog
from e2e.decisions.preemption_helpers import build_preemptor_options
from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD
from pytest_yunikorn import ChangeDetail, ChangeType, TaskGroup

pytestmark = pytest.mark.embedded_core
ADD = ChangeType.ADD
SET = ChangeType.SET
REMOVE = ChangeType.REMOVE
BLOCKED_IN_QUEUE = 213
RUNNABLE_IN_QUEUE = 214
BLOCKED_BY_USER_LIMIT = 215
RUNNABLE_BY_USER_LIMIT = 216
QUEUE_TYPE = 402
ALLOCATION_CANCELLED = 500
ALLOCATION_REPLACED = 503
ALLOCATION_NODE_REMOVED = 504
USER_LIMIT = 600
GROUP_LIMIT = 601
APPLICATION_LINK = 602
USER_RESOURCE = 603
GROUP_RESOURCE = 604


@pytest.fixture
def events(cluster):
    return CoreEventLog(cluster)


def wait_for_release(events, pod, detail):
    """Wait until the only release with `detail` in the application of `pod` is that of `pod`, of one slot."""
    events.wait_for_changes(pod.state.app_id, [(REMOVE, detail, pod.uid, 100)])


def test_release_has_the_detail_of_its_cause(cluster, events):
    cluster.require(yunikorn="1.7.0")  # 1.6 publishes no event that names the preemptor.
    node, deleted_node, full_node = cluster.nodes(3, slots=1, simulated=True)
    queue, preemptor_queue = cluster.queues({"a": {}, "b": build_preemptor_options(1)})
    pending = queue.submit(selector={"absent": "label"}).wait_asking()
    pending.delete()
    wait_for_release(events, pending, ChangeDetail.REQUEST_CANCELLED)

    gang = queue.submit_gang(task_groups=[TaskGroup(members=1, node=node)], size=0, with_members=False)
    (placeholder,) = gang.wait_placeholders(running=1)
    (member,) = gang.submit_members().wait_running()
    wait_for_release(events, placeholder, ALLOCATION_REPLACED)
    member.delete()
    wait_for_release(events, member, ALLOCATION_CANCELLED)

    victim = queue.submit(node=full_node).wait_running()
    preemptor = preemptor_queue.submit(node=full_node).wait_bound()
    wait_for_release(events, victim, ChangeDetail.ALLOCATION_PREEMPTED)
    expected_message = (
        f"Preempted by {preemptor.uid} from application {preemptor.state.app_id} in {preemptor_queue.path}"
    )
    victim_events = [(event.reference_id, event.message) for event in events.list_events(victim.uid)]
    assert victim_events == [(victim.state.app_id, expected_message)]

    lost = queue.submit(node=deleted_node).wait_running()
    deleted_node.delete()
    wait_for_release(events, lost, ALLOCATION_NODE_REMOVED)


def test_blocked_request_is_reported_once_and_again_when_it_fits(cluster, events):
    cluster.nodes(1, simulated=True)
    queue, limited_queue = cluster.queues({"a": {"max": 3}, "b": {"limits": [{"users": ["ann"], "maxresources": 3}]}})
    for blocked_queue, blocked_text, unblocked_text in (
        (queue, f"does not fit in queue '{queue.path}'", f"has become schedulable in queue '{queue.path}'"),
        (limited_queue, "exceeds the available user quota", "fits in the available user quota"),
    ):
        filler = blocked_queue.submit(size=2, user="ann").wait_running()
        pod = blocked_queue.submit(size=2.5, user="ann").wait_pending("quota")
        filler.delete()
        pod.wait_bound()
        cluster.settle()
        blocked, unblocked = events.list_events(pod.uid)
        assert blocked.message.startswith(f"Request '{pod.uid}' {blocked_text} (requested map[pods:1 vcore:250], ")
        assert "vcore:100" in blocked.message
        assert unblocked.message == f"Request '{pod.uid}' {unblocked_text}"
        for event in blocked, unblocked:
            assert (event.reference_id, event.resource["vcore"]) == (pod.state.app_id, 250)
        assert events.list_events(filler.uid) == []


@pytest.mark.parametrize(
    ("options", "expected_details"),
    [
        pytest.param({"max_applications": 1}, [BLOCKED_IN_QUEUE, RUNNABLE_IN_QUEUE], id="queue"),
        pytest.param(
            {"limits": [{"users": ["ann"], "maxapplications": 1}]},
            [BLOCKED_BY_USER_LIMIT, RUNNABLE_BY_USER_LIMIT],
            id="user",
        ),
    ],
)
def test_application_beyond_a_limit_is_reported_once_and_again_when_it_may_run(
    cluster, events, options, expected_details
):
    cluster.nodes(1, simulated=True)
    queue = cluster.queue(**options)
    running = queue.submit(user="ann").wait_running()
    blocked = queue.submit(user="ann").wait_asking()
    details = range(BLOCKED_IN_QUEUE, RUNNABLE_BY_USER_LIMIT + 1)

    def list_details():
        return [event.detail for event in events.list_events(blocked.state.app_id, details)]

    cluster.wait_equal("the events", list_details, expected_details[:1])
    running.delete()
    blocked.wait_bound()
    cluster.wait_equal("the events", list_details, expected_details)


def test_events_follow_a_user_and_a_group(cluster, events):
    cluster.require(yunikorn="1.7.0")  # 1.6 publishes a limit's event for the dry run of a reload too.
    cluster.nodes(1, simulated=True)
    user = f"user-{cluster.id}"
    group = f"group-{cluster.id}"
    limits = [{"users": [user], "maxresources": 5}, {"groups": [group], "maxresources": 5}]
    queue = cluster.queue(limits=limits)
    events.wait_for_changes(user, [(SET, USER_LIMIT, queue.path, 0)])
    events.wait_for_changes(group, [(SET, GROUP_LIMIT, queue.path, 0)])
    first = queue.submit(app="app", size=2, user=user, groups=[group]).wait_running()
    second = queue.submit(app="app", user=user, groups=[group]).wait_running()
    first.delete()
    second.delete()
    changes = [(ADD, 200), (ADD, 100), (REMOVE, 200), (REMOVE, 100)]
    for name, detail in (user, USER_RESOURCE), (group, GROUP_RESOURCE):
        events.wait_for_changes(name, [(change, detail, queue.path, vcore) for change, vcore in changes])

    def list_link_changes():
        return [(event.change_type, event.reference_id) for event in events.list_events(group, [APPLICATION_LINK])]

    link, unlink = (SET, first.state.app_id), (REMOVE, first.state.app_id)
    cluster.wait("the application to be unlinked from its group", lambda: unlink in list_link_changes())
    # The scheduling cycle and the inspection of outstanding requests can both find the application unlinked.
    assert list_link_changes() in ([link, unlink], [link, link, unlink])
    queue.update(limits=[])
    for name, detail in (user, USER_LIMIT), (group, GROUP_LIMIT):

        def get_last_change(name=name, detail=detail):
            event = events.list_events(name, [detail])[-1]
            return event.change_type, event.reference_id

        cluster.wait_equal(f"the last event on the limit of {name}", get_last_change, (REMOVE, queue.path))


def test_events_follow_the_settings_of_a_queue(cluster, events):
    queue = cluster.queue("a")
    for guaranteed, maximum in (1, 3), (1, 4), (2, 4):
        queue.update(guaranteed=guaranteed, max=maximum)
    queue.update(guaranteed={}, max={})
    cluster.queue("a.child")
    for detail, amounts in (ChangeDetail.QUEUE_GUARANTEE, (100, 200, 0)), (ChangeDetail.QUEUE_MAXIMUM, (300, 400, 0)):
        events.wait_for_changes(queue.path, [(SET, detail, "", amount) for amount in amounts])
    events.wait_for_changes(queue.path, [(SET, QUEUE_TYPE, "", 0)])
    assert events.list_events(queue.path, [QUEUE_TYPE])[0].message == "leaf queue: false"


def test_events_follow_the_schedulability_of_a_node(cluster, events):
    cluster.require(yunikorn="1.9.0")  # Earlier releases do not tell the core of a cordon: YUNIKORN-3269.
    (node,) = cluster.nodes(1, simulated=True)
    node.cordon()
    node.uncordon()

    def list_messages():
        return [event.message for event in events.list_events(node.name, [ChangeDetail.NODE_SCHEDULABLE])][-3:]

    cluster.wait_equal("the events", list_messages, [f"schedulable: {value}" for value in ("true", "false", "true")])


def test_unschedulable_requests_are_reported_with_their_cause(cluster, queue, events):
    cluster.require(yunikorn="1.7.0")  # 1.6 publishes no event for a required node without victims.
    nodes = cluster.nodes(2, slots=2, simulated=True)
    selective = queue.submit(selector={"absent": "label"})
    (event,) = cluster.wait("an event", lambda: events.list_events(selective.uid))
    assert "node affinity/selector" in event.message
    queue.submit(required_node=nodes[0]).wait_running()
    daemon = queue.submit(size=2, required_node=nodes[0])
    (event,) = cluster.wait("an event", lambda: events.list_events(daemon.uid))
    assert event.message == (
        f"Unschedulable request '{daemon.uid}' with required node '{nodes[0].name}', no preemption victim found"
    )
    assert event.reference_id == daemon.state.app_id
    cluster.hold("the event not to repeat", lambda: len(events.list_events(daemon.uid)) == 1, 0.3)


def test_new_queue_is_reported_as_configured_or_dynamic(cluster, events):
    cluster.require(yunikorn="1.7.0")  # 1.6 publishes a queue's event for the dry run of a reload too.
    cluster.nodes(1, simulated=True)
    dynamic_queue = cluster.namespace_queue()
    dynamic_queue.submit().wait_bound()
    events.wait_for_changes(dynamic_queue.path, [(ADD, ChangeDetail.QUEUE_DYNAMIC, "", 0)])
    queue = cluster.queue()
    queue.update(max=1)  # Neither a reload nor its validation reports an existing queue as new.
    events.wait_for_changes(queue.path, [(SET, ChangeDetail.QUEUE_MAXIMUM, "", 100)])
    events.wait_for_changes(queue.path, [(ADD, ChangeDetail.NONE, "", 0)])


def test_events_of_a_node_and_a_queue_name_their_allocation_and_application(cluster, queue, events):
    (node,) = cluster.nodes(1, simulated=True)
    pod = queue.submit().wait_running()
    pod.delete()
    events.wait_for_changes(
        node.name, [(change, ChangeDetail.NODE_ALLOCATION, pod.uid, 100) for change in (ADD, REMOVE)]
    )
    events.wait_for_changes(queue.path, [(ADD, ChangeDetail.QUEUE_APPLICATION, pod.state.app_id, 0)])
    events.wait_for_changes(pod.state.app_id, [(ADD, ChangeDetail.APPLICATION_REQUEST, pod.uid, 100)])


def test_node_changes_the_maximum_of_root_and_is_unschedulable_before_its_removal(cluster, events):
    (node,) = cluster.nodes(1, simulated=True)
    cluster.wait("an event on root's maximum", lambda: events.list_events("root", [ChangeDetail.QUEUE_MAXIMUM]))
    node.delete()
    events.wait_for_changes(node.name, [(REMOVE, ChangeDetail.NODE_REMOVED, "", 0)])
    messages = [event.message for event in events.list_events(node.name)]
    assert messages[-3:] == ["schedulable: true", "schedulable: false", "Node removed from the scheduler"]


def test_parent_queue_that_becomes_a_leaf_is_reported(cluster, events):
    parent = cluster.queue(child_template={})
    parent.update(child_template=None)
    events.wait_for_changes(parent.path, [(SET, QUEUE_TYPE, "", 0)])
    assert events.list_events(parent.path, [QUEUE_TYPE])[0].message == "leaf queue: true"


@pytest.mark.exclusive
@APPLICATION_STARTS_WITHOUT_POD
def test_rejected_application_is_reported_with_its_cause_and_without_a_queue(cluster, events):
    cluster.queue("existing")
    cluster.configure(placementrules=[{"name": "provided"}])
    pod = cluster.get_queue("absent").submit().wait_phase("Failed")
    application = pod.application()
    assert (application.states, application.queue_name) == (["Rejected"], "")
    assert application.rejected_message.endswith("no placement rule matched")
    assert application.finished_time
    events.wait_for_changes(application.id, [(SET, ChangeDetail.APPLICATION_REJECTED, "", 0)])
    assert events.list_events(application.id)[-1].message == application.rejected_message
