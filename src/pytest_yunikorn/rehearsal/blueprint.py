"""Plans the copy of a recorded cluster: its configuration, its objects, and what it has to omit."""

import itertools
from dataclasses import dataclass, field

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.errors import Inconclusive, InputError
from pytest_yunikorn.record.dump import Application, Dump
from pytest_yunikorn.record.model import Record, Snapshot
from pytest_yunikorn.record.objects import TASK_GROUPS, Node, Pod
from pytest_yunikorn.record.validation import KUBECTL_COMMAND
from pytest_yunikorn.rehearsal.manifests import build_pod_manifest, format_task_groups
from pytest_yunikorn.rehearsal.pod_states import find_applications
from pytest_yunikorn.rehearsal.source_config import build_config_data, build_namespace_annotations
from pytest_yunikorn.state.cluster_state import group_by

# YuniKorn orders applications and victims by creation time, which has whole seconds and cannot be set. Each batch of
# pods is therefore created in a second of its own, and this limits the time that takes.
MAX_AGE_GROUPS = 10
BUILT_IN_PRIORITY_CLASSES = ("system-cluster-critical", "system-node-critical")


@dataclass(frozen=True)
class Note:
    """Something that the copy omits, or in which it differs from the source. `object` is a reference."""

    object: str
    cause: str
    # The copy cannot stand for the source, so the rehearsal is inconclusive.
    is_mismatch: bool = False


@dataclass
class Blueprint:
    """The objects to create. `pod_batches` has pod manifests, oldest first."""

    source: Snapshot
    config_data: dict[str, str]
    nodes: list[Node]
    namespace_annotations: dict[str, dict[str, str]] = field(default_factory=dict)
    priority_classes: dict[str, Json] = field(default_factory=dict)
    pod_batches: list[list[Json]] = field(default_factory=list)
    omissions: list[Note] = field(default_factory=list)
    # The copies of these get their task groups annotation only after the scheduler has recovered them. A scheduler
    # that recovers a gang which has already started can create its placeholders again, which the source did not do.
    # Until then they declare just the remaining placeholders, since the shim recovers those only for a declared gang.
    started_gang_pods: list[Pod] = field(default_factory=list)


def build_blueprint(record: Record) -> Blueprint:
    """Plan the copy of the final state of `record`. Raises InputError if that lacks pods, nodes or configuration."""
    source = record.final
    if source is None:
        raise InputError(f"The record of {record.name} has no final state to copy.")
    if source.pods is None and record.inconclusive_reasons:
        raise Inconclusive(record.inconclusive_reasons[0])
    if source.pods is None or source.nodes is None:
        raise InputError(f"A rehearsal needs the pods and the nodes: give --objects the output of `{KUBECTL_COMMAND}`.")
    if not source.dump.config.partition.queues:
        raise InputError("The dump has no queue configuration for the default partition.")

    blueprint = Blueprint(source, build_config_data(source.dump), source.nodes)
    pods = _select_pods(source.pods, source.nodes, blueprint.omissions)
    applications = find_applications(source.dump, pods)
    blueprint.namespace_annotations = _infer_namespace_annotations(source.dump, pods, applications)
    started_app_ids = {pod.app_id for pod in pods if pod.node and not pod.placeholder}
    placeholders_by_app_id = group_by((pod for pod in pods if pod.placeholder), lambda pod: pod.app_id)
    for batch in _split_by_age(pods, source.dump, applications):
        manifests = []
        for pod in batch:
            priority_class = _add_priority_class(blueprint, pod)
            manifest = build_pod_manifest(pod, applications.get(pod.uid), priority_class)
            if pod.app_id and pod.app_id in started_app_ids and TASK_GROUPS in pod.metadata.annotations:
                annotations = manifest["metadata"]["annotations"]
                del annotations[TASK_GROUPS]
                if placeholders := placeholders_by_app_id.get(pod.app_id):
                    annotations[TASK_GROUPS] = format_task_groups(placeholders)
                blueprint.started_gang_pods.append(pod)
            manifests.append(manifest)
        blueprint.pod_batches.append(manifests)
    return blueprint


def _select_pods(pods: list[Pod], nodes: list[Node], omissions: list[Note]) -> list[Pod]:
    node_names = {node.name for node in nodes}
    selected = []
    for pod in pods:
        if pod.ended:
            continue
        if pod.terminating:
            omissions.append(Note(pod.ref, "pods that are terminating"))
        elif pod.node and pod.node not in node_names:
            omissions.append(Note(pod.ref, "pods on a node that no longer exists"))
        elif pod.foreign and not pod.node:
            omissions.append(Note(pod.ref, "pending pods of another scheduler"))
        else:
            selected.append(pod)
            if pod.has_claims:
                omissions.append(Note(pod.ref, "volume and resource claims (the pods are copied without them)"))
            if pod.placeholder and not pod.node:
                omissions.append(Note(pod.ref, "the elapsed time of placeholder timeouts (they start again)"))
    return selected


def _infer_namespace_annotations(
    dump: Dump, pods: list[Pod], applications: dict[str, Application]
) -> dict[str, dict[str, str]]:
    queues = dump.queue_tree()
    annotations: dict[str, dict[str, str]] = {pod.metadata.namespace: {} for pod in pods}
    namespace_queues = {
        (pod.metadata.namespace, applications[pod.uid].queue_name) for pod in pods if pod.uid in applications
    }
    for namespace, path in sorted(namespace_queues):
        queue = queues.get(path)
        parent = queues.get(path.rpartition(".")[0])
        if queue and parent and not queue.is_managed:
            annotations[namespace] |= build_namespace_annotations(dump, queue, parent)
    return annotations


def _split_by_age(pods: list[Pod], dump: Dump, applications: dict[str, Application]) -> list[list[Pod]]:
    """Return batches in creation order, with each originator in an earlier batch than the rest of its application."""
    originator_uids = {ask.uid for app in dump.live_apps() for ask in app.allocations + app.requests if ask.originator}
    creation_times = sorted({pod.created for pod in pods})
    group_indexes = {time: rank * MAX_AGE_GROUPS // len(creation_times) for rank, time in enumerate(creation_times)}
    ordered_pods = sorted(pods, key=lambda pod: (pod.created, pod.ref))
    batches = []
    for _, group in itertools.groupby(ordered_pods, lambda pod: group_indexes[pod.created]):
        group_pods = list(group)
        member_app_ids = {
            applications[pod.uid].id for pod in group_pods if pod.uid in applications and pod.uid not in originator_uids
        }
        originators = []
        others = []
        for pod in group_pods:
            if pod.uid in originator_uids and applications[pod.uid].id in member_app_ids:
                originators.append(pod)
            else:
                others.append(pod)
        batches += [batch for batch in (originators, others) if batch]
    return batches


def _add_priority_class(blueprint: Blueprint, pod: Pod) -> str:
    """Return the name of a class that gives a copy the priority of `pod`, adding it to `blueprint` if it is new."""
    source_name = pod.spec.priority_class_name
    policy = pod.spec.preemption_policy or "PreemptLowerPriority"
    if source_name in BUILT_IN_PRIORITY_CLASSES:
        return source_name
    if not source_name and not pod.spec.priority and policy != "Never":
        return ""
    # The name has the value, because a class may have been recreated with another one since the pod's creation.
    name = f"{source_name[:200] or 'unnamed'}.p{pod.spec.priority}.{policy.lower()}"
    cache = blueprint.source.dump.rm_diagnostics.cache
    cached_class = cache.priority_classes.get(source_name) if cache else None
    blueprint.priority_classes[name] = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name, "annotations": cached_class.annotations if cached_class else {}},
        "value": pod.spec.priority,
        "preemptionPolicy": policy,
    }
    return name
