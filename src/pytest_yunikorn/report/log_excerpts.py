"""Selects the lines of the scheduler's log that a report shows."""

import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from pytest_yunikorn.record.events import CallFaulted, HistoryEvent, get_object_name
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.scheduler_text import is_alarm_line, is_state_dump_line, parse_log_timestamp

OBJECT_EXCERPT_LINES = 40
MAX_LINE_LENGTH = 600
MAX_FAULT_EXCERPTS = 300
LINES_BEFORE_FAULT = 4
LINES_AFTER_FAULT = 8
# In seconds. A line that is further from a fault, or from the end of its delay, is not from the same moment.
MAX_FAULT_DISTANCE = 2


@dataclass(frozen=True)
class LogLine:
    """A line, which is highlighted if it mentions the excerpt's object."""

    text: str
    is_highlighted: bool


@dataclass(frozen=True)
class FaultExcerpt:
    """The lines around `fault`, which is at `fault_index` in `History.find_faults`."""

    fault_index: int
    fault: HistoryEvent
    lines_before: list[LogLine]
    lines_after: list[LogLine]

    @property
    def anchor(self) -> str:
        """The id of the excerpt's element."""
        return f"fault-{self.fault_index + 1}"


def _mentions_keyword(line: str, keywords: set[str]) -> bool:
    """Return whether `line` has one of `keywords` as a whole name, so that pod-1 does not match pod-10."""
    return any(keyword in line and re.search(rf"(?<![\w-]){re.escape(keyword)}(?![\w-])", line) for keyword in keywords)


class SchedulerLog:
    """The log of one record."""

    def __init__(self, record: Record) -> None:
        self._history = record.history
        log = record.history.log if record.history else ""
        # Our own polling would fill the excerpts.
        self._lines = [line for line in log.splitlines() if not is_state_dump_line(line)]

    def build_object_excerpt(self, ref: str) -> list[LogLine]:
        """Return the lines around the last one that mentions the object `ref`, or else the last lines."""
        if ref == "scheduler":
            matches = [is_alarm_line(line) for line in self._lines]
        else:
            keywords = self._get_keywords(ref)
            matches = [_mentions_keyword(line, keywords) for line in self._lines]
        last_match = max((index for index, is_match in enumerate(matches) if is_match), default=len(matches))
        start = max(0, last_match - OBJECT_EXCERPT_LINES * 3 // 4)
        indexes = range(start, min(len(matches), start + OBJECT_EXCERPT_LINES))
        return [LogLine(self._lines[index][:MAX_LINE_LENGTH], matches[index]) for index in indexes]

    def build_fault_excerpts(self, preferred_refs: set[str]) -> list[FaultExcerpt]:
        """Return an excerpt for each fault, preferring the faults on `preferred_refs` if there are too many."""
        faults = self._history.find_faults() if self._history else []
        indexes = sorted(range(len(faults)), key=lambda index: preferred_refs.isdisjoint(faults[index].objects))
        return [self._build_fault_excerpt(index, faults[index]) for index in sorted(indexes[:MAX_FAULT_EXCERPTS])]

    def _build_fault_excerpt(self, fault_index: int, fault: HistoryEvent) -> FaultExcerpt:
        keywords = self._get_keywords(fault.objects[0] if fault.objects else "")
        delay = fault.delay if isinstance(fault, CallFaulted) else 0
        middle = bisect_left(self._times, fault.at)
        start = max(middle - LINES_BEFORE_FAULT, bisect_left(self._times, fault.at - MAX_FAULT_DISTANCE))
        end = bisect_left(self._times, fault.at + delay + MAX_FAULT_DISTANCE)

        def build_line(index: int) -> LogLine:
            line = self._lines[index]
            return LogLine(line[:MAX_LINE_LENGTH], _mentions_keyword(line, keywords))

        lines_before = [build_line(index) for index in range(start, middle)]
        lines_after = [build_line(index) for index in range(middle, min(end, middle + LINES_AFTER_FAULT))]
        # On a busy scheduler, or after a delay, the lines on the fault's own object come later.
        later_lines = (build_line(index) for index in range(middle + LINES_AFTER_FAULT, end))
        lines_after += islice((line for line in later_lines if line.is_highlighted), LINES_BEFORE_FAULT)
        return FaultExcerpt(fault_index, fault, lines_before, lines_after)

    def _get_keywords(self, ref: str) -> set[str]:
        return {get_object_name(ref), *self._uids_by_ref[ref]} - {""}

    @cached_property
    def _uids_by_ref(self) -> defaultdict[str, set[str]]:
        uids_by_ref: defaultdict[str, set[str]] = defaultdict(set)
        for change in self._history.pods if self._history else []:
            uids_by_ref[change.pod.ref].add(change.pod.uid)
        return uids_by_ref

    @cached_property
    def _times(self) -> list[float]:
        """Each line's time, which never decreases. A line without one has that of the previous line."""
        times = []
        latest_time = 0.0
        for line in self._lines:
            latest_time = max(latest_time, parse_log_timestamp(line) or 0)
            times.append(latest_time)
        return times
