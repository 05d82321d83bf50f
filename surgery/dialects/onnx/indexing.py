"""Slicing, gathering and padding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...errors import Decline
from ...ir import FLOATS, Builder, Node, Value
from ...ops.sizes import normalize_axis
from .building import (
    INT32,
    as_index,
    as_scalar,
    clamped,
    element,
    given,
    joined,
    optional,
    product,
    reshaped,
    size_of,
    sizes_of,
    sliced,
    zeros,
)  # fmt: skip
from .declare import define

_SCATTERS = {"none": "Update", "add": "Add", "max": "Max", "min": "Min"}


def _run(start: int, stop: int, step: int, size: int | None) -> slice:
    """The plainest Python slice for these bounds."""
    if size is not None:
        taken = range(size)[start:stop:step]
        start, stop = (taken.start, taken.stop if taken.stop >= 0 else -INT32.max) if taken else (0, 0)
        stop = INT32.max if stop == size else stop
    return slice(start, None if stop == (INT32.max if step > 0 else -INT32.max) else stop, step)


def _backward_bounds(b: Builder, start: Value, stop: Value, size: Value) -> tuple[Value, Value]:
    """Unlike Python, ONNX Runtime starts no earlier than the first element, and reads the largest stop as the end."""
    if start.const is None or start.const < -1:
        start = b.op("tf.Maximum", start, b.op("tf.Sub", 0, size))
    return start, b.const(-INT32.max) if stop.const == INT32.max else stop


def _bound(b: Builder, bounds: Value, position: int) -> Value:
    """One element of a vector of int64 bounds, as an int32 that means the same for any real size."""
    known = (bounds.ints() or [None] * (position + 1))[position]
    if known is not None:
        return b.const(max(-INT32.max, min(known, INT32.max)))
    narrow = as_index(b, bounds)
    if bounds.dtype == "int32" or narrow in bounds.node.inputs:
        return element(b, narrow, position)
    return b.cast(clamped(b, element(b, bounds, position), -INT32.max, INT32.max), "int32")


@define("Slice", "x starts:index ends:index axes:index steps:index")
def _slice(node: Node, b: Builder) -> Value:
    x = node.inputs[0]
    starts, ends = (given(node, b, name, "int64") or node.inputs[slot] for slot, name in ((1, "starts"), (2, "ends")))
    rank, (count,) = x.static_rank(), starts.static_shape()
    axes = [normalize_axis(axis, rank) for axis in optional(node, "axes", range(count))]
    steps = np.clip(optional(node, "steps", [1] * count), -INT32.max, INT32.max).tolist()
    runs, begin, end, strides = {}, list[Value | int]([0] * rank), list[Value | int]([0] * rank), [1] * rank
    whole = (1 << rank) - 1
    for position, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        start, stop = _bound(b, starts, position), _bound(b, ends, position)
        if step < 0:
            start, stop = _backward_bounds(b, start, stop, size_of(b, x, axis))
        if start.const is not None and stop.const is not None:
            runs[axis] = _run(start.const.item(), stop.const.item(), step, (x.shape or ())[axis])
        else:
            begin[axis], end[axis], strides[axis], whole = start, stop, step, whole & ~(1 << axis)
    x = sliced(b, x, runs)
    if len(runs) == count:
        return x
    return b.op("tf.StridedSlice", x, b.vector(begin), b.vector(end), strides, begin_mask=whole, end_mask=whole)


def _from_front(b: Builder, indices: Value, size: Value) -> Value:
    """Indices, of which the negative ones count from the end, as the hub's gathers take them."""
    indices = as_index(b, indices)
    if indices.node.op in ("tf.ArgMax", "tf.ArgMin", "tf.TopKV2") and indices.index == len(indices.node.outputs) - 1:
        return indices
    if indices.const is not None and (indices.const >= 0).all():
        return indices
    return b.op("tf.SelectV2", b.op("tf.Less", indices, 0), b.op("tf.Add", indices, size), indices)


@define("Gather", "x indices:index", axis=0)
def _gather(node: Node, b: Builder) -> Value:
    x, indices = node.inputs
    axis = normalize_axis(node["axis"], x.static_rank())
    if indices.const is not None and indices.const.ndim == 0:
        return element(b, x, indices.const.item(), axis)
    return b.op("tf.GatherV2", x, _from_front(b, indices, size_of(b, x, axis)), axis)


def _coordinates(b: Builder, x: Value, indices: Value, first: int = 0) -> Value:
    depth = size_of(b, indices, -1).constant().item()
    return _from_front(b, indices, b.vector(sizes_of(b, x)[first:][:depth]))


@define("GatherND", "x indices:index", batch_dims=0)
def _gather_nd(node: Node, b: Builder) -> Value:
    (x, indices), shared = node.inputs, node["batch_dims"]
    coordinates = _coordinates(b, x, indices, shared)
    if shared:  # the position in the batch becomes a first coordinate
        sizes, count = sizes_of(b, indices), product(b, sizes_of(b, x)[:shared])
        owners = reshaped(b, b.op("tf.Range", 0, count, 1), [*sizes[:shared], *[1] * (len(sizes) - shared)])
        owners = b.op("tf.Add", owners, zeros(b, [*sizes[:-1], 1], "int32"))
        x, coordinates = reshaped(b, x, [count, *sizes_of(b, x)[shared:]]), joined(b, [owners, coordinates], -1)
    return b.op("tf.GatherNd", x, coordinates)


def _scattered(node: Node, b: Builder, coordinates: Value) -> Value:
    x, _, updates = node.inputs
    if node["reduction"] == "mul":
        rows, depth = sizes_of(b, x), size_of(b, coordinates, -1).constant().item()
        strides = b.vector([product(b, rows[axis + 1 : depth]) for axis in range(depth)])
        flat = b.op("tf.Reshape", b.op("tf.Sum", b.op("tf.Mul", coordinates, strides), [-1]), [-1])
        factors = reshaped(b, updates, [-1, product(b, rows[depth:])])
        return b.op(
            "tf.Mul", x, reshaped(b, b.op("tf.UnsortedSegmentProd", factors, flat, product(b, rows[:depth])), rows)
        )
    if node["reduction"] == "mean":  # the old element counts too
        ones = b.op("tf.OnesLike", x), coordinates, b.op("tf.OnesLike", updates)
        sums, counts = b.op("tf.TensorScatterAdd", x, coordinates, updates), b.op("tf.TensorScatterAdd", *ones)
        return b.op("tf.RealDiv" if x.dtype in FLOATS else "tf.FloorDiv", sums, counts)
    if node["reduction"] not in _SCATTERS:
        raise Decline(f"the reduction {node['reduction']} cannot be converted")
    return b.op(f"tf.TensorScatter{_SCATTERS[node['reduction']]}", x, coordinates, updates)


@define("ScatterND", "x indices:index updates", reduction="none")
def _scatter_nd(node: Node, b: Builder) -> Value:
    return _scattered(node, b, _coordinates(b, node.inputs[0], node.inputs[1]))


@define("ReverseSequence", "x lengths:index", batch_axis=1, time_axis=0)
def _reverse_sequence(node: Node, b: Builder) -> Value:
    x, lengths = node.inputs
    return b.op("tf.ReverseSequence", x, as_index(b, lengths), seq_dim=node["time_axis"], batch_dim=node["batch_axis"])


def _element_coordinates(node: Node, b: Builder) -> Value:
    """The coordinates of each index itself, with the index in place of that on the node's axis."""
    x, indices = node.inputs[:2]
    rank, nothing = x.static_rank(), zeros(b, sizes_of(b, indices), "int32")
    axis, coordinates = normalize_axis(node["axis"], rank), []
    for at, size in enumerate(sizes_of(b, indices)):
        steps = b.op("tf.Reshape", b.op("tf.Range", 0, size, 1), [-1, *[1] * (rank - 1 - at)])
        coordinates.append(_from_front(b, indices, size_of(b, x, at)) if at == axis else b.op("tf.Add", nothing, steps))
    return b.op("tf.Pack", *coordinates, axis=rank)


@define("GatherElements", "x indices:index", axis=0)
def _gather_elements(node: Node, b: Builder) -> Value:
    return b.op("tf.GatherNd", node.inputs[0], _element_coordinates(node, b))


@define("Scatter", "x indices:index updates", axis=0, reduction="none")
@define("ScatterElements", "x indices:index updates", axis=0, reduction="none")
def _scatter_elements(node: Node, b: Builder) -> Value:
    return _scattered(node, b, _element_coordinates(node, b))


@define("TensorScatter", "cache update starts:index", axis=-2, mode="linear")
def _update_cache(node: Node, b: Builder) -> Value:
    """Each entry of the batch gets its update at a place of its own along `axis`."""
    (cache, update), starts = node.inputs[:2], node.operand("starts")
    axis, rank = normalize_axis(node["axis"], cache.static_rank()), cache.static_rank()
    length, fresh = size_of(b, cache, axis), size_of(b, update, axis)
    first = b.op("tf.ExpandDims", as_index(b, starts), 1) if starts else zeros(b, [size_of(b, cache, 0), 1], "int32")
    offsets = b.op("tf.Sub", b.op("tf.Range", 0, length, 1), first)
    offsets = b.op("tf.FloorMod", offsets, length) if node["mode"] == "circular" else offsets
    is_new = b.op("tf.LogicalAnd", b.op("tf.GreaterEqual", offsets, 0), b.op("tf.Less", offsets, fresh))
    spread = b.op("tf.GatherV2", update, clamped(b, offsets, 0, b.op("tf.Sub", fresh, 1)), axis, batch_dims=1)
    shape = [size_of(b, cache, at) if at in (0, axis) else 1 for at in range(rank)]
    return b.op("tf.SelectV2", reshaped(b, is_new, shape), spread, cache)


@define("Trilu", "x k:index", upper=1)
def _trilu(node: Node, b: Builder) -> Value:
    x, k = node.inputs[0], node.operand("k")
    rows, columns = (b.op("tf.Range", b.const(0), size_of(b, x, axis), 1) for axis in (-2, -1))
    diagonal = b.op("tf.Sub", columns, b.op("tf.ExpandDims", rows, 1))
    kept = b.op(
        "tf.GreaterEqual" if node["upper"] else "tf.LessEqual", diagonal, as_scalar(b, as_index(b, k)) if k else 0
    )
    return b.op("tf.SelectV2", kept, x, b.const(0, x.dtype))


def _extended(b: Builder, x: Value, axis: int, amounts: Sequence[int], mode: str) -> Value:
    """Pad one axis with elements of its own, in any of NumPy's modes."""
    size = size_of(b, x, axis).const
    if mode == "edge":
        first, last = (sliced(b, x, {axis: run}) for run in (slice(0, 1), slice(-1, None)))
        if size is None or sum(amounts) <= 8:
            return joined(b, [*[first] * amounts[0], x, *[last] * amounts[1]], axis)
    length = x.static_shape()[axis] if size is None else int(size)
    b.reserve([length + sum(amounts)], "int32")
    positions = np.pad(b.arange(length), amounts, mode)  # type: ignore
    return b.op("tf.GatherV2", x, b.const(positions, "int32"), axis)


def _pad_with(node: Node, b: Builder, x: Value, paddings: Value) -> Value:
    if node["mode"] == "reflect":
        return b.op("tf.MirrorPad", x, paddings, mode="REFLECT")
    fill = given(node, b, "value", x.dtype)
    if fill is None or fill.type.size == 0 or (fill.const is not None and not fill.const.any()):
        return b.op("tf.Pad", x, paddings)
    return b.op("tf.PadV2", x, paddings, as_scalar(b, fill))


@define("Pad", "x pads:index value axes:index", mode="constant")
def _pad(node: Node, b: Builder) -> Value:
    x, mode = node.inputs[0], node["mode"]
    pads = as_index(b, given(node, b, "pads", "int64") or b.const(node["paddings"]))
    rank = x.static_rank()
    axes = [normalize_axis(axis, rank) for axis in optional(node, "axes", range(rank))]
    if pads.const is None and mode in ("constant", "reflect"):
        return _pad_at_run_time(node, b, pads, axes)
    amounts = np.zeros((rank, 2), np.int32)
    amounts[axes] = pads.constant().reshape(2, -1).T
    crops, amounts = np.minimum(amounts, 0).tolist(), np.maximum(amounts, 0)
    kept = {axis: slice(-before, after or None) for axis, (before, after) in enumerate(crops)}
    if mode == "constant":
        return sliced(b, _pad_with(node, b, x, b.const(amounts)) if amounts.any() else x, kept)
    x = sliced(b, x, kept)
    wraps_around = any(size is not None and max(pair) >= size for size, pair in zip(x.shape or (), amounts))
    if mode == "reflect" and amounts.any() and not wraps_around:
        return _pad_with(node, b, x, b.const(amounts))
    for axis in np.flatnonzero(amounts.any(1)).tolist():
        x = _extended(b, x, axis, amounts[axis].tolist(), mode)
    return x


def _pad_at_run_time(node: Node, b: Builder, pads: Value, axes: Sequence[int]) -> Value:
    """A negative amount crops."""
    x = node.inputs[0]
    before, after = (
        b.vector([element(b, pads, side + axes.index(axis)) if axis in axes else 0 for axis in range(x.static_rank())])
        for side in (0, len(axes))
    )
    start = b.op("tf.Maximum", b.op("tf.Sub", 0, before), 0)
    kept = b.op("tf.Add", b.op("tf.Sub", b.op("tf.Shape", x), start), b.op("tf.Minimum", after, 0))
    paddings = b.op("tf.Pack", b.op("tf.Maximum", before, 0), b.op("tf.Maximum", after, 0), axis=1)
    return _pad_with(node, b, b.op("tf.Slice", x, start, kept), paddings)
