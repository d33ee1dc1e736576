"""A `kubectl port-forward` to the scheduler's REST port, for clusters whose control plane cannot reach that port."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import urllib3

from pytest_yunikorn.cluster.api import KubeApi
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.process_group import Command, ProcessGroup

_LISTENING_LINE = re.compile(r"Forwarding from (127\.0\.0\.1:\d+) ")


class PortForward:
    """Forwards a free loopback port to the pod whose name `get_pod_name` returns, until `cleanup` closes."""

    def __init__(self, api: KubeApi, namespace: str, get_pod_name: Callable[[], str], cleanup: ExitStack) -> None:
        self._flags = [*api.connection.kubectl_flags, f"--namespace={namespace}", "--address=127.0.0.1"]
        self._get_pod_name = get_pod_name
        self._log_path = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "kubectl.log"
        self._process_group = cleanup.enter_context(ProcessGroup())
        self._process: subprocess.Popen[bytes] | None = None
        self._pod_name = ""
        self._url = ""

    def get_url(self) -> str:
        """Return the URL of the REST API. kubectl exits with its connection to the pod, and is then started again."""
        pod_name = self._get_pod_name()
        if self._process is None or self._process.poll() is not None or pod_name != self._pod_name:
            self._start_kubectl(pod_name)
        return self._url

    def _start_kubectl(self, pod_name: str) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._pod_name = ""
        command: Command = [tools.get_kubectl(), "port-forward", *self._flags, f"pod/{pod_name}", ":9080"]
        with self._log_path.open("wb") as log:
            process = self._process = self._process_group.start(command, stdout=log, stderr=log)

        def find_address() -> str:
            has_exited = process.poll() is not None
            output = self._log_path.read_text(errors="replace")
            if has_exited:
                # `SchedulerRest` treats this type as a failure of the route.
                raise urllib3.exceptions.HTTPError(f"kubectl port-forward failed: {output.strip()}")
            match = _LISTENING_LINE.search(output)
            return match[1] if match else ""

        self._url = "http://" + wait_until("kubectl port-forward to listen", find_address)
        self._pod_name = pod_name
