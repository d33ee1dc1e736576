"""Collects the statement coverage of a program that was built with `go build -cover`."""

import shutil
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_yunikorn.cluster.services import Process
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.process_group import ProcessGroup

# Both are in the output directory. The first is the program's GOCOVERDIR.
COUNTER_DIRECTORY = "go-coverage"
PROFILE_FILE = "coverage.out"
# Seconds. The shim waits up to 5 s for its dispatcher to stop.
EXIT_TIMEOUT = 10


class CoveredProcess(Process):
    """A process that writes coverage counters below `output_directory`. Go writes them only on a clean exit."""

    def __init__(
        self,
        process_group: ProcessGroup,
        directory: Path,
        name: str,
        executable: Path,
        env: Mapping[str, str],
        output_directory: Path,
    ) -> None:
        counter_directory = output_directory.absolute() / COUNTER_DIRECTORY
        counter_directory.mkdir(parents=True, exist_ok=True)
        super().__init__(process_group, directory, name, [executable], {**env, "GOCOVERDIR": str(counter_directory)})

    def stop(self, reason: str = "") -> None:
        """Send SIGTERM, and kill the process if it has not exited after `EXIT_TIMEOUT`."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_TIMEOUT)
        super().stop(reason)


@dataclass
class StatementCounts:
    """The number of statements in a package, and how many of them were executed."""

    total: int = 0
    covered: int = 0


def delete_counters(output_directory: Path) -> None:
    """Delete the counters in `output_directory`, so that no later run includes them."""
    shutil.rmtree(output_directory / COUNTER_DIRECTORY, ignore_errors=True)


def write_profile(output_directory: Path) -> Path | None:
    """Merge the counters in `output_directory` into a text profile and return its path, or None if there are none."""
    counter_directory = output_directory / COUNTER_DIRECTORY
    if not any(counter_directory.glob("covcounters.*")):
        return None
    profile = output_directory / PROFILE_FILE
    tools.run_go("tool", "covdata", "textfmt", f"-i={COUNTER_DIRECTORY}", f"-o={PROFILE_FILE}", cwd=output_directory)
    delete_counters(output_directory)
    return profile


def format_coverage_lines(profile: Path) -> list[str]:
    """Return a heading, and a line with the statement coverage of each package in `profile`."""
    counts_by_package: dict[str, StatementCounts] = defaultdict(StatementCounts)
    # After the mode line, each line is "FILE:RANGE STATEMENTS HITS".
    for line in profile.read_text().splitlines()[1:]:
        location, statement_count, hit_count = line.rsplit(" ", 2)
        counts = counts_by_package[str(PurePosixPath(location).parent)]
        counts.total += int(statement_count)
        if int(hit_count) > 0:
            counts.covered += int(statement_count)
    lines = [f"statement coverage ({profile}):"]
    for package, counts in sorted(counts_by_package.items()):
        if counts.total > 0:
            lines.append(f"{counts.covered / counts.total:7.1%} of {counts.total:5}  {package}")
    return lines
