"""Search for violations with generated scenarios."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from pytest_yunikorn.cli import HOLDS, INCONCLUSIVE, VIOLATED
from pytest_yunikorn.cli.options import add_cluster_arguments, add_json_argument, get_settings
from pytest_yunikorn.cluster.launch import prepare_backend
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explorer.campaign import Campaign, CampaignOptions
from pytest_yunikorn.explorer.groups import Group, write_campaign_page
from pytest_yunikorn.explorer.worker import get_default_cluster_count
from pytest_yunikorn.settings import NO_SHIM_NOTICE


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_cluster_arguments(parser)
    add_json_argument(parser)
    parser.add_argument("--minutes", type=float, default=5, help="how long to search; 5 by default")
    parser.add_argument("--seed", type=int, default=1, help="a campaign resumes when its seed is given again")
    parser.add_argument("--clusters", type=int, help="how many to run at once; four for each core by default")
    parser.add_argument(
        "--shrink-known", action="store_true", help="also shrink and replay known bugs; by default only new findings"
    )


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    if not arguments.minutes > 0 or (arguments.clusters is not None and arguments.clusters < 1):
        raise InputError("--minutes and --clusters must be above 0.")
    settings = get_settings(arguments)
    backend, yunikorn = prepare_backend(settings)
    cluster_count = 1
    if backend.name == "local":
        cluster_count = arguments.clusters or get_default_cluster_count()
    options = CampaignOptions(arguments.seed, arguments.minutes, cluster_count, arguments.shrink_known)
    directory = Path(settings.yunikorn_output, f"explore-{arguments.seed}").absolute()
    campaign = Campaign(replace(settings, cluster=backend.name), options, directory)
    with suppress(KeyboardInterrupt):
        campaign.run()
    if not campaign.has_started:
        return INCONCLUSIVE
    groups = sorted(campaign.index.groups.values(), key=lambda group: group.key)
    page = write_campaign_page(directory)
    if arguments.json:
        print(msgspec.json.encode(groups).decode())
    else:
        for group in groups:
            print(_format_group(group))
        print(campaign.format_progress())
        print(f"report: {page}")
        print(f"tested: {campaign.state.subject}")
        if not yunikorn.has_shim:
            print(NO_SHIM_NOTICE)
    if any(not group.known_bugs for group in groups):
        return VIOLATED
    is_mostly_conclusive = campaign.state.finished_count > 2 * len(campaign.state.inconclusive_reasons)
    return HOLDS if is_mostly_conclusive else INCONCLUSIVE


def _format_group(group: Group) -> str:
    label = "known" if group.known_bugs else "NEW  "
    return f"{label} {group.key}: seen {group.occurrence_count}, {group.step_count} steps, {group.format_recurrence()}"
