"""Write a reproduction of a finding that needs only kubectl, or a pytest test."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_yunikorn.cli.options import add_cluster_arguments, get_settings
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explorer.group_directory import SCENARIO_FILE
from pytest_yunikorn.export.directory import SCRIPT_FILE, build_files, require_unused_directory, write_files
from pytest_yunikorn.export.python_test import TEST_FILE, format_python_test
from pytest_yunikorn.export.translator import translate_scenario
from pytest_yunikorn.record.store import RECORD_FILE, load_record
from pytest_yunikorn.scenario.execution import run_scenario
from pytest_yunikorn.scenario.loader import load_scenario
from pytest_yunikorn.trial import Testbed


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_cluster_arguments(parser)
    parser.add_argument(
        "source", metavar="DIRECTORY|SCENARIO", help="a finding's directory, or a scenario file, which is run once"
    )
    parser.add_argument("-o", dest="destination", metavar="DIRECTORY", required=True, help="a new or empty directory")
    parser.add_argument("--python", action="store_true", help="write a pytest test instead; this runs nothing")


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    source = Path(arguments.source)
    destination = Path(arguments.destination)
    require_unused_directory(destination)
    scenario_path = source / SCENARIO_FILE if source.is_dir() else source
    if source.is_dir() and not scenario_path.exists():
        raise InputError(f"{source} has no {SCENARIO_FILE}. Give a directory that `explore` wrote, or a scenario file.")
    scenario = load_scenario(scenario_path)
    if arguments.python:
        write_files(destination, {TEST_FILE: format_python_test(scenario)})
        print(destination / TEST_FILE)
        return 0
    translate_scenario(scenario.steps)  # This refuses a step before a cluster starts.
    if (source / RECORD_FILE).is_file():
        record = load_record(source / RECORD_FILE)
    else:
        with Testbed(get_settings(arguments)) as testbed:
            result = run_scenario(testbed, scenario.steps, name=str(scenario_path))
        record = result.trial_result.record
        # The run ends at its first violation, which a later step could hide.
        scenario.steps = result.effective_steps
    write_files(destination, build_files(scenario, record))
    print(destination / SCRIPT_FILE)
    return 0
