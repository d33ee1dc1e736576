"""An API proxy that acknowledges the scheduler's writes without forwarding them."""

import threading
import time
from collections.abc import Collection

from aiohttp import web

from pytest_yunikorn.cluster.local import LocalBackend
from pytest_yunikorn.errors import Inconclusive
from pytest_yunikorn.faults.proxy_server import POD_CALL_PATTERN, ProxyServer
from pytest_yunikorn.observe.error_log import HarnessErrorLog

BIND_TIMEOUT = 30


class DiscardingProxy(ProxyServer):
    """Bound pods stay pending in the API, so each new scheduler process has the same work, and the API server none."""

    def __init__(self, backend: LocalBackend, harness_errors: HarnessErrorLog) -> None:
        super().__init__(backend, harness_errors)
        self._bind_times: dict[str, float] = {}
        self._bind_received = threading.Condition()

    def clear_binds(self) -> None:
        """Discard the bind times so far."""
        with self._bind_received:
            self._bind_times.clear()

    def wait_for_binds(self, pod_names: Collection[str]) -> list[float]:
        """Return the Unix time at which each pod's bind request arrived. Raise `Inconclusive` on a timeout."""
        expected_names = set(pod_names)
        with self._bind_received:
            if not self._bind_received.wait_for(lambda: self._bind_times.keys() >= expected_names, BIND_TIMEOUT):
                missing_count = len(expected_names - self._bind_times.keys())
                raise Inconclusive(f"{missing_count} of {len(pod_names)} pods were not bound in {BIND_TIMEOUT} s")
            return [self._bind_times[name] for name in pod_names]

    async def _forward_request(self, request: web.Request, body: bytes) -> web.StreamResponse:
        if request.method == "GET":
            return await super()._forward_request(request, body)
        match = POD_CALL_PATTERN.fullmatch(f"{request.method} {request.path}")
        if match and match["binding"]:
            with self._bind_received:
                self._bind_times[match["name"]] = time.time()
                self._bind_received.notify()
        # The API server responds with the object, and a patch decodes as a partial one.
        content_type = "application/json" if request.method == "PATCH" else request.content_type
        return web.Response(body=body, content_type=content_type)
