"""Reproducers of bugs from public tickets and reports. Most have a control, which passes on every release."""

import pytest
import yaml

from e2e.helpers import block_dispatcher, has_application_ended, provision_volume, wait_for_selected_node
from e2e.key_marks import at_startup
from e2e.known_bug_marks import build_bug_and_control
from pytest_yunikorn import TaskGroup

pytestmark = pytest.mark.exclusive
# No other node has this resource, so a test can exhaust it on a cluster of any size.
EXTENDED_RESOURCE = "example.com/widget"
RESOURCE_API_VERSION = "resource.k8s.io/v1"


@pytest.mark.parametrize(
    "submit_before_queue_fills",
    build_bug_and_control("YUNIKORN-3448", True, False, violates="PROGRESS", on="pod/large"),
)
def test_pod_blocked_by_its_queue_is_not_marked_unschedulable(cluster, submit_before_queue_fills):
    """Autoscalers add a node for an Unschedulable pod, which cannot help once the queue's maximum blocks it."""
    cluster.nodes(1, slots=3)
    queue = cluster.queue(max=5)
    if submit_before_queue_fills:
        large_pod = queue.submit("large", size=4).wait_unschedulable()
        queue.submit("small", size=2).wait_running()
    else:
        queue.submit("small", size=2).wait_running()
        large_pod = queue.submit("large", size=4).wait_pending("Not enough queue quota")

    def is_not_marked():
        return large_pod.state.status.condition("PodScheduled").reason != "Unschedulable"

    large_pod.wait("not to be marked Unschedulable", is_not_marked)
    # The core looks for pods to mark once a second.
    cluster.hold("the pod to stay unmarked", is_not_marked, 1.5)


@pytest.mark.embedded_core
@pytest.mark.parametrize(
    "node_count", build_bug_and_control("full-cluster-starves-daemon", 1, 2, violates="PROGRESS", on="pod/daemon")
)
def test_daemon_pod_preempts_on_its_full_node(cluster, queue, node_count):
    node = cluster.nodes(node_count, {"cpu": "1", EXTENDED_RESOURCE: "3"}, simulated=True)[0]
    one_unit = {EXTENDED_RESOURCE: "1"}
    running_pods = queue.submit_app("running", 3, node=node, size=one_unit).wait_running()
    queue.submit("daemon", required_node=node, size=one_unit).wait_running()
    assert len(running_pods.in_phase("Running")) == 2


def create_single_device(cluster, node):
    """Publish one device on `node`, and return the name of a device class that selects it."""
    driver = f"{cluster.id}.example.com"
    selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
    device_class = {"metadata": {"name": driver}, "spec": {"selectors": [selector]}}
    cluster.create({"apiVersion": RESOURCE_API_VERSION, "kind": "DeviceClass", **device_class})
    pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
    slice_spec = {"driver": driver, "nodeName": node.name, "pool": pool, "devices": [{"name": "gpu"}]}
    resource_slice = {"metadata": {"name": driver}, "spec": slice_spec}
    cluster.create({"apiVersion": RESOURCE_API_VERSION, "kind": "ResourceSlice", **resource_slice})
    return driver


def create_resource_claim(cluster, name, device_class_name):
    """Create a ResourceClaim for one device, and return the pod spec fields that refer to it."""
    request = {"name": "gpu", "exactly": {"deviceClassName": device_class_name}}
    claim = {"metadata": {"name": name, "namespace": cluster.namespace}, "spec": {"devices": {"requests": [request]}}}
    cluster.create({"apiVersion": RESOURCE_API_VERSION, "kind": "ResourceClaim", **claim})
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}


@pytest.mark.parametrize(
    "uses_claim", build_bug_and_control("YUNIKORN-3392", True, False, violates="ALIVE", on="scheduler")
)
def test_pod_with_a_resource_claim_is_bound(cluster, queue, uses_claim):
    cluster.require(kubernetes="1.34")
    (node,) = cluster.nodes(1, simulated=True)
    pod_spec = create_resource_claim(cluster, "gpu", create_single_device(cluster, node))
    pod = queue.submit("training", spec=pod_spec if uses_claim else {})
    assert pod.wait_bound().node == node.name


@pytest.mark.parametrize(
    "member_memory", build_bug_and_control("YUNIKORN-3329", "3Ei", "2Ei", violates="O6c", on=["app/gang-*", "queue/*"])
)
def test_gang_larger_than_its_queue_gets_no_placeholders(cluster, member_memory):
    """An int64 holds less than 8Ei, so the total of three members overflows at 3Ei and not at 2Ei."""
    cluster.nodes(1)
    queue = cluster.queue(max={"memory": "10Gi"})
    gang = queue.submit_gang(task_groups=[TaskGroup(members=3, size={"memory": member_memory})], with_members=False)
    # The core may reject the application, or the shim may ignore the annotation and run the pod.
    gang.originator.wait("to fail or run", lambda: gang.originator.phase in ("Failed", "Running"))
    assert not gang.placeholders()


@pytest.mark.parametrize(
    "second_name",
    build_bug_and_control("YUNIKORN-2933", "workers", "servers", violates="G3", on=["app/gang-*", "pod/tg-*"]),
)
def test_task_group_gets_the_placeholders_of_one_entry(cluster, queue, second_name):
    cluster.nodes(1)
    task_groups = [TaskGroup("workers", 2), TaskGroup(second_name, 3)]
    gang = queue.submit_gang(task_groups=task_groups, timeout=600, with_members=False).wait_running()
    cluster.settle()
    assert len(gang.placeholders("workers")) <= 3


@pytest.mark.parametrize(
    "claim_exists",
    build_bug_and_control("missing-claim-leaks-application", False, True, violates="CLEAN", on="app/db-*"),
)
def test_application_ends_when_its_pod_with_a_volume_claim_is_deleted(cluster, queue, claim_exists):
    cluster.nodes(1)
    storage = cluster.storage()
    if claim_exists:
        storage.add_claim()
    pod = queue.submit("db", spec=storage.pod_spec())
    cluster.wait("the core to have its application", pod.application)
    # The shim sends applications in cycles, so once a later pod runs it has had time to send this pod's ask.
    queue.submit("later").wait_running()
    if claim_exists:
        pod.wait_asking()
    pod.delete()
    cluster.wait("its application to end", lambda: has_application_ended(pod))


@pytest.mark.known_bug("YUNIKORN-3410", violates="ALIVE", on="scheduler")
def test_scheduler_survives_the_removal_of_a_partition(cluster, queue):
    cluster.nodes(1)
    original_data = cluster.config.data()
    queues_config = yaml.safe_load(original_data["queues.yaml"])
    queues_config["partitions"].append({"name": "unused", "queues": [{"name": "root"}]})
    cluster.config.write(original_data | {"queues.yaml": yaml.safe_dump(queues_config)})
    cluster.wait_equal("the partition count", lambda: len(cluster.rest.get("partitions")), 2)
    cluster.config.write(original_data)
    cluster.wait_equal("the partition count", lambda: len(cluster.rest.get("partitions")), 1)
    queue.submit().wait_running()


@pytest.mark.parametrize(
    "bind_timeout", build_bug_and_control("YUNIKORN-3128", "1s", "10m", violates=["O1", "PROGRESS"], on="pod/db")
)
@at_startup("service.volumeBindTimeout")
def test_pod_runs_after_slow_volume_provisioning(cluster, queue, faults, bind_timeout):
    cluster.configure({"service.volumeBindTimeout": bind_timeout})
    faults.restart_scheduler()  # The shim reads this setting only at startup.
    (node,) = cluster.nodes(1, simulated=True)
    storage = cluster.storage(provisioner="example.com/test")
    claim = storage.add_claim()
    pod = queue.submit("db", spec=storage.pod_spec())
    wait_for_selected_node(cluster, claim)
    cluster.hold("the pod to wait for its volume", lambda: not pod.node, 2)
    provision_volume(storage, claim, node)
    pod.wait_running()


@pytest.mark.known_bug("deleted-orphan-is-adopted", violates="CACHE", on="faulted")
def test_pod_that_is_deleted_while_its_node_registers_leaves_the_cache(cluster, queue, faults):
    """The delayed deletion blocks the shim's dispatcher, on which the node's registration waits."""
    (node,) = cluster.nodes(1, slots=1, simulated=True)
    orphan = queue.submit("orphan").wait_running()
    cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(members=1, with_members=False).wait_running()
    with block_dispatcher(cluster, faults, gang, seconds=2):
        with faults.node_flap(node):
            cluster.wait("the core to remove the node", lambda: node.name not in cluster.dump().core_nodes())
        cluster.wait("the core to add the node", lambda: node.name in cluster.dump().core_nodes())
        orphan.delete(grace=0)
    gang.wait_running()
