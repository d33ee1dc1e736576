"""Runs scenarios on both builds, confirms their contrasts, and shrinks the confirmed ones."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from pytest_yunikorn.comparison.cluster_pair import ClusterPair
from pytest_yunikorn.comparison.contrast import Category, Contrast, OutcomePair, find_contrasts
from pytest_yunikorn.comparison.recurrence import MAX_MISS_COUNT, Recurrence, check_recurrence, compute_repetition_count
from pytest_yunikorn.comparison.result import (
    MIN_COMPARED_COUNT,
    ComparisonResult,
    Difference,
    Observation,
    UnconfirmedViolation,
)
from pytest_yunikorn.comparison.shrinking import shrink_difference
from pytest_yunikorn.comparison.sources import NamedScenario
from pytest_yunikorn.known_bugs.bug import BUGS
from pytest_yunikorn.programs.progress import report_notice
from pytest_yunikorn.scenario.loader import format_scenario
from pytest_yunikorn.scenario.steps import Step

# Seconds. A difference that is confirmed near the deadline still gets the minimum.
MIN_SHRINK_TIMEOUT = 60
MAX_SHRINK_TIMEOUT = 120
MAX_REASON_LENGTH = 300
# For a scenario that is expected to differ. Any reproducer can lose a race in its first runs.
MAX_ATTEMPT_COUNT = 3


@dataclass(frozen=True)
class _ShrinkJob:
    difference: Difference
    steps: list[Step]
    contrasts: list[Contrast]


class DifferenceSearch:
    """Writes its findings to `result`. Each cluster pair calls `run_jobs` on a thread of its own."""

    def __init__(
        self, result: ComparisonResult, scenarios: Iterator[NamedScenario], deadline: float, shard_count: int = 1
    ) -> None:
        self._result = result
        self._scenarios = scenarios
        self._deadline = deadline
        self._shard_count = shard_count
        # Guards `result` and all fields. It is not held during a run.
        self._lock = threading.Lock()
        self._shrink_jobs: deque[_ShrinkJob] = deque()
        self._differences_by_signature: dict[tuple[Category, str], Difference] = {}
        self._test_count = 0
        self._started_count = 0
        self._unsupported_count = 0

    def run_jobs(self, clusters: ClusterPair) -> None:
        """Run jobs until none remains. Each contrast is decided and shrunk, even after the deadline."""
        while job := self._take_job():
            if isinstance(job, _ShrinkJob):
                self._shrink_difference(clusters, job)
            else:
                self._compare_scenario(clusters, job)

    def _take_job(self) -> NamedScenario | _ShrinkJob | None:
        with self._lock:
            if self._shrink_jobs:
                return self._shrink_jobs.popleft()
            if time.monotonic() >= self._deadline and self._has_enough_scenarios():
                return None
            self._started_count += 1
            return next(self._scenarios, None)

    def _has_enough_scenarios(self) -> bool:
        """A slow machine takes longer than the deadline to reach a verdict, instead of giving none."""
        # If most scenarios are inconclusive, more time would not help.
        inconclusive_count = min(len(self._result.inconclusive_reasons), MIN_COMPARED_COUNT)
        return self._started_count - inconclusive_count - self._unsupported_count >= MIN_COMPARED_COUNT

    def _compare_scenario(self, clusters: ClusterPair, scenario: NamedScenario) -> None:
        attempt_count = MAX_ATTEMPT_COUNT if scenario.is_expected_to_differ else 1
        is_nondeterministic = False
        for attempt_index in range(attempt_count):
            pair = clusters.run_steps(scenario.steps)
            with self._lock:
                if attempt_index == 0:
                    self._count_scenario(scenario, pair)
                observed_contrasts = find_contrasts(pair)
                contrasts = self._remove_reported(observed_contrasts)
            if contrasts:
                recurrence = self._test_contrasts(clusters, scenario, contrasts)
                if recurrence.contrasts:
                    return
                is_nondeterministic = not pair.inconclusive_reason
            elif observed_contrasts:
                return
        if is_nondeterministic:
            with self._lock:
                self._result.nondeterministic_count += 1

    def _test_contrasts(self, clusters: ClusterPair, scenario: NamedScenario, contrasts: list[Contrast]) -> Recurrence:
        with self._lock:
            self._test_count += 1
            repetition_count = compute_repetition_count(self._test_count, len(contrasts), self._shard_count)
            # It stays there if the comparison is interrupted.
            self._result.undecided_sources.append(scenario.name)
        run_pair = partial(clusters.run_steps, scenario.steps, is_independent=True)
        recurrence = check_recurrence(contrasts, run_pair, repetition_count, MAX_MISS_COUNT)
        with self._lock:
            if recurrence.is_decided:
                self._result.undecided_sources.remove(scenario.name)
            if recurrence.is_confirmed:
                for group in _group_by_cause(self._remove_reported(recurrence.contrasts)):
                    self._add_difference(scenario, group, recurrence)
            self._add_unconfirmed_violation(scenario, contrasts, recurrence)
        return recurrence

    def _count_scenario(self, scenario: NamedScenario, pair: OutcomePair) -> None:
        result = self._result
        if scenario.is_file:
            result.remaining_files.remove(scenario.name)
        if pair.is_unsupported:
            result.unsupported_count += 1
            self._unsupported_count += 1
        elif pair.inconclusive_reason:
            result.inconclusive_reasons.append(f"{scenario.name}: {pair.inconclusive_reason[:MAX_REASON_LENGTH]}")
        else:
            result.compared_count += 1

    def _remove_reported(self, contrasts: list[Contrast]) -> list[Contrast]:
        """One change can alter hundreds of scenarios, and confirming each would leave no time to find another."""
        reported = self._differences_by_signature
        signatures = {contrast.signature for contrast in contrasts}
        for difference in self._result.differences:
            if any(reported.get(signature) is difference for signature in signatures):
                difference.similar_count += 1
        remaining = [contrast for contrast in contrasts if contrast.signature not in reported]
        # The behaviour that comes with a reported finding is not a further difference.
        if _select_findings(contrasts) and not _select_findings(remaining):
            return []
        return remaining

    def _add_difference(self, scenario: NamedScenario, contrasts: list[Contrast], recurrence: Recurrence) -> None:
        title = _format_title(contrasts)
        difference = Difference(
            category=contrasts[0].category,
            title=title,
            known_bugs=list(contrasts[0].bug_ids),
            observations=_build_observations(contrasts),
            source=scenario.name,
            pair_count=recurrence.pair_count + 1,
            miss_count=recurrence.miss_count,
            original_step_count=len(scenario.steps),
            step_count=len(scenario.steps),
            scenario=format_scenario(scenario.steps, title),
        )
        self._result.differences.append(difference)
        for contrast in contrasts:
            self._differences_by_signature[contrast.signature] = difference
        if scenario.bug_id in difference.known_bugs:
            difference.is_shrunk = True  # The file is that bug's minimal reproducer.
        else:
            self._shrink_jobs.append(_ShrinkJob(difference, scenario.steps, contrasts))
        report_notice(f"{difference.category}: {title}")

    def _add_unconfirmed_violation(
        self, scenario: NamedScenario, contrasts: list[Contrast], recurrence: Recurrence
    ) -> None:
        if recurrence.is_confirmed:
            return
        for contrast in contrasts:
            if contrast.category is Category.BROKEN and not contrast.bug_ids:
                text = format_scenario(scenario.steps)
                violation = UnconfirmedViolation(scenario.name, str(contrast.aspect), contrast.detail, text)
                self._result.unconfirmed_violations.append(violation)
                return

    def _shrink_difference(self, clusters: ClusterPair, job: _ShrinkJob) -> None:
        with self._lock:
            time_share = (self._deadline - time.monotonic()) / (1 + len(self._shrink_jobs))
        timeout = min(max(time_share, MIN_SHRINK_TIMEOUT), MAX_SHRINK_TIMEOUT)
        steps, contrasts = shrink_difference(job.steps, job.contrasts, clusters, timeout)
        with self._lock:
            difference = job.difference
            difference.title = _format_title(contrasts)
            difference.observations = _build_observations(contrasts)
            difference.step_count = len(steps)
            difference.scenario = format_scenario(steps, difference.title)
            difference.is_shrunk = True


def _select_findings(contrasts: list[Contrast]) -> list[Contrast]:
    return [contrast for contrast in contrasts if contrast.category is not Category.DIFFERENT]


def _group_by_cause(contrasts: list[Contrast]) -> list[list[Contrast]]:
    """Within one scenario, the contrasts of one category are one difference, unless they show different known bugs."""
    groups: dict[tuple[Category, tuple[str, ...]], list[Contrast]] = {}
    # A finding is listed without the behaviour that it comes with.
    for contrast in _select_findings(contrasts) or contrasts:
        groups.setdefault((contrast.category, contrast.bug_ids), []).append(contrast)
    return list(groups.values())


def _format_title(contrasts: list[Contrast]) -> str:
    first = contrasts[0]
    if first.bug_ids:
        return "; ".join(f"{bug_id}: {BUGS[bug_id].title}" for bug_id in first.bug_ids)
    if first.category is Category.DIFFERENT:
        return f"{first.aspect}: {first.base_value} on the base build, {first.new_value} on the new one"
    return f"{first.aspect}: {first.detail}"


def _build_observations(contrasts: list[Contrast]) -> list[Observation]:
    return [Observation(str(each.aspect), each.base_value, each.new_value, each.detail) for each in contrasts]
