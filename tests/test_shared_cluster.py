"""The safeguards for an existing cluster, tested against a real API server and core."""

import base64
import ipaddress
import socket
from types import SimpleNamespace

import pytest
import urllib3

from pytest_yunikorn.cluster import cleanup
from pytest_yunikorn.cluster.api import KubeApi
from pytest_yunikorn.cluster.backend import WebhookEndpoint
from pytest_yunikorn.cluster.external_config import BACKUP_NAME, ExternalConfig
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.errors import ClusterError
from pytest_yunikorn.faults.webhook import WebhookServer
from pytest_yunikorn.observe.error_log import HarnessErrorLog

CONFIG_MAP = "/api/v1/namespaces/yunikorn/configmaps/yunikorn-configs"
OPERATOR_QUEUES = "# Our queues.\npartitions:\n- {name: default, queues: [{name: root, queues: [{name: external}]}]}\n"


@pytest.fixture
def api(up):
    return KubeApi(up[1])


@pytest.fixture
def add_test_queue(up, api, tmp_path):
    def edit_config():
        config = ExternalConfig(api, SchedulerRest.at(up[2]), tmp_path / "lock", "yunikorn")
        reload = config.edit(lambda partition: partition["queues"][0].setdefault("queues", []).append({"name": "test"}))
        assert "root.test" in [queue.path for queue in reload.root.children]
        return config

    api.patch(CONFIG_MAP, {"data": {"queues.yaml": OPERATOR_QUEUES}})
    return edit_config


def get_content(api):
    config_map = api.get(CONFIG_MAP, ignore=[404])
    return config_map and (config_map["data"], config_map["metadata"].get("annotations"))


def test_configuration_is_restored_exactly_even_by_another_run(api, add_test_queue, up, tmp_path):
    before = get_content(api)
    add_test_queue()
    ExternalConfig(api, SchedulerRest.at(up[2]), tmp_path / "other", "yunikorn").restore()
    assert get_content(api) == before
    api.delete(CONFIG_MAP)
    add_test_queue().restore()
    assert not get_content(api)


def test_concurrent_edit_is_never_overwritten(api, add_test_queue):
    config = add_test_queue()
    api.patch(CONFIG_MAP, {"data": {"log.level": "WARN"}})
    edited = get_content(api)
    for write in config.restore, lambda: config.edit(lambda _: None):
        with pytest.raises(ClusterError, match="Another client has edited"):
            write()
    assert get_content(api) == edited


def test_only_objects_of_expired_runs_are_deleted(api):
    def get_node_names():
        return {node["metadata"]["name"] for node in api.get("/api/v1/nodes")["items"]} & {
            "expired",
            "active",
            "external",
        }

    for name in "expired", "active", "external":
        labels = {} if name == "external" else {cleanup.RUN_LABEL: name}
        api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
    metadata = {"name": "old", "namespace": "yunikorn", "labels": {cleanup.RUN_LABEL: "expired"}}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
    api.create(lease | {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
    with cleanup.hold_run_lease(api, "yunikorn", "active"):
        assert cleanup.delete_expired_runs(api, "yunikorn") == {"active"}
        assert get_node_names() == {"active", "external"}
    assert get_node_names() == {"external"}


@pytest.mark.parametrize(("callers", "status"), [("127.0.0.0/8", 200), ("172.18.0.0/16", 403)])
def test_webhook_accepts_only_the_cluster_network(api, callers, status):
    endpoint = WebhookEndpoint(socket.create_server(("127.0.0.1", 0)), "127.0.0.1", ipaddress.IPv4Network(callers))
    resource = {"group": "", "version": "v1", "resource": "pods"}
    request = {"resource": resource, "userInfo": {"username": "u"}, "object": {"metadata": {}}, "operation": "CREATE"}
    with WebhookServer(SimpleNamespace(api=api, open_webhook_endpoint=lambda: endpoint), HarnessErrorLog()) as server:
        pool = urllib3.PoolManager(ca_cert_data=base64.b64decode(server.client_config["caBundle"]).decode())
        assert pool.request("POST", server.client_config["url"], json={"request": request}).status == status


def test_large_configuration_with_ambiguous_names_and_a_checksum_survives(api, add_test_queue, up):
    names = ["no", "0123", "2024_01"]
    queues = "".join(f"    - {{name: {name}, properties: {{team: 1.10}}}}\n" for name in names)
    queues_yaml = (
        f"partitions:\n- name: default\n  queues:\n  - name: root\n    queues:\n{queues}checksum: {'A' * 64}\n"
    )
    api.patch(CONFIG_MAP, {"data": {"queues.yaml": queues_yaml, "padding": "x" * 300_000}})
    original = get_content(api)
    config = add_test_queue()
    children = SchedulerRest.at(up[2]).get("partition", "default", "queues")["children"]
    teams = {queue["queuename"]: queue.get("properties", {}).get("team") for queue in children}
    assert [teams.get(f"root.{name}") for name in names] == ["1.10"] * 3
    config.restore()
    assert get_content(api) == original
    assert not api.get(f"/api/v1/namespaces/yunikorn/configmaps/{BACKUP_NAME}", ignore=[404])
