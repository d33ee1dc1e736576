"""Bugs in the number of victims that a preemption takes."""

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.oracles.checks.victims import EvictionWithoutBind
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.resources import fits_in
from pytest_yunikorn.state.cluster_state import ClusterState, get_reserved_uids


@define_bug("third-victim-never-taken", "a preemptor that needs three victims evicts two and waits", Component.CORE)
def is_victim_list_cut_by_pod_count(finding: Finding, state: ClusterState) -> bool:
    """`TryPreemption` adds no victim once their total exceeds the ask in any resource, as two do in `pods`."""
    if not isinstance(finding, EvictionWithoutBind):
        return False
    victims = [eviction.pod for eviction in state.replay.evictions]
    node = next(state.core_nodes[victim.node] for victim in victims if victim.ref == finding.ref)
    if len([victim for victim in victims if victim.node == node.name]) < 2:
        return False
    asks = [state.asks[uid] for uid in get_reserved_uids(node) if uid in state.asks]
    return any(ask.triggered_preemption and not fits_in(ask.resource, node.available) for ask in asks)
