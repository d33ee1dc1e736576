"""The checks on Unschedulable pods and on DaemonSet preemption, and their known bugs, on constructed records."""

import msgspec
import pytest

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record.dump import ClusterInfo
from pytest_yunikorn.record.model import RECORD_FORMAT, Record
from tests.histories import RunBuilder, find_violations

NODE_MILLICORES = 400
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def build_pod(name, millicores, *, node="", priority=0, daemon=False, marked=False):
    metadata = {"name": name, "namespace": "ns", "uid": name, "labels": {"applicationId": "app"}}
    containers = [{"name": "main", "resources": {"requests": {"cpu": f"{millicores}m"}}}]
    spec = {"schedulerName": "yunikorn", "nodeName": node, "priority": priority, "containers": containers}
    if daemon:
        metadata["ownerReferences"] = [{"kind": "DaemonSet"}]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec["affinity"] = {"nodeAffinity": required}
    return {"metadata": metadata, "spec": spec, "status": {"conditions": [UNSCHEDULABLE] if marked else []}}


def build_record(changes, *, queue_maximum=None, spare_millicores=0):
    """Return a record in which the pods `changes` appear one second apart, in the queue root.a and on the node n1."""
    pods = list({pod["metadata"]["uid"]: pod for pod in changes}.values())
    allocations = []
    asks = []
    used = 0
    for pod in pods:
        millicores = int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].removesuffix("m"))
        entry = {"allocationKey": pod["metadata"]["uid"], "applicationId": "app"}
        entry["resource"] = {"vcore": millicores, "pods": 1}
        if "affinity" in pod["spec"]:
            entry["requiredNodeId"] = "n1"
        if pod["spec"]["nodeName"]:
            allocations.append(entry)
            used += millicores
        else:
            asks.append(entry)
    usage = {"vcore": used, "pods": len(allocations)}
    leaf = {"queuename": "root.a", "isLeaf": True, "allocatedResource": usage, "maxResource": queue_maximum or {}}
    root = {"queuename": "root", "partition": "default", "allocatedResource": usage, "children": [leaf]}
    root["maxResource"] = {"vcore": NODE_MILLICORES + spare_millicores}
    application = {"applicationID": "app", "queueName": "root.a", "applicationState": "Running"}
    core_node = {"nodeID": "n1", "schedulable": True, "available": {"vcore": NODE_MILLICORES - used, "pods": 100}}
    core_node["capacity"] = {"vcore": NODE_MILLICORES, "pods": 110}
    dump = {
        "timestamp": 100 * 10**9,
        "partitions": [{"name": "default"}],
        "config": {"Partitions": [{"Name": "default"}]},
        "queues": [root],
        "applications": [application | {"allocations": allocations, "requests": asks}],
        "nodes": [{"nodesInfo": [core_node | {"allocations": allocations}]}],
    }
    node = {"metadata": {"name": "n1"}, "status": {"allocatable": {"cpu": f"{NODE_MILLICORES}m", "pods": "110"}}}
    history = {"began": 0, "pods": [{"at": index, "pod": pod} for index, pod in enumerate(changes, start=1)]}
    final = {"at": 100, "dump": dump, "pods": pods, "nodes": [node]}
    return msgspec.convert({"format": RECORD_FORMAT, "final": final, "history": history}, Record)


def check_record(record, check_id):
    """Return the objects that the check `check_id` reports, and the ids of the bugs that explain them."""
    (result,) = [result for result in evaluate_oracles(record).results if result.oracle == "PROGRESS"]
    findings = [finding for finding in result.findings if finding.check == check_id and not finding.advisory]
    bug_ids = [bug.id for bug in attribute_findings(findings, record).bugs]
    return [finding.objects[0] for finding in findings], bug_ids


SMALL_POD = build_pod("small", 200, node="n1")
LARGE_POD = build_pod("large", 500)
MARKED_LARGE_POD = build_pod("large", 500, marked=True)


@pytest.mark.parametrize(
    ("changes", "queue_maximum"),
    [
        pytest.param([MARKED_LARGE_POD, SMALL_POD], {"vcore": 700}, id="only-the-cluster-is-full"),
        pytest.param([LARGE_POD, SMALL_POD], {"vcore": 600}, id="not-marked"),
        pytest.param([MARKED_LARGE_POD, SMALL_POD], {"memory": 0}, id="other-resource-type"),
    ],
)
def test_scale_up_signal_holds(changes, queue_maximum):
    assert check_record(build_record(changes, queue_maximum=queue_maximum), "scale_up_signal") == ([], [])


def test_signal_that_outlasts_the_queue_headroom_is_a_known_bug():
    record = build_record([LARGE_POD, MARKED_LARGE_POD, SMALL_POD], queue_maximum={"vcore": 600})
    assert check_record(record, "scale_up_signal") == (["pod/ns/large"], ["YUNIKORN-3448"])


def test_signal_for_a_pod_that_never_had_headroom_is_no_known_bug():
    record = build_record([SMALL_POD, LARGE_POD, MARKED_LARGE_POD], queue_maximum={"vcore": 600})
    assert check_record(record, "scale_up_signal") == (["pod/ns/large"], [])


def test_signal_during_recovery_is_a_known_bug():
    record = build_record([SMALL_POD, LARGE_POD, MARKED_LARGE_POD], queue_maximum={"vcore": 600})
    submission, marking = record.history.pods[-2:]
    record.final.dump.cluster_info = [ClusterInfo((submission.at + marking.at) / 2 * 1e9)]
    assert check_record(record, "scale_up_signal") == (["pod/ns/large"], ["YUNIKORN-3448"])


DAEMON_POD = build_pod("daemon", 300, daemon=True)
RUNNING_POD = build_pod("running", 400, node="n1")


@pytest.mark.parametrize(
    ("running_pods", "queue_maximum"),
    [
        pytest.param([build_pod("running", 400, node="n1", priority=1)], None, id="higher-priority"),
        pytest.param([build_pod("running", 400, node="n1", daemon=True)], None, id="another-daemon"),
        pytest.param([SMALL_POD, build_pod("running", 200, node="n1", priority=1)], None, id="too-few-candidates"),
        pytest.param([RUNNING_POD], {"vcore": 600}, id="queue-maximum"),
    ],
)
def test_daemon_pod_may_stay_pending(running_pods, queue_maximum):
    record = build_record([*running_pods, DAEMON_POD], queue_maximum=queue_maximum)
    assert check_record(record, "daemon_pods_preempt") == ([], [])


@pytest.mark.parametrize(("spare_millicores", "expected_bug_ids"), [(0, ["full-cluster-starves-daemon"]), (300, [])])
def test_daemon_pod_that_does_not_preempt_is_known_only_in_a_full_cluster(spare_millicores, expected_bug_ids):
    record = build_record([RUNNING_POD, DAEMON_POD], spare_millicores=spare_millicores)
    assert check_record(record, "daemon_pods_preempt") == (["pod/ns/daemon"], expected_bug_ids)


def test_application_with_a_reservation_counts_against_max_applications():
    run = RunBuilder()
    run.add_node("reserved", slots=1)
    run.add_node("free", slots=1)
    run.configure_queue("root.a", max_applications=1)
    run.submit("first", size=2)
    run.submit("second")
    record = run.build()
    assert "SchedulablePodPending" in find_violations(record)
    record.final.dump.app("first").reservations = ["first"]
    assert "SchedulablePodPending" not in find_violations(record)
