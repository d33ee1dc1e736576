"""The `scale` mark, for both tests/ and e2e/."""

import pytest

pytest_plugins = ["pytester"]


def pytest_configure(config):
    """Register the mark."""
    config.addinivalue_line("markers", "scale: takes minutes and gigabytes, so it runs only with -m scale")


def pytest_runtest_setup(item):
    """Skip a scale test unless -m selects it."""
    if item.get_closest_marker("scale") and "scale" not in item.config.option.markexpr:
        pytest.skip("it runs only with -m scale")
