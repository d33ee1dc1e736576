"""What the plugin learns about one test. It travels on the test's reports, so it reaches xdist's controller."""

from dataclasses import dataclass, field

import pytest

SHARED_FIXTURES = ("class_cluster", "module_cluster")
EXCLUSIVE_FIXTURES = ("faults", "proxy", "admission")
CLUSTER_FIXTURES = ("cluster", *SHARED_FIXTURES, *EXCLUSIVE_FIXTURES)


@dataclass
class Facts:
    """The fields that `TestResult` and `Run` also have mean the same here."""

    subject: str = ""
    release: str = ""
    evidence: str = ""
    advisory: str = ""
    bugs: dict[str, str] = field(default_factory=dict)
    cause: str = ""
    repetition_of: str = ""

    def list_junit_properties(self) -> list[tuple[str, str]]:
        """Return the properties for the test's JUnit entry."""
        properties = {
            "yunikorn": self.subject,
            "yunikorn_release": self.release,
            "yunikorn_evidence": self.evidence,
            "yunikorn_advisory": self.advisory,
        }
        properties |= {f"yunikorn_bug {bug_id}": outcome for bug_id, outcome in self.bugs.items()}
        return [(name, value) for name, value in properties.items() if value]


FACTS = pytest.StashKey[Facts]()


def get_facts(item: pytest.Item) -> Facts:
    """Return the facts of `item`, creating them on first use."""
    return item.stash.setdefault(FACTS, Facts())


def uses_fixture(item: pytest.Item, *names: str) -> bool:
    """Return whether `item` is known to use any of the fixtures `names`, directly or through another."""
    return not set(names).isdisjoint(getattr(item, "fixturenames", ()))
