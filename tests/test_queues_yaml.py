"""A user's queues.yaml keeps its meaning through an edit."""

import pytest
import yaml

from pytest_yunikorn.cluster.queues_yaml import format_queues_yaml, parse_queues_yaml

SCALARS = ["no", "On", "0123", "2024_01", "0x1F", "1.10", "1e3", "12:30", "2024-01-01", "+5", "-0", "True", "7"]


@pytest.mark.parametrize("text", [*SCALARS, "true", "'no'", "'0123'", "'null'", "'*'", "größe"])
def test_scalar_keeps_its_text_and_quoting(text):
    source = f"name: {text}\nproperties:\n  {text}: {text}\nusers:\n- {text}\n"
    document = parse_queues_yaml(source)
    assert document["name"] == text.strip("'")
    assert format_queues_yaml(document) == source


def test_editing_a_queue_does_not_change_its_aliases():
    document = parse_queues_yaml("a: &shared {max: {vcore: 1}}\nb: *shared\nc: {<<: *shared}")
    document["a"]["max"]["vcore"] = 2
    edited = yaml.safe_load(format_queues_yaml(document))
    assert [edited[name]["max"]["vcore"] for name in "abc"] == [2, 1, 1]


def test_equals_sign_is_an_ordinary_value():
    assert format_queues_yaml(parse_queues_yaml("value: =\n")) == "value: =\n"
