"""The user, groups and queue that a pod requests for its application."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache

from pytest_yunikorn.record.objects import QUEUE, USER_INFO, YK, Pod

DEFAULT_USER = "nobody"
USERNAME_LABEL = YK + "username"
_VALID_USER_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*\$?")


@dataclass(frozen=True)
class Identity:
    """A user and its groups. Without groups, the core's resolver supplies them."""

    user: str
    groups: tuple[str, ...] = ()

    def __str__(self) -> str:
        if not self.groups:
            return f"user {self.user}"
        return f"user {self.user} in groups {', '.join(self.groups)}"


def is_valid_user_name(name: str) -> bool:
    """Return whether `name` follows the rules for user names."""
    return _VALID_USER_NAME.fullmatch(name) is not None


def find_allowed_identities(pod: Pod) -> set[Identity]:
    """Return the identities that an application may get from `pod`."""
    if user_info := pod.metadata.annotations.get(USER_INFO):
        return {_parse_user_info(user_info)}
    # The label is deprecated, and builds after 1.9 ignore it.
    return {Identity(DEFAULT_USER), Identity(pod.metadata.labels.get(USERNAME_LABEL) or DEFAULT_USER)}


def get_requested_queue(pod: Pod) -> str:
    """Return the queue name that `pod` provides, or "". The canonical label overrides both legacy forms."""
    metadata = pod.metadata
    return metadata.labels.get(QUEUE) or metadata.annotations.get(QUEUE) or metadata.labels.get("queue", "")


@lru_cache(maxsize=1024)
def _parse_user_info(text: str) -> Identity:
    """The shim uses the default user for a malformed annotation. Go decodes JSON keys in any letter case."""
    try:
        document = json.loads(text)
    except ValueError:
        return Identity(DEFAULT_USER)
    if not isinstance(document, dict):
        return Identity(DEFAULT_USER)
    fields = {key.lower(): value for key, value in document.items() if value is not None}
    user = fields.get("user", "")
    groups = fields.get("groups", [])
    if not isinstance(groups, list) or not all(isinstance(name, str) for name in (user, *groups)):
        return Identity(DEFAULT_USER)
    return Identity(user or DEFAULT_USER, tuple(groups))
