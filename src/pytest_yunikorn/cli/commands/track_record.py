"""Print the table of bug by release from saved runs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_yunikorn.known_bugs import BUGS, Outcome
from pytest_yunikorn.known_bugs.bug import Bug, Component
from pytest_yunikorn.oracles.entry_points import load_extensions
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.record.run import Run
from pytest_yunikorn.record.store import load_run

# A cell shows the first of these outcomes that any test of the run had.
CELLS = {
    Outcome.REGRESSED: "**red, unexpected**",
    Outcome.MISSING: "**green, unexpected**",
    Outcome.REPRODUCED: "red",
    Outcome.NOT_REPRODUCED: "race, not hit",
    Outcome.FIXED: "green",
    Outcome.ABSENT: "green",
}


def _format_cell(bug: Bug, run: Run) -> str:
    values = {test.bugs.get(bug.id) for test in run.tests}
    outcome = next((each for each in CELLS if each.value in values), None)
    if outcome is None or (bug.component is Component.SHIM and not run.has_shim):
        return "not run"
    # An incidental mark does not force its bug, so a pass is no evidence of a fix.
    if outcome is Outcome.ABSENT and bug.affects(SystemUnderTest(release=run.release)):
        return CELLS[Outcome.NOT_REPRODUCED] if bug.race else "not run"
    return CELLS[outcome]


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("directories", nargs="+", metavar="RUN_DIRECTORY")


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    load_extensions()
    runs = [load_run(Path(directory)) for directory in arguments.directories]
    print("| Bug | What goes wrong |", " | ".join(run.release or "unknown build" for run in runs), "|")
    print("|---|---|" + "---|" * len(runs))
    for bug in sorted(BUGS.values(), key=lambda bug: bug.id):
        cells = (_format_cell(bug, run) for run in runs)
        print(f"| {bug.id} | {bug.title} |", " | ".join(cells), "|")
    return 0
