"""Minimizes a failing scenario: delta debugging on its steps, then resetting each field to its default."""

import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from pytest_yunikorn.scenario.references import drop_dangling_references, get_definitions, get_references
from pytest_yunikorn.scenario.steps import (
    Gang,
    Node,
    Pod,
    Queue,
    Step,
    Workload,
    get_explicit_fields,
    get_required_field_names,
    reset_fields,
)

# Runs a scenario. Returns the steps that had an effect if the violation occurs, and otherwise None.
Reproduce = Callable[[list[Step]], list[Step] | None]
# The fields for sizes and placement, which most violations depend on.
CORE_FIELDS = {"slots", "size", "members", "guaranteed", "max", "quota_delay", "queue", "node", "app", "placeholder"}


def shrink_scenario(
    steps: list[Step], reproduce: Reproduce, timeout: float, *, simplify_fields: bool = True
) -> list[Step]:
    """Return the smallest variant of `steps` that `reproduce` accepts within `timeout` seconds.

    With `simplify_fields`, each field is also tried individually.
    """
    shrinker = _Shrinker(steps, reproduce, timeout)
    shrinker.remove_step_types()
    shrinker.try_candidate(_remove_unreferenced_objects(shrinker.steps))
    for chunk_size in (4, 2):
        if len(shrinker.steps) > 4 * chunk_size:
            shrinker.remove_chunks(chunk_size)
    shrinker.remove_chunks(1)
    # Most fields are irrelevant to the violation, so one run often resets them all.
    shrinker.try_candidate(
        [reset_fields(step, set(get_explicit_fields(step)) - CORE_FIELDS) for step in shrinker.steps]
    )
    if simplify_fields:
        shrinker.simplify_steps()
        shrinker.remove_chunks(1)
    return shrinker.steps


class _Shrinker:
    def __init__(self, steps: list[Step], reproduce: Reproduce, timeout: float) -> None:
        # The smallest failing scenario so far.
        self.steps = steps
        self._reproduce = reproduce
        self._deadline = time.monotonic() + timeout
        self._tried_candidates: list[list[Step]] = []

    def try_candidate(self, candidate: list[Step]) -> bool:
        """Adopt `candidate` if it reproduces the violation, and return whether it does."""
        candidate = drop_dangling_references(candidate)
        if not candidate or candidate in self._tried_candidates or time.monotonic() >= self._deadline:
            return False
        self._tried_candidates.append(candidate)
        effective_steps = self._reproduce(candidate)
        if not effective_steps:
            return False
        self.steps = effective_steps
        return True

    def remove_step_types(self) -> None:
        """Try removing all steps of each type. Most features of a scenario are irrelevant to its violation."""
        step_types = [type(step) for step in reversed(self.steps) if not isinstance(step, Node | Queue)]
        for step_type in dict.fromkeys(step_types):
            self.try_candidate([step for step in self.steps if type(step) is not step_type])

    def remove_chunks(self, chunk_size: int) -> None:
        """Try removing each chunk, last first, because steps depend only on earlier steps."""
        end = len(self.steps)
        while end > 0:
            start = max(0, end - chunk_size)
            self.try_candidate(self.steps[:start] + self.steps[end:])
            end = min(start, len(self.steps))

    def simplify_steps(self) -> None:
        """Simplify each step until none of its simpler variants reproduces the violation."""
        index = 0
        while index < len(self.steps):
            if not self._simplify_step(index):
                index += 1

    def _simplify_step(self, index: int) -> bool:
        for variant in _generate_simpler_steps(self.steps[index]):
            if self.try_candidate([*self.steps[:index], variant, *self.steps[index + 1 :]]):
                return True
        return False


def _generate_simpler_steps(step: Step) -> Iterator[Step]:
    if isinstance(step, Gang | Workload):
        yield Pod(name=step.name, queue=step.queue)
    field_names = [name for name in get_explicit_fields(step) if name not in get_required_field_names(step)]
    if isinstance(step, Gang):
        if step.members > 1:
            yield replace(step, members=1)
        else:
            field_names.remove("members")  # One member is simpler than the default of two.
    if len(field_names) > 1:
        yield reset_fields(step, set(field_names))
    for name in field_names:
        yield reset_fields(step, {name})


def _remove_unreferenced_objects(steps: list[Step]) -> list[Step]:
    """Return `steps` without the queues and nodes that no step refers to. The first node always stays."""
    referenced = {reference for step in steps for reference in get_references(step)}
    nodes = [step for step in steps if isinstance(step, Node)]
    if nodes:
        referenced.update(get_definitions(nodes[0]))
    return [step for step in steps if not isinstance(step, Node | Queue) or referenced >= set(get_definitions(step))]
