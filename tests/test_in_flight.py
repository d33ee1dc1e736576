"""Files from a busy cluster.

fixtures/busy comes from benchmarks/busy_pairs.py on YuniKorn 1.9.0, at 5 new pods a second. Each dump has an object
list from 12 s earlier and one from 12 s later. A fault was planted about 30 s before the dump, on pods named faulted*.
"""

from pathlib import Path

import pytest

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.exemptions import ExemptionReason
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record.files import parse_dump, read_objects, read_text
from pytest_yunikorn.record.objects import Condition
from pytest_yunikorn.record.pairing import build_paired_record, build_record
from pytest_yunikorn.state.cluster_state import ClusterState
from tests.recorded import load_recording

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "busy"
ORDERS = ["earlier", "later"]


def load_dump(name):
    return parse_dump(name, read_text(str(FIXTURE_DIRECTORY / f"{name}.dump.json.gz")))


def load_record(name, order):
    dump = load_dump(name)
    if order == "no list":
        return build_record(dump)
    return build_paired_record(dump, read_objects(str(FIXTURE_DIRECTORY / f"{name}.{order}.json.gz")))


def get_violations(record):
    """Return the oracles that each object violates, by the object's own name."""
    oracles_by_name = {}
    for finding in evaluate_oracles(record).violations:
        for ref in finding.objects:
            oracles_by_name.setdefault(ref.rpartition("/")[2], set()).add(finding.oracle)
    return oracles_by_name


def find_pod(record, name):
    return next(pod for pod in record.final.pods if pod.name == name)


def remove_from_cache(record, pod):
    cache = record.final.dump.rm_diagnostics.cache
    key = pod.ref.removeprefix("pod/")
    del cache.pods[key], cache.scheduling_state[key]
    cache.statistics.pods -= 1
    cache.statistics.pods_assigned -= 1


def unbind_pod(record, pod):
    """Make a running pod allocated and assumed but not bound, as it is while its bind is in progress."""
    cache = record.final.dump.rm_diagnostics.cache
    key = pod.ref.removeprefix("pod/")
    pod.spec.node_name = ""
    for status in pod.status, cache.pods[key].status:
        status.phase = "Pending"
        status.conditions = []
    cache.scheduling_state[key].assumed = True
    cache.scheduling_state[key].all_volumes_bound = True
    cache.statistics.assumed += 1


@pytest.mark.parametrize("order", ORDERS)
def test_healthy_pair_holds_with_objects_in_flight(order):
    record = load_record("healthy", order)
    verdict = evaluate_oracles(record)
    assert (verdict.status, verdict.findings) == (Status.HOLDS, [])
    exemptions = [each for each in verdict.exemptions if each.reason is ExemptionReason.IN_FLIGHT]
    assert len({exemption.ref for exemption in exemptions}) > 20
    assert all(exemption.deadline > record.final.at for exemption in exemptions)


@pytest.mark.parametrize("order", [*ORDERS, "no list"])
@pytest.mark.parametrize("name", ["denied-bind", "recreated-node"])
def test_old_fault_is_the_only_violation(name, order):
    assert list(get_violations(load_record(name, order))) == ["faulted"]


@pytest.mark.parametrize("order", ORDERS)
def test_victim_that_is_never_deleted_is_the_only_violation(order):
    assert get_violations(load_record("denied-delete", order)) == {"faulted-2": {"RELEASE"}}


def test_old_pod_is_in_flight_while_the_scheduler_recovers():
    record = load_record("recreated-node", "later")
    record.final.dump.cluster_info[0].start_time = record.final.dump.timestamp - 3 * 10**9
    assert get_violations(record) == {}


def test_victim_is_in_flight_if_its_preemptor_may_have_preempted_after_the_list():
    record = load_record("denied-delete", "earlier")
    for ask in ClusterState(record).asks.values():
        ask.request_time = record.final.dump.timestamp - 5 * 10**9
    assert get_violations(record) == {}


@pytest.mark.parametrize(("order", "is_violated"), [("earlier", True), ("later", False)])
def test_allocation_of_a_deleted_pod_needs_an_earlier_list(order, is_violated):
    record = load_record("healthy", order)
    record.final.dump.config.extra.interval = "20ms"
    record.final.dump.timestamp += 8 * 10**9
    pod = find_pod(record, "resident-2")
    record.final.pods.remove(pod)
    remove_from_cache(record, pod)
    assert ("resident-2" in get_violations(record)) is is_violated


@pytest.mark.parametrize(("order", "is_violated"), [("earlier", False), ("later", True)])
def test_pod_that_the_cache_lacks_needs_a_later_list(order, is_violated):
    record = load_record("healthy", order)
    remove_from_cache(record, find_pod(record, "resident-2"))
    assert ("resident-2" in get_violations(record)) is is_violated


@pytest.mark.parametrize("was_unschedulable", [False, True])
def test_bind_of_an_old_pod_is_in_flight_only_if_the_pod_had_to_wait(was_unschedulable):
    record = load_record("healthy", "earlier")
    pod = find_pod(record, "resident-2")
    unbind_pod(record, pod)
    if was_unschedulable:
        pod.status.conditions = [Condition("PodScheduled", "False", "Unschedulable")]
    assert ("resident-2" in get_violations(record)) is not was_unschedulable


@pytest.mark.parametrize("is_edited_after_the_dump", [False, True])
def test_resource_version_dates_a_label_edit(is_edited_after_the_dump):
    record = load_record("healthy", "later")
    pod = find_pod(record, "resident-2")
    pod.metadata.labels["edited"] = "true"
    if is_edited_after_the_dump:
        pod.metadata.resource_version = str(max(int(each.metadata.resource_version) for each in record.final.pods) + 1)
    else:
        pod.metadata.resource_version = "1"
    assert get_violations(record) == ({} if is_edited_after_the_dump else {"resident-2": {"CACHE"}})


@pytest.mark.parametrize("order", [*ORDERS, "no list"])
@pytest.mark.parametrize(("excess_pod_count", "is_violated"), [(1, False), (1000, True)])
def test_sum_of_a_busy_queue_may_be_off_by_its_pods_in_flight(order, excess_pod_count, is_violated):
    record = load_record("healthy", order)
    queue = next(queue for path, queue in record.final.dump.queue_tree().items() if path.endswith(".work"))
    queue.allocated_resource["pods"] += excess_pod_count
    assert (queue.path in get_violations(record)) is is_violated


@pytest.mark.parametrize(
    ("other_deletion", "is_violated"), [("none", True), ("during the dump", False), ("after the list", False)]
)
def test_allocation_of_a_deleted_pod_in_an_idle_cluster(other_deletion, is_violated):
    record = load_recording("gang-1.9.0")
    record.history = None
    dump = record.final.dump
    dump.timestamp += 60 * 10**9
    pod = record.final.pods.pop()
    remove_from_cache(record, pod)
    if other_deletion == "during the dump":
        dump.partitions[0].capacity.used_capacity["pods"] += 1
    elif other_deletion == "after the list":
        remove_from_cache(record, record.final.pods[-1])
    assert bool(get_violations(record)) is is_violated
    assert get_violations(build_record(dump)) == {}


def test_configuration_is_checked_despite_churn():
    record = load_record("healthy", "later")
    queue = next(queue for path, queue in record.final.dump.queue_tree().items() if path.endswith(".work"))
    queue.priority_offset = 7
    assert get_violations(record) == {queue.path: {"RELOAD"}}


def test_old_pod_that_an_earlier_list_lacks_is_inconclusive():
    dump = load_dump("healthy")
    dump.timestamp += 3 * 10**9
    objects = read_objects(str(FIXTURE_DIRECTORY / "healthy.earlier.json.gz"))
    verdict = evaluate_oracles(build_paired_record(dump, [item for item in objects if item.name != "resident-2"]))
    assert verdict.status is Status.INCONCLUSIVE
    assert "either the objects are filtered" in verdict.inconclusive_reasons[0]
