"""CRC-32C, which guards checkpoints. The standard library has only another polynomial.

A CRC is linear, so NumPy can compute it as a tree: at each level, neighbouring spans merge by advancing the first
over the length of the second.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ...ir import Array

_POLYNOMIAL = 0x82F63B78
_ALL_ONES = 0xFFFFFFFF
_MASK_DELTA = 0xA282EAD8
_CHUNK_BYTES = 1 << 19  # stays in the processor's cache
_SMALL = 256


@cache
def _byte_table() -> list[int]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ np.where(table & 1, np.uint32(_POLYNOMIAL), np.uint32(0))
    return table.tolist()


def _bytewise(state: int, data: bytes | memoryview) -> int:
    table = _byte_table()
    for byte in data:
        state = table[(state ^ byte) & 255] ^ (state >> 8)
    return state


@cache
def _tables(level: int) -> Array:
    """For each byte of a state, what it turns into after 2**level words of zeros."""
    if level:
        half = _tables(level - 1)
        return _advance(half.reshape(-1), level - 1).reshape(4, 256)
    return np.array([[_bytewise(byte << 8 * place, bytes(4)) for byte in range(256)] for place in range(4)], "<u4")


def _advance(states: Array, level: int) -> Array:
    tables, parts = _tables(level), states[:, None].view(np.uint8)
    return (
        tables[0].take(parts[:, 0])
        ^ tables[1].take(parts[:, 1])
        ^ tables[2].take(parts[:, 2])
        ^ tables[3].take(parts[:, 3])
    )


def _wordwise(state: int, data: memoryview) -> int:
    count = len(data) // 4
    words = np.zeros(1 << (count - 1).bit_length(), "<u4")  # zeros in front change nothing
    words[-count:] = np.frombuffer(data, "<u4")
    words[-count] ^= np.uint32(state)
    for level in range(len(words).bit_length() - 1):
        words = _advance(words[0::2], level) ^ words[1::2]
    return int(_advance(words, 0)[0])


def masked_crc(data: memoryview) -> int:
    """The checksum as TensorFlow stores it."""
    state, whole = _ALL_ONES, 0 if len(data) < _SMALL else len(data) & ~3
    for start in range(0, whole, _CHUNK_BYTES):
        state = _wordwise(state, data[start : min(start + _CHUNK_BYTES, whole)])
    crc = _bytewise(state, data[whole:]) ^ _ALL_ONES
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL_ONES
