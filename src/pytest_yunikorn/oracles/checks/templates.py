"""TEMPLATE: parents hold their configured child templates, and dynamic queues have those settings."""

from collections.abc import Iterator

from msgspec.structs import replace
from typing_extensions import override

from pytest_yunikorn.oracles.exemptions import Exemption, ExemptionReason, Reason
from pytest_yunikorn.oracles.findings import Message, ObjectFinding
from pytest_yunikorn.oracles.registry import Checked, CheckResult, define_oracle
from pytest_yunikorn.policy.placement_rules import RECOVERY_QUEUE
from pytest_yunikorn.policy.templates import find_effective_template, get_own_template
from pytest_yunikorn.record.core_events import ChangeDetail, CoreEvent
from pytest_yunikorn.record.dump import Queue, QueueTemplate
from pytest_yunikorn.record.events import CoreEventGap
from pytest_yunikorn.record.resources import drop_zeros, format_resources
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.queue_history import QueueHistory

TEMPLATE = define_oracle("TEMPLATE", "dynamic queues follow child templates")


class TemplateReason(Reason):
    """Why a dynamic queue is not checked."""

    QUEUE_CREATION_UNKNOWN = ("the dynamic queue or its parent was created before the run", "the queue is removed")


class TemplateNotLoaded(ObjectFinding, frozen=True):
    """A parent queue reports another child template than the configuration gives it."""

    expected: QueueTemplate
    actual: QueueTemplate

    @override
    def describe(self) -> Message:
        summary = f"the child template of {self.ref} differs from the configuration"
        return Message(summary, _format_template(self.expected), _format_template(self.actual))


class TemplateNotApplied(ObjectFinding, frozen=True):
    """The dynamic leaf `queue` does not have the settings of the template that was active at its creation."""

    queue: Queue
    # The first configuration that may have supplied the template, as an index in the history's reloads.
    reload_index: int
    expected: QueueTemplate
    actual: QueueTemplate

    @override
    def describe(self) -> Message:
        summary = f"the dynamic {self.ref} does not have the settings of its child template"
        return Message(summary, _format_template(self.expected), _format_template(self.actual))


def _format_template(template: QueueTemplate) -> str:
    parts = []
    if template.max_resource:
        parts.append(f"max {format_resources(template.max_resource)}")
    if template.guaranteed_resource:
        parts.append(f"guaranteed {format_resources(template.guaranteed_resource)}")
    if template.max_applications:
        parts.append(f"maxapplications {template.max_applications}")
    parts += [f"{key}={value}" for key, value in sorted(template.properties.items())]
    return ", ".join(parts) or "no settings"


def _drop_zero_amounts(template: QueueTemplate) -> QueueTemplate:
    maximum = drop_zeros(template.max_resource)
    return replace(template, max_resource=maximum, guaranteed_resource=drop_zeros(template.guaranteed_resource))


@TEMPLATE.add_check("parents_hold_templates")
def check_parent_templates(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each parent reports the template that it declares, and none that it neither has nor inherits."""
    configured_queues = state.dump.config.partition.get_queues_by_path()
    checked_refs = []
    for path, configured in configured_queues.items():
        queue = state.queues.get(path)
        # Whether a parent reports an inherited template is not documented, so only its children show that.
        if queue is None or queue.is_leaf or not (queue.template or get_own_template(configured)):
            continue
        checked_refs.append(queue.ref)
        expected = find_effective_template(path, configured_queues)
        actual = _drop_zero_amounts(queue.template or QueueTemplate())
        if actual != expected:
            yield TemplateNotLoaded(queue.ref, expected, actual)
    yield Checked(checked_refs, "child templates")


@TEMPLATE.add_check("dynamic_queues_follow_templates")
def check_dynamic_queues(state: ClusterState) -> Iterator[CheckResult]:
    """Check that each dynamic leaf has the settings of its nearest ancestor's template, or none without a template."""
    leaves = [queue for queue in state.queues.values() if queue.is_leaf and not queue.is_managed]
    leaves = [queue for queue in leaves if queue.path != RECOVERY_QUEUE]
    has_gap = bool(state.history.find_events(CoreEventGap))
    if not leaves:
        yield Checked([], "dynamic queues")
        return
    history = QueueHistory(state)
    checked_refs = []
    for queue in leaves:
        dynamic_queues = [each for each in state.find_queue_ancestry(queue.path) if not each.is_managed]
        creation = history.find_creation(queue.path)
        # A dynamic parent copies the template when it is created.
        first_creation = history.find_creation(dynamic_queues[-1].path)
        if has_gap:
            yield Exemption(queue.ref, ExemptionReason.CORE_EVENTS_LOST)
        elif creation is None or first_creation is None:
            yield Exemption(queue.ref, TemplateReason.QUEUE_CREATION_UNKNOWN)
        else:
            checked_refs.append(queue.ref)
            yield from _check_dynamic_leaf(queue, history, creation, first_creation)
    yield Checked(checked_refs, "dynamic queues")


def _check_dynamic_leaf(
    queue: Queue, history: QueueHistory, creation: CoreEvent, first_creation: CoreEvent
) -> Iterator[TemplateNotApplied]:
    settings = QueueTemplate(queue.max_running_apps, queue.max_resource, queue.guaranteed_resource, queue.properties)
    actual = _drop_zero_amounts(settings)
    first_index = min(history.find_reload_indexes(first_creation), default=0)
    allowed = []
    # The documentation does not say whether a later reload updates existing dynamic queues.
    for configured_queues in history.configured_queues[first_index:]:
        template = find_effective_template(queue.path.rpartition(".")[0], configured_queues)
        # A namespace's annotations override the template. They cause an event for resources, and none for the count.
        if history.find_resource_change(creation, ChangeDetail.QUEUE_MAXIMUM):
            template.max_resource = actual.max_resource
        if history.find_resource_change(creation, ChangeDetail.QUEUE_GUARANTEE):
            template.guaranteed_resource = actual.guaranteed_resource
        if actual.max_applications:
            template.max_applications = actual.max_applications
        allowed.append(template)
    if allowed and actual not in allowed:
        yield TemplateNotApplied(queue.ref, queue, first_index, allowed[-1], actual)
