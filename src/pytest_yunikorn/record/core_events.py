"""The core's own events, from /ws/v1/events/batch. The codes are those of the scheduler interface's EventRecord."""

from enum import IntEnum

from pytest_yunikorn.record.objects import FrozenData
from pytest_yunikorn.record.resources import Resources


class ObjectType(IntEnum):
    """The kind of object that `CoreEvent.object_id` identifies."""

    REQUEST = 1
    APPLICATION = 2
    NODE = 3
    QUEUE = 4
    USER_OR_GROUP = 5


class ChangeType(IntEnum):
    """What happened to the object."""

    SET = 1
    ADD = 2
    REMOVE = 3


class ChangeDetail(IntEnum):
    """The detail codes that this package reads. Events with other codes are stored too."""

    NONE = 0
    REQUEST_CANCELLED = 100
    REQUEST_TIMED_OUT = 102
    APPLICATION_ALLOCATION = 200
    APPLICATION_REQUEST = 201
    APPLICATION_REJECTED = 202
    APPLICATION_NEW = 203
    APPLICATION_COMPLETING = 207
    APPLICATION_FAILING = 209
    APPLICATION_RESUMING = 211
    NODE_REMOVED = 300
    NODE_SCHEDULABLE = 302
    NODE_ALLOCATION = 303
    NODE_CAPACITY = 304
    NODE_OCCUPIED = 305
    NODE_RESERVATION = 306
    QUEUE_DYNAMIC = 401
    QUEUE_MAXIMUM = 403
    QUEUE_GUARANTEE = 404
    QUEUE_APPLICATION = 405
    ALLOCATION_PREEMPTED = 501
    ALLOCATION_TIMED_OUT = 502


class CoreEvent(FrozenData, frozen=True):
    """One event of the core. Within an epoch, `sequence` gives the order in which the core published them."""

    at: float
    # The number of scheduler restarts since the start of the run.
    epoch: int
    # None in a record migrated from format 1, which stored evictions only.
    sequence: int | None
    object_type: int = 0
    change_type: int = 0
    detail: int = 0
    object_id: str = ""
    reference_id: str = ""
    message: str = ""
    resource: Resources | None = None
