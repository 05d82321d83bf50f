"""FULLY_CONNECTED's view of any tensor as a matrix, and the way back."""

from __future__ import annotations

from ...ir import Builder, Value
from ...ops.sizes import exact_quotient


def with_last_size(b: Builder, rows: Value, like: Value, size: int) -> Value:
    """A matrix in the shape of `like`, but for the last axis."""
    leading = None if like.shape is None else like.shape[:-1]
    if leading is not None and leading.count(None) <= 1:
        return rows if len(leading) == 1 else b.reshape(rows, [*(-1 if n is None else n for n in leading), size])
    sizes = b.op("tf.StridedSlice", b.op("tf.Shape", like), [0], [-1], [1])
    return b.op("tf.Reshape", rows, b.op("tf.ConcatV2", sizes, [size], 0))


def as_rows(b: Builder, x: Value, depth: int) -> Value:
    """`x` as a matrix with `depth` columns."""
    if x.shape is not None and len(x.shape) == 2 and x.shape[1] == depth:
        return x
    return b.reshape(x, [exact_quotient(x.type.size, depth) or -1, depth])
