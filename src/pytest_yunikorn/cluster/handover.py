"""Passes a local cluster from one run to the next, through programs/keeper.py.

A cluster runs for as long as some process holds the channels of its process groups. Only one run receives them, so two
runs never share a cluster, and a run that is killed takes its cluster with it.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_yunikorn import programs
from pytest_yunikorn.cluster.locks import acquire_file_lock
from pytest_yunikorn.cluster.runtime_directory import LOCK_FILE, create_root_directory, open_runtime_directory
from pytest_yunikorn.programs.process_group import detach_process

# Seconds after which a kept cluster that no run has claimed ends.
IDLE_TIMEOUT = 15 * 60
# Seconds. A keeper that has just been started responds once Python has loaded.
CLAIM_TIMEOUT = 10
MAX_DESCRIPTOR_COUNT = 32
SOCKET_FILE = "keeper.sock"


@dataclass(frozen=True)
class ClaimedCluster:
    """The arguments of `hand_over_cluster`, as the next run receives them."""

    directory: Path
    descriptors: list[int]


def hand_over_cluster(directory: Path, descriptors: list[int], timeout: float = IDLE_TIMEOUT) -> None:
    """Have a keeper hold `descriptors` and the runtime directory `directory`, for at most `timeout` seconds."""
    (directory / SOCKET_FILE).unlink(missing_ok=True)
    with (
        socket.socket(socket.AF_UNIX) as listener,
        _open_socket_address(directory) as address,
        acquire_file_lock(directory / LOCK_FILE, shared=True) as lock,
    ):
        listener.bind(address)
        listener.listen()
        inherited_descriptors = [listener.fileno(), lock, *descriptors]
        script = Path(programs.__file__).with_name("keeper.py")
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(timeout), *map(str, inherited_descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=directory,
            pass_fds=inherited_descriptors,
            start_new_session=True,
        )
    detach_process(keeper)


def claim_cluster(cleanup: ExitStack) -> ClaimedCluster | None:
    """Take over an idle kept cluster, if any. It ends when `cleanup` closes, unless it is handed over again."""
    for socket_file in sorted(create_root_directory().glob(f"*/{SOCKET_FILE}")):
        with ExitStack() as claim:
            try:
                directory = claim.enter_context(open_runtime_directory(socket_file.parent.name))
                descriptors = _receive_descriptors(directory)
            except OSError:  # Another run has the cluster, or it has ended.
                continue
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                claim.callback(os.close, descriptor)
            if descriptors:
                cleanup.enter_context(claim.pop_all())
                return ClaimedCluster(directory, descriptors)
    return None


def stop_kept_clusters() -> int:
    """End each kept cluster that no run is using, and return their number."""
    stopped_count = 0
    with ExitStack() as cleanup:
        while claim_cluster(cleanup):
            stopped_count += 1
    return stopped_count


def _receive_descriptors(directory: Path) -> list[int]:
    with socket.socket(socket.AF_UNIX) as connection, _open_socket_address(directory) as address:
        connection.settimeout(CLAIM_TIMEOUT)
        connection.connect(address)
        return socket.recv_fds(connection, 1, MAX_DESCRIPTOR_COUNT)[1]


@contextmanager
def _open_socket_address(directory: Path) -> Iterator[str]:
    """A socket's address has at most 107 bytes, which the path of `directory` may exceed."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_FILE}"
    finally:
        os.close(descriptor)
