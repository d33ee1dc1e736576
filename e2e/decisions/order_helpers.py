"""Makes pods pending on one node, frees it in one step, and reads the order in which the core allocates them."""

from pytest_yunikorn import ChangeDetail, CoreEvent, CoreEventReader

GATE_RESOURCE = {"example.com/gate": 1}
NODE_SIZE = {"cpu": "8", "memory": "8000M", "example.com/gpu": 16}
# Before this release, any reload, even another test's, strips inherited properties (YUNIKORN-3285).
INHERITANCE_RELEASE = "1.9.0"


def _has_inherited_sort_property(tree):
    parent_names = {name.rpartition(".")[0] for name in tree}
    keys = [key for name in parent_names for key in tree.get(name, {}).get("properties", {})]
    return any(key.startswith("application.sort.") for key in keys)


class GatedNode:
    """A node that a DaemonSet's pod can reserve, so that no other pod is allocated on it.

    Capacity that a deletion or an uncordon frees can appear in the middle of a scheduling cycle, and then goes to
    whichever ask is next. A reservation ends between two cycles, so even the first allocation is in order.
    """

    def __init__(self, cluster, tree):
        """Add the node, and the queues `tree`, in which `""` is their common parent."""
        self.cluster = cluster
        if _has_inherited_sort_property(tree):
            cluster.require(yunikorn=INHERITANCE_RELEASE)
        (self.node,) = cluster.nodes(1, NODE_SIZE | GATE_RESOURCE, simulated=True)
        # An ask reserves a node only if root has headroom for it. This node adds that, and can take no pod.
        cluster.nodes(1, GATE_RESOURCE | {"pods": 0}, simulated=True)
        paths = {f"sorted.{name}".rstrip("."): options for name, options in ({"": {}} | tree).items()}
        self._gate_queue, *queues = cluster.queues({"gate": {}} | paths)
        self.queues = dict(zip({"": {}} | tree, queues, strict=True))
        self._priority_classes = {}
        self._pending_pods = {}
        self._gate_holder = self._submit_gate_pod().wait_bound()
        self._reserving_pod = None

    def run_pod(self, queue, priority=0, **options):
        """Submit a pod to the queue named `queue`, and return it once it is bound. The gate must be open."""
        return self._submit(queue, priority, **options).wait_bound()

    def add_pending_pods(self, label, queue, count=1, priority=0, **options):
        """Close the gate, and submit and return `count` pods that `release` reports as `label`."""
        if self._reserving_pod is None:
            self._reserving_pod = self._submit_gate_pod()
            self.cluster.wait("the node to be reserved", lambda: self._fetch_node().is_reserved)
        options.setdefault("app", label)
        pods = [self._submit(queue, priority, **options) for _ in range(count)]
        self._pending_pods |= {pod.uid: (label, pod) for pod in pods}
        return pods

    def wait_for_asks(self):
        """Wait until the core's asks are exactly those of the pending pods that still exist."""
        self._pending_pods = {uid: entry for uid, entry in self._pending_pods.items() if entry[1].phase == "Pending"}

        def fetch_ask_uids():
            apps = self.cluster.dump().live_apps()
            return {ask.uid for app in apps if app.queue_name.startswith(self.queues[""].path) for ask in app.requests}

        self.cluster.wait_equal("the UIDs of the asks", fetch_ask_uids, set(self._pending_pods))

    def release(self, count=None):
        """Open the gate, and return the labels of the next `count` allocations, by default of all pending pods."""
        self.wait_for_asks()
        reader = CoreEventReader(self.cluster.rest)
        reader.skip_existing_events()
        self._gate_holder.delete()
        labels = []

        def has_all_allocations():
            for event in reader.read_new_events():
                is_allocation = isinstance(event, CoreEvent) and event.detail == ChangeDetail.APPLICATION_ALLOCATION
                if is_allocation and event.reference_id in self._pending_pods:
                    labels.append(self._pending_pods[event.reference_id][0])
            return len(labels) >= (count or len(self._pending_pods))

        self.cluster.wait("the pending pods to be allocated", has_all_allocations, lambda: labels)
        self._gate_holder = self._reserving_pod.wait_bound()
        self._reserving_pod = None
        self._pending_pods = {}
        return labels

    def _fetch_node(self):
        return self.cluster.dump().core_nodes()[self.node.name]

    def _submit_gate_pod(self):
        return self._gate_queue.submit(app="gate", size=GATE_RESOURCE, required_node=self.node)

    def _submit(self, queue, priority, **options):
        if priority:
            if priority not in self._priority_classes:
                self._priority_classes[priority] = self.cluster.priority_class(priority, preempts=False)
            options["priority_class"] = self._priority_classes[priority]
        handle = self.queues.get(queue) or self.cluster.get_queue(f"sorted.{queue}")
        return handle.submit(**options)
