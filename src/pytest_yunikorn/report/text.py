"""Renders a verdict as text."""

import re
from collections import Counter, defaultdict

from pytest_yunikorn.known_bugs import Attribution, select_notable_findings
from pytest_yunikorn.oracles.exemptions import Reason
from pytest_yunikorn.oracles.verdict import Finding, Status, Verdict
from pytest_yunikorn.record.events import HistoryEvent
from pytest_yunikorn.record.model import Record

# The most findings of one oracle, and faults of one finding, that a message shows.
MAX_SHOWN = 3
LABEL_WIDTH = 9


def escape_control_characters(text: str) -> str:
    """Escape what could control a terminal, since names and log lines come from the cluster."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def find_related_faults(finding: Finding, record: Record) -> list[HistoryEvent]:
    """Return the first few faults that hit the objects of `finding`."""
    faults = record.history.find_faults() if record.history else []
    refs = set(finding.objects)
    return [fault for fault in faults if not refs.isdisjoint(fault.objects)][:MAX_SHOWN]


def format_verdict(verdict: Verdict, record: Record) -> str:
    """Render the first few violations of each oracle, then the advisories, then why the run is inconclusive."""
    lines = []
    for advisory in False, True:
        for result in verdict.results:
            findings = [finding for finding in result.findings if finding.advisory == advisory]
            if findings and verdict.status is not Status.HOLDS:
                findings = select_notable_findings(findings, record)
            if findings:
                lines.append(f"{result.oracle} {result.title}: {'advisory' if advisory else 'violated'}")
            for finding in findings[:MAX_SHOWN]:
                lines += _format_finding(finding, record)
            if len(findings) > MAX_SHOWN:
                lines.append(f"  and {len(findings) - MAX_SHOWN:,} more")
    lines += [f"inconclusive: {reason}" for reason in verdict.inconclusive_reasons]
    return escape_control_characters("\n".join(lines))


def format_summary(verdict: Verdict) -> str:
    """Render the verdict as one sentence."""
    if verdict.status is Status.VIOLATED:
        violations = verdict.violations
        others = f", and {len(violations) - 1:,} more" if len(violations) > 1 else ""
        return f"Violated: {violations[0].summary}{others}."
    if verdict.status is Status.INCONCLUSIVE:
        return f"Inconclusive: {verdict.inconclusive_reasons[0]}."
    applicable_count = len([result for result in verdict.results if result.status is Status.HOLDS])
    exempt_count = len({exemption.ref for exemption in verdict.exemptions})
    return (
        f"Holds: {applicable_count} of {len(verdict.results)} oracles applied. "
        f"Objects checked: {verdict.count_checked_objects():,}. Exempt from some check: {exempt_count:,}."
    )


def count_exempt_objects(verdict: Verdict) -> Counter[Reason]:
    """Return how many distinct objects have an exemption of each reason."""
    pairs = dict.fromkeys((exemption.reason, exemption.ref) for exemption in verdict.exemptions)
    return Counter(reason for reason, _ in pairs)


def format_exemptions(verdict: Verdict) -> list[str]:
    """Render one line for each reason of exemption, with its count of objects."""
    counts = count_exempt_objects(verdict).most_common()
    return [f"exempt: {count:,} {reason.id} ({reason.description})" for reason, count in counts]


def format_missing_inputs(verdict: Verdict) -> list[str]:
    """Render one line for each part that the record lacks, with the oracles that needed it."""
    oracles_by_input = defaultdict(list)
    for result in verdict.results:
        for missing in result.missing_inputs:
            oracles_by_input[missing].append(result.oracle)
    return [
        f"not checked, wholly or in part, without {name}: {', '.join(ids)}" for name, ids in oracles_by_input.items()
    ]


def format_attribution(attribution: Attribution) -> list[str]:
    """Render the known bugs that the findings match, and say if they leave any finding unexplained."""
    lines = [f"looks like {bug.id}: {bug.title}" for bug in attribution.bugs]
    lines += [
        f"regression of {bug.id}, which this build should not have: {bug.title}" for bug in attribution.regressions
    ]
    violations = [finding for finding in attribution.unattributed if not finding.advisory]
    if attribution.bugs and violations:
        lines.append(f"no known bug explains {len(violations):,} of the violations, such as: {violations[0].summary}")
    return lines


def _format_finding(finding: Finding, record: Record) -> list[str]:
    message = finding.describe()
    start_time = record.history.start_time if record.history else 0
    rows = [("expected", message.expected), ("actual", message.actual)]
    rows += [(f"{fault.at - start_time:.2f} s", fault.describe()) for fault in find_related_faults(finding, record)]
    continuation = "\n" + " " * (LABEL_WIDTH + 3)
    return [
        f"  {message.summary}",
        *(f"  {label:<{LABEL_WIDTH}} " + text.replace("\n", continuation) for label, text in rows),
    ]
