"""TRACKERS: the usage and limits of users and groups follow from the allocations and the configuration."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec.structs import replace

from pytest_yunikorn.oracles.exemptions import Exemption, Reason
from pytest_yunikorn.oracles.findings import FieldMismatch
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.policy.limits import Limit, find_group_limit, find_user_limit, get_max_resources
from pytest_yunikorn.record.resources import are_equal, sum_resources
from pytest_yunikorn.record.trackers import TrackedQueue
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import UsageLedger, get_queue_ancestry

TRACKERS = define_oracle("TRACKERS", "users and groups are tracked correctly")

Kind = Literal["user", "group"]
# The name of a user or a group, and the path of a queue.
EntryKey = tuple[str, str]


class TrackerReason(Reason):
    """Why a tracker's usage is not checked."""

    ALLOCATION_WITHOUT_APPLICATION = ("a node lists an allocation of an ended application", "it is released")


class TrackerMismatch(FieldMismatch, frozen=True):
    """The field `json_key` of the tracker of the user or group `name` is wrong for the queue `path`."""

    kind: Kind
    name: str
    path: str
    json_key: str


def _build_mismatch(
    kind: Kind, key: EntryKey, json_key: str, expected: object, actual: object, source: str
) -> TrackerMismatch:
    name, path = key
    return TrackerMismatch(
        f"queue/{path}", f"{kind} {name}'s {json_key}", expected, actual, source, kind, name, path, json_key
    )


def _index_entries(state: ClusterState, kind: Kind) -> dict[EntryKey, TrackedQueue]:
    roots = {tracker.user_name: tracker.queues for tracker in state.trackers.users}
    if kind == "group":
        roots = {tracker.group_name: tracker.queues for tracker in state.trackers.groups}
    return {(name, entry.queue_path): entry for name, root in roots.items() if root for entry in root.walk()}


def _find_queues_with_ownerless_allocations(state: ClusterState) -> set[str]:
    """Return the queues above each ended application that a node still lists an allocation of."""
    app_ids = {allocation.application_id for node in state.core_nodes.values() for allocation in node.allocations}
    apps = [app for app in state.ended_apps.values() if app.id in app_ids]
    return {path for app in apps for path in get_queue_ancestry(app.queue_name)}


def _compare_usage(state: ClusterState, kind: Kind, name_by_app: Mapping[str, str]) -> Iterator[CheckResult]:
    """Compare the trackers with the allocations of the applications, each charged to its entry of `name_by_app`."""
    ledger = UsageLedger()
    for app in state.apps.values():
        if name := name_by_app.get(app.id):
            size = sum_resources(allocation.resource for allocation in app.allocations)
            ledger.set_charge(app.id, size, queue=app.queue_name, user=name)
    expected_usage = {(name, path): usage for name, paths in ledger.by_user.items() for path, usage in paths.items()}
    entries = _index_entries(state, kind)
    keys = sorted(expected_usage.keys() | entries.keys())
    yield Checked({f"queue/{path}" for _, path in keys}, f"queues with a tracked {kind}")
    exempt_paths = _find_queues_with_ownerless_allocations(state)
    for key in keys:
        expected = expected_usage.get(key, {})
        actual = entries.get(key, TrackedQueue()).resource_usage
        if are_equal(expected, actual):
            continue
        if key[1] in exempt_paths:
            yield Exemption(f"queue/{key[1]}", TrackerReason.ALLOCATION_WITHOUT_APPLICATION)
        else:
            yield _build_mismatch(kind, key, "resourceUsage", expected, actual, "its applications' allocations")


@TRACKERS.add_check("user_usage")
def check_user_usage(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a user's usage in each queue is the sum of that user's allocations, placeholders included."""
    yield from _compare_usage(state, "user", {app.id: app.user for app in state.apps.values()})


@TRACKERS.add_check("group_usage")
def check_group_usage(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a group's usage in each queue is the sum of the applications that are charged to it."""
    groups_by_user = {tracker.user_name: tracker.groups for tracker in state.trackers.users}
    group_by_app = {app.id: groups_by_user.get(app.user, {}).get(app.id, "") for app in state.apps.values()}
    yield from _compare_usage(state, "group", group_by_app)


@TRACKERS.add_check("user_applications")
def check_running_applications(state: ClusterState) -> Iterator[CheckResult]:
    """Check that a user's tracker lists each application that has an allocation, and none that has ended."""
    required_ids: dict[EntryKey, set[str]] = {}
    allowed_ids: dict[EntryKey, set[str]] = {}
    for app in state.apps.values():
        for path in get_queue_ancestry(app.queue_name):
            if app.state != "Completing" or app.allocations:
                allowed_ids.setdefault((app.user, path), set()).add(app.id)
            if app.allocations:
                required_ids.setdefault((app.user, path), set()).add(app.id)
    entries = _index_entries(state, "user")
    for key in sorted(required_ids.keys() | entries.keys()):
        listed_ids = entries.get(key, TrackedQueue()).running_applications
        # An application that ended before the run is an earlier run's finding.
        actual = {
            app_id for app_id in listed_ids if app_id in required_ids.get(key, ()) or state.past_pods_by_app[app_id]
        }
        expected = required_ids.get(key, set()) | (actual & allowed_ids.get(key, set()))
        if actual != expected:
            source = "its applications' states"
            mismatch = _build_mismatch("user", key, "runningApplications", sorted(expected), sorted(actual), source)
            # No document says when an application without allocations stops counting.
            yield replace(mismatch, advisory=True)


@TRACKERS.add_check("tracked_limits")
def check_tracked_limits(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each tracker has the limits that the configuration gives its user or group."""
    # A stale limit of root may stem from the reload that ended an earlier test.
    queues = state.dump.config.partition.get_queues_by_path()
    limits_by_path = {path: queue.limits for path, queue in queues.items() if path != "root" or queue.limits}
    kinds: tuple[Kind, ...] = ("user", "group")
    for kind in kinds:
        entries = _index_entries(state, kind)
        keys = {key for key in entries if key[1] in limits_by_path}
        for path, limits in limits_by_path.items():
            names = (name for limit in limits for name in limit.get(f"{kind.title()}s", ()))
            keys.update((name, path) for name in names if name != "*")
        for name, path in sorted(keys):
            find_limit = find_user_limit if kind == "user" else find_group_limit
            entry = entries.get((name, path), TrackedQueue())
            yield from _compare_limit(kind, (name, path), find_limit(name, limits_by_path[path]), entry)


def _compare_limit(kind: Kind, key: EntryKey, limit: Limit, entry: TrackedQueue) -> Iterator[TrackerMismatch]:
    source = "the configuration"
    if not are_equal(get_max_resources(limit), entry.max_resources):
        yield _build_mismatch(kind, key, "maxResources", get_max_resources(limit), entry.max_resources, source)
    if limit.get("MaxApplications", 0) != entry.max_applications:
        yield _build_mismatch(
            kind, key, "maxApplications", limit.get("MaxApplications", 0), entry.max_applications, source
        )
