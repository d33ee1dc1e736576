"""Polling, for conditions that no watch reports."""

import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from pytest_yunikorn.errors import ClusterError

T = TypeVar("T")


def poll(
    probe: Callable[[], T | None],
    *,
    timeout: float,
    expired: Callable[[], Exception],
    pause: Callable[[float], None] = time.sleep,
) -> T:
    """Return the first truthy result of `probe`, or raise the result of `expired` after `timeout` seconds.

    `pause` is called with the interval, which grows from 5 ms to 50 ms, since most conditions become true early.
    """
    __tracebackhide__ = True
    for attempt in tenacity.Retrying(
        retry=tenacity.retry_always,
        wait=tenacity.wait_incrementing(0.005, 0.003, 0.05),
        stop=tenacity.stop_after_delay(timeout),
        sleep=pause,
        retry_error_callback=lambda _: None,
    ):
        if result := probe():
            return result
        attempt.retry_state.set_result(None)
    raise expired()


def wait_until(description: str, probe: Callable[[], T | None], timeout: float = 60) -> T:
    """Return the first truthy result of `probe`, or raise ClusterError with `description` after `timeout` seconds."""
    __tracebackhide__ = True
    return poll(probe, timeout=timeout, expired=lambda: ClusterError(f"waited {timeout:g} s for {description}"))
