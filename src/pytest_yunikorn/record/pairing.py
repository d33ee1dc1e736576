"""Builds a record from a state dump and, optionally, the API's pods and nodes."""

from pytest_yunikorn.record import validation
from pytest_yunikorn.record.dump import Dump
from pytest_yunikorn.record.model import RECORD_FORMAT, Record, Snapshot, SystemUnderTest
from pytest_yunikorn.record.objects import Node, Pod, get_latest_timestamp
from pytest_yunikorn.record.timing import BUSY_ALLOWANCE, CollectionTimes, get_cached_timestamp
from pytest_yunikorn.settings import check_release, format_newer_release_notice

# The seconds by which a dump and a list may be apart: two consecutive commands, plus clock skew.
MAX_COLLECTION_GAP = 60


def build_record(dump: Dump, pods: list[Pod] | None = None, nodes: list[Node] | None = None) -> Record:
    """Return a record without a history. Raise if the scheduler is starting or the objects are of another cluster."""
    validation.require_same_cluster(dump, pods or [], nodes or [])
    validation.require_started_scheduler(dump, nodes)
    release = check_release(dump.version, "The dump")
    subject = SystemUnderTest(format_newer_release_notice(dump.version), release, has_shim=dump.version != "embedded")
    return Record(RECORD_FORMAT, subject=subject, final=Snapshot(dump.timestamp / 1e9, dump, pods, nodes))


def build_paired_record(dump: Dump, objects: list[Pod | Node]) -> Record:
    """Return the record of a dump and of `objects` from files, which may repeat objects, be filtered or be stale."""
    pods = list({item.uid: item for item in objects if isinstance(item, Pod)}.values())
    nodes = list({item.name: item for item in objects if isinstance(item, Node)}.values())
    record = build_record(dump, pods, nodes or None)
    validation.require_unfiltered_pods(dump, pods)
    if reason := _describe_excessive_gap(dump, objects):
        record = build_record(dump)
        record.inconclusive_reasons.append(f"{reason}: collect both again, one directly after the other")
    elif reason := _describe_unexplained_pods(dump, pods):
        record.inconclusive_reasons.append(reason)
    return record


def _describe_unexplained_pods(dump: Dump, pods: list[Pod]) -> str:
    """Describe pods that only one file has, if churn is an unlikely cause and the files cannot prove a fault."""
    if dump.rm_diagnostics.cache is None:
        return ""
    times = CollectionTimes(Snapshot(dump.timestamp / 1e9, dump, pods))
    if times.departed_uids and times.latest_list_time < times.dump_time - BUSY_ALLOWANCE:
        return (
            f"the dump has {len(times.departed_uids)} old pods that the earlier objects lack: "
            "either the objects are filtered, or the scheduler missed their deletion"
        )
    if times.is_list_later:
        return ""
    # A shim that has stopped watching has no recent pod, however busy the cluster is.
    latest_cached_time = max([dump.started, *map(get_cached_timestamp, times.cached_pods.values())])
    if latest_cached_time > times.dump_time - BUSY_ALLOWANCE:
        return ""
    one_sided_uids = times.cached_pods.keys() - times.listed_pods.keys()
    for pod in times.uncached_pods:
        if latest_cached_time < pod.created < times.dump_time - BUSY_ALLOWANCE:
            one_sided_uids.add(pod.uid)
    if not one_sided_uids:
        return ""
    return (
        f"{len(one_sided_uids)} pods of an idle cluster are in only one of the files: either they were deleted "
        "between the two, or the scheduler's cache is stale. Collect both again, or check the live cluster"
    )


def _describe_excessive_gap(dump: Dump, objects: list[Pod | Node]) -> str:
    """Return the evidence that `dump` and `objects` are more than `MAX_COLLECTION_GAP` apart, or ""."""
    dump_time = dump.timestamp / 1e9
    latest_object_time = max(map(get_latest_timestamp, objects), default=dump_time)
    if latest_object_time > dump_time + MAX_COLLECTION_GAP:
        return f"the objects were collected at least {latest_object_time - dump_time:.0f} s after the dump"
    listed_uids = {item.metadata.uid for item in objects}
    cache = dump.rm_diagnostics.cache
    for pod in cache.pods.values() if cache else ():
        if pod.uid not in listed_uids and pod.created > latest_object_time + MAX_COLLECTION_GAP:
            return f"the dump has a pod that is {pod.created - latest_object_time:.0f} s newer than every object"
    return ""
