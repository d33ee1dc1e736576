"""The jobs that a campaign's worker processes run. Each process has its own cluster."""

import multiprocessing
import os
import signal
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_yunikorn.errors import HarnessError, SetupError
from pytest_yunikorn.explorer.attempt import Attempt, run_attempt
from pytest_yunikorn.explorer.group_index import ShrinkTask
from pytest_yunikorn.explorer.groups import Group, build_group
from pytest_yunikorn.explorer.shrinker import shrink_scenario
from pytest_yunikorn.explorer.symptom import Symptom
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.scenario.steps import Step
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed

# Scenarios mostly wait for grace periods, so several local clusters share a core.
CLUSTERS_PER_CORE = 4
MAX_DEFAULT_CLUSTER_COUNT = 12
SHRINK_TIMEOUT = 120
REPLAY_COUNT = 10
# Replaying stops early once this many replays have not reproduced the finding.
MAX_REPLAY_MISSES = 5
# A short-lived cluster never deletes its namespaces, so it is replaced after this many uses.
MAX_TESTBED_USES = 500
# A failing run mostly waits for a grace period to end, so shrinking first tries with shorter ones.
SHRINK_GRACE_PERIOD_DIVISOR = 7


class _TestbedCache:
    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._testbed: Testbed | None = None
        self._use_count = 0

    def get_testbed(self, settings: Settings) -> Testbed:
        if self._testbed is None or self._use_count >= MAX_TESTBED_USES or not self._testbed.is_usable():
            self._testbed = None
            self._cleanup.close()
            self._testbed = self._cleanup.enter_context(Testbed(settings, short_lived=True))
            self._use_count = 0
        self._use_count += 1
        return self._testbed


_testbed_cache = _TestbedCache()


def get_default_cluster_count() -> int:
    """Return how many local clusters this machine runs at once."""
    return min(MAX_DEFAULT_CLUSTER_COUNT, CLUSTERS_PER_CORE * (os.cpu_count() or 1))


def initialize_process() -> None:
    """Leave Ctrl-C to the campaign, and exit when the campaign's process does. The reaper then stops the cluster."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def get_testbed(settings: Settings) -> Testbed:
    """Return this process's cluster, starting or replacing it if necessary."""
    return _testbed_cache.get_testbed(settings)


def get_subject(settings: Settings) -> SystemUnderTest:
    """Start this process's cluster if necessary, and return its system under test."""
    return get_testbed(settings).subject


def run_steps(
    settings: Settings, steps: list[Step], evidence_directory: Path | None = None, grace_period_divisor: float = 1
) -> Attempt:
    """Call `run_attempt` on this process's cluster. A failure of the harness gives an inconclusive attempt."""
    try:
        return run_attempt(get_testbed(settings), steps, evidence_directory, grace_period_divisor)
    except SetupError:
        raise
    except HarnessError as error:
        return Attempt(steps, inconclusive_reason=str(error))


def shrink_and_replay(settings: Settings, task: ShrinkTask, evidence_directory: Path) -> Group:
    """Shrink the scenario of `task`, replay the result, and return its group. One replay saves its evidence."""

    def reproduce(steps: list[Step], grace_period_divisor: float = 1) -> list[Step] | None:
        attempt = run_steps(settings, steps, grace_period_divisor=grace_period_divisor)
        return attempt.steps if _matches_task(attempt.symptom, task) else None

    # The replays that reproduced the finding.
    recurrences: list[Attempt] = []

    def replay(steps: list[Step]) -> None:
        attempt = run_steps(settings, steps, None if recurrences else evidence_directory)
        if _matches_task(attempt.symptom, task):
            recurrences.append(attempt)

    original_steps = task.attempt.steps
    reproduce_quickly = partial(reproduce, grace_period_divisor=SHRINK_GRACE_PERIOD_DIVISOR)
    # A known bug already has a ticket, so its fields need not be minimal.
    steps = shrink_scenario(original_steps, reproduce_quickly, SHRINK_TIMEOUT, simplify_fields=not task.required_bugs)
    replay(steps)
    replay_count = 1
    if not recurrences and steps != original_steps and reproduce(original_steps):
        # The short grace periods accepted a transient difference.
        steps = shrink_scenario(original_steps, reproduce, SHRINK_TIMEOUT, simplify_fields=False)
        replay_count = 0
    while replay_count < REPLAY_COUNT and replay_count - len(recurrences) < MAX_REPLAY_MISSES:
        replay(steps)
        replay_count += 1
    reported_attempt = recurrences[0] if recurrences else task.attempt
    group = build_group(replace(reported_attempt, steps=steps), str(get_subject(settings)), is_shrunk=True)
    group.replay_count = replay_count
    group.recurrence_count = len(recurrences)
    return group


def _matches_task(symptom: Symptom | None, task: ShrinkTask) -> bool:
    assert task.attempt.symptom
    if symptom is None:
        return False
    if task.required_bugs:
        return task.required_bugs.issubset(symptom.known)
    # A smaller scenario can fail the same check through a known bug, which would then replace the new finding.
    return symptom == task.attempt.symptom
