"""`cluster.apply`: creates a user's manifests inside one test."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_yunikorn.cluster.api import ApiError, Json
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.monitor.monitor import WAIT_TIMEOUT
from pytest_yunikorn.record import objects
from pytest_yunikorn.record.events import WorkloadCreated
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.controllers import WORKLOAD_LABEL, Workload
from pytest_yunikorn.workloads.manifest_files import SourceManifest, load_manifests
from pytest_yunikorn.workloads.manifest_rewriter import find_pod_templates, isolate_manifest
from pytest_yunikorn.workloads.pods import Pod, Pods, find_pods
from pytest_yunikorn.workloads.priority_classes import wait_for_priority_class
from pytest_yunikorn.workloads.validation import Count, OptionError, Seconds, require_choice, validate_public_methods

API_VERSION_PATTERN = re.compile(r"([a-z0-9][a-z0-9.-]*/)?v[0-9a-z]+")
# The API server sets these, and rejects or misuses them in a manifest exported from another cluster.
SERVER_METADATA_KEYS = ("resourceVersion", "uid", "creationTimestamp", "managedFields")


@validate_public_methods
class AppliedManifests:
    """The objects that `Cluster.apply` created."""

    objects: list[Json]
    """The API server's response for each object."""

    def __init__(self, context: Context, created: list[Json], pods: Pods, workloads: list[Workload]) -> None:
        self._context = context
        self._bare_pods = pods
        self._workloads = workloads
        self.objects = created

    def get_pod(self, name: str) -> Pod:
        """Return the pod that the files define as `name`."""
        __tracebackhide__ = True
        pods_by_name = {pod.name: pod for pod in self._bare_pods}
        require_choice("pod", name, pods_by_name)
        return pods_by_name[name]

    def get_workload(self, name: str) -> Workload:
        """Return the object with a pod template, such as a Job, that the files define as `name`."""
        __tracebackhide__ = True
        require_choice("workload", name, [workload.name for workload in self._workloads])
        matches = [workload for workload in self._workloads if workload.name == name]
        if len(matches) > 1:
            raise OptionError(f"{len(matches)} workloads are named {name!r}: apply them from separate files")
        return matches[0]

    def pods(self) -> Pods:
        """Return the current pods, including those that controllers created, but no placeholders."""
        pods = Pods(pod for pod in self._bare_pods if pod.phase != "Gone")
        for workload in self._workloads:
            pods += workload.pods()
        return pods

    def placeholders(self) -> Pods:
        """Return the current placeholders of the applications of `pods()`."""
        app_ids = {pod.state.app_id for pod in self.pods()}
        return find_pods(self._context, lambda pod: pod.placeholder and pod.app_id in app_ids)

    def wait_pods(self, count: Count, timeout: Seconds = WAIT_TIMEOUT) -> Pods:
        """Wait until `pods()` has exactly `count` pods, and return them."""
        __tracebackhide__ = True
        self._context.monitor.wait(f"{count} applied pods", lambda: len(self.pods()) == count, self.pods, timeout)
        return self.pods()

    def wait_running(self, timeout: Seconds = WAIT_TIMEOUT) -> Pods:
        """Wait until every Pod, and every replica of every workload, is Running or Succeeded. Return `pods()`."""
        __tracebackhide__ = True
        assert self._bare_pods or self._workloads, "the applied files define no pods to wait for"

        def have_all_started() -> bool:
            if not all(_has_started(pod) for pod in self._bare_pods):
                return False
            for workload in self._workloads:
                started = [pod for pod in workload.pods() if _has_started(pod)]
                if len(started) < _get_expected_pod_count(self._context.api.get(workload.path)):
                    return False
            return True

        def explain_pods() -> list[str]:
            explanations = Pods([*self.pods(), *self.placeholders()]).explain()
            return explanations + [
                f"{workload.name} has no pods" for workload in self._workloads if not workload.pods()
            ]

        self._context.monitor.wait("the applied pods to be Running", have_all_started, explain_pods, timeout)
        return self.pods()


@dataclass(frozen=True)
class _PreparedObject:
    source: SourceManifest
    manifest: Json
    collection_path: str
    templates: list[Json]
    label_value: str


def apply_manifests(context: Context, path: Path) -> AppliedManifests:
    """Create the objects in `path`. Nothing is created unless every manifest can be read and has a known kind."""
    __tracebackhide__ = True
    prepared_objects = []
    for source in load_manifests(path):
        with _locate_errors(source):
            prepared_objects.append(_prepare_object(context, source))
    # A pod is rejected if its service account or priority class does not exist yet.
    prepared_objects.sort(key=lambda prepared: bool(prepared.templates))
    created_objects = []
    pods = Pods()
    workloads = []
    for prepared in prepared_objects:
        with _locate_errors(prepared.source):
            created = _create_object(context, prepared)
        created_objects.append(created)
        name = created["metadata"]["name"]
        if _is_core_kind(created, "Pod"):
            pods.append(Pod(context, msgspec.convert(created, objects.Pod)))
        elif prepared.templates and not _is_core_kind(created, "PodTemplate"):
            workloads.append(Workload(context, name, f"{prepared.collection_path}/{name}", prepared.label_value))
    return AppliedManifests(context, created_objects, pods, workloads)


@contextmanager
def _locate_errors(source: SourceManifest) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except (InputError, OptionError, msgspec.ValidationError) as error:
        raise source.build_error(error) from None
    except ApiError as error:
        if not 400 <= error.status < 500:
            raise
        raise source.build_error(error) from None


def _prepare_object(context: Context, source: SourceManifest) -> _PreparedObject:
    if _is_core_kind(source.content, "Node"):
        raise InputError("nodes cannot be applied: use cluster.nodes(labels=..., taints=...)")
    namespace = context.namespaces[0]
    manifest = isolate_manifest(source.content, context.isolation)
    msgspec.convert(manifest["metadata"].get("labels"), dict[str, str | None] | None)
    for key in (*SERVER_METADATA_KEYS, "namespace"):
        manifest["metadata"].pop(key, None)
    group_path, resource = _discover_resource(context, manifest["apiVersion"], manifest["kind"])
    if resource["namespaced"]:
        manifest["metadata"]["namespace"] = namespace
        collection_path = f"{group_path}/namespaces/{namespace}/{resource['name']}"
    else:
        if not _is_core_kind(manifest, "Namespace"):
            context.backend.require_disposable(f"Applying the cluster-wide {manifest['kind']} at {source.location}")
        collection_path = f"{group_path}/{resource['name']}"
    if manifest["kind"] in ("RoleBinding", "ClusterRoleBinding"):
        manifest["subjects"] = msgspec.convert(manifest.get("subjects") or [], list[Json])
        for subject in manifest["subjects"]:
            if subject.get("kind") == "ServiceAccount":
                subject["namespace"] = namespace
    templates = find_pod_templates(manifest)
    label_value = context.generate_name("applied-")
    for template in templates:
        metadata = template.get("metadata") or {}
        metadata["labels"] = (metadata.get("labels") or {}) | {WORKLOAD_LABEL: label_value}
        template["metadata"] = metadata
        if not context.uses_admission_controller:
            # In a default installation the admission controller does this.
            template["spec"].setdefault("schedulerName", "yunikorn")
    return _PreparedObject(source, manifest, collection_path, templates, label_value)


def _discover_resource(context: Context, api_version: str, kind: str) -> tuple[str, Json]:
    """Return the path of the API group, and the discovery entry that has the plural name and scope of `kind`."""
    group_path = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    entries = []
    if API_VERSION_PATTERN.fullmatch(api_version):
        entries = context.api.get(group_path, ignore=[404]).get("resources", [])
    if not entries:
        raise InputError(f"the cluster does not serve apiVersion {api_version!r}")
    entries_by_kind = {entry["kind"]: entry for entry in entries if "/" not in entry["name"]}
    require_choice(f"{api_version} kind", kind, entries_by_kind)
    return group_path, entries_by_kind[kind]


def _create_object(context: Context, prepared: _PreparedObject) -> Json:
    manifest = prepared.manifest
    namespace = context.namespaces[0]
    if _is_core_kind(manifest, "Namespace"):
        # The test's namespace replaces it. YuniKorn reads quotas and the parent queue from its annotations.
        metadata = {key: manifest["metadata"].get(key) or {} for key in ("labels", "annotations")}
        metadata["labels"] |= context.labels
        return context.api.patch(f"{prepared.collection_path}/{namespace}", {"metadata": metadata})
    for template in prepared.templates:
        if account_name := template["spec"].get("serviceAccountName"):
            context.ensure_service_account(namespace, account_name)
    created = context.create(manifest, prepared.collection_path)
    name = created["metadata"]["name"]
    context.recorder.record_event(WorkloadCreated(manifest["kind"], name))
    if manifest["kind"] == "PriorityClass":
        wait_for_priority_class(context, name)
    return created


def _is_core_kind(manifest: Json, kind: str) -> bool:
    return bool(manifest["apiVersion"] == "v1" and manifest["kind"] == kind)


def _has_started(pod: Pod) -> bool:
    return pod.phase in ("Running", "Succeeded")


def _get_expected_pod_count(workload: Json) -> int:
    """Return how many pods `workload` runs at once. If that is unknown, wait for one."""
    spec = workload["spec"]
    if workload["kind"] == "DaemonSet":
        return max(1, int(workload["status"].get("desiredNumberScheduled", 0)))
    if workload["kind"] == "CronJob":
        spec = spec["jobTemplate"]["spec"]
    if workload["kind"] in ("Job", "CronJob"):
        parallelism: int = spec.get("parallelism", 1)
        return min(parallelism, int(spec.get("completions", parallelism)))
    return int(spec.get("replicas", 1))
