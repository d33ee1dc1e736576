"""Orders the tests of pytest-xdist's workers where they share one scheduler."""

from collections.abc import Generator
from typing import Any

import pytest

from pytest_yunikorn.plugin.facts import CLUSTER_FIXTURES, uses_fixture
from pytest_yunikorn.plugin.options import get_settings

# The values of --dist that distribute single tests, so that no suite can depend on their order.
UNORDERED_MODES = ("load", "worksteal")
_MAY_REORDER_KEY = "yunikorn_may_reorder"


class OrderingHooks:
    """An exclusive test makes every other worker wait, so the tests that can run concurrently come first."""

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell the worker `node` whether it may reorder tests. Only the controller has the value of --dist."""
        node.workerinput[_MAY_REORDER_KEY] = node.config.getoption("dist") in UNORDERED_MODES

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, object, None]:
        """Reorder `items` after every other plugin, unless each worker has its own cluster."""
        yield
        worker_input = getattr(config, "workerinput", {})
        if not worker_input.get(_MAY_REORDER_KEY) or not any(uses_fixture(item, *CLUSTER_FIXTURES) for item in items):
            return
        from pytest_yunikorn.cluster.launch import is_shared_by_workers
        from pytest_yunikorn.plugin.marks import needs_exclusive_use

        if is_shared_by_workers(get_settings(config)):
            ordered_items = sorted(items, key=needs_exclusive_use)
            # `worksteal` gives each worker one consecutive part, and every part should end with its exclusive tests.
            worker_count = worker_input["workercount"]
            items[:] = [item for index in range(worker_count) for item in ordered_items[index::worker_count]]
