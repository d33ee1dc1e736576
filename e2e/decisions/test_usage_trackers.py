"""The trackers of users and groups follow every way in which an allocation starts, changes and ends."""

import pytest

from e2e.decisions.gang_helpers import submit_gang_that_times_out
from e2e.decisions.preemption_helpers import build_preemptor_options
from pytest_yunikorn import TaskGroup

pytestmark = [pytest.mark.embedded_core, pytest.mark.strict("TRACKERS")]
KINDS = ("user", "group")


def build_limits(name):
    """Return limits that make the core track the user and the group `name`."""
    return [{"users": [name], "maxresources": 20}, {"groups": [name], "maxresources": 20}]


def fetch_entries(cluster, kind, name):
    """Return the entries of a tracker for the children of the test's parent queue, by path."""
    root_entry = cluster.rest.get("partition", "default", "usage", kind, name)["queues"]
    (parent_entry,) = root_entry["children"]
    return {entry["queuePath"]: entry for entry in parent_entry.get("children", [])}


def test_usage_follows_replacement_preemption_and_node_deletion(cluster):
    cluster.require(yunikorn="1.7.0")  # 1.6 nests the amounts of a tracker under "Resources".
    gang_node, victim_node, deleted_node = cluster.nodes(3, slots=4, simulated=True)
    queue, preemptor_queue = cluster.queues(
        {"a": {"limits": build_limits(cluster.id)}, "b": build_preemptor_options(4)}
    )
    identity = {"user": cluster.id, "groups": [cluster.id]}

    def wait_for_usage(vcore, application_count):
        def fetch_usage():
            entries = [fetch_entries(cluster, kind, cluster.id)[queue.path] for kind in KINDS]
            return [(entry["resourceUsage"]["vcore"], len(entry["runningApplications"])) for entry in entries]

        cluster.wait_equal("the user's and the group's usage", fetch_usage, [(vcore, application_count)] * 2)

    task_group = TaskGroup(members=1, size=3, node=gang_node)
    gang = queue.submit_gang(task_groups=[task_group], with_members=False, node=gang_node, **identity).wait_running()
    wait_for_usage(400, 1)
    gang.submit_members(size=2).wait_running()
    wait_for_usage(300, 1)
    queue.submit(size=4, node=victim_node, **identity).wait_running()
    queue.submit(size=2, node=deleted_node, **identity).wait_running()
    wait_for_usage(900, 3)
    preemptor_queue.submit(size=4, node=victim_node).wait_bound()
    wait_for_usage(500, 2)
    deleted_node.delete()
    wait_for_usage(300, 1)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"max_applications": 1}, id="queue"),
        pytest.param({"limits": [{"users": ["nobody"], "maxapplications": 1}]}, id="user"),
    ],
)
def test_failed_gang_no_longer_counts_as_a_running_application(cluster, options):
    queue = cluster.queue(**options)
    gang = submit_gang_that_times_out(queue, "hard", "Hard")
    cluster.nodes(1, simulated=True)
    gang.wait_state("Failed")
    queue.submit().wait_bound()


def test_removed_limit_takes_only_its_own_queue_from_a_tracker(cluster):
    cluster.require(yunikorn="1.7.0")  # 1.6 nests the amounts of a tracker under "Resources".
    limits = build_limits(cluster.id)
    removed, retained = cluster.queues({"removed": {"limits": limits}, "retained": {"limits": limits}})
    for kind in KINDS:
        assert fetch_entries(cluster, kind, cluster.id).keys() == {removed.path, retained.path}
    removed.update(limits=[])
    for kind in KINDS:
        entries = fetch_entries(cluster, kind, cluster.id)
        assert {path: entry["maxResources"] for path, entry in entries.items()} == {retained.path: {"vcore": 2000}}
