"""Classifies the messages of Kubernetes' scheduling predicates, which YuniKorn copies into an allocation log."""

from enum import Enum

from pytest_yunikorn.record.dump import Allocation

# The core retries an ask many times a second, so an entry that is this many seconds behind the newest is obsolete.
MAX_ENTRY_AGE = 3


class Predicate(Enum):
    """A group of predicates that the record cannot always evaluate. The value lists their constant messages."""

    VOLUME = (
        "pod has unbound immediate PersistentVolumeClaims",
        "node(s) didn't find available persistent volumes to bind",
        "node(s) had volume node affinity conflict",
        "node(s) didn't match PersistentVolume's node affinity",
        "node(s) did not have enough free storage",
        "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
        "node(s) had no available volume zone",
        "node(s) had no available disk",
        "node(s) exceed max volume count",
        "PersistentVolumeClaim with the same name and ReadWriteOncePod access mode",
        "waiting for ephemeral volume controller to create the persistentvolumeclaim",
        "bound to non-existent persistentvolume",
    )
    # The shim checks the size against its own cache, after the core has found enough resources on the node.
    RESOURCES = ("'NodeResourcesFit'",)
    OTHER_PODS = (
        "node(s) didn't have free ports for the requested pod ports",
        "node(s) didn't match pod affinity rules",
        "node(s) didn't match pod anti-affinity rules",
        "node(s) didn't satisfy existing pods anti-affinity rules",
        "node(s) didn't match pod topology spread constraints",
    )


def find_current_failure(ask: Allocation, predicate: Predicate) -> str:
    """Return the message of `predicate` from the latest attempts to allocate `ask`, or ""."""
    latest_time = max((entry.last_occurrence for entry in ask.allocation_log), default=0)
    for entry in ask.allocation_log:
        if entry.last_occurrence >= latest_time - MAX_ENTRY_AGE * 1e9:
            for message in predicate.value:
                if message in entry.message:
                    return str(message)
    return ""
