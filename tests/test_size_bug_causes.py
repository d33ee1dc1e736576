"""A wrong size explains a finding only if the finding does not exist by the core's sizes."""

import pytest
from msgspec.structs import replace

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.allocations import RequestMismatch
from pytest_yunikorn.oracles.checks.guarantee import GuaranteeNotMet
from pytest_yunikorn.oracles.checks.nodes import NodeOvercommitted
from pytest_yunikorn.oracles.checks.progress import SchedulablePodPending
from pytest_yunikorn.oracles.checks.quota import LimitExceededByBind
from pytest_yunikorn.record import objects
from tests.bug_causes import CauseBuilder
from tests.histories import to_resources

SIZE_FINDING_TYPES = RequestMismatch | NodeOvercommitted | LimitExceededByBind | SchedulablePodPending | GuaranteeNotMet


def set_allocated_size(record, app_id, size):
    """Set the core's size of the first pod on n1, which is the only pod of `app_id`."""
    for owner in record.final.dump.app(app_id), record.final.dump.core_nodes()["n1"]:
        owner.allocations[0].resource = size


def attribute_size_findings(record):
    """Return the bugs that explain findings, and the type and the pod of each finding that none explains."""
    findings = [each for each in evaluate_oracles(record).findings if isinstance(each, SIZE_FINDING_TYPES)]
    attribution = attribute_findings(findings, record)
    return [bug.id for bug in attribution.bugs], [(type(each), each.objects[0]) for each in attribution.unattributed]


@pytest.mark.parametrize(("later_size", "expected"), [(4, []), (5, [(NodeOvercommitted, "pod/ns/later")])])
def test_undercounted_pod_explains_only_an_overcommit_of_at_most_its_size(later_size, expected):
    run = CauseBuilder("1.6.0")
    run.run_pod("uncounted", size=0, resources=objects.Requirements({"cpu": "100m"}))
    run.run_pod("later", size=later_size)
    record = run.build()
    set_allocated_size(record, "uncounted", {"pods": 1})
    assert attribute_size_findings(record) == (["YUNIKORN-3039"], expected)


@pytest.mark.parametrize(
    ("bound_size", "later_size", "expected"),
    [(2, 3, []), (2, 4, [(NodeOvercommitted, "pod/ns/later")]), (1, 4, [(NodeOvercommitted, "pod/ns/later")])],
    ids=["fits", "too-large", "grown"],
)
def test_ignored_resize_explains_only_an_overcommit_of_at_most_its_difference(bound_size, later_size, expected):
    run = CauseBuilder("1.6.0")
    run.run_pod("resized", size=bound_size)
    pod = run.pods["resized"]
    container = replace(pod.spec.containers[0], resources=objects.Requirements({"cpu": "100m"}))
    status = objects.ContainerStatus(name=container.name, resources=objects.Requirements({"cpu": "200m"}))
    spec = replace(pod.spec, containers=[container])
    run._update(replace(pod, spec=spec, status=replace(pod.status, container_statuses=[status])))
    run.run_pod("later", size=later_size)
    record = run.build()
    set_allocated_size(record, "resized", to_resources(1) | {"pods": 1})
    assert attribute_size_findings(record) == (["YUNIKORN-3053"], expected)


@pytest.mark.parametrize(("counted_size", "expected"), [(1, []), (2, [(LimitExceededByBind, "pod/ns/undercounted")])])
def test_undercounted_pod_explains_its_bind_only_if_the_counted_size_is_within_the_maximum(counted_size, expected):
    run = CauseBuilder("1.6.0", maximum=1)
    run.run_pod("undercounted", size=counted_size, resources=objects.Requirements({"cpu": "300m"}))
    record = run.build()
    set_allocated_size(record, "undercounted", to_resources(counted_size) | {"pods": 1})
    assert attribute_size_findings(record) == (["YUNIKORN-3039"], expected)


def test_undercounted_pod_does_not_explain_an_earlier_bind():
    run = CauseBuilder("1.6.0", maximum=1)
    run.run_pod("earlier", size=2)
    run.wait(1)
    run.run_pod("uncounted", size=0, resources=objects.Requirements({"cpu": "100m"}))
    record = run.build()
    record.final.dump.app("uncounted").allocations[0].resource = {"pods": 1}
    assert (LimitExceededByBind, "pod/ns/earlier") in attribute_size_findings(record)[1]


@pytest.mark.parametrize(
    ("other_size", "guarantee", "expected_types"),
    [(1, 0, [SchedulablePodPending]), (3, 0, []), (4, 2, [GuaranteeNotMet]), (4, 1, [])],
    ids=["fits", "does-not-fit", "within-guarantee", "beyond-guarantee"],
)
def test_doubled_sidecar_does_not_explain_that_a_pod_is_pending(other_size, guarantee, expected_types):
    run = CauseBuilder("1.8.0", guaranteed=guarantee)
    run.configure_queue("root.b")
    for index in range(other_size):
        run.run_pod(f"other-{index}", "root.b")
    sidecar = objects.Container("sidecar", objects.Requirements({"cpu": "100m"}), restart_policy="Always")
    run.submit("doubled", size=0, init_containers=[sidecar])
    run.wait(60)
    record = run.build()
    record.final.dump.app("doubled").requests[0].resource = {"vcore": 200, "pods": 1}
    assert attribute_size_findings(record) == (["YUNIKORN-3206"], [(each, "pod/ns/doubled") for each in expected_types])
