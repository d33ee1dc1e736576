"""Reads a user's YuniKorn configuration from a queues.yaml, a config map manifest or the Helm chart's values."""

import base64
import gzip
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from pytest_yunikorn.errors import InputError

QUEUES_KEY = "queues.yaml"
HELM_KEY = "yunikornDefaults"
# In order of increasing precedence.
CONFIG_MAP_NAMES = ("yunikorn-defaults", "yunikorn-configs")
# These depend on where YuniKorn is installed, so the test cluster keeps its own values.
INSTALLATION_KEYS = (
    "admissionController.webHook.amServiceName",
    "admissionController.webHook.schedulerServiceAddress",
    "service.placeholderImage",
)
_NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass
class UserConfig:
    """The config map entries that a file gives, each with its text unchanged."""

    data: dict[str, str] = field(default_factory=dict, repr=False)
    # The file that has queues.yaml, with the line of that key if the file is a manifest or Helm values.
    queues_location: str = ""

    @property
    def queues_yaml(self) -> str:
        """The queue configuration, or "" if the file has none."""
        return self.data.get(QUEUES_KEY, "")


def load_user_config(path: Path) -> UserConfig:
    """Read the file `path`. Raises InputError, with the file, the line and the cause, if it is invalid."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: the file is not UTF-8 text: {error.reason}") from None
    config = _ConfigReader(path).read_config(text)
    for key in INSTALLATION_KEYS:
        config.data.pop(key, None)
    return config


class _ConfigReader:
    """Works on YAML nodes, which have line numbers and the original text of each scalar."""

    def __init__(self, path: Path, line_offset: int = 0) -> None:
        self._path = path
        self._line_offset = line_offset
        self._config = UserConfig()

    def read_config(self, text: str) -> UserConfig:
        documents = self._compose_documents(text)
        first_mapping = self._read_mapping(documents[0], "the document")
        if "kind" in first_mapping:
            self._read_config_maps(documents)
        elif len(documents) > 1:
            raise self._build_error(documents[1], "expected one YAML document, and this is a second")
        elif "partitions" in first_mapping:
            self.validate_queues(text)
            self._config = UserConfig({QUEUES_KEY: text}, str(self._path))
        elif QUEUES_KEY in first_mapping:  # The data of a config map, as in YuniKorn's examples of placement rules.
            self._read_entries(documents[0], "the document")
        elif HELM_KEY in first_mapping:
            self._read_entries(first_mapping[HELM_KEY], HELM_KEY)
        else:
            raise self._build_error(
                documents[0],
                f"expected the key partitions (a queues.yaml), kind (a config map) or {HELM_KEY} (Helm values)",
            )
        return self._config

    def validate_queues(self, text: str) -> None:
        """Check the structure that this package edits. YuniKorn validates the rest."""
        document = self._compose_documents(text)[0]
        partitions = self._read_mapping(document, QUEUES_KEY).get("partitions")
        if not isinstance(partitions, yaml.SequenceNode) or not partitions.value:
            raise self._build_error(partitions or document, "partitions must be a list with at least one partition")
        name = self._read_mapping(partitions.value[0], "a partition").get("name")
        if name and str(name.value).lower() not in ("", "default"):
            cause = f"the first partition must be named default, the one that the k8shim uses, not {name.value!r}"
            raise self._build_error(name, cause)

    def _compose_documents(self, text: str) -> list[yaml.Node]:
        try:
            documents = [node for node in yaml.compose_all(text, yaml.CSafeLoader) if node.tag != _NULL_TAG]
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or yaml.Mark("", len(text), 0, 0, None, 0)
            cause = f"invalid YAML: {error.problem}"
            # The character may be invisible, such as a tab.
            if character := text[mark.index : mark.index + 1]:
                cause += f" (at {character!r} in column {mark.column + 1})"
            raise InputError(f"{self._format_location(mark.line)}: {cause}") from None
        except yaml.reader.ReaderError as error:
            line = text.encode().count(b"\n", 0, error.position)
            raise InputError(f"{self._format_location(line)}: invalid YAML: {error.reason}") from None
        if not documents:
            raise InputError(f"{self._format_location(0)}: the configuration is empty")
        return documents

    def _read_config_maps(self, documents: list[yaml.Node]) -> None:
        manifests = []
        for document in documents:
            items = self._read_mapping(document, "the document").get("items")
            if isinstance(items, yaml.SequenceNode):
                manifests += items.value
            else:
                manifests.append(document)
        config_maps = {}
        for manifest in manifests:
            mapping = self._read_mapping(manifest, "a Kubernetes object")
            if "kind" in mapping and mapping["kind"].value == "ConfigMap" and "metadata" in mapping:
                name = self._read_mapping(mapping["metadata"], "metadata").get("name")
                if name and name.value in CONFIG_MAP_NAMES:
                    if name.value in config_maps:
                        raise self._build_error(name, f"this is a second ConfigMap named {name.value}")
                    config_maps[name.value] = mapping
        if not config_maps:
            raise self._build_error(documents[0], f"expected a ConfigMap named {' or '.join(CONFIG_MAP_NAMES)}")
        for config_map_name in CONFIG_MAP_NAMES:
            mapping = config_maps.get(config_map_name, {})
            if "data" in mapping:
                self._read_entries(mapping["data"], "data")
            if "binaryData" in mapping:
                self._read_compressed_entries(mapping["binaryData"])

    def _read_entries(self, node: yaml.Node, description: str) -> None:
        for key, value in self._read_mapping(node, description).items():
            if not isinstance(value, yaml.ScalarNode):
                raise self._build_error(value, f"{key} must be a string: write nested YAML after `{key}: |`")
            if value.tag != _NULL_TAG:
                self._add_entry(key, value.value, value)

    def _read_compressed_entries(self, node: yaml.Node) -> None:
        for key, value in self._read_mapping(node, "binaryData").items():
            if not key.endswith(".gz"):
                raise self._build_error(value, f"the key {key} of binaryData must end in .gz")
            try:
                text = gzip.decompress(base64.b64decode(str(value.value))).decode()
            except (OSError, EOFError, ValueError, zlib.error) as error:
                raise self._build_error(value, f"{key} is not base64-encoded gzip data: {error}") from None
            self._add_entry(key.removesuffix(".gz"), text, value)

    def _add_entry(self, key: str, text: str, node: yaml.Node) -> None:
        self._config.data[key] = text
        if key == QUEUES_KEY:
            # The text of a block scalar starts on the line after its key.
            _ConfigReader(self._path, node.start_mark.line + 1).validate_queues(text)
            self._config.queues_location = self._format_location(node.start_mark.line)

    def _read_mapping(self, node: yaml.Node, description: str) -> dict[str, yaml.Node]:
        if node.tag == _NULL_TAG:
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self._build_error(node, f"{description} must be a mapping")
        merged: dict[str, yaml.Node] = {}
        mapping: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if key.tag == _MERGE_TAG:
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in sources:
                    merged = self._read_mapping(source, "the value of <<") | merged
            elif str(key.value) in mapping:
                raise self._build_error(key, f"duplicate key {key.value!r}")
            else:
                mapping[str(key.value)] = value
        return merged | mapping

    def _format_location(self, line_index: int) -> str:
        return f"{self._path}:{self._line_offset + line_index + 1}"

    def _build_error(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(f"{self._format_location(node.start_mark.line)}: {cause}")
