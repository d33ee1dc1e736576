import json

import pytest

from pytest_yunikorn.record.objects import TASK_GROUPS, Metadata, Pod
from pytest_yunikorn.record.task_groups import TaskGroup

VALID_GROUP = {"name": "w", "minMember": 2, "minResource": {"cpu": "1"}}


def build_pod(*groups):
    return Pod(Metadata(annotations={TASK_GROUPS: json.dumps(groups)}))


@pytest.mark.parametrize(
    "group",
    [
        VALID_GROUP,
        {"Name": "w", "MinMember": 2, "MinResource": {"cpu": "1"}, "NodeSelector": None, "Affinity": None},
        {"NAME": "w", "minmember": 2, "minResource": {"cpu": "1"}, "unknown": 1},
    ],
)
def test_keys_match_in_any_letter_case(group):
    assert build_pod(group).gang().groups == [TaskGroup("w", 2, {"cpu": "1"})]
    assert build_pod(group).find_task_groups_error() == ""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"minResource": {"memory": "1GB"}}, "'1GB' is not a quantity of memory"),
        ({"minResource": {"memory": "1 Gi"}}, "'1 Gi' is not a quantity of memory"),
        ({"minResource": None}, "minresource"),
        ({"minMember": "2"}, "minmember"),
        ({"minMember": 0}, "minmember"),
        ({"name": ""}, "name"),
        ({"nodeSelector": {"gpu": True}}, "nodeselector"),
    ],
)
def test_one_invalid_group_invalidates_the_gang(change, cause):
    pod = build_pod(VALID_GROUP, VALID_GROUP | change)
    assert pod.gang() is None
    assert cause in pod.find_task_groups_error()
