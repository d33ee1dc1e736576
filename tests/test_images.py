"""Fetching releases from a real registry server on loopback, whose images have the official layout."""

import base64
import gzip
import hashlib
import http.server
import io
import json
import re
import shutil
import socket
import struct
import subprocess
import tarfile
import threading
from contextlib import contextmanager, suppress

import pytest
import urllib3

from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.errors import DownloadError, SetupError
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.yunikorn import ADMISSION, ELF_MACHINES, SCHEDULER, resolve_yunikorn
from pytest_yunikorn.settings import Settings

OCI = "application/vnd.oci.image."
BASIC_AUTH = base64.b64encode(b"user:secret").decode()
# bcrypt of "secret".
HTPASSWD = "user:$2b$04$pYoXNLoSDg9BktnHoe4OAencmr26wMVdTJncrP1KT9gDcRUpbiaPG\n"


def build_fake_executable(architecture, name):
    """Return bytes with the ELF header and the symbol that identify the component `name`."""
    machine = next(number for number, known in ELF_MACHINES.items() if known == architecture)
    symbol = b"/pkg/admission." if name == ADMISSION else b"yunikorn-core/pkg/entrypoint."
    return b"\x7fELF".ljust(18) + struct.pack("<H", machine) + symbol + hashlib.shake_128(symbol).digest(200_000)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def push_image(address, tag, name):
    base = f"http://{address}/v2/apache/yunikorn"

    def send(method, url, body=b"", media_type="application/octet-stream"):
        response = urllib3.request(
            method, url, body=body, headers={"Content-Type": media_type, "Authorization": f"Basic {BASIC_AUTH}"}
        )
        assert response.status < 300, response.data
        return response

    def build_descriptor(media_type, content):
        return {
            "mediaType": OCI + media_type,
            "digest": f"sha256:{hashlib.sha256(content).hexdigest()}",
            "size": len(content),
        }

    def push_blob(media_type, content):
        entry = build_descriptor(media_type, content)
        send("PUT", f"{send('POST', f'{base}/blobs/uploads/').headers['Location']}&digest={entry['digest']}", content)
        return entry

    manifests = []
    for architecture in "arm64", "amd64":
        program = build_fake_executable(architecture, name)
        files = io.BytesIO()
        with tarfile.open(fileobj=files, mode="w") as archive:
            member = tarfile.TarInfo(name)
            member.size = len(program)
            archive.addfile(member, io.BytesIO(program))
        platform = {"os": "linux", "architecture": architecture}
        config = platform | {
            "rootfs": {"type": "layers", "diff_ids": [build_descriptor("", files.getvalue())["digest"]]}
        }
        manifest = {"schemaVersion": 2, "mediaType": OCI + "manifest.v1+json"}
        manifest["config"] = push_blob("config.v1+json", json.dumps(config).encode())
        manifest["layers"] = [push_blob("layer.v1.tar+gzip", gzip.compress(files.getvalue()))]
        entry = build_descriptor("manifest.v1+json", content := json.dumps(manifest).encode())
        send("PUT", f"{base}/manifests/{entry['digest']}", content, entry["mediaType"])
        manifests.append(entry | {"platform": platform})
    index = {"schemaVersion": 2, "mediaType": OCI + "index.v1+json", "manifests": manifests}
    send("PUT", f"{base}/manifests/{tag}", json.dumps(index).encode(), index["mediaType"])


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    if not shutil.which("docker-registry"):
        pytest.skip("it needs Debian's package docker-registry")
    directory = tmp_path_factory.mktemp("registry")
    address = f"127.0.0.1:{find_free_port()}"
    (directory / "passwords").write_text(HTPASSWD)
    config = {"version": 0.1, "storage": {"filesystem": {"rootdirectory": str(directory)}}, "http": {"addr": address}}
    config["auth"] = {"htpasswd": {"realm": "test", "path": str(directory / "passwords")}}
    (directory / "config.yml").write_text(json.dumps(config))
    devnull = subprocess.DEVNULL
    server = subprocess.Popen(["docker-registry", "serve", directory / "config.yml"], stdout=devnull, stderr=devnull)

    def is_listening():
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://{address}/", retries=False)

    try:
        wait_until("the registry", is_listening, timeout=20)
        for tag, name in ("scheduler-1.9.0", SCHEDULER), ("admission-1.9.0", ADMISSION), ("other", "sh"):
            push_image(address, tag, name)
        yield address
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def store_credentials(tmp_path, monkeypatch):
    crane = tools.get_crane()
    monkeypatch.setattr(tools, "get_crane", lambda: crane)
    monkeypatch.setenv("YUNIKORN_E2E_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    return lambda address, auth=BASIC_AUTH: (tmp_path / "config.json").write_text(
        json.dumps({"auths": {address: {"auth": auth}}})
    )


@contextmanager
def serve_corrupting_proxy(registry, layer_filters):
    """A proxy that passes each layer through `layer_filters[0]`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            response = urllib3.request(
                "GET", f"http://{registry}{self.path}", headers=dict(self.headers), decode_content=False
            )
            self.send_response(response.status)
            for header in response.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(layer_filters[0](response.data) if len(response.data) > 100_000 else response.data)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def fetch_executables(address, release="1.9.0"):
    yunikorn = resolve_yunikorn(Settings(yunikorn=release, yunikorn_registry=address))
    return yunikorn.scheduler.get_executable().read_bytes(), yunikorn.admission.get_executable().read_bytes()


def build_expected_executables(architecture=None):
    return tuple(
        build_fake_executable(architecture or tools.get_architecture(), name) for name in (SCHEDULER, ADMISSION)
    )


@pytest.mark.parametrize(("machine", "architecture"), [("x86_64", "amd64"), ("aarch64", "arm64")])
def test_release_has_both_executables_for_this_architecture(
    registry, store_credentials, monkeypatch, machine, architecture
):
    monkeypatch.setattr("platform.machine", lambda: machine)
    store_credentials(registry)
    assert fetch_executables(registry) == build_expected_executables(architecture)


def test_any_image_is_accepted_if_it_has_the_scheduler(registry, store_credentials):
    store_credentials(registry)
    assert fetch_executables("", f"{registry}/apache/yunikorn:scheduler-1.9.0") == build_expected_executables()
    with pytest.raises(SetupError, match="has no /yunikorn-scheduler"):
        fetch_executables("", f"{registry}/apache/yunikorn:other")


def test_missing_tag_is_reported_with_alternatives(registry, store_credentials):
    store_credentials(registry)
    with pytest.raises(DownloadError, match=r"(?s)scheduler-1\.8\.0.*MANIFEST_UNKNOWN.*--yunikorn core"):
        fetch_executables(registry, "1.8.0")


def test_rejected_credentials_are_reported(registry, store_credentials):
    store_credentials(registry, base64.b64encode(b"user:wrong").decode())
    with pytest.raises(DownloadError, match=r"(?s)UNAUTHORIZED.*docker login"):
        fetch_executables(registry)


def test_refused_connection_is_reported(store_credentials):
    with pytest.raises(DownloadError, match=r"(?s)connection refused.*--yunikorn-registry"):
        fetch_executables(f"127.0.0.1:{find_free_port()}")


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [(lambda data: data[:50_000], "EOF"), (lambda data: data[:9] + b"\x07" + data[10:], "verifying sha256")],
    ids=["truncated", "modified"],
)
def test_corrupt_download_is_discarded_and_a_valid_one_is_cached(registry, store_credentials, corrupt, cause):
    layer_filters = [corrupt]
    with serve_corrupting_proxy(registry, layer_filters) as address:
        store_credentials(address)
        with pytest.raises(DownloadError, match=cause):
            fetch_executables(address)
        layer_filters[0] = bytes
        assert fetch_executables(address) == build_expected_executables()
    assert fetch_executables(address) == build_expected_executables()


def test_credentials_in_the_mirror_address_are_used_and_never_shown(registry, store_credentials, capsys):
    with pytest.raises(DownloadError, match="UNAUTHORIZED") as raised:
        fetch_executables(f"user:hunter2@{registry}")
    assert "hunter2" not in str(raised.value)
    assert fetch_executables(f"http://user:secret@{registry}") == build_expected_executables()
    assert not re.search("hunter2|secret", capsys.readouterr().err)
