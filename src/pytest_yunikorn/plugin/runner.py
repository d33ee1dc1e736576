"""Runs each test that uses a cluster in a trial: its own, or one that its class or module shares."""

import dataclasses
from contextlib import ExitStack, nullcontext
from typing import Any

import pytest

from pytest_yunikorn.errors import HarnessError, SetupError, Unsupported
from pytest_yunikorn.oracles.entry_points import load_extensions
from pytest_yunikorn.oracles.verdict import OracleViolation
from pytest_yunikorn.plugin import marks
from pytest_yunikorn.plugin.debugging import build_user_traceback, wait_for_enter, write_lines
from pytest_yunikorn.plugin.facts import EXCLUSIVE_FIXTURES, FACTS, get_facts, uses_fixture
from pytest_yunikorn.plugin.hooks import Phase
from pytest_yunikorn.plugin.options import get_settings
from pytest_yunikorn.plugin.outcome import OutcomeBuilder, build_skip, is_failure
from pytest_yunikorn.plugin.summary import NEEDS_SHIM
from pytest_yunikorn.record.redaction import redact_text
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions, TrialResult
from pytest_yunikorn.trial.access import format_access_lines


class Runner:
    """Owns this process's testbed and its current trial."""

    def __init__(self, config: pytest.Config) -> None:
        # The active `class_cluster` and `module_cluster` fixtures. While there is one, the trial outlives its test.
        self.shared_fixtures: dict[pytest.FixtureDef[Any], Any] = {}
        load_extensions()
        config.hook.pytest_yunikorn_extend(config=config)
        self._config = config
        self._testbed: Testbed | None = None
        self._testbed_cleanup = ExitStack()
        self._setup_error: SetupError | None = None
        self._trial: Trial | None = None

    def get_trial(self, item: pytest.Item, *, fixture: str = "", shared_by: pytest.Collector | None = None) -> Trial:
        """Return the trial of `item`, starting it if there is none.

        `fixture` is the name of the calling fixture, which `item` may not have declared. `shared_by` is the class
        or module whose tests are all to use the trial.
        """
        facts = get_facts(item)
        marks.get_expectations(item)  # An invalid mark must fail before the cluster starts.
        if get_settings(self._config).yunikorn == "core" and not item.get_closest_marker("embedded_core"):
            raise Unsupported(NEEDS_SHIM)
        options = _build_options(item, fixture, shared_by)
        testbed = self._testbed if self._trial and self._testbed else self._get_usable_testbed()
        facts.subject = redact_text(str(testbed.subject))
        facts.release = testbed.subject.release
        if self._trial is None:
            self._trial = Trial(testbed, options)
            self._trial.start()
        else:
            _extend_trial(self._trial, options)
        return self._trial

    def end_phase(self, item: pytest.Item, phase: Phase, error: BaseException | None) -> BaseException | None:
        """Check the cluster after `phase`, which raised `error`, and return the exception that pytest is to see."""
        if self._trial is None and FACTS not in item.stash:
            return error
        if phase == "setup" and error is None:
            error = self._join_shared_trial(item)
            if error is None:
                return None
        original_error = error
        if isinstance(error, Unsupported):
            error = build_skip(str(error))
        if isinstance(error, SetupError):
            item.session.shouldfail = "the cluster could not be set up"
        if isinstance(error, pytest.exit.Exception):
            item.session.shouldstop = error.msg or "pytest.exit"  # A violation would replace the exception.
        if phase == "teardown" and self._trial:
            return self._tear_down(item, self._trial, error)
        outcome = self._evaluate(item, phase, error)
        is_from_plugin = outcome is not original_error or isinstance(outcome, HarnessError)
        if outcome and is_from_plugin and self._config.getoption("usepdb", False):
            outcome.__traceback__ = build_user_traceback(item, original_error)
        return outcome

    def offer_debugging(self, failure_text: str) -> None:
        """Under --pdb or --yunikorn-pause-on-failure, say how to reach the cluster. Under the latter, wait."""
        trial = self._trial
        should_pause = self._config.getoption("yunikorn_pause_on_failure")
        if trial is None or not (should_pause or self._config.getoption("usepdb", False)):
            return
        trial.abandon()  # What a person does by hand must not become a violation.
        lines = format_access_lines(trial.recorder.backend)
        if trial.is_started:
            lines.append(f"namespace: {trial.cluster.namespace}")
        if should_pause:
            write_lines(self._config, ["", failure_text, "", *lines])
            wait_for_enter(self._config)
        else:
            write_lines(self._config, ["", *lines])

    def close(self) -> None:
        """Clean up a trial that an interrupt left open, and stop the cluster."""
        with self._testbed_cleanup:
            if self._trial:
                self._trial.abandon()
                self._trial.finish(on_failure=lambda result: None)

    def _join_shared_trial(self, item: pytest.Item) -> HarnessError | None:
        """pytest does not call a cached fixture again, so a later test of the class has not yet called `get_trial`."""
        try:
            if self.shared_fixtures:
                self.get_trial(item)
        except HarnessError as error:
            return error
        return None

    def _evaluate(self, item: pytest.Item, phase: Phase, error: BaseException | None) -> BaseException | None:
        trial = self._trial
        builder = OutcomeBuilder(item, phase, trial)
        # In teardown, a trial that does not hold has already been reported.
        if trial is None or not trial.is_started or (phase == "teardown" and not trial.holds):
            return builder.convert_error(error) if error and is_failure(error) else error
        has_caught_violation = bool(trial.monitor.violation) and not isinstance(error, OracleViolation)
        try:
            outcome = builder.convert_result(trial.evaluate(error))
            if has_caught_violation and not is_failure(outcome):
                # A known bug explains that violation, but the test went on and may have caused another.
                trial.monitor.violation = None
                later_result = trial.evaluate(error)
                if not trial.holds:
                    outcome = builder.convert_result(later_result)
                trial.abandon()
        except HarnessError as cause:
            return builder.convert_error(cause, _describe_earlier_error(error))
        return outcome

    def _tear_down(self, item: pytest.Item, trial: Trial, error: BaseException | None) -> BaseException | None:
        """Check what the fixtures' teardown did, which the drain could erase, and finish the trial unless shared."""
        if not trial.holds:
            error = self._release_shared_fixtures() or error
        outcome = self._evaluate(item, "teardown", error)
        if is_failure(outcome):
            self._pause(outcome)
        if not trial.holds:
            release_error = self._release_shared_fixtures()
            outcome = outcome or release_error
        if self.shared_fixtures:
            return outcome
        builder = OutcomeBuilder(item, "teardown", trial)

        def report_failure(result: TrialResult) -> None:
            nonlocal outcome
            outcome = builder.convert_result(dataclasses.replace(result, error=error))
            if is_failure(outcome):
                self._pause(outcome)

        try:
            trial.finish(report_failure)
        except HarnessError as cause:
            outcome = builder.convert_error(cause, _describe_earlier_error(error))
        finally:
            self._trial = None
        return outcome

    def _pause(self, failure: BaseException | None) -> None:
        """pytest reports a teardown failure only after the cleanup, which is too late for a pause."""
        if self._config.getoption("yunikorn_pause_on_failure"):
            self.offer_debugging(str(failure))

    def _release_shared_fixtures(self) -> BaseException | None:
        """Tear down the shared fixtures and those that depend on them, so that the next test sets them up again."""
        try:
            with ExitStack() as teardown:
                for definition, request in self.shared_fixtures.items():
                    teardown.callback(definition.finish, request)
                self.shared_fixtures = {}
        except (Exception, BaseExceptionGroup, pytest.fail.Exception, pytest.skip.Exception) as error:
            return error
        return None

    def _get_usable_testbed(self) -> Testbed:
        if self._setup_error:
            raise self._setup_error
        if self._testbed is None or not self._testbed.is_usable():
            self._testbed = None
            self._testbed_cleanup.close()
            run_id = getattr(self._config, "workerinput", {}).get("testrunuid", "")
            capture_manager = self._config.pluginmanager.getplugin("capturemanager")
            try:
                # Without capture, the progress of downloads is visible.
                with capture_manager.global_and_fixture_disabled() if capture_manager else nullcontext():
                    self._testbed = self._testbed_cleanup.enter_context(Testbed(get_settings(self._config), run_id))
            except HarnessError as error:
                self._setup_error = SetupError(str(error))
                raise self._setup_error from None
        return self._testbed


def _build_options(item: pytest.Item, fixture: str, shared_by: pytest.Collector | None) -> TrialOptions:
    """A shared trial starts with what any of its tests needs of the scheduler."""
    users = [item]
    if shared_by:
        users += [other for other in item.session.items if shared_by in other.listchain()]
    return TrialOptions(
        item.nodeid,
        exclusive=fixture in EXCLUSIVE_FIXTURES or any(marks.needs_exclusive_use(user) for user in users),
        admission=fixture == "admission" or uses_fixture(item, "admission"),
        proxied=fixture == "proxy" or any(uses_fixture(user, "proxy") for user in users),
        strict=marks.get_strict_oracles(shared_by or item),
    )


def _extend_trial(trial: Trial, options: TrialOptions) -> None:
    if missing_oracles := set(options.strict) - set(trial.options.strict):
        raise HarnessError(
            f"The mark strict({min(missing_oracles)!r}) must be on the class or module that shares the cluster."
        )
    if options.exclusive:
        trial.make_exclusive()
    if options.proxied:
        trial.enable_proxy()
    if options.admission:
        trial.enable_admission()


def _describe_earlier_error(error: BaseException | None) -> str:
    return f"The test had failed with: {error}" if is_failure(error) else ""
