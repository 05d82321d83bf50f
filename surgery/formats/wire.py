"""Protobuf's wire format, for what the library cannot do: reading and writing large fields without copying them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class Truncated(WireError):
    """The bytes end in the middle of a field."""


class Field(NamedTuple):
    """Where a field lies: its tag is at `start`, and its payload at `[begin:end]`."""

    number: int
    kind: int
    start: int
    begin: int
    end: int


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    number = shift = 0
    try:
        while (byte := data[position]) > 127:
            number |= (byte & 127) << shift
            shift += 7
            position += 1
            if shift > 63:
                raise WireError("a number is too long")
    except IndexError:
        raise Truncated("it ends in the middle of a number") from None
    return number | byte << shift, position + 1


def fields(data: bytes | memoryview, partial: bool = False) -> Iterator[Field]:
    """The fields of a message. With `partial`, the last one may reach past the end."""
    return map(Field._make, _spans(data, partial))


def _spans(data: bytes | memoryview, partial: bool = False) -> Iterator[tuple[int, int, int, int, int]]:
    position, size = 0, len(data)
    while position < size:
        tag, begin = data[position], position + 1
        if tag > 127:
            tag, begin = read_varint(data, position)
        kind = tag & 7
        if kind == BYTES and begin < size and data[begin] < 128:
            begin, end = begin + 1, begin + 1 + data[begin]
        elif kind == BYTES:
            length, begin = read_varint(data, begin)
            end = begin + length
        elif kind == VARINT:
            end = read_varint(data, begin)[1]
        elif kind in _FIXED_SIZES:
            end = begin + _FIXED_SIZES[kind]
        else:
            raise WireError("a field has no valid type")
        if tag < 8:
            raise WireError("a field has no valid number")
        if end > size and not partial:
            raise Truncated(f"at least {end - size:,} more bytes should follow")
        yield tag >> 3, kind, position, begin, end
        position = end


def split(data: memoryview, number: int) -> tuple[list[memoryview], bytes]:
    """Views of the payloads of one length-delimited field, and the rest of the message."""
    payloads, rest = [], []
    for found, kind, start, begin, end in _spans(data):
        if found == number and kind == BYTES:
            payloads.append(data[begin:end])
        else:
            rest.append(data[start:end])
    return payloads, b"".join(rest)


def payloads(data: memoryview, number: int) -> list[memoryview]:
    """Views of the payloads of one length-delimited field."""
    return [data[begin:end] for found, kind, _, begin, end in _spans(data) if found == number and kind == BYTES]


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@lru_cache(maxsize=4096)
def header(number: int, length: int) -> bytes:
    """What precedes a length-delimited payload."""
    return varint(number << 3 | BYTES) + varint(length)


def delimited(number: int, payload: bytes, trailing: int = 0) -> bytes:
    """A length-delimited field, of whose payload the last `trailing` bytes are written separately."""
    return header(number, len(payload) + trailing) + payload
