import gzip
import json
import re
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from pytest_yunikorn.cli import main
from pytest_yunikorn.monitor.confirmer import ViolationConfirmer
from pytest_yunikorn.record import files, store
from pytest_yunikorn.record.objects import TASK_GROUPS
from tests.recorded import FAULTY_NAMES, HEALTHY_NAMES, build_kubectl_list, load_recording, read_raw_dump


@pytest.fixture
def check(tmp_path, capsys):
    def run(dump, *objects, options=()):
        paths = []
        for index, content in enumerate([dump, *objects]):
            paths.append(str(tmp_path / f"file{index}"))
            (tmp_path / f"file{index}").write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        status = main(["check", paths[0], *(["--objects", *paths[1:]] if objects else []), *options])
        return status, "".join(capsys.readouterr())

    return run


def load_pair(name):
    return read_raw_dump(name), build_kubectl_list(load_recording(name))


DUMP, OBJECTS = load_pair("bug-3375-1.9.0")
AS_JSON, AS_YAML = json.dumps(OBJECTS, indent=4), yaml.safe_dump(OBJECTS)


@pytest.mark.parametrize("name", HEALTHY_NAMES)
def test_consistent_state_holds_with_or_without_objects(check, name):
    assert (check(*load_pair(name))[0], check(read_raw_dump(name))[0]) == (0, 0)


@pytest.mark.parametrize("name", [name for name in FAULTY_NAMES if "2808" not in name])
def test_faulty_state_is_violated_and_attributed(check, name):
    status, output = check(*load_pair(name))
    assert status == 1
    assert f"looks like YUNIKORN-{name.split('-')[1]}" in output


def test_unmet_guarantee_is_advisory_without_a_history(check):
    status, output = check(*load_pair("bug-2808-1.9.0"))
    assert status == 0
    assert "GUARANTEE guarantees are met: advisory" in output
    assert "looks like YUNIKORN-2808" in output


def test_dump_rewritten_by_jq_gives_the_same_verdict(check):
    assert check(json.loads(DUMP, parse_int=lambda n: float(n) if len(n) > 18 else int(n)), OBJECTS) == check(
        DUMP, OBJECTS
    )


def test_dump_alone_is_checked_and_lists_the_skipped_oracles(check):
    status, output = check(read_raw_dump("bug-3355-1.9.0"))
    assert status == 1
    assert "O3 no pod stays assumed: violated" in output
    assert "without the API's pods: O1, O2" in output


ENCODERS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("objects", [AS_JSON, AS_YAML], ids=["json", "yaml"])
@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_file_encoding_does_not_change_the_verdict(check, encode, objects):
    assert check(encode(DUMP.decode()), encode(objects)) == check(DUMP, OBJECTS)


def select_kind(kind):
    return OBJECTS | {"items": [item for item in OBJECTS["items"] if item["kind"] == kind]}


def test_pods_and_nodes_may_be_separate_files_or_api_responses(check):
    from_api = {
        "kind": "PodList",
        "items": [{k: v for k, v in pod.items() if k != "kind"} for pod in select_kind("Pod")["items"]],
    }
    assert (
        check(DUMP, select_kind("Node"), select_kind("Pod"))
        == check(DUMP, from_api, select_kind("Node"))
        == check(DUMP, OBJECTS)
    )


def test_standard_input_and_json_output():
    command = [sys.executable, "-c", "from pytest_yunikorn.cli import main; exit(main())", "check", "-", "--json"]
    process = subprocess.run(command, input=gzip.compress(DUMP), capture_output=True)
    verdict = json.loads(process.stdout)
    assert (process.returncode, verdict["status"], verdict["resembles"]) == (
        1,
        "violated",
        ["YUNIKORN-3375", "lost-reply-unbooks-pod"],
    )


def test_unknown_fields_are_ignored(check):
    assert check(json.loads(DUMP) | {"fromTheFuture": [1]}, OBJECTS) == check(DUMP, OBJECTS)


def build_dump_with_pod_in(namespace):
    dump = json.loads(DUMP)
    dump["rmDiagnostics"]["cache"]["pods"][f"{namespace}/other"] = {"uid": "other"}
    return dump


def build_dump_without(*keys):
    return {key: value for key, value in json.loads(DUMP).items() if key not in keys}


def build_dump_of_release(release):
    dump = json.loads(DUMP)
    dump["clusterInfo"][0]["rmBuildInformation"][0]["buildVersion"] = release
    return dump


def select_phase(objects, phase):
    items = [item for item in objects["items"] if item["kind"] == "Node" or item["status"].get("phase") == phase]
    return objects | {"items": items}


@pytest.mark.parametrize(
    ("dump", "objects", "cause"),
    [
        ({"timestamp": 1}, OBJECTS, "still starting"),
        ({"timestamp": 1, "partitions": [{}]}, OBJECTS, "without `nodes`, `queues`, `config`"),
        (build_dump_without("applications"), OBJECTS, "without `applications`"),
        (build_dump_without("nodes"), OBJECTS, "without `nodes`"),
        (build_dump_without("queues"), OBJECTS, "without `queues`"),
        (build_dump_without("timestamp"), OBJECTS, "missing required field `timestamp`"),
        (
            re.sub(rb'"priority": ?"0"', b'"priority": "x"', read_raw_dump("gang-1.9.0")),
            OBJECTS,
            "non-integer `priority` 'x'",
        ),
        (re.sub(rb'"queuename": ?"root"', b'"queuename": "top"', DUMP), OBJECTS, "no queue named `root`"),
        (build_dump_of_release("1.3.0"), OBJECTS, "oldest supported release is 1.6.0"),
        (build_dump_of_release("v1.0.0") | {"queues": [{"queuename": 1}]}, OBJECTS, "oldest supported release"),
        (read_raw_dump("bug-3382-1.9.0"), select_phase(load_pair("bug-3382-1.9.0")[1], "Running"), "only Running pods"),
        (DUMP, b"kind: Pod\nmetadata: {labels: {true: a}}\n", "YAML key that is not a string"),
        (DUMP, {"kind": "List", "items": [{"kind": "pod"}]}, "invalid kind 'pod' in items[0]"),
        (DUMP, {"kind": "List", "items": [{"metadata": {}}]}, "invalid kind '' in items[0]"),
        (DUMP, {"kind": "Pod", "metadata": {}, "spec": {"priority": "high"}}, "$.spec.priority"),
        (DUMP[: len(DUMP) // 2], OBJECTS, "truncated"),
        (gzip.compress(DUMP)[:-50], OBJECTS, "truncated or corrupt gzip"),
        (DUMP, AS_JSON[:-40].encode(), "truncated"),
        (DUMP, AS_YAML[: AS_YAML.rindex("- apiVersion")].encode(), "truncated"),
        (b"", OBJECTS, "is empty"),
        (b'<a href="/debug/fullstatedump">Moved Permanently</a>.\n', OBJECTS, "HTTP redirect"),
        (b"<html><h1>502 Bad Gateway</h1></html>", OBJECTS, "web page"),
        (b"404 page not found\n", OBJECTS, "web page or an error"),
        ({"status_code": 500, "message": "no partition"}, OBJECTS, "error response, not a state dump: no partition"),
        (DUMP, {"kind": "Status", "status": "Failure", "message": "forbidden"}, "error response of the API server"),
        (DUMP, b"NAME   READY   STATUS\npod-1  1/1     Running\n", "neither JSON nor YAML"),
        ([{"name": "default"}], OBJECTS, "not a full state dump"),
        (OBJECTS, DUMP, "holds Kubernetes objects"),
        (AS_YAML.encode(), DUMP, "holds Kubernetes objects"),
        (DUMP, DUMP, "is a state dump"),
        (DUMP, load_pair("gang-1.8.0")[1], "from another cluster"),
        (build_dump_with_pod_in("kube-system"), OBJECTS, "only one namespace"),
        (DUMP, select_kind("Node"), "no pods"),
        (DUMP, OBJECTS | {"metadata": {"continue": "abc"}}, "only one page"),
        (DUMP, b"kind: List\na: &a [1, 1]\nitems: [*a, *a]\n", "alias"),
        (DUMP, b"items: " + b"[" * 500, "nested deeper"),
        (b'{"x":' + b"[" * 100_000, OBJECTS, "nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_gives_its_cause_and_no_verdict(check, dump, objects, cause):
    status, output = check(dump, objects)
    assert (status, output.count("\n")) == (2, 1)
    assert cause in output


def test_gzip_past_the_limit_is_refused(check, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    status, output = check(gzip.compress(b" " * 2**22))
    assert (status, "larger than the limit of 1 MiB" in output) == (2, True)


def build_pod(dump, seconds_later, **spec):
    created = datetime.fromtimestamp(json.loads(dump)["timestamp"] / 1e9 + seconds_later, UTC).isoformat()
    name = f"new{seconds_later}"
    metadata = {"name": name, "namespace": "other", "uid": name, "creationTimestamp": created}
    return {"kind": "Pod", "metadata": metadata, "spec": {"schedulerName": "yunikorn", **spec}}


@pytest.mark.parametrize(
    ("creation_offsets", "expected_status"),
    [([5], 0), ([-30], 3), ([-30, 5], 1), ([3600], 3)],
    ids=["newer than the dump", "possibly deleted since", "lost", "from another time"],
)
def test_pod_that_the_dump_of_an_idle_cluster_lacks(check, creation_offsets, expected_status):
    dump, objects = load_pair("gang-1.9.0")
    dump = json.dumps(json.loads(dump) | {"timestamp": json.loads(dump)["timestamp"] + 40 * 10**9}).encode()
    assert check(dump, objects, *[build_pod(dump, offset) for offset in creation_offsets])[0] == expected_status


def test_dump_far_newer_than_the_objects_is_inconclusive(check):
    dump, objects = load_pair("gang-1.9.0")
    later = json.loads(dump)
    later["timestamp"] += 3600 * 10**9
    cache = later["rmDiagnostics"]["cache"]
    cache["pods"][objects["items"][0]["metadata"]["namespace"] + "/new"] = build_pod(dump, 3000)["metadata"]
    cache["statistics"]["pods"] += 1
    assert check(later, objects)[0] == 3


def test_saved_run_is_checked_again_and_reported(tmp_path, capsys):
    for name in "gang", "bug-3382":
        (tmp_path / name).mkdir()
        store.save_record(load_recording(name), tmp_path / name)
    assert [main(["check", str(tmp_path / part)]) for part in ("gang", "bug-3382", "")] == [0, 1, 1]
    assert main(["report", str(tmp_path)]) == 0
    assert "RELEASE" in (tmp_path / "bug-3382" / "report.html").read_text()
    (tmp_path / "gang" / store.RECORD_FILE).write_text('{"format": 99}')
    assert main(["check", str(tmp_path / "gang")]) == 2
    assert "has format 99, and this release reads up to 2" in capsys.readouterr().err


def test_unreadable_record_does_not_hide_the_others(tmp_path, capsys):
    for name in "a", "b", "c":
        (tmp_path / name).mkdir()
    (tmp_path / "a" / store.RECORD_FILE).write_text('{"format": 2, "na')
    store.save_record(load_recording("gang"), tmp_path / "b")
    assert main(["check", str(tmp_path)]) == 2
    output = capsys.readouterr()
    assert load_recording("gang").name in output.out
    assert f"a/{store.RECORD_FILE} is truncated" in output.err
    store.save_record(load_recording("bug-3382"), tmp_path / "c")
    assert main(["check", str(tmp_path)]) == 1


def test_release_newer_than_the_known_ones_is_an_unknown_build(check):
    _, output = check(build_dump_of_release("9.9.9"), OBJECTS)
    assert "of an unknown version (YuniKorn 9.9.9 is newer than" in output


@pytest.mark.parametrize("scalar", ["=", "<<", "2027-13-45"])
def test_unquoted_yaml_scalar_is_a_string(check, scalar):
    config_map = f"---\nkind: ConfigMap\ndata: {{command: [test, a, {scalar}, a]}}\n"
    assert check(DUMP, (AS_YAML + config_map).encode()) == check(DUMP, OBJECTS)


def test_pod_with_invalid_task_groups_is_named_and_the_rest_is_checked(check):
    dump, objects = load_pair("gang-1.9.0")
    pod = objects["items"][0]["metadata"]
    task_groups = json.dumps([{"name": "w", "minMember": 2, "minResource": {"memory": "1GB"}}])
    dump = json.loads(dump)
    pod["annotations"][TASK_GROUPS] = task_groups
    dump["rmDiagnostics"]["cache"]["pods"][f"{pod['namespace']}/{pod['name']}"]["annotations"] = pod["annotations"]
    status, output = check(dump, objects)
    assert status == 0
    assert f"{pod['name']} has invalid task groups" in output
    assert "'1GB' is not a quantity of memory" in output


@pytest.fixture
def check_live(tmp_path, capsys):
    """Runs a live check against one loopback server that is both the API server and the scheduler."""
    responses = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = responses[self.path.partition("?")[0]]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    url = f"http://127.0.0.1:{server.server_port}"
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))

    def run(dump, objects):
        responses["/debug/fullstatedump"] = dump
        for kind in "Pod", "Node":
            content = objects
            if isinstance(objects, dict):
                content = {"metadata": {}, "items": [item for item in objects["items"] if item["kind"] == kind]}
            responses[f"/api/v1/{kind.lower()}s"] = content
        status = main(["check", "--kubeconfig", str(tmp_path / "kubeconfig"), "--url", url])
        return status, "".join(capsys.readouterr())

    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield run
    server.shutdown()
    server.server_close()


def build_starting_dump():
    """The shim has registered the nodes, and has neither added the pods nor enabled the nodes."""
    dump = build_dump_without("applications")
    dump["partitions"][0]["applications"] = {}
    for node in dump["nodes"][0]["nodesInfo"]:
        node["schedulable"] = False
    return dump


LOGIN_PAGE = b"<!DOCTYPE html><title>Sign in</title>"


@pytest.mark.parametrize(
    ("dump", "objects", "expected_status", "cause"),
    [
        (read_raw_dump("gang-1.8.0"), OBJECTS, 2, "from another cluster"),
        (LOGIN_PAGE, OBJECTS, 2, "is a web page"),
        (DUMP, LOGIN_PAGE, 2, "not the expected JSON"),
        (build_dump_of_release("1.5.2"), OBJECTS, 2, "oldest supported release"),
        ({"timestamp": 1}, OBJECTS, 2, "still starting"),
        (build_starting_dump(), OBJECTS, 3, "still starting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_live_check_validates_its_inputs(check_live, dump, objects, expected_status, cause):
    status, output = check_live(dump, objects)
    assert status == expected_status
    assert cause in output


def test_dump_of_a_starting_scheduler_is_inconclusive(check):
    assert check(build_starting_dump(), OBJECTS)[0] == 3
    assert check(build_starting_dump())[0] == 3


def test_live_check_confirms_a_fault_that_is_too_recent_for_files(check, check_live, monkeypatch):
    dump, objects = load_pair("bug-2884-1.9.0")
    dump = json.loads(dump)
    dump["timestamp"] -= 2 * 10**9
    assert check(dump, objects)[0] == 0
    monkeypatch.setattr("pytest_yunikorn.monitor.loop.ViolationConfirmer", lambda _: ViolationConfirmer(100))
    assert check_live(dump, objects)[0] == 1
