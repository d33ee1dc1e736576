"""The parts of a record that may be absent, such as the history of a dump that was loaded from a file."""

from enum import StrEnum
from typing import TypeVar

T = TypeVar("T")


class Input(StrEnum):
    """A part of a record. The value names it in messages."""

    DUMP = "a state dump"
    HISTORY = "the history of a run"
    CACHE = "the k8shim's cache"
    PODS = "the API's pods"
    NODES = "the API's nodes"
    TRACKERS = "the usage trackers of a run"


class MissingInput(Exception):
    """A query needs a part that the record lacks. It makes the calling check not applicable."""

    def __init__(self, missing: Input) -> None:
        super().__init__(f"it needs {missing}")
        self.missing = missing


def require_input(value: T | None, name: Input) -> T:
    """Return `value`, or raise `MissingInput` if it is None."""
    if value is None:
        raise MissingInput(name)
    return value
