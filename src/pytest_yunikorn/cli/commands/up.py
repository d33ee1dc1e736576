"""Start a cluster for manual use, until interrupted."""

import dataclasses
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from pytest_yunikorn.cli.options import add_cluster_arguments, get_settings
from pytest_yunikorn.cluster.admission import require_admission
from pytest_yunikorn.cluster.backend import SIMULATED_LABEL, Backend
from pytest_yunikorn.cluster.services import format_log_tail
from pytest_yunikorn.cluster.shared_scheduler import serve_restart_request
from pytest_yunikorn.errors import ClusterError
from pytest_yunikorn.settings import NO_SHIM_NOTICE, Settings
from pytest_yunikorn.trial import Testbed, Trial, TrialOptions
from pytest_yunikorn.trial.access import format_access_lines

POLL_INTERVAL = 0.2
EXTERNAL_USERS_KEY = "admissionController.accessControl.externalUsers"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_cluster_arguments(parser)


def run_command(arguments: Namespace) -> int:
    """Run the command and return its exit status."""
    with Testbed(_allow_user_annotations(get_settings(arguments))) as testbed, suppress(KeyboardInterrupt):
        backend = testbed.backend
        trial = Trial(testbed, TrialOptions("up"))
        # Pods with no toleration must be able to run on these.
        for node in trial.start().nodes(2, slots=16 if backend.workers else 80):
            node.untaint(SIMULATED_LABEL)
        trial.recorder.stop()
        if backend.yunikorn.admission:  # As in a default installation.
            require_admission(backend, "default")
        print(testbed.subject)
        if not testbed.subject.has_shim:
            print(NO_SHIM_NOTICE)
        print(*format_access_lines(backend), sep="\n")
        print("Ctrl-C stops it.", flush=True)
        _supervise_processes(backend)
    return 0


def _allow_user_annotations(settings: Settings) -> Settings:
    """Let the administrator submit pods for any user, unless the options say who may."""
    if settings.cluster == "existing" or EXTERNAL_USERS_KEY in settings.user_config.data:
        return settings
    default_entry = f"{EXTERNAL_USERS_KEY}=^kubernetes-admin$"
    return dataclasses.replace(settings, yunikorn_set=(default_entry, *settings.yunikorn_set))


def _supervise_processes(backend: Backend) -> None:
    """Restart the scheduler on request. Raises ClusterError once a process of the cluster exits by itself."""
    while not (exit_status := backend.scheduler.service.get_exit_state()):
        backend.check_alive()
        time.sleep(POLL_INTERVAL)
        serve_restart_request(backend)
    raise ClusterError(format_log_tail(backend.scheduler.service, exit_status))
