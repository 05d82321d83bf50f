"""Reshaping, slicing and joining for rules, with sizes that may be unknown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from surgery.ext import Array, Decline, Reason, RuleBuilder, Shape, Value, numpy_dtype, product

# What a rule may add to the file in index tables or selection matrices before a cheaper form is looked for.
SMALL_TABLE_BYTES = 1 << 14


def shape_of(x: Value) -> Shape:
    """The shape; declines if the rank is unknown."""
    x.static_rank()
    return x.shape or ()


def size_of(x: Value, axis: int) -> int:
    """The size of one axis; declines if it is unknown."""
    size = shape_of(x)[axis]
    return x.static_shape()[axis] if size is None else size


def reshape(b: RuleBuilder, x: Value, shape: Sequence[int | None], batch_of: Value | None = None) -> Value:
    """`x` in a shape of which one size may be unknown, and the first too if it is that of `batch_of`."""
    unknown = list(shape).count(None)
    if unknown == 2 and shape[0] is None and batch_of is not None:
        others = [b.const(-1 if size is None else size) for size in shape[1:]]
        return b.op("tf.Reshape", x, b.op("tf.Pack", run_time_size(b, batch_of, 0), *others))
    if x.shape == tuple(shape) and unknown <= 1:
        return x
    if unknown > 1:
        raise Decline(Reason.unsized(f"more than one size of '{x.label}' is unknown ({x.type})"))
    return b.op("tf.Reshape", x, [-1 if size is None else size for size in shape])


def with_size(shape: Shape, axis: int, *sizes: int | None) -> Shape:
    """`shape` with one axis replaced by any number of `sizes`."""
    return (*shape[:axis], *sizes, *shape[axis:][1:])


def around(shape: Shape, first: int, last: int | None = None) -> Shape:
    """Three sizes: of all before the axes `first` to `last`, of those axes, and of all after them."""
    stop = (first if last is None else last) + 1
    return product(shape[:first]), product(shape[first:stop]), product(shape[stop:])


def along(b: RuleBuilder, x: Value, axis: int, function: Callable[..., Value], *arguments: Any) -> Value:
    """Apply `function(b, x, axis, *arguments)` to `x` seen as a tensor of rank 3, with that axis in the middle."""
    shape = shape_of(x)
    result = function(b, reshape(b, x, around(shape, axis)), 1, *arguments)
    return reshape(b, result, with_size(shape, axis, shape_of(result)[1]))


def rows(b: RuleBuilder, x: Value, function: Callable[[Value], Value]) -> Value:
    """Apply to the last axis of `x` a function that works on the rows of a matrix."""
    *outer, width = shape_of(x)
    result = function(reshape(b, x, (product(outer), width)))
    return reshape(b, result, (*outer, shape_of(result)[1]))


def move_axis(b: RuleBuilder, x: Value, source: int, destination: int) -> Value:
    order = list(range(x.static_rank()))
    order.insert(destination % len(order), order.pop(source))
    return b.transpose(x, order)


def take(b: RuleBuilder, x: Value, axis: int, positions: range) -> Value:
    """Evenly spaced positions of one axis."""
    shape = shape_of(x)
    if positions == range(shape[axis] or 0):
        return x
    begin = [positions.start * (other == axis) for other in range(len(shape))]
    if positions.step == 1 or len(positions) == 1:
        sizes = [-1 if size is None else size for size in with_size(shape, axis, len(positions))]
        return b.op("tf.Slice", x, begin, sizes)
    return strided_slice(b, x, {axis: slice(positions.start, stop_of(positions), positions.step)})


def stop_of(positions: range) -> int | None:
    """Where a slice of these positions ends; None if it runs backwards to the very start."""
    stop = positions[-1] + (1 if positions.step > 0 else -1) if positions else positions.start
    return None if stop < 0 else stop


def strided_slice(b: RuleBuilder, x: Value, cuts: dict[int, slice]) -> Value:
    """A StridedSlice in its plainest form: one entry per axis, and masks only for ends that are open."""
    shape = shape_of(x)
    entries = [cuts.get(axis, slice(0, size)) for axis, size in enumerate(shape)]
    return b.op(
        "tf.StridedSlice",
        x,
        [entry.start or 0 for entry in entries],
        [entry.stop or 0 for entry in entries],
        [entry.step or 1 for entry in entries],
        begin_mask=sum(1 << axis for axis, entry in enumerate(entries) if entry.start is None),
        end_mask=sum(1 << axis for axis, entry in enumerate(entries) if entry.stop is None),
    )


def gather(b: RuleBuilder, x: Value, axis: int, indices: Value | Array | Sequence[int]) -> Value:
    if not isinstance(indices, Value):
        table = np.asarray(indices, np.int32)
        if table.shape == (shape_of(x)[axis],) and np.array_equal(table, np.arange(table.size)):
            return x
        indices = b.const(table)
    return b.op("tf.GatherV2", x, indices, axis)


def squeeze(b: RuleBuilder, x: Value, axes: Sequence[int]) -> Value:
    shape = [size for axis, size in enumerate(shape_of(x)) if axis not in axes]
    if shape.count(None) <= 1:
        return reshape(b, x, shape)
    return b.op("tf.Squeeze", x, squeeze_dims=list(axes)) if axes else x


def spread(b: RuleBuilder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return reshape(b, vector, (*shape_of(vector), *[1] * (rank - 1 - axis)))


def concat(b: RuleBuilder, parts: Sequence[Value], axis: int) -> Value:
    filled = [part for part in parts if shape_of(part)[axis] != 0] or list(parts[:1])
    return filled[0] if len(filled) == 1 else b.op("tf.ConcatV2", *filled, axis)


def pad(b: RuleBuilder, x: Value, margins: dict[int, tuple[int, int]], value: Any = None) -> Value:
    """`x` with margins on some axes, of zeros or of `value`."""
    if not any(before or after for before, after in margins.values()):
        return x
    amounts = [list(margins.get(axis, (0, 0))) for axis in range(x.static_rank())]
    return b.op("tf.Pad", x, amounts) if value is None else b.op("tf.PadV2", x, amounts, value)


def zero_like(b: RuleBuilder, x: Value) -> Value:
    """The scalar that stands for zero in the type of `x`."""
    stored = x.type.quant.zero_point[0] if x.type.quant else 0
    return b.const(np.array(stored, numpy_dtype(x.dtype)), x.type)


def run_time_size(b: RuleBuilder, x: Value, axis: int) -> Value:
    """The size of one axis as an int32 scalar, which is a constant if the size is known."""
    size = shape_of(x)[axis]
    return b.const(size) if size is not None else element(b, b.op("tf.Shape", x), axis)


def element(b: RuleBuilder, vector: Value, position: int) -> Value:
    """One element of an integer vector, as a scalar. It is taken from before a Pack if there is one."""
    known = (vector.ints() or [None] * (position + 1))[position]
    if known is not None:
        return b.const(known, vector.dtype)
    if vector.node.op in ("tf.Pack", "tfl.PACK"):
        return vector.node.inputs[position]
    return b.op("tf.StridedSlice", vector, [position], [position + 1], [1], shrink_axis_mask=1)


def positions_along(b: RuleBuilder, x: Value, axis: int) -> Value:
    """0, 1, 2... for each position of one axis."""
    size = shape_of(x)[axis]
    if size is not None:
        return b.const(b.arange(size))
    return b.op("tf.Range", b.const(0), run_time_size(b, x, axis), b.const(1))


def warn_finite_only(b: RuleBuilder, what: str) -> None:
    b.note(
        "warning", f"{what} is done by multiplying with 0 and 1, so an infinity or NaN in what it leaves out spreads"
    )
