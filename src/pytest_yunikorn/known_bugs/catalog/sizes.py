"""Bugs in the size that the shim computes for a pod."""

from collections.abc import Callable

from msgspec.structs import replace

from pytest_yunikorn.known_bugs.bug import Component, Consequence, define_bug
from pytest_yunikorn.known_bugs.causes import MAX_INT64
from pytest_yunikorn.oracles.checks.allocations import RequestMismatch
from pytest_yunikorn.oracles.checks.nodes import NodeOvercommitted, NodeUsageMismatch
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk
from pytest_yunikorn.oracles.checks.quota import LimitExceededByBind
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.dump import Allocation
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, are_equal, get_minimum, is_within_limit, subtract_resources
from pytest_yunikorn.state.cluster_state import ClusterState, cache_per_state
from pytest_yunikorn.state.replay import Bind
from pytest_yunikorn.state.usage import get_queue_ancestry

# Returns whether a bug makes the shim compute the given size for the pod.
SizePredicate = Callable[[Pod, Resources], bool]

POD_MISCOUNTED_ON_NODE = Consequence(
    lambda finding: isinstance(finding, NodeUsageMismatch),
    lambda cause, state: cause.objects if isinstance(cause, RequestMismatch) else (),
)


def _is_size_without_pod_level_requests(pod: Pod, size: Resources) -> bool:
    return bool(pod.spec.resources) and are_equal(size, replace(pod, spec=replace(pod.spec, resources=None)).size())


def _is_one_side_of_resize(pod: Pod, size: Resources) -> bool:
    allocated = {status.name: status.resources for status in pod.status.container_statuses if status.resources}
    containers = [replace(each, resources=allocated.get(each.name, each.resources)) for each in pod.spec.containers]
    if containers == pod.spec.containers:
        return False
    as_requested = replace(pod, status=replace(pod.status, container_statuses=[]))
    as_allocated = replace(as_requested, spec=replace(pod.spec, containers=containers))
    return are_equal(size, as_requested.size()) or are_equal(size, as_allocated.size())


def _is_size_with_doubled_sidecars(pod: Pod, size: Resources) -> bool:
    init_containers = []
    for container in pod.spec.init_containers:
        init_containers.append(container)
        if container.restart_policy == "Always":
            init_containers.append(replace(container, restart_policy=""))
    return are_equal(size, replace(pod, spec=replace(pod.spec, init_containers=init_containers)).size())


@cache_per_state
def _list_missized_binds(state: ClusterState) -> list[tuple[Bind, Allocation]]:
    """Return the binds of the existing pods whose allocation differs from their size."""
    return [
        (bind, state.allocations[uid])
        for bind in state.replay.binds
        if (uid := bind.pod.uid) in state.pods
        and uid in state.allocations
        and not are_equal(state.allocations[uid].resource, state.pod_sizes[uid])
    ]


def _is_counted(allocation: Allocation, finding: NodeOvercommitted | LimitExceededByBind, state: ClusterState) -> bool:
    if isinstance(finding, NodeOvercommitted):
        return allocation.node_id == finding.node
    app = state.find_app(state.pods[allocation.uid])
    if app is None or finding.queue not in get_queue_ancestry(app.queue_name):
        return False
    # The record may not show which other applications share a user's or a group's limit.
    return finding.kind == "queue" or app.id == state.get_app_id(finding.bind.pod)


def _is_explained_by_size(finding: Finding, state: ClusterState, is_wrong_size: SizePredicate) -> bool:
    """Return whether `finding` is such a wrong size, or a bind that keeps to its limit by the core's sizes."""
    if isinstance(finding, RequestMismatch):
        return finding.pod.api_pod is not None and is_wrong_size(finding.pod.api_pod, finding.actual)
    if isinstance(finding, NodeOvercommitted):
        limit = dict.fromkeys(finding.usage, 0) | finding.capacity
    elif isinstance(finding, LimitExceededByBind):
        limit = finding.limit
    else:
        return False
    bind_time = state.replay.bind_times.get(state.past_pods_by_ref[finding.ref].uid, 0)
    core_usage = finding.usage
    for bind, allocation in _list_missized_binds(state):
        pod = state.pods[bind.pod.uid]
        if bind.at <= bind_time and _is_counted(allocation, finding, state) and is_wrong_size(pod, allocation.resource):
            # The usage of a finding omits any growth of a pod since its bind.
            charge = get_minimum(bind.pod.size(), state.pod_sizes[pod.uid])
            core_usage = subtract_resources(core_usage, subtract_resources(charge, allocation.resource))
    return is_within_limit({name: core_usage[name] for name in finding.usage}, limit)


@define_bug(
    "YUNIKORN-3039",
    "pod-level requests count as zero",
    Component.SHIM,
    consequences=[POD_MISCOUNTED_ON_NODE],
    fixed_in="1.7.0",
)
def is_pod_level_request_ignored(finding: Finding, state: ClusterState) -> bool:
    """The shim sums the containers' requests only."""
    return _is_explained_by_size(finding, state, _is_size_without_pod_level_requests)


@define_bug(
    "YUNIKORN-3053",
    "a resize in progress is not accounted",
    Component.SHIM,
    consequences=[POD_MISCOUNTED_ON_NODE],
    fixed_in="1.7.0",
)
def is_resize_ignored(finding: Finding, state: ClusterState) -> bool:
    """The shim takes one side of a resize, not the larger of the requested and the allocated resources."""
    return _is_explained_by_size(finding, state, _is_one_side_of_resize)


@define_bug(
    "YUNIKORN-3206",
    "a sidecar is counted twice",
    Component.SHIM,
    consequences=[POD_MISCOUNTED_ON_NODE],
    fixed_in="1.9.0",
)
def is_sidecar_counted_twice(finding: Finding, state: ClusterState) -> bool:
    """`checkInitContainerRequest` adds a sidecar to the running total, and then adds that total to the sidecar."""
    return _is_explained_by_size(finding, state, _is_size_with_doubled_sidecars)


@define_bug("request-overflow-strands-pod", "a pod whose requests overflow an int64 gets no ask", Component.SHIM)
def is_request_sum_overflowed(finding: Finding, state: ClusterState) -> bool:
    """`Add` sums the containers with no overflow check. The core rejects the negative ask, and nothing follows."""
    if not isinstance(finding, PodWithoutAsk) or (pod := finding.pod.api_pod) is None:
        return False
    return any(amount > MAX_INT64 for amount in pod.size().values())
