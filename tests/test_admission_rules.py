"""The rules of ADMISSION, TEMPLATE and the limits of QUOTA, on constructed histories."""

import json

import pytest

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.policy.placement_rules import RECOVERY_QUEUE
from pytest_yunikorn.record import dump
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import CoreEventGap, PodBoundByTest
from pytest_yunikorn.record.objects import QUEUE, USER_INFO
from tests.histories import NAMESPACE, RunBuilder, find_exemption_reasons, find_violations, to_quantities, to_resources

REJECTED = ""


class AdmissionRun(RunBuilder):
    """A run with the leaves root.a and root.b, whose applications have users and submission events."""

    def __init__(self, *rules, release="1.9.0"):
        self.identities = {}
        super().__init__(release)
        self.partition.placement_rules = list(rules)
        self.add_node(slots=20)
        self.configure_queue("root.a")
        self.configure_queue("root.b")

    def add_event(self, object_type, change_type, detail, object_id, reference_id="", message=""):
        self.wait(0.01)
        events = self.history.core_events
        events.append(
            CoreEvent(self.now, 0, len(events), object_type, change_type, detail, object_id, reference_id, message)
        )

    def place(self, name, requested, outcome, user="ann", groups=("dev",), created=(), message="", **options):
        """Submit a pod for `requested`. The core creates the queues `created`, and decides on `outcome`."""
        self.identities[name] = (user, list(groups))
        annotations = {QUEUE: requested, USER_INFO: json.dumps({"user": user, "groups": groups})}
        self.submit(name, outcome, annotations=annotations, **options)
        self.history.core_events.pop()
        self.add_event(ObjectType.APPLICATION, ChangeType.ADD, ChangeDetail.APPLICATION_NEW, name)
        for path in created:
            self.add_event(ObjectType.QUEUE, ChangeType.ADD, ChangeDetail.QUEUE_DYNAMIC, path)
        if outcome == REJECTED:
            self.add_event(
                ObjectType.APPLICATION, ChangeType.SET, ChangeDetail.APPLICATION_REJECTED, name, message=message
            )
        else:
            self.add_event(ObjectType.QUEUE, ChangeType.ADD, ChangeDetail.QUEUE_APPLICATION, outcome, name)
            self.add_event(ObjectType.APPLICATION, ChangeType.ADD, 201, name, name)

    def start(self, name, queue="root.a", **options):
        self.place(name, queue, queue, **options)
        self.bind(name)

    def remove_queue(self, name):
        root = self.partition.queues[0]
        root.queues = [queue for queue in root.queues if queue.name != name]
        self.reload()

    def build(self):
        record = super().build()
        for app in record.final.dump.applications:
            app.user, app.groups = self.identities[app.id]
        return record


def list_findings(record, oracle):
    return [finding for finding in evaluate_oracles(record).violations if finding.oracle == oracle]


def is_admitted_correctly(run):
    return not list_findings(run.build(), "ADMISSION")


def list_bug_ids(record, oracle):
    return [bug.id for bug in attribute_findings(list_findings(record, oracle), record).bugs]


def build_rule(name, value="", **fields):
    return {"Name": name, "Value": value} | {key.title(): each for key, each in fields.items()}


FALLBACK = build_rule("fixed", "b")


@pytest.mark.parametrize(
    ("rules", "requested", "right", "wrong"),
    [
        ([], "root.a", "root.a", REJECTED),
        ([], "A", "root.a", "root.b"),
        ([], "root.x", REJECTED, "root.x"),
        ([], "root.x", REJECTED, RECOVERY_QUEUE),
        ([build_rule("provided", create=True)], "x.y", "root.x_dot_y", "root.x.y"),
        ([build_rule("provided", create=True)], "root.a.x", REJECTED, "root.a.x"),
        ([build_rule("provided", create=True)], "root.x$", REJECTED, "root.x$"),
        ([build_rule("provided"), FALLBACK], "root.a", "root.a", "root.b"),
        ([build_rule("provided"), FALLBACK], "", "root.b", REJECTED),
        ([build_rule("user", create=True)], "root.a", "root.ann", "root.a"),
        ([build_rule("tag", "Namespace", create=True)], "", f"root.{NAMESPACE}", REJECTED),
        ([build_rule("tag", "team", create=True), FALLBACK], "", "root.b", "root.team"),
        (
            [build_rule("user", create=True, parent=build_rule("fixed", "x.y", create=True))],
            "",
            "root.x.y.ann",
            "root.ann",
        ),
        ([build_rule("user", create=True, parent=build_rule("fixed", "x")), FALLBACK], "", "root.b", "root.x.ann"),
        (
            [build_rule("user", create=True, parent=build_rule("tag", "namespace.parentqueue", create=True))],
            "",
            "root.any.parent.ann",
            "root.any.bob",
        ),
        ([build_rule("provided", filter={"Users": ["bob", "ann"]}), FALLBACK], "a", "root.a", "root.b"),
        ([build_rule("provided", filter={"Users": ["an"]}), FALLBACK], "a", "root.b", "root.a"),
        ([build_rule("provided", filter={"Groups": ["^d"]}), FALLBACK], "a", "root.a", "root.b"),
        ([build_rule("provided", filter={"Type": "Deny", "Groups": ["dev"]}), FALLBACK], "a", "root.b", "root.a"),
    ],
)
def test_placement_follows_the_rules(rules, requested, right, wrong):
    for outcome in right, wrong:
        run = AdmissionRun(*rules)
        run.place("p", requested, outcome)
        assert is_admitted_correctly(run) == (outcome == right)


@pytest.mark.parametrize("field", ["submit_acl", "admin_acl"])
@pytest.mark.parametrize(
    ("acl", "is_granted"),
    [("*", True), ("bob,ann", True), (" ops,dev", True), ("dev ann", False), (" ", False), ("", False)],
)
def test_placement_follows_inherited_acls(field, acl, is_granted):
    for outcome in "root.a.leaf", REJECTED:
        run = AdmissionRun()
        run.partition.queues[0].submit_acl = ""
        run.configure_queue("root.a", **{field: acl})
        run.configure_queue("root.a.leaf")
        run.place("p", "root.a.leaf", outcome)
        assert is_admitted_correctly(run) == (is_granted == bool(outcome))


@pytest.mark.parametrize("outcome", ["root.default", REJECTED])
def test_unmatched_application_goes_to_the_default_queue(outcome):
    run = AdmissionRun()
    run.configure_queue("root.default")
    run.place("p", "root.x", outcome)
    assert is_admitted_correctly(run) == bool(outcome)


@pytest.mark.parametrize("outcome", [RECOVERY_QUEUE, "root.b"])
def test_bound_pod_may_go_to_the_recovery_queue(outcome):
    run = AdmissionRun()
    run.place("p", "root.x", outcome)
    run.history.events.append(PodBoundByTest(f"pod/{NAMESPACE}/p", "n1"))
    run.bind("p")
    assert is_admitted_correctly(run) == (outcome == RECOVERY_QUEUE)


@pytest.mark.parametrize(
    ("release", "is_gone", "expected"),
    [("1.9.0", False, "root.b"), ("1.9.0", True, "root.a"), ("1.6.0", False, "root.a")],
)
def test_draining_queue_is_skipped_until_it_is_gone(release, is_gone, expected):
    for outcome in "root.a", "root.b":
        run = AdmissionRun(build_rule("provided", create=True), FALLBACK, release=release)
        run.remove_queue("a")
        if is_gone:
            run.add_event(ObjectType.QUEUE, ChangeType.REMOVE, ChangeDetail.NONE, "root.a")
        run.place("p", "root.a", outcome)
        assert is_admitted_correctly(run) == (outcome == expected)


@pytest.mark.parametrize("is_concurrent", [True, False])
def test_either_configuration_is_allowed_only_during_a_reload(is_concurrent):
    run = AdmissionRun()
    run.configure_queue("root.x")
    run.place("p", "root.x", REJECTED)
    if is_concurrent:
        run.history.reloads[-1].active_at = run.now
    assert is_admitted_correctly(run) == is_concurrent


def test_lost_events_and_gang_rejections_are_exempt():
    run = AdmissionRun()
    run.place("p", "root.a", REJECTED, message="queue root.a cannot fit application p: task group request is larger")
    assert "rejected-after-placement" in find_exemption_reasons(run.build())
    run.place("q", "root.a", "root.b")
    assert not is_admitted_correctly(run)
    run.history.events.append(CoreEventGap("overflow", 0))
    assert is_admitted_correctly(run)


@pytest.mark.parametrize("identity", [("ann", ["dev"]), ("bob", ["dev"]), ("ann", ["dev", "ops"])])
def test_application_has_the_user_and_groups_of_its_pod(identity):
    run = AdmissionRun()
    run.start("p")
    run.identities["p"] = identity
    assert find_violations(run.build()) == (set() if identity == ("ann", ["dev"]) else {"WrongIdentity"})


@pytest.mark.parametrize("phase", ["Failed", "Pending"])
def test_pod_of_a_rejected_application_must_fail(phase):
    run = AdmissionRun()
    run.place("p", "root.x", REJECTED)
    record = run.build()
    (app,) = record.final.dump.applications
    app.state = "Rejected"
    record.final.pods[0].status.phase = phase
    assert bool(list_findings(record, "PROGRESS")) == (phase == "Pending")


def build_template_record(sizes=(1,), has_annotation=False, **settings):
    """Return a run in which root.a has a template with a maximum of 2, and root.a.team.x has `settings`."""
    run = AdmissionRun(build_rule("provided", create=True))
    resources = dump.ConfiguredResources(max=to_quantities(2))
    run.configure_queue("root.a", child_template=dump.ConfiguredTemplate(3, {"key": "value"}, resources))
    run.configure_queue("root.a.team")
    run.configure_queue("root.a.team.static")
    for index, size in enumerate(sizes):
        run.start(f"p{index}", "root.a.team.x", size=size, created=[] if index else ["root.a.team.x"])
    if has_annotation:
        run.add_event(ObjectType.QUEUE, ChangeType.SET, ChangeDetail.QUEUE_MAXIMUM, "root.a.team.x")
    record = run.build()
    queues = record.final.dump.queue_tree()
    queues["root.a"].template = dump.QueueTemplate(3, to_resources(2), {}, {"key": "value"})
    settings = {"max_resource": to_resources(2), "max_running_apps": 3, "properties": {"key": "value"}} | settings
    queues["root.a.team"].children.append(dump.Queue("root.a.team.x", is_leaf=True, **settings))
    return record


@pytest.mark.parametrize(
    "settings",
    [
        {"max_resource": {}},
        {"max_resource": to_resources(3)},
        {"guaranteed_resource": to_resources(2)},
        {"max_running_apps": 0},
        {"properties": {}},
    ],
)
def test_dynamic_queue_has_the_inherited_template(settings):
    assert not list_findings(build_template_record(), "TEMPLATE")
    assert [each.ref for each in list_findings(build_template_record(**settings), "TEMPLATE")] == [
        "queue/root.a.team.x"
    ]


def test_namespace_annotations_may_override_a_template():
    record = build_template_record(has_annotation=True, max_resource=to_resources(9), max_running_apps=7)
    assert not list_findings(record, "TEMPLATE")


def test_parent_reports_its_configured_template():
    record = build_template_record()
    record.final.dump.queue_tree()["root.a"].template.max_applications = 4
    assert [finding.ref for finding in list_findings(record, "TEMPLATE")] == ["queue/root.a"]


def test_binds_keep_to_the_maximum_of_a_dynamic_queue():
    assert not list_findings(build_template_record(sizes=(1, 1)), "QUOTA")
    assert [finding.ref for finding in list_findings(build_template_record(sizes=(1, 2)), "QUOTA")] == ["pod/ns/p1"]


def build_limit(kind, name, slots=0, applications=0):
    return {kind: [name], "MaxResources": to_quantities(slots), "MaxApplications": applications}


@pytest.mark.parametrize(
    ("first_groups", "second_groups", "is_shared"),
    [
        (["dev"], ["dev"], True),
        (["dev"], ["ops", "dev"], True),
        (["dev"], ["ops"], False),
        (["dev"], ["other"], False),
        (["other"], ["another"], True),
    ],
)
def test_binds_keep_to_the_limit_of_the_tracked_group(first_groups, second_groups, is_shared):
    run = AdmissionRun()
    run.configure_queue("root.a", limits=[build_limit("Groups", name, slots=2) for name in ("dev", "ops", "*")])
    run.start("p", groups=first_groups, size=2)
    run.start("q", user="bob", groups=second_groups)
    assert find_violations(run.build()) == ({"LimitExceededByBind"} if is_shared else set())


def test_group_is_not_charged_for_an_application_that_predates_its_limit():
    run = AdmissionRun()
    run.start("p", size=2)
    run.configure_queue("root.a", limits=[build_limit("Groups", "dev", slots=2)])
    run.start("q", size=2)
    assert find_violations(run.build()) == set()
    run.start("r")
    assert find_violations(run.build()) == {"LimitExceededByBind"}


@pytest.mark.parametrize("removes_sibling_limit", [True, False])
def test_exceeded_group_limit_is_a_known_bug_only_after_a_removal(removes_sibling_limit):
    run = AdmissionRun()
    run.partition.queues[0].limits = [build_limit("Groups", "dev", slots=2)]
    run.configure_queue("root.b", limits=[build_limit("Groups", "dev", slots=1)])
    run.start("p", size=2)
    if removes_sibling_limit:
        run.configure_queue("root.b")
    run.start("q")
    record = run.build()
    assert find_violations(record) == {"LimitExceededByBind"}
    assert list_bug_ids(record, "QUOTA") == (["YUNIKORN-3645"] if removes_sibling_limit else [])


@pytest.mark.parametrize("change", ["none", "first ends", "limit is removed"])
@pytest.mark.parametrize(
    "fields",
    [
        {"max_applications": 1},
        {"limits": [build_limit("Users", "ann", applications=1)]},
        {"limits": [build_limit("Users", "*", applications=1)]},
        {"limits": [build_limit("Groups", "dev", applications=1)]},
    ],
)
def test_starts_keep_to_application_limits(fields, change):
    run = AdmissionRun()
    run.configure_queue("root.a", **fields)
    run.start("p")
    run.start("elsewhere", "root.b")
    if change == "first ends":
        run.delete("p")
    elif change == "limit is removed":
        run.configure_queue("root.a")
    run.start("q")
    record = run.build()
    assert [finding.ref for finding in list_findings(record, "QUOTA")] == (["pod/ns/q"] if change == "none" else [])
    assert list_bug_ids(record, "QUOTA") == []
