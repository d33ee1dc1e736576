"""SIZE and IDENTITY: each ask and allocation, against the pod that it represents."""

from collections.abc import Iterator
from itertools import chain

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding, PodFinding, compare_field
from pytest_yunikorn.oracles.registry import IDENTITY, SIZE, Checked, CheckResult
from pytest_yunikorn.record.objects import PLACEHOLDER, Pod
from pytest_yunikorn.record.resources import Resources, are_equal, format_resources, subtract_resources
from pytest_yunikorn.state.cluster_state import ClusterState


class RequestMismatch(PodFinding, frozen=True):
    """An ask or allocation has another size than its pod's effective request."""

    expected: Resources
    actual: Resources

    @property
    @override
    def gap(self) -> str:
        return format_resources(subtract_resources(self.actual, self.expected))

    @override
    def describe(self) -> Message:
        summary = f"the core's size of {self.pod.ref} differs from its effective request"
        return Message(summary, format_resources(self.expected), format_resources(self.actual))


class MultipleOriginators(ObjectFinding, frozen=True):
    """An application marks all of `pod_refs` as its originator."""

    pod_refs: list[str]

    @override
    def describe(self) -> Message:
        return Message(f"{self.ref} has several originators", "at most one", ", ".join(self.pod_refs))


@SIZE.add_check("booked_size")
def check_allocation_sizes(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each ask and allocation, foreign ones included, has its pod's effective request."""
    foreign = [allocation for node in state.core_nodes.values() for allocation in node.foreign_allocations]
    allocations = [*state.allocations.values(), *state.asks.values(), *foreign]
    yield Checked([allocation.uid for allocation in allocations], "asks or allocations")
    for allocation in allocations:
        size = state.pod_sizes.get(allocation.uid)
        if size and not are_equal(size, allocation.resource):
            yield RequestMismatch(state.get_pod_views(allocation.uid), size, allocation.resource)


def _may_ignore_placeholder_flag(state: ClusterState, pod: Pod) -> bool:
    """Builds after 1.9 accept the flag only with gang scheduling enabled, and on a pod like those that they create."""
    if state.is_older_than("1.10.0"):
        return False
    metadata = pod.metadata
    is_generated = PLACEHOLDER in metadata.annotations and pod.name.startswith("tg-") and metadata.owner_references
    return state.may_ignore_gangs or not is_generated


@IDENTITY.add_check("booked_as_declared")
def check_allocation_metadata(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each ask and allocation has its pod's application, priority, placeholder flag and task group."""
    yield Checked([app.ref for app in state.apps.values()], "applications")
    for app in state.apps.values():
        for allocation in chain(app.allocations, app.requests):
            pod = state.pods.get(allocation.uid)
            if pod is None:
                continue
            task_group, is_placeholder = pod.task_group, pod.placeholder
            if task_group and not allocation.task_group_name and state.may_ignore_gangs:
                task_group = ""
                yield Exemption(pod.ref, ExemptionReason.GANG_METADATA_IGNORED)
            if is_placeholder and not allocation.placeholder and _may_ignore_placeholder_flag(state, pod):
                is_placeholder = False
                yield Exemption(pod.ref, ExemptionReason.GANG_METADATA_IGNORED)
            for field, expected, actual in (
                ("the application", state.get_app_id(pod), app.id),
                ("applicationId", app.id, allocation.application_id),
                ("priority", str(pod.spec.priority), allocation.priority or "0"),
                ("placeholder", is_placeholder, allocation.placeholder),
                ("taskGroupName", task_group, allocation.task_group_name),
            ):
                if expected != actual:  # Avoids building a reference for each of many equal fields.
                    yield from compare_field(pod.ref, field, expected=expected, actual=actual, source="the pod's")


@IDENTITY.add_check("one_originator")
def check_single_originator(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no application has more than one originator."""
    yield Checked([app.ref for app in state.apps.values()], "applications")
    for app in state.apps.values():
        uids = {allocation.uid for allocation in chain(app.allocations, app.requests) if allocation.originator}
        if len(uids) > 1:
            yield MultipleOriginators(app.ref, sorted(state.get_pod_ref(uid) for uid in uids))
