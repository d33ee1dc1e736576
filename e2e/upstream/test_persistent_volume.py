"""Upstream's suite persistent_volume."""

from pathlib import Path

import yaml

from e2e.helpers import provision_volume, wait_for_selected_node
from e2e.upstream.marks import Suite
from pytest_yunikorn import get_object_path

spec = Suite("persistent_volume")
NFS_MANIFEST = Path(__file__).parents[2] / "fixtures" / "nfs-provisioner.yaml"


def wait_for_phase(cluster, manifest, phase):
    cluster.wait_equal(
        f"the {manifest['kind']}'s phase", lambda: cluster.api.get(get_object_path(manifest))["status"]["phase"], phase
    )


def submit_with_claim(queue, storage):
    return queue.submit(spec=storage.pod_spec(), container={"volumeMounts": [{"name": "data", "mountPath": "/data"}]})


@spec("Verify_static_binding_of_local_pv")
def test_pod_is_bound_to_the_node_of_its_local_volume(cluster, queue):
    _, loaded_node = cluster.nodes(2)
    queue.submit(size=4, node=loaded_node).wait_bound()  # Node sorting now prefers the other node.
    storage = cluster.storage()
    wait_for_phase(cluster, storage.add_volume(loaded_node), "Available")
    wait_for_phase(cluster, storage.add_claim(volumeName=storage.name), "Bound")
    assert submit_with_claim(queue, storage).wait_running().node == loaded_node.name


@spec("Verify_dynamic_bindng_with_nfs_server")
def test_scheduler_waits_for_a_provisioned_volume(cluster, queue):
    """The scheduler's side of dynamic binding, with the test as the provisioner."""
    cluster.nodes(2)
    storage = cluster.storage(provisioner="example.com/test")
    claim = storage.add_claim()
    pod = submit_with_claim(queue, storage)
    selected_node = wait_for_selected_node(cluster, claim)
    cluster.settle()
    assert not pod.node
    provision_volume(storage, claim, selected_node)
    assert pod.wait_running().node == selected_node


@spec("Verify_dynamic_bindng_with_nfs_server")
def test_pod_runs_on_a_volume_from_an_nfs_provisioner(cluster, queue):
    images = {
        "provisioner": cluster.image("openebs/provisioner-nfs:0.10.0"),
        "server": cluster.image("openebs/nfs-server-alpine:0.10.0"),
    }
    cluster.nodes(1)
    for manifest in yaml.safe_load_all(NFS_MANIFEST.read_text().format(id=cluster.id, **images)):
        cluster.create(manifest)
    storage = cluster.storage()
    claim = storage.add_claim(accessModes=["ReadWriteMany"], storageClassName=cluster.id)
    queue.submit(spec=storage.pod_spec()).wait_running(timeout=180)
    wait_for_phase(cluster, claim, "Bound")
