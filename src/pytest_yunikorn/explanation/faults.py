"""Tells a fault of the scheduler from work in flight, for pods that no obstacle explains."""

import math
from functools import cached_property

from pytest_yunikorn.explanation.obstacles import Cause, Obstacle
from pytest_yunikorn.oracles import evaluate_oracles, get_shim_latency
from pytest_yunikorn.oracles.ages import ObjectAges
from pytest_yunikorn.oracles.findings import DEFAULT_GRACE_PERIOD
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.timing import BUSY_ALLOWANCE
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.usage import UsageLedger

_FAULT_FIX = "run `yunikorn-e2e check` to see if this is a known bug, and report it with `yunikorn-e2e snapshot`"


class FaultClassifier:
    """Applies the rule of `check`: a state is stuck only if the record proves that it outlasted the grace period."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def build_obstacle(self, pod: Pod, observation: str, node_name: str = "") -> Obstacle:
        """Return a scheduler fault if `observation`, which may involve a node, is stuck, and else one in flight."""
        details = {"node": node_name} if node_name else {}
        age = self._ages.get_pod_age(pod.uid)
        if node_name:
            age = min(age, self._ages.get_node_age(node_name))
        if age >= self._min_age or pod.ref in self._confirmed_refs:
            return Obstacle(Cause.SCHEDULER_FAULT, observation, _FAULT_FIX, details)
        summary = f"{observation}; it may just be in flight"
        fix = f"if it is still pending in {math.ceil(self._min_age)} s, run `yunikorn-e2e why` on the live cluster"
        return Obstacle(Cause.UNKNOWN, summary, fix, details, is_in_flight=True)

    @cached_property
    def leaked_usage(self) -> UsageLedger:
        """The allocations that the core keeps for pods which have been gone for longer than the grace period."""
        state = self._state
        ledger = UsageLedger()
        if state.final.pods is None:
            return ledger
        for app in state.apps.values():
            for allocation in app.allocations:
                if allocation.uid not in state.pods and self._is_leaked(allocation.uid):
                    ledger.set_charge(
                        allocation.uid, allocation.resource, queue=app.queue_name, node=allocation.node_id
                    )
        return ledger

    def _is_leaked(self, uid: str) -> bool:
        return self._ages.get_pod_age(uid) >= self._min_age or self._state.get_pod_ref(uid) in self._confirmed_refs

    @cached_property
    def _ages(self) -> ObjectAges:
        return ObjectAges(self._state)

    @cached_property
    def _min_age(self) -> float:
        min_age = DEFAULT_GRACE_PERIOD + get_shim_latency(self._state.record)
        if self._ages.untimed_age < DEFAULT_GRACE_PERIOD:
            min_age += BUSY_ALLOWANCE
        return min_age

    @cached_property
    def _confirmed_refs(self) -> set[str]:
        """The objects of the findings that repeated passes over a live cluster or a test run have confirmed."""
        record = self._state.record
        if not record.is_live and record.history is None:
            return set()
        return {finding.objects[0] for finding in evaluate_oracles(record).findings}
