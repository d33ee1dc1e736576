"""Runs one rehearsal: creates the copy, verifies it, applies the change and waits for its effects."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_yunikorn.cluster.builds import prepare_build
from pytest_yunikorn.cluster.config import ConfigRefused
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.queues_yaml import compute_checksums
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.errors import Inconclusive
from pytest_yunikorn.oracles.verdict import Status, Verdict
from pytest_yunikorn.record.model import History, Record, Snapshot
from pytest_yunikorn.record.resources import parse_duration
from pytest_yunikorn.rehearsal.blueprint import Blueprint, Note
from pytest_yunikorn.rehearsal.delays import Delay, find_longest_delay
from pytest_yunikorn.rehearsal.pod_states import Effect, find_effects
from pytest_yunikorn.rehearsal.replica import create_replica, find_differences, remove_recovery_taints
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions, TrialResult, run_trial
from pytest_yunikorn.user_config import UserConfig

# The cluster is idle once no pod has changed for this many seconds, plus the shim's intervals.
IDLE_SECONDS = 2
# A gang takes this many of the shim's scheduling intervals to reach the core.
SHIM_INTERVAL_COUNT = 5
IDLE_TIMEOUT = 120
# Seconds without progress after which bound pods that the core lacks are left for the comparison to report.
RECOVERY_STALL_TIMEOUT = 20


@dataclass(frozen=True)
class Change:
    """What to do to the copy, in the order of the fields."""

    upgrade_to: str = ""
    config: UserConfig = field(default_factory=UserConfig)
    restart: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to apply."""
        return not (self.upgrade_to or self.config.data or self.restart)


@dataclass(frozen=True)
class RehearsalResult:
    """The copy's record and verdict, its state `before` the change, and the change's effects."""

    record: Record
    verdict: Verdict
    # None if the scheduler failed first.
    before: Snapshot | None
    omissions: list[Note]
    differences: list[Note]
    effects: list[Effect]

    @property
    def lost_count(self) -> int:
        """The number of pods that ran before the change and not after it."""
        return len([effect for effect in self.effects if effect.is_lost])

    @property
    def copy_matches(self) -> bool:
        """Whether the copy was verified to stand for the source."""
        return self.before is not None and not any(note.is_mismatch for note in self.omissions + self.differences)

    @property
    def status(self) -> Status:
        """VIOLATED if a running pod is lost or an oracle is violated, else INCONCLUSIVE unless the copy matches."""
        if self.lost_count or self.verdict.status is Status.VIOLATED:
            return Status.VIOLATED
        return self.verdict.status if self.copy_matches else Status.INCONCLUSIVE


class Rehearsal:
    """One rehearsal on `testbed`, which must be a new local cluster and cannot be used afterwards."""

    def __init__(self, testbed: Testbed, blueprint: Blueprint, change: Change, notify: Callable[[str], object]) -> None:
        self._testbed = testbed
        self._blueprint = blueprint
        self._change = change
        self._notify = notify
        self._before: Snapshot | None = None
        self._differences: list[Note] = []
        self._change_time = 0.0
        self._idle_timeout = IDLE_TIMEOUT + sum(map(len, blueprint.pod_batches)) / 20

    def run(self, options: TrialOptions, on_result: Callable[[Trial, TrialResult], object]) -> RehearsalResult:
        """Run the rehearsal. `on_result` can save evidence. Raises ConfigRefused with YuniKorn's message."""
        backend = self._testbed.backend
        # An invalid change is reported before the copy is built. Only the new build can validate its configuration.
        if self._change.upgrade_to:
            prepare_build(backend, self._change.upgrade_to)
        else:
            _validate_config(backend.rest, self._change.config)
        refusals = create_replica(backend, self._blueprint)
        wait_until("the scheduler to recover the copy's pods", _create_idle_probe(self._testbed), self._idle_timeout)
        remove_recovery_taints(backend, self._blueprint)
        # The record must not begin between an allocation and its bind, where the oracles would lack the decision.
        wait_until("the copy's pods to stop changing", _create_idle_probe(self._testbed), self._idle_timeout)

        def finish_trial(trial: Trial, result: TrialResult) -> None:
            on_result(trial, result)
            trial.abandon()  # The cluster is discarded, so it needs no drain.

        result = run_trial(self._testbed, options, self._run_body, finish_trial)
        record = result.record
        effects = []
        if self._before and record.final and record.history:
            effects = find_effects(self._before, record.final, record.history, self._change_time)
        omissions = self._blueprint.omissions + refusals
        return RehearsalResult(record, result.verdict, self._before, omissions, self._differences, effects)

    def _run_body(self, trial: Trial) -> None:
        # A violation would end a wait early and hide the remaining effects. The trial evaluates the oracles afterwards.
        with trial.monitor.suspend_oracles():
            copy, _ = _take_snapshot(trial)
            self._differences = find_differences(self._blueprint, copy)
            self._notify("the copy is ready")
            self._before = self._wait_for_baseline(trial, copy)
            self._change_time = time.time()
            if self._change.is_empty:
                return
            self._apply_change(trial)
            applied_time = time.monotonic()
            self._wait_until_idle(trial)
            self._wait_for_delay(trial, find_longest_delay(trial.recorder.fetch_dump()), applied_time)

    def _wait_for_baseline(self, trial: Trial, copy: Snapshot) -> Snapshot:
        """Let the pending pods of `copy` preempt as they would in the source, so that the change is not blamed."""
        delay = find_longest_delay(copy.dump, has_changed=False)
        if not delay.seconds:
            return copy
        self._wait_for_delay(trial, delay, time.monotonic())
        baseline, history = _take_snapshot(trial)
        for effect in find_effects(copy, baseline, history, copy.at):
            self._differences.append(Note(f"pod/{effect.pod}", f"pods that are {effect.kind} even without a change"))
        return baseline

    def _wait_for_delay(self, trial: Trial, delay: Delay, start_time: float) -> None:
        if not delay.seconds:
            return
        self._notify(f"waiting {delay.seconds:g} s for {delay.name} of {delay.queue}")
        end_time = start_time + delay.seconds
        trial.monitor.wait(delay.name, lambda: time.monotonic() > end_time, timeout=delay.seconds + 1)
        self._wait_until_idle(trial)

    def _wait_until_idle(self, trial: Trial) -> None:
        is_idle = _create_idle_probe(self._testbed)
        trial.monitor.wait("the copy's pods to stop changing", is_idle, timeout=self._idle_timeout)

    def _apply_change(self, trial: Trial) -> None:
        backend = self._testbed.backend
        config = self._change.config
        if self._change.upgrade_to:
            trial.faults.restart_scheduler(to=self._change.upgrade_to)
            _validate_config(backend.rest, config)
        if config.data:
            backend.config.write(backend.config.data() | config.data | backend.settings.config_overrides)
            if config.queues_yaml and backend.rest.config().checksum not in compute_checksums(config.queues_yaml):
                raise Inconclusive(f"YuniKorn validated {config.queues_location}, but did not load it")
        if self._change.restart:
            trial.faults.restart_scheduler()


def _take_snapshot(trial: Trial) -> tuple[Snapshot, History]:
    trial.recorder.take_snapshot()
    record = trial.recorder.build_record()
    assert record.final
    assert record.history
    return record.final, record.history


def _validate_config(rest: SchedulerRest, config: UserConfig) -> None:
    if config.queues_yaml and (reason := rest.find_validation_error(config.queues_yaml)):
        raise ConfigRefused(f"{config.queues_location}: YuniKorn refuses the queue configuration: {reason}")


def _create_idle_probe(testbed: Testbed) -> Callable[[], bool]:
    """Return a probe that is true once neither the pods nor the core's usage have changed for some time."""
    informers = testbed.informers
    rest = testbed.backend.rest
    interval = parse_duration(rest.config().extra.interval)
    # The scheduler takes longer to react on a large cluster.
    idle_seconds = IDLE_SECONDS + SHIM_INTERVAL_COUNT * interval + len(informers.pods.items) / 5000
    last_state: object = None
    last_change_time = time.monotonic()
    next_scan_time = 0.0

    def is_idle() -> bool:
        nonlocal last_state, last_change_time, next_scan_time
        if time.monotonic() < next_scan_time:  # A wait calls this probe after every event.
            return False
        pods = informers.list_pods()
        # A recovery changes no pod, so only the core shows its progress.
        allocated_count = rest.get_root_queue().allocated_resource.get("pods", 0)
        state = (allocated_count, {pod.uid: (pod.node, pod.status.phase) for pod in pods})
        if state != last_state or any(pod.terminating for pod in pods):
            last_state = state
            last_change_time = time.monotonic()
        next_scan_time = time.monotonic() + idle_seconds / 10
        bound_count = len([pod for pod in pods if pod.node and not pod.foreign and not pod.ended])
        if allocated_count < bound_count:
            return time.monotonic() > last_change_time + idle_seconds + RECOVERY_STALL_TIMEOUT
        return time.monotonic() > last_change_time + idle_seconds

    return is_idle
