"""Builds the copy of a recorded node or pod, with only the fields that affect scheduling."""

import json

import msgspec

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.cluster.backend import SIMULATED_LABEL
from pytest_yunikorn.cluster.cleanup import RUN_LABEL
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.record.objects import APP_ID, USER_INFO, YK, Node, Pod
from pytest_yunikorn.record.resources import drop_zeros
from pytest_yunikorn.state.cluster_state import group_by
from pytest_yunikorn.workloads.sizes import format_quantities

# No simulated node pulls it.
IMAGE = "registry.k8s.io/pause:3.10.1"
# YuniKorn treats the pods of these owners specially, and reads only the kind.
SIGNIFICANT_OWNER_KINDS = ("DaemonSet", "Node")
# The garbage collector deletes a pod whose owner is absent, unless the owner's API group is unknown.
OWNER_API_VERSION = "rehearsal.pytest-yunikorn/v1"
MAX_GRACE_PERIOD = 1
# kwok leaves such a pod Pending, which halves the writes. To YuniKorn, a pod that has a node is allocated in any phase.
NO_STATUS_ANNOTATION = "pytest-yunikorn/no-status"


def build_node_manifest(node: Node, run_id: str) -> Json:
    """Return a simulated node like `node`, for the kwok of `run_id` to manage."""
    labels = _copy_labels(node.metadata.labels) | {SIMULATED_LABEL: run_id}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": labels},
        "spec": msgspec.to_builtins(node.spec),
        "status": {
            "allocatable": node.status.allocatable,
            "capacity": node.status.allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def build_pod_manifest(pod: Pod, application: Application | None, priority_class: str) -> Json:
    """Return a one-container pod with the size, node, constraints, application and user of `pod`."""
    spec: Json = {
        "nodeName": pod.node,
        "schedulerName": pod.spec.scheduler_name,
        "priorityClassName": priority_class,
        "containers": [_build_container(pod)],
        "nodeSelector": pod.spec.node_selector,
        "tolerations": msgspec.to_builtins(pod.spec.tolerations),
        "affinity": _remove_label_keys(pod.spec.affinity) or None,
        "topologySpreadConstraints": pod.spec.topology_spread_constraints,
        "schedulingGates": msgspec.to_builtins(pod.spec.scheduling_gates),
        "terminationGracePeriodSeconds": min(pod.spec.termination_grace_period_seconds, MAX_GRACE_PERIOD),
        "automountServiceAccountToken": False,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _build_pod_metadata(pod, application), "spec": spec}


def format_task_groups(placeholders: list[Pod]) -> str:
    """Return the task groups annotation of a gang that consists of exactly `placeholders`."""
    groups = [
        {"name": name, "minMember": len(members), "minResource": _get_requests(members[0])}
        for name, members in group_by(placeholders, lambda pod: pod.task_group).items()
    ]
    return json.dumps(groups)


def _build_pod_metadata(pod: Pod, application: Application | None) -> Json:
    labels = _copy_labels(pod.metadata.labels)
    annotations = {key: value for key, value in pod.metadata.annotations.items() if YK in key}
    if pod.node:
        annotations[NO_STATUS_ANNOTATION] = "true"
    if application:
        # A generated id depends on the pod's UID, and the groups may come from a resolver that the copy lacks.
        annotations[APP_ID] = application.id
        if APP_ID in labels and labels[APP_ID] != application.id:
            del labels[APP_ID]
        if application.user:
            annotations[USER_INFO] = json.dumps({"user": application.user, "groups": application.groups})
    owners = [
        {"apiVersion": OWNER_API_VERSION, "kind": owner.kind, "name": owner.name or "owner", "uid": owner.uid or "0"}
        for owner in pod.metadata.owner_references
        if owner.kind in SIGNIFICANT_OWNER_KINDS
    ]
    return {
        "name": pod.name,
        "namespace": pod.metadata.namespace,
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": owners,
    }


def _get_requests(pod: Pod) -> dict[str, str]:
    size = drop_zeros(pod.size())
    del size["pods"]
    return format_quantities(size)


def _build_container(pod: Pod) -> Json:
    requests = _get_requests(pod)
    # Kubernetes requires a limit for extended resources and huge pages.
    limits = {name: amount for name, amount in requests.items() if "/" in name or name.startswith("hugepages-")}
    host_ports = {port.host_port for container in pod.spec.containers for port in container.ports if port.host_port}
    return {
        "name": "copy",
        "image": IMAGE,
        "resources": {"requests": requests, "limits": limits},
        "ports": [{"containerPort": port, "hostPort": port} for port in sorted(host_ports)],
    }


def _copy_labels(labels: dict[str, str]) -> dict[str, str]:
    """An object with another run's label would be deleted as stale."""
    return {key: value for key, value in labels.items() if key != RUN_LABEL}


def _remove_label_keys(value: object) -> object:
    """The API server has merged these keys into each label selector, and refuses to do so a second time."""
    if isinstance(value, list):
        return [_remove_label_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    merged_keys = ("matchLabelKeys", "mismatchLabelKeys")
    return {key: _remove_label_keys(item) for key, item in value.items() if key not in merged_keys}
