"""Stop the idle local clusters that --keep-cluster has left running."""

from argparse import ArgumentParser, Namespace

from pytest_yunikorn.cluster.handover import stop_kept_clusters


def add_arguments(parser: ArgumentParser) -> None:
    """Declare no arguments."""


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    print(f"kept clusters stopped: {stop_kept_clusters()}")
    return 0
