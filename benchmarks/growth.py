"""Time each fixture method and each command that takes an input, at one size and at ten times that size.

A ratio above 10 means that the work grows faster than its input. `explore`, `compare` and `soak` are left out, since
`--minutes` sets their duration.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.report.text import format_verdict
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions

SIZE_FACTOR = 10
# Seconds. The first pod may have to wait for all others.
POD_TIMEOUT = 600


class Measurement:
    """The durations of the operations at one `size`. Files are written to `directory`."""

    def __init__(self, yunikorn, size, directory):
        self.yunikorn = yunikorn
        self.size = size
        self.directory = directory
        self.seconds = {}

    @contextmanager
    def time_block(self, name):
        """Store the duration of the block under `name`."""
        start_time = time.monotonic()
        yield
        self.seconds[name] = time.monotonic() - start_time
        print(f"size {self.size}: {name}: {self.seconds[name]:.2f} s", file=sys.stderr, flush=True)

    def time_command(self, name, *arguments):
        """Run `yunikorn-e2e` with `arguments`, and store its duration under `name`. It must exit with status 0."""
        command = [Path(sys.executable).with_name("yunikorn-e2e"), *arguments]
        with self.time_block(name):
            process = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        if process.returncode != 0:
            sys.exit(f"{name} exited with status {process.returncode}:\n{process.stdout[-2000:]}{process.stderr}")


def measure_fixtures(measurement, trial):
    """Fill the cluster with 4 * size running pods and size pending ones."""
    cluster, size = trial.cluster, measurement.size
    with measurement.time_block("nodes, size / 2"):
        cluster.nodes(size // 2, slots=16)
    with measurement.time_block("queues, size / 2"):
        full_queue, *queues = cluster.queues({f"q{index}": {"max": 4 * size} for index in range(size // 2)})
    full_queue.update(max={"cpu": "50m"})
    with measurement.time_block("submit, one application for each pod"):
        pods = [queues[index % len(queues)].submit() for index in range(size)]
        for pod in pods:
            pod.wait_running(POD_TIMEOUT)
    with measurement.time_block("submit_workload, size / 2"):
        queues[1].submit_workload("Deployment", replicas=size // 2).wait_phases(Running=size // 2, timeout=POD_TIMEOUT)
    manifest_file = measurement.directory / "pods.yaml"
    manifest_file.write_text(yaml.safe_dump_all(build_user_pod(index, queues[2].path) for index in range(size // 2)))
    with measurement.time_block("apply, size / 2"):
        cluster.apply(manifest_file).wait_running(POD_TIMEOUT)
    with measurement.time_block("submit_app, with delay_bind"), trial.faults.delay_bind(0.01, times=None):
        queues[3].submit_app("delayed", size).wait_running(POD_TIMEOUT)
    with measurement.time_block("submit_app, pending"):
        pending_pods = full_queue.submit_app("pending", size)
        pending_pods[-1].wait_asking(POD_TIMEOUT)
    with measurement.time_block("Pods.explain"):
        pending_pods.explain()
    with measurement.time_block("restart_scheduler"):
        trial.faults.restart_scheduler()
        pending_pods[-1].wait_asking(POD_TIMEOUT)
    # A restart would give this gang new placeholders: the known bug restart-recreates-placeholders.
    with measurement.time_block("submit_gang"):
        queues[0].submit_gang(members=size, timeout=POD_TIMEOUT).wait_running(POD_TIMEOUT)


def build_user_pod(index, queue_path):
    """Return a pod's manifest as a user would write it."""
    metadata = {"name": f"applied-{index}", "labels": {"applicationId": "applied", "queue": queue_path}}
    container = {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": "100m"}}}
    spec = {"schedulerName": "yunikorn", "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def require_holding(result):
    """Exit unless the oracles hold in `result`, since a violation's grace period would distort the durations."""
    if result.verdict.status is not Status.HOLDS:
        sys.exit(format_verdict(result.verdict, result.record))


def measure_live_cluster(measurement):
    """Time the fixtures and the commands that read a live cluster, and save a run and a snapshot."""
    with Testbed(Settings(cluster="local", yunikorn=measurement.yunikorn), short_lived=True) as testbed:
        trial = Trial(testbed, TrialOptions("growth"))
        cluster = trial.start()
        measure_fixtures(measurement, trial)
        with measurement.time_block("the verdict"):
            require_holding(trial.evaluate())
        with measurement.time_block("writing the evidence"):
            trial.save_evidence(measurement.directory / "run" / "test")
        access = ("--kubeconfig", cluster.kubeconfig, "--url", cluster.rest.address)
        measurement.time_command("check --kubeconfig", "check", *access)
        measurement.time_command("why --kubeconfig", "why", *access)
        measurement.time_command("snapshot", "snapshot", *access, "-o", "snapshot.gz")
        with measurement.time_block("the teardown"):
            trial.finish(require_holding)


def measure_file_commands(measurement):
    """Time the commands that read the saved run, the snapshot, or a scenario of size / 10 steps."""
    build = f"--yunikorn={measurement.yunikorn}"
    measurement.time_command("check of a run", "check", "run")
    measurement.time_command("report", "report", "run")
    measurement.time_command("snapshot --anonymize", "snapshot", "snapshot.gz", "--anonymize", "-o", "anonymous.gz")
    measurement.time_command("rehearse", "rehearse", "snapshot.gz", build)
    step_count = measurement.size // 10
    steps = [{"node": {"name": "n", "slots": step_count}}]
    steps += [{"pod": {"name": f"p{index}"}} for index in range(step_count)]
    (measurement.directory / "scenario.yaml").write_text(json.dumps({"format": 1, "steps": steps}))
    measurement.time_command("replay, size / 10", "replay", "scenario.yaml", "--cluster=local", build)
    measurement.time_command("export --python, size / 10", "export", "scenario.yaml", "--python", "-o", "exported")


def main():
    """Print a table of the durations at both sizes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yunikorn", help="the absolute path of a scheduler, or a release")
    parser.add_argument("--size", type=int, default=100, help="the smaller size, in pods (default: 100)")
    arguments = parser.parse_args()
    measurements = []
    for size in arguments.size, SIZE_FACTOR * arguments.size:
        with tempfile.TemporaryDirectory() as directory:
            measurements.append(Measurement(arguments.yunikorn, size, Path(directory)))
            measure_live_cluster(measurements[-1])
            measure_file_commands(measurements[-1])
    small, large = measurements
    print(f"| Operation | Size {small.size} | Size {large.size} | Ratio |\n|---|---|---|---|")
    for name, seconds in small.seconds.items():
        print(f"| {name} | {seconds:.2f} s | {large.seconds[name]:.2f} s | {large.seconds[name] / seconds:.1f} |")


if __name__ == "__main__":
    main()
