"""WEBHOOK: in a namespace that the admission controller handles, it routes every pod to YuniKorn."""

from collections.abc import Iterator

from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, Reason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.record.events import AdmissionProbed, ConfigMapChanged
from pytest_yunikorn.record.objects import ALLOW_PREEMPTION, APP_ID, Pod
from pytest_yunikorn.state.cluster_state import ClusterState, group_by

WEBHOOK = define_oracle("WEBHOOK", "the admission controller routes pods to YuniKorn")

FILTER_KEY_PREFIX = "admissionController.filtering."


class WebhookReason(Reason):
    """Why a pod's mutation is not checked."""

    WEBHOOK_NOT_PROVEN = ("the admission controller may not have handled the namespace at that time", "that creation")


class PodNotMutated(ObjectFinding, frozen=True):
    """`pod` kept its scheduler, although the controller mutated pods or probes in its namespace before and after it."""

    pod: Pod

    @override
    def describe(self) -> Message:
        summary = f"{self.ref} was not routed to YuniKorn, unlike earlier and later pods of its namespace"
        return Message(summary, "schedulerName yunikorn", f"schedulerName {self.pod.spec.scheduler_name}")


def _is_mutated(pod: Pod) -> bool:
    """Return whether `pod` has a generated application id in both labels, which only the controller writes."""
    labels = pod.metadata.labels
    generated_id = f"yunikorn-{pod.metadata.namespace}-autogen"[:63]
    if labels.get(APP_ID) != generated_id or labels.get("applicationId") != generated_id:
        return False
    return ALLOW_PREEMPTION in pod.metadata.annotations


@WEBHOOK.add_check("pods_are_routed")
def check_pods_are_routed(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each pod created between two mutated pods or probes in its namespace is routed to YuniKorn."""
    history = state.history
    config_keys = (key for event in history.find_events(ConfigMapChanged) for key in event.data)
    has_filters = any(key.startswith(FILTER_KEY_PREFIX) for key in config_keys)
    # The first change of a pod that is older than the run does not show when it was created.
    creations = [each for each in state.replay.first_changes.values() if each.at > history.start_time]
    checked_uids = []
    probes = group_by(history.find_events(AdmissionProbed), lambda event: event.namespace)
    for namespace, changes in group_by(creations, lambda change: change.pod.metadata.namespace).items():
        mutation_times = [change.at for change in changes if _is_mutated(change.pod)]
        mutation_times += [probe.at for probe in probes.get(namespace, [])]
        if not mutation_times:
            continue
        start_time = min(mutation_times)
        end_time = max(mutation_times)
        for change in changes:
            pod = change.pod
            if pod.spec.scheduler_name == "yunikorn":
                checked_uids.append(pod.uid)
            elif start_time < change.at < end_time and not has_filters:
                yield PodNotMutated(pod.ref, pod, grace_period=0)
            else:
                yield Exemption(pod.ref, WebhookReason.WEBHOOK_NOT_PROVEN, change.at)
    yield Checked(checked_uids, "pods that the admission controller mutated")
