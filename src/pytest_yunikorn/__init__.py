"""End-to-end tests for Apache YuniKorn: the public API.

pytest imports this package in every run, so each name is imported only on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# In the order of the API reference.
_NAMES_BY_MODULE = {
    "workloads.cluster": ["Cluster"],
    "workloads.queues": ["Queue"],
    "workloads.pods": ["Pod", "Pods", "Phase"],
    "workloads.gangs": ["Gang", "TaskGroup", "GangStyle", "ApplicationState"],
    "workloads.nodes": ["Node", "Taint", "TaintEffect"],
    "workloads.controllers": ["Workload", "Kind", "PhaseCounts"],
    "workloads.apply": ["AppliedManifests"],
    "workloads.volumes": ["Storage"],
    "faults.injector": ["Faults", "FaultBlock", "Delay"],
    "faults.proxy": ["Proxy"],
    "faults.rules": ["Rule", "FaultTriggerOptions", "Selector", "any_pod", "named", "placeholders", "real_pods"],
    "workloads.sizes": ["Size"],
    "workloads.specs": ["PodOptions"],
    "workloads.queue_config": [
        "QueueOptions",
        "ChildTemplate",
        "Limit",
        "PartitionOptions",
        "PlacementRule",
        "RuleName",
        "PlacementFilter",
        "FilterType",
        "NodeSortPolicy",
        "PreemptionOptions",
    ],
    "workloads.validation": ["Count", "Seconds", "OptionError"],
    "errors": ["InputError", "WaitTimeout", "Inconclusive", "Unsupported"],
    "cluster.config": ["ConfigRefused"],
    "cluster.api": ["ApiError", "KubeApi", "get_object_path"],
    "cluster.rest": ["SchedulerRest", "RestError"],
    "observe.core_events": ["CoreEventReader"],
    "record.core_events": ["CoreEvent", "ObjectType", "ChangeType", "ChangeDetail"],
    "record.events": ["CoreEventGap"],
    "record.model": ["SystemUnderTest"],
    "record.resources": ["parse_quantities", "parse_duration", "drop_zeros"],
    "settings": ["parse_version"],
}

if TYPE_CHECKING:
    from pytest_yunikorn.cluster.api import ApiError, KubeApi, get_object_path
    from pytest_yunikorn.cluster.config import ConfigRefused
    from pytest_yunikorn.cluster.rest import RestError, SchedulerRest
    from pytest_yunikorn.errors import Inconclusive, InputError, Unsupported, WaitTimeout
    from pytest_yunikorn.faults.injector import Delay, FaultBlock, Faults
    from pytest_yunikorn.faults.proxy import Proxy
    from pytest_yunikorn.faults.rules import (
        FaultTriggerOptions,
        Rule,
        Selector,
        any_pod,
        named,
        placeholders,
        real_pods,
    )
    from pytest_yunikorn.observe.core_events import CoreEventReader
    from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent, ObjectType
    from pytest_yunikorn.record.events import CoreEventGap
    from pytest_yunikorn.record.model import SystemUnderTest
    from pytest_yunikorn.record.resources import drop_zeros, parse_duration, parse_quantities
    from pytest_yunikorn.settings import parse_version
    from pytest_yunikorn.workloads.apply import AppliedManifests
    from pytest_yunikorn.workloads.cluster import Cluster
    from pytest_yunikorn.workloads.controllers import Kind, PhaseCounts, Workload
    from pytest_yunikorn.workloads.gangs import ApplicationState, Gang, GangStyle, TaskGroup
    from pytest_yunikorn.workloads.nodes import Node, Taint, TaintEffect
    from pytest_yunikorn.workloads.pods import Phase, Pod, Pods
    from pytest_yunikorn.workloads.queue_config import (
        ChildTemplate,
        FilterType,
        Limit,
        NodeSortPolicy,
        PartitionOptions,
        PlacementFilter,
        PlacementRule,
        PreemptionOptions,
        QueueOptions,
        RuleName,
    )
    from pytest_yunikorn.workloads.queues import Queue
    from pytest_yunikorn.workloads.sizes import Size
    from pytest_yunikorn.workloads.specs import PodOptions
    from pytest_yunikorn.workloads.validation import Count, OptionError, Seconds
    from pytest_yunikorn.workloads.volumes import Storage
else:
    # Type checkers must not see this function, or they would accept any name.
    def __getattr__(name: str) -> object:
        for module_name, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module_name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "ApiError",
    "ApplicationState",
    "AppliedManifests",
    "ChangeDetail",
    "ChangeType",
    "ChildTemplate",
    "Cluster",
    "ConfigRefused",
    "CoreEvent",
    "CoreEventGap",
    "CoreEventReader",
    "Count",
    "Delay",
    "FaultBlock",
    "FaultTriggerOptions",
    "Faults",
    "FilterType",
    "Gang",
    "GangStyle",
    "Inconclusive",
    "InputError",
    "Kind",
    "KubeApi",
    "Limit",
    "Node",
    "NodeSortPolicy",
    "ObjectType",
    "OptionError",
    "PartitionOptions",
    "Phase",
    "PhaseCounts",
    "PlacementFilter",
    "PlacementRule",
    "Pod",
    "PodOptions",
    "Pods",
    "PreemptionOptions",
    "Proxy",
    "Queue",
    "QueueOptions",
    "RestError",
    "Rule",
    "RuleName",
    "SchedulerRest",
    "Seconds",
    "Selector",
    "Size",
    "Storage",
    "SystemUnderTest",
    "Taint",
    "TaintEffect",
    "TaskGroup",
    "Unsupported",
    "WaitTimeout",
    "Workload",
    "any_pod",
    "drop_zeros",
    "get_object_path",
    "named",
    "parse_duration",
    "parse_quantities",
    "parse_version",
    "placeholders",
    "real_pods",
]
