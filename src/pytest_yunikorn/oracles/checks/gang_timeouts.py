"""G2 and G4: placeholders end with their application or their timeout, and the timeout follows the gang's style."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason, exempt_until
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, Message, ObjectFinding, PodFinding
from pytest_yunikorn.oracles.registry import G2, G4, Checked, CheckResult
from pytest_yunikorn.oracles.transitions import exempt_if_terminating
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.state.cluster_state import ClusterState

# The shim retries a failed clean-up of a failed application's placeholders every 5 s.
CLEANUP_GRACE_PERIOD = DEFAULT_GRACE_PERIOD + 5
TIMEOUT_STATES = ("Failing", "Resuming")


class PlaceholderOfEndedApplication(PodFinding, frozen=True):
    """A placeholder outlives `app`."""

    app: Application

    @override
    def describe(self) -> Message:
        return self.build_message(f"is a placeholder of {self.app.ref}, which is {self.app.state}", "deleted")


class DeletedPlaceholderAllocated(PodFinding, frozen=True):
    """The core has an allocation for a placeholder that is gone."""

    @override
    def describe(self) -> Message:
        return self.build_message("is a placeholder that is allocated although it is gone", "released")


class PlaceholderPastTimeout(PodFinding, frozen=True):
    """A placeholder of `app` still exists after `expires_at`, the latest possible end of its `timeout`."""

    app: Application
    timeout: int
    expires_at: float

    @override
    def describe(self) -> Message:
        predicate = f"is a placeholder that outlives its {self.timeout} s timeout"
        return self.build_message(predicate, "deleted, and replaced by a member if one is pending")


class WrongTimeoutTransition(ObjectFinding, frozen=True):
    """After its timeout, `app` went through `actual_states` instead of `expected_states`."""

    app: Application
    is_hard: bool
    expected_states: list[str]
    actual_states: list[str]

    @override
    def describe(self) -> Message:
        summary = f"{self.ref}, a {'hard' if self.is_hard else 'soft'} gang, has the wrong states after its timeout"
        return Message(summary, ", ".join(self.expected_states), ", ".join(self.actual_states))


class MemberSurvivedTimeout(PodFinding, frozen=True):
    """A real pod of a hard gang that timed out has not been failed."""

    @override
    def describe(self) -> Message:
        return self.build_message("was not failed when its hard gang timed out", "Failed")


class TimeoutNotFired(ObjectFinding, frozen=True):
    """A partly placed gang is still Accepted after its timeout."""

    @override
    def describe(self) -> Message:
        return Message(f"{self.ref} is partly placed past its timeout", "Failing or Resuming", "Accepted")


def find_timer_expiries(state: ClusterState) -> dict[str, float]:
    """Return the latest time at which each gang's timer expires. It runs while any placeholder is placed."""
    replay = state.replay
    expiries: dict[str, float] = {}
    placed_uids: defaultdict[str, set[str]] = defaultdict(set)
    # The core drops the placeholders of a deleted node, which the pod history does not show.
    unknown_app_ids = set()
    for change in state.pod_changes:
        pod = change.pod
        if not pod.placeholder or pod.app_id not in state.gangs:
            continue
        app_id = pod.app_id
        if pod.node in replay.deleted_nodes:
            unknown_app_ids.add(app_id)
        if not pod.node:
            if change.at == replay.first_changes[pod.uid].at and not placed_uids[app_id]:
                expiries.pop(app_id, None)  # A new application reuses the id of one that has ended.
        elif change.deleted or pod.ended:
            placed_uids[app_id].discard(pod.uid)
            if not placed_uids[app_id] and change.at < expiries.get(app_id, 0):
                del expiries[app_id]
        else:
            placed_uids[app_id].add(pod.uid)
            # A restart starts the timer again.
            start_time = max(change.at, state.dump.started + DEFAULT_GRACE_PERIOD)
            expiries.setdefault(app_id, start_time + state.gangs[app_id].timeout)
    return {app_id: expiry for app_id, expiry in expiries.items() if app_id not in unknown_app_ids}


def _find_placeholders(state: ClusterState) -> dict[str, str]:
    """Return the application id of each placeholder that the core or the API has, by UID."""
    core_entries = chain(state.allocations.values(), state.asks.values())
    app_ids = {entry.uid: entry.application_id for entry in core_entries if entry.placeholder}
    if state.final.pods is not None:
        for uid, pod in state.pods.items():
            # Kubernetes deletes the pods of a node that is gone, and O6a counts them as exempt.
            if pod.placeholder and not pod.foreign and (not pod.node or uid in state.bound_pods):
                app_ids[uid] = pod.app_id
    return app_ids


@G2.add_check("placeholders_of_ended_applications")
def check_placeholders_end_with_application(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no placeholder outlives its application, and no allocation its placeholder."""
    placeholders = _find_placeholders(state)
    yield Checked([*placeholders, *(app.ref for app in state.dump.applications if app.placeholder_data)], "gangs")
    for uid, app_id in placeholders.items():
        if app := state.ended_apps.get(app_id):
            views = state.get_pod_views(uid)
            if not (views.api_pod and views.api_pod.terminating):  # The shim has done its part.
                yield PlaceholderOfEndedApplication(views, app, grace_period=CLEANUP_GRACE_PERIOD)
        elif uid in state.allocations and state.final.pods is not None and uid not in state.pods:
            yield DeletedPlaceholderAllocated(state.get_pod_views(uid))


@G2.add_check("placeholders_past_their_timeout")
def check_placeholders_end_with_timeout(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each placeholder is deleted when its gang's timer expires."""
    expiries = find_timer_expiries(state)
    yield Checked([f"app/{app_id}" for app_id in state.gangs], "gangs")
    for uid, app_id in _find_placeholders(state).items():
        views, app = state.get_pod_views(uid), state.apps.get(app_id)
        if app is None or (views.api_pod and views.api_pod.terminating):
            continue
        if app_id not in expiries:
            yield Exemption(views.ref, ExemptionReason.GANG_NOT_READY)
            continue
        grace_period = CLEANUP_GRACE_PERIOD if app.state == "Failing" else DEFAULT_GRACE_PERIOD
        timeout, expiry = state.gangs[app_id].timeout, expiries[app_id]
        finding = PlaceholderPastTimeout(views, app, timeout, expiry, grace_period=grace_period)
        yield exempt_until(finding, ExemptionReason.TIMER_RUNNING, expiry, state.final.at)


@G4.add_check("timeout_follows_the_style")
def check_timeout_follows_style(state: ClusterState) -> Iterator[CheckResult]:
    """Check that at its timeout a hard gang fails with its pods, and a soft one resumes."""
    apps = [app for app_id in state.gangs if (app := state.apps.get(app_id) or state.ended_apps.get(app_id))]
    timed_out_apps = [app for app in apps if not set(TIMEOUT_STATES).isdisjoint(app.states)]
    yield Checked([app.ref for app in timed_out_apps], "gangs that timed out")
    for app in timed_out_apps:
        is_hard, pods = state.gangs[app.id].hard, state.pods_by_app[app.id]
        if any(pod.placeholder and pod.terminating for pod in pods):
            yield Exemption(app.ref, ExemptionReason.GANG_TIMING_OUT)
            continue
        timeout_index = next(index for index, name in enumerate(app.states) if name in TIMEOUT_STATES)
        expected = ["Failing", "Failed"] if is_hard else ["Resuming", "Accepted"]
        actual = app.states[timeout_index:]
        if actual[:2] != expected:
            grace_period = CLEANUP_GRACE_PERIOD if is_hard else DEFAULT_GRACE_PERIOD
            yield WrongTimeoutTransition(app.ref, app, is_hard, expected, actual, grace_period=grace_period)
        elif is_hard:
            failed_at = app.state_log[timeout_index].time / 1e9
            for pod in pods:
                # Creation times are truncated to seconds. PROGRESS checks the pods that came later.
                if not pod.placeholder and not pod.spec.scheduling_gates and pod.created + 1 < failed_at:
                    yield exempt_if_terminating(state, MemberSurvivedTimeout(state.get_pod_views(pod.uid)))


@G4.add_check("partly_placed_gangs_time_out")
def check_partly_placed_gangs_time_out(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a gang with only some placeholders placed leaves Accepted when its timer expires."""
    expiries = find_timer_expiries(state)
    yield Checked([f"app/{app_id}" for app_id in expiries], "gangs with a placeholder placed")
    for app_id, expiry in expiries.items():
        app = state.apps.get(app_id)
        if app and app.states == ["Accepted"] and any(allocation.placeholder for allocation in app.allocations):
            yield exempt_until(TimeoutNotFired(app.ref), ExemptionReason.TIMER_RUNNING, expiry, state.final.at)
