"""Compares one decision of the scheduler with the other candidates of its cycle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from pytest_yunikorn.oracles.checks.order_findings import (
    ApplicationSkipped,
    NodeSkipped,
    OrderReason,
    QueueSkipped,
    RequestSkipped,
)
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.policy import order
from pytest_yunikorn.policy.past_fit import PastFit
from pytest_yunikorn.record.core_events import CoreEvent
from pytest_yunikorn.record.events import PodSubmitted
from pytest_yunikorn.record.model import Reload
from pytest_yunikorn.record.resources import Resources, add_resources, fits_in, is_within_limit, subtract_resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.core_objects import ReplayedApplication, ReplayedAsk, ReplayedNode, ReplayedQueue
from pytest_yunikorn.state.core_replay import CoreReplay, Decision
from pytest_yunikorn.state.sort_settings import QueueSettings, SortSettings

Result = Finding | OrderReason


@dataclass(frozen=True)
class Epoch:
    """What the record shows of one scheduler process."""

    state: ClusterState
    replay: CoreReplay
    settings: SortSettings
    fit: PastFit


class DecisionCheck:
    """Each `check_*` method yields a finding or a reason for each candidate that precedes or may precede the choice."""

    def __init__(self, epoch: Epoch, decision: Decision) -> None:
        self._epoch = epoch
        self._decision = decision
        self._ask = decision.ask
        self._settings_by_path: dict[str, QueueSettings | None] = {}

    def find_bypass_reason(self) -> OrderReason | None:
        """Return why the decision need not follow any order."""
        if self._ask.pod.required_node:
            return OrderReason.ORDER_REQUIRED_NODE
        if self._ask.has_reservation:
            return OrderReason.ORDER_RESERVED
        if not self._ask.app.is_reconstructed:
            return OrderReason.ORDER_STATE_UNKNOWN
        return None

    def check_requests(self) -> Iterator[Result]:
        """Compare the ask with the others of its application, whose lock the scheduler held."""
        priority = self._ask.pod.spec.priority
        for other in self._ask.app.asks.values():
            other_priority = other.pod.spec.priority
            if criterion := order.find_request_precedence(other_priority, priority):
                for result in self._find_eligible_ask([other]):
                    if isinstance(result, OrderReason):
                        yield result
                    else:
                        yield RequestSkipped(*self._get_skip_fields(result, criterion), priority, other_priority)

    def check_applications(self) -> Iterator[Result]:
        """Compare the application with the others of its queue."""
        app = self._ask.app
        others = [other for other in app.queue.pending_apps.values() if other is not app]
        if not others:
            return
        settings = self._find_settings(app.queue)
        if settings is None:
            yield OrderReason.ORDER_SETTINGS_UNKNOWN
            return
        if not app.queue.is_unchanged_since(self._decision.cycle_start):
            yield OrderReason.ORDER_CONCURRENT_CHANGE
            return
        rank = self._rank_application(app)
        for other in others:
            if not other.is_reconstructed:
                yield OrderReason.ORDER_STATE_UNKNOWN
                continue
            other_rank = self._rank_application(other)
            criterion = order.find_application_precedence(settings.properties, settings.guaranteed, other_rank, rank)
            if criterion is None:
                continue
            for result in self._find_eligible_ask(other.asks.values()):
                if isinstance(result, OrderReason):
                    yield result
                else:
                    fields = self._get_skip_fields(result, criterion)
                    yield ApplicationSkipped(*fields, app.id, rank, other.id, other_rank)

    def check_queues(self) -> Iterator[Result]:
        """Compare the leaf queue and each of its ancestors with their siblings."""
        for queue in self._ask.app.queue.list_ancestry():
            if queue.parent and len(queue.parent.list_pending_children()) > 1:
                yield from self._check_siblings(queue, queue.parent)

    def check_nodes(self) -> Iterator[Result]:
        """Compare the node with the others that have capacity for the ask."""
        node = self._decision.node
        others = [other for other in self._epoch.replay.nodes.values() if other is not node]
        others = [other for other in others if self._has_capacity(other, self._ask)]
        if not others:
            return
        # The scheduler sorts the nodes after it has selected the ask.
        start = max(self._decision.cycle_start, self._ask.event, key=lambda event: event.sequence or 0)
        policy = self._epoch.settings.find_node_sort_policy(start, self._decision.event)
        if policy is None:
            yield OrderReason.ORDER_SETTINGS_UNKNOWN
            return
        utilization = order.get_node_utilization(policy, node.capacity, node.available)
        for other in others:
            other_utilization = order.get_node_utilization(policy, other.capacity, other.available)
            criterion = order.find_node_precedence(policy, other_utilization, utilization)
            if criterion is None or self._find_verdicts(self._ask, other, start) == {False}:
                continue
            reason = (
                self._find_fit_reason(self._ask, other, start)
                or self._find_utilization_reason(other, start)
                or self._find_utilization_reason(node, start)
            )
            follows_foreign_pod = bool(node.recent_foreign_pods or other.recent_foreign_pods)
            yield reason or NodeSkipped(
                self._ask.pod.ref, node.name, utilization, other.name, other_utilization, criterion, follows_foreign_pod
            )

    def _check_siblings(self, queue: ReplayedQueue, parent: ReplayedQueue) -> Iterator[Result]:
        replay = self._epoch.replay
        # A sort whose keys change meanwhile can misplace any of its elements.
        if not parent.is_unchanged_since(self._decision.cycle_start):
            yield OrderReason.ORDER_CONCURRENT_CHANGE
            return
        settings = self._find_settings(parent)
        rank = self._rank_queue(queue)
        if settings is None or rank is None:
            yield OrderReason.ORDER_SETTINGS_UNKNOWN
            return
        siblings = parent.list_pending_children()
        for other in siblings:
            if other is queue:
                continue
            other_rank = self._rank_queue(other)
            if replay.has_unplaced_ask or not queue.is_reconstructed or not other.is_reconstructed:
                yield OrderReason.ORDER_STATE_UNKNOWN
            elif other_rank is None:
                yield OrderReason.ORDER_SETTINGS_UNKNOWN
            elif criterion := order.find_queue_precedence(settings.properties, other_rank, rank):
                # Pending resources are only partially ordered, so they decide only between two queues.
                if criterion is order.Criterion.PENDING and (len(siblings) > 2 or not parent.is_reconstructed):
                    continue
                for result in self._find_eligible_ask(other.list_asks()):
                    if isinstance(result, OrderReason):
                        yield result
                    elif self._may_ranks_have_changed(parent, criterion):
                        yield OrderReason.ORDER_CONCURRENT_CHANGE
                    else:
                        maxima = [each.maximum if each else None for each in map(self._find_settings, siblings)]
                        fields = self._get_skip_fields(result, criterion)
                        yield QueueSkipped(*fields, queue.path, rank, other.path, other_rank, maxima)

    def _may_ranks_have_changed(self, parent: ReplayedQueue, criterion: order.Criterion) -> bool:
        replay = self._epoch.replay
        if replay.may_have_unpublished_addition(parent, self._decision):
            return True
        is_capacity_constant = replay.capacity_changes.is_unchanged_since(self._decision.cycle_start)
        return criterion is not order.Criterion.PRIORITY and not is_capacity_constant

    def _get_skip_fields(
        self, skipped: ReplayedAsk, criterion: order.Criterion
    ) -> tuple[str, str, str, order.Criterion, float]:
        return self._ask.pod.ref, skipped.pod.ref, self._decision.node.name, criterion, self._decision.event.at

    # Ranks.

    @cached_property
    def _reloads(self) -> list[Reload]:
        return self._epoch.settings.find_reloads(self._decision.cycle_start, self._decision.event)

    def _find_settings(self, queue: ReplayedQueue) -> QueueSettings | None:
        if queue.path not in self._settings_by_path:
            settings = self._epoch.settings.find_queue_settings(queue.path, self._decision.cycle_start, self._reloads)
            self._settings_by_path[queue.path] = settings
        return self._settings_by_path[queue.path]

    def _rank_application(self, app: ReplayedApplication) -> order.ApplicationRank:
        # From 1.7 on, the submission time is the creation time of the oldest pod, and so survives a restart.
        is_old_release = self._epoch.state.is_older_than("1.7.0", self._decision.event.epoch)
        latest_time = app.added_at if is_old_release else app.created_at
        return order.ApplicationRank(app.get_priority(), app.usage, app.created_at, latest_time)

    def _rank_queue(self, queue: ReplayedQueue) -> order.QueueRank | None:
        priority = self._find_queue_priority(queue)
        # A resource type without a guarantee is measured against the nearest maximum.
        entitlement: Resources = dict(self._epoch.replay.capacity)
        for ancestor in reversed(queue.list_ancestry()):
            settings = self._find_settings(ancestor)
            if settings is None:
                return None
            entitlement |= settings.maximum
            if ancestor is queue:
                entitlement |= settings.guaranteed
        if priority is None:
            return None
        return order.QueueRank(priority, order.get_dominant_share(queue.usage, entitlement), queue.pending)

    def _find_queue_priority(self, queue: ReplayedQueue) -> int | None:
        settings = self._find_settings(queue)
        children = queue.list_pending_children()
        # O6c reports applications in a parent queue, and children of a leaf queue.
        if settings is None or (settings.is_leaf and children) or (not settings.is_leaf and queue.pending_apps):
            return None
        priorities = [app.get_priority() for app in queue.pending_apps.values()]
        for child in children:
            priority = self._find_queue_priority(child)
            if priority is None:
                return None
            priorities.append(priority)
        return order.get_queue_priority(settings.properties, priorities)

    # Eligibility.

    def _find_eligible_ask(self, asks: Iterable[ReplayedAsk]) -> Iterator[ReplayedAsk | OrderReason]:
        """Yield the first of `asks` that the decision's node could have taken, after a reason for each unproven one."""
        node = self._decision.node
        start = self._decision.cycle_start
        for ask in asks:
            if not self._has_capacity(node, ask) or self._exceeds_maximum(ask):
                continue
            if self._find_verdicts(ask, node, start) == {False}:
                continue
            if reason := self._find_fit_reason(ask, node, start) or self._find_headroom_reason(ask):
                yield reason
            else:
                yield ask
                return

    def _has_capacity(self, node: ReplayedNode, ask: ReplayedAsk) -> bool:
        return node.is_schedulable and not node.reserved_uids and fits_in(ask.size, node.available)

    def _exceeds_maximum(self, ask: ReplayedAsk) -> bool:
        for queue in ask.app.queue.list_ancestry():
            settings = self._find_settings(queue)
            if settings and not is_within_limit(add_resources(queue.usage, ask.size), settings.maximum):
                return True
        return False

    def _find_verdicts(self, ask: ReplayedAsk, node: ReplayedNode, start: CoreEvent) -> set[bool]:
        return self._epoch.fit.find_node_verdicts(ask.pod, node, start.at, self._decision.event.at)

    def _find_fit_reason(self, ask: ReplayedAsk, node: ReplayedNode, start: CoreEvent) -> OrderReason | None:
        fit = self._epoch.fit
        time = self._decision.event.at
        if ask.pod.required_node:
            return OrderReason.ORDER_REQUIRED_NODE
        if ask.has_reservation:
            return OrderReason.ORDER_RESERVED
        if not node.is_reconstructed or not ask.app.is_reconstructed:
            return OrderReason.ORDER_STATE_UNKNOWN
        # The shim drops a deleted pod from its cache, and fails its predicates, before the core removes the ask.
        if not node.is_unchanged_since(start) or fit.may_have_ended(ask.pod, time):
            return OrderReason.ORDER_CONCURRENT_CHANGE
        if not fit.has_only_node_constraints(ask.pod) or self._find_verdicts(ask, node, start) != {True}:
            return OrderReason.ORDER_PREDICATES
        if not fits_in(ask.size, subtract_resources(node.available, fit.sum_unaccounted_pods(node, time))):
            return OrderReason.ORDER_PREDICATES
        return None

    def _find_headroom_reason(self, ask: ReplayedAsk) -> OrderReason | None:
        for queue in ask.app.queue.list_ancestry():
            settings = self._find_settings(queue)
            if settings is None:
                return OrderReason.ORDER_SETTINGS_UNKNOWN
            if settings.may_skip_applications:
                return OrderReason.ORDER_LIMIT
            if settings.maximum and (self._epoch.replay.has_unplaced_ask or not queue.is_reconstructed):
                return OrderReason.ORDER_STATE_UNKNOWN
            if settings.maximum and not queue.is_unchanged_since(self._decision.cycle_start):
                return OrderReason.ORDER_CONCURRENT_CHANGE
        if not fits_in(ask.size, self._root_headroom):
            return OrderReason.ORDER_LIMIT
        return None

    @cached_property
    def _root_headroom(self) -> Resources:
        return self._epoch.replay.get_minimum_root_headroom(self._decision.cycle_start)

    def _find_utilization_reason(self, node: ReplayedNode, start: CoreEvent) -> OrderReason | None:
        if not node.is_reconstructed:
            return OrderReason.ORDER_STATE_UNKNOWN
        if not node.is_unchanged_since(start) or not node.releases.is_unchanged_since(start):
            return OrderReason.ORDER_CONCURRENT_CHANGE
        if self._epoch.fit.sum_unaccounted_pods(node, self._decision.event.at):
            return OrderReason.ORDER_CONCURRENT_CHANGE
        # System pods, and those that reserve a real node's excess capacity, must not decide a test's outcome.
        if node.recent_foreign_pods is None:
            return OrderReason.ORDER_FOREIGN_POD
        for pod in node.recent_foreign_pods:
            events = self._epoch.state.events_by_object.get(pod.ref, [])
            if not any(isinstance(event, PodSubmitted) for event in events):
                return OrderReason.ORDER_FOREIGN_POD
        return None
