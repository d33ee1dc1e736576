"""Writes and deletes the directory of a group. `trial.directory` preserves the files that a user added or edited."""

import textwrap
from pathlib import Path

from pytest_yunikorn.explorer.groups import GROUP_FILE, Group
from pytest_yunikorn.explorer.state import write_json_atomically
from pytest_yunikorn.record.store import redact_text
from pytest_yunikorn.trial.directory import MANIFEST_FILE, delete_own_files, write_file

SCENARIO_FILE = "scenario.yaml"
BUG_REPORT_FILE = "bug.md"


def save_group(group: Group, directory: Path, evidence_directory: Path | None = None) -> None:
    """Write the files of `group` to `directory`. The files in `evidence_directory` replace the old evidence."""
    if evidence_directory:
        delete_own_files(directory)
        for file in evidence_directory.glob("*"):
            if file.is_file() and file.name != MANIFEST_FILE:
                write_file(directory / file.name, file.read_bytes())
    write_file(directory / SCENARIO_FILE, group.scenario.encode())
    write_file(directory / BUG_REPORT_FILE, _format_bug_report(group).encode())
    save_group_counts(group, directory)


def save_group_counts(group: Group, directory: Path) -> None:
    """Write only group.json, which is the one file that depends on `occurrence_count`."""
    write_json_atomically(directory / GROUP_FILE, group)


def delete_group(directory: Path) -> None:
    """Delete the group's files, and `directory` itself unless user files remain in it."""
    (directory / GROUP_FILE).unlink(missing_ok=True)
    delete_own_files(directory)


def _format_code_block(text: str) -> str:
    return textwrap.indent(redact_text(text).rstrip("\n"), "    ")


def _format_bug_report(group: Group) -> str:
    paragraphs = [f"# {group.summary}", f"Seen on {group.subject}: {group.format_recurrence()}."]
    if group.known_bugs:
        paragraphs.append(f"Attributed to {' and '.join(group.known_bugs)}.")
    paragraphs += [
        "## Steps",
        f"Sizes are in units of 100m CPU. Run this with `yunikorn-e2e replay {SCENARIO_FILE}`:",
        _format_code_block(group.scenario),
        "## Violations",
        _format_code_block(group.message),
    ]
    return "\n\n".join(paragraphs) + "\n"
