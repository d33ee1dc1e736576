"""The pytest plugin's options and fixtures. Everything else is imported only once a test requests a cluster."""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_yunikorn.plugin import hookspecs
from pytest_yunikorn.plugin.hooks import RUNNER, RuntestHooks, get_current_item
from pytest_yunikorn.plugin.ordering import OrderingHooks
from pytest_yunikorn.plugin.scenario_detection import is_scenario_file
from pytest_yunikorn.plugin.summary import Summary
from pytest_yunikorn.settings import OPTION_HELP, OWNED_BY_PYTEST_KIND, format_flag, get_ini_type, get_option_action

if TYPE_CHECKING:
    from pytest_yunikorn.faults import Faults
    from pytest_yunikorn.faults.proxy import Proxy
    from pytest_yunikorn.plugin.runner import Runner
    from pytest_yunikorn.workloads import Cluster, Queue

MARKERS = (
    "known_bug(id, violates, on): the test reproduces this bug, as a violation of that oracle on those objects",
    "exclusive: the test needs exclusive use of the scheduler",
    "embedded_core: the test also runs on the embedded core",
    "strict(*oracles): these advisory oracles fail the test",
    "upstream(suite, spec): the test covers this spec of YuniKorn's own suite",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    """Declare the hooks that projects may implement."""
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declare the settings, and the options that only pytest has."""
    group = parser.getgroup("yunikorn")
    for name, description in OPTION_HELP.items():
        parser.addini(name, description, type=get_ini_type(name))
        if name not in OWNED_BY_PYTEST_KIND:
            group.addoption(format_flag(name), action=get_option_action(name), help=description)
    group.addoption("--yunikorn-shard", metavar="K/N", help="run the Kth of N equal parts of the tests")
    group.addoption(
        "--yunikorn-pause-on-failure",
        action="store_true",
        help="after a failure, print how to reach the cluster and keep it until Enter is pressed",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Register the marks and the hooks."""
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    config.pluginmanager.register(RuntestHooks(), "yunikorn-runtest")
    config.pluginmanager.register(OrderingHooks(), "yunikorn-ordering")
    if hasattr(config, "workerinput"):
        return
    if config.getoption("yunikorn_pause_on_failure") and config.getoption("numprocesses", None):
        raise pytest.UsageError("--yunikorn-pause-on-failure needs the terminal, which xdist's workers lack: add -n0.")
    config.pluginmanager.register(Summary(config), "yunikorn-summary")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect a scenario file as a test."""
    in_e2e_directory = any(node.name == "e2e" for node in parent.listchain())
    if is_scenario_file(file_path, in_e2e_directory):
        from pytest_yunikorn.plugin.scenarios import ScenarioFile

        return ScenarioFile.from_parent(parent, path=file_path)
    return None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Deselect the tests outside --yunikorn-shard."""
    if (shard := config.getoption("yunikorn_shard")) is None:
        return
    number, _, count = shard.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise pytest.UsageError(f"--yunikorn-shard is {shard!r}; give a part and a count, such as 1/3")
    selected_ids = set(sorted(item.nodeid for item in items)[int(number) - 1 :: int(count)])
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in selected_ids])
    items[:] = [item for item in items if item.nodeid in selected_ids]


def get_runner(config: pytest.Config) -> "Runner":
    """Return this process's runner, creating it on first use."""
    from pytest_yunikorn.plugin.runner import Runner

    if RUNNER not in config.stash:
        config.stash[RUNNER] = Runner(config)
    return config.stash[RUNNER]


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> "Cluster":
    """A cluster with a real YuniKorn. The oracles check it however the test ends."""
    return get_runner(request.config).get_trial(request.node).cluster


@pytest.fixture(scope="class")
def class_cluster(request: pytest.FixtureRequest) -> "Cluster":
    """One `cluster` for all tests of a class, for class-scoped fixtures. The oracles check it after each test."""
    return get_runner(request.config).get_trial(get_current_item(request.config), shared_by=request.node).cluster


@pytest.fixture(scope="module")
def module_cluster(request: pytest.FixtureRequest) -> "Cluster":
    """One `cluster` for all tests of a module, for module-scoped fixtures. The oracles check it after each test."""
    return get_runner(request.config).get_trial(get_current_item(request.config), shared_by=request.node).cluster


@pytest.fixture
def queue(cluster: "Cluster") -> "Queue":
    """A leaf queue with no limits, which only this test's cluster uses."""
    return cluster.plain_queue()


# These three request `cluster` only after `get_trial`, so that the trial starts with what they need even when a test
# requests them through `getfixturevalue`.


@pytest.fixture
def faults(request: pytest.FixtureRequest) -> "Faults":
    """Faults to inject. The test gets exclusive use of the scheduler."""
    trial = get_runner(request.config).get_trial(request.node, fixture="faults")
    request.getfixturevalue("cluster")
    return trial.faults


@pytest.fixture
def proxy(request: pytest.FixtureRequest) -> "Proxy":
    """Faults between the scheduler and the API server. Only on the local cluster."""
    trial = get_runner(request.config).get_trial(request.node, fixture="proxy")
    request.getfixturevalue("cluster")
    return trial.proxy


@pytest.fixture
def admission(request: pytest.FixtureRequest) -> None:
    """YuniKorn's admission controller, verified to receive this test's pods."""
    from pytest_yunikorn.cluster.admission import require_admission

    trial = get_runner(request.config).get_trial(request.node, fixture="admission")
    request.getfixturevalue("cluster")
    require_admission(trial.recorder.backend, trial.cluster.namespace)
    trial.cluster.context.probe_admission(trial.cluster.namespace)
