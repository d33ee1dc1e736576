"""Caches what a new API server writes to etcd, such as its RBAC roles. Writing that takes half of its start-up."""

import os
from contextlib import suppress
from pathlib import Path

from pytest_yunikorn.programs.cache import get_cache_root

# etcd rebuilds its database from this write-ahead log. It is append-only, so a running etcd's can be copied.
LOG_PATH = Path("member/wal/0000000000000000-0000000000000000.wal")
# etcd preallocates the log with 64 MB of zeros. This many are kept, since the last record may end in zeros.
PADDING_BYTES = 4096


class EtcdSeed:
    """The initial content of `data_directory`, for the API server in `server_directory` and the program `etcd`."""

    def __init__(self, data_directory: Path, server_directory: Path, etcd: Path) -> None:
        self._log = data_directory / LOG_PATH
        # Each program's directory in the cache is named after its version.
        names = [path.relative_to(get_cache_root()).parts[0] for path in (server_directory, etcd)]
        self._cached_log = get_cache_root() / f"{'-'.join(names)}.wal"

    def restore(self) -> bool:
        """Copy the cached log to the data directory. Return False if there is none."""
        if not self._cached_log.exists():
            return False
        self._log.parent.mkdir(parents=True)
        self._log.write_bytes(self._cached_log.read_bytes())
        return True

    def save(self) -> None:
        """Cache the data directory's log, unless the cache is read-only."""
        content = self._log.read_bytes().rstrip(b"\0") + bytes(PADDING_BYTES)
        temporary_file = self._cached_log.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            temporary_file.write_bytes(content)
            temporary_file.replace(self._cached_log)
