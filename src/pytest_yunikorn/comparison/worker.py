"""The jobs that a comparison's worker processes run. Each process has one cluster with one build."""

import random
import time

from msgspec.structs import replace

from pytest_yunikorn.comparison.outcome import Aspect, AspectKind, Outcome, extract_values, find_failed_checks
from pytest_yunikorn.errors import HarnessError, SetupError, Unsupported
from pytest_yunikorn.explorer.worker import get_testbed
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.scenario.execution import run_scenario
from pytest_yunikorn.scenario.steps import Step, format_step
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed, Trial, TrialResult


def run_steps(settings: Settings, steps: list[Step], is_independent: bool) -> Outcome:
    """Run `steps` on this process's cluster. With `is_independent`, no earlier run can influence the outcome."""
    try:
        testbed = get_testbed(settings)
        if is_independent:
            testbed.dirty_marker.touch()
            # Ties depend on where the whole seconds of creation times fall, so that must not repeat.
            time.sleep(random.random())
        return _observe_scenario(testbed, steps)
    except SetupError:
        raise
    except Unsupported:
        return Outcome(is_unsupported=True)
    except HarnessError as error:
        return Outcome(inconclusive_reason=str(error))


def _observe_scenario(testbed: Testbed, steps: list[Step]) -> Outcome:
    outcome = Outcome(subject=testbed.subject)

    def handle_result(trial: Trial, result: TrialResult) -> None:
        if not result.is_drained:
            outcome.values = extract_values(result.record, steps, trial.cluster.id)
        outcome.failed_checks |= find_failed_checks(result.verdict, result.record)

    scenario_result = run_scenario(testbed, steps, name="scenario.yaml", require_effects=False, on_result=handle_result)
    trial_result = scenario_result.trial_result
    outcome.is_violated = trial_result.verdict.status is Status.VIOLATED
    outcome.has_scheduler_failure = trial_result.record.scheduler_failure is not None
    outcome.started_step_count = scenario_result.started_step_count
    if trial_result.is_drained:
        outcome.started_step_count += 1
    if trial_result.verdict.status is Status.INCONCLUSIVE:
        outcome.inconclusive_reason = "; ".join(trial_result.verdict.inconclusive_reasons) or "nothing was checked"
    refused_indexes = {refused.index for refused in scenario_result.refused_steps}
    for index, step in enumerate(steps):
        aspect = Aspect(AspectKind.STEP, (format_step(replace(step, hurry=False)),))
        outcome.values[aspect] = "refused" if index in refused_indexes else "accepted"
    return outcome
