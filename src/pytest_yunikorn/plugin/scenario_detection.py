"""Decides which files pytest collects as scenarios. Every pytest run imports this module, so it stays light."""

import json
import re
from pathlib import Path

YAML_SUFFIXES = (".yaml", ".yml")
SCENARIO_SUFFIXES = (".scenario.yaml", ".scenario.yml")
# Source files, and the copies that editors and merge tools leave beside a scenario.
IGNORED_SUFFIXES = (".py", ".pyc", "~", "#", ".bak", ".orig", ".swp")
MAX_INSPECTED_BYTES = 2**20

# `wait` and `restart` are omitted, because CI pipelines have steps with those names.
_STEP_KINDS = "node|change_node|queue|remove_queue|partition|pod|gang|member|workload|change_pod|fault|hold_watch"
_STEP_ITEM = re.compile(rf"(?im)(?:^[ \t]*-|\[\s*\{{?)\s*[\"']?(?:{_STEP_KINDS})[\"']?\s*:")
_SCENARIO_KEY = re.compile(r"(?im)(?:^|[{,])[ \t]*[\"']?(format|steps|known_bug|embedded_core)[\"']?[ \t]*:")
_MANIFEST_KEY = re.compile(r"(?m)^apiVersion:")


def is_scenario_file(path: Path, in_e2e_directory: bool) -> bool:
    """Return whether `path` is meant as a scenario. It may be invalid: the loader then reports a collection error.

    A file named *.scenario.yaml is always a scenario. Under an e2e directory, where other projects keep manifests and
    pipelines, the content decides.
    """
    name = path.name.lower()
    if name.endswith(SCENARIO_SUFFIXES):
        return True
    if not in_e2e_directory or name.endswith(IGNORED_SUFFIXES):
        return False
    try:
        with path.open("rb") as file:
            content = file.read(MAX_INSPECTED_BYTES)
    except OSError:
        return name.endswith(YAML_SUFFIXES)  # The loader reports why the file is unreadable.
    text = content.decode(json.detect_encoding(content), errors="replace")
    text = "\n".join(text.replace("\N{NO-BREAK SPACE}", " ").splitlines())
    keys = {key.lower() for key in _SCENARIO_KEY.findall(text)}
    has_step_item = bool(_STEP_ITEM.search(text))
    if not _has_scenario_structure(keys, has_step_item):
        return False
    top_level_keys = _parse_top_level_keys(text)
    if top_level_keys is None:
        # Documentation that quotes a scenario is not valid YAML either, and neither is a Helm template.
        return name.endswith((*YAML_SUFFIXES, ".json")) and not _MANIFEST_KEY.search(text)
    if "apiversion" in top_level_keys:
        return False
    # The group.json of a campaign has `format` and a step count named `steps`.
    if not name.endswith(YAML_SUFFIXES) and not top_level_keys <= {*keys, "title"}:
        return False
    return _has_scenario_structure(keys & top_level_keys, has_step_item)


def _has_scenario_structure(scenario_keys: set[str], has_step_item: bool) -> bool:
    """Require two indicators, so that one misspelled key does not hide a scenario."""
    if has_step_item:
        return len(scenario_keys) >= 1
    return len(scenario_keys) >= 2


def _parse_top_level_keys(text: str) -> set[str] | None:
    """Return the lower-case top-level keys of all documents in `text`, or None if it is not well-formed YAML."""
    import yaml  # Slow to import.

    keys: set[str] = set()
    try:
        for document in yaml.compose_all(text, yaml.SafeLoader):
            if isinstance(document, yaml.MappingNode):
                keys.update(str(key.value).lower() for key, _ in document.value)
    except (yaml.YAMLError, RecursionError):
        return None
    return keys
