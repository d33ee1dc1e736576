"""Measures both builds in turn, on one cluster and the same pods: a burst, and then single pods."""

import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from pytest_yunikorn.cluster.builds import SchedulerBuild, describe_build, fetch_reported_release, prepare_build
from pytest_yunikorn.cluster.local import LocalBackend
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.comparison.discarding_proxy import DiscardingProxy
from pytest_yunikorn.comparison.metrics import Metric, Sample, compute_timings
from pytest_yunikorn.errors import Inconclusive
from pytest_yunikorn.observe.core_events import CoreEventReader
from pytest_yunikorn.record.core_events import ChangeDetail, ChangeType, CoreEvent
from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions
from pytest_yunikorn.workloads import Cluster, Pods

NODE_COUNT = 10
QUEUE_COUNT = 4
APPLICATION_COUNT = 12
PODS_PER_APPLICATION = 10
SINGLE_POD_COUNT = 5


class Benchmark:
    """Creates its nodes, queues and pods once. Each sample is a new scheduler process that allocates all of them."""

    def __init__(self, cluster: Cluster, proxy: DiscardingProxy, base: SchedulerBuild, new: SchedulerBuild) -> None:
        self._backend = cluster.context.backend
        self._proxy = proxy
        self._base = base
        self._new = new
        cluster.nodes(NODE_COUNT, slots=200, simulated=True)
        self._single_pod_queue = cluster.queue("single")
        self._burst_queue = cluster.queue("burst")
        queues = cluster.queues({f"burst.q{index}": {} for index in range(QUEUE_COUNT)})
        self._unlimited_config = self._backend.config.data()
        # No pod fits this maximum, so one reload starts the burst, and our client does not limit its rate.
        self._burst_queue.update(max=1)
        self._limited_config = self._backend.config.data()
        self._burst_pods = Pods()
        for index in range(APPLICATION_COUNT):
            self._burst_pods.extend(queues[index % QUEUE_COUNT].submit_app(f"app{index}", PODS_PER_APPLICATION, size=2))

    def fetch_subjects(self) -> tuple[SystemUnderTest, SystemUnderTest]:
        """Start each build once, and return the base and the new system under test."""
        return self._fetch_subject(self._base), self._fetch_subject(self._new)

    def measure_round(self) -> tuple[Sample, Sample]:
        """Return a base and a new sample. They are taken in random order, so that no drift favours one build."""
        if random.random() < 0.5:
            base = self._measure_build(self._base)
            new = self._measure_build(self._new)
        else:
            new = self._measure_build(self._new)
            base = self._measure_build(self._base)
        return base, new

    def _fetch_subject(self, build: SchedulerBuild) -> SystemUnderTest:
        self._backend.scheduler.restart(self._reset_cluster, build.service)
        return describe_build(self._backend, build.settings, build.yunikorn, fetch_reported_release(self._backend))

    def _measure_build(self, build: SchedulerBuild) -> Sample:
        self._backend.scheduler.restart(self._reset_cluster, build.service)
        wait_until("the asks of the benchmark's pods", self._has_all_asks)
        self._backend.config.store(self._unlimited_config)
        bind_times = self._proxy.wait_for_binds([pod.name for pod in self._burst_pods])
        cpu_seconds = self._fetch_metric("process_cpu_seconds_total")
        # The objects in a sync.Pool survive one garbage collection.
        for _ in range(2):
            self._backend.rest.fetch("/debug/pprof/heap?gc=1")
        heap_bytes = self._fetch_metric("go_memstats_heap_alloc_bytes")
        single_bind_times = self._run_single_pods()
        events = [each for each in CoreEventReader(self._backend.rest).read_new_events() if isinstance(each, CoreEvent)]
        burst_uids = [pod.uid for pod in self._burst_pods]
        allocation_times = _find_event_times(events, ChangeDetail.APPLICATION_ALLOCATION, burst_uids)
        ask_times = _find_event_times(events, ChangeDetail.APPLICATION_REQUEST, list(single_bind_times))
        latencies = [bound - asked for bound, asked in zip(single_bind_times.values(), ask_times, strict=True)]
        sample = compute_timings(allocation_times, bind_times, latencies)
        sample[Metric.CPU_TIME] = 1000 * cpu_seconds / len(self._burst_pods)
        sample[Metric.MEMORY] = heap_bytes / 2**20
        return sample

    def _reset_cluster(self) -> None:
        self._backend.config.store(self._limited_config)
        self._proxy.clear_binds()

    def _has_all_asks(self) -> bool:
        queue = next(each for each in self._backend.rest.get_root_queue().walk() if each.path == self._burst_queue.path)
        return queue.pending_resource.get("pods") == len(self._burst_pods)

    def _run_single_pods(self) -> dict[str, float]:
        """Submit each pod once the previous one is bound, and return the bind times by UID."""
        bind_times = {}
        with ExitStack() as cleanup:
            for _ in range(SINGLE_POD_COUNT):
                pod = self._single_pod_queue.submit(app="single")
                cleanup.callback(pod.delete)
                bind_times[pod.uid] = self._proxy.wait_for_binds([pod.name])[0]
        return bind_times

    def _fetch_metric(self, name: str) -> float:
        metrics = self._backend.rest.fetch("/ws/v1/metrics", accept="text/plain").decode()
        match = re.search(rf"^{name} (\S+)$", metrics, re.MULTILINE)
        if match is None:
            raise Inconclusive(f"the scheduler has no metric {name}")
        return float(match[1])


@contextmanager
def open_benchmark(base_settings: Settings, new_source: str) -> Iterator[Benchmark]:
    """Start a local cluster for the builds of `base_settings` and `new_source`. No oracle is evaluated on it."""
    # The deadlock detector would dominate the CPU time, and production does not run it.
    settings = replace(base_settings, yunikorn_env=("DEADLOCK_DETECTION_ENABLED=false", *base_settings.yunikorn_env))
    with Testbed(settings, short_lived=True) as testbed:
        backend = testbed.backend
        assert isinstance(backend, LocalBackend)
        base = prepare_build(backend, settings.yunikorn)
        new = prepare_build(backend, new_source)
        trial = Trial(testbed, TrialOptions("benchmark"))
        with (
            DiscardingProxy(backend, testbed.informers.harness_errors) as proxy,
            closing(trial),
            trial.monitor.suspend_oracles(),
        ):
            benchmark = Benchmark(trial.start(), proxy, base, new)
            backend.route_scheduler(proxy.port)
            yield benchmark


def _find_event_times(events: list[CoreEvent], detail: ChangeDetail, uids: list[str]) -> list[float]:
    times = {
        each.reference_id: each.at for each in events if (each.detail, each.change_type) == (detail, ChangeType.ADD)
    }
    if not times.keys() >= set(uids):
        raise Inconclusive("the core's events do not include every ask and allocation of the benchmark")
    return [times[uid] for uid in uids]
