"""What the shim does with a config map that is invalid, incomplete or deleted."""

import base64
import gzip

import pytest

from e2e.decisions.log_helpers import LogReader
from pytest_yunikorn import get_object_path

pytestmark = pytest.mark.exclusive
MARKER = "example.marker"


def fetch_settings(cluster):
    return cluster.rest.get("config").get("Extra", {})


def wait_for_marker(cluster, value):
    cluster.wait_equal("the marker", lambda: fetch_settings(cluster).get(MARKER), value)


def build_config_map(cluster, name, data):
    metadata = {"name": name, "namespace": cluster.config.namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def create_defaults(cluster, data):
    return cluster.create(build_config_map(cluster, "yunikorn-defaults", data))


@pytest.mark.parametrize(
    "invalid_settings",
    [
        {"kubernetes.qps": "many"},
        {"service.disableGangScheduling": "maybe"},
        {"service.volumeBindTimeout": "10"},
        {"service.placeholderRunAsUser": "root"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_one_invalid_value_voids_the_whole_reload(cluster, invalid_settings):
    if "service.placeholderRunAsUser" in invalid_settings:
        cluster.require(yunikorn="1.9.0")
    data = cluster.config.data()
    log = LogReader(cluster)
    cluster.config.store(data | invalid_settings | {MARKER: "invalid"})
    cluster.wait("an error in the log", lambda: any(entry.level == "ERROR" for entry in log.read_entries()))
    cluster.hold("the edit to be ignored", lambda: MARKER not in fetch_settings(cluster), 0.1)
    cluster.config.store(data | {MARKER: "valid"})
    wait_for_marker(cluster, "valid")


def test_corrupt_compressed_value_does_not_void_the_others(cluster):
    compressed = gzip.compress(b"value")
    values = {"example.truncated.gz": compressed[:-4], "example.plain.gz": b"value", f"{MARKER}.GZ": compressed}
    cluster.config.store(cluster.config.data(), {key: base64.b64encode(each).decode() for key, each in values.items()})
    wait_for_marker(cluster, "value")
    assert fetch_settings(cluster).keys().isdisjoint(["example.truncated", "example.plain", "queues.yaml"])


def test_deleted_config_map_leaves_the_defaults(cluster, queue):
    def is_queue_configured():
        return queue.path in cluster.rest.config().partition.get_queues_by_path()

    cluster.configure({MARKER: "configured"})
    data = cluster.config.data()
    create_defaults(cluster, {key: value for key, value in data.items() if key != "queues.yaml"} | {MARKER: "default"})
    config_map = build_config_map(cluster, "yunikorn-configs", data)
    cluster.api.delete(get_object_path(config_map))
    try:
        wait_for_marker(cluster, "default")
        cluster.wait("the built-in queues", lambda: not is_queue_configured())
    finally:
        cluster.api.create(config_map)
    cluster.wait("the configured queues", is_queue_configured)


@pytest.mark.known_bug("missed-config-map-deletion-crashes", violates="ALIVE", on="scheduler")
def test_deletion_of_a_config_map_that_the_watch_missed_is_applied(cluster, proxy):
    defaults = create_defaults(cluster, {MARKER: "default"})
    wait_for_marker(cluster, "default")
    with proxy.hold_watch("configmaps", then="relist"):
        cluster.api.delete(get_object_path(defaults))
    wait_for_marker(cluster, None)
