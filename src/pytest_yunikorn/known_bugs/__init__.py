"""YuniKorn's known bugs, and the attribution of findings to them. No oracle depends on this package."""

from pytest_yunikorn.known_bugs.attribution import Attribution, attribute_findings, select_notable_findings
from pytest_yunikorn.known_bugs.bug import BUGS, Bug
from pytest_yunikorn.known_bugs.catalog import import_catalog
from pytest_yunikorn.known_bugs.expectation import Expectation, Outcome, assess_expectations

__all__ = [
    "BUGS",
    "Attribution",
    "Bug",
    "Expectation",
    "Outcome",
    "assess_expectations",
    "attribute_findings",
    "select_notable_findings",
]

import_catalog()
