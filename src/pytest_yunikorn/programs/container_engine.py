"""Docker or podman: which one kind uses, and how its containers are connected to this machine."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
from enum import Enum
from typing import Any

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs.process_group import run_command


class EngineMode(Enum):
    """Where the engine's networks are, which decides how a container reaches this machine."""

    # In the host's network namespace, unless the engine runs in a VM that it does not report, as Colima does on Linux.
    NATIVE = "native"
    VIRTUAL_MACHINE = "virtual machine"
    ROOTLESS_DOCKER = "rootless Docker"
    ROOTLESS_PODMAN = "rootless podman"


def get_engine_command() -> str:
    """Return "docker" or "podman", with the same precedence as kind."""
    if os.environ.get("KIND_EXPERIMENTAL_PROVIDER") == "podman":
        return "podman"
    if not shutil.which("docker") and shutil.which("podman"):
        return "podman"
    return "docker"


def find_engine_error() -> str:
    """Return the reason for which the engine cannot be used, or ""."""
    command = get_engine_command()
    if not shutil.which(command):
        return f"{command} is not installed"
    try:
        result = subprocess.run([command, "ps", "--quiet"], capture_output=True, text=True, timeout=5)
    except subprocess.TimeoutExpired:
        return f"{command} does not respond"
    if result.returncode == 0:
        return ""
    return result.stderr.strip() or f"{command} ps exited with status {result.returncode}"


def run_engine(*arguments: str) -> str:
    """Run the engine's command and return its output."""
    return run_command(get_engine_command(), *arguments)


def get_engine_mode() -> EngineMode:
    """Return the engine's mode. `docker` may be podman's wrapper script, so either format of `info` is accepted."""
    if sys.platform != "linux":
        return EngineMode.VIRTUAL_MACHINE
    info = json.loads(run_engine("info", "--format={{json .}}"))
    if "Docker Desktop" in info.get("OperatingSystem", ""):
        return EngineMode.VIRTUAL_MACHINE
    if "name=rootless" in (info.get("SecurityOptions") or []):
        return EngineMode.ROOTLESS_DOCKER
    if info.get("host", {}).get("security", {}).get("rootless"):
        return EngineMode.ROOTLESS_PODMAN
    return EngineMode.NATIVE


def inspect_network(name: str) -> tuple[ipaddress.IPv4Network, str]:
    """Return the IPv4 subnet and gateway address of the engine's network `name`."""
    network = json.loads(run_engine("network", "inspect", name))[0]
    # Docker has IPAM.Config with capitalized keys, and podman has subnets with lower-case ones.
    ranges: list[dict[str, Any]] = network.get("subnets") or network.get("IPAM", {}).get("Config") or []
    for entry in ranges:
        subnet = ipaddress.ip_network(entry.get("Subnet") or entry["subnet"])
        if isinstance(subnet, ipaddress.IPv4Network):
            return subnet, entry.get("Gateway") or entry.get("gateway") or str(subnet[1])
    raise SetupError(f"The container network {name} has no IPv4 subnet.")
