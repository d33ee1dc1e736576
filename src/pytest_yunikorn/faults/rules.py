"""Decides which of the scheduler's API calls a fault fires on."""

import random
import threading
from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

from pytest_yunikorn.record.events import ApiCall, CallFaulted, FaultEffect
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.workloads.validation import OptionError, validate_value

Selector = Callable[[Pod], bool]
"""A function that decides whether a fault applies to a pod. Its argument is like `Pod.state`."""


def any_pod(pod: Pod) -> bool:
    """Select every pod."""
    return True


def placeholders(pod: Pod) -> bool:
    """Select the placeholder pods of gangs."""
    return pod.placeholder


def real_pods(pod: Pod) -> bool:
    """Select every pod that is not a placeholder."""
    return not pod.placeholder


def named(pattern: str) -> Selector:
    """Return a selector of the pods whose name matches the glob `pattern`, such as `"app-*"`."""
    validate_value("the pattern of named()", pattern, str)
    return lambda pod: fnmatchcase(pod.name, pattern)


class FaultTriggerOptions(TypedDict, total=False):
    """Which of the selected calls a fault fires on."""

    times: int | None
    """Fire exactly this many times. By default, fire until the block ends, and at least once."""
    after: int
    """Skip this many calls first."""
    probability: float
    """Fire on each call with this probability."""
    seed: int
    """With `probability`: the same seed selects the same pod names, in any order of calls."""


class Rule:
    """An armed fault, which is the value of its `with` block."""

    hit: list[Pod]
    """The pods that it has fired on, in order."""
    in_flight: int
    """The number of calls that it is delaying now."""

    def __init__(
        self,
        effect: FaultEffect,
        call: ApiCall,
        selector: Selector,
        delay: float = 0,
        **trigger: Unpack[FaultTriggerOptions],
    ) -> None:
        self.effect = effect
        self.call = call
        self.selector = selector
        # In seconds, for the effect "delay".
        self.delay = delay
        self.times = trigger.get("times")
        self.after = trigger.get("after", 0)
        self.probability = trigger.get("probability", 1)
        self.seed = trigger.get("seed", 0)
        self.hit = []
        self.in_flight = 0
        self._call_count = 0
        self._call_count_by_pod: Counter[str] = Counter()
        self._lock = threading.Lock()
        if self.times is not None and self.times < 1:
            raise OptionError(f"times must be 1 or more, not {self.times}")
        if self.after < 0:
            raise OptionError(f"after must be 0 or more, not {self.after}")
        if not 0 < self.probability <= 1:
            raise OptionError(f"probability must be above 0 and at most 1, not {self.probability}")
        if "seed" in trigger and "probability" not in trigger:
            raise OptionError("seed= has no effect without probability=")

    @property
    def has_fired(self) -> bool:
        """Whether it has fired `times` times, or once if `times` is not set."""
        return len(self.hit) >= (self.times or 1)

    @property
    def name(self) -> str:
        """The fault's name in messages, such as `deny_bind` or `lose_reply`."""
        if self.effect in ("deny", "delay"):
            return f"{self.effect}_{self.call}"
        return self.effect

    def try_fire(self, call: str, pod: Pod) -> CallFaulted | None:
        """Count one `call` of the scheduler on `pod`. If the fault fires on it, return the event to record."""
        if call != self.call or not self.selector(pod):
            return None
        with self._lock:
            self._call_count += 1
            self._call_count_by_pod[pod.name] += 1
            if self._call_count <= self.after or len(self.hit) == self.times:
                return None
            # Seeding with the pod's name makes the result independent of the order of calls.
            generator = random.Random(f"{self.seed} {pod.name} {self._call_count_by_pod[pod.name]}")
            if generator.random() >= self.probability:
                return None
            self.hit.append(pod)
            return CallFaulted(pod.ref, self.call, self.effect, self.name, len(self.hit), self.times, self.delay)
