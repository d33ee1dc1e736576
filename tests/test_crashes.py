"""A program that dies or hangs during a test is named, and a killed run leaves nothing behind."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.runtime_directory import open_runtime_directory


@pytest.mark.parametrize(
    ("program", "signal_name", "expected_text"),
    [
        ("etcd", "SIGKILL", "etcd was killed by SIGKILL. Its last lines:"),
        ("kube-apiserver", "SIGSTOP", "kube-apiserver hangs"),
        ("kwok", "SIGSTOP", "kwok hangs"),
        ("yunikorn-scheduler", "SIGSTOP", "ALIVE "),
    ],
)
def test_program_that_stops_is_named_and_the_next_test_works(run_suite, program, signal_name, expected_text):
    result = run_suite(
        f"""
        def test_victim(cluster, queue):
            cluster.nodes(1)
            backend = cluster.context.backend
            processes = [*backend.support_processes, backend.scheduler.service]
            (process,) = [each for each in processes if each.name == "{program}"]
            os.kill(process.pid, signal.{signal_name})
            queue.submit().wait_running()

        def test_next(cluster, queue):
            cluster.nodes(1)
            queue.submit().wait_running()
        """,
        "--durations=3",
    )
    result.assert_outcomes(failed=1, passed=1)
    assert expected_text in result.stdout.str()
    assert ("violated" in result.stdout.str()) == (program == "yunikorn-scheduler")


def list_descendants(pid):
    children = [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    return [*children, *(each for child in children for each in list_descendants(child))]


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_run_is_cleaned_up_and_a_live_run_is_not(up, signal_number):
    process, kubeconfig, _ = up
    children = list_descendants(process.pid)
    with open_runtime_directory("another"):
        assert len(children) == 6
        assert kubeconfig.exists()
    process.send_signal(signal_number)
    process.wait()
    wait_until("the children to end", lambda: not any(map(is_running, children)), timeout=10)
    with open_runtime_directory("another"):
        assert not kubeconfig.parent.exists()


def test_cluster_listens_on_loopback_only_and_can_be_checked_live(up, command):
    process, kubeconfig, rest = up
    sockets = {
        os.readlink(file)
        for pid in list_descendants(process.pid)
        for file in Path(f"/proc/{pid}/fd").iterdir()
        if file.exists()
    }
    rows = [row.split() for table in ("tcp", "tcp6") for row in Path(f"/proc/net/{table}").read_text().splitlines()[1:]]
    listening = [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert listening == ["0100007F"] * 2
    result = subprocess.run(
        [*command, "check", f"--kubeconfig={kubeconfig}", f"--url={rest}"], capture_output=True, text=True
    )
    assert (result.returncode, "Holds" in result.stdout) == (0, True)
