"""The objects that a test creates on a cluster. All of them are deleted when the test ends."""

from pytest_yunikorn.workloads.cluster import Cluster
from pytest_yunikorn.workloads.gangs import Gang, TaskGroup
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.pods import Pod, Pods
from pytest_yunikorn.workloads.queues import Queue

__all__ = ["Cluster", "Gang", "Node", "Pod", "Pods", "Queue", "TaskGroup"]
