"""Renders a verdict for programs. The keys are public, and tests/test_formats.py pins them."""

from typing import Any

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles.exemptions import Exemption
from pytest_yunikorn.oracles.verdict import Finding, OracleResult, Verdict
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.report.text import count_exempt_objects

Json = dict[str, Any]
# A large cluster has many exemptions of one reason. All are counted, and this many are listed for each oracle.
MAX_LISTED_EXEMPTIONS = 100


def build_verdict_json(verdict: Verdict, record: Record) -> Json:
    """Return the object that `--json` prints for one record."""
    attribution = attribute_findings(verdict.findings, record)
    return {
        "name": record.name,
        "subject": str(record.subject),
        "resembles": [bug.id for bug in attribution.bugs],
        "regressions": [bug.id for bug in attribution.regressions],
        "unattributed": len(attribution.unattributed),
        "status": verdict.status.value,
        "checked": verdict.count_checked_objects(),
        "exempt": {reason.id: count for reason, count in count_exempt_objects(verdict).items()},
        "results": [_build_result_json(result) for result in verdict.results],
        "doubts": verdict.inconclusive_reasons,
    }


def _build_result_json(result: OracleResult) -> Json:
    return {
        "oracle": result.oracle,
        "title": result.title,
        "status": result.status.value,
        "findings": [_build_finding_json(finding) for finding in result.findings],
        "not_judged": result.describe_skipped_checks(),
        "checked": len(result.checked_ids),
        "exempt": len({exemption.ref for exemption in result.exemptions}),
        "exemptions": [_build_exemption_json(each) for each in dict.fromkeys(result.exemptions)][
            :MAX_LISTED_EXEMPTIONS
        ],
    }


def _build_finding_json(finding: Finding) -> Json:
    message = finding.describe()
    return {
        "objects": finding.objects,
        "summary": message.summary,
        "expected": message.expected,
        "actual": message.actual,
        "patience": finding.grace_period,
        "advisory": finding.advisory,
        "gap": finding.gap,
        "oracle": finding.oracle,
        "check": finding.check,
        "field": finding.compared_field,
    }


def _build_exemption_json(exemption: Exemption) -> Json:
    return {
        "object": exemption.ref,
        "reason": exemption.reason.id,
        "deadline": exemption.deadline,
        "until": exemption.reason.ends_when,
    }
