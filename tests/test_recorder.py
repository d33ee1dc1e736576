"""The recorder's reads of the core's event ring."""

import json
import threading
from unittest.mock import MagicMock
from urllib.parse import parse_qs, urlsplit

from pytest_yunikorn.observe.recorder import Recorder
from pytest_yunikorn.record.events import CoreEventGap
from pytest_yunikorn.record.model import RECORD_FORMAT, Record
from pytest_yunikorn.record.objects import Metadata, Pod

RING_CAPACITY = 20_000


class EventRing:
    """Serves /ws/v1/events/batch."""

    def __init__(self):
        self.event_count = 0
        self.request_count = 0

    def fetch(self, path):
        self.request_count += 1
        query = parse_qs(urlsplit(path).query)
        start, count = int(query["start"][0]), int(query["count"][0])
        lowest_id = max(0, self.event_count - RING_CAPACITY)
        records = [{}] * min(count, self.event_count - start) if start >= lowest_id else None
        return json.dumps({"LowestID": lowest_id, "HighestID": max(0, self.event_count - 1), "EventRecords": records})


def test_busy_run_reads_the_ring_before_it_overflows():
    ring = EventRing()
    backend = MagicMock(rest=ring)
    backend.scheduler.lock = threading.RLock()
    backend.scheduler.service.read_log.return_value = ""
    informers = MagicMock()
    recorder = Recorder(backend, informers, Record(RECORD_FORMAT))
    recorder.start()
    for _ in range(RING_CAPACITY):
        ring.event_count += 2
        informers.pods.listener(0, Pod(Metadata()), False)
        recorder.prevent_core_event_overflow()
    history = recorder.build_record().history
    assert len(history.core_events) == 2 * RING_CAPACITY
    assert not history.find_events(CoreEventGap)
    assert ring.request_count < 10
