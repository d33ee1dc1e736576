"""Resource amounts as tests give them: a number of slots, or Kubernetes quantities."""

import difflib
import math
from collections.abc import Mapping
from typing import Annotated

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record import resources
from pytest_yunikorn.workloads.validation import OptionError, require_choice, require_non_negative

SLOT_MILLICORES = 100
# Every other resource name has a domain prefix or starts with "hugepages-".
STANDARD_RESOURCE_NAMES = ("cpu", "vcore", "memory", "pods", "ephemeral-storage")


def validate_size(key: str, size: float | Mapping[str, str | float]) -> None:
    """Raise `OptionError` if `size`, the value of the option `key`, has an invalid amount or a misspelled name."""
    __tracebackhide__ = True
    if not isinstance(size, Mapping):
        require_non_negative(key, size)
        if math.isinf(size) or (size and not round(size * SLOT_MILLICORES)):
            raise OptionError(f"{key} is {size} slots, which is not a usable number of millicores")
        return
    for name, quantity in size.items():
        if "/" not in name and difflib.get_close_matches(name.lower(), STANDARD_RESOURCE_NAMES):
            require_choice(f"{key} resource", name, STANDARD_RESOURCE_NAMES)
        try:
            (amount,) = resources.parse_quantities({name: quantity}).values()
        except InputError:
            raise OptionError(f"{key}[{name!r}] must be a quantity such as 500m or 2Gi, not {quantity!r}") from None
        require_non_negative(f"{key}[{name!r}]", amount)


Size = Annotated[float | Mapping[str, str | float], validate_size]
"""A number of slots of 100m CPU, or Kubernetes quantities such as `{"cpu": "1", "nvidia.com/gpu": 2}`."""


def to_quantities(size: Size) -> dict[str, str]:
    """Convert `size` to the quantities of a pod or a node."""
    if isinstance(size, Mapping):
        return {"cpu" if name == "vcore" else name: str(quantity) for name, quantity in size.items()}
    if size == 0:
        return {}
    return {"cpu": f"{round(size * SLOT_MILLICORES)}m"}


def to_queue_quantities(size: Size) -> dict[str, str]:
    """Convert `size` to the quantities of queues.yaml, where CPU is `vcore` and fractions are not allowed."""
    result = {}
    for name, quantity in to_quantities(size).items():
        if "." in quantity:
            quantity = format_quantities(resources.parse_quantities({name: quantity}))[name]
        result["vcore" if name == "cpu" else name] = quantity
    return result


def format_quantities(amounts: resources.Resources) -> dict[str, str]:
    """Convert amounts in the core's units to Kubernetes quantities."""
    result = {}
    for name, amount in amounts.items():
        if name == "vcore":
            result["cpu"] = f"{amount}m"
        else:
            result[name] = str(amount)
    return result
