"""Planted secrets do not survive redaction, and verdicts do."""

import json

import msgspec
import pytest

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record.redaction import redact, redact_command, redact_text
from pytest_yunikorn.record.store import RECORD_FILE, load_record, save_record
from tests.recorded import NAMES
from tests.recorded import load_recording as load_recorded

SECRET = "c2VjcmV0"
KEY = f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----"
REFUSAL = "spec: Forbidden: pod updates may not change fields other than `spec.containers[*].image`"


@pytest.mark.parametrize(
    "text",
    [
        f"a eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJzZWNyZXQifQ.{SECRET} b",
        f"Authorization: Bearer {SECRET}",
        KEY,
        json.dumps(KEY),
        f"x last-applied-configuration: {SECRET}",
        f"GET https://user:p@{SECRET}@mirror.example/v2",
        f"user:{SECRET}@mirror.example:5000 is unreachable",
        f"pytest --yunikorn-registry=user:a/{SECRET}@mirror.example",
        f'{REFUSAL}\n@@ -1,3 +1,3 @@\n "Args": [\n- "{SECRET}"\n+ "{SECRET}2"',
        f'{REFUSAL}\n\xa0 core.PodSpec{{\n-\xa0\tValue: "{SECRET}"',
        json.dumps(f'{REFUSAL}\n- "{SECRET}"'),
        f'spec.template: Invalid value: {{"Env":[{{"Value":"{SECRET}"}}]}}: field is immutable',
        f'spec.template: Invalid value: core.PodTemplateSpec{{Args:[]string{{"{SECRET}"}}}}: field is immutable',
        f'spec.containers[0].env[0].valueFrom: Invalid value: "{SECRET}": may not be specified',
        f'{{"ldap.bindPassword": "{SECRET}"}}',
    ],
)
def test_secret_is_removed_from_text_and_the_next_line_stays(text):
    redacted = redact_text(f"{text}\nan ordinary line")
    assert SECRET not in redacted
    assert redacted.endswith("\nan ordinary line")


def test_images_users_and_urls_without_a_password_stay():
    text = "apache/yunikorn:1.9.0@sha256:ab12 oidc:ann@example.com http://127.0.0.1:9080/ws root.@recovery@"
    assert redact_text(text) == text


def test_unlisted_values_are_removed_at_any_depth_and_from_the_log():
    task_groups = json.dumps([{"name": "workers", "annotations": {"vault": "planted-1"}}])
    annotations = {
        "ci.example.com/yunikorn-token": "planted-2",
        "yunikorn.apache.org/not-read-by-yunikorn": "planted-3",
        "yunikorn.apache.org/task-groups": task_groups,
        "yunikorn.apache.org/queue": "root.kept",
        "tool/pod-name": "driver-pod",
    }
    document = {
        "pods": [{"name": "driver-pod", "annotations": annotations, "env": [{"value": "unquoted"}]}],
        "config": {"Extra": {"ldap.bindDN": "planted-4", "log.core.level": "DEBUG"}},
        "events": [{"data": {"ldap.key": 'planted-5"'}, "binaryData": {"keystore": "planted-6"}}],
        "log": 'driver-pod has planted-2, planted-4 and "planted-5\\""',
    }
    redacted = redact(document)
    text = json.dumps(redacted)
    assert [word for word in ("planted", "unquoted", "root.kept", "DEBUG", "workers") if word in text] == [
        "root.kept",
        "DEBUG",
        "workers",
    ]
    assert redacted["log"] == 'driver-pod has [redacted], [redacted] and "[redacted]"'


def test_command_keeps_only_listed_settings():
    command = "x --yunikorn-env A=one '--yunikorn-env=B=t wo' --yunikorn-set ldap.a=three --yunikorn-set=log.level=INFO"
    assert redact_command(command) == (
        "x --yunikorn-env 'A=[redacted]' '--yunikorn-env=B=[redacted]' --yunikorn-set 'ldap.a=[redacted]' "
        "--yunikorn-set=log.level=INFO"
    )


def assert_verdict_survives(record, directory):
    save_record(record, directory)
    verdict = evaluate_oracles(record)
    assert msgspec.to_builtins(evaluate_oracles(load_record(directory / RECORD_FILE))) == msgspec.to_builtins(verdict)
    return verdict


@pytest.mark.parametrize("name", NAMES)
def test_recorded_verdict_is_unchanged(name, tmp_path):
    assert_verdict_survives(load_recorded(name), tmp_path)


@pytest.mark.parametrize(("cached_value", "expected_oracles"), [("planted-1", set()), ("planted-2", {"CACHE"})])
def test_verdict_on_a_redacted_annotation_is_unchanged(cached_value, expected_oracles, tmp_path):
    record = load_recorded("gang")
    pod = record.final.pods[0]
    pod.metadata.annotations["tool/token"] = "planted-1"
    (cached_pod,) = [each for each in record.final.dump.rm_diagnostics.cache.pods.values() if each.uid == pod.uid]
    cached_pod.annotations["tool/token"] = cached_value
    verdict = assert_verdict_survives(record, tmp_path)
    assert {finding.oracle for finding in verdict.violations} == expected_oracles
    assert "planted" not in (tmp_path / RECORD_FILE).read_text()
