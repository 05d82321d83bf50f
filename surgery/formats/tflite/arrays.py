"""Between the bytes of a buffer and an array: plain numbers, packed integers, bfloat16, strings and sparse tensors."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from ...errors import ModelError
from ...ir import Array, numpy_dtype
from ..copying import contiguous
from .encoder import Blob
from .origins import StoredTensor
from .schema import Table

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
UNREADABLE_TYPES = frozenset({"resource", "variant", "float8_e4m3fn", "float8_e5m2"})


def _stored_size(dtype: str, count: int) -> int:
    if dtype in _PACKED_BITS:
        return (count * _PACKED_BITS[dtype] + 7) // 8
    return count * (2 if dtype == "bfloat16" else numpy_dtype(dtype).itemsize)


def to_array(data: memoryview, dtype: str, shape: tuple[int, ...], name: str) -> Array:
    """A view of `data` where NumPy has the type, and a converted copy where it does not."""
    count = math.prod(shape)
    if dtype == "string":
        flat = _read_strings(data, count, name)
    elif len(data) < _stored_size(dtype, count):
        needed = _stored_size(dtype, count)
        raise ModelError(f"the tensor '{name}' ({dtype}{list(shape)}) needs {needed:,} bytes and has {len(data):,}")
    elif dtype in _PACKED_BITS:
        bits = _PACKED_BITS[dtype]
        on_top = np.frombuffer(data, np.uint8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        flat = (on_top.view(numpy_dtype(dtype)) >> (8 - bits)).reshape(-1)[:count]
    elif dtype == "bfloat16":
        flat = (np.frombuffer(data, np.uint16, count).astype(np.uint32) << 16).view(np.float32)
    else:
        flat = np.frombuffer(data, dtype, count)
    try:
        return flat.reshape(shape)
    except ValueError as error:
        raise ModelError(f"the tensor '{name}' has an impossible shape: {error}") from error


def _read_strings(data: memoryview, count: int, name: str) -> Array:
    if not count:
        return np.empty(0, object)
    header = np.frombuffer(data, np.int32, min(count + 2, len(data) // 4)).tolist()
    bounds = header[1:]
    if len(bounds) <= count or header[0] != count or bounds != sorted(bounds) or bounds[-1] > len(data):
        raise ModelError(f"the strings of the tensor '{name}' are damaged")
    return np.array([bytes(data[start:end]) for start, end in pairwise(bounds)], object)


def to_blob(array: Array, dtype: str) -> Blob:
    if dtype == "string":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        bounds = np.cumsum([4 * (len(items) + 2), *map(len, items)])
        return Blob.of(np.array([len(items), *bounds], np.int32).tobytes() + b"".join(items))
    return Blob(_stored_size(dtype, array.size), lambda: _to_numbers(array, dtype).view(np.uint8).data)


def _to_numbers(array: Array, dtype: str) -> Array:
    flat = contiguous(array, numpy_dtype(dtype)).reshape(-1)
    if dtype == "bfloat16":
        bits = flat.view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return np.where(np.isnan(flat), 0x7FC0, rounded).astype(np.uint16)
    if dtype in _PACKED_BITS:
        width = _PACKED_BITS[dtype]
        groups = np.pad(flat.view(np.uint8) & (2**width - 1), (0, -flat.size % (8 // width))).reshape(-1, 8 // width)
        return np.bitwise_or.reduce(groups << np.arange(0, 8, width, dtype=np.uint8), axis=1)
    return flat


def densify(data: memoryview, dtype: str, shape: tuple[int, ...], sparsity: Table, name: str) -> Array:
    """Spell out a sparse tensor. Its levels are the axes, then the axes within a block, in `traversal_order`."""
    try:
        coordinates = _sparse_coordinates(len(shape), sparsity)
        dense = np.zeros(shape, numpy_dtype(dtype))
        dense[coordinates] = to_array(data, dtype, coordinates[0].shape, name)
    except (ValueError, IndexError, KeyError, TypeError) as error:
        raise ModelError(f"the sparse tensor '{name}' is damaged: {error}") from error
    return dense


def dequantize_blocks(tensor: StoredTensor) -> Array:
    """The real values of a tensor that has a scale, and perhaps a zero point, for each of its blocks."""
    details, shape = tensor.table["quantization"]["details"][1], tensor.table.get("shape", ())

    def contents(stored: StoredTensor) -> Array:
        return to_array(stored.data or memoryview(b""), stored.type.dtype, stored.table.get("shape", ()), stored.name)

    try:
        block = details.get("block_shape") or (*[1] * (len(shape) - 1), details["block_size"])
        counts = [-(-size // width) for size, width in zip(shape, block, strict=True)]
        blocks = np.ix_(*[np.arange(size) // width for size, width in zip(shape, block)])
        companions = (tensor.companions or {}).items()
        given = {key: contents(own).reshape(counts)[blocks] for key, own in companions if own.data is not None}
        return np.asarray(
            (contents(tensor).astype(np.float32) - given.get("zero_points", 0)) * given["scales"], "float32"
        )
    except (ValueError, IndexError, KeyError, ZeroDivisionError) as error:
        raise ModelError(f"the blocks of the tensor '{tensor.name}' do not fit its scales: {error}") from error


def _sparse_coordinates(rank: int, sparsity: Table) -> tuple[Array, ...]:
    levels = dict(zip(sparsity["traversal_order"], sparsity["dim_metadata"], strict=True))
    indices: dict[int, Array] = {}
    count = 1
    for axis, level in levels.items():
        if level.get("format", "DENSE") == "DENSE":
            children = np.full(count, level["dense_size"])
            own = np.tile(np.arange(level["dense_size"]), count)
        else:
            children = np.diff(np.array(level["array_segments"][1]["values"], np.int64))
            own = np.array(level["array_indices"][1].get("values", ()), np.int64)
        count = len(own)
        if children.sum() != count:
            raise ValueError("its segments do not cover its indices")
        indices = {**{outer: np.repeat(index, children) for outer, index in indices.items()}, axis: own}
    for inner, axis in enumerate(sparsity.get("block_map", ()), rank):
        indices[axis] = indices[axis] * levels[inner]["dense_size"] + indices[inner]
    return tuple(indices[axis] for axis in range(rank))
