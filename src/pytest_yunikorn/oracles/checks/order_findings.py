"""The findings and the exemption reasons of ORDER."""

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Reason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.policy.order import ApplicationRank, Criterion, QueueRank
from pytest_yunikorn.record.resources import Resources, format_resources

THAT_ALLOCATION = "that allocation"


class OrderReason(Reason):
    """Why the order of one allocation is not checked."""

    ORDER_RESERVED = ("the ask had reserved a node, as a preemptor does, and those go first", THAT_ALLOCATION)
    ORDER_REQUIRED_NODE = ("a DaemonSet's pod takes no part in the order", THAT_ALLOCATION)
    ORDER_STATE_UNKNOWN = ("gangs, resizes, faults or earlier pods hide a candidate's state", THAT_ALLOCATION)
    ORDER_CONCURRENT_CHANGE = ("a candidate or its capacity may have changed during the cycle", THAT_ALLOCATION)
    ORDER_SETTINGS_UNKNOWN = ("a reload may have changed or removed a sort setting", THAT_ALLOCATION)
    ORDER_LIMIT = ("a limit or a backoff may have blocked the preceding candidate", THAT_ALLOCATION)
    ORDER_PREDICATES = ("a predicate may have refused the preceding candidate", THAT_ALLOCATION)
    ORDER_FOREIGN_POD = ("a node last changed by a foreign pod that the test did not submit", THAT_ALLOCATION)
    ORDER_EVENTS_LOST = ("core events before the allocation may be lost", "the next restart")
    ORDER_COMPARISON_LIMIT = ("earlier allocations used up the comparisons of one pass", "the run ends")


class CandidateSkipped(ObjectFinding, frozen=True):
    """The pod `ref` was allocated on `node` while the pod `skipped_ref`, which precedes it, was eligible there."""

    skipped_ref: str
    node: str
    criterion: Criterion
    # The Unix time of the allocation.
    at: float

    def build_message(self, subject: str, expected: str, actual: str) -> Message:
        """Return the message for a skipped `subject`, with the values of the two candidates."""
        summary = f"{self.ref} was allocated on {self.node} before {self.skipped_ref}, {subject} {self.criterion}"
        return Message(summary, f"first {expected}", f"first {actual}")


class RequestSkipped(CandidateSkipped, frozen=True):
    """Both pods are in one application."""

    priority: int
    skipped_priority: int

    @override
    def describe(self) -> Message:
        expected = f"the request of priority {self.skipped_priority}"
        return self.build_message("which has", expected, f"the request of priority {self.priority}")


class ApplicationSkipped(CandidateSkipped, frozen=True):
    """The pods are in two applications of one leaf queue."""

    app_id: str
    rank: ApplicationRank
    skipped_app_id: str
    skipped_rank: ApplicationRank

    @override
    def describe(self) -> Message:
        expected = _format_application(self.skipped_app_id, self.skipped_rank)
        return self.build_message("whose application has", expected, _format_application(self.app_id, self.rank))


class QueueSkipped(CandidateSkipped, frozen=True):
    """The pods are under the sibling queues `queue` and `skipped_queue`."""

    queue: str
    rank: QueueRank
    skipped_queue: str
    skipped_rank: QueueRank
    # The own maximum of each of the sorted siblings, or None where it is unknown.
    sibling_maxima: list[Resources | None]

    @override
    def describe(self) -> Message:
        expected = _format_queue(self.skipped_queue, self.skipped_rank)
        return self.build_message("whose queue has", expected, _format_queue(self.queue, self.rank))


class NodeSkipped(ObjectFinding, frozen=True):
    """The pod `ref` was allocated on `node` while it fitted `skipped_node`, which precedes that."""

    node: str
    utilization: float
    skipped_node: str
    skipped_utilization: float
    criterion: Criterion
    # Whether the last change in the allocations of either node was that of a foreign pod.
    follows_foreign_pod: bool

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was allocated on {self.node}, although {self.skipped_node} has {self.criterion}"
        expected = f"{self.skipped_node}, {self.skipped_utilization:.1%} utilized"
        return Message(summary, expected, f"{self.node}, {self.utilization:.1%} utilized")


def _format_application(app_id: str, rank: ApplicationRank) -> str:
    submission = f"submitted at {rank.earliest_submission_time:.0f}"
    return f"{app_id} (priority {rank.priority}, {submission}, using {format_resources(rank.usage)})"


def _format_queue(path: str, rank: QueueRank) -> str:
    return f"{path} (priority {rank.priority}, share {rank.share:.3g}, pending {format_resources(rank.pending)})"
