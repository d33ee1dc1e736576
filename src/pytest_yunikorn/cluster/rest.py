"""A client of YuniKorn's REST API, which distinguishes a failed scheduler from a failed route to it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec
import urllib3

from pytest_yunikorn.cluster.api import ApiError, ApiTimeout, KubeApi, get_error_message
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.retries import GATEWAY_STATUSES, send_with_retries
from pytest_yunikorn.errors import ClusterError, HarnessError
from pytest_yunikorn.record.dump import Config, Queue
from pytest_yunikorn.record.scheduler_text import has_blocked_request
from pytest_yunikorn.record.trackers import GroupTracker, Trackers, UserTracker

# Seconds. Responses normally take milliseconds, so this timeout indicates a hung scheduler.
RESPONSE_TIMEOUT = 10
# A state dump that is slow, and waits for no lock, gets this multiple of the timeout.
SLOW_DUMP_TIMEOUT_FACTOR = 5
# Seconds for the kubelet to report that a container has exited. It polls the runtime once a second.
POD_STATUS_TIMEOUT = 3.0
ROUTE_PROBE_TIMEOUT = 3.0
POD_ROUTE_HINT = (
    "The pod proxy needs the permission pods/proxy and a route from the control plane to the pod's port 9080. A port "
    "forward needs the permission pods/portforward. To use neither, give --yunikorn-url (for check: --url)."
)


class SchedulerDown(HarnessError):
    """The scheduler has exited or is hung."""


class SchedulerTimeout(SchedulerDown):
    """The scheduler received a request and did not respond within the timeout."""


class SchedulerUnreachable(ClusterError):
    """A proxy, gateway or port forward to the scheduler failed. This is no evidence about the scheduler."""


class RestError(HarnessError):
    """The scheduler responded with a `status` other than 200."""

    def __init__(self, path: str, status: int, message: str) -> None:
        super().__init__(f"YuniKorn answered {path} with {status}: {message.strip()[:300]}")
        self.status = status


# Takes the method, path, body, timeout and Accept header.
Send = Callable[[str, str, bytes | None, float, str], urllib3.BaseHTTPResponse]
# Returns how the scheduler's pod terminated, or "" while it runs.
GetExitState = Callable[[], str]


def build_http_sender(get_url: Callable[[], str], *, compress: bool = True) -> Send:
    """Return a function that sends requests to the URL that `get_url` returns at that time."""
    pool = urllib3.PoolManager(retries=False, maxsize=4)
    encoding = "gzip" if compress else "identity"

    def send(method: str, path: str, body: bytes | None, timeout: float, accept: str) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": accept, "Accept-Encoding": encoding}
        # The only POST, validate-conf, changes nothing.
        return send_with_retries(
            lambda: pool.request(method, get_url().rstrip("/") + path, body=body, headers=headers, timeout=timeout),
            idempotent=True,
        )

    return send


class SchedulerRest:
    """The REST API of one scheduler. Create it with `at` or `through`."""

    def __init__(
        self, address: str, send: Send, get_exit_state: GetExitState | None = None, *, uses_api_server: bool = False
    ) -> None:
        self.address = address
        self.timeout: float = RESPONSE_TIMEOUT
        # `SchedulerProcess` holds this lock during a restart.
        self.lock = threading.RLock()
        self._send = send
        self._get_exit_state = get_exit_state
        self._uses_api_server = uses_api_server
        self._has_responded = False

    @classmethod
    def at(cls, url: str, get_exit_state: GetExitState | None = None, *, compress: bool = True) -> "SchedulerRest":
        """Return a client for `url`. Pass `get_exit_state` if the route to `url` can fail while the scheduler runs."""
        return cls(url, build_http_sender(lambda: url, compress=compress), get_exit_state)

    @classmethod
    def through(
        cls, api: KubeApi, get_proxy_path: Callable[[], str], get_exit_state: GetExitState | None = None
    ) -> "SchedulerRest":
        """Return a client that uses the API server's pod proxy."""

        def send(method: str, path: str, body: bytes | None, timeout: float, accept: str) -> urllib3.BaseHTTPResponse:
            headers = {"Accept": accept, "Accept-Encoding": "gzip"}
            return api.open(method, get_proxy_path() + path, body, headers=headers, timeout=timeout, idempotent=True)

        return cls(api.configuration.host + get_proxy_path(), send, get_exit_state, uses_api_server=True)

    def fetch(
        self, path: str, body: bytes | None = None, accept: str = "application/json", timeout: float | None = None
    ) -> bytes:
        """GET `path`, or POST `body` to it, and return the response body."""
        method = "GET" if body is None else "POST"
        with self.lock:
            try:
                response = self._send(method, path, body, timeout or self.timeout, accept)
            except (urllib3.exceptions.ReadTimeoutError, ApiTimeout) as error:
                raise self._classify_timeout(path, str(error)) from None
            except (urllib3.exceptions.HTTPError, ApiError) as error:
                if self._is_direct():
                    raise SchedulerDown(f"no response to {path}: {error}") from None
                raise self._classify_route_failure(path, str(error)) from None
            if _is_from_intermediary(response):
                raise self._classify_route_failure(path, f"{response.status} {get_error_message(response)[:300]}")
        self._has_responded = True
        if 300 <= response.status < 400:
            hint = f"a redirect. {self.address} must be the REST port, 9080, not the web UI's, 9889, or a login page."
            raise RestError(path, response.status, hint)
        if response.status != 200:
            raise RestError(path, response.status, response.data.decode(errors="replace"))
        return response.data

    def get(self, *segments: str) -> Any:
        """Return the JSON at /ws/v1/ followed by `segments`, each of which is URL-encoded."""
        return msgspec.json.decode(self.fetch("/ws/v1/" + "/".join(quote(segment, safe="") for segment in segments)))

    def debug(self, name: str, timeout: float | None = None) -> bytes:
        """Return the body of `fullstatedump` or `stack`, which moved from /ws/v1/ to /debug/ in 1.7."""
        try:
            return self.fetch(f"/debug/{name}", timeout=timeout)
        except RestError as error:
            if error.status != 404:
                raise
            return self.fetch(f"/ws/v1/{name}", timeout=timeout)

    def fetch_state_dump(self) -> bytes:
        """Return the body of `fullstatedump`. A scheduler that is only slow, as on a loaded machine, is not down."""
        try:
            return self.debug("fullstatedump")
        except SchedulerTimeout:
            if not self.probe_route() or has_blocked_request(self.debug("stack").decode()):
                raise
        return self.debug("fullstatedump", SLOW_DUMP_TIMEOUT_FACTOR * self.timeout)

    def config(self) -> Config:
        """Return the active configuration."""
        return msgspec.json.decode(self.fetch("/ws/v1/config"), type=Config)

    def get_root_queue(self) -> Queue:
        """Return the queue tree of the default partition."""
        return msgspec.json.decode(self.fetch("/ws/v1/partition/default/queues"), type=Queue)

    def fetch_trackers(self) -> Trackers:
        """Return the usage trackers of all users and groups."""
        users = msgspec.json.decode(self.fetch("/ws/v1/partition/default/usage/users"), type=list[UserTracker] | None)
        groups = msgspec.json.decode(
            self.fetch("/ws/v1/partition/default/usage/groups"), type=list[GroupTracker] | None
        )
        return Trackers(users or [], groups or [])

    def find_validation_error(self, queues_yaml: str) -> str:
        """Return the reason for which the core would reject `queues_yaml`, or ""."""
        result = msgspec.json.decode(self.fetch("/ws/v1/validate-conf", queues_yaml.encode()))
        return "" if result["allowed"] else str(result["reason"])

    def probe_route(self) -> bool:
        """Return whether a request reaches the scheduler, even a deadlocked one."""
        with suppress(urllib3.exceptions.HTTPError, ApiError):
            # The scheduler returns this 404 without taking a lock.
            response = self._send("GET", "/ws/v1/route-probe", None, ROUTE_PROBE_TIMEOUT, "application/json")
            if not _is_from_intermediary(response):
                self._has_responded = True
                return True
        return False

    def _is_direct(self) -> bool:
        return not self._uses_api_server and self._get_exit_state is None

    def _classify_timeout(self, path: str, cause: str) -> HarnessError:
        """A timeout means a hung scheduler only if the route is known to work: a firewall also causes one."""
        if self._is_direct():
            return SchedulerTimeout(f"no response to {path}: {cause}")
        if self._get_exit_state:
            self._get_exit_state()  # Raises ApiError if it is the API server or the network that hangs.
        if self._has_responded or self.probe_route():
            return SchedulerTimeout(f"no response to {path}: {cause}")
        return self._build_unreachable_error(path, cause)

    def _classify_route_failure(self, path: str, cause: str) -> HarnessError:
        """An intermediary reports an exited scheduler and its own failure alike, so the pod's status decides."""
        if self._get_exit_state:
            with suppress(ClusterError):
                state = wait_until("the scheduler's exit status", self._get_exit_state, POD_STATUS_TIMEOUT)
                return SchedulerDown(f"no response to {path}: the scheduler {state}")
        return self._build_unreachable_error(path, cause)

    def _build_unreachable_error(self, path: str, cause: str) -> SchedulerUnreachable:
        message = f"The request for {path} did not reach the scheduler at {self.address}: {cause}"
        if self._uses_api_server:
            message += f"\n{POD_ROUTE_HINT}"
        return SchedulerUnreachable(message)


def _is_from_intermediary(response: urllib3.BaseHTTPResponse) -> bool:
    """The scheduler sends neither gateway errors nor the Status objects of Kubernetes."""
    if response.status == 200:
        return False
    if response.status in GATEWAY_STATUSES:
        return True
    with suppress(msgspec.DecodeError):
        return bool(msgspec.json.decode(response.data, type=dict).get("kind") == "Status")
    return False
