"""G1 and G3: the order in which a hard gang is bound, and what a task group's placeholders may hold."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import G1, G3, Checked, CheckResult
from pytest_yunikorn.record.dump import ENDED_STATES, Allocation, PlaceholderData
from pytest_yunikorn.record.objects import TASK_GROUPS
from pytest_yunikorn.record.resources import (
    Resources,
    add_resources,
    fits_in,
    format_resources,
    parse_quantities,
    subtract_resources,
    sum_resources,
)
from pytest_yunikorn.record.task_groups import TaskGroup
from pytest_yunikorn.state.cluster_state import ClusterState, group_by


class MemberBoundEarly(ObjectFinding, frozen=True):
    """A real pod of a hard gang was bound before all of its placeholders. The counts are by task group."""

    app_id: str
    required_counts: dict[str, int]
    bound_counts: dict[str, int]

    @override
    def describe(self) -> Message:
        return Message(
            f"{self.ref} was bound before its hard gang had all its placeholders",
            ", ".join(f"{count} of {name}" for name, count in self.required_counts.items()),
            ", ".join(f"{count} of {name}" for name, count in self.bound_counts.items()),
        )


class TaskGroupOverallocated(ObjectFinding, frozen=True):
    """An application holds more for `task_group` than its declaration requests."""

    task_group: str
    requested: Resources
    allocated: Resources

    @property
    @override
    def compared_field(self) -> str:
        return self.task_group

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} holds more for task group {self.task_group} than it requested"
        return Message(summary, f"at most {format_resources(self.requested)}", format_resources(self.allocated))


class PlaceholderCountMismatch(ObjectFinding, frozen=True):
    """An application has replaced, or still has, more placeholders than `data` counts."""

    data: PlaceholderData
    remaining_count: int

    @property
    @override
    def compared_field(self) -> str:
        return self.data.task_group_name

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} has more placeholders of {self.data.task_group_name} than it counted"
        actual = f"{self.data.replaced} replaced and {self.remaining_count} remaining"
        return Message(summary, f"at most {self.data.count}", actual)


class PlaceholderPriorityMismatch(ObjectFinding, frozen=True):
    """A placeholder of the application `app_id` has another priority class than its originator."""

    app_id: str
    expected_class: str
    actual_class: str

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} does not have the priority class of its originator"
        return Message(summary, self.expected_class, self.actual_class or "no class")


def _find_gang_end_times(state: ClusterState) -> dict[str, float]:
    """Return when each application stopped being a gang, after which its id may belong to an ordinary one."""
    end_times: dict[str, float] = {}
    # After a restart, the shim knows a gang only from the pod that declared it.
    for app_id in state.gangs:
        last_change = state.replay.last_changes[state.replay.originators[app_id].uid]
        later_restarts = [at for at in state.replay.restart_times if last_change.deleted and last_change.at < at]
        if later_restarts:
            end_times[app_id] = later_restarts[0]
    for snapshot in *state.history.before_restarts, state.final:
        for app in snapshot.dump.applications:
            if app.state in ENDED_STATES and app.state_log:
                end_times[app.id] = app.state_log[-1].time / 1e9
    return end_times


@G1.add_check("members_wait_for_every_placeholder")
def check_hard_gang_bind_order(state: ClusterState) -> Iterator[CheckResult]:
    """Check that no real pod of a hard gang is bound before all of its placeholders are."""
    replay = state.replay
    hard_gangs = {app_id: gang for app_id, gang in state.gangs.items() if gang.hard}
    yield Checked([f"app/{app_id}" for app_id in hard_gangs], "hard gangs")
    if not hard_gangs:
        return
    end_times = _find_gang_end_times(state)
    placed_counts = Counter[tuple[str, str]]()
    for change in replay.last_changes.values():
        pod = change.pod
        # The core may have allocated a placeholder that the test deleted before its bind.
        if pod.placeholder and not pod.node and pod.ref in replay.refs_deleted_by_test:
            placed_counts[pod.app_id, pod.task_group] += 1
    for bind in replay.binds:
        pod, app_id = bind.pod, state.get_app_id(bind.pod)
        if app_id not in hard_gangs:
            continue
        if replay.originators[app_id].node or bind.at > end_times.get(app_id, math.inf):
            yield Exemption(pod.ref, ExemptionReason.GANG_NOT_ENFORCEABLE, bind.at)
        elif pod.placeholder:
            placed_counts[app_id, pod.task_group] += 1
        else:
            required = {group.name: group.min_member for group in hard_gangs[app_id].groups}
            bound = {name: placed_counts[app_id, name] for name in required}
            if any(bound[name] < count for name, count in required.items()):
                yield MemberBoundEarly(pod.ref, app_id, required, bound, grace_period=0)


def _get_allowed_placeholder_size(state: ClusterState, allocation: Allocation, group: TaskGroup) -> Resources:
    """The API server may add to minResource: LimitRange defaults for other types, sidecars and overhead."""
    declared = parse_quantities(group.min_resource) | {"pods": 1}
    pod = state.pods.get(allocation.uid)
    if pod is None:  # G2 reports an allocation that outlives its placeholder.
        return allocation.resource
    own_container = next((container for container in pod.spec.containers if container.name == "pause"), None)
    requests = parse_quantities(own_container.resources.requests) if own_container and own_container.resources else {}
    set_by_shim = {name: amount for name, amount in requests.items() if name in declared} | {"pods": 1}
    return add_resources(declared, subtract_resources(state.pod_sizes[pod.uid], set_by_shim))


@G3.add_check("booked_within_the_ask")
def check_task_group_allocations(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a task group has at most minMember placeholders or replacements, none above minResource."""
    yield Checked([f"app/{app_id}" for app_id in state.gangs], "gangs")
    for pod in state.pods.values():
        if TASK_GROUPS in pod.metadata.annotations and pod.find_task_groups_error():
            yield Exemption(pod.ref, ExemptionReason.INVALID_TASK_GROUPS)
    for app_id, gang in state.gangs.items():
        if (app := state.apps.get(app_id)) is None:
            continue
        gang_allocations = (each for each in app.allocations if each.placeholder or each.placeholder_used)
        allocations_by_group = group_by(gang_allocations, lambda allocation: allocation.task_group_name)
        for group in gang.groups:
            allowed_sizes, actual_sizes = [], []
            for allocation in allocations_by_group[group.name]:
                if allocation.placeholder:
                    allowed_sizes.append(_get_allowed_placeholder_size(state, allocation, group))
                    actual_sizes.append(allocation.resource)
                else:  # A member may be resized once it runs, so only its count is checked.
                    allowed_sizes.append(parse_quantities(group.min_resource) | {"pods": 1})
                    actual_sizes.append({"pods": 1})
            requested, allocated = sum_resources(allowed_sizes[: group.min_member]), sum_resources(actual_sizes)
            if not fits_in(allocated, requested):
                yield TaskGroupOverallocated(app.ref, group.name, requested, allocated)


@G3.add_check("placeholder_counts")
def check_placeholder_counts(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each task group's count covers its replaced and its remaining placeholders."""
    gang_apps = [app for app in state.apps.values() if app.placeholder_data]
    yield Checked([app.ref for app in gang_apps], "gangs")
    for app in gang_apps:
        remaining = Counter(each.task_group_name for each in chain(app.allocations, app.requests) if each.placeholder)
        for data in app.placeholder_data:
            if data.replaced + remaining[data.task_group_name] > data.count:
                yield PlaceholderCountMismatch(app.ref, data, remaining[data.task_group_name])


@G3.add_check("placeholder_priorities")
def check_placeholder_priorities(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each placeholder has the priority class of the originator that owns it."""
    checked_uids = []
    for pod in state.pods.values():
        owners = pod.metadata.owner_references
        originator = state.pods.get(owners[0].uid) if pod.placeholder and owners else None
        # A restart can make a placeholder the owner, and the gang then has no originator.
        if originator is None or originator.placeholder:
            continue
        checked_uids.append(pod.uid)
        expected, actual = originator.spec.priority_class_name, pod.spec.priority_class_name
        # If the originator has no class, a default class that was created later may apply to the placeholder.
        if expected and actual != expected:
            # Without a history, a mutating webhook of the user's cannot be excluded.
            is_advisory = state.record.history is None
            yield PlaceholderPriorityMismatch(pod.ref, state.get_app_id(pod), expected, actual, advisory=is_advisory)
    yield Checked(checked_uids, "placeholders")
