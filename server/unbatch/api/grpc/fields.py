"""Protobuf's outermost framing, for tensors that its library would copy and messages too slow to parse here.

A message is its fields end to end, in any order. So two messages joined are one, with the fields of both.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from unbatch_client.errors import InvalidArgument, TooLarge
from unbatch_client.wire.codec import Buffer

_MAX_FIELDS = 4096  # reading so many takes a few milliseconds
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_MAX_VARINT_BYTES = 10


class Field(NamedTuple):
    number: int
    whole: memoryview
    value: memoryview


def field_start(number: int, value_bytes: int) -> bytes:
    """What goes before a string or a nested message, in a field numbered below 16."""
    start = [number << 3 | _DELIMITED]
    while value_bytes >= 0x80:
        start.append(value_bytes & 0x7F | 0x80)
        value_bytes >>= 7
    return bytes([*start, value_bytes])


def outer_fields(message: Buffer) -> list[Field]:
    fields = list(islice(_read_fields(message), _MAX_FIELDS + 1))
    if len(fields) > _MAX_FIELDS:
        raise TooLarge(f"The message lists more than {_MAX_FIELDS} tensors and parameters.")
    return fields


def bytes_at(message: Buffer, path: Sequence[Container[int]]) -> int:
    """The size of the nested fields with these numbers. Among very many fields, it may count too few."""
    return sum(islice(_sizes_at(message, path), _MAX_FIELDS))


def _sizes_at(message: Buffer, path: Sequence[Container[int]]) -> Iterator[int]:
    """Gives a number for every field that it reads, so that its caller can bound the work."""
    for number, _, value in _read_fields(message):
        yield len(value) if number in path[0] and len(path) == 1 else 0
        if number in path[0] and len(path) > 1:
            yield from _sizes_at(value, path[1:])


def _read_fields(message: Buffer) -> Iterator[Field]:
    view, end = memoryview(message), 0
    while (start := end) < len(view):
        tag, value_start = _read_varint(view, start)
        wire_type = tag & 7
        if wire_type == _DELIMITED:
            length, value_start = _read_varint(view, value_start)
            end = value_start + length
        elif wire_type == _VARINT:
            _, end = _read_varint(view, value_start)
        elif wire_type in _FIXED_BYTES:
            end = value_start + _FIXED_BYTES[wire_type]
        else:
            raise _not_protobuf()
        if end > len(view):
            raise _not_protobuf()
        yield Field(tag >> 3, view[start:end], view[value_start:end])


def _read_varint(view: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for at, byte in enumerate(view[start : start + _MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << 7 * at
        if byte < 0x80:
            return number, start + at + 1
    raise _not_protobuf()


def _not_protobuf() -> InvalidArgument:
    return InvalidArgument("The message is not valid protobuf.")
