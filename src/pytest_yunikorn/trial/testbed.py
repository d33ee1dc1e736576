"""A running cluster that consecutive trials share."""

from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pytest_yunikorn.cluster.launch import get_system_under_test, launch_backend
from pytest_yunikorn.cluster.local import LocalBackend
from pytest_yunikorn.cluster.locks import lock_cluster
from pytest_yunikorn.errors import ClusterError, Unsupported
from pytest_yunikorn.observe.informer import ClusterInformers
from pytest_yunikorn.settings import Settings

if TYPE_CHECKING:
    from pytest_yunikorn.faults.proxy_server import ProxyServer
    from pytest_yunikorn.faults.webhook import WebhookServer


class Testbed:
    """A cluster with its informers and fault servers. Leaving the `with` block stops it."""

    __test__ = False

    def __init__(self, settings: Settings, run_id: str = "", *, short_lived: bool = False) -> None:
        with ExitStack() as cleanup:
            self.backend = cleanup.enter_context(launch_backend(settings, run_id, short_lived=short_lived))
            self.informers = cleanup.enter_context(ClusterInformers(self.backend.api, self.backend.config.namespace))
            with lock_cluster(self.backend.runtime_directory, exclusive=False):
                self.subject = get_system_under_test(self.backend)
            self._cleanup = cleanup.pop_all()
        # While this file exists, the scheduler must be reset before any process starts a trial on it.
        self.dirty_marker = self.backend.runtime_directory / "dirty"
        self.is_broken = False
        self._is_proxied = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.is_reusable = self.is_usable()
        self._cleanup.close()

    @cached_property
    def webhook(self) -> "WebhookServer":
        """The fault webhook's server, started on first use."""
        from pytest_yunikorn.faults.webhook import WebhookServer  # kopf is slow to import.

        return self._cleanup.enter_context(WebhookServer(self.backend, self.informers.harness_errors))

    @cached_property
    def proxy(self) -> "ProxyServer":
        """The API proxy's server, started on first use."""
        from pytest_yunikorn.faults.proxy_server import ProxyServer

        assert isinstance(self.backend, LocalBackend)
        return self._cleanup.enter_context(ProxyServer(self.backend, self.informers.harness_errors))

    def set_proxied(self, proxied: bool) -> None:
        """Route the scheduler's API calls through the proxy or directly, from the next trial on."""
        if proxied == self._is_proxied:
            return
        if not isinstance(self.backend, LocalBackend):
            raise Unsupported("it needs the API proxy, which only --cluster local has")
        self.backend.route_scheduler(self.proxy.port if proxied else None)
        self._is_proxied = proxied
        self.dirty_marker.touch()

    def is_usable(self) -> bool:
        """Return whether another trial can run here."""
        with suppress(ClusterError):
            self.backend.check_alive()
            return not self.is_broken and not self.informers.harness_errors.get_messages()
        return False

    def acquire_cluster_lock(self, locks: ExitStack, *, exclusive: bool) -> None:
        """Lock the cluster until `locks` closes, first resetting the scheduler if it is dirty."""
        while True:
            locks.enter_context(lock_cluster(self.backend.runtime_directory, exclusive=exclusive))
            if not self.dirty_marker.exists():
                return
            locks.close()
            with lock_cluster(self.backend.runtime_directory, exclusive=True):
                if self.dirty_marker.exists():
                    self.backend.reset_scheduler()
                    self.dirty_marker.unlink()
