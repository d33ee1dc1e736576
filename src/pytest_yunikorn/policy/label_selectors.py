"""Kubernetes' label selectors and node selector terms, as the API serves them."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_yunikorn.record.objects import Node

Selector = Mapping[str, Any]

_INTEGER = re.compile(r"[+-]?[0-9]+")


def matches_requirement(requirement: Selector, labels: Mapping[str, str]) -> bool:
    """Return whether `labels` meet one entry of `matchExpressions` or `matchFields`."""
    value = labels.get(requirement.get("key", ""))
    operator = requirement.get("operator")
    operands = requirement.get("values") or []
    if operator == "In":
        return value in operands
    if operator == "NotIn":
        return value not in operands
    if operator == "Exists":
        return value is not None
    if operator == "DoesNotExist":
        return value is None
    if value is None or len(operands) != 1 or not _INTEGER.fullmatch(value) or not _INTEGER.fullmatch(operands[0]):
        return False
    if operator == "Gt":
        return int(value) > int(operands[0])
    return operator == "Lt" and int(value) < int(operands[0])


def matches_selector(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    """Return whether `labels` match a label selector. An empty selector matches everything, and None nothing."""
    if selector is None:
        return False
    if not get_match_labels(selector).items() <= labels.items():
        return False
    return all(matches_requirement(requirement, labels) for requirement in get_match_expressions(selector))


def matches_node_term(term: Selector, node: Node) -> bool:
    """Return whether `node` matches one entry of `nodeSelectorTerms`. An empty term matches no node."""
    expressions = get_match_expressions(term)
    fields = term.get("matchFields") or []
    if not expressions and not fields:
        return False
    if not all(matches_requirement(requirement, node.metadata.labels) for requirement in expressions):
        return False
    return all(matches_requirement(requirement, {"metadata.name": node.name}) for requirement in fields)


def get_match_labels(selector: Selector) -> Mapping[str, str]:
    """Return the selector's `matchLabels`, which may be absent or null."""
    return selector.get("matchLabels") or {}


def get_match_expressions(selector: Selector) -> list[Selector]:
    """Return the selector's `matchExpressions`, which may be absent or null."""
    return selector.get("matchExpressions") or []


def list_required_labels(selector: Selector) -> list[tuple[str, str]]:
    """Return the labels that every object which matches `selector` has."""
    labels = list(get_match_labels(selector).items())
    for requirement in get_match_expressions(selector):
        values = requirement.get("values") or []
        if requirement.get("operator") == "In" and len(values) == 1:
            labels.append((requirement.get("key", ""), values[0]))
    return labels
