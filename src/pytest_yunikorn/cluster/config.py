"""Edits of the scheduler's config map that return once the scheduler has loaded them."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import filelock

from pytest_yunikorn.cluster.api import Json, KubeApi, build_path
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.queues_yaml import compute_checksums, format_queues_yaml, parse_queues_yaml
from pytest_yunikorn.cluster.rest import SchedulerDown, SchedulerRest
from pytest_yunikorn.errors import ClusterError, HarnessError
from pytest_yunikorn.record.model import Reload

CONFIG_MAP_NAME = "yunikorn-configs"
QUEUES_KEY = "queues.yaml"
HOT_REFRESH_KEY = "service.enableConfigHotRefresh"
# No release resumes event tracking by a reload, and a restored request capacity applies only from the second batch on.
# A ring that has shrunk no longer starts at the first event.
KEYS_RESTORED_BY_RESTART = (
    HOT_REFRESH_KEY,
    "event.trackingEnabled",
    "event.requestCapacity",
    "event.ringBufferCapacity",
)
PROVIDED_RULE = {"name": "provided", "create": False}
# The scheduler returns unknown keys in its REST API, which shows when it has loaded an edit.
NONCE_KEY = "pytest-yunikorn.edit"
RELOAD_TIMEOUT = 10


class ConfigRefused(HarnessError):
    """YuniKorn's validation rejects a queue configuration."""


class SchedulerConfig:
    """The config map yunikorn-configs in `namespace`."""

    def __init__(self, api: KubeApi, rest: SchedulerRest, lock_file: Path, namespace: str = "yunikorn") -> None:
        self.namespace = namespace
        # Receives each configuration that `wait_live` has observed to be active.
        self.listener: Callable[[Reload], None] | None = None
        self._path = build_path("v1", "ConfigMap", namespace, CONFIG_MAP_NAME)
        self._api = api
        self._rest = rest
        # Another worker's edit would replace the checksum that this one waits for.
        self._lock = filelock.FileLock(lock_file)

    def data(self) -> dict[str, str]:
        """Return the config map's `data`."""
        return dict(self._api.get(self._path).get("data", {}))

    def edit(self, change: Callable[[Json], object], settings: dict[str, str] | None = None) -> Reload:
        """Apply `change` to the first partition of queues.yaml, set the keys in `settings`, and wait for the reload."""
        with self._lock.acquire(poll_interval=0.005):
            data = self.data()
            document = parse_queues_yaml(data[QUEUES_KEY])
            change(document["partitions"][0])
            queues_yaml = format_queues_yaml(document)
            if reason := self._rest.find_validation_error(queues_yaml):
                raise ConfigRefused(f"YuniKorn refuses the queue configuration: {reason}")
            return self._store_and_wait(data | (settings or {}) | {QUEUES_KEY: queues_yaml})

    def reset(self, data: dict[str, str]) -> None:
        """Store `data` and wait for the reload, unless the config map already has equivalent content."""
        current = self._api.get(self._path)
        if current.get("binaryData") or _normalize_data(current.get("data", {})) != _normalize_data(data):
            self._store_and_wait(data)

    def drop_queue(self, name: str) -> None:
        """Remove the child `name` of the root queue. It does not wait, so it works while the scheduler is down."""
        with self._lock.acquire(poll_interval=0.005):
            data = self.data()
            document = parse_queues_yaml(data.get(QUEUES_KEY, ""))
            if not document:
                return
            root = document["partitions"][0]["queues"][0]
            children = root.get("queues") or []
            root["queues"] = [queue for queue in children if queue["name"] != name]
            if root["queues"] != children:
                self.store(data | {QUEUES_KEY: format_queues_yaml(document)})

    def write(self, data: dict[str, str], binary_data: dict[str, str] | None = None) -> None:
        """Replace the whole content, even with an invalid one. A valid queues.yaml is awaited, to record its reload."""
        start_time = time.time()
        self.store(data, binary_data)
        # Whether the scheduler loads the content is for the test and the oracles to check.
        with suppress(ClusterError, SchedulerDown):
            if QUEUES_KEY in data and not binary_data and not self._rest.find_validation_error(data[QUEUES_KEY]):
                self.wait_live(data[QUEUES_KEY], start_time)

    def store(self, data: dict[str, str], binary_data: dict[str, str] | None = None) -> None:
        """Replace the whole content, without validating it or waiting."""
        current = self._api.get(self._path)
        self._api.json("PUT", self._path, current | {"data": data, "binaryData": binary_data})

    def wait_live(self, queues_yaml: str, start_time: float, nonce: str | None = None) -> Reload:
        """Wait until `queues_yaml`, written at `start_time`, is active, along with `nonce` if one is given."""
        expected_checksums = compute_checksums(queues_yaml)

        def is_active() -> bool:
            config = self._rest.get("config")
            if config["Checksum"] not in expected_checksums:
                return False
            return nonce is None or nonce == config.get("Extra", {}).get(NONCE_KEY)

        wait_until("the scheduler to load its new configuration", is_active, RELOAD_TIMEOUT)
        reload = self.fetch_reload(start_time)
        if self.listener:
            self.listener(reload)
        return reload

    def fetch_reload(self, start_time: float) -> Reload:
        """Return the active configuration as a reload that was written at `start_time`."""
        return Reload(start_time, time.time(), self._rest.config(), self._rest.get_root_queue())

    def _store_and_wait(self, data: dict[str, str]) -> Reload:
        start_time = time.time()
        nonce = secrets.token_hex(4)
        self.store(data | {NONCE_KEY: nonce})
        return self.wait_live(data[QUEUES_KEY], start_time, nonce)


def _normalize_data(data: dict[str, str]) -> Json:
    """Return `data` in a form that compares equal regardless of the nonce and of YAML formatting."""
    return data | {NONCE_KEY: "", QUEUES_KEY: parse_queues_yaml(data.get(QUEUES_KEY, ""))}
