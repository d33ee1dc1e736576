"""Translates the options of queues and of the partition to queues.yaml."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Required, TypedDict

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.sizes import Size, to_queue_quantities
from pytest_yunikorn.workloads.validation import Count, OptionError, require_choice

# YuniKorn's default is 30 s. It is set on each queue, because before 1.9 a reload drops inherited properties.
DEFAULT_QUEUE_PROPERTIES = {"preemption.delay": "1s"}


class Limit(TypedDict, total=False):
    """A user or group limit, with the keys of queues.yaml."""

    limit: str
    """A description."""
    users: Sequence[str]
    """The users that it applies to, or `["*"]`."""
    groups: Sequence[str]
    """The groups that it applies to, or `["*"]`."""
    maxresources: Size
    """The maximum usage of each."""
    maxapplications: Count
    """The maximum number of running applications of each."""


class ChildTemplate(TypedDict, total=False):
    """The options that a queue and a child template have in common."""

    guaranteed: Size
    """The guaranteed resources."""
    max: Size
    """The maximum resources."""
    max_applications: Count
    """The maximum number of running applications."""
    priority: int
    """Short for the property `priority.offset`."""
    properties: Mapping[str, str | float | bool | None]
    """Properties to set. A value of None removes the property."""


class QueueOptions(ChildTemplate, total=False):
    """The options of a queue, which include those of `ChildTemplate`. An omitted option keeps its value."""

    limits: Sequence[Limit]
    """The user and group limits."""
    submit_acl: str
    """Who may submit applications, as `"user1,user2 group1,group2"` or `"*"`."""
    admin_acl: str
    """Who may administer the queue, which includes submitting."""
    child_template: ChildTemplate | None
    """The options of each child that a placement rule creates. It makes the queue a parent, and None reverts that."""
    child_max: Size | None
    """Short for `child_template={"max": size}`."""


def _validate_filter_type(key: str, value: str) -> None:
    require_choice(key, value.lower(), ("allow", "deny"))


def _validate_rule_name(key: str, value: str) -> None:
    require_choice(key, value.lower(), ("provided", "user", "fixed", "tag"))


# The core accepts filter types and rule names in any letter case.
FilterType = Annotated[str, _validate_filter_type]
"""`"allow"` or `"deny"`."""
RuleName = Annotated[str, _validate_rule_name]
"""`"provided"`, `"user"`, `"fixed"` or `"tag"`."""


class PlacementFilter(TypedDict, total=False):
    """The filter of a placement rule, with the keys of queues.yaml."""

    type: FilterType
    users: Sequence[str]
    groups: Sequence[str]


class PlacementRule(TypedDict, total=False):
    """A placement rule, with the keys of queues.yaml."""

    name: Required[RuleName]
    create: bool
    value: str
    filter: PlacementFilter
    parent: "PlacementRule"


class NodeSortPolicy(TypedDict, total=False):
    """The node sorting policy, with the keys of queues.yaml."""

    type: Literal["fair", "binpacking"]
    resourceweights: Mapping[str, float]


class PreemptionOptions(TypedDict, total=False):
    """The partition's preemption settings, with the keys of queues.yaml."""

    enabled: bool
    quotapreemptionenabled: bool


class PartitionOptions(TypedDict, total=False):
    """The keys of a partition in queues.yaml. Each replaces the whole current value."""

    placementrules: Sequence[PlacementRule]
    nodesortpolicy: NodeSortPolicy
    preemption: PreemptionOptions
    limits: Sequence[Limit]
    usergroupresolver: Mapping[str, str]
    queues: Sequence[Json]


def apply_partition_options(partition: Json, options: PartitionOptions) -> None:
    """Set `options` in `partition`, an entry of queues.yaml."""
    partition.update(options)
    if "limits" in options:
        partition["limits"] = _build_limits(options["limits"])


def apply_queue_options(entry: Json, options: QueueOptions) -> None:
    """Set `options` in `entry`, a queue of queues.yaml."""
    _apply_common_options(entry, options)
    if "limits" in options:
        entry["limits"] = _build_limits(options["limits"])
    if "submit_acl" in options:
        entry["submitacl"] = options["submit_acl"]
    if "admin_acl" in options:
        entry["adminacl"] = options["admin_acl"]
    if "child_template" in options and "child_max" in options:
        raise OptionError("child_max is short for child_template={'max': ...}: give only one of them")
    if "child_template" in options:
        _set_child_template(entry, options["child_template"])
    if "child_max" in options:
        child_max = options["child_max"]
        _set_child_template(entry, None if child_max is None else {"max": child_max})


def configure_queues(context: Context, options_by_path: Mapping[str, QueueOptions]) -> None:
    """Add or change queues, given by their full paths, in one reload."""
    options_by_path = dict(options_by_path)
    parent_path = context.parent_queue_path
    if any(_is_in_subtree(path, parent_path) for path in options_by_path):
        options_by_path.setdefault(parent_path, {})

    def edit_partition(partition: Json) -> None:
        for path, options in options_by_path.items():
            entry = _get_or_create_entry(partition, path)
            if path not in context.configured_queue_paths:
                entry["properties"] = entry.get("properties", {}) | _get_default_properties(context, path)
            apply_queue_options(entry, options)

    for path in options_by_path:
        _prepare_edit(context, path)
    context.backend.config.edit(edit_partition)
    context.configured_queue_paths.update(options_by_path)


def remove_queue(context: Context, path: str) -> None:
    """Remove the queue at `path`, with its descendants, from the configuration."""
    parent_path, _, name = path.rpartition(".")
    if not parent_path:
        raise OptionError("the root queue cannot be removed")

    def edit_partition(partition: Json) -> None:
        parent = _get_or_create_entry(partition, parent_path)
        parent["parent"] = True
        parent["queues"] = [child for child in parent.get("queues", []) if child["name"] != name]

    _prepare_edit(context, path)
    context.backend.config.edit(edit_partition)
    context.configured_queue_paths -= {other for other in context.configured_queue_paths if _is_in_subtree(other, path)}


def _prepare_edit(context: Context, path: str) -> None:
    """Ensure that an edit of the queue at `path` is allowed, and is reverted when the test ends."""
    context.backend.require_disposable("Editing the queues")
    for own_path in (context.parent_queue_path, *(f"root.{namespace}" for namespace in context.namespaces)):
        if _is_in_subtree(path, own_path):
            if not any(_is_in_subtree(other, own_path) for other in context.configured_queue_paths):
                context.cleanup_stack.callback(_drop_own_queue, context, own_path)
            return
    context.require_exclusive(f"Editing the queue {path}")


def _drop_own_queue(context: Context, path: str) -> None:
    # The whole configuration is restored after an exclusive test, whose placement rules may still name the queue.
    if not context.is_exclusive:
        context.backend.config.drop_queue(path.removeprefix("root."))


def _is_in_subtree(path: str, ancestor_path: str) -> bool:
    return path == ancestor_path or path.startswith(f"{ancestor_path}.")


def _get_default_properties(context: Context, path: str) -> dict[str, str]:
    if path == context.parent_queue_path:
        return context.isolation.get_parent_queue_properties()
    if _is_in_subtree(path, context.parent_queue_path):
        return DEFAULT_QUEUE_PROPERTIES
    return {}


def _get_or_create_entry(partition: Json, path: str) -> Json:
    entry = partition
    for name in path.split("."):
        children = entry.setdefault("queues", [])
        if not any(child["name"] == name for child in children):
            children.append({"name": name})
        entry = next(child for child in children if child["name"] == name)
    return entry


def _apply_common_options(entry: Json, options: ChildTemplate) -> None:
    if "guaranteed" in options:
        entry.setdefault("resources", {})["guaranteed"] = to_queue_quantities(options["guaranteed"])
    if "max" in options:
        entry.setdefault("resources", {})["max"] = to_queue_quantities(options["max"])
    if "max_applications" in options:
        entry["maxapplications"] = options["max_applications"]
    properties = entry.get("properties", {}) | dict(options.get("properties", {}))
    if "priority" in options:
        properties["priority.offset"] = options["priority"]
    entry["properties"] = {key: str(value) for key, value in properties.items() if value is not None}


def _set_child_template(entry: Json, template: ChildTemplate | None) -> None:
    if template is not None:
        entry["parent"] = True
        entry["childtemplate"] = {}
        _apply_common_options(entry["childtemplate"], template)
    elif "childtemplate" in entry:
        del entry["childtemplate"]
        entry["parent"] = False


def _build_limits(limits: Sequence[Limit]) -> list[Json]:
    entries = []
    for limit in limits:
        entry: Json = dict(limit)
        if "maxresources" in limit:
            entry["maxresources"] = to_queue_quantities(limit["maxresources"])
        entries.append(entry)
    return entries
