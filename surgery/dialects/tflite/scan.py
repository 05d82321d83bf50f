"""Runs a recurrent cell along a sequence: as plain steps, or as a loop whose steps share the weights."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Builder, Value
from .cells import Cell


def size_of(b: Builder, x: Value, axis: int) -> Value:
    """One size of `x`, as a scalar that is constant if the size is known."""
    size = None if x.shape is None else x.shape[axis]
    if size is not None:
        return b.const(size)
    return b.op("tf.StridedSlice", b.op("tf.Shape", x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def zeros(b: Builder, *sizes: Value | int) -> Value:
    return b.op("tf.Fill", b.vector(sizes), b.const(0.0))


def in_steps(b: Builder, cell: Cell, xs: Value, state: Sequence[Value], backward: bool) -> tuple[Value, list[Value]]:
    """Every output and the final state, for `xs` with time on its first axis."""
    steps, outputs = b.emit("tf.Unpack", xs), []
    for x in reversed(steps) if backward else steps:
        output, state = cell.step(b, cell.weights, x, state)
        outputs.append(output)
    return b.op("tf.Pack", *(reversed(outputs) if backward else outputs)), list(state)


def in_loop(b: Builder, cell: Cell, xs: Value, state: Sequence[Value], backward: bool) -> tuple[Value, list[Value]]:
    """As `in_steps`. Constant weights live in the body; the rest are carried through it."""
    carried = [name for name, value in cell.weights.items() if value.const is None]
    count = len(state)

    def proceed(b: Builder, done: Value, xs: Value, *rest: Value) -> Value:
        return b.op("tf.Less", done, size_of(b, xs, 0))

    def advance(b: Builder, done: Value, xs: Value, outputs: Value, *rest: Value) -> list[Value]:
        weights = {name: b.const(value.const) for name, value in cell.weights.items() if name not in carried}
        weights.update(zip(carried, rest[count:]))
        time = b.op("tf.Sub", b.op("tf.Sub", size_of(b, xs, 0), 1), done) if backward else done
        output, state = cell.step(b, weights, b.op("tf.GatherV2", xs, time, 0), rest[:count])
        start = b.vector([time, 0, 0])
        outputs = b.op("tf.XlaDynamicUpdateSlice", outputs, b.op("tf.ExpandDims", output, 0), start)
        return [b.op("tf.Add", done, 1), xs, outputs, *state, *rest[count:]]

    outputs = zeros(b, size_of(b, xs, 0), size_of(b, xs, 1), cell.units)
    results = b.loop([b.const(0), xs, outputs, *state, *[cell.weights[name] for name in carried]], proceed, advance)
    return results[2], results[3 : 3 + count]
