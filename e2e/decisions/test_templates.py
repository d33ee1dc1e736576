"""Child templates, and the limits and properties of dynamic queues."""

import pytest

from e2e.decisions.admission_helpers import assert_application_is_held
from e2e.decisions.preemption_helpers import build_preemptor_options
from e2e.key_marks import at_startup, by_reload
from e2e.known_bug_marks import RESTART_RESETS_SUBMISSION_TIMES, build_bug_and_control
from e2e.well_known_keys import YK

pytestmark = pytest.mark.exclusive
PROPERTIES = {"application.sort.policy": "fair", "priority.offset": "7", "preemption.delay": "42s"}
TEMPLATE = {"max": 3, "guaranteed": 1, "max_applications": 2, "properties": PROPERTIES}
TEMPLATE_SETTINGS = ({"vcore": 300}, {"vcore": 100}, 2, PROPERTIES)
NO_SETTINGS = ({}, {}, 0, {})


@pytest.fixture(autouse=True)
def create_provided_queues(cluster):
    cluster.nodes(1, slots=20, simulated=True)
    cluster.configure(placementrules=[{"name": "provided", "create": True}])


def get_settings(queue):
    state = queue.state()
    return state.max_resource, state.guaranteed_resource, state.max_running_apps, state.properties


def create_dynamic_queue(cluster, name):
    queue = cluster.get_queue(name)
    queue.submit().wait_running()
    return queue


@pytest.mark.embedded_core
@by_reload("childtemplate.maxapplications", "childtemplate.properties")
def test_template_limits_each_dynamic_leaf(cluster):
    (static,) = cluster.queues({"": {"child_template": TEMPLATE}, "static": {}})
    by_size = create_dynamic_queue(cluster, "by-size")
    by_size.submit("too-large", size=3).wait_pending("Not enough queue quota")
    by_size.submit("fitting", size=2).wait_running()
    by_count = create_dynamic_queue(cluster, "by-count")
    second = by_count.submit("second").wait_running()
    third = assert_application_is_held(cluster, by_count.submit("third"))
    second.delete()
    third.wait_running()
    assert get_settings(by_size) == get_settings(by_count) == TEMPLATE_SETTINGS
    assert get_settings(static)[:3] == NO_SETTINGS[:3]
    state = by_size.state()
    if state.preemption_delay is not None:  # The REST API has these fields from 1.7 on.
        assert (state.sorting_policy, state.priority_offset, state.preemption_delay) == ("fair", 7, "42s")


@pytest.mark.embedded_core
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        pytest.param({"guaranteed": 2}, ({}, {"vcore": 200}, 0, {}), id="guaranteed"),
        pytest.param({"max_applications": 4}, ({}, {}, 4, {}), id="maxapplications"),
        pytest.param({"properties": PROPERTIES}, ({}, {}, 0, PROPERTIES), id="properties"),
    ],
)
def test_nearest_template_replaces_the_inherited_one(cluster, template, expected):
    cluster.queues({"": {"child_template": TEMPLATE}, "team": {"child_template": template}})
    assert get_settings(create_dynamic_queue(cluster, "team.dynamic")) == expected


@pytest.mark.embedded_core
def test_template_is_inherited_through_configured_and_dynamic_parents(cluster):
    cluster.queues({"": {"child_template": TEMPLATE}, "team": {}, "team.static": {}})
    assert get_settings(create_dynamic_queue(cluster, "team.dynamic")) == TEMPLATE_SETTINGS
    assert get_settings(create_dynamic_queue(cluster, "x.y.leaf")) == TEMPLATE_SETTINGS
    assert get_settings(cluster.get_queue("x.y")) == NO_SETTINGS


@pytest.mark.embedded_core
@by_reload("childtemplate.resources.guaranteed", "childtemplate.resources.max")
def test_reload_changes_and_removes_the_template_of_new_queues(cluster):
    parent, _ = cluster.queues({"team": {"child_template": {"max": 3, "guaranteed": 1}}, "team.static": {}})
    first = create_dynamic_queue(cluster, "team.first")
    parent.update(child_template={"max": 5})
    assert get_settings(create_dynamic_queue(cluster, "team.second")) == ({"vcore": 500}, {}, 0, {})
    parent.update(child_template={})
    assert get_settings(create_dynamic_queue(cluster, "team.third")) == NO_SETTINGS
    assert first.state().status == "Active"
    first.update(max=8)
    assert first.state().is_managed
    first.submit(size=7).wait_running()


@RESTART_RESETS_SUBMISSION_TIMES
@pytest.mark.embedded_core
@at_startup("childtemplate.maxapplications", "childtemplate.properties")
@at_startup("childtemplate.resources.guaranteed", "childtemplate.resources.max")
def test_restart_recreates_dynamic_queues_from_the_template(cluster, faults):
    cluster.queues({"": {"child_template": TEMPLATE}, "team": {}, "team.static": {}})
    queue = cluster.get_queue("team.dynamic")
    pod = queue.submit(size=3).wait_running()
    faults.restart_scheduler()
    pod.wait("to be recovered", pod.allocation)
    assert get_settings(queue) == TEMPLATE_SETTINGS
    queue.submit("excess").wait_pending("Not enough queue quota")


@pytest.mark.embedded_core
def test_namespace_annotations_override_the_template_of_a_dynamic_queue(cluster):
    (static,) = cluster.queues({"": {"child_template": TEMPLATE}, "static": {"max": 9}})
    annotations = {YK + "namespace.quota": '{"cpu": "500m"}', YK + "namespace.guaranteed": '{"cpu": "200m"}'}
    queue = cluster.namespace_queue(annotations | {YK + "namespace.maxApps": "4"})
    dynamic = cluster.get_queue("dynamic")
    for target in dynamic, static:
        queue.submit(size=4, annotations={YK + "queue": target.path}).wait_running()
    assert get_settings(dynamic) == ({"vcore": 500}, {"vcore": 200}, 4, PROPERTIES)
    assert get_settings(static)[:3] == ({"vcore": 900}, {}, 0)


@pytest.mark.embedded_core
def test_each_namespace_annotation_applies_without_the_others(cluster):
    cluster.queues({"": {"child_template": {"max": 3, "max_applications": 2}}})
    for name, value, expected in (
        ("quota", '{"cpu": "500m"}', ({"vcore": 500}, {}, 2)),
        ("guaranteed", '{"cpu": "200m"}', ({}, {"vcore": 200}, 2)),
        ("maxApps", "4", ({"vcore": 300}, {}, 4)),
    ):
        dynamic = cluster.get_queue(name.lower())
        namespace_queue = cluster.namespace_queue({f"{YK}namespace.{name}": value})
        namespace_queue.submit(name.lower(), annotations={YK + "queue": dynamic.path}).wait_running()
        assert get_settings(dynamic)[:3] == expected, name


@pytest.mark.embedded_core
def test_dynamic_queue_preempts_by_the_settings_of_its_template(cluster):
    (victim_queue,) = cluster.queues({"": {"child_template": build_preemptor_options(20)}, "static": {}})
    victim = victim_queue.submit(size=20).wait_running()
    cluster.get_queue("dynamic").submit(size=20).wait_bound()
    assert victim.phase == "Gone"


@pytest.mark.embedded_core
@pytest.mark.parametrize(
    "has_reload", build_bug_and_control("YUNIKORN-3610", True, False, violates="TEMPLATE", on="queue/*.dynamic")
)
def test_inherited_template_survives_a_reload(cluster, has_reload):
    cluster.queues({"": {"child_template": {"guaranteed": 2, "max": 4}}, "team": {}, "team.static": {}})
    if has_reload:
        cluster.queue("unrelated")
    queue = create_dynamic_queue(cluster, "team.dynamic")
    cluster.wait_equal("its settings", lambda: get_settings(queue), ({"vcore": 400}, {"vcore": 200}, 0, {}))
