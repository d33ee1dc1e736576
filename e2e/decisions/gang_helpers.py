"""Gangs that several test modules submit."""

from pytest_yunikorn import TaskGroup


def submit_gang_that_times_out(queue, name, style):
    """Submit and return a gang that times out 1 s after the test adds its first node."""
    task_groups = [TaskGroup("placed", 1), TaskGroup("blocked", 1, blocked=True)]
    gang = queue.submit_gang(name, task_groups=task_groups, style=style, timeout=1, with_members=False)
    # A placeholder that reached the core after the timeout would stay pending: YUNIKORN-3332.
    for placeholder in gang.wait_placeholders(pending=2):
        placeholder.wait_asking()
    return gang
