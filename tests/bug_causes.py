"""What the tests of the causes of known bugs share."""

import json

from msgspec.structs import replace

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.record import model, objects
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType
from tests.histories import RunBuilder

# The scheduler interface's ALLOC_CANCEL: the release of an allocation whose pod has ended.
ALLOCATION_CANCELLED = 500
HARD_GANG = {
    objects.TASK_GROUPS: json.dumps([{"name": "w", "minMember": 2, "minResource": {"cpu": "100m"}}]),
    objects.GANG_PARAMETERS: "gangSchedulingStyle=Hard",
}
BIND_FAILURE_LOG = '\tbind volumes to pod failed\t{"taskID": "db", "error": "node n1 is not found"}\n'
ORIGINATOR_LOG = '\tapp request originating pod added\t{"appID": "gang"}\n'


class CauseBuilder(RunBuilder):
    """A run with the node n1 and the queue root.a, in which `queue_options` are set."""

    def __init__(self, release="1.9.0", **queue_options):
        super().__init__(release)
        self.add_node()
        self.configure_queue("root.a", **queue_options)

    def release_pod(self, name):
        """Delete a pod, and record that the core removed its allocation or its ask."""
        detail = ALLOCATION_CANCELLED if self.pods[name].node else ChangeDetail.REQUEST_CANCELLED
        self._add_core_event(name, ChangeType.REMOVE, detail)
        self.delete(name)

    def complete_pod(self, name):
        self._update(replace(self.pods[name], status=objects.PodStatus("Succeeded")))

    def resize_pod(self, name, size):
        container = objects.Container("main", objects.Requirements({"cpu": f"{size * 100}m"}))
        self._update(replace(self.pods[name], spec=replace(self.pods[name].spec, containers=[container])))

    def recreate_node(self):
        self.wait(10)
        self.history.nodes.append(model.NodeChange(self.now, self.nodes["n1"], deleted=True))
        self.wait(1)
        self.add_node()
        self.wait(10)

    def add_foreign_pod(self, name):
        spec = objects.PodSpec(scheduler_name="another", node_name="n1")
        self._update(objects.Pod(objects.Metadata(name, "ns", name), spec, objects.PodStatus("Running")))


def remove_allocations(record, app_id):
    """Remove from the dump the allocations of the only application on n1."""
    record.final.dump.app(app_id).allocations.clear()
    record.final.dump.core_nodes()["n1"].allocations.clear()


def list_bug_ids(record, finding_type, compared_field=""):
    """Return the bugs that explain the findings of `finding_type` on `compared_field`, which must exist."""
    findings = [
        finding
        for finding in evaluate_oracles(record).findings
        if isinstance(finding, finding_type) and finding.compared_field == compared_field
    ]
    assert findings
    return [bug.id for bug in attribute_findings(findings, record).bugs]
