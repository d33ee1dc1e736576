"""Probes and actions that several test modules share."""

from contextlib import contextmanager

from pytest_yunikorn import get_object_path


def has_application_ended(pod):
    """Return whether the application of `pod` is Completing, or no longer in the core."""
    application = pod.application()
    return not application or application.state == "Completing"


@contextmanager
def block_dispatcher(cluster, faults, gang, seconds):
    """Keep the shim's dispatcher in the deletion of a placeholder of `gang`, which has no members yet."""
    with faults.delay_delete(seconds) as fault:
        gang.submit_members()
        cluster.wait("the placeholder's deletion to be delayed", lambda: fault.in_flight)
        yield


def wait_for_selected_node(cluster, claim):
    """Wait until the scheduler has requested a volume for `claim`, and return the name of the node that it selected."""

    def get_selected_node():
        annotations = cluster.api.get(get_object_path(claim))["metadata"].get("annotations", {})
        return annotations.get("volume.kubernetes.io/selected-node")

    return cluster.wait("the scheduler to select a node", get_selected_node)


def provision_volume(storage, claim, node):
    """Create the volume for `claim` on `node`, as an external provisioner would."""
    storage.add_volume(node, claimRef={key: claim["metadata"][key] for key in ("namespace", "name", "uid")})
