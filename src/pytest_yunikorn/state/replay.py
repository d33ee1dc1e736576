"""The one replay of a history. It applies each pod change in order, and keeps the usage at each bind and eviction."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pytest_yunikorn.record.events import PodDeleted, SchedulerRestarted
from pytest_yunikorn.record.model import History, PodChange, Reload, Snapshot
from pytest_yunikorn.record.objects import QUEUE, USER_INFO, Pod
from pytest_yunikorn.record.resources import Resources, get_minimum
from pytest_yunikorn.record.scheduler_text import SchedulerLog
from pytest_yunikorn.state.evictions import Eviction, find_evictions
from pytest_yunikorn.state.usage import UsageLedger, get_queue_ancestry


@dataclass(frozen=True)
class Bind:
    """A bind, with the usage just after it. The usage counts only pods that were bound during the run."""

    at: float
    pod: Pod
    node_usage: Resources
    queue_usage: dict[str, Resources]
    # Empty if the user that the core charges is unknown.
    user: str
    user_usage: dict[str, Resources]


class HistoryReplay:
    """Facts that follow from the order of a run's pod changes."""

    def __init__(
        self,
        history: History,
        pod_changes: list[PodChange],
        final: Snapshot,
        get_app_id: Callable[[Pod], str],
        log: SchedulerLog,
    ) -> None:
        self.binds: list[Bind] = []
        # By application id, its first pod as first observed.
        self.originators: dict[str, Pod] = {}
        # By UID, the first and the last change of each pod, foreign ones included.
        self.first_changes: dict[str, PodChange] = {}
        self.last_changes: dict[str, PodChange] = {}
        self.bind_times: dict[str, float] = {}
        # Each change of what a pod adds to the usage in `binds`: the time, the pod and the new charge.
        self.charge_changes: list[tuple[float, Pod, Resources]] = []
        self.restart_times = [event.at for event in history.find_events(SchedulerRestarted)]
        # When the last scheduler process started, and each earlier one that followed a restart.
        self.recovery_times = [snapshot.dump.started for snapshot in (*history.before_restarts[1:], final)]
        # The core drops the allocations of a deleted node at a time that the pod history does not show.
        self.deleted_nodes = {change.node.name for change in history.nodes if change.deleted}
        self.refs_deleted_by_test = {event.pod for event in history.find_events(PodDeleted)}
        self.preemption_times = history.find_preemption_times()
        self._reloads = history.reloads
        self._pod_changes = pod_changes
        self._get_app_id = get_app_id
        # After a restart, any pod may become the one whose user and queue the application gets.
        self.apps_with_mixed_users = self._find_apps_with_mixed_annotation(USER_INFO)
        self.apps_with_mixed_queues = self._find_apps_with_mixed_annotation(QUEUE)
        self._queue_and_user_by_app = self._find_stable_placements([*history.before_restarts, final])
        self._live_pods: dict[str, Pod] = {}
        self._ledger = UsageLedger()
        for change in pod_changes:
            self._apply_change(change)
        # The core may select a pod that the test has deleted, and the API does not show when it did.
        victim_uids = {
            uid
            for uid in self.preemption_times.keys() & self.last_changes.keys()
            if self.last_changes[uid].pod.ref not in self.refs_deleted_by_test
        }
        self.evictions: list[Eviction] = []
        # Their deletion had another cause, such as a gang's timeout, and does not show when they were selected.
        self.victims_deleted_earlier: list[Eviction] = []
        for eviction in find_evictions(pod_changes, victim_uids, self.deleted_nodes, self.get_queue):
            if eviction.at < log.victim_selection_times.get(eviction.pod.uid, 0):
                self.victims_deleted_earlier.append(eviction)
            else:
                self.evictions.append(eviction)

    def get_queue(self, pod: Pod) -> str:
        """Return the path of the pod's queue, or "" if it is unknown or may have changed during the run."""
        return self._queue_and_user_by_app.get(self._get_app_id(pod), ("", ""))[0]

    def find_reloads(self, start_time: float, end_time: float) -> list[Reload]:
        """Return each configuration that may have been active between the two times."""
        replacement_times = [reload.active_at for reload in self._reloads[1:]] + [math.inf]
        return [
            reload
            for reload, replaced_at in zip(self._reloads, replacement_times, strict=False)
            if reload.at <= end_time and replaced_at >= start_time
        ]

    def list_changes(self, start_time: float, end_time: float) -> list[PodChange]:
        """Return the pod changes after `start_time`, up to and including `end_time`."""
        start_index = bisect_right(self._pod_changes, start_time, key=lambda change: change.at)
        end_index = bisect_right(self._pod_changes, end_time, key=lambda change: change.at)
        return self._pod_changes[start_index:end_index]

    def find_next_bind(self, eviction: Eviction) -> Bind | None:
        """Return the first bind after `eviction` of a pod that was pending then, which is the probable preemptor."""
        start_index = bisect_left(self.binds, eviction.at, key=lambda bind: bind.at)
        for index in range(start_index, len(self.binds)):
            if eviction.was_pending(self.binds[index].pod.uid):
                return self.binds[index]
        return None

    def list_bound_pods(self, at: float) -> list[Pod]:
        """Return YuniKorn's pods that had a node and had not ended at the time `at`."""
        changes = {change.pod.uid: change for change in self.list_changes(-math.inf, at)}.values()
        return [change.pod for change in changes if change.pod.node and not change.pod.foreign and not change.has_ended]

    def sum_queue_usage(self, pods: Iterable[Pod]) -> dict[str, Resources]:
        """Return the total size of `pods`, by the path of each queue above them."""
        ledger = UsageLedger()
        for pod in pods:
            ledger.set_charge(pod.uid, pod.size(), queue=self.get_queue(pod))
        return ledger.by_queue

    def iterate_queue_usage(self) -> Iterator[tuple[float, str, Resources]]:
        """Yield the time, a queue's path and the size of all its bound pods, whenever that size changes."""
        ledger = UsageLedger()
        for change in self._pod_changes:
            pod, queue = change.pod, self.get_queue(change.pod)
            size = pod.size() if pod.node and not change.has_ended else {}
            if queue and not pod.foreign and size != (ledger.get_charge(pod.uid) or {}):
                ledger.set_charge(pod.uid, size, queue=queue)
                for path in get_queue_ancestry(queue):
                    yield change.at, path, ledger.by_queue[path]

    def _find_apps_with_mixed_annotation(self, key: str) -> set[str]:
        if not self.restart_times:
            return set()
        values: defaultdict[str, set[str | None]] = defaultdict(set)
        for change in self._pod_changes:
            if not change.pod.foreign and not change.pod.placeholder:
                values[self._get_app_id(change.pod)].add(change.pod.metadata.annotations.get(key))
        return {app_id for app_id, app_values in values.items() if len(app_values) > 1}

    def _find_stable_placements(self, snapshots: list[Snapshot]) -> dict[str, tuple[str, str]]:
        placements: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        for snapshot in snapshots:
            for app in snapshot.dump.applications:
                placements[app.id].add((app.queue_name, app.user))
        unstable = self.apps_with_mixed_users | self.apps_with_mixed_queues
        return {app_id: seen.pop() for app_id, seen in placements.items() if len(seen) == 1 and app_id not in unstable}

    def _apply_change(self, change: PodChange) -> None:
        pod = change.pod
        self.first_changes.setdefault(pod.uid, change)
        self.last_changes[pod.uid] = change
        if pod.foreign:
            return
        if not pod.placeholder and not pod.spec.scheduling_gates:
            self.originators.setdefault(self._get_app_id(pod), pod)
        previous = self._live_pods.get(pod.uid)
        if change.has_ended:
            self._live_pods.pop(pod.uid, None)
        else:
            self._live_pods[pod.uid] = pod
        is_bind = previous is not None and not previous.node and bool(pod.node) and not change.has_ended
        if is_bind or pod.uid in self.bind_times:
            self._update_usage(change, is_bind)

    def _update_usage(self, change: PodChange, is_bind: bool) -> None:
        pod, ledger = change.pod, self._ledger
        queue, user = self._queue_and_user_by_app.get(self._get_app_id(pod), ("", ""))
        size = {} if change.has_ended or pod.node in self.deleted_nodes else pod.size()
        if not is_bind:
            # The core may learn that a pod has grown only after its next decision, so only shrinking counts.
            size = get_minimum(ledger.get_charge(pod.uid) or {}, size)
        if size != ledger.get_charge(pod.uid):
            self.charge_changes.append((change.at, pod, size))
        ledger.set_charge(pod.uid, size, queue=queue, node=pod.node, user=user)
        if is_bind:
            ancestry = get_queue_ancestry(queue)
            queue_usage = {path: ledger.by_queue[path] for path in ancestry}
            user_usage = {path: ledger.by_user[user][path] for path in ancestry} if user else {}
            self.binds.append(Bind(change.at, pod, ledger.by_node[pod.node], queue_usage, user, user_usage))
            self.bind_times[pod.uid] = change.at
