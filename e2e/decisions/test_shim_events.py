"""The Kubernetes events and conditions by which the shim explains a pod, and the pods that it fails."""

from e2e.known_bug_marks import APPLICATION_STARTS_WITHOUT_POD
from e2e.well_known_keys import APP_ID, QUEUE


def list_notes(cluster, pod, event_type):
    path = f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events"
    events = cluster.api.get(path, params={"fieldSelector": f"regarding.uid={pod.uid},type={event_type}"})["items"]
    return [event["note"] for event in events]


def wait_for_note(cluster, pod, event_type, text):
    """Return the note of an event of `event_type` on `pod` that contains `text`."""
    return cluster.wait(
        f"an event with {text!r}",
        lambda: next((note for note in list_notes(cluster, pod, event_type) if text in note), None),
        lambda: list_notes(cluster, pod, event_type),
    )


def test_conflicting_label_or_annotation_is_named_in_a_warning(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # Earlier releases have no such warning.
    cluster.nodes(1, simulated=True)
    app_id = f"consistent-{cluster.id}"
    consistent = queue.submit(app="", labels={APP_ID: app_id, QUEUE: queue.path}, annotations={APP_ID: app_id})
    consistent.wait_bound()
    pods_by_ignored_value = {
        "(Label) applicationId: other": queue.submit(labels={"applicationId": "other"}),
        f"(Annotation) {APP_ID}: other": queue.submit(annotations={APP_ID: "other"}),
        "(Label) queue: root.other": queue.submit(labels={"queue": "root.other"}),
        f"(Annotation) {QUEUE}: root.other": cluster.get_queue("root.other").submit(labels={QUEUE: queue.path}),
    }
    for ignored_value, pod in pods_by_ignored_value.items():
        wait_for_note(cluster, pod, "Warning", f"ignored: [{ignored_value}]")
    assert list_notes(cluster, consistent, "Warning") == []


def test_gated_pod_has_an_event_that_lists_its_gates(cluster, queue):
    cluster.require(yunikorn="1.7.0")  # Earlier releases ignore scheduling gates: YUNIKORN-3031.
    pod = queue.submit(spec={"schedulingGates": [{"name": "example.com/a"}, {"name": "example.com/b"}]})
    wait_for_note(cluster, pod, "Normal", "scheduling gates: example.com/a,example.com/b")


def test_pod_that_is_created_bound_is_not_reported_as_scheduled(cluster, queue):
    (node,) = cluster.nodes(1, simulated=True)
    pod = queue.submit(spec={"nodeName": node.name}).wait_running()
    pod.wait("to be allocated", pod.allocation)
    pod.patch({"status": {"phase": "Succeeded"}}, "status")
    wait_for_note(cluster, pod, "Normal", "is completed")
    assert [note for note in list_notes(cluster, pod, "Normal") if "queued" in note or node.name in note] == []
    assert list_notes(cluster, pod, "Warning") == []


@APPLICATION_STARTS_WITHOUT_POD
def test_rejected_pod_has_the_reason_of_the_core(cluster):
    cluster.nodes(1, simulated=True)
    pod = cluster.queue(max=1).submit_gang(with_members=False).originator.wait_phase("Failed")
    message = cluster.api.get(pod.path)["status"]["message"].strip()
    assert message
    assert pod.application().rejected_message.startswith(message)
    wait_for_note(cluster, pod, "Warning", pod.application().rejected_message)
