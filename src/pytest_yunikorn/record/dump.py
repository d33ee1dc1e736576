"""YuniKorn's full state dump, releases 1.6 to 1.9. A field that some release lacks may be None."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import field

from pytest_yunikorn.record.objects import Container, Data, Metadata, Pod, PodSpec, PodStatus, Taint, to_epoch_seconds
from pytest_yunikorn.record.resources import Quantities, Resources

# jq rewrites numbers of this size with an exponent.
Nanoseconds = int | float
ENDED_STATES = ("Completed", "Failed", "Rejected", "Expired")


class Tags(Data):
    """The allocation tags that identify a pod."""

    namespace: str = field(default="", name="kubernetes.io/meta/namespace")
    pod_name: str = field(default="", name="kubernetes.io/meta/podName")


class LogEntry(Data):
    """One reason why an ask was not allocated."""

    message: str = ""
    last_occurrence: Nanoseconds = 0
    count: int = 0


class Allocation(Data):
    """An allocation, or an ask that waits to become one."""

    uid: str = field(name="allocationKey")
    tags: Tags = field(default_factory=Tags, name="allocationTags")
    resource: Resources = {}
    priority: str = ""
    node_id: str = ""
    application_id: str = ""
    placeholder: bool = False
    placeholder_used: bool = False
    task_group_name: str = ""
    preempted: bool = False
    originator: bool = False
    required_node_id: str = ""
    triggered_preemption: bool = False
    allocation_log: list[LogEntry] = []
    # Both are the pod's creation time. An ask has only the first, and a foreign allocation only the second.
    request_time: Nanoseconds = 0
    allocation_time: Nanoseconds = 0

    @property
    def created(self) -> float:
        """The pod's creation time in seconds since the epoch, or 0."""
        return (self.allocation_time or self.request_time) / 1e9


class StateChange(Data):
    """One transition of an application's state."""

    time: Nanoseconds = 0
    application_state: str = ""


class PlaceholderData(Data):
    """An application's placeholder counters for one task group."""

    task_group_name: str = ""
    count: int = 0
    replaced: int = 0
    timedout: int = 0


class Application(Data):
    """An application in the core."""

    id: str = field(name="applicationID")
    queue_name: str = ""
    state: str = field(default="", name="applicationState")
    user: str = ""
    groups: list[str] = []
    rejected_message: str = ""
    submission_time: Nanoseconds = 0
    # In milliseconds, unlike the other times.
    start_time: int | float | None = None
    finished_time: Nanoseconds | None = None
    used_resource: Resources = {}
    pending_resource: Resources = {}
    requests: list[Allocation] = []
    allocations: list[Allocation] = []
    state_log: list[StateChange] = []
    placeholder_data: list[PlaceholderData] = []
    has_reserved: bool = False
    reservations: list[str] = []

    @property
    def ref(self) -> str:
        """The reference that findings use: app/ID."""
        return f"app/{self.id}"

    @property
    def states(self) -> list[str]:
        """The states that the application has entered, oldest first."""
        return [change.application_state for change in self.state_log]


class CoreNode(Data):
    """A node in the core."""

    name: str = field(name="nodeID")
    capacity: Resources = {}
    allocated: Resources = {}
    occupied: Resources = {}
    available: Resources = {}
    utilized: Resources = {}
    allocations: list[Allocation] = []
    foreign_allocations: list[Allocation] = []
    schedulable: bool = False
    is_reserved: bool = False
    reservations: list[str] = []


class PartitionNodes(Data):
    """The nodes of one partition."""

    nodes_info: list[CoreNode] = []


class QueueTemplate(Data):
    """The settings that a queue gives its dynamic children."""

    max_applications: int = 0
    max_resource: Resources = {}
    guaranteed_resource: Resources = {}
    properties: dict[str, str] = {}


class Queue(Data):
    """A queue in the core, with its children."""

    path: str = field(name="queuename")
    partition: str = ""
    status: str = ""
    is_leaf: bool = False
    is_managed: bool = False
    allocated_resource: Resources = {}
    pending_resource: Resources = {}
    preempting_resource: Resources = {}
    max_resource: Resources = {}
    guaranteed_resource: Resources = {}
    headroom: Resources = {}
    abs_used_capacity: Resources = {}
    max_running_apps: int = 0
    running_apps: int = 0
    properties: dict[str, str] = {}
    sorting_policy: str = ""
    preemption_delay: str | None = None
    quota_preemption_delay: str | None = None
    preemption_enabled: bool | None = None
    is_preemption_fence: bool | None = None
    is_priority_fence: bool | None = None
    priority_offset: int = 0
    template: QueueTemplate | None = None
    children: list["Queue"] = []

    @property
    def ref(self) -> str:
        """The reference that findings use: queue/PATH."""
        return f"queue/{self.path}"

    def walk(self) -> Iterator["Queue"]:
        """Yield this queue and its descendants, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


class PartitionCapacity(Data):
    """A partition's total and used resources."""

    capacity: Resources = {}
    used_capacity: Resources = {}


class NodeSortingPolicy(Data):
    """The node sorting policy in effect."""

    type: str = ""
    resource_weights: dict[str, float] = {}


class Partition(Data):
    """A partition's totals."""

    name: str = ""
    capacity: PartitionCapacity = field(default_factory=PartitionCapacity)
    node_sorting_policy: NodeSortingPolicy | None = None
    total_nodes: int = 0
    total_containers: int = 0
    applications: dict[str, int] = {}


class Configured(Data, rename="pascal"):
    """The base of the configuration's structs, which are dumped with Go's field names."""


class ConfiguredResources(Configured):
    """A queue's configured guarantee and maximum."""

    guaranteed: Quantities = {}
    max: Quantities = {}


class ConfiguredTemplate(Configured):
    """A queue's configured child template."""

    max_applications: int = 0
    properties: dict[str, str] = {}
    resources: ConfiguredResources = field(default_factory=ConfiguredResources)


class ConfiguredNodeSortPolicy(Configured):
    """A partition's configured node sorting policy."""

    type: str = ""
    resource_weights: dict[str, float] = {}


class ConfiguredQueue(Configured):
    """A queue as queues.yaml declares it."""

    name: str = ""
    resources: ConfiguredResources = field(default_factory=ConfiguredResources)
    max_applications: int = 0
    properties: dict[str, str] = {}
    limits: list[dict[str, Any]] = []
    submit_acl: str = field(default="", name="SubmitACL")
    admin_acl: str = field(default="", name="AdminACL")
    parent: bool = False
    child_template: ConfiguredTemplate | None = None
    queues: list["ConfiguredQueue"] = []

    def walk(self, parent: str = "") -> Iterator[tuple[str, "ConfiguredQueue"]]:
        """Yield the path and configuration of this queue and its descendants. `parent` is the path's prefix."""
        path = parent + self.name.lower()
        yield path, self
        for child in self.queues:
            yield from child.walk(path + ".")


class ConfiguredPreemption(Configured):
    """A partition's preemption settings."""

    enabled: bool = True
    quota_preemption_enabled: bool = False


class ConfiguredPartition(Configured):
    """A partition as queues.yaml declares it."""

    name: str = ""
    queues: list[ConfiguredQueue] = []
    limits: list[dict[str, Any]] = []
    placement_rules: list[dict[str, Any]] = []
    node_sort_policy: ConfiguredNodeSortPolicy | None = None
    preemption: ConfiguredPreemption = field(default_factory=ConfiguredPreemption)

    def get_queues_by_path(self) -> dict[str, ConfiguredQueue]:
        """Return every configured queue by its full path."""
        return dict(entry for root in self.queues for entry in root.walk())


class Extra(Data):
    """The config map's keys other than queues.yaml."""

    interval: str = field(default="1s", name="service.schedulingInterval")
    disable_gang_scheduling: str = field(default="", name="service.disableGangScheduling")
    volume_bind_timeout: str = field(default="10m", name="service.volumeBindTimeout")


class Config(Configured):
    """The scheduler's active configuration."""

    checksum: str = ""
    extra: Extra = field(default_factory=Extra)
    partitions: list[ConfiguredPartition] = []

    @property
    def partition(self) -> ConfiguredPartition:
        """The default partition's configuration, or an empty one."""
        for partition in self.partitions:
            if is_default_partition(partition.name):
                return partition
        return ConfiguredPartition()


class CachedNode(Data):
    """The shim's copy of a node."""

    uid: str = ""
    labels: dict[str, str] = {}
    taints: list[Taint] = []
    allocatable: Quantities = {}


class CachedPod(Data):
    """The shim's copy of a pod."""

    uid: str = ""
    creation_timestamp: datetime | None = None
    scheduler_name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    status: PodStatus = field(default_factory=PodStatus)
    containers: list[Container] = []

    @property
    def created(self) -> float:
        """The creation time in whole seconds since the epoch, or 0."""
        return to_epoch_seconds(self.creation_timestamp)

    def size(self) -> Resources:
        """Return the request of the pod's regular containers. The dump omits init containers and overhead."""
        return Pod(Metadata(), PodSpec(containers=self.containers), self.status).size()


class Assignment(Data):
    """The node to which the shim has assigned a pod."""

    uid: str = ""
    assigned_node: str = ""
    assumed: bool = False
    all_volumes_bound: bool = False


class CachedPriorityClass(Data):
    """The shim's copy of a priority class."""

    annotations: dict[str, str] = {}


class CacheStatistics(Data):
    """The counters of the shim's cache."""

    nodes: int = 0
    pods: int = 0
    assumed: int = 0
    pods_assigned: int = 0


class Cache(Data):
    """The shim's scheduler cache. Pods are keyed by NAMESPACE/NAME."""

    statistics: CacheStatistics = field(default_factory=CacheStatistics)
    nodes: dict[str, CachedNode] = {}
    pods: dict[str, CachedPod] = {}
    priority_classes: dict[str, CachedPriorityClass] = {}
    scheduling_state: dict[str, Assignment] = {}


class Diagnostics(Data):
    """The shim's section of the dump."""

    cache: Cache | None = None


class Build(Data):
    """The shim's build information."""

    build_version: str = ""
    is_plugin_version: str = ""


class ClusterInfo(Data):
    """The scheduler's start time and build."""

    start_time: Nanoseconds = 0
    rm_build_information: list[Build] = []


class Dump(Data):
    """A full state dump. It is not atomic: its sections are read one after another, starting at `timestamp`."""

    timestamp: Nanoseconds
    partitions: list[Partition] = []
    applications: list[Application] = []
    nodes: list[PartitionNodes] = []
    queues: list[Queue] = []
    config: Config = field(default_factory=Config)
    cluster_info: list[ClusterInfo] = []
    rm_diagnostics: Diagnostics = field(default_factory=Diagnostics)

    @property
    def version(self) -> str:
        """The build's version, or ""."""
        for info in self.cluster_info:
            if info.rm_build_information:
                return info.rm_build_information[0].build_version
        return ""

    @property
    def started(self) -> float:
        """The scheduler's start time in seconds since the epoch, or 0."""
        return self.cluster_info[0].start_time / 1e9 if self.cluster_info else 0

    def core_nodes(self) -> dict[str, CoreNode]:
        """Return the core's nodes by name."""
        return {node.name: node for partition in self.nodes for node in partition.nodes_info}

    def queue_tree(self) -> dict[str, Queue]:
        """Return the default partition's queues by path."""
        roots = [root for root in self.queues if is_default_partition(root.partition)]
        return {queue.path: queue for root in roots for queue in root.walk()}

    def live_apps(self) -> list[Application]:
        """Return the applications that have not ended."""
        return [app for app in self.applications if app.state not in ENDED_STATES]

    def app(self, app_id: str) -> Application | None:
        """Return the newest application with `app_id`. Ended ones stay listed, so an id can repeat."""
        matches = [app for app in self.applications if app.id == app_id]
        return max(matches, key=lambda app: (app.state not in ENDED_STATES, app.submission_time), default=None)


def is_default_partition(partition: str) -> bool:
    """Return whether `partition` is the one that the shim uses. It may have a "[cluster id]" prefix."""
    return partition.rpartition("]")[2].lower() == "default"


decode_dump = msgspec.json.Decoder(Dump).decode
