"""Minimizes a scenario while the builds keep differing in the same way."""

import time
from functools import partial

from pytest_yunikorn.comparison.cluster_pair import ClusterPair
from pytest_yunikorn.comparison.contrast import Category, Contrast
from pytest_yunikorn.comparison.recurrence import check_recurrence
from pytest_yunikorn.explorer.shrinker import shrink_scenario
from pytest_yunikorn.scenario.references import drop_dangling_references
from pytest_yunikorn.scenario.steps import Pod, Queue, Step, Submission
from pytest_yunikorn.state.usage import get_queue_ancestry

# Removing a step can turn a decision into a tie, which repeats a contrast by chance. So the result is tested again.
CANDIDATE_REPETITION_COUNT = 2
FINAL_REPETITION_COUNT = 6


def shrink_difference(
    steps: list[Step], contrasts: list[Contrast], clusters: ClusterPair, timeout: float
) -> tuple[list[Step], list[Contrast]]:
    """Return the smallest variant of `steps` found within `timeout` seconds, and those of `contrasts` that it shows."""
    deadline = time.monotonic() + timeout
    accepted_variants = [(steps, contrasts)]

    def reproduce(candidate: list[Step]) -> list[Step] | None:
        _, remaining_contrasts = accepted_variants[-1]
        run_pair = partial(clusters.run_steps, candidate)
        recurrence = check_recurrence(remaining_contrasts, run_pair, CANDIDATE_REPETITION_COUNT)
        if not recurrence.is_confirmed:
            return None
        accepted_variants.append((candidate, recurrence.contrasts))
        return candidate

    focused_steps = _remove_other_pods(steps, contrasts[0])
    if focused_steps != steps and reproduce(focused_steps):
        steps = focused_steps
    shrink_scenario(steps, reproduce, deadline - time.monotonic())
    while len(accepted_variants) > 1:
        variant, remaining_contrasts = accepted_variants.pop()
        run_pair = partial(clusters.run_steps, variant, is_independent=True)
        recurrence = check_recurrence(remaining_contrasts, run_pair, FINAL_REPETITION_COUNT)
        if recurrence.is_confirmed:
            return variant, recurrence.contrasts
    return accepted_variants[0]


def _remove_other_pods(steps: list[Step], contrast: Contrast) -> list[Step]:
    """The pods that a contrast names, with their queues, often suffice, which saves most runs."""
    if contrast.category is not Category.DIFFERENT:
        return steps
    remaining_steps = [step for step in steps if not isinstance(step, Pod) or step.name in contrast.aspect.subjects]
    used_paths = [step.queue for step in remaining_steps if isinstance(step, Submission) and step.queue]
    used_names = {name for path in used_paths for name in get_queue_ancestry(path)}
    remaining_steps = [step for step in remaining_steps if not isinstance(step, Queue) or step.name in used_names]
    return drop_dangling_references(remaining_steps) or steps
