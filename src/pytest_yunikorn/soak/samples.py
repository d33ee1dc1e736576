"""Measures the scheduler: its heap, goroutines, file descriptors, metric series and collections."""

import re
from collections import Counter
from enum import StrEnum
from pathlib import PurePosixPath

import msgspec

from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.soak.pprof import Frame, HeapEntry, decode_heap_profile

HEAP_PROFILE_PATH = "/debug/pprof/heap?gc=1"
# The REST collections that the state dump lacks.
REST_COLLECTION_PATHS = ("partition/default/usage/users", "partition/default/usage/groups")
TERMINATED_STATES = ("Completed", "Failed", "Rejected", "Expired")
TERMINATED_APPLICATIONS = "dump.applications (terminated)"
_YUNIKORN_PREFIX = "github.com/apache/yunikorn-"
# These packages allocate on behalf of their callers, so the caller identifies an object better.
_UTILITY_PACKAGES = ("/pkg/common/resources.", "/pkg/locking.", "yunikorn-scheduler-interface/")
# These enlarge the runtime's heap of timers, which holds one for each retained application, whoever calls them.
_TIMER_FUNCTIONS = ("internal/poll.runtime_pollSetDeadline", "time.Sleep", "time.resetTimer")
# The cache of Kubernetes events is one site, whichever function emitted the event.
EVENT_CACHE_FUNCTION = "k8s.io/client-go/tools/events"


class Kind(StrEnum):
    """What a measurement counts."""

    HEAP_OBJECTS = "heap-objects"
    HEAP_BYTES = "heap-bytes"
    GOROUTINES = "goroutines"
    FILE_DESCRIPTORS = "file-descriptors"
    METRIC_SERIES = "metric-series"
    COLLECTION = "collection"


class Sample(msgspec.Struct):
    """All measurements at one time, by kind and name. A checkpoint is a sample of the drained scheduler."""

    seconds: float
    # The amount of each unit of load so far, such as {"round": 2, "application": 48}.
    load: dict[str, int]
    is_checkpoint: bool
    values: dict[Kind, dict[str, int]]

    def get_value(self, kind: Kind, name: str) -> int:
        """Return one measurement, or 0 if the sample lacks it."""
        return self.values.get(kind, {}).get(name, 0)


def fetch_heap_profile(rest: SchedulerRest) -> bytes:
    """Return the heap profile after two garbage collections, since a sync.Pool keeps its objects through one."""
    rest.fetch(HEAP_PROFILE_PATH)
    return rest.fetch(HEAP_PROFILE_PATH)


def fetch_measurements(rest: SchedulerRest, heap_profile: bytes) -> dict[Kind, dict[str, int]]:
    """Return the `values` of a sample."""
    metrics = rest.fetch("/ws/v1/metrics", accept="text/plain").decode()
    collections = count_dump_collections(msgspec.json.decode(rest.fetch_state_dump()))
    for path in REST_COLLECTION_PATHS:
        _count_collections(rest.get(*path.split("/")), f"/ws/v1/{path}", collections)
    return {
        **count_heap(decode_heap_profile(heap_profile)),
        Kind.GOROUTINES: count_goroutines(rest.fetch("/debug/pprof/goroutine?debug=2").decode()),
        Kind.FILE_DESCRIPTORS: count_file_descriptors(metrics),
        Kind.METRIC_SERIES: count_metric_series(metrics),
        Kind.COLLECTION: collections,
    }


def count_heap(entries: list[HeapEntry]) -> dict[Kind, dict[str, int]]:
    """Return the live objects and bytes by allocation site, which is named `FUNCTION FILE:LINE`."""
    object_counts: Counter[str] = Counter()
    byte_counts: Counter[str] = Counter()
    for entry in entries:
        site = _format_site(_select_frame(entry.stack))
        object_counts[site] += entry.object_count
        byte_counts[site] += entry.byte_count
    return {Kind.HEAP_OBJECTS: object_counts, Kind.HEAP_BYTES: byte_counts}


def get_site_function(site: str) -> str:
    """Return the function of an allocation site's name."""
    return site.rpartition(" ")[0]


def is_yunikorn_function(function: str) -> bool:
    """Return whether the function of a site is in the core or the shim, and not in a library."""
    return function.startswith(("core/", "k8shim/"))


def count_goroutines(stack_dump: str) -> dict[str, int]:
    """Return the goroutines in `stack_dump` by the site of their `go` statement."""
    creators = re.findall(r"^created by (\S+).*\n\t(.+):(\d+)", stack_dump, re.MULTILINE)
    return Counter(_format_site(Frame(function, file, int(line))) for function, file, line in creators)


def count_file_descriptors(metrics: str) -> dict[str, int]:
    """Return the number of open file descriptors, which the Prometheus client reports."""
    match = re.search(r"^process_open_fds (\S+)", metrics, re.MULTILINE)
    return {"open file descriptors": int(float(match[1]))} if match else {}


def count_metric_series(metrics: str) -> dict[str, int]:
    """Return the series by metric name. Queue metrics have the queue's path in their name, which is replaced by `*`."""
    names = re.findall(r"^[A-Za-z_:][\w:]*", metrics, re.MULTILINE)
    return Counter(re.sub(r"^yunikorn_root_\w+_(queue_[a-z_]+)$", r"yunikorn_*_\1", name) for name in names)


def count_dump_collections(dump: dict[str, object]) -> Counter[str]:
    """Return the size of each array and object in `dump` by its path. Terminated applications are one entry."""
    applications = dump.get("applications") or []
    assert isinstance(applications, list)
    active_applications = [each for each in applications if each.get("applicationState") not in TERMINATED_STATES]
    sizes = Counter({TERMINATED_APPLICATIONS: len(applications) - len(active_applications)})
    _count_collections(dump | {"applications": active_applications}, "dump", sizes)
    return sizes


def _count_collections(value: object, path: str, sizes: Counter[str]) -> None:
    if isinstance(value, list):
        sizes[path] += len(value)
        for item in value:
            _count_collections(item, f"{path}[]", sizes)
    elif isinstance(value, dict):
        sizes[path] += len(value)
        for key, item in value.items():
            # A key that is not a field name is the name of an object, such as a pod or a queue.
            segment = key if key.isalpha() else "*"
            _count_collections(item, f"{path}.{segment}", sizes)


def _select_frame(stack: list[Frame]) -> Frame:
    """Return the innermost frame of YuniKorn's own code, or else the innermost frame."""
    for frame in stack:
        if frame.function in _TIMER_FUNCTIONS:
            return frame
        if frame.function.startswith(f"{EVENT_CACHE_FUNCTION}."):
            return Frame(EVENT_CACHE_FUNCTION, frame.file, frame.line)
        is_utility = any(package in frame.function for package in _UTILITY_PACKAGES)
        if frame.function.startswith(_YUNIKORN_PREFIX) and not is_utility:
            return frame
    return stack[0] if stack else Frame("unknown", "", 0)


def _format_site(frame: Frame) -> str:
    function = frame.function
    if function.startswith(_YUNIKORN_PREFIX):
        function = function.removeprefix(_YUNIKORN_PREFIX).replace("/pkg/", "/", 1)
    return f"{function} {PurePosixPath(frame.file).name}:{frame.line}"
