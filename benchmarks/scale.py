"""Run many pods through the fixtures with all oracles, and through a script that only creates and watches them.

Each run has a new cluster, and lasts until every pod that can run is running, or bound.
The goal is a ratio of at most 1.1 and the verdict within 30 s, for 5,000 nodes and 50,000 pods.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import ssl
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from check_growth import measure_commands
from cpu_time import StageTimer
from large_state import write_indented_json

from pytest_yunikorn.report.text import format_exemptions, format_summary, format_verdict
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions
from pytest_yunikorn.workloads import Queue

PODS_PER_APPLICATION = 250
CONCURRENT_REQUESTS = 32
# Seconds. The first pod may have to wait for all others.
POD_TIMEOUT = 1800
# Seconds. YuniKorn does not retry a bind that an overloaded API server has refused, so a few pods may never match.
STALL_TIMEOUT = 45
# YuniKorn's own defaults. The fixtures' are slower on a large cluster.
STOCK_OPTIONS = {"yunikorn_timers": "stock", "yunikorn_env": ("DEADLOCK_DETECTION_ENABLED=false",)}
# With this annotation, a simulated node does not start a pod.
NO_STATUS_ANNOTATIONS = {"pytest-yunikorn/no-status": "true"}


@dataclass(frozen=True)
class Application:
    """The pods of one application. They stay pending unless `can_run`."""

    queue: Queue
    name: str
    pod_count: int
    can_run: bool


def list_applications(queue, prefix, pod_count, can_run):
    """Divide `pod_count` pods into applications in `queue`."""
    return [
        Application(queue, f"{prefix}{first_index}", min(PODS_PER_APPLICATION, pod_count - first_index), can_run)
        for first_index in range(0, pod_count, PODS_PER_APPLICATION)
    ]


def get_pod_annotations(arguments):
    """Return the annotations of every pod."""
    return NO_STATUS_ANNOTATIONS if arguments.until_bound else {}


@contextmanager
def start_cluster(arguments):
    """Start a cluster with its nodes and queues, and yield its testbed, its trial and the applications to submit."""
    options = STOCK_OPTIONS if arguments.stock else {}
    with Testbed(Settings(cluster="local", yunikorn=arguments.yunikorn, **options), short_lived=True) as testbed:
        trial = Trial(testbed, TrialOptions("scale"))
        cluster = trial.start()
        pending_count = arguments.pods // 4 if arguments.pending else 0
        applications = list_applications(cluster.queue("open"), "running", arguments.pods - pending_count, True)
        # No pod fits the maximum of this queue.
        applications += list_applications(cluster.queue("full", max={"cpu": "50m"}), "pending", pending_count, False)
        cluster.nodes(arguments.nodes, slots=math.ceil(1.5 * arguments.pods / arguments.nodes))
        try:
            yield testbed, trial, applications
        finally:
            testbed.backend.check_alive()  # It names a server that has exited, which a connection error does not.


async def create_and_watch_pods(api, pods_path, manifests, field_selector, expected_count):
    """Create the pods of the iterator `manifests`, and watch until `expected_count` match `field_selector`.

    Return when the last creation or match occurred, and how many pods match. That is fewer after `STALL_TIMEOUT`.
    """
    headers = {auth["key"]: auth["value"] for auth in api.configuration.auth_settings().values()}
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=api.configuration.ssl_ca_cert))
    options = {"headers": headers, "connector": connector, "timeout": aiohttp.ClientTimeout(), "raise_for_status": True}
    end_time = time.monotonic()
    async with aiohttp.ClientSession(api.configuration.host, **options) as session:

        async def create_pods():
            nonlocal end_time
            for manifest in manifests:
                async with session.post(pods_path, json=manifest) as response:
                    await response.read()
                end_time = time.monotonic()

        creators = asyncio.gather(*(create_pods() for _ in range(CONCURRENT_REQUESTS)))
        matching_names = set()
        resource_version = ""
        with suppress(TimeoutError):
            while len(matching_names) < expected_count:  # The API server closes a watch that falls behind.
                params = {"watch": "1", "fieldSelector": field_selector, "resourceVersion": resource_version}
                timeout = aiohttp.ClientTimeout(sock_read=STALL_TIMEOUT)
                async with session.get(pods_path, params=params, timeout=timeout) as watch:
                    while len(matching_names) < expected_count and (line := await watch.content.readline()):
                        metadata = json.loads(line)["object"]["metadata"]
                        matching_names.add(metadata["name"])
                        resource_version = metadata["resourceVersion"]
                        end_time = time.monotonic()
        await creators
        return end_time, len(matching_names)


def measure_baseline(arguments):
    """Return the seconds until the pods run, with no recording."""
    timer = StageTimer()
    with start_cluster(arguments) as (testbed, trial, applications):
        testbed.informers.pods.stop()
        annotations = get_pod_annotations(arguments)
        manifests = (
            application.queue.manifest(f"{application.name}-{index}", app=application.name, annotations=annotations)
            for application in applications
            for index in range(application.pod_count)
        )
        running_count = sum(application.pod_count for application in applications if application.can_run)
        pods_path = f"/api/v1/namespaces/{trial.cluster.namespace}/pods"
        field_selector = "spec.nodeName!=" if arguments.until_bound else "status.phase=Running"
        timer.end_stage("baseline, cluster and nodes")
        start_time = time.monotonic()
        creation = create_and_watch_pods(trial.cluster.api, pods_path, manifests, field_selector, running_count)
        end_time, matching_count = asyncio.run(creation)
        timer.end_stage("baseline, pods")
        print(f"baseline: {matching_count} of {running_count} pods after {end_time - start_time:.1f} s")
        return end_time - start_time


def write_objects(api, path):
    """Write the cluster's pods and nodes to `path`, as `kubectl get -o json` prints them."""
    items = []
    for kind in "Pod", "Node":
        for item in api.list(f"/api/v1/{kind.lower()}s", dict)[0]:
            del item["metadata"]["managedFields"]
            items.append(item | {"kind": kind, "apiVersion": "v1"})
    write_indented_json({"items": items, "kind": "List"}, path, indent=4)


def measure_fixtures(arguments, output_directory):
    """Return the seconds until the pods run. With --check, write the inputs of `check` to `output_directory`."""
    timer = StageTimer()
    with start_cluster(arguments) as (_, trial, applications):
        timer.end_stage("fixtures, cluster and nodes")
        annotations = get_pod_annotations(arguments)
        runnable_pods = []
        for application in applications:
            pods = application.queue.submit_app(application.name, application.pod_count, annotations=annotations)
            if application.can_run:
                runnable_pods.extend(pods)
        for pod in runnable_pods:
            if arguments.until_bound:
                pod.wait_bound(POD_TIMEOUT)
            else:
                pod.wait_running(POD_TIMEOUT)
        seconds = timer.end_stage("fixtures, pods")
        result = trial.evaluate()
        timer.end_stage("fixtures, verdict")
        print(format_verdict(result.verdict, result.record), *format_exemptions(result.verdict), sep="\n")
        print(format_summary(result.verdict), flush=True)
        if arguments.check:
            (output_directory / "dump").write_bytes(trial.recorder.last_dump)
            write_objects(trial.cluster.api, output_directory / "objects")
        return seconds


def main():
    """Print the duration and the CPU time of each stage, and the ratio of the two runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yunikorn", help="anything that --yunikorn takes")
    parser.add_argument("--nodes", type=int, default=1_000)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--pending", action="store_true", help="submit a quarter of the pods to a full queue")
    parser.add_argument("--stock", action="store_true", help="use YuniKorn's own timers and no deadlock detection")
    parser.add_argument("--until-bound", action="store_true", help="do not start the pods, which saves a write each")
    parser.add_argument("--no-baseline", action="store_true", help="measure only the fixtures and the verdict")
    parser.add_argument("--check", action="store_true", help="also measure `check` and `why` on the final state")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        fixture_seconds = measure_fixtures(arguments, Path(directory))
        if not arguments.no_baseline:
            print(f"fixtures to baseline: {fixture_seconds / measure_baseline(arguments):.2f}")
        if arguments.check:
            # The commands would inherit this process's peak memory figure.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(measure_commands, (f"{arguments.pods} real pods", Path(directory)))


if __name__ == "__main__":
    main()
