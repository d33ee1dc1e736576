"""A `Cluster` whose writes become commands of a `Plan`, so that the workloads' own code builds every manifest."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import msgspec
import yaml

from pytest_yunikorn.cluster.api import MANIFESTS, Json, get_object_path
from pytest_yunikorn.cluster.cleanup import TEST_LABEL
from pytest_yunikorn.cluster.config import QUEUES_KEY
from pytest_yunikorn.cluster.queues_yaml import format_queues_yaml, parse_queues_yaml
from pytest_yunikorn.export.plan import EXPORT_ID, Plan
from pytest_yunikorn.monitor.monitor import Monitor
from pytest_yunikorn.programs.images import SLEEP_IMAGE
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.record.objects import GANG_PARAMETERS, QUEUE, TASK_GROUP_NAME, YK, Pod
from pytest_yunikorn.record.resources import format_resources
from pytest_yunikorn.workloads.cluster import Cluster
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.isolation import PerTestIsolation

# The API server and the node controller put these on a node that has no kubelet.
KUBELET_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# No version is known, so no step may be skipped because of one.
UNKNOWN_SYSTEM = SystemUnderTest(kubernetes="999.0")


def _drop_empty_values(value: Any) -> Any:
    if isinstance(value, list):
        return [_drop_empty_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    cleaned = {key: _drop_empty_values(item) for key, item in value.items()}
    return {key: item for key, item in cleaned.items() if item not in (None, {}, [])}


def _apply_merge_patch(target: Json, patch: Json) -> None:
    for key, value in patch.items():
        if isinstance(value, dict):
            _apply_merge_patch(target.setdefault(key, {}), value)
        else:
            target[key] = value


def _describe_object(manifest: Json) -> str:
    """Return the details that the ticket gives after the name of a node or a pod."""
    if manifest["kind"] == "Node":
        return f" with {manifest['status']['allocatable']['cpu']} CPU"
    if manifest["kind"] != "Pod":
        return ""
    pod = msgspec.convert(manifest, Pod)
    details = [f"requesting {format_resources(pod.size())}"]
    if queue := pod.metadata.annotations.get(QUEUE):
        details.append(f"in {queue}")
    if pod.node:
        details.append(f"already bound to {pod.node}")
    if group := pod.metadata.annotations.get(TASK_GROUP_NAME):
        details.append(f"as a member of the task group {group}")
    elif parameters := pod.metadata.annotations.get(GANG_PARAMETERS):
        details.append(f"declaring a gang with {parameters}")
    return ", " + ", ".join(details)


class _KubeletlessIsolation(PerTestIsolation):
    def get_tolerations(self) -> list[Json]:
        return [*super().get_tolerations(), *({"key": key, "operator": "Exists"} for key in KUBELET_TAINTS)]


class _OfflineConfig:
    """Replaces `SchedulerConfig`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        manifests = yaml.safe_load_all((MANIFESTS / "yunikorn.yaml").read_text("utf-8"))
        config_map = next(manifest for manifest in manifests if manifest["kind"] == "ConfigMap")
        self._document = parse_queues_yaml(config_map["data"][QUEUES_KEY])
        self.is_loaded = False

    def edit(self, change: Callable[[Json], object], _settings: None = None) -> None:
        change(self._document["partitions"][0])
        path = self._plan.add_file("queues", "queues", format_queues_yaml(_drop_empty_values(self._document)))
        self._plan.add_command(f"Load the queue configuration `{path}`.", "load_queues", path)
        self.is_loaded = True


class _OfflineApi:
    """Replaces `KubeApi`. Only nodes are read, patched and deleted through it."""

    def __init__(self, plan: Plan, config: _OfflineConfig) -> None:
        self._plan = plan
        self._config = config
        self._objects: dict[str, Json] = {}

    def create(self, manifest: Json, **_options: object) -> Json:
        manifest = _drop_empty_values(manifest)
        kind = manifest["kind"]
        name = manifest["metadata"]["name"]
        if kind == "Node":
            # DaemonSets such as kube-proxy select this label, and their pods would occupy the node.
            manifest["metadata"]["labels"].pop("kubernetes.io/os", None)
            manifest["status"].pop("addresses", None)
        elif "namespace" in manifest["metadata"] and not self._config.is_loaded:
            self._config.edit(lambda _partition: None)
        path = self._plan.add_file("manifests", f"{kind.lower()}-{name}", yaml.safe_dump(manifest, sort_keys=False))
        self._plan.add_command(f"Create the {kind} {name}{_describe_object(manifest)} (`{path}`).", "create", path)
        if kind == "Node" and manifest["spec"].get("unschedulable"):
            self._plan.add_command("", "wait_until", "has_fact", "node", name, "exists")
        elif kind == "Node":
            self._plan.add_command("", "wait_until", "has_core_node", name)
        elif kind == "PriorityClass":
            self._plan.add_command("", "wait_until", "has_fact", "priorityclass", name, "cached")
        self._objects[get_object_path(manifest)] = manifest
        created: Json = copy.deepcopy(manifest)
        created["metadata"].update(uid=name, resourceVersion="1")
        return created

    def json(self, _method: str, _path: str, manifest: Json, **_options: object) -> Json:
        return self.create(manifest)

    def get(self, path: str) -> Json:
        return copy.deepcopy(self._objects[path])

    def patch(self, path: str, change: Json) -> None:
        node = self._objects[path.removesuffix("/status")]
        _apply_merge_patch(node, change)
        name = node["metadata"]["name"]
        patch = json.dumps(change)
        words = ["run_kubectl", "patch", "node", name, "--type=merge", "--patch", patch]
        if path.endswith("/status"):
            words.append("--subresource=status")
        self._plan.add_command(f"Patch the Node {name} with `{patch}`.", *words)

    def delete(self, path: str) -> None:
        name = self._objects[path]["metadata"]["name"]
        self._plan.add_command(f"Delete the Node {name}.", "run_kubectl", "delete", "node", name)
        self._plan.add_command("", "wait_until", "lacks_core_node", name)


class _OfflineContext(Context):
    def create_namespace(self, annotations: dict[str, str] | None = None) -> str:
        # The admission controller would reject user annotations, and take over other schedulers' pods.
        annotations = {YK + "namespace.enableYuniKorn": "false"}
        metadata = {"name": self.id, "labels": self.labels, "annotations": annotations}
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.namespaces.append(self.id)
        return self.id


def _ignore_call(*_arguments: object, **_options: object) -> None:
    """Replaces what only observes or waits for a live cluster."""


def build_offline_cluster(plan: Plan) -> Cluster:
    """Return a cluster that appends its writes to `plan`, and whose waits return immediately."""
    config = _OfflineConfig(plan)
    backend = SimpleNamespace(
        api=_OfflineApi(plan, config),
        config=config,
        rest=None,
        kubeconfig=Path(),
        run_id="true",
        node_address="",
        sleep_image=SLEEP_IMAGE,
        workers=[],
        has_external_workloads=False,
        require_disposable=_ignore_call,
    )
    recorder = SimpleNamespace(
        backend=backend,
        # An informer that has received nothing makes each pod handle keep the state of its creation.
        informers=SimpleNamespace(pods=SimpleNamespace(version=0), get_pod=_ignore_call),
        subject=UNKNOWN_SYSTEM,
        record_event=_ignore_call,
        prevent_core_event_overflow=_ignore_call,
        track_write=lambda written: written,
    )
    context = _OfflineContext(
        EXPORT_ID, cast(Monitor, SimpleNamespace(recorder=recorder, wait=_ignore_call)), exclusive=True
    )
    context.isolation = _KubeletlessIsolation(EXPORT_ID)
    context.labels = {TEST_LABEL: EXPORT_ID}
    return Cluster(context)
