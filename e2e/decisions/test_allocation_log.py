"""An ask's allocation log names each cause that keeps it pending, and the core retries each at its own rate."""

import pytest

from e2e.decisions.event_helpers import CoreEventLog
from e2e.decisions.preemption_helpers import NO_DELAY, add_nodes_with_spare_quota, build_preemptor_options

pytestmark = pytest.mark.embedded_core

USER_QUOTA = "Not enough user quota"
QUEUE_QUOTA = "Not enough queue quota"
PRECONDITIONS_FAILED = "Preemption preconditions failed"
GUARANTEES_FAILED = "Preemption queue guarantees check failed"
DOES_NOT_HELP = "Preemption does not help"
ATTEMPTS_EXHAUSTED = "Preemption max attempts exhausted"
MAX_ATTEMPTS_PER_CYCLE = 10
LONG_DELAY = {"preemption.delay": "1h"}


def wait_for_log_counts(pod, message):
    """Wait until the core has logged `message` for `pod` in three cycles, and return the count of each message."""

    def fetch_counts():
        return {entry.message: entry.count for entry in pod.ask().allocation_log}

    pod.wait_asking().wait(f"to log {message!r} three times", lambda: fetch_counts().get(message, 0) >= 3)
    return fetch_counts()


def test_log_has_exactly_the_causes_that_block_an_ask(cluster):
    cluster.require(yunikorn="1.8.0")  # Earlier releases fail the check of the guarantees if there is no victim.
    add_nodes_with_spare_quota(cluster, 1, slots=2)
    limited_queue, full_queue, delayed_queue, unguaranteed_queue, guaranteed_queue = cluster.queues(
        {
            "limited": {"limits": [{"users": ["ann"], "maxresources": 1}]},
            "full": {"max": 1, "properties": LONG_DELAY},
            "delayed": {"guaranteed": 200, "properties": LONG_DELAY},
            "unguaranteed": {"properties": NO_DELAY},
            "guaranteed": build_preemptor_options(200),
        }
    )
    # Root has headroom for this size, and no node has the capacity.
    size = 101
    cases = [
        (limited_queue.submit(size=2, user="ann"), [USER_QUOTA]),
        (full_queue.submit(size=2), [QUEUE_QUOTA, DOES_NOT_HELP, PRECONDITIONS_FAILED]),
        (delayed_queue.submit(size=size), [DOES_NOT_HELP, PRECONDITIONS_FAILED]),
        (unguaranteed_queue.submit(size=size), [DOES_NOT_HELP, PRECONDITIONS_FAILED, GUARANTEES_FAILED]),
        (guaranteed_queue.submit(size=size), [DOES_NOT_HELP, PRECONDITIONS_FAILED]),
    ]
    for pod, expected_messages in cases:
        counts = wait_for_log_counts(pod, expected_messages[0])
        assert counts.keys() == set(expected_messages), pod.name
        # The core searches for victims every 15 s, and not in every cycle.
        assert counts.get(GUARANTEES_FAILED, 0) < counts[expected_messages[0]] - 1


@pytest.mark.exclusive
def test_log_does_not_mention_preemption_if_that_is_disabled(cluster):
    cluster.configure(preemption={"enabled": False})
    cluster.nodes(1, simulated=True)
    pod = cluster.queue(max=1).submit(size=2)
    assert wait_for_log_counts(pod, QUEUE_QUOTA).keys() == {QUEUE_QUOTA}


def test_queue_attempts_a_limited_number_of_preemptions_in_one_cycle(cluster):
    cluster.require(yunikorn="1.8.0")
    cluster.nodes(2, slots=1, simulated=True)
    queue = cluster.queue(guaranteed=2, properties=LONG_DELAY)
    pods = queue.submit_app(pods=MAX_ATTEMPTS_PER_CYCLE + 2, size=2)
    for pod in pods:
        pod.wait_asking()
    queue.update(properties=NO_DELAY)

    def count_postponed_asks():
        logs = [ask.allocation_log for ask in pods[0].application().requests]
        return len([entry for log in logs for entry in log if entry.message == ATTEMPTS_EXHAUSTED])

    cluster.wait_equal("the number of postponed asks", count_postponed_asks, 2)
    cluster.hold("no further ask to be postponed", lambda: count_postponed_asks() == 2, 0.2)


def test_failed_predicate_is_counted_for_each_node_that_has_capacity(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # 1.6 has one event for each node.
    events = CoreEventLog(cluster)
    size = {"example.com/widget": 2}
    cluster.nodes(3, size, simulated=True)
    cluster.nodes(1, {"example.com/widget": 1}, simulated=True)
    pod = queue.submit(size=size, selector={"absent": "label"})
    counts = wait_for_log_counts(pod, DOES_NOT_HELP)
    (predicate_message,) = [message for message in counts if "node affinity/selector" in message]
    event = cluster.wait("an event", lambda: events.list_events(pod.uid))[0]
    assert event.message == f"Unschedulable request '{pod.uid}': {predicate_message} (3x); "
    assert (event.reference_id, event.resource) == (pod.state.app_id, size | {"pods": 1})
    assert len(events.list_events(pod.uid)) < counts[DOES_NOT_HELP]  # At most one event in 15 s.
