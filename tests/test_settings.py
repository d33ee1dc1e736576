"""Option values are parsed and validated in one place, and secrets stay out of what is printed."""

import argparse

import pytest

from pytest_yunikorn.cli.options import add_cluster_arguments, get_settings
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.settings import Settings, check_release, format_newer_release_notice


def parse_settings(*arguments):
    parser = argparse.ArgumentParser()
    add_cluster_arguments(parser)
    return get_settings(parser.parse_args(arguments))


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_command_line_overrides_environment_overrides_configuration(monkeypatch):
    monkeypatch.setenv("YUNIKORN_E2E_YUNIKORN", "1.7.0")
    monkeypatch.setenv("YUNIKORN_E2E_KUBERNETES", "1.31")
    configuration = {"yunikorn": "1.6.0", "kubernetes": "1.30", "cluster": "kind"}
    settings = Settings.resolve({"yunikorn": "1.8.0"}.get, configuration.get)
    assert (settings.yunikorn, settings.kubernetes, settings.cluster) == ("1.8.0", "1.31", "kind")


@pytest.mark.parametrize(("text", "expected"), [("false", False), ("0", False), ("No", False), ("TRUE", True)])
def test_boolean_from_the_environment_overrides_toml(tmp_path, monkeypatch, text, expected):
    (tmp_path / "pyproject.toml").write_text("[tool.pytest]\nkeep_cluster = true\n")
    assert parse_settings().keep_cluster is True
    monkeypatch.setenv("YUNIKORN_E2E_KEEP_CLUSTER", text)
    assert parse_settings().keep_cluster is expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('keep_cluster = "maybe"', "use one of: yes, no"),
        ("kubernetes = 1.30", "quoted string"),
        ("=", "cannot be read"),
    ],
)
def test_invalid_configuration_is_rejected(tmp_path, line, cause):
    (tmp_path / "pyproject.toml").write_text(f"[tool.pytest]\n{line}\n")
    with pytest.raises(SetupError, match=cause):
        parse_settings()


@pytest.mark.parametrize(
    ("version", "release"), [("v1.6.0", "1.6.0"), ("1.7.1", "1.7.1"), ("1.10.0", ""), ("9.9.9", ""), ("latest", "")]
)
def test_newer_release_is_an_unknown_build(version, release):
    assert check_release(version, "the dump") == release
    assert ("unknown build" in format_newer_release_notice(version)) == (version in ("1.10.0", "9.9.9"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--yunikorn-version=1.5.2"], "--yunikorn-version gives YuniKorn 1.5.2, but the oldest supported"),
        (["--yunikorn-output=file"], "file is not a directory"),
        (["--yunikorn-output=file/evidence"], "file is not a directory"),
        (["--yunikorn-url=http://127.0.0.1:9080"], "go with --cluster existing"),
        (["--cluster=existing", "--kubeconfig=file", "--yunikorn-url=http://a:hunter2@b"], "without credentials"),
        (["--cluster=existing", "--kubeconfig=file", "--yunikorn-set=log.level=DEBUG"], "need --cluster local or"),
        (["--yunikorn=ann:hunter2@registry.invalid/yunikorn:1"], "docker login"),
        (["--yunikorn-env==hunter2"], "takes NAME=VALUE"),
        (["--yunikorn-env=KUBECONFIG=hunter2"], "cannot set KUBECONFIG"),
        (["--yunikorn-env=NO_SUCH_VARIABLE"], "has no value"),
        (["--yunikorn-set=queues.yaml=x"], "cannot replace queues.yaml"),
    ],
)
def test_invalid_option_is_rejected_without_its_secret(tmp_path, arguments, cause):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match=cause) as raised:
        parse_settings(*arguments)
    assert "hunter2" not in str(raised.value)


def test_image_with_a_port_and_a_digest_is_accepted():
    image = "localhost:5000/yunikorn:1@sha256:abc"
    assert parse_settings(f"--yunikorn={image}").yunikorn == image


def test_secrets_stay_out_of_the_reproducing_options(monkeypatch):
    settings = parse_settings(
        "--yunikorn-registry=https://ann:hunter2@/x@mirror.invalid/hub/",
        "--yunikorn-env=GODEBUG=a=hunter2",
        "--yunikorn-env=GOMAXPROCS=1",
        "--yunikorn-set=log.level=DEBUG",
        "--yunikorn-set=ldap.bindPassword=hunter2",
    )
    assert settings.scheduler_environment == {"GODEBUG": "a=hunter2", "GOMAXPROCS": "1"}
    assert settings.to_options() == [
        "--yunikorn-registry=mirror.invalid/hub",
        "--yunikorn-env=GODEBUG",
        "--yunikorn-env=GOMAXPROCS",
        "--yunikorn-set=log.level=DEBUG",
        "--yunikorn-set=ldap.bindPassword",
    ]
    assert "hunter2" not in repr(settings)
    monkeypatch.setenv("GODEBUG", "gctrace=1")
    assert parse_settings("--yunikorn-env=GODEBUG").scheduler_environment == {"GODEBUG": "gctrace=1"}
