"""Decodes the live objects of a Go heap profile. The format is profile.proto in github.com/google/pprof."""

import gzip
from collections import defaultdict
from dataclasses import dataclass

# The field numbers of the messages Profile, Sample, Location, Line and Function.
_PROFILE_SAMPLE_TYPE, _PROFILE_SAMPLE, _PROFILE_LOCATION, _PROFILE_FUNCTION, _PROFILE_STRING = 1, 2, 4, 5, 6
_SAMPLE_LOCATION_ID, _SAMPLE_VALUE = 1, 2
_LOCATION_ID, _LOCATION_LINE = 1, 4
_LINE_FUNCTION_ID, _LINE_NUMBER = 1, 2
_FUNCTION_ID, _FUNCTION_NAME, _FUNCTION_FILE = 1, 2, 4
_VALUE_TYPE_NAME = 1
_WIRE_VARINT, _WIRE_LENGTH_DELIMITED = 0, 2


@dataclass(frozen=True)
class Frame:
    """One call in a stack."""

    function: str
    file: str
    line: int


@dataclass(frozen=True)
class HeapEntry:
    """The live objects that one call stack allocated. `stack` has the innermost frame first."""

    stack: list[Frame]
    object_count: int
    byte_count: int


class _Message:
    """The fields of a protobuf message, as raw bytes by field number."""

    def __init__(self, data: bytes) -> None:
        self.fields: defaultdict[int, list[bytes]] = defaultdict(list)
        offset = 0
        while offset < len(data):
            tag, start = _read_varint(data, offset)
            value, offset = _read_varint(data, start)
            wire_type = tag & 7
            if wire_type == _WIRE_LENGTH_DELIMITED:
                start = offset
                offset += value
            elif wire_type != _WIRE_VARINT:
                raise ValueError(f"the heap profile has the unexpected wire type {wire_type}")
            self.fields[tag >> 3].append(data[start:offset])

    def get_integers(self, field_number: int) -> list[int]:
        """Return a repeated integer field, whether it is packed or not."""
        data = b"".join(self.fields[field_number])
        values = []
        offset = 0
        while offset < len(data):
            value, offset = _read_varint(data, offset)
            values.append(value)
        return values

    def get_integer(self, field_number: int) -> int:
        """Return an integer field, which is omitted if it is 0."""
        values = self.get_integers(field_number)
        return values[-1] if values else 0

    def get_messages(self, field_number: int) -> list["_Message"]:
        """Return a repeated message field."""
        return [_Message(data) for data in self.fields[field_number]]


def decode_heap_profile(compressed_profile: bytes) -> list[HeapEntry]:
    """Return the entries of a response of /debug/pprof/heap that have live objects."""
    profile = _Message(gzip.decompress(compressed_profile))
    strings = [data.decode(errors="replace") for data in profile.fields[_PROFILE_STRING]]
    value_names = [strings[each.get_integer(_VALUE_TYPE_NAME)] for each in profile.get_messages(_PROFILE_SAMPLE_TYPE)]
    object_index = value_names.index("inuse_objects")
    byte_index = value_names.index("inuse_space")
    frames_by_location = _decode_locations(profile, strings)
    entries = []
    for data in profile.fields[_PROFILE_SAMPLE]:
        sample = _Message(data)
        values = sample.get_integers(_SAMPLE_VALUE)
        if not values[object_index]:
            continue
        stack = []
        for location_id in sample.get_integers(_SAMPLE_LOCATION_ID):
            stack += frames_by_location[location_id]
        entries.append(HeapEntry(stack, values[object_index], values[byte_index]))
    return entries


def _decode_locations(profile: _Message, strings: list[str]) -> dict[int, list[Frame]]:
    """A location has several frames where calls were inlined."""
    functions = {}
    for function in profile.get_messages(_PROFILE_FUNCTION):
        name = strings[function.get_integer(_FUNCTION_NAME)]
        functions[function.get_integer(_FUNCTION_ID)] = (name, strings[function.get_integer(_FUNCTION_FILE)])
    frames_by_location = {}
    for location in profile.get_messages(_PROFILE_LOCATION):
        frames = []
        for line in location.get_messages(_LOCATION_LINE):
            name, file = functions[line.get_integer(_LINE_FUNCTION_ID)]
            frames.append(Frame(name, file, line.get_integer(_LINE_NUMBER)))
        frames_by_location[location.get_integer(_LOCATION_ID)] = frames
    return frames_by_location


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset`, and the offset after it."""
    value = 0
    shift = 0
    while True:
        byte = data[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, offset
        shift += 7
