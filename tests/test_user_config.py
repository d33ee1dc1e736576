"""--yunikorn-config: reading the file, and running tests on its queues."""

import base64
import gzip
import textwrap

import pytest

from pytest_yunikorn.cli import main
from pytest_yunikorn.errors import SetupError
from pytest_yunikorn.settings import Settings

QUEUES = """\
# No provided rule, no root queue, and names that YAML 1.1 reads as a boolean and an octal number.
partitions:
  - name: default
    placementrules:
      - {name: fixed, value: root.no}
    queues:
      - {name: no, submitacl: "ann"}
      - {name: 0123}
"""
INDENTED_QUEUES = textwrap.indent(QUEUES, "    ")
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yunikorn-%s}\n"
COMPRESSED_QUEUES = base64.b64encode(gzip.compress(QUEUES.encode())).decode()


def load_config(tmp_path, text):
    path = tmp_path / "config.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Settings(yunikorn_config=str(path)).user_config


@pytest.mark.parametrize(
    "text",
    [
        QUEUES,
        "\ufeff" + QUEUES,
        CONFIG_MAP % "configs" + "data:\n  queues.yaml: |\n" + INDENTED_QUEUES,
        CONFIG_MAP % "configs" + f"binaryData: {{queues.yaml.gz: {COMPRESSED_QUEUES}}}",
        "queues.yaml: |\n" + INDENTED_QUEUES,
        "replicaCount: 1\nyunikornDefaults:\n  queues.yaml: |\n" + INDENTED_QUEUES,
    ],
)
def test_each_format_gives_the_exact_text(tmp_path, text):
    assert load_config(tmp_path, text).data == {"queues.yaml": QUEUES}


def test_configs_override_defaults_and_installation_keys_are_ignored(tmp_path):
    documents = [
        CONFIG_MAP % "configs" + "data: {log.level: DEBUG, service.placeholderImage: private/pause}",
        "kind: Service\nmetadata: {name: yunikorn-configs}",
        CONFIG_MAP % "defaults" + "data: {log.level: INFO, kubernetes.qps: 0500, event.trackingEnabled: true}",
    ]
    expected = {"log.level": "DEBUG", "kubernetes.qps": "0500", "event.trackingEnabled": "true"}
    assert load_config(tmp_path, "\n---\n".join(documents)).data == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "1: the configuration is empty"),
        ("- a", "1: the document must be a mapping"),
        ("\nqueues: []", "2: expected the key partitions"),
        ("partitions:\n\t- name: default", r"2: invalid YAML: .* \(at '\\t' in column 1\)"),
        ("# größe\npartitions: `a`", r"2: invalid YAML: .* \(at '`' in column 13\)"),
        ("partitions: []", "1: partitions must be a list"),
        ("partitions:\n  - name: gpu", "2: the first partition must be named default"),
        (QUEUES + "---\n" + QUEUES, "11: expected one YAML document"),
        ("yunikornDefaults:\n  a: b\n  a: c", "3: duplicate key 'a'"),
        ("yunikornDefaults:\n  queues.yaml:\n    partitions: []", "3: queues.yaml must be a string"),
        ("yunikornDefaults:\n  queues.yaml: |\n    # text\n    partitions: a: b\n", "4: invalid YAML"),
        (CONFIG_MAP % "other", "1: expected a ConfigMap named"),
        (CONFIG_MAP % "configs" + "binaryData: {queues.yaml.gz: YWJj}", "4: queues.yaml.gz is not base64-encoded gzip"),
        (b"a: b\nc: \xe9", "2: the file is not UTF-8 text"),
    ],
)
def test_invalid_file_is_reported_with_line_and_cause(tmp_path, text, expected):
    with pytest.raises(SetupError, match=f"config.yaml:{expected}"):
        load_config(tmp_path, text)


def test_missing_file_is_a_usage_error(tmp_path, capsys):
    assert main(["up", f"--yunikorn-config={tmp_path}/absent.yaml"]) == 2
    assert "absent.yaml: No such file" in capsys.readouterr().err


def test_existing_cluster_keeps_its_configuration():
    with pytest.raises(SetupError, match="needs --cluster local or kind"):
        Settings(cluster="existing", kubeconfig="unused", yunikorn_config="unused")


def test_own_queues_work_beside_the_users_policy(run_suite, scheduler_option, tmp_path):
    path = tmp_path / "queues.yaml"
    path.write_text(QUEUES)
    source = f"""
        def test_own_queue(cluster):
            cluster.nodes(1)
            queue = cluster.queue("a")
            queue.submit().wait_running()
            assert queue.state().allocated_resource["pods"] == 1

        def test_policy_is_restored(cluster):
            assert cluster.context.backend.config.data()["queues.yaml"] == {QUEUES!r}
            cluster.nodes(1)
            cluster.get_queue("root.0123").submit(user="ann").wait_running()
            assert cluster.get_queue("root.no").state().allocated_resource["pods"] == 1
    """
    run_suite(source, scheduler_option, f"--yunikorn-config={path}").assert_outcomes(passed=2)


def test_refused_configuration_is_reported_with_yunikorns_message(scheduler_option, warm_cache, tmp_path, capsys):
    path = tmp_path / "queues.yaml"
    path.write_text(QUEUES.replace("0123", "no"))
    assert main(["up", "--cluster=local", scheduler_option, f"--yunikorn-config={path}"]) == 2
    assert f"{path}: YuniKorn refuses the queue configuration: duplicate child name" in capsys.readouterr().err
