"""A Kubernetes API client that uses plain JSON, because the official client's model classes are too slow."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import urllib3
import yaml
from kubernetes.config import ConfigException

from pytest_yunikorn.cluster.kubeconfig import Connection
from pytest_yunikorn.cluster.retries import send_with_retries
from pytest_yunikorn.errors import ClusterError

Json = dict[str, Any]
T = TypeVar("T")

MANIFESTS = Path(__file__).parents[1] / "manifests"
# Seconds. Requests normally take milliseconds, so this timeout indicates a hung server.
REQUEST_TIMEOUT = 10


class ApiError(ClusterError):
    """The API server rejected a request with `status`, or did not respond, in which case `status` is 0."""

    def __init__(self, request: str, status: int, message: str) -> None:
        super().__init__(f"{request}: {status or 'no response from the API server:'} {message}")
        self.status = status


class ApiTimeout(ApiError):
    """The API server accepted a request and did not respond within the timeout."""


class _ListMetadata(msgspec.Struct):
    resource_version: str = msgspec.field(default="", name="resourceVersion")
    continue_token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[T]):
    metadata: _ListMetadata
    items: list[T] | None = None


class _Status(msgspec.Struct):
    message: str


def load_manifest(name: str) -> list[Json]:
    """Return the objects in the packaged manifest file `name`."""
    return list(yaml.load_all((MANIFESTS / name).read_text(), yaml.CSafeLoader))


def build_path(api_version: str, kind: str, namespace: str = "", name: str = "") -> str:
    """Return the URL path of an object or, without `name`, of its collection."""
    prefix = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    plural_suffix = "es" if kind.endswith("s") else "s"
    segments = []
    if namespace:
        segments += ["namespaces", namespace]
    segments.append(kind.lower() + plural_suffix)
    if name:
        segments.append(name)
    return prefix + "".join(f"/{quote(segment, safe='')}" for segment in segments)


def get_object_path(manifest: Json, *, named: bool = True) -> str:
    """Return the URL path of the object `manifest` or, if not `named`, of its collection."""
    metadata = manifest["metadata"]
    name = metadata["name"] if named else ""
    return build_path(manifest["apiVersion"], manifest["kind"], metadata.get("namespace", ""), name)


class KubeApi:
    """A thread-safe client for one kubeconfig context. A failed request raises ApiError."""

    def __init__(self, kubeconfig: Path, context: str | None = None, temp_directory: Path | None = None) -> None:
        """Certificates and keys are written to files in `temp_directory`, where a killed process leaves them."""
        self.connection = Connection(kubeconfig, context, temp_directory)
        self.configuration = self.connection.configuration

    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
        stream: bool = False,
        idempotent: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """Send a request and return the response, whatever its status. A GET always counts as `idempotent`."""
        url = self.configuration.host.rstrip("/") + path
        if params:
            url += f"?{urlencode(params)}"
        encoded_body = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        idempotent = idempotent or method == "GET"

        def send() -> urllib3.BaseHTTPResponse:
            request_headers = self.connection.build_headers()
            request_headers["Content-Type"] = "application/json"
            request_headers.update(headers or {})
            return self.connection.pool.request(
                method,
                url,
                body=encoded_body,
                headers=request_headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=not stream,
            )

        try:
            response = send_with_retries(send, idempotent=idempotent)
            if response.status == 401 and self.connection.token_source:
                response.drain_conn()
                self.connection.token_source.invalidate()
                response = send_with_retries(send, idempotent=idempotent)
        except ConfigException as error:
            raise ApiError(f"{method} {path}", 401, f"the kubeconfig gives no token: {error}") from None
        except urllib3.exceptions.ReadTimeoutError as error:
            raise ApiTimeout(f"{method} {path}", 0, str(error)) from None
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"{method} {path}", 0, str(error)) from None
        return response

    def call(
        self, method: str, path: str, body: object = None, *, ignore: Collection[int] = (), **options: Any
    ) -> bytes:
        """Send a request and return the response body, which is empty if the status is in `ignore`."""
        response = self.open(method, path, body, **options)
        if response.status in ignore:
            return b""
        if response.status >= 300:
            raise ApiError(f"{method} {path}", response.status, get_error_message(response))
        return response.data

    def json(self, method: str, path: str, body: object = None, **options: Any) -> Json:
        """Send a request and return the decoded response, which is empty if the status is in `ignore`."""
        return _decode_response(f"{method} {path}", self.call(method, path, body, **options) or b"{}", Json)

    def get(self, path: str, **options: Any) -> Json:
        """Return the object or list at `path`."""
        return self.json("GET", path, **options)

    def create(self, manifest: Json, **options: Any) -> Json:
        """Create the object `manifest` and return it as stored."""
        return self.json("POST", get_object_path(manifest, named=False), manifest, **options)

    def patch(self, path: str, change: object, style: str = "merge", **options: Any) -> Json:
        """Patch the object at `path`. `style` is "merge", "strategic-merge" or "json"."""
        options["headers"] = {"Content-Type": f"application/{style}-patch+json", **options.get("headers", {})}
        return self.json("PATCH", path, change, **options)

    def apply(self, manifest: Json) -> Json:
        """Create or update the object `manifest` with server-side apply."""
        headers = {"Content-Type": "application/apply-patch+yaml"}
        params = {"fieldManager": "pytest-yunikorn", "force": "true"}
        return self.json("PATCH", get_object_path(manifest), manifest, headers=headers, params=params)

    def delete(self, path: str, *, grace: int | None = None, propagation: str = "Background", **options: Any) -> Json:
        """Delete the object or collection at `path`, if it exists, with a grace period of `grace` seconds."""
        body = {"gracePeriodSeconds": grace, "propagationPolicy": propagation}
        return self.json("DELETE", path, body, ignore=[404], **options)

    def list(self, path: str, item_type: type[T]) -> tuple[list[T], str]:
        """Return the items of all pages at `path`, and the resource version from which to watch them."""
        items: list[T] = []
        params = {"limit": "500"}
        while True:
            content = self.call("GET", path, params=params)
            page = _decode_response(f"GET {path}", content, _Page[item_type])  # type: ignore[valid-type]
            items += page.items or []
            if not page.metadata.continue_token:
                return items, page.metadata.resource_version
            params["continue"] = page.metadata.continue_token

    def close(self) -> None:
        """Close the idle connections."""
        self.connection.pool.clear()


def get_error_message(response: urllib3.BaseHTTPResponse) -> str:
    """Return the message of the Status object in `response`, or else its body."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(response.data, type=_Status).message
    return response.data.decode(errors="replace")


def iterate_lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """Yield each line of a streamed response as soon as it is complete."""
    partial_line = b""
    for chunk in response.stream(None):
        *complete_lines, partial_line = (partial_line + chunk).split(b"\n")
        yield from complete_lines


def _decode_response(request: str, content: bytes, response_type: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=response_type)
    except msgspec.DecodeError as error:
        raise ApiError(request, 200, f"but the body is not the expected JSON: {error}") from None
