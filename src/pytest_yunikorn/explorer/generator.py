"""Generates random scenarios. Each uses a random subset of features, on nodes small enough to cause contention."""

import random
from collections.abc import Callable, Collection, Mapping

from pytest_yunikorn.explorer.builder import RandomScenarioBuilder
from pytest_yunikorn.explorer.config_builder import PARTITION_FEATURES
from pytest_yunikorn.explorer.operations import (
    INTERRUPTIONS,
    OPERATIONS,
    RESERVATION_DELAY,
    StepPattern,
    release_finalizers,
)
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.references import drop_dangling_references
from pytest_yunikorn.scenario.steps import Step
from pytest_yunikorn.settings import parse_version

# The probability that a scenario uses each feature. A scenario with few features exercises each more thoroughly.
FEATURE_PROBABILITIES = {
    **dict.fromkeys(["guarantees", "gangs", "opt-outs"], 0.35),
    **dict.fromkeys(["maxima", "lifetimes", "hurry", "reservations", "priorities", "webhook", "pinning"], 0.22),
    **dict.fromkeys(["quota preemption", "restarts", "node loss", "node edits", "memory", "limits", "trees"], 0.15),
    **dict.fromkeys(["sizing", "resizes", "gates", "foreign", "daemons", "properties", "queue edits"], 0.12),
    **dict.fromkeys(["constraints", "proxy", "watches", "placement", "controllers", "volumes", "templates"], 0.1),
    **dict.fromkeys(["node order", "partition limits", "settings", "delays", "backoff"], 0.07),
    **dict.fromkeys(["gpus", "naming", "namespaces"], 0.07),
    "pod-level sizes": 1,
}
# The probability that a new scenario interrupts an operation. The others consist of random steps only.
OPERATION_PROBABILITY = 0.7


def find_unsupported_features(subject: SystemUnderTest) -> set[str]:
    """Return the features that the cluster or the YuniKorn build of `subject` lacks."""
    features = set()
    if subject.cluster != "local":
        features |= {"proxy", "watches"}
    if subject.release and parse_version(subject.release) < (1, 8):
        features |= {"quota preemption", "backoff"}
    if parse_version(subject.kubernetes) < (1, 34):
        features |= {"pod-level sizes", "resizes"}
    if parse_version(subject.kubernetes) < (1, 29):
        features |= {"sizing", "gates"}
    if not subject.has_shim:
        features |= {"constraints", "volumes", "naming", "namespaces", "settings"}
    return features


class ScenarioGenerator:
    """Generates the scenario of `seed`.

    `weight_factors` multiplies the probabilities of features, operations and interruptions, by name.
    """

    def __init__(
        self, seed: str, unsupported_features: Collection[str] = (), weight_factors: Mapping[str, float] | None = None
    ) -> None:
        self._rng = random.Random(seed)
        self._unsupported_features = set(unsupported_features)
        self._weight_factors = weight_factors or {}
        # The names of operations and interruptions are added as they are chosen.
        self.features: set[str] = set()
        for name, probability in FEATURE_PROBABILITIES.items():
            if self._rng.random() < self._scale_weight(name, probability) and name not in unsupported_features:
                self.features.add(name)

    def generate_scenario(self, prefix: list[Step] | None = None) -> list[Step]:
        """Return an extension of `prefix` if that has a node, a queue and a pod, and otherwise a new scenario."""
        builder = RandomScenarioBuilder(self._rng, self.features, prefix or [])
        if all(builder.get_names(kind) for kind in ("node", "queue", "pod")):
            self._add_interruptions(builder, self._rng.randint(0, 2))
            self._add_random_steps(builder, self._rng.randint(2, 6))
        else:
            builder.steps.clear()
            if builder.has_any_feature(*PARTITION_FEATURES) and self._rng.random() < 0.7:
                builder.add_step(builder.build_partition())
            if self._rng.random() < OPERATION_PROBABILITY:
                self._add_interrupted_operation(builder)
            else:
                self._add_random_scenario(builder)
        return drop_dangling_references(builder.steps)

    def _add_interrupted_operation(self, builder: RandomScenarioBuilder) -> None:
        operation = self._choose_pattern(OPERATIONS)
        self.features.update(operation.features)
        operation.add_steps(builder)
        self._insert_fault(builder, len(builder.steps) - 1)
        self._add_interruptions(builder, self._rng.choice([0, 1, 1, 1, 2, 2, 3]))
        release_finalizers(builder)
        self._add_random_steps(builder, self._rng.choice([0, 0, 1, 3]))

    def _add_random_scenario(self, builder: RandomScenarioBuilder) -> None:
        for _ in range(self._rng.choice([1, 1, 2, 2, 3])):
            builder.add_step(builder.build_node())
        queue_names = ["p", "p.a", "p.b", "c"] if "trees" in self.features else ["a", "b", "c"]
        queue_count = self._rng.randint(len(queue_names) - 1, len(queue_names))
        for name in queue_names[:queue_count]:
            builder.add_step(builder.build_queue(name))
        self._insert_fault(builder, len(builder.steps))
        self._add_random_steps(builder, self._rng.randint(5, 12))

    def _scale_weight(self, name: str, weight: float) -> float:
        return weight * self._weight_factors.get(name, 1)

    def _choose_pattern(self, patterns: Mapping[str, StepPattern]) -> StepPattern:
        names = [name for name, pattern in patterns.items() if pattern.features.isdisjoint(self._unsupported_features)]
        weights = [self._scale_weight(name, patterns[name].weight) for name in names]
        (chosen_name,) = self._rng.choices(names, weights)
        self.features.add(chosen_name)
        return patterns[chosen_name]

    def _insert_fault(self, builder: RandomScenarioBuilder, index: int) -> None:
        """Possibly insert a fault at `index`. A fault at the end of a scenario seldom matches a call."""
        if builder.has_any_feature("webhook", "proxy") and self._rng.random() < 0.7:
            builder.steps.insert(index, builder.build_fault())

    def _add_interruptions(self, builder: RandomScenarioBuilder, count: int) -> None:
        for _ in range(count):
            self._choose_pattern(INTERRUPTIONS).add_steps(builder)

    def _add_random_steps(self, builder: RandomScenarioBuilder, count: int) -> None:
        for _ in range(count):
            weights = self._get_factory_weights(builder)
            (build_step,) = self._rng.choices(list(weights), list(weights.values()))
            step = build_step()
            builder.add_step(step, hurry=builder.sample_feature("hurry", 0.6))
            if isinstance(step, steps.Submission) and builder.sample_feature("reservations", 0.25):
                builder.add_step(steps.Wait(seconds=RESERVATION_DELAY))

    def _get_factory_weights(self, builder: RandomScenarioBuilder) -> dict[Callable[[], Step], float]:
        def get_weight(weight: float, *features: str) -> float:
            return weight if builder.has_any_feature(*features) else 0

        def build_wait() -> Step:
            return steps.Wait(seconds=self._rng.choice([1, 1, RESERVATION_DELAY]))

        gang_count = len(builder.get_names("gang"))
        pod_change_weight = 1 + get_weight(2, "lifetimes", "resizes", "gates", "foreign")
        return {
            builder.build_pod: 6,
            builder.build_pod_change: pod_change_weight if builder.get_names("pod") else 0,
            builder.build_gang: get_weight(3 / (1 + gang_count), "gangs"),
            builder.build_member: 4 if gang_count else 0,
            builder.build_workload: get_weight(2, "controllers"),
            builder.build_node: get_weight(0.4, "node edits", "node loss"),
            builder.build_node_change: get_weight(2, "node edits", "node loss"),
            builder.build_queue_change: get_weight(2, "queue edits", "quota preemption", "limits"),
            builder.build_partition: get_weight(1.5, *PARTITION_FEATURES),
            builder.build_fault: get_weight(1.5, "webhook", "proxy"),
            builder.build_watch_hold: get_weight(1, "watches"),
            steps.Restart: get_weight(0.8, "restarts"),
            build_wait: 0.2 + get_weight(0.5, "guarantees", "quota preemption", "gangs"),
        }
