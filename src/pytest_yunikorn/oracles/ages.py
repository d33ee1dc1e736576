"""For how many seconds before the dump the files prove that a pod or a node was unchanged.

An age of 0 means that they prove nothing: the object may have changed during the dump or between the two files.
"""

import math
from collections import Counter
from functools import cached_property

from pytest_yunikorn.policy.queue_config import get_preemption_delay
from pytest_yunikorn.record.dump import Allocation, Application, CachedNode, CachedPod, is_default_partition
from pytest_yunikorn.record.objects import Node, Pod, get_latest_timestamp, to_epoch_seconds
from pytest_yunikorn.record.resources import are_equal, parse_quantities
from pytest_yunikorn.record.scheduler_text import AllocationFailure, parse_allocation_failure
from pytest_yunikorn.record.timing import CollectionTimes, get_cached_timestamp, get_transition_time
from pytest_yunikorn.state.cluster_state import ClusterState

# Pods of one namespace that were created up to this many seconds apart count as one backlog.
BACKLOG_SPAN = 30


class ObjectAges:
    """The ages of one record's pods and nodes."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.times = CollectionTimes(state.final)
        self._has_list = state.final.pods is not None
        self._cache = state.dump.rm_diagnostics.cache
        # A deletion, an allocation and a release have no timestamp. They are taken to be as old as the last change.
        self.untimed_age = 0 if self._shows_deletions() else max(0, self.times.idle_time)

    def _shows_deletions(self) -> bool:
        """Return whether pods may have been deleted during the dump or between the files."""
        state = self._state
        # These are one counter of the core, read at the start of the dump and again near its end.
        used = [each.capacity.used_capacity for each in state.dump.partitions if is_default_partition(each.name)]
        if used and "root" in state.queues and not are_equal(used[0], state.queues["root"].allocated_resource):
            return True
        if self._cache is None:
            return False
        cached_uids = self.times.cached_pods.keys()
        if not self._has_list:
            return not self._core_entries.keys() <= cached_uids
        if self.times.is_list_later:
            return bool(self.times.departed_uids)
        return bool(cached_uids - self.times.listed_pods.keys() or self.times.uncached_pods)

    def get_age(self, time: float) -> float:
        """Return how long before the dump `time` was, or 0 if it was later."""
        return max(0, self.times.dump_time - time)

    def get_pod_age(self, uid: str) -> float:
        """Return the age of the pod's state in the API, in the shim and in the core."""
        ages = [self._get_api_age(uid), self._get_decision_age(uid), self.get_age(self.times.recovery_time)]
        ages += map(self._get_node_presence_age, self.find_node_names(uid))
        app = self.find_app(uid)
        if app and app.placeholder_data:
            # Each step of a gang waits for its placeholders.
            ages.append(self.get_age(get_transition_time(app)))
            ages.append(self._placeholder_ages.get(app.id, math.inf))
        return min(ages)

    def get_node_age(self, name: str) -> float:
        """Return the age of the node's existence, labels, taints, capacity and cordon. Its pods do not count."""
        age = self._get_node_presence_age(name)
        core_node = self._state.core_nodes.get(name)
        cached_node = self._cache.nodes.get(name) if self._cache else None
        if core_node is None:
            return age
        is_core_behind = cached_node and not are_equal(core_node.capacity, parse_quantities(cached_node.allocatable))
        listed_node = None if self._state.final.nodes is None else self._state.nodes.get(name)
        if listed_node is None:
            return min(age, self.untimed_age) if is_core_behind else age
        write_age = self._get_write_age(listed_node.metadata.resource_version)
        if core_node.schedulable == listed_node.spec.unschedulable:
            return min(age, write_age)  # The shim's copy does not show a cordon.
        if cached_node and _is_node_edited(listed_node, cached_node):
            return min(age, write_age)
        if not are_equal(core_node.capacity, listed_node.capacity()):
            return min(age, max(write_age, self.untimed_age))
        return age

    def find_node_names(self, uid: str) -> set[str]:
        """Return the nodes on which any view has the pod."""
        state = self._state
        names = {state.get_assignment(uid).assigned_node, state.listing_nodes.get(uid, "")}
        if uid in state.allocations:
            names.add(state.allocations[uid].node_id)
        if uid in self.times.listed_pods:
            names.add(self.times.listed_pods[uid].node)
        return names - {""}

    def find_app(self, uid: str) -> Application | None:
        """Return the pod's application, from whichever view has the pod."""
        state = self._state
        if allocation := state.allocations.get(uid) or state.asks.get(uid):
            return state.apps.get(allocation.application_id)
        pod = self.find_pod(uid)
        return state.find_app(pod) if pod and not pod.foreign else None

    def find_pod(self, uid: str) -> Pod | None:
        """Return the listed pod, or else the metadata of the cached one."""
        if uid in self.times.listed_pods:
            return self.times.listed_pods[uid]
        return self._state.build_cached_pod(self._cache_keys[uid]) if uid in self._cache_keys else None

    def _get_write_age(self, resource_version: str) -> float:
        """An earlier list says nothing about the time of the dump, since the object may have been edited since."""
        return self.get_age(self.times.estimate_write_time(resource_version)) if self.times.is_list_later else 0

    def _get_api_age(self, uid: str) -> float:
        """Return for how long the API had had the pod as the list shows it, or without a list as the cache does."""
        listed_pod = self.times.listed_pods.get(uid)
        cached_pod = self.times.cached_pods.get(uid)
        if listed_pod is None:
            if cached_pod is None:
                # The pod is deleted. The core may be milliseconds behind the shim, unless an earlier list lacks it.
                return max(self.untimed_age, self._get_absence_age(uid))
            return 0 if self._has_list else self.get_age(get_cached_timestamp(cached_pod))
        listed_time = get_latest_timestamp(listed_pod)
        age = self.get_age(listed_time)
        if cached_pod is None:
            if listed_pod.ended or self.times.is_list_later:
                return age
            # It may have been deleted after the list was collected.
            return 0 if self._cache else min(age, self.untimed_age)
        cached_time = get_cached_timestamp(cached_pod)
        if cached_time > listed_time or (_is_bound(cached_pod) and not listed_pod.node):
            return 0  # The list is out of date.
        if cached_time == listed_time and _is_pod_edited(listed_pod, cached_pod):
            return min(age, self._get_write_age(listed_pod.metadata.resource_version))
        return age

    def _get_absence_age(self, uid: str) -> float:
        allocation = self._core_entries.get(uid)
        if allocation is None or not self.times.is_older_than_list(allocation.created):
            return 0  # It may have been created after the list was collected.
        return self.get_age(self.times.latest_list_time)

    def _get_decision_age(self, uid: str) -> float:
        """Return for how long the scheduler has had the chance to bind or to evict the pod."""
        state = self._state
        listed_pod = self.times.listed_pods.get(uid)
        cached_pod = self.times.cached_pods.get(uid)
        allocation = state.allocations.get(uid)
        # A later list shows that the pod stayed as it is for this long after the dump.
        persistence = self.times.earliest_list_time - self.times.dump_time
        if allocation and allocation.preempted and listed_pod and not listed_pod.terminating:
            return max(0, persistence, self._get_eviction_age(allocation, listed_pod))
        pod = listed_pod or cached_pod
        if pod is None or (listed_pod and not listed_pod.waiting) or (cached_pod and _is_bound(cached_pod)):
            return math.inf
        condition = pod.status.condition("PodScheduled")
        is_in_core = allocation is not None or uid in state.asks
        if condition.reason == "SchedulingGated" or (is_in_core and (condition.status or self._has_limit(uid))):
            # It may have waited for any time, and have become schedulable just before the dump.
            age = self.untimed_age
        else:
            age = self._get_backlog_age(uid, pod.created)
        if allocation or state.get_assignment(uid).assigned_node:
            return max(age, persistence)
        return age

    def _has_limit(self, uid: str) -> bool:
        """Return whether a queue or user limit applies. YuniKorn marks a pod only while no node has resources."""
        app = self.find_app(uid)
        if app is None or self._state.dump.config.partition.limits:
            return True
        for queue in self._state.find_queue_ancestry(app.queue_name):
            if queue.max_running_apps or queue.path in self._queues_with_user_limits:
                return True
            if queue.max_resource and queue.path != "root":
                return True
        return False

    def _get_backlog_age(self, uid: str, created: float) -> float:
        """Return how long ago the scheduler last bound a pod that was submitted just before this one."""
        pod = self.find_pod(uid)
        namespace = pod.metadata.namespace if pod else ""
        seconds = range(int(created) - BACKLOG_SPAN, int(created) + 1)
        return self.get_age(max(self._bind_times.get((namespace, second), 0) for second in seconds))

    def _get_eviction_age(self, victim: Allocation, pod: Pod) -> float:
        """Return how long after the preemption the victim is known not to have been deleted."""
        app = self.find_app(victim.uid)
        queues = self._state.find_queue_ancestry(app.queue_name) if app else []
        times = [self._preemption_times[queue.path] for queue in queues if queue.path in self._preemption_times]
        preemption_time = max(times, default=math.inf)
        # Had it been deleted at once, it would have left the cache after its termination grace period.
        cached_until = self.times.dump_time - pod.spec.termination_grace_period_seconds
        return max(cached_until, self.times.earliest_list_time) - preemption_time

    def _get_node_presence_age(self, name: str) -> float:
        state = self._state
        is_in_core = name in state.core_nodes
        is_cached = name in self._cache.nodes if self._cache else is_in_core
        age = math.inf if is_in_core and is_cached else self.untimed_age
        if state.final.nodes is None:
            return age
        listed_node = state.nodes.get(name)
        if listed_node is None:
            return 0 if is_cached else age
        creation_age = self.get_age(to_epoch_seconds(listed_node.metadata.creation_timestamp))
        if self.times.is_list_later:
            return creation_age
        if not is_cached or (self._cache and self._cache.nodes[name].uid != listed_node.metadata.uid):
            return 0  # It may have been deleted or re-created after the list was collected.
        return min(age, creation_age)

    @cached_property
    def _cache_keys(self) -> dict[str, str]:
        return {pod.uid: key for key, pod in self._cache.pods.items()} if self._cache else {}

    @cached_property
    def _core_entries(self) -> dict[str, Allocation]:
        entries = self._state.asks | self._state.allocations
        for node in self._state.core_nodes.values():
            entries.update((entry.uid, entry) for entry in node.allocations + node.foreign_allocations)
        return entries

    @cached_property
    def _queues_with_user_limits(self) -> set[str]:
        return {path for path, queue in self._state.dump.config.partition.get_queues_by_path().items() if queue.limits}

    @cached_property
    def _bind_times(self) -> dict[tuple[str, int], float]:
        """The latest bind among the cached pods of each namespace and creation second."""
        bind_times: dict[tuple[str, int], float] = {}
        for uid, pod in self.times.cached_pods.items():
            if _is_bound(pod):
                key = (self._cache_keys[uid].partition("/")[0], int(pod.created))
                bind_time = to_epoch_seconds(pod.status.condition("PodScheduled").last_transition_time)
                bind_times[key] = max(bind_time, bind_times.get(key, 0))
        return bind_times

    @cached_property
    def _placeholder_ages(self) -> dict[str, float]:
        """The age of each application's most recently changed placeholder."""
        ages: dict[str, float] = {}
        for uid in self._state.pod_refs:
            pod = self.find_pod(uid) or self._core_entries.get(uid)
            if pod and pod.placeholder and (app := self.find_app(uid)):
                ages[app.id] = min(self._get_api_age(uid), ages.get(app.id, math.inf))
        return ages

    @cached_property
    def _preemption_times(self) -> dict[str, float]:
        """The latest preemption under each queue. The dump names no ask's victims, so the nearest ones are assumed."""
        times: dict[str, float] = {}
        for ask in self._state.asks.values():
            if ask.triggered_preemption and (app := self.find_app(ask.uid)):
                queues = self._state.find_queue_ancestry(app.queue_name)
                # No ask preempts in its own leaf, except for a DaemonSet's pod.
                path = next((queue.path for queue in queues[1:] if queue.preempting_resource.get("pods")), "root")
                times[path] = max(self._get_preemption_time(ask), times.get(path, 0))
        return times

    def _get_preemption_time(self, ask: Allocation) -> float:
        """An ask first preempts when its queue's delay expires. If that attempt failed, the time is unknown."""
        counts: Counter[AllocationFailure] = Counter()
        for entry in ask.allocation_log:
            counts[parse_allocation_failure(entry.message)] += entry.count
        # The core logs "does not help" both for a failed attempt and beside each skipped one.
        if counts[AllocationFailure.PREEMPTION_DOES_NOT_HELP] > counts[AllocationFailure.PREEMPTION_PRECONDITIONS]:
            return math.inf
        app = self.find_app(ask.uid)
        queue = self._state.queues.get(app.queue_name) if app else None
        if queue is None or counts[AllocationFailure.USER_QUOTA] or not ask.created:
            return math.inf
        return ask.created + get_preemption_delay(queue.properties)


def _is_bound(pod: CachedPod) -> bool:
    return pod.status.phase != "Pending" or pod.status.condition("PodScheduled").status == "True"


def _is_pod_edited(listed_pod: Pod, cached_pod: CachedPod) -> bool:
    """Return whether the two copies differ in a field whose changes have no timestamp."""
    if listed_pod.metadata.labels != cached_pod.labels or listed_pod.metadata.annotations != cached_pod.annotations:
        return True
    if listed_pod.status.phase != cached_pod.status.phase:
        return True
    for listed, cached in zip(listed_pod.status.container_statuses, cached_pod.status.container_statuses, strict=False):
        if listed.resources != cached.resources or listed.allocated_resources != cached.allocated_resources:
            return True
    container_pairs = zip(listed_pod.spec.containers, cached_pod.containers, strict=False)
    return any(listed.resources != cached.resources for listed, cached in container_pairs)


def _is_node_edited(listed_node: Node, cached_node: CachedNode) -> bool:
    if listed_node.metadata.labels != cached_node.labels or listed_node.spec.taints != cached_node.taints:
        return True
    return listed_node.capacity() != parse_quantities(cached_node.allocatable)
