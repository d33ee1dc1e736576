"""O6c: usage adds up from pods to applications to queues."""

from collections.abc import Iterator
from typing import Literal

from typing_extensions import override

from pytest_yunikorn.oracles.findings import Message, ObjectFinding, compare_field
from pytest_yunikorn.oracles.registry import O6C, Checked, CheckResult
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.record.resources import sum_resources
from pytest_yunikorn.state.cluster_state import ClusterState, group_by


class ApplicationNotInLeaf(ObjectFinding, frozen=True):
    """`app` is in a queue that is never scheduled."""

    app: Application
    problem: Literal["missing", "parent", "under-leaf"]

    @override
    def describe(self) -> Message:
        details = {"missing": "which does not exist", "parent": "a parent", "under-leaf": "below a leaf"}
        actual = f"{self.app.queue_name}, {details[self.problem]}"
        return Message(f"{self.ref} is in a queue that is never scheduled", "a leaf with only parents above it", actual)


@O6C.add_check("application_sums")
def check_application_sums(state: ClusterState) -> Iterator[CheckResult]:
    """Check each application's totals against its lists, and that one with asks is in a leaf queue."""
    yield Checked([app.ref for app in state.apps.values()], "applications")
    for app in state.apps.values():
        used = sum_resources(allocation.resource for allocation in app.allocations if not allocation.placeholder)
        pending = sum_resources(ask.resource for ask in app.requests)
        for field, expected, actual, source in (
            ("usedResource", used, app.used_resource, "its real pods"),
            ("pendingResource", pending, app.pending_resource, "its asks"),
        ):
            yield from compare_field(app.ref, field, expected=expected, actual=actual, source=source)
        if app.queue_name not in state.queues:
            yield ApplicationNotInLeaf(app.ref, app, "missing")
        elif app.requests and not state.queues[app.queue_name].is_leaf:
            yield ApplicationNotInLeaf(app.ref, app, "parent")
        elif app.requests and state.find_leaf_ancestor(app.queue_name):
            yield ApplicationNotInLeaf(app.ref, app, "under-leaf")


@O6C.add_check("queue_sums")
def check_queue_sums(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each queue's totals are those of its applications and its children."""
    apps_by_queue = group_by(state.apps.values(), lambda app: app.queue_name)
    yield Checked([queue.ref for queue in state.queues.values()], "queues")
    for path, queue in state.queues.items():
        apps = apps_by_queue[path]
        allocations = [allocation for app in apps for allocation in app.allocations]
        allocated = [app.used_resource for app in apps]
        allocated += [allocation.resource for allocation in allocations if allocation.placeholder]
        pending = [app.pending_resource for app in apps]
        preempting = [allocation.resource for allocation in allocations if allocation.preempted]
        for child in queue.children:
            allocated.append(child.allocated_resource)
            pending.append(child.pending_resource)
            preempting.append(child.preempting_resource)
        source = "its children's sum" if queue.children else "its applications' sum, placeholders included"
        for field, parts, actual in (
            ("allocatedResource", allocated, queue.allocated_resource),
            ("pendingResource", pending, queue.pending_resource),
            ("preemptingResource", preempting, queue.preempting_resource),
        ):
            yield from compare_field(queue.ref, field, expected=sum_resources(parts), actual=actual, source=source)
