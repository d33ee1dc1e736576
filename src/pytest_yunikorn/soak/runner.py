"""Runs rounds of load on one scheduler process, and writes samples of it to a directory."""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_yunikorn.errors import Inconclusive, InputError
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.programs.progress import ProgressTask
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.soak.load import Round
from pytest_yunikorn.soak.samples import Sample, fetch_heap_profile, fetch_measurements
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions, TrialResult, run_trial

SAMPLES_FILE = "samples.jsonl"
BASELINE_PROFILE_FILE = "heap-baseline.pb.gz"
FINAL_PROFILE_FILE = "heap-final.pb.gz"
# The default ring of 100,000 events would still be filling after the baseline.
EVENT_RING_CAPACITY = 1500
# Longer than an application stays Completing, so that the maps of active applications reach their largest size.
WARM_UP_SECONDS = 35
MIN_PHASE_COUNT = 2
MAX_PHASE_SECONDS = 300
# Enough rounds to fill the event ring, and to tell growth from fluctuation.
MIN_PHASE_ROUND_COUNT = 4
# The state dump lists every application of the last three days, so a long run has longer rounds instead of more.
MAX_ROUND_COUNT = 120
MAX_LOAD_SAMPLE_COUNT = 100
MIN_SAMPLE_INTERVAL = 30
# An application completes 30 s after its last pod, and the core removes empty queues every 10 s.
DRAIN_TIMEOUT = 60
DRAIN_POLL_INTERVAL = 2
# The shim removes an application, and the core publishes its events, on timers of up to 2 s.
CLEANUP_DELAY = 3
# Seconds. Encoding an exact heap profile takes much longer than another request.
SAMPLE_TIMEOUT = 60


@dataclass(frozen=True)
class SoakOptions:
    """The duration of the load, the names from `FAULT_NAMES` to inject, and the command line for evidence."""

    minutes: float
    fault_names: tuple[str, ...] = ()
    command: str = ""
    # Pods per second after the warm-up.
    max_rate: float = math.inf


def build_soak_settings(settings: Settings) -> Settings:
    """Return `settings` for a local scheduler that profiles every allocation and has a small event ring."""
    if settings.cluster not in ("", "local"):
        raise InputError(f"soak needs --cluster local, not --cluster {settings.cluster}.")
    debug_options = [settings.scheduler_environment.get("GODEBUG"), "memprofilerate=1", "profstackdepth=32"]
    # The deadlock detector allocates on every lock, and production does not run it.
    environment = ("DEADLOCK_DETECTION_ENABLED=false", *settings.yunikorn_env)
    return dataclasses.replace(
        settings,
        cluster="local",
        yunikorn_env=(*environment, "GODEBUG=" + ",".join(option for option in debug_options if option)),
        yunikorn_set=(*settings.yunikorn_set, f"event.ringBufferCapacity={EVENT_RING_CAPACITY}"),
    )


def read_samples(directory: Path) -> Iterator[Sample]:
    """Yield the samples in `directory`, oldest first, without a last line that an interrupt truncated."""
    with (directory / SAMPLES_FILE).open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                yield msgspec.json.decode(line, type=Sample)


class SoakRunner:
    """One soak run. Samples go to `directory` at once, so memory use is constant and an interrupt loses none."""

    def __init__(self, testbed: Testbed, options: SoakOptions, directory: Path, progress: ProgressTask) -> None:
        # The result of the round whose oracles did not hold, which ends the run.
        self.failed_result: TrialResult | None = None
        self._testbed = testbed
        self._rest = testbed.backend.rest
        self._options = options
        self._directory = directory
        self._progress = progress
        self._load: Counter[str] = Counter()
        self._load_seconds = options.minutes * 60
        self._start_time = time.monotonic()
        self._last_sample_time = self._start_time
        self._scheduler_start_time = self._fetch_scheduler_start_time()
        (directory / SAMPLES_FILE).touch()

    def run(self) -> None:
        """Warm up, take the baseline, and then alternate phases of load with checkpoints."""
        self._run_phase(WARM_UP_SECONDS, math.inf)
        if self.failed_result:
            return
        self._take_checkpoint(BASELINE_PROFILE_FILE)
        phase_count = max(MIN_PHASE_COUNT, math.ceil(self._load_seconds / MAX_PHASE_SECONDS))
        phase_count = min(phase_count, MAX_ROUND_COUNT // MIN_PHASE_ROUND_COUNT)
        for _ in range(phase_count):
            self._run_phase(self._load_seconds / phase_count, self._options.max_rate)
            if self.failed_result:
                return
            self._take_checkpoint(FINAL_PROFILE_FILE)

    def _run_phase(self, seconds: float, max_rate: float) -> None:
        start_time = time.monotonic()
        completed_before = self._progress.completed
        round_seconds = min(seconds / MIN_PHASE_ROUND_COUNT, self._load_seconds / MAX_ROUND_COUNT)
        sample_interval = max(MIN_SAMPLE_INTERVAL, self._load_seconds / MAX_LOAD_SAMPLE_COUNT)
        initial_pod_count = self._load["pod"]
        round_count = 0
        while round_count < MIN_PHASE_ROUND_COUNT or time.monotonic() < start_time + seconds:
            self._progress.update(detail=f"round {self._load['round'] + 1}")
            self._run_round(time.monotonic() + round_seconds, max_rate * round_seconds)
            if self.failed_result:
                return
            # The delay is between trials, where no oracle polls the scheduler.
            next_round_time = start_time + (self._load["pod"] - initial_pod_count) / max_rate
            time.sleep(max(0, next_round_time - time.monotonic()))
            round_count += 1
            self._progress.update(completed=completed_before + min(seconds, time.monotonic() - start_time))
            if time.monotonic() > self._last_sample_time + sample_interval:
                self._take_sample(is_checkpoint=False)

    def _run_round(self, end_time: float, max_pod_count: float) -> None:
        def run_load(trial: Trial) -> None:
            Round(trial, self._load, self._options.fault_names).run(end_time, max_pod_count)

        def save_evidence(trial: Trial, result: TrialResult) -> None:
            if result.verdict.status is not Status.HOLDS:
                self.failed_result = result
                trial.save_evidence(self._directory / "round")

        options = TrialOptions(f"soak round {self._load['round'] + 1}", self._options.command)
        run_trial(self._testbed, options, run_load, save_evidence)
        if not self.failed_result:
            # After a fault the next trial would restart the scheduler, which would erase every leak.
            self._testbed.dirty_marker.unlink(missing_ok=True)

    def _take_checkpoint(self, profile_file: str) -> None:
        self._progress.update(detail="draining")
        # What remains after the timeout is measured, and is reported if it grows.
        deadline = time.monotonic() + DRAIN_TIMEOUT
        while not self._is_drained() and time.monotonic() < deadline:
            time.sleep(DRAIN_POLL_INTERVAL)
        time.sleep(CLEANUP_DELAY)
        (self._directory / profile_file).write_bytes(self._take_sample(is_checkpoint=True))

    def _is_drained(self) -> bool:
        if self._rest.get("partition", "default", "applications", "active"):
            return False
        return not self._rest.get_root_queue().children

    def _take_sample(self, *, is_checkpoint: bool) -> bytes:
        """Append a sample to the samples file, and return its heap profile."""
        self._rest.timeout = SAMPLE_TIMEOUT
        heap_profile = fetch_heap_profile(self._rest)
        values = fetch_measurements(self._rest, heap_profile)
        if self._fetch_scheduler_start_time() != self._scheduler_start_time:
            raise Inconclusive("the scheduler restarted, so its samples cannot be compared")
        self._last_sample_time = time.monotonic()
        sample = Sample(self._last_sample_time - self._start_time, dict(self._load), is_checkpoint, values)
        with (self._directory / SAMPLES_FILE).open("ab") as file:
            file.write(msgspec.json.encode(sample) + b"\n")
        return heap_profile

    def _fetch_scheduler_start_time(self) -> int:
        return int(self._rest.get("clusters")[0]["startTime"])
