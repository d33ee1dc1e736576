"""Prints verdicts, and maps them to an exit status."""

from collections.abc import Iterable

import msgspec

from pytest_yunikorn.cli import HOLDS, INCONCLUSIVE, VIOLATED
from pytest_yunikorn.explanation import Explainer
from pytest_yunikorn.explanation.rendering import format_totals
from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles.evaluation import evaluate_state
from pytest_yunikorn.oracles.verdict import Status, Verdict
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.report import text
from pytest_yunikorn.report.verdict_json import build_verdict_json
from pytest_yunikorn.state.cluster_state import ClusterState


def print_verdicts(records: Iterable[Record], as_json: bool) -> int:
    """Evaluate and print each record, and return the exit status of the worst verdict."""
    statuses = set()
    for record in records:
        state = ClusterState(record)
        verdict = evaluate_state(state)
        statuses.add(verdict.status)
        if as_json:
            print(msgspec.json.encode(build_verdict_json(verdict, record)).decode())
        else:
            print(_format_report(verdict, state))
    if Status.VIOLATED in statuses:
        return VIOLATED
    return INCONCLUSIVE if Status.INCONCLUSIVE in statuses else HOLDS


def _format_report(verdict: Verdict, state: ClusterState) -> str:
    record = state.record
    lines = [
        f"{record.name} ({record.subject})" if record.name else str(record.subject),
        text.format_verdict(verdict, record),
        *text.format_attribution(attribute_findings(verdict.findings, record)),
        *text.format_missing_inputs(verdict),
        *text.format_exemptions(verdict),
        text.format_summary(verdict),
        _format_pending_pods(state),
    ]
    return text.escape_control_characters("\n".join(line for line in lines if line))


def _format_pending_pods(state: ClusterState) -> str:
    explanations = Explainer(state).explain_pods() if state.record.final else []
    if not explanations:
        return ""
    return f"{format_totals(explanations)} `yunikorn-e2e why` explains each."
