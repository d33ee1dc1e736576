"""Run a command, and print the CPU time of each program that it starts, directly or not.

usage: cpu_time.py COMMAND...
"""

import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

# A process loses the CPU time of its last interval, which the total of the report shows as "unattributed".
SAMPLE_INTERVAL = 0.25


def get_program_name(process):
    """Return the name of the executable. The kernel's name is cut to 15 characters, or is a script's."""
    return Path(process.exe()).name


class CpuSampler:
    """Sums CPU time by program. It keeps the last sample of a process that has exited."""

    def __init__(self):
        self._samples = {}

    def sample_tree(self, root):
        """Sample the process `root` and its descendants. Return the CPU seconds of all samples by program name."""
        with suppress(psutil.NoSuchProcess):
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess, psutil.AccessDenied), process.oneshot():
                    times = process.cpu_times()
                    if name := get_program_name(process):  # A process that has exited has none.
                        self._samples[process.pid] = (name, times.user + times.system)
        cpu_seconds = Counter()
        for name, seconds in self._samples.values():
            cpu_seconds[name] += seconds
        return cpu_seconds


class StageTimer:
    """Prints the duration of each stage of this process, and the CPU time that it and its descendants used."""

    def __init__(self):
        self._sampler = CpuSampler()
        self._start_time = time.monotonic()
        self._start_cpu_seconds = self._sampler.sample_tree(psutil.Process())

    def end_stage(self, description):
        """Print the figures since the previous stage ended, and return the duration in seconds."""
        end_time = time.monotonic()
        cpu_seconds = self._sampler.sample_tree(psutil.Process())
        duration = end_time - self._start_time
        print(f"{description}: {format_cpu_time(duration, cpu_seconds - self._start_cpu_seconds)}", flush=True)
        self._start_time = end_time
        self._start_cpu_seconds = cpu_seconds
        return duration


def measure_cpu_time(command, **options):
    """Run `command`. Return its exit status, its duration, and the CPU seconds by program name."""
    sampler = CpuSampler()
    start_time = time.monotonic()
    start_usage = psutil.Process().cpu_times()
    root = psutil.Popen(command, **options)
    while root.poll() is None:
        sampler.sample_tree(root)
        time.sleep(SAMPLE_INTERVAL)
    duration = time.monotonic() - start_time
    cpu_seconds = sampler.sample_tree(root)
    end_usage = psutil.Process().cpu_times()
    total = (
        end_usage.children_user + end_usage.children_system - start_usage.children_user - start_usage.children_system
    )
    cpu_seconds["unattributed"] = max(0, total - cpu_seconds.total())
    return root.returncode, duration, cpu_seconds


def format_cpu_time(duration, cpu_seconds):
    """Return the CPU seconds by program, and the share of all cores that they used during `duration`."""
    utilization = cpu_seconds.total() / duration / psutil.cpu_count()
    parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in cpu_seconds.most_common() if seconds >= 0.1)
    return f"{duration:.1f} s, {cpu_seconds.total():.1f} CPU seconds, cores {utilization:.0%} busy: {parts}"


if __name__ == "__main__":
    status, duration, cpu_seconds = measure_cpu_time(sys.argv[1:])
    print(format_cpu_time(duration, cpu_seconds))
    sys.exit(status)
