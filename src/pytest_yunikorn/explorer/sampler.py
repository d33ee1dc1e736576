"""A scenario under construction, and the random choices that depend on its features and its current steps."""

import random
from itertools import count
from typing import Any, TypeVar

from msgspec.structs import replace

from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.references import get_definitions, get_references
from pytest_yunikorn.scenario.steps import Step, StepT

T = TypeVar("T")

USERS = ["ann", "bob"]
GROUPS = ["dev", "ops"]
# The name of the only parent queue.
PARENT_QUEUE = "p"


class ScenarioSampler:
    """Holds `steps`, and makes random choices that use only `features`."""

    def __init__(self, rng: random.Random, features: set[str], prefix: list[Step]) -> None:
        self.rng = rng
        self.features = features
        self.steps = list(prefix)

    def add_step(self, step: StepT, **changes: Any) -> StepT:
        """Append a copy of `step` with the field values `changes`, and return the copy."""
        changed_step = replace(step, **changes)
        self.steps.append(changed_step)
        return changed_step

    def has_any_feature(self, *features: str) -> bool:
        """Return whether the scenario uses at least one of `features`."""
        return not self.features.isdisjoint(features)

    def sample_feature(self, feature: str, probability: float = 0.35) -> bool:
        """Return True with `probability` if the scenario uses `feature`, and otherwise False."""
        return feature in self.features and self.rng.random() < probability

    def sample_value(self, feature: str, value: T, default: T, probability: float = 0.35) -> T:
        """Return `value` with `probability` if the scenario uses `feature`, and otherwise `default`."""
        return value if self.sample_feature(feature, probability) else default

    def get_steps(self, step_type: type[StepT]) -> list[StepT]:
        """Return the steps of `step_type`."""
        return [step for step in self.steps if isinstance(step, step_type)]

    def get_names(self, kind: str) -> list[str]:
        """Return the defined names of the object kind `kind`, in order of definition."""
        names = []
        for step in self.steps:
            for definition in get_definitions(step):
                if definition.kind == kind and definition.name not in names:
                    names.append(definition.name)
        return names

    def get_queue_step(self, name: str) -> steps.Queue:
        """Return the latest step that configures the queue `name`."""
        return next(step for step in reversed(self.get_steps(steps.Queue)) if step.name == name)

    def generate_name(self, prefix: str) -> str:
        """Return the first unused name that consists of `prefix` and a number."""
        used_names = {definition.name for step in self.steps for definition in get_definitions(step)}
        candidates = (f"{prefix}{number}" for number in count(1))
        return next(name for name in candidates if used_names.isdisjoint([name, f"{PARENT_QUEUE}.{name}"]))

    def choose_name(self, kind: str) -> str:
        """Return a name of `kind`, often the most recently used: steps interact only through shared objects."""
        if self.rng.random() >= 0.5:
            return self.rng.choice(self.get_names(kind))
        used_names = [name for step in self.steps for name in get_definitions(step) + get_references(step)]
        return next(used.name for used in reversed(used_names) if used.kind == kind)

    def choose_leaf_queue(self) -> str | None:
        """Return a leaf queue, or rarely None for the namespace's queue."""
        queues = self.get_names("queue")
        leaves = [name for name in queues if not any(other.startswith(f"{name}.") for other in queues)]
        if leaves and self.rng.random() < 0.93:
            return self.rng.choice(leaves)
        return None

    def choose_size(self) -> int:
        """Return a pod size in slots."""
        return self.rng.choice([1, 1, 1, 1, 2, 2, 3, 0])
