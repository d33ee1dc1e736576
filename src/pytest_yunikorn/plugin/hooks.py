"""Passes the end of each test phase to the runner. These hooks always exist, since a fixture can be requested late."""

import dataclasses
import re
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pytest

from pytest_yunikorn.plugin.debugging import capture_test_frame
from pytest_yunikorn.plugin.facts import CLUSTER_FIXTURES, FACTS, SHARED_FIXTURES, get_facts, uses_fixture

if TYPE_CHECKING:
    from pytest_yunikorn.plugin.runner import Runner

Phase = Literal["setup", "call", "teardown"]
Wrapper = Generator[None, object, None]
RUNNER: "pytest.StashKey[Runner]" = pytest.StashKey()
# The exception of a test phase that must be reported as a failure, whatever xfail marks the test has.
UNMASKABLE_ERROR = pytest.StashKey[BaseException]()
_CURRENT_ITEM = pytest.StashKey[pytest.Item]()
# pytest-repeat parametrizes this fixture, and appends an id such as "3-10" to the test's.
_REPEAT_FIXTURE = "__pytest_repeat_step_number"


def get_current_item(config: pytest.Config) -> pytest.Item:
    """Return the running test."""
    return config.stash[_CURRENT_ITEM]


class RuntestHooks:
    """The hooks around each test. They change nothing until a test has requested a cluster."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        """Check the cluster if a fixture fails or skips."""
        __tracebackhide__ = True
        item.config.stash[_CURRENT_ITEM] = item
        if FACTS in item.stash:  # A plugin reruns the test.
            del item.stash[FACTS]
        if uses_fixture(item, *CLUSTER_FIXTURES):
            get_facts(item)
        yield from _run_phase(item, "setup")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        """Check the cluster however the test ends."""
        __tracebackhide__ = True
        with capture_test_frame(item):
            yield from _run_phase(item, "call")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        """Finish the trial after every fixture's teardown, so that those are checked and leave evidence too."""
        __tracebackhide__ = True
        yield from _run_phase(item, "teardown")

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> None:
        """Note that a class or a module no longer shares the trial."""
        if runner := request.config.stash.get(RUNNER, None):
            runner.shared_fixtures.pop(fixturedef, None)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """Note that a class or a module shares the trial."""
        __tracebackhide__ = True
        value = yield
        runner = request.config.stash.get(RUNNER, None)
        if runner and fixturedef.argname in SHARED_FIXTURES:
            runner.shared_fixtures[fixturedef] = request
        return value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Undo any masking of a violation, and attach the test's facts to the report."""
        exception_info = call.excinfo
        report = yield
        if FACTS not in item.stash:
            return report
        # An xfail mark turns any failure into an expected one, and unittest's support replaces the exception.
        is_masked = not report.failed or call.excinfo is not exception_info
        if is_masked and exception_info and exception_info.value is item.stash.get(UNMASKABLE_ERROR, None):
            call.excinfo = exception_info
            report.outcome = "failed"
            report.longrepr = item.repr_failure(exception_info)
            vars(report).pop("wasxfail", None)
        facts = get_facts(item)
        facts.cause = facts.cause or _describe_cause(report, call)
        has_repeat_fixture = hasattr(item, "callspec") and _REPEAT_FIXTURE in item.callspec.params
        if has_repeat_fixture or item.config.getoption("count", 1) > 1:  # A scenario file has no such fixture.
            facts.repetition_of = re.sub(r"\[\d+-\d+\]$|-\d+-\d+(?=\]$)", "", item.nodeid)
        report.user_properties += facts.list_junit_properties()
        vars(report)["yunikorn"] = dataclasses.asdict(facts)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, report: pytest.TestReport) -> None:
        """Pause on a failure, or say how to reach the cluster before --pdb starts."""
        if runner := node.config.stash.get(RUNNER, None):
            runner.offer_debugging(report.longreprtext)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Stop the cluster."""
        if runner := session.config.stash.get(RUNNER, None):
            runner.close()


def _run_phase(item: pytest.Item, phase: Phase) -> Wrapper:
    __tracebackhide__ = True
    error: BaseException | None = None
    try:
        yield
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as caught:  # pytest's skip, xfail and fail are not subclasses of Exception.
        error = caught
    if runner := item.config.stash.get(RUNNER, None):
        error = runner.end_phase(item, phase, error)
    if isinstance(error, pytest.fail.Exception) and not error.pytrace:
        __tracebackhide__ = False  # pytest prints no frame of it, but would complain if all were hidden.
    if error:
        raise error


def _describe_cause(report: pytest.TestReport, call: pytest.CallInfo[None]) -> str:
    """Return the reason of a skip, or the type and the location of the test's own exception."""
    if call.excinfo is None:
        return ""
    if report.skipped and isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    if location := getattr(report.longrepr, "reprcrash", None):
        return f"{call.excinfo.typename} at {Path(location.path).name}:{location.lineno}"
    return call.excinfo.typename
