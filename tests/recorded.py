"""The runs in fixtures/recorded, which real YuniKorn releases produced.

To renew them, give this script the directories of runs made with `--yunikorn-evidence always`.
"""

import gzip
import json
import sys
from pathlib import Path

import msgspec

from pytest_yunikorn.oracles import registry
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.record.store import RECORD_FILE, load_record, load_run

RECORDING_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "recorded"
# A short name, then the suffix of the test's name and the releases to record it on.
ALL, NEWEST = ("1.6.0", "1.7.0", "1.8.0", "1.9.0"), ("1.9.0",)
RECORDING_SOURCES = {
    "gang": ("test_control[Hard]", ALL),
    "preemption": ("test_priority_queue_evicts_exactly_one_pod", ALL),
    "hard-timeout": ("test_timeout_expiry[Hard]", NEWEST),
    "soft-timeout": ("test_timeout_expiry[Soft]", NEWEST),
    "placeholders": ("test_originator_survives_a_restart", NEWEST),
    "foreign": ("test_foreign_pod_occupies_its_node[control]", NEWEST),
    "quota": ("test_reduction_by_one_whole_pod_is_enforced", NEWEST),
    "reservation": ("test_daemon_pod_that_fits_runs_beside_one_that_does_not[bug]", NEWEST),
    "victim": ("test_originator_is_protected_over_an_ordinary_pod", NEWEST),
    "bug-2884": ("test_failed_bind_is_repeated", NEWEST),
    "bug-3355": ("test_placeholder_is_not_readopted_after_a_failed_bind[Soft]", NEWEST),
    "bug-3375": ("test_node_flap[Hard]", NEWEST),
    "bug-3382": ("test_delete_failure[Hard]", NEWEST),
    "bug-2808": ("test_low_priority_reservation_does_not_block_preemption", NEWEST),
    "bug-3317": ("test_foreign_pod_occupies_its_node[bug]", ("1.8.0",)),
    "bug-3285": ("test_child_queue_keeps_inherited_properties[bug]", ("1.8.0",)),
    "bug-3089": ("test_deleted_pod_does_not_leak_its_application[bug]", ("1.8.0",)),
    "bug-2978": ("test_pod_is_bound_to_the_node_of_its_allocation[bug]", ("1.6.0",)),
    "bug-3039": ("test_pod_level_and_container_requests_are_accounted[bug]", ("1.6.0",)),
}
# The recordings have format 1, which lacks the core's events. Oracles that need those have constructed histories.
RECORDED_ORACLES = {each.name for each in vars(registry).values() if isinstance(each, registry.Oracle)}
NAMES = [f"{name}-{release}" for name, (_, releases) in RECORDING_SOURCES.items() for release in releases]
HEALTHY_NAMES = [name for name in NAMES if not name.startswith("bug-")]
FAULTY_NAMES = [name for name in NAMES if name.startswith("bug-")]


def load_recording(name) -> Record:
    return load_record(RECORDING_DIRECTORY / f"{name if name in NAMES else name + '-1.9.0'}.record.json.gz")


def read_raw_dump(name) -> bytes:
    return gzip.decompress((RECORDING_DIRECTORY / f"{name}.dump.json.gz").read_bytes())


def build_kubectl_list(record) -> dict:
    objects_by_kind = [("Pod", record.final.pods), ("Node", record.final.nodes)]
    items = [
        {"apiVersion": "v1", "kind": kind} | json.loads(msgspec.json.encode(each))
        for kind, objects in objects_by_kind
        for each in objects
    ]
    return {"apiVersion": "v1", "items": items, "kind": "List"}


def _save_recording(evidence_directory: Path, name: str) -> None:
    record = load_record(evidence_directory / RECORD_FILE)
    record.subject.source, record.command = record.subject.release, f"pytest '{record.name}'"
    record.history.log = "".join(line for line in record.history.log.splitlines(True) if "/tmp/" not in line)
    (dump,) = evidence_directory.glob("*_ykFullStateDump.json")
    for kind, content in ("record", msgspec.json.encode(record)), ("dump", dump.read_bytes()):
        (RECORDING_DIRECTORY / f"{name}.{kind}.json.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    for run_directory in map(Path, sys.argv[1:]):
        run = load_run(run_directory)
        for name, (suffix, releases) in RECORDING_SOURCES.items():
            for test in run.tests if run.release in releases else []:
                if test.name.endswith(f"::{suffix}"):
                    _save_recording(run_directory / test.evidence, f"{name}-{run.release}")
