"""The handle of a queue, which submits pods to it."""

from collections.abc import Sequence
from typing import Unpack

import msgspec

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.errors import Unsupported
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.events import PodSubmitted
from pytest_yunikorn.record.objects import APP_ID, QUEUE
from pytest_yunikorn.workloads.context import Context, map_concurrently
from pytest_yunikorn.workloads.controllers import Kind, Workload, build_controller_manifest, create_workload
from pytest_yunikorn.workloads.gangs import Gang, GangStyle, TaskGroup, build_gang_annotations
from pytest_yunikorn.workloads.pods import Pod, Pods
from pytest_yunikorn.workloads.queue_config import QueueOptions, configure_queues, remove_queue
from pytest_yunikorn.workloads.specs import PodOptions, build_sleep_pod
from pytest_yunikorn.workloads.validation import Count, OptionError, validate_public_methods


@validate_public_methods
class Queue:
    """A queue path to submit pods to. The queue may be configured, dynamic or absent."""

    path: str
    """The full path, starting with `root`."""
    namespace: str
    """The namespace of the pods that this handle submits."""

    def __init__(self, context: Context, path: str, namespace: str) -> None:
        self._context = context
        self.path = path
        self.namespace = namespace

    def __repr__(self) -> str:
        return f"<queue {self.path}>"

    def update(self, **options: Unpack[QueueOptions]) -> None:
        """Set `options`, and return once the reload is active. Other tests' queues and root need `exclusive`."""
        configure_queues(self._context, {self.path: options})

    def remove(self) -> None:
        """Remove the queue from the configuration, and return once the reload is active."""
        remove_queue(self._context, self.path)

    def state(self) -> dump.Queue:
        """Return the core's state of the queue. Raise `KeyError` if the core has no such queue."""
        state = self._context.scheduler.fetch_queue(self.path)
        if state is None:
            raise KeyError(f"the core has no queue {self.path}")
        return state

    def submit(self, name: str = "", **options: Unpack[PodOptions]) -> Pod:
        """Submit a sleep pod, by default in an application of its own."""
        __tracebackhide__ = True
        return self.create(self.manifest(name or self._context.generate_name("pod-"), **options))

    def submit_app(self, name: str = "app", pods: Count = 1, **options: Unpack[PodOptions]) -> Pods:
        """Submit `pods` pods of one application, named `name`-1 and so on. The first is its originator."""
        __tracebackhide__ = True
        if pods == 0:
            raise OptionError("Queue.submit_app(): pods must be 1 or more, not 0")
        options.setdefault("app", name)
        pod_names = [self._context.generate_name(f"{name}-") for _ in range(pods)]
        originator = self.submit(pod_names[0], **options)
        others = map_concurrently(lambda pod_name: self.submit(pod_name, **options), pod_names[1:])
        return Pods([originator, *others])

    def submit_gang(
        self,
        name: str = "gang",
        *,
        members: Count | None = None,
        task_groups: Sequence[TaskGroup] = (),
        style: GangStyle | None = "Hard",
        timeout: Count = 60,
        with_members: bool = True,
        **options: Unpack[PodOptions],
    ) -> Gang:
        """Submit the originator `name` and, if `with_members`, the members of its task groups.

        Without `task_groups` there is one group of `members` pods (2 by default) of one slot each. `timeout` is the
        placeholder timeout in seconds. Members inherit `options`, except for `size`, `node` and `seconds`.
        """
        __tracebackhide__ = True
        if members is not None and task_groups:
            raise OptionError("Queue.submit_gang(): members= has no effect with task_groups=; use TaskGroup(members=)")
        if not task_groups:
            task_groups = [TaskGroup() if members is None else TaskGroup(members=members)]
        annotations = self.build_gang_annotations(task_groups, style, timeout)
        options["annotations"] = {**annotations, **options.get("annotations", {})}
        options.setdefault("app", name)
        gang = Gang(self._context, self.submit, name, task_groups, options)
        if with_members:
            gang.submit_members()
        return gang

    def submit_workload(
        self, kind: Kind, name: str = "", replicas: Count = 1, **options: Unpack[PodOptions]
    ) -> Workload:
        """Submit a `kind` with `replicas` sleep pods in one application. A DaemonSet has one on each node instead."""
        __tracebackhide__ = True
        name = name or self._context.generate_name(f"{kind.lower()}-")
        return create_workload(self._context, self.build_workload_manifest(kind, name, replicas, **options))

    def template(self, name: str, **options: Unpack[PodOptions]) -> Json:
        """Return the metadata and spec of a sleep pod whose application is `name`, unless `app` is given."""
        __tracebackhide__ = True
        isolation = self._context.isolation
        template = build_sleep_pod(isolation, self._context.backend.sleep_image, options)
        if "user" in options and self._context.backend.has_external_workloads:
            raise Unsupported("it sets user=, which an installed admission controller does not allow")
        if application_name := options.get("app", name):
            template["metadata"]["labels"][APP_ID] = isolation.qualify_application_id(application_name)
        if self.path != f"root.{self.namespace}":
            # A queue name can contain characters that a label value cannot.
            template["metadata"]["annotations"][QUEUE] = self.path
        return template

    def manifest(self, name: str, **options: Unpack[PodOptions]) -> Json:
        """Return the manifest that `submit` would create, to edit and pass to `create`."""
        __tracebackhide__ = True
        pod: Json = {"apiVersion": "v1", "kind": "Pod", **self.template(name, **options)}
        pod["metadata"].update(name=name, namespace=self.namespace)
        return pod

    def build_workload_manifest(
        self, kind: Kind, name: str, replicas: Count = 1, **options: Unpack[PodOptions]
    ) -> Json:
        """Return the manifest that `submit_workload` would create, to edit and pass to `Cluster.create`."""
        __tracebackhide__ = True
        if kind == "DaemonSet" and replicas != 1:
            raise OptionError("replicas= has no effect on a DaemonSet, which has one pod on each node")
        return build_controller_manifest(kind, name, self.namespace, self.template(name, **options), replicas)

    def build_gang_annotations(
        self, task_groups: Sequence[TaskGroup], style: GangStyle | None = "Hard", timeout: Count = 60
    ) -> dict[str, str]:
        """Return the `annotations` that make any pod or workload the originator of a gang."""
        return build_gang_annotations(self._context.isolation, task_groups, style, timeout)

    def create(self, manifest: Json) -> Pod:
        """Create the pod `manifest`."""
        pod = Pod(self._context, msgspec.convert(self._context.create(manifest), objects.Pod))
        self._context.recorder.record_event(PodSubmitted(pod.ref, self.path))
        was_redirected = manifest["spec"].get("schedulerName") != "yunikorn" and not pod.state.foreign
        if was_redirected and self._context.backend.has_external_workloads:
            raise Unsupported("it needs another scheduler's pod, and the admission controller assigns it to YuniKorn")
        return pod
