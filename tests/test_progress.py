"""The progress display, with and without a terminal."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.programs import progress


@pytest.fixture(autouse=True)
def outside_xdist(monkeypatch, tmp_path):
    monkeypatch.delenv("PYTEST_XDIST_TESTRUNUID", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_plain_lines_repeat_with_the_current_state(capfd, monkeypatch):
    monkeypatch.setattr(progress, "LINE_INTERVAL", 0.01)
    with progress.show_progress("exploring", total=8) as task:
        task.update(completed=2, detail="41 scenarios")
        wait_until("a status line", lambda: " s, 25%, 41 scenarios)\n" in capfd.readouterr().err, timeout=10)


def test_each_line_appears_once_per_xdist_run(capsys, monkeypatch):
    for run_id in ("first", "first", "second"):
        monkeypatch.setenv("PYTEST_XDIST_TESTRUNUID", run_id)
        with progress.show_progress("starting", once_per_run=True):
            progress.report_notice("a notice")
    assert capsys.readouterr().err == "yunikorn-e2e: starting\nyunikorn-e2e: a notice\n" * 2


def test_terminal_is_animated_and_standard_output_stays_clean():
    script = (
        "from pytest_yunikorn.programs.progress import show_progress\n"
        "with show_progress('fetching [bold]'), show_progress('nested'):\n"
        "    print('result')\n"
        "    input()\n"
    )
    controller, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe, stderr=terminal, env=env) as process:
        os.close(terminal)
        screen = b""
        with suppress(OSError):  # The process has exited.
            while b"nested (" not in screen:
                screen += os.read(controller, 4096)
        assert process.communicate(b"\n")[0] == b"result\n"
    os.close(controller)
    assert b"fetching [bold]" in screen
    assert b"\x1b[" in screen
