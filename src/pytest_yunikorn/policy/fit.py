"""Which nodes a pod may use, and which constraint excludes the others."""

from collections.abc import Iterable

from pytest_yunikorn.policy.node_constraints import Constraint as Constraint
from pytest_yunikorn.policy.node_constraints import find_node_constraint as find_node_constraint
from pytest_yunikorn.policy.node_constraints import tolerates_taint as tolerates_taint
from pytest_yunikorn.policy.pod_constraints import Exclusion, InterPodRules, get_node_constraint_key
from pytest_yunikorn.policy.pod_terms import has_inter_pod_constraints, list_anti_affinity_terms
from pytest_yunikorn.record.dump import CoreNode
from pytest_yunikorn.record.objects import Node, Pod
from pytest_yunikorn.record.resources import Resources, fits_in
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.residents import list_current_residents

ALL_NAMESPACES = "*"


def has_unmodelled_constraints(pod: Pod) -> bool:
    """Return whether `pod` has a volume claim, a resource claim or a gate, none of which `find_exclusion` decides."""
    return pod.has_claims or bool(pod.spec.scheduling_gates)


def has_only_modelled_constraints(pod: Pod) -> bool:
    """Return whether `is_node_allowed` decides all of the pod's own constraints, so that none refers to other pods."""
    return not has_unmodelled_constraints(pod) and not has_inter_pod_constraints(pod)


def find_anti_affinity_namespaces(bound_pods: Iterable[Pod]) -> set[str]:
    """Return the namespaces whose pods the required anti-affinity of `bound_pods` may repel."""
    namespaces: set[str] = set()
    for pod in bound_pods:
        for term in list_anti_affinity_terms(pod):
            namespaces.update(term.namespaces)
            if term.namespace_selector is not None:
                namespaces.add(ALL_NAMESPACES)
    return namespaces


def is_node_allowed(pod: Pod, node: Node) -> bool:
    """Return whether `node` is not cordoned, and `pod` selects it and tolerates its taints."""
    if node.spec.unschedulable or pod.required_node not in ("", node.name):
        return False
    return find_node_constraint(pod, node) is None


def build_inter_pod_rules(state: ClusterState) -> InterPodRules:
    """Return the rules for the pods and nodes of the last snapshot. Build them once for all pending pods."""
    nodes = {} if state.final.nodes is None else state.nodes
    return InterPodRules(nodes, list_current_residents(state), {})


def find_exclusion(rules: InterPodRules, pod: Pod, node: Node) -> Exclusion | None:
    """Return the constraint that excludes `node` for `pod`, or None if only resources or claims can."""
    if constraint := find_node_constraint(pod, node):
        return Exclusion(constraint)
    return rules.find_exclusion(pod, node)


def get_fit_key(pod: Pod, size: Resources) -> str:
    """Return a key that is equal for pods that fit the same nodes, apart from inter-pod constraints."""
    return repr((size, get_node_constraint_key(pod), pod.required_node))


def find_fitting_node(state: ClusterState, pod: Pod, size: Resources, candidates: Iterable[CoreNode]) -> str:
    """Return the name of a node among `candidates` that can take `pod` now, apart from inter-pod constraints, or ""."""
    for core_node in candidates:
        if not core_node.schedulable or not fits_in(size, core_node.available):
            continue
        node = state.nodes.get(core_node.name)
        # The shim refuses a node that its own cache shows as full, whatever the core's accounting says.
        if node and is_node_allowed(pod, node) and fits_in(size, state.available_by_node[node.name]):
            return node.name
    return ""
