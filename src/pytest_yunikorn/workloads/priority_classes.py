"""Priority classes that are usable as soon as they are returned."""

from pytest_yunikorn.record.objects import ALLOW_PREEMPTION
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.queues import Queue


def create_priority_class(context: Context, value: int, *, preempts: bool, allow_preemption: bool | None) -> str:
    """Create a priority class with a unique name, and return that name."""
    name = context.generate_name(f"{context.id}-p")
    annotations = {}
    if allow_preemption is not None:
        annotations[ALLOW_PREEMPTION] = str(allow_preemption).lower()
    context.create(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name, "annotations": annotations},
            "value": value,
            "preemptionPolicy": "PreemptLowerPriority" if preempts else "Never",
        }
    )
    wait_for_priority_class(context, name)
    return name


def wait_for_priority_class(context: Context, name: str) -> None:
    """Wait until the API server's admission plugin and the shim both have the class `name` in their caches."""
    queue = Queue(context, context.parent_queue_path, context.namespaces[0])
    probe_pod = queue.manifest(f"probe-{context.id}", priority_class=name)

    def is_cached() -> bool:
        if not context.api.create(probe_pod, params={"dryRun": "All"}, ignore=[403]):
            return False
        cache = context.scheduler.fetch_dump().rm_diagnostics.cache
        return cache is None or name in cache.priority_classes

    context.monitor.wait(f"the API server and the scheduler to see priority class {name}", is_cached)
