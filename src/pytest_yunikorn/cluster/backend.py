"""The interface and the shared logic of the local, kind and existing backends."""

import ipaddress
import re
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_yunikorn.cluster.api import MANIFESTS, ApiError, KubeApi, load_manifest
from pytest_yunikorn.cluster.cleanup import RUN_LABEL, delete_labeled_objects
from pytest_yunikorn.cluster.config import QUEUES_KEY, SchedulerConfig
from pytest_yunikorn.cluster.policy_config import PolicyConfig
from pytest_yunikorn.cluster.polling import poll
from pytest_yunikorn.cluster.rest import RestError, SchedulerDown, SchedulerRest, SchedulerUnreachable
from pytest_yunikorn.cluster.scheduler_process import SchedulerProcess
from pytest_yunikorn.cluster.services import AdoptedProcess, Process, Service, format_log_tail
from pytest_yunikorn.errors import ClusterError, SetupError, Unsupported
from pytest_yunikorn.programs import images, tools
from pytest_yunikorn.programs.process_group import Command, ProcessGroup
from pytest_yunikorn.programs.yunikorn import Component, YuniKorn
from pytest_yunikorn.settings import Settings

SCHEDULER_USER = "system:serviceaccount:yunikorn:yunikorn-scheduler"
SIMULATED_LABEL = "pytest-yunikorn/simulated"
ENVIRONMENT = {
    "NAMESPACE": "yunikorn",
    "DEADLOCK_DETECTION_ENABLED": "true",
    "DEADLOCK_TIMEOUT_SECONDS": "30",
    # Preemption locks applications in either order on one goroutine, a false positive of this check (YUNIKORN-2646).
    "DEADLOCK_DISABLE_LOCK_ORDER": "true",
}
# A new application takes three of the shim's scheduling intervals to reach the core, and a gang takes five.
FAST_TIMERS = {"service.schedulingInterval": "20ms"}
# Without node leases, a node lifecycle controller would mark simulated nodes as not ready.
KWOK_LEASE_FLAG = "--node-lease-duration-seconds=40"
START_TIMEOUT = 60


@dataclass(frozen=True)
class WebhookEndpoint:
    """A webhook's `listener`, the `host` at which the API server reaches it, and the network of allowed `callers`."""

    listener: socket.socket
    host: str
    callers: ipaddress.IPv4Network


class Backend(ABC):
    """A cluster that runs YuniKorn. `start` sets `api`, `rest` and `kubeconfig`."""

    name: str
    api: KubeApi
    rest: SchedulerRest
    kubeconfig: Path
    # The nodes with a real kubelet, each of which one test at a time may lock.
    workers: tuple[str, ...] = ()
    # The InternalIP of simulated nodes.
    node_address = "127.0.0.1"
    scheduler_user = SCHEDULER_USER
    # Other users run pods here, and the oracles do not check their objects.
    has_external_workloads = False
    # Tests may reconfigure and restart the scheduler.
    disposable = True
    # Deleting a namespace takes about a hundred requests, so a short-lived cluster leaves them Terminating.
    runs_namespace_controller = True
    # Under --keep-cluster, a later run may use this cluster.
    is_reusable = True
    # Appended to the error for a fault webhook that the API server does not reach.
    webhook_advice = "A firewall may be blocking it."

    def __init__(self, settings: Settings, yunikorn: YuniKorn, runtime_directory: Path) -> None:
        self.settings = settings
        self.yunikorn = yunikorn
        self.runtime_directory = runtime_directory
        # Labels the objects that this process creates. Its own kwok manages the nodes among them.
        self.run_id = secrets.token_hex(4)
        # The child processes other than YuniKorn's.
        self.support_processes: list[Process | AdoptedProcess] = []
        # Their working directory, which has their logs.
        self.support_directory = runtime_directory
        # The admission controller that this process started last.
        self.admission_service: Service | None = None

    @abstractmethod
    def start(self, cleanup: ExitStack) -> None:
        """Start or connect to the cluster, and register its teardown on `cleanup`."""

    @abstractmethod
    def create_service(self, component: Component) -> Service:
        """Return the service that runs `component`, without starting it."""

    @abstractmethod
    def open_webhook_endpoint(self) -> WebhookEndpoint:
        """Bind a socket that the API server can reach."""

    @abstractmethod
    def start_kube_scheduler(self, cleanup: ExitStack) -> None:
        """Ensure that kube-scheduler runs until `cleanup` closes."""

    @cached_property
    def scheduler(self) -> SchedulerProcess:
        """The scheduler's life cycle."""
        return SchedulerProcess(self.create_service(self.yunikorn.scheduler), self.rest, self._wait_for_scheduler)

    @cached_property
    def config(self) -> SchedulerConfig:
        """The scheduler's config map."""
        lock_file = self.runtime_directory / "config.lock"
        if queues_yaml := self.settings.user_config.queues_yaml:
            return PolicyConfig(self.api, self.rest, lock_file, queues_yaml)
        return SchedulerConfig(self.api, self.rest, lock_file)

    @cached_property
    def kubernetes(self) -> str:
        """The API server's version as X.Y.Z, without a vendor's suffix."""
        git_version: str = self.api.get("/version")["gitVersion"]
        return re.split(r"[-+]", git_version.removeprefix("v"))[0]

    @cached_property
    def base_config(self) -> dict[str, str]:
        """The config map's data at the start of each test."""
        data = _load_default_config()
        if self.settings.yunikorn_timers == "fast":
            data |= FAST_TIMERS
        return data | self.settings.user_config.data | self.settings.config_overrides

    @property
    def sleep_image(self) -> str:
        """The image of sleep pods, on the mirror if one is set."""
        return images.get_sleep_image(self.settings)

    def load_image(self, name: str) -> str:
        """Load the image `name` onto the workers, and return the name that it has there."""
        raise Unsupported("it needs real containers: use --cluster kind")

    def prepare_component(self, component: Component) -> None:
        """Make `component` of another build available to `create_service`."""
        raise Unsupported("it replaces the scheduler's build, which needs --cluster local or kind")

    def require_disposable(self, purpose: str) -> None:
        """Raise Unsupported, naming `purpose`, unless tests may disrupt the scheduler."""
        if not self.disposable:
            raise Unsupported(f"{purpose} affects others on this cluster: allow it with --yunikorn-disposable yes")

    def restore_config(self, *, scheduler_is_consistent: bool) -> None:
        """Revert a test's configuration. For an inconsistent scheduler, `reset_scheduler` does it instead."""
        if scheduler_is_consistent:
            self.config.reset(self.base_config)

    def reset_scheduler(self) -> None:
        """Restart the scheduler, whose state is all in memory, on its original build and configuration.

        No test may be running.
        """

        def restore_cluster() -> None:
            self.delete_stale_objects()
            self.config.store(self.base_config)

        self.scheduler.restart(while_stopped=restore_cluster)

    def delete_stale_objects(self) -> None:
        """Delete the objects of other processes, which may have been killed during a test."""
        delete_labeled_objects(self.api, f"{RUN_LABEL},{RUN_LABEL}!={self.run_id}")

    def check_responsive(self) -> None:
        """Raise ClusterError if a support process has exited or is hung."""
        self.check_alive()

    def check_alive(self) -> None:
        """Raise ClusterError if a support process has exited."""
        for process in self.support_processes:
            if state := process.get_exit_state():
                raise ClusterError(format_log_tail(process, state))

    def install_yunikorn(self) -> None:
        """Apply YuniKorn's namespace, RBAC objects and base configuration."""
        for manifest in load_manifest("yunikorn.yaml"):
            self.api.apply(manifest)
        # The user's queues follow in `load_user_queues`, since only a running scheduler can validate them.
        self.config.store(self.base_config | {QUEUES_KEY: _load_default_config()[QUEUES_KEY]})

    def load_user_queues(self) -> None:
        """Restart the scheduler on the queues of --yunikorn-config, if any. Raises SetupError if it refuses them."""
        user_config = self.settings.user_config
        if not user_config.queues_yaml:
            return
        if reason := self.rest.find_validation_error(user_config.queues_yaml):
            raise SetupError(f"{user_config.queues_location}: YuniKorn refuses the queue configuration: {reason}")
        self.reset_scheduler()  # A reload would leave state of the default queues behind.

    def start_support_process(self, process: Process) -> None:
        """Start `process` and include it in `check_alive`."""
        self.support_processes.append(process)
        process.start()

    def start_kwok(
        self, process_group: ProcessGroup, kubeconfig: Path, *flags: str, env: Mapping[str, str] | None = None
    ) -> None:
        """Start a kwok that manages the simulated nodes of this process."""
        command: Command = [
            tools.get_kwok(),
            f"--kubeconfig={kubeconfig}",
            f"--config={MANIFESTS / 'kwok-stages.yaml'}",
            f"--manage-nodes-with-label-selector={SIMULATED_LABEL}={self.run_id}",
            *flags,
        ]
        # kwok loads kwok.yaml from its work directory, by default the user's ~/.kwok, in addition to --config.
        kwok_env = {**(env or {}), "KWOK_WORKDIR": str(self.support_directory / "kwok")}
        self.start_support_process(Process(process_group, self.support_directory, "kwok", command, kwok_env))

    def wait_until_started(
        self, description: str, probe: Callable[[], object], *services: Service, timeout: float = START_TIMEOUT
    ) -> None:
        """Wait until `probe` is truthy. Raises ClusterError at once if a support process or one of `services` exits."""
        last_error = ""

        def is_ready() -> bool:
            nonlocal last_error
            self.check_alive()
            try:
                if probe():
                    return True
            except SchedulerUnreachable as error:
                last_error = str(error)
            except (ApiError, SchedulerDown, RestError):
                last_error = ""
            for service in services:
                if state := service.get_exit_state():
                    raise ClusterError(format_log_tail(service, state))
            return False

        def build_timeout_error() -> Exception:
            lines = [f"{description} did not start in {timeout:g} s"]
            if last_error:
                lines.append(last_error)
            lines += [format_log_tail(service, "is running") for service in services]
            return ClusterError("\n".join(lines))

        poll(is_ready, timeout=timeout, expired=build_timeout_error)

    def _wait_for_scheduler(self) -> None:
        self.wait_until_started("the scheduler", self._has_scheduler_recovered, self.scheduler.service)

    def _has_scheduler_recovered(self) -> bool:
        # The port opens, and the partition appears, before the nodes are registered and schedulable.
        if not self.rest.get("partitions"):
            return False
        core_nodes = self.rest.get("partition", "default", "nodes") or []
        schedulable_names = {node["nodeID"] for node in core_nodes if node["schedulable"]}
        nodes, _ = self.api.list("/api/v1/nodes", dict)
        return all(node["metadata"]["name"] in schedulable_names or node["spec"].get("unschedulable") for node in nodes)


def _load_default_config() -> dict[str, str]:
    return dict(load_manifest("yunikorn.yaml")[-1]["data"])
