"""ALIVE: the scheduler runs and answers, and logs no panic, deadlock or data race."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import ALIVE, Checked, CheckResult
from pytest_yunikorn.record.model import SchedulerFailure
from pytest_yunikorn.record.scheduler_text import AlarmKind, LogAlarm, parse_log_alarms
from pytest_yunikorn.state.cluster_state import ClusterState

SCHEDULER_REF = "scheduler"
MAX_REPORTED_STACKS = 12
_ALARM_TEXTS = {
    AlarmKind.DEADLOCK: "a deadlock",
    AlarmKind.DATA_RACE: "a data race",
    AlarmKind.PANIC: "a panic",
    AlarmKind.FATAL_ERROR: "a fatal error",
    AlarmKind.DPANIC: "a state that it considers impossible",
}


class SchedulerFailed(ObjectFinding, frozen=True):
    """The scheduler exited, hangs or is deadlocked."""

    failure: SchedulerFailure

    @override
    def describe(self) -> Message:
        if self.failure.kind == "deadlock":
            stacks = self.failure.blocked_stacks[:MAX_REPORTED_STACKS]
            lines = ["its goroutines are blocked on locks, in:", *(" < ".join(stack) for stack in stacks)]
        else:
            lines = [f"{self.failure.detail}. Its last lines:", *self.failure.log_tail]
        return Message("the scheduler stopped working", "it runs and answers", "\n".join(lines))


class AlarmLogged(ObjectFinding, frozen=True):
    """The scheduler's log has `alarm`."""

    alarm: LogAlarm

    @property
    @override
    def compared_field(self) -> str:
        return self.alarm.kind.name

    @override
    def describe(self) -> Message:
        summary = f"the scheduler logged {_ALARM_TEXTS[self.alarm.kind]}"
        return Message(summary, "no such log entry", "\n".join(self.alarm.lines))


@ALIVE.add_check("alive")
def check_scheduler_is_alive(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the scheduler has not failed, and that its log has no alarm. A DPANIC line is advisory."""
    alarms = parse_log_alarms(state.history.log)
    yield Checked([SCHEDULER_REF], "schedulers")
    if failure := state.record.scheduler_failure:
        yield SchedulerFailed(SCHEDULER_REF, failure, grace_period=0)
    for alarm in alarms:
        yield AlarmLogged(SCHEDULER_REF, alarm, grace_period=0, advisory=alarm.kind is AlarmKind.DPANIC)
