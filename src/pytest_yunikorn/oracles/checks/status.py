"""STATUS: what the REST API and the core's events report is in range, and agrees with the scheduler's state."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding, PodFinding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.record.events import ConfigMapChanged, CoreEventGap
from pytest_yunikorn.state.cluster_state import ClusterState

STATUS = define_oracle("STATUS", "reported values agree with the state")

# The detail codes of the scheduler interface for the release of an allocation, one for each cause.
RELEASE_DETAILS = range(500, 600)
# A timestamp and the state log entry of the same transition differ by at most this many seconds.
TRANSITION_TOLERANCE = 5
# Go's zero time, in seconds since the epoch.
ZERO_TIME = -62_135_596_800


class TimestampWithoutTransition(ObjectFinding, frozen=True):
    """The `field` of an application is `seconds` since the epoch, a time at which it did not enter `state`."""

    field: str
    seconds: float
    state: str

    @property
    def compared_field(self) -> str:
        """The name of the timestamp."""
        return self.field

    @override
    def describe(self) -> Message:
        summary = f"{self.field} of {self.ref} is not in its state log"
        return Message(summary, f"absent, or when it became {self.state}", f"{self.seconds:.0f} s since 1970")


class AllocationEventMissing(PodFinding, frozen=True):
    """The core has an allocation that its events do not show."""

    @override
    def describe(self) -> Message:
        return self.build_message("is allocated, but the core's events do not say so", "an event on its allocation")


class ReleaseEventMissing(PodFinding, frozen=True):
    """The core's events show an allocation that the core no longer has."""

    @override
    def describe(self) -> Message:
        return self.build_message("is not allocated, but the core's events say that it is", "an event on its release")


def _find_last_allocation_events(state: ClusterState) -> dict[str, CoreEvent]:
    """Return, by pod UID, the running scheduler's last event on an allocation or its release."""
    epoch = len(state.replay.restart_times)
    last_events = {}
    for event in state.history.core_events:
        if event.object_type != ObjectType.APPLICATION or event.epoch != epoch:
            continue
        if event.detail == ChangeDetail.APPLICATION_ALLOCATION or event.detail in RELEASE_DETAILS:
            last_events[event.reference_id] = event
    return last_events


def _check_timestamp(app: Application, field: str, seconds: float, state: str) -> Iterator[CheckResult]:
    transition_times = [change.time / 1e9 for change in app.state_log if change.application_state == state]
    if not any(abs(seconds - at) <= TRANSITION_TOLERANCE for at in transition_times):
        # Every release reports an unset time as the zero time, so a violation would fail any test with a pending pod.
        is_unset = seconds == ZERO_TIME and not transition_times
        yield TimestampWithoutTransition(app.ref, field, seconds, state, advisory=is_unset)


@STATUS.add_check("application_times")
def check_application_times(state: ClusterState) -> Iterator[CheckResult]:
    """Check that an application's start time and the time of its rejection are those of transitions in its log."""
    pods_by_app = state.past_pods_by_app
    checked_refs = []
    for app in state.dump.applications:
        if not pods_by_app[app.id]:  # Its pods were gone before the run.
            continue
        if app.start_time:
            checked_refs.append(app.ref)
            yield from _check_timestamp(app, "startTime", app.start_time / 1e3, "Running")
        if app.finished_time and app.state == "Rejected":
            checked_refs.append(app.ref)
            yield from _check_timestamp(app, "finishedTime", app.finished_time / 1e9, "Rejected")
    yield Checked(checked_refs, "applications with a start or finish time")


@STATUS.add_check("allocation_events")
def check_events_show_allocations(state: ClusterState) -> Iterator[CheckResult]:
    """Check that replaying the core's events gives the allocations that the core has."""
    history = state.history
    # Every allocation has an event on its node too. Format 1 stored only evictions.
    if not any(event.object_type == ObjectType.NODE for event in history.core_events):
        yield Checked([], "core events")
        return
    config_keys = (key for event in history.find_events(ConfigMapChanged) for key in event.data)
    # Tracking may have been off between two reads of the events.
    if history.find_events(CoreEventGap) or "event.trackingEnabled" in config_keys:
        yield Exemption("scheduler", ExemptionReason.CORE_EVENTS_LOST)
        return
    last_events = _find_last_allocation_events(state)
    announced_uids = {uid for uid, event in last_events.items() if event.change_type == ChangeType.ADD}
    allocated_uids = {allocation.uid for app in state.dump.applications for allocation in app.allocations}
    yield Checked(last_events.keys(), "allocations during the run")
    for uid in (state.allocations.keys() & state.replay.bind_times.keys()) - announced_uids:
        yield AllocationEventMissing(state.get_pod_views(uid))
    for uid in announced_uids - allocated_uids:
        yield ReleaseEventMissing(state.get_pod_views(uid))
