"""Submit and admin ACLs: users, groups, wildcards, inheritance, and changes by a reload."""

import pytest

from e2e.decisions.admission_helpers import REJECTED, assert_placements, wait_for_placement
from e2e.key_marks import at_startup, by_reload
from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD, RESTART_RESETS_SUBMISSION_TIMES, build_bug_and_control

pytestmark = [APPLICATION_STARTS_WITHOUT_POD, pytest.mark.exclusive, pytest.mark.embedded_core]


@pytest.fixture(autouse=True)
def close_root_queue(cluster):
    """Access that root grants cannot be denied below it."""
    cluster.nodes(1, slots=40, simulated=True)
    cluster.get_queue("root").update(submit_acl="")


def submit_as(queue, user, *groups):
    # For a user without groups, the core reuses those of an earlier application.
    return queue.submit(user=user, groups=groups or ["unlisted"])


@pytest.mark.parametrize("option", ["submit_acl", "admin_acl"])
def test_acl_admits_listed_users_and_groups(cluster, option):
    acls = {"both": "amy,ann dev,ops", "users": "ann", "groups": " dev", "all": "*", "any-group": "ann *"}
    acls |= {"any-user": "* dev", "space": " ", "empty": ""}
    both, users, groups, everyone, any_group, any_user, space, empty = cluster.queues(
        {name: {option: acl} for name, acl in acls.items()}
    )
    assert_placements(
        (submit_as(both, "amy"), both.path),
        (submit_as(both, "ann"), both.path),
        (submit_as(both, "bob", "dev", "other"), both.path),
        (submit_as(both, "bob", "first", "second", "ops"), both.path),
        (submit_as(both, "dev", "ann"), REJECTED),
        (submit_as(both, "anna", "devs"), REJECTED),
        (submit_as(users, "ann"), users.path),
        (submit_as(users, "bob", "ann"), REJECTED),
        (submit_as(groups, "bob", "dev"), groups.path),
        (submit_as(groups, "dev"), REJECTED),
        (submit_as(everyone, "bob"), everyone.path),
        (submit_as(any_group, "bob"), any_group.path),
        (submit_as(any_user, "bob"), any_user.path),
        (submit_as(space, "bob"), REJECTED),
        (submit_as(empty, "bob"), REJECTED),
    )


def test_access_is_inherited_from_every_ancestor(cluster):
    _, _, leaf, sibling = cluster.queues(
        {
            "a": {"submit_acl": "ann", "admin_acl": "amy"},
            "a.b": {"admin_acl": " ops"},
            "a.b.leaf": {"submit_acl": "bob"},
            "a.sibling": {},
        }
    )
    cluster.get_queue("root").update(admin_acl="admin")
    assert_placements(
        *[(submit_as(leaf, user), leaf.path) for user in ("admin", "ann", "amy", "bob")],
        (submit_as(leaf, "eve", "ops"), leaf.path),
        (submit_as(leaf, "eve"), REJECTED),
        (submit_as(sibling, "bob", "ops"), REJECTED),
    )


def test_denied_rule_falls_through_to_the_next(cluster):
    _, static, fallback = cluster.queues(
        {"team": {"submit_acl": "ann"}, "team.static": {}, "fallback": {"submit_acl": "bob"}}
    )
    cluster.configure(placementrules=[{"name": "provided", "create": True}, {"name": "fixed", "value": fallback.path}])
    dynamic = cluster.get_queue("team.x.y")
    assert_placements((submit_as(static, "bob"), fallback.path), (submit_as(dynamic, "bob"), fallback.path))
    assert f"{cluster.root}.team.x" not in cluster.dump().queue_tree()
    assert_placements((submit_as(dynamic, "ann"), dynamic.path))
    assert_placements((submit_as(dynamic, "bob"), fallback.path), (submit_as(dynamic, "eve"), REJECTED))


@pytest.mark.parametrize("option", ["submit_acl", "admin_acl"])
@by_reload("queues.submitacl", "queues.adminacl")
def test_reload_replaces_an_acl_and_spares_admitted_applications(cluster, option):
    queue = cluster.queue(**{option: "*"})
    queue.submit(app="admitted", user="ann").wait_running()
    queue.update(**{option: "bob"})
    assert_placements(
        (submit_as(queue, "ann"), REJECTED),
        (submit_as(queue, "bob"), queue.path),
        (queue.submit(app="admitted", user="ann"), queue.path),
    )
    queue.update(**{option: ""})
    assert_placements((submit_as(queue, "bob"), REJECTED))


@RESTART_RESETS_SUBMISSION_TIMES
@at_startup("queues.submitacl", "queues.adminacl")
def test_acls_apply_after_a_restart(cluster, faults):
    queue = cluster.queue(submit_acl="ann", admin_acl=" ops")
    faults.restart_scheduler()
    assert_placements(
        (submit_as(queue, "ann"), queue.path),
        (submit_as(queue, "bob", "ops"), queue.path),
        (submit_as(queue, "bob"), REJECTED),
    )


@pytest.mark.parametrize(
    "user",
    build_bug_and_control(
        "acl-ignores-valid-names",
        "system:serviceaccount:ci:runner",
        "ci.runner@example.com",
        violates="ADMISSION",
        on="app/*",
    ),
)
def test_acl_admits_a_name_with_special_characters(cluster, user):
    queue = cluster.queue(submit_acl=user)
    placement = wait_for_placement(submit_as(queue, user))
    cluster.settle()
    assert placement == queue.path
