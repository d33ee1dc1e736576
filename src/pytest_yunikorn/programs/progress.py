"""The progress display of every long job, on standard error: animated on a terminal, and plain lines elsewhere.

with show_progress("exploring", total=seconds) as task:
    task.update(completed=elapsed, detail="41 scenarios")
    report_notice("new finding: O6a")
"""

import hashlib
import multiprocessing
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import platformdirs

from pytest_yunikorn.programs.periodic import run_periodically

if TYPE_CHECKING:
    from rich.progress import Progress

PREFIX = "yunikorn-e2e:"
# Seconds between two plain lines for one task, and between two frames on a terminal.
LINE_INTERVAL = 10.0
FRAME_INTERVAL = 0.1
CLAIM_RETENTION = 24 * 3600


@dataclass
class ProgressTask:
    """The state of one job. `update` is cheap and thread-safe, because a timer does the rendering."""

    description: str
    total: float | None = None
    completed: float = 0
    detail: str = ""
    start_time: float = field(default_factory=time.monotonic)

    def update(self, *, completed: float | None = None, detail: str | None = None) -> None:
        """Set the amount of `total` that is `completed`, or the `detail` text."""
        if completed is not None:
            self.completed = completed
        if detail is not None:
            self.detail = detail

    def format_status(self) -> str:
        """Return the description with the elapsed time, the percentage and the detail."""
        parts = [f"{time.monotonic() - self.start_time:.0f} s"]
        if self.total:
            parts.append(f"{min(self.completed / self.total, 1):.0%}")
        if self.detail:
            parts.append(self.detail)
        return f"{self.description} ({', '.join(parts)})"


@contextmanager
def show_progress(
    description: str, total: float | None = None, *, once_per_run: bool = False, animate: bool = True
) -> Iterator[ProgressTask]:
    """Show `description` while the block runs. Blocks may be nested.

    With `once_per_run`, only the first pytest-xdist worker to reach this `description` shows it. Pass `animate=False`
    if a child process writes to the terminal during the block.
    """
    task = ProgressTask(description, total)
    with ExitStack() as display:
        if not once_per_run or _claim_message(description):
            if animate and _owns_terminal():
                display.enter_context(_animate_task(task))
            else:
                _print_line(description)
                display.enter_context(run_periodically(LINE_INTERVAL, lambda: _print_line(task.format_status())))
        yield task


def report_notice(message: str) -> None:
    """Print `message` on a line of its own, above any animation. Of pytest-xdist's workers only the first prints it."""
    if _claim_message(message):
        _print_line(message)


def get_run_id() -> str:
    """Return the id that the workers of one pytest-xdist run share, or "" outside a worker."""
    return os.environ.get("PYTEST_XDIST_TESTRUNUID", "")


def _print_line(text: str) -> None:
    # One write, so that lines from several processes do not interleave.
    sys.stderr.write(f"{PREFIX} {text}\n")
    sys.stderr.flush()


def _owns_terminal() -> bool:
    """Animations from several processes would overwrite each other."""
    is_worker = bool(get_run_id()) or multiprocessing.parent_process() is not None
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not is_worker


@cache
def _get_display() -> "Progress":
    # Imported here because most runs never animate.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (SpinnerColumn(), BarColumn(bar_width=12), TextColumn("{task.description}", markup=False))
    # Redirected output goes to the console, which is standard error, so a piped standard output is left alone.
    return Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    )


@contextmanager
def _animate_task(task: ProgressTask) -> Iterator[None]:
    display = _get_display()
    task_id = display.add_task(task.description, total=task.total)
    display.start()

    def render_frame() -> None:
        display.update(task_id, description=task.format_status(), completed=task.completed, refresh=True)

    try:
        with run_periodically(FRAME_INTERVAL, render_frame):
            yield
    finally:
        display.remove_task(task_id)
        if not display.task_ids:
            display.stop()


def _claim_message(message: str) -> bool:
    """Return whether no other worker of this run has claimed `message`. A claim is an exclusively created file."""
    if not get_run_id():
        return True
    claims_root = platformdirs.user_cache_path("pytest-yunikorn") / "progress"
    run_directory = claims_root / _hash_text(get_run_id())
    # With a read-only home directory every worker shows the message, which is better than none.
    with suppress(OSError):
        run_directory.mkdir(parents=True, exist_ok=True)
        try:
            (run_directory / _hash_text(message)).touch(exist_ok=False)
        except FileExistsError:
            return False
        for directory in claims_root.iterdir():
            if directory.stat().st_mtime < time.time() - CLAIM_RETENTION:
                shutil.rmtree(directory)
    return True


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
