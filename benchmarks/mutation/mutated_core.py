"""Builds the embedded core with every mutant of the core's scheduler packages behind a run-time switch."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.cache import get_cache_entry

SOURCE_DIRECTORY = Path(__file__).parent
CORE_MODULE = "github.com/apache/yunikorn-core"
MUTATED_DIRECTORY = "pkg/scheduler"


@dataclass(frozen=True)
class Mutant:
    """One change to the core. `file` is relative to `MUTATED_DIRECTORY`."""

    id: int
    file: str
    line: int
    column: int
    function: str
    operator: str

    @property
    def name(self):
        """The location and the operator, which identify the mutant in one release of the core."""
        return f"{self.file}:{self.line}:{self.column}:{self.operator}"


@dataclass(frozen=True)
class MutatedCore:
    """The executable, its mutants, and the directory of their original source."""

    executable: Path
    mutants: list[Mutant]
    source_directory: Path


def get_mutated_core():
    """Return the mutated core, which is rebuilt whenever the generator or the embedded core changes."""
    sources = sorted([*SOURCE_DIRECTORY.rglob("*.go"), *tools.EMBEDDED_SOURCE.iterdir()])
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]
    directory = get_cache_entry(f"mutated-core-{digest}", "building the mutated core", build_mutated_core)
    source_directory = directory / "core" / MUTATED_DIRECTORY
    mutants = []
    for fields in json.loads((directory / "mutants.json").read_text()):
        fields["file"] = Path(fields["file"]).relative_to(source_directory).as_posix()
        mutants.append(Mutant(**fields))
    return MutatedCore(directory / "yunikorn-core", mutants, source_directory)


def build_mutated_core(directory):
    """Write the executable `yunikorn-core` and `mutants.json` to `directory`."""
    module_directory = shutil.copytree(tools.EMBEDDED_SOURCE, directory / "embedded")

    def run_go(*arguments):
        return tools.run_go(*arguments, cwd=module_directory)

    # Go refuses an overlay for a path in the module cache, so the module is replaced by a link to it.
    core_directory = directory / "core"
    core_directory.symlink_to(json.loads(run_go("mod", "download", "-json", CORE_MODULE))["Dir"])
    run_go("mod", "edit", f"-replace={CORE_MODULE}={core_directory}")

    packages_file = directory / "packages.json"
    packages_file.write_text(run_go("list", "-json", "-deps", "-export", f"{CORE_MODULE}/{MUTATED_DIRECTORY}/..."))
    copy_directory = directory / "copies"
    copy_directory.mkdir()
    arguments = [packages_file, f"{CORE_MODULE}/pkg/switches", copy_directory]
    generated = json.loads(tools.run_go("run", "./generator", *arguments, cwd=SOURCE_DIRECTORY))
    (directory / "mutants.json").write_text(json.dumps(generated["mutants"]))

    replacements = generated["copies"]
    replacements[str(core_directory / "pkg/switches/switches.go")] = str(SOURCE_DIRECTORY / "switches/switches.go")
    overlay_file = directory / "overlay.json"
    overlay_file.write_text(json.dumps({"Replace": replacements}))
    run_go("build", f"-overlay={overlay_file}", "-o", directory / "yunikorn-core", ".")
