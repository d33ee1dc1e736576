"""Reduces one run of a scenario to its meaning: values that contain no generated id and no time."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from pytest_yunikorn.known_bugs import attribute_findings, select_notable_findings
from pytest_yunikorn.oracles.verdict import Verdict
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType
from pytest_yunikorn.record.events import PodDeleted
from pytest_yunikorn.record.model import History, Record, SystemUnderTest
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.scenario.steps import Node, Step

# The order of two pods is recorded if they are at most this far apart, which keeps an outcome's size linear.
ORDER_WINDOW = 20


class AspectKind(StrEnum):
    """What an aspect describes. Earlier kinds are shown first, because they tend to cause the later ones."""

    ORACLE = "oracle"
    COMPLETION = "completion"
    STEP = "acceptance"
    QUEUE = "queue"
    ALLOCATION_ORDER = "allocation order"
    STATE = "state"
    NODE = "node"
    EVICTION_ORDER = "eviction order"


@dataclass(frozen=True)
class Aspect:
    """One observable property of a run. `subjects` are the scenario's pods, a step, or an oracle's check."""

    kind: AspectKind
    subjects: tuple[str, ...]

    def __str__(self) -> str:
        if self.kind is AspectKind.ORACLE:
            return self.subjects[0]
        return f"{self.kind} of {' and '.join(self.subjects)}"


@dataclass(frozen=True)
class FailedCheck:
    """The findings of one check in one run: the first one's summary, and the known bugs that explain any of them."""

    summary: str
    bug_ids: tuple[str, ...] = ()


@dataclass
class Outcome:
    """The meaning of one run."""

    values: dict[Aspect, str] = field(default_factory=dict)
    # By oracle and check.
    failed_checks: dict[str, FailedCheck] = field(default_factory=dict)
    # A violation ends a run, so `values` is then incomplete.
    is_violated: bool = False
    # How many steps started. The drain counts as a step.
    started_step_count: int = 0
    has_scheduler_failure: bool = False
    inconclusive_reason: str = ""
    # The build or the cluster lacks a feature that the scenario needs.
    is_unsupported: bool = False
    subject: SystemUnderTest = field(default_factory=SystemUnderTest)


def find_failed_checks(verdict: Verdict, record: Record) -> dict[str, FailedCheck]:
    """Return the checks with a violation, or with an advisory finding that shows a known bug.

    The build's release is ignored, so that a bug has the same name whether it is expected or a regression.
    """
    bugs_by_finding = attribute_findings(verdict.findings, record).bugs_by_finding
    failed_checks: dict[str, FailedCheck] = {}
    for finding in select_notable_findings(verdict.findings, record):
        bug_ids = {bug.id for bug in bugs_by_finding[finding.key]}
        if finding.advisory and not bug_ids:
            continue
        name = f"{finding.oracle} {finding.check}"
        previous = failed_checks.get(name, FailedCheck(finding.summary))
        failed_checks[name] = FailedCheck(previous.summary, tuple(sorted(bug_ids.union(previous.bug_ids))))
    return failed_checks


def extract_values(record: Record, steps: list[Step], test_id: str) -> dict[Aspect, str]:
    """Return the state, node, queue and order of the pods in `record`, which is a run of `steps` as trial `test_id`."""
    history = record.history
    if history is None:
        return {}
    pods = {change.pod.uid: change.pod for change in history.pods}
    node_steps = [step for step in steps if isinstance(step, Node)]
    node_names = {f"{test_id}-n{number}": step.name for number, step in enumerate(node_steps, start=1)}
    applications = record.final.dump.applications if record.final else []
    queue_paths = {application.id: application.queue_name for application in applications}
    states = _get_pod_states(history, pods)
    # Interchangeable pods have one name, so each aspect has a multiset of values.
    multisets: dict[Aspect, list[str]] = defaultdict(list)
    for uid, pod in pods.items():
        subjects = (_get_stable_name(pod, test_id),)
        multisets[Aspect(AspectKind.STATE, subjects)].append(states[uid])
        if pod.node:
            multisets[Aspect(AspectKind.NODE, subjects)].append(node_names.get(pod.node, pod.node))
        if not _is_interchangeable(pod) and (queue_path := queue_paths.get(pod.app_id)):
            multisets[Aspect(AspectKind.QUEUE, subjects)].append(queue_path.replace(test_id, "*"))
    values = {aspect: ", ".join(sorted(multiset)) for aspect, multiset in multisets.items()}
    allocated_uids = [
        event.reference_id
        for event in history.core_events
        if event.detail == ChangeDetail.APPLICATION_ALLOCATION and event.change_type == ChangeType.ADD
    ]
    values |= _extract_order(AspectKind.ALLOCATION_ORDER, allocated_uids, pods)
    values |= _extract_order(AspectKind.EVICTION_ORDER, list(history.find_preemption_times()), pods)
    return values


def _is_interchangeable(pod: Pod) -> bool:
    """Placeholders and the pods of these controllers have random names."""
    return pod.placeholder or any(owner.kind in ("Job", "ReplicaSet") for owner in pod.metadata.owner_references)


def _get_stable_name(pod: Pod, test_id: str) -> str:
    if not _is_interchangeable(pod):
        return pod.name
    role = "placeholders" if pod.placeholder else "replicas"
    return f"the {role} of {pod.app_id.removesuffix(f'-{test_id}')}"


def _get_pod_states(history: History, pods: dict[str, Pod]) -> dict[str, str]:
    """Return what the scheduler did with each pod, by UID. How far the kubelet has got is a matter of time."""
    evicted_uids = history.find_preemption_times()
    deleted_uids = {change.pod.uid for change in history.pods if change.deleted or change.pod.terminating}
    refs_deleted_by_test = {event.pod for event in history.find_events(PodDeleted)}
    states = {}
    for uid, pod in pods.items():
        state = "bound" if pod.node else "not bound"
        if uid in evicted_uids:
            state += " and evicted"
        elif uid in deleted_uids and pod.ref not in refs_deleted_by_test:
            state += " and deleted"
        elif pod.status.phase == "Failed":
            state += " and failed"
        states[uid] = state
    return states


def _extract_order(kind: AspectKind, uids: list[str], pods: dict[str, Pod]) -> dict[Aspect, str]:
    """Each pair is an aspect of its own, so that a random tie between two pods does not hide the order of others."""
    # After a restart the core reports each allocation again. Only the first is a decision.
    names = list(dict.fromkeys(pods[uid].name for uid in uids if uid in pods and not _is_interchangeable(pods[uid])))
    values = {}
    for index, earlier_name in enumerate(names):
        for later_name in names[index + 1 : index + 1 + ORDER_WINDOW]:
            values[Aspect(kind, tuple(sorted([earlier_name, later_name])))] = f"{earlier_name} first"
    return values
