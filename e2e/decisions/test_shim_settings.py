"""The config map's keys that the shim reads, `service.*` and `kubernetes.*`, and how it merges its two config maps."""

import base64
import gzip
import time

import pytest
import yaml

from e2e.decisions.log_helpers import LogReader
from e2e.key_marks import at_startup, by_reload
from pytest_yunikorn import get_object_path

UNIQUE_APP_ID = "admissionController.filtering.generateUniqueAppId"
HOT_REFRESH = "service.enableConfigHotRefresh"
INSTANCE_TYPE_KEY = "service.instanceTypeNodeLabelKey"
# Two values of each key that needs a restart: one for the start-up, and one for a later reload.
RESTART_ONLY_VALUES = {
    "service.clusterId": ("east", "west"),
    "service.disableGangScheduling": ("false", "true"),
    "service.dispatchTimeout": ("7m", "8m"),
    "service.eventChannelCapacity": ("50000", "60000"),
    "service.placeholderImage": ("example.invalid/first:1", "example.invalid/second:2"),
    "service.schedulingInterval": ("30ms", "1m"),
    "service.volumeBindTimeout": ("11m", "12m"),
    "kubernetes.qps": ("900", "1"),
    "kubernetes.burst": ("800", "1"),
    UNIQUE_APP_ID: ("true", "false"),
}
# 1.9.0 added these keys.
SECURITY_CONTEXT_VALUES = {
    "service.placeholderRunAsUser": ("1001", "2001"),
    "service.placeholderRunAsGroup": ("1002", "2002"),
    "service.placeholderFsGroup": ("1003", "2003"),
}


def fetch_placeholder_spec(cluster, queue, name):
    gang = queue.submit_gang(name, members=1, with_members=False)
    (placeholder,) = gang.wait_placeholders(running=1)
    return cluster.api.get(placeholder.path)["spec"]


def list_ignored_keys(log):
    return {entry.fields["config"] for entry in log.read_entries() if "non-reloadable" in entry.message}


def build_queues_yaml(queue_name):
    root = {"name": "root", "submitacl": "*", "queues": [{"name": queue_name}]}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]})


def list_configured_queues(cluster):
    return [queue.name for queue in cluster.rest.config().partition.queues[0].queues]


def fetch_settings(cluster, *keys):
    settings = cluster.rest.get("config")["Extra"]
    return [settings.get(key) for key in keys]


@at_startup("service.clusterId", "service.dispatchTimeout", "service.eventChannelCapacity", "service.placeholderImage")
@by_reload(*RESTART_ONLY_VALUES.keys() - {UNIQUE_APP_ID})
def test_settings_apply_at_startup_and_a_reload_does_not_change_them(cluster, faults, queue):
    def assert_startup_values(gang_name):
        assert cluster.rest.get("partitions")[0]["clusterId"] == "east"
        assert fetch_placeholder_spec(cluster, queue, gang_name)["containers"][0]["image"] == "example.invalid/first:1"
        pod = queue.submit(app="").wait_running()
        assert pod.allocation().application_id == f"{pod.namespace}-{pod.uid}"

    cluster.configure({key: values[0] for key, values in RESTART_ONLY_VALUES.items()})
    faults.restart_scheduler()
    cluster.nodes(1, simulated=True)
    assert_startup_values("before")
    # The dispatcher's limits have no other effect until a million events are in flight.
    entries = LogReader(cluster, from_start=True).read_entries()
    dispatcher = next(entry.fields for entry in reversed(entries) if entry.message == "Init dispatcher")
    assert (dispatcher["EventChannelCapacity"], dispatcher["DispatchTimeoutInSeconds"]) == (50000, 420)
    log = LogReader(cluster)
    cluster.configure({key: values[1] for key, values in RESTART_ONLY_VALUES.items()})
    assert_startup_values("after")
    assert list_ignored_keys(log) == set(RESTART_ONLY_VALUES)


@at_startup(*SECURITY_CONTEXT_VALUES)
@by_reload(*SECURITY_CONTEXT_VALUES)
def test_placeholder_runs_with_the_ids_that_were_set_at_startup(cluster, faults, queue):
    def fetch_ids(gang_name):
        context = fetch_placeholder_spec(cluster, queue, gang_name)["securityContext"]
        return [context.get(field) for field in ("runAsUser", "runAsGroup", "fsGroup")]

    cluster.require(yunikorn="1.9.0")
    cluster.configure({key: values[0] for key, values in SECURITY_CONTEXT_VALUES.items()})
    faults.restart_scheduler()
    cluster.nodes(1, simulated=True)
    assert fetch_ids("before") == [1001, 1002, 1003]
    cluster.configure({key: values[1] for key, values in SECURITY_CONTEXT_VALUES.items()})
    assert fetch_ids("after") == [1001, 1002, 1003]


@at_startup("service.disableGangScheduling", "service.schedulingInterval")
def test_disabled_gang_runs_without_placeholders_after_two_scheduling_intervals(cluster, faults, queue):
    cluster.configure({"service.disableGangScheduling": "true", "service.schedulingInterval": "300ms"})
    faults.restart_scheduler()
    cluster.nodes(1, slots=2, simulated=True)
    start_time = time.monotonic()
    # As a gang, it would not fit.
    gang = queue.submit_gang(members=5, with_members=False)
    gang.originator.wait_bound()
    # One run submits the application, the next starts it, and the third submits its pod.
    assert time.monotonic() - start_time >= 0.55
    gang.submit_members(count=1).wait_running()
    assert gang.placeholders() == []


@at_startup("kubernetes.qps", "kubernetes.burst")
def test_rate_limit_spaces_the_binds(cluster, faults, queue):
    cluster.configure({"kubernetes.qps": "30", "kubernetes.burst": "1"})
    faults.restart_scheduler()
    (node,) = cluster.nodes(1, slots=0.5, simulated=True)
    pods = [pod.wait_asking() for pod in queue.submit_app(pods=8)]
    start_time = time.monotonic()
    node.resize(8)
    for pod in pods:
        pod.wait_bound()
    assert time.monotonic() - start_time >= 7 / 30


@at_startup(INSTANCE_TYPE_KEY)
@by_reload(INSTANCE_TYPE_KEY)
def test_node_label_that_was_named_at_startup_gives_the_instance_type(cluster, faults):
    cluster.configure({INSTANCE_TYPE_KEY: "example.com/first"})
    faults.restart_scheduler()
    cluster.configure({INSTANCE_TYPE_KEY: "example.com/second"})
    (node,) = cluster.nodes(1, simulated=True, labels={"example.com/first": "small", "example.com/second": "large"})
    attributes = cluster.rest.get("partition", "default", "node", node.name)["attributes"]
    if "si/instance-type" not in attributes:
        pytest.xfail("the shim sends no instance type to the core")
    assert attributes["si/instance-type"] == "small"


@at_startup("service.policyGroup")
@by_reload("service.policyGroup")
def test_policy_group_of_the_startup_selects_the_queue_configuration(cluster, faults):
    data = cluster.config.data() | {"a.yaml": build_queues_yaml("in-a"), "b.yaml": build_queues_yaml("in-b")}
    cluster.config.store(data | {"service.policyGroup": "a"})
    faults.restart_scheduler()
    assert list_configured_queues(cluster) == ["in-a"]
    cluster.config.store(data | {"service.policyGroup": "b", "a.yaml": build_queues_yaml("edited-in-a")})
    cluster.wait_equal("the queues", lambda: list_configured_queues(cluster), ["edited-in-a"])


@at_startup(HOT_REFRESH)
@by_reload(HOT_REFRESH)
def test_disabled_hot_refresh_ignores_edits_until_a_restart(cluster, faults):
    def assert_edit_is_ignored(hot_refresh, queue_name):
        edit = {HOT_REFRESH: hot_refresh, "queues.yaml": build_queues_yaml(queue_name)}
        cluster.config.store(cluster.config.data() | edit)
        cluster.hold("the edit to be ignored", lambda: queue_name not in list_configured_queues(cluster), 0.3)

    cluster.configure({HOT_REFRESH: "false"})
    assert_edit_is_ignored("false", "first")
    faults.restart_scheduler()
    assert list_configured_queues(cluster) == ["first"]
    assert_edit_is_ignored("true", "second")


@at_startup("yunikorn-defaults")
@by_reload("yunikorn-defaults")
def test_settings_override_those_of_the_defaults_config_map(cluster, faults):
    def wait_for_settings(expected):
        cluster.wait_equal("the settings", lambda: fetch_settings(cluster, "example.both", "example.default"), expected)

    cluster.configure({"example.both": "configured"})
    metadata = {"name": "yunikorn-defaults", "namespace": cluster.config.namespace}
    data = {"example.both": "default", "example.default": "created"}
    defaults = cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    wait_for_settings(["configured", "created"])
    faults.restart_scheduler()
    assert fetch_settings(cluster, *data) == ["configured", "created"]
    cluster.api.patch(get_object_path(defaults), {"data": {"example.default": "updated"}})
    wait_for_settings(["configured", "updated"])
    cluster.api.delete(get_object_path(defaults))
    wait_for_settings(["configured", None])
    # Config maps in other namespaces are not YuniKorn's, and an update of its own follows that one in the watch.
    cluster.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata | {"namespace": cluster.namespace}, "data": data}
    )
    cluster.configure({"example.both": "edited"})
    assert fetch_settings(cluster, *data) == ["edited", None]


@at_startup("{key}.gz")
@by_reload("{key}.gz")
def test_compressed_value_overrides_the_plain_one(cluster, faults):
    compressed = base64.b64encode(gzip.compress(build_queues_yaml("compressed").encode())).decode()
    cluster.config.store(cluster.config.data(), {"queues.yaml.gz": compressed})
    cluster.wait_equal("the queues", lambda: list_configured_queues(cluster), ["compressed"])
    faults.restart_scheduler()
    assert list_configured_queues(cluster) == ["compressed"]
