"""Each timer on both sides of its deadline, and the settings that switch preemption on and off."""

import time

import pytest

from e2e.key_marks import by_reload, on_object
from e2e.quota_preemption_helpers import build_delay_properties, enable_quota_preemption
from e2e.well_known_keys import GANG_PARAMETERS
from pytest_yunikorn import ChangeDetail, CoreEvent, CoreEventReader, TaskGroup

pytestmark = pytest.mark.embedded_core
RELEASE_DETAILS = (ChangeDetail.ALLOCATION_PREEMPTED, ChangeDetail.ALLOCATION_TIMED_OUT)
NO_DELAY = {"preemption.delay": "1ms"}
# The seconds within which the core acts on an expired timer. It is less than each delay, so that twice one fails.
MAX_LATENESS = 1.8
PARTLY_PLACEABLE_GROUPS = [TaskGroup("placed", members=1), TaskGroup("blocked", members=1, blocked=True)]


def wait_for_release_time(cluster, pod):
    """Return the time, by the core's clock, at which it released `pod` as preempted or timed out."""
    reader = CoreEventReader(cluster.rest)

    def find_release_time():
        events = [event for event in reader.read_new_events() if isinstance(event, CoreEvent)]
        releases = [event for event in events if event.detail in RELEASE_DETAILS and event.reference_id == pod.uid]
        return releases[0].at if releases else None

    return cluster.wait(f"the release of {pod.name}", find_release_time, pod.explain)


def get_state_time(application, state):
    return next(change.time for change in application.state_log if change.application_state == state) / 1e9


def assert_does_not_preempt(cluster, preemptor, victim):
    """Assert that `victim` outlives several scheduling cycles in which `preemptor` is pending."""
    preemptor.wait_asking()
    cluster.hold("the victim to keep running", lambda: victim.phase == "Running", 0.4)


@pytest.mark.parametrize("source", ["leaf", "parent", "reload"])
@by_reload("preemption.delay")
def test_preemption_starts_at_the_preemptors_delay(cluster, source):
    cluster.nodes(1, slots=1, simulated=True)
    delay = {"preemption.delay": "2s"}
    leaf_properties = {"leaf": delay, "parent": {"preemption.delay": None}, "reload": {"preemption.delay": "1h"}}[
        source
    ]
    victim_queue, _, queue = cluster.queues(
        {
            "a": {"properties": NO_DELAY},
            "p": {"guaranteed": 1, "properties": delay if source == "parent" else {}},
            "p.b": {"guaranteed": 1, "properties": leaf_properties},
        }
    )
    victim = victim_queue.submit().wait_running()
    preemptor = queue.submit().wait_asking()
    if source == "reload":
        queue.update(properties=delay)
    assert 2 <= wait_for_release_time(cluster, victim) - preemptor.state.created < 2 + MAX_LATENESS
    preemptor.wait_bound()


@pytest.mark.parametrize("delay", ["0s", "1"], ids=["zero", "no-unit"])
def test_invalid_preemption_delay_means_the_default(cluster, delay):
    cluster.nodes(1, slots=1, simulated=True)
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 1, "properties": {"preemption.delay": delay}}})
    victim = victim_queue.submit().wait_running()
    assert_does_not_preempt(cluster, queue.submit(), victim)
    assert queue.state().preemption_delay in ("30s", None)  # 1.6 does not report it.


def test_fence_keeps_preemptors_in_but_not_out(cluster):
    first_node, second_node = cluster.nodes(2, slots=1, simulated=True)
    preemptor_options = {"guaranteed": 1, "properties": NO_DELAY}
    _, inner_victim_queue, inner_queue, outer_victim_queue, outer_queue = cluster.queues(
        {
            "fenced": {"properties": {"preemption.policy": "fence"}},
            "fenced.a": {},
            "fenced.b": preemptor_options,
            "a": {},
            "b": preemptor_options,
        }
    )
    outer_victim = outer_victim_queue.submit(node=first_node).wait_running()
    inner_victim = inner_victim_queue.submit(node=second_node).wait_running()
    assert_does_not_preempt(cluster, inner_queue.submit(node=first_node), outer_victim)
    outer_queue.submit(node=second_node).wait_bound()
    assert inner_victim.phase == "Gone"


@pytest.mark.parametrize("protected_path", ["p", "p.a"], ids=["inherited", "leaf"])
@by_reload("preemption.policy")
def test_disabled_policy_protects_a_queue_until_a_reload_removes_it(cluster, protected_path):
    if protected_path == "p":
        cluster.require(yunikorn="1.9.0")  # Earlier releases do not apply a parent's new properties to its children.
    cluster.nodes(1, slots=1, simulated=True)
    tree = {"p": {}, "p.a": {}, "b": {"guaranteed": 1, "properties": NO_DELAY}}
    tree[protected_path] = {"properties": {"preemption.policy": "disabled"}}
    _, victim_queue, queue = cluster.queues(tree)
    victim = victim_queue.submit().wait_running()
    first_preemptor = queue.submit()
    assert_does_not_preempt(cluster, first_preemptor, victim)
    first_preemptor.delete()  # It would try again only after 15 s.
    cluster.queue(protected_path, properties={"preemption.policy": "default"})
    queue.submit().wait_bound()
    assert victim.phase == "Gone"


@pytest.mark.exclusive
@by_reload("partitions.preemption.enabled")
def test_partition_switches_preemption_off_and_on(cluster):
    cluster.nodes(1, slots=1, simulated=True)
    cluster.configure(preemption={"enabled": False})
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 1, "properties": NO_DELAY}})
    victim = victim_queue.submit().wait_running()
    preemptor = queue.submit()
    assert_does_not_preempt(cluster, preemptor, victim)
    cluster.configure(preemption={"enabled": True})
    preemptor.wait_bound()
    assert victim.phase == "Gone"


def test_pod_whose_class_never_preempts_waits(cluster):
    cluster.nodes(1, slots=1, simulated=True)
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 1, "properties": NO_DELAY}})
    victim = victim_queue.submit().wait_running()
    preemptor = queue.submit(priority_class=cluster.priority_class(10, preempts=False))
    assert_does_not_preempt(cluster, preemptor, victim)


@pytest.mark.exclusive
@by_reload("partitions.preemption.quotapreemptionenabled", "quota.preemption.delay")
def test_quota_preemption_timer_is_shortened_and_then_starts_again(cluster):
    cluster.require(yunikorn="1.9.0")  # 1.8 checks the timer only while a pod is pending: YUNIKORN-3249.
    enable_quota_preemption(cluster)
    cluster.nodes(1, simulated=True)
    queue = cluster.queue(max=3, properties=build_delay_properties(3600))
    pods = queue.submit_app(pods=3).wait_running()

    def wait_for_running_count(count, start_time):
        cluster.wait_equal("the number of running pods", lambda: len(pods.in_phase("Running")), count)
        # The core checks these timers once a second.
        assert 2 <= time.monotonic() - start_time < 2 + 1 + MAX_LATENESS

    start_time = time.monotonic()
    queue.update(max=2)
    queue.update(properties=build_delay_properties(2))
    wait_for_running_count(2, start_time)
    cluster.wait_equal("the queue's usage", lambda: queue.state().allocated_resource["vcore"], 200)
    start_time = time.monotonic()
    queue.update(max=1)
    wait_for_running_count(1, start_time)


@pytest.mark.parametrize(
    ("parameters", "state"),
    [
        pytest.param("gangSchedulingStyle=Hard malformed placeholderTimeoutInSeconds=2", "Failing", id="hard"),
        pytest.param("placeholderTimeoutInSeconds=2 gangSchedulingStyle=Unknown", "Resuming", id="unknown-style"),
    ],
)
@on_object("annotation yunikorn.apache.org/schedulingPolicyParameters")
@on_object("schedulingPolicyParameters: placeholderTimeoutInSeconds", "schedulingPolicyParameters: gangSchedulingStyle")
def test_partly_placed_gang_times_out_at_its_timeout(cluster, queue, parameters, state):
    cluster.nodes(1, simulated=True)
    annotations = queue.build_gang_annotations(PARTLY_PLACEABLE_GROUPS) | {GANG_PARAMETERS: parameters}
    originator = queue.submit(annotations=annotations)
    originator.wait_phase("Failed" if state == "Failing" else "Running")
    assert 2 <= get_state_time(originator.application(), state) - originator.state.created < 2 + MAX_LATENESS


def test_placeholder_timer_starts_at_the_first_allocation(cluster, queue):
    cluster.next_second()  # The core subtracts the originator's age, in whole seconds, from the timeout.
    gang = queue.submit_gang(task_groups=PARTLY_PLACEABLE_GROUPS, timeout=1, with_members=False)
    gang.wait_placeholders(pending=2)
    gang.wait_state("Accepted")
    cluster.hold("the gang to wait for a node", lambda: gang.application().states == ["Accepted"], 1.2)
    cluster.nodes(1, simulated=True)
    application = gang.wait_state("Failed")
    assert application.states == ["Accepted", "Failing", "Failed"]
    assert get_state_time(application, "Failing") - gang.originator.state.created > 1.2


def test_spare_placeholder_of_a_running_gang_is_released_at_the_timeout(cluster, queue):
    cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(members=2, timeout=3, with_members=False)
    (member,) = gang.submit_members(count=1).wait_running()
    (spare_placeholder,) = gang.wait_placeholders(running=1)
    assert 3 <= wait_for_release_time(cluster, spare_placeholder) - gang.originator.state.created < 3 + MAX_LATENESS
    assert gang.placeholder_counts() == {"w": (2, 1, 1)}
    assert (member.phase, gang.application().state) == ("Running", "Running")


def test_zero_or_invalid_placeholder_timeout_means_the_default(cluster, queue):
    cluster.nodes(1, simulated=True)
    annotations = queue.build_gang_annotations(PARTLY_PLACEABLE_GROUPS)
    originators = [
        queue.submit(annotations=annotations | {GANG_PARAMETERS: f"placeholderTimeoutInSeconds={value}"})
        for value in ("0", "-1", "1s")
    ]
    cluster.wait_equal("the number of placed placeholders", lambda: len([pod for pod in cluster.pods() if pod.node]), 3)
    cluster.hold("the gangs to wait", lambda: all(pod.application().states == ["Accepted"] for pod in originators), 1)


def test_application_backs_off_after_its_unschedulable_asks(cluster):
    cluster.require(yunikorn="1.8.0")
    (node,) = cluster.nodes(1, simulated=True)
    queue = cluster.queue(
        properties={"application.unschedasks.backoff": "1", "application.unschedasks.backoff.delay": "2s"}
    )
    start_time = time.monotonic()
    pods = queue.submit_app(pods=2, selector={"ready": "yes"})
    path = ("partition", "default", "application", pods[-1].wait_asking().state.app_id)
    cluster.wait("a backoff deadline", lambda: cluster.rest.get(*path).get("backoffDeadline"))
    backoff_time = time.monotonic()
    node.label({"ready": "yes"})
    queue.submit().wait_bound()
    pods[0].wait_bound()
    assert start_time + 2 <= time.monotonic() < backoff_time + 2 + MAX_LATENESS
