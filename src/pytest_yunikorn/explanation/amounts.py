"""Resource amounts as an operator writes them in a manifest or in queues.yaml."""

from pytest_yunikorn.record.resources import Resources

_BINARY_UNITS = {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}


def format_quantity(name: str, amount: int) -> str:
    """Return `amount` of the resource `name` as an exact Kubernetes quantity, such as 1500m or 2Gi."""
    if name == "vcore":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")):
        for unit, factor in _BINARY_UNITS.items():
            if amount % factor == 0:
                return f"{amount // factor}{unit}"
    return str(amount)


def format_amount(name: str, amount: int) -> str:
    """Return text such as "2 CPU" or "512Mi memory"."""
    return f"{format_quantity(name, amount)} {'CPU' if name == 'vcore' else name}"


def format_amounts(amounts: Resources) -> str:
    """Return text such as "2 CPU and 512Mi memory"."""
    return " and ".join(format_amount(name, amount) for name, amount in sorted(amounts.items(), key=_rank_resource))


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 pod" or "2 pods"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _rank_resource(entry: tuple[str, int]) -> tuple[bool, str]:
    """CPU comes first, as in a manifest."""
    return entry[0] != "vcore", entry[0]
