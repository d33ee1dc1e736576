"""Work of the scheduler that no oracle reports as a finding, and that the next step must still wait for."""

from pytest_yunikorn.known_bugs.causes import find_placeholders
from pytest_yunikorn.oracles.verdict import DEFAULT_GRACE_PERIOD
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.state.cluster_state import ClusterState


def is_creating_placeholders(record: Record) -> bool:
    """Return whether the shim, which creates a gang's placeholders one at a time, has more of them to create."""
    state = ClusterState(record)
    # Most scenarios have no gang, and `state.gangs` would replay their history.
    if not any(pod.placeholder for pod in state.pods.values()):
        return False
    for app_id, gang in state.gangs.items():
        placeholders = find_placeholders(state, app_id)
        if not 0 < len(placeholders) < sum(group.min_member for group in gang.groups):
            continue
        # After a failed creation, the shim deletes the others.
        if any(pod.terminating or pod.uid not in state.pods for pod in placeholders):
            continue
        last_creation_time = max(state.replay.first_changes[pod.uid].at for pod in placeholders)
        if state.final.at < last_creation_time + DEFAULT_GRACE_PERIOD:
            return True
    return False
