"""Groups the nodes that one pod's constraints cannot tell apart, so that each group needs a single evaluation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from pytest_yunikorn.policy import pod_terms
from pytest_yunikorn.policy.label_selectors import get_match_expressions
from pytest_yunikorn.policy.node_constraints import Constraint
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.state.cluster_state import ClusterState, group_by

Label = tuple[str, str]


@dataclass(frozen=True)
class NodeGroup:
    """`count` equivalent nodes. `names` has only those that no other of them dominates."""

    names: list[str]
    count: int


@dataclass(frozen=True)
class Candidates:
    """The nodes that have any of `labels`, or all nodes if that is empty. `constraint` excludes the others."""

    labels: tuple[Label, ...] = ()
    constraint: Constraint = Constraint.NODE_SELECTOR


@dataclass(frozen=True)
class _Distinctions:
    """What a pod's constraints read of a node, beside its taints and its state."""

    selected_keys: frozenset[str]
    topology_keys: frozenset[str]
    reads_name: bool


class NodeGrouper:
    """Divides the nodes once for each set of labels that pods read."""

    def __init__(
        self, state: ClusterState, node_names: list[str], drop_dominated: Callable[[Iterable[str]], list[str]]
    ) -> None:
        self._state = state
        self._node_names = node_names
        self._drop_dominated = drop_dominated
        self._partitions: dict[tuple[Candidates, _Distinctions], list[tuple[set[str], list[str]]]] = {}

    def find_candidates(self, pod: Pod) -> Candidates:
        """Return the smallest set of nodes that one requirement of `pod` admits. One that admits none is ignored."""
        choices = [Candidates((label,)) for label in pod.spec.node_selector.items()]
        if len(pod.node_terms) == 1:
            for requirement in get_match_expressions(pod.node_terms[0]):
                if requirement.get("operator") == "In":
                    labels = tuple((requirement.get("key", ""), value) for value in requirement.get("values") or [])
                    choices.append(Candidates(labels, Constraint.NODE_AFFINITY))
        return min(filter(self._count_nodes, choices), key=self._count_nodes, default=Candidates())

    def list_groups(self, pod: Pod, occupied_domains: Mapping[str, Iterable[str]]) -> list[NodeGroup]:
        """Return the groups of the candidates. `occupied_domains` is the result of `InterPodRules` for `pod`."""
        key = (self.find_candidates(pod), _find_distinctions(pod, frozenset(occupied_domains)))
        if key not in self._partitions:
            self._partitions[key] = self._partition_nodes(*key)
        occupied_names = set(self._list_single_node_domains(occupied_domains))
        groups = []
        for members, largest_names in self._partitions[key]:
            separated_names = members & occupied_names
            if not separated_names.isdisjoint(largest_names):
                largest_names = self._drop_dominated(sorted(members - separated_names))
            if largest_names:
                groups.append(NodeGroup(largest_names, len(members) - len(separated_names)))
            groups += [NodeGroup([name], 1) for name in sorted(separated_names)]
        return groups

    def _partition_nodes(self, candidates: Candidates, distinctions: _Distinctions) -> list[tuple[set[str], list[str]]]:
        """Return the members of each group, and those among them that no other dominates."""
        names = self._node_names
        if candidates.labels:
            names = sorted({name for label in candidates.labels for name in self._names_by_label.get(label, [])})
        groups = group_by(names, lambda name: self._get_group_key(name, distinctions))
        return [(set(members), self._drop_dominated(members)) for members in groups.values()]

    def _get_group_key(self, node_name: str, distinctions: _Distinctions) -> str:
        if distinctions.reads_name:
            return node_name
        node = self._state.nodes[node_name]
        labels = node.metadata.labels
        parts: list[object] = [node.spec.taints, node.spec.unschedulable]
        if core_node := self._state.core_nodes.get(node_name):
            parts += [core_node.schedulable, core_node.is_reserved]
        parts += [labels.get(key) for key in distinctions.selected_keys]
        for key in distinctions.topology_keys:
            # Domains of one node, such as host names, are equivalent unless `list_groups` separates them.
            if key in labels and len(self._names_by_label[key, labels[key]]) == 1:
                parts.append(True)
            else:
                parts.append(labels.get(key))
        return repr(parts)

    def _list_single_node_domains(self, domains: Mapping[str, Iterable[str]]) -> Iterator[str]:
        for key, values in domains.items():
            for value in values:
                names = self._names_by_label.get((key, value), [])
                if len(names) == 1:
                    yield names[0]

    def _count_nodes(self, candidates: Candidates) -> int:
        return sum(len(self._names_by_label.get(label, [])) for label in candidates.labels)

    @cached_property
    def _names_by_label(self) -> dict[Label, list[str]]:
        names_by_label = defaultdict(list)
        for name in self._node_names:
            for label in self._state.nodes[name].metadata.labels.items():
                names_by_label[label].append(name)
        return dict(names_by_label)


def _find_distinctions(pod: Pod, topology_keys: frozenset[str]) -> _Distinctions:
    selected_keys = set(pod.spec.node_selector)
    for term in pod.node_terms:
        selected_keys.update(requirement.get("key", "") for requirement in get_match_expressions(term))
    has_match_fields = any(term.get("matchFields") for term in pod.node_terms)
    reads_name = has_match_fields or bool(pod_terms.list_host_ports(pod))
    return _Distinctions(frozenset(selected_keys), topology_keys, reads_name)
