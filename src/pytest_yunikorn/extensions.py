"""What a project imports to define its own oracles and known bugs. See docs/extending.md."""

from pytest_yunikorn.known_bugs.bug import Component, Consequence, define_bug
from pytest_yunikorn.oracles.exemptions import Exemption, Reason
from pytest_yunikorn.oracles.findings import Finding, Message, ObjectFinding, PodFinding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.state.cluster_state import ClusterState

__all__ = [
    "CheckResult",
    "Checked",
    "ClusterState",
    "Component",
    "Consequence",
    "Exemption",
    "Finding",
    "Message",
    "ObjectFinding",
    "PodFinding",
    "Reason",
    "define_bug",
    "define_oracle",
]
