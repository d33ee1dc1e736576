"""Reads of the scheduler's state that are cheap enough to poll."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import quote

import msgspec

from pytest_yunikorn.cluster.rest import RestError
from pytest_yunikorn.observe.recorder import Recorder
from pytest_yunikorn.record.dump import Application, CoreNode, Dump, Queue

T = TypeVar("T")

PARTITION_PATH = "/ws/v1/partition/default"
# On a shared scheduler, a bulk read is followed by a pause of at least this many seconds,
MIN_BULK_READ_INTERVAL = 0.5
# and of at least this multiple of its duration.
BULK_READ_BACKOFF_FACTOR = 4
MAX_SINGLE_NODE_READS = 20


class SchedulerReader:
    """Reads one object where the REST API allows it, and rate-limits bulk reads if `is_shared`.

    The core serializes full dumps, and holds the lock of the shim's cache during each.
    """

    def __init__(self, recorder: Recorder, *, is_shared: bool) -> None:
        self._recorder = recorder
        self._is_shared = is_shared
        self._next_bulk_read_time = 0.0

    def fetch_dump(self) -> Dump:
        """Return a new full state dump."""
        with self._limit_rate():
            return self._recorder.fetch_dump()

    def fetch_node(self, name: str) -> CoreNode | None:
        """Return the core's node `name`, or None if it has none."""
        return self._fetch(f"node/{quote(name, safe='')}", CoreNode)

    def fetch_nodes(self, names: Collection[str]) -> list[CoreNode]:
        """Return those of the nodes `names` that the core has."""
        if len(names) <= MAX_SINGLE_NODE_READS:
            return [node for name in names if (node := self.fetch_node(name))]
        with self._limit_rate():
            nodes = self._fetch("nodes", list[CoreNode]) or []
        return [node for node in nodes if node.name in names]

    def fetch_queue(self, path: str) -> Queue | None:
        """Return the queue at `path` with its descendants, or None if the core has none."""
        # The core unescapes this segment a second time, so that a name can contain a slash.
        segment = quote(quote(path, safe=""), safe="")
        return self._fetch(f"queue/{segment}?subtree", Queue)

    def fetch_active_application(self, app_id: str) -> Application | None:
        """Return the application `app_id`, unless it is unknown, completed, failed or rejected."""
        if "/" in app_id:  # The REST API cannot route such an id.
            return next((app for app in self.fetch_applications("active") if app.id == app_id), None)
        return self._fetch(f"application/{quote(app_id, safe='')}", Application)

    def fetch_application(self, app_id: str) -> Application | None:
        """Return the active application `app_id`, or else the newest terminated one with that id."""
        if active := self.fetch_active_application(app_id):
            return active
        terminated = [app for app in self.fetch_applications("completed", "rejected") if app.id == app_id]
        return max(terminated, key=lambda app: app.submission_time, default=None)

    def fetch_applications(self, *categories: str) -> list[Application]:
        """Return all applications in `categories`: "active", "completed" (which includes failed) or "rejected"."""
        applications = []
        with self._limit_rate():
            for category in categories:
                applications += self._fetch(f"applications/{category}", list[Application]) or []
        return applications

    def _fetch(self, path: str, result_type: type[T]) -> T | None:
        try:
            body = self._recorder.backend.rest.fetch(f"{PARTITION_PATH}/{path}")
        except RestError as error:
            if error.status != 404:
                raise
            return None
        result: T | None = msgspec.json.decode(body, type=result_type | None)
        return result

    @contextmanager
    def _limit_rate(self) -> Iterator[None]:
        """Delay the read instead of caching its result, so that a test never sees state older than its last action."""
        if self._is_shared:
            time.sleep(max(0, self._next_bulk_read_time - time.monotonic()))
        start_time = time.monotonic()
        yield
        end_time = time.monotonic()
        pause = max(MIN_BULK_READ_INTERVAL, BULK_READ_BACKOFF_FACTOR * (end_time - start_time))
        self._next_bulk_read_time = end_time + pause
