"""The rate limit on full dumps."""

from types import SimpleNamespace

import pytest

from pytest_yunikorn.workloads import scheduler_reader


@pytest.mark.parametrize(
    ("is_shared", "dump_duration", "expected_start_times"),
    [(False, 0, [0, 0, 0]), (True, 0, [0, 0.5, 1]), (True, 1, [0, 5, 10])],
)
def test_dumps_are_rate_limited_only_on_a_shared_scheduler(monkeypatch, is_shared, dump_duration, expected_start_times):
    clock = SimpleNamespace(now=0)
    start_times = []

    def advance_clock(seconds):
        clock.now += seconds

    def fetch_dump():
        start_times.append(clock.now)
        advance_clock(dump_duration)

    monkeypatch.setattr(scheduler_reader, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=advance_clock))
    reader = scheduler_reader.SchedulerReader(SimpleNamespace(fetch_dump=fetch_dump), is_shared=is_shared)
    for _ in range(3):
        reader.fetch_dump()
    assert start_times == expected_start_times
