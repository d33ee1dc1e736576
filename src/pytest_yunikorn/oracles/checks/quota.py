"""QUOTA: no bind exceeds a maximum or a limit, and quota preemption enforces a lowered maximum."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason, Reason
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, MAX_AWAITED_TIMER, Message, ObjectFinding
from pytest_yunikorn.oracles.registry import QUOTA, Checked, CheckResult
from pytest_yunikorn.policy.limits import (
    find_group_limit,
    find_tracked_group,
    find_user_limit,
    get_configured_limits,
    get_max_resources,
)
from pytest_yunikorn.policy.queue_config import QUOTA_DELAY_PROPERTIES
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent
from pytest_yunikorn.record.dump import Application, ConfiguredQueue, Queue
from pytest_yunikorn.record.events import CoreEventGap
from pytest_yunikorn.record.model import Reload
from pytest_yunikorn.record.resources import (
    Resources,
    drop_zeros,
    fits_in,
    format_resources,
    is_within_limit,
    parse_duration,
    subtract_resources,
)
from pytest_yunikorn.state.cluster_state import ClusterState, cache_per_state, group_by
from pytest_yunikorn.state.queue_history import QueueHistory, find_removal_times, is_before
from pytest_yunikorn.state.replay import Bind
from pytest_yunikorn.state.submissions import find_externally_bound_uids
from pytest_yunikorn.state.tenant_usage import Tenant, compute_group_usage, iterate_application_starts

LimitKind = Literal["queue", "user", "group"]
_LIMIT_NAMES = {"queue": "the maximum of", "user": "its user's limit in", "group": "its group's limit in"}
# The key under which a limit or a usage holds a number of running applications.
APPLICATION_COUNT = "applications"
# The core checks its quota preemption timers this often, in seconds.
QUOTA_CHECK_INTERVAL = 1


@dataclass(frozen=True)
class MaximumCut:
    """A reload that lowered a queue's maximum, or gave it one for a resource type that had none."""

    at: float
    is_first_maximum: bool


class LimitExceededByBind(ObjectFinding, frozen=True):
    """`bind` took the usage in `queue` above the queue's maximum, or the limit of the user or the group."""

    bind: Bind
    kind: LimitKind
    queue: str
    limit: Resources
    usage: Resources

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was bound beyond {_LIMIT_NAMES[self.kind]} {self.queue}"
        return Message(summary, f"at most {format_resources(self.limit)}", format_resources(self.usage))


class ApplicationLimitExceeded(LimitExceededByBind, frozen=True):
    """`bind` started one application too many in `queue`. `limit` and `usage` have only `APPLICATION_COUNT`."""

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} started an application beyond {_LIMIT_NAMES[self.kind]} {self.queue}"
        return Message(summary, f"at most {self.limit[APPLICATION_COUNT]} running", str(self.usage[APPLICATION_COUNT]))


class QuotaReason(Reason):
    """Why an application or a bind is not checked against a limit."""

    GROUP_MAY_DIFFER = ("a reload changed which group the application would be charged to", "the test ends")
    QUEUE_REMOVED = ("the queue that had the maximum was removed before the bind", "that bind")
    START_NOT_LIMITED = ("the application left Completing, or has a pod that was bound externally", "the test ends")


class MaximumNotEnforced(ObjectFinding, frozen=True):
    """`queue` is still `excess` over its maximum `delay` seconds after `cut`, although it has evictable pods."""

    queue: Queue
    cut: MaximumCut
    delay: float
    excess: Resources
    # By the path of the leaf queue.
    evictable_sizes: dict[str, list[Resources]]

    @override
    def describe(self) -> Message:
        adjective = "new" if self.cut.is_first_maximum else "lowered"
        summary = f"{self.ref} stays over its {adjective} maximum after the delay of {self.delay:g} s"
        usage = subtract_resources(self.queue.allocated_resource, self.queue.preempting_resource)
        return Message(summary, f"at most {format_resources(self.queue.max_resource)}", format_resources(usage))


def _check_binds(
    state: ClusterState,
    kind: LimitKind,
    get_limit: Callable[[Bind, Reload, str], Resources],
    get_usage_by_queue: Callable[[Bind], dict[str, Resources]],
) -> Iterator[CheckResult]:
    replay = state.replay
    gang_ids = {bind.pod.app_id for bind in replay.binds if bind.pod.placeholder}
    yield Checked(replay.bind_times, "binds")
    for bind in replay.binds:
        pod = bind.pod
        if pod.task_group and not pod.placeholder and pod.app_id in gang_ids:
            yield Exemption(pod.ref, ExemptionReason.REPLACED_PLACEHOLDER, bind.at)
            continue
        if not replay.get_queue(pod):
            yield Exemption(pod.ref, ExemptionReason.QUEUE_UNKNOWN, bind.at)
            continue
        # A delayed bind was decided earlier, under any configuration that was active since the pod's creation.
        reloads = replay.find_reloads(replay.first_changes[pod.uid].at, bind.at)
        requested_types = drop_zeros(pod.size())
        for path, total_usage in get_usage_by_queue(bind).items():
            limits = [get_limit(bind, reload, path) for reload in reloads]
            usage = {name: total_usage.get(name, 0) for name in requested_types}
            if limits and not any(is_within_limit(usage, limit) for limit in limits):
                yield LimitExceededByBind(pod.ref, bind, kind, path, limits[-1], usage, grace_period=0)
                break


@QUOTA.add_check("binds_keep_to_maxima")
def check_queue_maxima(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no bind takes a queue above the maximum in force at bind time."""
    # Root's maximum is the sum of the nodes, which O6b checks.
    maxima = {
        id(reload): {queue.path: queue.max_resource for queue in reload.root.walk() if queue.path != "root"}
        for reload in state.history.reloads
    }
    removal_times = find_removal_times(state)
    dynamic_maxima = _find_dynamic_maxima(state)
    exemptions = {}

    def get_limit(bind: Bind, reload: Reload, path: str) -> Resources:
        if path in dynamic_maxima:
            maximum, limited_uids = dynamic_maxima[path]
            if bind.pod.uid in limited_uids:
                return maximum
        maximum = maxima[id(reload)].get(path, {})
        if maximum and removal_times[id(reload)].get(path, bind.at) < bind.at:
            exemptions[bind.pod.uid] = Exemption(bind.pod.ref, QuotaReason.QUEUE_REMOVED, bind.at)
            return {}
        return maximum

    yield from _check_binds(state, "queue", get_limit, lambda bind: bind.queue_usage)
    yield from exemptions.values()


def _find_dynamic_maxima(state: ClusterState) -> dict[str, tuple[Resources, set[str]]]:
    """Return each dynamic queue's maximum, with the pods in it that reached the core after that maximum was set."""
    queues = [queue for queue in state.queues.values() if not queue.is_managed and queue.max_resource]
    if not queues or state.history.find_events(CoreEventGap):
        return {}
    history = QueueHistory(state)
    first_asks: dict[str, CoreEvent] = {}
    for event in state.history.core_events:
        if event.detail == ChangeDetail.APPLICATION_REQUEST and event.change_type == ChangeType.ADD:
            first_asks.setdefault(event.reference_id, event)
    binds_by_queue = group_by(state.replay.binds, lambda bind: state.replay.get_queue(bind.pod))
    maxima = {}
    for queue in queues:
        if creation := history.find_creation(queue.path):
            last_change = history.find_resource_change(creation, ChangeDetail.QUEUE_MAXIMUM) or creation
            uids = (bind.pod.uid for bind in binds_by_queue[queue.path] if bind.pod.uid in first_asks)
            maxima[queue.path] = (queue.max_resource, {uid for uid in uids if is_before(last_change, first_asks[uid])})
    return maxima


@QUOTA.add_check("binds_keep_to_user_limits")
def check_user_limits(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no bind takes a user above the limit in force at bind time."""
    limits = {id(reload): get_configured_limits(reload.config) for reload in state.history.reloads}

    def get_limit(bind: Bind, reload: Reload, path: str) -> Resources:
        return get_max_resources(find_user_limit(bind.user, limits[id(reload)].get(path, [])))

    if any(limits.values()):
        yield from _check_binds(state, "user", get_limit, lambda bind: bind.user_usage)
    else:
        yield Checked([], "user limits")


def _list_application_versions(state: ClusterState) -> dict[str, list[Application]]:
    snapshots = (*state.history.before_restarts, state.final)
    return group_by((app for snapshot in snapshots for app in snapshot.dump.applications), lambda app: app.id)


def _get_first_seen_time(state: ClusterState, app_id: str) -> float:
    return state.replay.first_changes[state.past_pods_by_app[app_id][0].uid].at


@cache_per_state
def find_tenants(state: ClusterState) -> tuple[Mapping[str, Tenant], Sequence[Exemption]]:
    """Return the tenant of each application with a known queue, and an exemption for each uncertain group."""
    limits = {id(reload): get_configured_limits(reload.config) for reload in state.history.reloads}
    tenants = {}
    exemptions = []
    for app_id, versions in _list_application_versions(state).items():
        pods = state.past_pods_by_app.get(app_id)
        if not pods or not (queue := state.replay.get_queue(pods[0])):
            continue
        # The group is selected once, at a time that the record does not show, and a reload may unlink it.
        groups = {
            find_tracked_group(app.groups, queue, limits[id(reload)])
            for reload in state.replay.find_reloads(_get_first_seen_time(state, app_id), math.inf)
            for app in versions
        }
        if len(groups) > 1:
            exemptions.append(Exemption(versions[0].ref, QuotaReason.GROUP_MAY_DIFFER))
        tenants[app_id] = Tenant(queue, versions[0].user, groups.pop() if len(groups) == 1 else "")
    return tenants, exemptions


@QUOTA.add_check("binds_keep_to_group_limits")
def check_group_limits(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no bind takes a group, or the wildcard group, above the limit in force at bind time."""
    limits = {id(reload): get_configured_limits(reload.config) for reload in state.history.reloads}
    if not any(limit.get("Groups") for by_path in limits.values() for each in by_path.values() for limit in each):
        yield Checked([], "group limits")
        return
    tenants, exemptions = find_tenants(state)
    yield from exemptions
    usage_by_uid = compute_group_usage(state, tenants)

    def get_limit(bind: Bind, reload: Reload, path: str) -> Resources:
        group = tenants[state.get_app_id(bind.pod)].group
        return get_max_resources(find_group_limit(group, limits[id(reload)].get(path, [])))

    yield from _check_binds(state, "group", get_limit, lambda bind: usage_by_uid.get(bind.pod.uid, {}))


def find_unlimited_starts(state: ClusterState) -> set[str]:
    """Return the applications that became Running in a way to which the core applies no limit."""
    first_changes = state.replay.first_changes
    app_ids = {state.get_app_id(first_changes[uid].pod) for uid in find_externally_bound_uids(state)}
    for app_id, versions in _list_application_versions(state).items():
        if any(("Completing", "Running") in pairwise(app.states) for app in versions):
            app_ids.add(app_id)
    return app_ids


def _get_application_limit(kind: LimitKind, tenant: Tenant, queue: ConfiguredQueue | None) -> int:
    if queue is None:
        return 0
    if kind == "queue":
        return queue.max_applications
    if kind == "user":
        return int(find_user_limit(tenant.user, queue.limits).get("MaxApplications", 0))
    return int(find_group_limit(tenant.group, queue.limits).get("MaxApplications", 0))


@QUOTA.add_check("starts_keep_to_application_limits")
def check_application_limits(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no application starts while its queue, user or group runs as many as `maxapplications` allows."""
    queues = {id(reload): reload.config.partition.get_queues_by_path() for reload in state.history.reloads}
    if not any(queue.max_applications or queue.limits for by_path in queues.values() for queue in by_path.values()):
        yield Checked([], "application limits")
        return
    tenants = dict(find_tenants(state)[0])
    for app_id in sorted(find_unlimited_starts(state) & tenants.keys()):
        del tenants[app_id]
        yield Exemption(f"app/{app_id}", QuotaReason.START_NOT_LIMITED)
    # A gang that fails or replaces its last placeholder leaves Running while it has bound pods.
    gang_ids = {bind.pod.app_id for bind in state.replay.binds if bind.pod.placeholder}
    checked_uids = []
    for bind, tenant, counts_by_path in iterate_application_starts(state, tenants, gang_ids):
        checked_uids.append(bind.pod.uid)
        # The application may have started with an earlier pod, whose allocation was never bound.
        reloads = state.replay.find_reloads(_get_first_seen_time(state, state.get_app_id(bind.pod)), bind.at)
        for path, counts in counts_by_path.items():
            by_kind: dict[LimitKind, int] = {"queue": counts.total, "user": counts.of_user, "group": counts.of_group}
            for kind, count in by_kind.items():
                limits = [_get_application_limit(kind, tenant, queues[id(reload)].get(path)) for reload in reloads]
                if limits and all(0 < limit < count for limit in limits):
                    limit = {APPLICATION_COUNT: limits[-1]}
                    # The grace period lets the dump show a transition that the bind has overtaken.
                    yield ApplicationLimitExceeded(bind.pod.ref, bind, kind, path, limit, {APPLICATION_COUNT: count})
    yield Checked(checked_uids, "application limits")


def _find_last_cut(state: ClusterState, path: str) -> MaximumCut | None:
    versions = [
        (reload.at, queue.max_resource)
        for reload in state.history.reloads
        for queue in reload.root.walk()
        if queue.path == path
    ]
    for (_, old_maximum), (at, new_maximum) in reversed(list(pairwise(versions))):
        if new_maximum.keys() - old_maximum.keys():
            return MaximumCut(at, is_first_maximum=True)
        if not is_within_limit(old_maximum, new_maximum):
            return MaximumCut(at, is_first_maximum=False)
    return None


def _find_evictable_sizes(state: ClusterState, queue: Queue, excess: Resources) -> dict[str, list[Resources]]:
    """Return, by leaf under `queue`, the sizes of the pods in `excess` that no guarantee or DaemonSet protects."""
    sizes: dict[str, list[Resources]] = {}
    for app in state.apps.values():
        ancestry = state.find_queue_ancestry(app.queue_name)
        if not any(each.path == queue.path for each in ancestry):
            continue
        for pod in state.pods_by_app[app.id]:
            size = state.pod_sizes[pod.uid]
            if not pod.node or pod.required_node or not any(size.get(name) for name in excess):
                continue
            allocation = state.allocations.get(pod.uid)
            # Neither a victim nor a pod without an allocation, such as one on a deleted node, adds to the excess.
            if allocation is None or allocation.preempted:
                continue
            if all(
                fits_in(each.guaranteed_resource, subtract_resources(each.allocated_resource, size))
                for each in ancestry
            ):
                sizes.setdefault(app.queue_name, []).append(size)
    return sizes


@QUOTA.add_check("cuts_are_enforced")
def check_quota_preemption(state: ClusterState) -> Iterator[CheckResult]:
    """Check that, with quota preemption enabled, a queue is back within a lowered maximum after its delay."""
    last_reload_time = max((reload.active_at for reload in state.history.reloads), default=0)
    # Both a reload and a restart may start the delay again.
    start_time = max(state.dump.started + DEFAULT_GRACE_PERIOD, last_reload_time)
    queues = []
    if state.dump.config.partition.preemption.quota_preemption_enabled:
        queues = [queue for queue in state.queues.values() if queue.path != "root"]
    yield Checked([queue.ref for queue in queues], "queues with quota preemption")
    for queue in queues:
        delay = parse_duration(queue.quota_preemption_delay or "")
        usage = subtract_resources(queue.allocated_resource, queue.preempting_resource)
        overshoot = subtract_resources(usage, queue.max_resource)
        excess = {name: overshoot[name] for name in queue.max_resource if overshoot[name] > 0}
        # The configuration decides, since the core may still report the delay of a removed property.
        if not delay or not excess or queue.properties.keys().isdisjoint(QUOTA_DELAY_PROPERTIES):
            continue
        deadline = start_time + delay + QUOTA_CHECK_INTERVAL + DEFAULT_GRACE_PERIOD
        cut = _find_last_cut(state, queue.path)
        sizes = _find_evictable_sizes(state, queue, excess)
        if deadline - state.final.at >= MAX_AWAITED_TIMER:
            yield Exemption(queue.ref, ExemptionReason.TIMER_RUNNING, deadline)
        elif cut is None:
            yield Exemption(queue.ref, ExemptionReason.MAXIMUM_NEVER_LOWERED)
        elif not sizes:
            yield Exemption(queue.ref, ExemptionReason.PROTECTED_FROM_EVICTION)
        else:
            # Before the deadline, a long grace period makes the monitor wait for it.
            grace_period = DEFAULT_GRACE_PERIOD if state.final.at > deadline else 2 * MAX_AWAITED_TIMER
            yield MaximumNotEnforced(queue.ref, queue, cut, delay, excess, sizes, grace_period=grace_period)
