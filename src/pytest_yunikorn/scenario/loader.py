"""Reads and writes scenario files. An error in a file is reported with its line and a suggestion."""

import difflib
import re
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.files import read_text, require_loadable_yaml
from pytest_yunikorn.scenario.ignored_fields import find_ignored_fields, find_inapplicable_fields
from pytest_yunikorn.scenario.references import ObjectName, get_definitions, get_references
from pytest_yunikorn.scenario.steps import STEP_TYPE_BY_KIND, Step, format_step

SCENARIO_FORMAT = 1
MAX_STEPS = 1000
MAX_FILE_BYTES = 2**20
# YAML 1.1 reads 010 as 8, and 1:30 as 90.
_NON_DECIMAL_NUMBER = re.compile(r"[-+]?(0[\d_]+|.*:.*)")
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")

StructT = TypeVar("StructT", bound=msgspec.Struct)


class KnownBug(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments of the `known_bug` mark."""

    id: str
    violates: str | list[str]
    objects: str | list[str]


class Scenario(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The content of a scenario file."""

    format: int
    title: str = ""
    known_bug: KnownBug | None = None
    embedded_core: bool = False
    # `Step` values. msgspec cannot decode them, because the kind of a step is its key.
    steps: list[Any]


def format_scenario(steps: list[Step], title: str = "") -> str:
    """Return the text of a scenario file with `steps`."""
    header: dict[str, object] = {"format": SCENARIO_FORMAT}
    if title:
        header["title"] = title
    step_lines = [f"  - {format_step(step)}\n" for step in steps]
    return yaml.safe_dump(header, sort_keys=False, width=1000) + "steps:\n" + "".join(step_lines)


def load_scenario(path: Path) -> Scenario:
    """Read and validate the scenario file `path`. Raise `InputError` if it is invalid."""
    # Text that is copied from a ticket often has no-break spaces, which YAML does not treat as white space.
    text = read_text(str(path)).replace("\N{NO-BREAK SPACE}", " ")
    try:
        require_loadable_yaml(str(path), text, MAX_FILE_BYTES)
        root = yaml.compose(text, yaml.CSafeLoader)
        document = yaml.load(text, yaml.CSafeLoader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # The last three: a wrong explicit tag.
        cause = " ".join(str(error).split()).replace('in "<unicode string>",', "at")
        raise InputError(f"{path} is not well-formed YAML: {cause}") from None
    if not isinstance(root, yaml.MappingNode) or not isinstance(document, dict):
        raise InputError(f"{path} is not a scenario: it needs `format: {SCENARIO_FORMAT}` and `steps:`.")
    return _ScenarioParser(path).parse_scenario(root, document)


def _format_suggestion(value: object, choices: Iterable[object]) -> str:
    names = sorted(str(choice) for choice in choices)
    close_matches = difflib.get_close_matches(str(value).lower(), names, n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]}?"
    return f"Use one of: {', '.join(names) or '(none is defined)'}."


def _get_key_nodes(node: yaml.Node) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    return {str(key.value): key for key, _ in node.value}


def _get_value_node(node: yaml.Node, name: str) -> yaml.Node:
    return next(typing.cast(yaml.Node, value) for key, value in node.value if key.value == name)


class _ScenarioParser:
    """Converts a YAML document. Each method takes the loaded data, and its YAML node for line numbers."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._defined: set[ObjectName] = set()

    def parse_scenario(self, root: yaml.MappingNode, document: dict[Any, Any]) -> Scenario:
        self._check_node(root)
        file_format = document.get("format")
        if isinstance(file_format, int) and file_format != SCENARIO_FORMAT:
            message = f"The format is {file_format}, and this release reads {SCENARIO_FORMAT}."
            raise self._build_error(_get_key_nodes(root)["format"], message)
        if document.get("known_bug") is not None:
            self._convert(_get_value_node(root, "known_bug"), document["known_bug"], KnownBug)
        scenario = self._convert(root, document, Scenario)
        steps_node = _get_value_node(root, "steps")
        if not isinstance(steps_node, yaml.SequenceNode) or not 0 < len(scenario.steps) <= MAX_STEPS:
            raise self._build_error(steps_node, f"A scenario has from 1 to {MAX_STEPS} steps.")
        items = zip(steps_node.value, scenario.steps, strict=True)
        scenario.steps = [self._parse_step(node, data) for node, data in items]
        return scenario

    def _build_error(self, node: yaml.Node, message: str) -> InputError:
        return InputError(f"{self._path}, line {node.start_mark.line + 1}: {message}")

    def _check_node(self, node: yaml.Node) -> None:
        """Reject, at every level, the input that PyYAML silently drops or misreads."""
        if isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._check_node(item)
        elif isinstance(node, yaml.MappingNode):
            names = set()
            for key, value in node.value:
                name = str(key.value)
                if name == "<<":
                    raise self._build_error(key, "Merge keys are not supported. Write the fields out.")
                if name in names:
                    advice = "Start each step with a dash, or remove one."
                    raise self._build_error(key, f"The key {name} is given twice. {advice}")
                names.add(name)
                self._check_node(value)
        elif node.tag in _NUMBER_TAGS and _NON_DECIMAL_NUMBER.fullmatch(node.value):
            advice = "Write a decimal number without leading zeros, or quote it."
            raise self._build_error(node, f"YAML does not read {node.value} as a decimal number. {advice}")

    def _convert(self, node: yaml.Node, data: object, struct_type: type[StructT]) -> StructT:
        if data is None:
            data = {}
        field_types = {field.name: field.type for field in msgspec.structs.fields(struct_type)}
        if isinstance(data, dict):
            key_nodes = _get_key_nodes(node)
            for name, value in data.items():
                key_node = key_nodes.get(name, node)
                if name not in field_types:
                    raise self._build_error(
                        key_node, f"Unknown field `{name}`. {_format_suggestion(name, field_types)}"
                    )
                self._check_field(key_node, name, value, field_types[name])
        try:
            return msgspec.convert(data, struct_type)
        except msgspec.ValidationError as error:
            raise self._build_error(node, f"{error}. The fields are: {', '.join(field_types)}.") from None

    def _check_field(self, node: yaml.Node, name: str, value: object, field_type: Any) -> None:
        try:
            msgspec.convert(value, field_type)
        except msgspec.ValidationError as error:
            if typing.get_origin(field_type) is typing.Literal:
                advice = _format_suggestion(value, typing.get_args(field_type))
            elif name == "steps":
                advice = "Start each step with a dash."
            elif name in ("properties", "child_properties"):
                advice = 'Quote each value, as in {priority.offset: "10"}.'
            else:
                advice = "See docs/scenarios.md."
            raise self._build_error(node, f"Invalid `{name}`: {error}. {advice}") from None

    def _parse_step(self, node: yaml.Node, data: object) -> Step:
        if isinstance(data, str):
            data = {data: None}
        if not isinstance(data, dict) or not data:
            raise self._build_error(node, "A step is one kind with its fields, as in `- pod: {name: p1}`.")
        if len(data) > 1:
            second_key = node.value[1][0]
            advice = f"Start {second_key.value} with a dash if it is a step, or indent it if it is a field."
            raise self._build_error(second_key, f"A step is one kind with its fields. {advice}")
        ((kind, fields),) = data.items()
        if kind not in STEP_TYPE_BY_KIND:
            raise self._build_error(node, f"There is no step {kind}. {_format_suggestion(kind, STEP_TYPE_BY_KIND)}")
        fields_node = _get_value_node(node, kind) if isinstance(node, yaml.MappingNode) else node
        step = self._convert(fields_node, fields, STEP_TYPE_BY_KIND[kind])
        self._check_ignored_fields(fields_node, step)
        self._check_names(node, step)
        return step

    def _check_ignored_fields(self, fields_node: yaml.Node, step: Step) -> None:
        key_nodes = _get_key_nodes(fields_node)
        non_default_fields = find_ignored_fields(step)
        for field in find_inapplicable_fields(step):
            # The explorer never writes a default value, so only a non-default one can be from an old finding.
            if field.name in key_nodes and not (field.is_loadable and field in non_default_fields):
                raise self._build_error(key_nodes[field.name], field.format_message())

    def _check_names(self, node: yaml.Node, step: Step) -> None:
        for reference in get_references(step):
            if reference not in self._defined:
                candidates = [defined.name for defined in self._defined if defined.kind == reference.kind]
                suggestion = _format_suggestion(reference.name, candidates)
                raise self._build_error(
                    node, f"No earlier step defines the {reference.kind} {reference.name}. {suggestion}"
                )
        for definition in get_definitions(step):
            # A repeated queue step reconfigures the queue.
            if definition in self._defined and definition.kind != "queue":
                raise self._build_error(node, f"The name {definition.name} is already defined. Choose another.")
        self._defined.update(get_definitions(step))
