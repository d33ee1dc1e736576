"""Reads a test's marks, and derives its evidence directory and its command line."""

import hashlib
import os
import re
import shlex
from pathlib import Path

import pytest

from pytest_yunikorn.errors import HarnessError
from pytest_yunikorn.known_bugs import BUGS, Expectation
from pytest_yunikorn.oracles.registry import ORACLES
from pytest_yunikorn.plugin.facts import EXCLUSIVE_FIXTURES, uses_fixture
from pytest_yunikorn.settings import Settings

# A file name has at most 255 bytes, and evidence files add a suffix to their directory's name.
MAX_NAME_LENGTH = 100


def get_expectations(item: pytest.Item) -> list[Expectation]:
    """Return the `known_bug` marks of `item`."""
    return [_parse_known_bug(mark) for mark in item.iter_markers("known_bug")]


def get_strict_oracles(node: pytest.Item | pytest.Collector) -> list[str]:
    """Return the oracles that the `strict` marks of `node` name."""
    return _validate_oracles([name for mark in node.iter_markers("strict") for name in mark.args])


def needs_exclusive_use(item: pytest.Item) -> bool:
    """Return whether the marks or fixtures of `item` rule out other tests on the same scheduler."""
    has_mark = bool(item.get_closest_marker("exclusive") or item.get_closest_marker("known_bug"))
    return has_mark or uses_fixture(item, *EXCLUSIVE_FIXTURES)


def get_evidence_path(item: pytest.Item) -> Path:
    """Return SUITE/TEST, such as `upstream.nodes/test_label` for `e2e/upstream/test_nodes.py::test_label`."""
    directories = [name for name in Path(item.nodeid.partition("::")[0]).parent.parts if name != ".."]
    if directories and directories[0] in ("e2e", "tests", "test"):
        del directories[0]
    suite = ".".join([*directories, item.path.stem.removesuffix(".scenario").removeprefix("test_")])
    return Path(_to_file_name(suite), _to_file_name(_get_name_in_file(item).replace("::", ".")))


def get_relative_id(item: pytest.Item, start: Path) -> str:
    """Return the id of `item` with its path relative to `start`. Its node id depends on pytest's rootdir."""
    return f"{os.path.relpath(item.path, start)}::{_get_name_in_file(item)}"


def format_command(item: pytest.Item, settings: Settings) -> str:
    """Return the command line that runs `item` alone with `settings`."""
    words = ["pytest", get_relative_id(item, item.config.invocation_params.dir), *settings.to_options()]
    repeat_count = item.config.getoption("count", 1)
    if repeat_count != 1:  # Without pytest-repeat's option, the id of a repetition does not exist.
        words.append(f"--count={repeat_count}")
    return shlex.join(words)


def _get_name_in_file(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2] or item.name


def _to_file_name(name: str) -> str:
    """A name that has to be changed gets a hash, so that it stays distinct."""
    file_name = re.sub(r"^\.|[^\w.\[\]-]", "_", name, flags=re.ASCII)[:MAX_NAME_LENGTH]
    if name and file_name == name:
        return name
    return f"{file_name}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _parse_known_bug(mark: pytest.Mark) -> Expectation:
    if len(mark.args) != 1 or mark.args[0] not in BUGS or mark.kwargs.keys() - {"incidental"} != {"violates", "on"}:
        raise HarnessError(f"Write known_bug(id, violates=..., on=...), with one of these ids: {', '.join(BUGS)}.")
    oracles = _validate_oracles(_to_list(mark.kwargs["violates"]))
    return Expectation(BUGS[mark.args[0]], oracles, _to_list(mark.kwargs["on"]), mark.kwargs.get("incidental", False))


def _to_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _validate_oracles(names: list[str]) -> list[str]:
    if unknown_names := [name for name in names if name not in ORACLES]:
        raise HarnessError(f"There is no oracle {unknown_names[0]}. There are: {', '.join(ORACLES)}.")
    return names
