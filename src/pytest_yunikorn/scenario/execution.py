"""The one function that runs a scenario on a testbed, so that a replay runs exactly like the run that it repeats."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_yunikorn.scenario.runner import ScenarioRunner, SkippedStep, UnconfirmedPrefix
from pytest_yunikorn.scenario.steps import Fault, Step, needs_proxy
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions, TrialResult, run_trial

# A delayed call, or a throttled one that is retried after a second, must end within the grace period.
MAX_DIVISOR_WITH_SLOW_FAULT = 1.5


@dataclass(frozen=True)
class ScenarioResult:
    """The outcome of `run_scenario`."""

    trial_result: TrialResult
    # An equivalent scenario that has only the steps that ran and had an effect.
    effective_steps: list[Step]
    refused_steps: list[SkippedStep]
    ineffective_steps: list[SkippedStep]
    unconfirmed_prefixes: list[UnconfirmedPrefix]
    # Less than the number of steps if a violation or an error ended the run early.
    started_step_count: int


def uses_proxy(steps: list[Step], cluster_name: str) -> bool:
    """Return whether `steps` run through the API proxy.

    On the local cluster they always do, so that removing a step does not change the latency of the scheduler's calls.
    """
    return cluster_name == "local" or any(needs_proxy(step) for step in steps)


def run_scenario(
    testbed: Testbed,
    steps: list[Step],
    *,
    name: str,
    command: str = "",
    require_effects: bool = True,
    grace_period_divisor: float = 1,
    on_result: Callable[[Trial, TrialResult], object] | None = None,
) -> ScenarioResult:
    """Run `steps` in a new trial on `testbed`.

    With `require_effects`, a step that is refused or has no effect makes the verdict inconclusive; turn it off for
    generated steps. See `TrialOptions` for `name`, `command` and `grace_period_divisor`, and `run_trial` for
    `on_result`.
    """
    if any(isinstance(step, Fault) and step.do in ("delay", "throttle") for step in steps):
        grace_period_divisor = min(grace_period_divisor, MAX_DIVISOR_WITH_SLOW_FAULT)
    proxied = uses_proxy(steps, testbed.subject.cluster)
    options = TrialOptions(name, command, proxied=proxied, grace_period_divisor=grace_period_divisor)
    runner = ScenarioRunner(steps, require_effects=require_effects)
    trial_result = run_trial(testbed, options, runner.run_steps, on_result)
    return ScenarioResult(
        trial_result,
        runner.get_effective_steps(),
        runner.refused_steps,
        runner.get_ineffective_steps(),
        runner.unconfirmed_prefixes,
        runner.started_count,
    )
