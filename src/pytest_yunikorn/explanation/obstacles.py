"""The result types: what keeps a pod pending, with the numbers and the change that removes it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Cause(StrEnum):
    """The kind of an obstacle. The value is the `cause` of `why --json`."""

    SCHEDULER_FAULT = "scheduler-fault"
    QUEUE_MAXIMUM = "queue-maximum"
    APPLICATION_LIMIT = "application-limit"
    USER_LIMIT = "user-limit"
    GROUP_LIMIT = "group-limit"
    INSUFFICIENT_RESOURCES = "insufficient-resources"
    CONSTRAINT = "constraint"
    GANG = "gang"
    VOLUME = "volume"
    GATE = "gate"
    REJECTED = "rejected"
    OTHER_SCHEDULER = "other-scheduler"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Obstacle:
    """One reason why a pod is not bound. The texts never name the pod, so that equal obstacles can be grouped."""

    cause: Cause
    summary: str
    # The smallest change that removes the obstacle. For `Cause.UNKNOWN`, what to collect.
    fix: str
    # The facts behind both texts, as JSON values. Amounts are in the core's units.
    details: dict[str, Any] = field(default_factory=dict)
    # The pod has not waited long enough to tell a fault from normal progress.
    is_in_flight: bool = False


@dataclass(frozen=True)
class Explanation:
    """All obstacles of the pod `NAMESPACE/NAME`, in the order in which the scheduler meets them."""

    pod: str
    obstacles: list[Obstacle]

    @property
    def cause(self) -> Cause:
        """The cause of the first obstacle."""
        return self.obstacles[0].cause

    @property
    def is_in_flight(self) -> bool:
        """Whether nothing blocks the pod, and it may be bound at any moment."""
        return self.obstacles[0].is_in_flight
