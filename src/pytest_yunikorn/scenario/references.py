"""The names that steps define, and the references of later steps to them."""

from typing import NamedTuple

import msgspec

from pytest_yunikorn.scenario.steps import (
    Gang,
    Member,
    Node,
    Pod,
    Queue,
    Step,
    Workload,
    get_required_field_names,
    reset_fields,
)

# A step refers to an object through the field that has the name of the object's kind.
OBJECT_KINDS = ("node", "queue", "pod", "gang")


class ObjectName(NamedTuple):
    """The name of a scenario's object. `kind` is one of `OBJECT_KINDS`."""

    kind: str
    name: str


def get_definitions(step: Step) -> list[ObjectName]:
    """Return the names that `step` defines."""
    match step:
        case Node():
            return [ObjectName("node", step.name)]
        case Queue():
            return [ObjectName("queue", step.name)]
        case Gang():
            return [ObjectName("pod", step.name), ObjectName("gang", step.name)]
        case Pod() | Member() | Workload():
            return [ObjectName("pod", step.name)]
    return []


def get_references(step: Step) -> list[ObjectName]:
    """Return the names that an earlier step must define for `step`."""
    values = msgspec.structs.asdict(step)
    return [ObjectName(kind, values[kind]) for kind in OBJECT_KINDS if values.get(kind)]


def drop_dangling_references(steps: list[Step]) -> list[Step]:
    """Clear each optional reference to an undefined name, and omit each step whose required reference is undefined."""
    defined: set[ObjectName] = set()
    valid_steps = []
    for step in steps:
        dangling_fields = {reference.kind for reference in get_references(step) if reference not in defined}
        if dangling_fields & get_required_field_names(step):
            continue
        valid_steps.append(reset_fields(step, dangling_fields) if dangling_fields else step)
        defined.update(get_definitions(step))
    return valid_steps
