"""No option of a fixture call is silently ignored."""

import re
from unittest.mock import MagicMock

import pytest

from pytest_yunikorn import Cluster, Faults, OptionError, Pods, Proxy, TaskGroup, Workload, named
from pytest_yunikorn.workloads.isolation import Isolation, PerTestIsolation
from pytest_yunikorn.workloads.queue_config import apply_queue_options


@pytest.fixture
def context():
    context = MagicMock(id="t1", parent_queue_path="root.q-t1", isolation=PerTestIsolation("t1"))
    context.backend.has_external_workloads = False
    context.generate_name.return_value = "generated"
    return context


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        ("cluster.queues({'q': {'maxapplications': 1}})", "Did you mean 'max_applications'?"),
        ("cluster.queues({'q': None})", "tree['q'] must be dict, not NoneType"),
        ("cluster.queues({'root.q': {}})", "use cluster.get_queue('root.q')"),
        ("cluster.queue(guarantee=1)", "Did you mean 'guaranteed'?"),
        ("cluster.queue(max='2')", "max must be int or float or dict, not str"),
        ("cluster.queue(max={'memroy': '1Gi'})", "Did you mean 'memory'?"),
        ("cluster.queue(child_template={'maxapplications': 1})", "Did you mean 'max_applications'?"),
        ("queue.update(limits=[{'user': ['a']}])", "unknown limits[0] key 'user'. Did you mean 'users'?"),
        ("queue.update(limits=[{'users': 'a'}])", "limits[0]['users'] must be list"),
        ("queue.update(limits=[{'maxresources': {'memory': '1GB'}}])", "limits[0]['maxresources']['memory'] must be"),
        ("queue.submit(sise=100)", "Queue.submit(): unknown option 'sise'. Did you mean 'size'?"),
        ("queue.submit(size=True)", "size must be int or float or dict, not bool"),
        ("queue.submit(size=-1)", "size must be 0 or more"),
        ("queue.submit(size=0.001)", "not a usable number of millicores"),
        ("queue.submit(node=None)", "node must be Node or str"),
        ("queue.submit(groups=['a'])", "groups= needs user="),
        ("queue.template('a', label={})", "Did you mean 'labels'?"),
        ("queue.manifest('a', labels={'a': 1})", "labels['a'] must be str, not int"),
        ("queue.submit_app(replicas=2)", "unknown option 'replicas'"),
        ("queue.submit_gang(style='hard')", "Did you mean 'Hard'?"),
        ("queue.submit_gang(members=3, task_groups=[TaskGroup()])", "members= has no effect"),
        ("queue.submit_workload('deployment')", "Did you mean 'Deployment'?"),
        ("queue.submit_workload('DaemonSet', replicas=2)", "replicas= has no effect"),
        ("TaskGroup(member=1)", "Did you mean 'members'?"),
        ("cluster.nodes(taints=[{'key': 'a'}])", "taints[0] needs the key 'effect'"),
        ("cluster.configure(placement_rules=[])", "Did you mean 'placementrules'?"),
        ("cluster.configure(placementrules=[{'name': 'user', 'parent': {'name': 'fix'}}])", "Did you mean 'fixed'?"),
        ("cluster.configure({'log.level': -1})", "settings['log.level'] must be str"),
        ("workload.wait_phases(running=1)", "Did you mean 'Running'?"),
        ("Pods().in_phase('Runing')", "Did you mean 'Running'?"),
        ("faults.deny_bind(time=1)", "Did you mean 'times'?"),
        ("faults.deny_bind('app-*')", "pods must be a function, not str"),
        ("faults.delay_bind(21)", "seconds must be above 0 and at most 20"),
        ("named(None)", "must be str"),
        ("proxy.conflict('binding')", "Did you mean 'bind'?"),
        ("proxy.hold_watch('pod').__enter__()", "Did you mean 'pods'?"),
        ("proxy.hold_watch(then='re-list')", "Did you mean 'relist'?"),
    ],
)
def test_invalid_call_is_rejected_before_it_has_any_effect(context, call, expected_message):
    cluster = Cluster(context)
    faults = Faults(context, MagicMock())
    variables = {
        "cluster": cluster,
        "queue": cluster.get_queue("a"),
        "workload": Workload(context, "a", "", "a"),
        "faults": faults,
        "proxy": Proxy(context, faults, MagicMock(watch_counts={"pods": 1})),
        "Pods": Pods,
        "TaskGroup": TaskGroup,
        "named": named,
    }
    with pytest.raises(OptionError, match=re.escape(expected_message)):
        eval(call, variables)
    context.create.assert_not_called()
    context.backend.config.edit.assert_not_called()


def test_placement_rules_are_accepted_in_any_letter_case(context):
    rules = [{"name": "Provided", "filter": {"type": "Deny", "users": ["a"]}}]
    Cluster(context).configure(placementrules=rules)
    partition = {}
    edit_partition, _ = context.backend.config.edit.call_args.args
    edit_partition(partition)
    assert partition == {"placementrules": rules}


def test_sizes_become_queue_quantities():
    entry = {}
    limits = [{"users": ["a"], "maxresources": 2}]
    apply_queue_options(entry, {"max": {"cpu": 1.5, "memory": "0.5Ki", "example.com/cpu": 2}, "limits": limits})
    assert entry["resources"]["max"] == {"vcore": "1500m", "memory": "512", "example.com/cpu": "2"}
    assert entry["limits"] == [{"users": ["a"], "maxresources": {"vcore": "200m"}}]


def test_isolation_strategy_is_replaceable(context):
    queue = Cluster(context).get_queue("a")
    assert queue.template("app")["spec"]["nodeSelector"] == {"pytest-yunikorn/test": "t1"}
    context.isolation = Isolation()
    template = queue.template("app")
    assert template["spec"]["nodeSelector"] == {}
    assert template["spec"]["tolerations"] == []
    assert list(template["metadata"]["labels"].values()) == ["app"]
