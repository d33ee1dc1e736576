"""Obstacles on nodes: too few available resources, and constraints that exclude every node."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pytest_yunikorn.explanation.amounts import format_amounts, format_count
from pytest_yunikorn.explanation.constraints import build_constraint_obstacle, list_node_changes
from pytest_yunikorn.explanation.node_groups import NodeGroup, NodeGrouper
from pytest_yunikorn.explanation.obstacles import Cause, Obstacle
from pytest_yunikorn.policy import fit, pod_terms
from pytest_yunikorn.policy.fit import Constraint
from pytest_yunikorn.policy.pod_constraints import Exclusion, InterPodRules
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources, add_resources, fits_in, get_minimum
from pytest_yunikorn.state.cluster_state import ClusterState, get_reserved_uids, group_by
from pytest_yunikorn.state.usage import UsageLedger


@dataclass(frozen=True)
class NodeSearch:
    """The result for one pod: either obstacles, or a node that has the resources and is not known to be excluded."""

    obstacles: list[Obstacle] = field(default_factory=list)
    node: str = ""
    # A constraint that may exclude `node`, which the record cannot decide.
    undecided_constraint: Constraint | None = None


@dataclass
class _NodeSets:
    """The nodes as one set of constraints divides them. Each list has only nodes that no other of it dominates."""

    allowed: list[str] = field(default_factory=list)
    reserved: list[str] = field(default_factory=list)
    undecided: dict[str, Constraint] = field(default_factory=dict)
    # By the result of `_rank_changes`. It is filled only if every node is excluded.
    excluded: dict[tuple[bool, int], list[str]] = field(default_factory=dict)
    allowed_count: int = 0
    exclusion_counts: Counter[Constraint] = field(default_factory=Counter)
    results_by_size: dict[str, NodeSearch] = field(default_factory=dict)


class NodeAnalyzer:
    """Searches the nodes once for each distinct set of constraints. Without the API's objects, only size counts."""

    def __init__(self, state: ClusterState, leaked_usage: UsageLedger) -> None:
        self._state = state
        self._leaked_usage = leaked_usage
        self._has_objects = state.final.pods is not None and state.final.nodes is not None
        self._sets_by_key: dict[str, _NodeSets] = {}

    def search_nodes(self, pod: Pod, size: Resources) -> NodeSearch:
        """Return what keeps `pod`, whose ask has `size`, from every node, or else a node that it fits."""
        own_node = self._reserved_node_by_uid.get(pod.uid, "")
        if own_node in self._available and fits_in(size, self._available[own_node]) and self.is_allowed(pod, own_node):
            return NodeSearch(node=own_node)
        key = self._get_constraint_key(pod)
        if key not in self._sets_by_key:
            self._sets_by_key[key] = self._divide_nodes(pod)
        sets = self._sets_by_key[key]
        size_key = repr(size)
        if size_key not in sets.results_by_size:
            sets.results_by_size[size_key] = self._search_sets(pod, size, sets)
        return sets.results_by_size[size_key]

    def is_allowed(self, pod: Pod, node_name: str) -> bool:
        """Return whether no constraint is known to exclude the node for `pod`."""
        return node_name in self._available and self._find_exclusion(pod, node_name) is None

    def _search_sets(self, pod: Pod, size: Resources, sets: _NodeSets) -> NodeSearch:
        for name in sets.allowed:
            if fits_in(size, self._available[name]):
                return NodeSearch(node=name)
        for name, constraint in sets.undecided.items():
            if fits_in(size, self._available[name]):
                return NodeSearch(node=name, undecided_constraint=constraint)
        if sets.allowed_count or not self._has_objects or not self._available:
            names = [*sets.allowed, *sets.reserved, *sets.undecided]
            return NodeSearch([self._build_resource_obstacle(size, names, sets)])
        node = self._state.nodes[self._find_closest_excluded_node(pod, size, sets)]
        changes = list_node_changes(pod, node, self._inter_pod_rules)
        obstacles = [build_constraint_obstacle(node.name, changes, sets.exclusion_counts)]
        if not fits_in(size, self._available[node.name]):
            resource_obstacle = self._build_resource_obstacle(size, [node.name], sets)
            if any(fits_in(size, self._available[name]) for name in self._largest_nodes):
                obstacles.append(resource_obstacle)
            else:
                obstacles.insert(0, resource_obstacle)
        return NodeSearch(obstacles)

    def _find_closest_excluded_node(self, pod: Pod, size: Resources, sets: _NodeSets) -> str:
        """Return the node that needs the fewest changes, of which more resources are one."""
        if not sets.excluded:
            groups_by_rank = group_by(self._list_groups(pod), lambda group: self._rank_changes(pod, group.names[0]))
            for rank, groups in groups_by_rank.items():
                sets.excluded[rank] = self._merge_groups(groups)
        ranked_nodes = []
        for (is_unselected, change_count), names in sets.excluded.items():
            for name in names:
                total_count = change_count if fits_in(size, self._available[name]) else change_count + 1
                ranked_nodes.append((is_unselected, total_count, name))
        return min(ranked_nodes)[2]

    def _rank_changes(self, pod: Pod, node_name: str) -> tuple[bool, int]:
        """A node that the pod selects comes first, since that is where its author meant it to run."""
        changes = list_node_changes(pod, self._state.nodes[node_name], self._inter_pod_rules)
        selection_constraints = (Constraint.NODE_SELECTOR, Constraint.NODE_AFFINITY)
        return any(change.constraint in selection_constraints for change in changes), len(changes)

    def _build_resource_obstacle(self, size: Resources, names: list[str], sets: _NodeSets) -> Obstacle:
        request = {name: amount for name, amount in size.items() if amount and name != "pods"} or size
        details: dict[str, object] = {"request": size, "eligible_nodes": sets.allowed_count}
        details["excluded_nodes"] = dict(sets.exclusion_counts)
        new_node = f"add a node with {format_amounts(request)} that the pod may use"
        if not names:
            return Obstacle(Cause.INSUFFICIENT_RESOURCES, "the scheduler has no node to use", new_node, details)
        node_name = min(names, key=lambda name: self._rank_shortfall(size, name))
        shortfall = _get_shortfall(size, self._available[node_name])
        available = {name: max(0, self._available[node_name].get(name, 0)) for name in shortfall}
        details |= {"node": node_name, "available": available, "shortfall": shortfall}
        if not shortfall:
            holders = [self._state.get_pod_ref(uid) for uid in get_reserved_uids(self._state.core_nodes[node_name])]
            summary = f"{node_name} has {format_amounts(request)} available, but is reserved for {', '.join(holders)}"
            fix = f"let that pod run or delete it, or {new_node}"
            return Obstacle(Cause.INSUFFICIENT_RESOURCES, summary, fix, details | {"reserved_for": holders})
        summary = f"{node_name} has {format_amounts(available)} available"
        if sets.allowed_count > 1:
            adjective = "eligible" if self._has_objects else "schedulable"
            summary += f", the closest of {sets.allowed_count:,} {adjective} nodes"
        elif sets.allowed_count and sets.exclusion_counts:
            summary += f", and constraints exclude the other {format_count(sets.exclusion_counts.total(), 'node')}"
        summary = f"a request of {format_amounts({name: size[name] for name in shortfall})} fits no node: {summary}"
        if fits_in(size, self._get_capacity(node_name)):
            fix = f"free {format_amounts(shortfall)} on {node_name}, or {new_node}"
        else:
            fix = f"{new_node}, or request {format_amounts(shortfall)} less"
        return Obstacle(Cause.INSUFFICIENT_RESOURCES, summary, fix, details)

    def _rank_shortfall(self, size: Resources, node_name: str) -> tuple[bool, float]:
        shortfall = _get_shortfall(size, self._available[node_name])
        is_too_small = not fits_in(size, self._get_capacity(node_name))
        return is_too_small, sum(amount / size[name] for name, amount in shortfall.items())

    def _get_capacity(self, node_name: str) -> Resources:
        core_node = self._state.core_nodes.get(node_name)
        return core_node.capacity if core_node else self._state.nodes[node_name].capacity()

    def _get_constraint_key(self, pod: Pod) -> str:
        if not self._has_objects:
            return ""
        key = fit.get_fit_key(pod, {})
        if self._inter_pod_rules.is_constrained(pod):
            spec, metadata = pod.spec, pod.metadata
            ports = pod_terms.list_host_ports(pod)
            # A label that no selector reads, such as a StatefulSet's pod name, must not split the pods.
            labels = {name: value for name, value in metadata.labels.items() if name in self._selector_strings}
            key += repr((metadata.namespace, labels, spec.affinity, spec.topology_spread_constraints, ports))
        return key

    def _divide_nodes(self, pod: Pod) -> _NodeSets:
        sets = _NodeSets()
        groups = self._list_groups(pod)
        if skipped_count := len(self._available) - sum(group.count for group in groups):
            constraint = (
                Constraint.NODE_AFFINITY if pod.required_node else self._grouper.find_candidates(pod).constraint
            )
            sets.exclusion_counts[constraint] = skipped_count
        allowed_groups = []
        reserved_groups = []
        for group in groups:
            exclusion = self._find_exclusion(pod, group.names[0])
            if exclusion and exclusion.is_certain:
                sets.exclusion_counts[exclusion.constraint] += group.count
                continue
            sets.allowed_count += group.count
            core_node = self._state.core_nodes.get(group.names[0])
            # Only a DaemonSet's pod may use a node that is reserved for another pod.
            if core_node and core_node.is_reserved and not pod.required_node:
                reserved_groups.append(group)
            elif exclusion:
                sets.undecided |= dict.fromkeys(group.names, exclusion.constraint)
            else:
                allowed_groups.append(group)
        sets.allowed = self._merge_groups(allowed_groups)
        sets.reserved = self._merge_groups(reserved_groups)
        return sets

    def _find_exclusion(self, pod: Pod, node_name: str) -> Exclusion | None:
        core_node = self._state.core_nodes.get(node_name)
        is_disabled = core_node is not None and not core_node.schedulable
        if not self._has_objects:
            return Exclusion(Constraint.CORDON) if is_disabled else None
        node = self._state.nodes[node_name]
        exclusion = fit.find_exclusion(self._inter_pod_rules, pod, node)
        if exclusion is None and is_disabled and node.spec.unschedulable:
            return Exclusion(Constraint.CORDON)  # The core's own flag ignores tolerations.
        return exclusion

    def _list_groups(self, pod: Pod) -> list[NodeGroup]:
        if not self._has_objects:  # Every pod then has the same constraint key, so this runs once.
            return [NodeGroup([name], 1) for name in self._node_names]
        if pod.required_node in self._available:
            return [NodeGroup([pod.required_node], 1)]
        return self._grouper.list_groups(pod, self._inter_pod_rules.find_occupied_domains(pod))

    def _merge_groups(self, groups: list[NodeGroup]) -> list[str]:
        if len(groups) == 1:
            return groups[0].names
        return self._drop_dominated_nodes(sorted(name for group in groups for name in group.names))

    def _drop_dominated_nodes(self, names: Iterable[str]) -> list[str]:
        """Keep only the nodes that can be the closest fit for some size, so that each further size costs little."""
        kept: list[str] = []
        for name in names:
            if not any(self._dominates(other, name) for other in kept):
                kept = [other for other in kept if not self._dominates(name, other)]
                kept.append(name)
        return kept

    def _dominates(self, name: str, other_name: str) -> bool:
        if not fits_in(self._available[other_name], self._available[name]):
            return False
        return fits_in(self._get_capacity(other_name), self._get_capacity(name))

    @cached_property
    def _available(self) -> dict[str, Resources]:
        """By node, the lesser of what the core and the API show as available. The shim enforces the latter."""
        state = self._state
        available = {
            name: add_resources(node.available, self._leaked_usage.by_node.get(name, {}))
            for name, node in state.core_nodes.items()
        }
        if not self._has_objects:
            return available
        combined = {}
        for node_name, api_amounts in state.available_by_node.items():
            combined[node_name] = get_minimum(api_amounts, available.get(node_name, api_amounts))
        return combined

    @cached_property
    def _node_names(self) -> list[str]:
        return sorted(self._available)

    @cached_property
    def _largest_nodes(self) -> list[str]:
        return self._drop_dominated_nodes(self._node_names)

    @cached_property
    def _grouper(self) -> NodeGrouper:
        return NodeGrouper(self._state, self._node_names, self._drop_dominated_nodes)

    @cached_property
    def _reserved_node_by_uid(self) -> dict[str, str]:
        return {uid: name for name, node in self._state.core_nodes.items() for uid in get_reserved_uids(node)}

    @cached_property
    def _selector_strings(self) -> set[str]:
        """A superset of the label keys that any pod's affinity or topology spread reads."""
        specs = (pod.spec for pod in self._state.pods.values())
        return set(_iterate_strings([[spec.affinity, spec.topology_spread_constraints] for spec in specs]))

    @cached_property
    def _inter_pod_rules(self) -> InterPodRules:
        return fit.build_inter_pod_rules(self._state)


def _get_shortfall(size: Resources, available: Resources) -> Resources:
    differences = {name: amount - available.get(name, 0) for name, amount in size.items() if amount}
    return {name: difference for name, difference in differences.items() if difference > 0}


def _iterate_strings(document: object) -> Iterator[str]:
    """Yield the keys and the string values of the JSON `document`."""
    if isinstance(document, str):
        yield document
    elif isinstance(document, dict):
        yield from document
        yield from _iterate_strings(list(document.values()))
    elif isinstance(document, list):
        for entry in document:
            yield from _iterate_strings(entry)
