"""Support for --pdb and --yunikorn-pause-on-failure."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType

import pytest

_TEST_FRAME = pytest.StashKey[FrameType]()
_FRAMEWORK_PACKAGES = ("pytest_yunikorn", "_pytest", "pluggy", "contextlib")


@contextmanager
def capture_test_frame(item: pytest.Item) -> Iterator[None]:
    """Under --pdb, keep the frame of the test function, whose variables would otherwise be freed when it returns."""
    if not (item.config.getoption("usepdb", False) and isinstance(item, pytest.Function)):
        yield
        return
    code = getattr(inspect.unwrap(item.function), "__code__", None)
    original_profiler = sys.getprofile()

    def keep_frame(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code is code:
            item.stash[_TEST_FRAME] = frame
            sys.setprofile(original_profiler)

    sys.setprofile(keep_frame)
    try:
        yield
    finally:
        sys.setprofile(original_profiler)
        if _TEST_FRAME in item.stash:
            del item.stash[_TEST_FRAME]


def build_user_traceback(item: pytest.Item, error: BaseException | None) -> TracebackType | None:
    """Return a traceback that ends in the test or fixture that `error` left, or else in the returned test function."""
    entry = error.__traceback__ if error else None
    while entry:
        if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _FRAMEWORK_PACKAGES:
            return TracebackType(None, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        entry = entry.tb_next
    if frame := item.stash.get(_TEST_FRAME, None):
        return TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
    return None


def write_lines(config: pytest.Config, lines: list[str]) -> None:
    """Print `lines` in bold, past pytest's capture."""
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        for line in lines:
            terminal.write_line(line, bold=True)
        terminal.flush()


def wait_for_enter(config: pytest.Config) -> None:
    """Block until standard input has a line or ends."""
    if capture_manager := config.pluginmanager.get_plugin("capturemanager"):
        capture_manager.suspend_global_capture(in_=True)  # The next test phase resumes it.
    write_lines(config, ["Paused. Press Enter to clean up and continue, or Ctrl-C to end the run."])
    sys.stdin.readline()
