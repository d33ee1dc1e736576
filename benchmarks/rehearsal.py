"""Measure how long a rehearsal takes until its copy is ready. The goal is 2 minutes for 1,000 nodes and 10,000 pods."""

import argparse
import sys
import time
from pathlib import Path

from cpu_time import StageTimer

sys.path.insert(0, str(Path(__file__).parents[1]))
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record import objects
from pytest_yunikorn.rehearsal.blueprint import build_blueprint
from pytest_yunikorn.rehearsal.execution import Change, Rehearsal
from pytest_yunikorn.rehearsal.output import format_result
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed, TrialOptions
from tests.histories import RunBuilder

PODS_PER_NODE = 10
PODS_PER_APPLICATION = 100


def build_source(node_count):
    """Return the record of a cluster with `node_count` full nodes."""
    builder = RunBuilder()
    builder.partition.placement_rules = [{"Name": "provided"}]
    builder.configure_queue("root.a")
    for index in range(node_count):
        builder.add_node(f"n{index}", slots=PODS_PER_NODE)
    for index in range(node_count * PODS_PER_NODE):
        application = f"app{index // PODS_PER_APPLICATION}"
        builder.run_pod(
            f"p{index}", node=f"n{index % node_count}", app=application, annotations={objects.QUEUE: "root.a"}
        )
    return builder.build()


def main():
    """Rehearse no change, and print the elapsed time and the CPU seconds of each stage."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yunikorn", help="anything that --yunikorn takes")
    parser.add_argument("--nodes", type=int, default=1000)
    arguments = parser.parse_args()
    source = build_source(arguments.nodes)
    timer = StageTimer()
    start_time = time.monotonic()

    def print_stage(message):
        timer.end_stage(f"{time.monotonic() - start_time:6.1f} s  {message}")

    blueprint = build_blueprint(source)
    with Testbed(Settings(cluster="local", yunikorn=arguments.yunikorn), short_lived=True) as testbed:
        print_stage("the cluster has started")
        result = Rehearsal(testbed, blueprint, Change(), print_stage).run(TrialOptions("benchmark"), lambda *_: None)
    print_stage(f"{result.status.value}, with {result.lost_count} of {len(source.final.pods)} pods lost")
    if result.status is not Status.HOLDS:
        sys.exit(format_result(result))


if __name__ == "__main__":
    main()
