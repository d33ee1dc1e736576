"""Settings for a command, from the same sources as pytest's, including pyproject.toml."""

import tomllib
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.settings import OPTION_HELP, Settings, check_output_directory, format_flag, get_option_action


def add_cluster_arguments(parser: ArgumentParser) -> None:
    """Declare the options that select the cluster and the YuniKorn build."""
    for name, description in OPTION_HELP.items():
        parser.add_argument(format_flag(name), help=description, action=get_option_action(name))


def add_json_argument(parser: ArgumentParser) -> None:
    """Declare --json."""
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")


def get_settings(arguments: Namespace) -> Settings:
    """Return the settings given by `arguments`, the environment and pyproject.toml, in that order of precedence."""
    settings = Settings.resolve(vars(arguments).get, _read_pytest_configuration().get)
    check_output_directory(Path(settings.yunikorn_output))
    return settings


def _read_pytest_configuration() -> dict[str, Any]:
    project_file = Path("pyproject.toml")
    if not project_file.exists():
        return {}
    try:
        project = tomllib.loads(project_file.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise SetupError(f"{project_file} cannot be read: {error}") from None
    table = project.get("tool", {}).get("pytest", {})
    return dict(table.get("ini_options", table))
