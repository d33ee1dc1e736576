"""Measure how often `yunikorn-e2e why` is right on a real YuniKorn.

Each generated state has one pod with one known obstacle, on nodes and in a queue of its own. `why` is right if it
names that cause, and the pod runs after the change that its JSON gives. For a limit, one unit less must not suffice.
"""

import argparse
import contextlib
import itertools
import json
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_yunikorn import TaskGroup
from pytest_yunikorn.cluster.claims import add_live_claims
from pytest_yunikorn.errors import WaitTimeout
from pytest_yunikorn.explanation import Explainer
from pytest_yunikorn.explanation.rendering import build_explanation_json
from pytest_yunikorn.faults import named
from pytest_yunikorn.monitor.live import check_live_cluster
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record.files import read_text
from pytest_yunikorn.record.objects import REQUIRED
from pytest_yunikorn.record.snapshot_file import parse_snapshot, write_snapshot
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions
from pytest_yunikorn.workloads.sizes import format_quantities

NODE_SLOTS = 20
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
# Seconds for which a pod must stay pending: before `why` runs, and after a change that is one unit too small.
HOLD_SECONDS = 2


class State:
    """The base of the generators. The steps are `get_queues`, `submit_blockers`, `submit_pod` and `apply_fix`."""

    cause = ""

    def __init__(self, trial, node, name, rng):
        self.cluster = trial.cluster
        self.node = node
        self.name = name
        self.rng = rng
        self.queue = self.cluster.get_queue(f"{name}.leaf")
        self.identity = {"user": f"{name}-{self.cluster.id}", "groups": ["other", f"g{name}-{self.cluster.id}"]}
        self.blocker_sizes = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
        self.size = rng.randint(2, 5)
        self.pod = None

    def get_queues(self):
        """Return the queues' options before the fix, by path."""
        return {self.name: {}, f"{self.name}.leaf": {}}

    def get_fixed_queues(self, result, margin):
        """Return the queue options that `result` suggests, with `margin` added to each number."""
        return {}

    def submit(self, name, **options):
        """Submit a pod of the state's user to its queue and node."""
        return self.queue.submit(name, **{"node": self.node, "size": self.size, **self.identity, **options})

    def submit_blockers(self):
        """Submit the pods that must be bound before the obstacle exists, and return them."""
        return []

    def submit_sized_blockers(self, **options):
        """Submit one application for each of `blocker_sizes`."""
        return [self.submit(f"{self.name}-b{i}", size=size, **options) for i, size in enumerate(self.blocker_sizes)]

    def submit_pod(self):
        """Submit the pod to explain, and return it."""
        return self.submit(self.name)

    def apply_fix(self, result):
        """Make the change that `result` suggests, unless it is one of queue options."""

    def patch_node(self, node_name, patch, subresource=""):
        """Patch a node without waiting for the scheduler."""
        self.cluster.api.patch(f"/api/v1/nodes/{node_name}{subresource}", patch)

    def remove_taint(self, node_name, key):
        """Remove the taint `key` from a node."""
        taints = self.cluster.api.get(f"/api/v1/nodes/{node_name}")["spec"]["taints"]
        self.patch_node(node_name, {"spec": {"taints": [taint for taint in taints if taint["key"] != key]}})

    def add_node_resources(self, result, factor=1):
        """Add `factor` times the shortfall in `result` to its node."""
        capacity = self.cluster.context.informers.nodes.items["", result["node"]].capacity()
        amounts = {name: capacity.get(name, 0) + factor * amount for name, amount in result["shortfall"].items()}
        self.patch_node(result["node"], {"status": {"allocatable": format_quantities(amounts)}}, "/status")

    def resubmit(self, **options):
        """Replace the pod with one in a new application."""
        self.cluster.api.delete(self.pod.path)
        self.pod = self.submit(f"{self.name}-again", **options)


class LimitState(State):
    """A limit on the leaf or on its parent."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.limited_queue = self.rng.choice([self.name, f"{self.name}.leaf"])
        self.slots = sum(self.blocker_sizes) + self.rng.randrange(self.size)

    def get_queues(self):
        """Set the limit to what admits the blockers only."""
        options = self.build_options({"vcore": self.slots * 100}, len(self.blocker_sizes))
        return super().get_queues() | {self.limited_queue: options}

    def get_fixed_queues(self, result, margin):
        """Set the limit to what `result` requires."""
        amounts = {name: amount + margin for name, amount in result.get("required_maximum", {}).items()}
        options = self.build_options(amounts, result.get("required_max_applications", 0) + margin)
        return {result["queue"].removeprefix(f"{self.cluster.root}."): options}

    def submit_blockers(self):
        """Use up the limit."""
        return self.submit_sized_blockers()


class QueueMaximum(LimitState):
    """The queue's resources.max."""

    cause = "queue-maximum"

    def build_options(self, amounts, application_count):
        """Return the queue options for one value of the limit."""
        return {"max": format_quantities(amounts)}


class ApplicationLimit(LimitState):
    """The leaf's maxapplications."""

    cause = "application-limit"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.limited_queue = f"{self.name}.leaf"

    def build_options(self, amounts, application_count):
        """Return the queue options for one value of the limit."""
        return {"max_applications": application_count}


class UserLimit(LimitState):
    """A limit on the resources or the applications of one user or of every user."""

    cause = "user-limit"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.limits_resources = self.rng.random() < 0.5
        self.subjects = {"users": [self.rng.choice([self.identity["user"], "*"])]}

    def build_options(self, amounts, application_count):
        """Return the queue options for one value of the limit."""
        if self.limits_resources:
            return {"limits": [{**self.subjects, "maxresources": format_quantities(amounts)}]}
        return {"limits": [{**self.subjects, "maxapplications": application_count}]}


class GroupLimit(UserLimit):
    """A limit on a group, which another of its users has used up."""

    cause = "group-limit"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.subjects = {"groups": self.identity["groups"][1:]}

    def submit_blockers(self):
        """Use up the limit."""
        return self.submit_sized_blockers(user=f"peer-{self.identity['user']}")


class FullNode(State):
    """The pod requests more CPU, memory or GPUs than its node has available."""

    cause = "insufficient-resources"

    def submit_blockers(self):
        """Use a part of the node."""
        return self.submit_sized_blockers()

    def submit_pod(self):
        """Request too much of one resource."""
        slots = NODE_SLOTS - sum(self.blocker_sizes) + self.size
        size = self.rng.choice([slots, slots, {"memory": f"{64 + self.size}Gi"}, {"nvidia.com/gpu": self.size}])
        return self.submit(self.name, size=size)

    def apply_fix(self, result):
        """Add exactly the shortfall to the node."""
        self.add_node_resources(result)


class NodeConstraint(State):
    """A taint, a cordon, a node selector or a node affinity."""

    cause = "constraint"

    def submit_blockers(self):
        """Change the node, or choose what the pod will require of it."""
        self.options = {}
        kind = self.rng.choice(["taint", "cordon", "selector", "affinity"])
        if kind == "taint":
            self.node.taint(f"key-{self.name}", value=self.rng.choice(["", "x"]))
        elif kind == "cordon":
            self.node.cordon()
        elif kind == "selector":
            self.options["selector"] = {"disk": self.name}
        else:
            term = {"matchExpressions": [{"key": "disk", "operator": "In", "values": [self.name, "x"]}]}
            self.options["spec"] = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}
        return []

    def submit_pod(self):
        """Submit the pod with its requirement."""
        return self.submit(self.name, **self.options)

    def apply_fix(self, result):
        """Change the node as each entry of `constraints` says."""
        for change in result["constraints"]:
            if change["constraint"] == "taint":
                self.remove_taint(result["node"], change["key"])
                continue
            if change["constraint"] == "cordon":
                patch = {"spec": {"unschedulable": False}}
            elif change["constraint"] == "node selector":
                patch = {"metadata": {"labels": {change["key"]: change["value"]}}}
            else:
                patch = {"metadata": {"labels": {each["key"]: each["values"][0] for each in change["requirements"]}}}
            self.patch_node(result["node"], patch)


class PodConstraint(State):
    """A host port that is in use, or anti-affinity in either direction."""

    cause = "constraint"

    def submit_blockers(self):
        """Submit the pod that conflicts."""
        labels = {"labels": {"team": self.name}}
        term = {"labelSelector": {"matchLabels": labels["labels"]}, "topologyKey": HOSTNAME}
        anti_affinity = {"spec": {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}}
        port = {"container": {"ports": [{"containerPort": 80, "hostPort": 8080}]}}
        pairs = [(labels, anti_affinity), (anti_affinity, labels), (port, port)]
        blocker_options, self.options = self.rng.choice(pairs)
        self.blocker = self.submit(f"{self.name}-b", **blocker_options)
        return [self.blocker]

    def submit_pod(self):
        """Submit the other side of the conflict."""
        return self.submit(self.name, **self.options)

    def apply_fix(self, result):
        """Remove the conflicting pod, if it is on the node that `result` names."""
        if self.blocker.node == result["node"]:
            self.cluster.api.delete(self.blocker.path)


class TopologyState(State):
    """A pool of nodes in several zones, and a constraint on the pods of one team."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.pool = {"pool": self.name}
        self.team = {"team": self.name}
        self.topology_key = self.rng.choice([ZONE, HOSTNAME])
        self.nodes = self.cluster.nodes(self.rng.randint(2, 3), slots=NODE_SLOTS, simulated=True, labels=self.pool)
        for index, node in enumerate(self.nodes):
            node.label({ZONE: f"{self.name}-z{index}"})

    def submit_to_pool(self, name, spec):
        """Submit a pod with `spec` that may use any node of the pool."""
        return self.queue.submit(name, size=self.size, selector=self.pool, spec=spec, labels=self.pod_labels)

    def submit_member(self, name, node, size=1):
        """Submit a pod of the team to `node`."""
        return self.submit(f"{self.name}-{name}", node=node, size=size, labels=self.team)

    def build_term(self):
        """Return the fields that a pod affinity term and a spread constraint share."""
        return {"labelSelector": {"matchLabels": self.team}, "topologyKey": self.topology_key}


class PodAffinity(TopologyState):
    """No pod of the team runs, or it runs outside the pool, or the pool's nodes lack the topology key."""

    cause = "constraint"

    def submit_blockers(self):
        """Submit the team's pod, if there is one, to a node outside the pool."""
        self.pod_labels = {}
        kind = self.rng.choice(["absent", "elsewhere", "unlabeled"])
        if kind == "absent":
            return []
        if kind == "unlabeled":
            self.topology_key = "rack"
        self.node.label({"rack": self.name, ZONE: self.name})
        return [self.submit_member("b", self.node)]

    def submit_pod(self):
        """Require a pod of the team."""
        return self.submit_to_pool(self.name, {"affinity": {"podAffinity": {REQUIRED: [self.build_term()]}}})

    def apply_fix(self, result):
        """Run a pod of the team on the node in `result`, or put that node into the domain of the existing one."""
        (change,) = result["constraints"]
        if change["domain"] is None:
            self.patch_node(result["node"], {"metadata": {"labels": {change["topology_key"]: self.name}}})
        else:
            self.submit_member("new", result["node"])


class AffinityToFullNode(PodAffinity):
    """Only the domain of the team's pod is allowed, and its node is full. The other nodes are empty."""

    cause = "insufficient-resources"

    def submit_blockers(self):
        """Fill one node with a pod of the team."""
        self.pod_labels = {}
        return [self.submit_member("b", self.rng.choice(self.nodes), NODE_SLOTS - self.rng.randrange(self.size))]

    def apply_fix(self, result):
        """Add exactly the shortfall to the node."""
        self.add_node_resources(result)


class TopologySpread(TopologyState):
    """Each domain but one has its most pods. That one is tainted, or `minDomains` requires one more domain."""

    cause = "constraint"

    def submit_blockers(self):
        """Submit `max_skew` or more pods to each node but one."""
        self.pod_labels = self.team
        self.fields = {"maxSkew": self.rng.randint(1, 2), "whenUnsatisfiable": "DoNotSchedule"}
        self.empty_node = self.rng.choice(self.nodes)
        blockers = self.block_empty_node()
        for node in self.nodes:
            if node is not self.empty_node:
                count = self.fields["maxSkew"] + self.rng.randint(0, 1)
                blockers += [self.submit_member(f"b{node.name}-{index}", node) for index in range(count)]
        return blockers

    def block_empty_node(self):
        """Keep the pod out of the emptiest domain, and return the pods that this takes."""
        if self.rng.random() < 0.5:
            self.empty_node.taint(f"key-{self.name}")
        else:
            self.fields["minDomains"] = len(self.nodes) + 1
            self.empty_node = None
        return []

    def submit_pod(self, name=""):
        """Submit one more pod of the team."""
        return self.submit_to_pool(name or self.name, {"topologySpreadConstraints": [self.build_term() | self.fields]})

    def apply_fix(self, result):
        """Remove the taint in `result`, or submit the pod again with the required `maxSkew`."""
        (change,) = result["constraints"]
        if change["constraint"] == "taint":
            self.remove_taint(result["node"], change["key"])
            return
        self.cluster.api.delete(self.pod.path)
        self.fields["maxSkew"] = change["required_max_skew"]
        self.pod = self.submit_pod(f"{self.name}-again")


class SpreadToFullNode(TopologySpread):
    """Only the emptiest domain is allowed, and a pod of another team fills its node."""

    cause = "insufficient-resources"

    def block_empty_node(self):
        """Fill the node."""
        return [self.submit(f"{self.name}-b", node=self.empty_node, size=NODE_SLOTS - self.rng.randrange(self.size))]

    def apply_fix(self, result):
        """Add exactly the shortfall to the node."""
        self.add_node_resources(result)


class IncompleteGang(State):
    """Only some of a gang's placeholders fit the node."""

    cause = "gang"

    def submit_pod(self):
        """Submit an originator that needs no resources."""
        size = self.rng.randint(7, 12)
        group = TaskGroup(members=NODE_SLOTS // size + 1, size=size, node=self.node)
        options = {"node": self.node, "size": 0, "timeout": 900, "with_members": False}
        return self.queue.submit_gang(self.name, task_groups=[group], **options).originator

    def apply_fix(self, result):
        """Add the placeholder's shortfall to its node."""
        self.add_node_resources(result["placeholder_obstacles"][0])


class MissingVolume(State):
    """A claim that does not exist, or that no volume matches."""

    cause = "volume"

    def submit_blockers(self):
        """Create either the claim or the volume."""
        self.storage = self.cluster.storage()
        self.has_claim = self.rng.random() < 0.5
        self.create_part(is_claim=self.has_claim)
        return []

    def create_part(self, is_claim):
        """Create the claim or else the volume."""
        if is_claim:
            self.storage.add_claim()
        else:
            self.storage.add_volume(self.node)

    def submit_pod(self):
        """Submit a pod that uses the claim."""
        return self.submit(self.name, spec=self.storage.pod_spec())

    def apply_fix(self, result):
        """Create the volume if `result` names a node for it, and otherwise the claim."""
        if result["claims"] == [self.storage.name]:
            self.create_part(is_claim="node" not in result)


class Gate(State):
    """A scheduling gate."""

    cause = "gate"

    def submit_pod(self):
        """Submit a gated pod."""
        return self.submit(self.name, spec={"schedulingGates": [{"name": "example.com/gate"}]})

    def apply_fix(self, result):
        """Remove the gates that `result` lists."""
        gates = [{"name": gate.name} for gate in self.pod.state.spec.scheduling_gates]
        remaining = [gate for gate in gates if gate["name"] not in result["gates"]]
        self.cluster.api.patch(self.pod.path, {"spec": {"schedulingGates": remaining}})


class Rejection(State):
    """A gang that is larger than its queue's maximum."""

    cause = "rejected"

    def get_queues(self):
        """Give the leaf a maximum."""
        return super().get_queues() | {f"{self.name}.leaf": {"max": self.size}}

    def submit_pod(self):
        """Declare one member too many."""
        return self.queue.submit_gang(self.name, members=self.size + 1, with_members=False, node=self.node).originator

    def apply_fix(self, result):
        """Submit a request that is within the maximum, with a new application id."""
        self.resubmit()


class OtherScheduler(State):
    """A scheduler name that nothing serves."""

    cause = "other-scheduler"

    def submit_pod(self):
        """Submit a foreign pod."""
        return self.submit(self.name, scheduler="volcano")

    def apply_fix(self, result):
        """Submit it to YuniKorn."""
        self.resubmit()


class FailedBind(State):
    """YuniKorn up to 1.9 never repeats a failed bind. The same pod runs when it is submitted again."""

    cause = "scheduler-fault"

    def submit_pod(self):
        """Submit a pod whose bind `run_batch` denies."""
        return self.submit(f"denied-{self.name}")

    def apply_fix(self, result):
        """Submit it again, unchanged."""
        self.resubmit()


GENERATORS = [
    QueueMaximum,
    ApplicationLimit,
    UserLimit,
    GroupLimit,
    FullNode,
    NodeConstraint,
    NodeConstraint,
    PodConstraint,
    PodAffinity,
    AffinityToFullNode,
    TopologySpread,
    SpreadToFullNode,
    IncompleteGang,
    MissingVolume,
    Gate,
    Rejection,
    OtherScheduler,
    FailedBind,
]


def run_concurrently(function, items):
    """Return the result of `function` for each of `items`."""
    with ThreadPoolExecutor(4) as executor:
        return list(executor.map(function, items))


def read_results(record, with_pseudonyms):
    """Pass `record` through a snapshot file. Return the verdict's status, and `why --json` by pod name."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "snapshot.json.gz"
        write_snapshot(record, file, with_pseudonyms=with_pseudonyms)
        loaded = parse_snapshot(str(file), read_text(str(file)))
    results = [
        json.loads(json.dumps(build_explanation_json(each))) for each in Explainer(ClusterState(loaded)).explain_pods()
    ]
    return evaluate_oracles(loaded).status, {result["pod"].partition("/")[2]: result for result in results}


def explain_cluster(cluster):
    """Return `why --json` by pod name, and verify that an anonymized snapshot gives the same verdict and causes."""
    record = add_live_claims(cluster.api, check_live_cluster(cluster.api, cluster.rest))
    status, results = read_results(record, with_pseudonyms=False)
    anonymized_status, anonymized_results = read_results(record, with_pseudonyms=True)
    assert anonymized_status == status
    causes = Counter(result["cause"] for result in results.values())
    assert Counter(result["cause"] for result in anonymized_results.values()) == causes
    return results


def apply_queue_fixes(cluster, states, results, margin):
    """Apply the suggested queue options of all `states` in one reload."""
    tree = {}
    for state in states:
        tree |= state.get_fixed_queues(results[state.pod.name], margin)
    cluster.queues(tree)


def run_batch(trial, generators, rng):
    """Generate one state for each of `generators`. Return each state with why it was wrong, or with ""."""
    cluster = trial.cluster
    nodes = cluster.nodes(len(generators), slots=NODE_SLOTS, simulated=True)
    states = [
        generator(trial, node, f"s{index}", random.Random(rng.random()))
        for index, (generator, node) in enumerate(zip(generators, nodes, strict=True))
    ]
    cluster.queues({path: options for state in states for path, options in state.get_queues().items()})
    blockers = list(itertools.chain.from_iterable(run_concurrently(lambda state: state.submit_blockers(), states)))
    cluster.wait("the blockers to be bound", lambda: all(pod.node for pod in blockers), timeout=90)
    with contextlib.ExitStack() as faults:
        if FailedBind in generators:
            faults.enter_context(trial.faults.deny_bind(named("denied-*"), times=generators.count(FailedBind)))
        for state, pod in zip(states, run_concurrently(lambda state: state.submit_pod(), states), strict=True):
            state.pod = pod
    time.sleep(HOLD_SECONDS)
    results = explain_cluster(cluster)
    errors = {}
    for state in states:
        result = results.get(state.pod.name, {"cause": "not pending"})
        if result["cause"] != state.cause or result["other_obstacles"]:
            errors[state] = f"wrong cause: {result}"
    remaining = [state for state in states if state not in errors]
    apply_queue_fixes(cluster, remaining, results, margin=-1)
    time.sleep(HOLD_SECONDS)
    for state in remaining:
        if state.pod.node:
            errors[state] = f"it ran without the whole change: {results[state.pod.name]}"
    apply_queue_fixes(cluster, remaining, results, margin=0)
    suggestions = {state: results[state.pod.name] for state in remaining}
    run_concurrently(lambda state: state.apply_fix(suggestions[state]), remaining)
    with contextlib.suppress(WaitTimeout):
        cluster.wait("the pods to run", lambda: all(state.pod.phase == "Running" for state in remaining))
    for state in remaining:
        if state.pod.phase != "Running":
            errors[state] = f"it did not run after {suggestions[state]}: {state.pod.explain()}"
    return [(state, errors.get(state, "")) for state in states]


def main():
    """Run batches until there are enough states or the time is up, and print the counts by cause."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yunikorn", help="a value for --yunikorn, of release 1.9 or earlier")
    parser.add_argument("--states", type=int, default=500)
    parser.add_argument("--batch", type=int, default=5, help="states of each generator in one trial")
    parser.add_argument("--minutes", type=float, default=30, help="start no trial after this time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", metavar="GENERATOR", choices=[each.__name__ for each in GENERATORS])
    arguments = parser.parse_args()
    generators = [each for each in GENERATORS if not arguments.only or each.__name__ in arguments.only]
    rng = random.Random(arguments.seed)
    end_time = time.monotonic() + arguments.minutes * 60
    totals = Counter()
    right_counts = Counter()
    with Testbed(Settings(cluster="local", yunikorn=arguments.yunikorn)) as testbed:
        while totals.total() < arguments.states and time.monotonic() < end_time:
            trial = Trial(testbed, TrialOptions("why-accuracy"))
            with contextlib.closing(trial):
                trial.start()
                with trial.monitor.suspend_oracles():
                    outcomes = run_batch(trial, generators * arguments.batch, rng)
            for state, error in outcomes:
                totals[state.cause] += 1
                if error:
                    print(f"{type(state).__name__} {state.name}: {error}")
                else:
                    right_counts[state.cause] += 1
            print(f"{right_counts.total()} of {totals.total()} right so far", flush=True)
    for cause, total in totals.items():
        print(f"{cause}: {right_counts[cause]} of {total}")
    print(f"all: {right_counts.total()} of {totals.total()}, {right_counts.total() / totals.total():.1%}")


if __name__ == "__main__":
    main()
