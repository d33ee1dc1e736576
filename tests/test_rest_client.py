"""Only a scheduler that has exited or hangs is reported as down. Every server is a mock on loopback."""

import gzip
import sys
from contextlib import ExitStack, contextmanager

import pytest

from pytest_yunikorn.cluster import rest, retries
from pytest_yunikorn.cluster.api import ApiError, KubeApi
from pytest_yunikorn.cluster.installed import InstalledScheduler
from pytest_yunikorn.cluster.rest import RestError, SchedulerDown, SchedulerRest
from pytest_yunikorn.errors import ClusterError
from pytest_yunikorn.observe.core_events import CoreEventReader
from pytest_yunikorn.programs import tools
from tests.mock_http import EOF, HANG, RESET, Response, build_status, respond_in_order, serve_http, write_kubeconfig

OK = Response(body=["default"])
NOT_FOUND = Response(404, b"404 page not found")
ROUTE_FAILURES = [RESET, EOF, Response(502, b"bad gateway"), build_status(503, "error trying to reach service")]


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_DELAY_STEP", 0)
    monkeypatch.setattr(rest, "POD_STATUS_TIMEOUT", 0.2)
    monkeypatch.setattr(rest, "ROUTE_PROBE_TIMEOUT", 0.5)


class MockCluster:
    """An API server with a scheduler pod, whose proxy gives `proxy_responses`."""

    def __init__(self, proxy_responses):
        self.handle_proxy_request = respond_in_order(*proxy_responses)
        self.pod_failure = None
        self.container = {"name": "scheduler", "restartCount": 0, "state": {"running": {}}, "lastState": {}}
        web_container = {"name": "web", "restartCount": 0, "state": {"terminated": {"exitCode": 1}}}
        self.pod = {
            "metadata": {"name": "scheduler-1", "namespace": "yunikorn"},
            "spec": {"containers": [{"name": "scheduler"}, {"name": "web"}]},
            "status": {"containerStatuses": [web_container, self.container]},
        }

    def handle_request(self, request):
        if ":9080/proxy" in request.path:
            return self.handle_proxy_request(request)
        if request.path.startswith("/api/v1/pods"):
            return Response(body={"items": [self.pod]})
        return self.pod_failure or Response(body=self.pod)


@contextmanager
def connect(directory, *proxy_responses, url="", is_proxy_open=True):
    cluster = MockCluster([NOT_FOUND, *proxy_responses] if is_proxy_open else proxy_responses)
    with serve_http(cluster.handle_request) as server, ExitStack() as cleanup:
        api = KubeApi(write_kubeconfig(directory, server.url))
        yield cluster, InstalledScheduler(api).create_rest_client(cleanup, url)


@pytest.mark.parametrize("failure", ROUTE_FAILURES)
def test_one_dropped_request_is_repeated(tmp_path, failure):
    with connect(tmp_path, failure, OK) as (_, client):
        assert client.get("partitions") == ["default"]
    with serve_http(respond_in_order(failure, Response(body={"allowed": True}))) as server:
        assert SchedulerRest.at(server.url).find_validation_error("partitions: []") == ""


@pytest.mark.parametrize("failure", [*ROUTE_FAILURES, build_status(403, "pods/proxy is forbidden")])
def test_failed_pod_proxy_is_a_cluster_error_while_the_pod_runs(tmp_path, failure):
    with connect(tmp_path, failure) as (_, client), pytest.raises(ClusterError, match="--yunikorn-url"):
        client.get("partitions")


def test_failed_port_forward_is_a_cluster_error_while_the_pod_runs(tmp_path):
    with (
        serve_http(lambda _: EOF) as port_forward,
        connect(tmp_path, OK, url=port_forward.url) as (_, client),
        pytest.raises(ClusterError, match="did not reach the scheduler"),
    ):
        client.get("partitions")


def test_exited_scheduler_is_down(tmp_path):
    with connect(tmp_path, build_status(503, "connection refused")) as (cluster, client):
        cluster.container |= {"restartCount": 1, "lastState": {"terminated": {"exitCode": 2}}}
        with pytest.raises(SchedulerDown, match="exited with status 2"):
            client.get("partitions")
    with serve_http(lambda _: EOF) as server, pytest.raises(SchedulerDown):
        SchedulerRest.at(server.url).get("partitions")


def test_hung_scheduler_is_down_after_one_timeout(tmp_path):
    with serve_http(lambda _: HANG) as server:
        client = SchedulerRest.at(server.url)
        client.timeout = 0.5
        with pytest.raises(SchedulerDown):
            client.get("partitions")
    assert len(server.requests) == 1
    with connect(tmp_path, OK, HANG) as (_, client):
        client.get("partitions")
        client.timeout = 0.5
        with pytest.raises(SchedulerDown):
            client.get("partitions")


def fetch_dump_after_timeout(handler_state, second_response):
    stack = f"goroutine 7 [{handler_state}]:\ngithub.com/apache/yunikorn-core/pkg/webservice.doStateDump(0x1)\n"
    with serve_http(respond_in_order(HANG, NOT_FOUND, Response(body=stack.encode()), second_response)) as server:
        client = SchedulerRest.at(server.url)
        client.timeout = 0.5
        return client.fetch_state_dump()


def test_slow_dump_is_requested_again():
    assert fetch_dump_after_timeout("runnable", Response(body=b"dump")) == b"dump"


@pytest.mark.parametrize(("handler_state", "second_response"), [("sync.RWMutex.RLock", OK), ("runnable", HANG)])
def test_blocked_or_endless_dump_is_a_hang(monkeypatch, handler_state, second_response):
    monkeypatch.setattr(rest, "SLOW_DUMP_TIMEOUT_FACTOR", 1)
    with pytest.raises(SchedulerDown):
        fetch_dump_after_timeout(handler_state, second_response)


@pytest.mark.parametrize(("probe_response", "error"), [(NOT_FOUND, SchedulerDown), (HANG, ClusterError)])
def test_first_timeout_is_attributed_by_probing_the_route(tmp_path, probe_response, error):
    with (
        serve_http(respond_in_order(HANG, probe_response)) as gateway,
        connect(tmp_path, OK, url=gateway.url) as (_, client),
    ):
        client.timeout = 0.5
        with pytest.raises(error):
            client.get("partitions")


@pytest.fixture
def write_kubectl(tmp_path, monkeypatch):
    """A function that replaces kubectl with Python statements. Each run's arguments are logged to `calls`."""
    monkeypatch.setattr(tools, "get_kubectl", lambda: tmp_path / "kubectl")

    def write_program(statements):
        log_statement = f"print(*sys.argv[1:], file=open({str(tmp_path / 'calls')!r}, 'a'), flush=True)"
        (tmp_path / "kubectl").write_text(f"#!{sys.executable} -Su\nimport sys, time\n{log_statement}\n{statements}")
        (tmp_path / "kubectl").chmod(0o755)

    return write_program


@pytest.mark.parametrize("failure", [HANG, build_status(503, "i/o timeout"), build_status(403, "forbidden")])
def test_blocked_pod_proxy_is_replaced_by_a_port_forward_that_follows_the_pod(tmp_path, write_kubectl, failure):
    cluster = MockCluster([failure])
    with serve_http(cluster.handle_request) as server, serve_http(lambda _: OK) as pod, ExitStack() as cleanup:
        write_kubectl(f"print('Forwarding from 127.0.0.1:{pod.server_port} -> 9080'); time.sleep(60)")
        scheduler = InstalledScheduler(KubeApi(write_kubeconfig(tmp_path, server.url), "mock"))
        client = scheduler.create_rest_client(cleanup)
        assert client.get("partitions") == client.get("partitions") == ["default"]
        cluster.pod["metadata"]["name"] = "scheduler-2"
        scheduler.start()
        assert client.get("partitions") == ["default"]
    flags = f"--kubeconfig={tmp_path}/kubeconfig --context=mock --namespace=yunikorn --address=127.0.0.1"
    expected = [f"port-forward {flags} pod/scheduler-{number} :9080" for number in (1, 2)]
    assert (tmp_path / "calls").read_text().splitlines() == expected


def test_forbidden_port_forward_is_a_cluster_error_with_the_message_of_kubectl(tmp_path, write_kubectl):
    write_kubectl("sys.exit('error: cannot create resource pods/portforward')")
    with (
        connect(tmp_path, build_status(403, "forbidden"), is_proxy_open=False) as (_, client),
        pytest.raises(ClusterError, match=r"(?s)cannot create resource pods/portforward.*--yunikorn-url"),
    ):
        client.get("partitions")


def test_timeout_during_an_api_server_outage_is_an_api_error(tmp_path):
    with connect(tmp_path, OK, HANG) as (cluster, client):
        client.get("partitions")
        client.timeout = 0.5
        cluster.pod_failure = RESET
        with pytest.raises(ApiError):
            client.get("partitions")


def test_redirect_of_the_web_port_names_the_rest_port():
    with serve_http(lambda _: Response(301, b"", {"Location": "/"})) as server, pytest.raises(RestError, match="9080"):
        SchedulerRest.at(server.url).debug("fullstatedump")


def test_disabled_event_tracking_is_one_gap_and_no_error():
    with serve_http(lambda _: Response(500, {"message": "Event tracking is disabled"})) as server:
        reader = CoreEventReader(SchedulerRest.at(server.url), epoch=0)
        reader.skip_existing_events()
        assert [gap.cause for gap in reader.read_new_events()] == ["disabled"]
        assert reader.read_new_events() == []


@pytest.mark.parametrize(("settings", "limit"), [({}, 4), ({"event.RESTResponseSize": "3"}, 3)])
def test_newest_events_that_a_full_ring_appends_to_a_batch_are_read_once(monkeypatch, settings, limit):
    monkeypatch.setattr("pytest_yunikorn.observe.core_events.BATCH_SIZE", 4)
    event_ids = [str(sequence) for sequence in range(12)]

    def handle_request(request):
        if request.path == "/ws/v1/config":
            return Response(body={"Extra": settings})
        start = int(request.path.partition("start=")[2].partition("&")[0])
        batch_ids = event_ids[start : start + limit]
        if start + limit < 10:
            batch_ids += event_ids[10:]
        return Response(body={"HighestID": 11, "EventRecords": [{"objectID": each} for each in batch_ids]})

    with serve_http(handle_request) as server:
        events = CoreEventReader(SchedulerRest.at(server.url)).read_new_events()
    assert [event.object_id for event in events] == event_ids


def test_responses_are_requested_compressed(tmp_path):
    compressed = Response(body=gzip.compress(b'["default"]'), headers={"Content-Encoding": "gzip"})

    def handle_request(request):
        return compressed if request.headers["Accept-Encoding"] == "gzip" else Response(406)

    with serve_http(handle_request) as server:
        assert SchedulerRest.at(server.url).get("partitions") == ["default"]
        api = KubeApi(write_kubeconfig(tmp_path, server.url))
        assert SchedulerRest.through(api, lambda: "/proxy").get("partitions") == ["default"]
