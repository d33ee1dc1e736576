"""Builders and assertions for the tests of preemption and reservations."""

NO_DELAY = {"preemption.delay": "1ms"}
# A victim with these options stays Terminating until the test deletes it with `grace=0`.
SLOW_TO_TERMINATE = {"grace": 600}


def add_nodes_with_spare_quota(cluster, count, slots):
    """Add and return `count` nodes. A further, tainted node gives root headroom, so only the nodes can be full."""
    cluster.nodes(1, slots=100, simulated=True, taints=[{"key": "spare", "effect": "NoSchedule"}])
    return cluster.nodes(count, slots=slots, simulated=True)


def build_preemptor_options(guaranteed, **options):
    """Return the options of a queue that has the guarantee `guaranteed` and preempts without a delay."""
    return {"guaranteed": guaranteed, **options, "properties": NO_DELAY | options.get("properties", {})}


def list_evicted_names(pods):
    """Return the names of those of `pods` that are no longer Running."""
    return [pod.name for pod in pods if pod.phase != "Running"]


def assert_finds_no_victim(preemptor):
    """Assert that the core has tried to preempt for `preemptor`, and has selected no victim."""
    preemptor.wait_pending("does not help")
    assert not preemptor.ask().triggered_preemption


def assert_evicts_in_order(victims, submit_preemptor):
    """Assert that each call of `submit_preemptor` evicts the next of `victims`, and no other."""
    for count in range(1, len(victims) + 1):
        submit_preemptor().wait_bound()
        assert list_evicted_names(victims) == [pod.name for pod in victims[:count]]


def assert_stays_unbound(cluster, pod):
    """Assert that `pod` has an ask and stays unbound for several scheduling cycles."""
    pod.wait_asking()
    cluster.hold(f"{pod.name} to stay unbound", lambda: not pod.node, 0.3)
