"""The one loop that repeats oracle passes until each finding has disappeared or been confirmed."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pytest_yunikorn.cluster.polling import poll
from pytest_yunikorn.monitor.confirmer import ViolationConfirmer
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.verdict import Finding, Verdict
from pytest_yunikorn.record.model import FindingKey, Record

# Most findings disappear within the first few passes, which therefore come this many seconds apart.
INITIAL_INTERVAL = 0.025
MIN_INTERVAL = 0.15
MAX_IDLE_INTERVAL = 0.6
# After a longer pause between passes, a finding may have disappeared and returned unobserved.
MAX_PASS_DELAY = 1


@dataclass(frozen=True)
class OraclePass:
    """One evaluation of the oracles, with its tracked findings split by whether their grace period has expired."""

    record: Record
    verdict: Verdict
    confirmed: set[FindingKey]
    pending: set[FindingKey]
    # Whether the cluster changed while the pass ran.
    is_stale: bool


class ConfirmationLoop:
    """Runs oracle passes on records from `read_record`, and tracks the findings that `select_findings` returns."""

    def __init__(
        self,
        read_record: Callable[[], Record],
        select_findings: Callable[[Verdict], list[Finding]],
        get_last_change_time: Callable[[], float],
        grace_period_divisor: float = 1,
    ) -> None:
        self.confirmer = ViolationConfirmer(grace_period_divisor)
        # The monotonic time before which another pass would cost more than it is worth.
        self.next_pass_time = 0.0
        self._read_record = read_record
        self._select_findings = select_findings
        self._get_last_change_time = get_last_change_time

    def run_pass(self) -> OraclePass:
        """Read a record and evaluate the oracles on it."""
        start_time, last_change_time = time.monotonic(), self._get_last_change_time()
        if start_time > self.next_pass_time + MAX_PASS_DELAY:
            self.confirmer.reset()
        record = self._read_record()
        verdict = evaluate_oracles(record)
        now = time.monotonic()
        idle_time = now - self._get_last_change_time()
        # Passes take at most half of the time on a cluster of any size, and become rarer while it is idle.
        self.next_pass_time = now + max(MIN_INTERVAL, now - start_time, min(idle_time / 5, MAX_IDLE_INTERVAL))
        findings = self._select_findings(verdict)
        confirmed = self.confirmer.add_pass(findings, now, idle_time)
        pending = {finding.key for finding in findings} - confirmed
        return OraclePass(record, verdict, confirmed, pending, self._get_last_change_time() != last_change_time)

    def run_until(self, is_done: Callable[[OraclePass], bool], timeout: float) -> tuple[OraclePass, bool]:
        """Run passes until `is_done` accepts one. Return the last pass, and whether `timeout` expired first."""
        __tracebackhide__ = True
        passes: list[OraclePass] = []

        def run_next_pass() -> bool:
            __tracebackhide__ = True
            passes[:] = [self.run_pass()]
            return is_done(passes[0])

        with suppress(_LoopTimeout):
            poll(run_next_pass, timeout=timeout, expired=_LoopTimeout, pause=self._sleep_until_next_pass)
            return passes[0], False
        return passes[0], True

    def _sleep_until_next_pass(self, backoff: float) -> None:
        if backoff < INITIAL_INTERVAL:
            time.sleep(INITIAL_INTERVAL)
        else:
            time.sleep(max(backoff, self.next_pass_time - time.monotonic()))


class _LoopTimeout(Exception):
    pass
