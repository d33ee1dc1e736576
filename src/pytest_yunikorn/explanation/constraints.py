"""The changes that would let a pod use one node which its constraints exclude."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_yunikorn.explanation.obstacles import Cause, Obstacle
from pytest_yunikorn.policy.fit import Constraint, tolerates_taint
from pytest_yunikorn.policy.label_selectors import Selector, get_match_expressions, matches_node_term
from pytest_yunikorn.policy.node_constraints import CORDON_TAINT
from pytest_yunikorn.policy.pod_constraints import InterPodRules
from pytest_yunikorn.record.objects import Node, Pod

_INTER_POD_FIXES = {
    Constraint.HOST_PORT: "use another host port, or remove the pod that holds it on {node}",
    Constraint.POD_AFFINITY: "run a pod that its pod affinity selects in the topology domain of {node}",
    Constraint.POD_ANTI_AFFINITY: "remove the pods that its anti-affinity selects from the topology domain of {node}",
    Constraint.EXISTING_POD_ANTI_AFFINITY: "remove the pods whose anti-affinity selects it from the domain of {node}",
    Constraint.TOPOLOGY_SPREAD: "relax its topology spread constraint, or let it use a node in the emptiest domain",
}


@dataclass(frozen=True)
class NodeChange:
    """One constraint that excludes a node, and how to satisfy it."""

    constraint: Constraint
    summary: str
    fix: str
    details: dict[str, object] = field(default_factory=dict)


def list_node_changes(pod: Pod, node: Node, rules: InterPodRules) -> list[NodeChange]:
    """Return a change for every constraint that excludes `node` for `pod`."""
    changes = []
    for key, value in pod.spec.node_selector.items():
        if node.metadata.labels.get(key) != value:
            summary = f"{node.name} lacks the label {key}={value} of its node selector"
            fix = f"label {node.name} with {key}={value}, or remove that from the node selector"
            changes.append(NodeChange(Constraint.NODE_SELECTOR, summary, fix, {"key": key, "value": value}))
    if pod.node_terms and not any(matches_node_term(term, node) for term in pod.node_terms):
        requirements = min((_list_unmet_requirements(term, node) for term in pod.node_terms), key=len)
        text = " and ".join(map(_format_requirement, requirements)) or "an empty term"
        summary = f"{node.name} does not meet its node affinity, {text}"
        fix = f"label {node.name} to meet that, or relax the node affinity"
        changes.append(NodeChange(Constraint.NODE_AFFINITY, summary, fix, {"requirements": requirements}))
    if node.spec.unschedulable:
        changes.append(NodeChange(Constraint.CORDON, f"{node.name} is cordoned", f"uncordon {node.name}"))
    for taint in node.spec.taints:
        is_cordon_taint = node.spec.unschedulable and replace(taint, value="") == CORDON_TAINT
        if not is_cordon_taint and not tolerates_taint(pod, taint):
            text = f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"
            summary = f"{node.name} has the taint {text}, which it does not tolerate"
            fix = f"add a toleration of {text}, or remove that taint from {node.name}"
            details: dict[str, object] = {"key": taint.key, "value": taint.value, "effect": taint.effect}
            changes.append(NodeChange(Constraint.TAINT, summary, fix, details))
    for constraint, topology_key in rules.list_violated_constraints(pod, node):
        if topology_key:
            changes.append(_build_topology_change(pod, node, rules, constraint, topology_key))
        else:
            changes.append(build_inter_pod_change(constraint, node.name))
    return changes


def build_inter_pod_change(constraint: Constraint, node_name: str) -> NodeChange:
    """Return the change for a `constraint` that depends on other pods."""
    fix = _INTER_POD_FIXES[constraint].format(node=node_name)
    return NodeChange(constraint, f"{node_name} is excluded by {constraint}", fix)


def build_constraint_obstacle(node_name: str, changes: list[NodeChange], counts: Counter[Constraint]) -> Obstacle:
    """Return the obstacle of a pod that needs `changes` to use the node. `counts` has the nodes by exclusion."""
    summary = "; ".join(change.summary for change in changes)
    if counts.total() > 1:
        tally = ", ".join(f"{count:,} by {constraint}" for constraint, count in counts.most_common())
        summary += f" (all {counts.total():,} nodes are excluded: {tally})"
    details = {
        "node": node_name,
        "constraints": [{"constraint": change.constraint, **change.details} for change in changes],
        "excluded_nodes": dict(counts),
    }
    return Obstacle(Cause.CONSTRAINT, summary, "; and ".join(change.fix for change in changes), details)


def _build_topology_change(pod: Pod, node: Node, rules: InterPodRules, constraint: Constraint, key: str) -> NodeChange:
    domain = node.metadata.labels.get(key)
    details: dict[str, object] = {"topology_key": key, "domain": domain}
    if domain is None:
        fix = f"label {node.name} with a value of {key} that its {constraint} admits"
        return NodeChange(constraint, f"{node.name} lacks the label {key} of its {constraint}", fix, details)
    if constraint is Constraint.TOPOLOGY_SPREAD:
        skew = rules.get_skew(pod, key, node)
        summary = f"on {node.name}, it would give {key}={domain} a skew of {skew}, above its maxSkew"
        fix = f"raise maxSkew for {key} to {skew}, or let it use a node in the emptiest domain"
        return NodeChange(constraint, summary, fix, details | {"required_max_skew": skew})
    fix = _INTER_POD_FIXES[constraint].format(node=node.name)
    return NodeChange(constraint, f"{node.name} is excluded by {constraint} in {key}={domain}", fix, details)


def _list_unmet_requirements(term: Selector, node: Node) -> list[Selector]:
    unmet = [each for each in get_match_expressions(term) if not matches_node_term({"matchExpressions": [each]}, node)]
    fields = term.get("matchFields") or []
    return unmet + [each for each in fields if not matches_node_term({"matchFields": [each]}, node)]


def _format_requirement(requirement: Selector) -> str:
    values = ", ".join(map(str, requirement.get("values") or []))
    text = f"{requirement.get('key')} {requirement.get('operator')}"
    return f"{text} ({values})" if values else text
