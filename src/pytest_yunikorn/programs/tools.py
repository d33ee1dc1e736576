"""Programs from conda-forge, and Go programs built with conda-forge's Go. Each is cached on first use."""

import asyncio
import hashlib
import platform
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs.cache import get_cache_entry, get_cache_root
from pytest_yunikorn.programs.process_group import run_command
from pytest_yunikorn.settings import DEFAULT_KUBERNETES, parse_version

KWOK_VERSION = "0.8.0"
ETCD_MODULE_VERSION = "3.6.17"
EMBEDDED_SOURCE = Path(__file__).parents[1] / "embedded"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}


def get_architecture() -> str:
    """Return this machine's GOARCH. Raises SetupError if it is not supported."""
    machine = platform.machine()
    if machine not in ARCHITECTURES:
        raise SetupError(f"{machine} machines are not supported: use an x86-64 or ARM64 one.")
    return ARCHITECTURES[machine]


def fetch_conda_package(name: str, version: str) -> Path:
    """Return the `bin` directory of a conda-forge package. A partial `version` selects the newest that matches."""

    async def install_package(prefix: Path) -> None:
        import rattler  # Slow to import, and needed only on a first run.
        from rattler.exceptions import GatewayError, InstallerError, SolverError

        with tempfile.TemporaryDirectory(dir=prefix) as download_directory:
            try:
                records = await rattler.solve(
                    ["conda-forge"],
                    [f"{name}={version}"],
                    gateway=rattler.Gateway(get_cache_root() / "conda-index"),
                    virtual_packages=rattler.VirtualPackage.detect(),
                )
                await rattler.install(records, prefix, cache_dir=Path(download_directory), show_progress=False)
            except SolverError:
                message = f"conda-forge has no {name} {version} for this platform."
                if name == "kubernetes-server":
                    message += " On x86-64, give --kubernetes 1.29 to 1.34. For others, use --cluster kind."
                raise SetupError(message) from None
            except (GatewayError, InstallerError) as error:
                raise SetupError(f"{name} {version} could not be fetched from conda-forge: {error}") from None

    def populate(prefix: Path) -> None:
        with ThreadPoolExecutor(1) as executor:  # The caller's thread may already run an event loop.
            executor.submit(asyncio.run, install_package(prefix)).result()

    return get_cache_entry(f"{name}-{version}", f"fetching {name} {version}", populate) / "bin"


def get_etcd() -> Path:
    """Return the etcd executable."""
    if get_architecture() == "amd64":
        return fetch_conda_package("etcd", "3.4.16") / "etcd"
    return build_etcd()  # conda-forge has no etcd for ARM.


def build_etcd() -> Path:
    """Return an etcd executable that is built from its Go module."""

    def build(directory: Path) -> None:
        # `go install` rejects this module, because its go.mod has replace directives.
        package = "go.etcd.io/etcd/server/v3"
        run_go("mod", "init", "etcd-build", cwd=directory)
        run_go("get", f"{package}@v{ETCD_MODULE_VERSION}", cwd=directory)
        run_go("build", "-o", directory / "etcd", package, cwd=directory)

    return get_cache_entry(f"etcd-{ETCD_MODULE_VERSION}", f"building etcd {ETCD_MODULE_VERSION}", build) / "etcd"


def get_kubernetes_servers(version: str) -> Path:
    """Return the directory with kube-apiserver, kube-controller-manager and kube-scheduler of `version`."""
    if version == DEFAULT_KUBERNETES and get_architecture() == "arm64":
        version = "1"  # conda-forge has no ARM build of the default, so use its newest.
    return fetch_conda_package("kubernetes-server", version)


def get_kind(kubernetes_version: str) -> Path:
    """Return a kind executable that can create a cluster of `kubernetes_version`."""
    if parse_version(kubernetes_version) < (1, 36):
        return fetch_conda_package("kubernetes-kind", "0.31.0") / "kind"
    # These need kind 0.32 or later, which conda-forge lacks.
    return _install_go_program("kind", "sigs.k8s.io/kind", "0.33.0")


def get_kubectl() -> Path:
    """Return kubectl. It only reads kubeconfig files, so the newest version for this platform will do."""
    return fetch_conda_package("kubernetes-client", "1") / "kubectl"


def get_crane() -> Path:
    """Return crane, the registry client."""
    return fetch_conda_package("crane", "0.21.6") / "crane"


def get_kwok() -> Path:
    """Return kwok, which simulates kubelets."""
    return _install_go_program("kwok", "sigs.k8s.io/kwok/cmd/kwok", KWOK_VERSION)


def get_embedded_core() -> Path:
    """Return the embedded core's executable, which is rebuilt whenever its source changes."""

    def build(directory: Path) -> None:
        run_go("build", "-o", directory / "yunikorn-core", ".", cwd=EMBEDDED_SOURCE, GOOS="linux")

    sources = sorted([*EMBEDDED_SOURCE.glob("*.go"), *EMBEDDED_SOURCE.glob("go.*")])
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]
    return get_cache_entry(f"core-{digest}", "building the embedded core", build) / "yunikorn-core"


def run_go(*arguments: str | Path, cwd: Path, **env: str) -> str:
    """Run the cached Go toolchain. Every build gets the same flags, so that builds share compiled packages."""
    toolchain = fetch_conda_package("go-nocgo", "1.26.3").parent / "go"
    work_directory = get_cache_root() / "go-work"
    default_env = {
        "CGO_ENABLED": "0",
        "GOCACHE": str(work_directory / "build"),
        "GOFLAGS": "-modcacherw -trimpath -buildvcs=false -gcflags=all=-dwarf=false -ldflags=-s",
        "GOMODCACHE": str(work_directory / "modules"),
        "GOPATH": str(work_directory),
        "GOROOT": str(toolchain),
        "GOTOOLCHAIN": "local",
        "GOWORK": "off",
    }
    return run_command(toolchain / "bin" / "go", *arguments, cwd=cwd, env=default_env | env)


def _install_go_program(name: str, package: str, version: str) -> Path:
    def build(directory: Path) -> None:
        run_go("install", f"{package}@v{version}", cwd=directory, GOBIN=str(directory))

    return get_cache_entry(f"{name}-{version}", f"building {name} {version}", build) / name
