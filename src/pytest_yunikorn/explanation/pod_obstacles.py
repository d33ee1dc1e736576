"""Obstacles that keep a pod from reaching the core: another scheduler, a gate, a rejection or a missing claim."""

from pytest_yunikorn.explanation.obstacles import Cause, Obstacle
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.scheduler_text import get_rejection_cause
from pytest_yunikorn.state.cluster_state import ClusterState

# The status reason with which the shim fails the pods of a rejected application.
REJECTED_REASON = "ApplicationRejected"


def find_spec_obstacles(pod: Pod) -> list[Obstacle]:
    """Return the fields of the pod's spec that keep YuniKorn from considering it."""
    obstacles = []
    if pod.foreign:
        scheduler = pod.spec.scheduler_name or "default-scheduler"
        summary = f"it is left to the scheduler {scheduler}, and not to YuniKorn"
        fix = "see that scheduler's events on the pod, or create the pod with schedulerName: yunikorn"
        obstacles.append(Obstacle(Cause.OTHER_SCHEDULER, summary, fix, {"scheduler": scheduler}))
    gates = [gate.name for gate in pod.spec.scheduling_gates]
    if gates or (not pod.spec.containers and pod.status.condition("PodScheduled").reason == "SchedulingGated"):
        summary = f"it has scheduling gates: {', '.join(gates)}" if gates else "it has scheduling gates"
        fix = "have the controller that owns each gate remove it from spec.schedulingGates"
        obstacles.append(Obstacle(Cause.GATE, summary, fix, {"gates": gates}))
    return obstacles


def build_rejection_obstacle(app_id: str, app: Application | None) -> Obstacle:
    """Return the obstacle of a pod whose application was rejected. `app` is None once the core has dropped it."""
    message = app.rejected_message if app else ""
    summary = "YuniKorn rejected its application"
    if message:
        summary += f": {get_rejection_cause(message, app_id)}"
    fix = "correct the queue name, its ACL or maximum, or the placement rules, and submit it with a new application id"
    return Obstacle(Cause.REJECTED, summary, fix, {"application": app_id, "message": message})


def find_claim_obstacles(pod: Pod, state: ClusterState) -> list[Obstacle]:
    """Return the claims for which the shim holds `pod` back."""
    names = pod.claim_names
    if names and state.claims is None:
        summary = (
            f"the core has no ask for it, as happens while a claim is missing or being deleted: {', '.join(names)}"
        )
        fix = "collect the persistent volume claims: run `yunikorn-e2e why` on the live cluster or on a snapshot"
        return [Obstacle(Cause.UNKNOWN, summary, fix, {"claims": names})]
    obstacles = []
    for name, problem in state.find_unusable_claims(pod).items():
        fix = f"create the claim {name} in the namespace {pod.metadata.namespace}"
        if problem == "missing":
            obstacles.append(Obstacle(Cause.VOLUME, f"its claim {name} does not exist", fix, {"claims": [name]}))
        else:
            fix = f"let the deletion finish, and {fix}"
            obstacles.append(Obstacle(Cause.VOLUME, f"its claim {name} is being deleted", fix, {"claims": [name]}))
    return obstacles


def build_volume_obstacle(pod: Pod, summary: str, node_name: str) -> Obstacle:
    """Return the obstacle of a pod that lacks only its volumes to run on the node."""
    names = pod.claim_names
    subject = f"the claim {', '.join(names)}" if names else "its claims"
    fix = f"provide a volume for {subject} that {node_name} can use; see `kubectl describe pvc`"
    return Obstacle(Cause.VOLUME, summary, fix, {"claims": names, "node": node_name})
