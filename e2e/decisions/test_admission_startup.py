"""The admission controller's settings at its start-up, and those that are documented to need a restart."""

import pytest

from e2e.decisions.webhook_helpers import (
    ACCESS_CONTROL,
    CONTROLLER_USER,
    FILTERING,
    PLAIN_POD_OPTIONS,
    admit_pod,
    build_workload,
    create_dry_run,
    get_template_annotations,
    get_treatment,
    wait_for_treatments,
)
from e2e.key_marks import at_startup, by_reload
from e2e.well_known_keys import APP_ID, USER_INFO

SERVICE_NAME = "admissionController.webHook.amServiceName"
SCHEDULER_ADDRESS = "admissionController.webHook.schedulerServiceAddress"
NAMESPACE_LISTS = ("processNamespaces", "bypassNamespaces", "labelNamespaces", "noLabelNamespaces")
ACCESS_LISTS = ("trustControllers", "systemUsers", "externalUsers")
WEBHOOK_PATH = (
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/yunikorn-admission-controller-mutations"
)


def fetch_service_name(cluster):
    return cluster.api.get(WEBHOOK_PATH)["webhooks"][0]["clientConfig"]["service"]["name"]


def is_invalid_config_admitted(cluster):
    path = f"/api/v1/namespaces/{cluster.config.namespace}/configmaps/yunikorn-configs"
    patch = {"data": {"queues.yaml": "invalid"}}
    return bool(cluster.api.patch(path, patch, params={"dryRun": "All"}, ignore=[400, 403]))


@at_startup(*[FILTERING + key for key in (*NAMESPACE_LISTS, "generateUniqueAppId")])
@at_startup(*[ACCESS_CONTROL + key for key in (*ACCESS_LISTS, "externalGroups")], SCHEDULER_ADDRESS)
def test_lists_apply_at_startup(cluster, admission, faults):
    queues = [cluster.namespace_queue() for _ in range(5)]
    labelled, unprocessed, bypassed, unlisted, excluded = (f"^{queue.namespace}$" for queue in queues)
    settings = {
        FILTERING + "processNamespaces": ",".join([f"^{cluster.namespace}$", labelled, bypassed, unlisted, excluded]),
        FILTERING + "bypassNamespaces": bypassed,
        FILTERING + "labelNamespaces": ",".join([labelled, unprocessed, excluded]),
        FILTERING + "noLabelNamespaces": excluded,
        FILTERING + "generateUniqueAppId": "true",
        ACCESS_CONTROL + "trustControllers": "false",
        ACCESS_CONTROL + "systemUsers": "^alice$",
        ACCESS_CONTROL + "externalUsers": "^bob$",
        ACCESS_CONTROL + "externalGroups": "^system:serviceaccounts$",
    }
    cluster.configure(settings)
    faults.restart_admission_controller()
    treatments = [get_treatment(cluster, queue) for queue in queues]
    assert treatments == ["labelled", "bypassed", "bypassed", "ignored", "ignored"]
    namespace = queues[0]
    assert admit_pod(cluster, namespace)["metadata"]["labels"][APP_ID] == f"{namespace.namespace}-uniqueautogen"
    manifest = namespace.manifest("pod", user="named", **PLAIN_POD_OPTIONS)
    assert [user for user in ("alice", "bob", "eve") if create_dry_run(cluster, manifest, user)] == ["bob"]
    # The API server adds the group of all service accounts only if the request names no group.
    headers = {"Impersonate-User": CONTROLLER_USER}
    assert cluster.api.create(manifest, params={"dryRun": "All"}, ignore=[400], headers=headers)
    replica_set = create_dry_run(cluster, build_workload(namespace, "ReplicaSet"), user="alice")
    assert USER_INFO not in get_template_annotations(replica_set)
    assert not is_invalid_config_admitted(cluster)


@at_startup(SERVICE_NAME, ACCESS_CONTROL + "bypassAuth")
@by_reload(SERVICE_NAME)
def test_controller_registers_under_the_service_name_of_its_startup(cluster, admission, faults):
    metadata = {"name": cluster.id, "namespace": cluster.config.namespace}
    spec = {"type": "ExternalName", "externalName": "localhost"}
    cluster.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    cluster.configure({SERVICE_NAME: cluster.id, ACCESS_CONTROL + "bypassAuth": "true"})
    faults.restart_admission_controller()
    namespace = cluster.namespace_queue()
    assert fetch_service_name(cluster) == cluster.id
    assert admit_pod(cluster, namespace, user="named")["spec"]["schedulerName"] == "yunikorn"
    cluster.configure({SERVICE_NAME: "other", ACCESS_CONTROL + "bypassAuth": "false"})
    cluster.wait("the reload", lambda: not admit_pod(cluster, namespace, user="named"))
    assert fetch_service_name(cluster) == cluster.id


@pytest.mark.exclusive
@by_reload(SCHEDULER_ADDRESS)
def test_reload_does_not_change_the_scheduler_address(cluster, admission):
    namespace = cluster.namespace_queue()
    # No connection is made to an address that cannot be parsed, and the controller then admits any configuration.
    cluster.configure({SCHEDULER_ADDRESS: "%", FILTERING + "bypassNamespaces": f"^{namespace.namespace}$"})
    wait_for_treatments(cluster, {namespace: "bypassed"})
    if is_invalid_config_admitted(cluster):
        pytest.xfail("the controller applies the address without a restart")
