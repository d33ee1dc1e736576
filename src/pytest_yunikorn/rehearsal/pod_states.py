"""Where each of YuniKorn's pods is in a snapshot, and how that differs between two snapshots."""

from dataclasses import dataclass
from typing import Literal

from pytest_yunikorn.record.dump import Application, Dump
from pytest_yunikorn.record.model import History, Snapshot
from pytest_yunikorn.record.objects import Pod

Phase = Literal["running", "pending", "rejected", "ended"]
EffectKind = Literal["evicted", "rejected", "moved", "started"]
EFFECT_KINDS: tuple[EffectKind, ...] = ("evicted", "rejected", "moved", "started")


@dataclass(frozen=True)
class PodState:
    """One pod. `queue` is empty if the core does not have its application, and `reason` explains a rejection."""

    pod: Pod
    phase: Phase
    queue: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Effect:
    """What a change did to the pod NAMESPACE/NAME, which was in `queue` before it."""

    kind: EffectKind
    pod: str
    queue: str
    # The pod was running, and no longer is.
    is_lost: bool = False
    new_queue: str = ""
    node: str = ""
    # The seconds from the change to an eviction or a start.
    seconds: float | None = None
    reason: str = ""


def get_pod_key(pod: Pod) -> str:
    """Return NAMESPACE/NAME, which a pod and its copy share."""
    return f"{pod.metadata.namespace}/{pod.name}"


def find_applications(dump: Dump, pods: list[Pod]) -> dict[str, Application]:
    """Return the core's application of each of `pods` that has one, by pod UID."""
    applications_by_id = {app.id: app for app in sorted(dump.applications, key=lambda app: app.submission_time)}
    applications_by_id |= {app.id: app for app in dump.live_apps()}
    applications = {pod.uid: applications_by_id[pod.app_id] for pod in pods if pod.app_id in applications_by_id}
    for app in dump.live_apps():
        for allocation in app.allocations + app.requests:
            applications[allocation.uid] = app
    return applications


def get_pod_states(snapshot: Snapshot) -> dict[str, PodState]:
    """Return the state of each pod that YuniKorn schedules, by NAMESPACE/NAME."""
    pods = [pod for pod in snapshot.pods or [] if not pod.foreign]
    applications = find_applications(snapshot.dump, pods)
    return {get_pod_key(pod): _get_pod_state(pod, applications.get(pod.uid)) for pod in pods}


def find_effects(before: Snapshot, after: Snapshot, history: History, change_time: float) -> list[Effect]:
    """Return the effects on the pods of `before`, ordered by kind. The change was applied at `change_time`."""
    states_after = get_pod_states(after)
    preempted_uids = history.find_preemption_times().keys()
    bind_delays: dict[str, float] = {}
    deletion_delays: dict[str, float] = {}
    for change in history.pods:
        delay = round(max(0, change.at - change_time), 1)
        if change.pod.node:
            bind_delays.setdefault(change.pod.uid, delay)
        if change.deleted or change.pod.terminating:
            deletion_delays.setdefault(change.pod.uid, delay)

    effects = []
    for key, old in get_pod_states(before).items():
        uid = old.pod.uid
        new = states_after.get(key, PodState(old.pod, "ended"))
        was_running = old.phase == "running"
        if old.phase in ("rejected", "ended"):
            continue
        if old.pod.placeholder and uid not in preempted_uids:
            continue  # The scheduler creates and replaces placeholders in normal operation.
        if new.phase == "ended" and (was_running or uid in bind_delays):
            seconds = deletion_delays.get(uid)
            effects.append(Effect("evicted", key, old.queue, was_running, node=old.pod.node, seconds=seconds))
        elif new.phase in ("rejected", "ended"):
            effects.append(Effect("rejected", key, old.queue, was_running, reason=new.reason))
        else:
            if old.queue and new.queue and new.queue != old.queue:
                effects.append(Effect("moved", key, old.queue, new_queue=new.queue))
            if new.phase == "running" and not was_running:
                effects.append(Effect("started", key, new.queue, node=new.pod.node, seconds=bind_delays.get(uid)))
    return sorted(effects, key=lambda effect: (EFFECT_KINDS.index(effect.kind), effect.queue, effect.pod))


def _get_pod_state(pod: Pod, application: Application | None) -> PodState:
    is_rejected = application is not None and application.state == "Rejected"
    if application and is_rejected and (pod.ended or not pod.node):
        return PodState(pod, "rejected", reason=application.rejected_message)
    queue = application.queue_name if application and not is_rejected else ""
    if pod.ended or pod.terminating:
        return PodState(pod, "ended", queue, pod.status.reason)
    return PodState(pod, "running" if pod.node else "pending", queue)
