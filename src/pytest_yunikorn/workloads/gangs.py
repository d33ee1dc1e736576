"""Gangs: an originator pod that declares task groups, and the members of those groups."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

from pytest_yunikorn.monitor.monitor import WAIT_TIMEOUT
from pytest_yunikorn.record.dump import Application
from pytest_yunikorn.record.objects import GANG_PARAMETERS, TASK_GROUP_NAME, TASK_GROUPS
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.isolation import Isolation
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.pods import Pod, Pods, find_pods
from pytest_yunikorn.workloads.sizes import Size, to_quantities
from pytest_yunikorn.workloads.specs import PodOptions, build_node_selector
from pytest_yunikorn.workloads.validation import (
    Count,
    OptionError,
    Seconds,
    require_choice,
    validate_arguments,
    validate_public_methods,
)

GangStyle = Literal["Hard", "Soft"]
"""At the placeholder timeout, a Hard gang fails and a Soft gang is scheduled pod by pod."""

ApplicationState = Literal[
    "New", "Accepted", "Running", "Rejected", "Completing", "Completed", "Failing", "Failed", "Expired", "Resuming"
]
"""The states of an application in the core."""


@dataclass(frozen=True)
class TaskGroup:
    """One task group of a gang."""

    name: str = "w"
    """The group's name."""
    members: Count = 2
    """Its `minMember`."""
    size: Size = 1
    """Its `minResource`, and the size of each member."""
    node: Node | str | None = None
    """The node that its placeholders and members select."""
    blocked: bool = False
    """Make its placeholders and members select a node that does not exist."""

    def __post_init__(self) -> None:
        if self.blocked and self.node:
            raise OptionError("TaskGroup(): blocked=True selects a node that does not exist, so node= has no effect")

    def build_pod_options(self) -> PodOptions:
        """Return the options of a member."""
        options: PodOptions = {"size": self.size}
        if self.blocked:
            options["node"] = "no-such-node"
        elif self.node:
            options["node"] = self.node
        return options


TaskGroup.__init__ = validate_arguments(TaskGroup.__init__, "TaskGroup")  # type: ignore[method-assign]


def build_gang_annotations(
    isolation: Isolation, groups: Sequence[TaskGroup], style: str | None, timeout: int
) -> dict[str, str]:
    """Return the annotations by which a pod declares a gang of `groups`."""
    declarations = []
    for group in groups:
        declaration = {
            "name": group.name,
            "minMember": group.members,
            "minResource": to_quantities(group.size),
            "nodeSelector": build_node_selector(group.build_pod_options()),
        }
        # A placeholder gets its selector and tolerations from its task group, not from the originator.
        isolation.constrain_pod_spec(declaration)
        declarations.append(declaration)
    parameters = f"placeholderTimeoutInSeconds={timeout}"
    if style:
        parameters += f" gangSchedulingStyle={style}"
    return {TASK_GROUPS: json.dumps(declarations), GANG_PARAMETERS: parameters}


@validate_public_methods
class Gang:
    """An application with task groups."""

    originator: Pod
    """The pod that declares the task groups. It is not a member."""
    members: Pods
    """The members submitted so far."""
    groups: dict[str, TaskGroup]
    """The task groups, by name."""
    app_id: str
    """The application's id."""

    def __init__(
        self, context: Context, submit: Callable[..., Pod], name: str, groups: Sequence[TaskGroup], options: PodOptions
    ) -> None:
        self._context = context
        self._submit = submit
        self._name = name
        self._inherited_options = options.copy()
        self._inherited_options.pop("node", None)
        self._inherited_options.pop("seconds", None)
        self.groups = {group.name: group for group in groups}
        self.originator = submit(name, **options)
        self.app_id = self.originator.state.app_id
        self.members = Pods()

    def submit_members(
        self, group: str | None = None, count: Count | None = None, **options: Unpack[PodOptions]
    ) -> Pods:
        """Submit `count` members of `group`, and return them. The defaults are its `minMember`, and every group."""
        __tracebackhide__ = True
        task_groups = list(self.groups.values())
        if group is not None:
            require_choice("task group", group, self.groups)
            task_groups = [self.groups[group]]
        submitted = Pods()
        for task_group in task_groups:
            member_options: PodOptions = {**self._inherited_options, **task_group.build_pod_options(), **options}
            member_options["annotations"] = {
                **self._inherited_options["annotations"],
                TASK_GROUP_NAME: task_group.name,
                **options.get("annotations", {}),
            }
            for _ in range(task_group.members if count is None else count):
                submitted.append(self._submit(self._context.generate_name(f"{self._name}-"), **member_options))
        self.members += submitted
        return submitted

    def placeholders(self, group: str | None = None) -> Pods:
        """Return the current placeholder pods of `group`, or of every group."""
        __tracebackhide__ = True
        pods = find_pods(self._context, lambda pod: pod.placeholder and pod.app_id == self.app_id)
        if group is None:
            return pods
        require_choice("task group", group, self.groups)
        return Pods(pod for pod in pods if pod.state.task_group == group)

    def application(self) -> Application | None:
        """Return the core's state of the application, even if that has terminated."""
        return self.originator.application()

    def placeholder_counts(self) -> dict[str, tuple[int, int, int]]:
        """Return, for each group, how many placeholders the core has requested, replaced and timed out."""
        application = self.application()
        if application is None:
            return {}
        return {
            data.task_group_name: (data.count, data.replaced, data.timedout) for data in application.placeholder_data
        }

    def wait_placeholders(self, *, running: Count = 0, pending: Count = 0, timeout: Seconds = WAIT_TIMEOUT) -> Pods:
        """Wait until there are exactly `running` running and `pending` unbound placeholders, and return them."""
        __tracebackhide__ = True

        def has_counts() -> bool:
            pods = self.placeholders()
            unbound = [pod for pod in pods if not pod.node]
            if len(pods) != running + pending:
                return False
            return len(pods.in_phase("Running")) == running and len(unbound) == pending

        what = f"{self._name} to have {running} running and {pending} pending placeholders"
        self._context.monitor.wait(what, has_counts, lambda: self.placeholders().explain(), timeout)
        return self.placeholders()

    def wait_state(self, state: ApplicationState, timeout: Seconds = WAIT_TIMEOUT) -> Application:
        """Wait until the application is in `state`, and return it."""
        __tracebackhide__ = True

        def fetch_if_in_state() -> Application | None:
            application = self.application()
            if application and application.state == state:
                return application
            return None

        def fetch_state_history() -> object:
            application = self.application()
            return application.states if application else "no such application"

        what = f"{self._name} to be {state}"
        return self._context.monitor.wait(what, fetch_if_in_state, fetch_state_history, timeout)

    def wait_running(self, timeout: Seconds = WAIT_TIMEOUT) -> "Gang":
        """Wait until the originator and all submitted members are Running."""
        __tracebackhide__ = True
        Pods([self.originator, *self.members]).wait_running(timeout)
        return self
