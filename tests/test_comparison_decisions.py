"""The decisions of `compare`, on constructed outcomes and measurements."""

import itertools
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from pytest_yunikorn.comparison import performance, recurrence
from pytest_yunikorn.comparison.contrast import Category, OutcomePair, find_contrasts
from pytest_yunikorn.comparison.metrics import Metric, compute_timings
from pytest_yunikorn.comparison.order_scenarios import ORDER_GENERATORS
from pytest_yunikorn.comparison.outcome import Aspect, AspectKind, FailedCheck, Outcome, extract_values
from pytest_yunikorn.comparison.performance import compare_performance
from pytest_yunikorn.comparison.ratios import MIN_ROUND_COUNT, Trend, estimate_median, estimate_ratios
from pytest_yunikorn.comparison.recurrence import FALSE_POSITIVE_RATE, check_recurrence, compute_repetition_count
from pytest_yunikorn.comparison.result import ComparisonResult
from pytest_yunikorn.comparison.search import DifferenceSearch
from pytest_yunikorn.comparison.shrinking import shrink_difference
from pytest_yunikorn.comparison.sources import (
    NamedScenario,
    Shard,
    generate_scenarios,
    load_built_in_scenarios,
    schedule_scenarios,
)
from pytest_yunikorn.errors import Inconclusive
from pytest_yunikorn.oracles.verdict import Status
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.record.objects import PLACEHOLDER
from pytest_yunikorn.scenario.loader import format_scenario, load_scenario
from pytest_yunikorn.scenario.steps import Node, Pod, Queue, Wait
from tests.histories import RunBuilder

ORDER = Aspect(AspectKind.ALLOCATION_ORDER, ("p1", "p2"))
STEPS = [Node(name="n1"), Pod(name="p1"), Pod(name="other"), Wait(), Pod(name="p2", priority=1)]


def build_order_outcome(first_pod):
    return Outcome({ORDER: f"{first_pod} first"})


def build_violated_outcome(check, bug_ids=(), step_count=3, **fields):
    failed_checks = {check: FailedCheck("a summary", bug_ids)}
    return Outcome(failed_checks=failed_checks, is_violated=True, started_step_count=step_count, **fields)


def list_contrasts(base, new):
    return [(each.category, str(each.aspect)) for each in find_contrasts(OutcomePair(base, new))]


class FakeClusterPair:
    def __init__(self, run_base, run_new):
        self.run_base = run_base
        self.run_new = run_new

    def run_steps(self, steps, is_independent=False):
        return OutcomePair(self.run_base(steps), self.run_new(steps))


def run_search(run_base, run_new, scenario_count=1, deadline=float("inf")):
    result = ComparisonResult()
    scenarios = (NamedScenario(f"s{index}", STEPS) for index in range(scenario_count))
    DifferenceSearch(result, scenarios, deadline).run_jobs(FakeClusterPair(run_base, run_new))
    return result


def record_outcome(test_id, bind_order=("p1", "p2"), second_node=2, victim="", delay=0):
    run = RunBuilder()
    run.configure_queue(f"root.q-{test_id}")
    for number in (1, 2):
        run.add_node(f"{test_id}-n{number}")
    placeholder = f"tg-{test_id}-random"
    run.run_pod(
        placeholder, f"root.q-{test_id}", f"{test_id}-n1", app=f"g-{test_id}", annotations={PLACEHOLDER: "true"}
    )
    for name in ("p1", "p2"):
        run.submit(name, f"root.q-{test_id}", app=f"{name}-{test_id}")
    run.wait(delay)
    for name in bind_order:
        run.bind(name, f"{test_id}-n{second_node if name == 'p2' else 1}")
    if victim:
        run.evict(victim)
    return Outcome(extract_values(run.build(), [Node(name="left"), Node(name="right")], test_id))


def test_ids_and_times_are_no_difference():
    outcome = record_outcome("t111111")
    assert outcome.values == record_outcome("t222222", delay=7).values
    assert outcome.values[Aspect(AspectKind.NODE, ("the placeholders of g",))] == "left"
    assert outcome.values[Aspect(AspectKind.QUEUE, ("p1",))] == "root.q-*"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"bind_order": ("p2", "p1")}, ("allocation order of p1 and p2", "p1 first", "p2 first")),
        ({"second_node": 1}, ("node of p2", "right", "left")),
        ({"bind_order": ("p1",)}, ("state of p2", "bound", "not bound")),
        ({"victim": "p1"}, ("state of p1", "bound", "bound and evicted")),
    ],
)
def test_changed_decision_is_one_contrast(change, expected):
    (contrast,) = find_contrasts(OutcomePair(record_outcome("t111111"), record_outcome("t222222", **change)))
    assert (str(contrast.aspect), contrast.base_value, contrast.new_value) == expected


def test_fixed_and_broken_are_mirror_images():
    holding = Outcome({ORDER: "p1 first"}, started_step_count=5)
    violated = build_violated_outcome("SIZE size")
    violated.values = {ORDER: "p2 first"}
    assert list_contrasts(violated, holding) == [(Category.FIXED, "SIZE size")]
    (difference,) = run_search(lambda _: holding, lambda _: violated, scenario_count=3).differences
    assert (difference.category, difference.title) == (Category.BROKEN, "SIZE size: a summary")


def test_intermittent_advisory_on_the_base_build_does_not_hide_a_difference():
    advisory = Outcome({ORDER: "p1 first"}, {"VICTIM cheapest_victim": FailedCheck("a summary", ("YUNIKORN-3452",))})
    outcomes = itertools.cycle([advisory, build_order_outcome("p1")])
    (difference,) = run_search(lambda _: next(outcomes), lambda _: build_order_outcome("p2")).differences
    assert difference.category is Category.DIFFERENT


def test_behaviour_is_reported_if_its_violation_is_provable_in_only_some_runs():
    violated = build_violated_outcome("ORDER applications", values={ORDER: "p2 first"})
    outcomes = itertools.cycle([violated, build_order_outcome("p2")])
    (difference,) = run_search(lambda _: build_order_outcome("p1"), lambda _: next(outcomes)).differences
    assert difference.category is Category.DIFFERENT


@pytest.mark.parametrize(("miss_indexes", "expected_counts"), [({4}, [(11, 1)]), ({2}, []), ({5, 9, 13}, [])])
def test_rare_miss_only_delays_the_confirmation(miss_indexes, expected_counts):
    outcomes = (build_order_outcome("p1" if index in miss_indexes else "p2") for index in itertools.count())
    result = run_search(lambda _: build_order_outcome("p1"), lambda _: next(outcomes))
    assert [(each.pair_count, each.miss_count) for each in result.differences] == expected_counts


def test_violation_that_the_base_never_reached_is_not_broken():
    early = build_violated_outcome("SIZE size", step_count=2)
    late = build_violated_outcome("O1 bound", step_count=5)
    assert list_contrasts(early, late) == [(Category.FIXED, "SIZE size")]


def test_crash_fixes_nothing():
    crashed = build_violated_outcome("ALIVE alive", has_scheduler_failure=True)
    assert list_contrasts(build_violated_outcome("O1 bound"), crashed) == [(Category.BROKEN, "ALIVE alive")]


def test_other_consequence_of_the_same_bug_is_no_contrast():
    assert not list_contrasts(build_violated_outcome("O1 a", ("bug",)), build_violated_outcome("O3 b", ("bug",)))


@pytest.mark.parametrize(("scenario_count", "contrast_count", "shard_count"), [(500, 1, 1), (20_000, 50, 8)])
def test_coin_flips_stay_below_the_false_positive_rate(scenario_count, contrast_count, shard_count):
    counts = [compute_repetition_count(number + 1, contrast_count, shard_count) for number in range(scenario_count)]
    evidence = recurrence.EVIDENCE_PER_REPETITION
    assert evidence / 4 + 3 / 4 / evidence**recurrence.MISS_PENALTY <= 1
    assert sum(shard_count * contrast_count / evidence**count for count in counts) <= FALSE_POSITIVE_RATE
    assert counts[0] <= 10


def test_nondeterministic_build_does_not_differ_from_itself():
    rng = random.Random(1)

    def flip_coin(_):
        return build_order_outcome(rng.choice(["p1", "p2"]))

    for _ in range(20):
        result = run_search(flip_coin, flip_coin, 500)
        assert result.nondeterministic_count > 200
        assert result.decide_status(10) is Status.HOLDS


def test_recurring_difference_is_reported_once_and_shrunk():
    def run_new(steps):
        has_cause = Wait() in steps and any(isinstance(step, Pod) and step.priority for step in steps)
        return build_order_outcome("p2" if has_cause else "p1")

    result = run_search(lambda _: build_order_outcome("p1"), run_new, 12)
    (difference,) = result.differences
    assert difference.scenario.endswith("steps:\n  - wait: {}\n  - pod: {name: p2, priority: 1}\n")
    assert difference.similar_count == 11
    assert result.decide_status(10) is Status.VIOLATED


def test_shrinking_first_keeps_only_the_named_pods_and_their_queues():
    expected_steps = [Queue(name="p"), Queue(name="p.a"), Pod(name="p1", queue="p.a"), Pod(name="p2")]
    steps = [*expected_steps, Queue(name="p.b"), Pod(name="other", queue="p.b")]
    clusters = FakeClusterPair(lambda _: build_order_outcome("p1"), lambda _: build_order_outcome("p2"))
    contrasts = find_contrasts(clusters.run_steps(steps))
    assert shrink_difference(steps, contrasts, clusters, timeout=0) == (expected_steps, contrasts)


def test_shrinking_rejects_a_variant_that_differs_by_chance():
    # Without the wait, the order is a tie that often, but not always, falls the same way.
    tie_winners = itertools.cycle(["p2", "p2", "p2", "p2", "p2", "p1"])

    def run_new(steps):
        return build_order_outcome("p2" if Wait() in steps else next(tie_winners))

    (difference,) = run_search(lambda _: build_order_outcome("p1"), run_new).differences
    assert "wait" in difference.scenario


def test_fix_is_named_and_does_not_fail():
    # No release fixes the second bug, so it is not the one that changed.
    violated = build_violated_outcome("SIZE size", ("YUNIKORN-3206", "YUNIKORN-3284"))
    result = run_search(lambda _: violated, lambda _: Outcome())
    (difference,) = result.get_differences(Category.FIXED)
    assert difference.title == "YUNIKORN-3206: a sidecar is counted twice"
    assert result.decide_status(1) is Status.HOLDS


def test_intermittent_violation_is_shown_but_not_counted():
    outcomes = itertools.cycle([build_violated_outcome("O1 bound"), Outcome()])
    result = run_search(lambda _: Outcome(), lambda _: next(outcomes))
    assert not result.differences
    assert [violation.check for violation in result.unconfirmed_violations] == ["O1 bound"]


def test_build_that_is_always_inconclusive_differs():
    result = run_search(lambda _: Outcome(), lambda _: Outcome(inconclusive_reason="never settled"))
    assert [each.observations[0].detail for each in result.get_differences(Category.DIFFERENT)] == ["never settled"]


def test_inconclusive_repetitions_neither_confirm_nor_refute():
    differing = OutcomePair(build_order_outcome("p1"), build_order_outcome("p2"))
    inconclusive = OutcomePair(Outcome(), Outcome(inconclusive_reason="timeout"))
    pairs = iter([differing, inconclusive, differing])
    assert check_recurrence(find_contrasts(differing), lambda: next(pairs), 2).is_confirmed
    assert not check_recurrence(find_contrasts(differing), lambda: inconclusive, 2).is_decided


@pytest.mark.parametrize(
    "fields",
    [
        {"compared_count": 9},
        {"compared_count": 20, "inconclusive_reasons": ["timeout"] * 20},
        {"compared_count": 20, "undecided_sources": ["s1"]},
        {"compared_count": 20, "is_interrupted": True},
    ],
)
def test_too_little_evidence_is_inconclusive(fields):
    assert ComparisonResult(**fields).decide_status(10) is Status.INCONCLUSIVE


def build_rounds(rng, noise, slowdown=1.0, round_count=20):
    def build_sample(factor):
        sample = {metric: 100 * rng.lognormvariate(0, noise) for metric in Metric}
        sample[Metric.BIND_LATENCY] *= factor
        sample[Metric.BIND_THROUGHPUT] /= factor
        return sample

    return [(build_sample(1), build_sample(slowdown)) for _ in range(round_count)]


@pytest.mark.parametrize("count", [MIN_ROUND_COUNT, 20, 40])
def test_interval_is_conservative_by_the_exact_signed_rank_distribution(count):
    # Each rank has a positive sign with probability 1/2.
    probabilities = Counter({0: 1.0})
    for rank in range(1, count + 1):
        halves = Counter({total: probability / 2 for total, probability in probabilities.items()})
        probabilities = halves + Counter({total + rank: probability for total, probability in halves.items()})
    values = [2.0**index for index in range(count)]
    lower_bound, _, _ = estimate_median(values)
    pairs = itertools.combinations_with_replacement(values, 2)
    excluded_count = sum(1 for pair in pairs if sum(pair) / 2 < lower_bound)
    assert 0.0001 < 2 * sum(probabilities[total] for total in range(excluded_count + 1)) <= 0.001


def test_outliers_do_not_hide_a_slowdown():
    rounds = build_rounds(random.Random(1), 0.02, slowdown=1.2, round_count=30)
    for base, _ in rounds[:2]:
        base[Metric.BIND_LATENCY] *= 10
    assert {each.metric: each.trend for each in estimate_ratios(rounds)}[Metric.BIND_LATENCY] is Trend.WORSE


@pytest.mark.parametrize(("slowdown", "expected"), [(1.2, Trend.WORSE), (1 / 1.2, Trend.BETTER)])
def test_change_by_a_fifth_is_found(slowdown, expected):
    trends = {each.metric: each.trend for each in estimate_ratios(build_rounds(random.Random(1), 0.04, slowdown))}
    assert trends[Metric.BIND_LATENCY] is expected
    assert trends[Metric.BIND_THROUGHPUT] is expected
    assert trends[Metric.MEMORY] is Trend.UNCHANGED


def test_noise_is_undecided():
    rng = random.Random(1)
    trends = {ratio.trend for _ in range(20) for ratio in estimate_ratios(build_rounds(rng, 0.5))}
    assert trends == {Trend.UNDECIDED}


def test_failing_benchmark_gives_its_reason():
    def fail_round():
        raise Inconclusive("no events")

    result = ComparisonResult()
    compare_performance(result, fail_round, deadline=0)
    assert result.performance_error == "0 of the required 14 rounds finished: no events"
    assert result.decide_status(0) is Status.INCONCLUSIVE


@pytest.mark.parametrize(
    ("deadline", "slowdown", "expected_round_count"),
    [(20, 1, 20), (2, 1, 14), (20, 1.15, 20), (20, 1.5, 80), (20, 4, 20)],
)
def test_benchmark_is_extended_only_if_that_can_decide(deadline, slowdown, expected_round_count, monkeypatch):
    rounds = []
    monkeypatch.setattr(performance, "time", SimpleNamespace(monotonic=lambda: len(rounds)))

    def measure_round():
        # Alternating factors give a wide interval around `slowdown`.
        factor = slowdown * (2 if len(rounds) % 2 else 0.5)
        base = dict.fromkeys(Metric, 1.0)
        rounds.append((base, base | {Metric.BIND_LATENCY: factor}))
        return rounds[-1]

    compare_performance(ComparisonResult(), measure_round, deadline)
    assert len(rounds) == expected_round_count


def test_only_the_bind_throughput_includes_stalls():
    allocation_times = [0, 0.1, 0.2, 5, 9]
    sample = compute_timings(allocation_times, bind_times=[1, 2, 3, 6, 10], latencies=[0.002, 0.002, 0.5, 0.9, 0.7])
    expected = {Metric.ALLOCATION_THROUGHPUT: 10, Metric.BIND_THROUGHPUT: 0.5, Metric.BIND_LATENCY: 2}
    assert sample == pytest.approx(expected)


@pytest.mark.parametrize("generate_steps", ORDER_GENERATORS)
def test_order_scenarios_are_valid_files(generate_steps, tmp_path):
    file = tmp_path / "scenario.yaml"
    for seed in range(8):
        steps = generate_steps(random.Random(seed))
        file.write_text(format_scenario(steps))
        assert load_scenario(file).steps == steps


def test_shards_partition_the_built_in_scenarios():
    names = [each.name for number in (1, 2) for each in load_built_in_scenarios(Shard(number, 2))]
    assert sorted(names) == [each.name for each in load_built_in_scenarios(Shard())]


def test_files_that_are_likely_to_differ_run_first():
    bug_ids = {"unfixed": "YUNIKORN-3284", "own": "", "fixed": "YUNIKORN-3206"}
    files = [NamedScenario(name, STEPS, bug_id=bug_id) for name, bug_id in bug_ids.items()]
    generated = iter([NamedScenario("first", STEPS), NamedScenario("second", STEPS)])
    scenarios = schedule_scenarios(files, generated, SystemUnderTest(release="1.8.0"), SystemUnderTest(release="1.9.0"))
    assert [each.name for each in scenarios] == ["fixed", "own", "first", "unfixed", "second"]


@pytest.mark.parametrize("is_expected_to_differ", [True, False])
def test_only_an_expected_difference_gets_another_attempt(is_expected_to_differ):
    outcomes = itertools.chain([Outcome()], itertools.repeat(build_violated_outcome("SIZE size")))
    result = ComparisonResult()
    scenarios = iter([NamedScenario("file", STEPS, is_expected_to_differ=is_expected_to_differ)])
    DifferenceSearch(result, scenarios, deadline=0).run_jobs(
        FakeClusterPair(lambda _: next(outcomes), lambda _: Outcome())
    )
    assert (result.compared_count, bool(result.differences)) == (1, is_expected_to_differ)


def test_deadline_does_not_prevent_a_verdict():
    outcomes = itertools.chain([Outcome(is_unsupported=True)], itertools.repeat(Outcome()))
    result = run_search(lambda _: Outcome(), lambda _: next(outcomes), scenario_count=100, deadline=0)
    assert (result.compared_count, result.decide_status(10)) == (10, Status.HOLDS)


def test_shards_generate_different_scenarios():
    shards = [generate_scenarios(1, Shard(number, 2), set()) for number in (1, 2)]
    assert len({scenario.name for shard in shards for scenario in itertools.islice(shard, 6)}) == 12
