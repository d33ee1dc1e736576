"""Write the HTML pages of a saved run and of the campaigns in its directory."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_yunikorn.cli import USAGE_ERROR, print_error
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explorer.groups import write_campaign_page
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record.run import RUN_FILE
from pytest_yunikorn.record.store import find_records, load_record, load_run
from pytest_yunikorn.report.html import write_test_page
from pytest_yunikorn.report.run import find_campaigns, write_run_report
from pytest_yunikorn.trial.directory import update_files


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("directory", metavar="RUN_DIRECTORY", type=Path)


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status. An unreadable file does not stop the other pages."""
    directory: Path = arguments.directory
    campaigns = find_campaigns(directory)
    has_run = (directory / RUN_FILE).exists()
    if campaigns and not has_run:
        print(write_campaign_page(directory))
        return 0
    if has_run:
        with update_files(directory) as staging_directory:
            page = write_run_report(load_run(directory), campaigns, staging_directory)
        print(directory / page.name)
    jobs = [(_write_record_page, file) for file in find_records(directory, may_be_none=has_run)]
    exit_status = 0
    for write_page, path in [*jobs, *((write_campaign_page, directory / campaign) for campaign in campaigns)]:
        try:
            print(write_page(path))
        except InputError as error:
            print_error(str(error))
            exit_status = USAGE_ERROR
    return exit_status


def _write_record_page(record_file: Path) -> Path:
    record = load_record(record_file)
    with update_files(record_file.parent) as staging_directory:
        page = write_test_page(record, evaluate_oracles(record), staging_directory)
    return record_file.parent / page.name
