"""Local caches of the cluster's pods, nodes and config maps, kept current by watches."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Self, TypeVar

import msgspec
import urllib3

from pytest_yunikorn.cluster.api import ApiError, KubeApi, get_error_message, iterate_lines
from pytest_yunikorn.observe.error_log import HarnessErrorLog
from pytest_yunikorn.record.objects import ConfigMap, Node, Pod

Resource = TypeVar("Resource", Pod, Node, ConfigMap)
# Seconds after which the server ends a watch. The next one resumes from the last resource version.
WATCH_TIMEOUT = 300
# Seconds without a connection after which a watch fails, which makes the run inconclusive.
RECONNECT_TIMEOUT = 10.0
RECONNECT_INTERVAL = 0.1


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[Resource]):
    """The objects of the collection at `path`, in `items` by namespace and name, as of the resource `version`."""

    def __init__(self, informers: "ClusterInformers", path: str, resource_type: type[Resource]) -> None:
        # Receives the time of each event, the object, and whether it was deleted.
        self.listener: Callable[[float, Resource, bool], None] | None = None
        self.items: dict[tuple[str, str], Resource] = {}
        self.version = 0
        self.is_reconnecting = False
        self._informers = informers
        self._path = path
        self._resource_type: type[Resource] = resource_type
        self._response: urllib3.BaseHTTPResponse | None = None
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)

    def start(self) -> None:
        """List the collection, then watch it on a thread."""
        resources, version = self._informers.api.list(self._path, self._resource_type)
        with self._informers.changed:
            self.items = {(resource.metadata.namespace, resource.name): resource for resource in resources}
            self.version = int(version)
        self._thread.start()

    def stop(self) -> None:
        """End the watch and wait for its thread."""
        self._stop_requested.set()
        while self._thread.is_alive():
            if self._response:
                with suppress(ValueError, RuntimeError, OSError):  # The response is already closed.
                    self._response.shutdown()
            self._thread.join(0.05)

    def _run(self) -> None:
        with self._informers.harness_errors.capture(f"the watch on {self._path}"):
            while response := self._connect():
                self._response = response
                self._set_reconnecting(False)
                earliest_reconnect_time = time.monotonic() + RECONNECT_INTERVAL
                # A broken connection loses no event, since the next one starts at the last version received.
                with response, suppress(urllib3.exceptions.HTTPError):
                    self._read_events(response)
                self._set_reconnecting(True)
                self._stop_requested.wait(earliest_reconnect_time - time.monotonic())
        self._set_reconnecting(False)

    def _set_reconnecting(self, is_reconnecting: bool) -> None:
        with self._informers.changed:
            self.is_reconnecting = is_reconnecting
            self._informers.changed.notify_all()

    def _connect(self) -> urllib3.BaseHTTPResponse | None:
        """Open the watch, retrying transient failures for RECONNECT_TIMEOUT. Return None once it is stopped."""
        deadline = time.monotonic() + RECONNECT_TIMEOUT
        while not self._stop_requested.is_set():
            try:
                return self._open_watch()
            except ApiError as error:
                is_transient = error.status in (0, 429) or error.status >= 500
                if not is_transient or time.monotonic() > deadline:
                    raise
            self._set_reconnecting(True)
            self._stop_requested.wait(RECONNECT_INTERVAL)
        return None

    def _open_watch(self) -> urllib3.BaseHTTPResponse:
        params = {
            "watch": 1,
            "allowWatchBookmarks": 1,
            "resourceVersion": self.version,
            "timeoutSeconds": WATCH_TIMEOUT,
        }
        response = self._informers.api.open("GET", self._path, params=params, timeout=WATCH_TIMEOUT + 30, stream=True)
        if response.status != 200:
            raise ApiError(f"watch {self._path}", response.status, get_error_message(response))
        return response

    def _read_events(self, response: urllib3.BaseHTTPResponse) -> None:
        event_decoder = msgspec.json.Decoder(_WatchEvent)
        resource_decoder = msgspec.json.Decoder(self._resource_type)
        for line in iterate_lines(response):
            event = event_decoder.decode(line)
            if event.type == "ERROR":
                # Usually 410, an expired version. Events are missing from the history, so the run is inconclusive.
                status = msgspec.json.decode(event.object)
                raise ApiError(f"watch {self._path}", status["code"], f"it has a gap: {status['message']}")
            if event.type == "BOOKMARK":
                self.version = int(msgspec.json.decode(event.object)["metadata"]["resourceVersion"])
            else:
                self._apply_event(resource_decoder.decode(event.object), deleted=event.type == "DELETED")

    def _apply_event(self, resource: Resource, *, deleted: bool) -> None:
        key = (resource.metadata.namespace, resource.name)
        with self._informers.changed:
            self.version = int(resource.metadata.resource_version)
            if deleted:
                self.items.pop(key, None)
            else:
                self.items[key] = resource
            if self.listener:
                self.listener(time.time(), resource, deleted)
            self._informers.changed.notify_all()


class ClusterInformers:
    """The informers of one cluster, which run inside the `with` block. `changed` guards and signals their state."""

    def __init__(self, api: KubeApi, scheduler_namespace: str) -> None:
        self.api = api
        self.harness_errors = HarnessErrorLog()
        self.changed = threading.Condition()
        self.pods = Informer(self, "/api/v1/pods", Pod)
        self.nodes = Informer(self, "/api/v1/nodes", Node)
        self.config_maps = Informer(self, f"/api/v1/namespaces/{scheduler_namespace}/configmaps", ConfigMap)

    def __enter__(self) -> Self:
        self.pods.start()
        self.nodes.start()
        self.config_maps.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.pods.stop()
        self.nodes.stop()
        self.config_maps.stop()

    def pause(self, seconds: float) -> None:
        """Sleep for `seconds` or until the next event, whichever is first."""
        with self.changed:
            self.changed.wait(seconds)

    def get_pod(self, namespace: str, name: str) -> Pod | None:
        """Return the cached pod, or None if it does not exist."""
        with self.changed:
            self._wait_until_connected()
            return self.pods.items.get((namespace, name))

    def list_pods(self) -> list[Pod]:
        """Return the cached pods."""
        with self.changed:
            self._wait_until_connected()
            return list(self.pods.items.values())

    def list_nodes(self) -> list[Node]:
        """Return the cached nodes."""
        with self.changed:
            self._wait_until_connected()
            return list(self.nodes.items.values())

    def _wait_until_connected(self) -> None:
        """Block during a reconnection, since the oracles would report a stale cache as the scheduler's error."""

        def is_resolved() -> bool:
            is_connected = not self.pods.is_reconnecting and not self.nodes.is_reconnecting
            return is_connected or bool(self.harness_errors.get_messages())

        if not self.changed.wait_for(is_resolved, RECONNECT_TIMEOUT):
            self.harness_errors.add(f"the watches could not reconnect to the API server in {RECONNECT_TIMEOUT:g} s")
