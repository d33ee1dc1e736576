"""The test that a worker runs between two mutants."""

import pytest


@pytest.mark.embedded_core
def test_restart(cluster, faults):
    """After a test with a fault, the next test gets a new scheduler."""
    faults.restart_scheduler()
    assert cluster.rest.get("partitions")
