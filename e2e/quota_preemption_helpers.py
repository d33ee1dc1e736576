"""Configuration helpers for the quota preemption tests."""


def enable_quota_preemption(cluster, enabled=True):
    """Set the partition's quota preemption flag to `enabled`. Skip the test before 1.8.0, which added it."""
    cluster.require(yunikorn="1.8.0")
    cluster.configure(preemption={"enabled": True, "quotapreemptionenabled": enabled})


def build_delay_properties(seconds):
    """Return queue properties that set the quota preemption delay. The property's name differs between 1.8 and 1.9."""
    return {"quota.preemption.delay": f"{seconds}s", "preemption.quota.delay": f"{seconds}s"}
