"""Upstream's suite configmap."""

import base64
import gzip
import time

import pytest
import yaml

from e2e.upstream.marks import Suite
from pytest_yunikorn import ApiError

spec = Suite("configmap")
pytestmark = pytest.mark.exclusive


def build_queues_yaml(child_name="parent", rule_filter=None):
    root = {"name": "root", "submitacl": "*", "queues": [{"name": child_name}]}
    rule = {"name": "fixed", "value": "root.fixed", "create": True, "filter": {"type": "allow", **(rule_filter or {})}}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root], "placementrules": [rule]}]})


def load_queues_yaml(cluster, text, *, compressed=False):
    """Write `text` as queues.yaml, and return the first state dump in which it is loaded."""
    other_settings = {key: value for key, value in cluster.config.data().items() if key != "queues.yaml"}
    if compressed:
        encoded = base64.b64encode(gzip.compress(text.encode())).decode()
        cluster.config.write(other_settings, {"queues.yaml.gz": encoded})
    else:
        cluster.config.write(other_settings | {"queues.yaml": text})
    return cluster.config.wait_live(text, time.time())


@pytest.mark.parametrize(
    "compressed",
    [
        spec.case("Verify_ConfigMap_File", False, id="plain"),
        spec.case("Verify_Compressed_ConfigMap_File", True, id="gzip"),
    ],
)
def test_configuration_is_loaded(cluster, compressed):
    dump = load_queues_yaml(cluster, build_queues_yaml(cluster.id), compressed=compressed)
    assert [path for path, _ in dump.config.partition.queues[0].walk()] == ["root", f"root.{cluster.id}"]
    assert f"root.{cluster.id}" in [queue.path for queue in dump.root.children if queue.status == "Active"]


@spec("Configure the scheduler with an valid queue name")
def test_queue_name_with_all_special_characters_is_loaded(cluster, admission):
    dump = load_queues_yaml(cluster, build_queues_yaml("a_-#/@:1"))
    assert "root.a_-#/@:1" in [queue.path for queue in dump.root.children]


@pytest.mark.parametrize(
    ("key", "name"),
    [
        spec.case(
            "Configure the scheduler with an valid user name in placement rule filter", "users", "u_-#/@:.1", id="user"
        ),
        spec.case(
            "Configure the scheduler with a valid group name in placement rule filter", "groups", "g_-:.1", id="group"
        ),
    ],
)
def test_filter_name_with_all_special_characters_is_loaded(cluster, admission, key, name):
    load_queues_yaml(cluster, build_queues_yaml(rule_filter={key: [name]}))
    assert cluster.rest.get("config")["Partitions"][0]["PlacementRules"][0]["Filter"][key.title()] == [name]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        spec.case(
            "Configure the scheduler with an invalid queue name", build_queues_yaml("a!"), "invalid.* name", id="queue"
        ),
        spec.case(
            "Configure the scheduler with an invalid user name in placement rule filter",
            build_queues_yaml(rule_filter={"users": ["u!"]}),
            "invalid rule filter user",
            id="user",
        ),
        spec.case(
            "Configure the scheduler with an invalid group name in placement rule filter",
            build_queues_yaml(rule_filter={"groups": ["g!"]}),
            "invalid rule filter group",
            id="group",
        ),
    ],
)
def test_invalid_name_is_rejected(cluster, admission, text, expected_error):
    original_data = cluster.config.data()
    with pytest.raises(ApiError, match=f"denied the request: .*{expected_error}"):
        cluster.config.write(original_data | {"queues.yaml": text})
    assert cluster.config.data() == original_data
