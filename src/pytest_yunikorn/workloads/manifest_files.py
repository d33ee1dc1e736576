"""Reads Kubernetes manifests from a user's files, and keeps the location of each for error messages."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.errors import InputError

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
STRING_TAG = "tag:yaml.org,2002:str"
MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class SourceManifest:
    """One object of a file. `location` is `file:line`."""

    location: str
    content: Json

    def build_error(self, cause: object) -> InputError:
        """Return an error that names the location, the object and `cause`."""
        metadata = self.content["metadata"]
        name = metadata.get("name") or metadata.get("generateName")
        return InputError(f"{self.location}: {self.content['kind']} {name}: {cause}")


class _ManifestLoader(yaml.SafeLoader):
    """Reads scalars as kubectl does, and rejects the duplicate keys that a missing `---` produces."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        # PyYAML gives `=`, dates and base-60 numbers such as 12:30 types of their own.
        if kind is yaml.ScalarNode and (":" in value or tag.endswith((":value", ":timestamp"))):
            return STRING_TAG
        return tag

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys: set[Hashable] = set()
        for key_node, _ in node.value:
            if not isinstance(key_node, yaml.ScalarNode) or key_node.tag == MERGE_TAG:
                continue
            if key_node.value in keys:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key {key_node.value!r}", problem_mark=key_node.start_mark
                )
            keys.add(key_node.value)
            key_node.tag = STRING_TAG
        return node


def load_manifests(path: Path) -> list[SourceManifest]:
    """Return the objects in the file `path`, or in the manifest files of that directory, in order."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix in MANIFEST_SUFFIXES)
    manifests = [manifest for file in files for manifest in _load_file(file)]
    if not manifests:
        raise InputError(f"{path}: it contains no Kubernetes object")
    return manifests


def _load_file(file: Path) -> list[SourceManifest]:
    manifests = []
    try:
        data = file.read_bytes()
        if file.suffix == ".json":
            data = data.replace(b"\t", b" ")  # JSON allows indentation by tabs, and YAML does not.
        loader = _ManifestLoader(data)
        while loader.check_node():
            node = loader.get_node()
            assert node
            content = loader.construct_document(node)
            if content is not None:
                manifests += _expand_document(file, node, content)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{file}:{line}: invalid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{file}: it is not a text file: {error.reason}") from None
    return manifests


def _expand_document(file: Path, node: yaml.Node, content: Any) -> list[SourceManifest]:
    """Return the object `content`, or its items if it is a `List`."""
    location = f"{file}:{node.start_mark.line + 1}"
    if not isinstance(content, dict):
        raise InputError(f"{location}: expected a Kubernetes object, not a {type(content).__name__}")
    for key in ("apiVersion", "kind"):
        if not isinstance(content.get(key), str) or not content[key]:
            raise InputError(f"{location}: the object has no {key}")
    if content["kind"].endswith("List") and isinstance(content.get("items"), list):
        item_nodes = next(value.value for key, value in node.value if key.value == "items")
        manifests = []
        for item_node, item in zip(item_nodes, content["items"], strict=True):
            manifests += _expand_document(file, item_node, item)
        return manifests
    metadata = content.get("metadata")
    if not isinstance(metadata, dict) or not (metadata.get("name") or metadata.get("generateName")):
        raise InputError(f"{location}: the {content['kind']} has no metadata.name")
    return [SourceManifest(location, content)]
