"""Mutations of a healthy record, each with the oracle that must report it."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pytest_yunikorn.record import dump, events, model, objects


@dataclass
class Mutation:
    """Changes `field` of one of the `targets` of a record. By default the change follows from its type."""

    oracle: str
    targets: Any
    field: str
    change: Any = None

    def apply(self, target, random_source):
        old = getattr(target, self.field)
        setattr(target, self.field, self.change(old) if self.change else _mutate_value(old, random_source))


def _mutate_value(value, random_source):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + random_source.randint(2, 50)
    if isinstance(value, str):
        return value + "x"
    if isinstance(value, list):
        return random_source.sample(value, len(value) - 1)
    name = random_source.choice(sorted(value) or ["vcore"])
    return value | {name: _mutate_value(value.get(name, 0), random_source)}


def list_apps(record):
    return [app for app in record.final.dump.live_apps() if app.allocations or app.requests]


def list_allocations(record):
    return [allocation for app in list_apps(record) for allocation in app.allocations]


def list_asks(record):
    return [ask for app in list_apps(record) for ask in app.requests]


def list_nodes(record):
    return list(record.final.dump.core_nodes().values())


def list_queues(record):
    return list(record.final.dump.queue_tree().values())


def list_managed_queues(record):
    return [
        queue for queue in list_queues(record) if queue.is_managed and queue.status == "Active" and queue.path != "root"
    ]


def list_leaves_with_flags(record):
    return [queue for queue in list_managed_queues(record) if queue.preemption_delay and queue.is_leaf]


def list_queue_configs(record):
    return [queue for _, queue in record.final.dump.config.partition.queues[0].walk()][1:]


def list_caches(record):
    return [record.final.dump.rm_diagnostics.cache]


def list_assignments(record):
    return [state for state in list_caches(record)[0].scheduling_state.values() if state.assigned_node]


def list_bound_pods(record):
    return [pod for pod in record.final.pods if pod.node and not pod.ended and not pod.foreign]


def list_pending_pods(record):
    return [pod for pod in record.final.pods if pod.waiting]


def list_gang_apps(record):
    return [app for app in list_apps(record) if app.placeholder_data]


def select_field(select, field):
    return lambda record: [getattr(target, field) for target in select(record)]


def select_having(select, field):
    return lambda record: [target for target in select(record) if getattr(target, field)]


def set_to(value):
    return lambda _: value


def select_history(name):
    """Only for the run that has what the mutation needs."""
    return lambda record: [record.history] if name in record.name else []


def select_snapshot(name):
    return lambda record: [record.final] if name in record.name else []


def change_specs(matches, **fields):
    """Changes the spec of these pods throughout a history."""
    return lambda changes: [
        replace(change, pod=replace(change.pod, spec=replace(change.pod.spec, **fields)))
        if matches(change.pod)
        else change
        for change in changes
    ]


def drop_placeholders(changes):
    return [change for change in changes if not change.pod.placeholder]


def shrink_nodes(changes):
    return [
        replace(change, node=replace(change.node, status=objects.NodeStatus({"cpu": "1m", "pods": "9"})))
        for change in changes
    ]


def change_leaf_queues(change):
    def changed(reloads):
        for queue in (queue for reload in reloads for queue in reload.root.walk() if queue.is_leaf):
            change(queue)
        return reloads

    return changed


def add_user_limit(reloads):
    for reload in reloads:
        reload.config.partition.queues[0].limits = [{"Users": ["*"], "MaxResources": {"vcore": "150m"}}]
    return reloads


def swap_originator(changes):
    return [next(change for change in changes if change.pod.name == "worker"), *changes]


def list_cut_queues(record):
    return (
        [queue for queue in list_queues(record) if queue.max_resource and queue.path != "root"]
        if "whole_pod" in record.name
        else []
    )


def list_low_priority_queues(record):
    return (
        [queue for queue in list_queues(record) if queue.path.endswith(".low") and queue.status == "Active"]
        if "exactly_one" in record.name
        else []
    )


def select_after_delay(select):
    def later(record):
        record.final.at += 1000
        return select(record)

    return later


def add_late_placeholder(changes):
    pod = next(change.pod for change in changes if change.pod.placeholder)
    return [*changes, model.PodChange(changes[-1].at + 1000, replace(pod, metadata=replace(pod.metadata, uid="new")))]


def select_restarted_history(record):
    if "test_control" not in record.name:
        return []
    record.history.events.append(events.SchedulerRestarted(at=record.final.at))
    return [record.history]


def enlarge_nodes(record):
    if "exactly_one" not in record.name:
        return []
    for queue in list_queues(record):
        queue.max_resource = {}
    for node in record.final.nodes:
        node.status.allocatable["cpu"] = "9"
    return list_nodes(record)


MUTATIONS = [
    # The core's applications.
    Mutation("O6c", list_apps, "used_resource"),
    Mutation("O6c", list_apps, "pending_resource"),
    Mutation("O6c", list_apps, "queue_name"),
    Mutation("IDENTITY", list_apps, "id"),
    Mutation("O6a", select_having(list_apps, "allocations"), "allocations"),
    Mutation("O6a", select_having(list_apps, "allocations"), "state", set_to("Completed")),
    Mutation("CLEAN", select_having(list_apps, "allocations"), "state", set_to("Failed")),
    Mutation("PROGRESS", select_having(list_apps, "requests"), "requests"),
    Mutation("TOTALS", list_apps, "has_reserved"),
    Mutation("TOTALS", select_having(list_apps, "reservations"), "reservations"),
    Mutation(
        "CLEAN",
        lambda record: [app for app in record.final.dump.applications if app.state == "Completing"],
        "state",
        set_to("New"),
    ),
    Mutation("O6a", list_allocations, "uid"),
    Mutation("O6a", list_allocations, "node_id"),
    Mutation("O5", list_allocations, "node_id"),
    Mutation("SIZE", list_allocations, "resource"),
    Mutation("SIZE", list_asks, "resource"),
    Mutation("CLEAN", list_asks, "uid"),
    Mutation("IDENTITY", list_allocations, "priority", set_to("77")),
    Mutation("IDENTITY", list_allocations, "application_id"),
    Mutation("IDENTITY", list_allocations, "placeholder"),
    Mutation("IDENTITY", list_allocations, "task_group_name"),
    Mutation(
        "IDENTITY",
        lambda record: [
            allocation for app in list_gang_apps(record) for allocation in app.allocations if not allocation.originator
        ],
        "originator",
    ),
    Mutation("O6a", list_allocations, "placeholder_used"),
    Mutation("O6a", list_allocations, "required_node_id"),
    Mutation("RELEASE", list_allocations, "preempted"),
    Mutation(
        "G3",
        lambda record: [allocation for allocation in list_allocations(record) if allocation.placeholder],
        "resource",
    ),
    Mutation(
        "G3",
        lambda record: [data for app in list_gang_apps(record) for data in app.placeholder_data if not data.timedout],
        "replaced",
    ),
    Mutation(
        "G3",
        lambda record: [data for app in list_gang_apps(record) for data in app.placeholder_data if not data.timedout],
        "count",
        set_to(1),
    ),
    # Its nodes.
    Mutation("O6d", list_nodes, "name"),
    Mutation("O6d", list_nodes, "schedulable"),
    *(Mutation("O6b", list_nodes, field) for field in ("capacity", "allocated", "occupied", "available")),
    Mutation("O6b", select_having(list_nodes, "allocations"), "allocations"),
    Mutation("O6b", select_having(list_nodes, "foreign_allocations"), "foreign_allocations"),
    Mutation(
        "SIZE",
        lambda record: [allocation for node in list_nodes(record) for allocation in node.foreign_allocations],
        "resource",
    ),
    Mutation(
        "O6a", lambda record: [allocation for node in list_nodes(record) for allocation in node.allocations], "resource"
    ),
    Mutation("TOTALS", list_nodes, "utilized"),
    Mutation("TOTALS", list_nodes, "is_reserved"),
    Mutation("TOTALS", list_nodes, "reservations", set_to(["nobody"])),
    Mutation("O6d", lambda record: record.final.dump.nodes, "nodes_info"),
    # Its queues and partition.
    *(Mutation("O6c", list_queues, f"{figure}_resource") for figure in ("allocated", "pending", "preempting")),
    Mutation(
        "O6c",
        lambda record: [queue for queue in list_queues(record) if queue.is_leaf and queue.pending_resource.get("pods")],
        "is_leaf",
    ),
    Mutation("TOTALS", list_queues, "headroom"),
    Mutation("TOTALS", select_having(list_queues, "max_resource"), "abs_used_capacity"),
    Mutation("TOTALS", list_queues, "running_apps"),
    *(
        Mutation("RELOAD", list_managed_queues, field)
        for field in ("path", "status", "is_managed", "max_resource", "guaranteed_resource", "max_running_apps")
    ),
    Mutation("RELOAD", list_managed_queues, "properties"),
    Mutation("RELOAD", select_having(list_managed_queues, "children"), "children"),
    *(
        Mutation("RELOAD", list_leaves_with_flags, field)
        for field in ("preemption_enabled", "is_preemption_fence", "is_priority_fence", "priority_offset")
    ),
    Mutation("RELOAD", list_leaves_with_flags, "preemption_delay", set_to("7s")),
    *(Mutation("RELOAD", list_queue_configs, field) for field in ("name", "max_applications", "properties")),
    Mutation("RELOAD", select_having(list_queue_configs, "queues"), "queues"),
    *(
        Mutation("RELOAD", select_field(list_queue_configs, "resources"), field, set_to({"vcore": "77"}))
        for field in ("max", "guaranteed")
    ),
    *(
        Mutation("TOTALS", lambda record: record.final.dump.partitions, field)
        for field in ("total_nodes", "total_containers")
    ),
    Mutation("TOTALS", lambda record: record.final.dump.partitions, "applications", set_to({"Running": 99})),
    *(
        Mutation("TOTALS", lambda record: [record.final.dump.partitions[0].capacity], field)
        for field in ("capacity", "used_capacity")
    ),
    # The shim's cache.
    Mutation("O2", list_assignments, "assigned_node"),
    Mutation("O4", list_assignments, "assigned_node"),
    Mutation("O2", list_assignments, "uid"),
    Mutation(
        "O3",
        lambda record: [] if record.history.before_restarts or "foreign" in record.name else list_assignments(record),
        "assumed",
    ),
    Mutation(
        "O2", lambda record: list_caches(record) if list_assignments(record) else [], "scheduling_state", set_to({})
    ),
    Mutation("O6d", list_caches, "nodes", set_to({})),
    Mutation("CACHE", select_having(list_caches, "pods"), "pods", set_to({})),
    *(
        Mutation("CACHE", lambda record: list(list_caches(record)[0].pods.values()), field)
        for field in ("uid", "labels", "annotations")
    ),
    Mutation("CACHE", lambda record: [pod.status for pod in list_caches(record)[0].pods.values()], "phase"),
    *(
        Mutation("CACHE", lambda record: list(list_caches(record)[0].nodes.values()), field)
        for field in ("uid", "labels", "taints")
    ),
    Mutation("CACHE", lambda record: list(list_caches(record)[0].nodes.values()), "allocatable", set_to({"cpu": "77"})),
    *(
        Mutation("CACHE", select_field(list_caches, "statistics"), field)
        for field in ("nodes", "pods", "assumed", "pods_assigned")
    ),
    # The API's objects.
    *(Mutation(oracle, select_field(list_bound_pods, "spec"), "node_name", set_to("")) for oracle in ("O1", "O6a")),
    Mutation("O6a", select_field(list_bound_pods, "spec"), "scheduler_name"),
    Mutation("O6a", select_field(list_bound_pods, "metadata"), "uid"),
    Mutation("O6a", select_field(list_bound_pods, "status"), "phase", set_to("Succeeded")),
    Mutation("IDENTITY", select_field(list_bound_pods, "spec"), "priority"),
    Mutation("SIZE", select_field(list_bound_pods, "spec"), "overhead", set_to({"cpu": "5m"})),
    Mutation("SIZE", select_field(list_bound_pods, "spec"), "resources", set_to(objects.Requirements({"cpu": "7"}))),
    Mutation(
        "SIZE",
        select_field(list_bound_pods, "spec"),
        "init_containers",
        set_to([objects.Container("i", objects.Requirements({"cpu": 7}))]),
    ),
    Mutation(
        "SIZE",
        lambda record: [pod.spec.containers[0].resources for pod in list_bound_pods(record)],
        "requests",
        set_to({"cpu": "7"}),
    ),
    Mutation(
        "SIZE",
        lambda record: [status for pod in list_bound_pods(record) for status in pod.status.container_statuses],
        "allocated_resources",
        set_to({"cpu": 7}),
    ),
    Mutation("O6b", lambda record: [node.status for node in record.final.nodes], "allocatable", set_to({"cpu": "77"})),
    Mutation("O6d", lambda record: [node.metadata for node in record.final.nodes], "name"),
    # The history, and elapsed time.
    Mutation("G1", select_history("test_control"), "pods", drop_placeholders),
    Mutation("G2", select_snapshot("test_originator_survives"), "at", lambda at: at + 1000),
    Mutation(
        "G2",
        lambda record: [
            app for app in list_apps(record) if any(allocation.placeholder for allocation in app.allocations)
        ],
        "state",
        set_to("Failed"),
    ),
    Mutation(
        "G4",
        lambda record: [
            change
            for app in record.final.dump.applications
            if "expiry[Hard]" in record.name and app.id == record.final.pods[0].app_id
            for change in app.state_log[2:]
        ],
        "application_state",
        set_to("Accepted"),
    ),
    Mutation(
        "G4",
        lambda record: [app for app in list_gang_apps(record) if "Resuming" in app.states],
        "state_log",
        set_to([dump.StateChange(0, "Failing")]),
    ),
    Mutation(
        "G4",
        lambda record: [
            pod.status
            for pod in record.final.pods
            if pod.ended and (setattr(pod.metadata, "creation_timestamp", None) or True)
        ],
        "phase",
        set_to("Pending"),
    ),
    Mutation("O6b", select_history("test_control"), "nodes", shrink_nodes),
    Mutation(
        "QUOTA",
        select_history("exactly_one"),
        "reloads",
        change_leaf_queues(lambda queue: queue.max_resource.update(vcore=1)),
    ),
    Mutation("QUOTA", select_history("exactly_one"), "reloads", add_user_limit),
    Mutation("QUOTA", select_after_delay(list_cut_queues), "max_resource", set_to({"vcore": 100})),
    Mutation(
        "LAWS",
        select_history("exactly_one"),
        "pods",
        change_specs(lambda pod: pod.name.startswith("mid"), priority=999),
    ),
    Mutation("LAWS", select_history("exactly_one"), "pods", change_specs(lambda pod: True, preemption_policy="Never")),
    Mutation(
        "LAWS",
        select_history("ordinary_pod"),
        "reloads",
        change_leaf_queues(lambda queue: queue.guaranteed_resource.clear()),
    ),
    Mutation(
        "LAWS",
        select_history("ordinary_pod"),
        "reloads",
        change_leaf_queues(lambda queue: queue.guaranteed_resource.update(vcore=400)),
    ),
    Mutation(
        "LAWS",
        select_history("ordinary_pod"),
        "reloads",
        change_leaf_queues(lambda queue: queue.properties.update({"preemption.policy": "fence"})),
    ),
    Mutation(
        "LAWS",
        select_history("ordinary_pod"),
        "reloads",
        change_leaf_queues(lambda queue: queue.properties.update({"preemption.policy": "disabled"})),
    ),
    Mutation("VICTIM", select_history("ordinary_pod"), "pods", swap_originator),
    Mutation("THRIFT", enlarge_nodes, "capacity", set_to({"vcore": 9000, "pods": 99})),
    Mutation("PROGRESS", enlarge_nodes, "available", set_to({"vcore": 9000, "pods": 99})),
    Mutation(
        "GUARANTEE",
        select_after_delay(list_low_priority_queues),
        "properties",
        lambda old: old | {"priority.offset": "0"},
    ),
    *(
        Mutation("RESTART", lambda record: list_apps(record) if record.history.before_restarts else [], field)
        for field in ("submission_time", "user")
    ),
    *(
        Mutation(
            "RESTART", lambda record: list_leaves_with_flags(record) if record.history.before_restarts else [], field
        )
        for field in ("sorting_policy", "quota_preemption_delay")
    ),
    Mutation("RESTART", select_restarted_history, "pods", add_late_placeholder),
    *(
        Mutation("ALIVE", lambda record: [record.history], "log", lambda log, line=line: log + line)
        for line in ("POTENTIAL DEADLOCK:\n", "WARNING: DATA RACE\n", "panic: nil\n", "fatal error: concurrent map\n")
    ),
    Mutation(
        "ALIVE",
        lambda record: [record],
        "scheduler_failure",
        set_to(model.SchedulerFailure("exit", "exited with status 2")),
    ),
]

# Fields of the dump that no oracle compares with anything. They are identifiers, or select the objects of a check.
UNCOMPARED_FIELDS = {
    dump.Tags: "*",
    dump.LogEntry: "*",
    dump.Allocation: {"tags", "triggered_preemption", "allocation_log", "request_time", "allocation_time"},
    dump.StateChange: {"time"},
    dump.PlaceholderData: {"task_group_name", "timedout"},
    dump.Application: {"placeholder_data", "groups", "rejected_message", "start_time", "finished_time"},
    dump.Queue: {"partition", "template"},
    dump.Partition: {"name", "capacity", "node_sorting_policy"},
    dump.ConfiguredQueue: {"resources", "limits", "submit_acl", "admin_acl", "parent", "child_template"},
    dump.QueueTemplate: "*",
    dump.NodeSortingPolicy: "*",
    dump.ConfiguredTemplate: "*",
    dump.ConfiguredNodeSortPolicy: "*",
    dump.ConfiguredPreemption: "*",
    dump.ConfiguredPartition: "*",
    dump.Extra: "*",
    dump.Config: "*",
    dump.CachedPod: {"creation_timestamp", "scheduler_name", "status", "containers"},
    dump.Assignment: {"all_volumes_bound"},
    dump.CachedPriorityClass: "*",
    dump.Cache: {"statistics", "priority_classes"},
    dump.Diagnostics: "*",
    dump.Build: "*",
    dump.ClusterInfo: "*",
    dump.Dump: "*",
}
