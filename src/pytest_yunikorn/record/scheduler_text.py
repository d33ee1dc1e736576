"""The only parser of YuniKorn's own texts: its log, goroutine dumps, and the messages of events and asks."""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from functools import cached_property
from itertools import chain


class AlarmKind(Enum):
    """A kind of log entry that indicates a defect. The value is the text that starts the entry."""

    DEADLOCK = "POTENTIAL DEADLOCK"
    DATA_RACE = "WARNING: DATA RACE"
    PANIC = "\npanic: "
    FATAL_ERROR = "\nfatal error: "
    DPANIC = "\tDPANIC\t"


@dataclass(frozen=True)
class LogAlarm:
    """The first log entry of one `AlarmKind`."""

    kind: AlarmKind
    lines: tuple[str, ...]
    # The YuniKorn functions in the first stack trace of the entry, callee first.
    functions: tuple[str, ...]
    is_nil_dereference: bool


class AllocationFailure(Enum):
    """A reason in an ask's `allocationLog`. The value is the core's constant message."""

    QUEUE_QUOTA = "Not enough queue quota"
    USER_QUOTA = "Not enough user quota"
    PREEMPTION_PRECONDITIONS = "Preemption preconditions failed"
    PREEMPTION_GUARANTEE_CHECK = "Preemption queue guarantees check failed"
    PREEMPTION_SHORTFALL = "Preemption helped but short of resources"
    PREEMPTION_DOES_NOT_HELP = "Preemption does not help"
    PREEMPTION_ATTEMPTS_EXHAUSTED = "Preemption max attempts exhausted"
    PREEMPTION_VICTIMS_RELEASED = "Victims picked earlier were released at the final stage"
    NO_VICTIM_ON_REQUIRED_NODE = "No fit on required node, preemption does not help"
    # Any other message comes from a Kubernetes scheduling predicate.
    PREDICATE = "predicate"


_ALLOCATION_FAILURES = {failure.value: failure for failure in AllocationFailure}
_YUNIKORN_FRAME = re.compile(r"^\S*/yunikorn-\S+\.(\w+)\(", re.MULTILINE)
_GOROUTINE = re.compile(r"^goroutine \d+ .*\n(?:.+\n?)+", re.MULTILINE)
_BLOCKED_GOROUTINE = re.compile(r"^goroutine (\d+) \[sync\.(?:RW)?Mutex\.R?Lock.*\n((?:.+\n?)+)", re.MULTILINE)
_RACE_REPORT = re.compile(r"WARNING: DATA RACE\n.*?(?:={18}\n|\Z)", re.DOTALL)
_VOLUME_CONFLICT = re.compile(r'Pod has conflicting volume claims\t.*"podName": "([^"]+)"')
_RELEASE_WITHOUT_NODE = re.compile(r'node not found while releasing allocation\t.*"allocationKey": "([^"]+)"')
_NODE_REMOVAL_WITHOUT_ALLOCATION = re.compile(r'skipping while removing the node\t.*"allocationKey": "([^"]+)"')
_RESULT_WITHOUT_NODE = re.compile(r'\t(?:Target node|Node) was removed while allocating\t.*"appID": "([^"]+)"')
_GROUP_LINK = re.compile(r'\tGroup tracker set for user application\t\{"group": "([^"]*)".*"application": "([^"]+)"')
# The core logs the first only for preemption between queues. The shim logs the second for every kind.
_VICTIM_SELECTION = re.compile(r'\tPreempting task\t.*"victimAllocationKey": "([^"]+)"')
_VICTIM_RELEASE = re.compile(r'\ttry to release pod from application\t.*"taskID": "([^"]+)".*"PREEMPTED_BY_SCHEDULER"')
_ORPHAN_ADOPTION = re.compile(r'\tAdopting previously orphaned pod\t\{"namespace": "([^"]+)", "podName": "([^"]+)"')
_APP_ACCEPTANCE = re.compile(r'\tAccepting app\t\{"appID": "([^"]+)"')
_APP_START = re.compile(r'(?:reserve resources for gang members|app is rejected by scheduler)\t\{"appID": "([^"]+)"')
# The core logs the second message if the member's ask no longer exists.
_REPLACEMENT_REVERSAL = re.compile(
    r'(?:replacement reversed due to node removal|update failure for inflight replacement)\t\{"appID": "([^"]+)"'
)
_ORIGINATOR_ADDITION = re.compile(r'\tapp request originating pod added\t\{"appID": "([^"]+)"')
_APP_TRANSITION = re.compile(r'\tApplication state transition\t\{"appID": "([^"]+)".*"destination": "(\w+)"')
_ASK_ADDITION = re.compile(r'\task added successfully to application\t\{"appID": "([^"]+)".*"ask": "([^"]+)"')
_ASK_RECEIPT = re.compile(r'\thandling new request\t.*"appID": "([^"]+)"')
_REPLACEMENT_START = re.compile(
    r'\tscheduler replace placeholder processed\t.*"allocationKey": "([^"]+)".*released allocationKey": "([^"]+)"'
)
_RELEASE_BY_SHIM = re.compile(r'\tremoving allocation from application\t.*"allocationKey": "([^"]+)".*"STOPPED_BY_RM"')
_TASK_ADDITION = re.compile(r'\ttask added\t\{"appID": "([^"]+)", "taskID": "([^"]+)"')
_TASK_COMPLETION = re.compile(r'\tTask state transition\t\{"app": "([^"]+)".*"destination": "Completed"')
_TASK_ALLOCATION = re.compile(r'\tTask state transition\t.*"task": "([^"]+)".*"destination": "Allocated"')
_VOLUME_BINDING_FAILURE = re.compile(r'\tbind volumes to pod failed\t\{"taskID": "([^"]+)"')
_QUOTA_PREEMPTION_START = re.compile(r'^(\S+)\t.*to enforce new max resources\t\{"queueName": "([^"]+)"', re.MULTILINE)
# zap's ISO 8601 encoder, whose zone is Z or an offset such as -0700.
_LOG_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+(?:Z|[+-]\d\d:?\d\d)")
_MAX_ENTRY_LENGTH = 8000
_MAX_ENTRY_LINES = 12
# The kind of access, and four frames of two lines.
_MAX_RACE_STACK_LINES = 9
_MAX_BLOCKED_FRAMES = 4


def parse_allocation_failure(message: str) -> AllocationFailure:
    """Classify one `allocationLog` message."""
    return _ALLOCATION_FAILURES.get(message, AllocationFailure.PREDICATE)


def parse_schedulable_flag(message: str) -> bool:
    """Return the value that the message of a node's "schedulable" event reports."""
    return message == "schedulable: true"


def get_rejection_cause(message: str, app_id: str) -> str:
    """Return the `rejectedMessage` of the application `app_id` without the prefix that names it."""
    return message.removeprefix(f"failed to place application {app_id}: ").removeprefix("application rejected: ")


def parse_log_alarms(log: str) -> list[LogAlarm]:
    """Return the first entry of each `AlarmKind` in `log`."""
    log = "\n" + log
    alarms = []
    for kind in AlarmKind:
        index = log.find(kind.value)
        if index < 0:
            continue
        entry = log[index : index + _MAX_ENTRY_LENGTH].strip()
        line_count = 1 if kind is AlarmKind.DPANIC else _MAX_ENTRY_LINES
        lines = tuple(line[:400] for line in entry.splitlines()[:line_count])
        if kind is AlarmKind.DATA_RACE:
            lines = _summarize_race_report(entry)
        trace = _GOROUTINE.search(entry)
        functions = tuple(_YUNIKORN_FRAME.findall(trace[0])) if trace else ()
        alarms.append(LogAlarm(kind, lines, functions, "nil pointer dereference" in lines[0]))
    return alarms


def extract_race_reports(log: str) -> str:
    """Return the reports of Go's race detector in `log`, without the other lines."""
    return "".join(_RACE_REPORT.findall(log))


def _summarize_race_report(report: str) -> tuple[str, ...]:
    """Return the heading, and the innermost frames of each of the two accesses."""
    heading, _, body = report.partition("\n")
    lines = [heading]
    for stack in body.split("\n\n")[:2]:
        lines += stack.splitlines()[:_MAX_RACE_STACK_LINES]
    return tuple(line[:400] for line in lines)


def parse_log_timestamp(line: str) -> float | None:
    """Return the Unix time at the start of `line`, or None if it has no valid one, as in a stack trace."""
    match = _LOG_TIMESTAMP.match(line)
    if match is None:
        return None
    try:
        return datetime.fromisoformat(match[0]).timestamp()
    except ValueError:
        return None


class SchedulerLog:
    """Facts from the scheduler's log. Each takes one search, however many findings need it."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def last_assume_retry_time(self) -> float | None:
        """The Unix time at which the shim last logged that it will try again to assume a pod, if it ever did."""
        index = self._text.rfind("\tAssumePod failed, retrying")
        return self._get_entry_time(index) if index >= 0 else None

    @cached_property
    def victim_selection_times(self) -> dict[str, float]:
        """By pod UID, the Unix time of the first entry that names the pod as a victim of preemption."""
        times: dict[str, float] = {}
        for pattern in _VICTIM_SELECTION, _VICTIM_RELEASE:
            for match in pattern.finditer(self._text):
                times.setdefault(match[1], self._get_entry_time(match.start()) or 0)
        return times

    @cached_property
    def has_allocated_reservation(self) -> bool:
        """Whether the core has allocated an ask that had reserved a node."""
        return '"resultType": "AllocatedReserved"' in self._text

    @cached_property
    def pods_with_volume_conflicts(self) -> set[str]:
        """The names of the pods whose volumes, by the shim's check, conflict with their node."""
        return set(_VOLUME_CONFLICT.findall(self._text))

    @cached_property
    def adopted_pod_refs(self) -> set[str]:
        """References to the pods that the shim added to a node when that node registered again."""
        return {f"pod/{namespace}/{name}" for namespace, name in _ORPHAN_ADOPTION.findall(self._text)}

    @cached_property
    def releases_without_node(self) -> set[str]:
        """The allocation keys that both a release and the removal of their node skipped, each for the other."""
        skipped_by_release = set(_RELEASE_WITHOUT_NODE.findall(self._text))
        return skipped_by_release & set(_NODE_REMOVAL_WITHOUT_ALLOCATION.findall(self._text))

    @cached_property
    def results_without_node(self) -> Counter[str]:
        """By application id, how many scheduling results the core dropped, since their node had just been removed."""
        return Counter(_RESULT_WITHOUT_NODE.findall(self._text))

    @cached_property
    def group_changes(self) -> list[tuple[str, str, str]]:
        """An application's id, and the old and the new group, for each time that the core linked it to another one."""
        last_groups: dict[str, str] = {}
        changes = []
        for group, app_id in _GROUP_LINK.findall(self._text):
            if last_groups.get(app_id, group) != group:
                changes.append((app_id, last_groups[app_id], group))
            last_groups[app_id] = group
        return changes

    @cached_property
    def apps_ended_before_acceptance(self) -> set[str]:
        """The ids of the applications whose last task the shim completed before it saw them accepted."""
        return self._find_keys_in_order(_TASK_COMPLETION, _APP_ACCEPTANCE)

    @cached_property
    def tasks_added_before_completion(self) -> set[str]:
        """The UIDs of the pods that the shim last added to an application before the core completed it."""
        transitions = chain.from_iterable(self._transitions_by_app.values())
        completion_offsets = {match[1]: match.start() for match in transitions if match[2] == "Completed"}
        additions = {match[2]: match for match in _TASK_ADDITION.finditer(self._text)}
        return {uid for uid, match in additions.items() if match.start() < completion_offsets.get(match[1], -1)}

    @cached_property
    def asks_added_after_completion(self) -> set[str]:
        """The allocation keys of the asks that the core added to an application that was Completed."""
        additions = _ASK_ADDITION.finditer(self._text)
        return {match[2] for match in additions if self._was_completed(match[1], match.start())}

    @cached_property
    def was_last_ask_for_completed_app(self) -> bool:
        """Whether the last ask that the core handled before its first panic was for a Completed application."""
        text = self._text.partition(AlarmKind.PANIC.value)[0]
        app_ids = _ASK_RECEIPT.findall(text)
        return bool(app_ids) and self._was_completed(app_ids[-1], len(text))

    @cached_property
    def replaced_placeholders(self) -> dict[str, str]:
        """By a member's UID, the UID of the last placeholder that the core selected for it to replace."""
        return dict(_REPLACEMENT_START.findall(self._text))

    @cached_property
    def allocations_stopped_by_shim(self) -> set[str]:
        """The allocation keys that the shim released with the termination type STOPPED_BY_RM."""
        return set(_RELEASE_BY_SHIM.findall(self._text))

    @cached_property
    def apps_started_without_originator(self) -> set[str]:
        """The ids of the applications that the shim rejected, or gave placeholders, before it added their first pod."""
        return self._find_keys_in_order(_APP_START, _ORIGINATOR_ADDITION)

    @cached_property
    def apps_with_reversed_replacement(self) -> set[str]:
        """The ids of the applications in which the removal of a node cancelled the replacement of a placeholder."""
        return set(_REPLACEMENT_REVERSAL.findall(self._text))

    @cached_property
    def failed_volume_bindings(self) -> set[str]:
        """The UIDs of the pods whose volumes the shim failed to bind, and has not started to bind again."""
        retried_uids = self._find_keys_in_order(_VOLUME_BINDING_FAILURE, _TASK_ALLOCATION)
        return set(_VOLUME_BINDING_FAILURE.findall(self._text)) - retried_uids

    @cached_property
    def quota_preemption_times(self) -> dict[str, float]:
        """By queue path, the Unix time at which the core last started a quota preemption."""
        starts = _QUOTA_PREEMPTION_START.findall(self._text)
        return {path: parse_log_timestamp(timestamp) or 0 for timestamp, path in starts}

    @cached_property
    def _transitions_by_app(self) -> defaultdict[str, list[re.Match[str]]]:
        transitions = defaultdict(list)
        for match in _APP_TRANSITION.finditer(self._text):
            transitions[match[1]].append(match)
        return transitions

    def _was_completed(self, app_id: str, offset: int) -> bool:
        """Return whether the last transition of `app_id` before `offset` in the log was to Completed."""
        transitions = self._transitions_by_app[app_id]
        index = bisect_left(transitions, offset, key=lambda match: match.start())
        return index > 0 and transitions[index - 1][2] == "Completed"

    def _get_entry_time(self, index: int) -> float | None:
        return parse_log_timestamp(self._text[self._text.rfind("\n", 0, index) + 1 : index])

    def _find_keys_in_order(self, earlier: re.Pattern[str], later: re.Pattern[str]) -> set[str]:
        """Return the values of the patterns' group whose last match of `earlier` precedes a match of `later`."""
        offsets = {match[1]: match.start() for match in earlier.finditer(self._text)}
        return {match[1] for match in later.finditer(self._text) if offsets.get(match[1], math.inf) < match.start()}


def is_alarm_line(line: str) -> bool:
    """Return whether `line` starts a log entry of some `AlarmKind`."""
    return any(kind.value in "\n" + line for kind in AlarmKind)


def is_state_dump_line(line: str) -> bool:
    """Return whether `line` only logs a request for the state dump."""
    return "State dump req" in line


def parse_blocked_goroutines(goroutine_dump: str) -> dict[int, list[str]]:
    """Return, by goroutine id, the innermost YuniKorn functions of each goroutine that waits for a mutex."""
    return {
        int(goroutine_id): _YUNIKORN_FRAME.findall(trace)[:_MAX_BLOCKED_FRAMES]
        for goroutine_id, trace in _BLOCKED_GOROUTINE.findall(goroutine_dump)
    }


def has_blocked_request(goroutine_dump: str) -> bool:
    """Return whether a handler of the REST API waits for a mutex."""
    return any("yunikorn-core/pkg/webservice." in trace for _, trace in _BLOCKED_GOROUTINE.findall(goroutine_dump))
