"""Record state dumps and object lists from a busy cluster, and count the verdicts of `check` on pairs of them.

busy_pairs.py record DIRECTORY YUNIKORN [--faults] [--timers fast]
busy_pairs.py check DIRECTORY [--verbose]
"""

import argparse
import contextlib
import gzip
import io
import itertools
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_yunikorn.cli import main
from pytest_yunikorn.faults import named
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions

# At rate 0 nothing is created and old pods are deleted, which leaves no timestamp in either file.
POD_RATES = (1, 5, 20, 0)
CHURN_SECONDS = 45
CAPTURE_INTERVAL = 1.3
# Seconds from the dump to the object list. A negative gap means that the list was taken first.
GAPS = (0, 1, -1, 3, -3, 10, -10, 20, -20, 30, -30)
# A pair counts as having an old fault once the fault is this many seconds old in both of its files.
FAULT_AGE = 20


class Churn:
    """Independent workloads. Each `step_*` method is repeated on its own thread."""

    def __init__(self, cluster, pod_rate):
        self.cluster = cluster
        self.pod_rate = pod_rate
        self.random = random.Random()
        self.nodes = cluster.nodes(4, slots=80)
        tree = {"work": {}, "gangs": {}, "p": {"max": 4}, "p.high": {"guaranteed": 2}, "p.low": {}}
        self.work_queue, self.gang_queue, _, self.high_queue, self.low_queue = cluster.queues(tree)
        self.work_queue.submit_app("resident", 3).wait_running()
        self.low_queue.submit("low-resident", app="low").wait_running()
        self.limited_queue = cluster.queue("limited", max=2)
        self.old_pods = self.work_queue.submit_app("old", 5 if pod_rate else 150).wait_running()
        self.deletable_pods = []
        self.name_counter = itertools.count(1)

    def generate_name(self, prefix):
        """Return a unique name that starts with `prefix`."""
        return f"{prefix}{next(self.name_counter)}"

    def list_actions(self):
        """Return each step with the seconds between its calls."""
        if not self.pod_rate:
            return [(0.3, self.step_drain)]
        return [
            (1 / self.pod_rate, self.step_submit),
            (0.2, self.step_delete),
            (2, self.step_submit_limited),
            (3, self.step_edit),
            (6, self.step_gang),
            (6, self.step_preempt),
            (4, self.step_change_nodes),
        ]

    def step_drain(self):
        """Delete an old pod without a grace period."""
        if self.old_pods:
            self.cluster.api.delete(self.old_pods.pop().path)

    def step_submit_limited(self):
        """Submit faster than the queue's maximum admits, so that pods are old when they are allocated."""
        self.limited_queue.submit(app="limited", seconds=8)

    def step_edit(self):
        """Change an annotation of an old pod."""
        self.random.choice(self.old_pods).touch()

    def step_submit(self):
        """Submit a pod that finishes or is deleted later, in an application of its own or in a shared one."""
        options = self.random.choice([{}, {"app": "resident"}, {"app": "resident"}])
        if self.random.random() < 0.4:
            pod = self.work_queue.submit(seconds=self.random.uniform(1, 4), **options)
        else:
            pod = self.work_queue.submit(grace=self.random.choice([0, 0, 3]), **options)
        self.deletable_pods.append((time.monotonic() + self.random.uniform(3, 8), pod))

    def step_delete(self):
        """Delete the pods that are due. Pending pods stay, because deleting them triggers known bugs."""
        for entry in list(self.deletable_pods):
            due_time, pod = entry
            if due_time < time.monotonic() and pod.phase in ("Running", "Succeeded"):
                self.deletable_pods.remove(entry)
                self.cluster.api.delete(pod.path)

    def step_gang(self):
        """Submit a gang whose originator outlives its members."""
        name = self.generate_name("gang")
        gang = self.gang_queue.submit_gang(name, members=3, with_members=False, seconds=15)
        gang.wait_placeholders(running=3)
        gang.submit_members(seconds=3)

    def step_preempt(self):
        """Fill the parent queue from its low child, and preempt one pod for the high child."""
        missing_count = 4 - len([pod for pod in self.cluster.pods() if pod.name.startswith("low-")])
        for _ in range(missing_count):
            self.low_queue.submit(self.generate_name("low-"), app="low", grace=2).wait_running()
        self.high_queue.submit(self.generate_name("high-"), seconds=2).wait_phase("Succeeded")

    def step_change_nodes(self):
        """Change a node and revert the change, or add a node and remove it."""
        node = self.random.choice(self.nodes)
        operation = self.random.choice(["cordon", "taint", "resize", "add"])
        if operation == "cordon":
            node.cordon()
            time.sleep(2)
            node.uncordon()
        elif operation == "taint":
            node.taint()
            time.sleep(2)
            node.untaint()
        elif operation == "resize":
            node.resize(self.random.randint(80, 100))
        else:
            # No pod fits, so the node is empty when it is deleted.
            (added_node,) = self.cluster.nodes(1, slots=0.5)
            time.sleep(3)
            added_node.delete()


def save_capture(directory, kind, start_time, content):
    """Write one file, named after the time at which its request began."""
    (directory / f"{start_time:.3f}.{kind}.json.gz").write_bytes(gzip.compress(content, compresslevel=1))


def capture_dump(cluster, directory):
    """Save the raw state dump."""
    save_capture(directory, "dump", time.time(), cluster.rest.debug("fullstatedump"))


def capture_objects(cluster, directory):
    """Save what `kubectl get pods,nodes -A -o json` prints."""
    start_time = time.time()
    items = []
    for kind in "Pod", "Node":
        for item in cluster.api.list(f"/api/v1/{kind.lower()}s", dict)[0]:
            del item["metadata"]["managedFields"]
            items.append({"apiVersion": "v1", "kind": kind} | item)
    document = {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}
    save_capture(directory, "objects", start_time, json.dumps(document).encode())


def repeat_until(end_time, interval, action):
    """Call `action` about every `interval` seconds until the monotonic `end_time`."""
    next_time = time.monotonic()
    while time.monotonic() < end_time:
        action()
        next_time += interval * random.uniform(0.5, 1.5)
        time.sleep(max(0, next_time - time.monotonic()))


def plant_denied_bind(trial, churn):
    """Deny the only bind of one pod."""
    with trial.faults.deny_bind(named("faulted"), times=1):
        churn.work_queue.submit("faulted")


def plant_recreated_node(trial, churn):
    """Delete and re-create a node that has a running pod."""
    (node,) = trial.cluster.nodes(1, slots=4)
    churn.work_queue.submit("faulted", node=node).wait_running()
    with trial.faults.node_flap(node):
        pass


def plant_denied_delete(trial, _churn):
    """Deny the deletion of a preemption victim."""
    _, high_queue, low_queue = trial.cluster.queues({"f": {"max": 2}, "f.high": {"guaranteed": 1}, "f.low": {}})
    low_queue.submit_app("faulted", 2).wait_running()
    with trial.faults.deny_delete(times=1):
        high_queue.submit("faulted-preemptor")


def record_run(testbed, directory, pod_rate, plant_fault=None):
    """Capture files during churn, then save the verdict of the run's own oracles."""
    directory.mkdir(parents=True)
    trial = Trial(testbed, TrialOptions(directory.name))
    with contextlib.closing(trial):
        cluster = trial.start()
        with trial.monitor.suspend_oracles():
            churn = Churn(cluster, pod_rate)
            fault_time = None
            if plant_fault:
                plant_fault(trial, churn)
                fault_time = time.time()
            actions = [
                *churn.list_actions(),
                (CAPTURE_INTERVAL, lambda: capture_dump(cluster, directory)),
                (CAPTURE_INTERVAL, lambda: capture_objects(cluster, directory)),
            ]
            end_time = time.monotonic() + CHURN_SECONDS
            with ThreadPoolExecutor(len(actions)) as threads:
                for future in [threads.submit(repeat_until, end_time, *action) for action in actions]:
                    future.result()
        verdict = trial.evaluate().verdict
        violations = sorted({(finding.oracle, ref) for finding in verdict.violations for ref in finding.objects})
        run = {"status": verdict.status, "faultTime": fault_time, "violations": violations}
        (directory / "run.json").write_text(json.dumps(run))
        print(directory.name, run, flush=True)


def record_runs(arguments):
    """Record one run for each pod rate or, with --faults, for each fault."""
    settings = Settings(cluster="local", yunikorn=arguments.yunikorn, yunikorn_timers=arguments.timers)
    with Testbed(settings) as testbed:
        if arguments.faults:
            for plant_fault in plant_denied_bind, plant_recreated_node, plant_denied_delete:
                record_run(testbed, arguments.directory / plant_fault.__name__.removeprefix("plant_"), 5, plant_fault)
        else:
            for pod_rate in POD_RATES:
                record_run(testbed, arguments.directory / f"rate_{pod_rate}", pod_rate)


def list_inputs(directory, earliest_time):
    """Return the arguments of `check` for each dump alone, and with the list nearest to each of `GAPS`."""

    def find_captures(kind):
        paths = {float(path.name.split(f".{kind}")[0]): path for path in directory.glob(f"*.{kind}.json.gz")}
        return {start_time: path for start_time, path in paths.items() if start_time >= earliest_time}

    object_lists = find_captures("objects")
    inputs = set()
    for dump_time, dump_path in find_captures("dump").items():
        inputs.add((str(dump_path),))
        for gap in GAPS:
            error, list_time = min((abs(each - dump_time - gap), each) for each in object_lists)
            if error < CAPTURE_INTERVAL:
                inputs.add((str(dump_path), "--objects", str(object_lists[list_time])))
    return sorted(inputs)


def classify_verdict(check_arguments, run):
    """Run `check`. Return its outcome, and the violations that the run's own oracles did not report."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["check", "--json", *check_arguments])
    if not output.getvalue():
        return "refused", []
    verdict = json.loads(output.getvalue())
    faulted_objects = {faulted_object for _, faulted_object in run["violations"]}
    unexpected = []
    for result in verdict["results"]:
        for finding in result["findings"]:
            if not finding["advisory"] and not faulted_objects.issuperset(finding["objects"]):
                unexpected.append(finding)
    if unexpected:
        return "FALSE ALARM", unexpected
    if verdict["status"] == "violated":
        return "the fault alone", []
    if any(result["findings"] for result in verdict["results"]):
        return f"{verdict['status']} with an advisory", []
    return verdict["status"], []


def check_runs(arguments):
    """Print the counts of outcomes for each recorded run."""
    for run_path in sorted(arguments.directory.rglob("run.json")):
        run = json.loads(run_path.read_text())
        if not run["faultTime"] and run["status"] != "holds":
            print(f"{run_path.parent.name}: skipped, because the cluster was not healthy: {run['violations']}")
            continue
        counts = {"pairs": Counter(), "dumps alone": Counter()}
        for check_arguments in list_inputs(run_path.parent, (run["faultTime"] or 0) + FAULT_AGE):
            outcome, unexpected = classify_verdict(check_arguments, run)
            counts["pairs" if "--objects" in check_arguments else "dumps alone"][outcome] += 1
            if arguments.verbose and outcome != ("the fault alone" if run["faultTime"] else "holds"):
                print(outcome, *check_arguments, *unexpected[:3])
        for kind, outcomes in counts.items():
            print(f"{run_path.parent.name}, {outcomes.total()} {kind}: {dict(outcomes)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    record_parser = commands.add_parser("record")
    record_parser.add_argument("directory", type=Path)
    record_parser.add_argument("yunikorn")
    record_parser.add_argument("--faults", action="store_true", help="plant one fault before each run's churn")
    record_parser.add_argument("--timers", choices=["stock", "fast"], default="stock")
    record_parser.set_defaults(run=record_runs)
    check_parser = commands.add_parser("check")
    check_parser.add_argument("directory", type=Path)
    check_parser.add_argument("--verbose", action="store_true", help="print each unexpected outcome")
    check_parser.set_defaults(run=check_runs)
    parsed_arguments = parser.parse_args()
    parsed_arguments.run(parsed_arguments)
