"""Checks a cluster that the harness does not control, with read requests only."""

import math

from msgspec.structs import replace

from pytest_yunikorn.cluster.api import KubeApi
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.monitor.loop import ConfirmationLoop
from pytest_yunikorn.oracles.verdict import Finding, Verdict
from pytest_yunikorn.record.files import decode_text, parse_dump
from pytest_yunikorn.record.model import FindingKey, Record
from pytest_yunikorn.record.objects import Node, Pod
from pytest_yunikorn.record.pairing import build_record


def read_live_record(api: KubeApi, rest: SchedulerRest) -> Record:
    """Read the pods, the nodes and the state dump once, and validate them as if they were files."""
    pods, _ = api.list("/api/v1/pods", Pod)
    nodes, _ = api.list("/api/v1/nodes", Node)
    name = "The response to the state dump request"
    dump = parse_dump(name, decode_text(name, rest.fetch_state_dump()))
    # Repeated passes tell what is in flight, which also finds a fault that is too recent for timestamps to prove.
    return replace(build_record(dump, pods, nodes), is_live=True)


def check_live_cluster(api: KubeApi, rest: SchedulerRest) -> Record:
    """Track the findings of the first pass until each has disappeared or persisted. Later ones are in flight."""
    tracked_keys: set[FindingKey] | None = None

    def select_tracked_findings(verdict: Verdict) -> list[Finding]:
        nonlocal tracked_keys
        findings = [finding for finding in verdict.findings if tracked_keys is None or finding.key in tracked_keys]
        tracked_keys = {finding.key for finding in findings}
        return findings

    # No watch reports pod changes here, so the grace periods get no extension for churn.
    loop = ConfirmationLoop(lambda: read_live_record(api, rest), select_tracked_findings, lambda: -math.inf)
    last_pass, _ = loop.run_until(lambda each: not each.pending, timeout=math.inf)
    # Under churn a sum is always slightly off, but a leak keeps it off by a constant amount.
    persistent_keys = {key for key in last_pass.confirmed if loop.confirmer.has_constant_gap(key)}
    unconfirmed_keys = {finding.key for finding in last_pass.verdict.findings} - persistent_keys
    return replace(last_pass.record, unconfirmed_findings=sorted(unconfirmed_keys))
