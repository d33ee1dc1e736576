"""Prints what is tested, in the header and the last lines, and writes the files that describe the whole run."""

import shlex
from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_yunikorn.errors import InputError, SetupError
from pytest_yunikorn.plugin.debugging import write_lines
from pytest_yunikorn.plugin.facts import CLUSTER_FIXTURES, Facts, uses_fixture
from pytest_yunikorn.plugin.options import get_output_directory, get_settings
from pytest_yunikorn.settings import DEFAULT_RELEASE, NO_SHIM_NOTICE

if TYPE_CHECKING:
    from pytest_yunikorn.record.run import Run

NEEDS_SHIM = "it needs the k8shim, which the embedded core lacks (see the mark embedded_core)"
# With these options, pytest starts a session only to list something.
_LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test", "cacheshow", "setupplan")


class Summary:
    """The hooks of the main process, which under xdist sees only the workers' reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: dict[str, list[pytest.TestReport]] = {}
        self._has_any_report = False
        self._has_printed_header = False
        self._is_listing = any(config.getoption(name, False) for name in _LISTING_OPTIONS)
        self._is_cluster_run = any(config.getoption(name, None) for name in ("cluster", "yunikorn"))
        self._has_written_run = False

    def pytest_report_header(self) -> list[str]:
        """Name the build if an option selects it. xdist's controller collects no tests to go by."""
        is_configured = any(self._config.getini(name) for name in ("cluster", "yunikorn"))
        return self._take_header_lines() if self._is_cluster_run or is_configured else []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Note a test that uses a cluster, even if it is deselected later."""
        if uses_fixture(item, *CLUSTER_FIXTURES):
            self._is_cluster_run = True

    def pytest_report_collectionfinish(self, items: list[pytest.Item]) -> list[str]:
        """Name the build if a selected test uses a cluster."""
        return self._take_header_lines() if any(uses_fixture(item, *CLUSTER_FIXTURES) for item in items) else []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """Replace the previous run's summary, and delete its coverage counters, before the first test."""
        if self._is_cluster_run and not self._is_listing:
            from pytest_yunikorn.cluster.go_coverage import delete_counters

            self._write_unfinished_run()
            delete_counters(get_output_directory(self._config))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keep the reports of tests that use a cluster."""
        self._has_any_report = True
        if hasattr(report, "yunikorn") or report.nodeid in self._reports:
            self._is_cluster_run = True
            write_lines(self._config, self._take_header_lines())
            self._write_unfinished_run()
            self._reports.setdefault(report.nodeid, []).append(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        """Write the run's files. As the outermost wrapper, this prints after the terminal reporter's last line."""
        result = yield
        if self._is_listing:
            return result
        try:
            if self._is_cluster_run or self._has_stale_summary():
                self._finish_run(session.exitstatus)
        except (InputError, SetupError) as error:
            if session.exitstatus != pytest.ExitCode.USAGE_ERROR:
                write_lines(self._config, [str(error)])
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
        return result

    def _has_stale_summary(self) -> bool:
        """A run without any test, as after a collection error, may have been meant to use a cluster."""
        return not self._has_any_report and (get_output_directory(self._config) / "summary.md").exists()

    def _take_header_lines(self) -> list[str]:
        if self._has_printed_header:
            return []
        self._has_printed_header = True
        from pytest_yunikorn.record.redaction import redact_text

        try:
            settings = get_settings(self._config)
        except SetupError as error:
            raise pytest.UsageError(str(error)) from None
        if settings.cluster == "existing":
            return [f"yunikorn: the one installed in {settings.yunikorn_context or settings.kubeconfig}"]
        cluster = settings.cluster or "kind if Docker answers, else local"
        line = redact_text(f"yunikorn: {settings.yunikorn}, cluster: {cluster}")
        return [line, NO_SHIM_NOTICE] if settings.yunikorn == "core" else [line]

    def _write_unfinished_run(self) -> None:
        """If this process is killed, the previous run's summary must not remain."""
        if self._has_written_run or self._is_listing:
            return
        try:
            self._write_run(self._build_run("This run has started and not finished."))
        except (InputError, SetupError) as error:
            raise pytest.UsageError(str(error)) from None

    def _finish_run(self, exit_status: int) -> None:
        from pytest_yunikorn.cluster.go_coverage import format_coverage_lines, write_profile
        from pytest_yunikorn.report.run import format_closing_lines

        has_failure = any(report.failed for reports in self._reports.values() for report in reports)
        error = ""
        if exit_status != pytest.ExitCode.OK and not (exit_status == pytest.ExitCode.TESTS_FAILED and has_failure):
            error = f"pytest exited with status {int(exit_status)}."
        run = self._build_run(error)
        self._write_run(run)
        if profile := write_profile(get_output_directory(self._config)):
            write_lines(self._config, format_coverage_lines(profile))
        if run.tests:
            write_lines(self._config, [*self._format_skip_lines(run), *format_closing_lines(run)])

    def _write_run(self, run: "Run") -> None:
        from pytest_yunikorn.report.run import find_campaigns, write_run
        from pytest_yunikorn.trial.directory import update_files

        self._has_written_run = True
        output_directory = get_output_directory(self._config)
        with update_files(output_directory) as staging_directory:
            write_run(run, find_campaigns(output_directory), staging_directory)

    def _build_run(self, error: str) -> "Run":
        from pytest_yunikorn.record.redaction import redact_text
        from pytest_yunikorn.record.run import RUN_FORMAT, Run, TestResult

        run = Run(RUN_FORMAT, "", [], has_shim=get_settings(self._config).yunikorn != "core", error=error)
        for name, reports in self._reports.items():
            # The report of a crashed xdist worker has no facts.
            facts = [Facts(**report.yunikorn) for report in reports if hasattr(report, "yunikorn")][-1]
            if facts.subject:
                run.subject = facts.subject
                run.release = facts.release
            result = TestResult(
                name,
                outcome=get_outcome(reports),
                seconds=round(sum(report.duration for report in reports), 2),
                evidence=facts.evidence,
                advisory=facts.advisory,
                bugs=facts.bugs,
                cause=redact_text(facts.cause),
                repetition_of=facts.repetition_of,
            )
            run.tests.append(result)
        return run

    def _format_skip_lines(self, run: "Run") -> list[str]:
        """On the embedded core, return why tests were skipped and the command that runs those that need the k8shim."""
        from pytest_yunikorn.record.redaction import redact_command

        if run.has_shim:
            return []
        counts = Counter(test.cause for test in run.tests if test.outcome == "skipped")
        lines = [f"{count} skipped: {reason}" for reason, count in counts.most_common()]
        if NEEDS_SHIM in counts:
            words = ["pytest", *_remove_build_option(self._config.invocation_params.args)]
            command = redact_command(shlex.join([*words, f"--yunikorn={DEFAULT_RELEASE}"]))
            lines.append(f"to run the tests that need the k8shim: {command}")
        return lines


def _remove_build_option(arguments: tuple[str, ...]) -> list[str]:
    remaining = []
    words = iter(map(str, arguments))
    for word in words:
        if word == "--yunikorn":
            next(words, None)
        elif not word.startswith("--yunikorn="):
            remaining.append(word)
    return remaining


def get_outcome(reports: list[pytest.TestReport]) -> str:
    """Return failed, xfailed, skipped or passed, given the `reports` on the phases of one test."""
    if any(report.failed for report in reports):
        return "failed"
    if any(report.skipped and hasattr(report, "wasxfail") for report in reports):
        return "xfailed"
    # An interrupt leaves a test without a report on its call.
    if any(report.skipped for report in reports) or not any(report.when == "call" for report in reports):
        return "skipped"
    return "passed"
