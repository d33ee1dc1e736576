"""Parses and formats queues.yaml without changing what the core reads from it.

The core decodes a scalar into a string field as it is written. PyYAML applies YAML 1.1's types, which would turn the
names `no`, `0123` and `2024_01` into `false`, `83` and `202401`.
"""

import hashlib
import re
from typing import Any

import yaml

_CHECKSUM_KEY = b"checksum: "
_CHECKSUM_LENGTH = 64


class _PlainScalar(str):
    """The text of an unquoted scalar, which is written back unquoted."""

    __slots__ = ()


class _Loader(yaml.CSafeLoader):
    pass


class _Dumper(yaml.CSafeDumper):
    pass


def _construct_scalar(_loader: Any, node: yaml.ScalarNode) -> object:
    """Convert only the integers and booleans that are written back with the same text."""
    if re.fullmatch(r"0|-?[1-9][0-9]*", node.value):
        return int(node.value)
    if node.value in ("true", "false"):
        return node.value == "true"
    return _PlainScalar(node.value)


def _represent_plain_scalar(dumper: Any, text: _PlainScalar) -> Any:
    implicit_tag = dumper.resolve(yaml.ScalarNode, str(text), (True, False))
    return dumper.represent_scalar(implicit_tag, str(text))


for _type_name in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_type_name}", _construct_scalar)
_Dumper.add_representer(_PlainScalar, _represent_plain_scalar)


def parse_queues_yaml(text: str | bytes) -> Any:
    """Return the document in `text`, in which every `name` is a string and no two nodes share an object."""
    return _normalize(yaml.load(text, _Loader))


def format_queues_yaml(document: dict[str, Any]) -> str:
    """Return `document` as YAML, without a `checksum`, which is out of date after an edit."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def compute_checksums(text: str) -> set[str]:
    """Return the checksums that the core may report for `text`. Builds differ in how they omit a `checksum` entry."""
    content = text.encode()
    hashed_variants = [content]
    if _CHECKSUM_KEY in content:
        # Up to 1.9, the key and its value are removed.
        value = content.split(_CHECKSUM_KEY)[1].rstrip(b"\n")[:_CHECKSUM_LENGTH]
        hashed_variants.append(content.replace(_CHECKSUM_KEY + value, b""))
    if b"checksum:" in content and b"partitions:" in content:
        # Later builds keep only the side of the key on which the partitions are.
        hashed_variants.append(content[content.index(b"partitions:") :])
        hashed_variants.append(content[: content.rindex(b"checksum:")])
    return {hashlib.sha256(variant).hexdigest().upper() for variant in hashed_variants}


def _normalize(node: Any) -> Any:
    """Copy `node`, so that editing a queue does not change another that aliases its anchor."""
    if isinstance(node, list):
        return [_normalize(item) for item in node]
    if not isinstance(node, dict):
        return node
    mapping = {key: _normalize(value) for key, value in node.items()}
    if isinstance(mapping.get("name"), int):  # This includes bool.
        mapping["name"] = _PlainScalar(str(mapping["name"]).lower())
    return mapping
