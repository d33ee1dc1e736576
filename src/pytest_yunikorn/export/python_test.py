"""Translates a scenario into a pytest test that uses only the public API."""

import re
from typing import Any

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.export.python_source import Expression, FunctionBody, format_call, format_value
from pytest_yunikorn.oracles.registry import THRIFT, VICTIM
from pytest_yunikorn.oracles.verdict import MAX_AWAITED_TIMER
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.executor import FAULT_DELAY
from pytest_yunikorn.scenario.loader import Scenario
from pytest_yunikorn.scenario.options import (
    NODE_OPTION_NAMES,
    POD_PATCHES,
    build_initial_partition_options,
    build_namespace_annotations,
    build_naming_options,
    build_node_capacity,
    build_partition_options,
    build_pod_options,
    build_queue_options,
    build_runtime_class,
    build_user_options,
    get_required_kubernetes_version,
    has_quota_preemption,
)

TEST_FILE = "test_reproduction.py"
_SELECTOR_NAMES = {"any": "any_pod", "placeholders": "placeholders", "real": "real_pods"}
_NAMESPACE_QUEUE = 'cluster.get_queue(f"root.{cluster.namespace}")'
_ALWAYS_TRUE = Expression("lambda: True")
# Seconds within which the scheduler makes the call that a step causes.
_CALL_LATENCY = 0.2


def format_python_test(scenario: Scenario) -> str:
    """Return the source of a test module that does what `scenario` does."""
    writer = _TestWriter(scenario.steps)
    body = writer.format_body()
    imports = ["import pytest"]
    if any(isinstance(step, steps.Fault) for step in scenario.steps):
        imports.insert(0, "from contextlib import ExitStack")
    if writer.imported_names:
        imports.append(f"from pytest_yunikorn import {', '.join(sorted(writer.imported_names))}")
    lines = ["\n\n".join(imports), "", "", "@pytest.mark.exclusive"]
    if scenario.embedded_core:
        lines.append("@pytest.mark.embedded_core")
    if bug := scenario.known_bug:
        # Without this mark, an advisory oracle cannot reproduce a known bug.
        if advisory_oracles := [oracle.name for oracle in (VICTIM, THRIFT) if oracle.name in bug.violates]:
            lines.append(format_call("@pytest.mark.strict", *advisory_oracles))
        lines.append(format_call("@pytest.mark.known_bug", bug.id, violates=bug.violates, on=bug.objects))
    lines.append(f"def test_reproduction({', '.join(sorted(writer.fixtures))}):")
    if scenario.title:
        # A title with a quote or a control character needs the escapes of an ordinary literal.
        is_plain = re.fullmatch(r"[ !#-\[\]-~]+", scenario.title)
        lines.append("    " + (f'"""{scenario.title}"""' if is_plain else format_value(scenario.title)))
    return "\n".join(lines) + "\n" + body


def _drop_empty_options(options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


class _TestWriter:
    """Writes, for each step, the calls that `StepExecutor` makes and the waits of `ScenarioRunner`."""

    def __init__(self, scenario: list[steps.Step]) -> None:
        self.fixtures = {"cluster"}
        self.imported_names: set[str] = set()
        self._steps = scenario
        self._body = FunctionBody()
        self._queue_steps: dict[str, steps.Queue] = {}
        # The variable of each pod, gang and workload, by its name in the scenario.
        self._variables: dict[str, str] = {}
        self._priority_classes: set[str] = set()
        self._delay_variables: list[str] = []
        self._namespace_annotations: list[dict[str, str]] = []

    def format_body(self) -> str:
        body = self._body
        if has_quota_preemption(self._steps):
            body.add_call("cluster.require", yunikorn="1.8.0")
        if options := build_initial_partition_options(self._steps):
            body.add_call("cluster.configure", **options)
        if any(isinstance(step, steps.Fault) for step in self._steps):
            body.add_line("with ExitStack() as armed_faults:")
            body.depth += 1
        outer_depth = body.depth
        last_held_index = -1
        for index, step in enumerate(self._steps):
            if isinstance(step, steps.HoldWatch):
                body.depth = outer_depth
                self.fixtures.add("proxy")
                body.add_line(f"with {format_call('proxy.hold_watch', 'pods', then=step.then)}:")
                body.depth += 1
                last_held_index = index + step.steps
                if index + 1 == len(self._steps) or isinstance(self._steps[index + 1], steps.HoldWatch):
                    body.add_line("pass")
                continue
            self._write_step(step)
            if index >= last_held_index:
                body.depth = outer_depth
                if not step.hurry:
                    self._write_convergence_wait()
        body.depth = outer_depth
        self._write_placeholder_waits()
        return body.format_source()

    def _write_convergence_wait(self) -> None:
        if not self._delay_variables:
            self._body.add_call("cluster.settle")
            return
        # The next step must run while a call is delayed.
        self._body.add_call("cluster.hold", "a call to start", _ALWAYS_TRUE, _CALL_LATENCY)
        self._body.add_line(f"if {' and '.join(f'not {name}.in_flight' for name in self._delay_variables)}:")
        self._body.add_line("    cluster.settle()")

    def _write_placeholder_waits(self) -> None:
        timeouts = [step.timeout for step in self._steps if isinstance(step, steps.Gang)]
        if short_timeouts := [timeout for timeout in timeouts if timeout <= MAX_AWAITED_TIMER]:
            self._body.add_call("cluster.hold", "placeholders to time out", _ALWAYS_TRUE, max(short_timeouts) + 1)

    def _write_step(self, step: steps.Step) -> None:
        body = self._body
        match step:
            case steps.Node():
                capacity = build_node_capacity(step.slots, step.memory, step.gpus)
                size = capacity if step.memory or step.gpus or not step.slots else step.slots
                labels = {"labels": {"zone": step.zone}} if step.zone else {}
                body.add_call(f"(node_{step.name},) = cluster.nodes", 1, slots=size, simulated=True, **labels)
            case steps.ChangeNode():
                self._write_node_change(step)
            case steps.Queue():
                previous_step = self._queue_steps.get(step.name)
                options = build_queue_options(step, previous_step)
                # An empty option matters only where it clears an earlier value.
                kept_names = set(_drop_empty_options(options))
                if previous_step:
                    kept_names |= set(_drop_empty_options(build_queue_options(previous_step, None)))
                kept_options = {name: value for name, value in options.items() if name in kept_names}
                body.add_call("cluster.queue", step.name, **kept_options)
                self._queue_steps[step.name] = step
            case steps.RemoveQueue():
                body.add_call(format_call("cluster.get_queue", self._format_queue_path(step.queue)) + ".remove")
            case steps.Partition():
                self._write_partition(step)
            case steps.Pod():
                self._write_pod(step)
            case steps.Gang():
                self._write_gang(step)
            case steps.Member():
                member_options = self._build_node_option(step.node)
                if step.size is not None:
                    member_options["size"] = step.size
                self._variables[step.name] = f"pod_{step.name}"
                body.add_call(f"(pod_{step.name},) = gang_{step.gang}.submit_members", count=1, **member_options)
            case steps.Workload():
                variable = self._variables[step.name] = f"workload_{step.name}"
                pod_options = {**self._write_priority_class(step.priority), **build_user_options(step)}
                start = f"{variable} = {self._format_queue(step)}.submit_workload"
                body.add_call(start, step.kind, step.name, step.replicas, size=step.size, **pod_options)
                body.add_call("cluster.wait", f"{step.name} to create a pod", Expression(f"{variable}.pods"))
            case steps.ChangePod():
                self._write_pod_change(step)
            case steps.Fault():
                self._write_fault(step)
            case steps.Restart():
                self.fixtures.add("faults")
                restart_options = {"to": step.to} if step.to else {}
                body.add_call("faults.restart_scheduler", **restart_options)
            case steps.Wait():
                body.add_call("cluster.hold", "time to pass", _ALWAYS_TRUE, step.seconds)
            case _:
                raise InputError(f"The step {steps.format_step(step)} has no translation to Python.")

    def _write_node_change(self, step: steps.ChangeNode) -> None:
        node = f"node_{step.node}"
        match step.do:
            case "flap":
                self.fixtures.add("faults")
                self._body.add_line(f"with faults.node_flap({node}):")
                self._body.add_line("    pass")
            case "resize":
                self._body.add_call(f"{node}.resize", build_node_capacity(step.slots))
            case "relabel":
                self._body.add_call(f"{node}.label", {"zone": step.zone})
            case _:
                self._body.add_call(f"{node}.{step.do}")

    def _write_partition(self, step: steps.Partition) -> None:
        path = f"{{cluster.root}}.{step.queue}" if step.queue else "root.by-rule-{cluster.id}"
        options = build_partition_options(step, Expression(f'f"{path}"'), self._steps)
        self._body.add_call("cluster.configure", **options)
        self._body.add_call('cluster.get_queue("root").update', submit_acl="" if step.closed else "*")

    def _format_queue_path(self, name: str) -> str:
        # `get_queue` would take this name for an absolute path.
        return Expression(f'f"{{cluster.root}}.{name}"') if name.split(".")[0] == "root" else name

    def _format_queue(self, step: steps.Submission) -> str:
        if annotations := build_namespace_annotations(step):
            if annotations not in self._namespace_annotations:
                self._namespace_annotations.append(annotations)
                variable = f"namespace_{len(self._namespace_annotations)}"
                self._body.add_call(f"{variable} = cluster.namespace_queue", annotations)
            return f"namespace_{self._namespace_annotations.index(annotations) + 1}"
        if not step.queue:
            return _NAMESPACE_QUEUE
        queue_step = self._queue_steps.get(step.queue)
        name = f"{step.queue}.made" if queue_step and queue_step.child_max else step.queue
        return format_call("cluster.get_queue", self._format_queue_path(name))

    def _build_node_option(self, name: str | None) -> dict[str, Any]:
        return {"node": Expression(f"node_{name}")} if name else {}

    def _write_priority_class(self, priority: int, *, preempts: bool = True) -> dict[str, Any]:
        if priority == 0 and preempts:
            return {}
        variable = f"priority_{priority}".replace("-", "minus_") + ("" if preempts else "_never_preempts")
        if variable not in self._priority_classes:
            self._priority_classes.add(variable)
            self._body.add_call(f"{variable} = cluster.priority_class", priority, preempts=preempts)
        return {"priority_class": Expression(variable)}

    def _write_pod(self, step: steps.Pod) -> None:
        body = self._body
        if version := get_required_kubernetes_version(step):
            body.add_call("cluster.require", kubernetes=version)
        options: dict[str, Any] = dict(build_pod_options(step))
        options |= self._write_priority_class(step.priority, preempts=not step.never_preempts)
        if step.sized_by == "container" and not step.memory and not step.gpus:
            options["size"] = step.size
        if step.sized_by == "overhead" and (step.size or step.memory):
            name = Expression(f'f"{{cluster.id}}-{step.name}"')
            body.add_call("cluster.create", build_runtime_class(step, name))
            options["spec"]["runtimeClassName"] = name
        if step.node:
            self._write_node_pin(options, step)
        queue = self._format_queue(step)
        if step.named_by != "default":
            app_id = Expression(f'f"{step.app or step.name}-{{cluster.id}}"')
            options |= build_naming_options(step, app_id, Expression(f"{queue}.path"))
            queue = _NAMESPACE_QUEUE if step.queue else queue
        defaults = {"app": step.name, "grace": 0, "labels": {"constraint": "none"}, "spec": {}}
        options = {name: value for name, value in options.items() if name not in defaults or value != defaults[name]}
        self._variables[step.name] = f"pod_{step.name}"
        body.add_call(f"pod_{step.name} = {queue}.submit", step.name, **options)

    def _write_node_pin(self, options: dict[str, Any], step: steps.Pod) -> None:
        node = Expression(f"node_{step.node}")
        match step.via:
            case "selector" | "daemon":
                options[NODE_OPTION_NAMES[step.via]] = node
            case "nodeName":
                options["spec"]["nodeName"] = Expression(f"{node}.name")
            case "volume":
                self._body.add_call("storage = cluster.storage")
                self._body.add_call("storage.add_volume", node)
                self._body.add_call("storage.add_claim")
                options["spec"]["volumes"] = Expression('storage.pod_spec()["volumes"]')

    def _write_gang(self, step: steps.Gang) -> None:
        self.imported_names.add("TaskGroup")
        self._variables[step.name] = f"gang_{step.name}.originator"
        node_option = self._build_node_option(step.node)
        options = {**self._write_priority_class(step.priority), **build_user_options(step)}
        self._body.add_call(
            f"gang_{step.name} = {self._format_queue(step)}.submit_gang",
            step.name,
            task_groups=[format_call("TaskGroup", "w", members=step.members, size=step.size, **node_option)],
            style=step.style,
            timeout=step.timeout,
            with_members=False,
            size=0,
            **options,
        )

    def _write_pod_selection(self, step: steps.ChangePod) -> str:
        variable = self._variables[step.pod]
        if step.placeholder:
            candidates = f"gang_{step.pod}.placeholders()"
        elif variable.startswith("workload_"):
            candidates = f"{variable}.pods()"
        else:
            return variable
        if step.do == "release":
            self._body.add_line(f"pod = max({candidates}, key=lambda pod: len(pod.state.metadata.finalizers))")
        elif step.placeholder:
            self._body.add_line(f"pod = max({candidates}, key=lambda pod: bool(pod.node))")
        else:
            self._body.add_line(f"pod = {candidates}[0]")
        return "pod"

    def _write_pod_change(self, step: steps.ChangePod) -> None:
        pod = self._write_pod_selection(step)
        match step.do:
            case "delete" | "touch":
                self._body.add_call(f"{pod}.{step.do}")
            case "kill":
                self._body.add_call(f"{pod}.delete", grace=0)
            case "finish":
                self._body.add_call(f"{pod}.wait_running().patch", POD_PATCHES["finish"], "status")
            case "resize":
                self._body.add_call(f"{pod}.wait_running().resize", step.size)
            case "bind":
                self._body.add_call(f"{pod}.bind", **self._build_node_option(step.node))
            case _:
                self._body.add_call(f"{pod}.patch", POD_PATCHES[step.do])

    def _write_fault(self, step: steps.Fault) -> None:
        selector = Expression(_SELECTOR_NAMES[step.pods])
        self.imported_names.add(selector)
        self.fixtures.add("proxy" if steps.needs_proxy(step) else "faults")
        trigger = {"after": step.after} if step.after else {}
        start = "armed_faults.enter_context"
        match step.do:
            case "deny":
                block = format_call(f"faults.deny_{step.call}", selector, times=1, **trigger)
            case "delay":
                block = format_call(f"faults.delay_{step.call}", FAULT_DELAY, selector, times=1, **trigger)
                self._delay_variables.append(f"delay_{len(self._delay_variables) + 1}")
                start = f"{self._delay_variables[-1]} = {start}"
            case "kill_before" | "kill_after":
                is_carried_out = step.do == "kill_after"
                block = format_call("proxy.kill_at", step.call, selector, carried_out=is_carried_out, **trigger)
            case _:
                block = format_call(f"proxy.{step.do}", step.call, selector, times=1, **trigger)
        self._body.add_call(start, block)
