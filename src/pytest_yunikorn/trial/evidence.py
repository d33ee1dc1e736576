"""Collects a trial's evidence. CI uploads it, so every file is redacted here before it is written."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_yunikorn.observe.error_log import HarnessErrorLog
from pytest_yunikorn.observe.recorder import Recorder
from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.verdict import Status, Verdict
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.redaction import Redactor, redact_command
from pytest_yunikorn.record.resources import format_resources
from pytest_yunikorn.record.store import RECORD_FILE
from pytest_yunikorn.report.html import write_test_page
from pytest_yunikorn.trial.directory import EvidenceKind, replace_evidence

# In seconds. A server that has failed may hang, and has already had its full timeout.
SHORT_TIMEOUT = 2


def write_evidence(directory: Path, record: Record, recorder: Recorder) -> None:
    """Archive the evidence in `directory` and write that of `record`. `missing.txt` lists what is unavailable."""
    errors = HarnessErrorLog()
    state_dump, texts = _fetch_diagnostics(record, recorder, errors)
    document = msgspec.to_builtins(replace(record, command=redact_command(record.command)))
    settings = recorder.backend.settings
    secret_values = [*settings.scheduler_environment.values(), settings.registry_credentials]
    redactor = Redactor(document, state_dump, secret_values=secret_values)
    record_json = msgspec.json.encode(redactor.redact_document(document))
    verdict = None
    with errors.capture("evaluating the oracles"):
        redacted_record = msgspec.json.decode(record_json, type=Record)
        verdict = evaluate_oracles(redacted_record)

    with replace_evidence(directory, _get_evidence_kind(record, verdict)) as staging_directory:
        (staging_directory / RECORD_FILE).write_bytes(record_json)
        if state_dump is not None:
            dump_json = msgspec.json.format(msgspec.json.encode(redactor.redact_document(state_dump)))
            (staging_directory / f"{directory.name}_ykFullStateDump.json").write_bytes(dump_json)
        for suffix, text in texts.items():
            (staging_directory / f"{directory.name}_{suffix}").write_text(redactor.redact_text(text), "utf-8")
        if verdict:
            with errors.capture("writing the report"):
                write_test_page(redacted_record, verdict, staging_directory)
        if messages := errors.get_messages():
            (staging_directory / "missing.txt").write_text(redactor.redact_text("\n".join(messages)) + "\n", "utf-8")


def _get_evidence_kind(record: Record, verdict: Verdict | None) -> EvidenceKind:
    if record.reproduced:
        return "xfailed"
    if record.failure or verdict is None or verdict.status is not Status.HOLDS:
        return "failed"
    return "passed"


def _fetch_diagnostics(record: Record, recorder: Recorder, errors: HarnessErrorLog) -> tuple[Any, dict[str, str]]:
    """Return the decoded state dump or None, and the text files by the suffix of their names."""
    rest = recorder.backend.rest
    text_sources: list[tuple[str, str, Callable[[], str]]] = [
        ("ykContainerLog.txt", "the log", lambda: recorder.read_log() or recorder.backend.scheduler.service.read_log()),
        ("ykGoroutines.txt", "the goroutine dump", lambda: rest.debug("stack").decode()),
        ("k8sClusterInfo.txt", "the cluster's objects", lambda: _format_cluster_info(recorder, errors)),
    ]
    original_timeout = rest.timeout
    if record.scheduler_failure:
        rest.timeout = SHORT_TIMEOUT
    state_dump = None
    with errors.capture("collecting the state dump"):
        state_dump = msgspec.json.decode(recorder.last_dump or rest.debug("fullstatedump"))
    texts = {}
    for suffix, description, fetch_text in text_sources:
        with errors.capture(f"collecting {description}"):
            texts[suffix] = fetch_text()
    rest.timeout = original_timeout
    return state_dump, texts


def _format_cluster_info(recorder: Recorder, errors: HarnessErrorLog) -> str:
    lines = [str(recorder.subject), "", "NODES"]
    for node in recorder.informers.list_nodes():
        restrictions = [f"{taint.key}:{taint.effect}" for taint in node.spec.taints]
        if node.spec.unschedulable:
            restrictions.append("cordoned")
        lines.append(f"{node.name}  {format_resources(node.capacity())}  {' '.join(restrictions)}")
    lines += ["", "PODS"]
    pods = recorder.informers.list_pods()
    for pod in pods:
        phase = "Terminating" if pod.terminating else pod.status.phase
        message = pod.status.condition("PodScheduled").message
        lines.append(f"{pod.ref}  {phase}  {pod.node or '-'}  {format_resources(pod.size())}  {pod.uid}  {message}")
    lines += ["", "EVENTS"]
    with errors.capture("listing the Kubernetes events"):
        for namespace in sorted({pod.metadata.namespace for pod in pods if not pod.foreign}):
            path = f"/api/v1/namespaces/{namespace}/events"
            for event in recorder.backend.api.get(path, params={"limit": 2000}, timeout=SHORT_TIMEOUT)["items"]:
                lines.append(f"{event['involvedObject'].get('name')}  {event.get('reason')}  {event.get('message')}")
    return "\n".join(lines) + "\n"
