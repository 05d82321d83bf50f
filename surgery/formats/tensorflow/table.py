"""The sorted key-value table that a V1 checkpoint and the index of a V2 checkpoint are."""

from __future__ import annotations

from collections.abc import Iterator

from ..sniffing import TABLE_MAGIC
from ..wire import Truncated, WireError, read_varint
from .checksums import masked_crc

_FOOTER, _TRAILER = 48, 5
_PLAIN, _SNAPPY = 0, 1


def read_table(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    if len(data) < _FOOTER or data[-8:] != TABLE_MAGIC:
        raise Truncated("it does not end as a checkpoint does")
    footer = data[-_FOOTER:]
    after_meta_index = read_varint(footer, read_varint(footer, 0)[1])[1]
    for _, handle in _entries(_block(data, footer[after_meta_index:])):
        yield from _entries(_block(data, handle))


def _block(data: memoryview, handle: memoryview) -> memoryview:
    start, position = read_varint(handle, 0)
    end = start + read_varint(handle, position)[0]
    if end + _TRAILER > len(data):
        raise Truncated("a block lies past its end")
    if masked_crc(data[start : end + 1]) != int.from_bytes(data[end + 1 : end + _TRAILER], "little"):
        raise WireError("a block does not match its checksum")
    if data[end] not in (_PLAIN, _SNAPPY):
        raise WireError("a block is compressed in an unknown way")
    return decompress_snappy(data[start:end]) if data[end] == _SNAPPY else data[start:end]


def _entries(block: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")  # the restart points follow the entries
    key, position = b"", 0
    while position < end:
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        size, position = read_varint(block, position)
        key = key[:shared] + block[position : position + unshared]
        position += unshared + size
        yield key, block[position - size : position]


def decompress_snappy(data: memoryview) -> memoryview:
    """Raw Snappy, which releases up to 1.1 may use in the index of a sharded checkpoint."""
    size, position = read_varint(data, 0)
    out = bytearray()

    def number(width: int) -> int:
        nonlocal position
        position += width
        return int.from_bytes(data[position - width : position], "little")

    while position < len(data) and len(out) <= size:
        high, kind = divmod(number(1), 4)
        if kind == 0:
            length = (high if high < 60 else number(high - 59)) + 1
            out += data[position : (position := position + length)]
            continue
        length, distance = (high % 8 + 4, high // 8 << 8 | number(1)) if kind == 1 else (high + 1, number(2 * kind - 2))
        if not 0 < distance <= len(out):
            raise WireError("a compressed block is damaged")
        start = len(out) - distance
        out += (out[start : start + length] * (length // distance + 1))[:length]  # a copy may overlap its own result
    if len(out) != size:
        raise WireError("a compressed block is damaged")
    return memoryview(bytes(out))
