"""Decides how many rounds of the benchmark to run."""

import time
from collections.abc import Callable

from pytest_yunikorn.comparison.metrics import Sample
from pytest_yunikorn.comparison.ratios import MIN_ROUND_COUNT, estimate_ratios, is_regression_suspected
from pytest_yunikorn.comparison.result import ComparisonResult
from pytest_yunikorn.errors import HarnessError, SetupError

MAX_FAILED_ROUND_COUNT = 3
# The estimate takes quadratic time, and more rounds would narrow no interval usefully.
MAX_ROUND_COUNT = 500
# While a regression is suspected, the number of rounds doubles, at most this many times.
MAX_EXTENSION_COUNT = 2


def compare_performance(
    result: ComparisonResult, measure_round: Callable[[], tuple[Sample, Sample]], deadline: float
) -> None:
    """Measure until `deadline`, and longer if there are too few rounds or a regression is suspected. Update `result`.

    The intervals are examined only a few times, because a test after every round would find noise sooner or later.
    """
    rounds: list[tuple[Sample, Sample]] = []
    errors: list[str] = []

    def measure_rounds(min_round_count: int) -> None:
        while len(rounds) < MAX_ROUND_COUNT and len(errors) < MAX_FAILED_ROUND_COUNT:
            if len(rounds) >= min_round_count and time.monotonic() >= deadline:
                return
            try:
                rounds.append(measure_round())
            except SetupError:
                raise
            except HarnessError as error:
                errors.append(str(error))

    try:
        measure_rounds(MIN_ROUND_COUNT)
        for _ in range(MAX_EXTENSION_COUNT):
            if is_regression_suspected(estimate_ratios(rounds)):
                measure_rounds(2 * len(rounds))
    finally:  # Ctrl-C keeps the finished rounds.
        result.ratios = estimate_ratios(rounds)
        if not result.ratios:
            result.performance_error = f"{len(rounds)} of the required {MIN_ROUND_COUNT} rounds finished"
            if errors:
                result.performance_error += f": {errors[-1]}"
