"""Long-running programs, as child processes or as pods."""

import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from pytest_yunikorn.cluster.api import Json, KubeApi, get_object_path
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.programs.process_group import Command, ProcessGroup


class Service(Protocol):
    """A program that can be started and stopped repeatedly."""

    name: str

    def start(self) -> None:
        """Start the program without waiting for it to be ready."""

    def stop(self) -> None:
        """Kill the program, if it runs, and wait for it to exit."""

    def get_exit_state(self) -> str:
        """Return how the program terminated, or "" while it runs."""

    def get_log_offset(self) -> float:
        """Return the current end of the log, as an offset for `log`."""

    def read_log(self, offset: float = 0) -> str:
        """Return the log from `offset` on."""


def format_log_tail(service: Service, state: str) -> str:
    """Return a message with the name of `service`, its `state` and the last lines of its log."""
    last_lines = service.read_log()[-4000:].splitlines()[-12:]
    return "\n  ".join([f"{service.name} {state}. Its last lines:", *last_lines])


class FileLogService:
    """The part of a `Service` that reads its log from the file `log_path`."""

    log_path: Path

    def get_log_offset(self) -> float:
        """Return the size of the log in bytes."""
        return self.log_path.stat().st_size

    def read_log(self, offset: float = 0) -> str:
        """Return the log from the byte `offset` on."""
        with self.log_path.open("rb") as log:
            log.seek(int(offset))
            return log.read().decode(errors="replace")


class Process(FileLogService):
    """A `Service` that is a child process, with `directory` as its working and home directory."""

    def __init__(
        self,
        process_group: ProcessGroup,
        directory: Path,
        name: str,
        command: Command,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._process_group = process_group
        self._command = command
        self._directory = directory
        # An inherited KUBERNETES_SERVICE_HOST or ~/.kube/config would connect the program to another cluster.
        self._env = {"PATH": os.environ["PATH"], "HOME": str(directory), **(env or {})}
        self.log_path = directory / f"{name}-{os.getpid()}.log"
        self.log_path.touch()
        self._stop_reason = ""
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        """The id of the most recently started process."""
        assert self._process
        return self._process.pid

    def start(self) -> None:
        """Start the process, appending its output to the log."""
        with self.log_path.open("ab") as log:
            self._process = self._process_group.start(
                self._command, env=self._env, cwd=self._directory, stdout=log, stderr=log
            )

    def stop(self, reason: str = "") -> None:
        """Kill the process. `get_exit_state` then returns `reason`, if one is given, instead of the signal."""
        self._stop_reason = reason
        if self._process:
            self._process.kill()
            self._process.wait()

    def get_exit_state(self) -> str:
        """Return how the process terminated, or "" while it runs."""
        if self._stop_reason:
            return self._stop_reason
        if self._process is None:
            return ""
        status = self._process.poll()
        if status is None:
            return ""
        if status < 0:
            return f"was killed by {signal.Signals(-status).name}"
        return f"exited with status {status}"


class AdoptedProcess(FileLogService):
    """A `Service` that an earlier run has started. `pidfd` refers to it even after its `pid` has been reused."""

    def __init__(self, name: str, pid: int, pidfd: int, log_path: Path) -> None:
        self.name = name
        self.pid = pid
        self.log_path = log_path
        self._pidfd = pidfd
        self._stop_reason = ""

    def start(self) -> None:
        """Raise NotImplementedError: a restart replaces this service with a child process."""
        raise NotImplementedError(f"{self.name} was started by another run")

    def stop(self, reason: str = "") -> None:
        """Kill the process. `get_exit_state` then returns `reason`, if one is given."""
        self._stop_reason = reason
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        self._wait_for_exit(timeout=None)

    def get_exit_state(self) -> str:
        """Return "" while the process runs. Only its parent could have read its exit status."""
        if self._stop_reason:
            return self._stop_reason
        return "exited" if self._wait_for_exit(timeout=0) else ""

    def _wait_for_exit(self, timeout: int | None) -> bool:
        poller = select.poll()
        poller.register(self._pidfd, select.POLLIN)
        return bool(poller.poll(timeout))


class PodService:
    """A `Service` that is the first container of the pod with the manifest `pod`."""

    def __init__(self, api: KubeApi, pod: Json) -> None:
        self.name: str = pod["metadata"]["name"]
        self._api = api
        self._pod = pod
        self._path = get_object_path(pod)
        self._container_name = pod["spec"]["containers"][0]["name"]

    def start(self) -> None:
        """Create the pod."""
        self._api.create(self._pod)

    def stop(self) -> None:
        """Delete the pod gracefully, so that it disappears only after its process has released its ports."""
        self._api.delete(self._path)
        wait_until(f"{self.name} to stop", lambda: not self._api.get(self._path, ignore=[404]))

    def get_exit_state(self) -> str:
        """Return how the container terminated or why it cannot start, or "" while it runs."""
        return self._describe_termination(self._api.get(self._path, ignore=[404]))

    def get_log_offset(self) -> float:
        """Return the current time."""
        return time.time()

    def read_log(self, offset: float = 0) -> str:
        """Return the container's log since the time `offset`."""
        params = {"container": self._container_name}
        if offset:
            # A duration instead of a timestamp, since the clock of Docker Desktop's VM may differ from the host's.
            params["sinceSeconds"] = math.ceil(time.time() - offset)
        return self._api.call("GET", f"{self._path}/log", params=params, ignore=[400, 404]).decode(errors="replace")

    def _describe_termination(self, pod: Json) -> str:
        if not pod:
            return "was deleted"
        for container in pod["status"].get("containerStatuses", []):
            if container["name"] != self._container_name:  # A failed sidecar, such as the web UI, is irrelevant.
                continue
            if terminated := container["state"].get("terminated"):
                reason = terminated.get("message") or terminated.get("reason")
                return f"exited with status {terminated['exitCode']} ({reason})"
            waiting = container["state"].get("waiting", {})
            if waiting.get("reason", "").endswith(("Error", "NeverPull")):
                return f"could not start: {waiting.get('message')}"
        return ""
