"""Values of the REST API that no oracle compares: health checks, histories of usage, and descriptive fields."""

import time

import pytest

from e2e.decisions.preemption_helpers import add_nodes_with_spare_quota, build_preemptor_options
from e2e.decisions.rest_helpers import PARTITION, fetch_application, fetch_node, fetch_queue
from pytest_yunikorn import TaskGroup

EMBEDDED_CORE = pytest.mark.embedded_core


@EMBEDDED_CORE
def test_health_check_fails_only_while_a_node_is_overcommitted(cluster, queue, faults):
    cluster.configure({"health.checkInterval": "50ms"})
    faults.restart_scheduler()  # The checks include counters of errors since the start.
    node, _ = cluster.nodes(2, slots=4, simulated=True)
    queue.submit(size=2, node=node).wait_running()
    queue.submit(scheduler="another", spec={"nodeName": node.name}).wait_running()

    def fetch_health():
        health = cluster.rest.get("scheduler", "healthcheck")
        messages = [check["DiagnosisMessage"] for check in health["HealthChecks"] if not check["Succeeded"]]
        return health["Healthy"], messages

    node.resize(2)
    cluster.wait_equal("the health", fetch_health, (False, [f'Nodes with negative resources: ["{node.name}"]']))
    node.resize(3)
    cluster.wait_equal("the health", fetch_health, (True, []))
    checks = cluster.rest.get("scheduler", "healthcheck")["HealthChecks"]
    assert {(check["Name"], check["DiagnosisMessage"]) for check in checks} >= {
        ("Scheduling errors", "There were 0 scheduling errors logged in the metrics"),
        ("Failed nodes", "There were 0 failed nodes logged in the metrics"),
        ("Negative resources", "Partitions with negative resources: []"),
        ("Consistency of data", "Partitions with inconsistent data: []"),
        ("Consistency of data", "Nodes with inconsistent data: []"),
        ("Orphan allocation on node check", "Orphan allocations: []"),
        ("Orphan allocation on app check", "OrphanAllocations: []"),
    }


@EMBEDDED_CORE
def test_resource_history_separates_used_preempted_and_placeholder_time(cluster):
    cluster.require(yunikorn="1.7.0")
    node, victim_node = cluster.nodes(2, slots=7, simulated=True)
    queue, preemptor_queue = cluster.queues({"a": {}, "b": build_preemptor_options(7)})
    start_time = time.time()
    gang = queue.submit_gang(task_groups=[TaskGroup(members=1, size=3, node=node)], size=0, with_members=False)
    gang.wait_running()
    ended = queue.submit(app="gang", size=2, node=node).wait_running()
    queue.submit(app="gang", size=7, node=victim_node).wait_running()
    cluster.hold("the pod to run", lambda: ended.phase == "Running", 1)  # The history counts whole seconds.
    ended.delete()
    gang.submit_members().wait_running()
    preemptor_queue.submit(size=7, node=victim_node).wait_bound()
    history = cluster.rest.get(*PARTITION, "application", gang.app_id)["resourceHistory"]
    for name, vcore in ("resourceUsage", 200), ("placeholderResource", 300), ("preemptedResource", 700):
        assert history[name].keys() == {"UNKNOWN"}, name  # The instance type of a node without that label.
        totals = history[name]["UNKNOWN"]
        assert 1 <= totals["pods"] <= time.time() - start_time, name
        assert totals["vcore"] == vcore * totals["pods"], name


@EMBEDDED_CORE
def test_queue_lists_its_relatives_and_its_gathering_gang(cluster):
    cluster.nodes(1, simulated=True)
    parent, queue, sibling = cluster.queues({"p": {}, "p.a": {}, "p.b": {}})
    gang = queue.submit_gang(task_groups=[TaskGroup("a", 1, size=2), TaskGroup("b", 1, blocked=True)])
    gang.wait_placeholders(running=1, pending=1)

    parent_paths = [fetch_queue(cluster, path).get("parent") for path in ("root", parent.path, queue.path)]
    assert parent_paths == [None, cluster.root, parent.path]
    assert sorted(fetch_queue(cluster, parent.path)["childNames"]) == [queue.path, sibling.path]
    assert "children" not in fetch_queue(cluster, parent.path)
    gathering_ids = [fetch_queue(cluster, each.path).get("allocatingAcceptedApps") for each in (parent, queue, sibling)]
    assert gathering_ids == [[gang.app_id], [gang.app_id], None]
    task_groups = cluster.rest.get(*PARTITION, "application", gang.app_id)["placeholderData"]
    assert {group["taskGroupName"]: group["minResource"]["vcore"] for group in task_groups} == {"a": 200, "b": 100}


@EMBEDDED_CORE
def test_allocation_reports_when_its_placeholder_was_created(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(members=1, with_members=False)
    (placeholder,) = gang.wait_placeholders(running=1)
    cluster.next_second()
    (member,) = gang.submit_members().wait_running()
    core_node = cluster.rest.get(*PARTITION, "node", node.name)
    allocation = next(each for each in core_node["allocations"] if each["allocationKey"] == member.uid)
    assert allocation["requestTime"] == placeholder.state.created * 1e9
    assert allocation["allocationTime"] == member.state.created * 1e9
    assert allocation["allocationDelay"] == allocation["allocationTime"] - allocation["requestTime"]


@EMBEDDED_CORE
@pytest.mark.exclusive
def test_partition_reports_each_placement_rule_with_its_parent_and_filter(cluster):
    parent_rule = {"name": "fixed", "value": "root.team", "create": True}
    cluster.configure(
        placementrules=[
            {"name": "provided", "create": True, "parent": parent_rule, "filter": {"users": ["ann"]}},
            {"name": "user", "create": True, "parent": parent_rule, "filter": {"type": "deny", "groups": ["dev"]}},
            {"name": "fixed", "value": "pool", "create": True, "parent": parent_rule, "filter": {"users": ["^a.*"]}},
            {
                "name": "tag",
                "value": "namespace",
                "create": True,
                "parent": parent_rule,
                "filter": {"groups": ["^d.*"]},
            },
            {"name": "provided", "filter": {"users": ["ann", "bob"]}},
            {"name": "provided", "filter": {"groups": ["dev", "ops"]}},
            {"name": "provided", "create": True},
        ]
    )
    *rules, recovery = cluster.rest.get(*PARTITION, "placementrules")
    rules[4]["filter"]["userList"].sort()
    rules[5]["filter"]["groupList"].sort()
    assert [(rule["name"], rule["parameters"], rule.get("filter")) for rule in rules] == [
        ("provided", {"create": "true"}, {"type": "allow", "userList": ["ann"]}),
        ("user", {"create": "true"}, {"type": "deny", "groupList": ["dev"]}),
        ("fixed", {"queue": "pool", "create": "true", "qualified": "false"}, {"type": "allow", "userExp": "^a.*"}),
        ("tag", {"tagName": "namespace", "create": "true"}, {"type": "allow", "groupExp": "^d.*"}),
        ("provided", {"create": "false"}, {"type": "allow", "userList": ["ann", "bob"]}),
        ("provided", {"create": "false"}, {"type": "allow", "groupList": ["dev", "ops"]}),
        ("provided", {"create": "true"}, None),
    ]
    expected_parent = {"name": "fixed", "parameters": {"queue": "root.team", "create": "true", "qualified": "true"}}
    assert [rule.get("parentRule") for rule in rules] == [expected_parent] * 4 + [None] * 3
    assert recovery["name"] == "recovery"


def test_autoscaler_is_asked_only_for_the_pods_that_fit_their_limits(cluster):
    cluster.require(yunikorn="1.9.0")
    cluster.nodes(4, slots=1.9, simulated=True)
    _, queue, limited_queue, open_queue = cluster.queues(
        {"p": {"max": 5}, "p.a": {}, "b": {"limits": [{"users": ["ann"], "maxresources": 5}]}, "c": {}}
    )
    groups = [queue.submit_app("queue", 3, size=2), limited_queue.submit_app("user", 3, size=2, user="ann")]
    for pods in groups:
        for pod in pods:
            pod.wait_asking()
    for _ in range(2):  # The second pod is marked in a later round than the first.
        open_queue.submit(size=2).wait_unschedulable()
    for pods in groups:
        reasons = [pod.state.status.condition("PodScheduled").reason for pod in pods]
        assert reasons.count("Unschedulable") == 2
        requests = cluster.rest.get(*PARTITION, "application", pods[0].state.app_id)["requests"]
        assert sorted(request.get("triggeredScaleUp", False) for request in requests) == [False, True, True]


@EMBEDDED_CORE
def test_foreign_pod_is_reported_as_preemptable(cluster, queue):
    cluster.require(yunikorn="1.7.0")
    (node,) = cluster.nodes(1, simulated=True)
    queue.submit(scheduler="another", spec={"nodeName": node.name})
    (allocation,) = cluster.wait(
        "its allocation", lambda: cluster.rest.get(*PARTITION, "node", node.name).get("foreignAllocations")
    )
    assert allocation["preemptable"]


@EMBEDDED_CORE
def test_resource_history_of_a_replacement_or_a_recovered_pod_starts_at_its_allocation(cluster, queue):
    cluster.require(yunikorn="1.7.0")
    node, other_node = cluster.nodes(2, simulated=True)
    start_time = time.time()
    pods = [queue.submit("created-bound", spec={"nodeName": node.name})]
    for name, member_node in ("same-node", node), ("other-node", other_node):
        gang = queue.submit_gang(name, task_groups=[TaskGroup(members=1, node=node)], size=0, with_members=False)
        pods += gang.wait_running().submit_members(node=member_node)
    for pod in pods:
        pod.wait_running().wait("to be allocated", pod.allocation)
    cluster.hold("the pods to run", lambda: all(pod.phase == "Running" for pod in pods), 1)
    for pod in pods:
        pod.delete()
        pod.wait("to be released", lambda pod=pod: not pod.allocation())
        usage = fetch_application(cluster, pod)["resourceHistory"]["resourceUsage"]
        assert 1 <= usage["UNKNOWN"]["pods"] <= time.time() - start_time, pod.name


@EMBEDDED_CORE
def test_cluster_and_node_report_their_identity(cluster):
    (node,) = cluster.nodes(1, simulated=True)
    (cluster_info,) = cluster.rest.get("clusters")
    (partition,) = cluster.rest.get("partitions")
    (build_info,) = cluster_info["rmBuildInformation"]
    assert "buildVersion" in build_info
    assert build_info["rmId"] == partition["clusterId"]
    assert (cluster_info["partition"], partition["name"], partition["state"]) == ("default", "default", "Active")
    assert 0 < cluster_info["startTime"] <= partition["lastStateTransitionTime"]
    assert cluster.rest.get(*PARTITION, "queues")["partition"] == "default"
    core_node = fetch_node(cluster, node)
    assert node.name in core_node["attributes"].values()
    # The shim names this attribute si.io/hostname, so only the embedded core reports a host name.
    assert core_node.get("hostName") == core_node["attributes"].get("si/hostname")


@EMBEDDED_CORE
@pytest.mark.exclusive
def test_partition_reports_its_node_sort_policy(cluster):
    default_weights = {"vcore": 1, "memory": 1}
    for policy, weights, expected_weights in (
        ("binpacking", {}, default_weights),
        ("binpacking", {"vcore": 2}, {"vcore": 2}),
        ("fair", {"memory": 0.5}, {"memory": 0.5}),
    ):
        cluster.configure(nodesortpolicy={"type": policy, "resourceweights": weights})
        (partition,) = cluster.rest.get("partitions")
        assert partition["nodeSortingPolicy"] == {"type": policy, "resourceWeights": expected_weights}


@EMBEDDED_CORE
def test_queue_reports_the_effect_of_valid_invalid_and_absent_properties(cluster):
    cluster.require(yunikorn="1.7.0")
    # Each property, a valid value, its field, and that field's value with the valid value and by default.
    cases = [
        ("application.sort.policy", "fair", "sortingPolicy", "fair", "fifo"),
        ("application.sort.priority", "disabled", "prioritySorting", False, True),
        ("priority.offset", "-7", "priorityOffset", -7, None),
        ("priority.policy", "fence", "isPriorityFence", True, False),
        ("preemption.policy", "fence", "isPreemptionFence", True, False),
        ("preemption.delay", "42s", "preemptionDelay", "42s", "30s"),
    ]
    valid_queue, invalid_queue, default_queue, disabled_queue = cluster.queues(
        {
            "valid": {"properties": {key: value for key, value, *_ in cases}},
            "invalid": {"properties": {key: "invalid" for key, *_ in cases}},
            "default": {"properties": {"preemption.delay": None}},
            "disabled": {"properties": {"preemption.policy": "disabled"}},
        }
    )
    valid, invalid, default = [fetch_queue(cluster, each.path) for each in (valid_queue, invalid_queue, default_queue)]
    for key, _, field, valid_value, default_value in cases:
        actual = (valid.get(field), invalid.get(field), default.get(field))
        assert actual == (valid_value, default_value, default_value), key
    assert (valid["preemptionEnabled"], fetch_queue(cluster, disabled_queue.path)["preemptionEnabled"]) == (True, False)
    assert [fetch_queue(cluster, path)["sortingPolicy"] for path in ("root", cluster.root)] == ["fair", "fair"]


@EMBEDDED_CORE
def test_properties_of_root_apply_after_a_reload_and_after_a_restart(cluster, faults):
    cluster.require(yunikorn="1.7.0")
    root_queue = cluster.get_queue("root")
    root_queue.update(properties={"application.sort.priority": "disabled"})
    assert not fetch_queue(cluster, "root")["prioritySorting"]
    faults.restart_scheduler()
    assert not fetch_queue(cluster, "root")["prioritySorting"]


@EMBEDDED_CORE
def test_current_priority_is_that_of_the_highest_pending_ask_plus_the_offsets(cluster):
    cluster.nodes(1, slots=1, simulated=True)
    queues = cluster.queues({"p": {"priority": 100}, "p.a": {"priority": 10}, "p.b": {}})
    _, first_queue, second_queue = queues
    no_ask = -(2**31)

    def wait_for_priorities(*expected):
        def fetch_priorities():
            return tuple(fetch_queue(cluster, queue.path)["currentPriority"] for queue in queues)

        cluster.wait_equal("the priorities of p, p.a and p.b", fetch_priorities, expected)

    wait_for_priorities(no_ask, no_ask, no_ask)
    first_queue.submit(app="app", priority_class=cluster.priority_class(50)).wait_bound()
    wait_for_priorities(no_ask, no_ask, no_ask)
    low = first_queue.submit(app="app", size=2, priority_class=cluster.priority_class(-3))
    wait_for_priorities(107, 7, no_ask)
    high = second_queue.submit(size=2, priority_class=cluster.priority_class(9))
    wait_for_priorities(109, 7, 9)
    high.delete()
    wait_for_priorities(107, 7, no_ask)
    low.delete()
    wait_for_priorities(no_ask, no_ask, no_ask)


@EMBEDDED_CORE
def test_totals_omit_a_resource_type_once_its_amount_is_zero(cluster):
    cluster.require(yunikorn="1.9.0")  # Earlier releases keep the zeros of a node's capacity.
    widget = f"example.com/{cluster.id}"
    node, spare_node = cluster.nodes(2, {widget: 1}, simulated=True)
    victim_queue, queue = cluster.queues({"a": {}, "b": build_preemptor_options({widget: 1})})
    options = {"app": "app", "user": cluster.id, "node": node}
    ordinary = victim_queue.submit(**options).wait_bound()

    def list_totals_with_widgets():
        application = fetch_application(cluster, ordinary)
        core_queue = fetch_queue(cluster, victim_queue.path)
        core_node = fetch_node(cluster, node)
        totals = {name: application.get(name) for name in ("usedResource", "pendingResource")}
        totals |= {
            f"queue {name}": core_queue.get(f"{name}Resource") for name in ("allocated", "pending", "preempting")
        }
        totals |= {f"node {name}": core_node.get(name) for name in ("allocated", "available")}
        totals["user"] = cluster.rest.get(*PARTITION, "usage", "user", cluster.id)["queues"]["resourceUsage"]
        return {name for name, total in totals.items() if widget in (total or {})}

    victim_queue.submit(size={widget: 1}, **options).wait_bound()
    allocated_totals = {"usedResource", "queue allocated", "node allocated", "user"}
    assert list_totals_with_widgets() == allocated_totals
    victim_queue.submit(size={widget: 1}, **options).wait_asking().delete()
    cluster.wait_equal("the totals with widgets", list_totals_with_widgets, allocated_totals)
    queue.submit(size={widget: 1}, node=node).wait_bound().delete()
    cluster.wait_equal("the totals with widgets", list_totals_with_widgets, {"node available"})
    node.resize({widget: 0})
    spare_node.delete()
    (new_node,) = cluster.nodes(1, {widget: 0}, simulated=True)
    for each in node, new_node:
        core_node = fetch_node(cluster, each)
        assert widget not in core_node["capacity"] | core_node["available"]
    cluster.wait("root's maximum to omit widgets", lambda: widget not in fetch_queue(cluster, "root")["maxResource"])


@EMBEDDED_CORE
@pytest.mark.exclusive
def test_health_check_reports_the_reservations_per_node(cluster, queue):
    cluster.configure({"health.checkInterval": "50ms"})
    (node,) = add_nodes_with_spare_quota(cluster, 1, slots=1)
    queue.submit(required_node=node).wait_bound()
    queue.submit(required_node=node).wait_asking()

    def fetch_reservation_check():
        checks = cluster.rest.get("scheduler", "healthcheck")["HealthChecks"]
        return [(check["Succeeded"], check["DiagnosisMessage"]) for check in checks if "Reservation" in check["Name"]]

    ratio = 1 / len(cluster.dump().core_nodes())
    cluster.wait_equal("the check", fetch_reservation_check, [(True, f"Reservation/node nr ratio: [{ratio:f}]")])
