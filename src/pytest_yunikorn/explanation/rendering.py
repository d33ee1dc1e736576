"""Renders explanations as text and as JSON."""

from collections import Counter
from typing import Any

from pytest_yunikorn.explanation.amounts import format_count
from pytest_yunikorn.explanation.obstacles import Cause, Explanation, Obstacle
from pytest_yunikorn.state.cluster_state import group_by

# The most groups of one cause, and pods of one group, that the text shows. JSON has all of them.
MAX_SHOWN_GROUPS = 10
MAX_SHOWN_PODS = 3


def format_obstacles(explanation: Explanation) -> list[str]:
    """Return two lines for each obstacle: what it is, and how to remove it."""
    lines = []
    for index, obstacle in enumerate(explanation.obstacles):
        lines.append(f"also {obstacle.cause}: {obstacle.summary}" if index else obstacle.summary)
        is_unexplained = obstacle.cause in (Cause.UNKNOWN, Cause.SCHEDULER_FAULT)
        lines.append(f"{'next' if is_unexplained else 'fix'}: {obstacle.fix}")
    return lines


def format_groups(explanations: list[Explanation]) -> list[str]:
    """Return a section for each cause, in which pods with equal obstacles share an entry, the largest entry first."""
    lines = []
    explanations_by_cause = group_by(explanations, lambda explanation: explanation.cause)
    for cause in Cause:
        if cause not in explanations_by_cause:
            continue
        lines.append(f"{cause}: {format_count(len(explanations_by_cause[cause]), 'pod')}")
        groups_by_text = group_by(explanations_by_cause[cause], lambda each: tuple(format_obstacles(each)))
        groups = sorted(groups_by_text.values(), key=len, reverse=True)
        for group in groups[:MAX_SHOWN_GROUPS]:
            names = ", ".join(explanation.pod for explanation in group[:MAX_SHOWN_PODS])
            if len(group) > MAX_SHOWN_PODS:
                names += f" and {len(group) - MAX_SHOWN_PODS:,} more"
            lines.append(f"  {names}")
            lines += [f"    {line}" for line in format_obstacles(group[0])]
        if hidden_count := sum(map(len, groups[MAX_SHOWN_GROUPS:])):
            lines.append(f"  and {hidden_count:,} more: use --pod or --json")
    return lines


def format_totals(explanations: list[Explanation]) -> str:
    """Return one sentence with the number of pending pods by cause."""
    if not explanations:
        return "No pod is pending."
    counts = Counter("in flight" if each.is_in_flight else each.cause.value for each in explanations)
    tally = ", ".join(f"{count:,} {label}" for label, count in counts.most_common())
    return f"Pending: {format_count(len(explanations), 'pod')} ({tally})."


def build_explanation_json(explanation: Explanation) -> dict[str, Any]:
    """Return the object that `why --json` prints for one pod."""
    first, *others = map(_build_obstacle_json, explanation.obstacles)
    return {"pod": explanation.pod, **first, "in_flight": explanation.is_in_flight, "other_obstacles": others}


def _build_obstacle_json(obstacle: Obstacle) -> dict[str, Any]:
    return {"cause": obstacle.cause, "summary": obstacle.summary, "fix": obstacle.fix, **obstacle.details}
