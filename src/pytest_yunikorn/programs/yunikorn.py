"""Resolves `--yunikorn` to executables or image archives that a cluster can run."""

import mmap
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs import images, tools
from pytest_yunikorn.settings import RELEASES, Settings, check_release

SCHEDULER = "yunikorn-scheduler"
ADMISSION = "yunikorn-admission-controller"
EMBEDDED_CORE_RELEASE = "1.9.0"
# GOARCH by the e_machine field of an ELF header.
ELF_MACHINES = {62: "amd64", 183: "arm64"}
USAGE_HINT = f"Give a release ({', '.join(RELEASES)}), an image, the path of a scheduler program, or core."


@dataclass(frozen=True)
class Component:
    """The scheduler or the admission controller. `file` is its executable or, if `image` is set, its archive."""

    name: str
    file: Path
    image: str = ""

    def get_executable(self) -> Path:
        """Return the executable, extracting it from the image if needed."""
        if self.image:
            return _validate_executable(images.extract_program(self.file, self.name))
        return self.file

    def has_coverage_counters(self) -> bool:
        """Return whether the executable was built with `go build -cover`, which its build information records."""
        return _contains_bytes(self.get_executable(), b"\nbuild\t-cover=true\n")


@dataclass(frozen=True)
class YuniKorn:
    """One build of YuniKorn. `version` is its release, or "" for an unknown build."""

    scheduler: Component
    admission: Component | None
    version: str
    has_shim: bool = True


def resolve_yunikorn(settings: Settings) -> YuniKorn:
    """Fetch or build the YuniKorn that `settings` selects."""
    source = settings.yunikorn
    version = check_release(settings.yunikorn_version, "--yunikorn-version")
    if settings.cluster == "existing":
        return YuniKorn(Component(SCHEDULER, Path()), None, version)
    if source == "core":
        return YuniKorn(Component(SCHEDULER, tools.get_embedded_core()), None, EMBEDDED_CORE_RELEASE, has_shim=False)
    if re.fullmatch(r"v?[\d.]+", source):
        return _fetch_release(source.removeprefix("v"), settings)
    path = Path(source).expanduser()
    admission = None
    if path.exists() or source.startswith(("/", ".", "~")) or ":" not in source:
        scheduler = Component(SCHEDULER, _validate_executable(path))
        admission_path = path.with_name(ADMISSION)
        if admission_path.exists():
            admission = Component(ADMISSION, _validate_executable(admission_path))
    else:
        scheduler = _fetch_component(SCHEDULER, source, settings)
        # YuniKorn's Makefile tags its two images scheduler-X and admission-X.
        if ":scheduler-" in source and "@" not in source:
            admission = _fetch_component(ADMISSION, source.replace(":scheduler-", ":admission-"), settings)
    return YuniKorn(scheduler, admission, version)


def _fetch_release(version: str, settings: Settings) -> YuniKorn:
    if version not in RELEASES:
        raise SetupError(f"YuniKorn {version} is not a known release. {USAGE_HINT}")
    repository = images.get_mirrored_name("apache/yunikorn", settings)
    scheduler = _fetch_component(SCHEDULER, f"{repository}:scheduler-{version}", settings, tag_is_immutable=True)
    admission = _fetch_component(ADMISSION, f"{repository}:admission-{version}", settings, tag_is_immutable=True)
    return YuniKorn(scheduler, admission, version)


def _fetch_component(name: str, image: str, settings: Settings, *, tag_is_immutable: bool = False) -> Component:
    return Component(name, images.fetch_image_archive(image, settings, tag_is_immutable=tag_is_immutable), image)


def _validate_executable(path: Path) -> Path:
    """Return the absolute `path`. Raises SetupError unless it is a YuniKorn executable for this architecture."""
    if not path.is_file():
        raise SetupError(f"{path} is not a file. {USAGE_HINT}")
    if not os.access(path, os.R_OK | os.X_OK):
        raise SetupError(f"{path} is not executable: run `chmod +rx` on it.")
    # A Go executable contains the names of its packages, even when stripped.
    if path.name == ADMISSION:
        role = "admission controller"
        expected_symbol = b"/pkg/admission."
    else:
        role = "scheduler"
        expected_symbol = b"yunikorn-core/pkg/entrypoint."
    architecture = tools.get_architecture()
    with path.open("rb") as file:
        header = file.read(20).ljust(20)
        (machine,) = struct.unpack_from("<H", header, 18)
        if not header.startswith(b"\x7fELF") or ELF_MACHINES.get(machine) != architecture:
            raise SetupError(
                f"{path} is not a program for Linux on {architecture}: "
                f"build YuniKorn with GOOS=linux GOARCH={architecture}."
            )
    if not _contains_bytes(path, expected_symbol):
        raise SetupError(f"{path} is not YuniKorn's {role}. {USAGE_HINT}")
    return path.absolute()


def _contains_bytes(path: Path, expected: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(expected) >= 0
