import json
import subprocess
import tarfile
from pathlib import Path

import msgspec
import pytest

from pytest_yunikorn.cli import main
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explorer.attempt import Attempt
from pytest_yunikorn.explorer.campaign import Campaign, CampaignOptions
from pytest_yunikorn.explorer.group_directory import save_group
from pytest_yunikorn.explorer.group_index import GroupIndex
from pytest_yunikorn.explorer.groups import Group, build_group, compute_group_key, write_campaign_page
from pytest_yunikorn.explorer.symptom import Symptom
from pytest_yunikorn.scenario.loader import load_scenario
from pytest_yunikorn.scenario.steps import Pod, Restart
from pytest_yunikorn.settings import Settings

STORED_FILES = Path(__file__).parents[1] / "fixtures" / "format-1" / "stored.tar.xz"


@pytest.fixture
def stored_campaign(tmp_path):
    with tarfile.open(STORED_FILES) as archive:
        archive.extractall(tmp_path, [member for member in archive if "explore-77" in member.name], filter="data")
    return tmp_path / "campaign" / "explore-77"


def open_campaign(directory):
    return Campaign(Settings(), CampaignOptions(seed=77, minutes=1, cluster_count=1), directory)


def build_attempt(known_bugs, step_count):
    return Attempt([Pod(name=f"p{index}") for index in range(step_count)], Symptom("O1 check", tuple(known_bugs)))


def add_occurrence(index, tmp_path, known_bugs, step_count=3):
    attempt = build_attempt(known_bugs, step_count)
    evidence_directory = tmp_path / "work"
    evidence_directory.mkdir(exist_ok=True)
    (evidence_directory / "record.json").write_text(f"{step_count} steps")
    index.add_occurrence(attempt, build_group(attempt, "YuniKorn", is_shrunk=False), evidence_directory)


def finish_shrinking(index, tmp_path, step_count=1, recurrence_count=10):
    task = index.start_shrink_task()
    group = build_group(build_attempt(task.required_bugs, step_count), "YuniKorn", is_shrunk=True)
    group.replay_count = 10
    group.recurrence_count = recurrence_count
    index.finish_shrink_task(task, group, tmp_path / "work")
    return group


def read_files(directory):
    return [file.read_text() for file in directory.iterdir()]


def test_group_key_depends_on_the_uncommon_steps():
    symptom = Symptom("O6a check", ())
    pod = Pod(name="p")
    assert compute_group_key(symptom, [pod, Restart()]) == compute_group_key(symptom, [pod, pod, Restart()])
    assert compute_group_key(symptom, [pod, Restart()]) != compute_group_key(symptom, [pod])


def test_combination_of_known_bugs_is_counted_in_the_group_of_each(tmp_path):
    index = GroupIndex(tmp_path)
    for known_bugs in ["a", "b"], ["a"], ["a", "c"], ["b"], ["a", "b"]:
        add_occurrence(index, tmp_path, known_bugs)
    counts = {key: group.occurrence_count for key, group in GroupIndex(tmp_path).groups.items()}
    assert counts == {"a": 3, "b": 3, "a+c": 1}
    assert not (tmp_path / "a+b").exists()


def test_by_default_only_new_findings_are_shrunk(tmp_path):
    index = GroupIndex(tmp_path)
    add_occurrence(index, tmp_path, ["a"])
    assert index.start_shrink_task() is None
    add_occurrence(index, tmp_path, [])
    assert index.start_shrink_task().key == "O1-check-unshrunk"


@pytest.mark.parametrize(
    ("step_count", "recurrence_count", "is_shrunk_again"), [(8, 9, False), (9, 10, True), (2, 8, True)]
)
def test_shrink_known_repeats_until_the_reproducer_is_good(tmp_path, step_count, recurrence_count, is_shrunk_again):
    index = GroupIndex(tmp_path, shrink_known=True)
    add_occurrence(index, tmp_path, ["a"], step_count=12)
    finish_shrinking(index, tmp_path, step_count, recurrence_count)
    add_occurrence(index, tmp_path, ["a"], step_count=12)
    assert index.groups["a"].occurrence_count == 2
    assert (index.start_shrink_task() is not None) == is_shrunk_again


def test_user_files_survive_a_better_reproducer_and_the_removal_of_their_group(tmp_path):
    index = GroupIndex(tmp_path)
    add_occurrence(index, tmp_path, [], step_count=5)
    directory = tmp_path / "O1-check-unshrunk"
    (directory / "bug.md").write_text("edited report")
    (directory / "notes.txt").write_text("notes")
    add_occurrence(index, tmp_path, [], step_count=6)
    assert (directory / "bug.md").read_text() == "edited report"
    add_occurrence(index, tmp_path, [], step_count=4)
    assert (directory / "record.json").read_text() == "4 steps"
    shrunk_group = finish_shrinking(index, tmp_path)
    assert sorted(read_files(directory)) == ["edited report", "notes"]
    assert GroupIndex(tmp_path).groups == {shrunk_group.key: shrunk_group}
    assert shrunk_group.occurrence_count == 3


def test_page_merges_campaigns_and_shows_the_best_reproducer(tmp_path):
    for name, step_count in ("a", 9), ("b", 4):
        group = Group(1, "cause", "YuniKorn", [], "summary", "message", f"{step_count} steps", step_count, 2, 10, 10)
        save_group(group, tmp_path / name / "cause")
    page = write_campaign_page(tmp_path).read_text()
    assert "Seen 4 times" in page
    assert "4 steps" in page
    assert "9 steps" not in page


def test_format_1_campaign_loads_and_encodes_with_every_key(stored_campaign):
    campaign = open_campaign(stored_campaign)
    stored_state = json.loads((stored_campaign / "campaign.json").read_text())
    stored_state["reached"] = sorted(stored_state["reached"])
    assert json.loads(msgspec.json.encode(campaign.state, order="deterministic")) == stored_state
    files = list(stored_campaign.glob("*/group.json"))
    assert len(files) == len(campaign.index.groups) == 12
    for file in files:
        group = campaign.index.groups[file.parent.name]
        assert json.loads(msgspec.json.encode(group)) == json.loads(file.read_text())
        assert len(load_scenario(file.with_name("scenario.yaml")).steps) == group.step_count


def test_report_shows_every_group_of_a_format_1_campaign(stored_campaign):
    assert main(["report", str(stored_campaign)]) == 0
    page = (stored_campaign / "report.html").read_text()
    assert "134 scenarios, 34 failing" in page
    for file in stored_campaign.glob("*/group.json"):
        assert f">{file.parent.name}</h2>" in page


@pytest.mark.parametrize("name", ["campaign.json", "YUNIKORN-3284/group.json"])
@pytest.mark.parametrize(("content", "cause"), [('{"format":1,"se', "truncated"), ('{"format":2}', "has format 2")])
def test_unreadable_campaign_file_is_a_usage_error(stored_campaign, capsys, name, content, cause):
    (stored_campaign / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        open_campaign(stored_campaign)
    assert main(["report", str(stored_campaign)]) == 2
    assert cause in capsys.readouterr().err


def test_explore_resumes_with_the_same_seed(warm_cache, command, tmp_path):
    arguments = [
        "explore",
        "--minutes=0.15",
        "--clusters=1",
        "--seed=5",
        "--cluster=local",
        "--yunikorn=core",
        "--json",
    ]
    started_counts = []
    for _ in range(2):
        process = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert process.stdout.startswith("["), process.stderr
        started_counts.append(json.loads((tmp_path / "build/e2e/explore-5/campaign.json").read_text())["started"])
    assert 0 < started_counts[0] < started_counts[1]
