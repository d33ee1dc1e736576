"""The scheduler's life cycle. Every start, kill and restart goes through `SchedulerProcess`."""

from collections.abc import Callable

from pytest_yunikorn.cluster.rest import SchedulerRest
from pytest_yunikorn.cluster.services import Service


class SchedulerProcess:
    """The scheduler as a child process or a pod. `service` gives its name, log and exit status."""

    def __init__(self, service: Service, rest: SchedulerRest, wait_until_ready: Callable[[], None]) -> None:
        self.service = service
        self._original_service = service
        self.wait_until_ready = wait_until_ready
        # Every REST request takes this lock, so none observes the downtime of a restart on another thread.
        self.lock = rest.lock
        # No record has the running process's log from this offset on.
        self.unrecorded_log_offset = 0.0

    def start(self) -> None:
        """Start the scheduler, replacing one that still runs, and return without waiting for it."""
        with self.lock:
            self.service.stop()
            self.service.start()

    def stop(self) -> None:
        """Stop the scheduler, and wait for it to exit."""
        self.service.stop()

    def restart(self, while_stopped: Callable[[], object] | None = None, service: Service | None = None) -> None:
        """Kill the scheduler, call `while_stopped`, and return once the new process has recovered its nodes.

        The new process is `service`, and by default the build that the cluster started with.
        """
        with self.lock:
            self.service.stop()
            self.service = service or self._original_service
            self.unrecorded_log_offset = self.service.get_log_offset()
            if while_stopped:
                while_stopped()
            self.service.start()
            self.wait_until_ready()
