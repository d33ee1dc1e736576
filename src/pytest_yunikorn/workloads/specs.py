"""Builds the manifests of sleep pods."""

import json
from collections.abc import Mapping, Sequence
from typing import TypedDict

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.record.objects import ALLOW_PREEMPTION, REQUIRED, USER_INFO
from pytest_yunikorn.workloads.isolation import Isolation
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.sizes import Size
from pytest_yunikorn.workloads.sizes import to_quantities as to_quantities
from pytest_yunikorn.workloads.validation import Count, OptionError, Seconds

DEFAULT_SLEEP_SECONDS = 86400
# The stages in manifests/kwok-stages.yaml read these annotations.
SLEEP_ANNOTATION = "pytest-yunikorn/sleep"
RESIZE_ANNOTATION = "pytest-yunikorn/resize"
HOSTNAME = "kubernetes.io/hostname"


class PodOptions(TypedDict, total=False):
    """The options of every call that submits pods."""

    app: str
    """The application's name, to which the test's id is appended. With `""`, YuniKorn generates an id."""
    size: Size
    """The container's requests. One slot by default."""
    seconds: Seconds
    """How long the container runs. A day by default."""
    grace: Count
    """The termination grace period in seconds, all of which the pod uses. 0 by default."""
    node: Node | str
    """The node that the pod selects."""
    required_node: Node | str
    """Make it a DaemonSet's pod for this node."""
    selector: Mapping[str, str]
    """Node labels that the pod selects."""
    priority_class: str
    """A name from `Cluster.priority_class`."""
    allow_preemption: bool
    """The value of YuniKorn's `allow-preemption` annotation."""
    user: str
    """The user in YuniKorn's `user.info` annotation."""
    groups: Sequence[str]
    """The groups of `user`."""
    scheduler: str | None
    """The `schedulerName`. `"yunikorn"` by default, and None omits it."""
    labels: Mapping[str, str]
    """Additional labels."""
    annotations: Mapping[str, str]
    """Additional annotations."""
    finalizers: Sequence[str]
    """The pod's finalizers."""
    container: Json
    """Fields that replace those of the container."""
    spec: Json
    """Fields that replace those of the pod spec."""


def build_sleep_pod(isolation: Isolation, image: str, options: PodOptions) -> Json:
    """Return the metadata and spec of a sleep pod, which are also a valid pod template."""
    __tracebackhide__ = True
    _reject_conflicts(options)
    container = {
        "name": "sleep",
        "image": image,
        "command": ["sleep", f"{options.get('seconds', DEFAULT_SLEEP_SECONDS):g}"],
        "resources": _build_requirements(options.get("size", 1)),
    }
    spec: Json = {
        "schedulerName": options.get("scheduler", "yunikorn"),
        "containers": [container | options.get("container", {})],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": options.get("grace", 0),
        "priorityClassName": options.get("priority_class"),
    }
    spec.update(options.get("spec", {}))
    spec["nodeSelector"] = (spec.get("nodeSelector") or {}) | build_node_selector(options)
    isolation.constrain_pod_spec(spec)
    metadata: Json = {
        "labels": dict(options.get("labels", {})),
        "annotations": _build_annotations(options),
        "finalizers": options.get("finalizers"),
    }
    if "required_node" in options:
        field = {"key": "metadata.name", "operator": "In", "values": [str(options["required_node"])]}
        node_affinity = {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [field]}]}}
        spec["affinity"] = spec.get("affinity", {}) | {"nodeAffinity": node_affinity}
        # The garbage collector cannot resolve the kind DaemonSet in v1, so it does not delete the pod.
        metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "DaemonSet", "name": "none", "uid": "none"}]
    return {"metadata": metadata, "spec": spec}


def build_node_selector(options: PodOptions) -> dict[str, str]:
    """Return the node selector for the options `node` and `selector`."""
    selector = dict(options.get("selector", {}))
    if "node" in options:
        selector[HOSTNAME] = str(options["node"])
    return selector


def _reject_conflicts(options: PodOptions) -> None:
    __tracebackhide__ = True
    if "groups" in options and "user" not in options:
        raise OptionError("groups= needs user=, because YuniKorn reads groups only together with a user")
    if "required_node" in options and "nodeAffinity" in options.get("spec", {}).get("affinity", {}):
        raise OptionError("required_node= sets the node affinity, so spec= cannot also set it")
    if "size" in options and "resources" in options.get("container", {}):
        raise OptionError("size= sets the container's resources, so container= cannot also set them")


def _build_annotations(options: PodOptions) -> dict[str, str]:
    annotations = {}
    if "seconds" in options:
        annotations[SLEEP_ANNOTATION] = f"{options['seconds']:g}s"
    if "allow_preemption" in options:
        annotations[ALLOW_PREEMPTION] = json.dumps(options["allow_preemption"])
    if "user" in options:
        annotations[USER_INFO] = json.dumps({"user": options["user"], "groups": options.get("groups", [])})
    annotations.update(options.get("annotations", {}))
    return annotations


def _build_requirements(size: Size) -> Json:
    requests = to_quantities(size)
    # Kubernetes requires a limit for each resource that cannot be overcommitted.
    limits = {name: amount for name, amount in requests.items() if name.startswith("hugepages-") or "/" in name}
    return {"requests": requests, "limits": limits}
