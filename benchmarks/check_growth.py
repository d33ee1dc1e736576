"""Measure `yunikorn-e2e check` and `why` on large states, as ratios to `json.loads` of the same files.

The states are those of large_state.py. Times are CPU seconds. A command's time includes its start-up and reading the
files, and that of `json.loads` includes neither.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from large_state import write_large_state

JSON_BASELINE_SCRIPT = """
import json, time
texts = [open(name, "rb").read() for name in ("dump", "objects")]
start_time = time.process_time()
documents = [json.loads(text) for text in texts]
print(time.process_time() - start_time)
"""


def measure_commands(label, input_directory):
    """Print the CPU time and peak memory of `check` and `why` on the files `dump` and `objects`."""
    baseline_seconds = float(subprocess.check_output([sys.executable, "-c", JSON_BASELINE_SCRIPT], cwd=input_directory))
    input_megabytes = sum((input_directory / name).stat().st_size for name in ("dump", "objects")) / 2**20
    print(f"{label}, {input_megabytes:.0f} MB: json.loads takes {baseline_seconds:.2f} s")
    for command in "check", "why":
        words = [Path(sys.executable).with_name("yunikorn-e2e"), command, "dump", "--objects", "objects"]
        process = subprocess.Popen(words, cwd=input_directory, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = usage.ru_utime + usage.ru_stime
        print(
            f"  {command}: exit {os.waitstatus_to_exitcode(status)}, {seconds:.2f} s, "
            f"{seconds / baseline_seconds:.2f} times json.loads, peak {usage.ru_maxrss / 1024:.0f} MB",
            flush=True,
        )


def ensure_inputs(pod_count, input_directory):
    """Write the state with `pod_count` pods to `input_directory`, unless an earlier run has completed that."""
    complete_marker = input_directory / "complete"
    if complete_marker.exists():
        return
    input_directory.mkdir(parents=True, exist_ok=True)
    # A child process writes the files, since the commands would inherit this process's peak memory figure.
    writer = multiprocessing.Process(target=write_large_state, args=(pod_count, input_directory))
    writer.start()
    writer.join()
    if writer.exitcode != 0:
        sys.exit(f"the state with {pod_count} pods could not be written")
    complete_marker.touch()


def main():
    """Measure each pod count."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pod_counts", nargs="*", type=int, default=[1_000, 10_000, 100_000])
    parser.add_argument("--inputs", type=Path, metavar="DIRECTORY", help="keep the states here, and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for pod_count in arguments.pod_counts:
            input_directory = (arguments.inputs or Path(temporary_directory)) / str(pod_count)
            ensure_inputs(pod_count, input_directory)
            measure_commands(f"{pod_count} pods", input_directory)


if __name__ == "__main__":
    main()
