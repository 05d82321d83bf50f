"""Small pieces that the definitions share. A size is an int32 scalar, which the builder folds wherever it is known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.sizes import normalize_axis

INT32 = np.iinfo(np.int32)


def optional(node: Node, name: str, default: Any = None) -> Any:
    """An attribute or a constant operand that may be left out. Declines if it is computed at run time."""
    return node[name] if name in node.attrs or node.operand(name) is not None else default


def given(node: Node, b: Builder, name: str, dtype: str) -> Value | None:
    """An operand, or the attribute that stood for it in older opsets."""
    return b.const(node.attrs[name], dtype) if name in node.attrs else node.operand(name)


def refuse_others(node: Node, known: str) -> None:
    """ONNX Runtime adds to its own ops with no new version. Declines for what is set, and not among the `known`."""
    names = [operand.name for operand in node.spec.operands] if node.spec else []
    others = [name for name, item in node.attrs.items() if item and name[0] != "_" and name not in known.split()]
    others += [value.label for value in node.inputs[len(names) :] if not value.is_absent]
    if others:
        raise Decline(f"it cannot be converted with '{others[0]}'")


def plus(b: Builder, x: Value, other: Value | None) -> Value:
    return b.op("tf.Add", x, other) if other else x


def as_index(b: Builder, x: Value) -> Value:
    """Sizes or positions as int32. Constants saturate, as ONNX writes "to the end" as the largest int64."""
    if x.const is not None:
        return b.const(np.clip(x.const.astype(np.int64), -INT32.max, INT32.max), "int32")
    if x.node.op == "tf.Cast" and x.node.inputs[0].dtype == "int32":
        return x.node.inputs[0]
    return b.cast(x, "int32")


def as_scalar(b: Builder, x: Value) -> Value:
    return b.reshape(x, [])


def element(b: Builder, x: Value, position: int, axis: int = 0) -> Value:
    """`x` at one position of an axis, which is dropped."""
    before, skipped = [0] * axis, (1 << axis) - 1
    return b.op(
        "tf.StridedSlice", x, [*before, position], [*before, position + 1], [1] * (axis + 1),
        begin_mask=skipped, end_mask=skipped, shrink_axis_mask=1 << axis,
    )  # fmt: skip


def sliced(b: Builder, x: Value, runs: Mapping[int, slice]) -> Value:
    """`x` with a Python slice applied to each of some axes."""
    slices = [runs.get(axis, slice(None)) for axis in range(x.static_rank())]
    if all(not run.start and run.stop is None and run.step in (None, 1) for run in slices):
        return x
    return b.op(
        "tf.StridedSlice", x,
        [run.start or 0 for run in slices], [run.stop or 0 for run in slices], [run.step or 1 for run in slices],
        begin_mask=sum(1 << axis for axis, run in enumerate(slices) if run.start is None),
        end_mask=sum(1 << axis for axis, run in enumerate(slices) if run.stop is None),
    )  # fmt: skip


def size_of(b: Builder, x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.static_rank())
    known = x.shape[axis] if x.shape else None
    return element(b, b.op("tf.Shape", x), axis) if known is None else b.const(known)


def sizes_of(b: Builder, x: Value) -> list[Value]:
    return [size_of(b, x, axis) for axis in range(x.static_rank())]


def product(b: Builder, sizes: Sequence[Value]) -> Value:
    return reduce(lambda first, second: b.op("tf.Mul", first, second), sizes) if sizes else b.const(1)


def reshaped(b: Builder, x: Value, sizes: Sequence[Value | int]) -> Value:
    """`x` in another shape, which is a constant if at most one size is unknown."""
    shape = b.vector(sizes)
    known = shape.ints() or []
    if known.count(None) == 1 and all(size is None or size > 0 for size in known):
        return b.op("tf.Reshape", x, [-1 if size is None else size for size in known])
    return b.op("tf.Reshape", x, shape)


def moved(b: Builder, x: Value, source: int, destination: int) -> Value:
    """`x` with one axis moved to another place."""
    order = list(range(x.static_rank()))
    order.insert(normalize_axis(destination, len(order)), order.pop(source))
    return b.transpose(x, order)


def per_channel(b: Builder, values: Value, x: Value) -> Value:
    """A vector, shaped to broadcast along the second axis of `x`."""
    return b.reshape(values, [-1] + [1] * (x.static_rank() - 2))


def joined(b: Builder, values: Sequence[Value], axis: int) -> Value:
    return values[0] if len(values) == 1 else b.op("tf.ConcatV2", *values, axis)


def split(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    return [x] if count == 1 else b.emit("tf.Split", axis, x, num_split=count)


def zeros(b: Builder, sizes: Sequence[Value | int], dtype: str) -> Value:
    return b.op("tf.Fill", b.vector(sizes), b.const(0, dtype))


def clamped(b: Builder, x: Value, low: Any, high: Any) -> Value:
    return b.op("tf.Minimum", b.op("tf.Maximum", x, low), high)


def scaled(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.op("tf.Mul", x, factor)


def stored_at(b: Builder, buffer: Value, position: Value, item: Value) -> Value:
    """`buffer` with one position of its first axis replaced."""
    start = b.vector([position, *[0] * item.static_rank()])
    return b.op("tf.XlaDynamicUpdateSlice", buffer, b.op("tf.ExpandDims", item, 0), start)
