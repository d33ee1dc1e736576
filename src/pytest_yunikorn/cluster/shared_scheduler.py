"""Lets other processes use the scheduler of `yunikorn-e2e up` or of a paused test, given only a kubeconfig.

A local scheduler is no pod, so the API server cannot lead to it. An extension of the kubeconfig describes it instead.
"""

from contextlib import ExitStack
from pathlib import Path

import msgspec
import yaml

from pytest_yunikorn.cluster.api import KubeApi
from pytest_yunikorn.cluster.backend import SCHEDULER_USER, Backend
from pytest_yunikorn.cluster.installed import InstalledScheduler
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.cluster.services import FileLogService
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs.yunikorn import SCHEDULER

EXTENSION_NAME = "pytest-yunikorn/scheduler"
# A client creates this file in the runtime directory. `up` deletes it once the old scheduler has exited.
RESTART_REQUEST_FILE = "restart-requested"


class _Extension(msgspec.Struct, rename="camel"):
    restart_request_path: str
    rest_url: str
    # Empty if the scheduler is a pod.
    log_path: str


class SharedProcess(FileLogService):
    """A `Service` for a scheduler that is a child process of another command."""

    name = SCHEDULER
    namespace = "yunikorn"
    user = SCHEDULER_USER

    def __init__(self, extension: _Extension) -> None:
        self.log_path = Path(extension.log_path)
        self._extension = extension

    def create_rest_client(self, cleanup: ExitStack, url: str = "") -> SchedulerRest:
        """Return a client for `url`, or else for the published REST port."""
        return SchedulerRest.at(url or self._extension.rest_url, self.get_exit_state, compress=False)

    def start(self) -> None:
        """Do nothing, since `up` starts the new process."""

    def stop(self) -> None:
        """Have `up` replace the process, and wait until the old one has exited."""
        _request_restart(self._extension)

    def get_exit_state(self) -> str:
        """Return "": if the scheduler exits, `up` reports that and stops the whole cluster."""
        return ""


class SharedPod(InstalledScheduler):
    """The scheduler's pod on kind, which no controller replaces."""

    def __init__(self, api: KubeApi, extension: _Extension) -> None:
        super().__init__(api)
        self._extension = extension

    def stop(self) -> None:
        """Have `up` replace the pod, and wait until the old one is gone."""
        _request_restart(self._extension)


def find_scheduler(api: KubeApi) -> InstalledScheduler | SharedProcess:
    """Return the scheduler that the kubeconfig of `api` describes, or else the pod that the Helm chart installed."""
    if EXTENSION_NAME not in api.connection.cluster_extensions:
        return InstalledScheduler(api)
    try:
        extension = msgspec.convert(api.connection.cluster_extensions[EXTENSION_NAME], _Extension)
    except msgspec.ValidationError as error:
        raise SetupError(f"The kubeconfig's extension {EXTENSION_NAME} is invalid: {error}") from None
    if extension.log_path:
        return SharedProcess(extension)
    return SharedPod(api, extension)


def write_shared_kubeconfig(backend: Backend, log_path: str) -> Path:
    """Write a copy of the backend's kubeconfig for `find_scheduler`. `log_path` is empty if the scheduler is a pod."""
    extension = _Extension(str(backend.runtime_directory / RESTART_REQUEST_FILE), backend.rest.address, log_path)
    document = yaml.safe_load(backend.kubeconfig.read_text())
    entry = {"name": EXTENSION_NAME, "extension": msgspec.to_builtins(extension)}
    document["clusters"][0]["cluster"]["extensions"] = [entry]
    path = backend.runtime_directory / "kubeconfig"
    path.write_text(yaml.safe_dump(document))
    return path


def serve_restart_request(backend: Backend) -> None:
    """Restart the scheduler of `backend` if another process has requested that."""
    request_path = backend.runtime_directory / RESTART_REQUEST_FILE
    if request_path.exists():
        backend.scheduler.restart(while_stopped=request_path.unlink)


def _request_restart(extension: _Extension) -> None:
    request_path = Path(extension.restart_request_path)
    request_path.touch()
    wait_until("`yunikorn-e2e up` to restart its scheduler", lambda: not request_path.exists())
