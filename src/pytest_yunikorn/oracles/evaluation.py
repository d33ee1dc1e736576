"""Runs every check on a record, and combines the results into a verdict."""

from msgspec.structs import replace

from pytest_yunikorn.oracles.checks import import_checks
from pytest_yunikorn.oracles.entry_points import load_extensions
from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.oracles.in_flight import exempt_in_flight
from pytest_yunikorn.oracles.registry import ORACLES, Checked, Oracle
from pytest_yunikorn.oracles.verdict import OracleResult, Status, Verdict
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.resources import parse_duration
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.inputs import MissingInput

# A new gang's pods reach the core after this many of the shim's scheduling intervals, which are 1 s by default.
SHIM_LATENCY_TICKS = 5

import_checks()


def evaluate_oracles(record: Record) -> Verdict:
    """Evaluate every oracle on `record`."""
    return evaluate_state(ClusterState(record))


def evaluate_state(state: ClusterState) -> Verdict:
    """Evaluate every oracle on the record of `state`, whose indexes the caller can then reuse."""
    load_extensions()
    record = state.record
    results = [_run_checks(oracle, state) for oracle in ORACLES.values()]
    _exempt_unprovable_findings(state, results)
    for result in results:
        result.findings.sort(key=lambda finding: finding.objects)
        if any(not finding.advisory for finding in result.findings):
            result.status = Status.VIOLATED
    reasons = list(record.inconclusive_reasons)
    reasons += [
        f"the run was checked by the oracle {name}, which is not installed here"
        for name in record.oracles
        if name not in ORACLES
    ]
    if any(result.status is Status.VIOLATED for result in results):
        return Verdict(Status.VIOLATED, results, reasons)
    if not reasons and record.final is None:
        reasons = ["no state dump was taken"]
    return Verdict(Status.INCONCLUSIVE if reasons else Status.HOLDS, results, reasons)


def get_shim_latency(record: Record) -> float:
    """Return the seconds that the shim may take to forward a change. Every grace period is extended by it."""
    if record.final is None:
        return 0
    return SHIM_LATENCY_TICKS * parse_duration(record.final.dump.config.extra.interval)


def _run_checks(oracle: Oracle, state: ClusterState) -> OracleResult:
    result = OracleResult(oracle.name, oracle.title, Status.NOT_APPLICABLE, [], [], set(), [], [])
    record = state.record
    shim_latency = get_shim_latency(record)
    for check_id, check in oracle.checks.items():
        try:
            outputs = list(check(state))
        except MissingInput as error:
            if error.missing not in result.missing_inputs:
                result.missing_inputs.append(error.missing)
            continue
        for output in outputs:
            if isinstance(output, Checked):
                _add_checked_objects(result, output, state)
            elif isinstance(output, Exemption):
                if record.is_in_scope(output.ref):
                    result.exemptions.append(output)
            else:
                grace_period = output.grace_period + shim_latency if output.grace_period else 0
                advisory = output.advisory and oracle.name not in record.strict
                result.findings.append(
                    replace(output, oracle=oracle.name, check=check_id, advisory=advisory, grace_period=grace_period)
                )
                result.status = Status.HOLDS
    return result


def _add_checked_objects(result: OracleResult, checked: Checked, state: ClusterState) -> None:
    ids = checked.ids
    if state.record.scope and state.record.final:
        ids = [each for each in ids if state.record.is_in_scope(state.pod_refs.get(each, each))]
    if ids:
        result.checked_ids.update(ids)
        result.status = Status.HOLDS
    elif checked.kind not in result.absent_kinds:
        result.absent_kinds.append(checked.kind)


def _exempt_unprovable_findings(state: ClusterState, results: list[OracleResult]) -> None:
    """Replace each finding that is out of scope, unconfirmed or in flight with an exemption."""
    record = state.record
    findings = [finding for result in results for finding in result.findings]
    outputs: list[Finding | Exemption] = list(findings)
    if record.final and record.history is None and not record.is_live:
        outputs = exempt_in_flight(state, findings)
    unconfirmed = set(record.unconfirmed_findings)
    results_by_oracle = {result.oracle: result for result in results}
    for result in results:
        result.findings = []
    for finding, output in zip(findings, outputs, strict=True):
        result = results_by_oracle[finding.oracle]
        if isinstance(output, Exemption):
            result.exemptions.append(output)
        elif not any(record.is_in_scope(ref) for ref in output.objects):
            result.exemptions.append(Exemption(output.objects[0], ExemptionReason.OUT_OF_SCOPE))
        elif unconfirmed and (output.key in unconfirmed or replace(output.key, field="") in unconfirmed):
            deadline = state.final.at + output.grace_period
            result.exemptions.append(Exemption(output.objects[0], ExemptionReason.IN_FLIGHT, deadline))
        else:
            result.findings.append(output)
