"""The inputs of the commands that inspect a cluster's state: files, a snapshot, a saved run or a live cluster."""

import gc
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.files import parse_dump, read_objects, read_text
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.pairing import build_paired_record, build_record
from pytest_yunikorn.record.snapshot_file import is_snapshot, parse_snapshot
from pytest_yunikorn.record.store import RECORD_FILE, find_records, load_record
from pytest_yunikorn.record.validation import KUBECTL_COMMAND

# The dump of a large cluster takes the scheduler many seconds to serialize.
LIVE_DUMP_TIMEOUT = 120
# Allocations between garbage collections. At the default of 700, each index of a large state traverses all of it.
GARBAGE_COLLECTION_THRESHOLD = 200_000


def add_input_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments that `load_records` reads."""
    parser.add_argument("source", nargs="?", metavar="DUMP|SNAPSHOT|RUN_DIRECTORY", help="- is standard input")
    parser.add_argument("--objects", nargs="+", action="extend", metavar="FILE", help=f"output of `{KUBECTL_COMMAND}`")
    parser.add_argument("--kubeconfig", metavar="FILE", help="use this live cluster, with read requests only")
    parser.add_argument("--context", help="a context of that file other than its current one")
    parser.add_argument("--url", help="YuniKorn's REST address; by default it is reached through the API server")


def raise_garbage_collection_threshold() -> None:
    """Make garbage collections rare in this process, which suits a command that only reads a state and exits."""
    gc.set_threshold(GARBAGE_COLLECTION_THRESHOLD)


def load_records(arguments: Namespace, on_unreadable: Callable[[InputError], object]) -> Iterator[Record]:
    """Yield one record for files or a live cluster, or one for each test of a saved run.

    An unreadable record of a saved run is passed to `on_unreadable` and skipped. Any other bad input raises.
    """
    source = arguments.source
    object_files = arguments.objects or []
    if bool(source) == bool(arguments.kubeconfig) or (source and (arguments.url or arguments.context)):
        raise InputError("Give either a dump or a run directory, or else --kubeconfig with or without --url.")
    is_saved_run = source and (Path(source).is_dir() or Path(source).name == RECORD_FILE)
    if object_files and (is_saved_run or not source):
        raise InputError("--objects requires a state dump.")
    if [source, *object_files].count("-") > 1:
        raise InputError("Only one file can be standard input.")
    if not source:
        yield _load_live_record(arguments)
    elif is_saved_run:
        for record_file in find_records(Path(source)):
            try:
                yield load_record(record_file)
            except InputError as error:
                on_unreadable(error)
    else:
        yield _load_file_record(source, object_files)


def _load_file_record(source: str, object_files: list[str]) -> Record:
    text = read_text(source)
    if is_snapshot(text):
        if object_files:
            raise InputError(f"{source} is a snapshot, which has its own objects: omit --objects.")
        return parse_snapshot(source, text)
    dump = parse_dump(source, text)
    del text  # It is larger than the parsed dump, and the objects are yet to be read.
    if not object_files:
        return build_record(dump)
    return build_paired_record(dump, [item for name in object_files for item in read_objects(name)])


def _load_live_record(arguments: Namespace) -> Record:
    # Importing the Kubernetes client takes longer than checking a small dump.
    from pytest_yunikorn.cluster.api import KubeApi
    from pytest_yunikorn.cluster.claims import fetch_claims
    from pytest_yunikorn.cluster.rest import SchedulerRest
    from pytest_yunikorn.cluster.shared_scheduler import find_scheduler
    from pytest_yunikorn.monitor.live import check_live_cluster

    api = KubeApi(Path(arguments.kubeconfig), arguments.context)
    with ExitStack() as cleanup:
        rest = SchedulerRest.at(arguments.url) if arguments.url else find_scheduler(api).create_rest_client(cleanup)
        rest.timeout = LIVE_DUMP_TIMEOUT
        record = check_live_cluster(api, rest)
        pods = record.final.pods if record.final else None
        return record.with_claims(fetch_claims(api, pods or []))
