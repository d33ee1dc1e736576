"""Measure the speed of the e2e suite and the command. Run it on an idle machine; docs/benchmarks.md has the figures.

usage: speed.py [BENCHMARK...] [pytest options, such as --yunikorn=PATH]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from cpu_time import format_cpu_time, measure_cpu_time

REPOSITORY_ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(REPOSITORY_ROOT))
from e2e.ordering import DURATIONS_FILE  # noqa: E402
from tests.recorded import build_kubectl_list, load_recording, read_raw_dump  # noqa: E402

# Upstream's 118 runnable specs on kind and 2 cores, without the 96 s of its cluster setup.
UPSTREAM_SECONDS = 2170
MIN_RECORDED_SECONDS = 2.5
PYTEST_OPTIONS = [argument for argument in sys.argv[1:] if argument.startswith("-")]
OVERHEAD_TEST = """
import time, pytest
pytestmark = pytest.mark.embedded_core

@pytest.mark.parametrize("index", range(31))
def test_one_pod(cluster, queue, index):
    start_time = time.time()
    cluster.nodes(1)
    queue.submit().wait_running()
    with open("times", "a") as times:
        print(start_time, time.time(), file=times)
"""
REPEATED_PREEMPTION_TEST = """
import pytest
import e2e.test_preemption as preemption
pytestmark = preemption.pytestmark

@pytest.mark.parametrize("index", range(50))
def test_repeated(cluster, index):
    preemption.test_priority_queue_evicts_exactly_one_pod(cluster)
"""


def time_command(*command, cwd=REPOSITORY_ROOT):
    """Run `command`, and return its duration in seconds and the completed process."""
    start_time = time.monotonic()
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    return time.monotonic() - start_time, process


def run_pytest(*arguments, cwd=REPOSITORY_ROOT):
    """Run pytest on the local cluster, and return its duration and a summary. Print the output if it fails."""
    command = [sys.executable, "-m", "pytest", "-q", "--cluster=local", *PYTEST_OPTIONS, *arguments]
    with tempfile.TemporaryFile("w+") as output_file:
        status, seconds, cpu_seconds = measure_cpu_time(command, cwd=cwd, stdout=output_file, stderr=output_file)
        output_file.seek(0)
        output = output_file.read()
    if status != 0:
        print(output)
    summaries = [line for line in output.splitlines() if " in " in line and line[0].isdigit()]
    return seconds, f"{summaries[-1].partition(' in ')[0]}; {format_cpu_time(seconds, cpu_seconds)}"


def read_test_durations(output_directory):
    """Return the seconds of each test of the run in `output_directory`, by node id."""
    tests = json.loads((output_directory / "run.json").read_text())["tests"]
    return {test["name"]: test["seconds"] for test in tests}


@contextmanager
def generate_cpu_load():
    """Keep two cores busy for the duration of the block."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def measure_overhead(directory):
    """Print the startup time, the time between test bodies, and the time to run one pod."""
    (directory / "test_overhead.py").write_text(OVERHEAD_TEST)
    start_time = time.time()
    run_pytest(cwd=directory)
    intervals = []
    for line in (directory / "times").read_text().splitlines():
        start, end = line.split()
        intervals.append((float(start), float(end)))
    gaps = [start - end for (_, end), (start, _) in pairwise(intervals)]
    durations = [end - start for start, end in intervals]
    print(f"first test starts after {intervals[0][0] - start_time:.1f} s")
    print(f"overhead per test: median {statistics.median(gaps):.2f} s, maximum {max(gaps):.2f} s")
    print(f"a node and a running pod: median {statistics.median(durations):.2f} s")


def measure_gang_chaos(_directory):
    """Print the duration of the gang fault tests."""
    seconds, summary = run_pytest("e2e/test_gang_chaos.py")
    print(f"test_gang_chaos.py, serial, with startup: {seconds:.0f} s ({summary})")


def run_repeated_preemption_test(label, directory):
    """Run the preemption test 50 times, and print its outcomes and durations."""
    (directory / "test_repeated.py").write_text(REPEATED_PREEMPTION_TEST)
    _, summary = run_pytest("-o", f"pythonpath={REPOSITORY_ROOT}", cwd=directory)
    # The first test includes the cluster's startup.
    seconds = list(read_test_durations(directory / "build/e2e").values())[1:]
    print(f"preemption, {label}: {summary}; median {statistics.median(seconds):.1f} s, maximum {max(seconds):.1f} s")


def measure_stability(directory):
    """Repeat the test whose upstream form is flaky (YUNIKORN-2808), without and with CPU load."""
    run_repeated_preemption_test("idle", directory)
    with generate_cpu_load():
        run_repeated_preemption_test("under CPU load", directory)


def run_upstream_specs(label, *arguments):
    """Run the tests that cover upstream's specs, and print the speedup over upstream's suite."""
    seconds, summary = run_pytest("e2e/", "-m=upstream", *arguments)
    speedup = UPSTREAM_SECONDS / seconds
    print(f"upstream's specs, {label}: {seconds:.0f} s, {speedup:.1f} times faster ({summary})", flush=True)


def measure_upstream(_directory):
    """Run upstream's specs with the default settings."""
    run_upstream_specs("in parallel")


def measure_suite(directory):
    """Run all of e2e/, and print how long its tests took in sum, which is mostly waiting."""
    seconds, summary = run_pytest("e2e/", f"--yunikorn-output={directory}")
    total_seconds = sum(read_test_durations(directory).values())
    print(f"all of e2e/: {seconds:.0f} s, {total_seconds:.0f} s in tests ({summary})")


def record_durations(directory):
    """Run all of e2e/, and store the durations of its slow tests, by which parallel runs are ordered."""
    measure_suite(directory)
    durations = sorted(read_test_durations(directory).items())
    slow_durations = {name: round(seconds) for name, seconds in durations if seconds >= MIN_RECORDED_SECONDS}
    DURATIONS_FILE.write_text(json.dumps(slow_durations, indent=0) + "\n")


def measure_breakdown(_directory):
    """Run upstream's specs without parallelism, then with YuniKorn's default scheduling interval."""
    run_upstream_specs("serial", "-n0")
    run_upstream_specs("default scheduling interval", "--yunikorn-timers=stock")


def measure_flakes(_directory):
    """Run upstream's specs in 20 random orders, every fourth under CPU load."""
    for seed in range(20):
        arguments = ("--random-order", "--random-order-bucket=global", f"--random-order-seed={seed}")
        if seed % 4 == 3:
            with generate_cpu_load():
                run_upstream_specs(f"seed {seed}, under CPU load", *arguments)
        else:
            run_upstream_specs(f"seed {seed}", *arguments)


def measure_small_check(directory):
    """Print the median duration of `check` on a small dump."""
    (directory / "dump").write_bytes(read_raw_dump("gang-1.9.0"))
    (directory / "objects").write_text(json.dumps(build_kubectl_list(load_recording("gang"))))
    command = [Path(sys.executable).with_name("yunikorn-e2e"), "check", "dump", "--objects", "objects"]
    durations = [time_command(*command, cwd=directory)[0] for _ in range(9)]
    print(f"check on a small dump: {statistics.median(durations):.2f} s")


def measure_unrelated_run(directory):
    """Print the median time that the installed plugin adds to a pytest run that uses no cluster."""
    (directory / "test_plain.py").write_text("def test_nothing(): pass")
    command = [sys.executable, "-m", "pytest", "-q"]
    differences = []
    for _ in range(15):
        seconds_with_plugin, _ = time_command(*command, cwd=directory)
        seconds_without_plugin, _ = time_command(*command, "-p", "no:yunikorn", cwd=directory)
        differences.append(seconds_with_plugin - seconds_without_plugin)
    print(f"overhead in an unrelated pytest run: {1000 * statistics.median(differences):.0f} ms")


DEFAULT_BENCHMARKS = {
    "overhead": measure_overhead,
    "gang_chaos": measure_gang_chaos,
    "stable": measure_stability,
    "upstream": measure_upstream,
    "suite": measure_suite,
    "check": measure_small_check,
    "unrelated": measure_unrelated_run,
}
BENCHMARKS = DEFAULT_BENCHMARKS | {
    "breakdown": measure_breakdown,
    "flakes": measure_flakes,
    "durations": record_durations,
}


def main():
    """Run the benchmarks that the arguments name, or else the default ones."""
    names = [argument for argument in sys.argv[1:] if argument not in PYTEST_OPTIONS]
    for name in names:
        if name not in BENCHMARKS:
            sys.exit(f"Unknown benchmark {name!r}. Use one of: {', '.join(BENCHMARKS)}.")
    for name in names or DEFAULT_BENCHMARKS:
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](Path(directory))


if __name__ == "__main__":
    main()
