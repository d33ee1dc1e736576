"""Divides a comparison's time between the benchmark and the scenarios."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

from pytest_yunikorn.comparison.benchmark import open_benchmark
from pytest_yunikorn.comparison.cluster_pair import ClusterPair, open_cluster_pairs
from pytest_yunikorn.comparison.metrics import Sample
from pytest_yunikorn.comparison.performance import compare_performance
from pytest_yunikorn.comparison.result import MIN_COMPARED_COUNT, ComparisonResult
from pytest_yunikorn.comparison.search import DifferenceSearch
from pytest_yunikorn.comparison.sources import (
    NamedScenario,
    Shard,
    generate_scenarios,
    load_built_in_scenarios,
    schedule_scenarios,
)
from pytest_yunikorn.explorer.generator import find_unsupported_features
from pytest_yunikorn.programs.progress import show_progress
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.settings import Settings

# The benchmark's fraction of the duration. It runs last, when the other clusters have stopped.
BENCHMARK_FRACTION = 0.3


@dataclass(frozen=True)
class ComparisonOptions:
    """The parameters of `yunikorn-e2e compare`."""

    base_settings: Settings
    new_settings: Settings
    minutes: float
    seed: int
    shard: Shard
    pair_count: int
    files: list[NamedScenario]
    generates_scenarios: bool
    measures_performance: bool


class Comparison:
    """One comparison. `result` is valid even if `run` raises."""

    def __init__(self, options: ComparisonOptions) -> None:
        self._options = options
        self.result = ComparisonResult(seed=options.seed, shard=f"{options.shard.number}/{options.shard.count}")
        self.result.remaining_files = [file.name for file in options.files]

    @property
    def has_started(self) -> bool:
        """Whether both builds have run, so that `result` is worth reporting."""
        return bool(self.result.base)

    def run(self) -> None:
        """Compare the builds, and then stop all clusters."""
        options = self._options
        result = self.result
        start_time = time.monotonic()
        duration = 60 * options.minutes
        benchmark_duration = duration if options.measures_performance else 0
        result.is_interrupted = True
        try:
            if options.files or options.generates_scenarios:
                benchmark_duration *= BENCHMARK_FRACTION
                self._compare_scenarios(duration - benchmark_duration)
            if options.measures_performance:
                self._measure_performance(benchmark_duration)
            result.is_interrupted = False
        finally:
            result.elapsed_seconds = time.monotonic() - start_time
            result.status = result.decide_status(self._get_required_scenario_count())

    def _get_required_scenario_count(self) -> int:
        if self._options.generates_scenarios:
            return MIN_COMPARED_COUNT
        if not self._options.files:
            return 0
        # The files are all that was asked for, so each that the builds support must have run.
        result = self.result
        return max(1, result.compared_count + len(result.remaining_files))

    def _compare_scenarios(self, duration: float) -> None:
        options = self._options
        # The threads are joined last, once the end of their clusters has failed their calls.
        with (
            ThreadPoolExecutor(options.pair_count) as threads,
            open_cluster_pairs(options.base_settings, options.new_settings, options.pair_count) as pairs,
        ):
            with show_progress("starting a cluster for each build"):
                base, new = pairs[0].get_subjects()
            self._set_subjects(base, new)
            deadline = time.monotonic() + duration
            self._run_search(self._create_search(base, new, deadline), threads, pairs, deadline)

    def _measure_performance(self, duration: float) -> None:
        options = self._options
        if options.base_settings.cluster != "local":
            self.result.performance_error = "the benchmark needs --cluster local"
            return
        with (
            open_benchmark(options.base_settings, options.new_settings.yunikorn) as benchmark,
            show_progress("measuring performance", total=duration) as task,
        ):
            if not self.has_started:
                self._set_subjects(*benchmark.fetch_subjects())
            round_numbers = itertools.count(1)

            def measure_round() -> tuple[Sample, Sample]:
                task.update(completed=time.monotonic() - task.start_time, detail=f"round {next(round_numbers)}")
                return benchmark.measure_round()

            compare_performance(self.result, measure_round, time.monotonic() + duration)

    def _set_subjects(self, base: SystemUnderTest, new: SystemUnderTest) -> None:
        self.result.base = str(base)
        self.result.new = str(new)

    def _create_search(self, base: SystemUnderTest, new: SystemUnderTest, deadline: float) -> DifferenceSearch:
        options = self._options
        files = options.files
        if not (base.has_shim and new.has_shim):
            files = [file for file in files if not file.needs_shim]
            self.result.unsupported_count += len(options.files) - len(files)
            self.result.remaining_files = [file.name for file in files]
        generated: Iterator[NamedScenario] = iter([])
        if options.generates_scenarios:
            files = [*files, *load_built_in_scenarios(options.shard)]
            unsupported_features = find_unsupported_features(base) | find_unsupported_features(new)
            generated = generate_scenarios(options.seed, options.shard, unsupported_features)
        return DifferenceSearch(
            self.result, schedule_scenarios(files, generated, base, new), deadline, options.shard.count
        )

    def _run_search(
        self, search: DifferenceSearch, threads: ThreadPoolExecutor, pairs: list[ClusterPair], deadline: float
    ) -> None:
        result = self.result
        running = {threads.submit(search.run_jobs, pair) for pair in pairs}
        with show_progress("comparing scenarios", total=max(1, deadline - time.monotonic())) as task:
            while running:
                finished, running = wait(running, timeout=1, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                detail = (
                    f"{result.compared_count} compared, {len(result.undecided_sources)} being repeated, "
                    f"{len(result.differences)} differences"
                )
                task.update(completed=time.monotonic() - task.start_time, detail=detail)
