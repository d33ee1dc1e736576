import json
import textwrap

import pytest

from pytest_yunikorn.plugin.scenario_detection import is_scenario_file

STEPS = "steps:\n  - node: {name: n1}\n"
SCENARIO = "format: 1\n" + STEPS
DOCUMENT = {"steps": [{"node": {"name": "n1"}}], "format": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.yaml", SCENARIO),
        ("steps-first.yml", STEPS + "format: 1\n"),
        ("indented.yaml", textwrap.indent(SCENARIO, "    ")),
        ("UPPER.YAML", SCENARIO),
        ("saved-by-notepad.yaml.txt", SCENARIO),
        ("no-extension", "title: A title\n" + SCENARIO),
        ("one-line.json", json.dumps(DOCUMENT)),
        ("indented.json", json.dumps(DOCUMENT, indent=2)),
        ("utf-16.yaml", SCENARIO.replace("\n", "\r\n").encode("utf-16")),
        ("carriage-returns.yaml", SCENARIO.replace("\n", "\r")),
        ("no-break-spaces.yaml", textwrap.indent(SCENARIO, "  ").replace(" ", "\xa0")),
        ("bom.yaml", SCENARIO.encode("utf-8-sig")),
        ("only-restart.yaml", "format: 1\nsteps: [restart]\n"),
        # These are invalid, and must become collection errors.
        ("latin-1.yaml", ("title: café\n" + SCENARIO).encode("latin-1")),
        ("no-format.yaml", STEPS),
        ("misspelled-steps.yaml", SCENARIO.replace("steps", "step")),
        ("unclosed.yaml", SCENARIO + "  - pod: {name: p1\n"),
        ("tabs.yaml", SCENARIO.replace("  ", "\t")),
        ("two-documents.yaml", SCENARIO + "---\n" + SCENARIO),
    ],
)
def test_scenario_is_detected_only_under_e2e(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert is_scenario_file(path, in_e2e_directory=True)
    assert not is_scenario_file(path, in_e2e_directory=False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pod.yaml", "apiVersion: v1\nkind: Pod\n"),
        ("config-map.yaml", "apiVersion: v1\nkind: ConfigMap\ndata:\n  file: |\n" + textwrap.indent(SCENARIO, "    ")),
        ("template.yaml", "apiVersion: v1\n{{- if .Values.x }}\nformat: json\nsteps: []\n"),
        ("values.yaml", "log:\n  format: json\ncanary:\n  steps: [10, 50]\n"),
        ("pipeline.yaml", "steps:\n  - command: make\n  - wait: ~\n"),
        ("group.json", json.dumps({"format": 1, "key": "cause", "scenario": SCENARIO, "steps": 1})),
        ("bug.md", "# Summary\n\nRun this with `replay`:\n\n" + textwrap.indent(SCENARIO, "    ") + "\nText.\n"),
        ("plain.yaml~", SCENARIO),
        ("empty.yaml", ""),
    ],
)
def test_other_file_under_e2e_is_ignored(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert not is_scenario_file(tmp_path / name, in_e2e_directory=True)


@pytest.mark.parametrize("name", ["a.scenario.yaml", "a.scenario.yml", "A.Scenario.YAML"])
def test_scenario_suffix_is_sufficient_in_any_directory(tmp_path, name):
    assert is_scenario_file(tmp_path / name, in_e2e_directory=False)
