import dataclasses
from pathlib import Path

import msgspec
import pytest

from e2e import conftest as e2e_hooks
from pytest_yunikorn.cli import main
from pytest_yunikorn.known_bugs import BUGS, Expectation, Outcome, assess_expectations
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.plugin.marks import get_expectations
from pytest_yunikorn.record import run as run_format
from tests.recorded import load_recording

ROOT = Path(__file__).parents[1]
UNFIXED = {}
FIXED = {"since": "1.8.0", "fixed_in": "1.9.0"}


@pytest.fixture
def get_outcome(monkeypatch):
    """Assess a mark for YUNIKORN-3375 on a recorded run, with the bug's releases replaced."""

    def assess(bug_fields, release, run, violates="O5", on="faulted", has_shim=True):
        bug = dataclasses.replace(BUGS["YUNIKORN-3375"], **bug_fields)
        monkeypatch.setitem(BUGS, bug.id, bug)
        record = load_recording(run)
        violations = evaluate_oracles(record).violations
        record.subject.release, record.subject.has_shim = release, has_shim
        return assess_expectations([Expectation(bug, [violates], [on])], violations, record).get(bug)

    return assess


@pytest.mark.parametrize(
    ("bug_fields", "release", "if_it_occurs", "otherwise"),
    [
        (FIXED, "1.8.0", Outcome.REPRODUCED, Outcome.MISSING),
        (FIXED, "1.9.0", Outcome.REGRESSED, Outcome.ABSENT),
        (FIXED, "1.7.0", Outcome.REGRESSED, Outcome.ABSENT),
        (FIXED, "", Outcome.REGRESSED, Outcome.ABSENT),
        (UNFIXED, "", Outcome.REPRODUCED, Outcome.FIXED),
        (UNFIXED, "9.9.9", Outcome.REPRODUCED, Outcome.FIXED),
        ({"race": True}, "1.9.0", Outcome.REPRODUCED, Outcome.NOT_REPRODUCED),
    ],
)
def test_outcome_by_release(get_outcome, bug_fields, release, if_it_occurs, otherwise):
    assert get_outcome(bug_fields, release, "bug-3375") is if_it_occurs
    assert get_outcome(bug_fields, release, "gang") is otherwise


@pytest.mark.parametrize("mark_arguments", [{"violates": "G2"}, {"on": "pod/another"}])
def test_violation_outside_the_mark_is_not_the_known_bug(get_outcome, mark_arguments):
    assert get_outcome(UNFIXED, "1.9.0", "bug-3375", **mark_arguments) is None


def test_same_oracle_and_object_with_another_cause_is_not_the_marked_bug(get_outcome):
    assert "O5" in {finding.oracle for finding in evaluate_oracles(load_recording("bug-2884")).violations}
    assert get_outcome(UNFIXED, "1.9.0", "bug-2884") is None


def test_embedded_core_cannot_have_a_bug_of_the_shim(get_outcome):
    assert get_outcome(UNFIXED, "1.9.0", "gang", has_shim=False) is Outcome.ABSENT


@pytest.fixture(scope="module")
def marks_in_e2e(e2e_marks):
    return {tuple(mark[1:]) for mark in e2e_marks}


def test_every_upstream_spec_is_covered_and_no_other(marks_in_e2e):
    rows = (ROOT / "fixtures" / "upstream-specs.tsv").read_text().splitlines()[1:]
    assert len(rows) == 123
    assert {mark[1:] for mark in marks_in_e2e if mark[0] == "upstream"} == {tuple(row.split("\t")) for row in rows}


@pytest.mark.parametrize(
    ("release", "has_shim", "outcome", "expected_cell"),
    [
        ("1.6.0", True, Outcome.REPRODUCED, "red"),
        ("1.6.0", True, Outcome.ABSENT, "race, not hit"),
        ("1.9.0", True, Outcome.ABSENT, "green"),
        ("1.9.0", False, Outcome.ABSENT, "not run"),
    ],
)
def test_track_record_is_green_only_where_the_run_shows_a_fix(
    tmp_path, capsys, release, has_shim, outcome, expected_cell
):
    result = run_format.TestResult("test", "passed", 1, bugs={"YUNIKORN-2910": outcome.value})
    run = run_format.Run(run_format.RUN_FORMAT, "YuniKorn", [result], release, has_shim)
    (tmp_path / run_format.RUN_FILE).write_bytes(msgspec.json.encode(run))
    assert main(["track-record", str(tmp_path)]) == 0
    (row,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| YUNIKORN-2910 |")]
    assert row.endswith(f"| {expected_cell} |")


def test_every_known_bug_has_a_test_and_a_row(marks_in_e2e):
    assert {mark[1] for mark in marks_in_e2e if mark[0] == "known_bug"} == set(BUGS)
    table = (ROOT / "docs" / "track-record.md").read_text()
    assert [name for name in BUGS if f"| {name} |" not in table] == []


def test_suite_accepts_the_gang_crash_in_every_test_and_keeps_a_stricter_mark(pytester):
    items = pytester.getitems("""
        import pytest

        def test_unmarked(): ...

        @pytest.mark.known_bug("YUNIKORN-3036", violates="ALIVE", on="scheduler")
        def test_reproducer(): ...
    """)
    for item in items:
        e2e_hooks.pytest_runtest_call(item)
    expectations = [[(each.bug.id, each.incidental) for each in get_expectations(item)] for item in items]
    assert expectations == [[("YUNIKORN-3036", True)], [("YUNIKORN-3036", False)]]
    # Otherwise the mark would hide that crash on a new build.
    assert BUGS["YUNIKORN-3036"].fixed_in


@pytest.mark.parametrize(
    ("releases", "expected"), [({"since": "1.9.0"}, Outcome.ABSENT), ({"fixed_in": "1.8.0"}, Outcome.REGRESSED)]
)
def test_bug_of_the_release_overrides_a_later_bug_but_not_a_fixed_one(monkeypatch, releases, expected):
    present_bug = BUGS["YUNIKORN-3089"]
    other_bug = dataclasses.replace(present_bug, id="same-cause", **{"fixed_in": ""} | releases)
    monkeypatch.setitem(BUGS, other_bug.id, other_bug)
    record = load_recording("bug-3089-1.8.0")
    expectations = [Expectation(bug, ["CLEAN"], ["app/*"]) for bug in (present_bug, other_bug)]
    outcomes = assess_expectations(expectations, evaluate_oracles(record).violations, record)
    assert outcomes == {present_bug: Outcome.REPRODUCED, other_bug: expected}
