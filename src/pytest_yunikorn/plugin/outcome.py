"""Turns a trial's result into the exception that ends a test phase, and saves the evidence."""

import dataclasses
import unittest
from pathlib import Path

import pytest

from pytest_yunikorn.cluster.api import ApiError
from pytest_yunikorn.cluster.rest import SchedulerDown
from pytest_yunikorn.errors import ClusterError, HarnessError, SetupError, WaitTimeout
from pytest_yunikorn.known_bugs import (
    Attribution,
    Bug,
    Outcome,
    assess_expectations,
    attribute_findings,
    select_notable_findings,
)
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.plugin import marks
from pytest_yunikorn.plugin.facts import get_facts
from pytest_yunikorn.plugin.hooks import UNMASKABLE_ERROR, Phase
from pytest_yunikorn.plugin.options import get_output_directory, get_settings
from pytest_yunikorn.record.redaction import redact_text
from pytest_yunikorn.report.text import escape_control_characters, format_attribution, format_verdict
from pytest_yunikorn.trial import Trial, TrialResult
from pytest_yunikorn.trial.directory import claim_directory


def is_failure(error: BaseException | None) -> bool:
    """Return whether `error` is an exception other than a skip, an xfail or `pytest.exit`."""
    control_flow_types = (unittest.SkipTest, pytest.skip.Exception, pytest.xfail.Exception, pytest.exit.Exception)
    return error is not None and not isinstance(error, control_flow_types)


def build_skip(reason: str) -> BaseException:
    """Return a skip that pytest reports at the test's own location."""
    return pytest.skip.Exception(reason, _use_item_location=True)


class OutcomeBuilder:
    """Builds the outcome of one phase of `item`. Its methods return the exception for pytest, or None for a pass."""

    def __init__(self, item: pytest.Item, phase: Phase, trial: Trial | None) -> None:
        self._item = item
        self._phase = phase
        self._trial = trial
        self._facts = get_facts(item)

    def convert_result(self, result: TrialResult) -> BaseException | None:
        """Return the outcome of an evaluation. A skip or an xfail stands only if the verdict allows it."""
        verdict = result.verdict
        test_error = result.error if is_failure(result.error) else None
        if advisories := select_notable_findings(verdict.advisories, result.record):
            self._facts.advisory = redact_text(advisories[0].summary)
        outcomes = self._assess_known_bugs(result)
        reproduced = _format_bugs(outcomes, Outcome.REPRODUCED)
        has_regression = Outcome.REGRESSED in outcomes.values()
        if verdict.status is not Status.HOLDS and (has_regression or not reproduced):
            return self._fail_on_verdict(result, test_error)
        if test_error:
            return self.convert_error(test_error, format_verdict(verdict, result.record))
        if reproduced:
            evidence_line = self._save_evidence(reproduced=reproduced)
            self._facts.cause = reproduced
            if self._item.config.getoption("runxfail", False):
                return _build_failure(None, reproduced, format_verdict(verdict, result.record), evidence_line)
            return pytest.xfail.Exception(reproduced)
        if missing := _format_bugs(outcomes, Outcome.MISSING):
            message = f"{missing}: the test no longer reproduces it, although {result.record.subject} has it."
            return self._forbid_masking(self.convert_error(HarnessError(message)))
        if not_reproduced := _format_bugs(outcomes, Outcome.NOT_REPRODUCED):
            return build_skip(f"a race, not reproduced: {not_reproduced}")
        if self._phase == "call" and get_settings(self._item.config).yunikorn_evidence == "always":
            self._save_evidence()
        return result.error

    def convert_error(self, error: BaseException, note: str = "") -> BaseException:
        """Return the outcome of a failure other than a violation."""
        _redact_exception(error)
        # The evidence of an earlier phase's failure is closer to the cause.
        has_failed_before = self._phase == "teardown" and bool(self._facts.cause and self._facts.evidence)
        evidence_line = "" if has_failed_before else self._save_evidence(error)
        if _needs_no_traceback(error):
            self._facts.cause = self._facts.cause or redact_text(str(error)).partition("\n")[0]
        failure = _build_failure(error, note, evidence_line)
        if _is_harness_failure(error):
            self._forbid_masking(failure)
        return failure

    def _assess_known_bugs(self, result: TrialResult) -> dict[Bug, Outcome]:
        verdict = result.verdict
        # A bug's absence means something only if the test ran to its end.
        has_completed = self._phase == "call" and result.error is None
        if verdict.inconclusive_reasons or not (verdict.violations or has_completed):
            return {}
        outcomes = assess_expectations(marks.get_expectations(self._item), verdict.violations, result.record)
        if not is_failure(result.error):
            self._facts.bugs |= {bug.id: outcome.value for bug, outcome in outcomes.items()}
        return outcomes

    def _fail_on_verdict(self, result: TrialResult, test_error: BaseException | None) -> BaseException:
        record = result.record
        violations = result.verdict.violations
        attribution = attribute_findings(violations, record)
        lines = []
        if self._phase == "teardown":
            lines.append("With the test's pods deleted:" if result.is_drained else "After the fixtures' teardown:")
        lines.append(format_verdict(result.verdict, record))
        lines += format_attribution(attribution)
        self._facts.cause = _describe_cause(attribution)
        _redact_exception(test_error)
        return self._forbid_masking(_build_failure(test_error, *lines, self._save_evidence(test_error)))

    def _forbid_masking(self, failure: BaseException) -> BaseException:
        self._item.stash[UNMASKABLE_ERROR] = failure
        return failure

    def _save_evidence(self, error: BaseException | None = None, reproduced: str = "") -> str:
        """Write the evidence, and return the line that points to it."""
        item, trial = self._item, self._trial
        if trial is None:
            return ""
        output_directory = get_output_directory(item.config)
        settings = dataclasses.replace(get_settings(item.config), cluster=trial.recorder.subject.cluster)
        # A shared trial has the name of the test that started it.
        trial.options = dataclasses.replace(
            trial.options, name=item.nodeid, command=marks.format_command(item, settings)
        )
        failure = f"{type(error).__name__}: {error}" if error else ""
        try:
            owner = marks.get_relative_id(item, output_directory)
            directory = claim_directory(output_directory / marks.get_evidence_path(item), owner)
            trial.save_evidence(directory, failure=failure, reproduced=reproduced)
        except (HarnessError, OSError) as write_error:  # It must not replace the test's own failure.
            return f"evidence could not be written: {write_error}"
        self._facts.evidence = directory.relative_to(output_directory).as_posix()
        return f"evidence: {_shorten_path(directory, item.config.invocation_params.dir) / 'report.html'}"


def _format_bugs(outcomes: dict[Bug, Outcome], selected_outcome: Outcome) -> str:
    return _join_bugs([bug for bug, outcome in outcomes.items() if outcome is selected_outcome])


def _join_bugs(bugs: list[Bug]) -> str:
    return "; ".join(f"{bug.id}, {bug.title}" for bug in bugs)


def _describe_cause(attribution: Attribution) -> str:
    """Return the known bugs, and the oracles of the violations that they do not explain."""
    parts = [_join_bugs(attribution.bugs)]
    if oracles := dict.fromkeys(finding.oracle for finding in attribution.unattributed):
        parts.append(f"{', '.join(oracles)} violated")
    return "; ".join(part for part in parts if part) or "inconclusive"


def _shorten_path(path: Path, working_directory: Path) -> Path:
    return path.relative_to(working_directory) if path.is_relative_to(working_directory) else path


def _needs_no_traceback(error: BaseException) -> bool:
    """The message of a `HarnessError` is complete, except that a timeout needs the line that waited."""
    return isinstance(error, HarnessError) and not isinstance(error, WaitTimeout)


def _is_harness_failure(error: BaseException) -> bool:
    """An xfail mark may cover a refused request, but not a cluster that does not work."""
    if isinstance(error, ApiError) and 400 <= error.status < 500:
        return False
    return isinstance(error, ClusterError | SetupError | SchedulerDown)


def _build_failure(error: BaseException | None, *lines: str) -> BaseException:
    """Return `error` with `lines` as notes if its traceback is useful, and otherwise a failure with only text."""
    notes = [escape_control_characters(redact_text(line)) for line in lines if line]
    if error is None:
        return pytest.fail.Exception("\n".join(notes), pytrace=False)
    if _needs_no_traceback(error):
        return _build_failure(None, str(error), *lines)
    if isinstance(error, pytest.fail.Exception):  # With pytrace=False, pytest shows no notes.
        error.msg = "\n".join([error.msg or "", *notes])
        return error
    for note in notes:
        error.add_note(note)
    return error


def _redact_exception(error: BaseException | None) -> None:
    """Redact the messages of `error` and of the exceptions that it chains, which pytest prints and JUnit stores."""
    pending = [error]
    visited: set[int] = set()
    while pending:
        current = pending.pop()
        if current is None or id(current) in visited:
            continue
        visited.add(id(current))
        current.args = tuple(redact_text(value) if isinstance(value, str) else value for value in current.args)
        if isinstance(current, ApiError) and current is not error:
            current.__traceback__ = None  # pytest would print the frames' arguments, which have the request body.
        pending += [current.__cause__, current.__context__]
        if isinstance(current, BaseExceptionGroup):
            pending += current.exceptions
