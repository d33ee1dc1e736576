"""The kinds of scheduling constraint, and the rules of those that depend only on a pod and a node."""

from enum import StrEnum

from pytest_yunikorn.policy.label_selectors import matches_node_term
from pytest_yunikorn.record.objects import Node, Pod, Taint

# A pod that tolerates this taint may be bound to a cordoned node.
CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class Constraint(StrEnum):
    """A reason, other than resources, for which a pod may not use a node. The value names it in messages."""

    CORDON = "cordon"
    NODE_SELECTOR = "node selector"
    NODE_AFFINITY = "node affinity"
    TAINT = "taint"
    HOST_PORT = "host port"
    POD_AFFINITY = "pod affinity"
    POD_ANTI_AFFINITY = "pod anti-affinity"
    EXISTING_POD_ANTI_AFFINITY = "anti-affinity of another pod"
    TOPOLOGY_SPREAD = "topology spread"


def tolerates_taint(pod: Pod, taint: Taint) -> bool:
    """Return whether `taint` lets `pod` be scheduled."""
    if taint.effect == "PreferNoSchedule":
        return True
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
        for toleration in pod.spec.tolerations
    )


def tolerates_node_taints(pod: Pod, node: Node) -> bool:
    """Return whether `pod` tolerates every taint of `node`."""
    return all(tolerates_taint(pod, taint) for taint in node.spec.taints)


def find_selection_constraint(pod: Pod, node: Node) -> Constraint | None:
    """Return the constraint by which `pod` does not select `node`: its node selector or its node affinity."""
    if not pod.spec.node_selector.items() <= node.metadata.labels.items():
        return Constraint.NODE_SELECTOR
    terms = pod.node_terms
    if terms and not any(matches_node_term(term, node) for term in terms):
        return Constraint.NODE_AFFINITY
    return None


def find_node_constraint(pod: Pod, node: Node) -> Constraint | None:
    """Return a constraint that excludes `node` for `pod` whatever other pods exist, or None."""
    if constraint := find_selection_constraint(pod, node):
        return constraint
    if node.spec.unschedulable and not tolerates_taint(pod, CORDON_TAINT):
        return Constraint.CORDON
    if not tolerates_node_taints(pod, node):
        return Constraint.TAINT
    return None
