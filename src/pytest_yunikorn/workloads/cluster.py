"""The `cluster` fixture."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, Unpack, cast

from pytest_yunikorn.cluster.api import Json, KubeApi
from pytest_yunikorn.cluster.config import SchedulerConfig
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.errors import Unsupported
from pytest_yunikorn.monitor.monitor import WAIT_TIMEOUT
from pytest_yunikorn.record.dump import Dump
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.settings import parse_version
from pytest_yunikorn.workloads.apply import AppliedManifests, apply_manifests
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.node_provisioner import NodeProvisioner, NodeTemplate
from pytest_yunikorn.workloads.nodes import Node, Taint
from pytest_yunikorn.workloads.pods import Pods, find_pods
from pytest_yunikorn.workloads.priority_classes import create_priority_class
from pytest_yunikorn.workloads.queue_config import (
    PartitionOptions,
    QueueOptions,
    apply_partition_options,
    configure_queues,
)
from pytest_yunikorn.workloads.queues import Queue
from pytest_yunikorn.workloads.sizes import Size, to_quantities
from pytest_yunikorn.workloads.validation import Count, OptionError, Seconds, validate_public_methods, validate_value
from pytest_yunikorn.workloads.volumes import Storage

T = TypeVar("T")


@validate_public_methods
class Cluster:
    """The `cluster` fixture. Everything that it creates or changes is reverted when the test ends."""

    id: str
    """The test's unique id, which is part of the names of its objects."""
    namespace: str
    """The test's namespace."""
    root: str
    """The path of the common parent of the test's queues."""
    api: KubeApi
    """A client of the Kubernetes API."""
    rest: SchedulerRest
    """A client of YuniKorn's REST API."""
    kubeconfig: Path
    """A kubeconfig file for other clients, such as kubectl."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.id = context.id
        self.api = context.api
        self.rest = context.backend.rest
        self.kubeconfig = context.backend.kubeconfig
        self.namespace = context.create_namespace()
        self.root = context.parent_queue_path
        self._node_provisioner = NodeProvisioner(context)

    @property
    def subject(self) -> SystemUnderTest:
        """The cluster, and the YuniKorn build that was started last."""
        return self.context.recorder.subject

    def nodes(
        self,
        count: Count = 1,
        slots: Size = 8,
        *,
        simulated: bool = False,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[Taint] = (),
    ) -> list[Node]:
        """Add `count` nodes for this test's pods only, each with `slots` available and with `labels` and `taints`.

        `slots` can name any resource. A real worker is used if one is large enough, unless `simulated` is set.
        A simulated node has 8 CPUs, 64Gi of memory and 110 pods unless `slots` gives another amount.
        """
        template = NodeTemplate(to_quantities(slots), labels or {}, taints)
        return self._node_provisioner.provision_nodes(count, template, simulated=simulated)

    def queues(self, tree: Mapping[str, QueueOptions]) -> list[Queue]:
        """Add or change queues in one reload, and return them once it is active.

        The keys of `tree` are paths below `root`, such as `"a"` or `"a.b"`. The key `""` is that parent itself,
        and is not returned.
        """
        options_by_path = {self._get_queue_path(name): options for name, options in tree.items()}
        configure_queues(self.context, options_by_path)
        return [Queue(self.context, path, self.namespace) for path in options_by_path if path != self.root]

    def queue(self, name: str = "default", **options: Unpack[QueueOptions]) -> Queue:
        """Add or change one queue, as `queues` does."""
        self.queues({name: options})
        return Queue(self.context, self._get_queue_path(name), self.namespace)

    def get_queue(self, path: str) -> Queue:
        """Return a handle for any queue path, without configuring it. The queue may be dynamic or absent.

        `"root"` and paths that start with `"root."` are absolute. Others are below the test's parent queue.
        """
        if path.split(".")[0] != "root":
            path = self._get_queue_path(path)
        return Queue(self.context, path, self.namespace)

    def plain_queue(self) -> Queue:
        """Return a leaf queue without limits. If queues may not be edited, it is the namespace's dynamic queue."""
        if self.context.backend.disposable:
            return self.queue()
        return self._get_namespace_queue(self.namespace)

    def namespace_queue(self, annotations: dict[str, str] | None = None) -> Queue:
        """Create a namespace with `annotations`, and return the dynamic queue that YuniKorn creates for it."""
        return self._get_namespace_queue(self.context.create_namespace(annotations))

    def priority_class(self, value: int, *, preempts: bool = True, allow_preemption: bool | None = None) -> str:
        """Create a priority class and return its name. `allow_preemption` sets YuniKorn's annotation on it."""
        return create_priority_class(self.context, value, preempts=preempts, allow_preemption=allow_preemption)

    def storage(self, provisioner: str = "kubernetes.io/no-provisioner") -> Storage:
        """Create a storage class."""
        return Storage(self.context, provisioner)

    def create(self, manifest: Json) -> Json:
        """Create any object exactly as given, and return the API server's response."""
        return self.context.create(manifest)

    def apply(self, path: str | os.PathLike[str]) -> AppliedManifests:
        """Create the objects of a YAML or JSON file, or a directory of them, in the test's namespace and on its nodes.

        Raise `InputError`, with the file, the line and the cause, if a manifest is invalid.
        """
        __tracebackhide__ = True
        return apply_manifests(self.context, Path(path))

    def pods(self) -> Pods:
        """Return all pods in the test's namespaces, including placeholders."""
        return find_pods(self.context, lambda _: True)

    def dump(self) -> Dump:
        """Return a new full state dump. On a shared scheduler, calls are at least 0.5 s apart."""
        return self.context.scheduler.fetch_dump()

    def wait(
        self,
        what: str,
        probe: Callable[[], T | None],
        seen: Callable[[], object] | None = None,
        timeout: Seconds = WAIT_TIMEOUT,
    ) -> T:
        """Return the first true result of `probe`. On a timeout, the error shows `what` and the result of `seen`."""
        __tracebackhide__ = True
        return self.context.monitor.wait(what, probe, seen, timeout)

    def wait_equal(self, what: str, probe: Callable[[], T], expected: T, timeout: Seconds = WAIT_TIMEOUT) -> None:
        """Wait until `probe` returns `expected`."""
        __tracebackhide__ = True
        self.wait(f"{what} to be {expected!r}", lambda: probe() == expected, probe, timeout)

    def hold(self, what: str, probe: Callable[[], object], seconds: Seconds) -> None:
        """Assert that `probe` stays true for `seconds`."""
        __tracebackhide__ = True
        self.context.monitor.hold(what, probe, seconds)

    def settle(self) -> None:
        """Evaluate the oracles now, as at the end of the test."""
        __tracebackhide__ = True
        self.context.monitor.assert_oracles_hold()

    def configure(self, settings: dict[str, str] | None = None, **partition: object) -> None:
        """Set keys of the config map (`settings`) and of the partition (`PartitionOptions`). It needs `exclusive`."""
        __tracebackhide__ = True
        validate_value("partition", partition, PartitionOptions)
        options = cast(PartitionOptions, partition)
        self.config.edit(lambda entry: apply_partition_options(entry, options), settings)

    @property
    def config(self) -> SchedulerConfig:
        """The scheduler's config map: `data()` reads it and `write(data)` replaces it. It needs `exclusive`."""
        self.context.require_exclusive("Changing the scheduler's configuration")
        return self.context.backend.config

    def image(self, name: str) -> str:
        """Load the image `name` on the real workers, and return its name there. Skip the test if the pull fails."""
        return self.context.backend.load_image(name)

    def next_second(self) -> None:
        """Sleep until the next whole second, so that later objects have a later creation timestamp."""
        time.sleep(1.01 - time.time() % 1)

    def start_kube_scheduler(self) -> None:
        """Run kube-scheduler beside YuniKorn."""
        self.context.backend.start_kube_scheduler(self.context.cleanup_stack)

    def require(self, *, yunikorn: str = "0", kubernetes: str = "0", real_containers: bool = False) -> None:
        """Skip the test on older versions or without real containers. An unknown build counts as the newest."""
        if self.subject.release and parse_version(self.subject.release) < parse_version(yunikorn):
            raise Unsupported(f"it needs YuniKorn {yunikorn} or later")
        if parse_version(self.subject.kubernetes) < parse_version(kubernetes):
            raise Unsupported(f"it needs Kubernetes {kubernetes} or later")
        if real_containers and not self.context.backend.workers:
            raise Unsupported("it needs real containers: use --cluster kind")

    def _get_queue_path(self, name: str) -> str:
        if name.split(".")[0] == "root":
            raise OptionError(
                f"queue names are relative to the test's parent queue, so {name!r} is invalid: "
                f"use cluster.get_queue({name!r}).update(...)"
            )
        return f"{self.root}.{name}" if name else self.root

    def _get_namespace_queue(self, namespace: str) -> Queue:
        backend = self.context.backend
        if backend.has_external_workloads or backend.settings.user_config.queues_yaml:
            rules = self.rest.config().partition.placement_rules
            if not any(_creates_namespace_queues(rule) for rule in rules):
                raise Unsupported("it needs the default placement rule, which creates a queue for each namespace")
        return Queue(self.context, f"root.{namespace}", namespace)


def _creates_namespace_queues(rule: Json) -> bool:
    if rule["Name"] != "tag" or rule.get("Value") != "namespace":
        return False
    return bool(rule.get("Create")) and not rule.get("Parent")
