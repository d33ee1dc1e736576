"""An unsuitable machine or an invalid option gives one short message with the cause and the remedy."""

import os
import shutil
import socket
import subprocess

import pytest

from pytest_yunikorn.cli import main
from tests.test_images import build_fake_executable


def get_fetch_error(capsys, *options):
    assert main(["fetch", *options]) == 2
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--yunikorn=1.99.0"], "1.99.0 is not a known release. Give a release (1.6.0,"),
        (["--yunikorn=./nothing"], "nothing is not a file"),
        ([f"--yunikorn={shutil.which('ls')}"], "is not YuniKorn's scheduler"),
        (["--yunikorn=core", "--yunikorn-version=new"], "give a release such as"),
        (["--kubernetes=latest"], "give a version such as 1.33"),
        (["--yunikorn=core", "--kubernetes=1.99"], "conda-forge has no kubernetes-server 1.99"),
        (["--cluster=existing"], "needs --kubeconfig FILE or --yunikorn-context NAME"),
        (["--kubeconfig=file"], "go with --cluster existing"),
        (["--yunikorn-timers=slow"], "use one of: fast, stock"),
    ],
)
def test_invalid_option(warm_cache, capsys, options, cause):
    assert cause in get_fetch_error(capsys, "--cluster=local", *options)


@pytest.mark.parametrize(
    "content", [b"\xcf\xfa\xed\xfe" + bytes(99), b"", build_fake_executable("arm64", "")], ids=["macOS", "empty", "arm"]
)
def test_executable_for_another_platform(warm_cache, capsys, tmp_path, monkeypatch, content):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    (tmp_path / "program").write_bytes(content)
    (tmp_path / "program").chmod(0o755)
    assert "build YuniKorn with GOOS=linux GOARCH=amd64" in get_fetch_error(
        capsys, "--cluster=local", f"--yunikorn={tmp_path}/program"
    )


def test_unsupported_platform(capsys, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    assert "needs Linux, and this is darwin: start Docker" in get_fetch_error(capsys, "--cluster=local")
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    assert "riscv64 machines are not supported" in get_fetch_error(capsys, "--cluster=local")


def test_stopped_container_engine(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    assert "Start Docker or, on Linux, use --cluster local" in get_fetch_error(capsys, "--cluster=kind")


def test_forbidden_user_namespaces(command):
    # The limit is set inside a user namespace of the test's own, so the host is unchanged.
    forbid_namespaces = [
        "unshare",
        "--user",
        "--map-root-user",
        "sh",
        "-c",
        'echo 0 >/proc/sys/user/max_user_namespaces && "$@"',
        "-",
    ]
    result = subprocess.run([*forbid_namespaces, *command, "fetch", "--cluster=local"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "user namespaces, which are forbidden here" in result.stderr


def test_full_disk_for_the_cluster(warm_cache, command, tmp_path):
    mount_small_tmpfs = [
        "unshare",
        "--user",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m x "$TMPDIR" && "$@"',
        "-",
    ]
    options = ["up", "--cluster=local", "--yunikorn=core"]
    result = subprocess.run(
        [*mount_small_tmpfs, *command, *options],
        capture_output=True,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "is full" in result.stderr


def test_unavailable_release_is_one_pytest_error_with_no_fallback(run_suite):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        registry = f"--yunikorn-registry=127.0.0.1:{closed_socket.getsockname()[1]}"
        result = run_suite("def test_a(cluster): pass\ndef test_b(cluster): pass", "--yunikorn=1.9.0", registry)
    result.assert_outcomes(errors=1)
    assert result.ret == 1
    assert "--yunikorn core" in result.stdout.str()
    assert ".py:" not in result.stdout.str().replace(".py::", "")
