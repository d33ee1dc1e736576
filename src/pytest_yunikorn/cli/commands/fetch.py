"""Populate the cache of programs. Exits 4 if YuniKorn cannot be downloaded."""

from argparse import ArgumentParser, Namespace

from pytest_yunikorn.cli.options import add_cluster_arguments, get_settings
from pytest_yunikorn.cluster.launch import prepare_backend
from pytest_yunikorn.programs.cache import get_cache_root


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_cluster_arguments(parser)
    parser.add_argument("--ignore-unknown", action="store_true", help="ignore options that only pytest has")


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    prepare_backend(get_settings(arguments))
    print(f"All programs are in {get_cache_root()}")
    return 0
