"""Bugs in what the admission controller mutates and in what the REST API reports."""

from pytest_yunikorn.known_bugs.bug import Component, define_bug
from pytest_yunikorn.oracles.checks.mutation import PodNotMutated
from pytest_yunikorn.oracles.checks.status import ZERO_TIME, TimestampWithoutTransition
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.state.cluster_state import ClusterState


@define_bug("YUNIKORN-3472", "the admission controller skips any pod labelled app=yunikorn", Component.SHIM)
def is_taken_for_a_scheduler_pod(finding: Finding, state: ClusterState) -> bool:
    """The controller recognizes YuniKorn's own pods by that label alone, in any namespace."""
    return isinstance(finding, PodNotMutated) and finding.pod.metadata.labels.get("app") == "yunikorn"


@define_bug(
    "YUNIKORN-3669", "an application that never ran has a start time in the year 1", Component.CORE, pervasive=True
)
def is_zero_time_reported(finding: Finding, state: ClusterState) -> bool:
    """The handler converts the unset start time to milliseconds, as if it were set."""
    if not isinstance(finding, TimestampWithoutTransition):
        return False
    return finding.field == "startTime" and finding.seconds == ZERO_TIME
