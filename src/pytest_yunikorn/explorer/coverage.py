"""Coverage points: the kinds of state and transition that a run reached. Campaigns store them, so labels are stable."""

from itertools import pairwise

from pytest_yunikorn.record.dump import Dump
from pytest_yunikorn.record.events import (
    CallFaulted,
    ConfigMapChanged,
    HistoryEvent,
    NodeChanged,
    NodesAdded,
    PodSubmitted,
)
from pytest_yunikorn.record.model import History, Record
from pytest_yunikorn.record.objects import Pod

# The remainder of an allocation log message contains object names.
MESSAGE_PREFIX_LENGTH = 30


def compute_coverage(record: Record) -> set[str]:
    """Return each combination of a state and an event type in `record`."""
    if record.final is None or record.history is None:
        return set()
    states = _get_pod_lifecycles(record.history) | _get_core_states(record.final.dump, record.history.start_time)
    events = {_get_event_label(event) for event in record.history.events} | {""}
    return {f"{state} | {event}" for state in states for event in events}


def _get_pod_lifecycles(history: History) -> set[str]:
    preempted_uids = history.find_preemption_times()
    lifecycles: dict[str, list[str]] = {}
    for change in history.pods:
        pod = change.pod
        role = _get_role_label(pod)
        if pod.uid in preempted_uids:
            role += "!"
        lifecycle = lifecycles.setdefault(pod.uid, [role])
        state = "gone" if change.deleted else _get_phase_label(pod)
        if state != lifecycle[-1]:
            lifecycle.append(state)
    return {" ".join(lifecycle) for lifecycle in lifecycles.values()}


def _get_role_label(pod: Pod) -> str:
    if pod.placeholder:
        return "placeholder"
    if pod.task_group:
        return "member"
    return "foreign" if pod.foreign else "pod"


def _get_phase_label(pod: Pod) -> str:
    if pod.terminating:
        return "terminating"
    return f"{pod.status.phase}+" if pod.node else pod.status.phase


def _get_core_states(dump: Dump, start_time: float) -> set[str]:
    states: set[str] = set()
    for application in dump.applications:
        # The dump also lists the completed applications of earlier trials.
        if not application.state_log or application.state_log[0].time <= start_time * 1e9:
            continue
        states.update(f"{before}>{after}" for before, after in pairwise(application.states))
        for ask in application.requests:
            states.update(entry.message[:MESSAGE_PREFIX_LENGTH] for entry in ask.allocation_log)
    if any(node.is_reserved for node in dump.core_nodes().values()):
        states.add("reserved")
    return states


def _get_event_label(event: HistoryEvent) -> str:
    match event:
        case NodeChanged():
            return f"node {event.operation}"
        case CallFaulted():
            return event.effect
        case PodSubmitted() | NodesAdded() | ConfigMapChanged():
            return ""
    return str(event.__struct_config__.tag)
