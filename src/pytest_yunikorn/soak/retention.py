"""What YuniKorn keeps on purpose after the load has drained: documented retention and bounded caches.

A heap profile names the function that allocated an object, not what refers to it. So each function that allocates
part of a retained object has an allowance, and any object beyond that is a leak. The allowances were measured on
1.9.0, under the load of `Round`.
"""

from pytest_yunikorn.soak.samples import EVENT_CACHE_FUNCTION, TERMINATED_APPLICATIONS, Kind

_OBJECTS = "core/scheduler/objects"
_APPLICATION = f"{_OBJECTS}.(*Application)"
_MOVE_TERMINATED_APPLICATION = "core/scheduler.(*PartitionContext).moveTerminatedApp"
_CONVERT_USER = "core/common/security.(*UserGroupCache).ConvertUGI"

# By function, the objects that remain for each unit of load. An amount per round is for the round's one gang.
RETAINED_OBJECTS: dict[str, dict[str, int]] = {
    # A terminated application stays for three days, until it is Expired (scheduler_object_states.md).
    "core/common.GetNormalizedPartitionName": {"application": 1},
    "core/scheduler.(*PartitionContext).AddApplication": {"application": 1},
    _MOVE_TERMINATED_APPLICATION: {"application": 1},
    f"{_APPLICATION}.addAllocationInternal": {"application": 4},
    f"{_APPLICATION}.addPlaceholderData": {"round": 6},
    f"{_APPLICATION}.allocateAsk": {"application": 3},
    f"{_APPLICATION}.cleanupAsks": {"application": 1},
    f"{_APPLICATION}.recordState": {"application": 5},
    f"{_APPLICATION}.removeAllocationInternal": {"application": 3, "round": 3},
    f"{_APPLICATION}.setStateTimer": {"application": 1},
    f"{_APPLICATION}.timeoutStateTimer": {"application": 1},
    f"{_OBJECTS}.NewAppState": {"application": 10},
    f"{_OBJECTS}.NewApplication": {"application": 7, "round": -1},
    f"{_OBJECTS}.callbacks": {"application": 14},
    f"{_OBJECTS}/events.NewApplicationEvents": {"application": 1},
    "k8shim/cache.(*Context).addApplication": {"application": 1},
    "k8shim/cache.getAppMetadata": {"application": 2},
    "k8shim/common/utils.GetUserFromPod": {"application": 2},
    # The user cache keeps an entry for five minutes, and an application keeps its groups.
    _CONVERT_USER: {"user": 1, "application": 1},
    # The strings of a pod that its application, and the cache of Kubernetes events, refer to.
    "k8s.io/apimachinery/pkg/apis/meta/v1.(*ObjectMeta).Unmarshal": {"application": 3, "pod": 5},
}
_BOUNDED_FUNCTIONS = (
    # The event ring, and the store from which events are published.
    "core/events.createEventRecord",
    # The ring of the application and container histories, which gains one entry a minute, up to 1,440.
    "core/metrics/history.(*InternalMetricsHistory).Store",
    # client-go forgets a Kubernetes event six minutes after its last occurrence.
    EVENT_CACHE_FUNCTION,
)
_BOUNDED_NAMES = {
    Kind.HEAP_OBJECTS: _BOUNDED_FUNCTIONS,
    # The maps of terminated applications and of cached users.
    Kind.HEAP_BYTES: (*_BOUNDED_FUNCTIONS, _MOVE_TERMINATED_APPLICATION, _CONVERT_USER),
}
# The same histories, as the dump shows them.
_BOUNDED_COLLECTION_PREFIXES = (TERMINATED_APPLICATIONS, "dump.appHistory", "dump.containerHistory")


def is_bounded(kind: Kind, name: str) -> bool:
    """Return whether YuniKorn limits the measurement `name` by a capacity or an expiry time."""
    if kind is Kind.COLLECTION:
        return name.startswith(_BOUNDED_COLLECTION_PREFIXES)
    return name in _BOUNDED_NAMES.get(kind, ())
