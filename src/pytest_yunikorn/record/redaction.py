"""Removes secrets from evidence: by allow-list in structured data, and by value and pattern in free text."""

import hmac
import json
import re
import secrets
import shlex
from collections.abc import Callable, Iterable
from typing import Any

REDACTED = "[redacted]"
# Shorter values, such as "true", occur in any log by chance.
MIN_SECRET_LENGTH = 6

# The annotations that the k8shim reads (pkg/common/constants), and this package's own.
_ALLOWED_ANNOTATION = re.compile(
    r"(internal\.)?yunikorn\.apache\.org/("
    r"app-id|queue|parentqueue|username|user\.info|placeholder|task-groups|task-group-name"
    r"|schedulingPolicyParameters|allow-preemption|ignore-application"
    r"|namespace\.(max\.cpu|max\.memory|quota|guaranteed|maxApps|generateAppId|enableYuniKorn))"
    r"|pytest-yunikorn/(sleep|resize|touch)"
)
# The config map keys that the k8shim, the core and the admission controller read, and this package's own.
_ALLOWED_CONFIG_KEY = re.compile(
    r"queues\.yaml(\.gz)?|log\.([\w.]+\.)?level|kubernetes\.(qps|burst)|health\.checkInterval|pytest-yunikorn\.edit"
    r"|service\.(clusterId|policyGroup|schedulingInterval|volumeBindTimeout|eventChannelCapacity|dispatchTimeout"
    r"|disableGangScheduling|enableConfigHotRefresh|nodeInstanceTypeNodeLabelKey"
    r"|placeholder(Image|RunAsUser|RunAsGroup|FsGroup))"
    r"|event\.(trackingEnabled|requestCapacity|ringBufferCapacity|maxStreams|maxStreamsPerHost|RESTResponseSize)"
    r"|admissionController\.(webHook\.(amServiceName|schedulerServiceAddress)"
    r"|filtering\.((process|bypass|label|noLabel)Namespaces|generateUniqueAppId|defaultQueue)"
    r"|accessControl\.(bypassAuth|trustControllers|systemUsers|externalUsers|externalGroups))"
)
# The JSON keys of maps whose values are redacted unless the allow-list has their key.
_ALLOW_LISTS = {
    "annotations": _ALLOWED_ANNOTATION,
    "Annotations": _ALLOWED_ANNOTATION,
    "Extra": _ALLOWED_CONFIG_KEY,
    "data": _ALLOWED_CONFIG_KEY,
    "binaryData": _ALLOWED_CONFIG_KEY,
}
_CONTAINER_KEYS = ("env", "args", "command")
# The JSON keys of free text, which may quote any value.
_TEXT_KEYS = ("log", "logTail", "failure", "detail", "inconclusiveReasons", "message")
_TASK_GROUPS = "yunikorn.apache.org/task-groups"

# Each pattern's group 1 is kept, and the rest of its match is redacted. Every match contains one of the pattern's
# keywords in some letter case, and a search for those is many times faster.
_SECRET_PATTERNS = [
    (keywords, re.compile(pattern))
    for *keywords, pattern in (
        ("private key", r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w+/=\s]|\\n)*(?:-----END [A-Z ]*PRIVATE KEY-----)?"),
        ("eyj", r"()eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"),
        ("bearer ", "basic ", r"(Bearer |Authorization: Basic )[\w.~+/=-]+"),
        ("last-applied", r"(last-applied-configuration\\?\"?[:=] ?).*"),
        # The user information of a URL, and of a registry address without a scheme.
        ("@", r"(://)[^\s/\"']+(?=@)"),
        ("@", r"(-registry[= ]'?(?:\w+://)?)\S+(?=@)"),
        ("@", r"(:)[^\s/@:\"']+(?=@(?!sha256:)[\w.-]+(?::\d|/))"),
        # The diff of the pod's spec that follows the API server's refusal of an update, with real or escaped newlines.
        ("pod updates", r"(pod updates may not change fields other than.*?)(?:\\n.*|(?:\n[ \t\xa0+@-].*)+)"),
        # A validation error quotes the refused value, which may be a whole pod template.
        ("invalid value", r"(Invalid value: )(?:[\[{]|&?\w+\.\w+\{).*?(?=: field is immutable|(?m:$))"),
        ("invalid value", r"((?:\.env\[|\.args|\.command|\.annotations)\S*: Invalid value: )\"(?:[^\"\\]|\\.)*\""),
        ("passw", "secret", "token", r"((?i:password|passwd|secret|token)\\?\"?(?:=|: ?\\?\"))[^\s\"\\&]+"),
    )
]
# Fingerprints are keyed, so that a short secret cannot be found by trying candidates.
_FINGERPRINT_KEY = secrets.token_bytes(32)


def redact_text(text: str) -> str:
    """Return `text` without keys, tokens, passwords in URLs, and objects quoted by the API server's errors."""
    folded_text = text.casefold()
    for keywords, pattern in _SECRET_PATTERNS:
        for keyword in keywords:
            if keyword in folded_text:
                text = pattern.sub(rf"\1{REDACTED}", text)
                break
    return text


def redact(document: Any) -> Any:
    """Return a copy of the decoded JSON `document` without secrets."""
    return Redactor(document).redact_document(document)


def redact_command(command: str) -> str:
    """Return the command line `command` without the values of --yunikorn-env and of unlisted --yunikorn-set keys."""
    words = []
    previous_word = ""
    for word in shlex.split(command):
        option, prefix, assignment = previous_word, "", word
        if word.startswith("--"):
            option, _, assignment = word.partition("=")
            prefix = f"{option}="
        name, separator, _ = assignment.partition("=")
        is_unlisted_key = option == "--yunikorn-set" and not _ALLOWED_CONFIG_KEY.fullmatch(name)
        if separator and (option == "--yunikorn-env" or is_unlisted_key):
            words.append(f"{prefix}{name}={REDACTED}")
        else:
            words.append(redact_text(word))
        previous_word = word
    return shlex.join(words)


class Redactor:
    """Redacts documents, and free text that quotes a value which the allow-lists remove from `sources`."""

    def __init__(self, *sources: Any, secret_values: Iterable[str] = ()) -> None:
        """`secret_values` are further values to remove from free text."""
        self._removed_values = set(secret_values)
        # The result of `redact_text` for each value that is kept.
        self._pattern_results: dict[str, str] = {}
        for source in sources:
            self._copy(source, "", str)
        # A value that also is, for example, the name of a pod is no secret, and the log needs it.
        values = {value for value in self._removed_values if len(value) >= MIN_SECRET_LENGTH}
        values -= self._pattern_results.keys()
        values |= {json.dumps(value)[1:-1] for value in values}
        self._secret_values = sorted(values, key=len, reverse=True)

    def redact_text(self, text: str) -> str:
        """Return `text` without the removed values and without whatever the function `redact_text` removes."""
        for value in self._secret_values:
            text = text.replace(value, REDACTED)
        return redact_text(text)

    def redact_document(self, document: Any) -> Any:
        """Return a copy of `document` without secrets. Equal values stay equal and different ones stay different."""
        return self._copy(document, "", self.redact_text)

    def _copy(self, value: Any, key: str, filter_text: Callable[[str], str]) -> Any:
        if isinstance(value, str):
            return filter_text(value) if key in _TEXT_KEYS else self._keep(value)
        if isinstance(value, dict):
            if key in _ALLOW_LISTS:
                return {name: self._filter_entry(name, entry, _ALLOW_LISTS[key]) for name, entry in value.items()}
            return {name: self._copy(entry, name, filter_text) for name, entry in value.items()}
        if isinstance(value, (list, tuple)):
            if key in _CONTAINER_KEYS:
                return []
            return [self._copy(entry, key, filter_text) for entry in value]
        return value

    def _keep(self, value: str) -> str:
        if value not in self._pattern_results:  # A history repeats the same few strings.
            self._pattern_results[value] = redact_text(value)
        return self._pattern_results[value]

    def _filter_entry(self, name: str, value: Any, allow_list: re.Pattern[str]) -> Any:
        text = str(value)
        if name == _TASK_GROUPS and "annotations" in text.lower():
            return self._filter_task_groups(text)
        if allow_list.fullmatch(name):
            return self._keep(text)
        return self._remove(text)

    def _remove(self, value: str) -> str:
        # The CACHE oracle compares annotations, so a fingerprint takes the place of the value.
        self._removed_values.add(value)
        return f"[redacted {hmac.digest(_FINGERPRINT_KEY, value.encode(errors='replace'), 'sha256').hex()[:12]}]"

    def _filter_task_groups(self, declaration: str) -> str:
        """A task group has the annotations of its placeholders, as JSON inside an annotation."""
        try:
            return json.dumps(self._copy(json.loads(declaration), "", redact_text))
        except ValueError:
            return self._remove(declaration)
