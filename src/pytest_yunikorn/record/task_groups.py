"""Parses the task groups annotation, accepting and rejecting what the shim does."""

from typing import Annotated, Any

import msgspec

from pytest_yunikorn.record.resources import Quantities, is_kubernetes_quantity


class TaskGroup(msgspec.Struct, rename="camel"):
    """One task group of a gang."""

    name: str
    min_member: int
    min_resource: Quantities


class _Declaration(msgspec.Struct):
    """A task group with lower-case keys. A field of the wrong type invalidates the whole annotation."""

    name: Annotated[str, msgspec.Meta(min_length=1)]
    minmember: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    minresource: dict[str, str | int | float | None]
    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}
    nodeselector: dict[str, str | None] = {}
    tolerations: list[dict[str, Any] | None] = []
    affinity: dict[str, Any] = {}
    topologyspreadconstraints: list[dict[str, Any] | None] = []


def parse_task_groups(annotation: str) -> list[TaskGroup]:
    """Return the task groups in `annotation`, which may be empty. Raise `ValueError` if the shim rejects it."""
    if not annotation:
        return []
    try:
        entries = msgspec.json.decode(annotation, type=list[dict[str, Any]] | None)
        return [_parse_task_group(entry) for entry in entries or []]
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _parse_task_group(entry: dict[str, Any]) -> TaskGroup:
    # Go matches JSON keys in any letter case, and treats null as absent.
    fields = {key.lower(): value for key, value in entry.items() if value is not None}
    declaration = msgspec.convert(fields, _Declaration)
    min_resource: Quantities = {}
    for resource_name, quantity in declaration.minresource.items():
        if quantity is not None and not is_kubernetes_quantity(quantity):
            raise ValueError(f"{quantity!r} is not a quantity of {resource_name}, in task group {declaration.name!r}")
        min_resource[resource_name] = quantity or 0
    return TaskGroup(declaration.name, declaration.minmember, min_resource)
