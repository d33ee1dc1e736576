"""Bugs that were reproduced from public tickets and reports."""

from itertools import pairwise

import yaml

from pytest_yunikorn.known_bugs.bug import Component, Consequence, define_bug
from pytest_yunikorn.known_bugs.causes import (
    MAX_INT64,
    find_recovery_time,
    get_first_seen_time,
    get_nil_panic_functions,
    is_field_mismatch,
)
from pytest_yunikorn.known_bugs.consequences import SCHEDULER_EXITED, find_accounting_objects, find_app_id
from pytest_yunikorn.oracles.checks.alive import AlarmLogged, SchedulerFailed
from pytest_yunikorn.oracles.checks.autoscaling import NeedlessScaleUpSignal, has_headroom, is_marked_unschedulable
from pytest_yunikorn.oracles.checks.daemon_sets import DaemonPodDoesNotPreempt
from pytest_yunikorn.oracles.checks.gangs import TaskGroupOverallocated
from pytest_yunikorn.oracles.checks.preemption import IllegalEviction
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk
from pytest_yunikorn.oracles.checks.victims import NeedlessEviction
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.policy.limits import find_exceeded_queue
from pytest_yunikorn.policy.preemption import Law
from pytest_yunikorn.record.events import ConfigMapChanged, SchedulerRestarted
from pytest_yunikorn.record.resources import Resources, fits_in, parse_quantities, subtract_resources, sum_resources
from pytest_yunikorn.record.scheduler_text import AlarmKind
from pytest_yunikorn.state.cluster_state import ClusterState


def _is_pending_sum_mismatch(finding: Finding) -> bool:
    return is_field_mismatch(finding, "O6c", "pendingResource")


def _list_member_counts(finding: Finding, state: ClusterState, task_group: str) -> list[int]:
    """Return the `minMember` of each entry named `task_group` in the gang that `finding` is about."""
    gang = state.gangs.get(find_app_id(finding, state))
    return [group.min_member for group in gang.groups if group.name == task_group] if gang else []


@define_bug("YUNIKORN-2933", "two task groups of one name both get placeholders", Component.SHIM)
def is_task_group_declared_twice(finding: Finding, state: ClusterState) -> bool:
    """`createAppPlaceholders` creates the placeholders of every entry, but the shim waits only for the last entry's."""
    if isinstance(finding, TaskGroupOverallocated):
        counts = _list_member_counts(finding, state, finding.task_group)
        return len(counts) > 1 and finding.allocated.get("pods", 0) <= sum(counts)
    if not isinstance(finding, PodWithoutAsk) or (pod := finding.pod.api_pod) is None:
        return False
    # A surplus placeholder that is created after the application has left Reserving is never sent to the core.
    is_unsent_placeholder = pod.placeholder and not finding.pod.assigned_node
    return is_unsent_placeholder and len(_list_member_counts(finding, state, pod.task_group)) > 1


@define_bug(
    "YUNIKORN-3329",
    "a gang whose total overflows an int64 passes its queue's maximum",
    Component.SHIM,
    consequences=[Consequence(_is_pending_sum_mismatch, find_accounting_objects)],
)
def is_gang_total_overflowed(finding: Finding, state: ClusterState) -> bool:
    """`GetTGResource` multiplies with no overflow check, so the core accepts the gang and its pending sum saturates."""
    if not _is_pending_sum_mismatch(finding):
        return False
    gang = state.gangs.get(find_app_id(finding, state))
    if gang is None:
        return False
    total = sum_resources(
        {name: amount * group.min_member for name, amount in parse_quantities(group.min_resource).items()}
        for group in gang.groups
    )
    return any(amount > MAX_INT64 for amount in total.values())


@define_bug(
    "YUNIKORN-3392",
    "a pod with a resource claim crashes the scheduler",
    Component.SHIM,
    consequences=[SCHEDULER_EXITED],
    since="1.9.0",
)
def is_resource_claim_manager_nil(finding: Finding, state: ClusterState) -> bool:
    """`SharedDRAManager` returns nil, which the DynamicResources plugin dereferences for a pod with a claim."""
    if get_nil_panic_functions(finding)[:1] != ("runPreFilterPlugin",):
        return False
    return any(change.pod.spec.resource_claims and not change.pod.foreign for change in state.history.pods)


def _parse_partition_names(event: ConfigMapChanged) -> set[str] | None:
    """Return the partitions in the event's queues.yaml, or None if it has no valid list of them."""
    try:
        return {str(partition["name"]) for partition in yaml.safe_load(event.data["queues.yaml"])["partitions"]}
    except (yaml.YAMLError, KeyError, TypeError):
        return None


@define_bug("YUNIKORN-3410", "a reload that removes a partition deadlocks the scheduler", Component.CORE)
def is_partition_removed_under_lock(finding: Finding, state: ClusterState) -> bool:
    """`updateSchedulerConfig` holds the cluster context's lock, which `removePartition` then acquires again."""
    is_unresponsive = isinstance(finding, SchedulerFailed) and finding.failure.kind in ("hang", "deadlock")
    is_deadlock_alarm = isinstance(finding, AlarmLogged) and finding.alarm.kind is AlarmKind.DEADLOCK
    if not is_unresponsive and not is_deadlock_alarm:
        return False
    start_time = max((event.at for event in state.history.find_events(SchedulerRestarted)), default=0)
    versions = []
    for event in state.history.find_events(ConfigMapChanged):
        if names := _parse_partition_names(event):
            versions.append((event.at, names))
    return any(at > start_time and old_names - new_names for (_, old_names), (at, new_names) in pairwise(versions))


def _list_queue_usages(state: ClusterState, path: str, start_time: float, end_time: float) -> list[Resources]:
    """Return each usage that the queue `path` had between the two times."""
    usages: list[Resources] = [{}]
    for at, changed_path, usage in state.replay.iterate_queue_usage():
        if changed_path == path and at <= start_time:
            usages = [usage]
        elif changed_path == path and at <= end_time:
            usages.append(usage)
    return usages


@define_bug("YUNIKORN-3448", "a pod stays marked Unschedulable after its queue has filled", Component.CORE)
def is_scale_up_signal_not_withdrawn(finding: Finding, state: ClusterState) -> bool:
    """`inspectOutstandingRequests` marks a pod once, while its queue has headroom, and nothing withdraws that."""
    if not isinstance(finding, NeedlessScaleUpSignal):
        return False
    if state.record.history is None:
        return True
    uid = finding.pod.uid
    path = finding.queue.path
    submitted_at = get_first_seen_time(state, uid)
    marked_changes = (
        change for change in state.pod_changes if change.pod.uid == uid and is_marked_unschedulable(change.pod)
    )
    marked_at = next((change.at for change in marked_changes), state.final.at)
    maxima = [finding.queue.max_resource]
    for reload in state.replay.find_reloads(submitted_at, marked_at):
        maxima += [queue.max_resource for queue in reload.root.walk() if queue.path == path]
    # A pod that never had headroom should not have been marked at all, which would be another bug.
    usages = _list_queue_usages(state, path, submitted_at, marked_at)
    if find_recovery_time(state, uid, marked_at) is not None:
        usages.append({})  # The core may have had none of the queue's running pods yet.
    return any(has_headroom(usage, state.asks[uid].resource, maximum) for usage in usages for maximum in maxima)


@define_bug("YUNIKORN-3500", "a queue loses its guarantee to one whose path starts with its own", Component.CORE)
def is_queue_path_compared_by_prefix(finding: Finding, state: ClusterState) -> bool:
    """`GetRemainingGuaranteedResource` takes any string prefix of the preemptor's queue path for an ancestor."""
    if not isinstance(finding, IllegalEviction):
        return False
    return any(
        law is Law.VICTIM_QUEUE_NOT_OVER_GUARANTEE and preemptor.queue.startswith(finding.victim.queue)
        for preemptor, law in finding.objections
    )


@define_bug("YUNIKORN-3501", "a DaemonSet's pod evicts more pods than its node needs", Component.CORE)
def is_daemon_request_freed_in_full(finding: Finding, state: ClusterState) -> bool:
    """`GetVictims` adds victims until they alone cover the request, and ignores the node's available resources."""
    if not isinstance(finding, NeedlessEviction) or not finding.preemptor.required_node:
        return False
    preemptor = finding.preemptor
    victim_sizes = []
    for eviction in state.replay.evictions:
        if eviction.was_pending(preemptor.uid) and eviction.pod.node == preemptor.required_node:
            victim_sizes.append(eviction.pod.size())
    # The selection stops once the request is covered, so it is not covered without the last victim.
    total = sum_resources(victim_sizes)
    return any(not fits_in(preemptor.size(), subtract_resources(total, size)) for size in victim_sizes)


@define_bug("full-cluster-starves-daemon", "a DaemonSet's pod preempts nothing in a full cluster", Component.CORE)
def is_daemon_blocked_by_root_headroom(finding: Finding, state: ClusterState) -> bool:
    """`tryAllocate` requires headroom in root before it reserves the required node, and only a reservation preempts."""
    if not isinstance(finding, DaemonPodDoesNotPreempt):
        return False
    return find_exceeded_queue(state.find_queue_ancestry("root"), state.asks[finding.pod.uid].resource) is not None
