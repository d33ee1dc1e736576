"""Fixtures that run the product from outside, as a user would."""

import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import pytest

from docs.generate_key_table import collect_marks
from pytest_yunikorn.cluster.launch import prepare_backend
from pytest_yunikorn.programs.cache import get_cache_root
from pytest_yunikorn.settings import Settings


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """Remove the settings that the environment has."""
    for name in list(os.environ):
        if name.startswith("YUNIKORN_E2E_") and name != "YUNIKORN_E2E_CACHE":
            monkeypatch.delenv(name)
    # A test that falls back on the default release must not go to Docker Hub for it.
    monkeypatch.setenv("YUNIKORN_E2E_YUNIKORN_REGISTRY", "127.0.0.1:1")


@pytest.fixture(scope="session")
def e2e_marks():
    """The marks in e2e/ that a list must agree with."""
    return collect_marks()


@pytest.fixture(scope="session")
def warm_cache():
    """The program cache, filled with what the embedded core needs."""
    prepare_backend(Settings(cluster="local", yunikorn="core"))
    return get_cache_root()


@pytest.fixture
def command():
    """The command line that starts yunikorn-e2e."""
    return [sys.executable, "-c", "from pytest_yunikorn.cli import main; exit(main())"]


@pytest.fixture
def scheduler_option():
    """The option that selects the real YuniKorn on PATH. Without one, the test is skipped."""
    if not (program := shutil.which("yunikorn-scheduler")):
        pytest.skip("it needs a yunikorn-scheduler on PATH")
    return f"--yunikorn={program}"


@pytest.fixture
def best_build_option():
    """The option that selects the real YuniKorn on PATH, or else the embedded core."""
    return f"--yunikorn={shutil.which('yunikorn-scheduler') or 'core'}"


@pytest.fixture
def run_suite(warm_cache, pytester, monkeypatch, tmp_path):
    """A function that runs a user's test file on a local cluster, by default with the embedded core."""
    monkeypatch.setenv("YUNIKORN_E2E_CACHE", str(warm_cache))
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run_pytest(source, *options, stdin=b""):
        header = "import os, signal, time, pytest\npytestmark = pytest.mark.embedded_core\n"
        pytester.makepyfile(test_mine=header + textwrap.dedent(source))
        arguments = ["-m", "pytest", f"--basetemp={tmp_path / 'base'}", "--cluster=local", "--yunikorn=core", *options]
        return pytester.run(sys.executable, *arguments, timeout=240, stdin=stdin)

    return run_pytest


@pytest.fixture
def start_up(warm_cache, command, tmp_path, monkeypatch):
    """A function that starts `yunikorn-e2e up` with options, and returns its process and the values that it prints."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("YUNIKORN_E2E_CACHE", str(warm_cache))  # pytester changes HOME.
    with ExitStack() as cleanup:

        def start_process(*options):
            arguments = [*command, "up", "--cluster=local", *options]
            process = subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            lines = takewhile(lambda line: not line.startswith("Ctrl-C"), process.stdout)
            return process, dict(line.strip().split(": ", 1) for line in lines if ": " in line)

        yield start_process


@pytest.fixture
def up(start_up):
    """A running `yunikorn-e2e up` with the embedded core: its process, its kubeconfig and its REST address."""
    process, values = start_up("--yunikorn=core")
    return process, Path(values["kubeconfig"]), values["REST"]
