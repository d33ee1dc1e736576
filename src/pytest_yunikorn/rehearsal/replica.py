"""Creates the copy that a blueprint describes, and compares it with its source."""

import time
from functools import partial

import msgspec

from pytest_yunikorn.cluster.api import ApiError, Json, KubeApi, build_path
from pytest_yunikorn.cluster.backend import Backend
from pytest_yunikorn.cluster.config import QUEUES_KEY, ConfigRefused
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.record.model import Snapshot
from pytest_yunikorn.record.objects import TASK_GROUPS, Node, Pod
from pytest_yunikorn.record.resources import are_equal
from pytest_yunikorn.rehearsal.blueprint import Blueprint, Note
from pytest_yunikorn.rehearsal.manifests import IMAGE, build_node_manifest
from pytest_yunikorn.rehearsal.pod_states import get_pod_states
from pytest_yunikorn.workloads.context import map_concurrently

INVALID_OBJECT_STATUSES = (400, 403, 422)
PRIORITY_CLASS_TIMEOUT = 30
# Keeps pending pods off the nodes during recovery, when they could take the quota of pods that already run.
RECOVERY_TAINT = {"key": "pytest-yunikorn/recovery", "effect": "NoSchedule"}


def create_replica(backend: Backend, blueprint: Blueprint) -> list[Note]:
    """Create the objects while the scheduler is stopped, so that it recovers them all. Return those refused."""
    if reason := backend.rest.find_validation_error(blueprint.config_data[QUEUES_KEY]):
        raise ConfigRefused(f"--yunikorn {backend.settings.yunikorn} refuses the source's configuration: {reason}")
    api = backend.api
    refusals: list[Note] = []

    def create_object(manifest: Json) -> None:
        try:
            api.create(manifest)
        except ApiError as error:
            if error.status not in INVALID_OBJECT_STATUSES:
                raise
            metadata = manifest["metadata"]
            segments = [manifest["kind"].lower(), metadata.get("namespace"), metadata["name"]]
            refusals.append(Note("/".join(filter(None, segments)), f"refused by Kubernetes: {error}", is_mismatch=True))

    def create_objects() -> None:
        backend.config.store(backend.base_config | blueprint.config_data | backend.settings.config_overrides)
        for priority_class in blueprint.priority_classes.values():
            api.create(priority_class)
        for name, annotations in blueprint.namespace_annotations.items():
            api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": annotations}})
        nodes = [build_node_manifest(node, backend.run_id) for node in blueprint.nodes]
        for node in nodes:
            node["spec"]["taints"] = [*node["spec"].get("taints", []), RECOVERY_TAINT]
        map_concurrently(create_object, nodes)
        for name in blueprint.priority_classes:
            is_usable = partial(_is_priority_class_usable, api, name)
            wait_until(f"the API server to see priority class {name}", is_usable, PRIORITY_CLASS_TIMEOUT)
        for index, batch in enumerate(blueprint.pod_batches):
            if index:
                time.sleep(1.01 - time.time() % 1)
            map_concurrently(create_object, batch)

    backend.scheduler.restart(while_stopped=create_objects)
    map_concurrently(partial(_restore_task_groups, api), blueprint.started_gang_pods)
    return refusals


def remove_recovery_taints(backend: Backend, blueprint: Blueprint) -> None:
    """Let the scheduler place pending pods on the nodes of `create_replica`. Call this once it has recovered."""

    def restore_taints(node: Node) -> None:
        taints = msgspec.to_builtins(node.spec.taints)
        backend.api.patch(build_path("v1", "Node", name=node.name), {"spec": {"taints": taints}}, ignore=[404])

    map_concurrently(restore_taints, blueprint.nodes)


def find_differences(blueprint: Blueprint, copy: Snapshot) -> list[Note]:
    """Compare the nodes, queues and pods of `copy` with those of the source."""
    return [*_compare_nodes(blueprint, copy), *_compare_queues(blueprint.source, copy), *_compare_pods(blueprint, copy)]


def _restore_task_groups(api: KubeApi, pod: Pod) -> None:
    patch = {"metadata": {"annotations": {TASK_GROUPS: pod.metadata.annotations[TASK_GROUPS]}}}
    api.patch(build_path("v1", "Pod", pod.metadata.namespace, pod.name), patch, ignore=[404])


def _is_priority_class_usable(api: KubeApi, name: str) -> bool:
    spec = {"priorityClassName": name, "containers": [{"name": "probe", "image": IMAGE}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "namespace": "yunikorn"}, "spec": spec}
    return bool(api.create(pod, params={"dryRun": "All"}, ignore=[403]))


def _compare_nodes(blueprint: Blueprint, copy: Snapshot) -> list[Note]:
    core_nodes = copy.dump.core_nodes()
    notes = []
    for node in blueprint.nodes:
        if node.name not in core_nodes or not are_equal(core_nodes[node.name].capacity, node.capacity()):
            cause = "nodes that are missing or have another capacity"
            notes.append(Note(f"node/{node.name}", cause, is_mismatch=True))
    return notes


def _compare_queues(source: Snapshot, copy: Snapshot) -> list[Note]:
    copied_queues = copy.dump.queue_tree()
    notes = []
    for path, queue in source.dump.queue_tree().items():
        # The maximum of root is the sum of the nodes. A missing queue matters only through its pods.
        if path == "root" or path not in copied_queues:
            continue
        copied_queue = copied_queues[path]
        if (
            queue.max_resource != copied_queue.max_resource
            or not are_equal(queue.guaranteed_resource, copied_queue.guaranteed_resource)
            or queue.max_running_apps != copied_queue.max_running_apps
        ):
            notes.append(Note(queue.ref, "queues with another maximum or guarantee", is_mismatch=True))
    return notes


def _compare_pods(blueprint: Blueprint, copy: Snapshot) -> list[Note]:
    source_states = get_pod_states(blueprint.source)
    copied_states = get_pod_states(copy)
    allocated_uids = {ask.uid for node in copy.dump.core_nodes().values() for ask in node.allocations}
    notes = []
    for batch in blueprint.pod_batches:
        for manifest in batch:
            key = f"{manifest['metadata']['namespace']}/{manifest['metadata']['name']}"
            expected = source_states.get(key)
            actual = copied_states.get(key)
            if expected is None or expected.pod.placeholder:
                continue
            phase = actual.phase if actual else "ended"
            if phase != expected.phase:
                # A pod that was about to be scheduled in the source is scheduled in the copy.
                has_started = expected.phase == "pending" and phase == "running"
                cause = f"pods that are {expected.phase} in the source and {phase} in the copy"
                notes.append(Note(expected.pod.ref, cause, is_mismatch=not has_started))
            elif actual and phase == "running" and actual.pod.uid not in allocated_uids:
                notes.append(Note(expected.pod.ref, "running pods that the copy's core lacks", is_mismatch=True))
            elif actual and expected.queue and actual.queue != expected.queue:
                cause = f"pods of {expected.queue} that are in {actual.queue or 'no queue'} in the copy"
                notes.append(Note(expected.pod.ref, cause, is_mismatch=True))
    return notes
