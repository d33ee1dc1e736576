"""Builds and writes the files of a kubectl reproduction."""

import math
import textwrap
from pathlib import Path

from pytest_yunikorn.errors import Inconclusive, InputError, Unsupported
from pytest_yunikorn.export.checks import Check, CheckBuilder
from pytest_yunikorn.export.milestones import list_final_milestones, list_milestones_before_last_step
from pytest_yunikorn.export.names import NameTranslator
from pytest_yunikorn.export.plan import EXPORT_ID, Plan, quote_word, replace_label_prefix
from pytest_yunikorn.export.timeouts import extend_short_timeouts
from pytest_yunikorn.export.translator import translate_scenario
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD, MAX_AWAITED_TIMER, Finding, Message, PodFinding
from pytest_yunikorn.oracles.transitions import BIND_RETRY_PERIOD
from pytest_yunikorn.record.events import PodDeleted, PodSubmitted
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.store import redact_text
from pytest_yunikorn.report.text import escape_control_characters
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.loader import Scenario
from pytest_yunikorn.state.cluster_state import ClusterState

SCRIPT_FILE = "reproduce.sh"
BALLAST_FILE = "ballast.yaml"
STATIC_FILES = Path(__file__).with_name("files")


def require_unused_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent or empty."""
    if not directory.is_symlink() and not directory.exists():
        return
    if not directory.is_dir() or any(directory.iterdir()):
        raise InputError(f"{directory} exists and is not an empty directory. An export never overwrites files.")


def write_files(directory: Path, files: dict[str, str]) -> None:
    """Write `files`, which are contents by relative path, to the absent or empty `directory`."""
    require_unused_directory(directory)
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o777 if name == SCRIPT_FILE else 0o666, exist_ok=False)
        path.write_text(content, "utf-8")


def list_findings(scenario: Scenario, record: Record) -> list[Finding]:
    """Return the record's findings, starting with those that the scenario declares. Raise if there is none."""
    verdict = evaluate_oracles(record)
    if not verdict.findings:
        reasons = "".join(f"\n{reason}" for reason in verdict.inconclusive_reasons)
        raise Inconclusive(f"The scenario has no finding on {record.subject}, so there is nothing to export.{reasons}")
    declared_oracles = scenario.known_bug.violates if scenario.known_bug else []
    if isinstance(declared_oracles, str):
        declared_oracles = [declared_oracles]
    return sorted(verdict.findings, key=lambda finding: finding.oracle not in declared_oracles)


def build_files(scenario: Scenario, record: Record) -> dict[str, str]:
    """Return, by relative path, the files that reproduce a finding of `record`, which is a run of `scenario`."""
    plan = translate_scenario(scenario.steps)
    state = ClusterState(record)
    finding, check = _select_check(state, list_findings(scenario, record))
    names = NameTranslator(state.history, finding)
    plan.insert_before_last_step(list_milestones_before_last_step(state.history, names))
    milestones = list_final_milestones(state.history, names, finding)
    plan.commands += [command for command in milestones if command not in plan.commands]
    if _was_drained(record, state):
        plan.add_command("Delete all pods.", "delete_all_pods")
    message = Message(*(redact_text(names.replace_trial_id(text)) for text in finding.describe()))
    delay = _compute_check_delay(scenario.steps, finding)
    files = {name: (STATIC_FILES / name).read_text("utf-8") for name in ("lib.sh", "facts.tmpl")}
    if all(names.is_trial_node(change.node.name) for change in state.history.nodes):
        plan.commands.insert(0, "create_ballast")
        plan.descriptions.insert(0, f"If the cluster has nodes, allocate as much as they have (`{BALLAST_FILE}`).")
        files[BALLAST_FILE] = (STATIC_FILES / BALLAST_FILE).read_text("utf-8")
    files[SCRIPT_FILE] = _format_script(plan, check, message, delay)
    files["ticket.md"] = _format_ticket(scenario.title, record, plan, message, delay)
    return files | plan.files


def _select_check(state: ClusterState, findings: list[Finding]) -> tuple[Finding, Check]:
    has_violation = any(not finding.advisory for finding in findings)
    for finding in findings:
        # An advisory must not replace a violation, unless the scenario declares it.
        if finding.advisory and has_violation and finding is not findings[0]:
            continue
        if check := CheckBuilder(state, NameTranslator(state.history, finding)).build_check(finding):
            return finding, check
    finding = findings[0]
    raise Unsupported(f"A script cannot check this finding of {finding.oracle} with kubectl: {finding.summary}")


def _was_drained(record: Record, state: ClusterState) -> bool:
    """Return whether the record ends after the deletion of all pods that follows a scenario without a violation."""
    if record.final is None or record.scheduler_failure:
        return False
    submitted_refs = {event.pod for event in state.history.find_events(PodSubmitted)}
    deleted_refs = {event.pod for event in state.history.find_events(PodDeleted)}
    evicted_refs = {eviction.pod.ref for eviction in state.replay.evictions}
    remaining_refs = {pod.ref for pod in record.final.pods or []}
    return bool(submitted_refs - deleted_refs - evicted_refs) and remaining_refs.isdisjoint(submitted_refs)


def _compute_check_delay(scenario: list[steps.Step], finding: Finding) -> int:
    """Return the seconds after the last step within which a correct scheduler converges."""
    quota_delays = [step.quota_delay for step in scenario if isinstance(step, steps.Queue)]
    timeouts = [quota_delay for quota_delay in quota_delays if quota_delay <= MAX_AWAITED_TIMER]
    _, timers = extend_short_timeouts(scenario)
    timeouts += [timer.timeout for timer in timers]
    delay = max(DEFAULT_GRACE_PERIOD, finding.grace_period) + max(timeouts, default=0)
    if isinstance(finding, PodFinding):
        pod = finding.pod
        if pod.allocation and pod.assignment and pod.assignment.assumed:
            delay += BIND_RETRY_PERIOD
    return math.ceil(delay)


def _format_script(plan: Plan, check: Check, message: Message, delay: int) -> str:
    lines = [
        "#!/bin/sh",
        "# Exit status: 1 if the bug is present, 0 if it is not, 2 if the run could not tell. See ticket.md.",
        'cd "$(dirname "$0")" && [ -r lib.sh ] || exit 2',
        ". ./lib.sh",
        "",
        "is_bug_present() {",
        "  " + " && ".join(check.conditions),
        "}",
        "",
        "set_up",
        *plan.commands,
        "",
        f"observe {delay}" + (" allow_failure" if check.kind == "scheduler" else ""),
        *(f"require {precondition}" for precondition in check.preconditions),
        f"summary={quote_word(message.summary)}",
        f"expected={quote_word(message.expected)}",
        " ".join(["report", *map(quote_word, [check.kind, check.pattern, *check.shown_keys])]),
    ]
    return "\n".join(lines) + "\n"


def _format_ticket(title: str, record: Record, plan: Plan, message: Message, delay: int) -> str:
    subject = record.subject
    build = "YuniKorn" if subject.has_shim else "YuniKorn's core"
    descriptions = [*plan.descriptions, f"Wait {delay} s."]
    queue_files = [name for name in plan.files if name.startswith("queues/")]
    paragraphs = [
        "# " + " ".join((title or message.summary).split()),
        f"Seen on {build} {subject.release or 'of an unknown version'}, with Kubernetes {subject.kubernetes}.",
        "## Steps",
        "\n".join(f"{number}. {description}" for number, description in enumerate(descriptions, 1)),
        *(f"`{name}`:\n\n" + textwrap.indent(plan.files[name].rstrip(), "    ") for name in queue_files[-1:]),
        "## Result",
        textwrap.indent(f"{message.summary}\nexpected: {message.expected}\nactual:   {message.actual}", "    "),
        "## Reproducing it",
        (STATIC_FILES / "usage.md").read_text("utf-8").format(script=SCRIPT_FILE, id=EXPORT_ID).rstrip(),
    ]
    lines = replace_label_prefix("\n\n".join(paragraphs)).split("\n")
    return "".join(escape_control_characters(line) + "\n" for line in lines)
