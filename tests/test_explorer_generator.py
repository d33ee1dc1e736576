from itertools import product

import pytest

from pytest_yunikorn.explorer.generator import ScenarioGenerator
from pytest_yunikorn.explorer.operations import INTERRUPTIONS, OPERATIONS
from pytest_yunikorn.explorer.shrinker import shrink_scenario
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.loader import format_scenario, load_scenario
from pytest_yunikorn.scenario.references import drop_dangling_references, get_definitions


@pytest.fixture
def round_trip(tmp_path):
    def write_and_load(scenario):
        (tmp_path / "s.yaml").write_text(format_scenario(scenario))
        return load_scenario(tmp_path / "s.yaml").steps

    return write_and_load


def generate_scenario(seed, prefix=None, unsupported_features=()):
    return ScenarioGenerator(f"seed {seed}", unsupported_features).generate_scenario(prefix)


def test_generated_scenarios_are_deterministic_loadable_and_use_every_step_type(round_trip):
    scenarios = [generate_scenario(seed) for seed in range(150)]
    assert scenarios[7] == generate_scenario(7) != scenarios[8]
    assert [round_trip(scenario) for scenario in scenarios] == scenarios
    assert {type(step) for scenario in scenarios for step in scenario} == set(steps.STEP_TYPE_BY_KIND.values())


def test_scenario_can_be_extended_after_steps_were_removed(round_trip):
    for seed in range(100):
        prefix = drop_dangling_references(generate_scenario(seed)[seed % 4 :])
        extended = generate_scenario(f"extension {seed}", prefix)
        assert extended != prefix
        if {"node", "queue", "pod"} <= {definition.kind for step in prefix for definition in get_definitions(step)}:
            assert extended[: len(prefix)] == prefix
        assert round_trip(extended) == extended


def test_every_operation_combines_with_every_interruption():
    pairs = set()
    for seed in range(4000):
        generator = ScenarioGenerator(f"seed {seed}")
        generator.generate_scenario()
        pairs.update(product(generator.features & OPERATIONS.keys(), generator.features & INTERRUPTIONS.keys()))
    assert pairs == set(product(OPERATIONS, INTERRUPTIONS))


def test_unsupported_features_are_never_generated():
    for seed in range(500):
        for step in generate_scenario(seed, unsupported_features={"proxy", "watches", "quota preemption"}):
            assert not steps.needs_proxy(step)
            assert not (isinstance(step, steps.Queue) and step.quota_delay)


def test_shrinking_keeps_only_the_steps_and_fields_that_the_violation_requires():
    node = steps.Node(name="target")
    pod = steps.Pod(name="trigger", node="target", size=3, grace=1, opts_out=True)
    unrelated = generate_scenario("unrelated")
    scenario = [*unrelated[:5], node, *unrelated[5:], pod, steps.Restart(hurry=True), steps.Wait()]

    def reproduce(candidate):
        has_pod = any(isinstance(step, steps.Pod) and step.name == "trigger" and step.size == 3 for step in candidate)
        has_restart = any(isinstance(step, steps.Restart) for step in candidate)
        return candidate if has_pod and has_restart else None

    assert shrink_scenario(scenario, reproduce, timeout=60) == [steps.Pod(name="trigger", size=3), steps.Restart()]
    assert shrink_scenario(scenario, reproduce, timeout=0) == scenario
