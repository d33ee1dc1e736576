import json
import subprocess
from pathlib import Path

import pytest

from pytest_yunikorn.cli.commands.replay import claim_evidence_directory
from pytest_yunikorn.record import objects
from pytest_yunikorn.scenario.convergence import is_creating_placeholders
from pytest_yunikorn.scenario.references import drop_dangling_references
from pytest_yunikorn.scenario.runner import remove_steps
from pytest_yunikorn.scenario.steps import ChangeNode, HoldWatch, Node, Pod, Restart, Wait
from tests.histories import PLACEHOLDER_ANNOTATIONS, RunBuilder

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "scenario-format-1.yaml"
HEADER = "format: 1\nembedded_core: true\nsteps:\n"
# Each step, with the reason why it has no effect, or None if it has one.
STEPS_WITH_REASONS = [
    ("node: {name: n1}", None),
    ("change_node: {node: n1, do: restore}", "the node is not deleted"),
    ("change_node: {node: n1, do: uncordon}", "the node is not cordoned"),
    ("change_node: {node: n1, do: resize, slots: 4}", "the node already has 4 slots"),
    ("queue: {name: a}", None),
    ("queue: {name: a}", "the queue already has these settings"),
    ("remove_queue: {queue: a}", None),
    ("remove_queue: {queue: a}", "the queue is not in the configuration"),
    ("pod: {name: large, size: 5, via: daemon}", "`via` is ignored"),
    ("change_pod: {pod: large, do: finish}", "the pod is Pending"),
    ("change_pod: {pod: large, do: ungate}", "the pod has no scheduling gate"),
    ("change_pod: {pod: large, do: release}", "the pod has no finalizer"),
    ("change_pod: {pod: large, do: bind, node: n1}", "needs a pod with `foreign: true`"),
    ("change_pod: {pod: large, do: kill, placeholder: true}", "needs a gang"),
    ("change_pod: {pod: large, do: kill}", None),
    ("change_pod: {pod: large, do: touch}", "the pod no longer exists"),
    ("pod: {name: small}", None),
    ("change_pod: {pod: small, do: resize, size: 1}", "the pod already has size 1"),
    ("change_pod: {pod: small, do: finish}", None),
    ("fault: {do: conflict, call: create}", "the fault was armed and never fired"),
    ("hold_watch: {}", "no step runs while the watch is held"),
]


def test_optional_dangling_reference_is_cleared_and_required_one_drops_its_step():
    scenario = [Pod(name="p", queue="undefined", size=2), ChangeNode(node="undefined", do="cordon")]
    assert drop_dangling_references(scenario) == [Pod(name="p", size=2)]


def test_removing_steps_keeps_the_timing_of_the_others():
    held = [HoldWatch(steps=2), Wait(), Pod(name="p"), Restart()]
    assert remove_steps(held, {1}) == [HoldWatch(steps=1), Pod(name="p"), Restart()]
    assert remove_steps([Pod(name="p", hurry=True), Wait(), Restart()], {1}) == [Pod(name="p"), Restart()]


def test_removing_a_node_removes_the_fields_that_depend_on_it():
    assert remove_steps([Node(name="n"), Pod(name="p", node="n", via="daemon")], {0}) == [Pod(name="p")]


@pytest.mark.parametrize(
    ("created_count", "deleted_count", "idle_time", "expected"),
    [(2, 0, 1, True), (3, 0, 0, False), (0, 0, 0, False), (2, 1, 0, False), (2, 0, 3, False)],
    ids=["partial", "complete", "not-started", "rolled-back", "stalled"],
)
def test_step_waits_while_the_shim_creates_placeholders(created_count, deleted_count, idle_time, expected):
    run = RunBuilder()
    run.add_node()
    run.configure_queue("root.a")
    task_groups = [{"name": "w", "minMember": 3, "minResource": {"cpu": "100m"}}]
    run.submit("gang", annotations={objects.TASK_GROUPS: json.dumps(task_groups)})
    for index in range(created_count):
        run.run_pod(f"tg-{index}", app="gang", annotations=PLACEHOLDER_ANNOTATIONS)
    for index in range(deleted_count):
        run.delete(f"tg-{index}")
    run.wait(idle_time)
    assert is_creating_placeholders(run.build()) == expected


def test_scenarios_with_the_same_file_name_have_different_evidence_directories(tmp_path):
    first, second, first_again = [claim_evidence_directory(tmp_path, Path(name, "scenario.yaml")) for name in "aba"]
    assert first == first_again != second


def test_pytest_runs_scenarios_through_the_proxy_and_names_each_step_without_effect(run_suite, pytester):
    pytester.makeconftest("def pytest_runtest_call(item):\n    assert 'proxy' in item.funcargs\n")
    files = {
        "e2e/effective": HEADER + "  - node: {name: n}\n  - pod: {name: p}\n",
        "e2e/ineffective": HEADER + "".join(f"  - {step}\n" for step, _ in STEPS_WITH_REASONS),
        "e2e/manifest": "kind: Pod\n",
    }
    pytester.makefile(".yaml", **files)
    result = run_suite("")
    result.assert_outcomes(passed=1, failed=1)
    for number, (step, reason) in enumerate(STEPS_WITH_REASONS, 1):
        lines = [line for line in result.outlines if f"inconclusive: step {number} (" in line]
        if reason:
            assert lines, step
            assert reason in lines[0]
        else:
            assert lines == []


def test_replay_of_format_1_holds(warm_cache, command, tmp_path):
    arguments = ["replay", FORMAT_1, "--cluster=local", "--yunikorn=core", "--json"]
    process = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stdout + process.stderr
    assert json.loads(process.stdout)["status"] == "holds"
