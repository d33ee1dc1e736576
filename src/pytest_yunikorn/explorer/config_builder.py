"""Random steps that configure a queue or the partition."""

from typing import Any

from msgspec.structs import replace

from pytest_yunikorn.explorer.sampler import GROUPS, PARENT_QUEUE, USERS, ScenarioSampler
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.ignored_fields import reset_ignored_fields
from pytest_yunikorn.scenario.steps import Step

# The properties that each feature may set, one entry at a time.
QUEUE_PROPERTIES: dict[str, list[dict[str, str]]] = {
    "properties": [
        {"preemption.policy": "fence"},
        {"preemption.policy": "disabled"},
        {"priority.policy": "fence"},
        {"priority.offset": "-100"},
        {"priority.offset": "5"},
        {"priority.offset": "100"},
        {"application.sort.policy": "fair"},
        {"application.sort.policy": "fifo"},
        {"application.sort.priority": "disabled"},
    ],
    "delays": [{"preemption.delay": "1s"}, {"preemption.delay": "2s"}, {"preemption.delay": "1h"}],
    # The default delay of 30 s would outlast the scenario.
    "backoff": [{"application.unschedasks.backoff": "1", "application.unschedasks.backoff.delay": "500ms"}],
}
SETTINGS: dict[steps.SettingKey, str] = {
    "admissionController.filtering.generateUniqueAppId": "true",
    "event.RESTResponseSize": "20",
    "event.requestCapacity": "2",
    "event.ringBufferCapacity": "500",
    "health.checkInterval": "50ms",
    "log.level": "DEBUG",
    "service.clusterId": "other",
    "service.disableGangScheduling": "true",
}
NODE_WEIGHTS: list[Any] = [{}, {"vcore": 1}, {"vcore": 1, "memory": 4}, {"vcore": 1, "memory": 1, "gpus": 3}]
# The features that only a partition step has.
PARTITION_FEATURES = ("placement", "node order", "partition limits", "settings")


class ConfigStepBuilder(ScenarioSampler):
    """Each `build_` method returns a random step, without adding it."""

    def build_queue(self, name: str) -> steps.Queue:
        """Return settings for the queue `name`."""
        rng = self.rng
        is_parent = name == PARENT_QUEUE
        guaranteed = self.sample_value("guarantees", rng.randint(1, 4), 0, 0.2 if is_parent else 0.8)
        has_maximum = self.has_any_feature("maxima", "quota preemption") and rng.random() < 0.7
        maximum = rng.randint(4, 6) if is_parent else rng.randint(max(guaranteed, 1), 4)
        if not has_maximum:
            maximum = 0
        # YuniKorn rejects a limit above that of the queue or of its parent.
        max_applications = self.sample_value("limits", rng.randint(1, 3), 0)
        if "trees" in self.features:
            max_applications = 0
        slot_limit = 3 if is_parent else rng.randint(1, min(3, maximum or 3))
        application_limit = 2 if is_parent else rng.randint(1, 2)
        if max_applications:
            application_limit = min(application_limit, max_applications)
        step = steps.Queue(
            name=name,
            guaranteed=guaranteed,
            guaranteed_memory=self.sample_value("memory", rng.randint(1, 3), 0),
            max=maximum,
            max_memory=self.sample_value("memory", 6 if is_parent else rng.randint(3, 5), 0, 0.25),
            max_applications=max_applications,
            user=self.sample_value("limits", rng.choice(USERS), None),
            user_max=self.sample_value("limits", slot_limit, 0),
            user_applications=self.sample_value("limits", application_limit, 0, 0.25),
            group=self.sample_value("limits", rng.choice(GROUPS), None, 0.5),
            other_groups_max=self.sample_value("limits", slot_limit, 0),
            group_max=self.sample_value("limits", slot_limit, 0),
            group_applications=self.sample_value("limits", application_limit, 0, 0.25),
            submitter=self.sample_value("placement", rng.choice(USERS), None, 0.7),
            submit_group=self.sample_value("placement", rng.choice(GROUPS), None),
            admin=self.sample_value("placement", rng.choice(USERS), None),
            child_max=self.sample_value("templates", rng.randint(1, 3), 0),
            child_guaranteed=self.sample_value("templates", 1, 0),
            child_applications=self.sample_value("templates", rng.randint(1, 2), 0),
            child_properties=self._choose_properties(),
            quota_delay=self.sample_value("quota preemption", 1, 0, 0.8),
            properties=self._choose_properties(),
        )
        if not guaranteed:
            step.guaranteed_memory = 0
        if is_parent:
            step.child_max = 0
        return reset_ignored_fields(step)

    def build_queue_change(self) -> Step:
        """Return a step that reconfigures or removes an existing queue, or gives it a child."""
        name = self.choose_name("queue")
        if self.sample_feature("queue edits", 0.2):
            return self.rng.choice([steps.RemoveQueue(queue=name), self.build_queue(f"{name}.x")])
        return self.sample_value("quota preemption", self.build_quota_reduction(name), self.build_queue(name), 0.7)

    def build_quota_reduction(self, name: str) -> steps.Queue:
        """Return a step that sets the maximum of the queue `name` at or just below its demand: the boundary case."""
        settings = self.get_queue_step(name)
        demand = sum(pod.size for pod in self.get_steps(steps.Pod) if f"{pod.queue}.".startswith(f"{name}."))
        usage = min(demand, settings.max or demand)
        maximum = max(1, usage - self.rng.choice([0, 1, 1, 2]))
        return replace(settings, max=maximum, guaranteed=min(settings.guaranteed, maximum), quota_delay=1)

    def build_partition(self) -> steps.Partition:
        """Return settings for the partition."""
        rng = self.rng
        rule: Any = self.sample_value("placement", rng.choice(["user", "tag", "fixed"]), "none", 0.7)
        node_sort: Any = rng.choice(["fair", "binpacking"])
        setting_keys = rng.sample(list(SETTINGS), 2)
        step = steps.Partition(
            node_sort=node_sort,
            weights=self.sample_value("node order", rng.choice(NODE_WEIGHTS), {}, 1),
            rule=rule,
            queue=self.choose_leaf_queue() if rule == "fixed" else None,
            # YuniKorn rejects a fixed rule for a queue that neither exists nor may be created.
            create=rule == "fixed" or rng.random() < 0.8,
            user=rng.choice([None, *USERS]),
            group=rng.choice([None, None, *GROUPS]),
            filter=rng.choice(["allow", "deny"]),
            closed=self.sample_feature("placement", 0.3),
            preemption=not self.sample_feature("partition limits"),
            # No limit of a queue is above this one.
            user_max=self.sample_value("partition limits", rng.randint(3, 4), 0, 0.7),
            settings=self.sample_value("settings", {key: SETTINGS[key] for key in setting_keys}, {}, 1),
        )
        return reset_ignored_fields(step)

    def _choose_properties(self) -> dict[str, str]:
        properties: dict[str, str] = {}
        for feature, choices in QUEUE_PROPERTIES.items():
            for _ in range(2):
                properties |= self.sample_value(feature, self.rng.choice(choices), {}, 0.4)
        return properties
