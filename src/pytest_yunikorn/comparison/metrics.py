"""The quantities that the benchmark measures, and how the timings follow from timestamps."""

import statistics
from enum import StrEnum
from itertools import pairwise


class Metric(StrEnum):
    """A measured quantity. The values appear in JSON."""

    ALLOCATION_THROUGHPUT = "allocation throughput"
    BIND_THROUGHPUT = "bind throughput"
    BIND_LATENCY = "bind latency"
    CPU_TIME = "CPU time"
    MEMORY = "memory"


METRIC_UNITS = {
    Metric.ALLOCATION_THROUGHPUT: "pods/s",
    Metric.BIND_THROUGHPUT: "pods/s",
    Metric.BIND_LATENCY: "ms",
    Metric.CPU_TIME: "ms/pod",
    Metric.MEMORY: "MiB",
}
THROUGHPUT_METRICS = (Metric.ALLOCATION_THROUGHPUT, Metric.BIND_THROUGHPUT)
Sample = dict[Metric, float]


def compute_timings(allocation_times: list[float], bind_times: list[float], latencies: list[float]) -> Sample:
    """Return the throughputs of a burst of pods, and the bind latency of single pods. All arguments are in seconds."""
    intervals = [later - earlier for earlier, later in pairwise(sorted(allocation_times))]
    return {
        Metric.ALLOCATION_THROUGHPUT: 1 / _compute_lower_quartile(intervals),
        Metric.BIND_THROUGHPUT: len(bind_times) / (max(bind_times) - min(allocation_times)),
        Metric.BIND_LATENCY: 1000 * _compute_lower_quartile(latencies),
    }


def _compute_lower_quartile(durations: list[float]) -> float:
    """Other processes only ever lengthen a duration, and on a loaded machine they lengthen more than half."""
    return statistics.quantiles(durations, n=4, method="inclusive")[0]
