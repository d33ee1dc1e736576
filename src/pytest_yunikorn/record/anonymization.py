"""Anonymizes a snapshot's JSON. Every string is replaced unless a rule here keeps it, so a new field cannot leak."""

import json
import re
from typing import Any

from pytest_yunikorn.record.objects import GANG_PARAMETERS, TASK_GROUPS, USER_INFO
from pytest_yunikorn.record.pseudonyms import Pseudonyms
from pytest_yunikorn.record.task_groups import parse_task_groups
from pytest_yunikorn.settings import parse_release

# JSON keys are compared in lower case, because the configuration and task groups spell them in other ways.
# Maps from a resource name to a quantity.
_RESOURCE_KEYS = re.compile(
    r"requests|overhead|allocatable|allocatedresources|guaranteed|max|maxresources|minresource|resource|usedresource"
    r"|pendingresource|capacity|allocated|occupied|available|utilized|usedcapacity|maxresource|guaranteedresource"
    r"|allocatedresource|preemptingresource|headroom|absusedcapacity|resourceweights"
)
# Maps whose keys are names and whose values are strings.
_LABEL_KEYS = frozenset({"labels", "matchlabels", "nodeselector"})
# Maps from a name to a struct.
_INDEX_KEYS = frozenset({"nodes", "pods", "priorityclasses", "schedulingstate"})
# Strings that hold a constant, a number, a duration or a time, and never a name.
_CONSTANT_KEYS = re.compile(
    r"phase|status|resize|qosclass|effect|operator|restartpolicy|preemptionpolicy|whenunsatisfiable|protocol"
    r"|nodeaffinitypolicy|nodetaintspolicy|applicationstate|sortingpolicy|priority|resourceversion|preemptiondelay"
    r"|quotapreemptiondelay|creationtimestamp|deletiontimestamp|lasttransitiontime|lastheartbeattime|starttime"
    r"|finishedat|ispluginversion|service\.schedulinginterval|service\.disablegangscheduling"
    r"|service\.volumebindtimeout|oracle|check"
)
# Strings that are kept if they match. Controllers add conditions of their own.
_PATTERNS_BY_KEY = {
    "type": re.compile(r"[A-Za-z]*"),
    "reason": re.compile(r"[A-Za-z]*"),
    "hostip": re.compile(r"0\.0\.0\.0"),
    "buildversion": re.compile("embedded"),
}
_MESSAGE_KEYS = frozenset({"message", "rejectedmessage"})
_QUEUE_PROPERTY = re.compile(
    r"application\.(sort\.(policy|priority)|unschedasks\.backoff(\.delay)?)"
    r"|priority\.(policy|offset)|preemption\.(policy|delay)|quota\.preemption\.delay"
)
_GANG_PARAMETER = re.compile(r"placeholderTimeoutInSeconds=\d+|gangSchedulingStyle=(Hard|Soft)")
_RULE_NAME = re.compile(r"(?i)provided|user|fixed|tag|recovery")
# The shim cuts a namespace to this length in a unique application id, and every generated id to the second.
_MAX_NAMESPACE_LENGTH = 26
_MAX_APP_ID_LENGTH = 63


def anonymize(content: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a snapshot's `dump`, objects and, last, finding keys, with pseudonyms for all names."""
    # The first pass only collects the numbers, whose order the second must keep.
    first_pass = Pseudonyms()
    _Anonymizer(first_pass, content).copy_struct(content)
    return _Anonymizer(Pseudonyms(first_pass.seen_numbers), content).copy_struct(content)


class _Anonymizer:
    def __init__(self, pseudonyms: Pseudonyms, content: dict[str, Any]) -> None:
        self._pseudonyms = pseudonyms
        # A generated id holds a truncated namespace, so it is generated again from the namespace's pseudonym.
        self._generated_ids: dict[str, str] = {}
        for namespace, uid in _list_pod_identities(content):
            new_ids = _generate_app_ids(pseudonyms.replace_name(namespace), pseudonyms.replace_name(uid))
            self._generated_ids.update(zip(_generate_app_ids(namespace, uid), new_ids, strict=True))

    def copy_struct(self, struct: dict[str, Any]) -> dict[str, Any]:
        copy = {key: self._copy_value(value, key.lower()) for key, value in struct.items()}
        if "Filter" in struct and _RULE_NAME.fullmatch(struct.get("Name", "")):  # A placement rule.
            copy["Name"] = struct["Name"]
        return copy

    def _copy_value(self, value: Any, key: str) -> Any:
        if isinstance(value, str):
            return self._copy_string(value, key)
        if isinstance(value, list):
            return [self._copy_value(entry, "" if isinstance(entry, dict) else key) for entry in value]
        if not isinstance(value, dict):
            return value
        # A partition's `capacity` is a struct of two such maps.
        if _RESOURCE_KEYS.fullmatch(key) and not any(isinstance(entry, dict) for entry in value.values()):
            return {self._replace(name): quantity for name, quantity in value.items()}
        if key in _LABEL_KEYS or key in _INDEX_KEYS:
            return {self._replace(name): self._copy_value(entry, "") for name, entry in value.items()}
        if key == "annotations":
            return {self._replace(name): self._copy_annotation(name, text or "") for name, text in value.items()}
        if key == "properties":
            return dict(self._copy_property(name, text) for name, text in value.items())
        return self.copy_struct(value)

    def _copy_string(self, text: str, key: str) -> str:
        if _CONSTANT_KEYS.fullmatch(key) or (key in _PATTERNS_BY_KEY and _PATTERNS_BY_KEY[key].fullmatch(text)):
            return text
        if key == "buildversion":  # Replaced numbers would read as another release.
            return parse_release(text) or "unknown"
        if key in _MESSAGE_KEYS:
            return self._pseudonyms.replace_message(text)
        if key == "field":  # A finding's compared field may be a task group's name. An empty one matches any.
            return "" if self._pseudonyms.has_replaced(text) else text
        if key == "object":  # A finding's reference, such as pod/NAMESPACE/NAME.
            kind, separator, name = text.partition("/")
            return text if kind == "shim" else kind + separator + self._replace(name)
        return self._replace(text)

    def _replace(self, name: str) -> str:
        return self._generated_ids.get(name) or self._pseudonyms.replace_name(name)

    def _copy_property(self, name: str, text: str) -> tuple[str, str]:
        if _QUEUE_PROPERTY.fullmatch(name):
            return name, text
        return self._replace(name), self._replace(text)

    def _copy_annotation(self, name: str, text: str) -> str:
        if name == GANG_PARAMETERS:
            return " ".join(word for word in text.split() if _GANG_PARAMETER.fullmatch(word))
        if name not in (TASK_GROUPS, USER_INFO) or not text:
            return self._replace(text)
        try:
            if name == TASK_GROUPS:
                parse_task_groups(text)
            document = json.loads(text)
        except (ValueError, RecursionError):
            return "invalid"
        return json.dumps(self._copy_value(_drop_unknown_keys(document), ""))


def _drop_unknown_keys(document: Any) -> Any:
    """Users write the JSON in annotations, so a key that the shim ignores may hold anything."""
    if isinstance(document, list):
        return [_drop_unknown_keys(entry) for entry in document]
    if not isinstance(document, dict):
        return document
    known_keys = {"user", "groups", "name", "minmember", "minresource", "labels", "annotations", "nodeselector"}
    known_keys |= {"tolerations", "affinity", "topologyspreadconstraints"}
    return {key: value for key, value in document.items() if key.lower() in known_keys}


def _generate_app_ids(namespace: str, uid: str) -> list[str]:
    app_ids = [f"yunikorn-{namespace}-autogen", f"{namespace[:_MAX_NAMESPACE_LENGTH]}-{uid}"]
    return [app_id[:_MAX_APP_ID_LENGTH] for app_id in app_ids]


def _list_pod_identities(content: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the namespace and the UID of each pod in the objects and in the shim's cache."""
    identities = [
        (pod["metadata"].get("namespace", ""), pod["metadata"].get("uid", "")) for pod in content["pods"] or []
    ]
    cached_pods = content["dump"].get("rmDiagnostics", {}).get("cache", {}).get("pods", {})
    return identities + [(key.partition("/")[0], pod.get("uid", "")) for key, pod in cached_pods.items()]
