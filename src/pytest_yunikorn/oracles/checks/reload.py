"""RELOAD: the queues have the configured limits and properties."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.findings import Message, ObjectFinding, compare_field
from pytest_yunikorn.oracles.registry import RELOAD, Checked, CheckResult
from pytest_yunikorn.policy import queue_config
from pytest_yunikorn.record.dump import ConfiguredQueue, Queue
from pytest_yunikorn.record.resources import parse_duration
from pytest_yunikorn.state.cluster_state import ClusterState


class QueueMissing(ObjectFinding, frozen=True):
    """A configured queue does not exist."""

    @override
    def describe(self) -> Message:
        return Message(f"{self.ref} is configured but missing", "a queue", "none")


class QueueNotRemoved(ObjectFinding, frozen=True):
    """A managed queue is still Active although the configuration no longer has it."""

    @override
    def describe(self) -> Message:
        return Message(f"{self.ref} is no longer configured", "Draining, or gone", "Active")


class CpuResourceConfigured(ObjectFinding, frozen=True):
    """A queue's configuration uses the resource type `cpu`, which is a mistake of its author's."""

    @override
    def describe(self) -> Message:
        summary = f"the configuration of {self.ref} names the resource cpu, which no pod requests from the core"
        return Message(summary, "vcore, the core's name for CPU", "cpu, which has no effect")


def _list_effective_properties(properties: dict[str, str]) -> list[tuple[str, str]]:
    return sorted(properties.items() - queue_config.BOUNDARY_PROPERTIES.items())


def _compare_queue(queue: Queue, configured: ConfiguredQueue, properties: dict[str, str]) -> Iterator[CheckResult]:
    fields: list[tuple[str, object, object]] = [
        ("properties", _list_effective_properties(properties), _list_effective_properties(queue.properties)),
        ("status", "Active", queue.status),
        ("isManaged", True, queue.is_managed),
    ]
    if queue.path != "root":
        guaranteed = queue_config.parse_configured_resources(configured.resources.guaranteed)
        fields += [
            ("maxResource", queue_config.parse_configured_resources(configured.resources.max), queue.max_resource),
            ("guaranteedResource", guaranteed, queue.guaranteed_resource),
            ("maxRunningApps", configured.max_applications, queue.max_running_apps),
        ]
    if queue.preemption_delay is not None:  # The dump has these fields from 1.7 on.
        policy = queue_config.get_preemption_policy(properties)
        fields += [
            ("preemptionEnabled", policy != "disabled", queue.preemption_enabled),
            ("isPreemptionFence", policy == "fence", queue.is_preemption_fence),
            ("isPriorityFence", queue_config.is_priority_fence(properties), queue.is_priority_fence),
            ("priorityOffset", queue_config.get_priority_offset(properties), queue.priority_offset),
        ]
        if queue.is_leaf:
            delay = queue_config.get_preemption_delay(properties)
            fields.append(("preemptionDelay", round(delay, 6), round(parse_duration(queue.preemption_delay), 6)))
    for field, expected, actual in fields:
        yield from compare_field(queue.ref, field, expected=expected, actual=actual, source="the configuration")


def _names_cpu(queue: ConfiguredQueue) -> bool:
    limit_resources = [limit.get("MaxResources", {}) for limit in queue.limits]
    return any(
        "cpu" in quantities for quantities in (queue.resources.max, queue.resources.guaranteed, *limit_resources)
    )


@RELOAD.add_check("queues_as_configured")
def check_queues_match_configuration(state: ClusterState) -> Iterator[CheckResult]:
    """Check that the managed queues are the configured ones, with their own and inherited settings."""
    configured_queues = state.dump.config.partition.get_queues_by_path()
    yield Checked([f"queue/{path}" for path in configured_queues], "configured queues")
    if not configured_queues:
        return
    properties_by_path: dict[str, dict[str, str]] = {"": {}}
    for path, configured in configured_queues.items():
        inherited = queue_config.get_inherited_properties(properties_by_path[path.rpartition(".")[0]])
        properties_by_path[path] = inherited | configured.properties
        if path in state.queues:
            yield from _compare_queue(state.queues[path], configured, properties_by_path[path])
        else:
            yield QueueMissing(f"queue/{path}")
        if _names_cpu(configured):
            yield CpuResourceConfigured(f"queue/{path}", advisory=True, grace_period=0)
    for path, queue in state.queues.items():
        if queue.is_managed and queue.status == "Active" and path not in configured_queues:
            yield QueueNotRemoved(queue.ref)
