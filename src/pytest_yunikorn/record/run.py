"""The outcomes of one pytest run, stored beside its evidence directories. Field names are the stored JSON keys."""

from pytest_yunikorn.record.objects import Data

RUN_FILE = "run.json"
RUN_FORMAT = 1


class TestResult(Data):
    """One test that uses a cluster. `outcome` is failed, xfailed, skipped or passed."""

    name: str
    outcome: str
    seconds: float
    # The evidence directory, relative to the run's.
    evidence: str = ""
    # The summary of the first advisory finding.
    advisory: str = ""
    # The `Outcome` value of each known bug that the test's marks name.
    bugs: dict[str, str] = {}
    # For a failure: the known bugs, the violated oracles or the exception's type. For a skip: its reason.
    cause: str = ""
    # If the test was repeated, the id that its repetitions share.
    repetition_of: str = ""


class Run(Data):
    """One pytest run. `subject` describes the tested build, and is empty if no cluster started."""

    format: int
    subject: str
    tests: list[TestResult]
    release: str = ""
    has_shim: bool = True
    # Why the run is incomplete, or failed for a reason that `tests` does not show.
    error: str = ""
