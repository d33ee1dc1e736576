"""Separates work in flight from stuck state in a record without a history.

A finding stands only if the files prove that its objects were unchanged for longer than its grace period.
"""

import math
from collections import defaultdict
from functools import cache, cached_property

from msgspec.structs import replace

from pytest_yunikorn.oracles.ages import ObjectAges
from pytest_yunikorn.oracles.checks.cache import CACHE_REF
from pytest_yunikorn.oracles.checks.nodes import CordonMismatch, NodeSetMismatch, NodeUsageMismatch
from pytest_yunikorn.oracles.checks.queues import ApplicationNotInLeaf
from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, FieldMismatch, Finding, PodFinding
from pytest_yunikorn.oracles.registry import CACHE, O6C, RELOAD
from pytest_yunikorn.record.resources import Resources, fits_in, get_maximum, subtract_resources, sum_resources
from pytest_yunikorn.record.timing import BUSY_ALLOWANCE, get_transition_time
from pytest_yunikorn.state.cluster_state import ClusterState, get_reserved_uids
from pytest_yunikorn.state.usage import get_queue_ancestry

# Stands for every queue, as the owner of a pod whose application the core did not have yet.
_ANY_QUEUE = "queue/*"


def exempt_in_flight(state: ClusterState, findings: list[Finding]) -> list[Finding | Exemption]:
    """Return, for each of `findings` in order, the finding itself or an exemption in its place."""
    if not findings:
        return []
    classifier = _Classifier(state)
    return [classifier.classify(finding) for finding in findings]


class _Classifier:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._ages = ObjectAges(state)
        # Many findings can share one set of pods, which is traversed once.
        self._get_member_age = cache(self._compute_member_age)
        self._get_size_in_flight = cache(self._compute_size_in_flight)

    def classify(self, finding: Finding) -> Finding | Exemption:
        min_age = finding.grace_period
        if self._ages.untimed_age < DEFAULT_GRACE_PERIOD:
            min_age += BUSY_ALLOWANCE
        if isinstance(finding, NodeUsageMismatch) and finding.pod_refs:
            # One finding names all the deviating pods of a node, and only some of them may be stuck.
            stuck_refs = tuple(ref for ref in finding.pod_refs if self._get_named_pod_age(ref) >= min_age)
            if stuck_refs:
                return replace(finding, pod_refs=stuck_refs)
        age = self._get_age(finding)
        if age >= min_age or self._exceeds_pods_in_flight(finding, min_age):
            return finding
        return Exemption(finding.objects[0], ExemptionReason.IN_FLIGHT, self._state.final.at + min_age - age)

    def _get_age(self, finding: Finding) -> float:
        """Return for how long all that `finding` depends on is proven to have been unchanged."""
        ref = finding.objects[0]
        kind, _, name = ref.partition("/")
        if finding.oracle == RELOAD.name or ref == CACHE_REF:
            return math.inf  # No pod affects the configuration, and the cache is dumped under one lock.
        if isinstance(finding, PodFinding):
            return self._ages.get_pod_age(finding.pod.uid)
        if kind == "pod":
            return self._get_named_pod_age(ref)
        if isinstance(finding, ApplicationNotInLeaf):
            return self._ages.get_age(get_transition_time(finding.app))
        if kind == "node":
            is_about_spec = finding.oracle == CACHE.name or finding.compared_field == "capacity"
            if is_about_spec or isinstance(finding, NodeSetMismatch | CordonMismatch):
                return self._ages.get_node_age(name)
            return min(self._ages.get_node_age(name), self._get_member_age(ref))
        if kind == "app":
            return self._get_member_age(ref)
        if kind == "queue" and finding.compared_field != "headroom":
            return min(self._get_member_age(ref), self._get_member_age(_ANY_QUEUE))
        # The partition's totals and a queue's headroom change with any pod.
        return self._ages.untimed_age

    def _get_named_pod_age(self, ref: str) -> float:
        return min(map(self._ages.get_pod_age, self._uids_by_ref[ref]), default=0)

    def _compute_member_age(self, ref: str) -> float:
        """Return the age of the most recently changed pod or application of a node, an application or a queue."""
        pod_age = min((age for age, _ in self._members[ref]), default=math.inf)
        return min(pod_age, self._ages.get_age(self._transition_times.get(ref, 0)))

    def _exceeds_pods_in_flight(self, finding: Finding, min_age: float) -> bool:
        """Return whether a sum differs by more than all of its pods in flight together could explain."""
        if finding.oracle != O6C.name or not isinstance(finding, FieldMismatch):
            return False
        if not isinstance(finding.expected, dict) or not isinstance(finding.actual, dict):
            return False
        size = sum_resources(self._get_size_in_flight(ref, min_age) for ref in (finding.ref, _ANY_QUEUE))
        excess = subtract_resources(finding.actual, finding.expected)
        shortfall = subtract_resources(finding.expected, finding.actual)
        return bool(size) and not fits_in(get_maximum(excess, shortfall), size)

    def _compute_size_in_flight(self, ref: str, min_age: float) -> Resources:
        return sum_resources(size for age, size in self._members[ref] if age < min_age)

    @cached_property
    def _uids_by_ref(self) -> defaultdict[str, list[str]]:
        uids_by_ref = defaultdict(list)
        for uid, ref in self._state.pod_refs.items():
            uids_by_ref[ref].append(uid)
        return uids_by_ref

    @cached_property
    def _members(self) -> defaultdict[str, list[tuple[float, Resources]]]:
        """The age and the size of each pod, by the reference of each node, application and queue that counts it."""
        members: defaultdict[str, list[tuple[float, Resources]]] = defaultdict(list)
        for uid in self._state.pod_refs:
            owner_refs = [f"node/{name}" for name in self._ages.find_node_names(uid)]
            if app := self._ages.find_app(uid):
                owner_refs += [app.ref, *_get_queue_refs(app.queue_name)]
            elif (pod := self._ages.find_pod(uid)) and not pod.foreign:
                owner_refs.append(_ANY_QUEUE)
            member = (self._ages.get_pod_age(uid), self._get_size(uid))
            for owner_ref in owner_refs:
                members[owner_ref].append(member)
        for name, node in self._state.core_nodes.items():
            members[f"node/{name}"] += [(self._ages.get_pod_age(uid), {}) for uid in get_reserved_uids(node)]
        return members

    def _get_size(self, uid: str) -> Resources:
        if entry := self._state.allocations.get(uid) or self._state.asks.get(uid):
            return entry.resource
        if pod := self._ages.times.listed_pods.get(uid):
            return pod.size()
        cached_pod = self._ages.times.cached_pods.get(uid)
        return cached_pod.size() if cached_pod else {}

    @cached_property
    def _transition_times(self) -> dict[str, float]:
        """The latest state transition of each application, and of the applications under each queue."""
        times: dict[str, float] = {}
        for app in self._state.dump.applications:
            for ref in app.ref, *_get_queue_refs(app.queue_name):
                times[ref] = max(get_transition_time(app), times.get(ref, 0))
        return times


def _get_queue_refs(path: str) -> list[str]:
    return [f"queue/{ancestor}" for ancestor in get_queue_ancestry(path)]
