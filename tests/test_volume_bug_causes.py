"""Each bug in binding volumes is recognised only by its own cause."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.checks.placement import BoundButNotAllocated
from pytest_yunikorn.oracles.checks.progress import PodWithoutAsk
from pytest_yunikorn.oracles.checks.shim import AssumedButUnbound
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.events import SchedulerRestarted
from tests.bug_causes import BIND_FAILURE_LOG, CauseBuilder, list_bug_ids, remove_allocations
from tests.histories import NAMESPACE, START_TIME

CLAIM_VOLUME = objects.Volume(objects.Claim("data"))
VOLUME_CONFLICT_LOG = 'Pod has conflicting volume claims\t{"podName": "db", "nodeName": "n1"}\n'
BIND_START_LOG = '\tTask state transition\t{"app": "db", "task": "db", "destination": "Allocated"}\n'


@pytest.mark.parametrize(
    ("volumes", "has_restarted", "was_recovered", "log", "expected"),
    [
        ([CLAIM_VOLUME], True, False, "", ["deleted-claim-blocks-recovery"]),
        ([CLAIM_VOLUME], True, True, VOLUME_CONFLICT_LOG, ["unusable-volume-ends-allocation"]),
        ([CLAIM_VOLUME], True, True, "", []),
        ([], True, False, "", []),
        ([CLAIM_VOLUME], False, False, "", []),
    ],
)
def test_pod_without_an_allocation_needs_a_claim_and_a_recovery(volumes, has_restarted, was_recovered, log, expected):
    run = CauseBuilder()
    run.run_pod("db", volumes=volumes)
    run.wait(1)
    if has_restarted:
        run.history.events.append(SchedulerRestarted(at=run.now))
    if was_recovered:
        run.history.core_events.append(replace(run.history.core_events[-1], epoch=1))
    run.history.log = log
    record = run.build()
    if has_restarted:
        record.final.dump.cluster_info[0].start_time = run.now * 1e9
    remove_allocations(record, "db")
    assert list_bug_ids(record, BoundButNotAllocated) == expected


@pytest.mark.parametrize(
    ("claim_name", "deletion_time", "expected"),
    [
        ("data", datetime.fromtimestamp(START_TIME, UTC), ["deleted-claim-blocks-recovery"]),
        ("another", None, ["deleted-claim-blocks-recovery"]),
        ("data", None, []),
    ],
)
def test_unrecovered_pod_needs_a_missing_or_terminating_claim(claim_name, deletion_time, expected):
    run = CauseBuilder()
    run.run_pod("db", volumes=[CLAIM_VOLUME])
    run.wait(1)
    run.history.events.append(SchedulerRestarted(at=run.now))
    claim = objects.VolumeClaim(objects.Metadata(claim_name, NAMESPACE, deletion_timestamp=deletion_time))
    record = run.build().with_claims([claim])
    record.final.dump.cluster_info[0].start_time = run.now * 1e9
    remove_allocations(record, "db")
    assert list_bug_ids(record, BoundButNotAllocated) == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (BIND_START_LOG, None),
        (BIND_START_LOG + BIND_FAILURE_LOG, ["YUNIKORN-3128"]),
        (BIND_START_LOG + BIND_FAILURE_LOG + BIND_START_LOG, None),
    ],
    ids=["started", "failed", "started-again"],
)
def test_allocated_pod_may_wait_for_its_volumes_only_until_their_binding_fails(log, expected):
    run = CauseBuilder()
    run.run_pod("db", volumes=[CLAIM_VOLUME])
    run.history.log = log
    record = run.build()
    pod = run.pods["db"]
    record.final.pods[0] = replace(pod, spec=replace(pod.spec, node_name=""), status=objects.PodStatus())
    cache = record.final.dump.rm_diagnostics.cache
    cache.scheduling_state["ns/db"] = dump.Assignment("db", "n1", assumed=True)
    cache.statistics.assumed = 1
    cache.pods["ns/db"].status = objects.PodStatus()
    if expected:
        assert list_bug_ids(record, AssumedButUnbound) == expected
    else:
        assert evaluate_oracles(record).violations == []


@pytest.mark.parametrize(("retry_age", "expected"), [(1, ["unusable-volume-blocks-shim"]), (5, [])])
def test_pod_without_an_ask_needs_a_current_retry_of_another_pod(retry_age, expected):
    run = CauseBuilder()
    run.submit("later")
    run.wait(60)
    retry_time = datetime.fromtimestamp(run.now - retry_age, UTC).isoformat(timespec="milliseconds")
    run.history.log = f"{retry_time}\tERROR\tshim.rmcallback\tAssumePod failed, retrying\n"
    record = run.build()
    record.final.dump.app("later").requests.clear()
    assert list_bug_ids(record, PodWithoutAsk) == expected
