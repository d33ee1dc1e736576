"""--keep-cluster on the local cluster."""

import json
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from pytest_yunikorn.cli import main
from pytest_yunikorn.cluster.handover import SOCKET_FILE, claim_cluster, hand_over_cluster, stop_kept_clusters
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.runtime_directory import open_runtime_directory
from pytest_yunikorn.programs.process_group import ProcessGroup

SUITE = """
    import json, pathlib

    def test_pod_runs(cluster, queue):
        backend = cluster.context.backend
        pids = {process.name: process.pid for process in [*backend.support_processes, backend.scheduler.service]}
        pathlib.Path("pids.json").write_text(json.dumps(pids))
        assert not backend.api.get("/api/v1/pods")["items"]
        cluster.nodes(1)
        queue.submit().wait_running()

    def test_fails(cluster, queue):
        test_pod_runs(cluster, queue)
        os.kill(cluster.context.backend.scheduler.service.pid, signal.SIGKILL)

    def test_leaves_a_node(cluster, queue):
        test_pod_runs(cluster, queue)
        cluster.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "unlabeled"}})

    def test_is_killed(cluster, queue):
        test_pod_runs(cluster, queue)
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def runtime_root(tmp_path, monkeypatch):
    """The parent of the runtime directories, which no other test shares."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield tmp_path / f"pytest-yunikorn-{os.getuid()}"
    stop_kept_clusters()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_exit(*pids):
    wait_until(f"the processes {pids} to exit", lambda: not any(map(is_running, pids)))


def keep_sleep_process(timeout):
    """Hand over a process group with one process, and return that process's id."""
    with open_runtime_directory("kept") as directory, ProcessGroup() as group:
        pid = group.start(["sleep", "600"]).pid
        hand_over_cluster(directory, [group.channel_descriptor], timeout)
        group.detach()
    return pid


def test_only_one_run_claims_a_cluster(runtime_root):
    pid = keep_sleep_process(timeout=600)
    with ExitStack() as first_run, ExitStack() as second_run:
        assert claim_cluster(first_run).directory == runtime_root / "kept"
        assert claim_cluster(second_run) is None
        assert stop_kept_clusters() == 0
        assert is_running(pid)
    wait_for_exit(pid)
    assert not (runtime_root / "kept").exists()


def test_idle_cluster_ends_by_itself(runtime_root):
    wait_for_exit(keep_sleep_process(timeout=0.1))
    assert not (runtime_root / "kept" / SOCKET_FILE).exists()


def test_down_ends_an_idle_cluster(capsys):
    pid = keep_sleep_process(timeout=600)
    assert main(["down"]) == 0
    assert capsys.readouterr().out == "kept clusters stopped: 1\n"
    wait_for_exit(pid)


def test_consecutive_runs(run_suite, scheduler_option, pytester, runtime_root):
    program = Path(shutil.copy(scheduler_option.removeprefix("--yunikorn="), pytester.path / "scheduler"))

    def run_test(name, *options, expected_status=0):
        """Return the ids of the processes that the test has used."""
        result = run_suite(SUITE, f"--yunikorn={program}", "--keep-cluster", "-k", name, *options)
        assert result.ret == expected_status
        return json.loads(Path("pids.json").read_text())

    def get_idle_scheduler_pid():
        (state_file,) = runtime_root.glob("*/state.json")
        return json.loads(state_file.read_text())["processes"]["yunikorn-scheduler"]["pid"]

    first_pids = run_test("test_pod_runs")
    assert not is_running(first_pids["yunikorn-scheduler"])

    # The reapers of the idle cluster, which would forward its ports, have no socket in our network namespace.
    idle_pid = get_idle_scheduler_pid()
    for pid in idle_pid, first_pids["etcd"]:
        assert not psutil.Process(os.getpgid(pid)).net_connections()

    # The next run uses that scheduler, and reports its crash.
    expected_pids = first_pids | {"yunikorn-scheduler": idle_pid}
    assert run_test("test_fails", expected_status=1) == expected_pids
    (report,) = Path("build/e2e").glob("**/record.json")
    assert json.loads(report.read_text())["schedulerFailure"]["kind"] == "exit"

    # Other content, with the same size and modification time, replaces only the scheduler.
    idle_pid = get_idle_scheduler_pid()
    old_status = program.stat()
    program.write_bytes(program.read_bytes().replace(b"Starting scheduler", b"STARTING scheduler"))
    os.utime(program, ns=(old_status.st_atime_ns, old_status.st_mtime_ns))
    pids = run_test("test_pod_runs")
    assert pids["kube-apiserver"] == first_pids["kube-apiserver"]
    assert pids["yunikorn-scheduler"] != idle_pid

    # So do other settings. A run that is killed ends the cluster.
    idle_pid = get_idle_scheduler_pid()
    pids = run_test("test_is_killed", "--yunikorn-set=log.level=WARN", expected_status=-signal.SIGKILL)
    assert pids["kube-apiserver"] == first_pids["kube-apiserver"]
    assert pids["yunikorn-scheduler"] != idle_pid
    wait_for_exit(idle_pid, *pids.values())
    assert stop_kept_clusters() == 0
    assert not any(path.is_dir() for path in runtime_root.iterdir())


def test_cluster_with_a_leftover_object_is_not_kept(run_suite):
    run_suite(SUITE, "--keep-cluster", "-k", "test_leaves_a_node").assert_outcomes(passed=1)
    assert stop_kept_clusters() == 0
