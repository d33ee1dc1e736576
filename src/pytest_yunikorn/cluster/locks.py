"""File locks between processes that share a cluster. The kernel releases a process's locks when it exits."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def acquire_file_lock(file: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Lock `file` for the block, and yield its descriptor. Without `wait`, a held lock raises BlockingIOError."""
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    with file.open("a") as handle:
        fcntl.flock(handle, operation)
        yield handle.fileno()


@contextmanager
def lock_cluster(runtime_directory: Path, *, exclusive: bool) -> Iterator[None]:
    """Hold the cluster's readers-writer lock for the block."""
    with ExitStack() as locks:
        # A waiting process holds the entry lock, so that shared holders cannot starve an exclusive one.
        with acquire_file_lock(runtime_directory / "entry.lock"):
            locks.enter_context(acquire_file_lock(runtime_directory / "cluster.lock", shared=not exclusive))
        yield
