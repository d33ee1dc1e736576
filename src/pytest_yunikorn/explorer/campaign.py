"""Schedules a campaign's jobs on several clusters, and saves its state so that it can resume after an interruption."""

import multiprocessing
import random
import secrets
import shutil
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pytest_yunikorn.cluster.runtime_directory import open_runtime_directory
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explorer import worker
from pytest_yunikorn.explorer.attempt import Attempt
from pytest_yunikorn.explorer.generator import ScenarioGenerator, find_unsupported_features
from pytest_yunikorn.explorer.group_index import GroupIndex, ShrinkTask
from pytest_yunikorn.explorer.groups import Group, build_group
from pytest_yunikorn.explorer.state import (
    CAMPAIGN_FILE,
    CAMPAIGN_FORMAT,
    CampaignState,
    load_campaign_state,
    write_json_atomically,
)
from pytest_yunikorn.programs.progress import ProgressTask, show_progress
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.scenario.steps import Step
from pytest_yunikorn.settings import Settings

# Half of the clusters may shrink findings. In this final fraction of the duration, all of them may.
FINAL_PHASE_FRACTION = 0.25
# The corpus holds recent short scenarios that added coverage. A new scenario extends one with this probability.
EXTENSION_PROBABILITY = 0.15
MAX_CORPUS_SIZE = 50
MAX_CORPUS_STEP_COUNT = 13
MAX_REASON_LENGTH = 300


@dataclass(frozen=True)
class CampaignOptions:
    """The parameters of `yunikorn-e2e explore`."""

    seed: int
    minutes: float
    cluster_count: int
    # Also shrink and replay the findings that are known bugs.
    shrink_known: bool = False


@dataclass(frozen=True)
class ScenarioJob:
    """A scenario to run, with the generator features that it uses."""

    steps: list[Step]
    features: set[str] = field(default_factory=set)
    # The steps are an unconfirmed prefix of an earlier scenario. Their own prefixes are not run again.
    is_prefix_rerun: bool = False


class Campaign:
    """A search whose state and findings are in `directory`. It resumes the campaign that is already there."""

    def __init__(self, settings: Settings, options: CampaignOptions, directory: Path) -> None:
        self._settings = settings
        self._options = options
        self._state_file = directory / CAMPAIGN_FILE
        self._work_directory = directory / "work"
        # A new campaign learns its subject from the first cluster.
        self.state = CampaignState(CAMPAIGN_FORMAT, options.seed, subject="")
        if self._state_file.exists():
            self.state = load_campaign_state(self._state_file)
        self.index = GroupIndex(directory, shrink_known=options.shrink_known)
        self.has_started = False
        self._unsupported_features: set[str] = set()
        self._result_handlers: dict[Future[Any], Callable[[Any], None]] = {}
        self._corpus: deque[list[Step]] = deque(maxlen=MAX_CORPUS_SIZE)
        self._prefix_reruns: list[ScenarioJob] = []
        self._feature_use_counts = Counter[str]()
        self._feature_duplicate_counts = Counter[str]()

    def run(self) -> None:
        """Start a cluster, run jobs for `minutes`, and then stop all clusters."""
        context = multiprocessing.get_context("spawn")
        # Closing this runtime directory also removes those that the killed workers leave.
        with open_runtime_directory(f"campaign-{secrets.token_hex(4)}"):
            pool = ProcessPoolExecutor(self._options.cluster_count, context, worker.initialize_process)
            try:
                with show_progress("starting the first cluster"):
                    self._set_subject(pool.submit(worker.get_subject, self._settings).result())
                with show_progress("exploring", total=60 * self._options.minutes) as progress:
                    self._run_jobs(pool, progress)
            finally:
                for process in multiprocessing.active_children():
                    process.kill()
                pool.shutdown(cancel_futures=True)
                shutil.rmtree(self._work_directory, ignore_errors=True)

    def format_progress(self) -> str:
        """Return the campaign's counters as one line."""
        state = self.state
        known_count = len([group for group in self.index.groups.values() if group.known_bugs])
        new_count = len(self.index.groups) - known_count
        return (
            f"{state.elapsed_seconds / 60:.1f} min: {state.finished_count} scenarios, {state.failing_count} failing, "
            f"{len(state.inconclusive_reasons)} inconclusive; "
            f"{len(state.coverage)} states; {known_count} known and {new_count} new groups"
        )

    def _set_subject(self, subject: SystemUnderTest) -> None:
        state = self.state
        if state.seed != self._options.seed or state.subject not in ("", str(subject)):
            raise InputError(
                f"{self._state_file.parent} holds a campaign with seed {state.seed} on {state.subject}: "
                "choose another --seed or --yunikorn-output."
            )
        state.subject = str(subject)
        self._unsupported_features = find_unsupported_features(subject)
        self._state_file.parent.mkdir(parents=True, exist_ok=True)
        self.has_started = True
        print(f"exploring {subject}", file=sys.stderr)

    def _run_jobs(self, pool: ProcessPoolExecutor, progress: ProgressTask) -> None:
        deadline = time.monotonic() + 60 * self._options.minutes
        final_phase_time = deadline - FINAL_PHASE_FRACTION * 60 * self._options.minutes
        now = time.monotonic()
        while now < deadline:
            while len(self._result_handlers) < self._options.cluster_count:
                self._submit_job(pool, is_final_phase=now > final_phase_time)
            for future in wait(self._result_handlers, timeout=1, return_when=FIRST_COMPLETED).done:
                handle_result = self._result_handlers.pop(future)
                handle_result(future.result())
            previous_time = now
            now = time.monotonic()
            self.state.elapsed_seconds += now - previous_time
            write_json_atomically(self._state_file, self.state)
            progress.update(completed=progress.completed + now - previous_time, detail=self.format_progress())

    def _submit_job(self, pool: ProcessPoolExecutor, *, is_final_phase: bool) -> None:
        # The directory's name is the prefix of some evidence files.
        evidence_directory = self._work_directory / secrets.token_hex(8) / "scenario"
        may_shrink = is_final_phase or len(self.index.shrinking_keys) < max(1, self._options.cluster_count // 2)
        if may_shrink and (task := self.index.start_shrink_task()):
            shrink_future = pool.submit(worker.shrink_and_replay, self._settings, task, evidence_directory)
            self._result_handlers[shrink_future] = partial(self._handle_shrunk_group, task, evidence_directory)
            return
        job = self._prefix_reruns.pop() if self._prefix_reruns else self._generate_job()
        self.state.started_count += 1
        future = pool.submit(worker.run_steps, self._settings, job.steps, evidence_directory)
        self._result_handlers[future] = partial(self._handle_attempt, job, evidence_directory)

    def _generate_job(self) -> ScenarioJob:
        seed = f"{self._options.seed}-{self.state.started_count}"
        # A feature that mostly leads to duplicate findings ends scenarios early, which hides rarer bugs.
        weight_factors = {}
        for feature, duplicate_count in self._feature_duplicate_counts.items():
            duplicate_rate = duplicate_count / (5 + self._feature_use_counts[feature])
            weight_factors[feature] = max(0.4, 1 - 1.5 * duplicate_rate)
        corpus_rng = random.Random(f"{seed}'")
        prefix = None
        if self._corpus and corpus_rng.random() < EXTENSION_PROBABILITY:
            prefix = corpus_rng.choice(self._corpus)
        generator = ScenarioGenerator(seed, self._unsupported_features, weight_factors)
        steps = generator.generate_scenario(prefix)
        return ScenarioJob(steps, generator.features)

    def _handle_attempt(self, job: ScenarioJob, evidence_directory: Path, attempt: Attempt) -> None:
        state = self.state
        state.finished_count += 1
        self._feature_use_counts.update(job.features)
        if not job.is_prefix_rerun:
            for symptom, prefix in attempt.unconfirmed_prefixes.items():
                if symptom != attempt.symptom and self.index.is_novel(symptom):
                    self._prefix_reruns.append(ScenarioJob(prefix, is_prefix_rerun=True))
        if attempt.symptom is None:
            if attempt.inconclusive_reason:
                state.inconclusive_reasons.append(attempt.inconclusive_reason[:MAX_REASON_LENGTH])
            if attempt.coverage - state.coverage and len(attempt.steps) <= MAX_CORPUS_STEP_COUNT:
                self._corpus.append(attempt.steps)
            state.coverage |= attempt.coverage
            return
        state.failing_count += 1
        group = build_group(attempt, state.subject, is_shrunk=False)
        is_duplicate = self.index.add_occurrence(attempt, group, evidence_directory)
        if is_duplicate:
            self._feature_duplicate_counts.update(job.features)
        shutil.rmtree(evidence_directory.parent, ignore_errors=True)

    def _handle_shrunk_group(self, task: ShrinkTask, evidence_directory: Path, group: Group) -> None:
        self.index.finish_shrink_task(task, group, evidence_directory)
        shutil.rmtree(evidence_directory.parent, ignore_errors=True)
