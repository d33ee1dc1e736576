"""Classifies pending pods for the checks on progress: which the core must know, and which it must be able to place."""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.policy.fit import build_inter_pod_rules, has_unmodelled_constraints
from pytest_yunikorn.policy.limits import UserLimitTracker
from pytest_yunikorn.record.dump import Allocation, Application, Queue
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.state.cluster_state import ClusterState


@dataclass(frozen=True)
class EligibleAsk:
    """An ask that only node resources, modelled constraints and queue maxima can keep pending."""

    ask: Allocation
    pod: Pod
    # From the leaf up to root.
    queues: list[Queue]
    # Host ports, pod affinity, anti-affinity in either direction, or topology spread apply to the pod.
    depends_on_other_pods: bool = False


def list_pending_pods(state: ClusterState) -> list[Pod]:
    """Return YuniKorn's pods that are neither bound nor being deleted."""
    return [pod for pod in state.pods.values() if pod.waiting and not pod.foreign]


def find_pods_without_ask(state: ClusterState) -> Iterator[Pod | Exemption]:
    """Yield each pending pod that the core does not know, or an exemption if the shim may still hold it back."""
    gang_reasons: dict[tuple[str, bool], ExemptionReason | None] = {}
    for pod in list_pending_pods(state):
        if pod.uid in state.asks or pod.uid in state.allocations:
            continue
        key = (state.get_app_id(pod), pod.placeholder)
        if key not in gang_reasons:
            gang_reasons[key] = find_gang_reason(state, *key)
        if pod.spec.scheduling_gates:
            yield Exemption(pod.ref, ExemptionReason.GATED)
        elif pod.has_claims:
            yield Exemption(pod.ref, ExemptionReason.HAS_CLAIMS)
        elif reason := gang_reasons[key]:
            yield Exemption(pod.ref, reason)
        else:
            yield pod


def find_eligible_asks(state: ClusterState, *, with_inter_pod: bool = False) -> Iterator[EligibleAsk | Exemption]:
    """Yield each ask of a pending pod if the fit check models all that may block it, and otherwise an exemption.

    A caller that handles `EligibleAsk.depends_on_other_pods` sets `with_inter_pod`. Otherwise those asks are exempt.
    """
    apps = [app for app in state.apps.values() if app.requests]
    if not apps:
        return
    inter_pod_rules = build_inter_pod_rules(state)
    limits = UserLimitTracker(state)
    for app in apps:
        queues = state.find_queue_ancestry(app.queue_name)
        app_reason = _find_app_reason(state, app, queues)
        placeholder_groups = {each.task_group_name for each in (*app.allocations, *app.requests) if each.placeholder}
        for ask in app.requests:
            pod = state.pods.get(ask.uid)
            if pod is None or not pod.waiting:  # CLEAN reports an ask that outlives its pod.
                continue
            depends_on_other_pods = inter_pod_rules.is_constrained(pod)
            if app_reason:
                yield Exemption(pod.ref, app_reason)
            elif not limits.has_headroom(app, ask.resource):
                yield Exemption(pod.ref, ExemptionReason.LIMIT_MAY_BE_REACHED)
            elif has_unmodelled_constraints(pod) or (depends_on_other_pods and not with_inter_pod):
                yield Exemption(pod.ref, ExemptionReason.CONSTRAINTS_NOT_MODELLED)
            elif not ask.placeholder and ask.task_group_name in placeholder_groups:
                yield Exemption(pod.ref, ExemptionReason.GANG_NOT_READY)
            else:
                yield EligibleAsk(ask, pod, queues, depends_on_other_pods)


def find_gang_reason(state: ClusterState, app_id: str, is_placeholder: bool) -> ExemptionReason | None:
    """Return why the shim may not yet send a pod of the application to the core, if its gang is the cause."""
    app = state.apps.get(app_id)
    if app and app.state in ("Failing", "Resuming"):
        return ExemptionReason.GANG_TIMING_OUT
    if is_placeholder:
        return None
    placeholders = [pod for pod in state.pods_by_app[app_id] if pod.placeholder]
    # The core takes a gang past Accepted once all of its declared placeholders are placed.
    is_partly_placed = app is not None and app.state == "Accepted"
    if any(is_partly_placed or not pod.node or pod.terminating for pod in placeholders):
        return ExemptionReason.GANG_NOT_READY
    return None


def _find_app_reason(state: ClusterState, app: Application, queues: list[Queue]) -> ExemptionReason | None:
    if state.dump.config.partition.limits:
        return ExemptionReason.LIMIT_MAY_BE_REACHED
    if app.state not in ("Accepted", "Running"):
        return ExemptionReason.GANG_TIMING_OUT
    if not queues or not queues[0].is_leaf or state.find_leaf_ancestor(app.queue_name):  # O6c reports these.
        return ExemptionReason.QUEUE_NOT_SCHEDULED
    if queues[0].status == "Stopped" or any("backoff" in key for key in queues[0].properties):
        return ExemptionReason.QUEUE_NOT_SCHEDULED
    return None
