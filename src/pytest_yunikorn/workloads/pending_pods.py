"""The explanations of `yunikorn-e2e why`, for the pending pods of a running test."""

from pytest_yunikorn.cluster.claims import fetch_claims
from pytest_yunikorn.explanation import Explainer
from pytest_yunikorn.explanation.rendering import format_obstacles
from pytest_yunikorn.record.model import RECORD_FORMAT, Record, Snapshot
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.workloads.context import Context


def explain_pending_pods(context: Context, pods: list[Pod]) -> dict[str, list[str]]:
    """Return, by UID, what YuniKorn says of each of `pods` and then the cause, from one new state dump."""
    dump = context.scheduler.fetch_dump()
    snapshot = Snapshot(dump.timestamp / 1e9, dump, context.informers.list_pods(), context.informers.list_nodes())
    # Without a history, no finding of this single pass counts as confirmed.
    record = Record(RECORD_FORMAT, subject=context.recorder.subject, final=snapshot)
    state = ClusterState(record.with_claims(fetch_claims(context.api, pods)))
    explainer = Explainer(state)
    lines_by_uid = {pod.uid: [_describe_status(pod, state)] for pod in pods}
    for pod in explainer.pending_pods:
        if pod.uid in lines_by_uid:
            explanation = explainer.explain_pod(pod)
            summary, *other_lines = format_obstacles(explanation)
            lines_by_uid[pod.uid] += [f"{explanation.cause}: {summary}", *other_lines]
    return lines_by_uid


def _describe_status(pod: Pod, state: ClusterState) -> str:
    if pod.foreign:
        return f"its schedulerName is {pod.spec.scheduler_name}"
    if ask := state.asks.get(pod.uid):
        reason = "; ".join(entry.message for entry in ask.allocation_log) or "its allocation log is empty"
    elif application := state.find_app(pod):
        reason = f"the core has no ask for it in its {application.state} application"
        if application.rejected_message:
            reason += f" ({application.rejected_message})"
    else:
        reason = "the core has no application for it"
    return f"YuniKorn says: {reason}. {pod.status.condition('PodScheduled').message}".strip()
