"""Collects a scenario file as a test."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest

from pytest_yunikorn.cluster.launch import prepare_backend
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.plugin import get_runner
from pytest_yunikorn.plugin.options import get_settings
from pytest_yunikorn.scenario.execution import uses_proxy
from pytest_yunikorn.scenario.loader import load_scenario
from pytest_yunikorn.scenario.runner import ScenarioRunner
from pytest_yunikorn.scenario.steps import Step
from pytest_yunikorn.settings import Settings


class ScenarioTest(pytest.Function):
    """One run of a scenario file."""

    steps: list[Step]

    def setup(self) -> None:
        """Request the `proxy` fixture where `run_scenario` would use the proxy, and set up the fixtures."""
        # The default cluster depends on the machine, and collection must not probe for it.
        if uses_proxy(self.steps, _resolve_cluster_name(get_settings(self.config))):
            self.fixturenames.append("proxy")
        super().setup()

    def reportinfo(self) -> tuple[Path, int, str]:
        """Return the scenario file as the test's location."""
        return self.path, 0, self.path.name


class ScenarioFile(pytest.File):
    """A scenario file. An invalid one is a collection error."""

    def collect(self) -> Iterator[pytest.Item]:
        """Yield the file's test, with the marks that its header declares."""
        try:
            scenario = load_scenario(self.path)
        except InputError as error:
            raise self.CollectError(str(error)) from None

        def run_test(request: pytest.FixtureRequest, cluster: object) -> None:
            trial = get_runner(request.config).get_trial(request.node)
            ScenarioRunner(scenario.steps, require_effects=True).run_steps(trial)

        self.add_marker(pytest.mark.exclusive)
        if scenario.embedded_core:
            self.add_marker(pytest.mark.embedded_core)
        if bug := scenario.known_bug:
            self.add_marker(pytest.mark.known_bug(bug.id, violates=bug.violates, on=bug.objects))
        # pytest-repeat repeats only the functions of modules. These names have the form of its ids.
        count = self.config.getoption("count", 1)
        names = [f"scenario[{number}-{count}]" for number in range(1, count + 1)] if count > 1 else ["scenario"]
        for name in names:
            test = ScenarioTest.from_parent(self, name=name, callobj=run_test)
            test.steps = scenario.steps
            yield test


@cache
def _resolve_cluster_name(settings: Settings) -> str:
    if settings.cluster:
        return settings.cluster
    backend_class, _ = prepare_backend(settings)
    return backend_class.name
