"""RESTART: a restart changes neither applications, running gangs nor queues."""

import math
from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason, Reason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding, compare_field
from pytest_yunikorn.oracles.pending import find_gang_reason
from pytest_yunikorn.oracles.registry import RESTART, Checked, CheckResult
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.record.model import Reload
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import get_queue_ancestry


class RestartReason(Reason):
    """Why a field is not compared across a restart."""

    SUBMISSION_TIME_REDEFINED = ("an upgrade from 1.6 changes the definition of the submission time", "that restart")
    OLDEST_POD_NOT_RECOVERED = ("the shim does not recover the oldest pod, since its node is absent", "that restart")
    BUILD_CHANGED = ("builds differ in a queue's defaults and reported fields", "that restart")


class PlaceholderRecreated(ObjectFinding, frozen=True):
    """After a restart, a placeholder was created for the gang `app_id`, which already had a real pod bound."""

    app_id: str

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was created after a restart, for a gang that already ran"
        return Message(summary, "no new placeholder", "a new one")


class _PlacementInputs:
    """The rules, the ACLs and the leaf flag that lead to each configured queue, in each configuration of a run."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._inputs_by_reload = {id(reload): self._list_inputs(reload) for reload in state.history.reloads}
        self._draining_paths_by_epoch = [
            {path for path, queue in snapshot.dump.queue_tree().items() if queue.status == "Draining"}
            for snapshot in state.history.before_restarts
        ]

    def was_draining(self, path: str, epoch: int) -> bool:
        """Return whether the restart that ended `epoch` removed `path` or one of its ancestors."""
        return not self._draining_paths_by_epoch[epoch].isdisjoint(get_queue_ancestry(path))

    def have_changed(self, path: str, since: float) -> bool:
        """Return whether a reload after `since` changed the inputs of `path`. Any reload may move a dynamic queue."""
        reloads = self._state.replay.find_reloads(since, self._state.final.at)
        versions = [self._inputs_by_reload[id(reload)].get(path, reload.config.checksum) for reload in reloads]
        return any(version != versions[0] for version in versions)

    @staticmethod
    def _list_inputs(reload: Reload) -> dict[str, object]:
        partition = reload.config.partition
        queues = partition.get_queues_by_path()
        leaf_paths = {queue.path for queue in reload.root.walk() if queue.is_leaf}
        inputs: dict[str, object] = {}
        for path in queues:
            acls = [(queues[each].submit_acl, queues[each].admin_acl) for each in get_queue_ancestry(path)]
            inputs[path] = (partition.placement_rules, acls, path in leaf_paths)
        return inputs


def _find_orphan_creation_times(state: ClusterState) -> dict[str, float]:
    """Return, by application id, the creation time of its oldest pod that was bound to an absent node at a restart."""
    creation_times: dict[str, float] = {}
    for recovery_time in state.replay.recovery_times:
        is_present = {each.node.name: not each.deleted for each in state.history.nodes if each.at < recovery_time}
        for pod in state.replay.list_bound_pods(recovery_time):
            if not is_present.get(pod.node):
                app_id = state.get_app_id(pod)
                creation_times[app_id] = min(pod.created, creation_times.get(app_id, math.inf))
    return creation_times


def _compare_application(
    state: ClusterState,
    inputs: _PlacementInputs,
    before: Application,
    after: Application,
    epoch: int,
    orphan_creation_time: float,
) -> Iterator[CheckResult]:
    """`before` is the application at the end of `epoch`."""
    restart_time = state.history.before_restarts[epoch].at
    replay = state.replay
    originator = next((each for each in (*before.allocations, *before.requests) if each.originator), None)
    exemption = Exemption(after.ref, ExemptionReason.PLACEMENT_MAY_CHANGE, restart_time)
    # All of these fields derive from the first pod, so they survive only while that pod does.
    if originator is None or originator.uid not in state.pods:
        yield exemption
        return
    fields: list[tuple[str, object, object]] = []
    # It is the application's arrival in the core before 1.7, and the creation time of its oldest pod from then on.
    if state.is_older_than("1.7.0", epoch) and not state.is_older_than("1.7.0"):
        yield Exemption(after.ref, RestartReason.SUBMISSION_TIME_REDEFINED, restart_time)
    elif orphan_creation_time <= state.pods[originator.uid].created:
        yield Exemption(after.ref, RestartReason.OLDEST_POD_NOT_RECOVERED, restart_time)
    elif not state.get_pod_views(originator.uid).is_known_to_core and (
        gang_reason := find_gang_reason(state, after.id, is_placeholder=False)
    ):
        yield Exemption(after.ref, gang_reason)
    else:
        fields.append(("submissionTime", before.submission_time, after.submission_time))
    has_one_user = after.id not in replay.apps_with_mixed_users
    if has_one_user:
        fields.append(("user", before.user, after.user))
    first_change = replay.first_changes.get(originator.uid)
    has_same_inputs = not inputs.have_changed(before.queue_name, first_change.at if first_change else 0)
    if inputs.was_draining(before.queue_name, epoch) or inputs.was_draining(after.queue_name, epoch):
        has_same_inputs = False
    if has_one_user and has_same_inputs and after.id not in replay.apps_with_mixed_queues:
        fields.append(("queueName", before.queue_name, after.queue_name))
    else:
        yield exemption
    for field, expected, actual in fields:
        yield from compare_field(after.ref, field, expected=expected, actual=actual, source="before the restart")


@RESTART.add_check("applications_survive")
def check_applications_survive_restart(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each application keeps its submission time, user and queue."""
    snapshots = state.history.before_restarts
    yield Checked([app.ref for snapshot in snapshots for app in snapshot.dump.live_apps()], "restarted applications")
    if not snapshots:
        return
    inputs = _PlacementInputs(state)
    orphan_creation_times = _find_orphan_creation_times(state)
    for epoch, snapshot in enumerate(snapshots):
        for before in snapshot.dump.live_apps():
            if after := state.apps.get(before.id):
                orphan_creation_time = orphan_creation_times.get(before.id, math.inf)
                yield from _compare_application(state, inputs, before, after, epoch, orphan_creation_time)


@RESTART.add_check("started_gangs_stay_started")
def check_running_gangs_get_no_placeholders(state: ClusterState) -> Iterator[CheckResult]:
    """Check that after a restart no placeholder is created for a gang that has a real pod bound."""
    restart_times = state.replay.restart_times
    yield Checked([f"app/{app_id}" for app_id in state.gangs] if restart_times else [], "restarted gangs")
    app_ids_by_ref = {}
    for restart_time in restart_times:
        running_app_ids = {pod.app_id for pod in state.replay.list_bound_pods(restart_time) if not pod.placeholder}
        for change in state.replay.first_changes.values():
            if change.at > restart_time and change.pod.placeholder and change.pod.app_id in running_app_ids:
                app_ids_by_ref[change.pod.ref] = change.pod.app_id
    for ref, app_id in app_ids_by_ref.items():
        yield PlaceholderRecreated(ref, app_id, grace_period=0)


@RESTART.add_check("reloaded_queues_are_as_fresh_ones")
def check_reloads_match_fresh_start(state: ClusterState) -> Iterator[CheckResult]:
    """Check that reloads before a restart gave the same leaf queues as loading their result at start-up does."""
    checked_refs = []
    for snapshot in state.history.before_restarts:
        if snapshot.dump.config.checksum != state.dump.config.checksum:
            continue
        for path, before in snapshot.dump.queue_tree().items():
            after = state.queues.get(path)
            if after is None or not (before.is_leaf and before.is_managed and before.status == "Active"):
                continue
            if snapshot.subject and snapshot.subject.source != state.record.subject.source:
                yield Exemption(after.ref, RestartReason.BUILD_CHANGED, snapshot.at)
                continue
            checked_refs.append(after.ref)
            for field, expected, actual in (
                ("isLeaf", before.is_leaf, after.is_leaf),
                ("sortingPolicy", before.sorting_policy, after.sorting_policy),
                ("preemptionDelay", before.preemption_delay, after.preemption_delay),
                ("quotaPreemptionDelay", before.quota_preemption_delay, after.quota_preemption_delay),
                ("priorityOffset", before.priority_offset, after.priority_offset),
            ):
                yield from compare_field(
                    after.ref, field, expected=expected, actual=actual, source="before the restart"
                )
    yield Checked(checked_refs, "restarted queues")
