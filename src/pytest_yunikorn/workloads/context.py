"""The state that one test's workloads share: its id, namespaces, isolation strategy and cleanup stack."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from pytest_yunikorn.cluster.admission import ADMISSION_BYPASS_LABEL, is_pod_mutated
from pytest_yunikorn.cluster.api import Json, get_object_path
from pytest_yunikorn.cluster.cleanup import COLLECTION_TIMEOUT, RUN_LABEL, TEST_LABEL, remove_pods
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.errors import ClusterError, HarnessError
from pytest_yunikorn.monitor.monitor import Monitor
from pytest_yunikorn.record import objects
from pytest_yunikorn.record.events import AdmissionProbed
from pytest_yunikorn.workloads.isolation import Isolation, PerTestIsolation
from pytest_yunikorn.workloads.scheduler_reader import SchedulerReader

T = TypeVar("T")
R = TypeVar("R")

MIN_CONCURRENT_ITEM_COUNT = 50


def map_concurrently(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items`. A short list is processed in order, because a test may depend on that."""
    if len(items) < MIN_CONCURRENT_ITEM_COUNT:
        return [function(item) for item in items]
    with ThreadPoolExecutor(8) as executor:
        return list(executor.map(function, items))


def select_next_deletions(pods: list[objects.Pod]) -> dict[str, str]:
    """Return, by namespace, a field selector for those of `pods` that are to be deleted before the others.

    No resources are freed while a pod is pending, because the core has races if such a pod is allocated as it is
    deleted. Deleting an owner frees resources too: the garbage collector then deletes its placeholders in any order.
    """
    pending_pods = [pod for pod in pods if pod.waiting]
    if not pending_pods:
        return {pod.metadata.namespace: "" for pod in pods}
    owner_uids = {owner.uid for pod in pods if pod.node for owner in pod.metadata.owner_references}
    selectors = {pod.metadata.namespace: "spec.nodeName=" for pod in pending_pods if pod.uid not in owner_uids}
    if not selectors:
        return {pod.metadata.namespace: "spec.nodeName=" for pod in pending_pods}
    for pod in pending_pods:
        if pod.uid in owner_uids and pod.metadata.namespace in selectors:
            selectors[pod.metadata.namespace] += f",metadata.name!={pod.metadata.name}"
    return selectors


class Context:
    """Creates and deletes the objects of one test."""

    def __init__(self, test_id: str, monitor: Monitor, *, exclusive: bool) -> None:
        self.id = test_id
        self.monitor = monitor
        self.recorder = monitor.recorder
        self.backend = self.recorder.backend
        self.informers = self.recorder.informers
        self.api = self.backend.api
        # pytest-xdist workers share a cluster that has real nodes.
        is_shared = self.backend.has_external_workloads or (bool(self.backend.workers) and not exclusive)
        self.scheduler = SchedulerReader(self.recorder, is_shared=is_shared)
        self.isolation: Isolation = PerTestIsolation(test_id)
        # Cleanup finds the test's objects by these labels.
        self.labels = {TEST_LABEL: test_id, RUN_LABEL: self.backend.run_id}
        self.cleanup_stack = ExitStack()
        self.namespaces: list[str] = []
        # The prefix makes it differ from the queue that YuniKorn creates for the namespace.
        self.parent_queue_path = f"root.q-{test_id}"
        self.configured_queue_paths: set[str] = set()
        # Whether pods in new namespaces pass through YuniKorn's admission controller.
        self.uses_admission_controller = False
        self.is_exclusive = exclusive
        self._name_counts: Counter[str] = Counter()
        self._namespaces_with_only_pods: set[str] = set()

    def require_exclusive(self, purpose: str) -> None:
        """Raise an error that names `purpose` unless the test has exclusive use of the scheduler."""
        self.backend.require_disposable(purpose)
        if not self.is_exclusive:
            raise HarnessError(
                f"{purpose} needs exclusive use of the scheduler: mark the test with pytest.mark.exclusive."
            )

    def generate_name(self, prefix: str) -> str:
        """Return `prefix` followed by a counter that starts at 1."""
        self._name_counts[prefix] += 1
        return f"{prefix}{self._name_counts[prefix]}"

    def create_namespace(self, annotations: dict[str, str] | None = None) -> str:
        """Create a namespace that is deleted when the test ends, and return its name."""
        name = self.id
        if self.namespaces:
            name = f"{self.id}-{len(self.namespaces) + 1}"
        labels = dict(self.labels)
        if not self.uses_admission_controller:
            labels[ADMISSION_BYPASS_LABEL] = "true"
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.namespaces.append(name)
        self._namespaces_with_only_pods.add(name)
        # The API server rejects pods until this exists, and its controller is asynchronous.
        self.ensure_service_account(name, "default")
        self.probe_admission(name)
        return name

    def probe_admission(self, *namespaces: str) -> None:
        """Record which of `namespaces` the admission controller handles now, if the test requested it."""
        for namespace in namespaces:
            if self.uses_admission_controller and is_pod_mutated(self.api, namespace):
                self.recorder.record_event(AdmissionProbed(namespace))

    def ensure_service_account(self, namespace: str, name: str) -> None:
        """Create the service account `name`, without permissions, unless it exists."""
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}
        self.api.create(account | {"automountServiceAccountToken": False}, ignore=[409])

    def create(self, manifest: Json, collection_path: str = "") -> Json:
        """Create an object that is deleted when the test ends. By default `collection_path` follows from its kind."""
        collection_path = collection_path or get_object_path(manifest, named=False)
        metadata = dict(manifest["metadata"])
        metadata["labels"] = (metadata.get("labels") or {}) | self.labels
        # Otherwise the API server drops a misspelled field with only a warning.
        params = {"fieldValidation": "Strict"}
        created = self.api.json("POST", collection_path, manifest | {"metadata": metadata}, params=params)
        self.recorder.track_write(created)
        self.recorder.prevent_core_event_overflow()
        if created["kind"] != "Pod":
            self._namespaces_with_only_pods.discard(metadata.get("namespace", ""))
        if metadata.get("namespace") not in self.namespaces:
            self.cleanup_stack.callback(self.api.delete, f"{collection_path}/{created['metadata']['name']}", grace=0)
        return created

    def list_pods(self) -> list[objects.Pod]:
        """Return the pods in the test's namespaces."""
        return [pod for pod in self.informers.list_pods() if pod.metadata.namespace in self.namespaces]

    def remove_pods(self) -> None:
        """Delete the test's namespaces and pods, and wait until the pods are gone.

        Namespaces are deleted first, so that no controller can replace a pod.
        """
        for namespace in self.namespaces:
            if deleted := self.api.delete(f"/api/v1/namespaces/{namespace}"):
                self.cleanup_stack.callback(self._finalize_namespace, deleted)
        self.recorder.wait_for_sync()
        timeout = COLLECTION_TIMEOUT + len(self.informers.pods.items) / 10

        def delete_remaining_pods() -> bool:
            if harness_errors := self.informers.harness_errors.get_messages():
                raise ClusterError(harness_errors[0])
            remaining = self.list_pods()
            for namespace, field_selector in select_next_deletions(remaining).items():
                remove_pods(self.api, namespace, field_selector, timeout)
            return not remaining

        # This wait runs no oracle, because it must also work after a violation or a crash.
        wait_until("the test's pods to be deleted", delete_remaining_pods, timeout=timeout)

    def _finalize_namespace(self, namespace: Json) -> None:
        """Complete the deletion of an empty `namespace`, for which the namespace controller sends 70 requests."""
        name = namespace["metadata"]["name"]
        # Events and the service account stay in etcd, which is acceptable only in a cluster that we own.
        if self.backend.has_external_workloads or name not in self._namespaces_with_only_pods or self.list_pods():
            return
        self.api.call("PUT", f"/api/v1/namespaces/{name}/finalize", namespace | {"spec": {}}, ignore=[404, 409])
