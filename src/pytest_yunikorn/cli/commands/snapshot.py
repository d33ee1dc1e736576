"""Save a cluster's state in one redacted file, for check, why and bug reports."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_yunikorn.cli import HOLDS
from pytest_yunikorn.cli.inputs import add_input_arguments, load_records
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explanation.amounts import format_count
from pytest_yunikorn.record.snapshot_file import write_snapshot


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_input_arguments(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="the gzipped JSON to write")
    parser.add_argument("--anonymize", action="store_true", help="replace all names with consistent pseudonyms")


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status, which says nothing about the cluster's health."""
    _validate_paths(arguments)
    record = next(load_records(arguments, on_unreadable=_raise_error))
    write_snapshot(record, arguments.output, with_pseudonyms=arguments.anonymize)
    content = "the state dump"
    if record.final and record.final.pods is not None:
        pods = format_count(len(record.final.pods), "pod")
        content += f", {pods} and {format_count(len(record.final.nodes or []), 'node')}"
    print(f"Wrote {arguments.output}: {content}, with {'pseudonyms' if arguments.anonymize else 'their real names'}.")
    return HOLDS


def _validate_paths(arguments: Namespace) -> None:
    """Fail before a large cluster is read, and never overwrite an input."""
    output: Path = arguments.output
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"--output must be a file in an existing directory, not {output}")
    for name in arguments.source, arguments.kubeconfig, *(arguments.objects or []):
        if name and Path(name).resolve() == output.resolve():
            raise InputError(f"--output would overwrite the input {name}")


def _raise_error(error: InputError) -> None:
    raise error
