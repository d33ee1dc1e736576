"""`yunikorn-e2e up` on real YuniKorn, used through its kubeconfig alone from a project outside the checkout."""

import json
import sys
from pathlib import Path

from pytest_yunikorn import KubeApi, SchedulerRest
from pytest_yunikorn.cli import main
from pytest_yunikorn.cluster.polling import wait_until

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}, {name: tag, value: namespace, create: true}]
    queues: [{name: root, submitacl: "*", queues: [{name: small, resources: {max: {vcore: 1}}}]}]
"""
USER_TESTS = """
def test_pod(cluster, queue):
    cluster.nodes(1)
    queue.submit().wait_running()

def test_restart(cluster, faults):
    cluster.nodes(1)
    pod = cluster.queue(max=2).submit().wait_running()
    faults.restart_scheduler()
    cluster.wait("the recovered allocation", pod.allocation)

def test_webhook(cluster, faults):
    with faults.deny_bind():
        pass
"""
# By pod name: the container's fields, the restart policy, and the phase in which a kubelet leaves the pod.
SLEEP_PODS = {
    "restarted": ({"command": ["sleep", "0.1"]}, "Always", "Running"),
    "server": ({"securityContext": {"privileged": True}}, "Never", "Running"),
    "loop": ({"command": ["sh", "-c", "while true; do date; sleep 0.1; done"]}, "Never", "Running"),
    "hours": ({"command": ["sleep", "1h"]}, "Never", "Running"),
    "command": ({"command": ["sleep", "1"]}, "Never", "Succeeded"),
    "arguments": ({"command": ["/bin/sh", "-c"], "args": ["sleep 1s"]}, "OnFailure", "Succeeded"),
}


def create_pod(api, name, container, restart_policy="Never"):
    metadata = {"name": name, "namespace": "default", "labels": {"applicationId": name, "queue": "root.small"}}
    containers = [{"name": "main", "image": "alpine", **container}]
    spec = {"schedulerName": "yunikorn", "restartPolicy": restart_policy, "containers": containers}
    api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def get_phases(api):
    return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in api.get("/api/v1/pods")["items"]}


def test_up_works_with_the_other_commands_and_pytest(start_up, scheduler_option, pytester, capsys):
    queues_path = pytester.makefile(".yaml", queues=QUEUES)
    options = [f"--yunikorn-config={queues_path}", "--yunikorn-env=GOMAXPROCS=3", "--yunikorn-set=log.level=DEBUG"]
    process, values = start_up(scheduler_option, *options)
    assert "GOMAXPROCS=3" in Path(f"/proc/{values['scheduler pid']}/environ").read_text().split("\0")
    assert SchedulerRest.at(values["REST"]).get("config")["Extra"]["log.level"] == "DEBUG"

    api = KubeApi(Path(values["kubeconfig"]))
    create_pod(api, "large", {"resources": {"requests": {"cpu": "2"}}})
    expected_phases = {"large": "Pending"}
    if Path(scheduler_option.partition("=")[2]).with_name("yunikorn-admission-controller").exists():
        annotations = {"yunikorn.apache.org/user.info": '{"user": "ann", "groups": ["dev"]}'}
        metadata = {"name": "plain", "namespace": "default", "annotations": annotations}
        spec = {"containers": [{"name": "main", "image": "alpine"}]}
        api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        expected_phases["plain"] = "Running"
    for name, (container, restart_policy, phase) in SLEEP_PODS.items():
        create_pod(api, name, container, restart_policy)
        expected_phases[name] = phase
    wait_until(f"the phases {expected_phases}", lambda: get_phases(api) == expected_phases, timeout=30)

    kubeconfig_option = f"--kubeconfig={values['kubeconfig']}"
    assert main(["check", kubeconfig_option]) == 0
    assert main(["snapshot", kubeconfig_option, "-o", "snapshot.json.gz"]) == 0
    for source in (kubeconfig_option, "snapshot.json.gz"):
        capsys.readouterr()
        assert main(["why", source, "--json"]) == 0
        explanation = json.loads(capsys.readouterr().out)
        assert (explanation["pod"], explanation["cause"]) == ("default/large", "queue-maximum")

    pytester.makepyfile(USER_TESTS)
    options = ["--cluster=existing", kubeconfig_option, "--yunikorn-disposable=yes", "-rs"]
    result = pytester.run(sys.executable, "-m", "pytest", *options, timeout=120)
    result.assert_outcomes(passed=2, skipped=1)
    assert not Path(f"/proc/{values['scheduler pid']}").exists()
    assert process.poll() is None
    assert api.get("/api/v1/namespaces/yunikorn/configmaps/yunikorn-configs")["data"]["queues.yaml"] == QUEUES.strip()
    assert get_phases(api) == expected_phases
    assert len(api.get("/api/v1/nodes")["items"]) == 2
