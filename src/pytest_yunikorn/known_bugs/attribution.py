"""The one function that decides whether findings are known bugs, for marks, the explorer and `check`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pytest_yunikorn.known_bugs.bug import BUGS, Bug
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.model import FindingKey, Record
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.inputs import MissingInput


@dataclass(frozen=True)
class Attribution:
    """Which known bugs explain a list of findings."""

    # The bugs whose cause some finding shows, and that the build can have.
    bugs: list[Bug]
    # The bugs whose cause an unattributed finding shows, although the build should not have them.
    regressions: list[Bug]
    # The findings that have an object which none of `bugs` explains.
    unattributed: list[Finding]
    # For each finding, the bugs of which it is the cause or a consequence, whether or not the build can have them.
    bugs_by_finding: dict[FindingKey, list[Bug]]

    @property
    def is_known(self) -> bool:
        """Whether there are findings, and every one is attributed to a bug that the build can have."""
        return bool(self.bugs) and not self.unattributed


def attribute_findings(findings: Sequence[Finding], record: Record, assumed: Collection[Bug] = ()) -> Attribution:
    """Attribute `findings` of `record` to known bugs. The build is taken to have the bugs `assumed` in any case."""
    state = ClusterState(record)
    bugs, impossible_bugs = [], []
    bugs_by_finding: dict[FindingKey, list[Bug]] = {finding.key: [] for finding in findings}
    attributed_refs: list[set[str]] = [set() for _ in findings]
    for bug in sorted(BUGS.values(), key=lambda bug: bug.id):
        explained_refs = _find_explained_objects(bug, findings, state)
        if not explained_refs:
            continue
        is_possible = bug.affects(record.subject) or bug in assumed
        if is_possible:
            bugs.append(bug)
        else:
            impossible_bugs.append(bug)
        for index, refs in explained_refs.items():
            bugs_by_finding[findings[index].key].append(bug)
            if is_possible:
                attributed_refs[index] |= refs
    unattributed = [each for each, refs in zip(findings, attributed_refs, strict=True) if not refs >= set(each.objects)]
    suspects = {bug for finding in unattributed for bug in bugs_by_finding[finding.key]}
    return Attribution(bugs, [bug for bug in impossible_bugs if bug in suspects], unattributed, bugs_by_finding)


def select_notable_findings(findings: Sequence[Finding], record: Record) -> list[Finding]:
    """Return `findings` without the advisory ones that show a pervasive bug."""
    state = ClusterState(record)
    pervasive_bugs = [bug for bug in BUGS.values() if bug.pervasive]
    return [
        finding
        for finding in findings
        if not finding.advisory or not any(bug.cause(finding, state) for bug in pervasive_bugs)
    ]


def _find_explained_objects(bug: Bug, findings: Sequence[Finding], state: ClusterState) -> dict[int, set[str]]:
    """Return, by index in `findings`, the objects of each finding that `bug` explains as cause or as consequence."""
    explained_refs = {}
    for index, finding in enumerate(findings):
        try:
            if bug.cause(finding, state):
                explained_refs[index] = set(finding.objects)
        except MissingInput:
            continue  # The record cannot show this cause.
    causes = [findings[index] for index in explained_refs]
    for consequence in bug.consequences if causes else ():
        try:
            affected_refs = {ref for cause in causes for ref in consequence.find_objects(cause, state)}
        except MissingInput:
            continue
        for index, finding in enumerate(findings):
            if consequence.matches(finding) and (refs := affected_refs.intersection(finding.objects)):
                explained_refs.setdefault(index, set()).update(refs)
    return explained_refs
