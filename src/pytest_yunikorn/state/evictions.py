"""The evictions of a run, each with the state just before it. No eviction copies the live pods."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from pytest_yunikorn.record.model import PodChange
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources
from pytest_yunikorn.state.usage import UsageLedger


class PodTimeline:
    """The changes of YuniKorn's pods, indexed so that a pod's state before any change is found in logarithmic time."""

    def __init__(self, changes: list[PodChange]) -> None:
        self._changes = changes
        self.indexes_by_uid: defaultdict[str, list[int]] = defaultdict(list)
        for index, change in enumerate(changes):
            if not change.pod.foreign:
                self.indexes_by_uid[change.pod.uid].append(index)

    def find_live_pod(self, uid: str, index: int) -> Pod | None:
        """Return the pod as it was before the change `index`, or None if it did not exist or had ended."""
        indexes = self.indexes_by_uid.get(uid, [])
        earlier_count = bisect_left(indexes, index)
        if earlier_count == 0:
            return None
        change = self._changes[indexes[earlier_count - 1]]
        return None if change.has_ended else change.pod


@dataclass(frozen=True)
class Eviction:
    """The deletion of the preempted `pod`. The pod and the usages are as they were just before it."""

    at: float
    pod: Pod
    # The size of the bound pods, by queue path. Pods whose queue is unknown count under "".
    queue_usage: dict[str, Resources]
    # The part of `queue_usage` that is on nodes which the run deletes at some time.
    deleted_node_usage: dict[str, Resources]
    timeline: PodTimeline
    # The index of the deletion in `timeline`.
    index: int

    def find_pod(self, uid: str) -> Pod | None:
        """Return the pod `uid` as it was just before the eviction, or None if it was not live."""
        return self.timeline.find_live_pod(uid, self.index)

    def was_pending(self, uid: str) -> bool:
        """Return whether the pod `uid` was pending just before the eviction."""
        pod = self.find_pod(uid)
        return pod is not None and pod.uid != self.pod.uid and pod.waiting

    def iterate_other_pods(self) -> Iterator[Pod]:
        """Yield the other live pods. That takes time linear in the run's pods, so callers try cheaper tests first."""
        for uid in self.timeline.indexes_by_uid:
            if uid != self.pod.uid and (pod := self.find_pod(uid)):
                yield pod


def find_evictions(
    changes: list[PodChange], victim_uids: set[str], deleted_nodes: Container[str], get_queue: Callable[[Pod], str]
) -> list[Eviction]:
    """Return the first deletion in `changes` of each of `victim_uids`."""
    if not victim_uids:
        return []
    timeline = PodTimeline(changes)
    remaining_uids = set(victim_uids)
    ledger = UsageLedger()
    deleted_node_ledger = UsageLedger()
    evictions = []

    def charge_pod(pod: Pod, size: Resources) -> None:
        ledger.set_charge(pod.uid, size, queue=get_queue(pod))
        if pod.node in deleted_nodes:
            deleted_node_ledger.set_charge(pod.uid, size, queue=get_queue(pod))

    for index, change in enumerate(changes):
        pod = change.pod
        if pod.foreign:
            continue
        previous = timeline.find_live_pod(pod.uid, index)
        if previous and pod.uid in remaining_uids and (change.has_ended or pod.terminating):
            remaining_uids.remove(pod.uid)
            usages = (dict(ledger.by_queue), dict(deleted_node_ledger.by_queue))
            evictions.append(Eviction(change.at, previous, *usages, timeline, index))
        if previous and previous.node:  # An edit of its labels may have changed its queue.
            charge_pod(previous, {})
        if pod.node and not change.has_ended:
            charge_pod(pod, pod.size())
    return evictions
