"""The hooks that a conftest.py or another plugin may implement."""

import pytest


@pytest.hookspec
def pytest_yunikorn_extend(config: pytest.Config) -> None:
    """Define the project's own oracles and known bugs. Called once in each process, before its first trial."""
