"""Constructs small runs in which all three views agree, for the tests of oracles.

A test describes what happens, calls `build`, and may then corrupt the record. Sizes are in slots of 100m CPU.
"""

import copy
from datetime import UTC, datetime

from msgspec.structs import replace

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.policy import queue_config
from pytest_yunikorn.record import dump, model, objects
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.resources import subtract_resources, sum_resources
from pytest_yunikorn.state.cluster_state import group_by
from pytest_yunikorn.state.usage import get_queue_ancestry

PLACEHOLDER_ANNOTATIONS = {objects.PLACEHOLDER: "true", objects.TASK_GROUP_NAME: "w"}
QUOTA_DELAY = {"quota.preemption.delay": "1s"}
START_TIME = 1_800_000_000.0
NAMESPACE = "ns"


def to_resources(slots):
    return {"vcore": round(slots * 100)} if slots else {}


def to_quantities(slots):
    return {"vcore": f"{round(slots * 100)}m"} if slots else {}


def find_violations(record):
    """Return the class names of the record's violations."""
    return {type(finding).__name__ for finding in evaluate_oracles(record).violations}


def find_exemption_reasons(record):
    return {exemption.reason.id for exemption in evaluate_oracles(record).exemptions}


class RunBuilder:
    def __init__(self, release="1.9.0"):
        self.release = release
        self.now = START_TIME
        self.history = model.History(START_TIME)
        self.partition = dump.ConfiguredPartition("default", [dump.ConfiguredQueue("root", submit_acl="*")])
        self.nodes = {}
        self.pods = {}
        # By application id, the path of its queue.
        self.app_queues = {}
        self.reload()

    def wait(self, seconds):
        self.now += seconds

    def reload(self):
        """Record the current `partition` as a new configuration."""
        self.wait(0.01)
        config = self._build_config(f"checksum-{len(self.history.reloads)}")
        self.history.reloads.append(model.Reload(self.now, self.now, config, self._build_queue_tree([], {})))

    def configure_queue(self, path, guaranteed=0, maximum=0, **fields):
        """Add or replace a queue, whose parent must exist. `fields` are those of `dump.ConfiguredQueue`."""
        parent_path, _, name = path.rpartition(".")
        parent = self.partition.get_queues_by_path()[parent_path]
        resources = dump.ConfiguredResources(to_quantities(guaranteed), to_quantities(maximum))
        parent.queues = [each for each in parent.queues if each.name != name]
        parent.queues.append(dump.ConfiguredQueue(name, resources, **fields))
        self.reload()

    def add_node(self, name="n1", slots=4):
        allocatable = {"cpu": f"{slots * 100}m", "pods": "110"}
        self.nodes[name] = objects.Node(objects.Metadata(name, uid=name), status=objects.NodeStatus(allocatable))
        self.history.nodes.append(model.NodeChange(self.now, self.nodes[name]))

    def submit(self, name, queue="root.a", size=1, app=None, annotations=None, **spec):
        """Create a pending pod, whose UID is its name. `spec` has fields of `objects.PodSpec`."""
        app_id = app or name
        self.app_queues[app_id] = queue
        metadata = objects.Metadata(
            name,
            NAMESPACE,
            name,
            creation_timestamp=datetime.fromtimestamp(int(self.now), UTC),
            labels={objects.APP_ID: app_id},
            annotations=annotations or {},
        )
        container = objects.Container("main", objects.Requirements({"cpu": f"{round(size * 100)}m"}))
        self._update(objects.Pod(metadata, objects.PodSpec(scheduler_name="yunikorn", containers=[container], **spec)))
        self._add_core_event(name, ChangeType.ADD, ChangeDetail.APPLICATION_REQUEST)

    def bind(self, name, node="n1"):
        self._add_core_event(name, ChangeType.ADD, ChangeDetail.APPLICATION_ALLOCATION)
        pod = self.pods[name]
        self._update(replace(pod, spec=replace(pod.spec, node_name=node), status=objects.PodStatus("Running")))

    def run_pod(self, name, queue="root.a", node="n1", **options):
        self.submit(name, queue, **options)
        self.bind(name, node)

    def delete(self, name):
        self.wait(0.01)
        self.history.pods.append(model.PodChange(self.now, self.pods.pop(name), deleted=True))

    def evict(self, name, is_terminating=False):
        """Preempt a pod. A terminating one stays until `delete`."""
        self._add_core_event(name, ChangeType.REMOVE, ChangeDetail.ALLOCATION_PREEMPTED)
        if is_terminating:
            pod = self.pods[name]
            self._update(
                replace(pod, metadata=replace(pod.metadata, deletion_timestamp=datetime.fromtimestamp(self.now, UTC)))
            )
        else:
            self.delete(name)

    def build(self):
        """Return the record, with a final snapshot that follows from the steps so far."""
        self.wait(0.01)
        pods = list(self.pods.values())
        pods_by_app = group_by(pods, lambda pod: pod.app_id)
        apps = [self._build_application(app_id, pods_by_app[app_id]) for app_id in self.app_queues]
        allocations_by_node = group_by((each for app in apps for each in app.allocations), lambda each: each.node_id)
        nodes = [self._build_node(node, allocations_by_node[node.name]) for node in self.nodes.values()]
        capacity = sum_resources(node.capacity for node in nodes)
        root = self._build_queue_tree(apps, capacity)
        partition = dump.Partition(
            "default",
            dump.PartitionCapacity(capacity, root.allocated_resource),
            total_nodes=len(nodes),
            total_containers=len([pod for pod in pods if pod.node]),
            applications={"Running": root.running_apps},
        )
        state_dump = dump.Dump(
            self.now * 1e9,
            [partition],
            apps,
            [dump.PartitionNodes(nodes)],
            [root],
            self.history.reloads[-1].config,
            [dump.ClusterInfo((START_TIME - 100) * 1e9, [dump.Build(self.release)])],
            dump.Diagnostics(self._build_cache()),
        )
        snapshot = model.Snapshot(self.now, state_dump, pods, list(self.nodes.values()))
        subject = model.SystemUnderTest(release=self.release)
        return model.Record(model.RECORD_FORMAT, subject=subject, final=snapshot, history=self.history)

    def _update(self, pod):
        self.wait(0.01)
        self.pods[pod.name] = pod
        self.history.pods.append(model.PodChange(self.now, pod))

    def _add_core_event(self, name, change_type, detail):
        self.wait(0.01)
        pod, events = self.pods[name], self.history.core_events
        events.append(
            CoreEvent(
                self.now, 0, len(events), ObjectType.APPLICATION, change_type, detail, pod.app_id, name, "", pod.size()
            )
        )

    def _build_config(self, checksum):
        return dump.Config(checksum, dump.Extra("0s"), [copy.deepcopy(self.partition)])

    def _build_application(self, app_id, pods):
        app = dump.Application(app_id, self.app_queues[app_id], user="nobody", submission_time=START_TIME * 1e9)
        for pod in pods:
            entry = dump.Allocation(pod.uid, dump.Tags(NAMESPACE, pod.name), pod.size(), str(pod.spec.priority))
            entry.node_id, entry.application_id = pod.node, app_id
            entry.placeholder, entry.task_group_name = pod.placeholder, pod.task_group
            entry.required_node_id = pod.required_node
            (app.allocations if pod.node else app.requests).append(entry)
        app.used_resource = sum_resources(each.resource for each in app.allocations if not each.placeholder)
        app.pending_resource = sum_resources(each.resource for each in app.requests)
        app.state = "Completing"
        if app.allocations:
            app.state = "Running"
        elif app.requests:
            app.state = "Accepted"
        app.state_log = [dump.StateChange(self.now * 1e9, app.state)]
        return app

    def _build_node(self, node, app_allocations):
        allocations = [replace(each) for each in app_allocations]
        capacity, allocated = node.capacity(), sum_resources(each.resource for each in allocations)
        available = subtract_resources(capacity, allocated)
        utilized = _to_percentages(allocated, capacity)
        schedulable = not node.spec.unschedulable
        return dump.CoreNode(node.name, capacity, allocated, {}, available, utilized, allocations, [], schedulable)

    def _build_queue_tree(self, apps, capacity):
        queues = {}
        for path, configured in self.partition.get_queues_by_path().items():
            parent = queues.get(path.rpartition(".")[0])
            own_apps = [app for app in apps if path in get_queue_ancestry(app.queue_name)]
            queue = queues[path] = dump.Queue(path, "default", "Active", not configured.queues, True)
            queue.allocated_resource = sum_resources(each.resource for app in own_apps for each in app.allocations)
            queue.pending_resource = sum_resources(app.pending_resource for app in own_apps)
            queue.max_resource = (
                queue_config.parse_configured_resources(configured.resources.max) if parent else capacity
            )
            queue.guaranteed_resource = queue_config.parse_configured_resources(configured.resources.guaranteed)
            queue.headroom = dict(parent.headroom) if parent else {}
            for name, maximum in queue.max_resource.items():
                remaining = maximum - queue.allocated_resource.get(name, 0)
                queue.headroom[name] = min(remaining, queue.headroom.get(name, remaining))
            queue.abs_used_capacity = _to_percentages(queue.allocated_resource, queue.max_resource)
            queue.max_running_apps = configured.max_applications
            queue.running_apps = len([app for app in own_apps if app.state == "Running"])
            inherited = queue_config.get_inherited_properties(parent.properties) if parent else {}
            queue.properties = properties = inherited | configured.properties
            queue.preemption_delay = f"{queue_config.get_preemption_delay(properties):g}s"
            queue.preemption_enabled = queue_config.get_preemption_policy(properties) != "disabled"
            queue.is_preemption_fence = queue_config.get_preemption_policy(properties) == "fence"
            queue.is_priority_fence = queue_config.is_priority_fence(properties)
            queue.priority_offset = queue_config.get_priority_offset(properties)
            if parent:
                parent.children.append(queue)
        return queues["root"]

    def _build_cache(self):
        cache = dump.Cache()
        for name, node in self.nodes.items():
            cache.nodes[name] = dump.CachedNode(name, node.metadata.labels, node.spec.taints, node.status.allocatable)
        for name, pod in self.pods.items():
            metadata, key = pod.metadata, f"{NAMESPACE}/{name}"
            cache.pods[key] = dump.CachedPod(
                uid=name,
                creation_timestamp=metadata.creation_timestamp,
                scheduler_name=pod.spec.scheduler_name,
                labels=metadata.labels,
                annotations=metadata.annotations,
                status=pod.status,
            )
            cache.scheduling_state[key] = dump.Assignment(name, pod.node)
        assigned_count = len([pod for pod in self.pods.values() if pod.node])
        cache.statistics = dump.CacheStatistics(len(self.nodes), len(self.pods), 0, assigned_count)
        return cache


def _to_percentages(usage, capacity):
    return {name: 100 * usage.get(name, 0) // amount for name, amount in capacity.items() if amount > 0}
