"""What a queue's configured resources and properties mean."""

from collections.abc import Mapping

from pytest_yunikorn.record.resources import Quantities, Resources, parse_duration, parse_quantities

DEFAULT_PREEMPTION_DELAY = 30
# The property's name from 1.9 on, and in 1.8.
QUOTA_DELAY_PROPERTIES = ["quota.preemption.delay", "preemption.quota.delay"]
# These properties describe the boundary of one queue. Its children get the values here, which mean "not set".
BOUNDARY_PROPERTIES = {"priority.policy": "default", "priority.offset": "0", "preemption.policy": "default"}


def parse_configured_resources(quantities: Quantities) -> Resources:
    """Parse resources from queues.yaml. Only `vcore` means CPU there: `cpu` is an ordinary resource type."""
    amounts = parse_quantities({name: quantity for name, quantity in quantities.items() if name != "cpu"})
    if "cpu" in quantities:
        (amounts["cpu"],) = parse_quantities({"an ordinary type": quantities["cpu"]}).values()
    return amounts


def get_preemption_policy(properties: Mapping[str, str]) -> str:
    """Return `default`, `fence` or `disabled`."""
    return properties.get("preemption.policy", "default").lower()


def get_preemption_delay(properties: Mapping[str, str]) -> float:
    """Return the seconds that an ask waits before it may preempt. An invalid or zero value means the default."""
    return parse_duration(properties.get("preemption.delay", "")) or DEFAULT_PREEMPTION_DELAY


def is_priority_fence(properties: Mapping[str, str]) -> bool:
    """Return whether the queue hides the priorities of its pods from its parent."""
    return properties.get("priority.policy", "").lower() == "fence"


def get_priority_offset(properties: Mapping[str, str]) -> int:
    """Return the queue's priority offset. An invalid value means 0."""
    offset = properties.get("priority.offset", "0")
    digits = offset[1:] if offset.startswith(("+", "-")) else offset
    return int(offset) if digits.isdecimal() else 0


def get_inherited_properties(parent_properties: Mapping[str, str]) -> dict[str, str]:
    """Return the properties that the children of a queue with `parent_properties` inherit."""
    inherited = {key: value for key, value in parent_properties.items() if key not in BOUNDARY_PROPERTIES}
    if get_preemption_policy(parent_properties) == "disabled":
        inherited["preemption.policy"] = parent_properties["preemption.policy"]
    return inherited
