"""Compares what `rehearse` predicts with what the same change then does on its source, a cluster of `up`."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from pytest_yunikorn import KubeApi, SchedulerRest
from pytest_yunikorn.cluster.polling import wait_until

# By pod name, its queue. Each pod requests 1 CPU, so the last one stays pending.
POD_QUEUES = {"a1": "root.a", "a2": "root.a", "a3": "root.a", "b1": "root.b", "b2": "root.b"}
OLD_QUEUES = [{"name": "a", "resources": {"max": {"vcore": 3}}}, {"name": "b", "resources": {"max": {"vcore": 1}}}]


def format_queues(queues, rules=({"name": "provided"},)):
    partition = {
        "name": "default",
        "preemption": {"quotapreemptionenabled": True},
        "placementrules": list(rules),
        "queues": [{"name": "root", "submitacl": "*", "queues": queues}],
    }
    return yaml.safe_dump({"partitions": [partition]})


class Source:
    """A live cluster, which is observed through its APIs and without the code of `rehearse`."""

    def __init__(self, values):
        self.kubeconfig = values["kubeconfig"]
        self.api = KubeApi(Path(self.kubeconfig))
        self.rest = SchedulerRest.at(values["REST"])

    def create_pod(self, name, queue):
        metadata = {"name": name, "namespace": "default", "labels": {"applicationId": name, "queue": queue}}
        container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": "1"}}}
        spec = {"schedulerName": "yunikorn", "terminationGracePeriodSeconds": 0, "containers": [container]}
        self.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        wait_until(f"the application {name}", lambda: name in self.get_queues_by_application())

    def get_phases(self):
        return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in self.api.get("/api/v1/pods")["items"]}

    def get_queues_by_application(self):
        applications = self.rest.get("partition", "default", "applications", "active") or []
        return {application["applicationID"]: application["queueName"] for application in applications}

    def count_effects(self):
        """Return how many pods of each old queue have each effect."""
        phases = self.get_phases()
        queues = self.get_queues_by_application()
        effects = Counter()
        for name, old_queue in POD_QUEUES.items():
            if name not in phases:
                effects["evicted", old_queue, ""] += 1
            elif phases[name] == "Failed":
                effects["rejected", old_queue, ""] += 1
            elif queues.get(name, old_queue) != old_queue:
                effects["moved", old_queue, queues[name]] += 1
        if phases.get("b2") == "Running":
            effects["started", queues.get("b2"), ""] += 1
        return effects

    def write_queues(self, queues_yaml):
        self.api.patch(
            "/api/v1/namespaces/yunikorn/configmaps/yunikorn-configs", {"data": {"queues.yaml": queues_yaml}}
        )


@pytest.fixture
def source(start_up, scheduler_option, tmp_path):
    (tmp_path / "old.yaml").write_text(format_queues(OLD_QUEUES))
    _, values = start_up(scheduler_option, f"--yunikorn-config={tmp_path / 'old.yaml'}")
    cluster = Source(values)
    for name, queue in POD_QUEUES.items():
        cluster.create_pod(name, queue)
    expected_phases = dict.fromkeys(POD_QUEUES, "Running") | {"b2": "Pending"}
    wait_until("the source's pods to run", lambda: cluster.get_phases() == expected_phases)
    return cluster


@pytest.fixture
def predict(source, command, scheduler_option, tmp_path):
    """A function that rehearses a queues.yaml on a copy of `source`, and returns the exit status and the effects."""

    def run_rehearsal(queues_yaml, *options):
        (tmp_path / "new.yaml").write_text(queues_yaml)
        arguments = ["rehearse", f"--kubeconfig={source.kubeconfig}", "--yunikorn-config=new.yaml", "--json"]
        process = subprocess.run(
            [*command, *arguments, scheduler_option, *options], cwd=tmp_path, stdout=subprocess.PIPE
        )
        result = json.loads(process.stdout)
        assert (result["copy_matches"], result["oracles"]["status"]) == (True, "holds")
        assert not source.count_effects(), "the rehearsal has changed its source"
        effects = Counter((effect["kind"], effect["queue"], effect["new_queue"]) for effect in result["effects"])
        return process.returncode, effects

    return run_rehearsal


def test_new_maximums_evict_and_start_the_predicted_pods(source, predict):
    reduced = {"name": "a", "resources": {"max": {"vcore": 1}}, "properties": {"quota.preemption.delay": "2s"}}
    queues_yaml = format_queues([reduced, {"name": "b"}])
    exit_status, predicted_effects = predict(queues_yaml)
    assert (exit_status, predicted_effects) == (1, {("evicted", "root.a", ""): 2, ("started", "root.b", ""): 1})
    source.write_queues(queues_yaml)
    wait_until(f"the source to show {predicted_effects}", lambda: source.count_effects() == predicted_effects)
