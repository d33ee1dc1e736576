"""Upstream's suite admission_controller."""

import json

import pytest

from e2e.upstream.marks import Suite
from e2e.well_known_keys import ALLOW_PREEMPTION, USER_INFO
from pytest_yunikorn import ApiError, Queue

spec = Suite("admission_controller")
ACCESS_CONTROL_PREFIX = "admissionController.accessControl."
PLAIN_POD_OPTIONS = {"scheduler": None, "app": "", "size": 0}
CONTROLLER_IMPERSONATION_HEADERS = {"Impersonate-User": "system:serviceaccount:kube-system:replicaset-controller"}


@pytest.fixture
def namespace(cluster, admission):
    """The queue of a new namespace whose pods pass through the admission controller."""
    return cluster.namespace_queue()


def get_user_info(pod):
    """Return the decoded user annotation of `pod`."""
    return json.loads(pod.state.metadata.annotations[USER_INFO])


def is_admitted(cluster, manifest, **options):
    """Return whether a dry-run creation of `manifest` passes admission."""
    return bool(cluster.api.create(manifest, params={"dryRun": "All"}, ignore=[400], **options))


def build_deployment_with_user_annotation(namespace):
    return namespace.build_workload_manifest(
        "Deployment", "annotated", user="test", groups=["devops", "system:authenticated"], **PLAIN_POD_OPTIONS
    )


@pytest.mark.parametrize(
    ("value", "preempts", "annotated", "allowed"),
    [
        spec.case("Verifying pod with preempt priority class", 2000, True, True, "true", id="preempting"),
        spec.case("Verifying pod with non-preempt priority class", 1000, False, False, "false", id="opted-out"),
        spec.case("Verifying pod with non-YK priority class", 1500, True, None, "true", id="unannotated"),
    ],
)
def test_priority_class_is_applied_to_the_pod(cluster, namespace, value, preempts, annotated, allowed):
    name = cluster.priority_class(value, preempts=preempts, allow_preemption=annotated)
    manifest = namespace.manifest("pod", priority_class=name, **PLAIN_POD_OPTIONS)
    # The controller has its own informer for priority classes, which may lag.
    cluster.wait_equal(
        "the annotation",
        lambda: cluster.api.create(manifest, params={"dryRun": "All"})["metadata"]["annotations"][ALLOW_PREEMPTION],
        allowed,
    )
    pod = namespace.submit("pod", priority_class=name, **PLAIN_POD_OPTIONS).state
    assert (pod.spec.priority, pod.spec.preemption_policy) == (value, "PreemptLowerPriority" if preempts else "Never")
    assert pod.metadata.annotations[ALLOW_PREEMPTION] == allowed


@spec("Verifying pod with no priority class")
def test_pod_without_a_class_may_be_preempted(namespace):
    assert namespace.submit(**PLAIN_POD_OPTIONS).state.metadata.annotations[ALLOW_PREEMPTION] == "true"


@spec("Verifying a pod is created in the test namespace")
def test_plain_pod_is_routed_to_yunikorn(cluster, namespace):
    cluster.nodes(1)
    pod = namespace.submit(**PLAIN_POD_OPTIONS).wait_running()
    assert pod.state.spec.scheduler_name == "yunikorn"
    assert pod.application().queue_name == namespace.path


@spec("Verifying a pod is created in the bypass namespace")
@pytest.mark.known_bug("YUNIKORN-3317", violates="O6b", on="pod/t*")
def test_pod_in_kube_system_keeps_its_scheduler(cluster, admission):
    cluster.nodes(1)
    cluster.start_kube_scheduler()
    pod = (
        Queue(cluster.context, "root.kube-system", "kube-system").submit(cluster.id, **PLAIN_POD_OPTIONS).wait_running()
    )
    assert pod.state.spec.scheduler_name == "default-scheduler"
    assert pod.application() is None


@spec("Verifying the scheduler configuration is overridden")
def test_validation_accepts_only_a_queue_configuration(cluster):
    config_map = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "data": {}})
    assert "not found in type" in cluster.rest.find_validation_error(config_map)
    assert cluster.rest.find_validation_error("partitions: [{name: default, queues: [{name: root}]}]") == ""


@spec("Configure the scheduler with an empty configmap")
def test_empty_config_map_gives_the_default_configuration(cluster, admission):
    def get_rule_names():
        return [rule["Name"] for rule in cluster.rest.get("config")["Partitions"][0]["PlacementRules"]]

    assert get_rule_names() == ["provided", "tag"]
    cluster.config.write({})
    cluster.wait_equal("the placement rules", get_rule_names, ["tag"])


@spec("Configure the scheduler with invalid configmap")
def test_invalid_config_map_is_rejected(cluster, admission):
    original_data = cluster.config.data()
    with pytest.raises(ApiError, match=r"(?s)validate-conf.*denied.*cannot unmarshal"):
        cluster.config.write(original_data | {"queues.yaml": "invalid"})
    assert cluster.config.data() == original_data


@spec("Check that annotation is added to a pod & cannot be modified")
def test_user_annotation_is_added_and_immutable(namespace):
    pod = namespace.submit(**PLAIN_POD_OPTIONS)
    assert get_user_info(pod)["user"] == "kubernetes-admin"
    assert "system:authenticated" in get_user_info(pod)["groups"]
    with pytest.raises(ApiError, match="user info annotation change is not allowed"):
        pod.patch({"metadata": {"annotations": {USER_INFO: json.dumps({"user": "other"})}}})


@pytest.mark.parametrize(
    "kind",
    [
        spec.case(f"Check that annotation is added to a {kind.replace('Dep', 'dep')}", kind, id=kind)
        for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob")
    ],
)
def test_controller_pods_are_annotated_with_the_submitter(cluster, namespace, kind):
    cluster.nodes(1)
    (pod,) = namespace.submit_workload(kind, **PLAIN_POD_OPTIONS).wait_pods(1).wait_running()
    assert get_user_info(pod)["user"] == "kubernetes-admin"
    assert pod.application().user == "kubernetes-admin"


@spec("Check that deployment is rejected when controller users are not trusted")
def test_untrusted_controllers_cannot_create_pods(cluster, namespace):
    cluster.configure({ACCESS_CONTROL_PREFIX + "trustControllers": "false"})
    pod = namespace.manifest("annotated", user="test", groups=["devops"], **PLAIN_POD_OPTIONS)
    cluster.wait(
        "the setting to take effect", lambda: not is_admitted(cluster, pod, headers=CONTROLLER_IMPERSONATION_HEADERS)
    )
    deployment = namespace.submit_workload("Deployment", **PLAIN_POD_OPTIONS)

    def get_condition_messages():
        return [condition["message"] for condition in cluster.api.get(deployment.path)["status"].get("conditions", [])]

    cluster.wait(
        "a denial",
        lambda: any("not allowed to set user annotation" in message for message in get_condition_messages()),
        get_condition_messages,
    )
    assert not deployment.pods()
    cluster.configure({ACCESS_CONTROL_PREFIX + "trustControllers": "true"})
    assert get_user_info(deployment.wait_pods(1)[0])["user"] == "kubernetes-admin"


@spec("Check that deployment is rejected when external user is not trusted")
def test_only_trusted_users_may_set_the_user_annotation(cluster, namespace):
    deployment = build_deployment_with_user_annotation(namespace)
    with pytest.raises(ApiError, match=r"kubernetes-admin.*not allowed to set user annotation"):
        cluster.create(deployment)
    cluster.configure({ACCESS_CONTROL_PREFIX + "externalUsers": "^kubernetes-admin$"})
    cluster.wait("the setting to take effect", lambda: is_admitted(cluster, deployment))
    cluster.create(deployment)
    (pod,) = cluster.wait("its pod", cluster.pods)
    assert get_user_info(pod) == {"user": "test", "groups": ["devops", "system:authenticated"]}


@spec("Check that replicaset is not modified if submitted by system user")
def test_rollout_creates_one_new_replica_set(cluster, namespace):
    def set_bypass(value):
        cluster.configure({ACCESS_CONTROL_PREFIX + "bypassAuth": json.dumps(value)})
        cluster.wait(
            "the setting to take effect",
            lambda: is_admitted(cluster, build_deployment_with_user_annotation(namespace)) == value,
        )

    cluster.nodes(1)
    set_bypass(True)
    deployment = namespace.submit_workload("Deployment", **PLAIN_POD_OPTIONS)
    (old_pod,) = deployment.wait_pods(1).wait_running()
    set_bypass(False)
    cluster.api.patch(deployment.path, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    old_pod.wait_gone()
    deployment.wait_phases(Running=1)
    replica_sets = cluster.api.get(f"/apis/apps/v1/namespaces/{namespace.namespace}/replicasets")["items"]
    assert sorted(replica_set["spec"]["replicas"] for replica_set in replica_sets) == [0, 1]
