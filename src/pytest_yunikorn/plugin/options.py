"""Settings from pytest's command line and configuration."""

from pathlib import Path

import pytest

from pytest_yunikorn.settings import Settings


def get_settings(config: pytest.Config) -> Settings:
    """Return the settings of this pytest run."""

    def get_option(name: str) -> object:
        value = config.getoption(name, None)
        return None if value == "pytest-kind" else value  # That plugin's default for --cluster-name.

    return Settings.resolve(get_option, config.getini)


def get_output_directory(config: pytest.Config) -> Path:
    """Return --yunikorn-output as an absolute path."""
    # Not the rootdir, which pytest can take from the path after --yunikorn.
    return config.invocation_params.dir / get_settings(config).yunikorn_output
