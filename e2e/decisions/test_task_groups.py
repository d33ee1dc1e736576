"""What the annotations of a gang mean: its placeholders, its total size and its start."""

import json

import pytest

from e2e.decisions.admission_helpers import REJECTED, wait_for_placement
from e2e.key_marks import on_object
from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD
from e2e.well_known_keys import APP_ID, HOSTNAME, QUEUE, TASK_GROUP_NAME, TASK_GROUPS
from pytest_yunikorn import TaskGroup

GPU = "example.com/gpu"
COPIED_FIELDS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")


def build_annotations(queue, **fields):
    """Return the annotations of a gang with one task group, in which `fields` replace those of a valid one."""
    annotations = queue.build_gang_annotations([TaskGroup(members=1)])
    (task_group,) = json.loads(annotations[TASK_GROUPS])
    return annotations | {TASK_GROUPS: json.dumps([task_group | fields])}


@on_object(f"annotation {TASK_GROUPS}", *[f"task-groups: {field}" for field in COPIED_FIELDS])
@on_object("task-groups: name", "task-groups: minResource")
def test_placeholder_has_the_fields_of_its_task_group_and_originator(cluster, queue):
    node_term = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    spread = {"maxSkew": 2, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    annotations = build_annotations(
        queue,
        name="workers",
        minResource={"cpu": "200m", "memory": "50M"},
        labels={"team": "a", APP_ID: "overridden"},
        annotations={"note": "b", TASK_GROUP_NAME: "overridden"},
        affinity={
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": node_term}]
            }
        },
        topologySpreadConstraints=[spread],
    )
    (task_group,) = json.loads(annotations[TASK_GROUPS])
    secrets = [{"name": "first"}, {"name": "second"}]
    priority_class = cluster.priority_class(5)
    cluster.nodes(1, simulated=True)
    originator = queue.submit(
        annotations=annotations, priority_class=priority_class, spec={"imagePullSecrets": secrets}
    )
    originator.wait_bound()
    (placeholder,) = [cluster.api.get(pod.path) for pod in cluster.pods() if pod.state.placeholder]
    metadata = placeholder["metadata"]
    spec = placeholder["spec"]
    assert metadata["labels"].items() >= {"team": "a", APP_ID: originator.state.app_id, QUEUE: queue.path}.items()
    # After a restart, the shim may rebuild the application from a placeholder alone.
    assert metadata["annotations"].items() >= (annotations | {"note": "b", TASK_GROUP_NAME: "workers"}).items()
    assert [(owner["kind"], owner["uid"]) for owner in metadata["ownerReferences"]] == [("Pod", originator.uid)]
    # The API server appends its default tolerations.
    spec["tolerations"] = spec["tolerations"][: len(task_group["tolerations"])]
    assert {field: spec[field] for field in COPIED_FIELDS} == {field: task_group[field] for field in COPIED_FIELDS}
    assert (spec["priorityClassName"], spec["imagePullSecrets"]) == (priority_class, secrets)
    assert (spec["restartPolicy"], spec["terminationGracePeriodSeconds"]) == ("Never", 0)
    (container,) = spec["containers"]
    assert container["resources"] == dict.fromkeys(("requests", "limits"), task_group["minResource"])


@on_object(f"annotation {TASK_GROUPS}")
def test_pod_with_an_invalid_task_group_is_an_ordinary_pod(cluster, queue):
    cluster.nodes(1, simulated=True)
    invalid_fields = [{"name": ""}, {"minMember": 0}, {"minMember": -1}, {"minResource": None}, {"minMember": "1"}]
    pods = [queue.submit(annotations=build_annotations(queue, **fields)) for fields in invalid_fields]
    assert [pod.wait_bound().application().placeholder_data for pod in pods] == [[]] * len(pods)
    assert len(cluster.pods()) == len(pods)


@pytest.mark.embedded_core
@on_object("task-groups: minMember", "task-groups: minResource")
@APPLICATION_STARTS_WITHOUT_POD
def test_gang_is_rejected_if_its_total_exceeds_any_maximum_of_its_queue(cluster):
    size = {"cpu": "100m", "memory": "100M", GPU: 1}
    total = {"cpu": "300m", "memory": "300M", GPU: 3, "pods": 3}
    cluster.nodes(1, {GPU: 8}, simulated=True)
    smaller_maxima = [{"cpu": "299m"}, {"memory": "299M"}, {GPU: 2}, {"pods": 2}]
    *small_queues, exact_queue = cluster.queues(
        {f"q{index}": {"max": maximum} for index, maximum in enumerate([*smaller_maxima, total])}
    )
    options = {"task_groups": [TaskGroup("a", 2, size), TaskGroup("b", 1, size)], "with_members": False, "size": 0}
    gangs = [queue.submit_gang(f"small{index}", **options) for index, queue in enumerate(small_queues)]
    exact_queue.submit_gang("exact", **options).wait_placeholders(running=3)
    assert [gang.placeholders() for gang in gangs] == [[]] * len(gangs)
    assert [wait_for_placement(gang.originator) for gang in gangs] == [REJECTED] * len(gangs)


@pytest.mark.embedded_core
@on_object("task-groups: minMember", f"annotation {TASK_GROUP_NAME}")
def test_gang_starts_with_the_last_placeholder_of_its_last_task_group(cluster, queue):
    first_node, second_node = cluster.nodes(2, slots=2, simulated=True)
    task_groups = [TaskGroup("a", 2, node=first_node), TaskGroup("b", 3, node=second_node)]
    gang = queue.submit_gang(task_groups=task_groups, size=0)
    gang.wait_placeholders(running=4, pending=1)
    pods = [gang.originator, *gang.members]
    cluster.hold("the gang to wait", lambda: not any(pod.node for pod in pods), 0.2)
    assert [ask.placeholder for ask in gang.application().requests] == [True]
    second_node.resize(3)
    gang.wait_running()
    assert gang.placeholder_counts() == {"a": (2, 2, 0), "b": (3, 3, 0)}
