"""Run one scenario file."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_yunikorn.cli.options import add_cluster_arguments, add_json_argument, get_settings
from pytest_yunikorn.cli.verdicts import print_verdicts
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.scenario.execution import run_scenario
from pytest_yunikorn.scenario.loader import load_scenario
from pytest_yunikorn.settings import NO_SHIM_NOTICE
from pytest_yunikorn.trial import Testbed, Trial, TrialResult
from pytest_yunikorn.trial.directory import claim_directory


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_cluster_arguments(parser)
    add_json_argument(parser)
    parser.add_argument("scenario", metavar="SCENARIO", help="the scenario file")


def claim_evidence_directory(output_directory: Path, scenario_path: Path) -> Path:
    """Return a directory that is specific to `scenario_path`. Every finding's file is named scenario.yaml."""
    return claim_directory(output_directory / "replay" / scenario_path.stem[:100], scenario_path.resolve().as_uri())


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    path = Path(arguments.scenario)
    settings = get_settings(arguments)
    scenario = load_scenario(path)
    command = shlex.join(["yunikorn-e2e", *sys.argv[1:]])

    def save_evidence(trial: Trial, result: TrialResult) -> None:
        if result.verdict.status is not Status.HOLDS or settings.yunikorn_evidence == "always":
            directory = claim_evidence_directory(Path(settings.yunikorn_output), path)
            trial.save_evidence(directory)
            print(f"evidence: {directory / 'report.html'}", file=sys.stderr)

    with Testbed(settings) as testbed:
        result = run_scenario(testbed, scenario.steps, name=str(path), command=command, on_result=save_evidence)
        status = print_verdicts([result.trial_result.record], arguments.json)
    if not testbed.subject.has_shim:
        print(NO_SHIM_NOTICE, file=sys.stderr)
    return status
