"""Turns paired measurements into a ratio with a confidence interval.

The order within a round is random, so for identical builds a round's log ratio is symmetric about 0, under any load.
That is all that Wilcoxon's signed-rank interval assumes, and an outlier does not widen it as it would Student's.
"""

import math
import statistics
from enum import StrEnum
from itertools import combinations_with_replacement

from pytest_yunikorn.comparison.metrics import METRIC_UNITS, THROUGHPUT_METRICS, Metric, Sample
from pytest_yunikorn.record.objects import Data

CONFIDENCE = 0.999
# With fewer rounds, `estimate_median` has no interval at `CONFIDENCE`.
MIN_ROUND_COUNT = 14
# Two builds of one source can differ slightly in every round, so the whole interval must lie beyond this factor.
TOLERATED_FACTOR = 1.05
# A metric is unchanged only if its interval excludes a change by this factor.
RELEVANT_FACTOR = 1.2
# About how much of an interval's width remains with four times the rounds.
EXTENDED_INTERVAL_FRACTION = 0.4


class Trend(StrEnum):
    """What an interval shows of the new build. The values appear in JSON."""

    WORSE = "worse"
    BETTER = "better"
    UNCHANGED = "unchanged"
    UNDECIDED = "undecided"


class Ratio(Data):
    """One metric on both builds. `ratio` is new over base, between `lower_bound` and `upper_bound`."""

    metric: Metric
    unit: str
    base_value: float
    new_value: float
    ratio: float
    lower_bound: float
    upper_bound: float
    round_count: int
    trend: Trend


def is_regression_suspected(ratios: list[Ratio]) -> bool:
    """Return whether no regression is confirmed, but more rounds would confirm one if its estimate stayed."""
    if any(each.trend is Trend.WORSE for each in ratios):
        return False
    for each in ratios:
        cost_factor = 1 / each.ratio if each.metric in THROUGHPUT_METRICS else each.ratio
        margin = math.sqrt(each.upper_bound / each.lower_bound) ** EXTENDED_INTERVAL_FRACTION
        if cost_factor > max(math.sqrt(RELEVANT_FACTOR), TOLERATED_FACTOR * margin):
            return True
    return False


def estimate_ratios(rounds: list[tuple[Sample, Sample]]) -> list[Ratio]:
    """Return each metric's ratio, or none if there are too few `rounds`. A round is a base and a new sample."""
    if len(rounds) < MIN_ROUND_COUNT:
        return []
    ratios = []
    for metric in Metric:
        log_ratios = [math.log(new[metric] / base[metric]) for base, new in rounds]
        lower_bound, estimate, upper_bound = (math.exp(value) for value in estimate_median(log_ratios))
        ratio = Ratio(
            metric=metric,
            unit=METRIC_UNITS[metric],
            base_value=statistics.median(base[metric] for base, _ in rounds),
            new_value=statistics.median(new[metric] for _, new in rounds),
            ratio=estimate,
            lower_bound=lower_bound,
            upper_bound=upper_bound,
            round_count=len(rounds),
            trend=_classify_interval(metric, lower_bound, upper_bound),
        )
        ratios.append(ratio)
    return ratios


def estimate_median(values: list[float]) -> tuple[float, float, float]:
    """Return the lower bound, the Hodges-Lehmann estimate and the upper bound of the median of `values`."""
    averages = sorted((first + second) / 2 for first, second in combinations_with_replacement(values, 2))
    count = len(values)
    # The normal approximation of the signed-rank statistic, which is conservative this far in the tails.
    distribution = statistics.NormalDist(len(averages) / 2, math.sqrt(count * (count + 1) * (2 * count + 1) / 24))
    index = math.floor(distribution.inv_cdf((1 - CONFIDENCE) / 2))
    return averages[index], statistics.median(averages), averages[-1 - index]


def _classify_interval(metric: Metric, lower_bound: float, upper_bound: float) -> Trend:
    if lower_bound > TOLERATED_FACTOR:
        return Trend.BETTER if metric in THROUGHPUT_METRICS else Trend.WORSE
    if upper_bound < 1 / TOLERATED_FACTOR:
        return Trend.WORSE if metric in THROUGHPUT_METRICS else Trend.BETTER
    if lower_bound > 1 / RELEVANT_FACTOR and upper_bound < RELEVANT_FACTOR:
        return Trend.UNCHANGED
    return Trend.UNDECIDED
