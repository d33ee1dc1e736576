"""When the core allocated each pod, from its events."""

from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType
from pytest_yunikorn.state.cluster_state import ClusterState


def find_allocation_times(state: ClusterState) -> dict[str, float]:
    """Return, by pod UID, the time of the pod's first allocation by the core's clock."""
    times: dict[str, float] = {}
    for event in state.history.core_events:
        if event.detail == ChangeDetail.APPLICATION_ALLOCATION and event.change_type == ChangeType.ADD:
            times.setdefault(event.reference_id, event.at)
    return times
