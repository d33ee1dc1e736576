"""Each submission of an application to the core, with its outcome and the pods that may have caused it."""

from dataclasses import dataclass

from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
from pytest_yunikorn.record.events import PodBoundByTest
from pytest_yunikorn.record.model import PodChange
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.state.cluster_state import ClusterState, group_by


@dataclass(frozen=True)
class Submission:
    """The core's decision on the application that `event` announced."""

    event: CoreEvent
    # False if the same scheduler process had an earlier submission with this id.
    is_initial: bool
    # Empty if the application was rejected.
    queue: str
    rejection_message: str

    @property
    def app_id(self) -> str:
        """The application's id."""
        return self.event.object_id


def list_submissions(state: ClusterState) -> list[Submission]:
    """Return the submissions whose outcome the core's events show, oldest first."""
    submissions = []
    undecided: dict[tuple[int, str], CoreEvent] = {}
    decided_keys = set()
    for event in state.history.core_events:
        if event.detail == ChangeDetail.APPLICATION_NEW:
            undecided[event.epoch, event.object_id] = event
            continue
        if event.detail == ChangeDetail.APPLICATION_REJECTED and event.object_type == ObjectType.APPLICATION:
            app_id = event.object_id
            queue = ""
        elif event.detail == ChangeDetail.QUEUE_APPLICATION and event.change_type == ChangeType.ADD:
            app_id = event.reference_id
            queue = event.object_id
        else:
            continue
        if announcement := undecided.pop((event.epoch, app_id), None):
            is_initial = (event.epoch, app_id) not in decided_keys
            submissions.append(Submission(announcement, is_initial, queue, event.message))
            decided_keys.add((event.epoch, app_id))
    return submissions


def find_externally_bound_uids(state: ClusterState) -> set[str]:
    """Return the pods whose node the scheduler did not select during the run."""
    refs = {event.pod for event in state.history.find_events(PodBoundByTest)}
    return {uid for uid, change in state.replay.first_changes.items() if change.pod.node or change.pod.ref in refs}


class OriginatorIndex:
    """Finds the pods from which the shim may have built a submission."""

    def __init__(self, state: ClusterState) -> None:
        changes = (change for change in state.pod_changes if not change.pod.foreign)
        self._changes_by_app = group_by(changes, lambda change: state.get_app_id(change.pod))
        self._restart_times = state.replay.restart_times
        self._externally_bound_uids = find_externally_bound_uids(state)

    def get_first_seen_time(self, app_id: str) -> float:
        """Return when the application's first pod was observed, or 0."""
        changes = self._changes_by_app[app_id]
        return changes[0].at if changes else 0

    def find_candidates(self, submission: Submission) -> list[Pod]:
        """Return every version of every pod that may be the originator of `submission`."""
        changes = self._changes_by_app[submission.app_id]
        start_time = max(self._restart_times[: submission.event.epoch], default=0)
        at_start: dict[str, PodChange] = {change.pod.uid: change for change in changes if change.at < start_time}
        pods = [change.pod for change in at_start.values() if not change.deleted]
        for change in changes:
            pod = change.pod
            # A process binds an application's pods only after it has submitted that application.
            is_own_bind = pod.node and pod.uid not in self._externally_bound_uids and pod.uid not in at_start
            if submission.is_initial and is_own_bind:
                continue
            if change.at >= start_time:
                pods.append(pod)
        if submission.is_initial and submission.event.epoch == 0:
            return [pod for pod in pods if not pod.placeholder] or pods
        return pods
