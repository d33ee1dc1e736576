"""Two clusters, one for each build, each in a worker process."""

import multiprocessing
import secrets
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from pytest_yunikorn.cluster.runtime_directory import open_runtime_directory
from pytest_yunikorn.comparison import worker
from pytest_yunikorn.comparison.contrast import OutcomePair
from pytest_yunikorn.explorer.worker import get_subject, initialize_process
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.scenario.steps import Step
from pytest_yunikorn.settings import Settings


class ClusterPair:
    """Runs the same work on both builds. The clusters start on first use."""

    def __init__(self, base_settings: Settings, new_settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self._base_settings = base_settings
        self._new_settings = new_settings
        self._base_process = ProcessPoolExecutor(1, context, initialize_process)
        self._new_process = ProcessPoolExecutor(1, context, initialize_process)

    def get_subjects(self) -> tuple[SystemUnderTest, SystemUnderTest]:
        """Return the base and the new system under test."""
        base = self._base_process.submit(get_subject, self._base_settings)
        new = self._new_process.submit(get_subject, self._new_settings)
        return base.result(), new.result()

    def run_steps(self, steps: list[Step], *, is_independent: bool = False) -> OutcomePair:
        """Run `steps` on both builds at once, so that both see the same load. See `worker.run_steps`."""
        base = self._base_process.submit(worker.run_steps, self._base_settings, steps, is_independent)
        new = self._new_process.submit(worker.run_steps, self._new_settings, steps, is_independent)
        return OutcomePair(base.result(), new.result())

    def refuse_jobs(self) -> None:
        """Make every later call fail, so that none starts a worker process."""
        self._base_process.shutdown(wait=False, cancel_futures=True)
        self._new_process.shutdown(wait=False, cancel_futures=True)


@contextmanager
def open_cluster_pairs(base_settings: Settings, new_settings: Settings, count: int) -> Iterator[list[ClusterPair]]:
    """Yield `count` pairs. Leaving the block kills their workers, which fails the calls in progress."""
    # Closing this runtime directory also removes those that the killed workers leave.
    with open_runtime_directory(f"comparison-{secrets.token_hex(4)}"):
        pairs = [ClusterPair(base_settings, new_settings) for _ in range(count)]
        try:
            yield pairs
        finally:
            for pair in pairs:
                pair.refuse_jobs()
            for process in multiprocessing.active_children():
                process.kill()
                process.join()
