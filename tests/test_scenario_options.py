"""The manifests and the queue configuration that the fields of steps produce."""

import json

import pytest
import yaml

from pytest_yunikorn.errors import Unsupported
from pytest_yunikorn.export.python_test import format_python_test
from pytest_yunikorn.export.translator import translate_scenario
from pytest_yunikorn.record.objects import APP_ID, QUEUE, USER_INFO
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.ignored_fields import find_ignored_fields
from pytest_yunikorn.scenario.loader import Scenario


def load_last_file(directory, *scenario):
    files = translate_scenario(list(scenario)).files
    return yaml.safe_load(files[max(path for path in files if path.startswith(directory))])


def load_partition(*scenario):
    return load_last_file("queues/", *scenario)["partitions"][0]


@pytest.mark.parametrize(
    ("named_by", "label_keys", "annotation_keys"),
    [
        ("default", {APP_ID}, {QUEUE}),
        ("labels", {APP_ID, QUEUE}, set()),
        ("annotations", set(), {APP_ID, QUEUE}),
        ("legacy", {"applicationId", "queue"}, set()),
        ("spark", {"spark-app-selector", QUEUE}, set()),
        ("nothing", {QUEUE}, set()),
    ],
)
def test_named_by_selects_the_keys_of_the_application_and_the_queue(named_by, label_keys, annotation_keys):
    pod = load_last_file("manifests/", steps.Queue(name="a"), steps.Pod(name="p", queue="a", named_by=named_by))
    known_keys = {APP_ID, QUEUE, "applicationId", "queue", "spark-app-selector"}
    assert pod["metadata"]["labels"].keys() & known_keys == label_keys
    assert pod["metadata"].get("annotations", {}).keys() & known_keys == annotation_keys


def test_gang_has_its_user_and_groups():
    pod = load_last_file("manifests/", steps.Gang(name="g", user="ann", groups=("dev",)))
    assert json.loads(pod["metadata"]["annotations"][USER_INFO]) == {"user": "ann", "groups": ["users", "dev"]}


def test_queue_has_its_acls_group_limits_and_template():
    step = steps.Queue(
        name="a", submit_group="dev", admin="bob", group="ops", group_max=2, other_groups_max=1, child_max=3
    )
    step.child_applications = 2
    (queue,) = load_partition(step)["queues"][0]["queues"][0]["queues"]
    assert (queue["submitacl"], queue["adminacl"]) == (" dev", "bob")
    assert [limit["groups"] for limit in queue["limits"]] == [["ops"], ["*"]]
    assert queue["childtemplate"] == {"resources": {"max": {"vcore": "300m"}}, "maxapplications": 2}


def test_later_partition_step_resets_what_an_earlier_one_set():
    first = steps.Partition(rule="tag", group="ops", filter="deny", create=False, preemption=False, user_max=2)
    partition = load_partition(first)
    rule = partition["placementrules"][0]
    assert (rule["name"], rule["create"], rule["filter"]) == ("tag", False, {"type": "deny", "groups": ["ops"]})
    assert (partition["preemption"], len(partition["limits"])) == ({"enabled": False}, 1)
    partition = load_partition(steps.Queue(name="a", quota_delay=1), first, steps.Partition())
    assert partition["preemption"] == {"enabled": True, "quotapreemptionenabled": True}
    assert "limits" not in partition


@pytest.mark.parametrize(
    ("step", "field_name", "python_text"),
    [
        (steps.Pod(name="p", namespace={"applications": 2}), "namespace", 'namespace.maxApps": "2"'),
        (steps.Partition(settings={"log.level": "DEBUG"}), "settings", 'settings={"log.level": "DEBUG"}'),
    ],
)
def test_field_that_kubectl_cannot_set_is_refused_by_name_and_exported_to_python(step, field_name, python_text):
    with pytest.raises(Unsupported, match=f"`{field_name}`"):
        translate_scenario([step])
    assert python_text in format_python_test(Scenario(format=1, steps=[step]))


@pytest.mark.parametrize(
    ("step", "field_name"),
    [
        (steps.Gang(name="g", groups=("dev",)), "groups"),
        (steps.Pod(name="p", queue="a", namespace={"max": 1}), "namespace"),
        (steps.Pod(name="p", topology="zone"), "topology"),
        (steps.Pod(name="p", app="a", named_by="nothing"), "app"),
        (steps.Queue(name="a", other_groups_max=1), "other_groups_max"),
        (steps.Queue(name="a", child_guaranteed=1), "child_guaranteed"),
        (steps.Partition(create=False), "create"),
        (steps.Partition(rule="user", filter="deny"), "filter"),
    ],
)
def test_field_without_its_prerequisite_is_ignored(step, field_name):
    assert [field.name for field in find_ignored_fields(step)] == [field_name]
