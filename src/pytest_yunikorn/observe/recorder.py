"""Builds the record of one run from the informers, the scheduler's log and its REST API."""

import time
from contextlib import suppress

from msgspec.structs import replace

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.cluster.backend import Backend
from pytest_yunikorn.cluster.builds import SchedulerBuild, describe_build, fetch_reported_release
from pytest_yunikorn.cluster.claims import fetch_claims
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.cluster.rest import RESPONSE_TIMEOUT, SchedulerDown
from pytest_yunikorn.cluster.services import AdoptedProcess, Process
from pytest_yunikorn.observe.core_events import CoreEventReader
from pytest_yunikorn.observe.error_log import HarnessErrorLog
from pytest_yunikorn.observe.informer import ClusterInformers
from pytest_yunikorn.record.dump import Dump, decode_dump
from pytest_yunikorn.record.events import AnyEvent, ConfigMapChanged, CoreEventGap, SchedulerRestarted
from pytest_yunikorn.record.model import (
    History,
    NodeChange,
    PodChange,
    Record,
    Reload,
    SchedulerFailure,
    Snapshot,
    SystemUnderTest,
)
from pytest_yunikorn.record.objects import ConfigMap, Node, Pod
from pytest_yunikorn.record.scheduler_text import extract_race_reports

CONFIG_MAP_NAMES = ("yunikorn-defaults", "yunikorn-configs")
# The core's ring holds 100,000 events by default, and it adds about two for each change of a pod.
MAX_POD_CHANGES_PER_EVENT_READ = 5_000


class Recorder:
    """The only writer of a run's history, which it only appends to. Readers get copies from `build_record`."""

    def __init__(self, backend: Backend, informers: ClusterInformers, header: Record) -> None:
        """`header` has the record's fields that are known before the run, such as its name and scope."""
        self.backend = backend
        self.informers = informers
        self.harness_errors = HarnessErrorLog()
        # The monotonic time of the last event or pod change of this run.
        self.last_change_time = time.monotonic()
        self.last_dump = b""
        self.scheduler_failure: SchedulerFailure | None = None
        self._header = header
        self._history = History(time.time())
        self._final: Snapshot | None = None
        self._core_events = CoreEventReader(backend.rest, epoch=0)
        self._pod_change_count_at_event_read = 0
        self._written_versions = {"Pod": 0, "Node": 0}
        self._previous_epochs_log = ""
        self._log_offset = 0.0
        self._is_recording = False
        # None while the original build runs.
        self._build: SchedulerBuild | None = None

    @property
    def subject(self) -> SystemUnderTest:
        """The cluster, and the build that was started last."""
        return self._header.subject

    @property
    def epoch(self) -> int:
        """The number of scheduler restarts so far."""
        return self._core_events.epoch

    def start(self) -> None:
        """Record the existing objects and configuration, and subscribe to their changes."""
        start_time = self._history.start_time = time.time()
        self._log_offset = self.backend.scheduler.service.get_log_offset()
        self._previous_epochs_log = self._read_unrecorded_race_reports()
        self._core_events.skip_existing_events()
        self._history.reloads.append(self.backend.config.fetch_reload(start_time))
        self.backend.config.listener = self._history.reloads.append
        with self.informers.changed:
            self._history.pods += [PodChange(start_time, pod) for pod in self.informers.list_pods()]
            self._history.nodes += [NodeChange(start_time, node) for node in self.informers.list_nodes()]
            for config_map in self.informers.config_maps.items.values():
                self._record_config_map(start_time, config_map, deleted=False)
            self.informers.pods.listener = self._record_pod
            self.informers.nodes.listener = self._record_node
            self.informers.config_maps.listener = self._record_config_map
        self._is_recording = True

    def stop(self) -> None:
        """Unsubscribe, after any restart in progress has finished."""
        with self.backend.scheduler.lock:
            self._is_recording = False
        self.backend.config.listener = None
        self.informers.pods.listener = None
        self.informers.nodes.listener = None
        self.informers.config_maps.listener = None

    def record_event(self, event: AnyEvent) -> None:
        """Append `event` to the history. Safe on any thread."""
        self._history.events.append(event)
        self.last_change_time = time.monotonic()

    def record_scheduler_failure(self, failure: SchedulerFailure) -> None:
        """Record `failure` and drop the last snapshot, whose differences had no grace period."""
        self.scheduler_failure = failure
        self._final = None

    def extend_scope(self, ref: str) -> None:
        """On a shared scheduler, have the oracles also check the object `ref`."""
        if self._header.scope:
            self._header = replace(self._header, scope=[*self._header.scope, ref])

    def track_write(self, response: Json) -> Json:
        """Note the resource version in the API's `response` to a write, so that no later snapshot predates it."""
        kind = response.get("kind", "")
        if kind in self._written_versions:
            version = int(response["metadata"]["resourceVersion"])
            self._written_versions[kind] = max(self._written_versions[kind], version)
        return response

    def prevent_core_event_overflow(self) -> None:
        """Read the core's events if many pods have changed since the last read. A busy run takes no snapshot."""
        if len(self._history.pods) - self._pod_change_count_at_event_read < MAX_POD_CHANGES_PER_EVENT_READ:
            return
        with self.backend.scheduler.lock, suppress(SchedulerDown):  # The next snapshot reports that.
            self._record_core_events()

    def is_synced(self) -> bool:
        """Return whether the informers have received every tracked write."""
        return (
            self.informers.pods.version >= self._written_versions["Pod"]
            and self.informers.nodes.version >= self._written_versions["Node"]
        )

    def wait_for_sync(self) -> None:
        """Block until `is_synced`, or until a harness error makes that pointless."""
        wait_until(
            "the watches to show our own writes",
            lambda: self.is_synced() or self.get_inconclusive_reasons(),
            timeout=10,
        )

    def get_inconclusive_reasons(self) -> list[str]:
        """Return the harness errors of the cluster and of this run."""
        return self.informers.harness_errors.get_messages() + self.harness_errors.get_messages()

    def fetch_dump(self) -> Dump:
        """Request the full state dump."""
        # A dump of 10,000 pods takes 5 s on an idle machine.
        self.backend.rest.timeout = RESPONSE_TIMEOUT + len(self.informers.pods.items) / 200
        self.last_dump = self.backend.rest.fetch_state_dump()
        return decode_dump(self.last_dump)

    def take_snapshot(self) -> None:
        """Make the current state the record's final one."""
        self._final = self._fetch_snapshot()

    def build_record(self) -> Record:
        """Return a copy of the record that later events do not change."""
        with self.backend.scheduler.lock:
            self.backend.scheduler.unrecorded_log_offset = self.backend.scheduler.service.get_log_offset()
            log = self.read_log()
            with self.informers.changed:
                history = History(
                    self._history.start_time,
                    pods=list(self._history.pods),
                    nodes=list(self._history.nodes),
                    reloads=list(self._history.reloads),
                    events=list(self._history.events),
                    core_events=list(self._history.core_events),
                    before_restarts=list(self._history.before_restarts),
                    log=log,
                )
        return replace(
            self._header,
            final=self._final,
            history=history,
            scheduler_failure=self.scheduler_failure,
            inconclusive_reasons=self.get_inconclusive_reasons(),
        )

    def get_events(self) -> list[AnyEvent]:
        """Return a copy of the history events so far."""
        return list(self._history.events)

    def read_log(self) -> str:
        """Return the scheduler's log since the start of the run, across restarts."""
        return self._previous_epochs_log + self.backend.scheduler.service.read_log(self._log_offset)

    def restart_scheduler(self, build: SchedulerBuild | None = None, downtime: float = 0) -> None:
        """Restart the scheduler, first saving the state, events and log that end with it. Safe on any thread.

        `build` replaces the running build for the rest of this run. The new process starts after `downtime` seconds.
        """
        scheduler = self.backend.scheduler
        with scheduler.lock:
            if not self._is_recording:
                return
            self._history.before_restarts.append(replace(self._fetch_snapshot(), subject=self.subject))
            log = self.read_log()
            self._build = build or self._build

            def begin_epoch() -> None:
                self.record_event(SchedulerRestarted(build.settings.yunikorn if build else ""))
                if build:  # A crash during recovery is the new build's.
                    self._set_subject(build, reported_release="")
                self._previous_epochs_log = log
                self._log_offset = scheduler.service.get_log_offset()
                self._core_events = CoreEventReader(self.backend.rest, self.epoch + 1)
                time.sleep(downtime)

            scheduler.restart(while_stopped=begin_epoch, service=self._build.service if self._build else None)
            if build:
                self._set_subject(build, fetch_reported_release(self.backend))
            self.last_change_time = time.monotonic()

    def _read_unrecorded_race_reports(self) -> str:
        """Go reports a race once in a process, so one that occurs at start-up or between runs would stay hidden."""
        scheduler = self.backend.scheduler
        # A pod's log is shared with the runs of other processes.
        if not isinstance(scheduler.service, Process | AdoptedProcess):
            return ""
        return extract_race_reports(scheduler.service.read_log(scheduler.unrecorded_log_offset))

    def _set_subject(self, build: SchedulerBuild, reported_release: str) -> None:
        subject = describe_build(self.backend, build.settings, build.yunikorn, reported_release)
        self._header = replace(self._header, subject=subject)

    def _fetch_snapshot(self) -> Snapshot:
        self.wait_for_sync()
        with self.backend.scheduler.lock:
            at = time.time()
            dump = self.fetch_dump()
            trackers = self.backend.rest.fetch_trackers()
            self._record_core_events()
            self._record_external_reload(dump)
            pods = self.informers.list_pods()
            nodes = self.informers.list_nodes()
            claims = None
            if any(pod.spec.volumes and pod.claim_names and self._header.is_in_scope(pod.ref) for pod in pods):
                claims = fetch_claims(self.backend.api, pods)
            return Snapshot(at, dump, pods, nodes, trackers=trackers, claims=claims)

    def _record_core_events(self) -> None:
        self._pod_change_count_at_event_read = len(self._history.pods)
        for entry in self._core_events.read_new_events():
            if isinstance(entry, CoreEventGap):
                self._history.events.append(entry)
            else:
                self._history.core_events.append(entry)

    def _record_external_reload(self, dump: Dump) -> None:
        """Record a configuration that became active without `SchedulerConfig` having waited for it."""
        previous = self._history.reloads[-1]
        root = dump.queue_tree().get("root")
        if root is None or dump.config.checksum == previous.config.checksum:
            return
        write_times = (event.at for event in self._history.find_events(ConfigMapChanged))
        written_at = next((at for at in write_times if at > previous.active_at), previous.active_at)
        self._history.reloads.append(Reload(written_at, time.time(), dump.config, root))

    def _record_pod(self, at: float, pod: Pod, deleted: bool) -> None:
        self._history.pods.append(PodChange(at, pod, deleted))
        if self._header.is_in_scope(pod.ref):
            self.last_change_time = time.monotonic()

    def _record_node(self, at: float, node: Node, deleted: bool) -> None:
        self._history.nodes.append(NodeChange(at, node, deleted))

    def _record_config_map(self, at: float, config_map: ConfigMap, deleted: bool) -> None:
        if config_map.name not in CONFIG_MAP_NAMES:
            return
        if deleted:
            self._history.events.append(ConfigMapChanged(config_map.name, at=at))
        else:
            self._history.events.append(
                ConfigMapChanged(config_map.name, config_map.data, config_map.binary_data, at=at)
            )
