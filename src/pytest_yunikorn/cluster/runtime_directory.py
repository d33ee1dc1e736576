"""A private directory for each run's cluster. Any run deletes the directories that no live process has locked."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pytest_yunikorn.cluster.locks import acquire_file_lock
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs.process_group import run_command

# Has the command, one argument per line, that deletes the run's resources outside its directory.
CLEANUP_COMMAND_FILE = "undo"
# Each process that uses the directory has a shared lock on this file.
LOCK_FILE = "alive"


@contextmanager
def open_runtime_directory(name: str) -> Iterator[Path]:
    """Yield the directory `name`. Processes that pass the same name share it, and the last to exit deletes it."""
    root = create_root_directory()
    directory = root / name
    try:
        with ExitStack() as locks:
            with acquire_file_lock(root / "lock"):
                _delete_unused_directories(root)
                directory.mkdir(exist_ok=True)
                locks.enter_context(acquire_file_lock(directory / LOCK_FILE, shared=True))
            yield directory
    finally:
        with acquire_file_lock(root / "lock"):
            _delete_unused_directories(root)


def create_root_directory() -> Path:
    """Return the parent of this user's runtime directories, creating it if needed."""
    root = Path(tempfile.gettempdir()) / f"pytest-yunikorn-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or stat.S_IMODE(status.st_mode) != 0o700:
        raise SetupError(f"{root} stores private keys, so you must own it with mode 0700: remove it, or set TMPDIR.")
    return root


def _delete_unused_directories(root: Path) -> None:
    for directory in root.iterdir():
        if not directory.is_dir():
            continue
        command_file = directory / CLEANUP_COMMAND_FILE
        # If the command fails, as when Docker is stopped, the directory remains and a later run retries.
        with (
            suppress(BlockingIOError, SetupError, FileNotFoundError),
            acquire_file_lock(directory / LOCK_FILE, wait=False),
        ):
            if command_file.exists():
                run_command(*command_file.read_text().splitlines())
            shutil.rmtree(directory)
