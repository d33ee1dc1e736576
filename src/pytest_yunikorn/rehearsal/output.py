"""Renders a rehearsal's result as text, as JSON and as a page."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pytest_yunikorn.explanation.amounts import format_amounts
from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record.model import Snapshot
from pytest_yunikorn.record.resources import Resources
from pytest_yunikorn.rehearsal.blueprint import Note
from pytest_yunikorn.rehearsal.execution import RehearsalResult
from pytest_yunikorn.rehearsal.pod_states import EFFECT_KINDS, Effect, get_pod_states
from pytest_yunikorn.report import text
from pytest_yunikorn.report.html import write_page
from pytest_yunikorn.report.verdict_json import build_verdict_json
from pytest_yunikorn.state.usage import get_queue_ancestry

MAX_LISTED_OBJECTS = 5
MAX_LISTED_EFFECTS = 20


@dataclass(frozen=True)
class QueueState:
    """A queue's limits and usage, including its descendants. The pod counts exclude placeholders."""

    running: int
    pending: int
    allocated: Resources = field(default_factory=dict)
    guaranteed: Resources = field(default_factory=dict)
    max: Resources = field(default_factory=dict)


@dataclass(frozen=True)
class QueueRow:
    """A queue before and after the change. A state is None if the queue did not exist then."""

    queue: str
    before: QueueState | None
    after: QueueState | None


def build_queue_rows(result: RehearsalResult) -> list[QueueRow]:
    """Return a row for each queue that existed before or after the change, parents first."""
    before = _get_queue_states(result.before)
    after = _get_queue_states(result.record.final)
    paths = sorted(before.keys() | after.keys(), key=lambda path: path.split("."))
    return [QueueRow(path, before.get(path), after.get(path)) for path in paths]


def build_result_json(result: RehearsalResult) -> dict[str, Any]:
    """Return the object that `--json` prints."""
    return {
        "name": result.record.name,
        "status": result.status.value,
        "lost": result.lost_count,
        "copy_matches": result.copy_matches,
        "omissions": [asdict(note) for note in result.omissions],
        "differences": [asdict(note) for note in result.differences],
        "effects": [asdict(effect) for effect in result.effects],
        "queues": [asdict(row) for row in build_queue_rows(result)],
        "oracles": build_verdict_json(result.verdict, result.record),
    }


def format_result(result: RehearsalResult) -> str:
    """Render the copy's state, the effects, the oracles' findings and a summary."""
    lines = [f"{result.record.name} ({result.record.subject})", *_format_copy(result)]
    for kind in EFFECT_KINDS:
        effects = [effect for effect in result.effects if effect.kind == kind]
        if effects:
            lines.append(f"{kind}: {len(effects):,}")
        lines += [f"  {effect.pod}: {_describe_effect(effect)}" for effect in effects[:MAX_LISTED_EFFECTS]]
        if len(effects) > MAX_LISTED_EFFECTS:
            lines.append(f"  and {len(effects) - MAX_LISTED_EFFECTS:,} more")
    lines += [*_format_findings(result), _format_summary(result)]
    return text.escape_control_characters("\n".join(lines))


def write_rehearsal_page(result: RehearsalResult, directory: Path) -> Path:
    """Write the before-and-after page as the report.html of `directory`, and return that file."""
    effects_by_queue = defaultdict(list)
    for effect in result.effects:
        effects_by_queue[effect.queue].append(effect)
    return write_page(
        "rehearsal.html",
        directory,
        result=result,
        summary=_format_summary(result),
        copy_lines=_format_copy(result),
        finding_lines=_format_findings(result),
        rows=build_queue_rows(result),
        effects_by_queue=effects_by_queue,
        describe_effect=_describe_effect,
        format_amounts=format_amounts,
    )


def _get_queue_states(snapshot: Snapshot | None) -> dict[str, QueueState]:
    if snapshot is None:
        return {}
    counts: Counter[tuple[str, str]] = Counter()
    for state in get_pod_states(snapshot).values():
        if state.queue and not state.pod.placeholder:
            counts.update((path, state.phase) for path in get_queue_ancestry(state.queue))
    states = {}
    for path, queue in snapshot.dump.queue_tree().items():
        states[path] = QueueState(
            running=counts[path, "running"],
            pending=counts[path, "pending"],
            allocated=queue.allocated_resource,
            guaranteed=queue.guaranteed_resource,
            max=queue.max_resource,
        )
    return states


def _format_copy(result: RehearsalResult) -> list[str]:
    lines = []
    if result.before:
        states = get_pod_states(result.before).values()
        counts = Counter(state.phase for state in states if not state.pod.placeholder)
        match_text = "matches" if result.copy_matches else "does NOT match"
        lines.append(
            f"The copy {match_text} the source. Nodes: {len(result.before.nodes or []):,}. "
            f"Running pods: {counts['running']:,}. Pending pods: {counts['pending']:,}."
        )
    return lines + _format_notes("not copied", result.omissions) + _format_notes("differs", result.differences)


def _format_notes(prefix: str, notes: list[Note]) -> list[str]:
    objects_by_cause = defaultdict(list)
    for note in notes:
        objects_by_cause[note.cause].append(note.object)
    lines = []
    for cause, objects in objects_by_cause.items():
        line = f"{prefix}: {cause}: {', '.join(objects[:MAX_LISTED_OBJECTS])}"
        if len(objects) > MAX_LISTED_OBJECTS:
            line += f" and {len(objects) - MAX_LISTED_OBJECTS:,} more"
        lines.append(line)
    return lines


def _format_findings(result: RehearsalResult) -> list[str]:
    lines = text.format_verdict(result.verdict, result.record).splitlines()
    return lines + text.format_attribution(attribute_findings(result.verdict.findings, result.record))


def _describe_effect(effect: Effect) -> str:
    description = f"in {effect.queue or 'no queue'}"
    if effect.new_queue:
        description = f"from {effect.queue} to {effect.new_queue}"
    if effect.node:
        description += f", on {effect.node}"
    if effect.seconds is not None:
        description += f", after {effect.seconds:.0f} s"
    if effect.reason:
        description += f": {effect.reason}"
    return description


def _format_summary(result: RehearsalResult) -> str:
    if result.lost_count:
        return f"Violated: running pods lost: {result.lost_count:,}. The oracles: {result.verdict.status.value}."
    if result.verdict.status is not Status.HOLDS:
        return text.format_summary(result.verdict)
    if not result.copy_matches:
        return "Inconclusive: the copy lost no running pod, but it does not match the source."
    return "Holds: no running pod is lost, and the oracles hold."
