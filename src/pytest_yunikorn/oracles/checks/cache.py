"""CACHE: the shim's copies of pods and nodes, against the API."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding, PodFinding, compare_field
from pytest_yunikorn.oracles.registry import CACHE, Checked, CheckResult
from pytest_yunikorn.oracles.transitions import exempt_if_terminating
from pytest_yunikorn.record.resources import parse_quantities
from pytest_yunikorn.state.cluster_state import ClusterState

CACHE_REF = "shim/cache"


class StaleCachedPod(PodFinding, frozen=True):
    """The cache has a pod that is deleted or has ended."""

    @override
    def describe(self) -> Message:
        return self.build_message("is cached although it is gone or has ended", "not cached")


class PodMissingFromCache(PodFinding, frozen=True):
    """The cache lacks a pod of YuniKorn's, or a bound pod of another scheduler."""

    @override
    def describe(self) -> Message:
        return self.build_message("is missing from the cache", "cached")


class CachedAnnotationsDiffer(ObjectFinding, frozen=True):
    """The cached pod differs in the annotations `keys`. Their values may hold secrets, so they are not kept."""

    keys: list[str]

    @override
    def describe(self) -> Message:
        summary = f"the cached annotations of {self.ref} differ from the API"
        return Message(summary, "the same", f"differences in {', '.join(self.keys)}")


@CACHE.add_check("pods_mirrored")
def check_cached_pods(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the cache has exactly the live pods, with their current phase, labels and annotations."""
    cached_pods = {cached.uid: cached for cached in state.cache.pods.values()}
    yield Checked(state.pods, "pods")
    for uid in cached_pods.keys() - state.pods.keys():
        yield StaleCachedPod(state.get_pod_views(uid))
    for uid, pod in state.pods.items():
        cached = cached_pods.get(uid)
        if cached is None:
            if pod.node or not pod.foreign:
                yield exempt_if_terminating(state, PodMissingFromCache(state.get_pod_views(uid)))
        elif pod.foreign and not state.lists_foreign_pods:
            yield Exemption(pod.ref, ExemptionReason.FOREIGN_POD_BEFORE_1_7)
        elif cached.status.phase != pod.status.phase or cached.labels != pod.metadata.labels:
            expected, actual = (pod.status.phase, pod.metadata.labels), (cached.status.phase, cached.labels)
            yield from compare_field(pod.ref, "the cached copy", expected=expected, actual=actual, source="the API")
        elif cached.annotations != pod.metadata.annotations:
            keys = {key for key, _ in cached.annotations.items() ^ pod.metadata.annotations.items()}
            yield CachedAnnotationsDiffer(pod.ref, sorted(keys))


@CACHE.add_check("nodes_mirrored")
def check_cached_nodes(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each cached node has its current UID, labels, taints and allocatable."""
    names = state.cache.nodes.keys() & state.nodes.keys()
    yield Checked([f"node/{name}" for name in names], "nodes")
    for name in names:
        cached, node = state.cache.nodes[name], state.nodes[name]
        yield from compare_field(
            f"node/{name}",
            "the cached copy",
            expected=(node.metadata.uid, node.metadata.labels, node.spec.taints, node.capacity()),
            actual=(cached.uid, cached.labels, cached.taints, parse_quantities(cached.allocatable)),
            source="the API",
        )


@CACHE.add_check("statistics")
def check_cache_statistics(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the cache's statistics count its lists."""
    cache = state.cache
    assignments = cache.scheduling_state.values()
    yield Checked([CACHE_REF], "caches")
    for field, actual, items in (
        ("nodes", cache.statistics.nodes, cache.nodes),
        ("pods", cache.statistics.pods, cache.pods),
        ("podsAssigned", cache.statistics.pods_assigned, [each for each in assignments if each.assigned_node]),
        ("assumed", cache.statistics.assumed, [each for each in assignments if each.assumed]),
    ):
        yield from compare_field(CACHE_REF, field, expected=len(items), actual=actual, source="its lists")
