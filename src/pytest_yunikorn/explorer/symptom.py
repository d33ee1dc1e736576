"""Classifies the findings of one scenario run."""

from dataclasses import dataclass

from pytest_yunikorn.known_bugs import attribute_findings, select_notable_findings
from pytest_yunikorn.oracles.registry import ORACLES
from pytest_yunikorn.oracles.verdict import Finding, Verdict
from pytest_yunikorn.record.model import Record

# Causes come before their effects: a crash or a lost pod explains the sums that are wrong because of it.
ORACLE_PRECEDENCE = ["ALIVE", "RESTART", "RELEASE", "G1", "O1", "O6a", "SIZE", "PROGRESS"]


@dataclass(frozen=True)
class Symptom:
    """What must stay the same while a scenario is shrunk."""

    # The oracle and check of the primary finding.
    check: str
    # The ids of the known bugs, if they explain every finding.
    known: tuple[str, ...]


def select_reportable_findings(verdict: Verdict, record: Record) -> list[Finding]:
    """Return the violations, or else the advisory findings that are attributed to a known bug."""
    if verdict.violations:
        return verdict.violations
    advisories = select_notable_findings(verdict.advisories, record)
    unattributed_keys = {finding.key for finding in attribute_findings(advisories, record).unattributed}
    return [finding for finding in advisories if finding.key not in unattributed_keys]


def get_primary_finding(findings: list[Finding]) -> Finding:
    """Return the finding that most likely causes the others."""
    precedence = [*ORACLE_PRECEDENCE, *ORACLES]
    return min(findings, key=lambda finding: precedence.index(finding.oracle))


def build_symptom(findings: list[Finding], record: Record) -> Symptom:
    """Return the symptom of `findings`."""
    attribution = attribute_findings(findings, record)
    primary = get_primary_finding(attribution.unattributed or findings)
    bug_ids = tuple(bug.id for bug in attribution.bugs) if attribution.is_known else ()
    return Symptom(f"{primary.oracle} {primary.check}", bug_ids)
