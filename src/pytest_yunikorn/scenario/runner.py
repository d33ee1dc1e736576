"""Runs a list of steps in a trial, and tracks which of them had an effect."""

from contextlib import ExitStack
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_yunikorn.cluster.api import ApiError
from pytest_yunikorn.cluster.config import ConfigRefused
from pytest_yunikorn.faults.rules import Rule
from pytest_yunikorn.oracles.verdict import Finding, Status
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.scenario.convergence import is_creating_placeholders
from pytest_yunikorn.scenario.executor import NoEffect, StepExecutor
from pytest_yunikorn.scenario.ignored_fields import find_ignored_fields, reset_ignored_fields
from pytest_yunikorn.scenario.references import drop_dangling_references
from pytest_yunikorn.scenario.steps import Fault, HoldWatch, Step, format_step
from pytest_yunikorn.trial import Trial
from pytest_yunikorn.workloads.validation import OptionError


@dataclass(frozen=True)
class SkippedStep:
    """A step that did not change the cluster. `index` is its position in the scenario, from 0."""

    index: int
    step: Step
    reason: str


@dataclass(frozen=True)
class UnconfirmedPrefix:
    """Findings that were present after `steps`, and whose grace period had not ended when the next step started."""

    steps: list[Step]
    findings: list[Finding]
    record: Record


class ScenarioRunner:
    """Runs `steps` once. With `require_effects`, a step or field without an effect makes the trial inconclusive."""

    def __init__(self, steps: list[Step], *, require_effects: bool) -> None:
        self._steps = steps
        self._require_effects = require_effects
        self.started_count = 0
        self._fault_rules: dict[int, Rule] = {}
        self._no_op_steps: list[SkippedStep] = []
        # The steps that Kubernetes, YuniKorn or the validation of their options rejected.
        self.refused_steps: list[SkippedStep] = []
        self.unconfirmed_prefixes: list[UnconfirmedPrefix] = []

    def run_steps(self, trial: Trial) -> None:
        """Run the steps as the body of `trial`. The first violation raises `OracleViolation`."""
        executor = StepExecutor(trial)
        executor.configure_partition(self._steps)
        with ExitStack() as watch_hold:
            last_held_index = -1
            for index, step in enumerate(self._steps):
                self.started_count += 1
                if isinstance(step, HoldWatch):
                    watch_hold.close()
                    watch_hold.enter_context(trial.proxy.hold_watch("pods", step.then))
                    last_held_index = index + step.steps
                    if step.then == "resume" and not _get_held_indexes(self._steps, index):
                        self._no_op_steps.append(SkippedStep(index, step, "no step runs while the watch is held"))
                    continue
                self._execute_step(executor, index, step)
                if index >= last_held_index:
                    watch_hold.close()
                    if not step.hurry:
                        self._wait_for_convergence(trial)
        executor.wait_for_placeholder_timeouts()
        if self._require_effects:
            self._report_missing_effects(trial)

    def get_ineffective_steps(self) -> list[SkippedStep]:
        """Return the steps that ran, were not refused, and changed nothing."""
        ineffective_steps = list(self._no_op_steps)
        for index, rule in self._fault_rules.items():
            if not rule.has_fired:
                ineffective_steps.append(SkippedStep(index, self._steps[index], "the fault was armed and never fired"))
        return sorted(ineffective_steps, key=lambda skipped: skipped.index)

    def get_effective_steps(self) -> list[Step]:
        """Return an equivalent scenario that has only the steps that ran and had an effect."""
        skipped_indexes = {skipped.index for skipped in self.refused_steps + self.get_ineffective_steps()}
        return remove_steps(self._steps[: self.started_count], skipped_indexes)

    def _execute_step(self, executor: StepExecutor, index: int, step: Step) -> None:
        try:
            if isinstance(step, Fault):
                self._fault_rules[index] = executor.arm_fault(step)
            else:
                executor.execute_step(step)
        except NoEffect as error:
            self._no_op_steps.append(SkippedStep(index, step, str(error)))
        except (ConfigRefused, OptionError) as error:
            self.refused_steps.append(SkippedStep(index, step, str(error)))
        except ApiError as error:
            if not 400 <= error.status < 500:
                raise
            self.refused_steps.append(SkippedStep(index, step, str(error)))

    def _wait_for_convergence(self, trial: Trial) -> None:
        def is_call_delayed() -> bool:
            # The next steps then run between the delayed call and its response.
            return any(rule.in_flight and rule.delay for rule in self._fault_rules.values())

        record, findings = trial.monitor.wait_for_convergence(is_call_delayed, is_creating_placeholders)
        # The final evaluation confirms the findings that follow the last step.
        if findings and self.started_count < len(self._steps):
            self.unconfirmed_prefixes.append(UnconfirmedPrefix(self._steps[: self.started_count], findings, record))

    def _report_missing_effects(self, trial: Trial) -> None:
        if not self._format_missing_effects():
            return
        # A violation takes precedence, including one that only the drain reveals. A fault can still fire meanwhile.
        if trial.evaluate().verdict.status is not Status.HOLDS:
            return
        messages = self._format_missing_effects()
        if not messages:
            return
        drained = trial.drain()
        if drained and drained.verdict.status is Status.HOLDS:
            for message in messages:
                trial.recorder.harness_errors.add(message)

    def _format_missing_effects(self) -> list[str]:
        problems = [(skipped.index, f"was refused: {skipped.reason}") for skipped in self.refused_steps]
        problems += [(skipped.index, f"had no effect: {skipped.reason}") for skipped in self.get_ineffective_steps()]
        for index, step in enumerate(self._steps):
            for field in find_ignored_fields(step):
                problems.append((index, f"has a field with no effect: {field.format_message()}"))
        return [f"step {index + 1} ({format_step(self._steps[index])}) {text}" for index, text in sorted(problems)]


def remove_steps(steps: list[Step], removed_indexes: set[int]) -> list[Step]:
    """Return `steps` without those at `removed_indexes` and without ignored fields, keeping the others' timing."""
    remaining_steps: list[Step] = []
    for index, step in enumerate(steps):
        if index in removed_indexes:
            # The removed step's wait for convergence moves to its predecessor.
            if remaining_steps and not step.hurry:
                remaining_steps[-1] = replace(remaining_steps[-1], hurry=False)
            continue
        if isinstance(step, HoldWatch):
            held_indexes = set(_get_held_indexes(steps, index)) - removed_indexes
            step = replace(step, steps=max(1, len(held_indexes)))
        remaining_steps.append(step)
    return [reset_ignored_fields(step) for step in drop_dangling_references(remaining_steps)]


def _get_held_indexes(steps: list[Step], hold_index: int) -> list[int]:
    """Return the indexes of the steps that run during the `HoldWatch` at `hold_index`. The next one ends it."""
    hold = steps[hold_index]
    assert isinstance(hold, HoldWatch)
    held_indexes = []
    for index in range(hold_index + 1, min(hold_index + 1 + hold.steps, len(steps))):
        if isinstance(steps[index], HoldWatch):
            break
        held_indexes.append(index)
    return held_indexes
