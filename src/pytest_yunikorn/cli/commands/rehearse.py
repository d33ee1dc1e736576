"""Try a configuration change or an upgrade on a simulated copy of a cluster."""

import dataclasses
import re
import shlex
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from pytest_yunikorn.cli import HOLDS, INCONCLUSIVE, USAGE_ERROR, VIOLATED, print_error
from pytest_yunikorn.cli.inputs import add_input_arguments, load_records
from pytest_yunikorn.cli.options import add_json_argument, get_settings
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.programs.progress import show_progress
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.rehearsal.blueprint import Note, build_blueprint
from pytest_yunikorn.rehearsal.execution import Change, Rehearsal
from pytest_yunikorn.rehearsal.output import build_result_json, format_result, write_rehearsal_page
from pytest_yunikorn.report.html import PAGE
from pytest_yunikorn.report.text import escape_control_characters
from pytest_yunikorn.settings import (
    DEFAULT_RELEASE,
    NO_SHIM_NOTICE,
    OPTION_HELP,
    Settings,
    format_flag,
    get_option_action,
)
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions, TrialResult
from pytest_yunikorn.trial.directory import claim_directory, update_files

# The copy is always a new local cluster. No option selects another, so the source cannot be written to.
COPY_OPTIONS = (
    "yunikorn",
    "yunikorn_version",
    "yunikorn_config",
    "yunikorn_registry",
    "yunikorn_env",
    "yunikorn_set",
    "yunikorn_output",
    "yunikorn_evidence",
    "kubernetes",
)
COPY_OPTION_HELP = OPTION_HELP | {
    "yunikorn": "the build that runs the copy; by default the source's release",
    "yunikorn_config": "the change: a queues.yaml, a config map manifest or Helm values",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_json_argument(parser)
    add_input_arguments(parser)
    parser.add_argument("--upgrade-to", default="", metavar="BUILD", help="the change: any value of --yunikorn")
    parser.add_argument("--restart", action="store_true", help="restart the scheduler after the change")
    for name in COPY_OPTIONS:
        parser.add_argument(format_flag(name), help=COPY_OPTION_HELP[name], action=get_option_action(name))


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status. A violation takes precedence over an unreadable record."""
    settings = get_settings(Namespace(cluster="local", **{name: vars(arguments)[name] for name in COPY_OPTIONS}))
    change = Change(arguments.upgrade_to, settings.user_config, arguments.restart)
    read_errors: list[InputError] = []
    statuses = set()
    for record in load_records(arguments, on_unreadable=read_errors.append):
        copy_settings = dataclasses.replace(settings, yunikorn_config="")
        if not arguments.yunikorn and settings.yunikorn == DEFAULT_RELEASE and record.subject.release:
            copy_settings = dataclasses.replace(copy_settings, yunikorn=record.subject.release)
        statuses.add(_rehearse_record(record, copy_settings, change, arguments))
    for error in read_errors:
        print_error(str(error))
    if Status.VIOLATED in statuses:
        return VIOLATED
    if read_errors:
        return USAGE_ERROR
    return INCONCLUSIVE if Status.INCONCLUSIVE in statuses else HOLDS


def _rehearse_record(record: Record, settings: Settings, change: Change, arguments: Namespace) -> Status:
    blueprint = build_blueprint(record)
    name = record.name or Path(arguments.source or arguments.context or "cluster").name
    directory_name = re.sub(r"[^A-Za-z0-9_-]+", "-", name)[-100:]
    directory = claim_directory(Path(settings.yunikorn_output) / "rehearse" / directory_name, name)

    def save_evidence(trial: Trial, result: TrialResult) -> None:
        if result.verdict.status is not Status.HOLDS or settings.yunikorn_evidence == "always":
            trial.save_evidence(directory / "evidence")
            _print_notice(f"evidence: {directory / 'evidence' / PAGE}")

    with show_progress("rehearsing"), Testbed(settings, short_lived=True) as testbed:
        if record.subject.release not in ("", testbed.subject.release):
            blueprint.omissions.append(Note("scheduler", f"the source's release, {record.subject.release}"))
        if not testbed.subject.has_shim:
            _print_notice(NO_SHIM_NOTICE)
        options = TrialOptions(name, shlex.join(["yunikorn-e2e", *sys.argv[1:]]))
        result = Rehearsal(testbed, blueprint, change, _print_notice).run(options, save_evidence)
    with update_files(directory) as staging_directory:
        write_rehearsal_page(result, staging_directory)
    if arguments.json:
        print(msgspec.json.encode(build_result_json(result)).decode(), flush=True)
    else:
        print(format_result(result), flush=True)
    _print_notice(f"report: {directory / PAGE}")
    return result.status


def _print_notice(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr, flush=True)
