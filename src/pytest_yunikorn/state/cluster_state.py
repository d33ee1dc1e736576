"""A record, indexed for queries. A query on a part that the record lacks raises `MissingInput`."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, wraps
from itertools import chain
from typing import Literal, TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from pytest_yunikorn.record.dump import Allocation, Application, Assignment, Cache, CoreNode, Dump, Queue
from pytest_yunikorn.record.events import HistoryEvent
from pytest_yunikorn.record.model import History, PodChange, Record, Snapshot
from pytest_yunikorn.record.objects import YK, GangSpec, Metadata, Node, Pod, PodSpec, VolumeClaim
from pytest_yunikorn.record.resources import Resources, subtract_resources
from pytest_yunikorn.record.scheduler_text import SchedulerLog
from pytest_yunikorn.record.trackers import Trackers
from pytest_yunikorn.settings import parse_version
from pytest_yunikorn.state.inputs import Input, require_input
from pytest_yunikorn.state.pod_views import PodViews
from pytest_yunikorn.state.replay import HistoryReplay
from pytest_yunikorn.state.usage import get_queue_ancestry

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

IGNORE_APPLICATION = YK + "ignore-application"
# What Go's strconv.ParseBool reads as true.
TRUE_VALUES = ("1", "t", "T", "true", "True", "TRUE")


def group_by(items: Iterable[T], get_key: Callable[[T], Key]) -> defaultdict[Key, list[T]]:
    """Return `items` by their key. A key without items gives an empty list."""
    groups: defaultdict[Key, list[T]] = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return groups


def cache_per_state(compute: Callable[["ClusterState"], T]) -> Callable[["ClusterState"], T]:
    """Compute a result once for each state. A result that refers to its state would keep both in memory."""
    results: WeakKeyDictionary[ClusterState, T] = WeakKeyDictionary()

    @wraps(compute)
    def get_result(state: "ClusterState") -> T:
        if state not in results:
            results[state] = compute(state)
        return results[state]

    return get_result


def get_reserved_uids(holder: CoreNode | Application) -> list[str]:
    """Return the UIDs of the pods in a node's or an application's reservations. Before 1.7 a key is `PREFIX|UID`."""
    return [key.rpartition("|")[2] for key in holder.reservations]


class ClusterState:
    """The final state of a record. Pods, asks, allocations and assignments are keyed by pod UID."""

    def __init__(self, record: Record) -> None:
        self.record = record

    @property
    def final(self) -> Snapshot:
        """The last snapshot."""
        return require_input(self.record.final, Input.DUMP)

    @property
    def history(self) -> History:
        """The history, which only a run has."""
        return require_input(self.record.history, Input.HISTORY)

    @property
    def dump(self) -> Dump:
        """The last state dump."""
        return self.final.dump

    @property
    def cache(self) -> Cache:
        """The shim's cache, which the embedded core lacks."""
        return require_input(self.dump.rm_diagnostics.cache, Input.CACHE)

    @property
    def trackers(self) -> Trackers:
        """The trackers of users and groups, which only a run has."""
        return require_input(self.final.trackers, Input.TRACKERS)

    def is_older_than(self, release: str, epoch: int | None = None) -> bool:
        """Return whether the build of `epoch`, by default the last, is a release before `release`.

        An unknown build is newer than every release.
        """
        subject = self.record.subject
        if epoch is not None and epoch < len(self.history.before_restarts):
            subject = self.history.before_restarts[epoch].subject or subject
        tested_release = subject.release
        return bool(tested_release) and parse_version(tested_release) < parse_version(release)

    @cached_property
    def lists_foreign_pods(self) -> bool:
        """Whether nodes list foreign allocations. They came with 1.7, as did the queue field that is tested."""
        return any(root.preemption_delay is not None for root in self.dump.queues)

    @cached_property
    def may_ignore_gangs(self) -> bool:
        """Whether service.disableGangScheduling was set at some time. The shim reads it only at start-up."""
        reloads = self.record.history.reloads if self.record.history else []
        configs = [self.dump.config, *(reload.config for reload in reloads)]
        return any(config.extra.disable_gang_scheduling in TRUE_VALUES for config in configs)

    # The Kubernetes API.

    @cached_property
    def pods(self) -> dict[str, Pod]:
        """The API's pods that have not ended."""
        api_pods = require_input(self.final.pods, Input.PODS)
        return {pod.uid: self._apply_plugin_mode(pod) for pod in api_pods if not pod.ended}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """The API's nodes, by name."""
        return {node.name: node for node in require_input(self.final.nodes, Input.NODES)}

    @cached_property
    def claims(self) -> dict[tuple[str, str], VolumeClaim] | None:
        """The persistent volume claims by namespace and name, or None if they were not collected."""
        if self.final.claims is None:
            return None
        return {(claim.metadata.namespace, claim.metadata.name): claim for claim in self.final.claims}

    def find_unusable_claims(self, pod: Pod) -> dict[str, Literal["missing", "terminating"]]:
        """Return, by name, the claims for which the shim withholds `pod`. Without `claims`, each counts as missing."""
        problems: dict[str, Literal["missing", "terminating"]] = {}
        for name in pod.claim_names:
            claim = (self.claims or {}).get((pod.metadata.namespace, name))
            if claim is None:
                problems[name] = "missing"
            elif claim.metadata.deletion_timestamp:
                problems[name] = "terminating"
        return problems

    @cached_property
    def log(self) -> SchedulerLog:
        """The scheduler's log, which only a run has."""
        return SchedulerLog(self.history.log)

    @cached_property
    def bound_pods(self) -> dict[str, Pod]:
        """The pods that are bound to a node that exists."""
        node_names = self.core_nodes.keys() if self.final.nodes is None else self.nodes.keys()
        return {uid: pod for uid, pod in self.pods.items() if pod.node in node_names}

    @cached_property
    def pod_sizes(self) -> dict[str, Resources]:
        """The effective request of each pod."""
        return {uid: pod.size() for uid, pod in self.pods.items()}

    @cached_property
    def available_by_node(self) -> dict[str, Resources]:
        """Each node's allocatable, less the pods that are bound to it or that the shim has assigned to it."""
        available = {name: node.capacity() for name, node in self.nodes.items()}
        for uid, pod in self.pods.items():
            node_name = pod.node or self.get_assignment(uid).assigned_node
            if node_name in available:
                available[node_name] = subtract_resources(available[node_name], self.pod_sizes[uid])
        return available

    @cached_property
    def pods_by_app(self) -> defaultdict[str, list[Pod]]:
        """YuniKorn's pods, by application id."""
        return group_by((pod for pod in self.pods.values() if not pod.foreign), self.get_app_id)

    def get_app_id(self, pod: Pod) -> str:
        """Return the application id that `pod` names, or else the one that the shim generates for it."""
        if app_id := pod.app_id:
            return app_id
        namespace = pod.metadata.namespace
        unique_id = f"{namespace[:26]}-{pod.uid}"[:63]  # With generateUniqueAppId.
        if unique_id in self.apps or unique_id in self.ended_apps:
            return unique_id
        return f"yunikorn-{namespace}-autogen"[:63]

    @cached_property
    def gangs(self) -> dict[str, GangSpec]:
        """Gangs by application id. An application's first pod declares its gang; without a history, the oldest."""
        if self.record.history:
            first_pods = self.replay.originators
        else:
            real_pods = [pod for pod in self.pods.values() if not pod.foreign and not pod.placeholder]
            real_pods.sort(key=lambda pod: (-pod.created, bool(pod.gang())))
            first_pods = {self.get_app_id(pod): pod for pod in real_pods}
        if self.may_ignore_gangs:
            return {}
        return {app_id: gang for app_id, pod in first_pods.items() if (gang := pod.gang())}

    # The core.

    @cached_property
    def apps(self) -> dict[str, Application]:
        """The applications that have not ended, by id."""
        return {app.id: app for app in self.dump.live_apps()}

    @cached_property
    def ended_apps(self) -> dict[str, Application]:
        """For each id that no live application has, the last application that had it."""
        ended = [app for app in self.dump.applications if app.id not in self.apps]
        return {app.id: app for app in sorted(ended, key=lambda app: app.submission_time)}

    def find_app(self, pod: Pod) -> Application | None:
        """Return the pod's live application, or else the last one that ended."""
        app_id = self.get_app_id(pod)
        return self.apps.get(app_id) or self.ended_apps.get(app_id)

    @cached_property
    def allocations(self) -> dict[str, Allocation]:
        """The allocations of live applications."""
        return {allocation.uid: allocation for app in self.apps.values() for allocation in app.allocations}

    @cached_property
    def asks(self) -> dict[str, Allocation]:
        """The pending asks of live applications."""
        return {ask.uid: ask for app in self.apps.values() for ask in app.requests}

    @cached_property
    def required_node_asks(self) -> list[Allocation]:
        """The pending asks of DaemonSets' pods."""
        return [ask for ask in self.asks.values() if ask.required_node_id]

    @cached_property
    def core_nodes(self) -> dict[str, CoreNode]:
        """The core's nodes, by name."""
        return self.dump.core_nodes()

    @cached_property
    def listing_nodes(self) -> dict[str, str]:
        """The name of the node that lists each allocation, foreign ones included."""
        return {
            allocation.uid: node.name
            for node in self.core_nodes.values()
            for allocation in chain(node.allocations, node.foreign_allocations)
        }

    @cached_property
    def queues(self) -> dict[str, Queue]:
        """The default partition's queues, by path."""
        return self.dump.queue_tree()

    def find_queue_ancestry(self, path: str) -> list[Queue]:
        """Return the existing queues among `path` and its ancestors, from the queue up to root."""
        return [self.queues[each] for each in get_queue_ancestry(path) if each in self.queues]

    def find_leaf_ancestor(self, path: str) -> str:
        """Return the path of an ancestor of `path` that is marked as a leaf, or ""."""
        leaves = (queue.path for queue in self.find_queue_ancestry(path) if queue.is_leaf and queue.path != path)
        return next(leaves, "")

    def find_candidate_nodes(self, pod: Pod) -> Iterable[CoreNode]:
        """Return a superset of the nodes that `pod` selects: those with the rarest label of its node selector."""
        pools = (self._nodes_by_label.get(label, []) for label in pod.spec.node_selector.items())
        return min(pools, key=len, default=self.core_nodes.values())

    # The shim's cache.

    @cached_property
    def assignments(self) -> dict[str, Assignment]:
        """The scheduling state of each cached pod."""
        return {assignment.uid: assignment for assignment in self.cache.scheduling_state.values()}

    def get_assignment(self, uid: str) -> Assignment:
        """Return the pod's scheduling state, or an empty one if the shim has none or there is no shim."""
        if self.dump.rm_diagnostics.cache and uid in self.assignments:
            return self.assignments[uid]
        return Assignment()

    def build_cached_pod(self, key: str) -> Pod:
        """Return the metadata of the cached pod `NAMESPACE/NAME` as a `Pod`, so that the same rules apply to it."""
        cached = self.cache.pods[key]
        namespace, _, name = key.partition("/")
        metadata = Metadata(name, namespace, cached.uid, labels=cached.labels, annotations=cached.annotations)
        return self._apply_plugin_mode(Pod(metadata, PodSpec(scheduler_name=cached.scheduler_name)))

    # Across the views.

    @cached_property
    def pod_refs(self) -> dict[str, str]:
        """The reference `pod/NAMESPACE/NAME` of each pod that any view has."""
        allocation_lists = [node.allocations + node.foreign_allocations for node in self.core_nodes.values()]
        allocation_lists += [app.allocations + app.requests for app in self.dump.applications]
        refs = {
            allocation.uid: f"pod/{allocation.tags.namespace}/{allocation.tags.pod_name}"
            for allocation in chain.from_iterable(allocation_lists)
            if allocation.tags.pod_name
        }
        if cache := self.dump.rm_diagnostics.cache:
            refs |= {pod.uid: f"pod/{key}" for key, pod in cache.pods.items()}
            refs |= {assignment.uid: f"pod/{key}" for key, assignment in cache.scheduling_state.items()}
        return refs | {pod.uid: pod.ref for pod in self.final.pods or []}

    def get_pod_ref(self, uid: str) -> str:
        """Return the pod's reference, which holds its UID if no view has its name."""
        if self.final.pods is not None and uid in self.pods:
            return self.pods[uid].ref
        return self.pod_refs.get(uid, f"pod/?/{uid}")

    def get_pod_views(self, uid: str) -> PodViews:
        """Return what the API, the core and the shim report about one pod."""
        has_api_view = self.final.pods is not None
        return PodViews(
            uid=uid,
            ref=self.get_pod_ref(uid),
            has_api_view=has_api_view,
            api_pod=self.pods.get(uid) if has_api_view else None,
            ask=self.asks.get(uid),
            allocation=self.allocations.get(uid),
            listing_node=self.listing_nodes.get(uid, ""),
            assignment=self.get_assignment(uid) if self.dump.rm_diagnostics.cache else None,
        )

    # The history.

    @cached_property
    def pod_changes(self) -> list[PodChange]:
        """The history's pod changes."""
        if not self._is_plugin_mode:
            return self.history.pods
        return [replace(change, pod=self._apply_plugin_mode(change.pod)) for change in self.history.pods]

    @cached_property
    def replay(self) -> HistoryReplay:
        """The replayed history."""
        return HistoryReplay(self.history, self.pod_changes, self.final, self.get_app_id, self.log)

    @cached_property
    def past_pods_by_ref(self) -> dict[str, Pod]:
        """The last pod that had each reference, as last observed, including pods that are gone."""
        return {change.pod.ref: change.pod for change in self.replay.last_changes.values()}

    @cached_property
    def past_pods_by_app(self) -> defaultdict[str, list[Pod]]:
        """Every pod that YuniKorn has had, as last observed, by application id."""
        pods = (change.pod for change in self.replay.last_changes.values() if not change.pod.foreign)
        return group_by(pods, self.get_app_id)

    @cached_property
    def events_by_object(self) -> dict[str, list[HistoryEvent]]:
        """The history events, by the reference of each object that they affect."""
        events: dict[str, list[HistoryEvent]] = {}
        for event in self.history.events:
            for ref in event.objects:
                events.setdefault(ref, []).append(event)
        return events

    @cached_property
    def _is_plugin_mode(self) -> bool:
        builds = (build for info in self.dump.cluster_info for build in info.rm_build_information)
        return any(build.is_plugin_version in TRUE_VALUES for build in builds)

    def _apply_plugin_mode(self, pod: Pod) -> Pod:
        """In plugin mode, the default scheduler handles a pod that has no application id or opts out."""
        if self._is_plugin_mode and (not pod.app_id or pod.metadata.annotations.get(IGNORE_APPLICATION) in TRUE_VALUES):
            return replace(pod, spec=replace(pod.spec, scheduler_name="default-scheduler"))
        return pod

    @cached_property
    def _nodes_by_label(self) -> dict[tuple[str, str], list[CoreNode]]:
        nodes_by_label: dict[tuple[str, str], list[CoreNode]] = {}
        for name, core_node in self.core_nodes.items():
            if name in self.nodes:
                for label in self.nodes[name].metadata.labels.items():
                    nodes_by_label.setdefault(label, []).append(core_node)
        return nodes_by_label
