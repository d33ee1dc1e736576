"""Obstacles from queues.yaml: queue maxima, and the limits on applications, users and groups."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_yunikorn.explanation.amounts import format_amount, format_amounts, format_count, format_quantity
from pytest_yunikorn.explanation.obstacles import Cause, Obstacle
from pytest_yunikorn.policy import limits
from pytest_yunikorn.record.dump import Application, Queue
from pytest_yunikorn.record.resources import Resources, subtract_resources, sum_resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import UsageLedger, get_queue_ancestry


@dataclass(frozen=True)
class _Scope:
    """What a limit applies to: a queue, or one user or group in it."""

    # For example "user ann in root.a".
    subject: str
    # Where the limit is configured, for example "the limit for user * in root.a".
    setting: str
    details: dict[str, str]


class LimitAnalyzer:
    """Finds the limits that keep an application from another allocation."""

    def __init__(self, state: ClusterState, leaked_usage: UsageLedger) -> None:
        """`leaked_usage` is what the core charges for deleted pods. It is a fault, and never counts as usage."""
        self._state = state
        self._leaked_usage = leaked_usage
        self._limits = limits.get_configured_limits(state.dump.config)
        if state.dump.config.partition.limits:
            self._limits.setdefault("root", state.dump.config.partition.limits)
        # Records of format 1 omit them.
        self._has_groups = any(app.groups for app in state.apps.values())
        self._ledgers = {"user": UsageLedger(), "group": UsageLedger()}
        # By "user" or "group", name and queue path.
        self._running_counts = Counter[tuple[str, str, str]]()
        # By queue path, the gangs that hold placeholders. A queue counts them, though not in `running_apps`.
        self._reserving_counts = Counter[str]()
        for app in state.apps.values():
            self._add_application(app)

    def find_obstacles(self, app: Application, size: Resources) -> list[Obstacle]:
        """Return each limit below the cluster's capacity that an allocation of `size` for `app` would exceed."""
        queues = self._state.find_queue_ancestry(app.queue_name)
        # The limits on applications apply only to the first allocation.
        is_starting = app.state in ("New", "Accepted") and not app.allocations
        obstacles: list[Obstacle] = []
        if is_starting:
            for queue in queues:
                running_count = queue.running_apps + self._reserving_counts[queue.path]
                scope = _Scope(queue.path, queue.path, {"queue": queue.path})
                obstacles += _check_count(Cause.APPLICATION_LIMIT, scope, running_count, queue.max_running_apps)
        for kind, name in self._get_tenants(app).items():
            for queue in queues:
                if queue.path in self._limits:
                    obstacles += self._check_tenant(kind, name, queue.path, size, is_starting)
        for queue in queues:
            if queue.path != "root":
                obstacles += self.check_queue_maximum(queue, size)
        return obstacles

    def check_queue_maximum(self, queue: Queue, size: Resources) -> Iterator[Obstacle]:
        """Yield an obstacle if `size` would take `queue` above its maximum."""
        setting = queue.path if queue.is_managed else f"{queue.path} (a dynamic queue: declare it in queues.yaml)"
        scope = _Scope(queue.path, setting, {"queue": queue.path})
        usage = subtract_resources(queue.allocated_resource, self._leaked_usage.by_queue.get(queue.path, {}))
        return _check_resources(Cause.QUEUE_MAXIMUM, scope, usage, size, queue.max_resource)

    def may_lack_groups(self, app: Application) -> bool:
        """Return whether a group limit may apply to `app` unseen, because no application has groups in the record."""
        if self._has_groups:
            return False
        entries = (limit for path in get_queue_ancestry(app.queue_name) for limit in self._limits.get(path, []))
        return any(limit.get("Groups") for limit in entries)

    def _get_tenants(self, app: Application) -> dict[str, str]:
        tenants = {"user": app.user}
        if group := limits.find_tracked_group(app.groups, app.queue_name, self._limits):
            tenants["group"] = group
        return tenants

    def _add_application(self, app: Application) -> None:
        if not app.allocations and app.state != "Running":
            return
        paths = get_queue_ancestry(app.queue_name)
        if app.state == "Accepted":
            self._reserving_counts.update(paths)
        if self._limits.keys().isdisjoint(paths):
            return
        allocations = [each for each in app.allocations if self._leaked_usage.get_charge(each.uid) is None]
        usage = sum_resources(allocation.resource for allocation in allocations)
        for kind, name in self._get_tenants(app).items():
            self._ledgers[kind].set_charge(app.id, usage, queue=app.queue_name, user=name)
            self._running_counts.update((kind, name, path) for path in paths)

    def _check_tenant(self, kind: str, name: str, path: str, size: Resources, is_starting: bool) -> Iterator[Obstacle]:
        if kind == "user":
            cause = Cause.USER_LIMIT
            limit = limits.find_user_limit(name, self._limits[path])
            configured_name = name if name in limit.get("Users", ()) else "*"
        else:
            cause = Cause.GROUP_LIMIT
            limit = limits.find_group_limit(name, self._limits[path])
            configured_name = name
        setting = f"the limit for {kind} {configured_name} in {path}"
        scope = _Scope(f"{kind} {name} in {path}", setting, {"queue": path, kind: name})
        if is_starting:
            yield from _check_count(cause, scope, self._running_counts[kind, name, path], limit.get("MaxApplications"))
        usage = self._ledgers[kind].by_user.get(name, {}).get(path, {})
        yield from _check_resources(cause, scope, usage, size, limits.get_max_resources(limit))


def _check_count(cause: Cause, scope: _Scope, running_count: int, maximum: int | None) -> Iterator[Obstacle]:
    if not maximum or running_count < maximum:
        return
    excess = format_count(running_count + 1 - maximum, "application")
    yield Obstacle(
        cause,
        f"{scope.subject} runs {running_count} of at most {format_count(maximum, 'application')}",
        f"raise maxapplications of {scope.setting} to {running_count + 1}, or end {excess} there",
        {
            **scope.details,
            "running_applications": running_count,
            "max_applications": maximum,
            "required_max_applications": running_count + 1,
        },
    )


def _check_resources(
    cause: Cause, scope: _Scope, usage: Resources, size: Resources, maximum: Resources
) -> Iterator[Obstacle]:
    totals = {name: usage.get(name, 0) + size[name] for name in maximum if size.get(name)}
    required = {name: total for name, total in totals.items() if total > maximum[name]}
    if not required:
        return
    shortfall = {name: total - maximum[name] for name, total in required.items()}
    requested = {name: size[name] for name in required}
    levels = " and ".join(
        f"{format_quantity(name, usage.get(name, 0))} of {format_amount(name, maximum[name])}" for name in required
    )
    need = f"a request of {format_amounts(requested)} needs {format_amounts(shortfall)} more"
    key = "resources.max" if cause is Cause.QUEUE_MAXIMUM else "maxresources"
    values = ", ".join(f"{name}: {format_quantity(name, total)}" for name, total in required.items())
    fix = f"raise {key} of {scope.setting} to {{{values}}}"
    if all(size[name] <= maximum[name] for name in required):
        fix += f", or free {format_amounts(shortfall)} there"
    yield Obstacle(
        cause,
        f"{scope.subject} is at {levels}; {need}",
        fix,
        {
            **scope.details,
            "request": requested,
            "usage": {name: usage.get(name, 0) for name in required},
            "maximum": {name: maximum[name] for name in required},
            "shortfall": shortfall,
            "required_maximum": required,
        },
    )
