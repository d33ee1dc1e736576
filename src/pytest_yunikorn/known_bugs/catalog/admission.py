"""Bugs in placement, ACLs, child templates and limits."""

import math
import re
from collections.abc import Iterator
from itertools import chain, pairwise

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.oracles.checks.admission import WrongPlacement
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk, SchedulablePodPending
from pytest_yunikorn.oracles.checks.quota import (
    ApplicationLimitExceeded,
    LimitExceededByBind,
    find_tenants,
    find_unlimited_starts,
)
from pytest_yunikorn.oracles.checks.status import RELEASE_DETAILS
from pytest_yunikorn.oracles.checks.templates import TemplateNotApplied
from pytest_yunikorn.oracles.checks.trackers import TrackerMismatch
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.policy.limits import find_group_limit, get_configured_limits
from pytest_yunikorn.policy.placement_rules import RECOVERY_QUEUE, Rule
from pytest_yunikorn.policy.templates import find_template_owner
from pytest_yunikorn.record.core_events import ChangeType
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import add_resources, fits_in
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import get_queue_ancestry


def _iterate_rules(finding: WrongPlacement) -> Iterator[Rule]:
    for reload in finding.reloads:
        for top_rule in reload.config.partition.placement_rules:
            rule: Rule | None = top_rule
            while rule:
                yield rule
                rule = rule.get("Parent")


@define_bug("YUNIKORN-3545", "the filter type Deny is applied as allow", Component.CORE)
def is_filter_type_case_sensitive(finding: Finding, state: ClusterState) -> bool:
    """Validation accepts the type in any letter case, and `newFilter` compares it with `deny` exactly."""
    if not isinstance(finding, WrongPlacement):
        return False
    filter_types = ((rule.get("Filter") or {}).get("Type", "") for rule in _iterate_rules(finding))
    return any(name.lower() == "deny" and name != "deny" for name in filter_types)


@define_bug("acl-ignores-valid-names", "an ACL ignores valid names, such as those with a colon", Component.CORE)
def is_acl_entry_dropped(finding: Finding, state: ClusterState) -> bool:
    """`NewACL` drops entries by stricter patterns than those that the core applies to users and groups elsewhere."""
    if not isinstance(finding, WrongPlacement):
        return False
    identities = [request.identity for request in finding.requests]
    names = {identity.user for identity in identities if re.search(r"[:#/]", identity.user)}
    names |= {group for identity in identities for group in identity.groups if re.search(r"[:.]", group)}
    paths = {path for allowed in finding.allowed for path in get_queue_ancestry(allowed)}
    for reload in finding.reloads:
        for path, queue in reload.config.partition.get_queues_by_path().items():
            if path in paths and names.intersection(re.split("[ ,]", f"{queue.submit_acl} {queue.admin_acl}")):
                return True
    return False


@define_bug("recovery-queue-accepts-submission", "a new pod can be submitted to the recovery queue", Component.CORE)
def is_recovery_queue_created_by_rule(finding: Finding, state: ClusterState) -> bool:
    """While the recovery queue does not exist, a rule with `create` checks root's ACL in place of that queue's."""
    if not isinstance(finding, WrongPlacement) or finding.submission.queue != RECOVERY_QUEUE:
        return False
    is_requested = any(request.queue.lower().endswith("@recovery@") for request in finding.requests)
    return is_requested and any(rule.get("Create") for rule in _iterate_rules(finding))


@define_bug("YUNIKORN-3610", "a reload removes an inherited child template", Component.CORE)
def is_inherited_template_removed(finding: Finding, state: ClusterState) -> bool:
    """A parent inherits a template only when it is created, and `applyConf` replaces that with its own empty one."""
    if not isinstance(finding, TemplateNotApplied):
        return False
    actual = finding.actual
    if actual.properties or (actual.max_resource and actual.max_resource != finding.expected.max_resource):
        return False
    parent = next(queue for queue in state.find_queue_ancestry(finding.queue.path) if queue.is_managed)
    reloads = state.history.reloads
    # The reload that creates the parent does pass the template on.
    creation_index = next(
        (index for index, reload in enumerate(reloads) if any(each.path == parent.path for each in reload.root.walk())),
        0,
    )
    first_index = creation_index + 1 if creation_index else 0
    for reload in reloads[max(first_index, finding.reload_index) :]:
        owner_path = find_template_owner(parent.path, reload.config.partition.get_queues_by_path())
        has_lost_template = any(queue.path == parent.path and not queue.template for queue in reload.root.walk())
        if owner_path not in ("", parent.path) and has_lost_template:
            return True
    return False


@define_bug("YUNIKORN-3645", "removing a group's limit from one queue clears its usage above", Component.CORE)
def is_group_usage_cleared_by_reload(finding: Finding, state: ClusterState) -> bool:
    """`decreaseTrackedResourceUsageDownwards` resets the group's usage in every queue from root down to that one."""
    if isinstance(finding, TrackerMismatch) and finding.kind == "group" and finding.json_key == "resourceUsage":
        return finding.is_too_low and _was_group_limit_removed(state, finding.name, finding.path, state.final.at)
    if not isinstance(finding, LimitExceededByBind) or finding.kind != "group":
        return False
    tenants, _ = find_tenants(state)
    group = tenants[state.get_app_id(finding.bind.pod)].group
    return _was_group_limit_removed(state, group, finding.queue, finding.bind.at)


@define_bug(
    "regrouped-application-not-charged",
    "an application that a reload moves to another group is not charged",
    Component.CORE,
)
def is_usage_missing_in_new_group(finding: Finding, state: ClusterState) -> bool:
    """A removed limit unlinks its applications. `ensureGroupTrackerForApp` links them anew, without their usage."""
    if not isinstance(finding, TrackerMismatch) or (finding.kind, finding.json_key) != ("group", "resourceUsage"):
        return False
    app_ids = {
        app_id
        for app_id, old_group, new_group in state.log.group_changes
        if new_group == finding.name and _was_group_limit_removed(state, old_group, finding.path, state.final.at)
    }
    sizes = [pod.size() for app_id in app_ids for pod in state.past_pods_by_app[app_id] if pod.node]
    assert isinstance(finding.actual, dict)
    assert isinstance(finding.expected, dict)
    return finding.is_too_low and fits_in(finding.expected, add_resources(finding.actual, *sizes))


@define_bug(
    "parent-limit-removal-clears-child",
    "removing a group's limit from a parent clears it in the children",
    Component.CORE,
    since="1.7.0",
)
def is_child_limit_unlinked_with_parent(finding: Finding, state: ClusterState) -> bool:
    """`resetGroupEarlierUsage` unlinks that queue's subtree from the group's tracker, with its limits."""
    if not isinstance(finding, TrackerMismatch) or finding.kind != "group" or not finding.json_key.startswith("max"):
        return False
    parent_path = finding.path.rpartition(".")[0]
    removed_paths = _find_removed_group_limits(state, finding.name, state.final.at)
    return not finding.actual and not removed_paths.isdisjoint(get_queue_ancestry(parent_path))


def _find_removed_group_limits(state: ClusterState, group: str, end_time: float) -> set[str]:
    """Return the paths of the queues from which a reload before `end_time` removed the limit of `group`."""
    paths = set()
    for old, new in pairwise(state.replay.find_reloads(0, end_time)):
        new_limits = get_configured_limits(new.config)
        for path, limits in get_configured_limits(old.config).items():
            if find_group_limit(group, limits) and not find_group_limit(group, new_limits.get(path, [])):
                paths.add(path)
    return paths


def _was_group_limit_removed(state: ClusterState, group: str, queue_path: str, end_time: float) -> bool:
    """Return whether a reload before `end_time` removed the limit of `group` at, above or below `queue_path`."""
    paths = _find_removed_group_limits(state, group, end_time)
    return any(queue_path in get_queue_ancestry(path) or path in get_queue_ancestry(queue_path) for path in paths)


@define_bug("undercount-starts-application", "a queue that lost count starts too many applications", Component.CORE)
def is_start_allowed_by_undercount(finding: Finding, state: ClusterState) -> bool:
    """After running-applications-undercounted, `canRunApp` compares the limit with a count that is too low."""
    if not isinstance(finding, ApplicationLimitExceeded) or finding.kind != "queue":
        return False
    # The count is capped only when an application becomes Running without a check of the limit.
    apps = [app for app in state.dump.applications if finding.queue in get_queue_ancestry(app.queue_name)]
    if find_unlimited_starts(state).intersection(app.id for app in apps):
        return True
    # That includes recovery, in which only a limit that was lowered earlier can be exceeded.
    versions = (queue for reload in state.history.reloads for queue in reload.root.walk())
    limits = {queue.max_running_apps for queue in versions if queue.path == finding.queue}
    return len(limits) > 1 and any(at < finding.bind.at for at in state.replay.restart_times)


@define_bug("YUNIKORN-3593", "a pod that joins a rejected application stays pending", Component.SHIM, race=True)
def is_pod_added_to_rejected_application(finding: Finding, state: ClusterState) -> bool:
    """The shim fails a rejected application's pods once, and keeps that application while it has a later pod."""
    if not isinstance(finding, PodWithoutAsk) or finding.pod.api_pod is None:
        return False
    app = state.find_app(finding.pod.api_pod)
    if app is None or app.state != "Rejected":
        return False
    return any(pod.status.reason == "ApplicationRejected" for pod in state.past_pods_by_app[app.id])


@define_bug("removed-wildcard-limit-stays", "a removed wildcard user limit stays in force", Component.CORE)
def is_removed_wildcard_limit_in_force(finding: Finding, state: ClusterState) -> bool:
    """`clearEarlierSetUserWildCardLimits` skips a queue that has limits on named users before and after the reload."""
    paths: tuple[str, ...] = ()
    if isinstance(finding, TrackerMismatch) and finding.kind == "user" and finding.json_key.startswith("max"):
        paths = () if finding.expected else (finding.path,)
    elif isinstance(finding, SchedulablePodPending) and finding.pod.api_pod:
        app = state.find_app(finding.pod.api_pod)
        paths = get_queue_ancestry(app.queue_name) if app else ()
    for path in paths:
        users_by_reload = [
            {user for limit in get_configured_limits(reload.config).get(path, []) for user in limit.get("Users", ())}
            for reload in state.history.reloads
        ]
        for old_users, new_users in pairwise(users_by_reload):
            if "*" in old_users - new_users and len(old_users) > 1 and new_users:
                return True
    return False


@define_bug("ended-application-stays-tracked", "an ended application counts against its user's limit", Component.CORE)
def is_application_tracked_after_its_last_ask(finding: Finding, state: ClusterState) -> bool:
    """Only the release of an allocation untracks an application, and not while the application has a pending ask."""
    if isinstance(finding, SchedulablePodPending) and finding.pod.api_pod:
        return _is_limit_reached_by_ended_applications(state, finding.pod.api_pod)
    if not isinstance(finding, TrackerMismatch) or finding.json_key != "runningApplications":
        return False
    assert isinstance(finding.actual, list)
    assert isinstance(finding.expected, list)
    if not set(finding.expected) < set(finding.actual):
        return False
    return all(_did_ask_outlive_allocations(state, app_id) for app_id in set(finding.actual) - set(finding.expected))


def _is_limit_reached_by_ended_applications(state: ClusterState, pod: Pod) -> bool:
    app = state.find_app(pod)
    if app is None or app.state != "Accepted":
        return False
    roots = [tracker.queues for tracker in state.trackers.users if tracker.user_name == app.user and tracker.queues]
    for entry in chain.from_iterable(root.walk() for root in roots):
        if entry.queue_path not in get_queue_ancestry(app.queue_name) or app.id in entry.running_applications:
            continue
        live_ids = [app_id for app_id in entry.running_applications if not _has_ended(state, app_id)]
        ended_ids = [app_id for app_id in entry.running_applications if _has_ended(state, app_id)]
        leaked_ids = [app_id for app_id in ended_ids if _did_ask_outlive_allocations(state, app_id)]
        if len(live_ids) < entry.max_applications <= len(live_ids) + len(leaked_ids):
            return True
    return False


def _has_ended(state: ClusterState, app_id: str) -> bool:
    app = state.apps.get(app_id)
    return app is None or not (app.allocations or app.requests)


def _did_ask_outlive_allocations(state: ClusterState, app_id: str) -> bool:
    """Return whether the application's last request was removed after its last allocation."""
    removals = [
        event.detail
        for event in state.history.core_events
        if event.object_id == app_id and event.change_type == ChangeType.REMOVE and event.reference_id
    ]
    return bool(removals) and removals[-1] not in RELEASE_DETAILS


@define_bug("placeholder-leaks-group-usage", "a spare placeholder stays charged to its group", Component.CORE)
def is_group_unlinked_before_placeholder_release(finding: Finding, state: ClusterState) -> bool:
    """The release of the last real pod unlinks the application from its group, although placeholders remain."""
    if not isinstance(finding, TrackerMismatch) or (finding.kind, finding.json_key) != ("group", "resourceUsage"):
        return False
    apps = (app for app in state.dump.applications if finding.path in get_queue_ancestry(app.queue_name))
    return not finding.is_too_low and any(_did_placeholder_outlive_real_pods(state, app.id) for app in apps)


def _did_placeholder_outlive_real_pods(state: ClusterState, app_id: str) -> bool:
    bound_pods = [pod for pod in state.past_pods_by_app[app_id] if pod.node]
    real_pod_end_times = [_get_end_time(state, pod) for pod in bound_pods if not pod.placeholder]
    placeholder_end_times = [_get_end_time(state, pod) for pod in bound_pods if pod.placeholder]
    return max(real_pod_end_times, default=math.inf) < max(placeholder_end_times, default=0)


def _get_end_time(state: ClusterState, pod: Pod) -> float:
    change = state.replay.last_changes[pod.uid]
    return change.at if change.has_ended else math.inf
