"""The outcome of a test that has `known_bug` marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase

from pytest_yunikorn.known_bugs.attribution import attribute_findings
from pytest_yunikorn.known_bugs.bug import Bug
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.events import get_object_name
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.settings import RELEASES, parse_version


class Outcome(Enum):
    """What a test showed of one marked bug. The values are stored in run.json."""

    # The bug did not occur, and was not expected to.
    ABSENT = "absent"
    REPRODUCED = "reproduced"
    # It occurred on a build that should not have it.
    REGRESSED = "regressed"
    # It did not occur on a release that has it, so the test no longer reproduces it.
    MISSING = "lost its power"
    # It did not occur, which is possible by chance.
    NOT_REPRODUCED = "not reproduced"
    # It did not occur on an unknown build.
    FIXED = "fixed"


@dataclass(frozen=True)
class Expectation:
    """A `known_bug` mark: `bug` violates one of the oracles `violates`, and only on objects that match `on`."""

    bug: Bug
    violates: Sequence[str]
    on: Sequence[str]
    # The test is about something else, and need not show the bug.
    incidental: bool = False

    def covers(self, finding: Finding, faulted_refs: set[str]) -> bool:
        """Return whether every object of `finding` matches `on`."""
        for ref in finding.objects:
            name = f"pod/{get_object_name(ref)}" if ref.startswith("pod/") else ref
            is_faulted = "faulted" in self.on and ref in faulted_refs
            if not is_faulted and not any(fnmatchcase(name, pattern) for pattern in self.on):
                return False
        return True


def assess_expectations(
    expectations: list[Expectation], violations: list[Finding], record: Record
) -> dict[Bug, Outcome]:
    """Return the outcome of each marked bug. Return {} if a violation is not a known bug on the marked objects."""
    if not expectations:
        return {}
    attribution = attribute_findings(violations, record, assumed=[each.bug for each in expectations])
    faults = record.history.find_faults() if record.history else []
    faulted_refs = {ref for fault in faults for ref in fault.objects}

    def shows_bug(finding: Finding, bug: Bug) -> bool:
        bugs = attribution.bugs_by_finding[finding.key]
        # A later bug can share its cause with one that the release has. Only a fixed bug can regress.
        if bug.is_newer_than(record.subject) and any(other.affects(record.subject) for other in bugs):
            return False
        return bug in bugs

    def has_occurred(expectation: Expectation) -> bool:
        return any(
            finding.oracle in expectation.violates
            and shows_bug(finding, expectation.bug)
            and expectation.covers(finding, faulted_refs)
            for finding in violations
        )

    occurred = [expectation for expectation in expectations if has_occurred(expectation)]
    is_covered = all(any(each.covers(finding, faulted_refs) for each in occurred) for finding in violations)
    if attribution.unattributed or not is_covered:
        return {}
    return {expectation.bug: _get_outcome(expectation, occurred, record) for expectation in expectations}


def _get_outcome(expectation: Expectation, occurred: list[Expectation], record: Record) -> Outcome:
    bug, release = expectation.bug, record.subject.release
    if expectation in occurred:
        return Outcome.REPRODUCED if bug.affects(record.subject) else Outcome.REGRESSED
    if expectation.incidental or not bug.affects(record.subject):
        return Outcome.ABSENT
    # Another bug may have ended the run before this one could occur.
    if bug.race or occurred:
        return Outcome.NOT_REPRODUCED
    is_known_release = bool(release) and parse_version(release) <= parse_version(RELEASES[-1])
    return Outcome.MISSING if is_known_release else Outcome.FIXED
