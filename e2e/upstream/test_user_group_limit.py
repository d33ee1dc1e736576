"""Upstream's suite user_group_limit."""

import json
from urllib.parse import quote

import pytest
import yaml

from e2e.decisions.event_helpers import CoreEventLog
from e2e.upstream.marks import Suite
from e2e.well_known_keys import USER_INFO
from pytest_yunikorn import ApiError, KubeApi

spec = Suite("user_group_limit")
USER_ALIASES = ("u1", "u2", "any_user")
GROUP_BY_USER = {"u1": "g1", "u2": "g2"}
POD_MEGABYTES = 30
APP_CANNOT_RUN_FOR_QUOTA = 215


class Tenants:
    """The users u1 and u2 and their groups g1 and g2. These are aliases of names that are unique to the test."""

    def __init__(self, cluster, user="u1", group="g1"):
        self.cluster = cluster
        prefixes = {"u1": user, "g1": group, "u2": "u2", "g2": "g2"}
        self.names = {alias: f"{prefix}-{cluster.id}" for alias, prefix in prefixes.items()}
        self.names |= {"any_user": "*", "any_group": "*"}
        cluster.nodes(1)

    def build_limits(self, **limits):
        """Return a queue's `limits` from arguments such as u1=(max_applications, max_megabytes)."""
        entries = []
        for alias, (max_applications, max_megabytes) in limits.items():
            key = "users" if alias in USER_ALIASES else "groups"
            entries.append(
                {
                    key: [self.names[alias]],
                    "maxapplications": max_applications,
                    "maxresources": {"memory": f"{max_megabytes}M"},
                }
            )
        return entries

    def submit_pod(self, queue, user):
        """Submit one pod to `queue` as `user`, in a new application."""
        group = GROUP_BY_USER[user]
        return queue.submit(size={"memory": f"{POD_MEGABYTES}M"}, user=self.names[user], groups=[self.names[group]])

    def run_pods(self, queue, user, count):
        """Submit `count` pods as `user`, and return them once all are running."""
        pods = [self.submit_pod(queue, user) for _ in range(count)]
        return [pod.wait_running() for pod in pods]

    def assert_next_pod_is_blocked(self, queue, user, limit_kind):
        """Submit and return a pod that must stay pending. `limit_kind` is "memory" or "count" (of applications)."""
        if limit_kind == "memory":
            return self.submit_pod(queue, user).wait_pending("Not enough user quota")
        events = CoreEventLog(self.cluster)
        pod = self.submit_pod(queue, user)
        pod.wait(
            "to be blocked by maxapplications",
            lambda: pod.node or events.list_events(pod.state.app_id, [APP_CANNOT_RUN_FOR_QUOTA]),
        )
        assert not pod.node
        return pod

    def assert_usage(self, alias, queue, pods):
        """Assert that the tracker of the user or group `alias` accounts for exactly `pods` in `queue`."""
        if alias == "any_group":
            trackers = self.cluster.rest.get("partition", "default", "usage", "groups")
            (tracker,) = [candidate for candidate in trackers if candidate["groupName"] == "*"]
        else:
            kind = "user" if alias in USER_ALIASES else "group"
            # The core unescapes this name twice.
            tracker = self.cluster.rest.get("partition", "default", "usage", kind, quote(self.names[alias], safe=""))
        entry = tracker["queues"]
        while entry["queuePath"] != queue.path:
            (entry,) = [child for child in entry["children"] if f"{queue.path}.".startswith(child["queuePath"] + ".")]
        usage = entry["resourceUsage"].get("Resources", entry["resourceUsage"])  # 1.6 nests it under "Resources".
        assert usage == {"pods": len(pods), "memory": len(pods) * POD_MEGABYTES * 10**6}
        assert sorted(entry["runningApplications"]) == sorted(pod.state.app_id for pod in pods)


@pytest.mark.parametrize(
    ("limits", "limit_kind", "tracked_alias"),
    [
        spec.case("Verify_maxresources_with_a_specific_user_limit", {"u1": (2, 50)}, "memory", "u1", id="user-memory"),
        spec.case(
            "Verify_maxapplications_with_a_specific_user_limit", {"u1": (1, 100)}, "count", "u1", id="user-count"
        ),
        spec.case(
            "Verify_maxresources_with_a_specific_group_limit", {"g1": (2, 50)}, "memory", "g1", id="group-memory"
        ),
        spec.case(
            "Verify_maxapplications_with_a_specific_group_limit", {"g1": (1, 100)}, "count", "g1", id="group-count"
        ),
        spec.case(
            "Verify_maxresources_with_user_limit_lower_than_group_limit",
            {"u1": (2, 50), "g1": (2, 100)},
            "memory",
            "u1",
            id="user-lower",
        ),
        spec.case(
            "Verify_maxresources_with_group_limit_lower_than_user_limit",
            {"u1": (2, 100), "g1": (2, 50)},
            "memory",
            "u1",
            id="group-lower",
        ),
    ],
)
@pytest.mark.embedded_core
def test_limit_applies_to_one_tenant_in_one_queue(cluster, limits, limit_kind, tracked_alias):
    tenants = Tenants(cluster)
    limited_queue, unlimited_queue = cluster.queues({"q1": {"limits": tenants.build_limits(**limits)}, "q2": {}})
    first_pods = tenants.run_pods(limited_queue, "u1", 1)
    blocked_pod = tenants.assert_next_pod_is_blocked(limited_queue, "u1", limit_kind)
    unlimited_pods = tenants.run_pods(unlimited_queue, "u1", 2)
    other_user_pods = tenants.run_pods(limited_queue, "u2", 2)
    tenants.assert_usage(tracked_alias, limited_queue, first_pods)
    tenants.assert_usage("u1", unlimited_queue, unlimited_pods)
    tenants.assert_usage("u2", limited_queue, other_user_pods)
    assert not blocked_pod.node


@pytest.mark.parametrize(
    ("limits", "limit_kind"),
    [
        spec.case(
            "Verify_maxresources_with_a_wildcard_user_limit",
            {"u1": (2, 100), "any_user": (2, 50)},
            "memory",
            id="user-memory",
        ),
        spec.case(
            "Verify_maxapplications_with_a_wildcard_user_limit",
            {"u1": (2, 100), "any_user": (1, 100)},
            "count",
            id="user-count",
        ),
        spec.case(
            "Verify_maxresources_with_a_wildcard_group_limit",
            {"g1": (2, 100), "any_group": (2, 50)},
            "memory",
            id="group-memory",
        ),
        spec.case(
            "Verify_maxapplications_with_a_wildcard_group_limit",
            {"g1": (2, 100), "any_group": (1, 100)},
            "count",
            id="group-count",
        ),
    ],
)
@pytest.mark.embedded_core
def test_wildcard_limit_applies_to_unlisted_tenants(cluster, limits, limit_kind):
    tenants = Tenants(cluster)
    queue = cluster.queue(limits=tenants.build_limits(**limits))
    listed_user_pods = tenants.run_pods(queue, "u1", 2)
    other_user_pods = tenants.run_pods(queue, "u2", 1)
    tenants.assert_next_pod_is_blocked(queue, "u2", limit_kind)
    tenants.assert_usage("u1", queue, listed_user_pods)
    tenants.assert_usage("u2", queue, other_user_pods)


@pytest.mark.parametrize(
    ("alias", "names"),
    [
        spec.case(
            "Verify_maxresources_with_a_valid_user_name_and_specific_user_limit", "u1", {"user": "u_#/@:."}, id="user"
        ),
        spec.case(
            "Verify_maxresources_with_a_valid_group_name_and_specific_group_limit", "g1", {"group": "g_:."}, id="group"
        ),
    ],
)
@pytest.mark.embedded_core
def test_limit_applies_to_a_name_with_all_special_characters(cluster, alias, names):
    tenants = Tenants(cluster, **names)
    queue = cluster.queue(limits=tenants.build_limits(**{alias: (2, 50)}))
    first_pods = tenants.run_pods(queue, "u1", 1)
    tenants.assert_next_pod_is_blocked(queue, "u1", "memory")
    tenants.assert_usage(alias, queue, first_pods)


@pytest.mark.parametrize(
    ("alias", "wildcard", "tracked_alias"),
    [
        spec.case("Verify user limit and wildcard user limit", "u1", "any_user", "u2", id="user"),
        spec.case("Verify group limit and wildcard group limit", "g1", "any_group", "any_group", id="group"),
    ],
)
@pytest.mark.embedded_core
def test_wildcard_limit_can_be_raised_by_a_reload(cluster, alias, wildcard, tracked_alias):
    tenants = Tenants(cluster)
    queue = cluster.queue(limits=tenants.build_limits(**{alias: (1, 50), wildcard: (2, 200)}))
    tenants.run_pods(queue, "u1", 1)
    blocked_pod = tenants.assert_next_pod_is_blocked(queue, "u1", "count")
    running_pods = tenants.run_pods(queue, "u2", 2)
    third_pod = tenants.assert_next_pod_is_blocked(queue, "u2", "count")
    queue.update(limits=tenants.build_limits(**{alias: (1, 50), wildcard: (3, 200)}))
    tenants.assert_usage(tracked_alias, queue, [*running_pods, third_pod.wait_running()])
    tenants.assert_next_pod_is_blocked(queue, "u2", "count")
    assert not blocked_pod.node


@spec("Verify_Queue_Name_With_Special_Characters")
@pytest.mark.embedded_core
def test_queue_name_with_all_special_characters_is_usable(cluster):
    cluster.nodes(1)
    queue = cluster.queue("a_-#/@:1")
    assert cluster.rest.get("partition", "default", "queue", quote(queue.path, safe=""))["queuename"] == queue.path
    assert queue.submit().wait_running().application().queue_name == queue.path


@spec("Verify_Queue_Name_With_Disallowed_Special_Characters")
def test_invalid_queue_name_does_not_block_the_next_update(cluster, admission):
    invalid_yaml = "partitions: [{name: default, queues: [{name: root, queues: [{name: money$}]}]}]"
    with pytest.raises(ApiError, match=r"denied the request: .*invalid.* name"):
        cluster.config.write(cluster.config.data() | {"queues.yaml": invalid_yaml})
    queue = cluster.queue("legal")
    assert {queue.path, "root.money$"} & cluster.dump().queue_tree().keys() == {queue.path}


@spec("Verify User info for the non kube admin user")
def test_user_limit_applies_to_a_service_account(cluster, admission, tmp_path):
    cluster.nodes(1)
    user = f"system:serviceaccount:{cluster.namespace}:default"
    rbac = "rbac.authorization.k8s.io"
    queue = cluster.queue(limits=[{"users": [user], "maxresources": {"vcore": "100m"}}])
    common_fields = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "pods", "namespace": cluster.namespace}}
    cluster.create(
        common_fields | {"kind": "Role", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]}
    )
    role = {"apiGroup": rbac, "kind": "Role", "name": "pods"}
    cluster.create(
        common_fields | {"kind": "RoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": user}]}
    )
    token = cluster.api.json(
        "POST", f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/default/token", {"spec": {}}
    )
    kubeconfig = yaml.safe_load(cluster.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {"token": token["status"]["token"]}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    account_api = KubeApi(tmp_path / "kubeconfig")

    def submit_as_account(name):
        cluster.wait("the role binding to take effect", lambda: account_api.create(queue.manifest(name), ignore=[403]))
        return cluster.wait("its pod", lambda: [pod for pod in cluster.pods() if pod.name == name])[0]

    user_info = json.loads(submit_as_account("first").wait_running().state.metadata.annotations[USER_INFO])
    assert user_info["user"] == user
    assert f"system:serviceaccounts:{cluster.namespace}" in user_info["groups"]
    submit_as_account("second").wait_pending("Not enough user quota")
