import textwrap
from pathlib import Path

import pytest

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.ignored_fields import find_ignored_fields
from pytest_yunikorn.scenario.loader import load_scenario

ROOT = Path(__file__).parents[1]
FORMAT_1 = ROOT / "fixtures" / "scenario-format-1.yaml"
PREFIX = "format: 1\nsteps:\n  - node: {name: n1}\n"
WITH_POD = PREFIX + "  - pod: {name: p}\n"


@pytest.fixture
def load_content(tmp_path):
    def load(content):
        (tmp_path / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenario(tmp_path / "s.yaml")

    return load


def test_format_1_loads_every_step():
    loaded = load_scenario(FORMAT_1).steps
    assert len(loaded) == 14
    assert {type(step) for step in loaded} == set(steps.STEP_TYPE_BY_KIND.values()) - {steps.Partition}


def test_regression_scenarios_load_and_have_no_ignored_fields():
    loaded = [step for file in (ROOT / "e2e" / "found").glob("*.yaml") for step in load_scenario(file).steps]
    assert loaded
    assert [step for step in loaded if find_ignored_fields(step)] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encoding_line_endings_and_indentation_do_not_change_the_scenario(load_content, encoding):
    text = textwrap.indent(FORMAT_1.read_text(), "    ").replace("\n", "\r\n")
    assert load_content(text.encode(encoding)) == load_scenario(FORMAT_1)


def test_no_break_spaces_are_read_as_spaces(load_content):
    assert load_content(FORMAT_1.read_text().replace(" ", "\xa0")) == load_scenario(FORMAT_1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PREFIX + "  - pdo: {name: p}", "line 4: There is no step pdo. Did you mean pod?"),
        (PREFIX + "  - pod:\n      name: p\n      sise: 2", "line 6: Unknown field `sise`. Did you mean size?"),
        (PREFIX + "  - pod: {name: p, node: n2}", "line 4: No earlier step defines the node n2"),
        (PREFIX + "  - change_node: {node: n1, do: cordn}", "line 4: .*Did you mean cordon?"),
        (PREFIX + "  - pod: {name: p, size: big}", "line 4: Invalid `size`: Expected `int`, got `str`"),
        (PREFIX + "  - restart: {to: 'example.org/scheduler:1'}", "line 4: Invalid `to`"),
        (PREFIX + "  - pod: {size: 1}", "line 4: .*missing required field `name`"),
        (PREFIX + "  - node: {name: n1}", "line 4: The name n1 is already defined"),
        (PREFIX + "  - pod:\n    name: p", "line 5: .*indent it if it is a field"),
        (PREFIX + "  - pod: {name: p", "not well-formed YAML.*line 4"),
        (PREFIX + "  - pod: {name: p, size: 010}", "line 4: YAML does not read 010 as a decimal number"),
        (PREFIX + "  - queue: {name: a, properties: {priority.offset: 10}}", "line 4: .*Quote each value"),
        (PREFIX + "known_bug: {id: a, violates: O1, on: pod/p}", "line 4: .*objects"),
        ("format: 2\nsteps: []", "line 1: The format is 2, and this release reads 1"),
        ("format: 1\nstep: []", "line 2: .*Did you mean steps?"),
        ("format: 1\nsteps: []", "from 1 to 1000 steps"),
        ("format: 1\nsteps:\n  node: {name: n1}", "line 2: .*Start each step with a dash"),
        ("- a", "is not a scenario"),
        # Missing dashes, and other duplicate keys.
        (PREFIX + "    node: {name: n2}", "line 4: The key node is given twice. Start each step with a dash"),
        (PREFIX + "    pod: {name: p}", "line 4: .*Start pod with a dash"),
        (PREFIX + "  - pod: {name: p, size: 1, size: 2}", "line 4: The key size is given twice"),
        (PREFIX + "  - queue: {name: a, properties: {k: x, k: y}}", "line 4: The key k is given twice"),
        (PREFIX + "known_bug: {id: a, id: b, violates: O1, objects: x}", "line 4: The key id is given twice"),
        (PREFIX + "steps:\n  - restart", "line 4: The key steps is given twice"),
        (PREFIX + "  - pod: {name: p, size: 1, <<: {size: 2}}", "line 4: Merge keys"),
        # Ignored fields.
        (WITH_POD + "  - change_pod: {pod: p, do: delete, size: 2}", "line 5: `size` is ignored .*`do: resize`"),
        (WITH_POD + "  - change_pod: {pod: p, do: kill, node: n1}", "line 5: `node` is ignored .*`do: bind`"),
        (WITH_POD + "  - change_pod: {pod: p, do: resize, size: 0}", "line 5: Invalid `size`"),
        (PREFIX + "  - change_node: {node: n1, do: cordon, slots: 4}", "line 4: `slots` is ignored"),
        (PREFIX + "  - change_node: {node: n1, do: taint, zone: east}", "line 4: `zone` is ignored"),
    ],
)
def test_error_names_its_line_and_cause(load_content, text, message):
    with pytest.raises(InputError, match=message):
        load_content(text)


@pytest.mark.parametrize(
    ("step", "field_name"),
    [
        ("pod: {name: p, via: daemon}", "via"),
        ("queue: {name: a, user: ann}", "user"),
        ("partition: {user: ann}", "user"),
    ],
)
def test_ignored_field_of_a_stored_finding_loads_and_is_detected(load_content, step, field_name):
    loaded = load_content(f"{PREFIX}  - {step}").steps[-1]
    assert [field.name for field in find_ignored_fields(loaded)] == [field_name]
