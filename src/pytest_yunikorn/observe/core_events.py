"""Reads the core's event ring through the REST API."""

import msgspec
from msgspec import field

from pytest_yunikorn.cluster.rest import RestError, SchedulerRest
from pytest_yunikorn.record.core_events import CoreEvent
from pytest_yunikorn.record.events import CoreEventGap
from pytest_yunikorn.record.objects import Data

# The core's default limit for one reply.
BATCH_SIZE = 10_000
RESPONSE_SIZE_KEY = "event.RESTResponseSize"


class _Quantity(Data):
    value: int = 0


class _Resource(Data):
    resources: dict[str, _Quantity] = field(default_factory=dict)


class _EventRecord(Data):
    type: int = 0
    event_change_type: int = 0
    event_change_detail: int = 0
    timestamp_nano: int = 0
    object_id: str = field(default="", name="objectID")
    reference_id: str = field(default="", name="referenceID")
    message: str = ""
    resource: _Resource | None = None


class _Batch(Data, rename="pascal"):
    lowest_id: int = field(default=0, name="LowestID")
    highest_id: int = field(default=0, name="HighestID")
    # None if the requested start is outside the ring.
    event_records: list[_EventRecord] | None = None


class CoreEventReader:
    """Reads each event of one scheduler process once, in order. In a test: `CoreEventReader(cluster.rest)`."""

    def __init__(self, rest: SchedulerRest, epoch: int = 0) -> None:
        self.epoch = epoch
        self._rest = rest
        self._next_sequence = 0
        self._is_disabled = False

    def skip_existing_events(self) -> None:
        """Make the next read start after the events that the ring holds now."""
        batch = self._fetch_batch(count=1)
        if batch and (batch.highest_id or batch.event_records):
            self._next_sequence = batch.highest_id + 1

    def read_new_events(self) -> list[CoreEvent | CoreEventGap]:
        """Return the events since the last read, with a gap in place of those that are lost."""
        entries: list[CoreEvent | CoreEventGap] = []
        while not self._is_disabled:
            batch = self._fetch_batch(BATCH_SIZE)
            if batch is None:
                self._is_disabled = True
                entries.append(CoreEventGap("disabled", self.epoch))
            elif batch.lowest_id > self._next_sequence:
                entries.append(CoreEventGap("overflow", self.epoch, self._next_sequence, batch.lowest_id - 1))
                self._next_sequence = batch.lowest_id
            else:
                for event_record in self._get_consecutive_records(batch):
                    entries.append(self._convert_event(event_record))
                    self._next_sequence += 1
                if not batch.event_records or self._next_sequence > batch.highest_id:
                    break
        return entries

    def _get_consecutive_records(self, batch: _Batch) -> list[_EventRecord]:
        """Up to 1.9.0, a full ring may append its newest events to a batch at its size limit: YUNIKORN-3641."""
        records = batch.event_records or []
        if not records or self._next_sequence + len(records) > batch.highest_id:
            return records
        settings = self._rest.get("config").get("Extra") or {}
        response_size = settings.get(RESPONSE_SIZE_KEY, "")
        if response_size.isdecimal() and int(response_size) > 0:
            return records[: min(int(response_size), BATCH_SIZE)]
        return records[:BATCH_SIZE]

    def _fetch_batch(self, count: int) -> _Batch | None:
        try:
            body = self._rest.fetch(f"/ws/v1/events/batch?start={self._next_sequence}&count={count}")
        except RestError as error:
            if error.status == 500:  # The reply while event.trackingEnabled is false.
                return None
            raise
        return msgspec.json.decode(body, type=_Batch)

    def _convert_event(self, source: _EventRecord) -> CoreEvent:
        resource = None
        if source.resource and source.resource.resources:
            resource = {name: quantity.value for name, quantity in source.resource.resources.items()}
        return CoreEvent(
            at=source.timestamp_nano / 1e9,
            epoch=self.epoch,
            sequence=self._next_sequence,
            object_type=source.type,
            change_type=source.event_change_type,
            detail=source.event_change_detail,
            object_id=source.object_id,
            reference_id=source.reference_id,
            message=source.message,
            resource=resource,
        )
