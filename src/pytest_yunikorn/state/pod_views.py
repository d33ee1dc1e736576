"""What the Kubernetes API, the core and the shim each report about one pod."""

import msgspec

from pytest_yunikorn.record.dump import Allocation, Assignment
from pytest_yunikorn.record.objects import Pod


class PodViews(msgspec.Struct, frozen=True, kw_only=True):
    """The three views of the pod `uid`."""

    uid: str
    ref: str
    # False if the record has no API objects.
    has_api_view: bool
    # None if the pod is deleted or has ended.
    api_pod: Pod | None
    ask: Allocation | None
    # The allocation in a live application.
    allocation: Allocation | None
    # The node whose allocation list has the pod, or "".
    listing_node: str
    # None if the record has no shim cache.
    assignment: Assignment | None

    @property
    def bound_node(self) -> str:
        """The pod's node in the API, or ""."""
        return self.api_pod.node if self.api_pod else ""

    @property
    def assigned_node(self) -> str:
        """The pod's node in the shim's cache, or ""."""
        return self.assignment.assigned_node if self.assignment else ""

    @property
    def is_deleted(self) -> bool:
        """Whether the API is known to have no live pod with this UID."""
        return self.has_api_view and self.api_pod is None

    @property
    def is_known_to_core(self) -> bool:
        """Whether the core has an ask, an allocation or a node entry for the pod."""
        return bool(self.ask or self.allocation or self.listing_node)

    def describe(self) -> dict[str, str]:
        """Render each view that the record has, by the name of its source."""
        views = {}
        if self.has_api_view:
            views["API"] = self._describe_api_view()
        views["core"] = self._describe_core_view()
        if self.assignment:
            views["shim"] = _describe_assignment(self.assignment)
        return views

    def _describe_api_view(self) -> str:
        if self.api_pod is None:
            return "gone or ended"
        phase = "Terminating" if self.api_pod.terminating else self.api_pod.status.phase
        return f"{phase} on {self.bound_node}" if self.bound_node else f"{phase}, not bound"

    def _describe_core_view(self) -> str:
        if self.allocation:
            text = f"{'preempted' if self.allocation.preempted else 'allocated'} on {self.allocation.node_id}"
            if self.listing_node != self.allocation.node_id:
                text += f" but listed by {self.listing_node or 'no node'}"
            return text
        if self.listing_node:
            return f"listed by {self.listing_node}, in no application"
        return "has an ask" if self.ask else "unknown"


def _describe_assignment(assignment: Assignment) -> str:
    if not assignment.assigned_node:
        return "not assigned"
    return f"{'assumed on' if assignment.assumed else 'assigned to'} {assignment.assigned_node}"
