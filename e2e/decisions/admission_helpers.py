"""Probes that the tests of placement, ACLs, templates and limits share."""

from pytest_yunikorn import Queue

REJECTED = "rejected"


def submit_with_queue_name(cluster, queue_name, name="", **options):
    """Submit a pod that provides `queue_name` as it is, which may be unqualified or empty."""
    return Queue(cluster.context, queue_name, cluster.namespace).submit(name, **options)


def wait_for_placement(pod):
    """Return the queue that `pod` is bound in, or REJECTED once it has failed for its application's rejection."""
    pod.wait("to be bound or to fail", lambda: pod.node or pod.phase == "Failed")
    application = pod.application()
    if pod.node:
        return application.queue_name
    assert (pod.state.status.reason, application.state) == ("ApplicationRejected", "Rejected")
    return REJECTED


def assert_placements(*pods_and_queues):
    """Assert the placement of each pod, given pairs of a pod and its expected queue path or REJECTED."""
    __tracebackhide__ = True
    actual = {pod.name: wait_for_placement(pod) for pod, _ in pods_and_queues}
    assert actual == {pod.name: expected for pod, expected in pods_and_queues}


def assert_application_is_held(cluster, pod):
    """Assert that the core has an ask for `pod` and does not allocate it. It logs no reason for `maxapplications`."""
    pod.wait_asking()
    # An idle core starts a scheduling cycle every 0.1 s.
    cluster.hold(f"{pod.name} to stay pending", lambda: not pod.node, 0.25)
    return pod
