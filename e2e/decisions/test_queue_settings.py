"""Keys of queues.yaml at start-up, and reloads that change or remove them on an existing queue."""

import time
from datetime import datetime

import pytest
import yaml

from e2e.decisions.admission_helpers import (
    REJECTED,
    assert_application_is_held,
    assert_placements,
    submit_with_queue_name,
)
from e2e.key_marks import at_startup, at_startup_and_by_reload, by_reload
from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD
from e2e.quota_preemption_helpers import build_delay_properties

NO_DELAY = {"preemption.delay": "1ms"}
BACKOFF = "application.unschedasks.backoff"
BACKOFF_DELAY = "application.unschedasks.backoff.delay"
RULE_KEYS = [f"placementrules.{key}" for key in ("name", "create", "value", "parent")]
FILTER_KEYS = [f"placementrules.filter.{key}" for key in ("type", "users", "groups")]


def assert_keeps_running(cluster, victim, *preemptors):
    for preemptor in preemptors:
        preemptor.wait_asking()
    cluster.hold(f"{victim.name} to keep running", lambda: victim.phase == "Running", 0.3)


@at_startup(*RULE_KEYS, *FILTER_KEYS, "queues.name", "queues.parent", "queues.queues")
@pytest.mark.embedded_core
@APPLICATION_STARTS_WITHOUT_POD
def test_placement_rules_apply_at_startup(cluster, faults):
    _, leaf, fallback = cluster.queues({"users": {"child_template": {}}, "leaf": {}, "fallback": {}})
    parent_rule = {"name": "fixed", "value": f"{cluster.root}.users"}
    rules = [
        {"name": "user", "create": True, "parent": parent_rule, "filter": {"type": "allow", "users": ["ann"]}},
        {"name": "provided", "filter": {"type": "deny", "groups": ["guests"]}},
        {"name": "fixed", "value": fallback.path, "filter": {"groups": ["guests"]}},
    ]
    cluster.configure(placementrules=rules)
    faults.restart_scheduler()
    cluster.nodes(1, simulated=True)
    assert_placements(
        (leaf.submit("by-user", user="ann"), f"{cluster.root}.users.ann"),
        (leaf.submit("provided", user="bob"), leaf.path),
        (leaf.submit("filtered", user="eve", groups=["guests"]), fallback.path),
        (cluster.get_queue("users").submit("to-parent", user="bob"), REJECTED),
        (submit_with_queue_name(cluster, "absent", "not-created", user="bob"), REJECTED),
    )


@at_startup("partitions.limits", "limits.maxresources", "limits.maxapplications", "queues.resources.max")
@pytest.mark.embedded_core
def test_limits_of_the_partition_and_wildcards_apply_at_startup(cluster, faults):
    limits = [{"groups": ["dev"], "maxresources": 2}, {"groups": ["*"], "maxapplications": 1}]
    by_group, by_maximum, unlimited = cluster.queues({"group": {"limits": limits}, "max": {"max": 2}, "unlimited": {}})
    cluster.configure(limits=[{"users": ["ann"], "maxresources": 4}, {"users": ["*"], "maxresources": 3}])
    faults.restart_scheduler()
    cluster.nodes(1, slots=40, simulated=True)
    for queue, options, limit, reason in (
        (unlimited, {"user": "ann"}, 4, "user quota"),
        (unlimited, {"user": "bob"}, 3, "user quota"),
        (by_group, {"user": "eve", "groups": ["dev"]}, 2, "user quota"),
        (by_maximum, {"user": "joe"}, 2, "queue quota"),
    ):
        queue.submit(size=limit, **options).wait_running()
        queue.submit(**options).wait_pending(reason)
    by_group.submit(user="amy", groups=["ops"]).wait_running()
    assert_application_is_held(cluster, by_group.submit(user="sue", groups=["sales"]))


@at_startup("preemption.policy", "preemption.delay", "queues.resources.guaranteed")
@pytest.mark.embedded_core
def test_preemption_settings_of_queues_apply_at_startup(cluster, faults):
    ordinary, protected, eager, delayed, fenced = cluster.queues(
        {
            "ordinary": {},
            "protected": {"properties": {"preemption.policy": "disabled"}},
            "eager": {"guaranteed": 2, "properties": NO_DELAY},
            "delayed": {"guaranteed": 1, "properties": {"preemption.delay": "1h"}},
            "fenced": {"guaranteed": 1, "properties": NO_DELAY | {"preemption.policy": "fence"}},
        }
    )
    faults.restart_scheduler()
    first_node, second_node = cluster.nodes(2, slots=1, simulated=True)
    victim = ordinary.submit(node=first_node).wait_running()
    protected_pod = protected.submit(node=second_node).wait_running()
    blocked_pods = [delayed.submit(node=first_node), fenced.submit(node=first_node), eager.submit(node=second_node)]
    assert_keeps_running(cluster, victim, *blocked_pods)
    for pod in blocked_pods[:2]:
        pod.delete()  # Either could take the victim's node.
    eager.submit(node=first_node).wait_bound()
    assert (victim.phase, protected_pod.phase) == ("Gone", "Running")


@at_startup("partitions.preemption.enabled")
@pytest.mark.embedded_core
def test_preemption_is_disabled_at_startup(cluster, faults):
    victim_queue, queue = cluster.queues({"a": {}, "b": {"guaranteed": 1, "properties": NO_DELAY}})
    cluster.configure(preemption={"enabled": False})
    faults.restart_scheduler()
    cluster.nodes(1, slots=1, simulated=True)
    assert_keeps_running(cluster, victim_queue.submit().wait_running(), queue.submit())


@at_startup("partitions.preemption.quotapreemptionenabled", "quota.preemption.delay")
@pytest.mark.embedded_core
def test_quota_preemption_is_enabled_at_startup(cluster, faults):
    cluster.require(yunikorn="1.9.0")  # 1.8 checks the timer only while a pod is pending: YUNIKORN-3249.
    queue = cluster.queue(max=2, properties=build_delay_properties(1))
    cluster.configure(preemption={"quotapreemptionenabled": True})
    faults.restart_scheduler()
    cluster.nodes(1, simulated=True)
    pods = queue.submit_app(pods=2).wait_running()
    start_time = time.monotonic()
    queue.update(max=1)
    cluster.wait_equal("the number of running pods", lambda: len(pods.in_phase("Running")), 1)
    assert time.monotonic() - start_time >= 1


@at_startup_and_by_reload(BACKOFF, BACKOFF_DELAY)
@pytest.mark.embedded_core
def test_backoff_starts_at_its_threshold_and_lasts_for_its_delay(cluster, configure):
    def fetch_backoff_deadline(pod):
        return cluster.rest.get("partition", "default", "application", pod.state.app_id).get("backoffDeadline")

    cluster.require(yunikorn="1.8.0")
    queue = cluster.queue()
    queue.update(properties={BACKOFF: "2", BACKOFF_DELAY: "1h"})
    configure()
    cluster.nodes(1, simulated=True)
    options = {"selector": {"absent": "label"}}
    below_threshold = queue.submit("below", **options).wait_pending("does not help")
    above_threshold = queue.submit_app("above", 3, **options)[0].wait_asking()
    deadline = cluster.wait("a backoff deadline", lambda: fetch_backoff_deadline(above_threshold))
    # Builds after 1.9 report nanoseconds instead of a timestamp.
    end_time = datetime.fromisoformat(deadline).timestamp() if isinstance(deadline, str) else deadline / 1e9
    assert end_time - time.time() == pytest.approx(3600, abs=60)
    assert not fetch_backoff_deadline(below_threshold)


@by_reload("queues.resources.max")
@pytest.mark.embedded_core
def test_reload_adds_raises_and_removes_a_maximum(cluster):
    cluster.nodes(1, slots=20, simulated=True)
    parent, queue = cluster.queues({"parent": {}, "parent.leaf": {}})
    queue.submit(size=2).wait_running()
    queue.update(max=2)
    pod = queue.submit().wait_pending("queue quota")
    queue.update(max=3)
    pod.wait_running()
    pod = queue.submit(size=3).wait_pending("queue quota")
    parent.update(max=5)
    # A maximum in which every type is zero is no maximum.
    queue.update(max={"cpu": 0})
    queue.submit(size=2).wait_running()
    assert not pod.node
    parent.update(max={})
    pod.wait_running()
    # One type at zero makes that type unavailable.
    queue.update(max={"cpu": "2", "memory": 0})
    queue.submit(size={"memory": "1M"}).wait_pending("queue quota")
    queue.submit().wait_running()


@by_reload("queues.resources.guaranteed")
@pytest.mark.embedded_core
def test_reload_moves_a_guarantee_to_another_queue(cluster):
    cluster.nodes(1, slots=1, simulated=True)
    first_queue, second_queue = cluster.queues({"a": {"guaranteed": 1}, "b": {"properties": NO_DELAY}})
    victim = first_queue.submit().wait_running()
    cluster.queues({"a": {"guaranteed": {}}, "b": {"guaranteed": 1}})
    second_queue.submit().wait_bound()
    assert victim.phase == "Gone"


@at_startup("partitions.usergroupresolver.type")
@by_reload("partitions.usergroupresolver.type")
@pytest.mark.embedded_core
def test_resolver_of_the_startup_gives_a_user_without_groups_its_groups(cluster, faults, queue):
    def fetch_groups(user, **options):
        return queue.submit(user=user, **options).wait_running().application().groups

    cluster.require(yunikorn="1.8.0")
    # The only resolver that depends on nothing outside the scheduler. Its users are built in.
    cluster.configure(usergroupresolver={"type": "test"})
    faults.restart_scheduler()
    cluster.nodes(1, simulated=True)
    assert fetch_groups("testuser1") == ["group1000", "group1001"]
    assert fetch_groups("testuser2", groups=["given"]) == ["given"]
    cluster.configure(usergroupresolver={"type": ""})
    assert fetch_groups("testuser3") == ["group1001", "group1002", "group1003", "group1004"]


@at_startup_and_by_reload("partitions.name")
@pytest.mark.embedded_core
def test_further_partition_has_its_own_queues(cluster, faults, configure):
    data = cluster.config.data()
    document = yaml.safe_load(data["queues.yaml"])
    document["partitions"].append({"name": "second", "queues": [{"name": "a"}, {"name": "b"}]})
    cluster.config.write(data | {"queues.yaml": yaml.safe_dump(document)})
    configure()
    root = cluster.rest.get("partition", "second", "queues")
    assert sorted(child["queuename"] for child in root["children"]) == ["root.a", "root.b"]
    # The cleanup must replace this process, because a reload that removes a partition deadlocks it.
    faults.restart_scheduler()
