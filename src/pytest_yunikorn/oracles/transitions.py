"""Pod states in which the three views legitimately differ for a bounded time."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Finding, PodFinding
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType
from pytest_yunikorn.record.dump import Allocation
from pytest_yunikorn.record.resources import parse_duration
from pytest_yunikorn.state.cluster_state import ClusterState

SomeFinding = TypeVar("SomeFinding", bound=Finding)

# The seconds past a pod's deletionTimestamp within which a kubelet removes it. After that, a finalizer holds it.
TERMINATION_TIMEOUT = 60
DEFAULT_VOLUME_BIND_TIMEOUT = 600
# Builds after 1.9 retry a failed bind with pauses of 1, 2, 4, 8 and 16 s, while the pod stays allocated and assumed.
BIND_RETRY_PERIOD = 31


def find_termination_exemption(state: ClusterState, uid: str) -> Exemption | None:
    """Return an exemption if the pod is being deleted, since the scheduler may have seen its end before we have."""
    pod = state.pods.get(uid) if state.final.pods is not None else None
    if pod is None or pod.metadata.deletion_timestamp is None:
        return None
    deadline = pod.metadata.deletion_timestamp.timestamp() + TERMINATION_TIMEOUT
    return Exemption(pod.ref, ExemptionReason.TERMINATING, deadline) if state.final.at < deadline else None


def find_volume_exemption(state: ClusterState, uid: str) -> Exemption | None:
    """Return an exemption if the pod is allocated, and the shim will bind it once its volumes are bound."""
    assignment = state.get_assignment(uid)
    if uid not in state.allocations or not assignment.assumed or assignment.all_volumes_bound:
        return None
    if state.final.pods is not None and not (uid in state.pods and state.pods[uid].has_claims):
        return None
    if state.record.history and uid in state.log.failed_volume_bindings:
        return None
    timeout = parse_duration(state.dump.config.extra.volume_bind_timeout) or DEFAULT_VOLUME_BIND_TIMEOUT
    deadline = _find_allocation_time(state, uid) + timeout
    if state.final.at >= deadline:
        return None
    return Exemption(state.get_pod_ref(uid), ExemptionReason.BINDING_VOLUMES, deadline)


def find_swap_exemption(state: ClusterState, allocation: Allocation) -> Exemption | None:
    """Return an exemption for a member that is on its node, but not in its application until a placeholder is gone."""
    app = state.apps.get(allocation.application_id)
    if app is None or allocation.placeholder or allocation.uid in state.allocations:
        return None
    if state.final.pods is not None and allocation.uid not in state.pods:
        return None
    if any(other.placeholder and other.task_group_name == allocation.task_group_name for other in app.allocations):
        return Exemption(state.get_pod_ref(allocation.uid), ExemptionReason.REPLACING_PLACEHOLDER)
    return None


def exempt_if_terminating(state: ClusterState, finding: PodFinding) -> Finding | Exemption:
    """Return the termination exemption of the finding's pod if it has one, and otherwise `finding`."""
    return find_termination_exemption(state, finding.pod.uid) or finding


def allow_bind_retries(state: ClusterState, finding: SomeFinding, uids: Iterable[str]) -> SomeFinding:
    """Extend the grace period of `finding` if the shim may still be retrying the bind of one of the pods `uids`."""
    if state.is_older_than("1.10.0"):
        return finding
    if any(uid in state.allocations and state.get_assignment(uid).assumed for uid in uids):
        return replace(finding, grace_period=finding.grace_period + BIND_RETRY_PERIOD)
    return finding


def _find_allocation_time(state: ClusterState, uid: str) -> float:
    """Only the core's events show when it allocated a pod. Without one, the latest possible time counts."""
    for event in reversed(state.record.history.core_events if state.record.history else []):
        is_allocation = event.detail == ChangeDetail.APPLICATION_ALLOCATION and event.change_type == ChangeType.ADD
        if is_allocation and event.reference_id == uid:
            return event.at
    return state.final.at
