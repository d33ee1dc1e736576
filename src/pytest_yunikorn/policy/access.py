"""Whom an access control list or a placement rule's filter admits."""

import re
from collections.abc import Sequence
from typing import Any

from pytest_yunikorn.policy.identity import Identity

_REGEX_METACHARACTER = re.compile(r"[\^$*+?()\[{}|]")


def is_granted_by_acl(acl: str, identity: Identity) -> bool:
    """Return whether `acl`, which is `*` or `USERS GROUPS`, grants access. An empty one grants none."""
    users, _, groups = acl.partition(" ")
    if "*" in (users, groups):
        return True
    if identity.user in users.split(","):
        return True
    return any(group and group in identity.groups for group in groups.split(","))


def evaluate_filter(rule_filter: dict[str, Any], identity: Identity) -> set[bool]:
    """Return the allowed answers to whether a rule with `rule_filter` applies to `identity`."""
    is_deny_filter = rule_filter.get("Type", "").lower() == "deny"
    users = rule_filter.get("Users") or []
    groups = rule_filter.get("Groups") or []
    if not users and not groups:
        # The documentation does not say whom an empty deny filter excludes.
        return {True, False} if is_deny_filter else {True}
    try:
        is_listed = _is_any_listed(users, [identity.user]) or _is_any_listed(groups, identity.groups)
    except re.error:
        return {True, False}
    return {not is_listed} if is_deny_filter else {is_listed}


def _is_any_listed(entries: Sequence[str], names: Sequence[str]) -> bool:
    """Raise `re.error` for a regular expression in syntax that Go has and Python lacks."""
    if len(entries) != 1 or not _REGEX_METACHARACTER.search(entries[0]):
        return any(name in entries for name in names)
    if "[:" in entries[0]:
        raise re.error("POSIX character classes are not supported")
    return any(re.search(entries[0], name) for name in names)
