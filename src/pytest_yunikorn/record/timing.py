"""What the timestamps in a dump and an object list prove about when each file was collected."""

import math
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from pytest_yunikorn.record.dump import Application, CachedPod
from pytest_yunikorn.record.model import Snapshot
from pytest_yunikorn.record.objects import Pod, get_latest_timestamp, to_epoch_seconds

# Kubernetes truncates timestamps to this many seconds.
TIMESTAMP_RESOLUTION = 1
# Seconds added to every grace period on a cluster that is not idle, where events queue up.
BUSY_ALLOWANCE = 10


def get_cached_timestamp(pod: CachedPod) -> float:
    """Return the time of the latest change that the shim's copy of a pod shows."""
    return max(pod.created, pod.status.get_latest_timestamp())


def get_transition_time(app: Application) -> float:
    """Return when `app` was submitted or last changed its state."""
    return max([app.submission_time, *(change.time for change in app.state_log)]) / 1e9


class CollectionTimes:
    """A dump states its time. A list from kubectl does not, so only bounds are known. Times are Unix seconds."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.dump_time = snapshot.dump.timestamp / 1e9
        cache = snapshot.dump.rm_diagnostics.cache
        self.cached_pods = {pod.uid: pod for pod in cache.pods.values()} if cache else {}
        self.listed_pods = {pod.uid: pod for pod in snapshot.pods or []}

    @cached_property
    def earliest_list_time(self) -> float:
        """The list was collected no earlier than this. Only the API server's clock counts, since nodes' may drift."""
        times = [0.0]
        for pod in self.listed_pods.values():
            times.append(pod.created)
            times.append(to_epoch_seconds(pod.status.condition("PodScheduled").last_transition_time))
            times.append(pod.metadata.get_deletion_request_time())
        return max(times)

    @cached_property
    def latest_list_time(self) -> float:
        """When the first pod was created that is too new for the list. Infinite if the dump has no such pod."""
        if self._snapshot.pods is None or self.is_list_later:
            return math.inf
        creation_times = [pod.created for pod in self.cached_pods.values()]
        later_times = [time for time in creation_times if time > self.earliest_list_time]
        return min(later_times, default=math.inf) + TIMESTAMP_RESOLUTION

    @cached_property
    def is_list_later(self) -> bool:
        """Whether the list was certainly collected after the dump, whose last section is the cache."""
        dump_end_time = max([self.dump_time, *(pod.created for pod in self.cached_pods.values())])
        return self.earliest_list_time >= dump_end_time + TIMESTAMP_RESOLUTION

    @cached_property
    def departed_uids(self) -> set[str]:
        """The cached pods that are too old to be missing from the list unless they were deleted."""
        return {
            uid
            for uid, pod in self.cached_pods.items()
            if uid not in self.listed_pods and self.is_older_than_list(pod.created)
        }

    @cached_property
    def uncached_pods(self) -> list[Pod]:
        """The listed pods that the shim should cache and does not. It ignores other schedulers' pending pods."""
        live_pods = (pod for pod in self.listed_pods.values() if not pod.ended and (pod.node or not pod.foreign))
        return [pod for pod in live_pods if pod.uid not in self.cached_pods]

    def is_older_than_list(self, creation_time: float) -> bool:
        """Return whether an object with `creation_time`, which is 0 if unknown, was created before the list."""
        return 0 < creation_time < self.earliest_list_time - TIMESTAMP_RESOLUTION

    @cached_property
    def recovery_time(self) -> float:
        """When the scheduler last recovered an application from before its start, or else when it started."""
        dump = self._snapshot.dump
        times = [dump.started]
        for app in dump.live_apps():
            if app.state_log and any(0 < allocation.created < dump.started for allocation in app.allocations):
                times.append(app.state_log[0].time / 1e9)
        return max(times)

    @cached_property
    def idle_time(self) -> float:
        """For how many seconds before the dump no pod, node or application shows a change."""
        dump = self._snapshot.dump
        # An application completes on a timer, long after its last pod.
        apps = [app for app in dump.applications if app.state not in ("Completed", "Expired")]
        times = [dump.started, *map(get_transition_time, apps)]
        times += map(get_cached_timestamp, self.cached_pods.values())
        listed_times = [get_latest_timestamp(pod) for pod in self.listed_pods.values()]
        listed_times += [pod.created for pod in self.listed_pods.values()]
        listed_times += [to_epoch_seconds(node.metadata.creation_timestamp) for node in self._snapshot.nodes or []]
        times += [time for time in listed_times if time <= self.dump_time + TIMESTAMP_RESOLUTION]
        return self.dump_time - max(times)

    def estimate_write_time(self, resource_version: str) -> float:
        """Return the time by which the API had stored `resource_version`. Infinite if the list cannot tell.

        Edits of labels, taints and requests have no timestamp. Versions count all writes, though, so the first newer
        pod timestamp that has a higher version dates such an edit.
        """
        if not resource_version.isdecimal():
            return math.inf
        versions, latest_times = self._latest_times_by_version
        index = bisect_right(versions, int(resource_version))
        next_index = bisect_right(latest_times, latest_times[index - 1]) if index else 0
        if next_index == len(latest_times):
            return math.inf
        return latest_times[next_index] + TIMESTAMP_RESOLUTION

    @cached_property
    def _latest_times_by_version(self) -> tuple[list[int], list[float]]:
        """The listed pods' versions in order, and for each the latest timestamp up to that version."""
        entries = sorted(
            (int(pod.metadata.resource_version), get_latest_timestamp(pod))
            for pod in self.listed_pods.values()
            if pod.metadata.resource_version.isdecimal()
        )
        return [version for version, _ in entries], list(accumulate((time for _, time in entries), max))
