"""The `cluster` fixture's queues, nodes and manifests, on real YuniKorn."""

import shutil

import pytest

SCHEDULER = shutil.which("yunikorn-scheduler")

GANG_MANIFESTS = """
apiVersion: v1
kind: Pod
metadata:
  name: coordinator
  namespace: production
  labels: {applicationId: render}
  annotations:
    yunikorn.apache.org/task-group-name: coordinator
    yunikorn.apache.org/task-groups: |
      [{"name": "coordinator", "minMember": 1, "minResource": {"cpu": "1"}},
       {"name": "worker", "minMember": 3, "minResource": {"nvidia.com/gpu": "1"}, "NodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}]}]
spec:
  serviceAccountName: renderer
  priorityClassName: urgent
  containers: [{name: main, image: example.com/render, resources: {requests: {cpu: "1"}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: workers}
spec:
  replicas: 2
  selector: {matchLabels: &labels {applicationId: render, role: worker}}
  template:
    metadata:
      labels: *labels
      annotations: {yunikorn.apache.org/task-group-name: worker}
    spec:
      schedulerName: yunikorn
      nodeSelector: {pool: gpu}
      tolerations: [{key: gpu, operator: Exists}]
      containers: [{name: main, image: example.com/render, resources: {limits: {nvidia.com/gpu: 1}}}]
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 10}
"""

USER_TESTS = """
from pathlib import Path

import pytest

from pytest_yunikorn import InputError


@pytest.mark.parametrize("repetition", [1, 2])
def test_apply(cluster, repetition):
    (cpu_node,) = cluster.nodes(1, {"cpu": "1"})
    taint = {"key": "gpu", "value": "present", "effect": "NoSchedule"}
    (gpu_node,) = cluster.nodes(1, {"nvidia.com/gpu": 3}, labels={"pool": "gpu"}, taints=[taint])
    applied = cluster.apply("gang.yaml")
    assert len(applied.wait_running()) == 3
    assert applied.get_pod("coordinator").node == cpu_node.name
    assert applied.get_pod("coordinator").application().queue_name == f"root.{cluster.namespace}"
    workers = applied.get_workload("workers").pods()
    assert [pod.node for pod in workers] == [gpu_node.name, gpu_node.name]
    assert all(pod.allocation().placeholder_used for pod in workers)
    assert [pod.node for pod in applied.placeholders()] == [gpu_node.name]


def test_rejected_manifest(cluster):
    for body, cause in [
        ("apiVersion: apps/v1, kind: Deploymnt", "Did you mean 'Deployment'"),
        ("apiVersion: example.com/v1, kind: Widget", "does not serve apiVersion"),
        ("apiVersion: v1, kind: ConfigMap, dta: {}", 'unknown field "dta"'),
        ("apiVersion: v1, kind: Pod, spec: {containers: [], tolerations: none}", "spec.tolerations"),
    ]:
        Path("bad.yaml").write_text("# A comment.\\n{metadata: {name: bad}, " + body + "}")
        with pytest.raises(InputError, match=f"^bad.yaml:2: .*{cause}"):
            cluster.apply("bad.yaml")


@pytest.mark.exclusive
def test_dynamic_absent_and_root_queues(cluster):
    cluster.nodes(1)
    cluster.configure(placementrules=[{"name": "provided", "create": True}])
    cluster.get_queue("root").update(submit_acl="")
    template = {"max": 2, "guaranteed": 1, "max_applications": 3, "properties": {"preemption.delay": "7s"}}
    cluster.queue("team", admin_acl="ann", child_template=template)
    dynamic = cluster.get_queue("team.a/b")
    with pytest.raises(KeyError):
        dynamic.state()
    dynamic.submit(user="ann").wait_running()
    state = dynamic.state()
    assert not state.is_managed
    assert (state.max_resource, state.guaranteed_resource) == ({"vcore": 200}, {"vcore": 100})
    assert state.properties["preemption.delay"] == "7s"
    rejected = dynamic.submit(user="bob").wait_phase("Failed")
    assert rejected.application().state == "Rejected"


def test_limit_takes_slots(cluster):
    cluster.nodes(1)
    queue = cluster.queue(limits=[{"users": ["cy"], "maxresources": 1}])
    queue.submit(user="cy").wait_running()
    queue.submit(user="cy").wait_pending("Not enough user quota", timeout=20)


def test_root_queue_needs_exclusive_use(cluster):
    with pytest.raises(Exception, match="pytest.mark.exclusive"):
        cluster.get_queue("root").update(submit_acl="")


def test_probes_request_no_full_dump(cluster, queue, monkeypatch):
    paths = []
    fetch = cluster.rest.fetch
    monkeypatch.setattr(cluster.rest, "fetch", lambda path, **options: paths.append(path) or fetch(path, **options))
    with cluster.context.monitor.suspend_oracles():
        (node,) = cluster.nodes(1, slots=1)
        node.resize(2)
        for pod in queue.submit().wait_running(), queue.submit(app="").wait_running():
            assert pod.allocation().node_id == node.name
        queue.submit().wait_asking()
        assert queue.state().allocated_resource["vcore"] == 200
    assert paths
    assert not [path for path in paths if "fullstatedump" in path]
"""


@pytest.mark.skipif(not SCHEDULER, reason="it needs yunikorn-scheduler on PATH")
def test_fixture_calls_on_real_yunikorn(warm_cache, pytester, monkeypatch):
    monkeypatch.setenv("YUNIKORN_E2E_CACHE", str(warm_cache))
    pytester.makefile(".yaml", gang=GANG_MANIFESTS)
    pytester.makepyfile(test_user=USER_TESTS)
    result = pytester.runpytest_subprocess("--cluster=local", f"--yunikorn={SCHEDULER}", timeout=240)
    result.assert_outcomes(passed=7)
