"""The scheduler of an existing cluster: a pod that a controller manages."""

from contextlib import ExitStack

from pytest_yunikorn.cluster.api import Json, KubeApi
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.port_forward import PortForward
from pytest_yunikorn.cluster.rest import SchedulerRest, build_http_sender
from pytest_yunikorn.cluster.services import PodService
from pytest_yunikorn.errors import SetupError

# The label that YuniKorn's Helm chart gives the scheduler's pod.
SCHEDULER_SELECTOR = "component=yunikorn-scheduler"


class InstalledScheduler(PodService):
    """The one running pod that matches SCHEDULER_SELECTOR, with its `namespace` and its service account, `user`."""

    def __init__(self, api: KubeApi) -> None:
        pods = _list_running_schedulers(api)
        if len(pods) != 1:
            raise SetupError(f"Expected one running pod with the label {SCHEDULER_SELECTOR}, but found {len(pods)}.")
        self._api = api
        self._track_pod(pods[0])

    def get_proxy_path(self) -> str:
        """Return the API server's proxy path to the current pod's REST port."""
        return f"{self._path}:9080/proxy"

    def create_rest_client(self, cleanup: ExitStack, url: str = "") -> SchedulerRest:
        """Return a client that attributes failures by this pod's status, and works until `cleanup` closes.

        It uses `url`, or else the pod proxy, or else a port forward.
        """
        if url:
            return SchedulerRest.at(url, self.get_exit_state)
        proxy_client = SchedulerRest.through(self._api, self.get_proxy_path, self.get_exit_state)
        if proxy_client.probe_route():
            return proxy_client
        # The firewall of a managed cluster often admits the control plane only to the kubelet's port.
        port_forward = PortForward(self._api, self.namespace, lambda: self.name, cleanup)
        address = f"pod/{self.name}:9080 (a port forward, because the pod proxy failed)"
        return SchedulerRest(
            address, build_http_sender(port_forward.get_url), self.get_exit_state, uses_api_server=True
        )

    def start(self) -> None:
        """Wait for the controller to create a replacement pod."""
        pods = wait_until("a new scheduler pod", lambda: _list_running_schedulers(self._api), timeout=180)
        self._track_pod(pods[0])

    def get_exit_state(self) -> str:
        """Return how the container terminated, even if the kubelet has restarted it since, or ""."""
        pod = self._api.get(self._path, ignore=[404])
        if pod:
            status = self._get_container_status(pod)
            if status["restartCount"] > self._initial_restart_count:
                exit_code = status["lastState"].get("terminated", {}).get("exitCode")
                return f"exited with status {exit_code} and was restarted"
        return self._describe_termination(pod)

    def _track_pod(self, pod: Json) -> None:
        super().__init__(self._api, pod | {"apiVersion": "v1", "kind": "Pod"})
        self.namespace: str = pod["metadata"]["namespace"]
        self.user = f"system:serviceaccount:{self.namespace}:{pod['spec'].get('serviceAccountName', 'default')}"
        self._initial_restart_count = self._get_container_status(pod)["restartCount"]

    def _get_container_status(self, pod: Json) -> Json:
        statuses: list[Json] = pod["status"]["containerStatuses"]
        return next(status for status in statuses if status["name"] == self._container_name)


def _list_running_schedulers(api: KubeApi) -> list[Json]:
    params = {"labelSelector": SCHEDULER_SELECTOR, "fieldSelector": "status.phase=Running"}
    pods = api.get("/api/v1/pods", params=params)["items"]
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
