"""Strategies for keeping one test's pods, nodes and queues apart from everything else on the cluster."""

import hashlib

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.cluster.backend import SIMULATED_LABEL
from pytest_yunikorn.cluster.cleanup import TEST_LABEL

MAX_LABEL_VALUE_LENGTH = 63


class Isolation:
    """The strategy that isolates nothing. Subclasses override what they isolate.

    To replace a test's strategy, set `Context.isolation` before the test creates nodes, queues or pods.
    """

    def get_node_selector(self) -> dict[str, str]:
        """Return the labels that the test's nodes have and that its pods select."""
        return {}

    def get_node_taints(self) -> list[Json]:
        """Return the taints of the test's simulated nodes."""
        return []

    def get_tolerations(self) -> list[Json]:
        """Return the tolerations of the test's pods."""
        return []

    def get_parent_queue_properties(self) -> dict[str, str]:
        """Return the default properties of the common parent of the test's queues."""
        return {}

    def qualify_application_id(self, name: str) -> str:
        """Return the id of the application that the test calls `name`."""
        return name

    def constrain_pod_spec(self, spec: Json) -> None:
        """Add the node selector and the tolerations to `spec`, which is a pod spec or a task group."""
        spec["nodeSelector"] = (spec.get("nodeSelector") or {}) | self.get_node_selector()
        spec["tolerations"] = [*self.get_tolerations(), *(spec.get("tolerations") or [])]


class PerTestIsolation(Isolation):
    """The default strategy: a node selector, a taint, a preemption fence and unique application ids."""

    def __init__(self, test_id: str) -> None:
        self._test_id = test_id

    def get_node_selector(self) -> dict[str, str]:
        """Return a selector that matches only this test's nodes."""
        return {TEST_LABEL: self._test_id}

    def get_node_taints(self) -> list[Json]:
        """Return a taint that keeps real workloads off simulated nodes, where no container runs."""
        return [{"key": SIMULATED_LABEL, "effect": "NoSchedule"}]

    def get_tolerations(self) -> list[Json]:
        """Return the toleration of that taint."""
        return [{"key": SIMULATED_LABEL, "operator": "Exists"}]

    def get_parent_queue_properties(self) -> dict[str, str]:
        """Return a fence, so that this test's pods preempt no pod outside its queues."""
        return {"preemption.policy": "fence"}

    def qualify_application_id(self, name: str) -> str:
        """Append the test's id, because application ids are global and an application outlives its pods."""
        suffix = f"-{self._test_id}"
        if len(name) + len(suffix) > MAX_LABEL_VALUE_LENGTH:
            suffix = f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}{suffix}"
        return name[: MAX_LABEL_VALUE_LENGTH - len(suffix)] + suffix
