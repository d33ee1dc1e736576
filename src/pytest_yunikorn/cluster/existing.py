"""The backend for a cluster with an installed YuniKorn and other users."""

import os
from contextlib import ExitStack
from functools import cached_property
from urllib.parse import urlsplit

import yaml

from pytest_yunikorn.cluster.api import KubeApi
from pytest_yunikorn.cluster.backend import KWOK_LEASE_FLAG, Backend, WebhookEndpoint
from pytest_yunikorn.cluster.cleanup import delete_expired_runs, hold_run_lease
from pytest_yunikorn.cluster.external_config import ExternalConfig
from pytest_yunikorn.cluster.locks import lock_cluster
from pytest_yunikorn.cluster.services import Service
from pytest_yunikorn.cluster.shared_scheduler import SharedProcess, find_scheduler
from pytest_yunikorn.cluster.webhook_endpoints import WEBHOOK_HOST_ADVICE, open_routed_endpoint
from pytest_yunikorn.errors import Unsupported
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.process_group import ProcessGroup, run_command
from pytest_yunikorn.programs.yunikorn import Component


class ExistingBackend(Backend):
    """Connects to the cluster of --kubeconfig or --yunikorn-context."""

    name = "existing"
    has_external_workloads = True
    webhook_advice = WEBHOOK_HOST_ADVICE

    def start(self, cleanup: ExitStack) -> None:
        """Find the scheduler, delete what expired runs left, take a lease and start kwok."""
        self.disposable = self.settings.yunikorn_disposable == "yes"
        self.kubeconfig = self.runtime_directory / f"{self.run_id}.kubeconfig"
        self.kubeconfig.write_text(remove_refresh_tokens(self._export_context()))
        self.api = KubeApi(self.kubeconfig, temp_directory=self.runtime_directory)
        cleanup.callback(self.api.close)
        self._installed = find_scheduler(self.api)
        self.scheduler_user = self._installed.user
        self.rest = self._installed.create_rest_client(cleanup, self.settings.yunikorn_url)
        active_run_ids = delete_expired_runs(self.api, self._installed.namespace)
        if self.disposable and not active_run_ids:
            with lock_cluster(self.runtime_directory, exclusive=True):
                self.config.restore()
        cleanup.enter_context(hold_run_lease(self.api, self._installed.namespace, self.run_id))
        process_group = cleanup.enter_context(ProcessGroup())
        # A credential plugin needs the user's environment, but the user's kwok settings must not apply.
        env = {name: value for name, value in os.environ.items() if not name.startswith("KWOK_")}
        self.start_kwok(process_group, self.kubeconfig, KWOK_LEASE_FLAG, env=env)

    def create_service(self, component: Component) -> Service:
        """Return the installed scheduler, the only component that is used here."""
        return self._installed

    @cached_property
    def config(self) -> ExternalConfig:
        """The installed scheduler's config map."""
        return ExternalConfig(self.api, self.rest, self.runtime_directory / "config.lock", self._installed.namespace)

    def restore_config(self, *, scheduler_is_consistent: bool) -> None:
        """Restore the operator's configuration, whatever the scheduler's state."""
        self.config.restore()

    def reset_scheduler(self) -> None:
        """Restart the scheduler and restore its configuration, if the cluster is disposable."""
        if self.disposable:
            self.scheduler.restart()
            self.config.restore()

    def start_kube_scheduler(self, cleanup: ExitStack) -> None:
        """Rely on the cluster's own. A local cluster of `up` has none."""
        if isinstance(self._installed, SharedProcess):
            raise Unsupported("it needs kube-scheduler, which `up` does not run: use --cluster local")

    def open_webhook_endpoint(self) -> WebhookEndpoint:
        """Listen on --yunikorn-webhook-host, or on the route to the API server."""
        if isinstance(self._installed, SharedProcess):
            raise Unsupported("its webhook cannot listen in the network namespace of `up`: use --cluster local")
        api_server_host = urlsplit(self.api.configuration.host).hostname
        return open_routed_endpoint(api_server_host, self.settings.yunikorn_webhook_host)

    def _export_context(self) -> str:
        """Return a self-contained kubeconfig of the selected context, so that the user's file is only read."""
        flags = []
        if self.settings.kubeconfig:
            flags.append(f"--kubeconfig={self.settings.kubeconfig}")
        if self.settings.yunikorn_context:
            flags.append(f"--context={self.settings.yunikorn_context}")
        return run_command(tools.get_kubectl(), "config", "view", "--minify", "--flatten", *flags)


def remove_refresh_tokens(kubeconfig_text: str) -> str:
    """Return the kubeconfig without OIDC refresh tokens. kwok would use one, and save its successor in the copy."""
    document = yaml.safe_load(kubeconfig_text)
    for entry in document.get("users") or []:
        provider_config = entry["user"].get("auth-provider", {}).get("config") or {}
        provider_config.pop("refresh-token", None)
    return yaml.safe_dump(document)
