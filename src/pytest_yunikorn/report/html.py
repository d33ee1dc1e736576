"""Renders self-contained pages, which have no script and load nothing."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from pytest_yunikorn.known_bugs import attribute_findings
from pytest_yunikorn.oracles.verdict import Verdict
from pytest_yunikorn.record.events import get_object_name
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.resources import format_resources
from pytest_yunikorn.record.store import redact_text
from pytest_yunikorn.report.charts import Charts
from pytest_yunikorn.report.log_excerpts import SchedulerLog
from pytest_yunikorn.report.preemption import build_preemption_details
from pytest_yunikorn.report.text import find_related_faults, format_attribution, format_exemptions, format_summary
from pytest_yunikorn.state.cluster_state import ClusterState
from pytest_yunikorn.state.pod_views import PodViews

PAGE = "report.html"
MAX_FINDINGS_PER_ORACLE = 10
MAX_POD_ROWS = 30


@dataclass(frozen=True)
class Cell:
    """A table cell, which may be highlighted."""

    text: str
    is_highlighted: bool


def write_page(template: str, directory: Path, **values: object) -> Path:
    """Render `template` with `values` as the report.html of `directory`, and return that file."""
    page = directory / PAGE
    page.write_text(_load_templates().get_template(template).render(values), encoding="utf-8")
    return page


def write_test_page(record: Record, verdict: Verdict, directory: Path) -> Path:
    """Write the page of one record."""
    state, findings = ClusterState(record), verdict.findings
    refs_at_fault = list(dict.fromkeys(ref for finding in findings for ref in finding.objects))
    charts = Charts(state) if record.history else None
    log = SchedulerLog(record)
    fault_excerpts = log.build_fault_excerpts(set(refs_at_fault))
    fault_anchors = {excerpt.fault_index: excerpt.anchor for excerpt in fault_excerpts}
    return write_page(
        "test.html",
        directory,
        record=record,
        verdict=verdict,
        summary=format_summary(verdict),
        max_findings=MAX_FINDINGS_PER_ORACLE,
        find_faults=lambda finding: find_related_faults(finding, record),
        attribution_lines=format_attribution(attribute_findings(verdict.violations, record)),
        exemption_lines=format_exemptions(verdict),
        charts=charts,
        timeline=charts.build_timeline(set(refs_at_fault), fault_anchors) if charts else None,
        view_rows=_build_view_rows(state, refs_at_fault),
        build_preemption_details=lambda finding: build_preemption_details(state, finding),
        fault_excerpts=fault_excerpts,
        log_excerpt=log.build_object_excerpt(findings[0].objects[0] if findings else ""),
    )


@cache
def _load_templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: redact_text(value) if type(value) is str else value,
    )
    templates.filters["short"] = lambda ref: get_object_name(ref) if ref.startswith("pod/") else ref
    templates.filters["resources"] = format_resources
    return templates


def _build_view_rows(state: ClusterState, refs: list[str]) -> dict[str, list[Cell]]:
    if state.record.final is None:
        return {}
    uids_by_ref = {ref: uid for uid, ref in state.pod_refs.items()}
    pod_refs = [ref for ref in refs if ref in uids_by_ref][:MAX_POD_ROWS]
    return {ref: _build_view_cells(state.get_pod_views(uids_by_ref[ref])) for ref in pod_refs}


def _build_view_cells(pod: PodViews) -> list[Cell]:
    """Return the API's, the core's and the shim's view, each highlighted if it disagrees with the API."""
    core_nodes = {pod.listing_node, pod.allocation.node_id} if pod.allocation else {pod.listing_node}
    is_pending = pod.api_pod is not None and not pod.bound_node
    core_differs = pod.has_api_view and core_nodes != {pod.bound_node}
    if (is_pending and not pod.is_known_to_core) or (pod.allocation and pod.allocation.preempted):
        core_differs = True
    shim_differs = pod.has_api_view and pod.assignment is not None and pod.assigned_node != pod.bound_node
    texts = pod.describe()
    return [
        Cell(texts.get("API", "not collected"), False),
        Cell(texts["core"], core_differs),
        Cell(texts.get("shim", "not collected"), shim_differs),
    ]
