"""ORDER: each allocation goes to the first eligible queue, application, request and node."""

from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

from pytest_yunikorn.oracles.checks.order_decision import DecisionCheck, Epoch, Result
from pytest_yunikorn.oracles.checks.order_findings import OrderReason
from pytest_yunikorn.oracles.exemptions import Exemption
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.policy.past_fit import PastFit
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent
from pytest_yunikorn.record.events import ConfigMapChanged, CoreEventGap
from pytest_yunikorn.state.cluster_state import ClusterState, group_by
from pytest_yunikorn.state.core_replay import CoreReplay, find_irregular_uids
from pytest_yunikorn.state.sort_settings import SortSettings

ORDER = define_oracle("ORDER", "allocations follow the sort order")

COMPARISONS: dict[str, Callable[[DecisionCheck], Iterator[Result]]] = {
    "queue_order": DecisionCheck.check_queues,
    "application_order": DecisionCheck.check_applications,
    "request_order": DecisionCheck.check_requests,
    "node_order": DecisionCheck.check_nodes,
}
# A decision is compared with every pending ask and every node, so only a limit keeps a pass linear in the history.
MAX_COMPARISON_COUNT = 30_000
MIN_COMPARISONS_PER_DECISION = 30
# The core publishes no event while this key of the config map is false, and leaves no gap in the sequence.
EVENT_TRACKING_KEY = "event.trackingEnabled"


class OrderResults:
    """The results of all of ORDER's checks, from one replay of the core's events."""

    def __init__(self, state: ClusterState) -> None:
        self.checked_uids: set[str] = set()
        self.exemptions: set[Exemption] = set()
        self.findings: dict[str, list[Finding]] = {check_id: [] for check_id in COMPARISONS}
        self._comparison_count = 0
        events = [event for event in state.history.core_events if event.sequence is not None]
        if not any(event.detail == ChangeDetail.NODE_ALLOCATION for event in events):
            return
        irregular_uids = find_irregular_uids(state)
        fit = PastFit(state)
        snapshots = [*state.history.before_restarts, state.final]
        for index, epoch_events in group_by(events, lambda event: event.epoch).items():
            complete_events = _get_events_before_gap(state, epoch_events)
            self._exempt_allocations(state, epoch_events[len(complete_events) :], OrderReason.ORDER_EVENTS_LOST)
            if complete_events:
                end = snapshots[min(index, len(snapshots) - 1)]
                replay = CoreReplay(state, complete_events, end, irregular_uids)
                self._check_epoch(Epoch(state, replay, SortSettings(state, epoch_events, end), fit), complete_events)

    def _check_epoch(self, epoch: Epoch, events: list[CoreEvent]) -> None:
        for decision in epoch.replay.iterate_decisions():
            self._comparison_count += MIN_COMPARISONS_PER_DECISION + len(epoch.replay.asks) + len(epoch.replay.nodes)
            if self._comparison_count > MAX_COMPARISON_COUNT:
                remaining_events = events[events.index(decision.event) :]
                self._exempt_allocations(epoch.state, remaining_events, OrderReason.ORDER_COMPARISON_LIMIT)
                return
            pod = decision.ask.pod
            self.checked_uids.add(pod.uid)
            check = DecisionCheck(epoch, decision)
            if reason := check.find_bypass_reason():
                self.exemptions.add(Exemption(pod.ref, reason, decision.event.at))
                continue
            for check_id, compare in COMPARISONS.items():
                for result in compare(check):
                    if isinstance(result, Finding):
                        self.findings[check_id].append(result)
                        break
                    self.exemptions.add(Exemption(pod.ref, result, decision.event.at))

    def _exempt_allocations(self, state: ClusterState, events: list[CoreEvent], reason: OrderReason) -> None:
        for event in events:
            if event.detail == ChangeDetail.NODE_ALLOCATION and event.change_type == ChangeType.ADD:
                change = state.replay.last_changes.get(event.reference_id)
                if change and not change.pod.foreign:
                    self.exemptions.add(Exemption(change.pod.ref, reason, event.at))


def _get_events_before_gap(state: ClusterState, events: list[CoreEvent]) -> list[CoreEvent]:
    """Return the prefix of one epoch's `events` before which none is lost."""
    for change in state.history.find_events(ConfigMapChanged):
        if change.data.get(EVENT_TRACKING_KEY, "true") != "true":
            return []
    gaps = [gap for gap in state.history.find_events(CoreEventGap) if gap.epoch == events[0].epoch]
    if not gaps:
        return events
    first_lost_sequence = min(gap.first_sequence or 0 for gap in gaps)
    return [event for event in events if (event.sequence or 0) < first_lost_sequence]


_results_by_state: WeakKeyDictionary[ClusterState, OrderResults] = WeakKeyDictionary()


def check_order(check_id: str, state: ClusterState) -> Iterator[CheckResult]:
    """Yield the findings of the comparison `check_id`. The first check also yields the exemptions of all."""
    if state not in _results_by_state:
        _results_by_state[state] = OrderResults(state)
        yield from sorted(_results_by_state[state].exemptions, key=lambda each: (each.ref, each.reason.id))
    yield Checked(_results_by_state[state].checked_uids, "allocations with core events")
    yield from _results_by_state[state].findings[check_id]


for _check_id in COMPARISONS:
    ORDER.add_check(_check_id)(partial(check_order, _check_id))
