"""The admission controller's handling of invalid values and updates, and the webhooks that it registers."""

import pytest

from e2e.decisions.webhook_helpers import (
    ACCESS_CONTROL,
    CONTROLLER_USER,
    DRY_RUN,
    FILTERING,
    IGNORE_APPLICATION,
    PLAIN_POD_OPTIONS,
    admit_pod,
    build_workload,
    create_dry_run,
    get_template_annotations,
    wait_for_treatments,
)
from e2e.well_known_keys import ALLOW_PREEMPTION, APP_ID, USER_INFO, YK
from pytest_yunikorn import get_object_path

pytestmark = [pytest.mark.exclusive, pytest.mark.usefixtures("admission")]
WEBHOOK_API = "/apis/admissionregistration.k8s.io/v1"


def test_invalid_preemption_annotation_is_replaced_and_the_others_are_kept(cluster):
    def get_annotations():
        annotations = {ALLOW_PREEMPTION: "maybe", "note": "a"}
        pod = admit_pod(cluster, namespace, priority_class=class_name, annotations=annotations)
        return pod["metadata"]["annotations"]

    namespace = cluster.namespace_queue()
    class_name = cluster.priority_class(0, allow_preemption=False)
    # The controller then has no patch for the user that it could extend.
    cluster.configure({ACCESS_CONTROL + "bypassAuth": "true"})
    cluster.wait_equal("the annotations", get_annotations, {ALLOW_PREEMPTION: "false", "note": "a"})
    patch = {"metadata": {"annotations": {ALLOW_PREEMPTION: "maybe"}}}
    cluster.api.patch(f"/apis/scheduling.k8s.io/v1/priorityclasses/{class_name}", patch)
    cluster.wait_equal("the annotations", get_annotations, {ALLOW_PREEMPTION: "true", "note": "a"})


def test_namespace_annotation_with_an_invalid_value_counts_as_false(cluster):
    bypassed = cluster.namespace_queue({YK + "namespace.enableYuniKorn": "yes"})
    ignored = cluster.namespace_queue({YK + "namespace.generateAppId": "yes"})
    wait_for_treatments(cluster, {bypassed: "bypassed", ignored: "ignored"})
    annotations = admit_pod(cluster, ignored, annotations={"note": "a"})["metadata"]["annotations"]
    assert annotations.items() >= {IGNORE_APPLICATION: "true", "note": "a"}.items()


def test_generated_application_id_is_also_in_the_legacy_label(cluster):
    labels = admit_pod(cluster, cluster.namespace_queue())["metadata"]["labels"]
    assert labels["applicationId"] == labels[APP_ID]
    assert "queue" not in labels


def test_generated_application_id_of_a_long_namespace_is_cut(cluster):
    def get_generated_id():
        return create_dry_run(cluster, manifest)["metadata"]["labels"][APP_ID]

    name = cluster.id.ljust(63, "x")
    cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    cluster.api.create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}, ignore=[409]
    )
    manifest = cluster.namespace_queue().manifest("pod", **PLAIN_POD_OPTIONS)
    manifest["metadata"]["namespace"] = name
    assert get_generated_id() == f"yunikorn-{name}"[:63]
    cluster.configure({FILTERING + "generateUniqueAppId": "true"})
    cluster.wait_equal("the generated id", get_generated_id, f"{name[:26]}-uniqueautogen")


def test_workload_of_a_controller_gets_that_controller_as_its_user(cluster):
    job = create_dry_run(cluster, build_workload(cluster.namespace_queue(), "Job"), user=CONTROLLER_USER)
    assert CONTROLLER_USER in get_template_annotations(job)[USER_INFO]


def test_update_of_a_workload_keeps_its_submitter(cluster):
    deployment = cluster.create(build_workload(cluster.namespace_queue(), "Deployment", replicas=0))
    # Without a resource version, the update does not conflict with one of the controller's.
    del deployment["metadata"]["resourceVersion"]
    headers = {"Impersonate-User": "alice", "Impersonate-Group": "system:masters"}
    updated = cluster.api.json("PUT", get_object_path(deployment), deployment, params=DRY_RUN, headers=headers)
    assert get_template_annotations(updated)[USER_INFO] == get_template_annotations(deployment)[USER_INFO]


def test_user_of_a_pod_in_an_unlabelled_namespace_is_fixed_only_with_an_application_id(cluster):
    def is_user_change_admitted(pod):
        patch = {"metadata": {"annotations": {USER_INFO: '{"user": "other"}'}}}
        return bool(cluster.api.patch(pod.path, patch, params=DRY_RUN, ignore=[400]))

    namespace = cluster.namespace_queue({YK + "namespace.generateAppId": "false"})
    wait_for_treatments(cluster, {namespace: "ignored"})
    assert is_user_change_admitted(namespace.submit(**PLAIN_POD_OPTIONS))
    assert not is_user_change_admitted(namespace.submit(size=0))


def test_webhooks_fail_open_and_cover_creations_and_updates(cluster):
    mutations = cluster.api.get(f"{WEBHOOK_API}/mutatingwebhookconfigurations/yunikorn-admission-controller-mutations")
    validations = cluster.api.get(
        f"{WEBHOOK_API}/validatingwebhookconfigurations/yunikorn-admission-controller-validations"
    )
    for webhook in mutations["webhooks"] + validations["webhooks"]:
        assert (webhook["failurePolicy"], webhook["sideEffects"]) == ("Ignore", "None")
        assert [rule["operations"] for rule in webhook["rules"]] == [["CREATE", "UPDATE"]]
