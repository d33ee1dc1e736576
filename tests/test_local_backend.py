"""The local backend with a real YuniKorn."""

import base64
import gzip
import os
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path

import pytest

from pytest_yunikorn.cluster.launch import get_system_under_test, launch_backend
from pytest_yunikorn.cluster.rest import SchedulerDown
from pytest_yunikorn.settings import Settings

SCHEDULER = shutil.which("yunikorn-scheduler")
pytestmark = pytest.mark.skipif(not SCHEDULER, reason="it needs yunikorn-scheduler on PATH")


@pytest.fixture(scope="module")
def backend():
    settings = Settings(
        cluster="local", yunikorn=SCHEDULER, yunikorn_env=("GOMAXPROCS=3",), yunikorn_set=("log.level=DEBUG",)
    )
    with launch_backend(settings) as started_backend:
        yield started_backend


def test_environment_and_config_overrides_survive_a_reset(backend):
    backend.reset_scheduler()
    service = backend.scheduler.service
    assert b"GOMAXPROCS=3" in Path(f"/proc/{service.pid}/environ").read_bytes().split(b"\0")
    assert backend.rest.get("config")["Extra"]["log.level"] == "DEBUG"
    assert "DEBUG" in service.read_log()


def test_restored_configuration_has_no_binary_data(backend):
    backend.config.store(backend.base_config, {"example.gz": base64.b64encode(gzip.compress(b"value")).decode()})
    backend.restore_config(scheduler_is_consistent=True)
    assert "binaryData" not in backend.api.get("/api/v1/namespaces/yunikorn/configmaps/yunikorn-configs")


@pytest.mark.parametrize("resource", ["resourceclaimtemplates", "devicetaintrules"])
def test_scheduler_may_list_what_the_main_branch_waits_for(backend, resource):
    attributes = {"group": "resource.k8s.io", "resource": resource, "verb": "list"}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
    review["spec"] = {"user": backend.scheduler_user, "resourceAttributes": attributes}
    assert backend.api.create(review)["status"]["allowed"]


def test_kwok_cannot_load_the_users_configuration(backend):
    (kwok,) = [process for process in backend.support_processes if process.name == "kwok"]
    variable = f"KWOK_WORKDIR={backend.runtime_directory}/kwok"
    assert variable in Path(f"/proc/{kwok.pid}/environ").read_text().split("\0")


@pytest.mark.parametrize("template", ["checksum: {checksum}\n{partitions}", "{partitions}checksum: {checksum}\n"])
def test_reload_of_a_configuration_with_a_checksum_is_detected(backend, template):
    partitions = "partitions:\n- {name: default, queues: [{name: root, queues: [{name: pasted}]}]}\n"
    queues_yaml = template.format(checksum="A" * 64, partitions=partitions)
    backend.config.store({"queues.yaml": queues_yaml})
    reload = backend.config.wait_live(queues_yaml, 0)
    assert [queue.path for queue in reload.root.children] == ["root.pasted"]


def test_newer_reported_release_is_an_unknown_build(backend, monkeypatch, capsys):
    monkeypatch.delenv("PYTEST_XDIST_TESTRUNUID", raising=False)
    monkeypatch.setattr(backend.rest, "get", lambda _: [{"rmBuildInformation": [{"buildVersion": "9.9.9"}]}])
    assert get_system_under_test(backend).release == ""
    assert "9.9.9 is newer than" in capsys.readouterr().err


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_stopped_scheduler_is_down(backend, monkeypatch, signal_number):
    pid = backend.scheduler.service.pid
    os.kill(pid, signal_number)
    # Signals are asynchronous, and a thread that still runs can respond.
    os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    with monkeypatch.context() as patch:
        patch.setattr(backend.rest, "timeout", 0.5)
        with pytest.raises(SchedulerDown):
            backend.rest.config()
    backend.scheduler.restart()


def test_cluster_starts_from_the_cached_etcd_log(backend):
    start_time = datetime.now(UTC).replace(microsecond=0)
    with launch_backend(backend.settings) as other_backend:
        namespace = other_backend.api.get("/api/v1/namespaces/default")
    assert datetime.fromisoformat(namespace["metadata"]["creationTimestamp"]) < start_time
