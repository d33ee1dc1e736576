"""Follows each pending pod along the scheduler's path, and collects what stops it."""

from collections import Counter, defaultdict
from functools import cached_property

from msgspec.structs import replace

from pytest_yunikorn.explanation import pod_obstacles
from pytest_yunikorn.explanation.amounts import format_count
from pytest_yunikorn.explanation.constraints import build_constraint_obstacle, build_inter_pod_change
from pytest_yunikorn.explanation.faults import FaultClassifier
from pytest_yunikorn.explanation.limits import LimitAnalyzer
from pytest_yunikorn.explanation.nodes import NodeAnalyzer, NodeSearch
from pytest_yunikorn.explanation.obstacles import Cause, Explanation, Obstacle
from pytest_yunikorn.record.dump import Allocation, Application
from pytest_yunikorn.record.objects import APP_ID, Metadata, Pod, PodSpec
from pytest_yunikorn.record.predicate_messages import Predicate, find_current_failure
from pytest_yunikorn.record.resources import Resources, sum_resources
from pytest_yunikorn.record.validation import KUBECTL_COMMAND
from pytest_yunikorn.state.cluster_state import ClusterState, group_by

_COLLECT_OBJECTS = f"collect `{KUBECTL_COMMAND}` and pass it as --objects, or use `yunikorn-e2e snapshot`"


class Explainer:
    """Explains the pending pods of one state, whose record must have a final snapshot."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._faults = FaultClassifier(self._state)
        self._gang_obstacles: dict[str, Obstacle] = {}

    @cached_property
    def pending_pods(self) -> list[Pod]:
        """The pods in scope that need a node, and those that failed because their application was rejected."""
        state = self._state
        if state.final.pods is None:
            pods = self._list_pods_from_dump()
        else:
            pods = [pod for pod in state.pods.values() if pod.waiting]
            pods += [
                pod for pod in state.final.pods if pod.ended and pod.status.reason == pod_obstacles.REJECTED_REASON
            ]
        return sorted((pod for pod in pods if state.record.is_in_scope(pod.ref)), key=lambda pod: pod.ref)

    def explain_pods(self) -> list[Explanation]:
        """Return the explanation of each of `pending_pods`."""
        return [self.explain_pod(pod) for pod in self.pending_pods]

    def explain_pod(self, pod: Pod) -> Explanation:
        """Return the explanation of one of `pending_pods`."""
        return Explanation(f"{pod.metadata.namespace}/{pod.name}", self._find_obstacles(pod))

    def _find_obstacles(self, pod: Pod) -> list[Obstacle]:
        state = self._state
        if pod.ended:
            app_id = state.get_app_id(pod)
            return [pod_obstacles.build_rejection_obstacle(app_id, state.ended_apps.get(app_id))]
        ask = state.asks.get(pod.uid)
        if ask and ask.application_id in state.apps:
            return self._find_ask_obstacles(pod, ask, state.apps[ask.application_id])
        if obstacles := pod_obstacles.find_spec_obstacles(pod):
            return obstacles
        if allocation := state.allocations.get(pod.uid):
            return [self._explain_unbound_allocation(pod, allocation.node_id)]
        return self._find_shim_obstacles(pod)

    def _explain_unbound_allocation(self, pod: Pod, node_name: str) -> Obstacle:
        assignment = self._state.get_assignment(pod.uid)
        may_have_claims = pod.has_claims or self._state.final.pods is None
        if may_have_claims and assignment.assumed and not assignment.all_volumes_bound:
            summary = f"it is allocated on {node_name}, and waits for its volumes to be provisioned and bound"
            return pod_obstacles.build_volume_obstacle(pod, summary, node_name)
        return self._faults.build_obstacle(pod, f"the core has allocated it on {node_name}, but it is not bound")

    def _find_shim_obstacles(self, pod: Pod) -> list[Obstacle]:
        """Explain a pod for which the core has neither an ask nor an allocation."""
        state = self._state
        app = state.find_app(pod)
        if app and app.state == "Rejected":
            return [pod_obstacles.build_rejection_obstacle(app.id, app)]
        if node_name := state.get_assignment(pod.uid).assigned_node:
            observation = f"the shim has assigned it to {node_name}, but it is not bound and the core has no ask for it"
            return [self._faults.build_obstacle(pod, observation)]
        obstacles = pod_obstacles.find_claim_obstacles(pod, self._state)
        if not pod.placeholder and (gang_obstacle := self._find_gang_obstacle(state.get_app_id(pod))):
            return [gang_obstacle, *(each for each in obstacles if each.cause is Cause.VOLUME)]
        if obstacles:
            return obstacles
        if state.final.pods is None:
            return [
                Obstacle(Cause.UNKNOWN, "the core has no ask for it, and the dump lacks its spec", _COLLECT_OBJECTS)
            ]
        if pod.task_group and (placeholder := self._terminating_placeholders.get((pod.app_id, pod.task_group))):
            summary = f"it replaces a placeholder, and {placeholder.name} is still being deleted"
            fix = f"wait for that deletion, or check the finalizers of {placeholder.name} and its node"
            return [Obstacle(Cause.GANG, summary, fix, {"application": pod.app_id})]
        observation = "the core has no ask for it"
        if app:
            observation += f" in its {app.state} application"
        return [self._faults.build_obstacle(pod, observation)]

    def _find_gang_obstacle(self, app_id: str) -> Obstacle | None:
        """The shim holds back all of a gang's pods until every placeholder is bound."""
        placeholders = self._pending_placeholders.get(app_id)
        if not placeholders:
            return None
        if app_id not in self._gang_obstacles:
            self._gang_obstacles[app_id] = self._explain_gang(app_id, placeholders)
        return self._gang_obstacles[app_id]

    def _explain_gang(self, app_id: str, placeholders: list[Pod]) -> Obstacle:
        state = self._state
        obstacles = []
        asks = [state.asks[pod.uid] for pod in placeholders if pod.uid in state.asks]
        if asks and app_id in state.apps:
            # A limit must admit all placeholders together.
            obstacles = self._limits.find_obstacles(state.apps[app_id], sum_resources(ask.resource for ask in asks))
        limit_causes = {obstacle.cause for obstacle in obstacles}
        for group in group_by(placeholders, lambda pod: pod.task_group).values():
            obstacles += [each for each in self._find_obstacles(group[0]) if each.cause not in limit_causes]
        # One task group may be in flight while another is blocked.
        obstacles = [each for each in obstacles if not each.is_in_flight] or obstacles[:1]
        first = obstacles[0]
        count = format_count(len(placeholders), "placeholder")
        summary = f"its gang {app_id} waits for {count}: " + "; ".join(dict.fromkeys(o.summary for o in obstacles))
        fix = "; and ".join(dict.fromkeys(obstacle.fix for obstacle in obstacles))
        if len(placeholders) > 1 and any(each.cause is Cause.INSUFFICIENT_RESOURCES for each in obstacles):
            fix += f"; each of the {count} needs its own resources"
        details = {
            "application": app_id,
            "pending_placeholders": len(placeholders),
            "placeholder_obstacles": [{"cause": each.cause, **each.details} for each in obstacles],
        }
        cause = first.cause if first.cause in (Cause.UNKNOWN, Cause.SCHEDULER_FAULT) else Cause.GANG
        return Obstacle(cause, summary, fix, details, first.is_in_flight)

    def _find_ask_obstacles(self, pod: Pod, ask: Allocation, app: Application) -> list[Obstacle]:
        obstacles = []
        placeholder_nodes = [] if ask.placeholder else self._placeholder_nodes.get((app.id, ask.task_group_name), [])
        if node_name := next((name for name in placeholder_nodes if self._nodes.is_allowed(pod, name)), ""):
            # A member takes over its placeholder's resources, so no limit applies.
            return [self._explain_fitting_pod(pod, ask, app, NodeSearch(node=node_name))]
        if not placeholder_nodes:
            obstacles = self._limits.find_obstacles(app, ask.resource)
        search = self._nodes.search_nodes(pod, ask.resource)
        obstacles += search.obstacles
        return obstacles or self._check_root(ask.resource) or [self._explain_fitting_pod(pod, ask, app, search)]

    def _check_root(self, size: Resources) -> list[Obstacle]:
        """A node can have available resources while the root queue has none, if another node is overcommitted."""
        fix = "add a node, or remove pods from the overcommitted ones: the maximum of root is the cluster's capacity"
        obstacles = self._limits.check_queue_maximum(self._state.queues["root"], size)
        return [Obstacle(Cause.INSUFFICIENT_RESOURCES, each.summary, fix, each.details) for each in obstacles]

    def _explain_fitting_pod(self, pod: Pod, ask: Allocation, app: Application, search: NodeSearch) -> Obstacle:
        """Explain a pod that its limits admit, and for which `search` has found a node."""
        state = self._state
        if message := find_current_failure(ask, Predicate.VOLUME):
            return pod_obstacles.build_volume_obstacle(pod, f"Kubernetes' volume check fails: {message}", search.node)
        observation = f"it fits {search.node}, its queues and its limits"
        if state.final.pods is None or state.final.nodes is None:
            return Obstacle(Cause.UNKNOWN, f"{observation}, but its constraints are not in the input", _COLLECT_OBJECTS)
        if constraint := search.undecided_constraint:
            if find_current_failure(ask, Predicate.OTHER_PODS):
                changes = [build_inter_pod_change(constraint, search.node)]
                return build_constraint_obstacle(search.node, changes, Counter())
            summary = f"{observation}, but the input cannot decide this constraint: {constraint}"
            return Obstacle(Cause.UNKNOWN, summary, "collect the pod's events, with `kubectl describe pod`")
        if pod.has_claims:
            summary = f"{observation}, but its volumes and resource claims are not in the input"
            return Obstacle(Cause.UNKNOWN, summary, "collect `kubectl describe pod,pvc,resourceclaim` in its namespace")
        if self._limits.may_lack_groups(app):
            summary = f"it fits {search.node}, but a group limit may apply, and the input has no user's groups"
            return Obstacle(Cause.UNKNOWN, summary, "collect /ws/v1/partition/default/usage/groups")
        queue = state.queues.get(app.queue_name)
        if queue and len(app.requests) > 1 and any("backoff" in key for key in queue.properties):
            summary = f"{observation}, but {queue.path} backs off from applications that have unschedulable pods"
            return Obstacle(Cause.UNKNOWN, summary, "explain the application's other pods, and remove their obstacles")
        leaks = self._faults.leaked_usage
        if search.node in leaks.by_node or app.queue_name in leaks.by_queue:
            observation += ", apart from allocations that the core keeps for deleted pods"
        return self._faults.build_obstacle(pod, observation, search.node)

    def _list_pods_from_dump(self) -> list[Pod]:
        """Return the pending pods with as much as the dump has of them, which excludes the spec."""
        state = self._state
        pods = {}
        for uid, ask in state.asks.items():
            metadata = Metadata(ask.tags.pod_name or uid, ask.tags.namespace, uid, labels={APP_ID: ask.application_id})
            pods[uid] = Pod(metadata, PodSpec(scheduler_name="yunikorn"))
        cache = state.dump.rm_diagnostics.cache
        for key, cached_pod in cache.pods.items() if cache else ():
            status, assignment = cached_pod.status, state.get_assignment(cached_pod.uid)
            is_bound = status.condition("PodScheduled").status == "True"
            if status.phase == "Pending" and not is_bound and (assignment.assumed or not assignment.assigned_node):
                pods[cached_pod.uid] = replace(state.build_cached_pod(key), status=status)
        return list(pods.values())

    @cached_property
    def _limits(self) -> LimitAnalyzer:
        return LimitAnalyzer(self._state, self._faults.leaked_usage)

    @cached_property
    def _nodes(self) -> NodeAnalyzer:
        return NodeAnalyzer(self._state, self._faults.leaked_usage)

    @cached_property
    def _pending_placeholders(self) -> dict[str, list[Pod]]:
        return group_by((pod for pod in self.pending_pods if pod.placeholder and not pod.ended), self._state.get_app_id)

    @cached_property
    def _terminating_placeholders(self) -> dict[tuple[str, str], Pod]:
        pods = self._state.pods.values()
        return {(pod.app_id, pod.task_group): pod for pod in pods if pod.terminating and pod.placeholder}

    @cached_property
    def _placeholder_nodes(self) -> dict[tuple[str, str], list[str]]:
        """By application id and task group, the nodes of the placeholders that no member has replaced."""
        nodes = defaultdict(list)
        for allocation in self._state.allocations.values():
            if allocation.placeholder:
                nodes[allocation.application_id, allocation.task_group_name].append(allocation.node_id)
        return nodes
