"""Translates the fields of steps into the options of the `workloads` package."""

import json
from typing import Any, Literal

from pytest_yunikorn.policy.queue_config import QUOTA_DELAY_PROPERTIES
from pytest_yunikorn.record.objects import APP_ID, QUEUE, REQUIRED, YK
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.workloads.queue_config import ChildTemplate, Limit, QueueOptions
from pytest_yunikorn.workloads.sizes import to_quantities
from pytest_yunikorn.workloads.specs import HOSTNAME, PodOptions

FINALIZER = "pytest-yunikorn/hold"
# The group of every named user.
USER_GROUP = "users"
GPU = "example.com/gpu"
ZONE_LABEL = "zone"
# The label that carries the application id, by the value of a step's `named_by`.
APP_ID_LABELS = {"labels": APP_ID, "legacy": "applicationId", "spark": "spark-app-selector"}
# The pod option that takes the node, by the value of a step's `via`.
NODE_OPTION_NAMES: dict[str, Literal["node", "required_node"]] = {"selector": "node", "daemon": "required_node"}
# The merge patch of each `change_pod` action that is one. That of `finish` is for the status subresource.
POD_PATCHES: dict[str, dict[str, Any]] = {
    "finish": {"status": {"phase": "Succeeded"}},
    "ungate": {"spec": {"schedulingGates": None}},
    "hold": {"metadata": {"finalizers": [FINALIZER]}},
    "release": {"metadata": {"finalizers": None}},
}


def build_quantities(slots: int, memory: int = 0, gpus: int = 0) -> dict[str, str]:
    """Return the Kubernetes quantities for `slots` of 100m CPU, `memory` units of 100M and `gpus`, omitting zeros."""
    quantities = to_quantities(slots)
    if memory:
        quantities["memory"] = f"{memory * 100}M"
    if gpus:
        quantities[GPU] = str(gpus)
    return quantities


def build_node_capacity(slots: int, memory: int = 0, gpus: int = 0) -> dict[str, str]:
    """Return a node's quantities. A CPU of zero is explicit, since an omitted resource gets a large default."""
    return {"cpu": "0"} | build_quantities(slots, memory, gpus)


def build_default_placement_rules(scenario: list[steps.Step]) -> list[dict[str, Any]]:
    """Return the placement rules that apply throughout `scenario`."""
    return [
        {"name": "provided", "create": _has_child_templates(scenario)},
        {"name": "tag", "value": "namespace", "create": True},
    ]


def build_initial_partition_options(scenario: list[steps.Step]) -> dict[str, Any]:
    """Return the arguments of `cluster.configure` that the queues of `scenario` need before its first step."""
    options: dict[str, Any] = {}
    if has_quota_preemption(scenario):
        options["preemption"] = {"enabled": True, "quotapreemptionenabled": True}
    if _has_child_templates(scenario):
        options["placementrules"] = build_default_placement_rules(scenario)
    return options


def has_quota_preemption(scenario: list[steps.Step]) -> bool:
    """Return whether `scenario` needs quota preemption, which YuniKorn has from 1.8.0."""
    return any(isinstance(step, steps.Queue) and step.quota_delay for step in scenario)


def _has_child_templates(scenario: list[steps.Step]) -> bool:
    return any(isinstance(step, steps.Queue) and step.child_max for step in scenario)


def build_partition_options(step: steps.Partition, queue_path: str, scenario: list[steps.Step]) -> dict[str, Any]:
    """Return the arguments of `cluster.configure` for `step` of `scenario`. Its placement rule targets `queue_path`."""
    node_sort_policy: dict[str, Any] = {"type": step.node_sort}
    if step.weights:
        weights = {GPU if name == "gpus" else name: weight for name, weight in step.weights.items()}
        node_sort_policy["resourceweights"] = weights
    rules = build_default_placement_rules(scenario)
    if step.rule != "none":
        rules.insert(0, _build_placement_rule(step, queue_path))
    options: dict[str, Any] = {"nodesortpolicy": node_sort_policy, "placementrules": rules}
    # The base configuration's values stay unless some step changes them.
    partition_steps = [other for other in scenario if isinstance(other, steps.Partition)]
    if not all(other.preemption for other in partition_steps):
        options["preemption"] = {"enabled": step.preemption}
        if has_quota_preemption(scenario):
            options["preemption"]["quotapreemptionenabled"] = True
    if any(other.user_max for other in partition_steps):
        options["limits"] = [{"users": ["*"], "maxresources": step.user_max}] if step.user_max else []
    if step.settings:
        options["settings"] = step.settings
    return options


def _build_placement_rule(step: steps.Partition, queue_path: str) -> dict[str, Any]:
    rule: dict[str, Any] = {"name": "fixed", "value": queue_path, "create": True}
    if step.rule == "user":
        rule = {"name": "user", "parent": rule}
    elif step.rule == "tag":
        rule = {"name": "tag", "value": "namespace", "parent": rule}
    rule["create"] = step.create
    if step.user or step.group:
        rule["filter"] = {"type": step.filter}
    if step.user:
        rule["filter"]["users"] = [step.user]
    if step.group:
        rule["filter"]["groups"] = [step.group]
    return rule


def build_queue_properties(step: steps.Queue) -> dict[str, str]:
    """Return the properties that `step` configures."""
    # A short delay lets preemption occur within a short run.
    properties = {"preemption.delay": "10ms"} | step.properties
    if step.quota_delay:
        properties |= dict.fromkeys(QUOTA_DELAY_PROPERTIES, f"{step.quota_delay}s")
    return properties


def build_queue_options(step: steps.Queue, previous_step: steps.Queue | None) -> QueueOptions:
    """Return the options that replace the settings of `previous_step` with those of `step`."""
    properties: dict[str, str | None] = {}
    if previous_step:
        properties = dict.fromkeys(build_queue_properties(previous_step))  # None removes a property.
    properties.update(build_queue_properties(step))
    limits: list[Limit] = []
    if step.user_max or step.user_applications:
        limits.append({"users": [step.user or "*"], **_build_limit(step.user_max, step.user_applications)})
    if step.group_max or step.group_applications:
        limits.append({"groups": [step.group or USER_GROUP], **_build_limit(step.group_max, step.group_applications)})
        if step.other_groups_max:
            limits.append({"groups": ["*"], "maxresources": step.other_groups_max})
    return {
        "guaranteed": build_quantities(step.guaranteed, step.guaranteed_memory),
        "max": build_quantities(step.max, step.max_memory),
        "max_applications": step.max_applications,
        "limits": limits,
        "submit_acl": f"{step.submitter or ''} {step.submit_group or ''}".rstrip(),
        "admin_acl": step.admin or "",
        "child_template": _build_child_template(step),
        "properties": properties,
    }


def _build_child_template(step: steps.Queue) -> ChildTemplate | None:
    if not step.child_max:
        return None
    template: ChildTemplate = {"max": step.child_max}
    if step.child_guaranteed:
        template["guaranteed"] = step.child_guaranteed
    if step.child_applications:
        template["max_applications"] = step.child_applications
    if step.child_properties:
        template["properties"] = step.child_properties
    return template


def _build_limit(slots: int, application_count: int) -> Limit:
    limit: Limit = {"maxapplications": application_count}
    if slots:
        limit["maxresources"] = slots
    return limit


def build_namespace_annotations(step: steps.Submission) -> dict[str, str]:
    """Return the annotations of the namespace that `step` needs, or none for the scenario's own namespace."""
    annotations: dict[str, str] = {}
    if step.queue:
        return annotations
    if slots := step.namespace.get("max"):
        annotations[YK + "namespace.quota"] = json.dumps(build_quantities(slots))
    if slots := step.namespace.get("guaranteed"):
        annotations[YK + "namespace.guaranteed"] = json.dumps(build_quantities(slots))
    if application_count := step.namespace.get("applications"):
        annotations[YK + "namespace.maxApps"] = str(application_count)
    return annotations


def build_user_options(step: steps.Submission) -> PodOptions:
    """Return the options that give the pods of `step` their user and groups."""
    if not step.user:
        return {}
    return {"user": step.user, "groups": [USER_GROUP, *step.groups]}


def build_naming_options(step: steps.Pod, app_id: str, queue_path: str) -> PodOptions:
    """Return the options that carry `app_id` and `queue_path` in the keys that `step.named_by` selects.

    They replace those of `build_pod_options`, and the pod must be submitted to its namespace's queue.
    """
    labels = {"constraint": str(step.constraint)}
    annotations = {}
    if step.named_by == "annotations":
        annotations[APP_ID] = app_id
    elif step.named_by in APP_ID_LABELS:
        labels[APP_ID_LABELS[step.named_by]] = app_id
    if step.queue and step.named_by == "annotations":
        annotations[QUEUE] = queue_path
    elif step.queue:
        labels["queue" if step.named_by == "legacy" else QUEUE] = queue_path
    return {"app": "", "labels": labels, "annotations": annotations}


def build_pod_options(step: steps.Pod) -> PodOptions:
    """Return the options of `step` that depend on no other object of the cluster."""
    requests = build_quantities(step.size, step.memory)
    # Only a container can request an extended resource.
    container_requests = build_quantities(0, 0, step.gpus)
    if step.sized_by == "container":
        container_requests = requests | container_requests
    spec = _build_sizing_spec(step, requests) | _build_constraint_spec(step)
    if step.gated:
        spec["schedulingGates"] = [{"name": "pytest-yunikorn/gate"}]
    if step.tolerates:
        spec["tolerations"] = [{"key": "tainted", "operator": "Exists"}]
    options: PodOptions = {
        "app": step.app or step.name,
        "size": container_requests or 0,
        "grace": step.grace,
        "labels": {"constraint": step.constraint},
        "spec": spec,
    }
    if step.zone:
        options["selector"] = {ZONE_LABEL: step.zone}
    if step.constraint == "port":
        options["container"] = {"ports": [{"containerPort": 80, "hostPort": 8080}]}
    if step.opts_out:
        options["allow_preemption"] = False
    options.update(build_user_options(step))
    if step.foreign:
        options["scheduler"] = "another"
    if step.finalizer:
        options["finalizers"] = [FINALIZER]
    if step.seconds is not None:
        options["seconds"] = step.seconds
    return options


def get_required_kubernetes_version(step: steps.Pod) -> str | None:
    """Return the oldest Kubernetes version that accepts the pod of `step`, or None if every version does."""
    if step.sized_by == "pod":
        return "1.34"
    if step.gated or step.sized_by == "sidecar":
        return "1.29"
    return None


def build_runtime_class(step: steps.Pod, name: str) -> dict[str, Any]:
    """Return the manifest of a RuntimeClass called `name`, whose overhead is the size of `step`."""
    return {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": name},
        "handler": "runc",
        "overhead": {"podFixed": build_quantities(step.size, step.memory)},
    }


def _build_sizing_spec(step: steps.Pod, requests: dict[str, str]) -> dict[str, Any]:
    container = {"name": "extra", "image": "none", "resources": {"requests": requests}}
    match step.sized_by:
        case "init":
            return {"initContainers": [container]}
        case "sidecar":
            return {"initContainers": [container | {"restartPolicy": "Always"}]}
        case "pod":
            return {"resources": {"requests": requests}}
    return {}


def _build_constraint_spec(step: steps.Pod) -> dict[str, Any]:
    topology_key = ZONE_LABEL if step.topology == "zone" else HOSTNAME
    term = {"labelSelector": {"matchLabels": {"constraint": step.constraint}}, "topologyKey": topology_key}
    match step.constraint:
        case "avoid":
            return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
        case "join":
            return {"affinity": {"podAffinity": {REQUIRED: [term]}}}
        case "spread":
            return {"topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]}
    return {}
