"""The result of evaluating the oracles on a record."""

from enum import StrEnum

import msgspec

from pytest_yunikorn.errors import HarnessError
from pytest_yunikorn.oracles.exemptions import Exemption
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, MAX_AWAITED_TIMER, Finding
from pytest_yunikorn.state.inputs import Input

__all__ = [
    "DEFAULT_GRACE_PERIOD",
    "MAX_AWAITED_TIMER",
    "Finding",
    "OracleResult",
    "OracleViolation",
    "Status",
    "Verdict",
]


class Status(StrEnum):
    """The outcome of one oracle, or of all. The values appear in JSON."""

    HOLDS = "holds"
    VIOLATED = "violated"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not applicable"


class OracleResult(msgspec.Struct):
    """What one oracle's checks reported."""

    oracle: str
    title: str
    status: Status
    findings: list[Finding]
    exemptions: list[Exemption]
    # The UIDs of the pods, and the references of the other objects, that the checks examined.
    checked_ids: set[str]
    # The parts of the record for lack of which some check did not run.
    missing_inputs: list[Input]
    # The kinds of object of which some check found none, such as "gangs".
    absent_kinds: list[str]

    def describe_skipped_checks(self) -> list[str]:
        """Render why some of the checks had nothing to examine."""
        return [
            *(f"it needs {missing}" for missing in self.missing_inputs),
            *(f"there are no {kind}" for kind in self.absent_kinds),
        ]


class Verdict(msgspec.Struct):
    """The overall status, with each oracle's result."""

    status: Status
    results: list[OracleResult]
    inconclusive_reasons: list[str]

    @property
    def violations(self) -> list[Finding]:
        """The findings that fail the run."""
        return [finding for result in self.results for finding in result.findings if not finding.advisory]

    @property
    def advisories(self) -> list[Finding]:
        """The findings that are only reported."""
        return [finding for result in self.results for finding in result.findings if finding.advisory]

    @property
    def findings(self) -> list[Finding]:
        """The violations, then the advisories."""
        return self.violations + self.advisories

    @property
    def exemptions(self) -> list[Exemption]:
        """The exemptions of all oracles."""
        return [exemption for result in self.results for exemption in result.exemptions]

    def count_checked_objects(self) -> int:
        """Return how many distinct objects at least one oracle examined."""
        return len(set[str]().union(*(result.checked_ids for result in self.results)))


class OracleViolation(HarnessError):
    """An oracle was violated."""
