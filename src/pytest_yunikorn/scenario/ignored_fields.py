"""Fields that a step ignores because of the value of another field."""

from dataclasses import dataclass

from pytest_yunikorn.scenario.steps import (
    ChangeNode,
    ChangePod,
    Partition,
    Pod,
    Queue,
    Step,
    StepT,
    Submission,
    get_explicit_fields,
    reset_fields,
)


@dataclass(frozen=True)
class IgnoredField:
    """A field that has no effect on its step, and the condition under which it would have one."""

    name: str
    condition: str
    # Release 0.2.0 wrote such fields into its findings, so they must load. A run reports them instead.
    is_loadable: bool = False

    def format_message(self) -> str:
        """Return the cause and the correction."""
        return f"`{self.name}` is ignored unless the step has {self.condition}. Add that, or remove `{self.name}`."


def find_inapplicable_fields(step: Step) -> list[IgnoredField]:
    """Return the fields that `step` ignores, whether or not they are set."""
    fields = []
    if isinstance(step, Submission):
        if not step.user:
            fields.append(IgnoredField("groups", "a `user`"))
        if step.queue:
            fields.append(IgnoredField("namespace", "no `queue`"))
    match step:
        case ChangeNode():
            if step.do != "resize":
                fields.append(IgnoredField("slots", "`do: resize`"))
            if step.do != "relabel":
                fields.append(IgnoredField("zone", "`do: relabel`"))
        case ChangePod():
            if step.do != "resize":
                fields.append(IgnoredField("size", "`do: resize`"))
            if step.do != "bind":
                fields.append(IgnoredField("node", "`do: bind`"))
        case Pod():
            if not step.node:
                fields.append(IgnoredField("via", "a `node`", is_loadable=True))
            if step.constraint in ("none", "port"):
                fields.append(IgnoredField("topology", "`constraint: avoid`, `join` or `spread`"))
            if step.named_by == "nothing":
                fields.append(IgnoredField("app", "another value of `named_by`"))
        case Queue():
            fields += _find_inapplicable_queue_fields(step)
        case Partition():
            fields += _find_inapplicable_partition_fields(step)
    return fields


def _find_inapplicable_queue_fields(step: Queue) -> list[IgnoredField]:
    fields = []
    if not step.user_max and not step.user_applications:
        fields.append(IgnoredField("user", "`user_max` or `user_applications`", is_loadable=True))
    if not step.group_max and not step.group_applications:
        for name in "group", "other_groups_max":
            fields.append(IgnoredField(name, "`group_max` or `group_applications`"))
    if not step.child_max:
        for name in "child_guaranteed", "child_applications", "child_properties":
            fields.append(IgnoredField(name, "`child_max`"))
    return fields


def _find_inapplicable_partition_fields(step: Partition) -> list[IgnoredField]:
    if step.rule == "none":
        condition = "`rule: fixed` or `rule: user`"
        fields = [IgnoredField(name, condition, is_loadable=True) for name in ("queue", "user")]
        return fields + [IgnoredField(name, "a `rule`") for name in ("create", "group", "filter")]
    if not step.user and not step.group:
        return [IgnoredField("filter", "a `user` or a `group`")]
    return []


def find_ignored_fields(step: Step) -> list[IgnoredField]:
    """Return the fields that `step` sets and ignores."""
    explicit_fields = get_explicit_fields(step)
    return [field for field in find_inapplicable_fields(step) if field.name in explicit_fields]


def reset_ignored_fields(step: StepT) -> StepT:
    """Return an equivalent step that sets no ignored field."""
    return reset_fields(step, {field.name for field in find_ignored_fields(step)})
