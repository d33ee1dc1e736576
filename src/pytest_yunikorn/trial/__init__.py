"""One execution on a cluster, from locking it to cleaning it up."""

from pytest_yunikorn.trial.testbed import Testbed
from pytest_yunikorn.trial.trial import Trial, TrialOptions, TrialResult, run_trial

__all__ = ["Testbed", "Trial", "TrialOptions", "TrialResult", "run_trial"]
