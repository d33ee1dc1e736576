"""Child processes that cannot outlive this process, unless it passes them to another."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self

from pytest_yunikorn.errors import SetupError

Command = Sequence[str | Path]


class ProcessGroup:
    """A process group that its leader, reaper.py, kills when the `with` block ends or this process exits."""

    def __init__(self, reaper_prefix: Command = ()) -> None:
        self._channel, reaper_channel = socket.socketpair()
        script = Path(__file__).with_name("reaper.py")
        with reaper_channel:
            self._reaper = subprocess.Popen(
                [*reaper_prefix, sys.executable, "-I", "-S", script],
                stdin=reaper_channel.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                process_group=0,
            )
        self._processes: list[subprocess.Popen[bytes]] = []
        self._is_detached = False

    @property
    def leader_pid(self) -> int:
        """The process id of the reaper."""
        return self._reaper.pid

    @property
    def channel_descriptor(self) -> int:
        """The reaper kills the group once every copy of this descriptor is closed."""
        return self._channel.fileno()

    def detach(self) -> None:
        """Leave the group running after the `with` block, for as long as another process has `channel_descriptor`."""
        self._is_detached = True
        for process in (self._reaper, *self._processes):
            detach_process(process)

    def start(self, command: Command, **options: Any) -> subprocess.Popen[bytes]:
        """Start `command` in the group, passing `options` to Popen."""
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(command, process_group=self._reaper.pid, **options)
        self._processes.append(process)
        return process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()
        if self._is_detached:
            return
        for process in self._processes:
            process.kill()
        self._reaper.communicate()
        for process in self._processes:
            process.wait()


class PrivateNetwork(ProcessGroup):
    """A process group in its own network namespace, which has only a loopback device.

    YuniKorn listens on fixed ports on every interface. The namespace keeps them private and lets clusters coexist.
    """

    def __init__(self, member_pid: int | None = None) -> None:
        """With `member_pid`, the group joins the namespace of that process, which another `PrivateNetwork` has."""
        self._request_lock = threading.Lock()
        prefix = ["unshare", "--user", "--map-root-user", "--net"]
        if member_pid:
            prefix = _build_nsenter_prefix(member_pid)
        try:
            super().__init__(prefix)
        except FileNotFoundError:
            raise SetupError("--cluster local needs unshare and nsenter: install util-linux.") from None
        try:
            self._send_request(b"loopback").close()
        except OSError:
            self._channel.close()
            stderr = self._reaper.communicate()[1].decode().strip()
            raise SetupError(
                f"--cluster local needs user namespaces, which are forbidden here ({stderr}). On Ubuntu run "
                "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere raise "
                "user.max_user_namespaces, or use --cluster kind."
            ) from None

    def start(self, command: Command, **options: Any) -> subprocess.Popen[bytes]:
        """Start `command` in the group and its network namespace."""
        return super().start([*_build_nsenter_prefix(self.leader_pid), *command], **options)

    def create_socket(self) -> socket.socket:
        """Return a new TCP socket in the network namespace."""
        return self._send_request(b"socket")

    def publish_port(self, port: int) -> int:
        """Forward a free port on the host's loopback to `port` in the namespace, and return the host's port."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._send_request(b"%d" % port, listener.fileno()).close()
            return int(listener.getsockname()[1])

    def _send_request(self, request: bytes, *descriptors: int) -> socket.socket:
        """The reaper responds to every request with a new socket."""
        with self._request_lock:
            socket.send_fds(self._channel, [request], descriptors)
            received_descriptors = socket.recv_fds(self._channel, 1, 1)[1]
        if not received_descriptors:
            raise ConnectionError("the reaper process of the network namespace has exited")
        new_socket = socket.socket(fileno=received_descriptors[0])
        new_socket.set_inheritable(False)
        return new_socket


def _build_nsenter_prefix(member_pid: int) -> list[str]:
    return ["nsenter", f"--target={member_pid}", "--user", "--net", "--preserve-credentials"]


def detach_process(process: subprocess.Popen[bytes]) -> None:
    """Let `process` outlive its object, which would otherwise warn of that. It can no longer be killed through it."""
    process.returncode = 0
    if process.stderr:
        process.stderr.close()


def run_command(
    *command: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
) -> str:
    """Run `command` and return its standard output. If it fails, raise SetupError with its last lines of output."""
    full_env = {**os.environ, **(env or {})}
    with ProcessGroup() as process_group:
        process = process_group.start(
            command, env=full_env, cwd=cwd, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        stdout, stderr = process.communicate()
    if process.returncode != 0:
        lines = (stderr or stdout).decode(errors="replace").strip().splitlines()
        raise SetupError(f"{Path(command[0]).name} {command[1]} failed: " + "\n".join(lines[-8:]))
    return stdout.decode()
