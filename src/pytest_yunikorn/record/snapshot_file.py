"""The snapshot file: one state of a cluster, redacted, as gzipped JSON."""

import gzip
import json
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record import validation
from pytest_yunikorn.record.anonymization import anonymize
from pytest_yunikorn.record.dump import Dump
from pytest_yunikorn.record.model import FindingKey, Record
from pytest_yunikorn.record.objects import TASK_GROUPS, Data, Node, Pod, VolumeClaim
from pytest_yunikorn.record.pairing import build_record
from pytest_yunikorn.record.redaction import redact
from pytest_yunikorn.settings import check_release

SNAPSHOT_KIND = "YuniKornSnapshot"
SNAPSHOT_FORMAT = 1


class _Header(Data):
    kind: str = ""
    format: int = 0


class SnapshotFile(Data):
    """The content of a snapshot file. A list is None if it was not collected. Field names are the stored keys."""

    kind: str
    format: int
    is_anonymized: bool
    # The cluster was read repeatedly, and all findings but `unconfirmed_findings` outlasted their grace period.
    is_live: bool
    unconfirmed_findings: list[FindingKey]
    inconclusive_reasons: list[str]
    dump: Dump
    pods: list[Pod] | None
    nodes: list[Node] | None
    claims: list[VolumeClaim] | None


def write_snapshot(record: Record, file: Path, *, with_pseudonyms: bool = False) -> None:
    """Write the final state of `record` to `file`. Only the fields that our structs declare can reach it."""
    if record.final is None or record.history is not None:
        raise InputError("A snapshot is taken of a live cluster, a state dump or another snapshot, not of a saved run.")
    snapshot = SnapshotFile(
        kind=SNAPSHOT_KIND,
        format=SNAPSHOT_FORMAT,
        is_anonymized=with_pseudonyms,
        is_live=record.is_live,
        unconfirmed_findings=record.unconfirmed_findings,
        inconclusive_reasons=record.inconclusive_reasons,
        dump=record.final.dump,
        pods=record.final.pods,
        nodes=record.final.nodes,
        claims=record.final.claims,
    )
    document = redact(_drop_foreign_annotations(msgspec.to_builtins(snapshot)))
    if with_pseudonyms:
        content = {key: document[key] for key in ("dump", "pods", "nodes", "claims", "unconfirmedFindings")}
        document |= anonymize(content)
    file.write_bytes(gzip.compress(msgspec.json.encode(document), compresslevel=6, mtime=0))


def is_snapshot(text: str) -> bool:
    """Return whether `text` is meant to be a snapshot, even if it is truncated."""
    if SNAPSHOT_KIND not in text:
        return False
    try:
        return msgspec.json.decode(text, type=_Header).kind == SNAPSHOT_KIND
    except (msgspec.DecodeError, RecursionError):
        return True


def parse_snapshot(name: str, text: str) -> Record:
    """Return the record in the `text` of the snapshot `name`. Raise `InputError` if it is invalid or too new."""
    try:
        stored_format = msgspec.json.decode(text, type=_Header).format
        if stored_format > SNAPSHOT_FORMAT:
            raise InputError(
                f"{name} has format {stored_format}, and this release reads up to {SNAPSHOT_FORMAT}: upgrade it."
            )
        snapshot = msgspec.json.decode(text, type=SnapshotFile)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{name} is a truncated or corrupt snapshot: {error}") from None
    check_release(snapshot.dump.version, name)
    validation.require_complete_dump(name, snapshot.dump)
    record = replace(
        build_record(snapshot.dump, snapshot.pods, snapshot.nodes),
        is_live=snapshot.is_live,
        unconfirmed_findings=snapshot.unconfirmed_findings,
        inconclusive_reasons=snapshot.inconclusive_reasons,
    )
    return record.with_claims(snapshot.claims)


@cache
def _is_allowed_annotation(key: str) -> bool:
    return bool(redact({"annotations": {key: ""}})["annotations"][key] == "")


def _drop_foreign_annotations(value: Any) -> Any:
    """Redaction would keep the key of each foreign annotation, and a fingerprint of its value."""
    if isinstance(value, list | tuple):
        return [_drop_foreign_annotations(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, entry in value.items():
        if key.lower() == "annotations" and isinstance(entry, dict):
            entry = {name: text for name, text in entry.items() if _is_allowed_annotation(name)}
        elif key == TASK_GROUPS and "annotations" in str(entry).lower():
            entry = _drop_placeholder_annotations(entry)
        result[key] = _drop_foreign_annotations(entry)
    return result


def _drop_placeholder_annotations(task_groups: str) -> str:
    try:
        return json.dumps(_drop_foreign_annotations(json.loads(task_groups)))
    except (ValueError, RecursionError):
        return task_groups  # Redaction removes it whole.
