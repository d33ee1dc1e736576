"""Replaces each word of a name with a pseudonym.

Names are built from other names: a queue's path from a namespace, a placeholder's name from an application id.
Replacing words, and not whole names, keeps those relations, and also covers names inside ACLs, rules and messages.
"""

import re
import uuid
from collections.abc import Iterable

from pytest_yunikorn.record.predicate_messages import Predicate
from pytest_yunikorn.record.scheduler_text import AllocationFailure

_PREFIX = "anon"
# Words and keys that have a meaning to Kubernetes or YuniKorn. They are kept wherever they occur, in any letter case.
_RESERVED = (
    r"(internal\.)?yunikorn\.apache\.org/(app-id|queue|parentqueue|username|user\.info|placeholder|task-groups"
    r"|task-group-name|schedulingPolicyParameters|allow-preemption|ignore-application)",
    r"(beta\.)?kubernetes\.io/(hostname|os|arch|metadata\.name)|topology\.kubernetes\.io/(zone|region)",
    r"node\.kubernetes\.io/(not-ready|unreachable|unschedulable|(disk|memory|pid)-pressure|instance-type)",
    r"node-role\.kubernetes\.io/control-plane|metadata\.name|default-scheduler|kube-system",
    r"cpu|vcore|memory|pods|ephemeral-storage|hugepages-\d+[KMG]i|(nvidia|amd)\.com/gpu",
    r"applicationId|spark-app-selector|queue|placeholder|namespace|uniqueautogen|autogen|yunikorn",
    r"root|default|recovery|nobody|dot|tg|true|false|t|DaemonSet|ReplicaSet|StatefulSet|Job",
)
# The constant parts of allocation logs and rejection messages.
_PHRASES = (
    *(failure.value for failure in AllocationFailure),
    *(message for predicate in Predicate for message in predicate.value),
    "failed plugin",
    "'NodeAffinity'",
    "'TaintToleration'",
    "'VolumeBinding'",
    "'InterPodAffinity'",
    "'PodTopologySpread'",
    "'NodePorts'",
    "'NodeUnschedulable'",
    "Insufficient",
    "node(s) didn't match Pod's node affinity/selector",
    "node(s) had untolerated taint(s)",
    "node(s) had untolerated taint",
    "node(s) were unschedulable",
    "request is waiting for cluster resources become available",
    "failed to place application",
    "application rejected",
    "no placement rule matched",
    "failed to find queue",
    "failed to create rule based queue",
    "for application",
    "cannot run application",
    "cannot fit application",
    "with task group request: unsupported sort type",
    "task group request",
    "larger than max queue allocation",
)
_WORD = r"(?P<uuid>[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![^\W_]))|(?P<word>[^\W_]+)"
_NAME_TOKEN = re.compile(rf"(?i:{'|'.join(_RESERVED)})(?![^\W_])|{_WORD}")
_MESSAGE_TOKEN = re.compile(
    rf"(?i:{'|'.join(map(re.escape, _PHRASES))}|map(?=\[)|(vcore|memory|pods):\d+)(?![^\W_])|{_NAME_TOKEN.pattern}"
)
_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")


class Pseudonyms:
    """One consistent replacement. A pseudonym is a serial number, so it reveals nothing of its word."""

    def __init__(self, numbers: Iterable[int] = ()) -> None:
        """`numbers` are replaced by their rank, which keeps the results of the selector operators Gt and Lt."""
        self.seen_numbers: set[int] = set()
        self._ranks = {number: rank for rank, number in enumerate(sorted(numbers))}
        self._indexes: dict[str, int] = {}
        self._spellings: dict[str, list[str]] = {}
        self._names: dict[str, str] = {}

    def replace_name(self, name: str) -> str:
        """Return `name` with each word replaced, except for reserved ones. Punctuation stays."""
        if name not in self._names:
            self._names[name] = _NAME_TOKEN.sub(self._replace_token, name)
        return self._names[name]

    def has_replaced(self, name: str) -> bool:
        """Return whether `replace_name` has changed `name`."""
        return self._names.get(name, name) != name

    def replace_message(self, message: str) -> str:
        """Like `replace_name`, but keep the constant phrases of YuniKorn and Kubernetes."""
        return _MESSAGE_TOKEN.sub(self._replace_token, message)

    def _replace_token(self, match: re.Match[str]) -> str:
        token = match[0]
        if not match["uuid"] and not match["word"]:
            return token
        if _NUMBER.fullmatch(token):
            self.seen_numbers.add(int(token))
            return str(self._ranks.get(int(token), 0))
        index = self._indexes.setdefault(token.lower(), len(self._indexes) + 1)
        if match["uuid"]:
            return str(uuid.UUID(int=index))
        return f"{self._get_prefix(token)}{index}"

    def _get_prefix(self, word: str) -> str:
        """Queue names ignore letter case and other names do not, so spellings differ only in the prefix's case."""
        spellings = self._spellings.setdefault(word.lower(), [word.lower()])
        if word not in spellings:
            spellings.append(word)
        bits = spellings.index(word)
        return "".join(letter.upper() if bits >> index & 1 else letter for index, letter in enumerate(_PREFIX))
