"""How the shim checks, reserves and binds the volumes of a pod."""

import pytest

from e2e.decisions.event_helpers import wait_for_kubernetes_event
from e2e.decisions.log_helpers import LogReader
from e2e.helpers import block_dispatcher
from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES
from pytest_yunikorn import get_object_path

ON_NODES_WITH_DISK = {
    "required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]}
}
# Seconds for which the shim repeats a failed check of a bound pod's volumes, from 1.8.0 on.
VOLUME_CHECK_PERIOD = 30
SINGLE_POD_ACCESS = {"accessModes": ["ReadWriteOncePod"]}


def build_claim_volume(name, claim_name):
    return {"name": name, "persistentVolumeClaim": {"claimName": claim_name}}


def is_assumed(cluster, pod):
    assignments = cluster.dump().rm_diagnostics.cache.scheduling_state.values()
    return any(assignment.uid == pod.uid and assignment.assumed for assignment in assignments)


def has_task_ended(log, pod):
    transitions = [entry.fields for entry in log.read_entries() if entry.fields.get("task") == pod.uid]
    return any(fields.get("destination") in ("Failed", "Completed") for fields in transitions)


def wait_for_claim_to_be_bound(cluster, claim):
    cluster.wait_equal("the claim's phase", lambda: cluster.api.get(get_object_path(claim))["status"]["phase"], "Bound")


def test_missing_claim_is_reported_whatever_volumes_precede_it(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    present = cluster.storage()
    missing = cluster.storage()
    present.add_volume(node)
    present.add_claim()
    volumes = [
        {"name": "scratch", "emptyDir": {}},
        build_claim_volume("present", present.name),
        build_claim_volume("missing", missing.name),
    ]
    # The shim's informer for claims may lag, and the first failure is the one that the event keeps.
    queue.submit("first", app="job", spec=present.pod_spec()).wait_running()
    pod = queue.submit("waiting", app="job", spec={"volumes": volumes})
    event = wait_for_kubernetes_event(cluster, pod.name, "FailedScheduling")
    assert event["type"] == "Warning"
    assert missing.name in event["note"]
    assert not pod.ask()


def test_single_pod_claim_is_free_once_its_pod_has_ended(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    storage = cluster.storage()
    storage.add_volume(node, **SINGLE_POD_ACCESS)
    storage.add_claim(**SINGLE_POD_ACCESS)
    first = queue.submit(spec=storage.pod_spec()).wait_running()
    # An update of the node recounts its claims.
    node.label({"updated": "true"})
    second = queue.submit(spec=storage.pod_spec()).wait_pending("ReadWriteOncePod")
    first.patch({"status": {"phase": "Succeeded"}}, "status")
    second.wait_bound()


def test_single_pod_claim_is_free_once_the_node_of_its_pod_is_deleted(cluster, queue):
    deleted_node, node = cluster.nodes(2, simulated=True, labels={"disk": "attached"})
    storage = cluster.storage()
    storage.add_volume(node, nodeAffinity=ON_NODES_WITH_DISK, **SINGLE_POD_ACCESS)
    wait_for_claim_to_be_bound(cluster, storage.add_claim(volumeName=storage.name, **SINGLE_POD_ACCESS))
    queue.submit(node=deleted_node, spec=storage.pod_spec()).wait_running()
    second = queue.submit(node=node, spec=storage.pod_spec()).wait_pending("ReadWriteOncePod")
    deleted_node.delete()
    second.wait_bound()


@pytest.mark.exclusive
def test_bound_pod_stays_allocated_while_its_volume_is_unusable(cluster, queue):
    """The shim checks the volumes of a bound pod too. It repeats a failed check each second, and binds no other pod."""
    cluster.require(yunikorn="1.8.0")  # Earlier releases fail the task at once.
    (node,) = cluster.nodes(1, simulated=True)
    storage = cluster.storage()
    storage.add_volume(node, nodeAffinity=ON_NODES_WITH_DISK)
    wait_for_claim_to_be_bound(cluster, storage.add_claim(volumeName=storage.name))
    pod = queue.submit(spec=storage.pod_spec() | {"nodeName": node.name})
    pod.wait("to be allocated", pod.allocation)
    cluster.hold("the allocation to stay", pod.allocation, 0.2)
    node.label({"disk": "attached"})
    cluster.hold("the allocation to stay past the next check", pod.allocation, 1)
    queue.submit().wait_bound()


FAILED_VOLUME_BINDING = pytest.mark.known_bug("YUNIKORN-3128", violates="O1", on="pod/db")


@pytest.mark.parametrize(
    "removed_object",
    [
        None,
        pytest.param("label", marks=FAILED_VOLUME_BINDING),
        pytest.param("claim", marks=FAILED_VOLUME_BINDING),
        pytest.param("node", marks=pytest.mark.known_bug("YUNIKORN-3374", violates="O1", on="pod/db")),
    ],
)
def test_pod_runs_although_its_volume_was_unusable_between_allocation_and_bind(cluster, queue, faults, removed_object):
    """The shim checks a pod's volumes when it assumes the pod, and again when its dispatcher starts the bind."""
    cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(members=1, with_members=False).wait_running()
    (node,) = cluster.nodes(1, simulated=True, labels={"disk": "attached"})
    node.taint()
    storage = cluster.storage()
    storage.add_volume(node, nodeAffinity=ON_NODES_WITH_DISK)
    claim = storage.add_claim()
    # Without `node`, the pod may reserve the gang's node, which triggers YUNIKORN-2978 on 1.6.0.
    pod = queue.submit("db", node=node, spec=storage.pod_spec()).wait_asking()
    remove_object, restore_object = {
        None: (lambda: None, lambda: None),
        "label": (lambda: node.label({"disk": None}), lambda: node.label({"disk": "attached"})),
        "claim": (lambda: cluster.api.delete(get_object_path(claim)), storage.add_claim),
        "node": (node.delete, node.restore),
    }[removed_object]
    log = LogReader(cluster)
    with block_dispatcher(cluster, faults, gang, seconds=4):
        node.untaint()
        pod.wait("to be assumed", lambda: is_assumed(cluster, pod))
        remove_object()
    pod.wait("to be bound or to fail", lambda: pod.node or has_task_ended(log, pod))
    restore_object()
    pod.wait_running()


@pytest.mark.exclusive
def test_bound_pod_stays_allocated_until_the_claim_of_its_ephemeral_volume_exists(cluster, queue):
    cluster.require(yunikorn="1.8.0")  # Earlier releases fail the task at once.
    if cluster.subject.cluster != "local":
        pytest.skip("the ephemeral volume controller would create the claim at once")
    (node,) = cluster.nodes(1, simulated=True)
    claim_spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    storage = cluster.storage()
    storage.add_volume(node)
    claim_spec["storageClassName"] = storage.name
    volume = {"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec}}}
    log = LogReader(cluster)
    pod = queue.submit(spec={"nodeName": node.name, "volumes": [volume]})
    pod.wait("to fail its check", lambda: any("AssumePod failed" in entry.message for entry in log.read_entries()))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    metadata = {"name": f"{pod.name}-data", "namespace": pod.namespace, "ownerReferences": [owner]}
    cluster.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim_spec})
    queue.submit().wait_bound()
    assert pod.allocation()


def run_pod_with_volume(cluster, queue):
    """Return a node with the label `disk`, and a claim and a running pod whose volume needs that label."""
    (node,) = cluster.nodes(1, simulated=True, labels={"disk": "attached"})
    storage = cluster.storage()
    storage.add_volume(node, nodeAffinity=ON_NODES_WITH_DISK)
    claim = storage.add_claim(volumeName=storage.name)
    wait_for_claim_to_be_bound(cluster, claim)
    return node, claim, queue.submit("db", spec=storage.pod_spec()).wait_running()


DELETED_CLAIM_MARK = pytest.mark.known_bug("deleted-claim-blocks-recovery", violates="O6a", on=["pod/db", "app/db-*"])


@pytest.mark.parametrize(
    "delete_claim",
    [
        pytest.param(True, marks=DELETED_CLAIM_MARK, id="bug"),
        pytest.param(False, marks=RESTART_RESETS_SUBMISSION_TIMES, id="control"),
    ],
)
def test_running_pod_is_recovered_while_its_claim_is_terminating(cluster, queue, faults, delete_claim):
    _, claim, pod = run_pod_with_volume(cluster, queue)
    if delete_claim:
        cluster.api.delete(get_object_path(claim))  # A finalizer keeps the claim until its pod has ended.
    faults.restart_scheduler()
    pod.wait("to be recovered", pod.allocation)


@pytest.mark.known_bug("unusable-volume-ends-allocation", violates="O6a", on="pod/db")
@RESTART_RESETS_SUBMISSION_TIMES
def test_running_pod_stays_allocated_although_its_node_lost_the_label_of_its_volume(cluster, queue, faults):
    node, _, pod = run_pod_with_volume(cluster, queue)
    node.label({"disk": None})
    faults.restart_scheduler()
    cluster.hold("the pod to outlive the shim's checks", lambda: pod.phase == "Running", VOLUME_CHECK_PERIOD + 5)
    pod.wait("to be allocated", pod.allocation)


@pytest.mark.known_bug("unusable-volume-blocks-shim", violates="PROGRESS", on="pod/later")
def test_pods_are_scheduled_while_the_volume_of_a_running_pod_is_unusable(cluster, queue, faults):
    cluster.require(yunikorn="1.8.0")  # Earlier releases have unusable-volume-ends-allocation at once.
    node, _, pod = run_pod_with_volume(cluster, queue)
    node.label({"disk": None})
    faults.restart_scheduler()
    pod.wait("to be recovered", pod.allocation)
    queue.submit("later").wait_bound()
