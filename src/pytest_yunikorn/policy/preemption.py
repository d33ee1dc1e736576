"""YuniKorn's documented laws of preemption, for one preemptor and one victim."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from pytest_yunikorn.policy.queue_config import get_preemption_policy, get_priority_offset, is_priority_fence
from pytest_yunikorn.record.dump import Config, Queue
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, add_resources, drop_zeros, is_within_limit, subtract_resources
from pytest_yunikorn.state.usage import get_queue_ancestry

UsageByQueue = Mapping[str, Resources]


class Law(Enum):
    """A rule that forbids an eviction. The numbers are those of the preemption design document."""

    PREEMPTOR_NOT_ALLOWED = "it may not trigger preemption"
    DAEMON_SET_VICTIM = "a DaemonSet's pod is never a victim"
    VICTIM_QUEUE_DISABLED = "preemption is disabled for the victim's queue"
    VICTIM_QUEUE_LEFT_UNDER_GUARANTEE = "law 2: the victim's queue is left under its guarantee"
    SAME_APPLICATION = "law 3: both are in one application"
    PREEMPTOR_NOT_UNDER_GUARANTEE = "law 4: its queue is not under a guarantee"
    SAME_QUEUE = "laws 4 and 5: their one queue cannot be both under and over its guarantee"
    VICTIM_QUEUE_NOT_OVER_GUARANTEE = "law 5: the victim's queue is not over its guarantee"
    HIGHER_PRIORITY_VICTIM = "law 6: the victim has a higher priority"
    OUTSIDE_FENCE = "law 7: the victim is outside its fence"


@dataclass(frozen=True)
class QueuedPod:
    """A pod with the path of its queue."""

    pod: Pod
    queue: str


class PreemptionRules:
    """Where the documents are ambiguous, `find_broken_law` allows an eviction and `is_certainly_legal` does not."""

    def __init__(self, queues: Mapping[str, Queue], config: Config) -> None:
        self._queues = queues
        self._is_enabled = config.partition.preemption.enabled

    def find_broken_law(self, preemptor: QueuedPod, victim: QueuedPod, usage: UsageByQueue) -> Law | None:
        """Return the first law that forbids `preemptor` to evict `victim` at `usage`."""
        preemptor_queues, victim_queues, shared_queues = self._split_ancestry(preemptor.queue, victim.queue)
        if not self._is_enabled or preemptor.pod.spec.preemption_policy == "Never":
            return Law.PREEMPTOR_NOT_ALLOWED
        if victim.pod.required_node:
            return Law.DAEMON_SET_VICTIM
        if preemptor.queue == victim.queue:
            return Law.SAME_APPLICATION if preemptor.pod.app_id == victim.pod.app_id else Law.SAME_QUEUE
        if victim_queues and get_preemption_policy(victim_queues[0].properties) == "disabled":
            return Law.VICTIM_QUEUE_DISABLED
        if any(get_preemption_policy(queue.properties) == "fence" for queue in preemptor_queues):
            return Law.OUTSIDE_FENCE
        if not any(_find_types_under_guarantee(queue, usage, {}) for queue in preemptor_queues + shared_queues):
            return Law.PREEMPTOR_NOT_UNDER_GUARANTEE
        if victim_queues and (law := _check_victim_guarantee(victim_queues[0], preemptor.pod, victim.pod, usage)):
            return law
        if any(is_priority_fence(queue.properties) for queue in preemptor_queues + victim_queues):
            return None
        if _get_priority(victim.pod, victim_queues) > _get_priority(preemptor.pod, preemptor_queues):
            return Law.HIGHER_PRIORITY_VICTIM
        return None

    def is_certainly_legal(self, preemptor: QueuedPod, victim: QueuedPod, usage: UsageByQueue) -> bool:
        """Return whether every reading of the documents lets `preemptor` evict `victim` at `usage`."""
        preemptor_queues, victim_queues, shared_queues = self._split_ancestry(preemptor.queue, victim.queue)
        size = drop_zeros(preemptor.pod.size())
        if not preemptor_queues or size.keys().isdisjoint(preemptor_queues[0].guaranteed_resource):
            return False
        if not all(stays_within_guarantee(queue, usage, size) for queue in preemptor_queues):
            return False
        if any(queue.guaranteed_resource for queue in shared_queues):
            return False
        if any(_find_types_under_guarantee(queue, usage, victim.pod.size()) for queue in victim_queues):
            return False
        if any(is_priority_fence(queue.properties) for queue in preemptor_queues + victim_queues + shared_queues):
            return False
        return self.find_broken_law(preemptor, victim, usage) is None

    def may_be_certain_victim(self, victim: QueuedPod, usage: UsageByQueue) -> bool:
        """Return False if `is_certainly_legal` is false for every preemptor, at `usage` and at any lower one."""
        queue = self._queues.get(victim.queue)
        if queue is None:
            return True
        if victim.pod.required_node or get_preemption_policy(queue.properties) == "disabled":
            return False
        return not _find_types_under_guarantee(queue, usage, victim.pod.size())

    def _split_ancestry(self, preemptor_path: str, victim_path: str) -> tuple[list[Queue], list[Queue], list[Queue]]:
        """Return the queues above only the preemptor, only the victim, and both, each from the leaf up."""
        preemptor_paths, victim_paths = get_queue_ancestry(preemptor_path), get_queue_ancestry(victim_path)
        queues = self._queues
        return (
            [queues[path] for path in preemptor_paths if path not in victim_paths and path in queues],
            [queues[path] for path in victim_paths if path not in preemptor_paths and path in queues],
            [queues[path] for path in preemptor_paths if path in victim_paths and path in queues],
        )


def stays_within_guarantee(queue: Queue, usage: UsageByQueue, size: Resources) -> bool:
    """Return whether `queue` is within its guarantee, for each type that `size` requests, after allocating `size`."""
    guarantee = {name: amount for name, amount in queue.guaranteed_resource.items() if size.get(name)}
    return is_within_limit(add_resources(usage[queue.path], size), guarantee)


def _find_types_under_guarantee(queue: Queue, usage: UsageByQueue, removed: Resources) -> set[str]:
    remaining = subtract_resources(usage.get(queue.path, {}), removed)
    return {name for name, amount in queue.guaranteed_resource.items() if remaining.get(name, 0) < amount}


def _check_victim_guarantee(queue: Queue, preemptor: Pod, victim: Pod, usage: UsageByQueue) -> Law | None:
    """Laws 2 and 5 prevent a preemption loop, so they concern the resource types that both pods compete for."""
    victim_size = drop_zeros(victim.size())
    contested_types = queue.guaranteed_resource.keys() & victim_size.keys() & drop_zeros(preemptor.size()).keys()
    if not contested_types or not contested_types <= _find_types_under_guarantee(queue, usage, victim_size):
        return None
    queue_usage = usage.get(queue.path, {})
    if all(queue_usage.get(name, 0) <= queue.guaranteed_resource[name] for name in contested_types):
        return Law.VICTIM_QUEUE_NOT_OVER_GUARANTEE
    return Law.VICTIM_QUEUE_LEFT_UNDER_GUARANTEE


def _get_priority(pod: Pod, queues: list[Queue]) -> int:
    return pod.spec.priority + sum(get_priority_offset(queue.properties) for queue in queues)
