"""Hooks for the e2e suite."""

import os
from pathlib import Path

import pytest

from e2e.ordering import order_for_workers

ADVISORY_ORACLES = ("VICTIM", "THRIFT")
# Tests mostly wait for YuniKorn's timers, so several workers share a core. A local cluster takes about 600 MB.
WORKERS_PER_CORE = 3
MAX_WORKER_COUNT = 8
# Any test with a gang can trigger this crash on 1.6.0 and 1.6.1. On every other build it still fails as a regression.
GANG_CRASH_ID = "YUNIKORN-3036"


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Run the whole suite in parallel, unless `-n` is given or an option needs the terminal."""
    options = config.option
    if hasattr(config, "workerinput") or not config.pluginmanager.hasplugin("xdist"):
        return
    paths = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
    is_whole_suite = paths == [Path(__file__).resolve().parent]
    needs_terminal = options.usepdb or options.trace or options.yunikorn_pause_on_failure or options.capture == "no"
    if options.numprocesses is None and is_whole_suite and not needs_terminal and not options.collectonly:
        options.numprocesses = min(MAX_WORKER_COUNT, WORKERS_PER_CORE * (os.cpu_count() or 1))
    if options.numprocesses and options.dist == "no":
        options.dist = "worksteal"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Balance the shares of pytest-xdist's workers, unless the order is random."""
    if hasattr(config, "workerinput") and not config.getoption("random_order_enabled", False):
        items[:] = order_for_workers(items, config.workerinput["workercount"])


def pytest_configure(config):
    """Register the mark that key_marks.py builds."""
    config.addinivalue_line("markers", "covers_keys(source, *keys): these documented keys change the test's outcome")


def pytest_itemcollected(item):
    """Make an advisory oracle strict where a `known_bug` mark names it. A scenario file has no `strict` mark."""
    for mark in list(item.iter_markers("known_bug")):
        if mark.kwargs.get("violates") in ADVISORY_ORACLES:
            item.add_marker(pytest.mark.strict(mark.kwargs["violates"]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    """Mark each test with `GANG_CRASH_ID` as incidental. Before setup, the mark would make every test exclusive."""
    if all(mark.args[0] != GANG_CRASH_ID for mark in item.iter_markers("known_bug")):
        item.add_marker(pytest.mark.known_bug(GANG_CRASH_ID, violates="ALIVE", on="scheduler", incidental=True))
