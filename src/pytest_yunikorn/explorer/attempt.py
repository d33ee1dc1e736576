"""Runs one generated scenario, and reduces its result to what a worker process returns to the campaign."""

from dataclasses import dataclass, field
from pathlib import Path

from pytest_yunikorn.explorer.coverage import compute_coverage
from pytest_yunikorn.explorer.symptom import Symptom, build_symptom, get_primary_finding, select_reportable_findings
from pytest_yunikorn.report.text import format_verdict
from pytest_yunikorn.scenario.execution import run_scenario
from pytest_yunikorn.scenario.steps import Step
from pytest_yunikorn.trial import Testbed, Trial, TrialResult


@dataclass
class Attempt:
    """The result of one run of a generated scenario. `symptom` is None if the run has no reportable finding."""

    # The steps that had an effect.
    steps: list[Step]
    symptom: Symptom | None = None
    summary: str = ""
    message: str = ""
    inconclusive_reason: str = ""
    coverage: set[str] = field(default_factory=set)
    # For each symptom that the next step may have masked before it was confirmed, the steps that led to it.
    unconfirmed_prefixes: dict[Symptom, list[Step]] = field(default_factory=dict)


def run_attempt(
    testbed: Testbed, steps: list[Step], evidence_directory: Path | None = None, grace_period_divisor: float = 1
) -> Attempt:
    """Run `steps`, and save the evidence of a reportable finding in `evidence_directory` if one is given."""
    attempt = Attempt(steps)

    # A trial that holds can have an advisory finding before the drain, and a violation after it. The last one counts.
    def handle_result(trial: Trial, result: TrialResult) -> None:
        if not result.is_drained:
            attempt.coverage = compute_coverage(result.record)
        attempt.inconclusive_reason = "; ".join(result.verdict.inconclusive_reasons)
        findings = select_reportable_findings(result.verdict, result.record)
        if findings:
            attempt.symptom = build_symptom(findings, result.record)
            attempt.summary = get_primary_finding(findings).summary
            attempt.message = format_verdict(result.verdict, result.record)
            if evidence_directory:
                trial.save_evidence(evidence_directory)

    scenario_result = run_scenario(
        testbed,
        steps,
        name="scenario.yaml",
        command="yunikorn-e2e replay scenario.yaml",
        require_effects=False,
        grace_period_divisor=grace_period_divisor,
        on_result=handle_result,
    )
    attempt.steps = scenario_result.effective_steps
    for prefix in scenario_result.unconfirmed_prefixes:
        attempt.unconfirmed_prefixes.setdefault(build_symptom(prefix.findings, prefix.record), prefix.steps)
    return attempt
