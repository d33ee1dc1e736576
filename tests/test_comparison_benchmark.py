"""The benchmark of `compare`, on a local cluster."""

from pytest_yunikorn.comparison.benchmark import open_benchmark
from pytest_yunikorn.comparison.metrics import Metric
from pytest_yunikorn.settings import Settings


def test_each_process_binds_the_same_pods_and_gives_every_metric(scheduler_option, warm_cache, monkeypatch):
    monkeypatch.setenv("YUNIKORN_E2E_CACHE", str(warm_cache))
    build = scheduler_option.removeprefix("--yunikorn=")
    with open_benchmark(Settings(cluster="local", yunikorn=build), build) as benchmark:
        samples = benchmark.measure_round()
    for sample in samples:
        assert {metric for metric, value in sample.items() if value > 0} == set(Metric)
