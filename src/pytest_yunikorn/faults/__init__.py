"""Fault injection. Most faults are `with` blocks, and each firing is recorded."""

from pytest_yunikorn.faults.injector import Faults
from pytest_yunikorn.faults.rules import any_pod, named, placeholders, real_pods

__all__ = ["Faults", "any_pod", "named", "placeholders", "real_pods"]
