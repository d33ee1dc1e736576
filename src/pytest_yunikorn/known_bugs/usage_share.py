"""The part of an exceeded limit's usage that a bug's pods account for."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container

from pytest_yunikorn.oracles.checks.quota import APPLICATION_COUNT, LimitExceededByBind, LimitKind, find_tenants
from pytest_yunikorn.record.resources import Resources, add_resources, is_within_limit, subtract_resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.tenant_usage import Tenant
from pytest_yunikorn.state.usage import get_queue_ancestry


class UsageShare:
    """What the pods `uids` add to the usage of each queue, user and group, over the time of a run."""

    def __init__(self, state: ClusterState, uids: Container[str]) -> None:
        # By the kind of limit, the name of the user or the group, and the queue's path: each total with its time.
        self._totals: defaultdict[tuple[LimitKind, str, str], list[tuple[float, Resources]]] = defaultdict(list)
        tenants, _ = find_tenants(state)
        charges_by_app: defaultdict[str, dict[str, Resources]] = defaultdict(dict)
        for at, pod, charge in state.replay.charge_changes:
            app_id = state.get_app_id(pod)
            if pod.uid not in uids or app_id not in tenants:
                continue
            app_charges = charges_by_app[app_id]
            was_running = bool(app_charges)
            delta = subtract_resources(charge, app_charges.pop(pod.uid, {}))
            if any(charge.values()):
                app_charges[pod.uid] = charge
            delta[APPLICATION_COUNT] = int(bool(app_charges)) - int(was_running)
            self._add_change(tenants[app_id], at, delta)

    def explains_excess(self, finding: LimitExceededByBind, state: ClusterState) -> bool:
        """Return whether the usage of `finding` is within its limit without this share just before the bind."""
        tenants, _ = find_tenants(state)
        tenant = tenants.get(state.get_app_id(finding.bind.pod))
        if tenant is None:
            return False
        totals = self._totals[finding.kind, _get_names_by_kind(tenant)[finding.kind], finding.queue]
        index = bisect_left(totals, finding.bind.at, key=lambda entry: entry[0])
        return index > 0 and is_within_limit(subtract_resources(finding.usage, totals[index - 1][1]), finding.limit)

    def _add_change(self, tenant: Tenant, at: float, delta: Resources) -> None:
        for kind, name in _get_names_by_kind(tenant).items():
            for path in get_queue_ancestry(tenant.queue):
                totals = self._totals[kind, name, path]
                totals.append((at, add_resources(totals[-1][1] if totals else {}, delta)))


def _get_names_by_kind(tenant: Tenant) -> dict[LimitKind, str]:
    return {"queue": "", "user": tenant.user, "group": tenant.group}
