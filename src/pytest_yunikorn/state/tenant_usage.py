"""Lower bounds on a group's usage and on the number of running applications, just after each bind."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from pytest_yunikorn.record.events import CallFaulted
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import Resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.replay import Bind
from pytest_yunikorn.state.submissions import find_externally_bound_uids
from pytest_yunikorn.state.usage import UsageLedger, get_queue_ancestry


@dataclass(frozen=True)
class Tenant:
    """To whom an application is charged. `group` is empty if there is none, or if it is not certain."""

    queue: str
    user: str
    group: str


@dataclass(frozen=True)
class RunningCounts:
    """The running applications in one queue: all, those of one user, and those of one group."""

    total: int
    of_user: int
    of_group: int


def iterate_pod_charges(state: ClusterState) -> Iterator[tuple[Pod, Resources, Bind | None]]:
    """Yield a pod and the size that the core certainly charges for it, at its bind and whenever that size shrinks."""
    replay = state.replay
    external_uids = find_externally_bound_uids(state)
    binds = {bind.pod.uid: bind for bind in replay.binds if bind.pod.uid not in external_uids}
    faulted_refs = {event.pod for event in state.history.find_events(CallFaulted)}
    charges: dict[str, Resources] = {}
    for change in state.pod_changes:
        pod = change.pod
        if not pod.node or pod.uid not in binds:
            continue
        # The core may have released a pod whose node was deleted, or whose bind seemed to fail.
        is_charged = not (change.deleted or pod.ended or pod.node in replay.deleted_nodes or pod.ref in faulted_refs)
        size = pod.size() if is_charged else {}
        if pod.uid not in charges:
            charges[pod.uid] = size
            yield pod, size, binds[pod.uid]
            continue
        size = {name: min(amount, size[name]) for name, amount in charges[pod.uid].items() if name in size}
        if size != charges[pod.uid]:
            charges[pod.uid] = size
            yield pod, size, None


def compute_group_usage(state: ClusterState, tenants: Mapping[str, Tenant]) -> dict[str, dict[str, Resources]]:
    """Return, by pod UID and then by queue path, the usage of the pod's group just after its bind."""
    ledger = UsageLedger()
    usage_by_uid = {}
    for pod, size, bind in iterate_pod_charges(state):
        tenant = tenants.get(state.get_app_id(pod))
        if tenant and tenant.group:
            ledger.set_charge(pod.uid, size, queue=tenant.queue, user=tenant.group)
            if bind:
                usage = ledger.by_user[tenant.group]
                usage_by_uid[pod.uid] = {path: usage[path] for path in get_queue_ancestry(tenant.queue)}
    return usage_by_uid


def iterate_application_starts(
    state: ClusterState, tenants: Mapping[str, Tenant], uncounted_ids: Collection[str]
) -> Iterator[tuple[Bind, Tenant, dict[str, RunningCounts]]]:
    """Yield the first bind of each application in `tenants`, with the counts by queue path, which include it.

    An application counts while it has a bound pod. Those in `uncounted_ids` count only at their own start.
    """
    charged_uids: dict[str, set[str]] = {}
    totals = Counter[str]()
    user_counts = Counter[tuple[str, str]]()
    group_counts = Counter[tuple[str, str]]()
    for pod, size, bind in iterate_pod_charges(state):
        app_id = state.get_app_id(pod)
        tenant = tenants.get(app_id)
        if tenant is None:
            continue
        paths = get_queue_ancestry(tenant.queue)
        if bind and app_id not in charged_uids:
            charged_uids[app_id] = set()
            counts = {
                path: RunningCounts(
                    totals[path] + 1, user_counts[tenant.user, path] + 1, group_counts[tenant.group, path] + 1
                )
                for path in paths
            }
            yield bind, tenant, counts
        uids = charged_uids[app_id]
        was_running = bool(uids)
        if size and app_id not in uncounted_ids:
            uids.add(pod.uid)
        else:
            uids.discard(pod.uid)
        if was_running != bool(uids):
            increment = -1 if was_running else 1
            for path in paths:
                totals[path] += increment
                user_counts[tenant.user, path] += increment
                group_counts[tenant.group, path] += increment
