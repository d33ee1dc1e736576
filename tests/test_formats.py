"""Stored files: those of format 1 keep their verdicts, and the keys of the current formats do not change unnoticed."""

import json
from pathlib import Path

import msgspec
import pytest

from pytest_yunikorn.cli import main
from pytest_yunikorn.explorer.groups import Group
from pytest_yunikorn.explorer.state import CampaignState
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.registry import ORACLES
from pytest_yunikorn.record.model import RECORD_FORMAT, Record
from pytest_yunikorn.record.run import Run
from pytest_yunikorn.record.store import RECORD_FILE, load_record, save_record
from pytest_yunikorn.report.verdict_json import build_verdict_json
from tests.format_1 import extract_format_1_files
from tests.recorded import load_recording

FIXTURES = Path(__file__).parents[1] / "fixtures"
# What `check --json` of the last release with format 1 printed for each record in the archive.
FORMAT_1_VERDICTS = json.loads((FIXTURES / "format-1" / "verdicts.json").read_text())
# That release's patterns missed these bugs, although their causes hold for the records.
ADDITIONAL_BUGS = {
    "campaign/explore-77/YUNIKORN-3449+first-maximum-not-enforced": {"YUNIKORN-3284"},
    "run/found.late-placeholder-stays/scenario": {"late-placeholder-stays"},
}


@pytest.fixture(scope="module")
def format_1_directory(tmp_path_factory):
    return extract_format_1_files(tmp_path_factory.mktemp("format-1"))


@pytest.mark.parametrize("name", FORMAT_1_VERDICTS)
def test_format_1_record_keeps_its_verdict_and_attribution(format_1_directory, name):
    record = load_record(format_1_directory / name / RECORD_FILE)
    verdict = evaluate_oracles(record)
    printed, expected = build_verdict_json(verdict, record), FORMAT_1_VERDICTS[name]
    assert (printed["status"], printed["doubts"]) == (expected["status"], expected["doubts"])
    assert {f"{each.oracle} {each.check} {each.objects[0]}" for each in verdict.findings} == set(expected["findings"])
    assert set(printed["resembles"]) == set(expected["resembles"]) | ADDITIONAL_BUGS.get(name, set())


@pytest.mark.parametrize("name", FORMAT_1_VERDICTS)
def test_migration_loses_nothing(format_1_directory, name, tmp_path):
    file = format_1_directory / name / RECORD_FILE
    stored, record = json.loads(file.read_text())["history"], load_record(file)
    history = record.history
    assert [(event.at, list(event.objects)) for event in history.events] == [
        (step["at"], step.get("objects", [])) for step in stored.get("steps", [])
    ]
    assert history.find_preemption_times() == {each["uid"]: each["at"] for each in stored.get("evictions", [])}
    assert (len(history.pods), history.log) == (len(stored.get("pods", [])), stored.get("log", ""))
    save_record(record, tmp_path)
    assert load_record(tmp_path / RECORD_FILE).history.events == history.events


def test_format_1_run_opens_in_check_and_report(format_1_directory, capsys):
    run_directory = format_1_directory / "run"
    record_count = len([name for name in FORMAT_1_VERDICTS if name.startswith("run/")])
    assert main(["check", "--json", str(run_directory)]) == 1
    assert len(capsys.readouterr().out.splitlines()) == record_count
    assert main(["report", str(run_directory)]) == 0
    assert len(list(run_directory.rglob("report.html"))) == record_count + 1


def test_unconfirmed_finding_of_format_1_stays_unconfirmed(format_1_directory, tmp_path):
    name = next(name for name in FORMAT_1_VERDICTS if "running-applications-undercounted" in name)
    stored = json.loads((format_1_directory / name / RECORD_FILE).read_text())
    stored |= {"fleeting": FORMAT_1_VERDICTS[name]["findings"], "doubts": ["the cluster never settled"]}
    (tmp_path / RECORD_FILE).write_text(json.dumps(stored))
    assert evaluate_oracles(load_record(tmp_path / RECORD_FILE)).status == "inconclusive"


def list_key_paths(type_info, prefix, ancestors=()):
    """Return the path of each JSON key that a value of the type can have."""
    inspect = msgspec.inspect
    if isinstance(type_info, inspect.UnionType):
        return [path for each in type_info.types for path in list_key_paths(each, prefix, ancestors)]
    if isinstance(type_info, inspect.CollectionType):
        return list_key_paths(type_info.item_type, prefix, ancestors)
    if isinstance(type_info, inspect.DictType):
        return list_key_paths(type_info.value_type, prefix, ancestors)
    if not isinstance(type_info, inspect.StructType) or type_info.cls in ancestors:
        return [prefix]
    if type_info.tag:
        prefix += f"({type_info.tag})"
    ancestors = (*ancestors, type_info.cls)
    return [
        path
        for each in type_info.fields
        for path in list_key_paths(each.type, f"{prefix}.{each.encode_name}", ancestors)
    ]


def list_public_names():
    """Return the stored keys, the keys of `--json`, and the check ids."""
    names = []
    for file_name, struct in ("record", Record), ("run", Run), ("campaign", CampaignState), ("group", Group):
        names += list_key_paths(msgspec.inspect.type_info(struct), file_name)
    record = load_recording("bug-2884")
    printed = build_verdict_json(evaluate_oracles(record), record)
    finding = next(finding for result in printed["results"] for finding in result["findings"])
    names += [f"json.{key}" for key in printed]
    names += [f"json.results.{key}" for key in printed["results"][0]]
    names += [f"json.results.findings.{key}" for key in finding]
    names += [f"check.{oracle.name}.{check_id}" for oracle in ORACLES.values() for check_id in oracle.checks]
    # Pods, nodes and dumps occur in several places with the same keys.
    repeated = ("record.history.pods.pod.", "record.history.nodes.node.", "record.history.beforeRestarts.")
    return sorted(name for name in names if not name.startswith(repeated))


def test_no_stored_or_printed_key_is_renamed_or_removed():
    """Add new keys to the list. Renaming or removing one needs a new format and a migration."""
    assert RECORD_FORMAT == 2
    pinned = set((FIXTURES / "pinned-keys.txt").read_text().splitlines())
    assert pinned - set(list_public_names()) == set()
