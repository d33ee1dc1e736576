"""Output directories keep earlier failures and user files."""

import pytest

from pytest_yunikorn.cli import main
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.run import Run
from pytest_yunikorn.record.run import TestResult as Result
from pytest_yunikorn.record.store import find_records, save_record
from pytest_yunikorn.report.run import write_run
from pytest_yunikorn.trial.directory import claim_directory, is_user_file, replace_evidence, update_files, write_file
from tests.recorded import load_recording as load_recorded


def save_evidence(directory, text, kind="failed"):
    with replace_evidence(directory, kind) as staging_directory:
        (staging_directory / "record.json").write_text(text)


def read_archive(directory):
    return [file.read_text() for file in sorted(directory.glob("earlier-runs/*/record.json"))]


def test_latest_is_in_place_and_ten_earlier_failures_outlast_any_number_of_passes(tmp_path):
    for number in range(13):
        save_evidence(tmp_path, f"failure {number}")
    for number in range(13):
        save_evidence(tmp_path, f"pass {number}", "passed")
    assert (tmp_path / "record.json").read_text() == "pass 12"
    assert read_archive(tmp_path) == [f"failure {number}" for number in range(3, 13)]
    assert find_records(tmp_path) == [tmp_path / "record.json"]


def test_user_files_and_edited_files_outlast_the_retention(tmp_path):
    (tmp_path / "record.json").write_text("written without a manifest")
    (tmp_path / "notes.txt").write_text("notes")
    save_evidence(tmp_path, "first")
    (tmp_path / "record.json").write_text("edited")
    for _ in range(13):
        save_evidence(tmp_path, "later")
    assert (tmp_path / "notes.txt").read_text() == "notes"
    assert read_archive(tmp_path) == ["written without a manifest", "edited", *["later"] * 10]


def test_write_file_replaces_only_its_own_content(tmp_path):
    path = tmp_path / "summary.md"
    write_file(path, b"first")
    write_file(path, b"second")
    assert not is_user_file(path)
    path.write_text("edited")
    write_file(path, b"third")
    assert {file.name: file.read_text() for file in tmp_path.glob("*.md")} == {
        "summary.md": "third",
        "summary.saved-1.md": "edited",
    }


def test_each_owner_keeps_its_own_directory(tmp_path):
    directories = [claim_directory(tmp_path / "test", owner) for owner in ("a", "b", "b", "a")]
    assert directories[0] == directories[3] == tmp_path / "test"
    assert directories[1] == directories[2] != directories[0]


def test_file_in_place_of_a_directory_is_named(tmp_path):
    (tmp_path / "output").touch()
    with pytest.raises(InputError, match="output cannot be written: it is not a directory"):
        save_evidence(tmp_path / "output", "text")


def test_report_shows_a_run_and_its_campaigns_despite_an_unreadable_record(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pytest_yunikorn.cli.commands.report.write_campaign_page", lambda path: path / "report.html")
    with update_files(tmp_path) as staging_directory:
        write_run(Run(1, "subject", [Result(name, "failed", 1, name) for name in ("a", "b")]), [], staging_directory)
    for name in "a", "b", "explore-1":
        (tmp_path / name).mkdir()
    (tmp_path / "a/record.json").write_text("{")
    (tmp_path / "explore-1/campaign.json").touch()
    save_record(load_recorded("gang"), tmp_path / "b")
    assert main(["report", str(tmp_path)]) == 2
    output = capsys.readouterr()
    assert output.out.split() == [str(tmp_path / name / "report.html") for name in ("", "b", "explore-1")]
    assert "a/record.json is truncated" in output.err
    assert 'href="./explore-1/report.html"' in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("error", "expected", "has_traceback"),
    [(KeyError("x"), "internal error", True), (PermissionError(13, "denied", "a.json"), "a.json: denied", False)],
)
def test_unexpected_exception_exits_with_status_2(monkeypatch, capsys, error, expected, has_traceback):
    def raise_error(arguments):
        raise error

    monkeypatch.setattr("pytest_yunikorn.cli.commands.track_record.run_command", raise_error)
    assert main(["track-record", "directory"]) == 2
    message = capsys.readouterr().err
    assert expected in message
    assert ("Traceback" in message) == has_traceback
