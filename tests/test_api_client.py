"""The Kubernetes client treats failures and kubeconfigs as kubectl does. Every server is a mock on loopback."""

import base64
import datetime
import ipaddress
import json
import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pytest_yunikorn.cluster import retries
from pytest_yunikorn.cluster.api import ApiError, KubeApi
from pytest_yunikorn.cluster.backend import WebhookEndpoint
from pytest_yunikorn.cluster.existing import remove_refresh_tokens
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.faults.webhook import WebhookServer
from pytest_yunikorn.observe import informer
from pytest_yunikorn.observe.error_log import HarnessErrorLog
from tests.mock_http import EOF, RESET, Response, build_status, respond_in_order, serve_http, write_kubeconfig

OK = Response(body={"ok": True})
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "b"}}
TRANSIENT_FAILURES = [RESET, EOF, Response(502, b"bad gateway"), Response(503, b"busy", {"Retry-After": "1"})]


@pytest.fixture
def delays(monkeypatch):
    """The delays between attempts, which are recorded instead of slept."""
    recorded = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=recorded.append))
    return recorded


@pytest.mark.parametrize("failure", TRANSIENT_FAILURES)
def test_get_is_repeated_after_a_transient_failure(tmp_path, failure):
    with serve_http(respond_in_order(failure, OK)) as server:
        assert KubeApi(write_kubeconfig(tmp_path, server.url)).get("/version") == {"ok": True}


@pytest.mark.parametrize("failure", TRANSIENT_FAILURES)
def test_post_that_may_have_been_processed_is_not_repeated(tmp_path, failure):
    with serve_http(respond_in_order(failure, OK)) as server, pytest.raises(ApiError):
        KubeApi(write_kubeconfig(tmp_path, server.url)).create(POD)
    assert len(server.requests) == 1


def test_throttled_request_backs_off_and_obeys_retry_after(tmp_path, delays):
    throttled = build_status(429, "slow down")
    responses = respond_in_order(throttled, throttled, throttled, Response(429, b"", {"Retry-After": "3"}), OK)
    with serve_http(responses) as server:
        assert KubeApi(write_kubeconfig(tmp_path, server.url)).create(POD) == {"ok": True}
    assert delays == [0.25, 0.5, 1, 3]


def test_persistent_failure_is_raised_after_the_last_attempt(tmp_path, delays):
    with serve_http(lambda _: build_status(503, "no leader")) as server, pytest.raises(ApiError, match="503 no leader"):
        KubeApi(write_kubeconfig(tmp_path, server.url)).get("/version")
    assert len(server.requests) == retries.MAX_ATTEMPTS
    assert sum(delays) < 1.5


def test_login_page_is_an_api_error(tmp_path):
    with serve_http(lambda _: Response(body=b"<html>")) as server, pytest.raises(ApiError, match="not the expected"):
        KubeApi(write_kubeconfig(tmp_path, server.url)).list("/api/v1/pods", dict)


@pytest.mark.parametrize("content", ["", "text", "[1]", "clusters: 1", "{"])
def test_malformed_kubeconfig_is_a_setup_error(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(SetupError, match="not a usable kubeconfig"):
        KubeApi(tmp_path / "config")


def test_impersonation_is_sent_with_every_method(tmp_path):
    user = {"token": "t", "as": "ann", "as-uid": "7", "as-groups": ["dev", "qa"], "as-user-extra": {"a.io/b": ["c"]}}
    with serve_http(lambda _: OK) as server:
        api = KubeApi(write_kubeconfig(tmp_path, server.url, user))
        api.get("/version")
        api.create(POD)
    assert [request.command for request in server.requests] == ["GET", "POST"]
    for request in server.requests:
        assert request.headers["Impersonate-User"] == "ann"
        assert request.headers["Impersonate-Uid"] == "7"
        assert request.headers.get_all("Impersonate-Group") == ["dev", "qa"]
        assert request.headers["Impersonate-Extra-a.io%2Fb"] == "c"


def build_oidc_user(issuer_url, lifetime):
    payload = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + lifetime}).encode()).decode().rstrip("=")
    config = {"id-token": f"e30.{payload}.c2ln", "refresh-token": "single-use", "idp-issuer-url": issuer_url}
    return {"auth-provider": {"name": "oidc", "config": config | {"client-id": "a", "client-secret": "b"}}}


def test_oidc_refresh_token_is_never_used(tmp_path):
    with serve_http(lambda _: OK) as server, serve_http(lambda _: OK) as issuer:
        user = build_oidc_user(issuer.url, lifetime=60)
        kubeconfig = write_kubeconfig(tmp_path, server.url, user)
        KubeApi(kubeconfig).get("/version")
        assert "single-use" not in remove_refresh_tokens(kubeconfig.read_text())
        with pytest.raises(SetupError, match=r"has expired. Run `kubectl"):
            KubeApi(write_kubeconfig(tmp_path, server.url, build_oidc_user(issuer.url, lifetime=-1)))
    assert get_tokens(server) == [user["auth-provider"]["config"]["id-token"]]
    assert issuer.requests == []


def get_tokens(server):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in server.requests]


def test_token_file_is_read_again_after_rotation(tmp_path):
    (tmp_path / "token").write_text("first\n")
    with serve_http(lambda _: OK) as server:
        api = KubeApi(write_kubeconfig(tmp_path, server.url, {"tokenFile": "token"}))
        api.get("/version")
        (tmp_path / "token").write_text("second\n")
        api.get("/version")
    assert get_tokens(server) == ["first", "second"]


def build_exec_user(script):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}}


def test_exec_token_is_cached_until_it_is_rejected(tmp_path):
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=2)
    status = {"token": "run-%s", "expirationTimestamp": expiry.strftime("%Y-%m-%dT%H:%M:%SZ")}
    output = json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
    user = build_exec_user(f"echo >>runs; printf '{output}' $(wc -l <runs)")
    with serve_http(respond_in_order(OK, OK, build_status(401, "Unauthorized"), OK)) as server:
        api = KubeApi(write_kubeconfig(tmp_path, server.url, user))
        for _ in range(3):
            api.get("/version")
    assert get_tokens(server) == ["run-1", "run-1", "run-1", "run-2"]


def test_failed_exec_plugin_is_reported_with_its_output(tmp_path):
    user = build_exec_user("echo the SSO session has expired >&2; exit 1")
    with pytest.raises(SetupError, match=r"credential plugin sh failed.*SSO session has expired"):
        KubeApi(write_kubeconfig(tmp_path, "http://127.0.0.1:1", user))


def test_patch_sends_the_callers_headers_with_its_content_type(tmp_path):
    with serve_http(lambda _: OK) as server:
        KubeApi(write_kubeconfig(tmp_path, server.url)).patch("/path", {}, headers={"Impersonate-User": "alice"})
    (request,) = server.requests
    assert request.headers["Impersonate-User"] == "alice"
    assert request.headers["Content-Type"] == "application/merge-patch+json"


def test_environment_proxy_is_used_except_for_loopback(tmp_path, monkeypatch):
    with serve_http(lambda _: OK) as server, serve_http(lambda _: OK) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        KubeApi(write_kubeconfig(tmp_path, server.url)).get("/direct")
        KubeApi(write_kubeconfig(tmp_path, "http://cluster.invalid")).get("/proxied")
    assert [request.path for request in server.requests] == ["/direct"]
    assert [request.path for request in proxy.requests] == ["http://cluster.invalid/proxied"]


def test_fault_webhook_uses_the_proxy_and_identity_of_the_kubeconfig(tmp_path):
    endpoint = WebhookEndpoint(socket.create_server(("127.0.0.1", 0)), "127.0.0.1", ipaddress.ip_network("127.0.0.1"))
    pods = {"name": "pods", "singularName": "pod", "kind": "Pod", "namespaced": True, "verbs": []}
    discovery = Response(
        body={"versions": ["v1"], "groups": [], "resources": [pods]}, headers={"Content-Type": "application/json"}
    )
    with serve_http(lambda _: discovery) as proxy:
        user = {"token": "static", "as": "dana"}
        api = KubeApi(write_kubeconfig(tmp_path, "http://cluster.invalid", user, {"proxy-url": proxy.url}))
        with WebhookServer(SimpleNamespace(api=api, open_webhook_endpoint=lambda: endpoint), HarnessErrorLog()):
            request = proxy.requests[0]
    assert request.path.startswith("http://cluster.invalid/")
    assert (request.headers["Authorization"], request.headers["Impersonate-User"]) == ("Bearer static", "dana")
    assert "Proxy-Authorization" not in request.headers


def test_no_proxy_applies_to_every_client_of_the_configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.invalid")
    monkeypatch.setenv("no_proxy", ".internal.invalid")
    kubeconfig = write_kubeconfig(tmp_path, "http://api.internal.invalid")
    assert KubeApi(kubeconfig).configuration.proxy is None


def test_socks_proxy_resolves_the_server_name(tmp_path, monkeypatch):
    def serve_socks(listener):
        with listener.accept()[0] as connection:
            connection.recv(64)
            connection.sendall(b"\x05\x00")
            connect_request = connection.recv(256)
            connection.sendall(b"\x05\x00\x00\x01" + bytes(6))
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        return connect_request

    monkeypatch.setenv("no_proxy", "*")  # It does not apply to proxy-url.
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as executor:
        listener.settimeout(10)
        connect_request = executor.submit(serve_socks, listener)
        cluster = {"proxy-url": f"socks5://127.0.0.1:{listener.getsockname()[1]}"}
        assert KubeApi(write_kubeconfig(tmp_path, "http://cluster.invalid", cluster=cluster)).get("/version") == {}
    assert b"cluster.invalid" in connect_request.result()


def test_certificate_without_key_identifiers_is_verified_on_python_3_13(tmp_path, monkeypatch):
    authority = trustme.CA()
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string("CN=kube-apiserver"))
        .issuer_name(x509.load_pem_x509_certificate(authority.cert_pem.bytes()).subject)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(serialization.load_pem_private_key(authority.private_key_pem.bytes(), None), hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_bytes = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(key_bytes + certificate.public_bytes(pem))
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(tmp_path / "server.pem")
    # urllib3 enables strict checking by this version.
    monkeypatch.setattr(
        "urllib3.util.ssl_.sys", SimpleNamespace(version_info=(3, 13), implementation=sys.implementation)
    )

    def connect(trusted_authority):
        cluster = {"certificate-authority-data": base64.b64encode(trusted_authority.cert_pem.bytes()).decode()}
        return KubeApi(write_kubeconfig(tmp_path, server.url, cluster=cluster))

    with serve_http(lambda _: OK, tls_context) as server:
        assert connect(authority).get("/version") == {"ok": True}
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            connect(trustme.CA()).get("/version")


def build_watch_response(name, version):
    pod = {"metadata": {"name": name, "namespace": "a", "uid": name, "resourceVersion": str(version)}, "spec": {}}
    return Response(body=json.dumps({"type": "ADDED", "object": pod}).encode() + b"\n")


def serve_pod_watch(*responses):
    handle_watch = respond_in_order(*responses)

    def handle_request(request):
        if "watch=1" not in request.path:
            return Response(body={"metadata": {"resourceVersion": "1"}, "items": []})
        if request.path.startswith("/api/v1/pods"):
            return handle_watch(request)
        return Response(body=b"")

    return serve_http(handle_request)


def test_watch_resumes_from_its_last_version_after_failed_reconnects(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "MAX_ATTEMPTS", 1)
    failures = [RESET, EOF, build_status(500, "etcd"), build_status(503, "restarting")]
    responses = [build_watch_response("before", 2), *failures, build_watch_response("after", 3), Response(body=b"")]
    with serve_pod_watch(*responses) as server:
        with informer.ClusterInformers(KubeApi(write_kubeconfig(tmp_path, server.url)), "yunikorn") as informers:
            # This server ends each watch at once, and `list_pods` would wait for two open ones.
            wait_until("the second pod", lambda: ("a", "after") in informers.pods.items, timeout=10)
        assert [pod.name for pod in informers.pods.items.values()] == ["before", "after"]
        assert informers.harness_errors.get_messages() == []
    paths = [request.path for request in server.requests if request.path.startswith("/api/v1/pods?watch")]
    assert all("resourceVersion=2&" in path for path in paths[1:6])


@pytest.mark.parametrize(("failure", "cause"), [(RESET, "no response"), (build_status(410, "too old"), "410 too old")])
def test_watch_that_cannot_resume_is_a_harness_error(tmp_path, monkeypatch, failure, cause):
    monkeypatch.setattr(retries, "MAX_ATTEMPTS", 1)
    monkeypatch.setattr(informer, "RECONNECT_TIMEOUT", 0.2)
    with (
        serve_pod_watch(failure) as server,
        informer.ClusterInformers(KubeApi(write_kubeconfig(tmp_path, server.url)), "yunikorn") as informers,
    ):
        (message,) = wait_until("the error", informers.harness_errors.get_messages, timeout=10)
    assert cause in message
