"""The scenarios of a comparison: files, built-in ones, and generated ones."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_yunikorn.comparison.order_scenarios import ORDER_GENERATORS
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explorer.generator import ScenarioGenerator
from pytest_yunikorn.known_bugs.bug import BUGS
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.scenario.loader import load_scenario
from pytest_yunikorn.scenario.steps import Step

BUILT_IN_SCENARIO_DIRECTORY = Path(__file__).with_name("scenarios")
# An order scenario is shorter than a random one, and has more decisions.
ORDER_SCENARIOS_PER_RANDOM_SCENARIO = 2


@dataclass(frozen=True)
class NamedScenario:
    """Steps, with the file or the seed that they come from."""

    name: str
    steps: list[Step]
    is_file: bool = False
    needs_shim: bool = False
    # The id of the known bug that the file reproduces.
    bug_id: str = ""
    # Only one of the two releases has that bug.
    is_expected_to_differ: bool = False


@dataclass(frozen=True)
class Shard:
    """Part `number` of `count`, from 1."""

    number: int = 1
    count: int = 1


def load_scenario_files(path: Path, shard: Shard) -> list[NamedScenario]:
    """Return the part of `shard` of the scenarios in `path`, which is one file or a directory tree."""
    files = [path]
    if path.is_dir():
        files = sorted([*path.rglob("*.yaml"), *path.rglob("*.yml")])
    if not files:
        raise InputError(f"{path} contains no scenario file (*.yaml or *.yml).")
    scenarios = []
    for file in files:
        scenario = load_scenario(file)
        bug_id = scenario.known_bug.id if scenario.known_bug else ""
        needs_shim = not scenario.embedded_core
        scenarios.append(NamedScenario(str(file), scenario.steps, is_file=True, needs_shim=needs_shim, bug_id=bug_id))
    return scenarios[shard.number - 1 :: shard.count]


def load_built_in_scenarios(shard: Shard) -> list[NamedScenario]:
    """Return the part of `shard` of the scenarios that exercise each sort key, each limit and an early deletion."""
    files = load_scenario_files(BUILT_IN_SCENARIO_DIRECTORY, shard)
    return [replace(file, name=f"built-in scenario {Path(file.name).stem}", is_file=False) for file in files]


def generate_scenarios(seed: int, shard: Shard, unsupported_features: set[str]) -> Iterator[NamedScenario]:
    """Yield order scenarios and the explorer's scenarios, without end. No two shards have one in common."""
    order_generators = itertools.cycle(ORDER_GENERATORS)
    for index in itertools.count(shard.number, shard.count):
        for number in range(1, ORDER_SCENARIOS_PER_RANDOM_SCENARIO + 1):
            order_seed = f"{seed}-{index}-{number}"
            yield NamedScenario(f"order scenario {order_seed}", next(order_generators)(random.Random(order_seed)))
        steps = ScenarioGenerator(f"{seed}-{index}", unsupported_features).generate_scenario()
        yield NamedScenario(f"random scenario {seed}-{index}", steps)


def schedule_scenarios(
    files: list[NamedScenario], generated: Iterator[NamedScenario], base: SystemUnderTest, new: SystemUnderTest
) -> Iterator[NamedScenario]:
    """Yield the files whose bug only one build has, then those without a bug, then the rest among `generated`."""
    files_without_bug = []
    later_files = []
    for file in files:
        bug = BUGS.get(file.bug_id)
        if bug is None:
            files_without_bug.append(file)
        elif bug.affects(base) != bug.affects(new):
            yield replace(file, is_expected_to_differ=True)
        else:
            later_files.append(file)
    yield from files_without_bug
    for file in later_files:
        yield from itertools.islice(generated, 1)
        yield file
    yield from generated
