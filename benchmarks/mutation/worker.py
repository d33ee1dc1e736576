"""A process that keeps one pytest session and one cluster, and runs single tests on any mutant."""

import inspect
import mmap
import struct
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from _pytest.runner import runtestprotocol

from pytest_yunikorn.plugin.summary import get_outcome
from pytest_yunikorn.programs import tools

# The layout of the file that switches/switches.go maps.
ACTIVE_ID = struct.Struct("<I")
NO_MUTANT = 0
RESTART_MODULE = "new_scheduler.py"
RESTART_TEST = f"benchmarks/mutation/{RESTART_MODULE}::test_restart"


@dataclass(frozen=True)
class TestRun:
    """The result of one test. `outcome` is passed, xfailed, skipped or failed."""

    outcome: str
    seconds: float
    reached_ids: list[int]
    # The start of the failure's message.
    failure: str = ""


class Session:
    """A pytest plugin that replaces the test loop with a call of `job(session)`."""

    def __init__(self, memory, job):
        self._memory = memory
        self._job = job
        self._items = {}

    @property
    def test_ids(self):
        """The ids of the collected tests."""
        return [test_id for test_id in self._items if test_id != RESTART_TEST]

    def read_test_source(self, test_id):
        """Return the source of the function of `test_id`, or the text of its scenario file."""
        item = self._items[test_id]
        if item.path.suffix == ".py":
            return inspect.getsource(item.function)
        return item.path.read_text()

    def pytest_runtestloop(self, session):
        """Run the job."""
        self._items = {item.nodeid: item for item in session.items}
        self._job(self)
        return True

    def activate_mutant(self, mutant_id):
        """Have the next test start a new scheduler with `mutant_id` active."""
        # With no mutant active, this also replaces a cluster that the previous mutant broke.
        ACTIVE_ID.pack_into(self._memory, 0, NO_MUTANT)
        test_run = self.run_test(RESTART_TEST)
        if test_run.outcome == "failed":  # It may have been the first to find the cluster broken.
            test_run = self.run_test(RESTART_TEST)
        if test_run.outcome == "failed":
            pytest.exit(f"{RESTART_TEST} fails with no mutant active: {test_run.failure}")
        ACTIVE_ID.pack_into(self._memory, 0, mutant_id)

    def run_test(self, test_id):
        """Run the test `test_id`, and return its `TestRun`."""
        self._memory[ACTIVE_ID.size :] = bytes(len(self._memory) - ACTIVE_ID.size)
        reports = runtestprotocol(self._items[test_id], log=False)
        flags = self._memory[ACTIVE_ID.size :]
        reached_ids = [mutant_id for mutant_id, flag in enumerate(flags) if flag]
        # The setup may include the start of the cluster.
        seconds = sum(report.duration for report in reports if report.when != "setup")
        failure = " ".join(report.longreprtext for report in reports if report.failed)
        return TestRun(get_outcome(reports), seconds, reached_ids, textwrap.shorten(failure, 200))


def run_session(core, keywords, output_directory, job):
    """Collect the embedded core's tests that match `keywords`, and call `job` with a `Session` on `core`."""
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(ACTIVE_ID.size + 1 + len(core.mutants))
        arguments = [
            *("e2e", RESTART_TEST, "-m", "embedded_core", "-qq", "--tb=line", "--disable-warnings"),
            *("--cluster=local", "--yunikorn=core"),
            f"--yunikorn-env=MUTATION_FILE={file.name}",
            f"--yunikorn-output={Path(output_directory).absolute()}",
        ]
        if keywords:
            arguments.append(f"-k=({keywords}) or {RESTART_MODULE}")
        with mock.patch.object(tools, "get_embedded_core", return_value=core.executable):
            exit_code = pytest.main(arguments, plugins=[Session(mmap.mmap(file.fileno(), 0), job)])
    if exit_code != pytest.ExitCode.OK:
        raise SystemExit(f"pytest exited with status {int(exit_code)}")
