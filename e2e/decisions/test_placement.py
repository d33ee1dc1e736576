"""Placement rules: each rule, with its parents, filters and `create`, and what happens when none matches."""

import pytest

from e2e.decisions.admission_helpers import REJECTED, assert_placements, submit_with_queue_name, wait_for_placement
from e2e.key_marks import by_reload, on_object
from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD, RESTART_RESETS_SUBMISSION_TIMES, build_bug_and_control
from e2e.well_known_keys import QUEUE, USER_INFO, YK

pytestmark = [APPLICATION_STARTS_WITHOUT_POD, pytest.mark.exclusive]
RECOVERY_QUEUE = "root.@recovery@"
# Validation accepts a fixed parent rule only for a queue that has `parent: true`.
EXPLICIT_PARENT = {"child_template": {}}


@pytest.fixture(autouse=True)
def node(cluster):
    return cluster.nodes(1, slots=40, simulated=True)[0]


def build_fixed_rule(path, **fields):
    return {"name": "fixed", "value": path, **fields}


@pytest.mark.embedded_core
@by_reload("queues.name", "queues.queues")
def test_provided_rule_selects_only_an_existing_leaf(cluster):
    leaf, parent, _, fallback = cluster.queues({"leaf": {}, "parent": {}, "parent.child": {}, "fallback": {}})
    cluster.configure(placementrules=[{"name": "Provided"}, build_fixed_rule(f"{cluster.root}.Fallback")])
    assert_placements(
        (leaf.submit("leaf"), leaf.path),
        (cluster.get_queue("LEAF").submit("upper-case"), leaf.path),
        (parent.submit("parent"), fallback.path),
        (cluster.get_queue("absent").submit("absent"), fallback.path),
        (submit_with_queue_name(cluster, "", "no-queue"), fallback.path),
    )


@pytest.mark.embedded_core
@by_reload("queues.parent")
def test_provided_rule_creates_queues_under_its_parent_rule(cluster):
    (leaf,) = cluster.queues({"": EXPLICIT_PARENT, "leaf": {}})
    user_rule = {"name": "user", "create": True, "parent": build_fixed_rule(cluster.root)}
    cluster.configure(placementrules=[{"name": "provided", "create": True, "parent": user_rule}])
    below_leaf = cluster.get_queue("leaf.below").submit("below-leaf")
    assert_placements(
        (submit_with_queue_name(cluster, "jobs", "unqualified", user="ann"), f"{cluster.root}.ann.jobs"),
        (submit_with_queue_name(cluster, "a.b.c", "dots", user="ann"), f"{cluster.root}.ann.a_dot_b_dot_c"),
        (submit_with_queue_name(cluster, "rooted", "prefix", user="ann"), f"{cluster.root}.ann.rooted"),
        (cluster.get_queue("x.y.Z").submit("qualified", user="ann"), f"{cluster.root}.x.y.z"),
        (below_leaf, REJECTED),
        (cluster.get_queue("price$").submit("invalid-path"), REJECTED),
        (submit_with_queue_name(cluster, "price$", "invalid-name"), REJECTED),
        (submit_with_queue_name(cluster, "jobs", "leaf-as-parent", user="leaf"), REJECTED),
        (submit_with_queue_name(cluster, "", "no-queue"), REJECTED),
    )
    queues = cluster.dump().queue_tree()
    assert [queues[f"{cluster.root}.{name}"].is_leaf for name in ("x", "x.y", "x.y.z")] == [False, False, True]
    assert not leaf.state().children
    message = below_leaf.application().rejected_message
    assert message.startswith(f"failed to create rule based queue {leaf.path}.below for application below-leaf-")
    assert message.endswith(f"creation of queue {leaf.path}.below failed parent is already a leaf: {leaf.path}")


@pytest.mark.embedded_core
@pytest.mark.parametrize("rule_name", ["provided", "user", "tag", "fixed"])
@by_reload("placementrules.name", "placementrules.create", "placementrules.value", "placementrules.parent")
def test_rule_obeys_its_create_flag_filter_and_parent(cluster, rule_name):
    (fallback,) = cluster.queues({"": EXPLICIT_PARENT, "fallback": {}})
    values = {"tag": {"value": "NameSpace"}, "fixed": {"value": "pool.Batch"}}
    generated = {"provided": "jobs", "user": "ann_dot_lee", "tag": cluster.namespace, "fixed": "pool.batch"}[rule_name]
    expected_path = f"{cluster.root}.{cluster.namespace}.{generated}"

    def configure_rule(*, create, create_parent):
        parent = {"name": "tag", "value": "namespace", "create": create_parent}
        parent["parent"] = build_fixed_rule(cluster.root, filter={"type": "deny", "groups": ["guests"]})
        rule = {"name": rule_name, "create": create, "parent": parent, "filter": {"users": ["ann.lee"]}}
        cluster.configure(placementrules=[rule | values.get(rule_name, {}), build_fixed_rule(fallback.path)])

    def submit(name, user="ann.lee", group="staff"):
        return submit_with_queue_name(cluster, "jobs", name, user=user, groups=[group])

    configure_rule(create=False, create_parent=True)
    assert_placements((submit("without-create"), fallback.path))
    configure_rule(create=True, create_parent=False)
    assert_placements((submit("without-parent"), fallback.path))
    configure_rule(create=True, create_parent=True)
    assert_placements(
        (submit("created"), expected_path),
        (submit("filtered", user="bob"), fallback.path),
        (submit("filtered-by-parent", group="guests"), fallback.path),
    )
    configure_rule(create=False, create_parent=False)
    assert_placements((submit("existing"), expected_path))


@pytest.mark.embedded_core
def test_rules_without_a_parent_generate_children_of_root(cluster):
    cluster.queues({"": EXPLICIT_PARENT})
    name = f"name-{cluster.id}"
    absent_parent = {"name": "user", "parent": build_fixed_rule(cluster.root)}
    rules = [
        {"name": "provided", "create": True, "parent": absent_parent},
        {"name": "tag", "value": "team", "create": True},
        {"name": "user", "create": True, "filter": {"users": [name]}},
        build_fixed_rule(f"fixed-{name}", create=True, filter={"users": ["ann"]}),
        {"name": "provided", "create": True},
    ]
    cluster.configure(placementrules=rules)
    assert_placements(
        (submit_with_queue_name(cluster, "jobs", "user", user=name, labels={"team": "ignored"}), f"root.{name}"),
        (submit_with_queue_name(cluster, "jobs", "fixed", user="ann"), f"root.fixed-{name}"),
        (submit_with_queue_name(cluster, f"provided-{name}", "provided"), f"root.provided-{name}"),
    )


@pytest.mark.embedded_core
@on_object("annotation yunikorn.apache.org/parentqueue")
def test_namespace_annotation_selects_the_parent_queue(cluster):
    _, _, fallback = cluster.queues({"team": {}, "team.static": {}, "fallback": {}})
    rule = {"name": "tag", "value": "namespace", "create": True}
    rule["parent"] = {"name": "tag", "value": "namespace.parentqueue"}
    cluster.configure(placementrules=[rule, build_fixed_rule(fallback.path)])
    annotated = cluster.namespace_queue({YK + "parentqueue": f"{cluster.root}.team"})
    assert_placements(
        (annotated.submit("annotated"), f"{cluster.root}.team.{annotated.namespace}"),
        (cluster.namespace_queue().submit("plain"), fallback.path),
    )


@pytest.mark.embedded_core
@pytest.mark.parametrize("filter_type", ["allow", "deny"])
@by_reload("placementrules.filter.type", "placementrules.filter.users", "placementrules.filter.groups")
def test_filter_matches_lists_and_regular_expressions(cluster, filter_type):
    target, fallback = cluster.queues({"target": {}, "fallback": {}})
    listed_path = target.path if filter_type == "allow" else fallback.path
    unlisted_path = fallback.path if filter_type == "allow" else target.path
    # Each filter's users and groups, a user that it lists, and a group that it lists.
    for users, groups, user, group in [
        (["ann"], ["dev"], "ann", "dev"),
        (["amy", "ann"], ["ops", "dev"], "ann", "dev"),
        (["^an+$"], ["^de[uv]$"], "annn", "deu"),
    ]:
        rule_filter = {"type": filter_type, "users": users, "groups": groups}
        cluster.configure(placementrules=[{"name": "provided", "filter": rule_filter}, build_fixed_rule(fallback.path)])
        assert_placements(
            (target.submit(user=user, groups=["other"]), listed_path),
            (target.submit(user="bob", groups=["first", group, "last"]), listed_path),
            (target.submit(user=f"{user}e", groups=[f"{group}s"]), unlisted_path),
            (target.submit(user=group, groups=[user]), unlisted_path),
        )


@pytest.mark.embedded_core
@pytest.mark.parametrize(
    "filter_type", build_bug_and_control("YUNIKORN-3545", "DENY", "deny", violates="ADMISSION", on="app/*")
)
def test_filter_type_is_case_insensitive(cluster, filter_type):
    (queue,) = cluster.queues({"staff": {}})
    cluster.configure(placementrules=[{"name": "provided", "filter": {"type": filter_type, "groups": ["visitors"]}}])
    placement = wait_for_placement(queue.submit(user="ann", groups=["visitors"]))
    cluster.settle()
    assert placement == REJECTED


@pytest.mark.embedded_core
def test_unmatched_application_uses_the_default_queue_or_is_rejected(cluster):
    leaf = cluster.queue("leaf", submit_acl="*")
    absent = cluster.get_queue("absent")
    cluster.get_queue("root").update(submit_acl="")
    cluster.configure(placementrules=[])
    assert_placements((leaf.submit("provided", user="bob"), leaf.path), (absent.submit("denied", user="bob"), REJECTED))
    default_queue = cluster.get_queue("root.default")
    default_queue.update(submit_acl="ann")
    assert_placements(
        (absent.submit("default", user="ann"), default_queue.path),
        (absent.submit("denied-by-default", user="bob"), REJECTED),
        (leaf.submit("still-provided", user="ann"), leaf.path),
    )


@pytest.mark.embedded_core
def test_removed_queue_drains_until_it_is_configured_again(cluster):
    cluster.require(yunikorn="1.7.0")
    parent, leaf, fallback = cluster.queues({"parent": {}, "parent.leaf": {}, "fallback": {}})
    cluster.configure(placementrules=[{"name": "provided", "create": True}, build_fixed_rule(fallback.path)])
    leaf.submit("first", app="old").wait_running()
    parent.remove()
    assert [queue.state().status for queue in (parent, leaf)] == ["Draining", "Draining"]
    assert_placements(
        (leaf.submit("same-application", app="old"), leaf.path),
        (leaf.submit("new-application"), fallback.path),
        (cluster.get_queue("parent.dynamic").submit("below-draining"), REJECTED),
    )
    cluster.queue("parent.leaf")
    assert_placements((leaf.submit("restored"), leaf.path))


@RESTART_RESETS_SUBMISSION_TIMES
@pytest.mark.embedded_core
def test_restart_recovers_a_running_pod_whose_queue_is_gone(cluster, faults):
    removed, kept = cluster.queues({"removed": {}, "kept": {}})
    cluster.configure(placementrules=[{"name": "provided"}])
    orphan = removed.submit("orphan").wait_running()
    survivor = kept.submit("survivor").wait_running()
    pending = removed.submit("pending", size=41).wait_asking()
    removed.remove()
    faults.restart_scheduler()
    for pod in orphan, survivor:
        pod.wait("to be recovered", pod.allocation)
    assert_placements(
        (orphan, RECOVERY_QUEUE),
        (survivor, kept.path),
        (pending, REJECTED),
        (removed.submit("new"), REJECTED),
        (cluster.get_queue(RECOVERY_QUEUE).submit("direct"), REJECTED),
    )


@pytest.mark.embedded_core
def test_pod_that_is_created_bound_is_never_rejected(cluster, node):
    queue = cluster.queue("existing")
    cluster.configure(placementrules=[{"name": "provided"}])
    placed = queue.submit("placed", spec={"nodeName": node.name})
    unmatched = cluster.get_queue("absent").submit("unmatched", spec={"nodeName": node.name})
    for pod in placed, unmatched:
        pod.wait("to be allocated", pod.allocation)
    assert_placements((placed, queue.path), (unmatched, RECOVERY_QUEUE))


@pytest.mark.known_bug("recovery-queue-accepts-submission", violates="ADMISSION", on="app/*")
@pytest.mark.embedded_core
def test_recovery_queue_cannot_be_created_by_a_rule(cluster, faults):
    cluster.configure(placementrules=[{"name": "provided", "create": True}])
    if RECOVERY_QUEUE in cluster.dump().queue_tree():
        faults.restart_scheduler()
    placement = wait_for_placement(cluster.get_queue(RECOVERY_QUEUE).submit())
    cluster.settle()
    assert placement == REJECTED


@pytest.mark.embedded_core
@on_object("label yunikorn.apache.org/queue", "annotation yunikorn.apache.org/queue", "label queue")
def test_canonical_label_overrides_the_annotation_and_the_legacy_label(cluster):
    by_label, by_annotation, by_legacy_label = cluster.queues({"label": {}, "annotation": {}, "legacy": {}})
    legacy_label = {"queue": by_legacy_label.path}
    assert_placements(
        (by_annotation.submit("all", labels=legacy_label | {QUEUE: by_label.path}), by_label.path),
        (by_annotation.submit("two", labels=legacy_label), by_annotation.path),
        (submit_with_queue_name(cluster, "", "one", labels=legacy_label), by_legacy_label.path),
    )
    by_label.submit("first", app="shared", user="ann").wait_running()
    second = by_annotation.submit("second", app="shared", user="bob")
    assert_placements((second, by_label.path))
    assert second.application().user == "ann"


@on_object("annotation yunikorn.apache.org/user.info", "label yunikorn.apache.org/username")
def test_user_comes_from_the_annotation_or_is_nobody(cluster, queue):
    user = f"user-{cluster.id}"
    label = {YK + "username": "labelled"}
    pods = [
        queue.submit(user="ann", groups=["dev", "ops"], labels=label),
        queue.submit(user=user),
        queue.submit(annotations={USER_INFO: "{"}),
        queue.submit(annotations={USER_INFO: '{"user": ""}'}),
        queue.submit(),
    ]
    applications = [pod.wait_running().application() for pod in pods]
    assert [application.user for application in applications] == ["ann", user, "nobody", "nobody", "nobody"]
    assert [application.groups for application in applications[:2]] == [["dev", "ops"], [user]]
    assert_placements((queue.submit("invalid", user="1 ann", groups=["dev"]), REJECTED))
    # Builds after 1.9 ignore the deprecated label.
    expected_users = {"labelled"} if cluster.subject.release else {"labelled", "nobody"}
    assert queue.submit(labels=label).wait_running().application().user in expected_users


@pytest.mark.known_bug("YUNIKORN-3593", violates="PROGRESS", on="pod/web-*")
@pytest.mark.embedded_core
def test_replacement_pod_runs_once_its_queue_exists(cluster):
    cluster.queue("existing")
    cluster.configure(placementrules=[{"name": "provided"}])
    workload = cluster.get_queue("late").submit_workload("ReplicaSet", "web")
    cluster.wait("three replacements to be rejected", lambda: workload.phases().count("Failed") > 3, workload.phases)
    cluster.queue("late")
    cluster.wait("a replacement to run", lambda: "Running" in workload.phases(), workload.phases)


@pytest.mark.embedded_core
def test_parent_rule_that_selects_a_leaf_rejects_the_application(cluster):
    _, fallback = cluster.queues({"": EXPLICIT_PARENT, "ann": {}, "fallback": {}})
    parent = {"name": "user", "create": True, "parent": build_fixed_rule(cluster.root)}
    rules = [
        {"name": "user", "filter": {"groups": ["user"]}},
        {"name": "tag", "value": "namespace", "filter": {"groups": ["tag"]}},
        {"name": "fixed", "value": "pool", "filter": {"groups": ["fixed"]}},
        {"name": "provided", "filter": {"groups": ["provided"]}},
    ]
    cluster.configure(placementrules=[*[rule | {"parent": parent} for rule in rules], build_fixed_rule(fallback.path)])
    for name in "user", "tag", "fixed", "provided":
        pod = submit_with_queue_name(cluster, "jobs", name, user="ann", groups=[name])
        assert wait_for_placement(pod) == REJECTED, name
        assert pod.application().rejected_message.endswith(f"parent rule returned a leaf queue: {cluster.root}.ann")


@pytest.mark.embedded_core
def test_invalid_queue_name_rejects_the_application_before_the_next_rule(cluster):
    fallback = cluster.queue("fallback")
    parent = {"name": "provided"}
    rules = [
        {"name": "user", "parent": parent, "filter": {"groups": ["user"]}},
        {"name": "tag", "value": "namespace", "parent": parent, "filter": {"groups": ["tag"]}},
        {"name": "fixed", "value": "pool", "parent": parent, "filter": {"groups": ["fixed"]}},
        {"name": "tag", "value": "namespace.parentqueue"},
        {"name": "provided"},
    ]
    cluster.configure(placementrules=[*rules, build_fixed_rule(fallback.path)])
    pods = [
        submit_with_queue_name(cluster, "price$", name, user="ann", groups=[name]) for name in ("user", "tag", "fixed")
    ]
    for name in "price$", "root.price$":
        pods.append(submit_with_queue_name(cluster, name))
        pods.append(cluster.namespace_queue({YK + "parentqueue": name}).submit(f"tagged-{len(pods)}"))
    assert_placements(*[(pod, REJECTED) for pod in pods])
    assert {pod.application().queue_name for pod in pods} == {""}


@pytest.mark.embedded_core
def test_deny_filter_without_users_and_groups_skips_its_rule(cluster):
    queue, fallback = cluster.queues({"provided": {}, "fallback": {}})
    cluster.configure(
        placementrules=[{"name": "provided", "filter": {"type": "deny"}}, build_fixed_rule(fallback.path)]
    )
    assert_placements((queue.submit(), fallback.path))


@pytest.mark.embedded_core
def test_filter_ignores_the_invalid_names_of_a_list(cluster):
    queue, fallback = cluster.queues({"provided": {}, "fallback": {}})
    rule_filter = {"users": ["ann", "b.*"], "groups": ["dev", "o.*"]}
    cluster.configure(placementrules=[{"name": "provided", "filter": rule_filter}, build_fixed_rule(fallback.path)])
    assert_placements(
        (queue.submit(user="ann", groups=["other"]), queue.path),
        (queue.submit(user="eve", groups=["dev"]), queue.path),
        (queue.submit(user="bob", groups=["ops"]), fallback.path),
    )
