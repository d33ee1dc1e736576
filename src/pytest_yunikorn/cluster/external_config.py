"""The config map of an existing cluster, which is restored exactly and never written over a concurrent edit."""

import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path

from pytest_yunikorn.cluster.api import ApiError, Json, KubeApi, build_path
from pytest_yunikorn.cluster.config import CONFIG_MAP_NAME, PROVIDED_RULE, QUEUES_KEY, RELOAD_TIMEOUT, SchedulerConfig
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.queues_yaml import compute_checksums, format_queues_yaml, parse_queues_yaml
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.errors import ClusterError
from pytest_yunikorn.record.model import Reload

# The original content and the hash of the last write are stored in the cluster, so that any run can restore it.
ORIGINAL_ANNOTATION = "pytest-yunikorn/original"
WRITTEN_ANNOTATION = "pytest-yunikorn/written"
# An object's annotations may total 256 KiB. Content that would exceed this size goes into a backup config map.
MAX_ANNOTATIONS_SIZE = 250 * 1024
BACKUP_NAME = "pytest-yunikorn-original"


class ExternalConfig(SchedulerConfig):
    """A config map that belongs to the cluster's operator. `restore` reverts every write."""

    def __init__(self, api: KubeApi, rest: SchedulerRest, lock_file: Path, namespace: str) -> None:
        super().__init__(api, rest, lock_file, namespace)
        self._backup_path = build_path("v1", "ConfigMap", namespace, BACKUP_NAME)
        self._last_read_hash = ""

    def data(self) -> dict[str, str]:
        """Return the config map's `data`, with the active queue configuration if it has no queues.yaml."""
        config_map = self._api.get(self._path, ignore=[404])
        self._last_read_hash = _hash_content(config_map)
        data = dict(config_map.get("data", {}))
        if QUEUES_KEY not in data:  # The queues are in yunikorn-defaults, compressed, or YuniKorn's default ones.
            active_config = parse_queues_yaml(self._rest.fetch("/ws/v1/config", accept="application/yaml"))
            data[QUEUES_KEY] = format_queues_yaml({"partitions": active_config["partitions"]})
        return data

    def edit(self, change: Callable[[Json], object], settings: dict[str, str] | None = None) -> Reload:
        """Edit as the base class does, and make a pod's queue label the first placement rule."""

        def add_rule_and_change(partition: Json) -> None:
            # Without placement rules, the label already selects the queue.
            rules = partition.get("placementrules")
            if rules and rules[0] != PROVIDED_RULE:
                rules.insert(0, dict(PROVIDED_RULE))
            change(partition)

        return super().edit(add_rule_and_change, settings)

    def store(self, data: dict[str, str], binary_data: dict[str, str] | None = None) -> None:
        """Replace the whole content, first saving the original. Raises ClusterError after a concurrent edit."""
        current = self._api.get(self._path, ignore=[404])
        annotations = self._get_verified_annotations(current)
        if self._last_read_hash and self._last_read_hash != _hash_content(current):
            raise self._build_conflict_error()
        if ORIGINAL_ANNOTATION not in annotations:
            annotations[ORIGINAL_ANNOTATION] = self._save_original(current, annotations)
        content = {"data": data, "binaryData": binary_data}
        annotations[WRITTEN_ANNOTATION] = _hash_content(content)
        self._replace_content(current, content, annotations)

    def restore(self) -> None:
        """Restore the original content, or the config map's absence, and wait for the reload."""
        current = self._api.get(self._path, ignore=[404])
        annotations = self._get_verified_annotations(current)
        if ORIGINAL_ANNOTATION not in annotations:
            return
        original = json.loads(annotations.pop(ORIGINAL_ANNOTATION))
        annotations.pop(WRITTEN_ANNOTATION, None)
        if original is None:
            preconditions = {"resourceVersion": current["metadata"]["resourceVersion"]}
            self._api.call("DELETE", self._path, {"preconditions": preconditions})
        elif "configMap" in original:
            original = _get_content(self._api.get(self._backup_path))
            self._replace_content(current, original, annotations)
            self._api.delete(self._backup_path)
        else:
            self._replace_content(current, original, annotations)
        self._last_read_hash = ""
        if original_queues := _get_queues_yaml(original or {}):
            self.wait_live(original_queues, time.time())
            return
        test_checksums = compute_checksums(_get_queues_yaml(current))
        wait_until(
            "the scheduler to unload the test's queues",
            lambda: self._rest.config().checksum not in test_checksums,
            RELOAD_TIMEOUT,
        )

    def drop_queue(self, name: str) -> None:
        """Do nothing, since `restore` removes every queue that a test added."""

    def _save_original(self, config_map: Json, annotations: dict[str, str]) -> str:
        """Return the value of ORIGINAL_ANNOTATION: the content as JSON, or the name of its backup."""
        if not config_map:
            return json.dumps(None)
        content = _get_content(config_map)
        encoded_content = json.dumps(content)
        if len(encoded_content) + len(json.dumps(annotations)) <= MAX_ANNOTATIONS_SIZE:
            return encoded_content
        self._api.delete(self._backup_path)
        self._api.create(_build_config_map({"name": BACKUP_NAME, "namespace": self.namespace}, content))
        return json.dumps({"configMap": BACKUP_NAME})

    def _build_conflict_error(self) -> ClusterError:
        return ClusterError(
            f"Another client has edited {self._path}, so it is left unchanged. Its annotation {ORIGINAL_ANNOTATION}, "
            "if present, has the content from before this run or names the config map that does. Merge it manually, "
            f"then remove that annotation and {WRITTEN_ANNOTATION}."
        )

    def _get_verified_annotations(self, config_map: Json) -> dict[str, str]:
        """Return a copy of the annotations. Raises ClusterError if the content changed after the last `store`."""
        annotations = dict(config_map.get("metadata", {}).get("annotations", {}))
        if WRITTEN_ANNOTATION in annotations and annotations[WRITTEN_ANNOTATION] != _hash_content(config_map):
            raise self._build_conflict_error()
        return annotations

    def _replace_content(self, current: Json, content: Json, annotations: dict[str, str]) -> None:
        """The write has the resource version of `current`, so the API server rejects it after a concurrent edit."""
        metadata = current.get("metadata", {"name": CONFIG_MAP_NAME, "namespace": self.namespace})
        config_map = _build_config_map(metadata | {"annotations": annotations}, content)
        try:
            if current:
                self._api.json("PUT", self._path, config_map)
            else:
                self._api.create(config_map)
        except ApiError as error:
            if error.status == 409:
                raise self._build_conflict_error() from None
            raise
        self._last_read_hash = _hash_content(content)


def _build_config_map(metadata: Json, content: Json) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **content}


def _get_content(config_map: Json) -> Json:
    return {key: config_map.get(key) or None for key in ("data", "binaryData")}


def _get_queues_yaml(config_map: Json) -> str:
    data = config_map.get("data") or {}
    return str(data.get(QUEUES_KEY, ""))


def _hash_content(config_map: Json) -> str:
    return hashlib.sha256(json.dumps(_get_content(config_map), sort_keys=True).encode()).hexdigest().upper()
