"""The core follows a node's cordon."""

import pytest


@pytest.mark.strict("O6d")
@pytest.mark.known_bug("YUNIKORN-3269", violates="O6d", on="node/*")
@pytest.mark.embedded_core
def test_cordoned_node_is_unschedulable_in_the_core(cluster):
    (node,) = cluster.nodes(1)
    node.cordon()
    cluster.settle()
    assert not cluster.dump().core_nodes()[node.name].schedulable
