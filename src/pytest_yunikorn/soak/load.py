"""One round of load. Every object of a round has a new name, so that nothing keyed by name is reused."""

import http.client
import time
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

from pytest_yunikorn.cluster.rest import RestError, SchedulerDown, SchedulerRest
from pytest_yunikorn.trial import Trial
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.pods import Pod, Pods
from pytest_yunikorn.workloads.queues import Queue
from pytest_yunikorn.workloads.specs import PodOptions

# The counts differ, so that a leak's growth per round identifies its unit.
APPLICATION_COUNT = 17
USER_COUNT = 11
GROUP_COUNT = 7
QUEUE_COUNT = 3
NODE_COUNT = 2
STREAM_CONNECTION_COUNT = 13
WAVE_POD_COUNT = 6
GANG_MEMBER_COUNT = 2
REST_PATHS = (
    "clusters",
    "config",
    "history/apps",
    "history/containers",
    "metrics",
    "partitions",
    "partition/default/applications/active",
    "partition/default/nodes",
    "partition/default/placementrules",
    "partition/default/queues",
    "partition/default/usage/groups",
    "partition/default/usage/users",
    "scheduler/healthcheck",
    "scheduler/node-utilizations",
    "events/batch?count=10",
)
FAULT_NAMES = ("delay-bind", "deny-bind", "node-flap")
BIND_DELAY = 0.3


class Round:
    """The body of one trial. It adds what it creates to `load`."""

    def __init__(self, trial: Trial, load: Counter[str], fault_names: Collection[str]) -> None:
        self._trial = trial
        self._cluster = trial.cluster
        self._load = load
        self._fault_names = fault_names

    def run(self, end_time: float, max_pod_count: float) -> None:
        """Create nodes, queues and applications, then add waves of pods until `end_time` or `max_pod_count`."""
        initial_pod_count = self._load["pod"]
        nodes = self._cluster.nodes(NODE_COUNT, {"cpu": "64", "memory": "64Gi"}, simulated=True)
        queues = self._create_queues()
        pods = Pods(self._submit_pod(queues, index) for index in range(APPLICATION_COUNT - 1))
        queues[0].submit_gang(members=GANG_MEMBER_COUNT, **self._build_user_options(0)).wait_running()
        pods.wait_running()
        queues[0].update(max_applications=APPLICATION_COUNT)
        self._load.update(application=APPLICATION_COUNT, user=USER_COUNT, group=GROUP_COUNT, node=NODE_COUNT)
        self._load.update(queue=QUEUE_COUNT + 2, pod=APPLICATION_COUNT + 2 * GANG_MEMBER_COUNT, round=1)
        self._run_wave(queues, nodes)
        while time.monotonic() < end_time and self._load["pod"] - initial_pod_count < max_pod_count:
            self._run_wave(queues, nodes)

    def _create_queues(self) -> list[Queue]:
        """Return the configured leaf queues and a dynamic queue. The core tracks only groups that have a limit."""
        groups = [self._get_group_name(index) for index in range(GROUP_COUNT)]
        names = [f"queue{index}" for index in range(QUEUE_COUNT)]
        self._cluster.queue("", limits=[{"groups": groups, "maxapplications": APPLICATION_COUNT}])
        queues = self._cluster.queues({name: {} for name in names})
        return [*queues, self._cluster.get_queue(f"root.{self._cluster.namespace}")]

    def _get_group_name(self, index: int) -> str:
        return f"group{index % GROUP_COUNT}-{self._cluster.id}"

    def _submit_pod(self, queues: list[Queue], application_index: int) -> Pod:
        user_index = application_index % USER_COUNT
        # The last queue is outside the group limits, so only a user's second application goes there.
        queue = queues[user_index % QUEUE_COUNT] if application_index < USER_COUNT else queues[-1]
        options = self._build_user_options(user_index)
        options["app"] = f"app{application_index}"
        return queue.submit(**options)

    def _build_user_options(self, user_index: int) -> PodOptions:
        return {"user": f"user{user_index}-{self._cluster.id}", "groups": [self._get_group_name(user_index)]}

    def _run_wave(self, queues: list[Queue], nodes: list[Node]) -> None:
        """Add pods to running applications and delete them, with REST and event stream clients connected."""
        rest = self._cluster.rest
        with ExitStack() as connections:
            for _ in range(STREAM_CONNECTION_COUNT):
                _request_path(rest, "events/stream?count=1", connections)
            with ExitStack() as faults:
                self._arm_faults(faults, nodes[0])
                pods = Pods(self._submit_pod(queues, index) for index in range(WAVE_POD_COUNT))
            pods.wait_running()
            for path in REST_PATHS:
                _request_path(rest, path, connections).read()
            for pod in pods:
                pod.delete()
        self._load.update({"pod": WAVE_POD_COUNT, "event stream": STREAM_CONNECTION_COUNT})
        self._load.update(connection=STREAM_CONNECTION_COUNT + len(REST_PATHS))

    def _arm_faults(self, faults: ExitStack, node: Node) -> None:
        if "node-flap" in self._fault_names:
            faults.enter_context(self._trial.faults.node_flap(node, "cordon"))
        if "delay-bind" in self._fault_names:
            faults.enter_context(self._trial.faults.delay_bind(BIND_DELAY))
        if "deny-bind" in self._fault_names:
            faults.enter_context(self._trial.faults.deny_bind())


def _request_path(rest: SchedulerRest, path: str, connections: ExitStack) -> http.client.HTTPResponse:
    """Send a GET on a new connection, which stays open until `connections` closes."""
    connection = http.client.HTTPConnection(urlsplit(rest.address).netloc, timeout=rest.timeout)
    connections.enter_context(closing(connection))
    try:
        connection.request("GET", f"/ws/v1/{path}")
        response = connections.enter_context(connection.getresponse())
    except (OSError, http.client.HTTPException) as error:
        raise SchedulerDown(f"no response to /ws/v1/{path}: {error}") from None
    if response.status != 200:
        raise RestError(path, response.status, response.read().decode(errors="replace"))
    return response
