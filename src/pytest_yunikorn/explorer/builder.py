"""A random step of each kind that is valid after the current steps of a scenario."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from pytest_yunikorn.explorer.config_builder import ConfigStepBuilder
from pytest_yunikorn.explorer.sampler import GROUPS, USERS
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.ignored_fields import reset_ignored_fields

NAMING_METHODS: list[Any] = ["labels", "annotations", "legacy", "spark", "nothing"]
NAMESPACE_LIMITS: list[Any] = [{"max": 2}, {"max": 3, "guaranteed": 2}, {"applications": 1}]
ZONES = ["east", "west"]
# The values that each feature adds to a random choice. A repeated value is more probable.
PIN_MECHANISMS = {"pinning": ["selector", "nodeName"], "daemons": ["daemon"], "volumes": ["volume"]}
POD_CHANGES = {
    "lifetimes": ["kill", "hold", "hold", "release"],
    "resizes": ["resize"] * 4,
    "gates": ["ungate"] * 4,
    "foreign": ["bind"] * 3,
}
NODE_CHANGES = {
    "node edits": ["cordon", "uncordon", "taint", "untaint", "resize", "relabel"],
    "node loss": ["delete", "delete", "restore", "flap"],
}
FAULT_EFFECTS = {
    "webhook": ["deny", "deny", "delay", "delay"],
    "proxy": ["lose_reply", "conflict", "throttle", "kill_before", "kill_after"],
}
FAULT_CALLS = {
    "gangs": ["delete", "create"],
    "guarantees": ["delete"],
    "quota preemption": ["delete"],
    "daemons": ["delete"],
}


class RandomScenarioBuilder(ConfigStepBuilder):
    """Holds `steps`. Each `build_` method returns a random step that uses only `features`, without adding it."""

    def build_node(self) -> steps.Node:
        """Return a new node."""
        zone = self.sample_value("pinning", self.rng.choice(ZONES), None, 0.7)
        memory = self.sample_value("memory", self.rng.randint(2, 8), 0, 0.6)
        gpus = self.sample_value("gpus", self.rng.randint(1, 3), 0, 0.7)
        slots = self.rng.choice([2, 3, 4, 4])
        return steps.Node(name=self.generate_name("n"), slots=slots, memory=memory, gpus=gpus, zone=zone)

    def build_unconstrained_pod(self, queue: str | None) -> steps.Pod:
        """Return a pod in `queue` with no node constraint and no scheduling gate."""
        rng = self.rng
        app = self._choose_application(queue)
        sizing_methods: list[Any] = ["init", "sidecar", "overhead"]
        if "pod-level sizes" in self.features:
            sizing_methods.append("pod")
        pod = steps.Pod(
            name=self.generate_name("p"),
            queue=queue,
            app=app,
            named_by=self.sample_value("naming", rng.choice(NAMING_METHODS), "default", 0.7),
            gpus=self.sample_value("gpus", rng.randint(1, 2), 0),
            size=self.choose_size(),
            memory=self.sample_value("memory", rng.randint(1, 3), 0, 0.5),
            sized_by=self.sample_value("sizing", rng.choice(sizing_methods), "container"),
            priority=self.sample_value("priorities", rng.choice([-10, 10]), 0, 0.5),
            never_preempts=self.sample_feature("priorities", 0.1),
            opts_out=self.sample_feature("opt-outs", 0.5),
            finalizer=self.sample_feature("lifetimes", 0.15),
            grace=self.sample_value("lifetimes", 1, 0, 0.2),
            **self._choose_submitter(),
        )
        return reset_ignored_fields(pod)

    def build_pod(self) -> steps.Pod:
        """Return a pod that may have node constraints or a scheduling gate, or belong to another scheduler."""
        rng = self.rng
        pin_mechanisms = self._get_enabled_choices(PIN_MECHANISMS)
        is_foreign = self.sample_feature("foreign")
        via: Any = None
        if pin_mechanisms and rng.random() < 0.4:
            via = rng.choice(pin_mechanisms)
        if is_foreign and rng.random() < 0.5:
            via = "nodeName"
        constraints: list[Any] = ["port", "avoid", "join", "spread"]
        namespace: Any = self.sample_value("namespaces", rng.choice(NAMESPACE_LIMITS), {}, 0.6)
        pod = replace(
            self.build_unconstrained_pod(None if namespace else self.choose_leaf_queue()),
            # A claim is in the scenario's own namespace.
            namespace={} if via == "volume" else namespace,
            node=self.choose_name("node") if via else None,
            via=via or "selector",
            zone=self.sample_value("pinning", rng.choice(ZONES), None, 0 if via else 0.2),
            constraint=self.sample_value("constraints", rng.choice(constraints), "none", 0 if via == "daemon" else 0.5),
            topology=self.sample_value("pinning", "zone", "node", 0.5),
            tolerates=self.sample_feature("node edits", 0.2),
            foreign=is_foreign,
            gated=self.sample_feature("gates") and via != "nodeName",
            seconds=self.sample_value("lifetimes", rng.choice([0.0, 0.5]), None, 0.2),
        )
        return reset_ignored_fields(pod)

    def build_gang(self) -> steps.Gang:
        """Return a new gang."""
        return steps.Gang(
            name=self.generate_name("g"),
            queue=self.choose_leaf_queue(),
            size=self.rng.choice([1, 1, 2]),
            members=self.rng.randint(1, 3),
            style=self.rng.choice(["Hard", "Soft"]),
            timeout=self.rng.choice([2, 3, 600]),
            priority=self.sample_value("priorities", self.rng.choice([-10, 10]), 0),
            node=self.sample_value("pinning", self.choose_name("node"), None, 0.5),
            **self._choose_submitter(),
        )

    def build_member(self) -> steps.Member:
        """Return a member of an existing gang."""
        size = self.choose_size() if self.rng.random() < 0.25 else None
        node = self.sample_value("pinning", self.rng.choice(self.get_names("node")), None, 0.5)
        return steps.Member(gang=self.choose_name("gang"), name=self.generate_name("m"), size=size, node=node)

    def build_workload(self) -> steps.Workload:
        """Return a new Job, Deployment or StatefulSet."""
        return steps.Workload(
            kind=self.rng.choice(["Job", "Deployment", "StatefulSet"]),
            replicas=self.rng.randint(1, 6),
            name=self.generate_name("w"),
            queue=self.choose_leaf_queue(),
            size=self.choose_size(),
            **self._choose_submitter(),
        )

    def build_pod_change(self, actions: Sequence[str] = ()) -> steps.ChangePod:
        """Return one of `actions`, by default any enabled action, on an existing pod."""
        default_actions = ["delete", "delete", "finish", "touch", *self._get_enabled_choices(POD_CHANGES)]
        action: Any = self.rng.choice(actions or default_actions)
        holds = [change for change in self.get_steps(steps.ChangePod) if change.do == "hold"]
        if action == "release" and holds:
            return replace(self.rng.choice(holds), do="release")
        candidates = self._get_preferred_pods(action)
        pod = self.rng.choice(candidates) if candidates else self.choose_name("pod")
        return steps.ChangePod(
            pod=pod,
            do=action,
            placeholder=pod in self.get_names("gang") and action != "resize" and self.rng.random() < 0.7,
            size=self.rng.randint(1, 3) if action == "resize" else 1,
            node=self.choose_name("node") if action == "bind" else None,
        )

    def build_node_change(self, actions: Sequence[str] = ()) -> steps.ChangeNode:
        """Return one of `actions`, by default any enabled action, on an existing node."""
        action: Any = self.rng.choice(actions or self._get_enabled_choices(NODE_CHANGES))
        slots = self.rng.randint(1, 5) if action == "resize" else 4
        zone = self.rng.choice(ZONES) if action == "relabel" else None
        return steps.ChangeNode(node=self.choose_name("node"), do=action, slots=slots, zone=zone)

    def build_fault(self) -> steps.Fault:
        """Return a fault on a call that the scenario's features can cause."""
        call: Any = self.rng.choice(["bind", *self._get_enabled_choices(FAULT_CALLS)])
        effect = self.rng.choice(self._get_enabled_choices(FAULT_EFFECTS))
        return steps.Fault(do=effect, call=call, after=self.rng.choice([0, 0, 1]))

    def build_watch_hold(self) -> steps.HoldWatch:
        """Return a hold of the scheduler's pod watch."""
        return steps.HoldWatch(steps=self.rng.randint(1, 3), then=self.rng.choice(["resume", "drop", "relist"]))

    def _choose_submitter(self) -> dict[str, Any]:
        """Return the fields `user` and `groups`, or none for the default user."""
        if not self.has_any_feature("limits", "placement", "partition limits") or self.rng.random() >= 0.8:
            return {}
        groups = self.rng.sample(GROUPS, self.rng.randint(0, len(GROUPS)))
        return {"user": self.rng.choice(USERS), "groups": tuple(groups)}

    def _choose_application(self, queue: str | None) -> str | None:
        """Return an existing application of `queue`, or None for a new one."""
        siblings = [step for step in self.steps if isinstance(step, steps.Pod | steps.Gang) and step.queue == queue]
        if not siblings or self.rng.random() >= 0.4:
            return None
        sibling = self.rng.choice(siblings)
        if isinstance(sibling, steps.Pod) and sibling.app:
            return sibling.app
        return sibling.name

    def _get_preferred_pods(self, action: str) -> list[str]:
        match action:
            case "ungate":
                return [pod.name for pod in self.get_steps(steps.Pod) if pod.gated]
            case "bind":
                return [pod.name for pod in self.get_steps(steps.Pod) if pod.foreign]
            case "hold":
                return self.get_names("gang")
        return []

    def _get_enabled_choices(self, choices_by_feature: dict[str, list[str]]) -> list[Any]:
        enabled_choices = []
        for feature, choices in choices_by_feature.items():
            if feature in self.features:
                enabled_choices += choices
        return enabled_choices
