"""Distinguishes a persistent finding from work in flight. The dump is not atomic, so one pass proves nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_yunikorn.oracles.verdict import DEFAULT_GRACE_PERIOD, Finding
from pytest_yunikorn.record.model import FindingKey

# Time also passes while the whole machine is stalled. Answered requests prove that the scheduler was running.
MIN_PASS_COUNT = 4
# Seconds added to a grace period while pods keep changing.
CHURN_GRACE_PERIOD = 15


@dataclass
class _Observation:
    first_seen: float
    grace_period: float
    # When a finding of the same check, and of at least the same age, last disappeared.
    last_progress_time: float = -math.inf
    # How many passes reported each value of `Finding.gap`.
    gaps: Counter[str] = field(default_factory=Counter)


class ViolationConfirmer:
    """Tracks for how long each finding has been reported by consecutive oracle passes."""

    def __init__(self, grace_period_divisor: float = 1) -> None:
        """A `grace_period_divisor` above 1 gives a fast estimate, which must not be reported as a verdict."""
        self.grace_period_divisor = grace_period_divisor
        self._observations: dict[FindingKey, _Observation] = {}
        self._last_pass_time = 0.0

    @property
    def has_findings(self) -> bool:
        """Whether the last pass reported any finding."""
        return bool(self._observations)

    def has_expired_grace_period(self, now: float) -> bool:
        """Return whether a finding of the last pass is older than its grace period at the time `now`."""
        return any(self._has_lasted(now - each.first_seen, each.grace_period) for each in self._observations.values())

    def reset(self) -> None:
        """Restart every finding's grace period."""
        self._observations = {}

    def get_age(self, finding: Finding) -> float:
        """Return for how many seconds `finding` had persisted at the last pass."""
        observation = self._observations.get(finding.key)
        return self._last_pass_time - observation.first_seen if observation else 0

    def has_constant_gap(self, key: FindingKey) -> bool:
        """Return whether most passes reported the same difference between expected and actual."""
        gaps = self._observations[key].gaps
        return 2 * max(gaps.values()) > gaps.total()

    def add_pass(self, findings: Sequence[Finding], now: float, idle_time: float) -> set[FindingKey]:
        """Record one pass, `idle_time` seconds after the last pod change, and return the confirmed findings."""
        previous, self._observations = self._observations, {}
        self._last_pass_time = now
        has_churn = not self._has_lasted(idle_time, DEFAULT_GRACE_PERIOD / 2)
        for finding in findings:
            key = finding.key
            if key not in self._observations:
                self._observations[key] = previous.get(key) or _Observation(now, finding.grace_period)
                self._observations[key].gaps[finding.gap] += 1
        self._record_progress(previous, now)
        extension = CHURN_GRACE_PERIOD if has_churn else 0
        return {finding.key for finding in findings if self._is_confirmed(finding, extension)}

    def _record_progress(self, previous: dict[FindingKey, _Observation], now: float) -> None:
        """A scheduler that works through a backlog resolves findings that are as old as the remaining ones.

        Younger findings do not count, so a steady stream of them cannot hide one that is stuck.
        """
        oldest_resolved: dict[tuple[str, str], float] = {}
        for key in previous.keys() - self._observations.keys():
            check = (key.oracle, key.check)
            oldest_resolved[check] = min(oldest_resolved.get(check, now), previous[key].first_seen)
        for key, observation in self._observations.items():
            if oldest_resolved.get((key.oracle, key.check), math.inf) <= observation.first_seen:
                observation.last_progress_time = now

    def _is_confirmed(self, finding: Finding, extension: float) -> bool:
        if not finding.grace_period:
            return True
        observation = self._observations[finding.key]
        stall_time = self._last_pass_time - observation.last_progress_time
        return (
            observation.gaps.total() >= MIN_PASS_COUNT
            and self._has_lasted(self.get_age(finding), finding.grace_period + extension)
            and self._has_lasted(stall_time, min(finding.grace_period, DEFAULT_GRACE_PERIOD) + extension)
        )

    def _has_lasted(self, duration: float, grace_period: float) -> bool:
        return duration * self.grace_period_divisor >= grace_period
