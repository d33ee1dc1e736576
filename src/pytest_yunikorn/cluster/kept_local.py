"""The local backend under --keep-cluster.

The control plane has a process group and a directory of its own, which outlive the run. The run's published ports and
other processes are in a second group in the same network namespace, and end with it. No scheduler process serves two
runs: at its end, a run starts a new one for the next.
"""

import filecmp
import hashlib
import os
import secrets
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from typing_extensions import override

from pytest_yunikorn.cluster import local
from pytest_yunikorn.cluster.admission import stop_admission
from pytest_yunikorn.cluster.api import MANIFESTS
from pytest_yunikorn.cluster.cleanup import RUN_LABEL, delete_labeled_objects
from pytest_yunikorn.cluster.handover import ClaimedCluster, claim_cluster, hand_over_cluster
from pytest_yunikorn.cluster.local import PORTS, LocalBackend
from pytest_yunikorn.cluster.local_credentials import Credentials
from pytest_yunikorn.cluster.runtime_directory import open_runtime_directory
from pytest_yunikorn.cluster.services import AdoptedProcess, Process
from pytest_yunikorn.errors import HarnessError
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.process_group import PrivateNetwork
from pytest_yunikorn.programs.yunikorn import SCHEDULER

STATE_FILE = "state.json"
# An object of these kinds that is left after the cleanup could affect the next run's verdicts.
EMPTY_COLLECTIONS = (
    "/api/v1/pods",
    "/api/v1/nodes",
    "/api/v1/namespaces/yunikorn/configmaps?fieldSelector=metadata.name=yunikorn-defaults",
    "/apis/scheduling.k8s.io/v1/priorityclasses"
    "?fieldSelector=metadata.name!=system-cluster-critical,metadata.name!=system-node-critical",
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
)


class _KeptProcess(msgspec.Struct):
    pid: int
    log_path: str
    # The index of its pidfd in the descriptors that are handed over.
    descriptor_index: int


class _KeptState(msgspec.Struct):
    control_plane_digest: str
    scheduler_digest: str
    # kwok manages the nodes that have this id.
    run_id: str
    credentials: Credentials
    processes: dict[str, _KeptProcess]


class KeptLocalBackend(LocalBackend):
    """Uses the cluster of an earlier run if one is idle, and leaves its cluster running for the next."""

    # The control plane's channel is the first of the descriptors that are handed over.
    _control_plane_channel: int
    # The control plane's process group, if this run has started it.
    _own_control_plane: PrivateNetwork | None = None

    @override
    def _start_processes(self, cleanup: ExitStack) -> None:
        if not self._adopt_idle_cluster(cleanup):
            self.support_directory = cleanup.enter_context(open_runtime_directory(secrets.token_hex(8)))
            self._support_group = self._own_control_plane = cleanup.enter_context(PrivateNetwork())
            self._control_plane_channel = self._own_control_plane.channel_descriptor
            self._network = cleanup.enter_context(PrivateNetwork(member_pid=self._own_control_plane.leader_pid))
            self._create_cluster(cleanup)
        cleanup.callback(self._keep_cluster)

    def _adopt_idle_cluster(self, cleanup: ExitStack) -> bool:
        """Return whether there was a usable one. An unusable one is ended."""
        with ExitStack() as adoption:
            claimed = claim_cluster(adoption)
            state = self._load_state(claimed) if claimed else None
            if claimed is None or state is None or not self._adopt_control_plane(claimed, state, adoption):
                self.support_processes = []
                return False
            cleanup.enter_context(adoption.pop_all())
        self._connect(cleanup)
        cleanup.callback(self.scheduler.stop)
        if not self._adopt_scheduler(claimed, state):
            self.install_yunikorn()
            self.scheduler.start()
            self.scheduler.wait_until_ready()
            self.load_user_queues()
        return True

    def _load_state(self, claimed: ClaimedCluster) -> _KeptState | None:
        """Return None unless this run would start the same control plane."""
        with suppress(OSError, msgspec.DecodeError):
            state = msgspec.json.decode((claimed.directory / STATE_FILE).read_bytes(), type=_KeptState)
            if state.control_plane_digest == self._compute_control_plane_digest():
                return state
        return None

    def _adopt_control_plane(self, claimed: ClaimedCluster, state: _KeptState, cleanup: ExitStack) -> bool:
        """Return whether each of its processes responds."""
        processes = [_adopt_process(name, claimed, state) for name in PORTS]
        if any(process.get_exit_state() for process in processes):
            return False
        self.support_directory = claimed.directory
        self.support_processes = [*processes]
        self.run_id = state.run_id
        self._credentials = state.credentials
        self._control_plane_channel = claimed.descriptors[0]
        self._support_group = self._network = cleanup.enter_context(PrivateNetwork(member_pid=processes[0].pid))
        return all(self._is_responsive(name) for name in PORTS)

    def _adopt_scheduler(self, claimed: ClaimedCluster, state: _KeptState) -> bool:
        """Use the kept scheduler if it is what this run would start, and otherwise stop it."""
        if SCHEDULER not in state.processes:
            return False
        process = _adopt_process(SCHEDULER, claimed, state)
        has_same_settings = state.scheduler_digest == self._compute_scheduler_digest()
        if process.get_exit_state() or not has_same_settings or not self._has_current_program_copy():
            process.stop()
            return False
        self.scheduler.service = process
        self.scheduler.wait_until_ready()
        return True

    def _keep_cluster(self) -> None:
        """Hand the cluster over, unless it is broken or cannot be emptied. It then ends like any other."""
        with suppress(HarnessError, OSError):
            self.scheduler.stop()
            if self.is_reusable and self._empty_cluster():
                self._hand_over()

    def _empty_cluster(self) -> bool:
        """Undo the run's changes, and return whether no object is left."""
        self.check_responsive()
        stop_admission(self)
        delete_labeled_objects(self.api, RUN_LABEL)
        self.config.store(self.base_config)
        return not any(self.api.get(path)["items"] for path in EMPTY_COLLECTIONS)

    def _hand_over(self) -> None:
        processes = list(self.support_processes)
        descriptors = [self._control_plane_channel]
        for log_path in set(self.support_directory.glob("*.log")) - {process.log_path for process in processes}:
            log_path.unlink()
        with ExitStack() as cleanup:
            scheduler_group = cleanup.enter_context(PrivateNetwork(member_pid=self._network.leader_pid))
            descriptors.append(scheduler_group.channel_descriptor)
            # Such a build writes to the output directory that the next run selects.
            if not self.yunikorn.scheduler.has_coverage_counters():
                processes.append(self._start_next_scheduler(scheduler_group))
            kept_processes = {}
            for process in processes:
                kept_processes[process.name] = _KeptProcess(process.pid, str(process.log_path), len(descriptors))
                descriptors.append(os.pidfd_open(process.pid))
                cleanup.callback(os.close, descriptors[-1])
            state = _KeptState(
                self._compute_control_plane_digest(),
                self._compute_scheduler_digest(),
                self.run_id,
                self._credentials,
                kept_processes,
            )
            (self.support_directory / STATE_FILE).write_bytes(msgspec.json.encode(state))
            hand_over_cluster(self.support_directory, descriptors)
            scheduler_group.detach()
            if self._own_control_plane:
                self._own_control_plane.detach()

    def _start_next_scheduler(self, process_group: PrivateNetwork) -> Process:
        """It runs a copy of the program, since a running executable cannot be overwritten by the next build."""
        program_copy = self.support_directory / SCHEDULER
        if not self._has_current_program_copy():
            shutil.copy(self.yunikorn.scheduler.get_executable(), program_copy)
            program_copy.chmod(0o700)
        kubeconfig = self._credentials.write_kubeconfig(self.support_directory, SCHEDULER)
        env = self._build_environment(SCHEDULER, kubeconfig)
        process = Process(process_group, self.support_directory, SCHEDULER, [program_copy], env)
        process.start()
        return process

    def _has_current_program_copy(self) -> bool:
        program_copy = self.support_directory / SCHEDULER
        filecmp.clear_cache()  # It takes a file with the same size and modification time to be unchanged.
        executable = self.yunikorn.scheduler.get_executable()
        return program_copy.exists() and filecmp.cmp(executable, program_copy, shallow=False)

    def _compute_control_plane_digest(self) -> str:
        """The programs' paths name their versions. The source files have their flags and their configuration."""
        programs = [self._server_directory, tools.get_etcd(), tools.get_kwok()]
        source_files = [Path(local.__file__), Path(__file__), *sorted(MANIFESTS.glob("*.yaml"))]
        return _compute_digest([[str(path) for path in programs], [file.read_bytes() for file in source_files]])

    def _compute_scheduler_digest(self) -> str:
        return _compute_digest([self._build_environment(SCHEDULER, Path()), self.base_config])


def _compute_digest(document: object) -> str:
    return hashlib.sha256(msgspec.json.encode(document)).hexdigest()


def _adopt_process(name: str, claimed: ClaimedCluster, state: _KeptState) -> AdoptedProcess:
    kept = state.processes[name]
    return AdoptedProcess(name, kept.pid, claimed.descriptors[kept.descriptor_index], Path(kept.log_path))
