"""The usage trackers of users and groups, which the REST API has and the state dump lacks."""

from collections.abc import Iterator
from typing import Any

from pytest_yunikorn.record.objects import Data


class TrackedQueue(Data):
    """The usage and the limits of one user or group in one queue, including its descendants."""

    queue_path: str = ""
    resource_usage: dict[str, Any] = {}
    running_applications: list[str] = []
    max_resources: dict[str, Any] = {}
    max_applications: int = 0
    children: list["TrackedQueue"] = []

    def __post_init__(self) -> None:
        # 1.6 nests the amounts under this key, which is null if there are none.
        self.resource_usage = self.resource_usage.get("Resources", self.resource_usage) or {}
        self.max_resources = self.max_resources.get("Resources", self.max_resources) or {}

    def walk(self) -> Iterator["TrackedQueue"]:
        """Yield this entry and its descendants."""
        yield self
        for child in self.children:
            yield from child.walk()


class UserTracker(Data):
    """One entry of usage/users."""

    user_name: str = ""
    # By application id, the group that it is charged to.
    groups: dict[str, str] = {}
    queues: TrackedQueue | None = None


class GroupTracker(Data):
    """One entry of usage/groups."""

    group_name: str = ""
    queues: TrackedQueue | None = None


class Trackers(Data):
    """All trackers of the default partition."""

    users: list[UserTracker] = []
    groups: list[GroupTracker] = []
