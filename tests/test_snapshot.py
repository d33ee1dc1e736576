"""The snapshot file: what it omits, and that pseudonyms change neither the verdict nor the causes."""

import gzip
import json
from collections import Counter
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest
from msgspec.structs import replace

from pytest_yunikorn.cli import main
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explanation import Explainer
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record import dump, objects
from pytest_yunikorn.record.files import read_text
from pytest_yunikorn.record.model import FindingKey
from pytest_yunikorn.record.pairing import build_record
from pytest_yunikorn.record.snapshot_file import parse_snapshot, write_snapshot
from pytest_yunikorn.state.cluster_state import ClusterState
from tests import histories
from tests.mock_http import Response, build_status, serve_http, write_kubeconfig
from tests.recorded import NAMES, load_recording


def save_and_load(record, directory, with_pseudonyms):
    file = directory / "snapshot.json.gz"
    write_snapshot(record, file, with_pseudonyms=with_pseudonyms)
    text = read_text(str(file))
    return parse_snapshot(str(file), text), text


def summarize(record):
    """Return all of the verdict and the explanations that has no name in it."""
    verdict = evaluate_oracles(record)
    return (
        verdict.status,
        Counter((finding.oracle, finding.check) for finding in verdict.findings),
        Counter(exemption.reason.id for exemption in verdict.exemptions),
        Counter(
            tuple(each.cause for each in result.obstacles) for result in Explainer(ClusterState(record)).explain_pods()
        ),
    )


@pytest.mark.parametrize("name", NAMES)
def test_recorded_state_keeps_its_verdict_and_causes(tmp_path, name):
    final = load_recording(name).final
    record = replace(build_record(final.dump, final.pods, final.nodes), is_live=True)
    for with_pseudonyms in False, True:
        loaded, text = save_and_load(record, tmp_path, with_pseudonyms)
        assert summarize(loaded) == summarize(record)
    for pod in final.pods:
        assert pod.metadata.namespace not in text
        assert pod.uid not in text


@pytest.fixture
def planted_record(monkeypatch):
    """A state in which every name contains "zq", and whose causes depend on relations between names."""
    monkeypatch.setattr(histories, "NAMESPACE", "zq-a-namespace-of-more-than-26-characters")
    run = histories.RunBuilder()
    run.add_node("zqnode-4815162342", slots=8)
    run.nodes["zqnode-4815162342"].metadata.labels = {"zq.example/zqkey": "zqvalue", "zqcores": "64"}
    run.nodes["zqnode-4815162342"].spec.taints = [objects.Taint("zqtaint", "zqé", "PreferNoSchedule")]
    limits = [{"Limit": "zq text", "Users": ["zq.User"], "MaxApplications": 1}]
    run.configure_queue("root.zqqueue", limits=limits, submit_acl="zq.User zqgroup", properties={"zqowner": "zqteam"})
    rule_filter = {"Type": "allow", "Users": ["^zq.*$"], "Groups": ["zqgroup"]}
    run.partition.placement_rules = [{"Name": "fixed", "Value": "root.zqqueue", "Filter": rule_filter}]
    run.partition.queues[0].queues[0].name = "ZqQueue"
    run.reload()
    group = {"name": "zqtask", "minMember": 1, "minResource": {"cpu": "1"}, "annotations": {"zqforeign": "x"}, "zq": 1}
    annotations = {
        objects.USER_INFO: json.dumps({"user": "zq.User", "groups": ["zqgroup"]}),
        objects.TASK_GROUPS: json.dumps([group]),
        objects.GANG_PARAMETERS: "gangSchedulingStyle=Hard zqparameter=1",
        "ci.example/zqforeign": "hunter22",
    }
    run.run_pod("zqrunning", "root.zqqueue", node="zqnode-4815162342")
    run.submit("zqlimited", "root.zqqueue", annotations=annotations, node_selector={"zq.example/zqkey": "zqvalue"})
    for name, bound in ("zqabove", "9"), ("zqbelow", "100"):
        term = {"matchExpressions": [{"key": "zqcores", "operator": "Gt", "values": [bound]}]}
        affinity = {"nodeAffinity": {objects.REQUIRED: {"nodeSelectorTerms": [term]}}}
        run.submit(name, "root.zqqueue", app="zqrunning", affinity=affinity)
    run.submit("zqvolume", "root.zqqueue", app="zqrunning", volumes=[objects.Volume(objects.Claim("zqclaim"))])
    run.submit("zqrejected", "root.zqqueue")
    run.pods["zqrejected"].metadata.labels.clear()
    record = replace(run.build(), history=None, is_live=True)
    state_dump = record.final.dump
    for app in state_dump.applications:
        app.user = "zq.User"
        app.groups = ["zqgroup"]
    message = "node(s) had volume node affinity conflict for zqclaim, untolerated taint {zqtaint: zqvalue}"
    state_dump.app("zqrunning").requests[-1].allocation_log = [dump.LogEntry(message)]
    generated_id = f"{histories.NAMESPACE[:26]}-zqrejected"
    message = f"failed to place application {generated_id}: no queue root.zqabsent"
    state_dump.applications[-1] = dump.Application(generated_id, state="Rejected", rejected_message=message)
    record.final.pods[0].metadata.annotations[objects.TASK_GROUP_NAME] = "zqtask"
    record.unconfirmed_findings = [FindingKey("G3", "check", "app/zqlimited", "zqtask")]
    return record.with_claims([objects.VolumeClaim(objects.Metadata("zqclaim", histories.NAMESPACE))])


def test_no_planted_name_survives_anonymization(tmp_path, planted_record):
    loaded, text = save_and_load(planted_record, tmp_path, with_pseudonyms=True)
    assert "zq" not in text.lower()
    assert "4815162342" not in text
    assert summarize(loaded) == summarize(planted_record)
    causes = {each.cause for each in Explainer(ClusterState(loaded)).explain_pods()}
    assert causes == {"user-limit", "constraint", "scheduler-fault", "volume", "rejected"}
    assert loaded.final.dump.config.partition.placement_rules[0]["Name"] == "fixed"


def test_foreign_annotations_are_dropped_and_names_are_kept(tmp_path, planted_record):
    _, text = save_and_load(planted_record, tmp_path, with_pseudonyms=False)
    assert "zqforeign" not in text
    assert "hunter22" not in text
    assert "zqlimited" in text


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"format": 2}, "has format 2, and this release reads up to 1"),
        ({"pods": [{"metadata": 3}]}, r"corrupt snapshot.*\$.pods\[0\].metadata"),
        ({"dump": {"timestamp": 1}}, "has no `partitions`"),
    ],
)
def test_invalid_snapshot_is_refused(tmp_path, planted_record, change, expected_message):
    write_snapshot(planted_record, tmp_path / "file")
    document = json.loads(gzip.decompress((tmp_path / "file").read_bytes()))
    with pytest.raises(InputError, match=expected_message):
        parse_snapshot("file", json.dumps(document | change))


@pytest.fixture
def live_cluster(tmp_path):
    """A loopback API server and scheduler with a pod that lacks its claim. It serves one pod on each page."""
    run = histories.RunBuilder()
    run.add_node()
    run.configure_queue("root.a", maximum=1)
    run.run_pod("running")
    run.submit("waiting")
    run.submit("unclaimed", app="running", volumes=[objects.Volume(objects.Claim("data"))])
    final = run.build().final
    final.dump.app("running").requests.clear()
    final.dump.app("running").pending_resource = {}
    for queue in final.dump.queue_tree().values():
        queue.pending_resource = final.dump.app("waiting").pending_resource
    pods = msgspec.to_builtins(final.pods)
    for pod in pods:
        pod["metadata"]["annotations"] = {"ci.example/planted": "planted-annotation"}
        pod["spec"]["containers"][0] |= {"command": ["planted-command"], "env": [{"name": "A", "value": "planted-env"}]}
    for cached_pod in final.dump.rm_diagnostics.cache.pods.values():
        cached_pod.annotations = pods[0]["metadata"]["annotations"]
    unused_claim = {"metadata": {"name": "planted-claim", "namespace": "ns"}}
    responses = {
        "/debug/fullstatedump": Response(body=msgspec.json.encode(final.dump)),
        "/api/v1/nodes": Response(body={"metadata": {}, "items": msgspec.to_builtins(final.nodes)}),
        "/api/v1/persistentvolumeclaims": Response(body={"metadata": {}, "items": [unused_claim]}),
    }

    def handle_request(request):
        url = urlsplit(request.path)
        if url.path != "/api/v1/pods":
            return responses[url.path]
        index = int(dict(parse_qsl(url.query)).get("continue", 0))
        token = str(index + 1) if index + 1 < len(pods) else ""
        return Response(body={"metadata": {"continue": token}, "items": [pods[index]]})

    with serve_http(handle_request) as server:
        server.responses = responses
        server.options = ["--kubeconfig", str(write_kubeconfig(tmp_path, server.url)), "--url", server.url]
        yield server


@pytest.mark.parametrize("options", [[], ["--anonymize"]])
def test_snapshot_of_a_live_cluster_is_an_input_of_check_and_why(live_cluster, tmp_path, capsys, options):
    file = tmp_path / "snapshot.json.gz"
    assert main(["snapshot", *live_cluster.options, "-o", str(file), *options]) == 0
    assert "3 pods and 1 node" in capsys.readouterr().out
    assert {request.command for request in live_cluster.requests} == {"GET"}
    assert b"planted" not in gzip.decompress(file.read_bytes())
    assert main(["why", str(file), "--json"]) == 0
    assert {json.loads(line)["cause"] for line in capsys.readouterr().out.splitlines()} == {"queue-maximum", "volume"}
    assert main(["check", str(file)]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("Pending: 2 pods (1 ")


def test_claims_that_may_not_be_listed_give_unknown(live_cluster, capsys):
    live_cluster.responses["/api/v1/persistentvolumeclaims"] = build_status(403, "forbidden")
    assert main(["why", *live_cluster.options, "--pod", "ns/unclaimed"]) == 3
    assert "collect the persistent volume claims" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "expected_message"),
    [
        (["snapshot", "whole", "-o", "whole"], "would overwrite the input"),
        (["snapshot", "whole", "-o", "absent/file"], "in an existing directory"),
        (["why", "whole", "--objects", "whole"], "is a snapshot, which has its own objects"),
        (["check", "truncated"], "is a truncated or corrupt snapshot"),
    ],
)
def test_usage_errors(planted_record, tmp_path, monkeypatch, capsys, words, expected_message):
    monkeypatch.chdir(tmp_path)
    write_snapshot(planted_record, tmp_path / "whole")
    (tmp_path / "truncated").write_text(read_text("whole")[:-20])
    assert main(words) == 2
    assert expected_message in capsys.readouterr().err
