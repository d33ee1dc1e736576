"""The admission webhook's server: kopf, on its own thread."""

import asyncio
import base64
import ipaddress
import logging
import secrets
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Any, Self

import kopf
import trustme
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession, TCPConnector, web

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.cluster.backend import Backend
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.errors import ClusterError
from pytest_yunikorn.observe.error_log import HarnessErrorLog

# Takes an admission request. Returns the reason to deny it, or "".
RequestHandler = Callable[[Json], Awaitable[str]]
HANDLER_ID = "fault"


class WebhookServer:
    """Passes admission requests for pods to `handler`. It runs during its `with` block."""

    def __init__(self, backend: Backend, harness_errors: HarnessErrorLog) -> None:
        self.handler: RequestHandler | None = None
        self._backend = backend
        self._harness_errors = harness_errors
        self._endpoint = backend.open_webhook_endpoint()
        self._certificate_authority = trustme.CA()
        self._secret_path = secrets.token_hex(16)
        self._serving = threading.Event()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run_operator, name="fault webhook", daemon=True)

    @property
    def address(self) -> str:
        """The host and port at which the API server reaches the webhook."""
        return f"{self._endpoint.host}:{self._endpoint.listener.getsockname()[1]}"

    @property
    def client_config(self) -> Json:
        """The `clientConfig` of a webhook configuration for this server."""
        url = f"https://{self.address}/{self._secret_path}"
        return {"url": url, "caBundle": base64.b64encode(self._certificate_authority.cert_pem.bytes()).decode()}

    def __enter__(self) -> Self:
        self._thread.start()
        with ExitStack() as cleanup:
            # A kopf that is still running would keep the interpreter from exiting.
            cleanup.push(self)
            wait_until(
                "the fault webhook to start", lambda: self._serving.is_set() or not self._thread.is_alive(), timeout=20
            )
            if not self._serving.is_set():
                raise ClusterError("; ".join(self._harness_errors.get_messages()))
            cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(5)
        self._endpoint.listener.close()

    def _run_operator(self) -> None:
        registry = kopf.OperatorRegistry()
        settings = kopf.OperatorSettings()
        settings.admission.server = self._serve
        settings.posting.enabled = False
        settings.scanning.disabled = True
        # Otherwise kopf terminates the whole process some minutes after it has stopped.
        settings.process.ultimate_exiting_timeout = None
        # kopf logs each denial as an error.
        logging.getLogger("kopf").setLevel(logging.CRITICAL)
        kopf.on.login(registry=registry)(self._login)
        kopf.on.validate("", "v1", "pods", id=HANDLER_ID, subresource="*", registry=registry)(self._handle_request)
        operator = kopf.operator(
            registry=registry, settings=settings, standalone=True, clusterwide=True, stop_flag=self._stop
        )
        with self._harness_errors.capture("the fault webhook"):
            asyncio.run(operator)
            if not self._stop.is_set():
                raise ClusterError("kopf exited without a stop request")

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        """A session that kopf built itself would lack the connection's TLS settings and impersonation headers."""
        connection = self._backend.api.connection

        # aiohttp would also send a session's default headers, and so the token, to the proxy.
        async def add_headers(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
            request.headers.update(list(connection.build_headers().items()))
            return await send(request)

        session = ClientSession(
            connector=TCPConnector(ssl=connection.tls_context),
            proxy=connection.configuration.proxy,
            middlewares=[add_headers],
        )
        return kopf.AiohttpSession(server=connection.configuration.host, aiohttp_session=session)

    async def _handle_request(self, **call: Any) -> None:
        request = {
            "object": dict(call["body"]),
            "operation": call["operation"],
            "subResource": call["subresource"],
            "dryRun": call["dryrun"],
            "user": call["userinfo"]["username"],
        }
        if self.handler and (reason := await self.handler(request)):
            # client-go does not retry a 500 that has no Retry-After header.
            raise kopf.AdmissionError(reason, code=500)

    async def _serve(self, review: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """kopf's own server can neither use a socket from another network namespace nor restrict its clients."""

        async def respond(request: web.Request) -> web.Response:
            # A host accepts packets for any of its addresses on any interface, so the bind address is no filter.
            if ipaddress.ip_address(request.remote or "0.0.0.0") not in self._endpoint.callers:
                return web.Response(status=403)
            # The API server resets the connection if its client was killed. No rule has seen it yet.
            with self._harness_errors.capture("the fault webhook"), suppress(ConnectionResetError):
                return web.json_response(await review(await request.json(), webhook=HANDLER_ID))
            return web.Response(status=500)

        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._certificate_authority.issue_cert(self._endpoint.host).configure_cert(tls)
        app = web.Application(client_max_size=2**23)
        app.router.add_post(f"/{self._secret_path}", respond)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, self._endpoint.listener, ssl_context=tls).start()
            self._serving.set()
            yield kopf.WebhookClientConfig(url=self.client_config["url"])
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()
