"""A proxy between the scheduler and the API server, for the faults that a webhook cannot inject."""

import asyncio
import re
import ssl
import threading
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

import aiohttp
from aiohttp import web
from yarl import URL

from pytest_yunikorn.cluster.local import LocalBackend
from pytest_yunikorn.observe.error_log import HarnessErrorLog

T = TypeVar("T")
Forward = Callable[[], Awaitable[web.StreamResponse]]
# Takes the call, the namespace, the pod's name and a function that forwards the call. Returns the response.
Interceptor = Callable[[str, str, str, Forward], Awaitable[web.StreamResponse]]

POD_CALL_PATTERN = re.compile(
    r"(?P<method>POST|DELETE) /api/v1/namespaces/(?P<namespace>[^/]+)/pods(?:/(?P<name>[^/]+))?(?P<binding>/binding)?"
)
FORWARDED_HEADERS = ("Accept", "Content-Type", "User-Agent", "Retry-After")


def build_error_response(status: int, reason: str, message: str) -> web.Response:
    """Return a Kubernetes `Status` response with the HTTP code `status`."""
    body = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "reason": reason}
    headers = {"Retry-After": "1"} if status == 429 else {}
    return web.json_response(body | {"message": message}, status=status, headers=headers)


class ProxyServer:
    """An HTTP server on its own thread that forwards the scheduler's calls. It runs during its `with` block."""

    def __init__(self, backend: LocalBackend, harness_errors: HarnessErrorLog) -> None:
        self.interceptor: Interceptor | None = None
        # How many watches the scheduler has opened, by resource.
        self.watch_counts: Counter[str] = Counter()
        self._backend = backend
        self._harness_errors = harness_errors
        self._listener = backend.open_webhook_endpoint().listener
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._release_event_by_resource: dict[str, asyncio.Event] = {}
        self._expired_resources: set[str] = set()
        self._watch_tasks: defaultdict[str, set[asyncio.Task[Any]]] = defaultdict(set)

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, name="API proxy", daemon=True).start()
        self._run_on_loop(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self._run_on_loop(self._runner.cleanup())
        self._run_on_loop(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def hold_watch(self, resource: str) -> None:
        """Withhold the events of every watch on `resource` until `release_watch`."""
        self._release_event_by_resource[resource] = asyncio.Event()

    def release_watch(self, resource: str, *, drop: bool, expire: bool) -> None:
        """End `hold_watch`. `drop` closes the open watches, and `expire` rejects the next one with status 410."""

        async def release() -> None:
            if expire:
                self._expired_resources.add(resource)
            if drop:
                for task in self._watch_tasks[resource]:
                    task.cancel()
            self._release_event_by_resource.pop(resource).set()

        self._run_on_loop(release())

    def _run_on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(10)

    async def _start(self) -> None:
        tls = ssl.create_default_context(cafile=self._backend.api.configuration.ssl_ca_cert)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            timeout=aiohttp.ClientTimeout(),
            # client-go sends no token over plain HTTP. Only the cluster's own programs can reach this port.
            headers={"Authorization": f"Bearer {self._backend.scheduler_token}"},
        )
        app = web.Application(client_max_size=2**23)
        app.router.add_route("*", "/{path:.*}", self._handle_request)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()

    async def _handle_request(self, request: web.Request) -> web.StreamResponse:
        # A restart resets the scheduler's connections, which is not a harness error.
        with self._harness_errors.capture("the API proxy"), suppress(ConnectionResetError):
            if request.query.get("watch") == "true":
                return await self._forward_watch(request)
            forward = partial(self._forward_request, request, await request.read())
            match = POD_CALL_PATTERN.fullmatch(f"{request.method} {request.path}")
            if match and self.interceptor:
                return await self.interceptor(_get_call_name(match), match["namespace"], match["name"] or "", forward)
            return await forward()
        return build_error_response(502, "BadGateway", "the proxy failed")

    def _send_request(self, request: web.Request, body: bytes = b"") -> Any:
        url = URL(self._backend.api.configuration.host + request.raw_path, encoded=True)
        return self._session.request(
            request.method, url, data=body or None, headers=_get_forwarded_headers(request.headers)
        )

    async def _forward_request(self, request: web.Request, body: bytes) -> web.StreamResponse:
        async with self._send_request(request, body) as response:
            return web.Response(
                status=response.status, body=await response.read(), headers=_get_forwarded_headers(response.headers)
            )

    async def _forward_watch(self, request: web.Request) -> web.StreamResponse:
        resource = request.path.rpartition("/")[2]
        task = asyncio.current_task()
        assert task
        if resource in self._expired_resources:
            self._expired_resources.remove(resource)
            return build_error_response(410, "Expired", "too old resource version")
        async with self._send_request(request) as response:
            stream = web.StreamResponse(status=response.status, headers=_get_forwarded_headers(response.headers))
            await stream.prepare(request)
            if response.status == 200:
                self.watch_counts[resource] += 1
            self._watch_tasks[resource].add(task)
            try:
                async for chunk in response.content.iter_any():
                    if response.status == 200 and (release_event := self._release_event_by_resource.get(resource)):
                        await release_event.wait()
                    await stream.write(chunk)
            finally:
                self._watch_tasks[resource].discard(task)
            return stream


def _get_call_name(match: re.Match[str]) -> str:
    if match["method"] == "DELETE":
        return "delete"
    if match["binding"]:
        return "bind"
    return "create"


def _get_forwarded_headers(headers: Any) -> dict[str, str]:
    return {name: headers[name] for name in FORWARDED_HEADERS if name in headers}
