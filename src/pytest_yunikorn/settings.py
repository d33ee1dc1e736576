"""The options that pytest and the yunikorn-e2e command share."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pytest_yunikorn.errors import InputError, SetupError
from pytest_yunikorn.user_config import UserConfig, load_user_config

RELEASES = ("1.6.0", "1.6.1", "1.6.2", "1.6.3", "1.7.0", "1.8.0", "1.9.0")
DEFAULT_RELEASE = "1.9.0"
DEFAULT_KUBERNETES = "1.34.3"
DEFAULT_OUTPUT = "build/e2e"
NO_SHIM_NOTICE = "The k8shim was NOT tested: for that, give --yunikorn a release, an image or a scheduler program."

OWNED_BY_PYTEST_KIND = ("kubeconfig", "kind_image", "kind_bin", "cluster_name", "keep_cluster")
BOOLEAN_OPTIONS = ("keep_cluster",)
REPEATABLE_OPTIONS = ("yunikorn_env", "yunikorn_set")
# These do not affect a test's result, so the command that reproduces it omits them.
_STORAGE_OPTIONS = ("yunikorn_output", "yunikorn_evidence", "cluster_name", "keep_cluster")
# The harness sets these. Another value would connect the scheduler to another cluster or configuration.
_RESERVED_VARIABLES = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "NAMESPACE")
# Config map keys whose values `to_options` shows. Others, such as ldap.bindPassword, may be secrets.
_PUBLIC_CONFIG_PREFIXES = ("log.", "service.", "event.", "health.", "kubernetes.", "admissionController.")


def _declare_option(default: object, description: str, *choices: str, is_secret: bool = False) -> Any:
    return field(default=default, repr=not is_secret, metadata={"help": description, "choices": choices})


@dataclass(frozen=True)
class Settings:
    """The validated value of each option. The constructor raises SetupError for an invalid one."""

    cluster: str = _declare_option("", "by default kind if Docker is running, else local", "kind", "local", "existing")
    yunikorn: str = _declare_option(DEFAULT_RELEASE, "a release, an image, the path of a scheduler program, or core")
    yunikorn_version: str = _declare_option("", "the release of a program or image that does not report one")
    yunikorn_previous: str = _declare_option("", "the build that upgrade tests upgrade from and roll back to")
    yunikorn_registry: str = _declare_option("", "a Docker Hub mirror to pull images from", is_secret=True)
    yunikorn_timers: str = _declare_option("fast", "fast, or stock for YuniKorn's own interval", "fast", "stock")
    yunikorn_env: tuple[str, ...] = _declare_option(
        (), "NAME=VALUE: an environment variable of the scheduler (repeatable)", is_secret=True
    )
    yunikorn_set: tuple[str, ...] = _declare_option(
        (), "KEY=VALUE: an entry of the scheduler's config map (repeatable)", is_secret=True
    )
    yunikorn_config: str = _declare_option("", "your queues.yaml, config map manifest or Helm values")
    yunikorn_output: str = _declare_option(DEFAULT_OUTPUT, "the directory for evidence and reports")
    yunikorn_evidence: str = _declare_option(
        "on-failure", "when to save evidence: on-failure or always", "on-failure", "always"
    )
    kubernetes: str = _declare_option(DEFAULT_KUBERNETES, "a Kubernetes version, such as 1.33 or 1.33.4")
    yunikorn_context: str = _declare_option("", "the kubeconfig context of an existing cluster")
    yunikorn_url: str = _declare_option("", "the REST URL of an existing YuniKorn; by default the pod proxy is used")
    yunikorn_disposable: str = _declare_option(
        "no", "yes lets tests reconfigure and restart an existing YuniKorn", "yes", "no"
    )
    yunikorn_webhook_host: str = _declare_option("", "the address at which the API server reaches this machine")
    # pytest-kind registers these with pytest.
    kubeconfig: str = _declare_option("", "the kubeconfig file of an existing cluster")
    kind_image: str = _declare_option("", "the kind node image; by default the one for --kubernetes")
    kind_bin: str = _declare_option("", "a kind executable to use instead of the fetched one")
    cluster_name: str = _declare_option("", "the name of the kind cluster")
    keep_cluster: bool = _declare_option(False, "keep the local or kind cluster for the next run, and reuse a kept one")

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            choices = option.metadata["choices"]
            if value and choices and value not in choices:
                raise SetupError(f"{format_flag(option.name)} is {value!r}; use one of: {', '.join(choices)}")
        self._check_cluster_options()
        self._check_scheduler_overrides()
        self._check_versions()
        for flag, build in (("--yunikorn", self.yunikorn), ("--yunikorn-previous", self.yunikorn_previous)):
            if re.match(r"(https?://)?[^/@]+:[^@]*@(?!sha256:)", build):
                raise SetupError(f"{flag} must not contain a password: use `docker login`.")
        # A project that never starts a cluster may have a file with the default's name.
        if self.yunikorn_output != DEFAULT_OUTPUT:
            check_output_directory(Path(self.yunikorn_output))

    @property
    def scheduler_environment(self) -> dict[str, str]:
        """The variables of --yunikorn-env. Their values must not be written to evidence."""
        return _parse_assignments("--yunikorn-env", self.yunikorn_env)

    @property
    def config_overrides(self) -> dict[str, str]:
        """The config map entries of --yunikorn-set."""
        return _parse_assignments("--yunikorn-set", self.yunikorn_set)

    @cached_property
    def user_config(self) -> UserConfig:
        """The content of --yunikorn-config, which is empty without that option."""
        if not self.yunikorn_config:
            return UserConfig()
        try:
            return load_user_config(Path(self.yunikorn_config))
        except InputError as error:
            raise SetupError(str(error)) from None

    @property
    def registry_address(self) -> str:
        """--yunikorn-registry as `host[:port][/path]`, without scheme and credentials."""
        return _remove_scheme(self.yunikorn_registry).rpartition("@")[2].rstrip("/")

    @property
    def registry_credentials(self) -> str:
        """The `user:password` in --yunikorn-registry, or ""."""
        return _remove_scheme(self.yunikorn_registry).rpartition("@")[0]

    def to_options(self) -> list[str]:
        """Return the command-line options that reproduce these settings, without secrets and storage options."""
        options = []
        for option in fields(self):
            value = getattr(self, option.name)
            if value == option.default or option.name in _STORAGE_OPTIONS:
                continue
            flag = format_flag(option.name)
            if option.name == "yunikorn_registry":
                options.append(f"{flag}={self.registry_address}")
            elif option.name == "yunikorn_env":
                options += [f"{flag}={name}" for name in self.scheduler_environment]
            elif option.name == "yunikorn_set":
                for key, entry in self.config_overrides.items():
                    if key.startswith(_PUBLIC_CONFIG_PREFIXES):
                        options.append(f"{flag}={key}={entry}")
                    else:
                        options.append(f"{flag}={key}")
            else:
                options.append(f"{flag}={value}")
        return options

    @classmethod
    def resolve(cls, get_argument: Callable[[str], object], get_configured: Callable[[str], object]) -> "Settings":
        """Take each option from the command line, else from the environment, else from pytest's configuration."""
        values: dict[str, Any] = {}
        for name in OPTION_HELP:
            value = get_argument(name) or os.environ.get(f"YUNIKORN_E2E_{name.upper()}")
            if not value:
                try:
                    value = get_configured(name)
                except (TypeError, ValueError) as error:  # pytest checks the value against the option's type.
                    raise SetupError(f"The pytest configuration is invalid: {error}") from None
            if value:
                values[name] = _convert_value(name, value)
        return cls(**values)

    def _check_cluster_options(self) -> None:
        has_kubeconfig = self.kubeconfig or self.yunikorn_context
        if self.cluster == "existing" and not has_kubeconfig:
            raise SetupError(
                "--cluster existing needs --kubeconfig FILE or --yunikorn-context NAME: it has no default."
            )
        if self.cluster != "existing" and (has_kubeconfig or self.yunikorn_url):
            raise SetupError("--kubeconfig, --yunikorn-context and --yunikorn-url go with --cluster existing.")
        if self.yunikorn_url and not re.fullmatch(r"https?://[^@\s]+", self.yunikorn_url):
            raise SetupError("--yunikorn-url must be a URL without credentials, such as http://127.0.0.1:9080.")

    def _check_scheduler_overrides(self) -> None:
        if self.cluster == "existing" and (self.yunikorn_env or self.yunikorn_set):
            raise SetupError("--yunikorn-env and --yunikorn-set need --cluster local or kind.")
        if self.cluster == "existing" and self.yunikorn_config:
            raise SetupError("--yunikorn-config needs --cluster local or kind: an existing cluster keeps its own.")
        _ = self.user_config  # An invalid file is reported before any cluster starts.
        for name in self.scheduler_environment:
            if name in _RESERVED_VARIABLES:
                raise SetupError(f"--yunikorn-env cannot set {name}, which connects the scheduler to the test cluster.")
        if "queues.yaml" in self.config_overrides:
            raise SetupError("--yunikorn-set cannot replace queues.yaml, which the tests edit: use --yunikorn-config.")

    def _check_versions(self) -> None:
        if not re.fullmatch(r"1\.\d+(\.\d+)?", self.kubernetes):
            raise SetupError(f"--kubernetes is {self.kubernetes!r}; give a version such as 1.33 or 1.33.4.")
        if self.yunikorn_version and not parse_release(self.yunikorn_version):
            raise SetupError(f"--yunikorn-version is {self.yunikorn_version!r}; give a release such as {RELEASES[-1]}.")
        check_release(self.yunikorn_version, "--yunikorn-version")


OPTION_HELP: dict[str, str] = {option.name: option.metadata["help"] for option in fields(Settings)}


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`."""
    return "--" + name.replace("_", "-")


def get_option_action(name: str) -> str:
    """Return the argparse action with which to register the option `name`."""
    if name in BOOLEAN_OPTIONS:
        return "store_true"
    if name in REPEATABLE_OPTIONS:
        return "append"
    return "store"


def get_ini_type(name: str) -> Literal["bool", "linelist", "string"]:
    """Return the type with which to register the option `name` in pytest's configuration."""
    if name in BOOLEAN_OPTIONS:
        return "bool"
    if name in REPEATABLE_OPTIONS:
        return "linelist"
    return "string"


def parse_version(version: str) -> tuple[int, ...]:
    """Return the numbers of a dotted version, for comparison."""
    return tuple(int(number) for number in version.split("."))


def parse_release(version: str) -> str:
    """Return `version` as X.Y.Z if it has the form of a release, else ""."""
    if re.fullmatch(r"v?\d+\.\d+\.\d+", version):
        return version.removeprefix("v")
    return ""


def check_release(version: str, source: str) -> str:
    """Return the release to check `version` as, or "" for an unknown build, which includes any newer release.

    Raises SetupError, naming `source`, if `version` is older than the oldest supported release.
    """
    release = parse_release(version)
    if not release or _is_newer_than_known(release):
        return ""
    if parse_version(release) < parse_version(RELEASES[0]):
        raise SetupError(f"{source} gives YuniKorn {release}, but the oldest supported release is {RELEASES[0]}.")
    return release


def format_newer_release_notice(version: str) -> str:
    """Return the notice to show if `version` is newer than every known release, else ""."""
    release = parse_release(version)
    if not release or not _is_newer_than_known(release):
        return ""
    return f"YuniKorn {release} is newer than {RELEASES[-1]}, the last known release: it counts as an unknown build."


def check_output_directory(directory: Path) -> None:
    """Raise SetupError if `directory`, or one of its ancestors, exists and is not a directory."""
    for path in (directory, *directory.parents):
        if os.path.lexists(path) and not os.path.isdir(path):
            raise SetupError(f"--yunikorn-output is {directory}, but {path} is not a directory.")


def _is_newer_than_known(release: str) -> bool:
    return parse_version(release) > parse_version(RELEASES[-1])


def _remove_scheme(url: str) -> str:
    return re.sub(r"^https?://", "", url)


def _convert_value(name: str, value: object) -> object:
    """Convert a value from argparse, the environment or TOML to the type of the field `name`."""
    if name in BOOLEAN_OPTIONS:
        return _parse_boolean(name, value)
    if name == "yunikorn_disposable":
        return "yes" if _parse_boolean(name, value) else "no"
    if name in REPEATABLE_OPTIONS and isinstance(value, list):
        return tuple(str(item) for item in value)
    if not isinstance(value, str):  # TOML reads an unquoted 1.30 as 1.3.
        raise SetupError(f"The option {name} has a value of type {type(value).__name__}; write it as a quoted string.")
    if name in REPEATABLE_OPTIONS:
        return tuple(line.strip() for line in value.splitlines() if line.strip())
    return value


def _parse_boolean(name: str, value: object) -> bool:
    text = str(value).strip().lower()
    if text in ("true", "yes", "on", "1"):
        return True
    if text in ("false", "no", "off", "0"):
        return False
    raise SetupError(f"{format_flag(name)} is {value!r}; use one of: yes, no, true, false")


def _parse_assignments(flag: str, assignments: tuple[str, ...]) -> dict[str, str]:
    """A bare NAME takes its value from this process's environment, as in `docker run --env`."""
    values = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise SetupError(f"{flag} takes NAME=VALUE, where NAME has only letters, digits, '_', '.' and '-'.")
        if not separator:
            if name not in os.environ:
                raise SetupError(f"{flag} {name} has no value: write {name}=VALUE, or set it in the environment.")
            value = os.environ[name]
        values[name] = value
    return values
