"""Keeps the order of steps and YuniKorn's timers, although a step takes a script much longer than it takes a run."""

from dataclasses import dataclass

from msgspec.structs import replace

from pytest_yunikorn.oracles.findings import MAX_AWAITED_TIMER
from pytest_yunikorn.scenario.steps import Gang, Queue, Step, Wait

# The time that a script gets for each step that must precede a timeout. With the default scheduling interval of 1 s, a
# pod takes 3 s to reach the core, and the script then waits for the scheduler to be idle.
SECONDS_PER_STEP = 8


@dataclass(frozen=True)
class Timer:
    """The step at `start_index` starts a timer of `timeout` seconds. The steps up to `last_index` precede its end."""

    start_index: int
    last_index: int
    timeout: int


def extend_short_timeouts(scenario: list[Step]) -> tuple[list[Step], list[Timer]]:
    """Return `scenario` with time for the steps before each short placeholder timeout or quota delay, and the timers.

    The wait during which a timeout expires is extended by as much as the timeout.
    """
    extended = list(scenario)
    last_indexes = {}
    for start_index, step in enumerate(scenario):
        timeout = _get_timeout(step)
        if not 0 < timeout <= MAX_AWAITED_TIMER:
            continue
        expiry_index = _find_expiry_index(scenario, start_index, timeout)
        indexes = [index for index in range(start_index + 1, expiry_index) if not isinstance(scenario[index], Wait)]
        last_indexes[start_index] = max(indexes, default=start_index)
        if not indexes:
            continue
        # The step that starts the timer also ends after that.
        extension = SECONDS_PER_STEP * (len(indexes) + 1)
        _extend_timeout(extended, start_index, extension)
        if expiry_index < len(scenario):
            wait = extended[expiry_index]
            assert isinstance(wait, Wait)
            extended[expiry_index] = replace(wait, seconds=wait.seconds + extension)
    return extended, [Timer(start, last, _get_timeout(extended[start])) for start, last in last_indexes.items()]


def _get_timeout(step: Step) -> int:
    """Return the seconds of the timer that `step` starts, or 0."""
    if isinstance(step, Gang):
        return step.timeout
    if isinstance(step, Queue) and step.max:
        return step.quota_delay
    return 0


def _extend_timeout(scenario: list[Step], start_index: int, extension: int) -> None:
    start_step = scenario[start_index]
    if isinstance(start_step, Gang):
        scenario[start_index] = replace(start_step, timeout=start_step.timeout + extension)
        return
    assert isinstance(start_step, Queue)
    # The core reacts to a change of the delay, so the queue's other steps must keep their difference to it.
    for index, step in enumerate(scenario):
        if isinstance(step, Queue) and step.name == start_step.name and step.quota_delay:
            scenario[index] = replace(step, quota_delay=step.quota_delay + extension)


def _find_expiry_index(scenario: list[Step], start_index: int, timeout: int) -> int:
    """Return the index of the wait during which `timeout` expires, or the scenario's length."""
    elapsed = 0.0
    for index, step in enumerate(scenario):
        if index > start_index and isinstance(step, Wait):
            elapsed += step.seconds
            if elapsed >= timeout:
                return index
    return len(scenario)
