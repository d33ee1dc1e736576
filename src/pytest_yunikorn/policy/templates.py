"""The settings that child templates give dynamic queues."""

from collections.abc import Mapping

from pytest_yunikorn.policy.queue_config import parse_configured_resources
from pytest_yunikorn.record.dump import ConfiguredQueue, QueueTemplate
from pytest_yunikorn.record.resources import drop_zeros
from pytest_yunikorn.state.usage import get_queue_ancestry


def get_own_template(queue: ConfiguredQueue) -> QueueTemplate | None:
    """Return the template that `queue` declares, in the core's units, or None if it declares an empty one."""
    template = queue.child_template
    if template is None:
        return None
    properties = {key: value for key, value in template.properties.items() if key and value}
    resources = template.resources
    if not (template.max_applications or properties or resources.max or resources.guaranteed):
        return None
    maximum = drop_zeros(parse_configured_resources(resources.max))
    guaranteed = drop_zeros(parse_configured_resources(resources.guaranteed))
    return QueueTemplate(template.max_applications, maximum, guaranteed, properties)


def find_template_owner(parent_path: str, queues: Mapping[str, ConfiguredQueue]) -> str:
    """Return the path of the nearest queue at or above `parent_path` that declares a template, or ""."""
    for path in get_queue_ancestry(parent_path):
        if path in queues and get_own_template(queues[path]):
            return path
    return ""


def find_effective_template(parent_path: str, queues: Mapping[str, ConfiguredQueue]) -> QueueTemplate:
    """Return the template for dynamic children of `parent_path`. It is inherited whole, and never merged."""
    if owner_path := find_template_owner(parent_path, queues):
        return get_own_template(queues[owner_path]) or QueueTemplate()
    return QueueTemplate()
