"""Lowers StridedSlice to the plain form that every runtime reads alike."""

from __future__ import annotations

import numpy as np

from ...ir import Builder, Node, Value
from ...ops.slicing import strided_index

_INT32 = np.iinfo(np.int32)


def int32(b: Builder, index: Value) -> Value:
    """An index operand as int32. A constant beyond that range means "to the end", and still does."""
    if index.dtype == "int64" and index.const is not None:
        return b.const(np.clip(index.const, _INT32.min, _INT32.max), "int32")
    return b.cast(index, "int32")


def strided_slice(node: Node, b: Builder) -> Value | None:
    """One entry for each axis, with no ellipsis and no new axis. None unless the bounds and the rank are known."""
    x, *bounds = node.inputs
    if x.shape is None or any(bound.const is None for bound in bounds):
        return None
    index = strided_index(node)
    named = [subscript for subscript in index if subscript is not None]
    if any(subscript != slice(None, None, 1) for subscript in named):
        entries = [_entry(subscript, size) for subscript, size in zip(named, x.shape)]
        masks = {
            "begin_mask": [isinstance(s, slice) and s.start is None for s in named],
            "end_mask": [isinstance(s, slice) and s.stop is None for s in named],
            "shrink_axis_mask": [not isinstance(s, slice) for s in named],
        }
        options = {name: sum(bit << axis for axis, bit in enumerate(bits)) for name, bits in masks.items()}
        columns = [int32(b, b.const(column, "int64")) for column in zip(*entries)]
        x = b.op("tfl.STRIDED_SLICE", x, *columns, ellipsis_mask=0, new_axis_mask=0, **options)
    if None in index and node.output.type.is_static:
        return b.reshape(x, node.output.static_shape())
    for axis, subscript in enumerate(s for s in index if not isinstance(s, int)):
        if subscript is None:
            x = b.op("tf.ExpandDims", x, axis)
    return x


def _entry(subscript: slice | int, size: int | None) -> tuple[int, int, int]:
    """Begin, end and stride. Where the size is known they are in range, since not every runtime clamps them."""
    if not isinstance(subscript, slice):
        position = subscript if size is None else subscript % size
        return position, position + 1, 1
    if size is None or not range(size)[subscript]:
        return subscript.start or 0, subscript.stop or 0, subscript.step
    start, stop, step = subscript.indices(size)
    return start, stop if stop >= 0 else -size - 1, step
