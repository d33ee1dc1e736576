"""The queues that placement rules may select for an application."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_yunikorn.policy.access import evaluate_filter, is_granted_by_acl
from pytest_yunikorn.policy.identity import Identity, is_valid_user_name
from pytest_yunikorn.state.queue_history import QueueVersion
from pytest_yunikorn.state.usage import get_queue_ancestry

# One placement rule, with the keys of the state dump.
Rule = dict[str, Any]
FindQueue = Callable[[str], QueueVersion | None]

DEFAULT_QUEUE = "root.default"
RECOVERY_QUEUE = "root.@recovery@"
# Two results that are not queue paths.
REJECTED = "rejected"
_NO_MATCH = "no match"
# The documentation continues with the next rule after these errors, and YuniKorn rejects. Both are allowed.
_RULE_ERROR = frozenset({REJECTED, _NO_MATCH})

_VALID_QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
# The shim takes these tags from the Namespace object or from pod fields that are not recorded.
_UNRECORDED_TAG_PREFIXES = ("namespace.", "application.", "yunikorn.apache.org/", "imagepullsecrets")


@dataclass(frozen=True)
class PlacementRequest:
    """The inputs of placement."""

    identity: Identity
    # The queue name that the pod provides, or "".
    queue: str
    namespace: str
    # The pod was already bound, so its application must be recovered.
    is_forced: bool = False
    # The values to try for a tag that is not recorded, besides its absence.
    unrecorded_tag_values: tuple[str, ...] = ()


def find_allowed_placements(rules: Sequence[Rule], request: PlacementRequest, find_queue: FindQueue) -> set[str]:
    """Return the paths of the queues that `request` may be placed in, and `REJECTED` if it may be rejected."""
    allowed = set()
    if not is_valid_user_name(request.identity.user):
        allowed.add(REJECTED)
    for rule in rules or [{"Name": "provided"}]:
        results = set()
        for path in _evaluate_rule(rule, request, find_queue):
            results |= {path} if path in _RULE_ERROR else _check_queue(path, request, find_queue)
        allowed |= results - {_NO_MATCH}
        if _NO_MATCH not in results:
            return allowed
    if request.is_forced:
        return allowed | {RECOVERY_QUEUE}
    if find_queue(DEFAULT_QUEUE) and DEFAULT_QUEUE in _check_queue(DEFAULT_QUEUE, request, find_queue):
        return allowed | {DEFAULT_QUEUE}
    return allowed | {REJECTED}


def _evaluate_rule(rule: Rule, request: PlacementRequest, find_queue: FindQueue) -> set[str]:
    """Return the paths that `rule` may generate, before the checks on the queue's type, state and ACLs."""
    filter_results = evaluate_filter(rule.get("Filter") or {}, request.identity)
    results = set()
    if False in filter_results:
        results.add(_NO_MATCH)
    if True not in filter_results:
        return results
    for name in _get_generated_names(rule, request):
        for path in _qualify_name(name, rule, request, find_queue):
            if path in _RULE_ERROR:
                results.add(path)
            elif not all(_VALID_QUEUE_NAME.fullmatch(segment) for segment in path.split(".")):
                results |= _RULE_ERROR
            elif rule.get("Create") or find_queue(path):
                results.add(path)
            else:
                results.add(_NO_MATCH)
    return results


def _get_generated_names(rule: Rule, request: PlacementRequest) -> Sequence[str]:
    rule_name = rule["Name"].lower()
    value = rule.get("Value", "").lower()
    if rule_name == "provided":
        return [request.queue]
    if rule_name == "user":
        return [request.identity.user.replace(".", "_dot_")]
    if rule_name == "fixed":
        return [value]
    if value == "namespace":
        return [request.namespace]
    if value.startswith(_UNRECORDED_TAG_PREFIXES):
        return ["", *request.unrecorded_tag_values]
    return [""]


def _qualify_name(name: str, rule: Rule, request: PlacementRequest, find_queue: FindQueue) -> set[str]:
    if not name:
        return {_NO_MATCH}
    if name.startswith("root."):
        return {name.lower()}
    paths = set()
    # The documentation does not say whether `root` alone or `ROOT.a` is fully qualified.
    if name.lower().partition(".")[0] == "root":
        paths.add(name.lower())
    if rule["Name"].lower() != "fixed":
        name = name.replace(".", "_dot_")
    if not _VALID_QUEUE_NAME.fullmatch(name.partition(".")[0]):
        return paths | _RULE_ERROR
    parent_paths = _evaluate_rule(rule["Parent"], request, find_queue) if rule.get("Parent") else {"root"}
    for parent_path in parent_paths:
        if parent_path in _RULE_ERROR:
            paths.add(parent_path)
        elif (parent := find_queue(parent_path)) and parent.is_leaf:
            paths |= _RULE_ERROR
        else:
            paths.add(f"{parent_path}.{name.lower()}")
    return paths


def _check_queue(path: str, request: PlacementRequest, find_queue: FindQueue) -> set[str]:
    """Return the allowed results of a rule that has generated `path`."""
    if path == RECOVERY_QUEUE:
        return {path} if request.is_forced else {_NO_MATCH}
    existing_queues = [queue for each in get_queue_ancestry(path) if (queue := find_queue(each))]
    if not any(is_granted_by_acl(acl, request.identity) for queue in existing_queues for acl in queue.acls):
        return {_NO_MATCH}
    nearest = existing_queues[0]
    if nearest.path == path:
        return {path} if nearest.is_leaf and not nearest.is_draining else {_NO_MATCH}
    if nearest.is_leaf or nearest.is_draining:
        return set(_RULE_ERROR)
    return {path}
