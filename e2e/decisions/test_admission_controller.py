"""What the admission controller mutates, skips and denies under each of its settings. Most requests are dry runs."""

import json

import pytest

from e2e.decisions.webhook_helpers import (
    ACCESS_CONTROL,
    CONTROLLER_USER,
    DRY_RUN,
    FILTERING,
    PLAIN_POD_OPTIONS,
    admit_pod,
    build_workload,
    create_dry_run,
    get_template_annotations,
    wait_for_treatments,
)
from e2e.key_marks import by_reload, on_object
from e2e.well_known_keys import ALLOW_PREEMPTION, APP_ID, QUEUE, USER_INFO, YK
from pytest_yunikorn import ApiError

pytestmark = pytest.mark.exclusive
WORKLOAD_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")


@pytest.fixture
def namespace(cluster, admission):
    """The queue of a new namespace whose pods pass through the admission controller."""
    return cluster.namespace_queue()


@pytest.mark.parametrize(
    ("include_key", "exclude_key", "excluded_treatment"),
    [("processNamespaces", "bypassNamespaces", "bypassed"), ("labelNamespaces", "noLabelNamespaces", "ignored")],
)
@by_reload(FILTERING + "processNamespaces", FILTERING + "bypassNamespaces")
@by_reload(FILTERING + "labelNamespaces", FILTERING + "noLabelNamespaces")
def test_namespace_lists(cluster, namespace, include_key, exclude_key, excluded_treatment):
    other = cluster.namespace_queue()
    cluster.configure({FILTERING + include_key: f"^absent$,^{namespace.namespace}$"})
    wait_for_treatments(cluster, {namespace: "labelled", other: excluded_treatment})
    cluster.configure(
        {
            FILTERING + include_key: f"^{namespace.namespace}$,^{other.namespace}$",
            FILTERING + exclude_key: f"^absent$,^{namespace.namespace}$",
        }
    )
    wait_for_treatments(cluster, {namespace: excluded_treatment, other: "labelled"})


@pytest.mark.parametrize(
    ("annotation", "exclude_key", "excluded_treatment"),
    [("enableYuniKorn", "bypassNamespaces", "bypassed"), ("generateAppId", "noLabelNamespaces", "ignored")],
)
@on_object(
    "annotation yunikorn.apache.org/namespace.enableYuniKorn", "annotation yunikorn.apache.org/namespace.generateAppId"
)
def test_namespace_annotation_overrides_the_lists(cluster, namespace, annotation, exclude_key, excluded_treatment):
    key = f"{YK}namespace.{annotation}"
    annotated = cluster.namespace_queue({key: "false"})
    wait_for_treatments(cluster, {annotated: excluded_treatment, namespace: "labelled"})
    cluster.configure({FILTERING + exclude_key: f"^{annotated.namespace}$,^{namespace.namespace}$"})
    path = f"/api/v1/namespaces/{annotated.namespace}"
    cluster.api.patch(path, {"metadata": {"annotations": {key: "true"}}})
    wait_for_treatments(cluster, {annotated: "labelled", namespace: excluded_treatment})
    cluster.api.patch(path, {"metadata": {"annotations": {key: None}}})
    wait_for_treatments(cluster, {annotated: excluded_treatment})


@by_reload(FILTERING + "generateUniqueAppId")
def test_generated_application_id_is_per_namespace_or_per_pod(cluster, namespace):
    def get_generated_id():
        return admit_pod(cluster, namespace)["metadata"]["labels"][APP_ID]

    cluster.nodes(1, simulated=True)
    assert get_generated_id() == f"yunikorn-{namespace.namespace}-autogen"
    cluster.configure({FILTERING + "generateUniqueAppId": "true"})
    cluster.wait_equal("the generated id", get_generated_id, f"{namespace.namespace}-uniqueautogen")
    for pod in namespace.submit(**PLAIN_POD_OPTIONS), namespace.submit(**PLAIN_POD_OPTIONS):
        assert pod.wait_bound().allocation().application_id == f"{namespace.namespace}-{pod.uid}"


def test_values_of_the_pod_are_kept(cluster, namespace):
    metadata = admit_pod(
        cluster,
        namespace,
        labels={APP_ID: "own", QUEUE: "root.own", "team": "a"},
        annotations={"note": "b"},
        allow_preemption=False,
    )["metadata"]
    expected_labels = {APP_ID: "own", "applicationId": "own", QUEUE: "root.own", "queue": "root.own", "team": "a"}
    assert metadata["labels"].items() >= expected_labels.items()
    assert metadata["annotations"].items() >= {"note": "b", ALLOW_PREEMPTION: "false"}.items()
    assert USER_INFO in metadata["annotations"]
    for options in (
        {"labels": {"applicationId": "own"}},
        {"labels": {"spark-app-selector": "own"}},
        {"annotations": {APP_ID: "own"}},
    ):
        pod = admit_pod(cluster, namespace, scheduler="another", **options)
        assert pod["spec"]["schedulerName"] == "yunikorn"
        assert pod["metadata"].get("labels", {}).get(APP_ID, "own") == "own", options


@on_object("annotation yunikorn.apache.org/allow-preemption")
def test_priority_class_annotation_is_followed_through_an_edit(cluster, namespace):
    name = cluster.priority_class(10, allow_preemption=False)

    def get_annotation(**options):
        return admit_pod(cluster, namespace, priority_class=name, **options)["metadata"]["annotations"][
            ALLOW_PREEMPTION
        ]

    cluster.wait_equal("the annotation", get_annotation, "false")
    assert get_annotation(allow_preemption=True) == "true"
    patch = {"metadata": {"annotations": {ALLOW_PREEMPTION: "true"}}}
    cluster.api.patch(f"/apis/scheduling.k8s.io/v1/priorityclasses/{name}", patch)
    cluster.wait_equal("the annotation", get_annotation, "true")


def test_each_workload_kind_gets_its_submitter_and_may_not_name_another(cluster, namespace):
    for kind in WORKLOAD_KINDS:
        workload = create_dry_run(cluster, build_workload(namespace, kind, annotations={"note": "b"}), user="alice")
        annotations = get_template_annotations(workload)
        user_info = json.loads(annotations[USER_INFO])
        assert (user_info["user"], annotations["note"]) == ("alice", "b"), kind
        assert "system:masters" in user_info["groups"], kind
        assert not create_dry_run(cluster, build_workload(namespace, kind, user="bob"), user="alice"), kind


def test_replica_set_of_a_controller_is_not_mutated(cluster, namespace):
    replica_set = create_dry_run(cluster, build_workload(namespace, "ReplicaSet"), user=CONTROLLER_USER)
    assert USER_INFO not in get_template_annotations(replica_set)


def test_workload_in_a_bypassed_namespace_is_not_mutated(cluster, namespace):
    cluster.configure({FILTERING + "bypassNamespaces": f"^{namespace.namespace}$"})
    wait_for_treatments(cluster, {namespace: "bypassed"})
    assert USER_INFO not in get_template_annotations(create_dry_run(cluster, build_workload(namespace, "Job")))


@by_reload(ACCESS_CONTROL + "trustControllers", ACCESS_CONTROL + "systemUsers")
@by_reload(ACCESS_CONTROL + "externalUsers", ACCESS_CONTROL + "externalGroups")
def test_access_control_lists_decide_who_may_name_a_user(cluster, namespace):
    manifest = namespace.manifest("pod", user="named", **PLAIN_POD_OPTIONS)

    def wait_for_allowed_users(settings, expected):
        cluster.configure({ACCESS_CONTROL + key: value for key, value in settings.items()})
        users = ["alice", "bob", CONTROLLER_USER]
        cluster.wait_equal(
            "the allowed users", lambda: [user for user in users if create_dry_run(cluster, manifest, user)], expected
        )

    wait_for_allowed_users({"externalGroups": "^absent$"}, [CONTROLLER_USER])
    wait_for_allowed_users({"systemUsers": "^absent$,^alice$"}, ["alice"])
    wait_for_allowed_users({"externalUsers": "^absent$,^bob$"}, ["alice", "bob"])
    wait_for_allowed_users({"trustControllers": "false"}, ["bob"])
    wait_for_allowed_users({"externalGroups": "^absent$,^system:masters$"}, ["alice", "bob", CONTROLLER_USER])
    assert json.loads(create_dry_run(cluster, manifest, "bob")["metadata"]["annotations"][USER_INFO])["user"] == "named"
    malformed = namespace.manifest("pod", annotations={USER_INFO: "{"}, **PLAIN_POD_OPTIONS)
    assert not create_dry_run(cluster, malformed, "bob")


@by_reload(ACCESS_CONTROL + "bypassAuth")
def test_bypass_auth_accepts_any_user_and_adds_none(cluster, namespace):
    assert not admit_pod(cluster, namespace, user="named")
    cluster.configure({ACCESS_CONTROL + "bypassAuth": "true"})
    cluster.wait("the setting to take effect", lambda: admit_pod(cluster, namespace, user="named"))
    assert USER_INFO not in admit_pod(cluster, namespace)["metadata"]["annotations"]
    assert USER_INFO not in get_template_annotations(create_dry_run(cluster, build_workload(namespace, "Job")))


def test_update_may_change_anything_but_the_user(cluster, namespace):
    pod = namespace.submit(**PLAIN_POD_OPTIONS)
    user_info = pod.state.metadata.annotations[USER_INFO]
    pod.patch({"metadata": {"labels": {"team": "a"}}})
    assert pod.state.metadata.annotations[USER_INFO] == user_info
    removal = {"metadata": {"annotations": {USER_INFO: None}}}
    with pytest.raises(ApiError, match="user info annotation change is not allowed"):
        cluster.api.patch(pod.path, removal, params=DRY_RUN)
    cluster.configure({FILTERING + "bypassNamespaces": f"^{namespace.namespace}$"})
    wait_for_treatments(cluster, {namespace: "bypassed"})
    assert USER_INFO not in cluster.api.patch(pod.path, removal, params=DRY_RUN)["metadata"]["annotations"]


def test_list_ignores_spaces_and_falls_back_to_its_default_if_invalid(cluster, namespace):
    cluster.configure({FILTERING + "bypassNamespaces": f"^absent$, ^{namespace.namespace}$ ,"})
    wait_for_treatments(cluster, {namespace: "bypassed", cluster.namespace_queue(): "labelled"})
    cluster.configure({FILTERING + "bypassNamespaces": f"^{namespace.namespace}$,("})
    wait_for_treatments(cluster, {namespace: "labelled"})


def test_workload_in_an_unlabelled_namespace_is_mutated_only_if_it_has_an_application_id(cluster, namespace):
    cluster.configure({FILTERING + "noLabelNamespaces": f"^{namespace.namespace}$"})
    wait_for_treatments(cluster, {namespace: "ignored"})
    label_keys = [APP_ID, "applicationId", "spark-app-selector"]
    for kind in WORKLOAD_KINDS:
        for key in *label_keys, "team":
            workload = create_dry_run(cluster, build_workload(namespace, kind, labels={key: "own"}))
            assert (USER_INFO in get_template_annotations(workload)) == (key in label_keys), (kind, key)


def test_validation_reads_the_merged_config_maps_and_the_pending_policy_group(cluster, namespace):
    def is_patch_admitted(data):
        path = f"/api/v1/namespaces/{cluster.config.namespace}/configmaps/yunikorn-configs"
        return bool(cluster.api.patch(path, {"data": data}, params=DRY_RUN, ignore=[400]))

    def are_defaults_admitted(data):
        metadata = {"namespace": cluster.config.namespace, "name": "yunikorn-defaults"}
        return bool(
            create_dry_run(cluster, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        )

    other_group = {"service.policyGroup": "other", "other.yaml": "invalid"}
    assert is_patch_admitted({"other.yaml": "invalid"})
    assert not is_patch_admitted(other_group)
    assert are_defaults_admitted({"queues.yaml": "invalid"})  # yunikorn-configs overrides it.
    assert not are_defaults_admitted(other_group)


def test_only_yunikorns_config_maps_are_validated(cluster, namespace):
    def is_admitted(namespace_name, name):
        metadata = {"namespace": namespace_name, "name": name}
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"queues.yaml": "invalid"}}
        return bool(create_dry_run(cluster, config_map))

    assert is_admitted(namespace.namespace, "yunikorn-configs")
    assert is_admitted("yunikorn", "unrelated")
    assert not is_admitted("yunikorn", "yunikorn-configs")


@pytest.mark.parametrize(
    "label",
    [
        pytest.param(
            "yunikorn", marks=pytest.mark.known_bug("YUNIKORN-3472", violates="WEBHOOK", on="pod/labelled"), id="bug"
        ),
        pytest.param("other", id="control"),
    ],
)
def test_pod_is_routed_whatever_its_app_label(cluster, namespace, label):
    cluster.nodes(1, simulated=True)
    pod = namespace.submit("labelled", labels={"app": label}, **PLAIN_POD_OPTIONS)
    if not pod.state.foreign:  # Otherwise WEBHOOK reports the pod.
        pod.wait_bound()
