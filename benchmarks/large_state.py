"""Writes the state dump and the object list of a large constructed cluster, in the layout of recorded real ones.

There is a node for every 20 pods, in three zones and of several sizes. The pods are in jobs of 20, in 21 queues. A
quarter of each job is pending, with a size and constraints that no other job has: see `build_pending_spec`.
"""

import gzip
import json
import sys
import uuid
from pathlib import Path

import msgspec

sys.path.insert(0, str(Path(__file__).parents[1]))
from pytest_yunikorn.record import objects
from tests.histories import NAMESPACE, RunBuilder

RECORDED_OBJECTS = Path(__file__).parents[1] / "fixtures" / "busy" / "healthy.later.json.gz"
JOB_SIZE = 20
RUNNING_PODS_PER_JOB = 15
QUEUE_COUNT = 20
# One job in this many is in a queue that has reached its maximum.
FULL_QUEUE_INTERVAL = 7
HOST_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
# The fields of a pod's spec that the shim dumps, beside the containers.
CACHED_SPEC_KEYS = ("nodeName", "nodeSelector", "affinity", "priority", "preemptionPolicy")


def load_templates():
    """Return a recorded node, a pending pod and a running pod as JSON texts, by "Node", "Pending" and "Running"."""
    items = json.loads(gzip.decompress(RECORDED_OBJECTS.read_bytes()))["items"]
    return {item["status"].get("phase", "Node"): json.dumps(item) for item in items}


def build_pending_spec(job_index):
    """Return the constraints of one job's pending pods. Every fifth job has none, so only its size is an obstacle."""
    selector = {"matchLabels": {"job": f"job{job_index}"}}
    requirement = {"key": HOST_LABEL, "operator": "In", "values": [f"n{job_index}", f"n{job_index + 1}"]}
    spread = {"labelSelector": selector, "topologyKey": ZONE_LABEL, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    node_affinity = {objects.REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}}
    specs = [
        {},
        {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": f"job{job_index}", "operator": "Exists"}]},
        {"affinity": {"nodeAffinity": node_affinity}},
        {"affinity": {"podAntiAffinity": {objects.REQUIRED: [{"labelSelector": selector, "topologyKey": HOST_LABEL}]}}},
        {"topologySpreadConstraints": [spread]},
    ]
    return specs[job_index % len(specs)]


class LargeStateBuilder(RunBuilder):
    """Keeps the whole manifest of each object, since real files have many fields that the commands do not read."""

    def __init__(self):
        super().__init__()
        self.templates = load_templates()
        self.node_manifests = {}
        self.pod_manifests = {}

    def add_recorded_node(self, index):
        """Add a node with at most three free slots, once it has its 15 running pods."""
        name = f"n{index}"
        manifest = json.loads(self.templates["Node"])
        labels = {HOST_LABEL: name, ZONE_LABEL: f"z{index % 3}"}
        manifest["metadata"].update(name=name, uid=str(uuid.uuid4()), labels=labels)
        manifest["spec"] = {}
        manifest["status"]["allocatable"].update(cpu=f"{1500 + index % 301}m", memory=f"{64 + index % 7}Gi")
        self.node_manifests[name] = manifest
        self.nodes[name] = msgspec.convert(manifest, objects.Node)

    def add_recorded_pod(self, name, app_id, queue_path, millicores, spec):
        """Add a pod, which runs if `spec` has a `nodeName`."""
        manifest = json.loads(self.templates["Running" if "nodeName" in spec else "Pending"])
        labels = {objects.APP_ID: app_id, "job": app_id, "statefulset.kubernetes.io/pod-name": name}
        manifest["metadata"].pop("ownerReferences", None)
        manifest["metadata"].update(
            name=name, namespace=NAMESPACE, uid=name, labels=labels, annotations={objects.QUEUE: queue_path}
        )
        for key in "nodeName", "nodeSelector":
            manifest["spec"].pop(key, None)
        manifest["spec"].update(spec)
        manifest["spec"]["containers"][0]["resources"] = {"requests": {"cpu": f"{millicores}m"}}
        self.pod_manifests[name] = manifest
        self.pods[name] = msgspec.convert(manifest, objects.Pod)
        self.app_queues[app_id] = queue_path

    def build_dump_document(self):
        """Return the state dump, with the copies of each pod's and node's fields that YuniKorn includes."""
        document = msgspec.to_builtins(self.build().final.dump)
        for holder in document["applications"] + document["nodes"][0]["nodesInfo"]:
            for allocation in holder.get("allocations", []) + holder.get("requests", []):
                labels = self.pod_manifests[allocation["allocationKey"]]["metadata"]["labels"]
                allocation["allocationTags"] |= {f"kubernetes.io/label/{key}": labels[key] for key in labels}
        cache = document["rmDiagnostics"]["cache"]
        for name, manifest in self.pod_manifests.items():
            containers = [{key: each[key] for key in ("name", "resources")} for each in manifest["spec"]["containers"]]
            spec = {key: value for key, value in manifest["spec"].items() if key in CACHED_SPEC_KEYS}
            cache["pods"][f"{NAMESPACE}/{name}"].update(
                spec, name=name, namespace=NAMESPACE, containers=containers, status=manifest["status"]
            )
        for name, manifest in self.node_manifests.items():
            cache["nodes"][name].update(manifest["status"], name=name)
        return document


def write_large_state(pod_count, output_directory):
    """Write the files `dump` and `objects`, indented as YuniKorn and kubectl do."""
    builder = LargeStateBuilder()
    builder.partition.placement_rules = [{"Name": "provided"}]
    job_count = pod_count // JOB_SIZE
    for index in range(QUEUE_COUNT):
        builder.configure_queue(f"root.q{index}", guaranteed=pod_count)
    full_queue_job_count = len(range(0, job_count, FULL_QUEUE_INTERVAL))
    builder.configure_queue("root.full", maximum=full_queue_job_count * RUNNING_PODS_PER_JOB)
    for job_index in range(job_count):
        builder.add_recorded_node(job_index)
        app_id = f"job{job_index}"
        queue_path = "root.full" if job_index % FULL_QUEUE_INTERVAL == 0 else f"root.q{job_index % QUEUE_COUNT}"
        for index in range(JOB_SIZE):
            if index < RUNNING_PODS_PER_JOB:
                spec = {"nodeName": f"n{(job_index + index) % job_count}"}
                builder.add_recorded_pod(f"{app_id}-{index}", app_id, queue_path, 100, spec)
            else:
                spec = build_pending_spec(job_index)
                builder.add_recorded_pod(f"{app_id}-{index}", app_id, queue_path, 400 + job_index % 1000, spec)
    items = [*builder.pod_manifests.values(), *builder.node_manifests.values()]
    write_indented_json(builder.build_dump_document(), output_directory / "dump", indent=2)
    write_indented_json({"items": items, "kind": "List"}, output_directory / "objects", indent=4)


def write_indented_json(document, path, indent):
    """Write `document` to `path`. The standard library's encoder is slow with `indent`."""
    path.write_bytes(msgspec.json.format(msgspec.json.encode(document), indent=indent))
