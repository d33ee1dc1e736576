"""The placeholders that the shim creates, and those that it finds when it rebuilds an application."""

import json
import re

import pytest

from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES
from e2e.well_known_keys import GANG_PARAMETERS, TASK_GROUP_NAME, TASK_GROUPS, YK
from pytest_yunikorn import TaskGroup

pytestmark = pytest.mark.exclusive
PLACEHOLDER = YK + "placeholder"


def test_placeholder_has_a_valid_name_and_no_privileges(cluster, queue):
    cluster.require(yunikorn="1.9.0")  # Earlier releases set only the user and the group.
    cluster.nodes(1, simulated=True)
    gang = queue.submit_gang(app="a" * 40, task_groups=[TaskGroup("g" * 40, members=1)], with_members=False)
    (placeholder,) = gang.wait_placeholders(running=1)
    assert re.fullmatch("tg-a{28}-g{20}-[a-z0-9]{10}", placeholder.name)
    manifest = cluster.api.get(placeholder.path)
    (owner,) = manifest["metadata"]["ownerReferences"]
    assert (owner["name"], owner["controller"], owner["blockOwnerDeletion"]) == ("gang", False, True)
    spec = manifest["spec"]
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert not spec.get("hostNetwork")
    (container,) = spec["containers"]
    assert container["imagePullPolicy"] == "IfNotPresent"
    assert container["securityContext"] == {
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


@pytest.mark.parametrize(
    ("parameters", "expected_phase"),
    [
        ("malformed gangSchedulingStyle=Hard unknown=1 placeholderTimeoutInSeconds=1", "Failed"),
        ("placeholderTimeoutInSeconds=1 gangSchedulingStyle=Strict", "Running"),
    ],
    ids=["malformed", "unknown-style"],
)
def test_invalid_gang_parameter_does_not_void_the_others(cluster, queue, parameters, expected_phase):
    task_groups = [TaskGroup("placed", 1), TaskGroup("blocked", 1, blocked=True)]
    gang = queue.submit_gang(task_groups=task_groups, annotations={GANG_PARAMETERS: parameters}, with_members=False)
    # A placeholder that reached the core after the timeout would stay pending: YUNIKORN-3332.
    for placeholder in gang.wait_placeholders(pending=2):
        placeholder.wait_asking()
    cluster.nodes(1, simulated=True)
    gang.originator.wait_phase(expected_phase)


def test_placeholder_omits_a_resource_without_a_name(cluster, queue):
    cluster.nodes(1, simulated=True)
    annotations = queue.build_gang_annotations([TaskGroup(members=1)])
    (task_group,) = json.loads(annotations[TASK_GROUPS])
    task_group["minResource"][""] = "0"
    gang = queue.submit_gang(annotations={TASK_GROUPS: json.dumps([task_group])}, with_members=False)
    (placeholder,) = gang.wait_placeholders(running=1)
    assert placeholder.state.spec.containers[0].resources.requests == {"cpu": "100m"}


def test_application_that_starts_from_a_placeholder_gets_only_the_missing_ones(cluster, queue):
    """After a restart, the first pod that the shim finds may be a placeholder, whose owner the others inherit."""
    cluster.nodes(1, simulated=True)
    owner = queue.submit("owner", size=0).wait_running()
    annotations = queue.build_gang_annotations([TaskGroup("w", members=3)], style="Soft")
    manifest = queue.manifest(
        "first", app="gang", annotations=annotations | {PLACEHOLDER: "true", TASK_GROUP_NAME: "w"}
    )
    manifest["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": owner.uid}]
    first = queue.create(manifest)
    queue.submit("driver", app="gang").wait_bound()
    allocations = first.application().allocations
    assert sorted(allocation.placeholder for allocation in allocations) == [False, True, True, True]
    assert not any(allocation.originator for allocation in allocations)
    for pod in cluster.pods():
        if pod.state.placeholder:
            assert [each["uid"] for each in cluster.api.get(pod.path)["metadata"]["ownerReferences"]] == [owner.uid]


def test_placeholder_of_an_undeclared_task_group_does_not_start_the_gang(cluster, queue):
    (node,) = cluster.nodes(1, slots=2, simulated=True)
    gang = queue.submit_gang(task_groups=[TaskGroup(members=2, size=2)], with_members=False, size=0)
    gang.wait_placeholders(running=1, pending=1)
    annotations = {PLACEHOLDER: "true", TASK_GROUP_NAME: "undeclared"}
    queue.submit("extra", app="gang", size=0, annotations=annotations).wait_running()
    cluster.hold("the originator to wait", lambda: not gang.originator.node, 0.2)
    node.resize(4)
    gang.wait_running()


@pytest.mark.known_bug("restart-changes-gang-user", violates="RESTART", on="app/gang-*")
@RESTART_RESETS_SUBMISSION_TIMES
def test_gang_keeps_its_user_across_a_restart(cluster, queue, faults):
    cluster.nodes(1, simulated=True)
    cluster.next_second()  # The placeholders then tie with the originator, and recovery takes them in random order.
    gang = queue.submit_gang(members=6, user="ann", with_members=False).wait_running()
    faults.restart_scheduler()
    gang.originator.wait("to be recovered", gang.originator.allocation)
    cluster.settle()
    assert gang.application().user == "ann"
