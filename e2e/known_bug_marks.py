"""`known_bug` marks that several test modules share."""

import pytest

# Any test that restarts the scheduler can trigger this bug on 1.6.
RESTART_RESETS_SUBMISSION_TIMES = pytest.mark.known_bug(
    "YUNIKORN-2772", violates="RESTART", on="app/*", incidental=True
)
# Any test with a rejected application, or a gang with a priority class, can trigger this race on 1.6.0.
APPLICATION_STARTS_WITHOUT_POD = pytest.mark.known_bug(
    "YUNIKORN-2910", violates=["PROGRESS", "G3"], on="pod/*", incidental=True
)


def build_bug_and_control(bug_id, bug_value, control_value, *, violates, on):
    """Return two test parameters: `bug_value`, which is marked as reproducing `bug_id`, and `control_value`."""
    mark = pytest.mark.known_bug(bug_id, violates=violates, on=on)
    return [pytest.param(bug_value, marks=mark, id="bug"), pytest.param(control_value, id="control")]
