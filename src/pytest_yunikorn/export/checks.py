"""Derives a script's check from the type and the fields of a finding. files/facts.tmpl defines the facts."""

from dataclasses import dataclass, field

from pytest_yunikorn.export.names import NameTranslator
from pytest_yunikorn.export.plan import format_command
from pytest_yunikorn.oracles.checks import (
    alive,
    allocations,
    cache,
    cleanup,
    daemon_sets,
    gang_timeouts,
    gangs,
    guarantee,
    nodes,
    placement,
    preemption,
    progress,
    queues,
    quota,
    reload,
    shim,
    victims,
)
from pytest_yunikorn.oracles.findings import FieldMismatch, Finding, PodFinding
from pytest_yunikorn.record.resources import Resources, subtract_resources
from pytest_yunikorn.state.cluster_state import ClusterState

_PENDING = ["has pending", "lacks terminating"]
_BOUND = ["has bound", "lacks terminating"]
# Timing decides whether the application keeps a leaked allocation, or only the node does.
_LEAKED = ["has listedByNode", "{ lacks allocation || lacks bound; }"]
# The conditions that together show each type of finding on one pod.
_POD_CONDITIONS: dict[type[Finding], list[str]] = {
    cache.StaleCachedPod: ["has cached", "lacks live"],
    cache.PodMissingFromCache: ["has live", "lacks cached"],
    cleanup.StaleAsk: ["has ask", "lacks pending"],
    cleanup.AllocationOfEndedApplication: _LEAKED,
    daemon_sets.DaemonPodDoesNotPreempt: [*_PENDING, "has ask"],
    gang_timeouts.DeletedPlaceholderAllocated: ["has allocation", "lacks live"],
    gang_timeouts.MemberSurvivedTimeout: ["has live"],
    gang_timeouts.PlaceholderOfEndedApplication: ["has live", "lacks terminating"],
    gang_timeouts.PlaceholderPastTimeout: ["has live", "lacks terminating"],
    guarantee.GuaranteeNotMet: [*_PENDING, "has ask"],
    placement.AllocatedButUnbound: ["{ has allocation || has listedByNode; }", "lacks bound"],
    placement.AllocationListingMismatch: ["differ allocation listedByNode"],
    placement.AllocationWithoutApplication: _LEAKED,
    placement.BoundButNotAllocated: [*_BOUND, "differ node allocation"],
    progress.PodWithoutAsk: [*_PENDING, "lacks ask", "lacks allocation"],
    progress.SchedulablePodPending: [*_PENDING, "has ask"],
    progress.VictimNotDeleted: [*_BOUND, "has preempted"],
    shim.AllocatedOnlyInCore: ["has allocation", "lacks assignedNode"],
    shim.AssignedButUnbound: ["has assignedNode", "lacks node"],
    shim.AssumedButUnbound: ["has assumed", "lacks node"],
    shim.AssumedWhileRunning: ["has assumed", "equals phase Running"],
    shim.NotCachedOnNode: [*_BOUND, "differ node assignedNode"],
}
_UNSERVED_ASK_FINDINGS = (
    daemon_sets.DaemonPodDoesNotPreempt,
    guarantee.GuaranteeNotMet,
    progress.SchedulablePodPending,
)
EVICTION_FINDINGS = (preemption.IllegalEviction, victims.NeedlessEviction, victims.WrongVictimOrder)


@dataclass(frozen=True)
class Check:
    """The bug is present if all shell `conditions` hold for one object of `kind` whose name matches `pattern`."""

    kind: str
    pattern: str
    conditions: list[str]
    # Shell commands. If one fails, the run did not reach the state in which the conditions decide.
    preconditions: list[str] = field(default_factory=list)
    # The top-level facts to print as the actual state. By default, all.
    shown_keys: list[str] = field(default_factory=list)


class CheckBuilder:
    """Builds the check for one finding of `state`."""

    def __init__(self, state: ClusterState, names: NameTranslator) -> None:
        self._state = state
        self._names = names

    def build_check(self, finding: Finding) -> Check | None:
        """Return the check of `finding`, or None if the script's facts cannot show it."""
        if isinstance(finding, alive.SchedulerFailed):
            return Check("scheduler", "yunikorn", ["has failure"])
        if isinstance(finding, nodes.NodeUsageMismatch):
            return self._build_field_check(finding, f"node/{finding.node}")
        if isinstance(finding, FieldMismatch):
            return self._build_field_check(finding, finding.ref)
        kind = finding.objects[0].partition("/")[0]
        pattern = self._names.build_pattern(finding.objects[0])
        if isinstance(finding, EVICTION_FINDINGS):
            if self._names.is_name_generated(finding.ref):
                return None  # The script could not distinguish the victim from the pods that may be evicted.
            required = format_command("has_fact", "pod", pattern, "wasBound")
            return Check("pod", pattern, ["{ has deleted || has terminating; }"], [required])
        conditions = self._build_conditions(finding)
        if not conditions:
            return None
        if kind == "queue":
            return Check(kind, pattern, conditions, shown_keys=["status", "maxResource", "allocatedResource"])
        if kind == "node":
            return Check(kind, pattern, conditions, shown_keys=["schedulable"])
        if kind == "app":
            return Check(kind, pattern, conditions, shown_keys=["state", "queue", "queueType", "asks", "allocations"])
        preconditions = [format_command("has_object", kind, pattern)] if kind == "pod" else []
        if isinstance(finding, _UNSERVED_ASK_FINDINGS):
            # The core has this fact for an ask and for an allocation.
            preconditions.append(format_command("has_fact", "pod", pattern, "resource.pods"))
        if isinstance(finding, guarantee.GuaranteeNotMet):
            for victim in finding.victims:
                victim_pattern = self._names.build_pattern(victim.pod.ref)
                preconditions.append(format_command("has_fact", "pod", victim_pattern, "wasBound"))
        return Check(kind, pattern, conditions, preconditions)

    def _build_conditions(self, finding: Finding) -> list[str]:
        match finding:
            case shim.AssignedOnlyInShim(is_foreign=False):
                return ["has assignedNode", "differ assignedNode allocation"]
            case allocations.RequestMismatch():
                name = _find_differing_resource(finding.expected, finding.actual)
                expected = _format_fact(finding.expected.get(name, 0))
                return ["has resource.pods", format_command("lacks_value", f"resource.{name}", expected)]
            case gangs.MemberBoundEarly():
                app_id = self._names.replace_trial_id(finding.app_id)
                required_count = str(sum(finding.required_counts.values()))
                return ["has wasBound", format_command("is_bound_before_placeholders", app_id, required_count)]
            case quota.MaximumNotEnforced():
                name = max(finding.excess, key=lambda name: finding.excess[name])
                return [format_command("exceeds", f"allocatedResource.{name}", f"maxResource.{name}")]
            case queues.ApplicationNotInLeaf():
                return ["has state", "lacks_value queueType leaf"]
            case cleanup.ApplicationWithoutPods():
                return [format_command("equals", "state", finding.app.state), "lacks asks", "lacks allocations"]
            case nodes.CordonMismatch():
                return ["has exists", "has schedulable" if finding.is_cordoned else "lacks schedulable"]
            case reload.QueueNotRemoved():
                return ["equals status Active"]
            case PodFinding():
                return _POD_CONDITIONS.get(type(finding), [])
        return []

    def _build_field_check(self, finding: FieldMismatch | nodes.NodeUsageMismatch, ref: str) -> Check | None:
        kind = ref.partition("/")[0]
        key: str = finding.field
        expected: object = finding.expected
        actual: object = finding.actual
        if isinstance(expected, dict) and isinstance(actual, dict):
            name = _find_differing_resource(expected, actual)
            key = f"{key}.{name}"
            expected = expected.get(name, 0)
            actual = actual.get(name, 0)
        elif key == "properties" and isinstance(expected, list) and isinstance(actual, list):
            name, _ = min(set(expected) ^ set(actual))
            key = f"{key}.{name}"
            expected = dict(expected).get(name, "")
            actual = dict(actual).get(name, "")
        if kind not in ("node", "queue") or not key.partition(".")[0].isalpha() or not isinstance(expected, int | str):
            return None
        pattern = self._names.build_pattern(ref)
        # The expected value follows from the recorded run's pods, so it applies only if the same ones are bound.
        preconditions = [format_command("has_fact", kind, pattern, "exists")]
        for pod in self._state.bound_pods.values():
            pod_pattern = self._names.build_pattern(pod.ref)
            if self._names.is_trial_pod(pod):
                preconditions.append(format_command("has_fact", "pod", pod_pattern, "bound"))
        values = [_format_fact(expected), _format_fact(actual)]
        preconditions.append(format_command("has_either_value", kind, pattern, key, *values))
        return Check(kind, pattern, [format_command("lacks_value", key, values[0])], preconditions, [finding.field])


def _find_differing_resource(expected: Resources, actual: Resources) -> str:
    difference = subtract_resources(actual, expected)
    return max(name for name, amount in difference.items() if amount)


def _format_fact(value: object) -> str:
    """Return `value` as files/facts.tmpl prints it. That omits false and zero."""
    if not value:
        return ""
    if isinstance(value, bool):
        return "true"
    return str(value)
