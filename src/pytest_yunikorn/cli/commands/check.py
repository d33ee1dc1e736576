"""Check a state dump, a saved run or a live cluster."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator

from pytest_yunikorn.cli import USAGE_ERROR, VIOLATED, print_error
from pytest_yunikorn.cli.inputs import add_input_arguments, load_records, raise_garbage_collection_threshold
from pytest_yunikorn.cli.options import add_json_argument
from pytest_yunikorn.cli.verdicts import print_verdicts
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.model import Record


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_json_argument(parser)
    add_input_arguments(parser)


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status. A violation takes precedence over an unreadable record."""
    raise_garbage_collection_threshold()
    read_errors: list[InputError] = []
    records = load_records(arguments, on_unreadable=read_errors.append)
    exit_status = print_verdicts(_warn_of_invalid_task_groups(records), arguments.json)
    for error in read_errors:
        print_error(str(error))
    if read_errors and exit_status != VIOLATED:
        return USAGE_ERROR
    return exit_status


def _warn_of_invalid_task_groups(records: Iterable[Record]) -> Iterator[Record]:
    """Yield `records`, and name each pod whose gang YuniKorn ignores."""
    for record in records:
        pods = record.final.pods if record.final else None
        for pod in pods or []:
            if error := pod.find_task_groups_error():
                print_error(f"{pod.ref} has invalid task groups, so YuniKorn schedules it without a gang: {error}")
        yield record
