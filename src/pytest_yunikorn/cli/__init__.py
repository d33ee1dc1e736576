"""The yunikorn-e2e command. A sub-command's module is imported only when it runs, so that `check` starts fast."""

import argparse
import io
import os
import pkgutil
import signal
import sys
import traceback
from importlib import import_module

from pytest_yunikorn.cli import commands
from pytest_yunikorn.errors import DownloadError, HarnessError, Inconclusive

HOLDS, VIOLATED, USAGE_ERROR, INCONCLUSIVE, NOT_DOWNLOADED = range(5)


def _build_parser(requested_command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="yunikorn-e2e",
        description="Test and check Apache YuniKorn.",
        epilog="Exit status: 0 holds, 1 violated, 2 usage error, unreadable input or internal error, 3 inconclusive.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    module_names = {found.name.replace("_", "-"): found.name for found in pkgutil.iter_modules(commands.__path__)}
    if requested_command in module_names:
        module_names = {requested_command: module_names[requested_command]}
    for command, module_name in module_names.items():
        module = import_module(f"{commands.__name__}.{module_name}")
        subparser = subparsers.add_parser(command, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return the exit status."""
    words = sys.argv[1:] if argv is None else argv
    try:
        return _run_command(words)
    except HarnessError as error:
        print_error(str(error))
        if isinstance(error, DownloadError) and words[0] == "fetch":
            return NOT_DOWNLOADED
        return INCONCLUSIVE if isinstance(error, Inconclusive) else USAGE_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As under `| head`. Python would report it again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        # Python would exit with status 1, which means a violation.
        if isinstance(error, OSError) and error.filename:
            print_error(f"{error.filename}: {error.strerror}")
        else:
            print_error(f"internal error, which is a bug in pytest-yunikorn:\n{traceback.format_exc().rstrip()}")
        return USAGE_ERROR


def print_error(message: str) -> None:
    """Print `message` to standard error, without secrets and control characters."""
    from pytest_yunikorn.record.redaction import redact_text
    from pytest_yunikorn.report.text import escape_control_characters

    print(f"yunikorn-e2e: {escape_control_characters(redact_text(message))}", file=sys.stderr)


def _run_command(words: list[str]) -> int:
    parser = _build_parser(words[0] if words else "")
    arguments, unknown = parser.parse_known_args(words)
    if unknown and not vars(arguments).get("ignore_unknown"):
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return int(arguments.run_command(arguments))
