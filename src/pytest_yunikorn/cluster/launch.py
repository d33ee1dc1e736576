"""Selects the backend for the settings, fetches its programs and starts it."""

import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pytest_yunikorn.cluster.backend import Backend
from pytest_yunikorn.cluster.builds import describe_build, fetch_reported_release
from pytest_yunikorn.cluster.existing import ExistingBackend
from pytest_yunikorn.cluster.kept_local import KeptLocalBackend
from pytest_yunikorn.cluster.kind import KindBackend, get_kind_executable, get_node_image
from pytest_yunikorn.cluster.local import LocalBackend, require_network_namespaces
from pytest_yunikorn.cluster.runtime_directory import open_runtime_directory
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.cache import require_free_space
from pytest_yunikorn.programs.container_engine import find_engine_error, get_engine_command
from pytest_yunikorn.programs.progress import show_progress
from pytest_yunikorn.programs.yunikorn import YuniKorn, resolve_yunikorn
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.settings import Settings

# etcd alone preallocates 128 MiB for its write-ahead log.
REQUIRED_FREE_BYTES = 256 * 2**20


def prepare_backend(settings: Settings) -> tuple[type[Backend], YuniKorn]:
    """Check that the cluster can run on this machine, and only then fetch its programs."""
    tools.get_architecture()
    backend_class = _select_backend(settings)
    if backend_class is LocalBackend:
        require_network_namespaces()
    elif backend_class is KindBackend:
        # As the default, kind has been selected because its engine responds.
        if settings.cluster == "kind" and (error := find_engine_error()):
            raise SetupError(
                f"--cluster kind needs Docker or podman: {error}\nStart Docker or, on Linux, use --cluster local."
            )
        get_node_image(settings)
    yunikorn = resolve_yunikorn(settings)
    if backend_class is LocalBackend:
        yunikorn.scheduler.get_executable()
        tools.get_kubernetes_servers(settings.kubernetes)
        tools.get_etcd()
    elif backend_class is KindBackend:
        get_kind_executable(settings)
    else:
        tools.get_kubectl()
    tools.get_kwok()
    return backend_class, yunikorn


@contextmanager
def launch_backend(settings: Settings, run_id: str = "", *, short_lived: bool = False) -> Iterator[Backend]:
    """Yield a started backend. Processes that pass the same `run_id` share a cluster, unless it is a local one."""
    backend_class, yunikorn = prepare_backend(settings)
    directory_name = _get_runtime_directory_name(settings, backend_class, run_id)
    if backend_class is LocalBackend and settings.keep_cluster and not short_lived:
        backend_class = KeptLocalBackend
    with ExitStack() as cleanup:
        try:
            backend = backend_class(settings, yunikorn, cleanup.enter_context(open_runtime_directory(directory_name)))
            backend.runs_namespace_controller = not short_lived
            require_free_space(backend.runtime_directory, REQUIRED_FREE_BYTES)
            if short_lived:  # The job that starts many of these shows its own progress.
                backend.start(cleanup)
            else:
                _start_with_progress(backend, cleanup)
        except OSError as error:
            raise SetupError(f"The cluster could not start: {error}. To use another disk, set TMPDIR.") from None
        yield backend


def get_system_under_test(backend: Backend) -> SystemUnderTest:
    """Describe the running YuniKorn. The release that it reports takes precedence over --yunikorn-version."""
    return describe_build(backend, backend.settings, backend.yunikorn, fetch_reported_release(backend))


def is_shared_by_workers(settings: Settings) -> bool:
    """Return whether all of pytest-xdist's workers use one cluster."""
    return _select_backend(settings) is not LocalBackend


def _select_backend(settings: Settings) -> type[Backend]:
    if settings.cluster == "existing":
        return ExistingBackend
    if settings.cluster == "local":
        return LocalBackend
    if settings.cluster == "kind":
        return KindBackend
    # kind's podman provider is experimental, so it is never the default.
    if get_engine_command() == "docker" and not find_engine_error():
        return KindBackend
    return LocalBackend


def _get_runtime_directory_name(settings: Settings, backend_class: type[Backend], run_id: str) -> str:
    if backend_class is KindBackend and settings.keep_cluster:
        if not re.fullmatch(r"[a-z0-9.-]+", settings.cluster_name):
            raise SetupError("--keep-cluster needs a --cluster-name of lower-case letters, digits and hyphens.")
        return f"kept-{settings.cluster_name}"
    if run_id and backend_class is not LocalBackend:
        return run_id
    return secrets.token_hex(8)


def _start_with_progress(backend: Backend, cleanup: ExitStack) -> None:
    verb = "connecting to" if isinstance(backend, ExistingBackend) else "starting"
    # kind writes its own progress to the terminal.
    animate = not isinstance(backend, KindBackend)
    with show_progress(f"{verb} the {backend.name} cluster", once_per_run=True, animate=animate):
        backend.start(cleanup)
