"""Output directories, in which only files that this package wrote, and nobody edited, are replaced or deleted.

Each directory has a manifest with the SHA-256 of those files. Any other file is a user file.
"""

import fcntl
import hashlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.store import ARCHIVE_DIRECTORY

MANIFEST_FILE = ".manifest.json"
EvidenceKind = Literal["failed", "xfailed", "passed"]
# How many earlier sets of evidence a directory keeps. Each kind is counted alone, so a pass never evicts a failure.
RETENTION: dict[EvidenceKind, int] = {"failed": 10, "xfailed": 1, "passed": 0}


class _Manifest(msgspec.Struct):
    owner: str = ""
    kind: EvidenceKind = "failed"
    digests: dict[str, str] = msgspec.field(default_factory=dict)


def claim_directory(directory: Path, owner: str) -> Path:
    """Return the directory of `owner`, such as a test id: `directory`, or a sibling if another owner has that."""
    sibling = directory.with_name(f"{directory.name}-{hashlib.sha256(owner.encode()).hexdigest()[:8]}")
    if sibling.exists():
        return sibling
    with _edit_manifest(directory) as manifest:
        if manifest.owner in ("", owner):
            manifest.owner = owner
            return directory
    return sibling


@contextmanager
def replace_evidence(directory: Path, kind: EvidenceKind = "failed") -> Iterator[Path]:
    """Yield a staging directory. Its files then replace the evidence in `directory`, which is archived first."""
    with tempfile.TemporaryDirectory() as staging_directory:
        yield Path(staging_directory)
        files = sorted(Path(staging_directory).iterdir())
        with _edit_manifest(directory) as manifest:
            _archive_files(directory, manifest, [file.name for file in files])
            manifest.kind = kind
            for file in files:
                _write_file(directory / file.name, file.read_bytes(), manifest)
            _prune_archive(directory / ARCHIVE_DIRECTORY)


@contextmanager
def update_files(directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose files are then written to `directory` as by `write_file`."""
    with tempfile.TemporaryDirectory() as staging_directory:
        yield Path(staging_directory)
        for file in Path(staging_directory).iterdir():
            write_file(directory / file.name, file.read_bytes())


def write_file(path: Path, content: bytes) -> None:
    """Write `path` atomically. A user file of that name is first renamed, for example to `bug.saved-1.md`."""
    with _edit_manifest(path.parent) as manifest:
        if _is_user_file(path, manifest) and not (path.is_file() and path.read_bytes() == content):
            candidates = (path.with_stem(f"{path.stem}.saved-{number}") for number in itertools.count(1))
            path.rename(next(candidate for candidate in candidates if not os.path.lexists(candidate)))
        _write_file(path, content, manifest)


def is_user_file(path: Path) -> bool:
    """Return whether `path` exists and was either not written by this module or edited since."""
    return _is_user_file(path, _load_manifest(path.parent))


def delete_own_files(directory: Path) -> None:
    """Delete the unedited files that this module wrote in `directory`, and the directory if that empties it."""
    manifest = _load_manifest(directory)
    for path in _list_recorded_files(directory, manifest):
        if not _is_user_file(path, manifest):
            path.unlink()
    (directory / MANIFEST_FILE).unlink(missing_ok=True)
    with suppress(OSError):  # User files remain.
        directory.rmdir()


def _load_manifest(directory: Path) -> _Manifest:
    try:
        return msgspec.json.decode((directory / MANIFEST_FILE).read_bytes(), type=_Manifest)
    except (FileNotFoundError, msgspec.DecodeError):
        return _Manifest()  # Every file then counts as a user file.


@contextmanager
def _edit_manifest(directory: Path) -> Iterator[_Manifest]:
    """Create `directory`, lock it against other processes, and save its manifest after the block."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            manifest = _load_manifest(directory)
            yield manifest
            (directory / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
        finally:
            os.close(descriptor)
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"The output directory {directory} cannot be written: {cause}") from None


def _is_user_file(path: Path, manifest: _Manifest) -> bool:
    if path.is_symlink() or path.is_dir():
        return True
    return path.exists() and manifest.digests.get(path.name) != hashlib.sha256(path.read_bytes()).hexdigest()


def _list_recorded_files(directory: Path, manifest: _Manifest) -> list[Path]:
    # Listing the directory keeps a name such as "../x" in an edited manifest from reaching outside it.
    return [path for path in directory.glob("*") if path.name in manifest.digests]


def _write_file(path: Path, content: bytes, manifest: _Manifest) -> None:
    partial_path = path.with_name(f".{path.name}.partial")
    partial_path.write_bytes(content)
    partial_path.replace(path)
    manifest.digests[path.name] = hashlib.sha256(content).hexdigest()


def _archive_files(directory: Path, manifest: _Manifest, new_names: list[str]) -> None:
    """Move the current evidence, and any user file that has one of `new_names`, to a new archive entry."""
    paths = {*_list_recorded_files(directory, manifest), *(directory / name for name in new_names)}
    existing_paths = [path for path in paths if os.path.lexists(path)]
    if existing_paths:
        entry = directory / ARCHIVE_DIRECTORY / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
        entry.mkdir(parents=True)
        (entry / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
        for path in existing_paths:
            path.rename(entry / path.name)
    manifest.digests = {}


def _prune_archive(archive: Path) -> None:
    entries = sorted((file.parent for file in archive.glob(f"*/{MANIFEST_FILE}")), reverse=True)
    for kind, retained_count in RETENTION.items():
        entries_of_kind = [entry for entry in entries if _load_manifest(entry).kind == kind]
        for entry in entries_of_kind[retained_count:]:
            delete_own_files(entry)
    with suppress(OSError):  # It is absent, or has entries.
        archive.rmdir()
