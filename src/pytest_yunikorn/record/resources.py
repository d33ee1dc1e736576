"""Resource amounts in the core's units: `vcore` in millicores, all else in whole units."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from pytest_yunikorn.errors import InputError

Resources = dict[str, int]
Quantities = dict[str, str | int | float]

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)\s*([numk]|[KMGTPE]i|[MGTPE])?")
# Stricter than a queue configuration: no space before the suffix, and no exponent beside one.
_KUBERNETES_QUANTITY = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2}|[numk]|[KMGTPE]i|[MGTPE])?")
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_EXPONENTS = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_DURATION_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


@lru_cache(maxsize=4096)
def _parse_quantity(name: str, quantity: str | float) -> tuple[str, int]:
    if (match := _QUANTITY.fullmatch(str(quantity).strip())) is None:
        raise InputError(f"{quantity!r} is not a quantity of {name}")
    suffix = match[2] or ""
    if suffix in _BINARY_EXPONENTS:
        value = Fraction(match[1]) * Fraction(2) ** _BINARY_EXPONENTS[suffix]
    else:
        value = Fraction(match[1]) * Fraction(10) ** _DECIMAL_EXPONENTS[suffix]
    if name in ("cpu", "vcore"):
        return "vcore", math.ceil(value * 1000)
    return name, math.ceil(value)


def is_kubernetes_quantity(quantity: str | float) -> bool:
    """Return whether Kubernetes can decode `quantity`."""
    return _KUBERNETES_QUANTITY.fullmatch(str(quantity).strip()) is not None


def parse_quantities(quantities: Mapping[str, str | float]) -> Resources:
    """Convert Kubernetes quantities, or those of a queue configuration, to the core's units."""
    return dict(map(_parse_quantity, quantities.keys(), quantities.values()))


@lru_cache(maxsize=256)
def parse_duration(duration: str) -> float:
    """Return the seconds of a Go duration such as 1m30s, or 0 if `duration` is not one."""
    parts = re.findall(r"(\d*\.?\d+)(ns|us|µs|ms|s|m|h)", duration)
    if "".join(number + unit for number, unit in parts) != duration:
        return 0
    return sum(float(number) * _DURATION_UNITS[unit] for number, unit in parts)


def drop_zeros(amounts: Resources) -> Resources:
    """Return `amounts` without the resource types whose amount is 0."""
    return {name: amount for name, amount in amounts.items() if amount}


def are_equal(first: Resources, second: Resources) -> bool:
    """Return whether the amounts are equal, counting a missing type as 0."""
    return first == second or drop_zeros(first) == drop_zeros(second)


def sum_resources(parts: Iterable[Resources]) -> Resources:
    """Return the sum of `parts` for each resource type."""
    result: Resources = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = result.get(name, 0) + amount
    return result


def add_resources(*parts: Resources) -> Resources:
    """Return the sum of the arguments for each resource type."""
    return sum_resources(parts)


def subtract_resources(whole: Resources, part: Resources) -> Resources:
    """Return `whole` minus `part`. Amounts may be negative."""
    result = dict(whole)
    for name, amount in part.items():
        result[name] = result.get(name, 0) - amount
    return result


def get_maximum(*parts: Resources) -> Resources:
    """Return the largest amount of each resource type in `parts`."""
    result = dict(parts[0])
    for part in parts[1:]:
        for name, amount in part.items():
            result[name] = max(result.get(name, 0), amount)
    return result


def get_minimum(first: Resources, second: Resources) -> Resources:
    """Return the smaller amount of each resource type in `first`. A type missing from `second` is 0."""
    return {name: min(amount, second.get(name, 0)) for name, amount in first.items()}


def fits_in(size: Resources, available: Resources) -> bool:
    """Return whether `size` fits in `available`. As on a node, a type missing from `available` is 0."""
    # The node searches call this for each pair of a size and a node, and `all` takes three times as long.
    for name, amount in size.items():  # noqa: SIM110
        if amount and amount > available.get(name, 0):
            return False
    return True


def is_within_limit(usage: Resources, limit: Resources) -> bool:
    """Return whether `usage` is within `limit`. As in a queue, a type missing from `limit` is unlimited."""
    return all(usage.get(name, 0) <= amount for name, amount in limit.items())


def format_resources(amounts: Resources) -> str:
    """Return text such as "pods=1 vcore=100m", or "nothing" if all `amounts` are 0."""
    parts = []
    for name, amount in sorted(drop_zeros(amounts).items()):
        unit = "m" if name == "vcore" else ""
        parts.append(f"{name}={amount}{unit}")
    return " ".join(parts) or "nothing"
