"""How long after a change YuniKorn's timers can still act on it."""

from dataclasses import dataclass

from pytest_yunikorn.policy.queue_config import QUOTA_DELAY_PROPERTIES, get_inherited_properties, get_preemption_delay
from pytest_yunikorn.record.dump import Dump, Queue
from pytest_yunikorn.record.resources import drop_zeros, is_within_limit, parse_duration
from pytest_yunikorn.state.usage import get_queue_ancestry

# Seconds. An ask that has found no victim tries again after this time.
PREEMPTION_RETRY_INTERVAL = 15
DEFAULT_BACKOFF_DELAY = 30


@dataclass(frozen=True, order=True)
class Delay:
    """A timer of `seconds`, which the property `name` of `queue` sets."""

    seconds: float
    name: str = ""
    queue: str = ""


def find_longest_delay(dump: Dump, *, has_changed: bool = True) -> Delay:
    """Return the longest timer that can evict or start a pod in the state `dump`, or one of 0 seconds.

    The timer of a quota counts only if the configuration or the scheduler `has_changed`.
    """
    preemption = dump.config.partition.preemption
    queues = dump.queue_tree()
    properties_by_path: dict[str, dict[str, str]] = {}
    delays = [Delay(0)]
    for path, queue in queues.items():
        parent_properties = properties_by_path.get(path.rpartition(".")[0], {})
        properties = properties_by_path[path] = get_inherited_properties(parent_properties) | queue.properties
        is_over_maximum = not is_within_limit(queue.allocated_resource, queue.max_resource)
        if has_changed and preemption.quota_preemption_enabled and is_over_maximum:
            for name in QUOTA_DELAY_PROPERTIES:
                if seconds := parse_duration(properties.get(name, "")):
                    delays.append(Delay(seconds, name, path))
        if not queue.is_leaf or not drop_zeros(queue.pending_resource):
            continue
        if preemption.enabled and any(_is_under_guarantee(queues[each]) for each in get_queue_ancestry(path)):
            # An earlier release uses the default where a reload has dropped an inherited delay.
            seconds = max(get_preemption_delay(properties), get_preemption_delay(queue.properties))
            delays.append(Delay(max(seconds, PREEMPTION_RETRY_INTERVAL), "preemption.delay", path))
        if "application.unschedasks.backoff" in properties:
            name = "application.unschedasks.backoff.delay"
            delays.append(Delay(parse_duration(properties.get(name, "")) or DEFAULT_BACKOFF_DELAY, name, path))
    return max(delays)


def _is_under_guarantee(queue: Queue) -> bool:
    return any(queue.allocated_resource.get(name, 0) < amount for name, amount in queue.guaranteed_resource.items())
