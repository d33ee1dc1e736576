"""Waits that end early on a violation, and the final evaluation once the cluster has converged."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from msgspec.structs import replace

from pytest_yunikorn.cluster.polling import poll, wait_until
from pytest_yunikorn.cluster.rest import RestError, SchedulerDown
from pytest_yunikorn.errors import ClusterError, Inconclusive, WaitTimeout
from pytest_yunikorn.monitor.deadlock import find_deadlocked_stacks
from pytest_yunikorn.monitor.loop import ConfirmationLoop, OraclePass
from pytest_yunikorn.observe.recorder import Recorder
from pytest_yunikorn.oracles import evaluate_oracles, get_shim_latency
from pytest_yunikorn.oracles.verdict import DEFAULT_GRACE_PERIOD, Finding, OracleViolation, Status, Verdict
from pytest_yunikorn.record.model import Record, SchedulerFailure
from pytest_yunikorn.report.text import format_verdict

T = TypeVar("T")

# Long enough for real containers on a loaded machine. A violation ends a wait sooner.
WAIT_TIMEOUT = 30
# More than twice the longest grace period of any oracle.
SETTLE_TIMEOUT = 60
# A wait starts oracle passes once nothing has changed for this many seconds.
IDLE_THRESHOLD = 0.4
# A large cluster pauses for longer while it works, and a pass there takes about twice this long.
IDLE_THRESHOLD_PER_POD = 0.0003
# Every watch event ends a wait's pause, so a busy cluster would keep the probe running. Probes are at least this many
# seconds apart, and at least this multiple of their CPU time.
MIN_PROBE_INTERVAL = 0.002
PROBE_BACKOFF_FACTOR = 4
MAX_REPORTED_LINES = 12


class Monitor:
    """Evaluates the oracles during one trial."""

    def __init__(self, recorder: Recorder, grace_period_divisor: float = 1) -> None:
        self.recorder = recorder
        # The first confirmed violation. `settle` keeps returning it, so a test cannot hide it by catching an exception.
        self.violation: tuple[Record, Verdict] | None = None
        self._loop = ConfirmationLoop(
            self._read_record,
            lambda verdict: verdict.violations,
            lambda: recorder.last_change_time,
            grace_period_divisor,
        )
        self._suspension_count = 0
        self._epoch = 0

    @contextmanager
    def suspend_oracles(self) -> Iterator[None]:
        """Run no oracle pass during waits in the block, where a fault makes differences expected."""
        self._suspension_count += 1
        try:
            yield
        finally:
            self._suspension_count -= 1
            self._loop.confirmer.reset()

    def wait(
        self,
        what: str,
        probe: Callable[[], T | None],
        seen: Callable[[], object] | None = None,
        timeout: float = WAIT_TIMEOUT,
    ) -> T:
        """Return the first true result of `probe`. On a timeout, the error shows `what` and the result of `seen`."""
        __tracebackhide__ = True

        next_probe_time = 0.0

        def run_probe() -> T | None:
            __tracebackhide__ = True
            nonlocal next_probe_time
            start_cpu_time = time.thread_time()
            if self.recorder.is_synced() and (result := probe()):
                return result
            probe_cpu_time = time.thread_time() - start_cpu_time
            next_probe_time = time.monotonic() + max(MIN_PROBE_INTERVAL, PROBE_BACKOFF_FACTOR * probe_cpu_time)
            self._check_while_waiting()
            return None

        def pause(seconds: float) -> None:
            self.recorder.informers.pause(seconds)
            time.sleep(max(0, next_probe_time - time.monotonic()))

        def build_timeout_error() -> Exception:
            message = f"waited {timeout:g} s for {what}"
            if seen:
                message += f"\n  last seen: {seen()}"
            return WaitTimeout(message)

        try:
            return poll(run_probe, timeout=timeout, expired=build_timeout_error, pause=pause)
        except SchedulerDown as error:
            self.record_scheduler_down(error)
            self.assert_oracles_hold()
            raise
        except WaitTimeout:
            # On a slow machine, a violation may lack only more passes. It would otherwise have ended the wait.
            if not self._suspension_count and self._loop.confirmer.has_expired_grace_period(time.monotonic()):
                self.assert_oracles_hold()
            raise

    def hold(self, what: str, probe: Callable[[], object], seconds: float) -> None:
        """Assert that `probe` stays true for `seconds`."""
        __tracebackhide__ = True
        start_time = time.monotonic()

        def has_held() -> bool:
            is_true = probe()
            elapsed = time.monotonic() - start_time
            assert is_true, f"expected {what} for {seconds:g} s, but that ended after {elapsed:.2f} s"
            return elapsed >= seconds

        self.wait(what, has_held, timeout=seconds + WAIT_TIMEOUT)

    def assert_oracles_hold(self) -> None:
        """Call `settle`, and raise `OracleViolation` or `Inconclusive` unless the oracles hold."""
        __tracebackhide__ = True
        record, verdict = self.settle()
        if verdict.status is Status.VIOLATED:
            raise OracleViolation(format_verdict(verdict, record))
        if verdict.status is not Status.HOLDS:
            raise Inconclusive(format_verdict(verdict, record))

    def wait_for_convergence(
        self, is_interrupted: Callable[[], bool], is_busy: Callable[[Record], bool]
    ) -> tuple[Record, list[Finding]]:
        """Wait until `is_busy` is false and only findings on long timers remain. Return the record and those."""
        __tracebackhide__ = True

        def find_slow_findings(oracle_pass: OraclePass) -> list[Finding]:
            # The first preemption attempt is immediate. Only its retry is on a long timer.
            short_grace_period = DEFAULT_GRACE_PERIOD + get_shim_latency(oracle_pass.record)
            return [
                finding
                for finding in oracle_pass.verdict.violations
                if finding.grace_period > short_grace_period and self._loop.confirmer.get_age(finding) > IDLE_THRESHOLD
            ]

        def has_converged(oracle_pass: OraclePass) -> bool:
            __tracebackhide__ = True
            if oracle_pass.confirmed:
                self.assert_oracles_hold()
            if is_interrupted():
                return True
            has_only_slow_findings = len(find_slow_findings(oracle_pass)) == len(oracle_pass.verdict.violations)
            return has_only_slow_findings and not is_busy(oracle_pass.record)

        last_pass, _ = self._loop.run_until(has_converged, self._get_settle_timeout())
        return last_pass.record, find_slow_findings(last_pass)

    def settle(self) -> tuple[Record, Verdict]:
        """Return the record and its verdict, once every finding has disappeared or outlasted its grace period."""
        if self.violation:
            return self.violation

        def is_decided(oracle_pass: OraclePass) -> bool:
            return not oracle_pass.pending and (bool(oracle_pass.confirmed) or not oracle_pass.is_stale)

        timeout = self._get_settle_timeout()
        last_pass, has_timed_out = self._loop.run_until(is_decided, timeout)
        record, verdict = last_pass.record, last_pass.verdict
        if has_timed_out:
            pending = sorted(last_pass.pending)
            reason = f"the cluster never settled in {timeout:g} s: {', '.join(map(str, pending[:5]))}"
            # The reason must outlive this call, whose caller may catch the exception.
            self.recorder.harness_errors.add(reason)
            reasons = [*record.inconclusive_reasons, reason]
            record = replace(record, unconfirmed_findings=pending, inconclusive_reasons=reasons)
            verdict = evaluate_oracles(record)
        if verdict.violations:
            # A hung API server causes differences that are not YuniKorn's fault.
            self.recorder.backend.check_responsive()
            if self._detect_deadlock():
                record = self.recorder.build_record()
                verdict = evaluate_oracles(record)
            self.violation = (record, verdict)
        return record, verdict

    def _get_settle_timeout(self) -> float:
        """A finding needs several passes to be confirmed, and each is slower on a large cluster."""
        return SETTLE_TIMEOUT + len(self.recorder.informers.pods.items) // 20

    def _read_record(self) -> Record:
        recorder = self.recorder
        recorder.backend.check_alive()
        # The lock keeps a restart on another thread from falling between the snapshot and the history.
        with recorder.backend.scheduler.lock:
            if recorder.epoch != self._epoch:
                self._epoch = recorder.epoch
                self._loop.confirmer.reset()
            try:
                if not recorder.scheduler_failure:
                    recorder.take_snapshot()
            except SchedulerDown as error:
                self.record_scheduler_down(error)
            return recorder.build_record()

    def _detect_deadlock(self) -> bool:
        """A partly deadlocked scheduler still answers requests, and the deadlock explains every other finding."""
        if self.recorder.scheduler_failure:
            return False
        stacks = []
        with suppress(SchedulerDown, RestError):
            stacks = find_deadlocked_stacks(lambda: self.recorder.backend.rest.debug("stack").decode())
        if stacks:
            self.recorder.record_scheduler_failure(SchedulerFailure("deadlock", blocked_stacks=stacks))
        return bool(stacks)

    def record_scheduler_down(self, error: SchedulerDown) -> None:
        """Record that the scheduler has exited or hangs. Raise `ClusterError` if the cluster is the cause."""
        backend = self.recorder.backend
        backend.check_responsive()
        service = backend.scheduler.service
        failure = SchedulerFailure("hang", f"{service.name} hangs ({error})")
        with suppress(ClusterError):  # A kubelet takes a moment to report an exit.
            exit_status = wait_until("the scheduler's exit status", service.get_exit_state, timeout=3)
            failure = SchedulerFailure("exit", f"{service.name} {exit_status}")
        failure.log_tail = self.recorder.read_log()[-4000:].splitlines()[-MAX_REPORTED_LINES:]
        self.recorder.record_scheduler_failure(failure)

    def _check_while_waiting(self) -> None:
        __tracebackhide__ = True
        recorder, now = self.recorder, time.monotonic()
        recorder.backend.check_alive()
        if reasons := recorder.get_inconclusive_reasons():
            raise Inconclusive(reasons[0])
        recorder.prevent_core_event_overflow()
        idle_threshold = max(IDLE_THRESHOLD, IDLE_THRESHOLD_PER_POD * len(recorder.informers.pods.items))
        is_busy = now < recorder.last_change_time + idle_threshold
        if now < self._loop.next_pass_time or (is_busy and not self._loop.confirmer.has_findings):
            return
        if self._suspension_count:
            self._loop.next_pass_time = now + IDLE_THRESHOLD
            recorder.backend.rest.config()  # Raises SchedulerDown after a crash.
        elif self._loop.run_pass().confirmed:
            self.assert_oracles_hold()
