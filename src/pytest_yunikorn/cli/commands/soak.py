"""Run steady load on one scheduler process, and report what grows with it."""

import math
import os
import shlex
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from pytest_yunikorn.cli import HOLDS, INCONCLUSIVE, VIOLATED
from pytest_yunikorn.cli.options import add_cluster_arguments, add_json_argument, get_settings
from pytest_yunikorn.errors import HarnessError, InputError, SetupError
from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.programs.progress import show_progress
from pytest_yunikorn.record.redaction import redact_text
from pytest_yunikorn.report import text
from pytest_yunikorn.soak.load import FAULT_NAMES
from pytest_yunikorn.soak.report import SoakResult, analyze_samples, format_result, write_soak_page
from pytest_yunikorn.soak.runner import WARM_UP_SECONDS, SoakOptions, SoakRunner, build_soak_settings
from pytest_yunikorn.trial import Testbed, TrialResult


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_cluster_arguments(parser)
    add_json_argument(parser)
    parser.add_argument("--minutes", type=float, default=5, help="the duration of the load; 5 by default")
    parser.add_argument("--rate", type=float, default=math.inf, help="the most pods per second; unlimited by default")
    parser.add_argument("--fault", action="append", choices=FAULT_NAMES, help="a fault to inject (repeatable)")


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    if not 0 < arguments.minutes < math.inf:
        raise InputError(f"--minutes must be a finite number above 0, not {arguments.minutes:g}.")
    if not arguments.rate > 0:
        raise InputError(f"--rate must be above 0, not {arguments.rate:g}.")
    settings = build_soak_settings(get_settings(arguments))
    command = shlex.join(["yunikorn-e2e", *sys.argv[1:]])
    options = SoakOptions(arguments.minutes, tuple(arguments.fault or ()), command, arguments.rate)
    with Testbed(settings) as testbed:
        directory = _create_run_directory(Path(settings.yunikorn_output))
        result = _run_soak(testbed, options, directory)
    page = write_soak_page(result, directory)
    if arguments.json:
        print(msgspec.json.encode(msgspec.to_builtins(result) | {"report": str(page)}).decode())
    else:
        lines = [*format_result(result), f"report: {page}", f"tested: {result.subject}"]
        print(text.escape_control_characters("\n".join(lines)))
    return get_exit_status(result)


def get_exit_status(result: SoakResult) -> int:
    """Return the exit status for `result`. A known leak does not affect it."""
    if result.violation or result.get_new_leaks():
        return VIOLATED
    return INCONCLUSIVE if result.inconclusive_reason else HOLDS


def _create_run_directory(output_directory: Path) -> Path:
    directory = output_directory / f"soak-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    directory.mkdir(parents=True)
    return directory


def _run_soak(testbed: Testbed, options: SoakOptions, directory: Path) -> SoakResult:
    error_message = ""
    with show_progress("soaking", total=WARM_UP_SECONDS + options.minutes * 60) as progress:
        runner = SoakRunner(testbed, options, directory, progress)
        try:
            runner.run()
        except KeyboardInterrupt:
            pass  # The checkpoints so far decide the result.
        except SetupError:
            raise
        except HarnessError as error:
            error_message = redact_text(str(error))
    result = analyze_samples(directory, testbed.subject)
    if runner.failed_result:
        _add_failed_round(result, runner.failed_result)
    elif error_message:
        result.inconclusive_reason = error_message
    return result


def _add_failed_round(result: SoakResult, failed_round: TrialResult) -> None:
    verdict = failed_round.verdict
    attribution = attribute_findings(verdict.violations, failed_round.record)
    lines = [text.format_verdict(verdict, failed_round.record), *text.format_attribution(attribution)]
    report = redact_text("\n".join(lines))
    if verdict.status is Status.VIOLATED:
        result.violation = report
    else:
        result.inconclusive_reason = report
