"""Executes single steps, with the same workloads and faults that Python tests use."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_yunikorn import workloads
from pytest_yunikorn.errors import WaitTimeout
from pytest_yunikorn.faults.rules import Rule, any_pod, placeholders, real_pods
from pytest_yunikorn.oracles.verdict import DEFAULT_GRACE_PERIOD, MAX_AWAITED_TIMER
from pytest_yunikorn.record import resources
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.options import (
    FINALIZER,
    NODE_OPTION_NAMES,
    POD_PATCHES,
    build_initial_partition_options,
    build_namespace_annotations,
    build_naming_options,
    build_node_capacity,
    build_partition_options,
    build_pod_options,
    build_quantities,
    build_queue_options,
    build_runtime_class,
    build_user_options,
    get_required_kubernetes_version,
    has_quota_preemption,
)
from pytest_yunikorn.trial import Trial
from pytest_yunikorn.workloads.controllers import Workload
from pytest_yunikorn.workloads.specs import PodOptions

POD_SELECTORS = {"any": any_pod, "placeholders": placeholders, "real": real_pods}
# Seconds for which a delay fault holds its call. It is shorter than every grace period.
FAULT_DELAY = 0.7


class NoEffect(Exception):
    """A step cannot change anything in the current state of the cluster. The message is the reason."""


@dataclass
class _NodeState:
    node: workloads.Node
    slots: int
    zone: str | None
    is_deleted: bool = False
    is_cordoned: bool = False
    is_tainted: bool = False


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise NoEffect(reason)


class StepExecutor:
    """Holds the objects that a scenario has created, by their names in the scenario."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._cluster = trial.cluster
        self._nodes: dict[str, _NodeState] = {}
        # The latest accepted step of each queue. A removed queue stays here, and leaves `_queues`.
        self._queue_steps: dict[str, steps.Queue] = {}
        self._queues: dict[str, workloads.Queue] = {}
        self._partition_step: steps.Partition | None = None
        self._scenario: list[steps.Step] = []
        self._namespace_queues: dict[frozenset[tuple[str, str]], workloads.Queue] = {}
        self._pods: dict[str, workloads.Pod] = {}
        self._gangs: dict[str, workloads.Gang] = {}
        self._gang_timeouts: dict[str, int] = {}
        self._workloads: dict[str, Workload] = {}
        self._priority_classes: dict[tuple[int, bool], str] = {}

    def configure_partition(self, scenario: list[steps.Step]) -> None:
        """Enable the features of the partition that the queues of `scenario` need."""
        if has_quota_preemption(scenario):
            self._cluster.require(yunikorn="1.8.0")
        if options := build_initial_partition_options(scenario):
            self._cluster.configure(**options)
        self._scenario = scenario

    def execute_step(self, step: steps.Step) -> None:
        """Execute `step`, or raise `NoEffect`. `Fault` and `HoldWatch` span other steps, and are the runner's job."""
        match step:
            case steps.Node():
                self._add_node(step)
            case steps.ChangeNode():
                self._change_node(step)
            case steps.Queue():
                self._configure_queue(step)
            case steps.RemoveQueue():
                self._remove_queue(step)
            case steps.Partition():
                self._reconfigure_partition(step)
            case steps.Pod():
                self._submit_pod(step)
            case steps.Gang():
                self._submit_gang(step)
            case steps.Member():
                self._submit_member(step)
            case steps.Workload():
                self._submit_workload(step)
            case steps.ChangePod():
                self._change_pod(step)
            case steps.Restart():
                self._trial.faults.restart_scheduler(to=step.to)
            case steps.Wait():
                _require(step.seconds, "`seconds` is 0")
                self._cluster.hold("time to pass", lambda: True, step.seconds)
            case _:
                raise TypeError(f"execute_step does not support {type(step).__name__}")

    def arm_fault(self, step: steps.Fault) -> Rule:
        """Install the fault of `step`, and return its rule."""
        delay = FAULT_DELAY if step.do == "delay" else 0
        rule = Rule(step.do, step.call, POD_SELECTORS[step.pods], delay, times=1, after=step.after)
        if steps.needs_proxy(step):
            self._trial.proxy.rules.append(rule)
        else:
            self._trial.faults.rules.append(rule)
        return rule

    def wait_for_placeholder_timeouts(self) -> None:
        """Wait for short placeholder timeouts, so that the machine's speed does not decide whether they occur."""
        timeouts = {name: timeout for name, timeout in self._gang_timeouts.items() if timeout <= MAX_AWAITED_TIMER}

        def have_timed_out() -> bool:
            for name in timeouts:
                if any(pod.node and not pod.state.terminating for pod in self._gangs[name].placeholders()):
                    return False
            return True

        timeout = max(timeouts.values(), default=0) + DEFAULT_GRACE_PERIOD
        with suppress(WaitTimeout):  # The oracles decide whether a remaining placeholder is a violation.
            self._cluster.wait("placeholders to time out", have_timed_out, timeout=timeout)

    def _get_node_state(self, name: str) -> _NodeState:
        _require(name in self._nodes, f"node {name} was not created")
        return self._nodes[name]

    def _get_node(self, name: str) -> workloads.Node:
        return self._get_node_state(name).node

    def _add_node(self, step: steps.Node) -> None:
        (node,) = self._cluster.nodes(1, build_node_capacity(step.slots, step.memory, step.gpus), simulated=True)
        self._nodes[step.name] = _NodeState(node, step.slots, step.zone)
        if step.zone:
            node.label({"zone": step.zone})

    def _change_node(self, step: steps.ChangeNode) -> None:
        state = self._get_node_state(step.node)
        node = state.node
        if step.do != "restore":
            _require(not state.is_deleted, "the node is deleted")
        match step.do:
            case "cordon":
                _require(not state.is_cordoned, "the node is already cordoned")
                node.cordon()
                state.is_cordoned = True
            case "uncordon":
                _require(state.is_cordoned, "the node is not cordoned")
                node.uncordon()
                state.is_cordoned = False
            case "taint":
                _require(not state.is_tainted, "the node is already tainted")
                node.taint()
                state.is_tainted = True
            case "untaint":
                _require(state.is_tainted, "the node is not tainted")
                node.untaint()
                state.is_tainted = False
            case "delete":
                node.delete()
                state.is_deleted = True
            case "restore":
                _require(state.is_deleted, "the node is not deleted")
                node.restore()
                state.is_deleted = False
            case "flap":
                with self._trial.faults.node_flap(node):
                    pass
            case "resize":
                _require(state.slots != step.slots, f"the node already has {step.slots} slots")
                node.resize(build_node_capacity(step.slots))
                state.slots = step.slots
            case "relabel":
                _require(state.zone != step.zone, "the node's zone label is unchanged")
                node.label({"zone": step.zone})
                state.zone = step.zone

    def _configure_queue(self, step: steps.Queue) -> None:
        settings = replace(step, hurry=False)
        previous_settings = self._queue_steps.get(step.name)
        if step.name in self._queues:
            _require(settings != previous_settings, "the queue already has these settings")
        self._queues[step.name] = self._cluster.queue(step.name, **build_queue_options(step, previous_settings))
        self._queue_steps[step.name] = settings

    def _remove_queue(self, step: steps.RemoveQueue) -> None:
        # A removed parent exists again once a later step has configured one of its descendants.
        subtree = [name for name in self._queues if f"{name}.".startswith(f"{step.queue}.")]
        _require(subtree, "the queue is not in the configuration")
        self._cluster.get_queue(f"{self._cluster.root}.{step.queue}").remove()
        for name in subtree:
            del self._queues[name]

    def _reconfigure_partition(self, step: steps.Partition) -> None:
        settings = replace(step, hurry=False)
        _require(settings != self._partition_step, "the partition already has these settings")
        cluster = self._cluster
        queue_path = f"{cluster.root}.{step.queue}" if step.queue else f"root.by-rule-{cluster.id}"
        cluster.configure(**build_partition_options(step, queue_path, self._scenario))
        self._cluster.get_queue("root").update(submit_acl="" if step.closed else "*")
        self._partition_step = settings

    def _get_target_queue(self, step: steps.Submission) -> workloads.Queue:
        if annotations := build_namespace_annotations(step):
            key = frozenset(annotations.items())
            if key not in self._namespace_queues:
                self._namespace_queues[key] = self._cluster.namespace_queue(annotations)
            return self._namespace_queues[key]
        if not step.queue:
            return self._cluster.get_queue(f"root.{self._cluster.namespace}")
        path = f"{self._cluster.root}.{step.queue}"
        queue_step = self._queue_steps.get(step.queue)
        if queue_step and queue_step.child_max:
            path += ".made"
        return self._cluster.get_queue(path)

    def _get_priority_options(self, priority: int, *, preempts: bool = True) -> PodOptions:
        if priority == 0 and preempts:
            return {}
        key = (priority, preempts)
        if key not in self._priority_classes:
            self._priority_classes[key] = self._cluster.priority_class(priority, preempts=preempts)
        return {"priority_class": self._priority_classes[key]}

    def _submit_pod(self, step: steps.Pod) -> None:
        if version := get_required_kubernetes_version(step):
            self._cluster.require(kubernetes=version)
        options = build_pod_options(step) | self._get_priority_options(step.priority, preempts=not step.never_preempts)
        if step.node:
            self._pin_to_node(options, step, self._get_node(step.node))
        if step.sized_by == "overhead" and (step.size or step.memory):
            options["spec"]["runtimeClassName"] = self._create_runtime_class(step)
        queue = self._get_target_queue(step)
        if step.named_by != "default":
            options.update(build_naming_options(step, f"{step.app or step.name}-{self._cluster.id}", queue.path))
            queue = self._cluster.get_queue(f"root.{queue.namespace}") if step.queue else queue
        self._pods[step.name] = queue.submit(step.name, **options)

    def _pin_to_node(self, options: PodOptions, step: steps.Pod, node: workloads.Node) -> None:
        match step.via:
            case "selector" | "daemon":
                options[NODE_OPTION_NAMES[step.via]] = node
            case "nodeName":
                options["spec"]["nodeName"] = node.name
            case "volume":
                storage = self._cluster.storage()
                storage.add_volume(node)
                storage.add_claim()
                options["spec"].update(storage.pod_spec())

    def _create_runtime_class(self, step: steps.Pod) -> str:
        name = f"{self._cluster.id}-{step.name}"
        self._cluster.create(build_runtime_class(step, name))
        return name

    def _submit_gang(self, step: steps.Gang) -> None:
        node = self._get_node(step.node) if step.node else None
        options = self._get_priority_options(step.priority) | build_user_options(step)
        options["size"] = 0
        gang = self._get_target_queue(step).submit_gang(
            step.name,
            task_groups=[workloads.TaskGroup("w", step.members, step.size, node)],
            style=step.style,
            timeout=step.timeout,
            with_members=False,
            **options,
        )
        self._gangs[step.name] = gang
        self._gang_timeouts[step.name] = step.timeout
        self._pods[step.name] = gang.originator

    def _submit_member(self, step: steps.Member) -> None:
        _require(step.gang in self._gangs, f"gang {step.gang} was not created")
        options: PodOptions = {}
        if step.size is not None:
            options["size"] = step.size
        if step.node:
            options["node"] = self._get_node(step.node)
        (self._pods[step.name],) = self._gangs[step.gang].submit_members(count=1, **options)

    def _submit_workload(self, step: steps.Workload) -> None:
        options = self._get_priority_options(step.priority) | build_user_options(step)
        options["size"] = step.size
        workload = self._get_target_queue(step).submit_workload(step.kind, step.name, step.replicas, **options)
        self._cluster.wait(f"{step.name} to create a pod", workload.pods)
        self._workloads[step.name] = workload

    def _select_pod(self, step: steps.ChangePod) -> workloads.Pod:
        if step.placeholder:
            _require(step.pod in self._gangs, f"`placeholder` needs a gang, and {step.pod} is not one")
            # The core chooses which placeholders to bind, so age alone would not select the same one in each run.
            candidates = sorted(self._gangs[step.pod].placeholders(), key=lambda pod: not pod.node)
            _require(candidates, "the gang has no placeholder")
        elif step.pod in self._workloads:
            candidates = list(self._workloads[step.pod].pods())
            _require(candidates, "the workload has no pod")
        else:
            _require(step.pod in self._pods, "the pod was not created")
            candidates = [self._pods[step.pod]]
        if step.do == "release":
            candidates.sort(key=lambda pod: FINALIZER not in pod.state.metadata.finalizers)
        return candidates[0]

    def _change_pod(self, step: steps.ChangePod) -> None:
        # The previous step's write may not have reached the informer yet.
        self._trial.recorder.wait_for_sync()
        pod = self._select_pod(step)
        _require(pod.phase != "Gone", "the pod no longer exists")
        state = pod.state
        match step.do:
            case "delete":
                _require(not state.terminating, "the pod is already terminating")
                pod.delete()
            case "kill":
                self._kill_pod(pod)
            case "finish":
                self._require_running(pod)
                pod.patch(POD_PATCHES["finish"], "status")
            case "touch":
                pod.touch()
            case "resize":
                self._resize_pod(pod, step.size)
            case "ungate":
                _require(state.spec.scheduling_gates, "the pod has no scheduling gate")
                pod.patch(POD_PATCHES["ungate"])
            case "hold":
                _require(FINALIZER not in state.metadata.finalizers, "the pod already has the finalizer")
                pod.patch(POD_PATCHES["hold"])
            case "release":
                _require(FINALIZER in state.metadata.finalizers, "the pod has no finalizer")
                pod.patch(POD_PATCHES["release"])
            case "bind":
                _require(state.foreign, "`do: bind` needs a pod with `foreign: true`")
                if step.node is None:
                    raise NoEffect("`do: bind` needs a `node`")
                pod.bind(self._get_node(step.node))

    def _kill_pod(self, pod: workloads.Pod) -> None:
        if pod.state.terminating:
            metadata = self._cluster.api.get(pod.path)["metadata"]
            _require(metadata.get("deletionGracePeriodSeconds"), "the pod is already terminating with no grace period")
        pod.delete(grace=0)

    def _require_running(self, pod: workloads.Pod) -> None:
        # The scheduler can converge before the simulated kubelet has started a bound pod.
        if pod.node and pod.phase == "Pending":
            with suppress(WaitTimeout):
                self._cluster.wait(f"{pod.name} to start", lambda: pod.phase != "Pending", timeout=DEFAULT_GRACE_PERIOD)
        _require(pod.phase == "Running", f"the pod is {pod.phase}, not Running")

    def _resize_pod(self, pod: workloads.Pod, slots: int) -> None:
        self._require_running(pod)
        deleted_nodes = [state.node.name for state in self._nodes.values() if state.is_deleted]
        _require(pod.node not in deleted_nodes, "the pod's node is deleted")
        requirements = pod.state.spec.containers[0].resources
        requests = requirements.requests if requirements else {}
        resized_requests = {**requests, **build_quantities(slots)}
        is_unchanged = resources.parse_quantities(requests) == resources.parse_quantities(resized_requests)
        _require(not is_unchanged, f"the pod already has size {slots}")
        pod.resize(slots)
