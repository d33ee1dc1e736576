"""Renders a whole run: its closing lines, its page and its Markdown summary."""

import html
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from pytest_yunikorn.known_bugs import Outcome
from pytest_yunikorn.record.run import RUN_FILE, Run, TestResult
from pytest_yunikorn.report.html import write_page
from pytest_yunikorn.settings import NO_SHIM_NOTICE

OUTCOMES = ("failed", "xfailed", "skipped", "passed")
_BUG_HEADINGS = {
    Outcome.REPRODUCED: "known bugs reproduced",
    Outcome.NOT_REPRODUCED: "races not reproduced",
    Outcome.FIXED: "fixed in this build",
}


def format_closing_lines(run: Run) -> list[str]:
    """Return the lines on failure rates, known bugs and advisory findings. The last says what was tested."""
    lines = _format_failure_rates(run)
    for outcome, heading in _BUG_HEADINGS.items():
        bug_ids = {bug_id for test in run.tests for bug_id, value in test.bugs.items() if value == outcome.value}
        if bug_ids:
            lines.append(f"{heading}: {', '.join(sorted(bug_ids))}")
    if advisory_tests := [test for test in run.tests if test.advisory]:
        lines.append(f"advisory findings in {len(advisory_tests)} tests: see the run's report.html")
    if not run.subject:
        lines.append("tested: nothing")
    elif run.has_shim:
        lines.append(f"tested: {run.subject}")
    else:
        lines.append(f"tested: {run.subject}. {NO_SHIM_NOTICE}")
    return lines


def _format_failure_rates(run: Run) -> list[str]:
    repetitions: dict[str, list[TestResult]] = defaultdict(list)
    for test in run.tests:
        if test.repetition_of:
            repetitions[test.repetition_of].append(test)
    lines = []
    for name, tests in sorted(repetitions.items()):
        failures = [test for test in tests if test.outcome in ("failed", "xfailed")]
        line = f"{name}: {len(failures)} of {len(tests)} runs failed ({len(failures) / len(tests):.0%})"
        if skipped_tests := [test for test in tests if test.outcome == "skipped"]:
            line += f", {len(skipped_tests)} skipped"
        lines.append(line)
        for cause, count in Counter(test.cause for test in failures).most_common():
            lines.append(f"  {count} ({count / len(tests):.0%}) {cause}")
    return lines


def find_campaigns(directory: Path) -> list[str]:
    """Return the explorer's campaign directories under `directory`, relative to it."""
    return sorted(file.parent.relative_to(directory).as_posix() for file in directory.rglob("campaign.json"))


def write_run_report(run: Run, campaigns: list[str], directory: Path) -> Path:
    """Write the page of `run`, with links to `campaigns`, to `directory` and return its path."""
    groups = {outcome: [test for test in run.tests if test.outcome == outcome] for outcome in OUTCOMES}
    return write_page("run.html", directory, run=run, groups=groups, campaigns=campaigns)


def write_run(run: Run, campaigns: list[str], directory: Path) -> None:
    """Write `RUN_FILE`, the page and `summary.md` to `directory`."""
    (directory / RUN_FILE).write_bytes(msgspec.json.encode(run))
    write_run_report(run, campaigns, directory)
    counts = Counter(test.outcome for test in run.tests)
    lines = [", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "no tests ran"]
    if run.error:
        lines.append(run.error)
    lines += format_closing_lines(run)
    lines += [f"FAILED {test.name}: {test.cause}" for test in run.tests if test.outcome == "failed"]
    (directory / "summary.md").write_text("<pre>\n" + html.escape("\n".join(lines)) + "\n</pre>\n", encoding="utf-8")
