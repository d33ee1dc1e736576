"""The scheduler's multi-phase operations, and the interruptions that can occur between two phases.

Uniformly random steps seldom reach these states. Any operation combines with any interruption, and no combination has
an expected outcome.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from pytest_yunikorn.explorer.builder import RandomScenarioBuilder
from pytest_yunikorn.explorer.sampler import PARENT_QUEUE
from pytest_yunikorn.scenario import steps

# A pod that has been pending for this many seconds gets a reservation.
RESERVATION_DELAY = 2.5


@dataclass(frozen=True)
class StepPattern:
    """An operation or an interruption: its relative probability, its steps, and the features that it requires."""

    weight: float
    add_steps: Callable[[RandomScenarioBuilder], object]
    features: set[str] = field(default_factory=set)


def _add_nodes(builder: RandomScenarioBuilder, count_choices: list[int]) -> list[steps.Node]:
    shared_fields = {}
    if builder.rng.random() < 0.6:
        shared_fields["slots"] = builder.build_node().slots
    node_count = builder.rng.choice(count_choices)
    return [builder.add_step(builder.build_node(), **shared_fields) for _ in range(node_count)]


def _add_queue(builder: RandomScenarioBuilder, **settings: Any) -> str:
    name = builder.generate_name("q")
    if builder.sample_feature("trees", 0.7):
        name = f"{PARENT_QUEUE}.{name}"
        if PARENT_QUEUE not in builder.get_names("queue"):
            builder.add_step(builder.build_queue(PARENT_QUEUE))
    return builder.add_step(builder.build_queue(name), **settings).name


def _add_full_nodes(builder: RandomScenarioBuilder, **queue_settings: Any) -> str:
    """Add nodes, and a queue whose pods use all or most of their capacity. Return the queue's name."""
    rng = builder.rng
    nodes = _add_nodes(builder, [1, 1, 2, 2, 3])
    default_settings = {"guaranteed": rng.choice([0, 0, 0, 1, 2]), "max": 0}
    queue = _add_queue(builder, **(default_settings | queue_settings))
    # With 0, each pod has a random size.
    uniform_size = rng.choice([0, 0, 0, 1, 2, nodes[0].slots])
    is_single_application = rng.random() < 0.5
    for node in nodes:
        remaining_slots = max(1, node.slots - rng.choice([0, 0, 0, 1, 2]))
        while remaining_slots:
            size = min(uniform_size, remaining_slots) or rng.randint(1, remaining_slots)
            pod = builder.add_step(builder.build_unconstrained_pod(queue), size=size)
            if len(nodes) > 1:
                pod.node = node.name
            if is_single_application:
                pod.app = "app"
                pod.named_by = "default"
            remaining_slots -= size
    if rng.random() < 0.35:
        # Most clusters have available capacity that pending pods cannot use.
        tainted_node = builder.add_step(builder.build_node())
        builder.add_step(steps.ChangeNode(node=tainted_node.name, do="taint"))
    return queue


def _delay_deletions(builder: RandomScenarioBuilder) -> None:
    """Make the scheduler's next pod deletion slow, with a finalizer, a grace period or a delayed call."""
    gangs = builder.get_names("gang")
    if builder.rng.random() >= 0.6:
        builder.add_step(steps.Fault(do="delay", call="delete"))
    elif gangs:
        builder.add_step(steps.ChangePod(pod=gangs[-1], do="hold", placeholder=True))
    else:
        changes: dict[str, Any] = builder.rng.choice([{"grace": 1}, {"finalizer": True}])
        for index, step in enumerate(builder.steps):
            if isinstance(step, steps.Pod):
                builder.steps[index] = replace(step, **changes)


def _add_preemptor(builder: RandomScenarioBuilder) -> None:
    """Add a queue, and a pod that is within its guarantee and larger than the available capacity of any used node."""
    nodes = builder.get_steps(steps.Node)
    used_slots = {node.name: 0 for node in nodes}
    for pod in builder.get_steps(steps.Pod):
        used_slots[pod.node or nodes[0].name] += pod.size
    used_nodes = [node for node in nodes if used_slots[node.name]] or nodes
    largest_capacity = max(node.slots for node in used_nodes)
    available_slots = max(node.slots - used_slots[node.name] for node in used_nodes)
    size = min(largest_capacity, max(available_slots, 0) + builder.rng.choice([1, 1, 1, 2, 2, 3, 4]))
    queue = _add_queue(builder, guaranteed=size + builder.rng.choice([0, 0, 1, 2]), max=0)
    builder.add_step(builder.build_unconstrained_pod(queue), size=size)


def _add_daemon_pod(builder: RandomScenarioBuilder) -> None:
    pod = builder.build_unconstrained_pod(builder.choose_leaf_queue())
    builder.add_step(pod, size=builder.rng.randint(1, 2), node=builder.choose_name("node"), via="daemon")


def _start_bind(builder: RandomScenarioBuilder) -> None:
    _add_nodes(builder, [1, 2])
    queue = _add_queue(builder)
    builder.add_step(steps.Fault(do="delay", call="bind"))
    candidates = [builder.build_unconstrained_pod(queue), builder.build_pod(), builder.build_gang()]
    builder.add_step(builder.rng.choice(candidates))


def _start_preemption(builder: RandomScenarioBuilder) -> None:
    _add_full_nodes(builder)
    if builder.rng.random() < 0.35:
        _delay_deletions(builder)
    _add_preemptor(builder)


def _start_required_node_preemption(builder: RandomScenarioBuilder) -> None:
    _add_full_nodes(builder)
    _delay_deletions(builder)
    _add_daemon_pod(builder)


def _start_quota_preemption(builder: RandomScenarioBuilder) -> None:
    maximum_choices = [12]
    if "trees" in builder.features:
        builder.add_step(steps.Queue(name=PARENT_QUEUE, max=12, quota_delay=1))
        maximum_choices.append(0)
    queue = _add_full_nodes(builder, quota_delay=1, max=builder.rng.choice(maximum_choices))
    # A parent's maximum must not be below its child's, so the parent is reduced only if the child has none.
    if not builder.get_queue_step(queue).max:
        queue = queue.partition(".")[0]
    builder.add_step(builder.build_quota_reduction(queue))
    if builder.rng.random() < 0.5:
        _delay_deletions(builder)
        builder.add_step(steps.Wait(seconds=2))


def _start_reservation(builder: RandomScenarioBuilder) -> None:
    _add_full_nodes(builder)
    builder.add_step(builder.build_unconstrained_pod(builder.choose_leaf_queue()), size=builder.rng.randint(1, 3))
    builder.add_step(steps.Wait(seconds=RESERVATION_DELAY))


def _start_limit_backlog(builder: RandomScenarioBuilder) -> None:
    """Add pods that fit on the nodes and are blocked by a limit."""
    rng = builder.rng
    _add_nodes(builder, [1, 2])
    limit_field = rng.choice(["max", "max", "max_applications", "user_max", "user_applications", "group_max"])
    if limit_field != "max":
        builder.features.add("limits")
    queue = builder.add_step(steps.Queue(name=builder.generate_name("q")), **{limit_field: rng.randint(1, 2)}).name
    for _ in range(rng.randint(2, 5)):
        pod = builder.build_unconstrained_pod(queue)
        builder.add_step(rng.choice([pod, pod, builder.build_workload()]), queue=queue, size=1)


def _start_contention(builder: RandomScenarioBuilder) -> None:
    """Make pods of several queues pending, and then add capacity for some of them, so that their order matters."""
    rng = builder.rng
    (node,) = _add_nodes(builder, [1])
    queues = [_add_queue(builder) for _ in range(rng.randint(1, 3))]
    for _ in range(rng.randint(5, 9)):
        builder.add_step(builder.build_unconstrained_pod(rng.choice(queues)), hurry=True)
    builder.steps[-1].hurry = False
    builder.add_step(steps.ChangeNode(node=node.name, do="resize", slots=node.slots + rng.randint(3, 6)))


def _start_partial_gang(builder: RandomScenarioBuilder) -> None:
    """Add a gang that slightly exceeds the nodes' capacity, and may be about to time out."""
    total_slots = sum(node.slots for node in _add_nodes(builder, [1, 1, 2]))
    _add_queue(builder, max=0)
    gang = builder.add_step(builder.build_gang(), size=2, members=total_slots // 2 + 1)
    for _ in range(builder.rng.randint(0, 2)):
        builder.add_step(builder.build_member())
    if gang.timeout < RESERVATION_DELAY:
        _delay_deletions(builder)
        builder.add_step(steps.Wait(seconds=RESERVATION_DELAY))


def _start_placeholder_replacement(builder: RandomScenarioBuilder) -> None:
    """Add a member that replaces a placeholder, on the same node or on another."""
    rng = builder.rng
    node_names = [node.name for node in _add_nodes(builder, [1, 2, 2, 2])]
    _add_queue(builder, max=0)
    builder.add_step(builder.build_gang(), members=rng.choice([1, 1, 2]), node=rng.choice([None, *node_names]))
    _delay_deletions(builder)
    builder.add_step(builder.build_member(), node=rng.choice(node_names))


def _start_application_completion(builder: RandomScenarioBuilder) -> None:
    _add_nodes(builder, [1, 2])
    queue = _add_queue(builder)
    candidates: list[steps.Submission] = [builder.build_unconstrained_pod(queue), builder.build_gang()]
    submission = builder.add_step(builder.rng.choice(candidates))
    builder.add_step(steps.ChangePod(pod=submission.name, do=builder.rng.choice(["finish", "delete"])))


# An operation enables its features for the rest of the scenario.
OPERATIONS = {
    "bind": StepPattern(1, _start_bind),
    "preemption": StepPattern(4, _start_preemption, {"guarantees"}),
    "required node preemption": StepPattern(1, _start_required_node_preemption, {"daemons"}),
    "quota enforcement": StepPattern(1, _start_quota_preemption, {"quota preemption"}),
    "reservation": StepPattern(1.5, _start_reservation),
    "limit backlog": StepPattern(1.5, _start_limit_backlog),
    "contention": StepPattern(1.5, _start_contention, {"priorities", "properties"}),
    "partial gang": StepPattern(1, _start_partial_gang, {"gangs"}),
    "placeholder replacement": StepPattern(2, _start_placeholder_replacement, {"gangs"}),
    "application completion": StepPattern(0.5, _start_application_completion),
}


def _terminate_pod(builder: RandomScenarioBuilder) -> None:
    builder.add_step(builder.build_pod_change(["delete", "kill", "finish"]))


def _resize_pod(builder: RandomScenarioBuilder) -> None:
    builder.add_step(builder.build_pod_change(["resize"]))


def _delete_node(builder: RandomScenarioBuilder) -> None:
    builder.add_step(builder.build_node_change(["delete", "delete", "delete", "flap"]))


def _update_node(builder: RandomScenarioBuilder) -> None:
    builder.add_step(builder.build_node_change(["cordon", "taint", "resize", "resize"]))


def _remove_queue(builder: RandomScenarioBuilder) -> None:
    builder.add_step(steps.RemoveQueue(queue=builder.choose_name("queue")))


def _add_sibling_pod(builder: RandomScenarioBuilder) -> None:
    pods = builder.get_steps(steps.Pod)
    if builder.get_names("gang"):
        builder.add_step(builder.build_member())
    elif pods:
        sibling = builder.build_unconstrained_pod(pods[-1].queue)
        builder.add_step(sibling, app=pods[-1].app or pods[-1].name, named_by="default")


# An interruption needs only that the cluster supports its features.
INTERRUPTIONS = {
    "pod termination": StepPattern(2, _terminate_pod),
    "pod resize": StepPattern(0.7, _resize_pod, {"resizes"}),
    "node deletion": StepPattern(2, _delete_node),
    "node update": StepPattern(1, _update_node),
    "node addition": StepPattern(0.7, lambda builder: builder.add_step(builder.build_node())),
    "queue update": StepPattern(1, lambda builder: builder.add_step(builder.build_queue_change())),
    "partition update": StepPattern(0.7, lambda builder: builder.add_step(builder.build_partition())),
    "queue removal": StepPattern(0.5, _remove_queue),
    "scheduler restart": StepPattern(2, lambda builder: builder.add_step(steps.Restart())),
    "watch hold": StepPattern(0.7, lambda builder: builder.add_step(builder.build_watch_hold()), {"watches"}),
    "preemptor": StepPattern(2, _add_preemptor),
    "daemon pod": StepPattern(0.7, _add_daemon_pod),
    "sibling pod": StepPattern(1, _add_sibling_pod),
}


def release_finalizers(builder: RandomScenarioBuilder) -> None:
    """Add steps that remove every finalizer, so that the operation can complete."""
    for change in builder.get_steps(steps.ChangePod):
        if change.do == "hold":
            builder.add_step(change, do="release")
    for pod in builder.get_steps(steps.Pod):
        if pod.finalizer:
            builder.add_step(steps.ChangePod(pod=pod.name, do="release", hurry=True))
