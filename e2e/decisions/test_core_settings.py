"""The config map's keys that the core reads: `event.*`, `health.*` and `log.*`."""

import itertools
import json
from contextlib import ExitStack

import pytest
import urllib3

from e2e.decisions.admission_helpers import assert_application_is_held
from e2e.decisions.log_helpers import LogReader
from e2e.key_marks import at_startup_and_by_reload, by_reload
from pytest_yunikorn import RestError

LEVELS = ["DEBUG", "INFO", "WARN", "ERROR"]
RING_CAPACITY = 12
BATCH_SIZE_FIELD = "number of messages"


class EventSource:
    """A node whose resizes each make the core emit an event."""

    def __init__(self, cluster):
        (self._node,) = cluster.nodes(1, slots=1, simulated=True)
        self._cluster = cluster
        self._slot_counts = itertools.count(2)

    def emit_events(self, count):
        """Resize the node `count` times, and return once the core has the last size."""
        for slots in itertools.islice(self._slot_counts, count):
            self._node.resize(slots)
        path = ("partition", "default", "node", self._node.name)
        self._cluster.wait_equal(
            "the capacity", lambda: self._cluster.rest.get(*path)["capacity"]["vcore"], slots * 100
        )


def fetch_event_batch(cluster, query=""):
    return json.loads(cluster.rest.fetch(f"/ws/v1/events/batch?{query}"))


def fetch_ring_length(cluster):
    batch = fetch_event_batch(cluster, "count=1")
    return batch["HighestID"] - batch["LowestID"] + 1


def is_tracking_enabled(cluster):
    try:
        fetch_event_batch(cluster, "count=1")
    except RestError as error:
        if error.status != 500:
            raise
        return False
    return True


def set_tracking(cluster, configure, enabled):
    configure({"event.trackingEnabled": json.dumps(enabled)})
    cluster.wait_equal("event tracking", lambda: is_tracking_enabled(cluster), enabled)


def list_last_object_ids(cluster):
    """Return the ids of the object and of the reference of each of the last events."""
    batch = fetch_event_batch(cluster, "count=1")
    start = max(batch["LowestID"], batch["HighestID"] - 100)
    events = fetch_event_batch(cluster, f"start={start}")["EventRecords"] or []
    return [event.get(key, "") for event in events for key in ("objectID", "referenceID")]


def run_workload_with_many_kinds_of_events(cluster):
    """Block and unblock pods by each kind of limit, preempt one, and change a node and queues."""
    identity = {"user": cluster.id, "groups": [cluster.id]}
    (node,) = cluster.nodes(1, simulated=True)
    queue = cluster.queue()
    running = queue.submit(**identity).wait_running()
    group_limit = {"groups": [cluster.id], "maxresources": 8}
    for options in (
        {"max": 1},
        {"max_applications": 1},
        {"limits": [{"users": [cluster.id], "maxresources": 1}, group_limit]},
        {"limits": [{"users": [cluster.id], "maxapplications": 1}, group_limit]},
    ):
        queue.update(**({"max": {}, "max_applications": 0} | options))
        blocked = assert_application_is_held(cluster, queue.submit(**identity))
        running.delete()
        running = blocked.wait_running()
    cluster.nodes(1, simulated=True)  # A DaemonSet's pod preempts only if root has headroom for it.
    node.resize(1)
    daemon_queue = cluster.queue("daemon", guaranteed=1)
    daemon_queue.submit(required_node=node).wait_bound().delete()
    queue.update(limits=[])
    node.delete()
    cluster.settle()


@pytest.mark.embedded_core
@at_startup_and_by_reload("event.ringBufferCapacity")
def test_capacity_bounds_the_ring(cluster, configure):
    configure({"event.ringBufferCapacity": str(RING_CAPACITY)})
    EventSource(cluster).emit_events(RING_CAPACITY + 3)
    cluster.wait_equal("the length of the ring", lambda: fetch_ring_length(cluster), RING_CAPACITY)


@pytest.mark.embedded_core
@at_startup_and_by_reload("event.RESTResponseSize")
def test_response_size_bounds_a_batch(cluster, configure):
    configure({"event.RESTResponseSize": "5"})
    start = fetch_event_batch(cluster)["HighestID"]
    EventSource(cluster).emit_events(7)
    cluster.wait("7 more events", lambda: fetch_event_batch(cluster)["HighestID"] >= start + 7)
    for query, expected_count in ("", 5), ("count=6", 5), ("count=4", 4):
        assert len(fetch_event_batch(cluster, f"start={start}&{query}")["EventRecords"]) == expected_count, query


@pytest.mark.embedded_core
@pytest.mark.exclusive
@by_reload("event.ringBufferCapacity")
def test_count_bounds_a_batch_from_a_full_ring(cluster):
    cluster.configure({"event.ringBufferCapacity": str(RING_CAPACITY)})
    source = EventSource(cluster)
    source.emit_events(RING_CAPACITY)
    cluster.wait_equal("the length of the ring", lambda: fetch_ring_length(cluster), RING_CAPACITY)
    batch_sizes = []
    for _ in range(RING_CAPACITY // 2):  # The result depends on the index at which the ring writes next.
        source.emit_events(1)
        start = fetch_event_batch(cluster)["LowestID"]
        batch_sizes.append(len(fetch_event_batch(cluster, f"start={start}&count=2")["EventRecords"] or []))
    if max(batch_sizes) > 2:
        pytest.xfail("YUNIKORN-3641: the core appends its newest events to a batch from a full ring")
    assert max(batch_sizes) == 2


@pytest.mark.embedded_core
@at_startup_and_by_reload("event.requestCapacity")
def test_request_capacity_bounds_a_batch_for_the_shim(cluster, configure):
    def wait_for_batch_size():
        log = LogReader(cluster)
        source.emit_events(6)

        def list_sizes():
            return [entry.fields[BATCH_SIZE_FIELD] for entry in log.read_entries() if BATCH_SIZE_FIELD in entry.fields]

        return cluster.wait("a batch, which the core sends every 2 s", list_sizes)[0]

    configure({"event.requestCapacity": "2", "log.core.events.level": "DEBUG"})
    source = EventSource(cluster)
    # A reloaded capacity applies from the second batch on.
    assert wait_for_batch_size() == 2 or wait_for_batch_size() == 2


@pytest.mark.embedded_core
@at_startup_and_by_reload("event.ringbufferCapacity")
def test_documented_spelling_of_the_ring_capacity(cluster, configure):
    configure({"event.ringbufferCapacity": str(RING_CAPACITY)})
    source = EventSource(cluster)
    source.emit_events(RING_CAPACITY + 3)
    cluster.wait("the ring to fill", lambda: fetch_ring_length(cluster) >= RING_CAPACITY)
    source.emit_events(3)
    if fetch_ring_length(cluster) != RING_CAPACITY:
        pytest.xfail("the core reads event.ringBufferCapacity, and ignores the documented event.ringbufferCapacity")


@pytest.mark.embedded_core
@at_startup_and_by_reload("event.trackingEnabled")
def test_disabled_tracking_records_no_events(cluster, configure):
    set_tracking(cluster, configure, False)
    run_workload_with_many_kinds_of_events(cluster)
    set_tracking(cluster, cluster.configure, True)
    assert [object_id for object_id in list_last_object_ids(cluster) if cluster.id in object_id] == []


@pytest.mark.embedded_core
@pytest.mark.exclusive
@by_reload("event.trackingEnabled")
def test_tracking_resumes_when_a_reload_enables_it(cluster):
    set_tracking(cluster, cluster.configure, False)
    set_tracking(cluster, cluster.configure, True)
    first_node, *_ = [cluster.nodes(1, simulated=True)[0] for _ in range(3)]
    if first_node.name not in list_last_object_ids(cluster):
        pytest.xfail("the event system restarts without its channel, and drops every event")


@pytest.mark.embedded_core
@at_startup_and_by_reload("event.maxStreams", "event.maxStreamsPerHost")
def test_stream_limits_refuse_a_further_connection_until_one_closes(cluster, configure):
    if cluster.subject.cluster != "local":
        pytest.skip("it needs a direct connection to the REST API")
    url = f"{cluster.rest.address}/ws/v1/events/stream"
    with urllib3.PoolManager(retries=False, timeout=10) as pool, ExitStack() as open_streams:

        def open_stream():
            response = pool.request("GET", url, preload_content=False)
            open_streams.callback(response.close)
            return response.status

        for total_limit, host_limit in (2, 9), (9, 3):
            configure({"event.maxStreams": str(total_limit), "event.maxStreamsPerHost": str(host_limit)})
            # The core notices a closed stream asynchronously, so a connection may need several attempts.
            for _ in range(min(total_limit, host_limit)):
                cluster.wait("a stream to be accepted", lambda: open_stream() == 200, timeout=5)
            assert open_stream() == 503
            open_streams.close()


@pytest.mark.embedded_core
@at_startup_and_by_reload("health.checkInterval")
def test_health_checks_run_at_their_interval_or_not_at_all(cluster, configure):
    def count_checks():
        entries = [entry for entry in log.read_entries() if "health_checker.go" in entry.caller]
        return len([entry for entry in entries if entry.message.endswith("healthy")])

    configure({"health.checkInterval": "50ms", "log.core.scheduler.health.level": "DEBUG"})
    log = LogReader(cluster)
    cluster.wait("three health checks", lambda: count_checks() >= 3, timeout=10)
    configure({"health.checkInterval": "0"})
    log = LogReader(cluster)
    # One check may have been due when the checker stopped.
    cluster.hold("the health checks to have stopped", lambda: count_checks() <= 1, 0.2)


@pytest.mark.embedded_core
def test_health_is_checked_at_startup_and_again_once_the_interval_is_valid(cluster, faults):
    cluster.configure({"health.checkInterval": "-1s"})
    faults.restart_scheduler()
    assert cluster.rest.get("scheduler", "healthcheck")["Healthy"]
    cluster.configure({"health.checkInterval": "often"})
    (node,) = cluster.nodes(1, slots=2, simulated=True)
    cluster.queue().submit(size=2).wait_running()
    node.resize(1)
    cluster.configure({"health.checkInterval": "50ms"})
    cluster.wait("a failed health check", lambda: not cluster.rest.get("scheduler", "healthcheck")["Healthy"])


@at_startup_and_by_reload("log.level", "log.{subsystem}.level")
def test_each_logger_has_the_level_of_its_most_specific_key(cluster, configure):
    configure(
        {
            "log.level": "warn",
            "log.core.scheduler.level": "INFO",
            "log.core.scheduler.queue.level": "2",
            "log.shim.cache.level": "debug",
            "log.shim.cache.task.level": "ERROR",
            "log.shim.fsm.level": "0",
        }
    )
    log = LogReader(cluster)
    cluster.nodes(1, simulated=True)
    cluster.queue().submit().wait_running()
    lowest_levels = {}
    for entry in sorted(log.read_entries(), key=lambda entry: LEVELS.index(entry.level)):
        if entry.level in ("DEBUG", "INFO"):
            lowest_levels.setdefault(entry.logger, entry.level)
    expected = {"core.scheduler.partition": "INFO", "shim.cache.external": "DEBUG", "shim.fsm": "INFO"}
    assert lowest_levels.items() >= expected.items()
    assert [name for name in lowest_levels if not name.startswith(("core.scheduler", "shim.cache", "shim.fsm"))] == []
    assert lowest_levels.keys().isdisjoint(["core.scheduler.queue", "shim.cache.task"])
