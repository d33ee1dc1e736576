"""Recovers the configuration of a source cluster from its state dump."""

import json
from typing import Any

import msgspec

from pytest_yunikorn.cluster.config import QUEUES_KEY
from pytest_yunikorn.cluster.queues_yaml import format_queues_yaml
from pytest_yunikorn.record.dump import Dump, Queue, QueueTemplate
from pytest_yunikorn.record.objects import YK
from pytest_yunikorn.workloads.sizes import format_quantities

# The keys of these mappings are the user's. All other keys are Go field names, which queues.yaml has in lower case.
USER_KEYED_FIELDS = ("Properties", "Guaranteed", "Max", "MaxResources", "ResourceWeights")
PARENT_QUEUE_TAG = "namespace.parentqueue"


def build_config_data(dump: Dump) -> dict[str, str]:
    """Return the config map entries that give a scheduler the active configuration of `dump`."""
    partition = _convert_field_names(msgspec.to_builtins(dump.config.partition))
    data = {QUEUES_KEY: format_queues_yaml({"partitions": [partition | {"name": "default"}]})}
    if dump.config.extra.disable_gang_scheduling:
        data["service.disableGangScheduling"] = dump.config.extra.disable_gang_scheduling
    return data


def build_namespace_annotations(dump: Dump, queue: Queue, parent: Queue) -> dict[str, str]:
    """Return the namespace annotations that reproduce the dynamic `queue`. A dump does not have the originals."""
    annotations = {}
    template = parent.template or QueueTemplate()
    if queue.max_resource and queue.max_resource != template.max_resource:
        annotations[YK + "namespace.quota"] = json.dumps(format_quantities(queue.max_resource))
    if queue.guaranteed_resource and queue.guaranteed_resource != template.guaranteed_resource:
        annotations[YK + "namespace.guaranteed"] = json.dumps(format_quantities(queue.guaranteed_resource))
    if queue.max_running_apps and queue.max_running_apps != template.max_applications:
        annotations[YK + "namespace.maxApps"] = str(queue.max_running_apps)
    if parent.path != "root" and any(map(_reads_parent_queue_tag, dump.config.partition.placement_rules)):
        annotations[YK + "parentqueue"] = parent.path
    return annotations


def _reads_parent_queue_tag(rule: dict[str, Any]) -> bool:
    if rule.get("Value", "").lower() == PARENT_QUEUE_TAG:
        return True
    return bool(rule.get("Parent")) and _reads_parent_queue_tag(rule["Parent"])


def _convert_field_names(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert_field_names(item) for item in value]
    if not isinstance(value, dict):
        return value
    converted = {}
    for name, field_value in value.items():
        converted[name.lower()] = field_value if name in USER_KEYED_FIELDS else _convert_field_names(field_value)
    return converted
