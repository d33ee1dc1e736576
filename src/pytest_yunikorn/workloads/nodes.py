"""The handle of a node."""

from collections.abc import Callable
from typing import Literal, Required, TypedDict

from pytest_yunikorn.cluster.api import Json, build_path
from pytest_yunikorn.record import objects, resources
from pytest_yunikorn.record.events import NodeChanged, NodeOperation
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.sizes import Size, to_quantities
from pytest_yunikorn.workloads.validation import OptionError, validate_public_methods

NOT_READY_TAINT = "node.kubernetes.io/not-ready"

TaintEffect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
"""The effect of a taint."""


class Taint(TypedDict, total=False):
    """A taint, as in a Node's spec."""

    key: Required[str]
    """The key that a toleration must name."""
    value: str
    """Empty by default."""
    effect: Required[TaintEffect]
    """What happens to pods that do not tolerate it."""


@validate_public_methods
class Node:
    """A node of the test. Each method returns once the scheduler has processed the change."""

    name: str
    """The name of the Node object, which is also `str(node)`."""
    simulated: bool
    """Whether kwok simulates the node, so that its pods run no containers."""
    path: str
    """Its path in the Kubernetes API."""

    def __init__(self, context: Context, name: str, *, simulated: bool) -> None:
        self._context = context
        self._deleted_manifest: Json | None = None
        self.name = name
        self.simulated = simulated
        self.ref = f"node/{name}"
        self.path = build_path("v1", "Node", name=name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<node {self.name}>"

    def label(self, labels: dict[str, str | None]) -> None:
        """Set `labels`. A value of None removes the label."""
        self._patch("label", {"metadata": {"labels": labels}})

    def taint(self, key: str = "tainted", effect: TaintEffect = "NoSchedule", value: str = "") -> None:
        """Add a taint, replacing those with the same `key`."""
        taints = [*self._fetch_other_taints(key), {"key": key, "value": value, "effect": effect}]
        self._patch("taint", {"spec": {"taints": taints}})

    def untaint(self, key: str = "tainted") -> None:
        """Remove the taints with this `key`."""
        self._patch("untaint", {"spec": {"taints": self._fetch_other_taints(key)}})

    def cordon(self) -> None:
        """Mark the node as unschedulable."""
        self._patch("cordon", {"spec": {"unschedulable": True}})

    def uncordon(self) -> None:
        """Mark the node as schedulable."""
        self._patch("uncordon", {"spec": {"unschedulable": False}})

    def resize(self, size: Size) -> None:
        """Set the allocatable amount of each resource in `size`. The node must be simulated."""
        if not self.simulated:
            raise OptionError(f"the kubelet of {self.name} would revert a resize: use cluster.nodes(simulated=True)")
        self._patch("resize", {"status": {"allocatable": to_quantities(size)}}, "/status")

    def delete(self) -> None:
        """Delete the Node object and keep its pods. A real worker is restored when the test ends."""
        context = self._context
        context.recorder.record_event(NodeChanged(self.name, "delete"))
        self._deleted_manifest = context.api.get(self.path)
        context.api.delete(self.path)
        if not self.simulated:
            context.cleanup_stack.callback(self._recreate)
        context.monitor.wait(f"the core to remove {self.name}", lambda: not context.scheduler.fetch_node(self.name))

    def restore(self) -> None:
        """Create the deleted Node object again, which a kubelet does not do."""
        self._context.recorder.record_event(NodeChanged(self.name, "restore"))
        self._recreate()
        self._context.monitor.wait(f"the core to add {self.name} again", self._is_current_in_core)

    def _patch(self, operation: NodeOperation, patch: Json, subresource: str = "") -> None:
        event = NodeChanged(self.name, operation)
        self._context.recorder.record_event(event)
        self._context.recorder.track_write(self._context.api.patch(self.path + subresource, patch))
        # Pods and nodes reach the scheduler through separate watches, so the next pod could overtake this change.
        probe: Callable[[], bool] = self._is_current_in_core if operation == "resize" else self._is_current_in_shim
        self._context.monitor.wait(f"the scheduler to see that {event.describe()}", probe)

    def _get_api_node(self) -> objects.Node:
        return self._context.informers.nodes.items["", self.name]

    def _is_current_in_core(self) -> bool:
        core_node = self._context.scheduler.fetch_node(self.name)
        return core_node is not None and resources.are_equal(core_node.capacity, self._get_api_node().capacity())

    def _is_current_in_shim(self) -> bool:
        """Labels and taints are only in the shim's cache, which only the full dump shows."""
        if not self._is_current_in_core():
            return False
        cache = self._context.scheduler.fetch_dump().rm_diagnostics.cache
        if cache is None or self.name not in cache.nodes:
            return True
        cached_node = cache.nodes[self.name]
        api_node = self._get_api_node()
        return cached_node.labels == api_node.metadata.labels and cached_node.taints == api_node.spec.taints

    def _fetch_other_taints(self, key: str) -> list[Json]:
        taints = self._context.api.get(self.path)["spec"].get("taints", [])
        return [taint for taint in taints if taint["key"] != key]

    def _recreate(self) -> None:
        if self._deleted_manifest is None:
            raise OptionError(f"{self.name} cannot be restored, because delete() was not called")
        metadata = {key: self._deleted_manifest["metadata"].get(key) for key in ("name", "labels", "annotations")}
        register_node(self._context, self._deleted_manifest | {"metadata": metadata})


def register_node(context: Context, manifest: Json) -> None:
    """Create the Node object `manifest`, unless it exists, and make it ready for pods."""
    created = context.recorder.track_write(context.api.create(manifest, ignore=[409]))
    if not created:
        return
    # The API server taints new nodes, and the node controller can take seconds to remove that taint.
    taints = created["spec"].get("taints", [])
    other_taints = [taint for taint in taints if taint["key"] != NOT_READY_TAINT]
    if other_taints != taints:
        path = build_path("v1", "Node", name=manifest["metadata"]["name"])
        context.recorder.track_write(context.api.patch(path, {"spec": {"taints": other_taints}}))
