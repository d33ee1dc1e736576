"""The config map of a cluster whose base queues are the user's, from --yunikorn-config."""

from collections.abc import Callable
from pathlib import Path

from pytest_yunikorn.cluster.api import Json, KubeApi
from pytest_yunikorn.cluster.config import PROVIDED_RULE, QUEUES_KEY, SchedulerConfig
from pytest_yunikorn.cluster.queues_yaml import format_queues_yaml, parse_queues_yaml
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.record.model import Reload

TEST_QUEUE_PREFIX = "q-t"


class PolicyConfig(SchedulerConfig):
    """Makes the tests' own queues reachable while they exist, and otherwise leaves the user's policy unchanged."""

    def __init__(self, api: KubeApi, rest: SchedulerRest, lock_file: Path, queues_yaml: str) -> None:
        super().__init__(api, rest, lock_file)
        self._queues_yaml = queues_yaml

    def edit(self, change: Callable[[Json], object], settings: dict[str, str] | None = None) -> Reload:
        """Edit as the base class does, and let every user submit to a test's queues by the queue annotation."""

        def change_and_admit(partition: Json) -> None:
            _normalize_root(partition)
            change(partition)
            base_partition = self._parse_base_partition()
            test_queues = _list_test_queues(partition, base_partition)
            for queue in test_queues:
                queue.setdefault("submitacl", "*")
            rules = partition.get("placementrules")
            if test_queues and rules and rules == base_partition.get("placementrules") and rules[0] != PROVIDED_RULE:
                rules.insert(0, dict(PROVIDED_RULE))

        return super().edit(change_and_admit, settings)

    def drop_queue(self, name: str) -> None:
        """Remove the queue as the base class does. After the last test queue, restore the user's rules and text."""
        with self._lock.acquire(poll_interval=0.005):
            super().drop_queue(name)
            data = self.data()
            document = parse_queues_yaml(data.get(QUEUES_KEY, ""))
            if not document:
                return
            partition = document["partitions"][0]
            _normalize_root(partition)
            base_partition = self._parse_base_partition()
            if _list_test_queues(partition, base_partition):
                return
            base_rules = base_partition.get("placementrules")
            if base_rules and partition.get("placementrules") == [PROVIDED_RULE, *base_rules]:
                partition["placementrules"] = base_rules
            if partition == base_partition:
                self.store(data | {QUEUES_KEY: self._queues_yaml})
            else:
                self.store(data | {QUEUES_KEY: format_queues_yaml(document)})

    def _parse_base_partition(self) -> Json:
        partition: Json = parse_queues_yaml(self._queues_yaml)["partitions"][0]
        _normalize_root(partition)
        return partition


def _normalize_root(partition: Json) -> None:
    """YuniKorn accepts a root queue in any letter case, and inserts one if it is omitted."""
    queues = partition.get("queues") or []
    if len(queues) == 1 and queues[0]["name"].lower() == "root":
        queues[0]["name"] = "root"
        queues[0]["queues"] = queues[0].get("queues") or []
    else:
        partition["queues"] = [{"name": "root", "queues": queues}]


def _list_test_queues(partition: Json, base_partition: Json) -> list[Json]:
    base_names = {queue["name"] for queue in base_partition["queues"][0]["queues"]}
    test_queues = []
    for root in partition["queues"]:
        for queue in root.get("queues") or []:
            if queue["name"].startswith(TEST_QUEUE_PREFIX) and queue["name"] not in base_names:
                test_queues.append(queue)
    return test_queues
