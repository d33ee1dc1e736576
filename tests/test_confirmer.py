from msgspec.structs import replace

from pytest_yunikorn.monitor.confirmer import ViolationConfirmer
from pytest_yunikorn.oracles.findings import FieldMismatch

FINDING = FieldMismatch("queue/root.a", "headroom", 1, 2, "", grace_period=2)


def run_passes(*passes, idle_time=10):
    confirmer = ViolationConfirmer()
    return [bool(confirmer.add_pass(findings, at, idle_time)) for at, findings in passes]


def test_finding_counts_once_it_outlasts_its_grace_period():
    assert run_passes(*((at, [FINDING]) for at in (0, 0.5, 1, 1.9, 2))) == [False] * 4 + [True]


def test_grace_period_restarts_when_a_finding_disappears():
    assert not any(run_passes((0, [FINDING]), (1, [FINDING]), (1.5, []), *((at, [FINDING]) for at in (2, 2.5, 3, 3.5))))


def test_stall_between_two_passes_proves_nothing():
    assert run_passes((0, [FINDING]), (60, [FINDING])) == [False, False]


def test_grace_period_expires_without_another_pass():
    confirmer = ViolationConfirmer()
    confirmer.add_pass([FINDING], 0, 10)
    assert [confirmer.has_expired_grace_period(at) for at in (1.9, 2)] == [False, True]


def test_churn_extends_the_grace_period_by_a_bounded_time():
    assert run_passes(*((at, [FINDING]) for at in (0, 1, 2, 3, 20)), idle_time=0) == [False] * 4 + [True]


def test_fact_of_history_counts_at_once():
    assert run_passes((0, [replace(FINDING, grace_period=0)])) == [True]


def test_divisor_shortens_the_grace_period_but_not_the_pass_count():
    confirmer = ViolationConfirmer()
    confirmer.grace_period_divisor = 10
    assert [bool(confirmer.add_pass([FINDING], at, at)) for at in (0, 0.2, 0.3, 0.4)] == [False] * 3 + [True]


def build_findings(*numbers):
    return [replace(FINDING, ref=f"queue/root.q{number}") for number in numbers]


def test_backlog_counts_only_once_it_has_stopped_shrinking():
    shrinking_passes = [(at, build_findings(*range(at, 10))) for at in range(8)]
    stalled_passes = [(at, build_findings(7, 8, 9)) for at in (8, 9)]
    assert run_passes(*shrinking_passes, *stalled_passes) == [False] * 9 + [True]


def test_younger_findings_that_disappear_do_not_hide_a_stuck_one():
    passes = [(at, [FINDING, *build_findings(at)]) for at in (1, 2, 3)]
    assert run_passes((0, [FINDING]), *passes) == [False] * 3 + [True]
