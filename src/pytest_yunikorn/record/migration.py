"""Converts stored files of older formats to the current ones, as decoded JSON.

Format 1 of a record stored events as sentences. Those sentences can no longer change, so they are parsed here.
"""

import re
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

_NODE_OPERATIONS = {
    "labelled": "label",
    "tainted": "taint",
    "untainted": "untaint",
    "cordoned": "cordon",
    "uncordoned": "uncordon",
    "resized": "resize",
    "deleted": "delete",
    "created again": "restore",
}
_FAULT = re.compile(
    r"the scheduler's (?P<call>\w+) of .+ was (?:held for (?P<delay>\S+) s|.+) "
    r"\(fault (?P<fault>\w+), (?:number )?(?P<count>\d+)(?: of (?P<times>\d+))?\)"
)
_DEADLOCK_HEADING = "its goroutines are stuck on locks, in:"


def migrate_record_from_1(record: Json) -> Json:
    """Convert a record.json of format 1 to format 2."""
    record["format"] = 2
    record["inconclusiveReasons"] = record.pop("doubts", [])
    record["unconfirmedFindings"] = [
        dict(zip(("oracle", "check", "object"), key.split(" ", 2), strict=True)) for key in record.pop("fleeting", [])
    ]
    if failure_text := record.pop("schedulerTrouble", ""):
        record["schedulerFailure"] = _convert_scheduler_failure(failure_text)
    if history := record.get("history"):
        steps = history.pop("steps", [])
        restart_times = [step["at"] for step in steps if step["kind"] == "restart"]

        def get_epoch(at: float) -> int:
            return len([restart_time for restart_time in restart_times if restart_time <= at])

        history["events"] = [{"at": step["at"]} | _convert_step(step, get_epoch(step["at"])) for step in steps]
        history["coreEvents"] = [
            {"at": each["at"], "epoch": get_epoch(each["at"]), "sequence": None, "detail": 501}
            | {"referenceId": each["uid"]}
            for each in history.pop("evictions", [])
        ]
    return record


def _convert_scheduler_failure(text: str) -> Json:
    heading, *lines = text.split("\n")
    if heading == _DEADLOCK_HEADING:
        return {"kind": "deadlock", "blockedStacks": [line.split(" < ") for line in lines]}
    detail = heading.removesuffix(". Its last lines:")
    return {"kind": "hang" if " hangs (" in detail else "exit", "detail": detail, "logTail": lines}


def _convert_step(step: Json, epoch: int) -> Json:
    text, objects = step["text"], step.get("objects", [])
    if step["kind"] == "restart":
        return {"type": "schedulerRestarted"}
    if step["kind"] == "fault":
        return _convert_fault(text, objects)
    if objects and objects[0].startswith("node/"):
        node, _, operation = text.partition(" was ")
        return {"type": "nodeChanged", "node": node, "operation": _NODE_OPERATIONS[operation]}
    if objects:
        return {"pod": objects[0]} | _convert_pod_step(text)
    if match := re.fullmatch(r"(\d+) nodes were added, each with (.*)", text):
        capacity = {name: int(amount) for name, amount in re.findall(r"(\S+)=(-?\d+)", match[2])}
        return {"type": "nodesAdded", "count": int(match[1]), "capacity": capacity}
    if match := re.fullmatch(r"(\w+) (\S+) was created", text):
        return {"type": "workloadCreated", "kind": match[1], "name": match[2]}
    if match := re.fullmatch(r"(\S+) was deleted by the test", text):
        return {"type": "workloadDeleted", "name": match[1]}
    if text.startswith("the core's event ring overflowed"):
        return {"type": "coreEventGap", "cause": "overflow", "epoch": epoch}
    raise ValueError(f"unknown step {text!r}")


def _convert_pod_step(text: str) -> Json:
    if match := re.fullmatch(r"\S+ was submitted to (.*)", text):
        return {"type": "podSubmitted", "queue": match[1]}
    if match := re.fullmatch(r"\S+ was bound to (\S+) by the test", text):
        return {"type": "podBoundByTest", "node": match[1]}
    for suffix, event_type in (
        (" was edited", "podPatched"),
        (" was deleted by the test", "podDeleted"),
        (" timed out", "placeholdersTimedOut"),
    ):
        if text.endswith(suffix):
            return {"type": event_type}
    raise ValueError(f"unknown step {text!r}")


def _convert_fault(text: str, objects: list[str]) -> Json:
    if match := re.fullmatch(r"(\S+) flapped \(fault node_flap, (\w+)\)", text):
        return {"type": "nodeFlapped", "node": match[1], "method": match[2], "pods": objects[1:]}
    if match := re.fullmatch(r"the scheduler's watch on (\S+) was held \(then: (\w+)\)", text):
        return {"type": "watchHeld", "resource": match[1], "recovery": match[2]}
    if match := _FAULT.fullmatch(text):
        return {
            "type": "callFaulted",
            "pod": objects[0],
            "call": match["call"],
            # The webhook's faults are named for their effect and their call, as in deny_bind.
            "effect": match["fault"].removesuffix(f"_{match['call']}"),
            "fault": match["fault"],
            "count": int(match["count"]),
            "times": int(match["times"]) if match["times"] else None,
            "delay": float(match["delay"] or 0),
        }
    raise ValueError(f"unknown fault {text!r}")


# By file name, the function that converts each old format to the next one.
MIGRATIONS: dict[str, dict[int, Callable[[Json], Json]]] = {"record.json": {1: migrate_record_from_1}}
