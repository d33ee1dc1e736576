"""The base types of findings. Each oracle's module defines the subclasses that its checks yield.

Code reads a finding's type and fields. `describe` renders it for people, and nothing parses that text.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from typing_extensions import override

from pytest_yunikorn.record.model import FindingKey
from pytest_yunikorn.record.resources import are_equal, format_resources, subtract_resources
from pytest_yunikorn.state.pod_views import PodViews

# The seconds that events get to propagate when no timer of YuniKorn's is involved.
# The slowest periodic loop that changes its accounting runs every second.
DEFAULT_GRACE_PERIOD = 2.0
# A timer with fewer seconds than this left is awaited. A longer one gives an exemption.
MAX_AWAITED_TIMER = 10


class Message(NamedTuple):
    """A finding as text."""

    summary: str
    expected: str
    actual: str


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One deviation from an oracle's rule."""

    # For how many seconds it must persist to count. 0 is for a fact of the history, which cannot disappear.
    grace_period: float = DEFAULT_GRACE_PERIOD
    # No document makes the promise, or the input cannot prove that it is broken.
    advisory: bool = False
    # `evaluate_oracles` fills in the ids of the oracle and the check.
    oracle: str = ""
    check: str = ""

    @property
    def objects(self) -> tuple[str, ...]:
        """References to the objects at fault."""
        raise NotImplementedError

    @property
    def compared_field(self) -> str:
        """The name of the field that deviates, where a check compares several fields of one object."""
        return ""

    @property
    def gap(self) -> str:
        """The difference between the actual and the expected amount, where those are numeric."""
        return ""

    @property
    def key(self) -> FindingKey:
        """The finding's identity across oracle passes."""
        return FindingKey(self.oracle, self.check, self.objects[0], self.compared_field)

    @property
    def summary(self) -> str:
        """The first line of the finding's message."""
        return self.describe().summary

    def describe(self) -> Message:
        """Render the finding."""
        raise NotImplementedError


class ObjectFinding(Finding, frozen=True):
    """A finding on the one object `ref`."""

    ref: str

    @property
    @override
    def objects(self) -> tuple[str, ...]:
        return (self.ref,)


class PodFinding(Finding, frozen=True):
    """A finding on the current state of one pod."""

    pod: PodViews

    @property
    @override
    def objects(self) -> tuple[str, ...]:
        return (self.pod.ref,)

    def build_message(self, predicate: str, expected: str) -> Message:
        """Return the message `POD predicate`, with the three views as the actual state."""
        actual = "   ".join(f"{source}: {view}" for source, view in self.pod.describe().items())
        return Message(f"{self.pod.ref} {predicate}", expected, actual)


class FieldMismatch(ObjectFinding, frozen=True):
    """A field of the state dump differs from the value that follows from `source`."""

    field: str
    expected: object
    actual: object
    # Where the expected value comes from, for the message only.
    source: str

    @property
    @override
    def compared_field(self) -> str:
        return self.field

    @property
    @override
    def gap(self) -> str:
        if isinstance(self.expected, dict) and isinstance(self.actual, dict):
            return format_resources(subtract_resources(self.actual, self.expected))
        if isinstance(self.expected, int) and isinstance(self.actual, int):
            return str(self.actual - self.expected)
        return ""

    @property
    def is_too_low(self) -> bool:
        """Whether the field is numeric, and no amount in it exceeds the expected one."""
        if isinstance(self.expected, dict) and isinstance(self.actual, dict):
            return all(amount <= 0 for amount in subtract_resources(self.actual, self.expected).values())
        return isinstance(self.expected, int) and isinstance(self.actual, int) and self.actual < self.expected

    @override
    def describe(self) -> Message:
        summary = f"{self.field} of {self.ref} differs from {self.source}"
        if isinstance(self.expected, dict) and isinstance(self.actual, dict):
            return Message(summary, format_resources(self.expected), format_resources(self.actual))
        return Message(summary, str(self.expected), str(self.actual))


def compare_field(ref: str, field: str, *, expected: object, actual: object, source: str) -> Iterator[FieldMismatch]:
    """Yield a finding unless `actual` equals `expected`. Dicts are compared as resources, ignoring zeros."""
    if expected == actual:
        return
    if isinstance(expected, dict) and isinstance(actual, dict) and are_equal(expected, actual):
        return
    yield FieldMismatch(ref, field, expected, actual, source)
