"""Writes a comparison's result as a page, as JSON, as Markdown and as text for a terminal."""

import re
import shlex
from pathlib import Path

import msgspec

from pytest_yunikorn.comparison.contrast import Category
from pytest_yunikorn.comparison.metrics import Metric
from pytest_yunikorn.comparison.ratios import CONFIDENCE, Ratio, Trend
from pytest_yunikorn.comparison.result import ComparisonResult, Difference
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record.redaction import redact_text
from pytest_yunikorn.report.html import PAGE, write_page
from pytest_yunikorn.report.text import escape_control_characters
from pytest_yunikorn.trial.directory import replace_evidence

JSON_FILE = "comparison.json"
MARKDOWN_FILE = "comparison.md"
HEADINGS = {Category.FIXED: "Fixed", Category.BROKEN: "Broken", Category.DIFFERENT: "Behaves differently"}
PERFORMANCE_HEADING = f"Slower or faster (new/base, {CONFIDENCE:.1%} confidence interval)"
MAX_MARKDOWN_ENTRY_COUNT = 8
MAX_MARKDOWN_TEXT_LENGTH = 300


def write_result(result: ComparisonResult, directory: Path, command: list[str]) -> Path:
    """Write all files of `result` to `directory`, and return the page. `command` compares the same builds."""
    with replace_evidence(directory) as staging_directory:
        for number, difference in enumerate(result.differences, start=1):
            difference.scenario_file = f"{difference.category}-{number}.yaml"
            # A replay has its own output directory, so that it does not replace these files.
            options = ["--only=files", f"--scenarios={directory / difference.scenario_file}"]
            difference.command = shlex.join([*command, *options, f"--yunikorn-output={directory / 'replay'}"])
            (staging_directory / difference.scenario_file).write_text(redact_text(difference.scenario), "utf-8")
        (staging_directory / JSON_FILE).write_text(format_json(result) + "\n", "utf-8")
        (staging_directory / MARKDOWN_FILE).write_text(format_markdown(result), "utf-8")
        write_page(
            "comparison.html",
            staging_directory,
            result=result,
            headline=format_headline(result),
            headings=HEADINGS,
            performance_heading=PERFORMANCE_HEADING,
            notes=format_notes(result),
            format_evidence=_format_evidence,
            format_ratio_cells=_format_ratio_cells,
        )
    return directory / PAGE


def format_json(result: ComparisonResult) -> str:
    """Return `result` as one line of JSON."""
    return msgspec.json.encode(_redact_strings(msgspec.to_builtins(result))).decode()


def format_headline(result: ComparisonResult) -> str:
    """Return the length of each list, and whether too little was decided."""
    counts = [f"{len(result.get_differences(category))} {category}" for category in Category]
    if result.ratios:
        counts.append(f"{len(result.get_ratios(Trend.WORSE))} slower or larger")
    headline = ", ".join(counts)
    if result.status is Status.INCONCLUSIVE:
        return f"Inconclusive: {headline}"
    return headline


def format_notes(result: ComparisonResult) -> list[str]:
    """Return what was compared, and what was not."""
    notes = []
    if result.compared_count or result.inconclusive_reasons or result.unsupported_count:
        notes.append(
            f"Scenarios: {result.compared_count} compared, of which {result.nondeterministic_count} varied between "
            f"runs of one build; {len(result.inconclusive_reasons)} inconclusive; "
            f"{result.unsupported_count} unsupported."
        )
    if undecided_ratios := result.get_ratios(Trend.UNDECIDED):
        notes.append(
            f"Too noisy to confirm or exclude a change: {', '.join(each.metric for each in undecided_ratios)}."
        )
    if result.is_interrupted:
        notes.append("The comparison was interrupted.")
    elif result.status is Status.INCONCLUSIVE:
        notes.append("Too little was decided: raise --minutes, or see the page for the inconclusive scenarios.")
    if result.remaining_files:
        notes.append(f"Scenario files that did not run: {len(result.remaining_files)}.")
    if result.undecided_sources:
        notes.append(f"Scenarios whose difference was neither confirmed nor refuted: {len(result.undecided_sources)}.")
    if result.unconfirmed_violations:
        count = len(result.unconfirmed_violations)
        notes.append(f"Violations of the new build that did not recur, and may be races: {count}. See the page.")
    if result.performance_error:
        notes.append(f"Performance was not compared: {result.performance_error}.")
    return notes


def format_text(result: ComparisonResult) -> str:
    """Return the four lists for a terminal."""
    lines = [f"base: {result.base}", f"new:  {result.new}"]
    for category, heading in HEADINGS.items():
        differences = result.get_differences(category)
        lines.append(f"{heading}:" if differences else f"{heading}: none")
        for difference in differences:
            lines += [f"  {difference.title}", f"    {_format_evidence(difference)}", f"    {difference.command}"]
    if result.ratios:
        lines.append(f"{PERFORMANCE_HEADING}:")
    for ratio in result.ratios:
        metric, base_value, new_value, interval, trend = _format_ratio_cells(ratio)
        lines.append(f"  {metric}: {trend}, {interval}, from {base_value} to {new_value}")
    lines += [*format_notes(result), format_headline(result)]
    return "\n".join(escape_control_characters(redact_text(line)) for line in lines)


def format_markdown(result: ComparisonResult) -> str:
    """Return the four lists for a pull request."""
    lines = [f"### YuniKorn comparison: {format_headline(result)}", ""]
    lines += [f"Base: {_quote_text(result.base)}. New: {_quote_text(result.new)}. Shard {result.shard}.", ""]
    for category, heading in HEADINGS.items():
        differences = result.get_differences(category)
        if not differences:
            continue
        lines += [f"**{heading}**", ""]
        for difference in differences[:MAX_MARKDOWN_ENTRY_COUNT]:
            lines.append(f"- {_quote_text(difference.title)} ({difference.scenario_file})")
        if len(differences) > MAX_MARKDOWN_ENTRY_COUNT:
            lines.append(f"- and {len(differences) - MAX_MARKDOWN_ENTRY_COUNT} more")
        lines.append("")
    if result.ratios:
        lines += [f"**{PERFORMANCE_HEADING}**", "", "| Metric | Base | New | Ratio | Result |", "|---|---|---|---|---|"]
        lines += [f"| {' | '.join(_format_ratio_cells(ratio))} |" for ratio in result.ratios]
        lines.append("")
    lines += [f"- {_quote_text(note)}" for note in format_notes(result)]
    return "\n".join(lines) + "\n"


def _redact_strings(value: object) -> object:
    """Redacting the encoded JSON instead could remove a quotation mark."""
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, list):
        return [_redact_strings(item) for item in value]
    if isinstance(value, dict):
        return {key: _redact_strings(item) for key, item in value.items()}
    return value


def _quote_text(text: str) -> str:
    """A code span keeps a cluster's text from becoming markup, a link or a mention."""
    single_line = re.sub(r"[\s`]+", " ", redact_text(text)).strip()
    return f"`{escape_control_characters(single_line[:MAX_MARKDOWN_TEXT_LENGTH])}`"


def _format_evidence(difference: Difference) -> str:
    repeated_count = difference.pair_count - difference.miss_count
    text = f"in {repeated_count} of {difference.pair_count} pairs of runs of {difference.source}; "
    if difference.is_shrunk:
        text += f"steps: {difference.step_count} of {difference.original_step_count}"
    else:
        text += "not shrunk"
    if difference.similar_count:
        text += f"; similar scenarios: {difference.similar_count}"
    return text


def _format_ratio_cells(ratio: Ratio) -> list[str]:
    trend = str(ratio.trend)
    if ratio.trend is Trend.WORSE:
        trend = "larger" if ratio.metric is Metric.MEMORY else "slower"
    elif ratio.trend is Trend.BETTER:
        trend = "smaller" if ratio.metric is Metric.MEMORY else "faster"
    return [
        ratio.metric,
        f"{ratio.base_value:.1f} {ratio.unit}",
        f"{ratio.new_value:.1f} {ratio.unit}",
        f"{ratio.ratio:.2f} ({ratio.lower_bound:.2f} to {ratio.upper_bound:.2f})",
        trend,
    ]
