"""The backend for a kind cluster: one control plane and two workers, shared by all processes of a run."""

import base64
import contextlib
import hashlib
import subprocess
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from pytest_kind import KindCluster

from pytest_yunikorn.cluster.api import MANIFESTS, KubeApi, load_manifest
from pytest_yunikorn.cluster.backend import ENVIRONMENT, KWOK_LEASE_FLAG, SIMULATED_LABEL, Backend, WebhookEndpoint
from pytest_yunikorn.cluster.cleanup import TEST_LABEL
from pytest_yunikorn.cluster.locks import acquire_file_lock
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.cluster.runtime_directory import CLEANUP_COMMAND_FILE
from pytest_yunikorn.cluster.services import PodService, Service
from pytest_yunikorn.cluster.webhook_endpoints import WEBHOOK_HOST_ADVICE, open_container_endpoint, open_routed_endpoint
from pytest_yunikorn.errors import SetupError, Unsupported
from pytest_yunikorn.programs import archives, container_engine, images, tools
from pytest_yunikorn.programs.process_group import ProcessGroup, run_command
from pytest_yunikorn.programs.yunikorn import SCHEDULER, Component
from pytest_yunikorn.record.objects import REQUIRED
from pytest_yunikorn.settings import Settings

# kindest/node has tags only for full versions. Up to 1.30 these are the ones in YuniKorn's own CI matrix.
NODE_IMAGE_VERSIONS = {
    "1.24": "1.24.17",
    "1.25": "1.25.16",
    "1.26": "1.26.15",
    "1.27": "1.27.16",
    "1.28": "1.28.15",
    "1.29": "1.29.14",
    "1.30": "1.30.10",
    "1.31": "1.31.14",
    "1.32": "1.32.11",
    "1.33": "1.33.7",
    "1.34": "1.34.3",
    "1.35": "1.35.0",
    "1.36": "1.36.1",
    "1.37": "1.37.0",
}
# Has the values of --yunikorn-env, which keeps them out of the scheduler's pod and so out of evidence.
ENVIRONMENT_SECRET = "scheduler-environment"


def get_node_image(settings: Settings) -> str:
    """Return --kind-image, or else the node image for --kubernetes, on the mirror if one is set."""
    if settings.kind_image:
        return settings.kind_image
    version = NODE_IMAGE_VERSIONS.get(settings.kubernetes, settings.kubernetes)
    if version.count(".") != 2:
        raise SetupError(
            f"No kind node image is known for Kubernetes {version}: give --kubernetes a full version, such as "
            f"{version}.0, or use --kind-image."
        )
    return images.get_mirrored_name(f"kindest/node:v{version}", settings)


def get_kind_executable(settings: Settings) -> Path:
    """Return --kind-bin, or else a kind that supports --kubernetes."""
    return Path(settings.kind_bin or tools.get_kind(settings.kubernetes)).absolute()


class KindBackend(Backend):
    """The first process of a run creates the cluster, and the others connect to it."""

    name = "kind"
    webhook_advice = f"A firewall may be blocking it. {WEBHOOK_HOST_ADVICE}"

    def start(self, cleanup: ExitStack) -> None:
        """Create or connect to the cluster, and start this process's kwok."""
        self._kind = get_kind_executable(self.settings)
        self._cluster_name = self.settings.cluster_name or f"yunikorn-e2e-{self.runtime_directory.name[:8]}"
        self._control_plane = f"{self._cluster_name}-control-plane"
        self.workers = (f"{self._cluster_name}-worker", f"{self._cluster_name}-worker2")
        self.kubeconfig = self.runtime_directory / "admin.kubeconfig"
        self._components = [self.yunikorn.scheduler]
        if self.yunikorn.admission:
            self._components.append(self.yunikorn.admission)
        ready_marker = self.runtime_directory / "ready"
        with acquire_file_lock(self.runtime_directory / "create.lock"):
            if ready_marker.exists():
                self._connect(cleanup)
            else:
                self._create_cluster()
                self._connect(cleanup)
                self._provision_cluster()
                ready_marker.touch()
        self._subnet, self.node_address = container_engine.inspect_network("kind")
        self.start_kwok(cleanup.enter_context(ProcessGroup()), self.kubeconfig, KWOK_LEASE_FLAG)

    def create_service(self, component: Component) -> Service:
        """Return a pod on the control plane node that runs `component`."""
        (pod,) = load_manifest("yunikorn-pod.yaml")
        pod["metadata"]["name"] = component.name
        pod["metadata"]["labels"]["component"] = component.name
        pod["spec"]["nodeName"] = self._control_plane
        pod["spec"]["serviceAccountName"] = component.name
        variables = {name: {"name": name, "value": value} for name, value in ENVIRONMENT.items()}
        container = pod["spec"]["containers"][0]
        if component.name == SCHEDULER:
            container["envFrom"] = [{"secretRef": {"name": ENVIRONMENT_SECRET}}]
            for name in self.settings.scheduler_environment:
                variables.pop(name, None)  # `env` takes precedence over `envFrom`.
        container["env"] = list(variables.values())
        container["image"] = _get_image_tag(component)
        return PodService(self.api, pod)

    def prepare_component(self, component: Component) -> None:
        """Load the image of `component` onto the control plane node."""
        self._load_component(component)

    def open_webhook_endpoint(self) -> WebhookEndpoint:
        """Listen on --yunikorn-webhook-host, or where the engine's containers reach this machine."""
        if self.settings.yunikorn_webhook_host:
            return open_routed_endpoint(self.node_address, self.settings.yunikorn_webhook_host)
        return open_container_endpoint(container_engine.get_engine_mode(), self._subnet, self.node_address)

    def start_kube_scheduler(self, cleanup: ExitStack) -> None:
        """Do nothing, since kind always runs one."""

    def delete_stale_objects(self) -> None:
        """Also release and cordon the workers."""
        super().delete_stale_objects()
        # A taint would not suffice for an unused worker: the core would still select it for reservations.
        idle_state = {"metadata": {"labels": {TEST_LABEL: None}}, "spec": {"unschedulable": True, "taints": None}}
        for node in self.workers:
            self.api.patch(f"/api/v1/nodes/{node}", idle_state)

    def load_image(self, name: str) -> str:
        """Load the image `name` onto every node, and return the name that it has there."""
        image = images.get_mirrored_name(name, self.settings)
        try:
            archive = images.fetch_image_archive(image, self.settings, tag_is_immutable=True)
        except SetupError as error:  # It would end the whole run, although other tests need no network.
            raise Unsupported(str(error).splitlines()[0]) from None
        self._load_archive(archive)
        return image

    def _connect(self, cleanup: ExitStack) -> None:
        self.api = KubeApi(self.kubeconfig, temp_directory=self.runtime_directory)
        cleanup.callback(self.api.close)
        rest_address = container_engine.run_engine("port", self._control_plane, "9080").split()[0]
        self.rest = SchedulerRest.at(f"http://{rest_address}", compress=False)

    def _create_cluster(self) -> None:
        image = get_node_image(self.settings)
        with contextlib.chdir(self.runtime_directory):  # pytest-kind creates a directory in the current one.
            cluster = KindCluster(self._cluster_name, self.kubeconfig, image=image, kind_path=self._kind)
        flags = (f"--name={self._cluster_name}", f"--kubeconfig={self.kubeconfig}")
        if self._cluster_name in run_command(self._kind, "get", "clusters").split():
            if not self.settings.keep_cluster:
                raise SetupError(f"A kind cluster named {self._cluster_name} exists: add --keep-cluster to reuse it.")
            run_command(self._kind, "export", "kubeconfig", *flags)
        elif not self.settings.keep_cluster:
            delete_command = [str(self._kind), "delete", "cluster", *flags]
            (self.runtime_directory / CLEANUP_COMMAND_FILE).write_text("\n".join(delete_command))
        try:
            cluster.create(MANIFESTS / "kind.yaml")
        except subprocess.CalledProcessError:
            raise SetupError(
                f"kind could not create a cluster from {image}: see its output, or try --kind-image."
            ) from None

    def _provision_cluster(self) -> None:
        for component in self._components:
            self._load_component(component)
        self._restrict_daemon_sets_to_real_nodes()
        for node in (self._control_plane, *self.workers):
            wait_until(f"{node} to be ready", partial(self._is_node_ready, node), timeout=120)
        self.delete_stale_objects()
        self.install_yunikorn()
        self._store_scheduler_environment()
        for component in self._components:  # A kept cluster still has the previous run's pods.
            self.create_service(component).stop()
        self.scheduler.start()
        self.scheduler.wait_until_ready()
        self.load_user_queues()

    def _restrict_daemon_sets_to_real_nodes(self) -> None:
        term = {"matchExpressions": [{"key": SIMULATED_LABEL, "operator": "DoesNotExist"}]}
        affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        # With OnDelete, the patch does not replace the running pods.
        strategy = {"type": "OnDelete", "rollingUpdate": None}
        patch = {"spec": {"updateStrategy": strategy, "template": {"spec": {"affinity": affinity}}}}
        path = "/apis/apps/v1/namespaces/kube-system/daemonsets"
        for daemon_set in self.api.get(path)["items"]:
            self.api.patch(f"{path}/{daemon_set['metadata']['name']}", patch)

    def _store_scheduler_environment(self) -> None:
        environment = self.settings.scheduler_environment
        data = {name: base64.b64encode(value.encode()).decode() for name, value in environment.items()}
        metadata = {"name": ENVIRONMENT_SECRET, "namespace": "yunikorn"}
        self.api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})

    def _load_component(self, component: Component) -> None:
        archive = component.file
        if not component.image:
            with component.file.open("rb") as executable:
                if b"/ld-linux" in executable.read(4096):
                    raise SetupError(f"{component.file} is dynamically linked: for kind, build it with CGO_ENABLED=0.")
            archive = self.runtime_directory / "image.tar"
            archives.write_program_image(archive, _get_image_tag(component), component.file, component.name)
        self._load_archive(archive, f"--nodes={self._control_plane}")

    def _load_archive(self, archive: Path, *flags: str) -> None:
        run_command(self._kind, "load", "image-archive", f"--name={self._cluster_name}", *flags, archive)

    def _is_node_ready(self, name: str) -> bool:
        node = self.api.get(f"/api/v1/nodes/{name}", ignore=[404])
        if not node:
            return False
        return not any("not-ready" in taint["key"] for taint in node["spec"].get("taints", []))


@cache
def _get_image_tag(component: Component) -> str:
    if component.image:
        return archives.read_image_tag(component.file)
    with component.file.open("rb") as executable:
        digest = hashlib.file_digest(executable, "sha256").hexdigest()
    return f"pytest-yunikorn/{component.name}:{digest[:12]}"
