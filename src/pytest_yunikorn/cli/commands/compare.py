"""Report what a new build fixes, breaks, does differently, and does slower or faster than a base build."""

import math
import re
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_yunikorn.cli import HOLDS, INCONCLUSIVE, VIOLATED
from pytest_yunikorn.cli.options import add_cluster_arguments, add_json_argument, get_settings
from pytest_yunikorn.cluster.launch import prepare_backend
from pytest_yunikorn.comparison.output import format_json, format_text, write_result
from pytest_yunikorn.comparison.result import ComparisonResult
from pytest_yunikorn.comparison.session import Comparison, ComparisonOptions
from pytest_yunikorn.comparison.sources import NamedScenario, Shard, load_scenario_files
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explorer.worker import get_default_cluster_count
from pytest_yunikorn.oracles.entry_points import load_extensions
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.programs.progress import report_notice
from pytest_yunikorn.settings import DEFAULT_RELEASE, NO_SHIM_NOTICE, Settings

DEFAULT_SCENARIO_DIRECTORY = Path("e2e/found")
PARTS = ("files", "generated", "performance")
EXIT_STATUSES = {Status.HOLDS: HOLDS, Status.VIOLATED: VIOLATED, Status.INCONCLUSIVE: INCONCLUSIVE}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("base", metavar="BASE", help="the build before the change: anything that --yunikorn takes")
    parser.add_argument("new", metavar="NEW", help="the build after the change")
    parser.add_argument("--minutes", type=float, default=5, help="how long to compare; 5 by default")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the generated scenarios")
    parser.add_argument("--clusters", type=int, help="how many to run for each build; two for each core by default")
    parser.add_argument(
        "--scenarios", type=Path, help=f"a scenario file or directory; by default {DEFAULT_SCENARIO_DIRECTORY}"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="compare only this part (repeatable)")
    parser.add_argument("--shard", metavar="K/N", default="1/1", help="run part K of N; part 1 measures performance")
    add_json_argument(parser)
    add_cluster_arguments(parser)


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    load_extensions()
    options = _build_options(arguments)
    _, base_build = prepare_backend(options.base_settings)
    _, new_build = prepare_backend(options.new_settings)
    comparison = Comparison(options)
    try:
        with suppress(KeyboardInterrupt):
            comparison.run()
    finally:
        if comparison.has_started:
            _report_result(comparison.result, options, as_json=arguments.json)
    if not (base_build.has_shim and new_build.has_shim):
        print(NO_SHIM_NOTICE, file=sys.stderr)
    return EXIT_STATUSES[comparison.result.status]


def _build_options(arguments: Namespace) -> ComparisonOptions:
    if not 0 < arguments.minutes < math.inf or (arguments.clusters is not None and arguments.clusters < 1):
        raise InputError("--minutes and --clusters must be finite and above 0.")
    shard = _parse_shard(arguments.shard)
    settings = _get_common_settings(arguments)
    parts = arguments.only or PARTS
    if settings.cluster != "local" and set(parts) == {"performance"}:
        raise InputError(f"--only performance needs --cluster local, not --cluster {settings.cluster}.")
    pair_count = 1
    if settings.cluster == "local":
        pair_count = arguments.clusters or get_default_cluster_count() // 2
    files = _load_files(arguments, shard)
    if "generated" not in parts:
        pair_count = max(1, min(pair_count, len(files)))
    options = ComparisonOptions(
        base_settings=replace(settings, yunikorn=arguments.base),
        new_settings=replace(settings, yunikorn=arguments.new),
        minutes=arguments.minutes,
        seed=arguments.seed,
        shard=shard,
        pair_count=pair_count,
        files=files,
        generates_scenarios="generated" in parts,
        measures_performance="performance" in parts and shard.number == 1,
    )
    if not (options.files or options.generates_scenarios or options.measures_performance):
        raise InputError(f"Shard {arguments.shard} has nothing to compare with --only {', '.join(parts)}.")
    return options


def _get_common_settings(arguments: Namespace) -> Settings:
    settings = get_settings(arguments)
    if arguments.yunikorn or settings.yunikorn_version:
        raise InputError("compare takes its builds as BASE and NEW: remove --yunikorn and --yunikorn-version.")
    if settings.cluster == "existing" or settings.keep_cluster or settings.cluster_name:
        raise InputError(
            "compare starts a cluster for each build: remove --cluster existing, --keep-cluster and --cluster-name."
        )
    return replace(settings, cluster=settings.cluster or "local")


def _parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard is {text!r}; give K/N with K from 1 to N, such as 2/4.")
    return Shard(int(match[1]), int(match[2]))


def _load_files(arguments: Namespace, shard: Shard) -> list[NamedScenario]:
    if arguments.only and "files" not in arguments.only:
        if arguments.scenarios:
            raise InputError("--scenarios has no effect unless --only includes files.")
        return []
    if arguments.scenarios or arguments.only or DEFAULT_SCENARIO_DIRECTORY.is_dir():
        return load_scenario_files(arguments.scenarios or DEFAULT_SCENARIO_DIRECTORY, shard)
    report_notice(f"no scenario files are compared, because {DEFAULT_SCENARIO_DIRECTORY} is absent: give --scenarios")
    return []


def _report_result(result: ComparisonResult, options: ComparisonOptions, *, as_json: bool) -> None:
    settings = options.base_settings
    directory_name = f"compare-{options.seed}"
    if options.shard.count > 1:
        directory_name += f"-shard-{options.shard.number}"
    # `to_options` omits defaults.
    common_options = replace(settings, yunikorn=DEFAULT_RELEASE).to_options()
    command = ["yunikorn-e2e", "compare", settings.yunikorn, options.new_settings.yunikorn, *common_options]
    page = write_result(result, Path(settings.yunikorn_output, directory_name), command)
    if as_json:
        print(format_json(result))
    else:
        print(format_text(result))
        print(f"report: {page}")
