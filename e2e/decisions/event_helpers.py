"""Reads the core's events on one object, and Kubernetes' events."""

from pytest_yunikorn import CoreEventReader


class CoreEventLog:
    """The core's events since this object was created."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._reader = CoreEventReader(cluster.rest)
        self._reader.skip_existing_events()
        self._events = []

    def list_events(self, object_id, details=None):
        """Return the events on `object_id` so far. If `details` is given, return only those with such a code."""
        self._events += self._reader.read_new_events()
        own_events = [event for event in self._events if event.object_id == object_id]
        return [event for event in own_events if details is None or event.detail in details]

    def wait_for_changes(self, object_id, expected):
        """Wait until `expected` lists the events on `object_id` that have one of its detail codes.

        Each entry is a change type, a detail code, a reference id and an amount of vcore.
        """
        details = {detail for _, detail, _, _ in expected}

        def list_changes():
            return [
                (event.change_type, event.detail, event.reference_id, (event.resource or {}).get("vcore", 0))
                for event in self.list_events(object_id, details)
            ]

        self._cluster.wait_equal(f"the core's events on {object_id}", list_changes, expected)


def wait_for_kubernetes_event(cluster, name, action, namespace=None):
    """Return the Kubernetes event with `action` on the object `name`, by default in the test's namespace."""
    path = f"/apis/events.k8s.io/v1/namespaces/{namespace or cluster.namespace}/events"

    def get_events_by_action():
        events = cluster.api.get(path, params={"fieldSelector": f"regarding.name={name}"})["items"]
        return {event["action"]: event for event in events}

    return cluster.wait(
        f"the event {action} on {name}", lambda: get_events_by_action().get(action), lambda: [*get_events_by_action()]
    )
