"""The one execution path: start a trial, run its body, evaluate the oracles, drain it and clean up."""

import dataclasses
import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_yunikorn.cluster.admission import ADMISSION_BYPASS_LABEL, stop_admission
from pytest_yunikorn.cluster.config import HOT_REFRESH_KEY, KEYS_RESTORED_BY_RESTART
from pytest_yunikorn.cluster.local import LocalBackend
from pytest_yunikorn.cluster.rest import SchedulerDown
from pytest_yunikorn.errors import ClusterError, HarnessError, Inconclusive, WaitTimeout
from pytest_yunikorn.faults import Faults
from pytest_yunikorn.monitor.monitor import Monitor
from pytest_yunikorn.observe.recorder import Recorder
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.entry_points import load_extensions
from pytest_yunikorn.oracles.registry import ORACLES
from pytest_yunikorn.oracles.verdict import OracleViolation, Status, Verdict
from pytest_yunikorn.record.events import DISRUPTIVE_EVENT_TYPES, ConfigMapChanged
from pytest_yunikorn.record.model import RECORD_FORMAT, Record
from pytest_yunikorn.trial.evidence import write_evidence
from pytest_yunikorn.trial.testbed import Testbed
from pytest_yunikorn.workloads import Cluster
from pytest_yunikorn.workloads.context import Context

if TYPE_CHECKING:
    from pytest_yunikorn.faults.proxy import Proxy

# The scheduler retains ended applications. With more than this many, each later trial's dumps cost more than a restart.
MAX_RETAINED_APPLICATIONS = 100


@dataclass(frozen=True)
class TrialOptions:
    """What a trial is called and what it needs from the cluster."""

    name: str
    # The command line that repeats the trial.
    command: str = ""
    # No other trial may use the scheduler at the same time.
    exclusive: bool = True
    # The trial's pods pass through YuniKorn's admission controller.
    admission: bool = False
    # The scheduler reaches the API server through the fault proxy.
    proxied: bool = False
    # Advisory oracles whose findings count as violations.
    strict: Sequence[str] = ()
    # See `ViolationConfirmer`.
    grace_period_divisor: float = 1


@dataclass(frozen=True)
class TrialResult:
    """A record and its verdict. `is_drained` means that the trial's pods had been deleted by then."""

    record: Record
    verdict: Verdict
    is_drained: bool = False
    # The exception that ended the trial's body, unless the verdict already reports it.
    error: BaseException | None = None


class Trial:
    """One use of a testbed. `run_trial` and pytest's hooks both call `start`, `evaluate` and `finish`."""

    def __init__(self, testbed: Testbed, options: TrialOptions) -> None:
        backend = testbed.backend
        test_id = "t" + secrets.token_hex(3)
        if options.exclusive:
            backend.require_disposable("Exclusive use of the scheduler")
        testbed.set_proxied(options.proxied)
        # An external config map is restored as a whole, so only one trial at a time can edit it.
        self._is_exclusive = options.exclusive or (backend.has_external_workloads and backend.disposable)
        self._is_scheduler_shared = backend.has_external_workloads or (bool(backend.workers) and not options.exclusive)
        header = Record(RECORD_FORMAT, options.name, options.command, testbed.subject, strict=list(options.strict))
        load_extensions()
        header.oracles = list(ORACLES)
        if self._is_scheduler_shared:
            header.scope = [test_id]
        self.options = options
        self.recorder = Recorder(backend, testbed.informers, header)
        self.monitor = Monitor(self.recorder, options.grace_period_divisor)
        # False until the first evaluation, and after one that does not hold.
        self.holds = False
        self._testbed = testbed
        self._locks = ExitStack()
        self._context = Context(test_id, self.monitor, exclusive=self._is_exclusive)
        self._context.uses_admission_controller = options.admission
        self._evaluated_record: Record | None = None
        self.is_started = False
        self._is_drained = False

    def start(self) -> Cluster:
        """Lock the cluster, start recording, and create the trial's namespace."""
        try:
            self._testbed.acquire_cluster_lock(self._locks, exclusive=self._is_exclusive)
            if self._is_exclusive:
                self._testbed.dirty_marker.touch()
            self.recorder.start()
            self.cluster = Cluster(self._context)
        except SchedulerDown as error:
            raise ClusterError(f"The scheduler had stopped answering before this trial started: {error}") from None
        self.is_started = True
        return self.cluster

    @cached_property
    def faults(self) -> Faults:
        """The faults that every cluster supports."""
        return Faults(self._context, lambda: self._testbed.webhook)

    @cached_property
    def proxy(self) -> "Proxy":
        """The faults of the API proxy. They need `TrialOptions.proxied` or `enable_proxy`."""
        from pytest_yunikorn.faults.proxy import Proxy

        return Proxy(self._context, self.faults, self._testbed.proxy)

    def make_exclusive(self) -> None:
        """Give a started trial exclusive use of the scheduler, which is possible only if no other can be using it."""
        if self._is_exclusive:
            return
        self._testbed.backend.require_disposable("Exclusive use of the scheduler")
        if self._is_scheduler_shared:
            raise HarnessError(
                "The test already shares the scheduler with others, so it cannot get exclusive use now: "
                "mark it with pytest.mark.exclusive."
            )
        self._testbed.dirty_marker.touch()
        self._is_exclusive = True
        self._context.is_exclusive = True

    def enable_proxy(self) -> None:
        """Route the scheduler of a started, exclusive trial through the API proxy. That takes a recorded restart."""
        if self.options.proxied:
            return
        self._testbed.set_proxied(True)
        self.monitor.assert_oracles_hold()  # The restart would erase a violation.
        self.faults.restart_scheduler()
        self.options = dataclasses.replace(self.options, proxied=True)

    def enable_admission(self) -> None:
        """Send the further pods of a started trial through YuniKorn's admission controller."""
        if self._context.uses_admission_controller:
            return
        self._context.uses_admission_controller = True
        patch = {"metadata": {"labels": {ADMISSION_BYPASS_LABEL: None}}}
        for namespace in self._context.namespaces:
            self._testbed.backend.api.patch(f"/api/v1/namespaces/{namespace}", patch)

    def evaluate(self, error: BaseException | None = None) -> TrialResult:
        """Let the cluster settle, and evaluate the oracles. `error` is the exception that ended the body, if any."""
        self.holds = False
        self._evaluated_record = None
        if isinstance(error, Inconclusive) and not self.recorder.get_inconclusive_reasons():
            self.recorder.harness_errors.add(str(error))
        if self._context.uses_admission_controller:
            # WEBHOOK needs proof that the controller still handles the namespace of a pod that it has skipped.
            self._context.recorder.wait_for_sync()
            self._context.probe_admission(*{pod.metadata.namespace for pod in self._context.list_pods() if pod.foreign})
        record, verdict = self.monitor.settle()
        if isinstance(error, SchedulerDown) and verdict.status is Status.HOLDS:
            self.recorder.harness_errors.add(f"the scheduler did not answer one request: {error}")
            record, verdict = self.monitor.settle()
        self._evaluated_record = record
        self.holds = verdict.status is Status.HOLDS
        if isinstance(error, OracleViolation | Inconclusive) and not self.holds:
            error = None
        if isinstance(error, SchedulerDown) and (record.scheduler_failure or verdict.inconclusive_reasons):
            error = None
        return TrialResult(record, verdict, self._is_drained, error)

    def finish(self, on_failure: Callable[[TrialResult], object]) -> None:
        """Drain and close the trial. `on_failure` gets the result if the oracles held before that and no longer do."""
        try:
            result = self.drain()
            if result and not self.holds:
                on_failure(result)
        finally:
            cleanup_result = self._close_and_evaluate()
        if cleanup_result:
            on_failure(cleanup_result)

    def abandon(self) -> None:
        """Check the trial no further, and have the scheduler reset before the next one."""
        self.holds = False

    def drain(self) -> TrialResult | None:
        """If the oracles held, delete the trial's pods and evaluate again: all accounting must then be empty."""
        if not self.holds:
            return None
        self.holds = False
        self._context.remove_pods()
        self._is_drained = True
        return self.evaluate()

    def save_evidence(self, directory: Path, *, failure: str = "", reproduced: str = "") -> None:
        """Write the last evaluated record and the cluster's diagnostics to `directory`, archiving what it has."""
        # Without an evaluation, the differences in the last snapshot have had no grace period.
        record = self._evaluated_record or replace(self.recorder.build_record(), final=None)
        record = replace(
            record, name=self.options.name, command=self.options.command, failure=failure, reproduced=reproduced
        )
        write_evidence(directory, record, self.recorder)

    def close(self) -> None:
        """Restore the cluster, or mark it so that the next trial gets a new scheduler or a new cluster."""
        testbed = self._testbed
        is_consistent = self.holds and self._is_drained
        is_disrupted = any(isinstance(event, DISRUPTIVE_EVENT_TYPES) for event in self.recorder.get_events())
        changed_keys = [key for key in KEYS_RESTORED_BY_RESTART if self._has_changed_setting(key)]
        is_dirty = is_disrupted or bool(changed_keys) or self._retains_many_applications() or not is_consistent
        try:
            with self._locks, ExitStack() as cleanup:
                cleanup.callback(self.recorder.stop)
                if not is_consistent:
                    testbed.backend.check_responsive()  # Each call to a hung cluster would take its whole timeout.
                if self._is_exclusive:
                    cleanup.callback(self._restore_scheduler, is_dirty)
                # Once that key is false, the admission controller ignores even the edit that restores it.
                if HOT_REFRESH_KEY in changed_keys:
                    cleanup.callback(stop_admission, testbed.backend)
                cleanup.enter_context(self._context.cleanup_stack)
                if is_dirty:
                    testbed.dirty_marker.touch()
                if not self._is_drained:
                    self._context.remove_pods()
        except BaseException:
            testbed.is_broken = True
            testbed.dirty_marker.touch()
            raise

    def _retains_many_applications(self) -> bool:
        record = self._evaluated_record
        if record is None or record.final is None or not isinstance(self._testbed.backend, LocalBackend):
            return False  # On other clusters, a restart takes seconds and interrupts every worker.
        return len(record.final.dump.applications) > MAX_RETAINED_APPLICATIONS

    def _has_changed_setting(self, key: str) -> bool:
        changes = [event for event in self.recorder.get_events() if isinstance(event, ConfigMapChanged)]
        return self._is_exclusive and len({change.data.get(key) for change in changes}) > 1

    def _close_and_evaluate(self) -> TrialResult | None:
        """Close the trial. Return a result only if the oracles held and the cleanup then failed."""
        try:
            self.close()
            return None
        except HarnessError as error:
            if not self.holds:
                return None  # The trial has already failed, and `close` has marked the testbed as broken.
            self.holds = False
            if isinstance(error, SchedulerDown):
                self.monitor.record_scheduler_down(error)
            else:
                self.recorder.harness_errors.add(f"the cleanup failed: {error}")
        record = self._evaluated_record = replace(self.recorder.build_record(), final=None)
        return TrialResult(record, evaluate_oracles(record), self._is_drained)

    def _restore_scheduler(self, is_dirty: bool) -> None:
        try:
            self._testbed.backend.restore_config(scheduler_is_consistent=not is_dirty)
        except SchedulerDown:
            if self.holds:
                raise
        if not is_dirty:
            self._testbed.dirty_marker.unlink(missing_ok=True)


def run_trial(
    testbed: Testbed,
    options: TrialOptions,
    body: Callable[[Trial], object],
    on_result: Callable[[Trial, TrialResult], object] | None = None,
) -> TrialResult:
    """Run `body` in a new trial, evaluate it, and finish it.

    The result is that of the drain or the cleanup if it does not hold, and otherwise the evaluation before them.
    `on_result` receives each of these at once, so it can save evidence. An exception of `body` that the verdict does
    not report is raised, unless it is a `HarnessError` and an oracle is violated.
    """
    trial = Trial(testbed, options)
    results: list[TrialResult] = []

    def add_result(result: TrialResult) -> None:
        results.append(result)
        if on_result:
            on_result(trial, result)

    try:
        trial.start()
        result = trial.evaluate(_run_body(body, trial))
        if result.error and result.verdict.status is not Status.VIOLATED:
            raise result.error
        add_result(result)
    except BaseException:
        trial.abandon()
        raise
    finally:
        trial.finish(add_result)
    return results[-1]


def _run_body(body: Callable[[Trial], object], trial: Trial) -> HarnessError | None:
    try:
        body(trial)
    except WaitTimeout as error:
        return Inconclusive(str(error))  # Unlike a test's wait, a scenario's is not an assertion.
    except HarnessError as error:
        return error
    return None
