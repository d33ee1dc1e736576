"""The result of a comparison. It is stored as comparison.json, so field names are JSON keys."""

from msgspec import field

from pytest_yunikorn.comparison.contrast import Category
from pytest_yunikorn.comparison.ratios import Ratio, Trend
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record.objects import Data

COMPARISON_FORMAT = 1
# With fewer conclusive scenarios, the absence of differences means little, unless they were all that was asked for.
MIN_COMPARED_COUNT = 10


class ResultData(Data, omit_defaults=False):
    """Every key is always present."""


class Observation(ResultData):
    """The value of one aspect on each build."""

    aspect: str
    base: str
    new: str
    detail: str


class Difference(ResultData):
    """A confirmed difference, with the smallest scenario that shows it."""

    category: Category
    title: str
    known_bugs: list[str]
    observations: list[Observation]
    # The file or the seed of the scenario in which it was found.
    source: str
    # The pairs of runs of that scenario. All but `miss_count` showed the difference.
    pair_count: int
    original_step_count: int
    step_count: int
    scenario: str
    miss_count: int = 0
    is_shrunk: bool = False
    # Other scenarios that showed a contrast with the same signature. They were not repeated.
    similar_count: int = 0
    scenario_file: str = ""
    command: str = ""


class UnconfirmedViolation(ResultData):
    """A violation on the new build only, which was not repeated often enough to count. It may be a race."""

    source: str
    check: str
    summary: str
    scenario: str


class ComparisonResult(ResultData):
    """Everything that a comparison has found so far."""

    format: int = COMPARISON_FORMAT
    status: Status = Status.INCONCLUSIVE
    base: str = ""
    new: str = ""
    seed: int = 1
    shard: str = "1/1"
    elapsed_seconds: float = 0
    differences: list[Difference] = field(default_factory=list)
    ratios: list[Ratio] = field(default_factory=list)
    # Why `ratios` is empty although performance was to be measured.
    performance_error: str = ""
    compared_count: int = 0
    # Compared scenarios that differed in the first pair of runs, but also between two runs of one build.
    nondeterministic_count: int = 0
    unsupported_count: int = 0
    inconclusive_reasons: list[str] = field(default_factory=list)
    unconfirmed_violations: list[UnconfirmedViolation] = field(default_factory=list)
    # Scenarios with a contrast that was neither confirmed nor refuted.
    undecided_sources: list[str] = field(default_factory=list)
    remaining_files: list[str] = field(default_factory=list)
    # Ctrl-C or an error ended the comparison.
    is_interrupted: bool = False

    def get_differences(self, category: Category) -> list[Difference]:
        """Return the differences of `category`."""
        return [difference for difference in self.differences if difference.category is category]

    def get_ratios(self, trend: Trend) -> list[Ratio]:
        """Return the ratios that have `trend`."""
        return [ratio for ratio in self.ratios if ratio.trend is trend]

    def decide_status(self, required_scenario_count: int) -> Status:
        """Return the verdict. `required_scenario_count` is 0 if only performance was to be compared."""
        if self.get_differences(Category.BROKEN) or self.get_differences(Category.DIFFERENT):
            return Status.VIOLATED
        if self.get_ratios(Trend.WORSE):
            return Status.VIOLATED
        if self.is_interrupted or self.undecided_sources:
            return Status.INCONCLUSIVE
        if required_scenario_count == 0:
            is_decided = bool(self.ratios) and not self.get_ratios(Trend.UNDECIDED)
        else:
            is_mostly_conclusive = self.compared_count > len(self.inconclusive_reasons)
            is_decided = is_mostly_conclusive and self.compared_count >= required_scenario_count
        return Status.HOLDS if is_decided else Status.INCONCLUSIVE
