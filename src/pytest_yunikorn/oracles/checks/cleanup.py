"""CLEAN: no ask, allocation or live application outlives its pods."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import ExemptionReason, exempt_until
from pytest_yunikorn.oracles.findings import Message, ObjectFinding, PodFinding
from pytest_yunikorn.oracles.registry import CLEAN, Checked, CheckResult
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.state.cluster_state import ClusterState

# An application without pods stays Completing for 30 s, and then until its last placeholders are deleted.
COMPLETING_TIMEOUT = 60


class StaleAsk(PodFinding, frozen=True):
    """The core has an ask for a pod that is bound, deleted or has ended."""

    @override
    def describe(self) -> Message:
        return self.build_message("has an ask although it is not pending", "no ask")


class ApplicationWithoutPods(ObjectFinding, frozen=True):
    """`app` stays live without a pod, an ask or an allocation."""

    app: Application

    @override
    def describe(self) -> Message:
        recent_states = ", ".join(self.app.states[-3:]) or self.app.state
        return Message(f"{self.ref} stays {self.app.state} with no pod", "Completing, then gone", recent_states)


class AllocationOfEndedApplication(PodFinding, frozen=True):
    """A node still lists an allocation of `app`, which has ended."""

    app: Application

    @override
    def describe(self) -> Message:
        return self.build_message(f"is allocated for {self.app.ref}, which is {self.app.state}", "released")


@CLEAN.add_check("asks_of_no_pod")
def check_asks_have_pending_pods(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each ask belongs to a live, unbound pod."""
    yield Checked(state.asks, "asks")
    for uid in state.asks:
        if uid not in state.pods or state.pods[uid].node:
            yield StaleAsk(state.get_pod_views(uid))


def _find_app_ids_with_pods(state: ClusterState) -> set[str]:
    if state.final.pods is None:
        return {state.get_app_id(state.build_cached_pod(key)) for key in state.cache.pods}
    return {app_id for app_id, pods in state.pods_by_app.items() if pods}


@CLEAN.add_check("applications_without_pods")
def check_applications_have_pods(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each live application has a pod, or is about to complete."""
    yield Checked([app.ref for app in state.apps.values()], "applications")
    empty_apps = [app for app in state.apps.values() if not app.allocations and not app.requests]
    app_ids_with_pods = _find_app_ids_with_pods(state) if empty_apps else set()
    for app in empty_apps:
        if app.id in app_ids_with_pods:
            continue
        finding = ApplicationWithoutPods(app.ref, app)
        if app.state == "Completing" and app.state_log:
            deadline = app.state_log[-1].time / 1e9 + COMPLETING_TIMEOUT
            yield exempt_until(finding, ExemptionReason.COMPLETING, deadline, state.final.at)
        else:
            yield finding


@CLEAN.add_check("ended_applications_hold_nothing")
def check_ended_applications_are_released(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no node lists an allocation of an application that has ended."""
    yield Checked([app.ref for app in state.ended_apps.values()], "ended applications")
    for app in state.ended_apps.values():
        for allocation in app.allocations:
            if allocation.uid in state.listing_nodes:
                yield AllocationOfEndedApplication(state.get_pod_views(allocation.uid), app)
