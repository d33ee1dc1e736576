"""A cache entry is populated once, completely, and by the process that reports it."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.programs.cache import get_cache_entry

POPULATE_SCRIPT = """
import os, signal, sys, time
from pytest_yunikorn.programs.cache import get_cache_entry

def populate(directory):
    (directory / f"pid-{os.getpid()}").touch()
    if sys.argv[1] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(1.5)

print(*[file.name for file in get_cache_entry("entry", "building", populate).glob("pid-*")])
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("YUNIKORN_E2E_CACHE", str(tmp_path))


def populate_in_subprocess(mode):
    return subprocess.run([sys.executable, "-c", POPULATE_SCRIPT, mode], capture_output=True, text=True)


def test_concurrent_workers_populate_and_report_an_entry_once(monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_TESTRUNUID", "one-run")
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(populate_in_subprocess, ["complete"] * 4))
    (file_names,) = {result.stdout for result in results}
    assert len(file_names.split()) == 1
    assert "".join(result.stderr for result in results) == "yunikorn-e2e: building\n"


def test_incomplete_entry_is_populated_again(tmp_path):
    assert populate_in_subprocess("crash").returncode == -signal.SIGKILL
    (stale_file,) = (tmp_path / "entry").iterdir()
    assert len(populate_in_subprocess("complete").stdout.split()) == 1
    assert not stale_file.exists()


def test_cache_hit_shows_no_progress(capsys):
    for _ in range(2):
        get_cache_entry("entry", "fetching a package", lambda directory: None)
    assert capsys.readouterr().err == "yunikorn-e2e: fetching a package\n"


def test_full_disk_is_reported_before_any_download(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(SetupError, match=r"is full, with 1 MiB free.*YUNIKORN_E2E_CACHE"):
        get_cache_entry("entry", "fetching", pytest.fail)
