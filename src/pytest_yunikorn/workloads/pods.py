"""The handles of pods."""

from collections.abc import Callable
from typing import Literal

from pytest_yunikorn.cluster.api import Json, build_path
from pytest_yunikorn.monitor.monitor import WAIT_TIMEOUT
from pytest_yunikorn.record import objects, resources
from pytest_yunikorn.record.dump import Allocation, Application
from pytest_yunikorn.record.events import PodBoundByTest, PodDeleted, PodPatched
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.pending_pods import explain_pending_pods
from pytest_yunikorn.workloads.sizes import Size, to_quantities
from pytest_yunikorn.workloads.specs import RESIZE_ANNOTATION
from pytest_yunikorn.workloads.validation import Count, Seconds, validate_public_methods

Phase = Literal["Pending", "Running", "Succeeded", "Failed", "Unknown", "Terminating", "Gone"]
"""A Kubernetes pod phase, or `Terminating` during deletion, or `Gone` after it."""


@validate_public_methods
class Pod:
    """A pod of the test. Each wait returns the pod, and raises `WaitTimeout` after `timeout` seconds."""

    name: str
    """The name of the Pod object."""
    namespace: str
    """Its namespace."""
    uid: str
    """Its UID, which is also the key of its allocation."""
    path: str
    """Its path in the Kubernetes API."""

    def __init__(self, context: Context, state: objects.Pod) -> None:
        self._context = context
        self._last_state = state
        self.name = state.name
        self.namespace = state.metadata.namespace
        self.uid = state.uid
        self.ref = state.ref
        self.path = build_path("v1", "Pod", self.namespace, self.name)

    def __repr__(self) -> str:
        if self.node:
            return f"<{self.name}: {self.phase} on {self.node}>"
        return f"<{self.name}: {self.phase}>"

    @property
    def state(self) -> objects.Pod:
        """The last observed Pod object, with `metadata`, `spec` and `status`."""
        return self._get_current_state() or self._last_state

    @property
    def phase(self) -> str:
        """The current `Phase`."""
        state = self._get_current_state()
        if state is None:
            return "Gone"
        if state.terminating:
            return "Terminating"
        return state.status.phase

    @property
    def node(self) -> str:
        """The name of the node that the pod is bound to, or `""`."""
        return self.state.node

    def application(self) -> Application | None:
        """Return the core's state of the pod's application, even if that has terminated."""
        if self.state.app_id:
            return self._context.scheduler.fetch_application(self.state.app_id)
        return self._fetch_active_application()

    def allocation(self) -> Allocation | None:
        """Return the core's allocation for the pod, if it has one."""
        application = self._fetch_active_application()
        return self._find_own_entry(application.allocations) if application else None

    def ask(self) -> Allocation | None:
        """Return the core's pending request for the pod, if it has one."""
        application = self._fetch_active_application()
        return self._find_own_entry(application.requests) if application else None

    def reasons(self, since: float = 0) -> list[str]:
        """Return the messages in the ask's allocation log that occurred after the Unix time `since`."""
        ask = self.ask()
        if ask is None:
            return []
        return [entry.message for entry in ask.allocation_log if entry.last_occurrence > since * 1e9]

    def explain(self) -> str:
        """Return the pod's status and, if it is unbound, the cause and what would let it run."""
        return "\n  ".join(_explain_pods([self])[0])

    def wait(self, what: str, probe: Callable[[], object], timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until `probe` returns a true value. On a timeout, the error shows `what` and `explain()`."""
        __tracebackhide__ = True
        self._context.monitor.wait(f"{self.name} {what}", probe, self.explain, timeout)
        return self

    def wait_bound(self, timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until the pod is bound to a node."""
        __tracebackhide__ = True
        return self.wait("to be bound", lambda: self.node, timeout)

    def wait_phase(self, phase: Phase, timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until the pod is in `phase`."""
        __tracebackhide__ = True
        return self.wait(f"to be {phase}", lambda: self.phase == phase, timeout)

    def wait_running(self, timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until the pod is Running."""
        __tracebackhide__ = True
        return self.wait_phase("Running", timeout)

    def wait_gone(self, timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until the Pod object no longer exists."""
        __tracebackhide__ = True
        return self.wait_phase("Gone", timeout)

    def wait_asking(self, timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until the core has an ask for the pod. Fail if the pod is bound."""
        __tracebackhide__ = True
        return self._wait_while_unbound("to reach the core", self.ask, timeout)

    def wait_pending(self, because: str, since: float = 0, timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until one of `reasons(since)` contains the text `because`. Fail if the pod is bound."""
        __tracebackhide__ = True

        def has_reason() -> bool:
            return any(because in reason for reason in self.reasons(since))

        return self._wait_while_unbound(f"to be refused with {because!r}", has_reason, timeout)

    def wait_unschedulable(self, timeout: Seconds = WAIT_TIMEOUT) -> "Pod":
        """Wait until the pod's PodScheduled condition has the reason Unschedulable. Fail if the pod is bound."""
        __tracebackhide__ = True

        def is_unschedulable() -> bool:
            return self.state.status.condition("PodScheduled").reason == "Unschedulable"

        return self._wait_while_unbound("to be marked Unschedulable", is_unschedulable, timeout)

    def patch(self, change: Json, subresource: str = "") -> None:
        """Apply the strategic merge patch `change` to the pod, or to a `subresource` such as `"status"`."""
        self._context.recorder.record_event(PodPatched(self.ref))
        path = f"{self.path}/{subresource}" if subresource else self.path
        self._context.recorder.track_write(self._context.api.patch(path, change, "strategic-merge"))

    def touch(self) -> None:
        """Change an annotation. The shim's informers never resync, so only an update makes it process a pod again."""
        self.patch({"metadata": {"annotations": {"pytest-yunikorn/touch": self._context.generate_name("touch-")}}})

    def resize(self, size: Size) -> None:
        """Change the requests of the pod's first container in place. The pod must be bound."""
        requests = to_quantities(size)
        capacity = self._context.informers.nodes.items["", self.node].capacity()
        is_feasible = resources.fits_in(resources.parse_quantities(requests), capacity)
        self.patch({"metadata": {"annotations": {RESIZE_ANNOTATION: "Feasible" if is_feasible else "Infeasible"}}})
        container = {"name": self.state.spec.containers[0].name, "resources": {"requests": requests}}
        self.patch({"spec": {"containers": [container]}}, "resize")

    def bind(self, node: Node | str) -> None:
        """Bind the pod to `node`, as another scheduler would."""
        binding = {"metadata": {"name": self.name}, "target": {"kind": "Node", "name": str(node)}}
        self._context.recorder.record_event(PodBoundByTest(self.ref, str(node)))
        self._context.api.call("POST", f"{self.path}/binding", binding)
        self.wait_bound()

    def delete(self, grace: Count | None = None) -> None:
        """Delete the pod, and return once it is Terminating or Gone. `grace` overrides its grace period."""
        self._context.recorder.record_event(PodDeleted(self.ref))
        self._context.api.delete(self.path, grace=grace)
        self.wait("to be deleted", lambda: self.phase in ("Terminating", "Gone"))

    def _get_current_state(self) -> objects.Pod | None:
        """Return None once the pod is deleted."""
        # The version is read first: otherwise the pod's creation could arrive between the two reads.
        informer_version = self._context.informers.pods.version
        state = self._context.informers.get_pod(self.namespace, self.name)
        if state and state.uid == self.uid:
            self._last_state = state
            return state
        if informer_version < int(self._last_state.metadata.resource_version):
            return self._last_state
        return None

    def _fetch_active_application(self) -> Application | None:
        scheduler = self._context.scheduler
        if self.state.app_id:
            return scheduler.fetch_active_application(self.state.app_id)
        # The id that the shim generates depends on its configuration.
        for application in scheduler.fetch_applications("active"):
            if self._find_own_entry(application.allocations + application.requests):
                return application
        return None

    def _find_own_entry(self, entries: list[Allocation]) -> Allocation | None:
        return next((entry for entry in entries if entry.uid == self.uid), None)

    def _wait_while_unbound(self, what: str, probe: Callable[[], object], timeout: float) -> "Pod":
        __tracebackhide__ = True
        self.wait(what, lambda: self.node or probe(), timeout)
        assert not self.node, f"expected {self.name} {what}, but it was bound to {self.node}"
        return self


@validate_public_methods
class Pods(list[Pod]):
    """A list of pods."""

    def in_phase(self, phase: Phase) -> "Pods":
        """Return the pods that are in `phase`."""
        return Pods(pod for pod in self if pod.phase == phase)

    def explain(self) -> list[str]:
        """Return `Pod.explain()` of each pod."""
        return [" | ".join(lines) for lines in _explain_pods(self)]

    def wait_phase(self, phase: Phase, timeout: Seconds = WAIT_TIMEOUT) -> "Pods":
        """Wait for each pod in turn to be in `phase`, with a `timeout` for each. Fail if the list is empty."""
        __tracebackhide__ = True
        assert self, "there are no pods to wait for"
        for pod in self:
            pod.wait_phase(phase, timeout)
        return self

    def wait_running(self, timeout: Seconds = WAIT_TIMEOUT) -> "Pods":
        """Wait for each pod in turn to be Running."""
        __tracebackhide__ = True
        return self.wait_phase("Running", timeout)


def _explain_pods(pods: list[Pod]) -> list[list[str]]:
    """Return the lines that explain each of `pods`. All of them share one state dump."""
    states = [pod.state for pod in pods]
    pending_pods = [state for pod, state in zip(pods, states, strict=True) if state.waiting and pod.phase != "Gone"]
    explanations = explain_pending_pods(pods[0]._context, pending_pods) if pending_pods else {}
    lines = []
    for pod, state in zip(pods, states, strict=True):
        if explanation := explanations.get(pod.uid):
            lines.append([f"{pod!r}; {explanation[0]}", *explanation[1:]])
        else:
            lines.append([f"{pod!r} {state.status.reason}".strip()])
    return lines


def find_pods(context: Context, predicate: Callable[[objects.Pod], object]) -> Pods:
    """Return the pods in the test's namespaces for which `predicate` is true."""
    return Pods(Pod(context, state) for state in context.list_pods() if predicate(state))
