"""The backend that runs etcd, the control plane, kwok and YuniKorn as child processes in a network namespace."""

import ipaddress
import ssl
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from pytest_yunikorn.cluster.api import KubeApi
from pytest_yunikorn.cluster.backend import ENVIRONMENT, Backend, WebhookEndpoint
from pytest_yunikorn.cluster.etcd_seed import EtcdSeed
from pytest_yunikorn.cluster.go_coverage import CoveredProcess
from pytest_yunikorn.cluster.local_credentials import API_PORT, INTERNAL_API_URL, Credentials, create_credentials
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.cluster.services import Process, Service
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.periodic import run_periodically
from pytest_yunikorn.programs.process_group import Command, PrivateNetwork
from pytest_yunikorn.programs.yunikorn import SCHEDULER, Component
from pytest_yunikorn.settings import parse_version

# The port inside the namespace at which each support process serves /healthz.
PORTS = {"etcd": 2379, "kube-apiserver": API_PORT, "kwok": 10247, "kube-controller-manager": 10257}
TLS_SERVERS = ("kube-apiserver", "kube-controller-manager")
CONTROLLERS = (
    "cronjob,daemonset,deployment,garbagecollector,job,persistentvolume-binder,pv-protection,"
    "pvc-protection,replicaset,replicationcontroller,resourcequota,statefulset"
)
# Seconds. Even on a loaded machine, a server that is not hung responds far sooner.
HEALTH_CHECK_TIMEOUT = 7
# Seconds. The TLS handshakes of one round take about 15 ms of CPU time.
HEALTH_CHECK_INTERVAL = 3


def require_network_namespaces() -> None:
    """Raise SetupError unless this user can create a network namespace."""
    if sys.platform != "linux":
        raise SetupError(
            f"--cluster local needs Linux, and this is {sys.platform}: start Docker and use --cluster kind."
        )
    with PrivateNetwork():
        pass


class LocalBackend(Backend):
    """A cluster that belongs to one process. All of its nodes are simulated."""

    name = "local"
    # The process group of YuniKorn, which also publishes the ports.
    _network: PrivateNetwork
    # The process group of the support processes, in the same network namespace.
    _support_group: PrivateNetwork
    _credentials: Credentials

    def start(self, cleanup: ExitStack) -> None:
        """Start every process and wait until each is ready."""
        self._server_directory = tools.get_kubernetes_servers(self.settings.kubernetes)
        self._start_processes(cleanup)
        cleanup.enter_context(run_periodically(HEALTH_CHECK_INTERVAL, self._kill_hung_processes))

    def create_service(self, component: Component) -> Service:
        """Return a process in the namespace that runs `component`."""
        env = self._build_environment(component.name, self._write_kubeconfig(component.name))
        executable = component.get_executable()
        if component.has_coverage_counters():
            output_directory = Path(self.settings.yunikorn_output)
            return CoveredProcess(
                self._network, self.runtime_directory, component.name, executable, env, output_directory
            )
        return Process(self._network, self.runtime_directory, component.name, [executable], env)

    def prepare_component(self, component: Component) -> None:
        """Extract the executable of `component`, if it is an image."""
        component.get_executable()

    @property
    def scheduler_token(self) -> str:
        """The bearer token with which the scheduler authenticates."""
        return self._credentials.tokens[SCHEDULER]

    def route_scheduler(self, proxy_port: int | None) -> None:
        """From its next start, have the scheduler reach the API server through `proxy_port`, or directly if None."""
        self._write_kubeconfig(SCHEDULER, f"http://127.0.0.1:{proxy_port}" if proxy_port else INTERNAL_API_URL)

    def open_webhook_endpoint(self) -> WebhookEndpoint:
        """Bind a socket on the namespace's loopback."""
        listener = self._network.create_socket()
        listener.bind(("127.0.0.1", 0))
        return WebhookEndpoint(listener, "127.0.0.1", ipaddress.IPv4Network("127.0.0.0/8"))

    def start_kube_scheduler(self, cleanup: ExitStack) -> None:
        """Run kube-scheduler until `cleanup` closes."""
        process = self._create_server_process(
            "kube-scheduler", kubeconfig=self._write_kubeconfig("kube-scheduler"), leader_elect="false", secure_port=0
        )
        self.start_support_process(process)
        cleanup.callback(self.support_processes.remove, process)
        cleanup.callback(process.stop)

    def check_responsive(self) -> None:
        """Raise ClusterError if a support process has exited or is hung."""
        self._kill_hung_processes()
        self.check_alive()

    def _start_processes(self, cleanup: ExitStack) -> None:
        self._network = cleanup.enter_context(PrivateNetwork())
        self._support_group = self._network
        self._create_cluster(cleanup)

    def _create_cluster(self, cleanup: ExitStack) -> None:
        seed = EtcdSeed(self.support_directory / "etcd", self._server_directory, tools.get_etcd())
        is_seeded = seed.restore()
        self._start_etcd()
        self._credentials = create_credentials(self.support_directory)
        self._connect(cleanup)
        # etcd listens before its election, which then overlaps the API server's own start-up.
        self.wait_until_started("etcd", partial(self._is_listening, "etcd"))
        self._start_api_server()
        if is_seeded:
            # The remaining start-up hooks only verify the seed's objects, so the scheduler need not wait for them.
            self._wait_for_api_server("/readyz/informer-sync")
        else:
            self._wait_for_api_server("/readyz")
            seed.save()
        self.install_yunikorn()
        self.scheduler.start()
        cleanup.callback(self.scheduler.stop)
        kwok_kubeconfig = self._credentials.write_kubeconfig(self.support_directory, "kwok")
        self.start_kwok(self._support_group, kwok_kubeconfig, f"--server-address=127.0.0.1:{PORTS['kwok']}")
        self._start_controller_manager()
        self.scheduler.wait_until_ready()
        self._wait_for_api_server("/readyz")
        for name in PORTS:
            self.wait_until_started(name, partial(self._is_responsive, name))
        self.load_user_queues()

    def _connect(self, cleanup: ExitStack) -> None:
        self.rest = SchedulerRest.at(f"http://127.0.0.1:{self._network.publish_port(9080)}", compress=False)
        api_port = self._network.publish_port(PORTS["kube-apiserver"])
        self.kubeconfig = self._write_kubeconfig("admin", f"https://127.0.0.1:{api_port}")
        self.api = KubeApi(self.kubeconfig, temp_directory=self.runtime_directory)
        cleanup.callback(self.api.close)

    def _wait_for_api_server(self, health_path: str) -> None:
        self.wait_until_started("the API server", lambda: self.api.call("GET", health_path))

    def _kill_hung_processes(self) -> None:
        """Once a hung process is killed, the requests that wait for it fail at once and `check_alive` names it."""
        processes = {process.name: process for process in list(self.support_processes)}
        for name, process in processes.items():
            if name in PORTS and not self._is_responsive(name) and not process.get_exit_state():
                process.stop(reason=f"hangs, with no answer in {HEALTH_CHECK_TIMEOUT} s")
            if processes["etcd"].get_exit_state():  # The API server would block every request.
                processes["kube-apiserver"].stop()

    def _is_listening(self, name: str) -> bool:
        with self._network.create_socket() as connection:
            return connection.connect_ex(("127.0.0.1", PORTS[name])) == 0

    def _is_responsive(self, name: str) -> bool:
        try:
            with ExitStack() as sockets:
                connection = sockets.enter_context(self._network.create_socket())
                connection.settimeout(HEALTH_CHECK_TIMEOUT)
                connection.connect(("127.0.0.1", PORTS[name]))
                if name in TLS_SERVERS:
                    tls_context = ssl.create_default_context(cadata=self._credentials.ca_certificate.decode())
                    tls_connection = tls_context.wrap_socket(connection, server_hostname="127.0.0.1")
                    connection = sockets.enter_context(tls_connection)
                connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                return bool(connection.recv(4096))
        except OSError:
            return False

    def _write_kubeconfig(self, client: str, server_url: str = INTERNAL_API_URL) -> Path:
        return self._credentials.write_kubeconfig(self.runtime_directory, client, server_url)

    def _build_environment(self, component_name: str, kubeconfig: Path) -> dict[str, str]:
        env = dict(ENVIRONMENT)
        if component_name == SCHEDULER:
            env |= self.settings.scheduler_environment
        env["KUBECONFIG"] = str(kubeconfig)
        return env

    def _create_server_process(self, name: str, **flags: object) -> Process:
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        command: Command = [self._server_directory / name, *arguments]
        # Fewer garbage collections, at the cost of some memory.
        return Process(self._support_group, self.support_directory, name, command, {"GOGC": "200"})

    def _start_etcd(self) -> None:
        command: Command = [
            tools.get_etcd(),
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--logger=zap",
            # The start-up waits for an election, and each heartbeat costs CPU time.
            "--heartbeat-interval=25",
            "--election-timeout=125",
        ]
        # With one thread and fewer garbage collections, etcd takes 30% less CPU time.
        env = {"GOMAXPROCS": "1", "GOGC": "400"}
        self.start_support_process(Process(self._support_group, self.support_directory, "etcd", command, env))

    def _start_api_server(self) -> None:
        feature_gates = ""
        if parse_version(self.settings.kubernetes) >= (1, 27):
            # Streaming lists need a newer etcd than conda-forge's. With them enabled, kwok's watches fail.
            feature_gates = "WatchList=false"
        process = self._create_server_process(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{PORTS['etcd']}",
            bind_address="127.0.0.1",
            # Without a reconciler this address is unused, but it is required and must not be loopback.
            advertise_address="192.0.2.1",
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.96.0.0/24",
            tls_cert_file="server.pem",
            tls_private_key_file="server.pem",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            allow_privileged="true",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file="accounts.key",
            service_account_signing_key_file="accounts.key",
            # These two plugins depend on controllers that this cluster does not run.
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
            enable_priority_and_fairness="false",
            feature_gates=feature_gates,
        )
        self.start_support_process(process)

    def _start_controller_manager(self) -> None:
        controllers = CONTROLLERS
        if self.runs_namespace_controller:
            controllers += ",namespace"
        process = self._create_server_process(
            "kube-controller-manager",
            kubeconfig=self._credentials.write_kubeconfig(self.support_directory, "kube-controller-manager"),
            controllers=controllers,
            # YuniKorn's admission controller distinguishes controllers from users by these service accounts.
            use_service_account_credentials="true",
            leader_elect="false",
            tls_cert_file="server.pem",
            tls_private_key_file="server.pem",
            pvclaimbinder_sync_period="1s",
            kube_api_qps=500,
            kube_api_burst=500,
        )
        self.start_support_process(process)
