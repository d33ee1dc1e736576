"""The order in which a test's pods are deleted must free no resources while one of them is pending."""

from pytest_yunikorn.record.objects import Metadata, Owner, Pod, PodSpec
from pytest_yunikorn.workloads.context import select_next_deletions


def build_pod(name, *, node="", owner="", namespace="ns"):
    owners = [Owner("Pod", owner, owner)] if owner else []
    return Pod(Metadata(name, namespace, name, owner_references=owners), PodSpec(node_name=node))


def test_pending_pods_are_deleted_before_running_ones():
    running_pod = build_pod("running", node="n1", namespace="other")
    assert select_next_deletions([running_pod, build_pod("pending")]) == {"ns": "spec.nodeName="}
    assert select_next_deletions([running_pod]) == {"other": ""}


def test_owner_of_a_running_pod_is_the_last_pending_pod_to_be_deleted():
    gang = [build_pod("originator"), build_pod("running", node="n1", owner="originator")]
    pending_placeholder = build_pod("pending", owner="originator")
    assert select_next_deletions([*gang, pending_placeholder]) == {"ns": "spec.nodeName=,metadata.name!=originator"}
    assert select_next_deletions([*gang, build_pod("pending", namespace="other")]) == {"other": "spec.nodeName="}
    assert select_next_deletions(gang) == {"ns": "spec.nodeName="}
