"""Measure how many mechanical mutants of YuniKorn's core the e2e suite detects. See docs/detection.md."""

import argparse
import dataclasses
import hashlib
import json
import math
import multiprocessing
import os
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import pytest
from mutated_core import Mutant, get_mutated_core
from ranking import TestRanker
from worker import NO_MUTANT, TestRun, run_session

EQUIVALENT_MUTANTS_FILE = Path(__file__).with_name("equivalent.tsv")
OUTPUT_DIRECTORY = Path("build/mutation")
# The number of tests that a worker runs on one mutant before it claims other work.
BATCH_SIZE = 12


@dataclasses.dataclass(frozen=True)
class Batch:
    """A slice of the ranked tests of `mutant`, which starts at `start_index`."""

    mutant: Mutant
    start_index: int
    test_ids: tuple[str, ...]


class SharedState:
    """What the worker processes share."""

    def __init__(self, manager, worker_count, minutes):
        self._deadline = time.time() + minutes * 60 if minutes else math.inf
        # The `TestRun` of each test id, with no mutant active.
        self.baseline = manager.dict()
        self.baseline_barrier = manager.Barrier(worker_count)
        # By mutant, the id of the test that killed it.
        self.killing_tests = manager.dict()
        # The mutant of each test run that did not kill it.
        self.survived_runs = manager.list()
        self._owners = manager.dict()

    def claim(self, key):
        """Return whether this process is the first to claim `key`, which is a test id or a batch."""
        return self._owners.setdefault(key, os.getpid()) == os.getpid()

    def is_finished(self, mutant):
        """Return whether `mutant` is killed, or the deadline has passed."""
        return mutant in self.killing_tests or time.time() > self._deadline


def parse_arguments():
    """Return the command line's options."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="selects the sample of mutants (default: 1)")
    parser.add_argument("--count", type=int, default=40, help="the size of the sample (default: 40)")
    parser.add_argument("--max-tests", type=int, help="run at most this many tests on a mutant (default: no limit)")
    parser.add_argument("--minutes", type=float, help="start no test on a mutant after this time (default: no limit)")
    parser.add_argument("-k", dest="keywords", default="", help="use only the tests that pytest's -k selects")
    parser.add_argument("--workers", type=int, default=4, help="the number of clusters (default: 4)")
    parser.add_argument("names", nargs="*", metavar="MUTANT", help="run these mutants instead of a sample")
    return parser.parse_args()


def get_baseline_file(core, test_id):
    """Return the file with the baseline of `test_id`. Its name changes with the build and with the test's file."""
    test_source = Path(test_id.partition("::")[0]).read_bytes()
    digest = hashlib.sha256(f"{core.executable}{test_id}".encode() + test_source).hexdigest()
    return OUTPUT_DIRECTORY / "baseline" / f"{digest[:16]}.json"


def record_baseline(core, shared, session):
    """Add the tests that this worker claims to `shared.baseline`. Only new, changed and failed tests are run."""
    for test_id in filter(shared.claim, session.test_ids):
        file = get_baseline_file(core, test_id)
        if file.exists():
            shared.baseline[test_id] = TestRun(**json.loads(file.read_text()))
            continue
        test_run = session.run_test(test_id)
        if test_run.outcome == "failed":
            print(f"left out, since it fails with no mutant active: {test_id}: {test_run.failure}", flush=True)
            continue
        file.write_text(json.dumps(dataclasses.asdict(test_run)))
        shared.baseline[test_id] = test_run


def list_tests_by_mutant(baseline):
    """Return the ids of the tests that reach each mutant id. A skipped test detects nothing."""
    tests_by_mutant = defaultdict(list)
    for test_id, test_run in sorted(baseline.items()):
        if test_run.outcome != "skipped":
            for mutant_id in test_run.reached_ids:
                tests_by_mutant[mutant_id].append(test_id)
    return dict(tests_by_mutant)


def is_killed_by(session, mutant, test_id):
    """Return whether `test_id` fails twice with `mutant`, which must be active, and not without it."""
    if session.run_test(test_id).outcome != "failed":
        return False
    session.activate_mutant(NO_MUTANT)
    control_outcome = session.run_test(test_id).outcome
    session.activate_mutant(mutant.id)
    # One failure may be due to a race of YuniKorn's, or to an overloaded machine.
    return control_outcome in ("passed", "xfailed") and session.run_test(test_id).outcome == "failed"


def list_batches(core, arguments, baseline, session):
    """Return the batches of the selected mutants, by start index. So each mutant's best tests run first."""
    tests_by_mutant = list_tests_by_mutant(baseline)
    ranker = TestRanker(core, tests_by_mutant, baseline, session.read_test_source)
    equivalence_reasons = read_equivalence_reasons()
    batches = []
    for mutant in select_mutants(core, arguments, tests_by_mutant):
        test_ids = ranker.rank_tests(mutant)[: arguments.max_tests]
        if mutant.name in equivalence_reasons:  # One batch still checks the entry.
            test_ids = test_ids[:BATCH_SIZE]
        for start_index in range(0, len(test_ids), BATCH_SIZE):
            batches.append(Batch(mutant, start_index, tuple(test_ids[start_index : start_index + BATCH_SIZE])))
    return sorted(batches, key=lambda batch: batch.start_index)


def run_batch(batch, shared, session):
    """Run the tests of `batch`, and store their results in `shared`. Stop once any worker has killed its mutant."""
    mutant = batch.mutant
    session.activate_mutant(mutant.id)
    for test_number, test_id in enumerate(batch.test_ids, batch.start_index + 1):
        if shared.is_finished(mutant):
            return
        if not is_killed_by(session, mutant, test_id):
            shared.survived_runs.append(mutant)
        elif shared.killing_tests.setdefault(mutant, test_id) == test_id:
            print(f"killed  {mutant.name} by test {test_number}, {test_id}", flush=True)


def run_worker(core, arguments, shared, session):
    """Take part in the baseline, wait until it is complete, and take part in running the mutants."""
    session.activate_mutant(NO_MUTANT)
    record_baseline(core, shared, session)
    shared.baseline_barrier.wait()
    for batch in list_batches(core, arguments, shared.baseline.copy(), session):
        if not shared.is_finished(batch.mutant) and shared.claim(batch):
            run_batch(batch, shared, session)


def read_equivalence_reasons():
    """Return, by name, why each mutant of `EQUIVALENT_MUTANTS_FILE` is equivalent."""
    return dict(line.split("\t") for line in EQUIVALENT_MUTANTS_FILE.read_text().splitlines())


def print_score(core, arguments, shared):
    """Print the survivors, and the score with and without those that are listed as equivalent."""
    tests_by_mutant = list_tests_by_mutant(shared.baseline.copy())
    print(f"\n{len(shared.baseline)} tests reach {len(tests_by_mutant)} of {len(core.mutants)} mutants")
    reasons = read_equivalence_reasons()
    run_counts = Counter(shared.survived_runs[:])
    mutants = select_mutants(core, arguments, tests_by_mutant)
    survivors = [mutant for mutant in mutants if mutant not in shared.killing_tests]
    print(f"survivors, in {core.source_directory}:")
    for mutant in sorted(survivors, key=lambda mutant: mutant.id):
        counts = f"{run_counts[mutant]} of {len(tests_by_mutant[mutant.id])} tests"
        note = f" (equivalent: {reasons[mutant.name]})" if mutant.name in reasons else ""
        print(f"  {mutant.name} in {mutant.function}, after {counts}{note}")
    killed_count = len(mutants) - len(survivors)
    equivalent_count = len([mutant for mutant in survivors if mutant.name in reasons])
    print(f"killed {killed_count} of {len(mutants)} mutants; {equivalent_count} survivors are equivalent")
    if scored_count := len(mutants) - equivalent_count:
        print(f"score: {killed_count} of {scored_count}, {killed_count / scored_count:.0%}")


def select_mutants(core, arguments, tests_by_mutant):
    """Return the reached mutants that `arguments` names, or else a seeded sample of all reached ones."""
    reached_mutants = [mutant for mutant in core.mutants if mutant.id in tests_by_mutant]
    if not arguments.names:
        # A rank for each mutant keeps most of the sample when a test is added.
        ranked = sorted(reached_mutants, key=lambda mutant: random.Random(f"{arguments.seed} {mutant.name}").random())
        return ranked[: arguments.count]
    mutants_by_name = {mutant.name: mutant for mutant in reached_mutants}
    for name in arguments.names:
        if name not in mutants_by_name:
            pytest.exit(f"No test reaches a mutant named {name}. A name is FILE:LINE:COLUMN:OPERATOR.")
    return [mutants_by_name[name] for name in arguments.names]


def main():
    """Record the baseline, run the selected mutants, and print the score."""
    arguments = parse_arguments()
    core = get_mutated_core()
    (OUTPUT_DIRECTORY / "baseline").mkdir(parents=True, exist_ok=True)
    with multiprocessing.Manager() as manager:
        shared = SharedState(manager, arguments.workers, arguments.minutes)
        job = partial(run_worker, core, arguments, shared)
        with ProcessPoolExecutor(arguments.workers) as executor:
            directories = [OUTPUT_DIRECTORY / f"worker-{index}" for index in range(arguments.workers)]
            futures = [executor.submit(run_session, core, arguments.keywords, each, job) for each in directories]
            for future in as_completed(futures):
                shared.baseline_barrier.abort()  # The other workers must not wait for one that has failed.
                future.result()
        print_score(core, arguments, shared)


if __name__ == "__main__":
    main()
