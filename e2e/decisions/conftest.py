"""Fixtures that several modules of this directory share."""

import pytest


@pytest.fixture
def configure(request, cluster, faults):
    """`cluster.configure`, followed by a restart in the "startup" case of `at_startup_and_by_reload`."""

    def configure_scheduler(settings=None, **partition):
        cluster.configure(settings, **partition)
        if request.param == "startup":
            faults.restart_scheduler()
        else:
            # The core reports new settings just before it applies them, and handles one reload at a time.
            cluster.configure()

    return configure_scheduler
