"""Engines that cannot run here. The replies have the shape that each engine's documentation shows."""

import io
import ipaddress
import json
import tarfile

import pytest

from pytest_yunikorn.cluster import webhook_endpoints
from pytest_yunikorn.cluster.kind import get_node_image
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs import archives, container_engine, images
from pytest_yunikorn.programs.container_engine import EngineMode
from pytest_yunikorn.settings import Settings


@pytest.fixture
def install_engine(tmp_path, monkeypatch):
    """Make the only program on PATH a script `name` that prints `reply`."""

    def install(name, reply):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{json.dumps(reply)}'\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("KIND_EXPERIMENTAL_PROVIDER", raising=False)

    return install


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("docker", {"IPAM": {"Config": [{"Subnet": "fc00::/64"}, {"Subnet": "10.89.0.0/24"}]}}),
        ("podman", {"subnets": [{"subnet": "fc00::/64"}, {"subnet": "10.89.0.0/24", "gateway": "10.89.0.1"}]}),
    ],
)
def test_network_is_read_in_either_format(install_engine, name, network):
    install_engine(name, [network])
    assert container_engine.inspect_network("kind") == (ipaddress.IPv4Network("10.89.0.0/24"), "10.89.0.1")


@pytest.mark.parametrize(
    ("info", "mode"),
    [
        ({"OperatingSystem": "Ubuntu 24.04", "SecurityOptions": ["name=apparmor"]}, EngineMode.NATIVE),
        ({"OperatingSystem": "Docker Desktop"}, EngineMode.VIRTUAL_MACHINE),
        ({"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}, EngineMode.ROOTLESS_DOCKER),
        ({"host": {"security": {"rootless": True}}}, EngineMode.ROOTLESS_PODMAN),
        ({"host": {"security": {"rootless": False}}}, EngineMode.NATIVE),
    ],
)
def test_engine_mode_is_read_from_info(install_engine, monkeypatch, info, mode):
    monkeypatch.setattr("sys.platform", "linux")
    install_engine("docker", info)
    assert container_engine.get_engine_mode() is mode


@pytest.mark.parametrize(
    ("mode", "gateway", "expected"),
    [
        (EngineMode.NATIVE, "127.0.0.2", ("127.0.0.2", "127.0.0.2", "10.89.0.0/24")),
        # Colima: the gateway is not an address of this machine.
        (EngineMode.NATIVE, "198.51.100.1", ("127.0.0.1", "host.docker.internal", "127.0.0.0/8")),
        (EngineMode.VIRTUAL_MACHINE, "127.0.0.2", ("127.0.0.1", "host.docker.internal", "127.0.0.0/8")),
        (EngineMode.ROOTLESS_DOCKER, "127.0.0.2", ("127.0.0.3", "127.0.0.3", "127.0.0.3/32")),
        (EngineMode.ROOTLESS_PODMAN, "127.0.0.2", ("127.0.0.3", "host.containers.internal", "127.0.0.3/32")),
    ],
)
def test_webhook_listens_where_containers_reach_the_host(monkeypatch, mode, gateway, expected):
    monkeypatch.setattr(webhook_endpoints, "find_source_address", lambda _: "127.0.0.3")
    endpoint = webhook_endpoints.open_container_endpoint(mode, ipaddress.IPv4Network("10.89.0.0/24"), gateway)
    with endpoint.listener:
        assert (endpoint.listener.getsockname()[0], endpoint.host, str(endpoint.callers)) == expected


def test_mirror_applies_to_every_docker_hub_image():
    settings = Settings(yunikorn_registry="https://ann:secret@mirror.invalid/hub", kubernetes="1.30")
    assert get_node_image(settings) == "mirror.invalid/hub/kindest/node:v1.30.10"
    assert images.get_sleep_image(settings) == "mirror.invalid/hub/library/busybox:1.35"
    assert images.get_mirrored_name("docker.io/apache/spark:3", settings) == "mirror.invalid/hub/apache/spark:3"
    assert images.get_mirrored_name("registry.k8s.io/pause:3.10", settings) == "registry.k8s.io/pause:3.10"
    assert images.get_sleep_image(Settings()) == "busybox:1.35"


def test_minor_version_without_a_known_node_image_is_rejected():
    assert get_node_image(Settings(kubernetes="1.99.1")) == "kindest/node:v1.99.1"
    with pytest.raises(SetupError, match="give --kubernetes a full version"):
        get_node_image(Settings(kubernetes="1.99"))


def test_exported_image_has_no_multi_platform_index(tmp_path):
    (tmp_path / "program").write_bytes(b"executable")
    archives.write_program_image(tmp_path / "saved.tar", "example:1", tmp_path / "program", "program")
    with tarfile.open(tmp_path / "saved.tar", "a") as tar:
        for name in ("index.json", "oci-layout"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    archives.copy_without_oci_index(tmp_path / "saved.tar", tmp_path / "image.tar")
    with tarfile.open(tmp_path / "image.tar") as tar:
        assert sorted(tar.getnames()) == ["config.json", "layer.tar", "manifest.json"]
    assert archives.read_image_tag(tmp_path / "image.tar") == "example:1"
