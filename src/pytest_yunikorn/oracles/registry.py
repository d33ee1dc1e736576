"""The oracles. Each is a named promise, with the checks that verify it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from pytest_yunikorn.oracles.exemptions import Exemption
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.state.cluster_state import ClusterState


@dataclass(frozen=True)
class Checked:
    """The objects that a check examines: pods by UID, others by reference. Those without another result pass.

    A check that examines no object is not applicable, and `kind` then names what was absent.
    """

    ids: Collection[str]
    kind: str


CheckResult = Checked | Exemption | Finding
Check = Callable[[ClusterState], Iterable[CheckResult]]


@dataclass(frozen=True)
class Oracle:
    """A promise of YuniKorn's. `name` is its id in marks, messages and JSON."""

    name: str
    title: str
    checks: dict[str, Check] = field(default_factory=dict)

    def add_check(self, check_id: str) -> Callable[[Check], Check]:
        """Return a decorator that adds a check. `check_id` is stored in records and campaigns, so it never changes."""

        def register(check: Check) -> Check:
            if check_id in self.checks:
                raise ValueError(f"oracle {self.name} already has a check {check_id}")
            self.checks[check_id] = check
            return check

        return register


ORACLES: dict[str, Oracle] = {}


def define_oracle(name: str, title: str) -> Oracle:
    """Create an oracle and add it to `ORACLES`, whose order is that of every report."""
    if name in ORACLES:
        raise ValueError(f"there already is an oracle {name}")
    ORACLES[name] = Oracle(name, title)
    return ORACLES[name]


O1 = define_oracle("O1", "only bound pods are assigned")
O2 = define_oracle("O2", "bound pods are cached on their node")
O3 = define_oracle("O3", "no pod stays assumed")
O4 = define_oracle("O4", "assigned nodes are known")
O5 = define_oracle("O5", "the core has what the shim placed")
O6A = define_oracle("O6a", "placement")
O6B = define_oracle("O6b", "node usage")
O6C = define_oracle("O6c", "queue usage")
O6D = define_oracle("O6d", "node set")
G1 = define_oracle("G1", "hard gangs are atomic")
G2 = define_oracle("G2", "no orphan placeholders")
G3 = define_oracle("G3", "allocated within the task group's request")
G4 = define_oracle("G4", "timeout semantics")
CACHE = define_oracle("CACHE", "the shim's cache matches the API")
SIZE = define_oracle("SIZE", "allocations have their pods' size")
IDENTITY = define_oracle("IDENTITY", "allocations describe their pods")
TOTALS = define_oracle("TOTALS", "derived values add up")
CLEAN = define_oracle("CLEAN", "nothing outlives its pods")
PROGRESS = define_oracle("PROGRESS", "schedulable pods are bound")
RELEASE = define_oracle("RELEASE", "released pods are deleted")
GUARANTEE = define_oracle("GUARANTEE", "guarantees are met")
LAWS = define_oracle("LAWS", "the laws of preemption")
VICTIM = define_oracle("VICTIM", "the order of victims")
THRIFT = define_oracle("THRIFT", "no needless eviction")
QUOTA = define_oracle("QUOTA", "maxima are kept")
RESTART = define_oracle("RESTART", "a restart changes nothing")
RELOAD = define_oracle("RELOAD", "queues are as configured")
ALIVE = define_oracle("ALIVE", "the scheduler lives")
