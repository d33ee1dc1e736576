"""Reads the entries of the scheduler's log."""

import json
import re
from typing import NamedTuple

ENTRY = re.compile(
    r"^\S+\t(?P<level>[A-Z]+)\t(?P<logger>[\w.]+)\t(?P<caller>\S+)\t(?P<message>[^\t\n]*)(?:\t(?P<fields>\{.*\}))?\n",
    re.MULTILINE,
)


class LogEntry(NamedTuple):
    level: str
    logger: str
    caller: str
    message: str
    fields: dict


class LogReader:
    """Reads what the scheduler logs after the reader's creation or, with `from_start`, during the whole test."""

    def __init__(self, cluster, *, from_start=False):
        self._recorder = cluster.context.recorder
        self._start = 0 if from_start else len(self._recorder.read_log())

    def read_entries(self):
        """Return all entries so far."""
        entries = []
        for match in ENTRY.finditer(self._recorder.read_log(), self._start):
            fields = json.loads(match["fields"] or "{}")
            entries.append(LogEntry(match["level"], match["logger"], match["caller"], match["message"], fields))
        return entries
