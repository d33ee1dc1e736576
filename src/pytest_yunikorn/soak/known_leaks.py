"""The leaks of YuniKorn's releases whose cause has been traced in the source."""

from dataclasses import dataclass

from pytest_yunikorn.settings import parse_version
from pytest_yunikorn.soak.samples import Kind

# Objects per round by which a known leak may exceed its usual growth. It is below one per group, user or application.
GROWTH_TOLERANCE = 4
_OBJECTS = "core/scheduler/objects"
_QUEUE = f"{_OBJECTS}.(*Queue)"


@dataclass(frozen=True)
class KnownLeak:
    """A leak of every release from `first_release` on, and the measurements that it explains."""

    title: str
    first_release: str
    # By allocating function, the leaked objects in one round of load.
    objects_per_round: dict[str, int]
    # The function that inserts into the leaking map.
    container_function: str


KNOWN_LEAKS = (
    # moveTerminatedApp and cleanupExpiredApps do not call RemoveAppQueueMapping, and each entry refers to a queue.
    KnownLeak(
        title="AppQueueMapping keeps each completed application's id and its queue, even a removed one",
        first_release="1.8.0",
        objects_per_round={
            "core/common/configs.ParseAndValidateConfig": 2,
            f"{_QUEUE}.AddApplication": 4,
            f"{_QUEUE}.DecAllocatedResource": 15,
            f"{_QUEUE}.addChildQueue": 3,
            f"{_QUEUE}.decPendingResource": 10,
            f"{_QUEUE}.getProperties": 7,
            f"{_QUEUE}.mergeProperties": 1,
            f"{_QUEUE}.setAllocatingAccepted": 2,
            f"{_QUEUE}.updateApplicationPriorityInternal": 4,
            f"{_OBJECTS}.NewConfiguredQueue": 4,
            f"{_OBJECTS}.NewObjectState": 30,
            f"{_OBJECTS}.newBlankQueue": 46,
            f"{_OBJECTS}/events.NewQueueEvents": 5,
        },
        container_function=f"{_OBJECTS}.(*AppQueueMapping).AddAppQueueMapping",
    ),
    # The counter has the queue's path in its name, and Registry.Unregister never deletes from dimHashesByName.
    KnownLeak(
        title="the Prometheus registry keeps a metric name for each removed queue",
        first_release="1.7.0",
        objects_per_round={"core/metrics.InitQueueMetrics": 5},
        container_function="core/metrics.InitQueueMetrics",
    ),
)


def find_known_leak(kind: Kind, name: str, growth_per_round: float, release: str) -> str:
    """Return the title of the known leak of `release` that explains this growth, or "".

    No release fixes these leaks, so an unknown build, whose `release` is empty, can have them all.
    """
    for leak in KNOWN_LEAKS:
        if release and parse_version(release) < parse_version(leak.first_release):
            continue
        if kind is Kind.HEAP_BYTES and name == leak.container_function:
            return leak.title
        is_listed = kind is Kind.HEAP_OBJECTS and name in leak.objects_per_round
        if is_listed and growth_per_round <= leak.objects_per_round[name] + GROWTH_TOLERANCE:
            return leak.title
    return ""
