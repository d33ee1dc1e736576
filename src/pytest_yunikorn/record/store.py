"""Saves, finds and loads records and runs."""

from pathlib import Path

import msgspec

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.formats import FileType
from pytest_yunikorn.record.model import RECORD_FORMAT, Record
from pytest_yunikorn.record.redaction import redact, redact_text
from pytest_yunikorn.record.run import RUN_FILE, RUN_FORMAT, Run

__all__ = [
    "ARCHIVE_DIRECTORY",
    "RECORD_FILE",
    "find_records",
    "load_record",
    "load_run",
    "redact",
    "redact_text",
    "save_record",
]

RECORD_FILE = "record.json"
# The subdirectory of an evidence directory that has the evidence of earlier runs.
ARCHIVE_DIRECTORY = "earlier-runs"


def save_record(record: Record, directory: Path) -> None:
    """Write `record`, redacted, to `RECORD_FILE` in `directory`."""
    (directory / RECORD_FILE).write_bytes(msgspec.json.encode(redact(msgspec.to_builtins(record))))


def load_record(file: Path) -> Record:
    """Read the record in `file`, which may have an older format."""
    return FileType(RECORD_FILE, Record, RECORD_FORMAT).load(file)


def load_run(directory: Path) -> Run:
    """Read the `RUN_FILE` in `directory`."""
    return FileType(RUN_FILE, Run, RUN_FORMAT).load(directory / RUN_FILE)


def find_records(source: Path, *, may_be_none: bool = False) -> list[Path]:
    """Return the record files of a run directory, an evidence directory or one file. Earlier runs are left out."""
    if (source / RUN_FILE).exists():
        files = [source / test.evidence / RECORD_FILE for test in load_run(source).tests if test.evidence]
        if any(not file.resolve().is_relative_to(source.resolve()) for file in files):
            raise InputError(f"{source / RUN_FILE} names a directory outside the run.")
    elif source.is_file():
        files = [source]
    else:
        files = sorted(
            file for file in source.rglob(RECORD_FILE) if ARCHIVE_DIRECTORY not in file.relative_to(source).parts
        )
    if not files and not may_be_none:
        raise InputError(f"{source} holds no {RECORD_FILE}. Tests that pass leave one with --yunikorn-evidence always.")
    return files
