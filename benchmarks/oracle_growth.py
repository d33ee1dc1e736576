"""Measure one pass of the oracles on constructed runs of 1,000 to 50,000 pods, and print the slowest checks.

usage: oracle_growth.py [POD_COUNT...]

Every node is full. A quarter of the pods are pending within their queues' guarantees, in applications that each have
their own pod size, and 2% of the pods were preempted.
"""

import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.registry import ORACLES
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.inputs import MissingInput
from tests.histories import RunBuilder

DEFAULT_POD_COUNTS = (1_000, 10_000, 50_000)
PODS_PER_NODE = 10
PODS_PER_APPLICATION = 25
QUEUE_COUNT = 20


def build_record(pod_count):
    """Return a run that holds, with `pod_count` pods."""
    run = RunBuilder()
    node_count = pod_count * 3 // 4 // PODS_PER_NODE
    for index in range(QUEUE_COUNT):
        run.configure_queue(f"root.q{index}", guaranteed=pod_count)
    run.configure_queue("root.batch")
    for index in range(node_count):
        run.add_node(f"n{index}", slots=PODS_PER_NODE)
    victim_count = pod_count // 50
    for index in range(victim_count):
        run.run_pod(f"victim{index}", "root.batch", f"n{index}", app="batch")
    for index in reversed(range(node_count * PODS_PER_NODE)):
        app_index = index // PODS_PER_APPLICATION
        run.submit(f"p{index}", f"root.q{app_index % QUEUE_COUNT}", app=f"running{app_index}")
        if index < victim_count:
            run.wait(31)
            run.evict(f"victim{index}")
        run.bind(f"p{index}", f"n{index % node_count}")
    for index in range(pod_count // 4):
        app_index = index // PODS_PER_APPLICATION
        run.submit(f"w{index}", f"root.q{app_index % QUEUE_COUNT}", 1 + app_index / 100, f"pending{app_index}")
    run.wait(60)
    return run.build()


def time_checks(record):
    """Return the CPU seconds of each check. The first check that needs an index is charged for it."""
    state = ClusterState(record)
    seconds = Counter()
    for oracle in ORACLES.values():
        for check_id, check in oracle.checks.items():
            start_time = time.process_time()
            with suppress(MissingInput):
                list(check(state))
            seconds[f"{oracle.name} {check_id}"] = time.process_time() - start_time
    return seconds


def main():
    """Measure each pod count."""
    for pod_count in [int(argument) for argument in sys.argv[1:]] or DEFAULT_POD_COUNTS:
        record = build_record(pod_count)
        start_time = time.process_time()
        status = evaluate_oracles(record).status.value
        seconds = time.process_time() - start_time
        slowest = ", ".join(f"{name} {each:.2f}" for name, each in time_checks(record).most_common(6))
        print(f"{pod_count} pods: {status} in {seconds:.2f} CPU seconds; {slowest}", flush=True)


if __name__ == "__main__":
    main()
