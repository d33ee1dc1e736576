"""What an entry of the catalog consists of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.settings import parse_version
from pytest_yunikorn.state.cluster_state import ClusterState

# Returns whether a finding shows the bug's cause, and not only its symptom.
Cause = Callable[[Finding, ClusterState], bool]


class Component(Enum):
    """Where a bug is. The embedded core cannot have one of the shim."""

    CORE = "core"
    SHIM = "shim"


@dataclass(frozen=True)
class Consequence:
    """Findings that may follow from a bug: those that `matches` accepts, on the objects that `find_objects` returns."""

    matches: Callable[[Finding], bool]
    # Receives a finding that shows the bug's cause.
    find_objects: Callable[[Finding, ClusterState], Iterable[str]]


@dataclass(frozen=True, eq=False)
class Bug:
    """A defect of YuniKorn's, present from the release `since` until the release `fixed_in`."""

    id: str
    title: str
    component: Component
    cause: Cause
    consequences: Sequence[Consequence] = ()
    since: str = "0"
    fixed_in: str = ""
    # It occurs in only some runs of the same steps.
    race: bool = False
    # Most runs show it as an advisory finding, so summaries leave that finding out.
    pervasive: bool = False

    def affects(self, subject: SystemUnderTest) -> bool:
        """Return whether `subject` can have the bug. An unknown build counts as newer than every release."""
        if self.component is Component.SHIM and not subject.has_shim:
            return False
        if not subject.release:
            return not self.fixed_in
        if self.fixed_in and parse_version(subject.release) >= parse_version(self.fixed_in):
            return False
        return not self.is_newer_than(subject)

    def is_newer_than(self, subject: SystemUnderTest) -> bool:
        """Return whether `subject` is a release before `since`."""
        return bool(subject.release) and parse_version(subject.release) < parse_version(self.since)


BUGS: dict[str, Bug] = {}


def define_bug(
    bug_id: str,
    title: str,
    component: Component,
    *,
    consequences: Sequence[Consequence] = (),
    since: str = "0",
    fixed_in: str = "",
    race: bool = False,
    pervasive: bool = False,
) -> Callable[[Cause], Cause]:
    """Return a decorator that adds a bug to `BUGS`, with the decorated predicate as its cause."""

    def register(cause: Cause) -> Cause:
        if bug_id in BUGS:
            raise ValueError(f"there already is a known bug {bug_id}")
        BUGS[bug_id] = Bug(bug_id, title, component, cause, consequences, since, fixed_in, race, pervasive)
        return cause

    return register
