"""Slices and splits, from the richest form to the plainest."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from surgery.ext import Decline, Node, RuleBuilder, Slicing, Term, Value, product, rule

from ..order import Tier
from .views import (
    along,
    element,
    gather,
    reshape,
    run_time_size,
    shape_of,
    size_of,
    squeeze,
    stop_of,
    strided_slice,
    take,
)

SLICERS = ("tf.Slice", "tf.StridedSlice", "tf.Split", "tf.SplitV", "tf.Unpack")
_MOST_UNUSED_PARTS = 64


@rule("unpack-to-split", "tf.Unpack", quantized=True)
def unpack_to_split(node: Node, b: RuleBuilder) -> list[Value]:
    """Split along the axis, then drop it from each piece."""
    (x,) = node.inputs
    axis, count = node["axis"] % x.static_rank(), len(node.outputs)
    parts = [x] if count == 1 else b.emit("tf.Split", b.const(axis), x, num_split=count)
    return [squeeze(b, part, [axis]) for part in parts]


def _split(node: Node) -> tuple[Value, int, list[int]]:
    """What a Split or SplitV cuts, along which axis, and into what sizes."""
    x = node.inputs[node.op == "tf.Split"]
    axis = int(np.ravel(node["axis"])[0]) % x.static_rank()
    return x, axis, [size_of(part, axis) for part in node.outputs]


@rule("exchange-splits", "tf.Split", "tf.SplitV", quantized=True)
def exchange_splits(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Turn a split into equal parts into one that lists their sizes, or the reverse."""
    x, axis, sizes = _split(node)
    if len(sizes) == 1:
        return [x]
    if node.op == "tf.Split":
        return b.emit("tf.SplitV", x, sizes, axis, num_split=len(sizes)) if b.has("tf.SplitV") else None
    if len(set(sizes)) > 1 or not b.has("tf.Split"):
        return None
    return b.emit("tf.Split", b.const(axis), x, num_split=len(sizes))


@rule("split-weights", "tf.Split", "tf.SplitV")
def split_weights(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Instead of splitting a layer's channels, run one layer for each part of its weights."""
    x, axis, sizes = _split(node)
    if b.has(*SLICERS) or axis != x.static_rank() - 1 or x.sole_user is not node:
        return None
    ends = list(accumulate(sizes))
    parts = [_channels(b, x, slice(end - size, end), depth=3) for size, end in zip(sizes, ends)]
    return None if None in parts else [part for part in parts if part]


def _channels(b: RuleBuilder, x: Value, part: slice, depth: int) -> Value | None:
    """Some channels of `x`, computed from the same rows of the weights that make it."""
    node, shape = x.node, shape_of(x)
    if shape[-1:] in ((), (1,)):
        return x
    if x.const is not None:
        return b.const(x.const[..., part], x.type)
    if not depth or x.sole_user is None or node.is_quantized:
        return None
    operands: list[Value | None]
    if node.op in ("tfl.FULLY_CONNECTED", "tfl.CONV_2D"):
        data, *weights = node.inputs
        is_grouped = node.op == "tfl.CONV_2D" and shape_of(data)[-1] != shape_of(weights[0])[-1]
        if is_grouped or any(w.const is None and not w.is_absent for w in weights):
            return None
        operands = [data, *(w if w.const is None else b.const(w.const[part], w.type) for w in weights)]
    elif node.op in ("tfl.ADD", "tfl.MUL"):
        operands = [_channels(b, operand, part, depth - 1) for operand in node.inputs]
    else:
        return None
    narrower = x.type.with_shape((*shape[:-1], part.stop - part.start))
    return None if None in operands else b.emit(node.op, *operands, types=[narrower], **node.attrs)[0]


@rule("split-to-slices", "tf.Split", "tf.SplitV", quantized=True, priority=Tier.SECOND_CHOICE)
def split_to_slices(node: Node, b: RuleBuilder) -> list[Value]:
    """Take each part of a split as a slice."""
    x, axis, sizes = _split(node)
    return [take(b, x, axis, range(end - size, end)) for size, end in zip(sizes, accumulate(sizes))]


def _index(node: Node) -> Sequence[slice | int | None]:
    slicing = node.trait(Slicing)
    return slicing.index if slicing else ()


def _cuts(node: Node) -> dict[int, slice]:
    """What a Slice or StridedSlice with constant bounds takes of each axis that it does not keep whole."""
    shape = shape_of(node.inputs[0])
    if node.op == "tf.Slice":
        bounds = zip(node["begin"], node["size"])
        cuts = [slice(start, None if length == -1 else start + length, 1) for start, length in bounds]
    else:
        index = [entry for entry in _index(node) if entry is not None]
        cuts = [entry if isinstance(entry, slice) else slice(entry, entry + 1 or None, 1) for entry in index]
    partial = {}
    for axis, (cut, size) in enumerate(zip(cuts, shape)):
        if size is None:
            if cut.start or cut.stop is not None or cut.step != 1:
                partial[axis] = cut
        elif (positions := range(size)[cut]) != range(size):
            step = positions.step if len(positions) > 1 else 1
            positions = range(positions.start, positions.start + step * len(positions), step) if positions else range(0)
            partial[axis] = slice(positions.start, stop_of(positions), step)
    return partial


def _positions(node: Node) -> dict[int, range]:
    x = node.inputs[0]
    return {axis: range(size_of(x, axis))[cut] for axis, cut in _cuts(node).items()}


def _in_final_shape(node: Node, b: RuleBuilder, cut: Value) -> Value:
    """Drop and add the axes that a StridedSlice's masks ask for."""
    if node.op == "tf.Slice":
        return cut
    index = _index(node)
    old_axes = [entry for entry in index if entry is not None]
    result = squeeze(b, cut, [axis for axis, entry in enumerate(old_axes) if not isinstance(entry, slice)])
    for axis, entry in enumerate([entry for entry in index if entry is None or isinstance(entry, slice)]):
        if entry is None:
            result = b.op("tf.ExpandDims", result, axis)
    return result


def _is_constant(node: Node) -> bool:
    return all(bound.const is not None for bound in node.inputs[1:])


@rule("slice-to-reshape", "tf.Slice", "tf.StridedSlice", quantized=True)
def slice_to_reshape(node: Node, b: RuleBuilder) -> Value | None:
    """Replace a slice that keeps every element by a reshape."""
    return _in_final_shape(node, b, node.inputs[0]) if _is_constant(node) and not _cuts(node) else None


@rule("exchange-slices", "tf.Slice", "tf.StridedSlice", quantized=True)
def to_plain_strided_slice(node: Node, b: RuleBuilder) -> Value | None:
    """Turn a slice into the plainest kind that the target has."""
    if not _is_constant(node) or not b.has("tf.StridedSlice"):
        return None
    return _in_final_shape(node, b, strided_slice(b, node.inputs[0], _cuts(node)))


@rule("exchange-slices", "tf.StridedSlice", quantized=True)
def strided_slice_to_slice(node: Node, b: RuleBuilder) -> Value | None:
    if not _is_constant(node) or not b.has("tf.Slice"):
        return None
    x, cuts = node.inputs[0], _cuts(node)
    if any(cut.step != 1 or min(cut.start or 0, cut.stop or 0) < 0 for cut in cuts.values()):
        return None
    begin, size = [0] * x.static_rank(), [-1 if size is None else size for size in shape_of(x)]
    for axis, cut in cuts.items():
        if shape_of(x)[axis] is None:
            return None  # a StridedSlice stops at the end of the axis, where a Slice fails
        begin[axis], size[axis] = cut.start, cut.stop - cut.start
    return _in_final_shape(node, b, b.op("tf.Slice", x, begin, size))


@rule("merge-axes", "tf.Slice", "tf.StridedSlice", quantized=True)
def slice_axis_by_axis(node: Node, b: RuleBuilder) -> Value | None:
    x = node.inputs[0]
    if not _is_constant(node) or x.static_rank() <= 3 or not b.has("tf.Slice", "tf.StridedSlice"):
        return None
    for axis, positions in _positions(node).items():
        x = along(b, x, axis, take, positions)
    return _in_final_shape(node, b, x)


@rule("slice-to-split", "tf.Slice", "tf.StridedSlice", quantized=True)
def slice_to_split(node: Node, b: RuleBuilder) -> Value | None:
    """Take a slice as one part of a split."""
    if not _is_constant(node) or not b.has("tf.Split", "tf.SplitV"):
        return None
    x = node.inputs[0]
    for axis, positions in _positions(node).items():
        size, start, length = size_of(x, axis), positions.start, len(positions)
        if positions.step != 1 or not length:
            return None
        if b.has("tf.SplitV"):
            sizes = [part for part in (start, length, size - start - length) if part]
            x = b.emit("tf.SplitV", x, sizes, axis, num_split=len(sizes))[start > 0]
        elif size % length or start % length or size // length > _MOST_UNUSED_PARTS:
            return None
        else:
            x = b.emit("tf.Split", b.const(axis), x, num_split=size // length)[start // length]
    return _in_final_shape(node, b, x)


@rule("move-by-gather", "tf.Slice", "tf.StridedSlice", quantized=True, priority=Tier.SECOND_CHOICE)
def slice_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    if not _is_constant(node):
        return None
    x = node.inputs[0]
    for axis, positions in _positions(node).items():
        x = gather(b, x, axis, positions)
    return _in_final_shape(node, b, x)


def _bound(b: RuleBuilder, vector: Value, position: int) -> Term:
    """One bound of a slice, as an int32 vector of one element."""
    return Term(b, b.cast(reshape(b, element(b, vector, position), [1]), "int32"))


@rule("move-by-gather", "tf.Slice", quantized=True, priority=Tier.SECOND_CHOICE)
def run_time_slice_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    if _is_constant(node):
        return None
    x, begin, _ = node.inputs
    for axis, (whole, length) in enumerate(zip(shape_of(x), shape_of(node.output))):
        start = _bound(b, begin, axis)
        if length != whole or (whole is None and (start.number != 0 or _bound(b, node.inputs[2], axis).number != -1)):
            length = size_of(node.output, axis)
            x = gather(b, x, axis, (start + b.arange(length) if length > 1 else start).value)
    return x


@rule("move-by-gather", "tf.StridedSlice", quantized=True, priority=Tier.SECOND_CHOICE)
def run_time_index_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    if _is_constant(node) or node["ellipsis_mask"] or node["new_axis_mask"]:
        return None
    x, *bounds = node.inputs
    begin, end, strides = (list(bound.ints() or ()) for bound in bounds)
    for axis in range(len(begin)):
        if node["shrink_axis_mask"] >> axis & 1:
            if begin[axis] is None:
                start = _bound(b, bounds[0], axis)
                x = gather(b, x, axis, (start + start.below(0) * run_time_size(b, x, axis)).value)
                begin[axis] = 0
            end[axis], strides[axis] = (begin[axis] or 0) + 1, 1
        if node["begin_mask"] >> axis & 1 and begin[axis] is None:
            begin[axis] = 0
        if node["end_mask"] >> axis & 1 and end[axis] is None:
            end[axis] = 0
    if not begin or None in (*begin, *end, *strides):
        raise Decline("its bounds are computed at run time, so the size of its result is not fixed")
    return b.op("tf.StridedSlice", x, begin, end, strides, **node.attrs)


@rule("to-reshape", "tf.Squeeze", "tf.ExpandDims", "tf.Reshape", quantized=True, undoes="reshape-to-squeeze")
def to_reshape(node: Node, b: RuleBuilder) -> Value | None:
    """Replace an op that keeps the elements in order by a reshape to a constant shape."""
    x, shape = node.inputs[0], shape_of(node.output)
    if node.op == "tf.Reshape" and node.inputs[1].const is not None and x.shape != shape:
        return None
    if shape.count(None) <= 1 or node.op == "tf.Reshape" or not b.has("tf.Shape"):
        return reshape(b, x, shape)
    if node.op == "tf.ExpandDims" and node.inputs[1].const is None:
        rank, axis = len(shape), b.reshape(b.cast(node.inputs[1], "int32"), [])
        shapes = [b.op("tf.Shape", b.op("tf.ExpandDims", x, at)) for at in range(rank)]
        return b.op("tf.Reshape", x, b.op("tf.GatherV2", b.op("tf.Pack", *shapes), b.op("tf.FloorMod", axis, rank), 0))
    unknown = iter([axis for axis, size in enumerate(shape_of(x)) if size is None])
    sizes = [run_time_size(b, x, next(unknown)) if size is None else b.const(size) for size in shape]
    return b.op("tf.Reshape", x, b.op("tf.Pack", *sizes))


@rule("reshape-to-squeeze", "tf.Reshape", quantized=True)
def reshape_to_squeeze(node: Node, b: RuleBuilder) -> Value | None:
    """Drop and add axes of size 1 by the ops that do just that."""
    x, shape = node.inputs[0], node.output.shape
    if not (x.type.is_static and node.output.type.is_static) or b.has("tf.Reshape"):
        return None
    old, new = list(shape_of(x)), list(shape or ())
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    if 1 in old:
        x = b.op("tf.Squeeze", x, squeeze_dims=[axis for axis, size in enumerate(old) if size == 1])
    for axis in (axis for axis, size in enumerate(new) if size == 1):
        x = b.op("tf.ExpandDims", x, axis)
    return x


@rule("size-from-shape", "tf.Size")
def size_from_shape(node: Node, b: RuleBuilder) -> Value:
    """Count elements by multiplying the sizes."""
    (x,) = node.inputs
    shape = shape_of(x)
    count = Term(b, b.const(product(size for size in shape if size is not None)))
    for axis in (axis for axis, size in enumerate(shape) if size is None):
        count = count * run_time_size(b, x, axis)
    return count.cast(node.output.dtype).value
