"""The arguments and the output files of `compare`."""

import json
import shlex
from pathlib import Path

import pytest

from pytest_yunikorn.cli import main
from pytest_yunikorn.comparison.contrast import Category
from pytest_yunikorn.comparison.output import format_markdown, write_result
from pytest_yunikorn.comparison.result import ComparisonResult, Difference, Observation
from pytest_yunikorn.comparison.sources import Shard, load_scenario_files
from pytest_yunikorn.scenario.loader import format_scenario, load_scenario
from pytest_yunikorn.scenario.steps import Pod

MARKUP = "<script>`@someone\n# heading"


def build_difference(category, title=MARKUP):
    observations = [Observation("node of p1", "n1", "n2", MARKUP)]
    scenario = format_scenario([Pod(name="p1")], title)
    return Difference(category, title, [], observations, "a source", 7, 9, 1, scenario)


def test_files_show_each_difference_as_text(tmp_path):
    directory = tmp_path / "with space"
    result = ComparisonResult(base="old", new="patched", differences=[build_difference(each) for each in Category])
    page = write_result(result, directory, ["yunikorn-e2e", "compare", "old", "patched"]).read_text()
    assert "<script>" not in page
    assert page.count('<td>n1</td><td class="highlight">n2</td>') == 3
    assert "- `<script> @someone # heading` (broken-2.yaml)" in (directory / "comparison.md").read_text()
    stored = json.loads((directory / "comparison.json").read_text())
    assert stored["ratios"] == []
    scenario_option = shlex.split(stored["differences"][1]["command"])[5]
    assert load_scenario(Path(scenario_option.removeprefix("--scenarios="))).steps == [Pod(name="p1")]


def test_markdown_stays_short():
    differences = [build_difference(category, "x" * 5000) for category in Category for _ in range(100)]
    markdown = format_markdown(ComparisonResult(differences=differences))
    assert len(markdown) < 10_000
    assert markdown.count("and 92 more") == 3


def test_shards_partition_the_files(tmp_path):
    for index in range(5):
        (tmp_path / f"{index}.yaml").write_text(format_scenario([Pod(name="p1")]))
    names = [file.name for number in (1, 2, 3) for file in load_scenario_files(tmp_path, Shard(number, 3))]
    assert sorted(names) == sorted(map(str, tmp_path.iterdir()))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--shard=3/2"], "give K/N"),
        (["--minutes=nan"], "above 0"),
        (["--clusters=0"], "above 0"),
        (["--yunikorn=core"], "BASE and NEW"),
        (["--keep-cluster"], "a cluster for each build"),
        (["--scenarios=."], "contains no scenario file"),
        (["--scenarios=missing.yaml"], "missing.yaml"),
        (["--scenarios=.", "--only=generated"], "has no effect"),
        (["--only=performance", "--cluster=kind"], "needs --cluster local"),
        (["--only=performance", "--shard=2/2"], "nothing to compare"),
    ],
)
def test_invalid_arguments_are_usage_errors(options, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["compare", "./base", "./new", *options]) == 2
    assert expected in capsys.readouterr().err
