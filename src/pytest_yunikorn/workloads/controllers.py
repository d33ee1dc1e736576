"""Workloads whose pods a Kubernetes controller creates."""

import time
from collections import Counter
from typing import Literal, TypedDict, Unpack

from pytest_yunikorn.cluster.api import Json, get_object_path
from pytest_yunikorn.monitor.monitor import WAIT_TIMEOUT
from pytest_yunikorn.record.events import WorkloadCreated, WorkloadDeleted
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.pods import Pods, find_pods
from pytest_yunikorn.workloads.validation import Count, Seconds, validate_public_methods

WORKLOAD_LABEL = "pytest-yunikorn/workload"

Kind = Literal["Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"]
"""The kinds that `Queue.submit_workload` creates."""


class PhaseCounts(TypedDict, total=False):
    """The number of pods in each phase. An omitted phase has none."""

    Pending: Count
    Running: Count
    Succeeded: Count
    Failed: Count
    Unknown: Count
    Terminating: Count


@validate_public_methods
class Workload:
    """An object with a pod template, such as a Job or a Deployment."""

    name: str
    """The object's name."""
    path: str
    """Its path in the Kubernetes API."""

    def __init__(self, context: Context, name: str, path: str, label_value: str) -> None:
        self._context = context
        self._label_value = label_value
        self.name = name
        self.path = path

    def __repr__(self) -> str:
        return f"<workload {self.name}>"

    def pods(self) -> Pods:
        """Return its current pods."""
        return find_pods(self._context, lambda pod: pod.metadata.labels.get(WORKLOAD_LABEL) == self._label_value)

    def phases(self) -> list[str]:
        """Return the phase of each current pod, sorted."""
        phases = [pod.phase for pod in self.pods()]
        return sorted(phase for phase in phases if phase != "Gone")

    def wait_pods(self, count: Count, timeout: Seconds = WAIT_TIMEOUT) -> Pods:
        """Wait until it has exactly `count` pods, and return them."""
        __tracebackhide__ = True
        pods = Pods()

        def has_count() -> bool:
            pods[:] = self.pods()
            return len(pods) == count

        self._context.monitor.wait(f"{self.name} to have {count} pods", has_count, self.pods, timeout)
        return pods

    def wait_phases(self, *, timeout: Seconds = WAIT_TIMEOUT, **counts: Unpack[PhaseCounts]) -> None:
        """Wait until its pods are exactly these, as in `wait_phases(Running=2, Pending=1)`."""
        __tracebackhide__ = True
        expected = {phase: count for phase, count in counts.items() if count}
        self._context.monitor.wait(
            f"{self.name} to have pods {counts}",
            lambda: dict(Counter(self.phases())) == expected,
            lambda: self.pods().explain(),
            timeout,
        )

    def delete(self, timeout: Seconds = WAIT_TIMEOUT) -> None:
        """Delete the object, and wait until its pods are gone."""
        self._context.recorder.record_event(WorkloadDeleted(self.name))
        self._context.api.delete(self.path, propagation="Foreground")
        self.wait_phases(timeout=timeout)


def build_controller_manifest(kind: Kind, name: str, namespace: str, template: Json, replicas: int) -> Json:
    """Return the manifest of a `kind` with `replicas` pods from `template`, which it modifies."""
    template["metadata"]["labels"][WORKLOAD_LABEL] = name
    spec: Json = {"template": template}
    if kind in ("Job", "CronJob"):
        api_version = "batch/v1"
        spec.update(parallelism=replicas, completions=replicas, backoffLimit=0)
    else:
        api_version = "apps/v1"
        template["spec"]["restartPolicy"] = "Always"
        spec["selector"] = {"matchLabels": {WORKLOAD_LABEL: name}}
        if kind != "DaemonSet":
            spec["replicas"] = replicas
    if kind == "StatefulSet":
        spec.update(serviceName=name, podManagementPolicy="Parallel")
    if kind == "CronJob":
        spec = {"schedule": "* * * * *", "suspend": True, "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": spec}}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def create_workload(context: Context, manifest: Json) -> Workload:
    """Create the object for a `manifest` from `controller`, and return its handle."""
    name = manifest["metadata"]["name"]
    path = get_object_path(manifest)
    context.recorder.record_event(WorkloadCreated(manifest["kind"], name))
    context.create(manifest)
    if manifest["kind"] == "CronJob":
        # A CronJob that has missed a run starts it immediately, instead of at the next full minute.
        last_schedule_time = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 90))
        context.api.patch(f"{path}/status", {"status": {"lastScheduleTime": last_schedule_time}})
        context.api.patch(path, {"spec": {"suspend": False}})
    return Workload(context, name, path, label_value=name)
