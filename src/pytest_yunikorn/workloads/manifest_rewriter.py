"""Rewrites a user's manifest so that its pods run on the test's nodes and in applications of their own."""

import json
from collections.abc import Iterator

import msgspec

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.objects import APP_ID, TASK_GROUPS
from pytest_yunikorn.workloads.isolation import Isolation

APPLICATION_ID_KEYS = (APP_ID, "applicationId", "spark-app-selector")
LABEL_MAP_KEYS = ("labels", "annotations", "matchLabels", "selector")
# The shim replaces this suffix with the pod's UID.
UNIQUE_ID_SUFFIX = "-uniqueautogen"


class _Constraints(msgspec.Struct, rename="camel"):
    """The types of the fields that are rewritten in a pod spec or a task group."""

    node_selector: dict[str, str] | None = None
    tolerations: list[Json] | None = None


class _TemplateMetadata(msgspec.Struct):
    labels: dict[str, str | None] | None = None


class _Template(msgspec.Struct):
    spec: _Constraints
    metadata: _TemplateMetadata | None = None


def isolate_manifest(manifest: Json, isolation: Isolation) -> Json:
    """Return a copy of `manifest` with `isolation` applied to every pod template, task group and application id."""
    # This copy also expands YAML aliases, whose content would otherwise be rewritten twice.
    result: Json = msgspec.json.decode(msgspec.json.encode(manifest))
    for template in find_pod_templates(result):
        msgspec.convert(template, _Template)
        isolation.constrain_pod_spec(template["spec"])
    for key, mapping in _walk_mappings("", result):
        if key in LABEL_MAP_KEYS:
            for id_key in APPLICATION_ID_KEYS:
                if id_key in mapping:
                    mapping[id_key] = _qualify_id(mapping[id_key], isolation)
        if key == "matchExpressions" and mapping.get("key") in APPLICATION_ID_KEYS and mapping.get("values"):
            mapping["values"] = [_qualify_id(value, isolation) for value in mapping["values"]]
        if key == "annotations" and isinstance(mapping.get(TASK_GROUPS), str):
            mapping[TASK_GROUPS] = _isolate_task_groups(mapping[TASK_GROUPS], isolation)
    return result


def find_pod_templates(manifest: Json) -> list[Json]:
    """Return every mapping in `manifest` that has a pod spec. For a Pod, that is `manifest` itself."""
    return [
        mapping
        for _, mapping in _walk_mappings("", manifest)
        if isinstance(mapping.get("spec"), dict) and isinstance(mapping["spec"].get("containers"), list)
    ]


def _walk_mappings(key: str, value: object) -> Iterator[tuple[str, Json]]:
    """Yield each mapping in `value` with the key that it, or its list, is stored under."""
    if isinstance(value, dict):
        yield key, value
        for child_key, child in value.items():
            yield from _walk_mappings(child_key, child)
    elif isinstance(value, list):
        for item in value:
            yield from _walk_mappings(key, item)


def _qualify_id(app_id: object, isolation: Isolation) -> object:
    if isinstance(app_id, str) and app_id and not app_id.endswith(UNIQUE_ID_SUFFIX):
        return isolation.qualify_application_id(app_id)
    return app_id


def _isolate_task_groups(annotation: str, isolation: Isolation) -> str:
    try:
        groups = msgspec.json.decode(annotation, type=list[Json])
        for group in groups:
            # Go decodes JSON keys in any letter case.
            for key in list(group):
                for canonical_key in ("nodeSelector", "tolerations"):
                    if key.lower() == canonical_key.lower():
                        group[canonical_key] = group.pop(key)
            msgspec.convert(group, _Constraints)
            isolation.constrain_pod_spec(group)
    except msgspec.DecodeError as error:
        raise InputError(f"the annotation {TASK_GROUPS} is invalid: {error}") from None
    return json.dumps(groups)
