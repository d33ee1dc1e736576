"""Queue maxima, and the limits on users, groups and running applications."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pytest_yunikorn.policy.queue_config import parse_configured_resources
from pytest_yunikorn.record.dump import Application, Config, Queue
from pytest_yunikorn.record.resources import Resources, add_resources, is_within_limit, sum_resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import UsageLedger, get_queue_ancestry

# One entry of a queue's `limits`, with the keys of the state dump.
Limit = dict[str, Any]
_ALL_USERS = ""


def find_exceeded_queue(queues: Iterable[Queue], size: Resources) -> Queue | None:
    """Return the first of `queues` that an allocation of `size` would take above its maximum."""
    for queue in queues:
        if not is_within_limit(add_resources(queue.allocated_resource, size), queue.max_resource):
            return queue
    return None


def get_configured_limits(config: Config) -> dict[str, list[Limit]]:
    """Return the `limits` of each queue that has any, by path."""
    return {path: queue.limits for path, queue in config.partition.get_queues_by_path().items() if queue.limits}


def find_user_limit(user: str, limits: list[Limit]) -> Limit:
    """Return the entry that applies to `user`, or an empty one. An entry that names the user overrides `*`."""
    for name in user, "*":
        for limit in limits:
            if name in limit.get("Users", ()):
                return limit
    return {}


def find_group_limit(group: str, limits: list[Limit]) -> Limit:
    """Return the entry that names `group`, or an empty one. `*` is one group, shared by all that no entry names."""
    return next((limit for limit in limits if group in limit.get("Groups", ())), {})


def find_tracked_group(groups: Collection[str], queue_path: str, limits_by_path: Mapping[str, list[Limit]]) -> str:
    """Return the one group that an application is charged to, or "": the first match from its queue up to root."""
    if not groups:
        return ""
    for path in get_queue_ancestry(queue_path):
        for limit in limits_by_path.get(path, []):
            for group in limit.get("Groups", ()):
                if group == "*" or group in groups:
                    return str(group)
    return ""


def get_max_resources(limit: Limit) -> Resources:
    """Return the resource limit of one entry."""
    return parse_configured_resources(limit.get("MaxResources", {}))


class UserLimitTracker:
    """An upper bound on usage: a group is charged for all users, and an application counts once it is allocated."""

    def __init__(self, state: ClusterState) -> None:
        self._queues = state.queues
        self._limits = get_configured_limits(state.dump.config)
        self._ledger = UsageLedger()
        # By user and queue path.
        self._started_counts = Counter[tuple[str, str]]()
        for app in state.apps.values():
            usage = sum_resources(allocation.resource for allocation in app.allocations)
            self._ledger.set_charge(app.id, usage, queue=app.queue_name, user=app.user)
            if _has_started(app):
                for user in {app.user, _ALL_USERS}:
                    self._started_counts.update((user, path) for path in get_queue_ancestry(app.queue_name))

    def has_headroom(self, app: Application, size: Resources) -> bool:
        """Return whether every limit on `app` certainly allows another allocation of `size`."""
        for path in get_queue_ancestry(app.queue_name):
            limits = self._limits.get(path, [])
            shared_limits = [limit for limit in limits if limit.get("Groups")]
            if path in self._queues and self._queues[path].max_running_apps:
                shared_limits.append({"MaxApplications": self._queues[path].max_running_apps})
            if not all(self._is_allowed(limit, _ALL_USERS, path, app, size) for limit in shared_limits):
                return False
            user_limit = find_user_limit(app.user, limits)
            if user_limit and not self._is_allowed(user_limit, app.user, path, app, size):
                return False
        return True

    def _is_allowed(self, limit: Limit, user: str, path: str, app: Application, size: Resources) -> bool:
        usage = self._ledger.by_queue[path] if user == _ALL_USERS else self._ledger.by_user[user][path]
        if not is_within_limit(add_resources(usage, size), get_max_resources(limit)):
            return False
        max_applications: int = limit.get("MaxApplications", 0)
        if not max_applications or app.state == "Running":
            return True
        other_count = self._started_counts[user, path]
        if _has_started(app):
            other_count -= 1
        return other_count < max_applications


def _has_started(app: Application) -> bool:
    if app.state not in ("New", "Accepted", "Completing"):
        return True
    # The core also counts an application that holds only a reservation, since that is allocated without a new check.
    return bool(app.allocations or app.placeholder_data or app.reservations)
