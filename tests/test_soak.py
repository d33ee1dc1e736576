"""The measurements of a soak run, and the detection of leaks in constructed samples."""

import gzip
import subprocess

import msgspec
import pytest

from pytest_yunikorn.cli.commands.soak import get_exit_status
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.soak import samples
from pytest_yunikorn.soak.pprof import Frame, HeapEntry, decode_heap_profile
from pytest_yunikorn.soak.report import analyze_samples, write_soak_page
from pytest_yunikorn.soak.runner import SAMPLES_FILE, build_soak_settings
from pytest_yunikorn.soak.samples import Kind, Sample

ROUND_COUNTS = (10, 30, 50)
LOAD_PER_ROUND = {"round": 1, "application": 17, "user": 11, "pod": 27}
NEW_APPLICATION = "core/scheduler/objects.NewApplication"
NEW_QUEUE = "core/scheduler/objects.newBlankQueue"


def build_growth(per_round):
    return [per_round * round_count for round_count in ROUND_COUNTS]


def build_heap(function, object_counts, object_size=32):
    site = f"{function} file.go:1"
    byte_counts = [count * object_size for count in object_counts]
    return {(Kind.HEAP_OBJECTS, site): object_counts, (Kind.HEAP_BYTES, site): byte_counts}


def build_container(function, byte_counts):
    return build_heap(function, [1, 1, 1]) | {(Kind.HEAP_BYTES, f"{function} file.go:1"): byte_counts}


@pytest.fixture
def analyze(tmp_path):
    def analyze_series(series, release="1.9.0", checkpoint_count=3):
        lines = []
        for index, round_count in enumerate(ROUND_COUNTS[:checkpoint_count]):
            values = {}
            for (kind, name), amounts in series.items():
                values.setdefault(kind, {})[name] = amounts[index]
            load = {unit: amount * round_count for unit, amount in LOAD_PER_ROUND.items()}
            lines.append(msgspec.json.encode(Sample(round_count, load, True, values)))
        # An interrupt can truncate the last line.
        (tmp_path / SAMPLES_FILE).write_bytes(b"\n".join([*lines, b'{"seconds": 9']))
        return analyze_samples(tmp_path, SystemUnderTest(release=release))

    return analyze_series


@pytest.mark.parametrize(
    ("series", "expected_name", "expected_rate"),
    [
        (build_heap("core/ugm.track", build_growth(11)), "core/ugm.track", "1 per user"),
        (build_heap("core/ugm.track", build_growth(11), object_size=16), "core/ugm.track", "1 per user"),
        (build_heap("library.Parse", build_growth(2)), "library.Parse", "2.0 per round"),
        (build_heap(NEW_APPLICATION, build_growth(118 + 17)), NEW_APPLICATION, "1 per application"),
        (build_heap(NEW_QUEUE, build_growth(46 + 11)), NEW_QUEUE, "57.0 per round"),
        (build_container("core/a.append", [2048, 4096, 6048]), "core/a.append", "100.0 per round"),
        (build_container("core/a.insert", [1000, 5000, 5000]), "core/a.insert", "100.0 per round"),
        ({(Kind.GOROUTINES, "core/a.Start a.go:3"): build_growth(1)}, "core/a.Start a.go:3", "1.0 per round"),
        ({(Kind.FILE_DESCRIPTORS, "open"): build_growth(2)}, "open", "2.0 per round"),
        ({(Kind.METRIC_SERIES, "usage"): build_growth(22)}, "usage", "2 per user"),
        ({(Kind.COLLECTION, "dump.applications"): build_growth(17)}, "dump.applications", "1 per application"),
    ],
)
def test_growth_with_the_load_is_a_leak(analyze, series, expected_name, expected_rate):
    result = analyze(series)
    assert [(leak.name, leak.rate) for leak in result.get_new_leaks()] == [(expected_name, expected_rate)]
    assert get_exit_status(result) == 1


@pytest.mark.parametrize(
    "series",
    [
        pytest.param(build_heap(NEW_APPLICATION, build_growth(118)), id="retention"),
        pytest.param(build_heap("core/a.fill", [100, 900, 900]), id="full cache"),
        pytest.param(build_heap("core/a.pool", [0, 0, 500]), id="one step"),
        pytest.param(build_heap("core/a.format", build_growth(2), object_size=16), id="tiny blocks"),
        pytest.param(build_heap("yaml.scan", build_growth(9), object_size=16), id="tiny blocks of a library"),
        pytest.param(build_heap(samples.EVENT_CACHE_FUNCTION, build_growth(400)), id="event cache"),
        pytest.param(build_heap("core/metrics/history.(*InternalMetricsHistory).Store", build_growth(9)), id="ring"),
        pytest.param(build_container("core/a.insert", [3500, 7000, 7000]), id="one doubling"),
        pytest.param(build_container("core/a.encode", [64, 2400, 2400]), id="lazy allocation"),
        pytest.param(build_container("http2.buffer", [1024, 4096, 8192]), id="buffer pool"),
        pytest.param({(Kind.COLLECTION, samples.TERMINATED_APPLICATIONS): build_growth(17)}, id="terminated"),
        pytest.param({(Kind.COLLECTION, "dump.appHistory[]"): build_growth(2)}, id="history"),
        pytest.param({(Kind.FILE_DESCRIPTORS, "open"): [10, 11, 12]}, id="fluctuation"),
    ],
)
def test_retention_caches_and_fluctuation_are_not_leaks(analyze, series):
    result = analyze(series)
    assert result.leaks == []
    assert get_exit_status(result) == 0


@pytest.mark.parametrize(("release", "expected_status"), [("1.7.0", 1), ("1.8.0", 0), ("", 0)])
def test_known_leak_passes_only_on_builds_that_can_have_it(analyze, release, expected_status):
    result = analyze(build_heap(NEW_QUEUE, build_growth(46)), release)
    assert len(result.leaks) == 1
    assert get_exit_status(result) == expected_status


@pytest.mark.parametrize("checkpoint_count", [0, 2])
def test_early_interrupt_is_inconclusive_and_has_a_page(analyze, tmp_path, checkpoint_count):
    result = analyze(build_heap("core/a.leak", build_growth(17)), checkpoint_count=checkpoint_count)
    assert get_exit_status(result) == 3
    assert f"after {checkpoint_count} of the 3" in write_soak_page(result, tmp_path).read_text()


def test_page_plots_a_leak_and_escapes_its_name(analyze, tmp_path):
    result = analyze({(Kind.COLLECTION, "<script>"): build_growth(1)})
    page = write_soak_page(result, tmp_path).read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert 'points="20.0,78.0 60.0,42.0 100.0,6.0"' in page


def encode_field(number, value):
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def test_heap_profile_has_live_entries_with_inlined_frames():
    strings = [b"", b"inuse_objects", b"inuse_space", b"inner", b"outer", b"a.go"]
    inner_line = encode_field(4, encode_field(1, 1) + encode_field(2, 7))
    outer_line = encode_field(4, encode_field(1, 2) + encode_field(2, 9))
    fields = [
        encode_field(1, encode_field(1, 1)),
        encode_field(1, encode_field(1, 2)),
        encode_field(2, encode_field(1, 1) + encode_field(2, b"\x03\xac\x02")),
        encode_field(2, encode_field(1, 1) + encode_field(2, 0) + encode_field(2, 0)),
        encode_field(4, encode_field(1, 1) + inner_line + outer_line),
        encode_field(5, encode_field(1, 1) + encode_field(2, 3) + encode_field(4, 5)),
        encode_field(5, encode_field(1, 2) + encode_field(2, 4) + encode_field(4, 5)),
        *(encode_field(6, text) for text in strings),
    ]
    expected_entry = HeapEntry([Frame("inner", "a.go", 7), Frame("outer", "a.go", 9)], 3, 300)
    assert decode_heap_profile(gzip.compress(b"".join(fields))) == [expected_entry]


def test_allocation_site_is_the_innermost_yunikorn_caller():
    core = "github.com/apache/yunikorn-core/pkg"
    functions = ["strings.Clone", f"{core}/common/resources.NewResource", f"{core}/a.Inner", f"{core}/a.Outer"]
    entry = HeapEntry([Frame(function, "/src/a.go", 4) for function in functions], 2, 64)
    assert samples.count_heap([entry, entry])[Kind.HEAP_OBJECTS] == {"core/a.Inner a.go:4": 4}


def test_timer_heap_is_not_charged_to_the_caller():
    stack = [Frame("time.Sleep", "time.go", 1), Frame("github.com/apache/yunikorn-core/pkg/a.Poll", "a.go", 4)]
    assert samples.count_heap([HeapEntry(stack, 1, 2304)])[Kind.HEAP_BYTES] == {"time.Sleep time.go:1": 2304}


def test_goroutines_are_counted_by_creation_site():
    stack = "goroutine 7 [select]:\nf()\n\t/b.go:1\ncreated by http.Serve in goroutine 1\n\t/go/a.go:12 +0x4\n\n"
    assert samples.count_goroutines(stack * 2) == {"http.Serve a.go:12": 2}


def test_metrics_of_different_queues_have_one_name():
    metrics = (
        '# TYPE x\nyunikorn_root_a1_queue_app{state="new"} 1\nyunikorn_root_b_c_queue_app 1\nprocess_open_fds 12\n'
    )
    assert samples.count_metric_series(metrics) == {"yunikorn_*_queue_app": 2, "process_open_fds": 1}
    assert samples.count_file_descriptors(metrics) == {"open file descriptors": 12}


def test_collections_are_counted_without_object_names():
    applications = [{"applicationState": "Completed", "log": [1, 2]}, {"applicationState": "New", "log": [1]}]
    sizes = samples.count_dump_collections({"applications": applications, "pods": {"a-1": [1], "a-2": [1, 2]}})
    assert (sizes[samples.TERMINATED_APPLICATIONS], sizes["dump.applications"]) == (1, 1)
    assert (sizes["dump.applications[].log"], sizes["dump.pods"], sizes["dump.pods.*"]) == (1, 2, 3)


def test_users_godebug_options_are_kept():
    settings = build_soak_settings(Settings(yunikorn_env=("GODEBUG=gctrace=1",)))
    assert settings.scheduler_environment["GODEBUG"].startswith("gctrace=1,memprofilerate=1")


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [("--minutes=nan", "--minutes must be"), ("--rate=0", "--rate must be"), ("--cluster=kind", "--cluster local")],
)
def test_invalid_option_is_a_usage_error(command, option, expected_message, tmp_path):
    process = subprocess.run([*command, "soak", option], capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 2
    assert expected_message in process.stderr
