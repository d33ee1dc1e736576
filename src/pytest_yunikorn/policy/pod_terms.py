"""The constraints of a pod that refer to other pods, and which pods each of them selects."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import product
from typing import Any

from pytest_yunikorn.policy.label_selectors import Selector, get_match_expressions, get_match_labels, matches_selector
from pytest_yunikorn.record.objects import REQUIRED, Pod, Port

# The one label of a namespace that is known, since namespaces are not recorded.
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
# A host port with one of these as its `hostIP` is bound on every address of the node.
WILDCARD_ADDRESSES = ("", "0.0.0.0")


class Match(Enum):
    """The result of a comparison for which the record may lack data."""

    NO = "no"
    UNKNOWN = "unknown"
    YES = "yes"


@dataclass(frozen=True)
class PodTerm:
    """A set of pods, and the node label whose values are the topology domains."""

    selector: Selector | None
    topology_key: str
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None

    @cached_property
    def key(self) -> str:
        """A key that is equal for equal terms."""
        return repr(self)

    def match_pod(self, pod: Pod) -> Match:
        """Return whether the term selects `pod`."""
        if not matches_selector(self.selector, pod.metadata.labels):
            return Match.NO
        if pod.metadata.namespace in self.namespaces:
            return Match.YES
        selector = self.namespace_selector
        if selector is None:
            return Match.NO
        keys = {*get_match_labels(selector), *(each.get("key") for each in get_match_expressions(selector))}
        if not keys <= {NAMESPACE_NAME_LABEL}:
            return Match.UNKNOWN
        return Match.YES if matches_selector(selector, {NAMESPACE_NAME_LABEL: pod.metadata.namespace}) else Match.NO


def match_all_terms(terms: Iterable[PodTerm], pod: Pod) -> Match:
    """Return whether every one of `terms` selects `pod`."""
    matches = {term.match_pod(pod) for term in terms}
    if Match.NO in matches:
        return Match.NO
    return Match.UNKNOWN if Match.UNKNOWN in matches else Match.YES


def list_affinity_terms(pod: Pod) -> list[PodTerm]:
    """Return the terms of the pod's required pod affinity."""
    return _list_terms(pod, "podAffinity")


def list_anti_affinity_terms(pod: Pod) -> list[PodTerm]:
    """Return the terms of the pod's required pod anti-affinity."""
    return _list_terms(pod, "podAntiAffinity")


def list_spread_constraints(pod: Pod) -> list[dict[str, Any]]:
    """Return the pod's topology spread constraints that are not mere preferences."""
    return [each for each in pod.spec.topology_spread_constraints if each.get("whenUnsatisfiable") != "ScheduleAnyway"]


def build_spread_term(pod: Pod, constraint: dict[str, Any]) -> PodTerm:
    """Return the pods that a topology spread constraint of `pod` counts. Without any requirement it counts none."""
    selector = constraint.get("labelSelector")
    if selector is not None:
        labels = pod.metadata.labels
        own_labels = {key: labels[key] for key in constraint.get("matchLabelKeys") or [] if key in labels}
        selector = {**selector, "matchLabels": {**get_match_labels(selector), **own_labels}}
        if not get_match_labels(selector) and not get_match_expressions(selector):
            selector = None
    return PodTerm(selector, constraint.get("topologyKey", ""), (pod.metadata.namespace,))


def list_host_ports(pod: Pod) -> list[Port]:
    """Return the ports of the pod's containers and init containers that have a host port."""
    containers = pod.spec.containers + pod.spec.init_containers
    return [port for container in containers for port in container.ports if port.host_port]


def match_host_ports(pod: Pod, other_pod: Pod, host_port: int) -> Match:
    """Return whether the two pods conflict on the port number `host_port`."""
    ports = [port for port in list_host_ports(pod) if port.host_port == host_port]
    other_ports = [port for port in list_host_ports(other_pod) if port.host_port == host_port]
    for port, other_port in product(ports, other_ports):
        if not port.protocol or not other_port.protocol:
            return Match.UNKNOWN
        has_wildcard = port.host_ip in WILDCARD_ADDRESSES or other_port.host_ip in WILDCARD_ADDRESSES
        if port.protocol == other_port.protocol and (has_wildcard or port.host_ip == other_port.host_ip):
            # Whether the port of an init container counts depends on the version of Kubernetes.
            is_certain = _is_regular_port(pod, port) and _is_regular_port(other_pod, other_port)
            return Match.YES if is_certain else Match.UNKNOWN
    return Match.NO


def _is_regular_port(pod: Pod, port: Port) -> bool:
    return any(port in container.ports for container in pod.spec.containers)


def has_inter_pod_constraints(pod: Pod) -> bool:
    """Return whether `pod` has a host port, a required pod affinity or anti-affinity, or a required spread."""
    if list_host_ports(pod) or list_spread_constraints(pod):
        return True
    return bool(list_affinity_terms(pod) or list_anti_affinity_terms(pod))


def _list_terms(pod: Pod, kind: str) -> list[PodTerm]:
    terms = []
    # The API server has already merged `matchLabelKeys` and `mismatchLabelKeys` into `labelSelector`.
    for term in (pod.spec.affinity.get(kind) or {}).get(REQUIRED) or []:
        namespaces = tuple(term.get("namespaces") or ())
        namespace_selector = term.get("namespaceSelector")
        if not namespaces and namespace_selector is None:
            namespaces = (pod.metadata.namespace,)
        terms.append(PodTerm(term.get("labelSelector"), term.get("topologyKey", ""), namespaces, namespace_selector))
    return terms
