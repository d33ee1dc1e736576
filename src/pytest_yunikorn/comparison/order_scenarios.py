"""Generates scenarios in which the scheduler must choose: among pending pods, among nodes, or among victims."""

import random
from typing import Any

from pytest_yunikorn.scenario.steps import ChangeNode, Node, Partition, Pod, Queue, Step, Wait

# Creation times are whole seconds, so only this wait gives two applications or pods a defined order of age.
NEXT_SECOND = Wait(seconds=1)
# No pod fits until it is resized. A new node would become usable in the middle of the scheduling cycle that its
# registration starts, which makes the first allocation random.
SMALL_NODE = Node(name="n1", slots=1)
# Few distinct values, so that ties occur and the next sort key decides.
POD_SIZES = [2, 2, 3, 4, 5, 7]
PRIORITIES = [0, 0, 1, 2]
QUEUE_PROPERTY_PROBABILITIES = {
    ("application.sort.policy", "fair"): 0.35,
    ("application.sort.priority", "disabled"): 0.2,
    ("priority.policy", "fence"): 0.15,
    ("priority.offset", "1"): 0.15,
}
LEAF_LIMITS = [
    ("max", 9),
    ("max_applications", 1),
    ("user_max", 7),
    ("user_applications", 1),
    ("group_max", 9),
    ("group_applications", 1),
]


def _generate_node_growth(rng: random.Random) -> list[Step]:
    """Pods wait in queues with different guarantees until the node grows."""
    leaf_names = rng.choice([["p.a"], ["p.a", "p.b"], ["p.a", "p.b", "p.c"], ["p.a", "p.b", "q.c"]])
    steps: list[Step] = [SMALL_NODE, Queue(name="p", properties=_choose_properties(rng))]
    for name in leaf_names:
        steps.append(Queue(name=name, guaranteed=rng.choice([0, 4, 7, 12]), properties=_choose_properties(rng)))
    steps += _generate_backlog(rng, leaf_names)
    steps.append(_build_node_growth(steps))
    return steps


def _generate_quota_increase(rng: random.Random) -> list[Step]:
    """Pods wait below a maximum that none of them fits. One reload then makes several nodes available at once."""
    leaf_names = rng.choice([["p.a"], ["p.a", "p.b"], ["p.a", "p.b", "p.c"]])
    steps: list[Step] = []
    if rng.random() < 0.4:
        steps.append(Partition(node_sort="binpacking"))
    for number in range(1, rng.randint(2, 3) + 1):
        steps.append(Node(name=f"n{number}", slots=rng.choice([20, 20, 30]), memory=rng.choice([20, 20, 40])))
    parent_properties = _choose_properties(rng)
    steps.append(Queue(name="p", max=1, properties=parent_properties))
    steps += [Queue(name=name, properties=_choose_properties(rng)) for name in leaf_names]
    steps += _generate_backlog(rng, leaf_names)
    steps.append(Queue(name="p", max=rng.choice([20, 100]), properties=parent_properties))
    return steps


def _generate_preemption(rng: random.Random) -> list[Step]:
    """Pods of different ages, priorities and roles fill the nodes. A pod of a guaranteed queue then needs some."""
    node_count = rng.randint(1, 2)
    steps: list[Step] = [Node(name=f"n{number}", slots=4) for number in range(1, node_count + 1)]
    steps += [Queue(name="a"), Queue(name="b", guaranteed=rng.choice([0, 1])), Queue(name="c", guaranteed=4)]
    uses_priorities = rng.random() < 0.5
    pod_count = 0
    for round_index, size in enumerate(rng.choice([[1, 1, 2], [2, 1, 1], [1, 2, 1], [2, 2]])):
        if round_index:
            steps.append(NEXT_SECOND)
        for node_number in range(1, node_count + 1):
            pod_count += 1
            queue_name = rng.choice(["a", "a", "b"])
            pod = Pod(name=f"p{pod_count}", queue=queue_name, size=size, node=f"n{node_number}")
            pod.app = f"{queue_name}{rng.randint(1, 2)}"
            pod.opts_out = rng.random() < 0.15
            if uses_priorities:
                pod.priority = rng.choice(PRIORITIES)
            steps.append(pod)
    priority = rng.choice([1, 2]) if uses_priorities else 0
    steps += [Pod(name="preemptor", queue="c", size=rng.randint(1, 3), priority=priority), Wait(seconds=0.5)]
    return steps


def _generate_limits(rng: random.Random) -> list[Step]:
    """Pods wait until the node grows, and then the limits of their queues and users admit only some."""
    parent = Queue(name="p", max=rng.choice([0, 12, 20]), max_applications=rng.choice([0, 0, 3]))
    steps: list[Step] = [SMALL_NODE, parent]
    leaf_names = ["p.a", "p.b"]
    for name in leaf_names:
        limits: dict[str, Any] = dict([rng.choice(LEAF_LIMITS)])
        queue = Queue(name=name, **limits)
        # YuniKorn refuses a child with more applications than its parent, which includes no limit.
        if parent.max_applications:
            queue.max_applications = rng.choice([1, 2])
        steps.append(queue)
    backlog = _generate_backlog(rng, leaf_names)
    user_by_application: dict[str | None, str] = {}
    for step in backlog:
        if isinstance(step, Pod):
            step.user = user_by_application.setdefault(step.app, rng.choice(["ann", "ann", "bob"]))
    return [*steps, *backlog, _build_node_growth(backlog)]


def _generate_backlog(rng: random.Random, leaf_names: list[str]) -> list[Step]:
    """Submit pods in rounds. Each round starts one application in each queue, and may extend the older ones."""
    uses_priorities = rng.random() < 0.5
    uses_memory = rng.random() < 0.3
    round_count = 3 if len(leaf_names) == 1 else 2
    steps: list[Step] = []
    pod_count = 0
    for round_number in range(1, round_count + 1):
        if round_number > 1:
            steps.append(NEXT_SECOND)
        for leaf_name in rng.sample(leaf_names, len(leaf_names)):
            for application_number in [round_number, rng.randint(1, round_number)]:
                pod_count += 1
                pod = Pod(name=f"p{pod_count}", queue=leaf_name, size=rng.choice(POD_SIZES))
                pod.app = f"{leaf_name.rpartition('.')[2]}{application_number}"
                if uses_priorities:
                    pod.priority = rng.choice(PRIORITIES)
                if uses_memory:
                    pod.memory = rng.choice(POD_SIZES)
                steps.append(pod)
    return steps


def _choose_properties(rng: random.Random) -> dict[str, str]:
    return dict(entry for entry, probability in QUEUE_PROPERTY_PROBABILITIES.items() if rng.random() < probability)


def _build_node_growth(steps: list[Step]) -> Step:
    slots = sum(step.size for step in steps if isinstance(step, Pod))
    return ChangeNode(node=SMALL_NODE.name, do="resize", slots=slots)


# A comparison uses these in turn, so that even a short one has every kind of decision.
ORDER_GENERATORS = (_generate_quota_increase, _generate_preemption, _generate_node_growth, _generate_limits)
