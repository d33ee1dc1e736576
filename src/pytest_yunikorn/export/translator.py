"""Translates a scenario's steps into a `Plan`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import cast

import yaml

from pytest_yunikorn.errors import InputError, Unsupported
from pytest_yunikorn.export.deny_policy import build_deny_policy
from pytest_yunikorn.export.offline import build_offline_cluster
from pytest_yunikorn.export.plan import Plan
from pytest_yunikorn.export.timeouts import Timer, extend_short_timeouts
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.executor import NoEffect, StepExecutor
from pytest_yunikorn.scenario.options import POD_PATCHES
from pytest_yunikorn.trial import Trial
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.validation import OptionError

# The ticket's verb for each action that patches a pod.
_PATCH_VERBS = {
    "ungate": "Remove the scheduling gate of",
    "hold": "Add a finalizer to",
    "release": "Remove the finalizer of",
}


def translate_scenario(scenario: list[steps.Step]) -> Plan:
    """Return the plan of `scenario`. Raise `Unsupported` with every step that kubectl cannot do."""
    refusals = []
    for index, step in enumerate(scenario):
        if reason := _find_refusal(step, scenario[:index]):
            refusals.append(f"step {index + 1} ({steps.format_step(step)}) cannot be done with kubectl: {reason}")
    if refusals:
        raise Unsupported("\n".join(refusals))
    plan = Plan()
    executor = _PlanExecutor(plan)
    executor.configure_partition(scenario)
    extended_steps, timers = extend_short_timeouts(scenario)
    for index, step in enumerate(scenario):
        changes_cluster = not isinstance(step, steps.Wait | steps.Fault)
        if changes_cluster:
            plan.last_step_index = len(plan.commands)
        try:
            executor.execute_step(extended_steps[index])
        except (NoEffect, OptionError) as error:
            raise InputError(f"step {index + 1} ({steps.format_step(step)}) has no effect: {error}") from None
        for timer in timers:
            if timer.start_index == index and timer.last_index > index:
                plan.add_command("", "start_timer", f"step-{index + 1}", str(timer.timeout))
        if changes_cluster and not step.hurry:
            plan.add_command("", "settle")
        elif changes_cluster and not _is_timed(index, timers):
            plan.add_command("", "diverge", f"step {index + 1} races with the scheduler, and kubectl may be too slow")
        for timer in timers:
            if timer.last_index == index and timer.start_index < index:
                plan.add_command("", "check_timer", f"step-{timer.start_index + 1}")
    return plan


def _is_timed(index: int, timers: list[Timer]) -> bool:
    """Return whether the step at `index` starts a timer, which the script checks in place of the step's `hurry`."""
    return any(timer.start_index == index for timer in timers)


def _find_refusal(step: steps.Step, earlier_steps: list[steps.Step]) -> str:
    match step:
        case steps.HoldWatch():
            return "holding a watch needs a proxy in front of the API server"
        case steps.Fault() if step.do != "deny":
            return "an admission policy can only deny a call"
        case steps.Fault() if step.after:
            return "an admission policy cannot count calls, which `after` needs"
        case steps.Fault() if any(isinstance(earlier, steps.Fault) for earlier in earlier_steps):
            return "the script has one admission policy, which an earlier fault uses"
        case steps.Pod() if step.seconds is not None:
            return "`seconds` needs a kubelet that runs the container"
        case steps.Restart() if step.to:
            return "the script cannot install another build"
        case steps.Submission() if step.namespace:
            return "the script has one namespace, and `namespace` needs another"
        case steps.Partition() if step.settings:
            return "the script edits only the queue configuration, not `settings`"
        case steps.ChangePod(do="resize"):
            return "resizing a pod needs a kubelet"
    return ""


@contextmanager
def _flap_node(node: Node) -> Iterator[None]:
    node.delete()
    yield
    node.restore()


class _PlanExecutor(StepExecutor):
    """Overrides only the steps that read live state or that do not write to the API."""

    def __init__(self, plan: Plan) -> None:
        trial = SimpleNamespace(cluster=build_offline_cluster(plan), faults=SimpleNamespace(node_flap=_flap_node))
        super().__init__(cast(Trial, trial))
        self._plan = plan

    def execute_step(self, step: steps.Step) -> None:
        match step:
            case steps.Wait():
                self._plan.add_command(f"Wait {step.seconds:g} s.", "sleep", f"{step.seconds:g}")
            case steps.Restart():
                self._plan.add_command("Restart the scheduler.", "restart_scheduler")
            case steps.Fault():
                manifests = yaml.safe_dump_all(build_deny_policy(step), sort_keys=False, width=200)
                path = self._plan.add_file("manifests", f"deny-{step.call}", manifests)
                description = f"Deny the scheduler's {step.call} calls until one has failed (`{path}`)."
                self._plan.add_command(description, "deny_calls", path)
            case _:
                super().execute_step(step)

    def _change_pod(self, step: steps.ChangePod) -> None:
        plan = self._plan
        if step.placeholder and step.pod in self._gangs:
            subject = f"a placeholder of {step.pod}"
            pattern = f"tg-{self._gangs[step.pod].app_id}-.*"
        elif step.pod in self._workloads:
            subject = f"a pod of {step.pod}"
            pattern = f"{step.pod}-.*"
        elif step.pod in self._pods and not step.placeholder:
            pattern = self._pods[step.pod].name
            subject = f"the Pod {pattern}"
        else:
            raise NoEffect("its pod or gang was not created")
        match step.do:
            case "delete":
                plan.add_command(f"Delete {subject}.", "delete_pod", pattern)
            case "kill":
                plan.add_command(f"Force the deletion of {subject}.", "delete_pod", pattern, "--force")
            case "finish":
                plan.add_command(f"Set the phase of {subject} to Succeeded.", "finish_pod", pattern)
            case "bind":
                node_name = self._get_node(step.node or "").name
                plan.add_command(f"Bind {subject} to {node_name}.", "bind_pod", pattern, node_name)
            case "touch":
                plan.add_command(f"Change an annotation of {subject}.", "touch_pod", pattern)
            case _:
                patch = json.dumps(POD_PATCHES[step.do])
                plan.add_command(f"{_PATCH_VERBS[step.do]} {subject}.", "patch_pod", pattern, patch)
