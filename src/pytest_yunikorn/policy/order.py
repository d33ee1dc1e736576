"""The order of queues, applications, requests and nodes, from the documentation of sorting policies and priorities.

Each `find_*_precedence` function returns the criterion by which `first` must be tried before `second`, or None. The
allowed results of a decision are the eligible candidates that no other one precedes, so every tie is allowed.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from pytest_yunikorn.policy.queue_config import get_priority_offset, is_priority_fence
from pytest_yunikorn.record.dump import ConfiguredNodeSortPolicy
from pytest_yunikorn.record.resources import Resources, are_equal, fits_in

MIN_PRIORITY = -(2**31)
MAX_PRIORITY = 2**31 - 1
DEFAULT_RESOURCE_WEIGHTS = {"vcore": 1.0, "memory": 1.0}
# The core sums floats in the order of a map, so a smaller difference in utilization is a tie.
UTILIZATION_TOLERANCE = 1e-9


class Criterion(StrEnum):
    """What puts one candidate before another. The value names it in messages."""

    PRIORITY = "higher priority"
    SHARE = "lower share"
    PENDING = "more pending resources at an equal share"
    USAGE = "lower usage"
    SUBMISSION_TIME = "earlier submission"
    LOWER_UTILIZATION = "lower utilization under the policy fair"
    HIGHER_UTILIZATION = "higher utilization under the policy binpacking"


@dataclass(frozen=True)
class QueueRank:
    """The values by which a parent queue sorts a child."""

    priority: int
    share: float
    pending: Resources


@dataclass(frozen=True)
class ApplicationRank:
    """The values by which a leaf queue sorts an application. It was submitted between the two Unix times."""

    priority: int
    usage: Resources
    earliest_submission_time: float
    latest_submission_time: float


def is_priority_sort_enabled(properties: Mapping[str, str]) -> bool:
    """Return whether a queue with `properties` sorts its children or applications by priority first."""
    return properties.get("application.sort.priority", "").lower() != "disabled"


def get_queue_priority(properties: Mapping[str, str], priorities: Iterable[int]) -> int:
    """Return the priority of a queue whose children or applications with pending requests have `priorities`."""
    offset = get_priority_offset(properties)
    if not MIN_PRIORITY <= offset <= MAX_PRIORITY:
        offset = 0
    if is_priority_fence(properties):
        return offset
    return max(MIN_PRIORITY, min(MAX_PRIORITY, max(priorities, default=MIN_PRIORITY) + offset))


def get_dominant_share(usage: Resources, entitlement: Resources) -> float:
    """Return the highest ratio of `usage` to `entitlement` among the resource types of `entitlement`."""
    shares = [0.0]
    for name, amount in usage.items():
        if amount > 0 and name in entitlement:
            shares.append(amount / entitlement[name] if entitlement[name] > 0 else 1.0)
    return max(shares)


def find_queue_precedence(properties: Mapping[str, str], first: QueueRank, second: QueueRank) -> Criterion | None:
    """Compare two children of a queue with `properties`."""
    if is_priority_sort_enabled(properties) and first.priority != second.priority:
        return Criterion.PRIORITY if first.priority > second.priority else None
    if first.share != second.share:
        return Criterion.SHARE if first.share < second.share else None
    if first.priority == second.priority and _is_strictly_less(second.pending, first.pending):
        return Criterion.PENDING
    return None


def find_application_precedence(
    properties: Mapping[str, str], guaranteed: Resources, first: ApplicationRank, second: ApplicationRank
) -> Criterion | None:
    """Compare two applications in a leaf queue with `properties` and the guarantee `guaranteed`."""
    if is_priority_sort_enabled(properties) and first.priority != second.priority:
        return Criterion.PRIORITY if first.priority > second.priority else None
    if properties.get("application.sort.policy") == "fair":
        return Criterion.USAGE if _has_lower_usage(first.usage, second.usage, guaranteed) else None
    if first.latest_submission_time < second.earliest_submission_time:
        return Criterion.SUBMISSION_TIME
    return None


def find_request_precedence(first_priority: int, second_priority: int) -> Criterion | None:
    """Compare two requests of one application."""
    return Criterion.PRIORITY if first_priority > second_priority else None


def get_node_utilization(policy: ConfiguredNodeSortPolicy, capacity: Resources, available: Resources) -> float:
    """Return the weighted average of the used fractions of a node's resource types."""
    weighted_sum = 0.0
    total_weight = 0.0
    for name, weight in (policy.resource_weights or DEFAULT_RESOURCE_WEIGHTS).items():
        if capacity.get(name):
            weighted_sum += weight * (1 - available.get(name, 0) / capacity[name])
            total_weight += weight
    return weighted_sum / total_weight if total_weight else 0.0


def find_node_precedence(policy: ConfiguredNodeSortPolicy, first: float, second: float) -> Criterion | None:
    """Compare two nodes by their utilizations `first` and `second`."""
    if policy.type == "binpacking":
        return Criterion.HIGHER_UTILIZATION if first > second + UTILIZATION_TOLERANCE else None
    return Criterion.LOWER_UTILIZATION if first < second - UTILIZATION_TOLERANCE else None


def _is_strictly_less(first: Resources, second: Resources) -> bool:
    return fits_in(first, second) and not are_equal(first, second)


def _has_lower_usage(first: Resources, second: Resources, guaranteed: Resources) -> bool:
    """No document says how resource types without a guarantee are weighed, so `first` may exceed `second` in none."""
    if _is_strictly_less(first, second):
        return True
    entitlement = {name: amount for name, amount in guaranteed.items() if amount > 0}
    if any(amount > second.get(name, 0) for name, amount in first.items() if name not in entitlement):
        return False
    return get_dominant_share(first, entitlement) < get_dominant_share(second, entitlement)
