"""Detects deadlocks on locks that YuniKorn's own detection does not cover, such as those of its libraries."""

import time
from collections.abc import Callable

from pytest_yunikorn.record.scheduler_text import parse_blocked_goroutines


def find_deadlocked_stacks(fetch_goroutine_dump: Callable[[], str], interval: float = 1) -> list[list[str]]:
    """Return the stacks of two or more goroutines that wait for a mutex at the same call `interval` seconds apart."""
    first = parse_blocked_goroutines(fetch_goroutine_dump())
    if len(first) < 2:
        return []
    time.sleep(interval)
    second = parse_blocked_goroutines(fetch_goroutine_dump())
    stacks = sorted(stack for goroutine_id, stack in first.items() if second.get(goroutine_id) == stack)
    return stacks if len(stacks) >= 2 else []
