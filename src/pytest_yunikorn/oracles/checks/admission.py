"""ADMISSION: each application has its pod's user, and gets the queue or the rejection that the rules give it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason, Reason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.policy.identity import Identity, find_allowed_identities, get_requested_queue
from pytest_yunikorn.policy.placement_rules import REJECTED, FindQueue, PlacementRequest, find_allowed_placements
from pytest_yunikorn.record.core_events import CoreEvent
from pytest_yunikorn.record.events import CoreEventGap
from pytest_yunikorn.record.model import Reload
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.queue_history import QueueHistory, QueueVersion
from pytest_yunikorn.state.submissions import OriginatorIndex, Submission, list_submissions
from pytest_yunikorn.state.usage import get_queue_ancestry

ADMISSION = define_oracle("ADMISSION", "placement rules and ACLs are obeyed")
# Parts of the core's messages for a gang that does not suit its queue, and for an id that is still in use.
_OTHER_REJECTION_CAUSES = ("task group request", "application already existed")
_INVALID_QUEUE_NAME = "$"


class AdmissionReason(Reason):
    """Why a submission is not checked."""

    ORIGINATOR_UNKNOWN = ("no pod of the application was observed", "one is observed")
    REJECTED_AFTER_PLACEMENT = ("it was rejected for its task groups or for a duplicate id", "that submission")


class WrongPlacement(ObjectFinding, frozen=True):
    """The outcome of `submission` is not among those `allowed` for any of `requests` under any of `reloads`."""

    submission: Submission
    requests: list[PlacementRequest]
    reloads: list[Reload]
    allowed: list[str]

    @override
    def describe(self) -> Message:
        outcome = f"placed in {self.submission.queue}" if self.submission.queue else "rejected"
        summary = f"{self.ref} of {self.requests[0].identity} was {outcome}, against the placement rules and ACLs"
        actual = self.submission.queue or f"{REJECTED} ({self.submission.rejection_message})"
        return Message(summary, " or ".join(self.allowed), actual)


class WrongIdentity(ObjectFinding, frozen=True):
    """An application has a user or groups that none of its pods declares."""

    allowed: list[Identity]
    actual: Identity

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} has a user or groups that none of its pods declares"
        return Message(summary, " or ".join(map(str, self.allowed)), str(self.actual))


class _PlacementModel:
    """Applies the placement policy to the submissions of one record."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._queues = QueueHistory(state)
        self._originators = OriginatorIndex(state)
        self._requests: dict[tuple[str, int, bool], list[PlacementRequest]] = {}
        # The resolver is not recorded, and the core also reuses the groups that a user last provided.
        self._resolved_identities: defaultdict[str, set[Identity]] = defaultdict(set)
        for snapshot in (*state.history.before_restarts, state.final):
            for app in snapshot.dump.applications:
                self._resolved_identities[app.user].add(Identity(app.user, tuple(app.groups)))

    def check_submission(self, submission: Submission) -> Iterator[CheckResult]:
        """Yield a finding unless the policy allows the outcome of `submission`."""
        ref = f"app/{submission.app_id}"
        requests = self._get_requests(submission)
        if not requests:
            yield Exemption(ref, AdmissionReason.ORIGINATOR_UNKNOWN)
            return
        if any(cause in submission.rejection_message for cause in _OTHER_REJECTION_CAUSES):
            yield Exemption(ref, AdmissionReason.REJECTED_AFTER_PLACEMENT, submission.event.at)
            return
        indexes = self._queues.find_reload_indexes(
            submission.event, not_before=self._originators.get_first_seen_time(submission.app_id)
        )
        reloads = [self._state.history.reloads[index] for index in indexes]
        # If any value of an unrecorded tag explains the outcome, one of these does.
        tag_values = (*get_queue_ancestry(submission.queue), *submission.queue.split("."), _INVALID_QUEUE_NAME)
        allowed: set[str] = set()
        # A reload replaces the rules before the queues, so they may come from different configurations.
        for has_removals, request, reload, index in product((False, True), requests, reloads, indexes):
            allowed |= find_allowed_placements(
                reload.config.partition.placement_rules,
                replace(request, unrecorded_tag_values=tag_values),
                self._build_queue_lookup(submission.event, index, has_removals),
            )
            if (submission.queue or REJECTED) in allowed:
                return
        if reloads:
            yield WrongPlacement(ref, submission, requests, reloads, sorted(allowed))

    def _get_requests(self, submission: Submission) -> list[PlacementRequest]:
        key = (submission.app_id, submission.event.epoch, submission.is_initial)
        if key not in self._requests:
            declared_requests = {
                PlacementRequest(identity, get_requested_queue(pod), pod.metadata.namespace, is_forced=bool(pod.node))
                for pod in self._originators.find_candidates(submission)
                for identity in find_allowed_identities(pod)
            }
            requests = {
                replace(request, identity=identity)
                for request in declared_requests
                for identity in self._resolve_groups(request.identity)
            }
            self._requests[key] = sorted(requests, key=repr) if len(requests) > 1 else list(requests)
        return self._requests[key]

    def _resolve_groups(self, identity: Identity) -> set[Identity]:
        if identity.groups:
            return {identity}
        return {Identity(identity.user, (identity.user,))} | self._resolved_identities[identity.user]

    def _build_queue_lookup(self, event: CoreEvent, reload_index: int, has_removals: bool) -> FindQueue:
        """With `has_removals`, the queues that were removed at about the time of `event` are already absent."""

        def find_queue(path: str) -> QueueVersion | None:
            queue = self._queues.find_queue(path, reload_index, event)
            if queue is None or (has_removals and self._queues.is_being_removed(path, event)):
                return None
            if queue.is_draining and queue.is_leaf and self._state.is_older_than("1.7.0", event.epoch):
                return replace(queue, is_draining=False)  # Rules skip a draining queue from 1.7 on.
            return queue

        return find_queue


@ADMISSION.add_check("placements_follow_rules")
def check_placements(state: ClusterState) -> Iterator[CheckResult]:
    """Check the outcome of each submission against every configuration that may have been active at the time."""
    submissions = list_submissions(state)
    refs = {f"app/{submission.app_id}" for submission in submissions}
    yield Checked(refs, "submissions")
    if not submissions:
        return
    if state.history.find_events(CoreEventGap):
        yield from (Exemption(ref, ExemptionReason.CORE_EVENTS_LOST) for ref in sorted(refs))
        return
    model = _PlacementModel(state)
    for submission in submissions:
        yield from model.check_submission(submission)


@ADMISSION.add_check("users_follow_pods")
def check_identities(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each application that was submitted during the run has the user and groups of one of its pods."""
    last_submissions = {submission.app_id: submission for submission in list_submissions(state) if submission.queue}
    apps = [app for app in state.apps.values() if app.id in last_submissions]
    yield Checked([app.ref for app in apps], "submissions")
    if not apps or state.history.find_events(CoreEventGap):
        return
    originators = OriginatorIndex(state)
    for app in apps:
        pods = originators.find_candidates(last_submissions[app.id])
        allowed = {identity for pod in pods for identity in find_allowed_identities(pod)}
        actual = Identity(app.user, tuple(app.groups))
        if allowed and actual not in allowed and Identity(app.user) not in allowed:
            yield WrongIdentity(app.ref, sorted(allowed, key=str), actual)
