"""Host ports, pod affinity, pod anti-affinity and topology spread, as Kubernetes documents them.

Counts of pods are ranges. A rule therefore gives YES if it excludes the node at every count, NO if at none, and
otherwise UNKNOWN.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_yunikorn.policy import pod_terms
from pytest_yunikorn.policy.label_selectors import list_required_labels
from pytest_yunikorn.policy.node_constraints import Constraint, find_selection_constraint, tolerates_node_taints
from pytest_yunikorn.policy.pod_terms import Match, PodTerm
from pytest_yunikorn.record.objects import Node, Pod
from pytest_yunikorn.state.residents import SNAPSHOT_WINDOW, DecisionWindow, MinimumCounts, Resident, ResidentGroup

# No label has this value. It stands for the domain of pods whose node is unknown.
ANY_DOMAIN = "*"
NO_RESIDENTS = ResidentGroup()


@dataclass(frozen=True)
class Exclusion:
    """`constraint` excludes a node. Unless `is_certain`, the record only shows that it may."""

    constraint: Constraint
    is_certain: bool = True


@dataclass(frozen=True)
class _Domains:
    """The residents that a term selects, by the value of its topology key on their node."""

    groups: dict[str, ResidentGroup]
    everywhere: ResidentGroup

    def count_at_least(self, domain: str, window: DecisionWindow) -> int:
        return self.groups.get(domain, NO_RESIDENTS).count_at_least(window)

    def count_at_most(self, domain: str, window: DecisionWindow, pod: Pod) -> int:
        return sum(self.groups.get(each, NO_RESIDENTS).count_at_most(window, pod.uid) for each in (domain, ANY_DOMAIN))

    def match_domain(self, domain: str | None, window: DecisionWindow, pod: Pod) -> Match:
        """Return whether `domain` has a resident other than `pod`."""
        if domain is None:
            return Match.NO
        if self.count_at_least(domain, window):
            return Match.YES
        return Match.UNKNOWN if self.count_at_most(domain, window, pod) else Match.NO


class _Spread:
    """The pods that a spread constraint counts, on the nodes that it includes."""

    def __init__(self, domains: _Domains, registration_times: dict[str, float], min_domains: int) -> None:
        """`registration_times` has each included domain, with the time from which the scheduler knew it."""
        self._domains = domains
        self._registration_times = registration_times
        # With fewer than `minDomains` domains, the emptiest counts as having no pods.
        self._has_enough_domains = len(registration_times) >= min_domains
        self._minimum_bounds: dict[tuple[str, DecisionWindow], tuple[float, float]] = {}

    @cached_property
    def _minimum_counts(self) -> MinimumCounts:
        return MinimumCounts([self._domains.groups.get(each, NO_RESIDENTS) for each in self._registration_times])

    def match_excess(self, pod: Pod, domain: str, allowed_excess: int, window: DecisionWindow) -> Match:
        """Return whether `domain` has more than `allowed_excess` pods more than the emptiest domain."""
        lowest_count = self._domains.count_at_least(domain, window)
        highest_count = self._domains.count_at_most(domain, window, pod)
        if not self._has_enough_domains:
            return _match_range(lowest_count, highest_count, allowed_excess)
        # One possible state is enough to allow a past bind, and this one is found without visiting each domain.
        if window != SNAPSHOT_WINDOW and lowest_count - self._minimum_counts.get_minimum(window.end) <= allowed_excess:
            return Match.NO
        lowest_minimum, highest_minimum = self._get_minimum_bounds(pod, window)
        return _match_range(lowest_count - highest_minimum, highest_count - lowest_minimum, allowed_excess)

    def get_highest_excess(self, pod: Pod, domain: str) -> int:
        """Return by how many pods `domain` can exceed the emptiest domain now."""
        highest_count = self._domains.count_at_most(domain, SNAPSHOT_WINDOW, pod)
        if not self._has_enough_domains:
            return highest_count
        return highest_count - int(self._get_minimum_bounds(pod, SNAPSHOT_WINDOW)[0])

    def _get_minimum_bounds(self, pod: Pod, window: DecisionWindow) -> tuple[float, float]:
        if (pod.uid, window) not in self._minimum_bounds:
            known_domains = [domain for domain, at in self._registration_times.items() if at < window.start]
            lowest = min(self._domains.count_at_least(domain, window) for domain in self._registration_times)
            highest = min((self._domains.count_at_most(each, window, pod) for each in known_domains), default=math.inf)
            self._minimum_bounds[pod.uid, window] = (lowest, highest)
        return self._minimum_bounds[pod.uid, window]


def _match_range(lowest: float, highest: float, limit: int) -> Match:
    """Return whether a number between `lowest` and `highest` exceeds `limit`."""
    if lowest > limit:
        return Match.YES
    return Match.UNKNOWN if highest > limit else Match.NO


class InterPodRules:
    """Decides the constraints that depend on other pods. Each distinct term is indexed once."""

    def __init__(
        self, nodes: Mapping[str, Node], residents: list[Resident], registration_times: Mapping[str, float]
    ) -> None:
        """`registration_times` has the time from which the scheduler knew a node, unless it always did."""
        self._nodes = nodes
        self._residents = [each for each in residents if not each.node_name or each.node_name in nodes]
        self._registration_times = registration_times
        self._domains_by_key: dict[str, _Domains] = {}
        self._spreads_by_key: dict[str, _Spread] = {}
        self._spread_scopes_by_key: dict[str, tuple[set[str], dict[str, float]]] = {}

    def find_exclusion(self, pod: Pod, node: Node, window: DecisionWindow = SNAPSHOT_WINDOW) -> Exclusion | None:
        """Return a constraint that excludes `node` for `pod`, a certain one if there is any, or else None."""
        exclusion = None
        for constraint, _, match in self._evaluate_constraints(pod, node, window):
            if match is Match.YES:
                return Exclusion(constraint)
            if match is Match.UNKNOWN and exclusion is None:
                exclusion = Exclusion(constraint, is_certain=False)
        return exclusion

    def is_constrained(self, pod: Pod) -> bool:
        """Return whether other pods can exclude any node for `pod`."""
        return pod_terms.has_inter_pod_constraints(pod) or any(self._find_repelling_terms(pod))

    def list_violated_constraints(self, pod: Pod, node: Node) -> list[tuple[Constraint, str]]:
        """Return every constraint that certainly excludes `node` for `pod` now, with its topology key if it has one."""
        results = self._evaluate_constraints(pod, node, SNAPSHOT_WINDOW)
        return list(dict.fromkeys((constraint, key) for constraint, key, match in results if match is Match.YES))

    def get_skew(self, pod: Pod, topology_key: str, node: Node) -> int:
        """Return the least `maxSkew` with which the spread constraint of `pod` on `topology_key` admits `node` now."""
        constraints = pod_terms.list_spread_constraints(pod)
        constraint = next(each for each in constraints if each.get("topologyKey") == topology_key)
        term = pod_terms.build_spread_term(pod, constraint)
        skew = self._get_spread(pod, term, constraint).get_highest_excess(pod, node.metadata.labels[topology_key])
        return skew + 1 if term.match_pod(pod) is Match.YES else skew

    def find_occupied_domains(self, pod: Pod) -> dict[str, set[str]]:
        """Return each topology key that can exclude a node for `pod`, with the values that have a relevant resident."""
        terms = pod_terms.list_affinity_terms(pod) + pod_terms.list_anti_affinity_terms(pod)
        terms += [pod_terms.build_spread_term(pod, each) for each in pod_terms.list_spread_constraints(pod)]
        domains: dict[str, set[str]] = defaultdict(set)
        for term in terms:
            domains[term.topology_key].update(self._get_domains([term], term.topology_key).groups)
        for term, owners in self._find_repelling_terms(pod):
            domains[term.topology_key].update(owners.groups)
        return domains

    def _evaluate_constraints(
        self, pod: Pod, node: Node, window: DecisionWindow
    ) -> Iterator[tuple[Constraint, str, Match]]:
        """Yield the kind and the topology key of each constraint, and whether it excludes `node`."""
        labels = node.metadata.labels
        for port in pod_terms.list_host_ports(pod):
            yield Constraint.HOST_PORT, "", self._evaluate_host_port(pod, port.host_port, node, window)
        affinity_terms = pod_terms.list_affinity_terms(pod)
        for term in affinity_terms:
            match = self._evaluate_affinity(pod, term, affinity_terms, node, window)
            yield Constraint.POD_AFFINITY, term.topology_key, match
        for term in pod_terms.list_anti_affinity_terms(pod):
            domains = self._get_domains([term], term.topology_key)
            match = domains.match_domain(labels.get(term.topology_key), window, pod)
            yield Constraint.POD_ANTI_AFFINITY, term.topology_key, match
        for term, owners in self._find_repelling_terms(pod):
            match = owners.match_domain(labels.get(term.topology_key), window, pod)
            if match is Match.YES:
                match = term.match_pod(pod)
            yield Constraint.EXISTING_POD_ANTI_AFFINITY, term.topology_key, match
        for constraint in pod_terms.list_spread_constraints(pod):
            match = self._evaluate_spread(pod, constraint, node, window)
            yield Constraint.TOPOLOGY_SPREAD, constraint.get("topologyKey", ""), match

    def _evaluate_host_port(self, pod: Pod, host_port: int, node: Node, window: DecisionWindow) -> Match:
        # Nodes are the domains of a host port, and a pod that was never bound cannot make a conflict certain.
        users = self._residents_by_host_port.get((node.name, host_port), [])
        matches = [(each, pod_terms.match_host_ports(pod, each.pod, host_port)) for each in users]
        group = _build_group(matches)
        return _Domains({node.name: group}, group).match_domain(node.name, window, pod)

    def _evaluate_affinity(
        self, pod: Pod, term: PodTerm, all_terms: list[PodTerm], node: Node, window: DecisionWindow
    ) -> Match:
        domain = node.metadata.labels.get(term.topology_key)
        if domain is None:
            return Match.YES
        # The documentation lets a different pod meet each term, and kube-scheduler needs one pod that meets all.
        meeting_all = self._get_domains(all_terms, term.topology_key)
        if meeting_all.count_at_least(domain, window):
            return Match.NO
        # The first pod of a group that has affinity to itself may go anywhere.
        self_match = pod_terms.match_all_terms(all_terms, pod)
        if self_match is Match.YES and not meeting_all.everywhere.count_at_most(window, pod.uid):
            return Match.NO
        if self_match is not Match.NO and not meeting_all.everywhere.count_at_least(window):
            return Match.UNKNOWN
        if self._get_domains([term], term.topology_key).count_at_most(domain, window, pod):
            return Match.UNKNOWN
        return Match.YES

    def _evaluate_spread(self, pod: Pod, constraint: dict[str, Any], node: Node, window: DecisionWindow) -> Match:
        term = pod_terms.build_spread_term(pod, constraint)
        domain = node.metadata.labels.get(term.topology_key)
        if domain is None:
            return Match.YES
        # By how many pods the domain may exceed the emptiest one before the bind.
        allowed_excess = constraint.get("maxSkew", 1)
        if term.match_pod(pod) is Match.YES:
            allowed_excess -= 1
        return self._get_spread(pod, term, constraint).match_excess(pod, domain, allowed_excess, window)

    def _get_spread(self, pod: Pod, term: PodTerm, constraint: dict[str, Any]) -> _Spread:
        key = repr((term, constraint, pod.spec.topology_spread_constraints, get_node_constraint_key(pod)))
        if key not in self._spreads_by_key:
            included_names, registration_times = self._get_spread_scope(pod, constraint)
            matches = [each for each in self._select_residents([term]) if each[0].node_name in included_names]
            domains = self._group_by_domain(matches, term.topology_key)
            self._spreads_by_key[key] = _Spread(domains, registration_times, constraint.get("minDomains") or 1)
        return self._spreads_by_key[key]

    def _get_spread_scope(self, pod: Pod, constraint: dict[str, Any]) -> tuple[set[str], dict[str, float]]:
        """Return the nodes that `constraint` includes, and the time from which the scheduler knew each domain."""
        topology_key = constraint.get("topologyKey", "")
        topology_keys = {each.get("topologyKey", "") for each in pod_terms.list_spread_constraints(pod)}
        honors_affinity = constraint.get("nodeAffinityPolicy") != "Ignore"
        honors_taints = constraint.get("nodeTaintsPolicy") == "Honor"
        key = repr((topology_key, sorted(topology_keys), honors_affinity, honors_taints, get_node_constraint_key(pod)))
        if key in self._spread_scopes_by_key:
            return self._spread_scopes_by_key[key]
        included_names = {""}
        registration_times: dict[str, float] = {}
        for name, node in self._nodes.items():
            if not topology_keys <= node.metadata.labels.keys():
                continue
            if honors_affinity and find_selection_constraint(pod, node):
                continue
            if honors_taints and not tolerates_node_taints(pod, node):
                continue
            included_names.add(name)
            domain = node.metadata.labels[topology_key]
            registered_at = self._registration_times.get(name, -math.inf)
            registration_times[domain] = min(registered_at, registration_times.get(domain, math.inf))
        self._spread_scopes_by_key[key] = (included_names, registration_times)
        return included_names, registration_times

    def _get_domains(self, terms: list[PodTerm], topology_key: str) -> _Domains:
        key = repr(([term.key for term in terms], topology_key))
        if key not in self._domains_by_key:
            self._domains_by_key[key] = self._group_by_domain(self._select_residents(terms), topology_key)
        return self._domains_by_key[key]

    def _select_residents(self, terms: list[PodTerm]) -> list[tuple[Resident, Match]]:
        labels = (label for term in terms for label in list_required_labels(term.selector or {}))
        pools = (self._residents_by_label.get(label, []) for label in labels)
        candidates = min(pools, key=len, default=self._residents)
        return [(each, pod_terms.match_all_terms(terms, each.pod)) for each in candidates]

    def _group_by_domain(self, matches: Iterable[tuple[Resident, Match]], topology_key: str) -> _Domains:
        matches_by_domain: dict[str, list[tuple[Resident, Match]]] = defaultdict(list)
        for resident, match in matches:
            domain: str | None = ANY_DOMAIN
            if resident.node_name:
                domain = self._nodes[resident.node_name].metadata.labels.get(topology_key)
            if domain is not None and match is not Match.NO:
                matches_by_domain[domain].append((resident, match))
        groups = {domain: _build_group(entries) for domain, entries in matches_by_domain.items()}
        return _Domains(groups, _build_group([entry for entries in matches_by_domain.values() for entry in entries]))

    def _find_repelling_terms(self, pod: Pod) -> Iterator[tuple[PodTerm, _Domains]]:
        """Yield each anti-affinity term of a resident that may select `pod`, with the residents that have it."""
        for label in (None, *pod.metadata.labels.items()):
            for term, owners in self._anti_affinity_terms_by_label.get(label, []):
                if term.match_pod(pod) is not Match.NO:
                    yield term, owners

    @cached_property
    def _anti_affinity_terms_by_label(self) -> dict[tuple[str, str] | None, list[tuple[PodTerm, _Domains]]]:
        """The residents' terms, each under one label that it requires, or under None."""
        terms = {}
        owners_by_key = defaultdict(list)
        for resident in self._residents:
            for term in pod_terms.list_anti_affinity_terms(resident.pod):
                terms[term.key] = term
                owners_by_key[term.key].append((resident, Match.YES))
        terms_by_label = defaultdict(list)
        for key, term in terms.items():
            label = next(iter(list_required_labels(term.selector or {})), None)
            terms_by_label[label].append((term, self._group_by_domain(owners_by_key[key], term.topology_key)))
        return terms_by_label

    @cached_property
    def _residents_by_label(self) -> dict[tuple[str, str], list[Resident]]:
        residents_by_label = defaultdict(list)
        for resident in self._residents:
            for label in resident.pod.metadata.labels.items():
                residents_by_label[label].append(resident)
        return residents_by_label

    @cached_property
    def _residents_by_host_port(self) -> dict[tuple[str, int], list[Resident]]:
        residents_by_host_port = defaultdict(list)
        for resident in self._residents:
            for host_port in {port.host_port for port in pod_terms.list_host_ports(resident.pod)}:
                residents_by_host_port[resident.node_name, host_port].append(resident)
        return residents_by_host_port


def get_node_constraint_key(pod: Pod) -> str:
    """Return a key that is equal for pods whose selector, node affinity and tolerations allow the same nodes."""
    return repr((pod.spec.node_selector, pod.spec.tolerations, pod.node_terms))


def _build_group(matches: list[tuple[Resident, Match]]) -> ResidentGroup:
    certain = [resident for resident, match in matches if match is Match.YES]
    uncertain = [resident for resident, match in matches if match is Match.UNKNOWN]
    return ResidentGroup(certain, uncertain)
