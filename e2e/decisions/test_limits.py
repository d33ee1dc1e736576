"""Limits on users, groups and running applications, their changes by a reload, and the usage trackers."""

import pytest

from e2e.decisions.admission_helpers import assert_application_is_held
from e2e.helpers import has_application_ended
from e2e.key_marks import at_startup, by_reload
from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES, build_bug_and_control
from pytest_yunikorn import TaskGroup

pytestmark = [pytest.mark.embedded_core, pytest.mark.strict("TRACKERS")]
OVER_LIMIT = "Not enough user quota"


class Tenants:
    """Users and groups under short aliases. Trackers are global, so the real names contain the test's id."""

    def __init__(self, cluster):
        self._cluster = cluster

    def get_name(self, alias):
        return alias if alias == "*" else f"{alias}-{self._cluster.id}"

    def build_limit(self, kind, *aliases, slots=0, applications=0):
        """Return one entry of `limits`. `kind` is "users" or "groups"."""
        limit = {kind: [self.get_name(alias) for alias in aliases]}
        if slots:
            limit["maxresources"] = slots
        if applications:
            limit["maxapplications"] = applications
        return limit

    def submit(self, queue, user, *groups, **options):
        """Submit a pod. Without `groups`, the user is in one group with the user's own name."""
        group_names = [self.get_name(group) for group in groups or [user]]
        return queue.submit(user=self.get_name(user), groups=group_names, **options)

    def fetch_tracker(self, kind, alias):
        key = "userName" if kind == "users" else "groupName"
        trackers = self._cluster.rest.get("partition", "default", "usage", kind) or []
        return next((tracker for tracker in trackers if tracker[key] == self.get_name(alias)), None)

    def fetch_entries(self, kind, alias):
        """Return the tracker's entry for each queue, by path."""
        tracker = self.fetch_tracker(kind, alias)
        unvisited = [tracker["queues"]] if tracker else []
        entries = {}
        while unvisited:
            entry = unvisited.pop()
            entries[entry["queuePath"]] = entry
            unvisited += entry.get("children", [])
        return entries

    def wait_for_usage(self, kind, alias, pods_by_path):
        """Wait until the tracker has the sizes and applications of exactly these pods in each queue."""

        def fetch_usage():
            usage = {}
            for path, entry in self.fetch_entries(kind, alias).items():
                vcore = get_vcore(entry, "resourceUsage")
                if vcore or entry.get("runningApplications"):
                    usage[path] = (vcore, sorted(entry.get("runningApplications", [])))
            return usage

        expected = {
            path: (sum(pod.state.size()["vcore"] for pod in pods), sorted({pod.state.app_id for pod in pods}))
            for path, pods in pods_by_path.items()
        }
        self._cluster.wait_equal(f"the usage of {alias}", fetch_usage, expected)

    def wait_for_removal(self, kind, alias):
        self._cluster.wait_equal(f"the tracker of {alias}", lambda: self.fetch_tracker(kind, alias), None)


def get_vcore(entry, key):
    resources = entry.get(key) or {}
    return resources.get("Resources", resources).get("vcore", 0)  # 1.6 nests the amounts under "Resources".


@pytest.fixture
def tenants(cluster):
    cluster.nodes(1, slots=40, simulated=True)
    return Tenants(cluster)


@pytest.mark.parametrize("kind", ["users", "groups"])
def test_resource_limits_of_a_leaf_and_its_parent_both_apply(cluster, tenants, kind):
    limited, unlimited = cluster.queues(
        {
            "": {"limits": [tenants.build_limit(kind, "ann", "amy", slots=5)]},
            "limited": {"limits": [tenants.build_limit(kind, "ann", slots=2)]},
            "unlimited": {},
        }
    )
    tenants.submit(limited, "ann", size=3).wait_pending(OVER_LIMIT)
    tenants.submit(limited, "ann", size=1).wait_running()
    large = tenants.submit(unlimited, "ann", size=4).wait_running()
    over_parent_limit = tenants.submit(limited, "ann").wait_pending(OVER_LIMIT)
    # Each name in an entry has a limit of its own, and a resource type that it omits is unlimited.
    tenants.submit(limited, "amy", size={"cpu": "500m", "memory": "1Gi"}).wait_running()
    tenants.submit(limited, "amy").wait_pending(OVER_LIMIT)
    tenants.submit(limited, "bob", size=6).wait_running()
    large.delete()
    over_parent_limit.wait_running()
    tenants.submit(limited, "ann").wait_pending(OVER_LIMIT)


@pytest.mark.parametrize("kind", ["queue", "users", "groups"])
def test_application_limits_of_a_leaf_and_its_parent_both_apply(cluster, tenants, kind):
    def build_options(count):
        if kind == "queue":
            return {"max_applications": count}
        return {"limits": [tenants.build_limit(kind, "ann", applications=count)]}

    narrow, wide = cluster.queues({"": build_options(2), "narrow": build_options(1), "wide": build_options(2)})
    first = tenants.submit(narrow, "ann", app="first").wait_running()
    over_leaf_limit = assert_application_is_held(cluster, tenants.submit(narrow, "ann"))
    second = tenants.submit(wide, "ann").wait_running()
    over_parent_limit = assert_application_is_held(cluster, tenants.submit(wide, "ann"))
    further_pod = tenants.submit(narrow, "ann", app="first").wait_running()
    second.delete()
    over_parent_limit.wait_running()
    first.delete()
    assert_application_is_held(cluster, over_leaf_limit)
    further_pod.delete()
    over_leaf_limit.wait_running()


@pytest.mark.known_bug("ended-application-stays-tracked", violates="TRACKERS", on="queue/*", incidental=True)
@pytest.mark.parametrize("kind", ["queue", "users"])
def test_gang_counts_as_running_from_its_first_placeholder(cluster, tenants, kind):
    if kind == "queue":
        queue = cluster.queue(max_applications=1)
    else:
        queue = cluster.queue(limits=[tenants.build_limit(kind, "ann", applications=1)])
    node = cluster.nodes(1, slots=2, simulated=True)[0]
    task_groups = [TaskGroup(members=3, node=node)]
    gang = queue.submit_gang(task_groups=task_groups, with_members=False, user=tenants.get_name("ann"))
    gang.wait_placeholders(running=2, pending=1)
    assert_application_is_held(cluster, tenants.submit(queue, "ann"))


def test_application_is_charged_to_the_first_configured_group_from_the_leaf_up(cluster, tenants):
    leaf_limits = [tenants.build_limit("groups", "dev", slots=2), tenants.build_limit("groups", "ops", slots=3)]
    (queue,) = cluster.queues(
        {"": {"limits": [tenants.build_limit("groups", "staff", slots=1)]}, "leaf": {"limits": leaf_limits}}
    )
    in_all_groups = tenants.submit(queue, "ann", "staff", "ops", "dev", size=2).wait_running()
    tenants.submit(queue, "amy", "ops", "dev").wait_pending(OVER_LIMIT)
    in_two_groups = tenants.submit(queue, "bob", "staff", "ops", size=3).wait_running()
    in_parent_group = tenants.submit(queue, "eve", "other", "staff").wait_running()
    tenants.submit(queue, "joe", "staff").wait_pending(OVER_LIMIT)
    for group, pod in ("dev", in_all_groups), ("ops", in_two_groups), ("staff", in_parent_group):
        tenants.wait_for_usage("groups", group, {path: [pod] for path in ("root", cluster.root, queue.path)})
    assert tenants.fetch_tracker("users", "ann")["groups"] == {in_all_groups.state.app_id: tenants.get_name("dev")}


@pytest.mark.parametrize("kind", ["users", "groups"])
def test_wildcard_limit_is_per_user_but_shared_by_groups(cluster, tenants, kind):
    limits = [tenants.build_limit(kind, "ann", slots=4), tenants.build_limit(kind, "*", slots=2)]
    (queue,) = cluster.queues({"": {"limits": limits}, "leaf": {}})
    tenants.submit(queue, "ann", size=4).wait_running()
    tenants.submit(queue, "bob", size=2).wait_running()
    tenants.submit(queue, "bob").wait_pending(OVER_LIMIT)
    third_tenant_pod = tenants.submit(queue, "eve", size=2)
    if kind == "users":
        third_tenant_pod.wait_running()
    else:
        third_tenant_pod.wait_pending(OVER_LIMIT)


@pytest.mark.parametrize(("kind", "alias"), [("users", "ann"), ("users", "*"), ("groups", "ann")])
@by_reload("limits.users", "limits.groups", "limits.maxresources", "limits.maxapplications")
def test_reload_adds_lowers_raises_and_removes_a_limit(cluster, tenants, kind, alias):
    queue = cluster.queue()

    def set_limit(**amounts):
        queue.update(limits=[tenants.build_limit(kind, alias, **amounts)])

    # An application that starts without a group limit is never charged to a group, but always to its user.
    tenants.submit(queue, "ann", size=1 if kind == "users" else 4).wait_running()
    set_limit(slots=4)
    tenants.submit(queue, "ann", size=1 if kind == "users" else 2).wait_running()
    tenants.submit(queue, "ann", size=10).wait_pending(OVER_LIMIT).delete()
    set_limit(slots=2)
    third = tenants.submit(queue, "ann").wait_pending(OVER_LIMIT)
    count = 3 if kind == "users" else 2
    set_limit(slots=9, applications=count)
    third.wait_running()
    entry = tenants.fetch_entries(kind, "ann")[queue.path]
    assert (get_vcore(entry, "maxResources"), entry["maxApplications"]) == (900, count)
    fourth = assert_application_is_held(cluster, tenants.submit(queue, "ann", size=10))
    queue.update(limits=[])
    fourth.wait_running()


@pytest.mark.parametrize("kind", ["users", "groups"])
def test_reload_removes_one_of_two_limits(cluster, tenants, kind):
    queue = cluster.queue(limits=[tenants.build_limit(kind, "ann", "bob", slots=1)])
    for user in "ann", "bob":
        tenants.submit(queue, user).wait_running()
    freed = tenants.submit(queue, "ann").wait_pending(OVER_LIMIT)
    queue.update(limits=[tenants.build_limit(kind, "bob", slots=1)])
    freed.wait_running()
    tenants.submit(queue, "bob").wait_pending(OVER_LIMIT)


def test_reload_moves_a_user_between_a_named_and_the_wildcard_limit(cluster, tenants):
    wildcard = tenants.build_limit("users", "*", slots=1)
    queue = cluster.queue(limits=[wildcard])
    tenants.submit(queue, "ann").wait_running()
    second = tenants.submit(queue, "ann").wait_pending(OVER_LIMIT)
    queue.update(limits=[tenants.build_limit("users", "ann", slots=5), wildcard])
    second.wait_running()
    queue.update(limits=[tenants.build_limit("users", "ann", slots=5), tenants.build_limit("users", "*", slots=2)])
    tenants.submit(queue, "ann").wait_running()
    queue.update(limits=[wildcard])
    tenants.submit(queue, "ann").wait_pending(OVER_LIMIT)


@pytest.mark.exclusive
@pytest.mark.parametrize(
    "has_named_limit",
    build_bug_and_control(
        "removed-wildcard-limit-stays", True, False, violates="TRACKERS", on=["pod/excess", "queue/*"]
    ),
)
def test_removed_wildcard_limit_no_longer_applies(cluster, tenants, has_named_limit):
    named_limits = [tenants.build_limit("users", "bob", slots=5)] if has_named_limit else []
    queue = cluster.queue(limits=[*named_limits, tenants.build_limit("users", "*", slots=1)])
    tenants.submit(queue, "ann").wait_running()
    excess = tenants.submit(queue, "ann", name="excess").wait_pending(OVER_LIMIT)
    queue.update(limits=named_limits)
    excess.wait_running()


@by_reload("queues.maxapplications")
def test_reload_changes_and_removes_the_application_limit_of_a_queue(cluster, tenants):
    queue = cluster.queue()
    queue.submit().wait_running()
    queue.update(max_applications=1)
    second = assert_application_is_held(cluster, queue.submit())
    queue.update(max_applications=2)
    second.wait_running()
    third = assert_application_is_held(cluster, queue.submit())
    queue.update(max_applications=0)
    third.wait_running()


@pytest.mark.known_bug("undercount-starts-application", violates="QUOTA", on="pod/excess")
@pytest.mark.known_bug("running-applications-undercounted", violates="TOTALS", on="queue/*", incidental=True)
def test_queue_keeps_its_count_when_an_application_beyond_its_limit_ends(cluster):
    (node,) = cluster.nodes(1, simulated=True)
    queue = cluster.queue(max_applications=1)
    queue.submit("running").wait_running()
    forced = queue.submit("forced", spec={"nodeName": node.name})
    forced.wait("to be allocated", forced.allocation).delete()
    forced.wait("to be released", lambda: has_application_ended(forced))
    excess = queue.submit("excess")
    excess.wait("to reach the core", lambda: excess.node or excess.ask())
    cluster.settle()
    assert_application_is_held(cluster, excess)


@pytest.mark.exclusive
@by_reload("partitions.limits")
def test_partition_limit_applies_to_all_queues(cluster, tenants):
    first_queue, second_queue = cluster.queues({"first": {}, "second": {}})
    cluster.configure(limits=[tenants.build_limit("users", "ann", slots=2)])
    tenants.submit(first_queue, "ann", size=2).wait_running()
    excess = tenants.submit(second_queue, "ann").wait_pending(OVER_LIMIT)
    cluster.configure(limits=[])
    excess.wait_running()


@RESTART_RESETS_SUBMISSION_TIMES
@at_startup("limits.users", "limits.groups", "queues.maxapplications")
def test_limits_count_recovered_pods_after_a_restart(cluster, faults, tenants):
    limits = [tenants.build_limit("users", "ann", slots=2), tenants.build_limit("groups", "dev", applications=1)]
    queue = cluster.queue(limits=limits, max_applications=3)
    pods = [tenants.submit(queue, "ann", size=2).wait_running(), tenants.submit(queue, "bob", "dev").wait_running()]
    faults.restart_scheduler()
    for pod in pods:
        pod.wait("to be recovered", pod.allocation)
    tenants.submit(queue, "ann").wait_pending(OVER_LIMIT)
    assert_application_is_held(cluster, tenants.submit(queue, "eve", "dev"))
    tenants.submit(queue, "joe").wait_running()
    assert_application_is_held(cluster, tenants.submit(queue, "joe"))


@pytest.mark.parametrize(
    "removes_limit", build_bug_and_control("YUNIKORN-3645", True, False, violates="QUOTA", on=["pod/excess", "queue/*"])
)
@pytest.mark.exclusive
def test_group_keeps_its_usage_when_a_sibling_queue_changes(cluster, tenants, removes_limit):
    sibling, queue = cluster.queues(
        {
            "": {"limits": [tenants.build_limit("groups", "dev", slots=4)]},
            "sibling": {"limits": [tenants.build_limit("groups", "dev", slots=1)]},
            "busy": {},
        }
    )
    tenants.submit(queue, "ann", "dev", size=4).wait_running()
    sibling.update(limits=[] if removes_limit else [tenants.build_limit("groups", "dev", slots=2)])
    excess = tenants.submit(queue, "bob", "dev", name="excess")
    excess.wait("to be bound or refused", lambda: excess.node or excess.reasons())
    cluster.settle()
    excess.wait_pending(OVER_LIMIT)


@pytest.mark.parametrize(
    "deletes_running_pod_first",
    build_bug_and_control(
        "ended-application-stays-tracked", True, False, violates="PROGRESS", on=["pod/next", "queue/*"]
    ),
)
@pytest.mark.exclusive
def test_ended_application_no_longer_counts_for_its_user(cluster, tenants, deletes_running_pod_first):
    queue = cluster.queue(max=2, limits=[tenants.build_limit("users", "ann", applications=1)])
    running_pod = tenants.submit(queue, "ann", app="first").wait_running()
    pending_pod = tenants.submit(queue, "ann", app="first", size=3).wait_asking()
    for pod in (running_pod, pending_pod) if deletes_running_pod_first else (pending_pod, running_pod):
        pod.delete(grace=0)
        pod.wait("to leave the core", lambda pod=pod: not pod.ask() and not pod.allocation())
    tenants.submit(queue, "ann", name="next").wait_running()


@pytest.mark.known_bug("placeholder-leaks-group-usage", violates="TRACKERS", on="queue/*")
@pytest.mark.exclusive
def test_group_is_not_charged_for_a_deleted_gang(cluster, tenants):
    queue = cluster.queue(limits=[tenants.build_limit("groups", "dev", slots=4)])
    identity = {"user": tenants.get_name("ann"), "groups": [tenants.get_name("dev")]}
    gang = queue.submit_gang(members=1, with_members=False, **identity).wait_running()
    gang.originator.delete(grace=0)
    gang.wait_placeholders()


def test_trackers_follow_the_pods_and_go_when_empty(cluster, tenants):
    left, right = cluster.queues(
        {"": {"limits": [tenants.build_limit("groups", "dev", slots=20)]}, "left": {}, "right": {}}
    )

    def wait_for_usage(kind, alias, left_pods, right_pods):
        pods_by_path = dict.fromkeys(("root", cluster.root), left_pods + right_pods)
        pods_by_path |= {left.path: left_pods, right.path: right_pods}
        tenants.wait_for_usage(kind, alias, {path: pods for path, pods in pods_by_path.items() if pods})

    first = tenants.submit(left, "ann", "dev", app="pair", size=1).wait_running()
    second = tenants.submit(left, "ann", "dev", app="pair", size=2).wait_running()
    single = tenants.submit(right, "ann", "dev", size=4).wait_running()
    other_user = tenants.submit(right, "bob", "dev", size=8).wait_running()
    wait_for_usage("users", "ann", [first, second], [single])
    wait_for_usage("groups", "dev", [first, second], [single, other_user])
    first.delete()
    wait_for_usage("users", "ann", [second], [single])
    wait_for_usage("groups", "dev", [second], [single, other_user])
    second.delete()
    wait_for_usage("users", "ann", [], [single])
    assert left.path not in tenants.fetch_entries("users", "ann")
    assert tenants.fetch_tracker("users", "ann")["groups"] == {single.state.app_id: tenants.get_name("dev")}
    single.delete()
    tenants.wait_for_removal("users", "ann")
    wait_for_usage("groups", "dev", [], [other_user])
    assert tenants.fetch_tracker("groups", "dev")["applications"] == [other_user.state.app_id]
    other_user.delete()
    tenants.wait_for_removal("users", "bob")
    wait_for_usage("groups", "dev", [], [])
    assert get_vcore(tenants.fetch_entries("groups", "dev")[cluster.root], "maxResources") == 2000


@pytest.mark.exclusive
@pytest.mark.parametrize("kind", ["users", "groups"])
def test_unused_tracker_goes_with_its_limit(cluster, tenants, kind):
    root_queue = cluster.get_queue("root")
    root_queue.update(limits=[tenants.build_limit(kind, "ann", slots=3)])
    assert get_vcore(tenants.fetch_entries(kind, "ann")["root"], "maxResources") == 300
    root_queue.update(limits=[])
    tenants.wait_for_removal(kind, "ann")


def test_tracker_of_an_active_user_follows_each_change_of_the_wildcard_limit(cluster, tenants):
    named_limit = tenants.build_limit("users", "bob", slots=7, applications=7)
    queue = cluster.queue(limits=[tenants.build_limit("users", "*", slots=2, applications=2)])
    for user in "ann", "bob":
        tenants.submit(queue, user).wait_running()

    def fetch_limits():
        entries = [tenants.fetch_entries("users", user)[queue.path] for user in ("ann", "bob")]
        return [(get_vcore(entry, "maxResources"), entry.get("maxApplications", 0)) for entry in entries]

    assert fetch_limits() == [(200, 2), (200, 2)]
    for limits, expected in (
        ([tenants.build_limit("users", "*", slots=2, applications=3)], [(200, 3), (200, 3)]),
        ([named_limit, tenants.build_limit("users", "*", slots=4, applications=3)], [(400, 3), (700, 7)]),
        ([tenants.build_limit("users", "*", slots=5)], [(500, 0), (500, 0)]),
        ([named_limit], [(0, 0), (700, 7)]),
        ([], [(0, 0), (0, 0)]),
    ):
        queue.update(limits=limits)
        assert fetch_limits() == expected, limits


@pytest.mark.parametrize("kind", ["users", "groups"])
def test_tracker_keeps_each_kind_of_limit_while_it_has_no_usage(cluster, tenants, kind):
    by_count, by_size, removed = cluster.queues(
        {
            "by-count": {"limits": [tenants.build_limit(kind, "ann", applications=1)]},
            "by-size": {"limits": [tenants.build_limit(kind, "ann", slots=1)]},
            "removed": {"limits": [tenants.build_limit(kind, "ann", slots=1)]},
        }
    )
    for queue in by_count, by_size:
        tenants.submit(queue, "ann").wait_running().delete()
    tenants.wait_for_usage(kind, "ann", {})

    def fetch_limits():
        entries = tenants.fetch_entries(kind, "ann")
        return entries[by_count.path]["maxApplications"], get_vcore(entries[by_size.path], "maxResources")

    assert fetch_limits() == (1, 100)
    removed.update(limits=[])
    assert fetch_limits() == (1, 100)


@pytest.mark.parametrize("limited_path", ["", "leaf"], ids=["parent", "leaf"])
def test_removed_group_limit_unlinks_the_running_applications(cluster, tenants, limited_path):
    (queue,) = cluster.queues(
        {"leaf": {}} | {limited_path: {"limits": [tenants.build_limit("groups", "dev", slots=1)]}}
    )
    tenants.submit(queue, "ann", "dev").wait_running()
    cluster.queues({limited_path: {"limits": []}})
    assert not tenants.fetch_tracker("users", "ann").get("groups")
    tenants.wait_for_usage("groups", "dev", {})
    assert queue.path not in tenants.fetch_entries("groups", "dev")
    tenants.submit(queue, "ann", "dev").wait_running()


def test_removed_user_limit_leaves_the_limit_of_an_idle_child_queue(cluster, tenants):
    child_limits = [tenants.build_limit("users", "ann", slots=1)]
    busy_queue, idle_queue = cluster.queues(
        {"": {"limits": [tenants.build_limit("users", "ann", slots=5)]}, "busy": {}, "idle": {"limits": child_limits}}
    )
    tenants.submit(busy_queue, "ann").wait_running()
    cluster.queues({"": {"limits": []}})
    tenants.submit(idle_queue, "ann", size=2).wait_pending(OVER_LIMIT)
