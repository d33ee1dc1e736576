"""Rejects inputs on which a verdict would be wrong. Files and live clusters pass through the same functions."""

import re

from pytest_yunikorn.errors import Inconclusive, InputError
from pytest_yunikorn.record.dump import Dump, is_default_partition
from pytest_yunikorn.record.objects import Node, Pod, get_latest_timestamp

KUBECTL_COMMAND = "kubectl get pods,nodes -A -o json"
# A scheduler that has enabled no node this many seconds after its start is faulty, and no longer starting.
STARTUP_TIMEOUT = 600
# A pod that is younger than this many seconds may be in any phase by the time of the other file.
MIN_PHASE_AGE = 2
_INTEGER = re.compile(r"-?[0-9]{1,10}")


def require_complete_dump(name: str, dump: Dump) -> None:
    """Raise `InputError` if `dump`, from the input `name`, lacks a section or has a value that YuniKorn cannot emit."""
    if not dump.partitions:
        raise InputError(f"{name} has no `partitions`: the scheduler is still starting, or the dump is incomplete.")
    if missing_keys := _find_missing_sections(dump):
        keys = ", ".join(f"`{key}`" for key in missing_keys)
        raise InputError(f"{name} is an incomplete state dump, without {keys}: fetch /debug/fullstatedump again.")
    if not any(is_default_partition(partition.name) for partition in dump.partitions):
        raise InputError(f"{name} has no partition named `default`, which is the one that the k8shim uses.")
    if "root" not in dump.queue_tree():
        root_names = [root.path for root in dump.queues]
        raise InputError(f"{name} has no queue named `root` in the default partition. Its top queues: {root_names}")
    for app in dump.applications:
        for allocation in app.allocations + app.requests:
            if allocation.priority and not _INTEGER.fullmatch(allocation.priority):
                raise InputError(f"{name} has the non-integer `priority` {allocation.priority!r} in {app.ref}")


def _find_missing_sections(dump: Dump) -> list[str]:
    """YuniKorn omits an empty list, so the partitions' counters decide whether applications and nodes are expected."""
    missing_keys = []
    if not dump.applications and any(partition.applications.get("total") for partition in dump.partitions):
        missing_keys.append("applications")
    if not dump.nodes or (not dump.core_nodes() and any(partition.total_nodes for partition in dump.partitions)):
        missing_keys.append("nodes")
    if not dump.queues:
        missing_keys.append("queues")
    if not dump.config.partitions:
        missing_keys.append("config")
    return missing_keys


def require_started_scheduler(dump: Dump, nodes: list[Node] | None) -> None:
    """Raise `Inconclusive` during recovery, in which the shim serves REST and enables the nodes as its last step."""
    core_nodes = dump.core_nodes().values()
    uptime = dump.timestamp / 1e9 - dump.started
    if uptime > STARTUP_TIMEOUT or any(node.schedulable for node in core_nodes):
        return
    if nodes is None:
        cache = dump.rm_diagnostics.cache
        expects_nodes = bool(core_nodes) or bool(cache and cache.nodes)
    else:
        expects_nodes = any(not node.spec.unschedulable for node in nodes)
    if expects_nodes:
        raise Inconclusive(f"The scheduler is still starting: after {uptime:.0f} s it has enabled no node. Try again.")


def require_same_cluster(dump: Dump, pods: list[Pod], nodes: list[Node]) -> None:
    """Raise `InputError` if `dump` shares no pod and no node with `pods` and `nodes`."""
    dump_pod_uids = _get_namespaces_by_uid(dump).keys()
    if any(pod.uid in dump_pod_uids for pod in pods):
        return
    # Two kind clusters have the same node names, so UIDs are compared where the dump has them.
    if cache := dump.rm_diagnostics.cache:
        dump_node_ids = {node.uid for node in cache.nodes.values()}
        listed_node_ids = {node.metadata.uid for node in nodes}
    else:
        dump_node_ids = set(dump.core_nodes())
        listed_node_ids = {node.name for node in nodes}
    if dump_node_ids and listed_node_ids:
        is_other_cluster = dump_node_ids.isdisjoint(listed_node_ids)
    else:
        is_other_cluster = bool(dump_pod_uids and pods)
    if is_other_cluster:
        raise InputError("The objects are from another cluster: they have no node and no pod in common with the dump.")


def require_unfiltered_pods(dump: Dump, pods: list[Pod]) -> None:
    """Raise `InputError` if `pods` are of one namespace or phase, and `dump` has pods of another."""
    namespaces = {pod.metadata.namespace for pod in pods}
    missing_namespaces = sorted(set(_get_namespaces_by_uid(dump).values()) - namespaces)
    if len(namespaces) <= 1 and missing_namespaces:
        content = f"pods of only one namespace, {namespaces.pop()}" if namespaces else "no pods"
        examples = ", ".join(missing_namespaces[:3])
        raise InputError(f"The objects hold {content}, and the dump has pods in {examples}: use `{KUBECTL_COMMAND}`")
    phases = {pod.status.phase for pod in pods}
    cache = dump.rm_diagnostics.cache
    if len(phases) != 1 or cache is None:
        return
    listed_uids = {pod.uid for pod in pods}
    created_before = min(dump.timestamp / 1e9 - MIN_PHASE_AGE, max(map(get_latest_timestamp, pods)) + MIN_PHASE_AGE)
    other_phase_pods = {
        name: pod
        for name, pod in cache.pods.items()
        if pod.status.phase not in phases and pod.created <= created_before
    }
    if other_phase_pods and listed_uids.isdisjoint(pod.uid for pod in other_phase_pods.values()):
        name = min(other_phase_pods)
        raise InputError(
            f"The objects hold only {phases.pop()} pods, and lack the dump's {other_phase_pods[name].status.phase} "
            f"pods, such as {name}: use `{KUBECTL_COMMAND}` without a selector"
        )


def _get_namespaces_by_uid(dump: Dump) -> dict[str, str]:
    """Return the namespace of each pod that the scheduler knows."""
    if cache := dump.rm_diagnostics.cache:
        return {pod.uid: name.partition("/")[0] for name, pod in cache.pods.items()}
    namespaces = {}
    for app in dump.live_apps():
        for allocation in app.allocations + app.requests:
            namespaces[allocation.uid] = allocation.tags.namespace
    return namespaces
