"""Provides nodes of a requested size: part of a real worker if one is large enough, otherwise a simulated node."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pytest_yunikorn.cluster.backend import SIMULATED_LABEL
from pytest_yunikorn.cluster.cleanup import TEST_LABEL
from pytest_yunikorn.cluster.locks import acquire_file_lock
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.monitor.monitor import WAIT_TIMEOUT
from pytest_yunikorn.record import resources
from pytest_yunikorn.record.events import NodesAdded
from pytest_yunikorn.workloads.context import Context, map_concurrently
from pytest_yunikorn.workloads.nodes import Node, Taint, register_node
from pytest_yunikorn.workloads.sizes import format_quantities
from pytest_yunikorn.workloads.specs import HOSTNAME, build_sleep_pod

# A simulated node has these amounts of the resources that the test does not specify.
DEFAULT_CAPACITY = {"cpu": "8", "memory": "64Gi", "pods": "110"}
WORKER_LEASE_TIMEOUT = 900


@dataclass(frozen=True)
class NodeTemplate:
    """What a test requests of each new node."""

    quantities: dict[str, str]
    labels: Mapping[str, str]
    taints: Sequence[Taint]


class NodeProvisioner:
    """Provides the nodes of one test."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._has_simulated_nodes = False
        self._leased_workers: list[str] = []

    def provision_nodes(self, count: int, template: NodeTemplate, *, simulated: bool) -> list[Node]:
        """Return `count` nodes, once the core can schedule on them. With `simulated`, use no real worker."""
        context = self._context
        requested = resources.parse_quantities(template.quantities)
        workers = [] if simulated else self._lease_workers(self._find_suitable_workers(requested), count)
        nodes = [self._prepare_worker(name, requested, template) for name in workers]
        names = [context.generate_name(f"{context.id}-n") for _ in range(count - len(nodes))]
        if names and not self._has_simulated_nodes:
            self._has_simulated_nodes = True
            selector = {"labelSelector": f"{TEST_LABEL}={context.id},{SIMULATED_LABEL}"}
            context.cleanup_stack.callback(context.api.delete, "/api/v1/nodes", params=selector, timeout=120)
        nodes += map_concurrently(lambda name: self._create_simulated_node(name, template), names)
        context.recorder.record_event(NodesAdded(count, requested))
        self._wait_until_schedulable(nodes, requested)
        return nodes

    def _wait_until_schedulable(self, nodes: list[Node], requested: resources.Resources) -> None:
        pending_names = {node.name for node in nodes}

        def are_all_schedulable() -> bool:
            for core_node in self._context.scheduler.fetch_nodes(pending_names):
                # Less than `requested` is available if a DaemonSet's pod is already on the node.
                if core_node.schedulable and resources.is_within_limit(core_node.available, requested):
                    pending_names.remove(core_node.name)
            return not pending_names

        timeout = WAIT_TIMEOUT + len(nodes) // 50
        self._context.monitor.wait(f"the core to have {len(nodes)} new nodes", are_all_schedulable, timeout=timeout)

    def _create_simulated_node(self, name: str, template: NodeTemplate) -> Node:
        context = self._context
        labels = {
            HOSTNAME: name,
            "kubernetes.io/os": "linux",
            **template.labels,
            **context.isolation.get_node_selector(),
            **context.labels,
            SIMULATED_LABEL: context.backend.run_id,
        }
        capacity = DEFAULT_CAPACITY | template.quantities
        manifest = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [*context.isolation.get_node_taints(), *template.taints]},
            "status": {
                "allocatable": capacity,
                "capacity": capacity,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": context.backend.node_address}],
            },
        }
        register_node(context, manifest)
        return Node(context, name, simulated=True)

    def _find_suitable_workers(self, requested: resources.Resources) -> list[str]:
        return [
            worker
            for worker in self._context.backend.workers
            if worker not in self._leased_workers and resources.fits_in(requested, self._get_available(worker))
        ]

    def _get_available(self, worker: str) -> resources.Resources:
        """Return the capacity of `worker` minus the requests of its system pods."""
        informers = self._context.informers
        node = wait_until(f"{worker} to exist", lambda: informers.nodes.items.get(("", worker)))
        system_requests = [
            pod.size()
            for pod in informers.list_pods()
            if pod.node == worker and pod.metadata.namespace == "kube-system" and not pod.ended
        ]
        return resources.subtract_resources(node.capacity(), resources.sum_resources(system_requests))

    def _lease_workers(self, candidates: list[str], count: int) -> list[str]:
        """Lock up to `count` of `candidates`. To avoid deadlock, only a test that holds no worker waits."""
        lock_directory = self._context.backend.runtime_directory
        required_count = min(count, len(candidates))
        leased: list[str] = []

        def try_lease() -> bool:
            for worker in candidates:
                if worker not in leased and len(leased) < required_count:
                    with suppress(BlockingIOError):
                        self._context.cleanup_stack.enter_context(
                            acquire_file_lock(lock_directory / worker, wait=False)
                        )
                        leased.append(worker)
            return len(leased) == required_count

        if self._leased_workers:
            try_lease()
        elif required_count:
            with acquire_file_lock(lock_directory / "leases"):
                wait_until("other tests to release their workers", try_lease, timeout=WORKER_LEASE_TIMEOUT)
        self._leased_workers += leased
        return leased

    def _prepare_worker(self, worker: str, requested: resources.Resources, template: NodeTemplate) -> Node:
        context = self._context
        node = Node(context, worker, simulated=False)
        context.recorder.extend_scope(node.ref)
        original = context.api.get(node.path)
        restoring_patch = [
            {"op": "add", "path": "/metadata/labels", "value": original["metadata"]["labels"]},
            {"op": "add", "path": "/spec/taints", "value": original["spec"].get("taints", [])},
            {"op": "add", "path": "/spec/unschedulable", "value": True},
        ]
        context.cleanup_stack.callback(context.api.patch, node.path, restoring_patch, "json")
        node.label({**template.labels, **context.isolation.get_node_selector()})
        for taint in template.taints:
            node.taint(**taint)
        self._occupy_excess(worker, requested)
        node.uncordon()
        return node

    def _occupy_excess(self, worker: str, requested: resources.Resources) -> None:
        """Create a foreign pod that leaves only `requested` available on `worker`."""
        context = self._context
        excess = resources.subtract_resources(self._get_available(worker), requested)
        size = format_quantities({name: excess[name] for name in requested})
        pod = build_sleep_pod(
            context.isolation,
            context.backend.sleep_image,
            {"size": size, "scheduler": None, "spec": {"nodeName": worker}},
        )
        pod["spec"]["nodeSelector"] = None
        pod["spec"]["tolerations"] = [{"operator": "Exists"}]
        pod["metadata"] = {
            "name": context.generate_name(f"ballast-{context.id}-"),
            "namespace": "yunikorn",
            "labels": {"app": "yunikorn"},
        }
        context.create({"apiVersion": "v1", "kind": "Pod", **pod})
