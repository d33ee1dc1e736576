"""Platforms and CI settings that cannot run here. Downloads and builds are replaced by their arguments."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from pytest_yunikorn.programs import tools
from pytest_yunikorn.settings import DEFAULT_KUBERNETES

ROOT = Path(__file__).parents[1]


@pytest.fixture
def cache_entry_names(monkeypatch):
    """Make each program's path the name of its cache entry, and fetch nothing."""
    monkeypatch.setattr(tools, "get_cache_entry", lambda name, *_: Path(name))


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ("x86_64", ["etcd-3.4.16", f"kubernetes-server-{DEFAULT_KUBERNETES}"]),
        ("aarch64", [f"etcd-{tools.ETCD_MODULE_VERSION}", "kubernetes-server-1"]),
    ],
)
def test_arm_gets_the_programs_that_exist_for_it(cache_entry_names, monkeypatch, machine, expected):
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert [tools.get_etcd().parts[0], tools.get_kubernetes_servers(DEFAULT_KUBERNETES).parts[0]] == expected


@pytest.mark.parametrize(("version", "expected"), [("1.35.0", "kubernetes-kind-0.31.0"), ("1.36", "kind-0.33.0")])
def test_kind_is_new_enough_for_the_kubernetes_version(cache_entry_names, version, expected):
    assert tools.get_kind(version).parts[0] == expected


def test_make_falls_back_to_the_embedded_core_on_the_local_cluster(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, statement in ("yunikorn-e2e", "exit 4"), ("pytest", 'echo "$YUNIKORN_E2E_CLUSTER: $*"'):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{statement}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / ".ready").touch()
    command = ["make", "--silent", f"--directory={ROOT}", f"VENV={tmp_path}", f"--old-file={tmp_path}/.ready", "e2e"]
    result = subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True, check=True)
    last_line = result.stdout.splitlines()[-1]
    assert last_line.startswith("local: e2e/ ")
    assert last_line.endswith(" --yunikorn core")


def list_workflow_steps(action):
    """Return each step that uses the repository's `action`, with its job."""
    workflows = [yaml.safe_load(path.read_text()) for path in (ROOT / ".github" / "workflows").glob("*.yml")]
    jobs = [job for workflow in workflows for job in workflow["jobs"].values()]
    return [(job, step) for job in jobs for step in job["steps"] if step.get("uses") == f"./.github/actions/{action}"]


def test_suite_is_interrupted_before_its_job_is_cancelled():
    margins = [job["timeout-minutes"] - step["with"]["timeout-minutes"] for job, step in list_workflow_steps("e2e")]
    assert min(margins) >= 5


def test_jobs_share_few_cache_keys():
    keys = {step["with"]["cache-key"] for _, step in list_workflow_steps("setup")}
    keys |= {step["with"]["cluster"] for _, step in list_workflow_steps("e2e")}
    assert keys == {"checks", "kind", "local"}
