"""The cache of programs. An entry is used only once it is marked complete."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs.progress import get_run_id, show_progress

# The largest entry, a Go build with its modules, peaks slightly below this size.
REQUIRED_FREE_BYTES = 2 * 2**30


def get_cache_root() -> Path:
    """Return the cache directory: YUNIKORN_E2E_CACHE, or else the user's."""
    return Path(os.environ.get("YUNIKORN_E2E_CACHE") or platformdirs.user_cache_path("pytest-yunikorn")).absolute()


def get_cache_entry(name: str, description: str, populate: Callable[[Path], object]) -> Path:
    """Return the directory of the entry `name`. On first use, call `populate` with it and show `description`.

    The directory is populated in place instead of being renamed, because conda programs embed their prefix.
    """
    directory = get_cache_root() / name
    complete_marker = directory / ".complete"
    if complete_marker.exists():
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        require_free_space(directory.parent, REQUIRED_FREE_BYTES)
        with _lock_entry(directory, description):
            if not complete_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                with show_progress(description):
                    populate(directory)
                complete_marker.touch()
    except OSError as error:
        raise SetupError(
            f"{description} failed: {error}. Free some disk space, or move the cache with YUNIKORN_E2E_CACHE."
        ) from None
    return directory


def require_free_space(directory: Path, required_bytes: int) -> None:
    """Raise OSError if the file system of `directory` has less than `required_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < required_bytes:
        raise OSError(
            f"the disk of {directory} is full, with {free_bytes >> 20} MiB free of {required_bytes >> 20} needed"
        )


@contextmanager
def _lock_entry(directory: Path, description: str) -> Iterator[None]:
    """Hold the entry's lock. A wait is shown unless the holder is a worker of this run, which shows its own work."""
    lock = filelock.FileLock(f"{directory}.lock")
    holder_file = Path(f"{directory}.holder")
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        if get_run_id() and holder_file.exists() and holder_file.read_text() == get_run_id():
            lock.acquire()
        else:
            with show_progress(f"waiting for another run that is {description}", once_per_run=True):
                lock.acquire()
    try:
        holder_file.write_text(get_run_id())
        yield
    finally:
        lock.release()
