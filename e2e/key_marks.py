"""Marks that map tests to the keys of fixtures/documented-keys.yaml. docs/keys.md is generated from them."""

import pytest


def at_startup(*keys):
    """Mark a test in which each of `keys`, set before the process starts, changes the outcome."""
    return pytest.mark.covers_keys("startup", *keys)


def by_reload(*keys):
    """Mark a test in which a reload of each of `keys` changes the outcome, or changes nothing if so documented."""
    return pytest.mark.covers_keys("reload", *keys)


def on_object(*keys):
    """Mark a test in which each of the labels or annotations `keys` changes the outcome."""
    return pytest.mark.covers_keys("object", *keys)


def at_startup_and_by_reload(*keys):
    """Run a test twice, with a `configure` fixture that restarts the scheduler and with one that does not."""
    parameters = [pytest.param("startup", marks=at_startup(*keys)), pytest.param("reload", marks=by_reload(*keys))]
    return pytest.mark.parametrize("configure", parameters, indirect=True)
