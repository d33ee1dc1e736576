"""No decision depends on the text of one of our own messages."""

import re

from pytest_yunikorn.explorer.coverage import compute_coverage
from pytest_yunikorn.explorer.symptom import build_symptom
from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.findings import Finding, Message
from pytest_yunikorn.record.events import HistoryEvent
from pytest_yunikorn.record.store import RECORD_FILE, load_record
from pytest_yunikorn.report.html import write_test_page
from pytest_yunikorn.state.pod_views import PodViews
from tests.format_1 import extract_format_1_files
from tests.recorded import NAMES, load_recording


def list_subclasses(base):
    return [base, *(each for subclass in base.__subclasses__() for each in list_subclasses(subclass))]


def list_decisions(record, directory):
    """Return everything that is decided about a record, and the text of its page."""
    verdict = evaluate_oracles(record)
    attribution = attribute_findings(verdict.findings, record)
    page = write_test_page(record, verdict, directory).read_text()
    decisions = (
        verdict.status,
        [finding.key for finding in verdict.findings],
        [bug.id for bug in attribution.bugs],
        attribution.is_known,
        build_symptom(verdict.findings, record) if verdict.findings else None,
        compute_coverage(record),
        [re.sub(r' title="[^"]*"', "", tag) for tag in re.findall(r"<[^>]+>", page)],
    )
    return decisions, page


def test_replacing_every_message_changes_no_decision(tmp_path, monkeypatch):
    files = sorted(extract_format_1_files(tmp_path).rglob(RECORD_FILE))
    records = [*map(load_record, files), *map(load_recording, NAMES)]
    before = [list_decisions(record, tmp_path) for record in records]
    for finding_type in list_subclasses(Finding):
        monkeypatch.setattr(finding_type, "describe", lambda _: Message("a", "b", "c"))
    for event_type in list_subclasses(HistoryEvent):
        monkeypatch.setattr(event_type, "describe", lambda _: "d")
    monkeypatch.setattr(PodViews, "describe", lambda _: {"API": "e", "core": "f", "shim": "g"})
    after = [list_decisions(record, tmp_path) for record in records]
    assert [decisions for decisions, _ in after] == [decisions for decisions, _ in before]
    changed_pages = [new for (_, old), (_, new) in zip(before, after, strict=True) if new != old]
    assert len(changed_pages) > 50
