"""Reading and rewriting the files of `cluster.apply`."""

import re

import pytest

from pytest_yunikorn import InputError
from pytest_yunikorn.record.objects import TASK_GROUPS
from pytest_yunikorn.workloads.isolation import PerTestIsolation
from pytest_yunikorn.workloads.manifest_files import load_manifests
from pytest_yunikorn.workloads.manifest_rewriter import isolate_manifest

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
ISOLATION = PerTestIsolation("t1")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("# Empty.\n---\n", "a.yaml: it contains no Kubernetes object"),
        (CONFIG_MAP + CONFIG_MAP, "a.yaml:4: invalid YAML: duplicate key 'apiVersion'"),
        (CONFIG_MAP + "data: a: b\n", "a.yaml:4: invalid YAML: mapping values are not allowed"),
        (CONFIG_MAP + "---\n- a\n", "a.yaml:5: expected a Kubernetes object, not a list"),
        ("partitions: []\n", "a.yaml:1: the object has no apiVersion"),
        ("apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod}\n", "a.yaml:4: the Pod has no metadata"),
        ("\0", "a.yaml: it is not a text file"),
        (None, "a.yaml: No such file"),
    ],
)
def test_error_names_file_line_and_cause(tmp_path, text, expected_message):
    if text is not None:
        (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(expected_message)):
        load_manifests(tmp_path / "a.yaml")


def test_directory_is_read_in_order_and_scalars_stay_strings(tmp_path):
    (tmp_path / "a.yaml").write_text(CONFIG_MAP + "data: {sign: =, day: 2024-01-01, time: 12:30, on: x}\n")
    (tmp_path / "b.json").write_text('{\n\t"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}\n}')
    (tmp_path / "README.md").write_text("Not a manifest.")
    first, second = load_manifests(tmp_path)
    assert first.content["data"] == {"sign": "=", "day": "2024-01-01", "time": "12:30", "on": "x"}
    assert second.content["kind"] == "Secret"


def test_templates_of_a_custom_resource_are_isolated_once_each():
    template = {"metadata": {"labels": {"applicationId": "a"}}, "spec": {"containers": [], "nodeSelector": {"x": "y"}}}
    manifest = {"spec": {"roles": [{"template": template}, {"template": template}]}, "data": {"applicationId": "a"}}
    result = isolate_manifest(manifest, ISOLATION)
    for role in result["spec"]["roles"]:
        assert role["template"]["metadata"]["labels"] == {"applicationId": "a-t1"}
        assert role["template"]["spec"]["nodeSelector"] == {"x": "y", "pytest-yunikorn/test": "t1"}
        assert role["template"]["spec"]["tolerations"] == ISOLATION.get_tolerations()
    assert result["data"] == {"applicationId": "a"}


def test_invalid_task_groups_are_rejected():
    with pytest.raises(InputError, match="task-groups is invalid"):
        isolate_manifest({"metadata": {"annotations": {TASK_GROUPS: "[{"}}}, ISOLATION)


def test_long_application_ids_stay_distinct_label_values():
    app_ids = {ISOLATION.qualify_application_id("a" * 62 + last) for last in "xy"}
    assert [len(app_id) for app_id in app_ids] == [63, 63]
