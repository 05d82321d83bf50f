"""Transposing, reversing, rolling, and moving blocks between space, depth and batch."""

from __future__ import annotations

import math

import numpy as np

from surgery.ext import Node, RuleBuilder, Shape, Term, Value, product, rule

from ..order import Tier
from .views import (
    SMALL_TABLE_BYTES,
    concat,
    element,
    gather,
    move_axis,
    pad,
    positions_along,
    reshape,
    run_time_size,
    shape_of,
    size_of,
    strided_slice,
    take,
)

_FEW_SLICES = 32


def _essentials(node: Node) -> tuple[Shape, list[int]]:
    """A transpose's operand shape and order, without axes of size 1 and with those that stay neighbours merged."""
    shape = shape_of(node.inputs[0])
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    groups: list[list[int]] = []
    for axis in (axis % len(shape) for axis in node["perm"]):
        if axis in kept:
            if groups and kept.index(axis) == kept.index(groups[-1][-1]) + 1:
                groups[-1].append(axis)
            else:
                groups.append([axis])
    before = sorted(groups)
    return tuple(product(shape[axis] for axis in group) for group in before), [before.index(g) for g in groups]


@rule("merge-axes", "tf.Transpose", quantized=True)
def merge_transposed_axes(node: Node, b: RuleBuilder) -> Value | None:
    x, (shape, order) = node.inputs[0], _essentials(node)
    if len(order) == x.static_rank() > 1:
        return None
    moved = x if len(order) <= 1 else b.transpose(reshape(b, x, shape), order)
    return reshape(b, moved, shape_of(node.output))


@rule("transpose-in-steps", "tf.Transpose", quantized=True, priority=Tier.SECOND_CHOICE)
def transpose_in_steps(node: Node, b: RuleBuilder) -> Value | None:
    """Move one axis at a time, which takes a rank of at most 4."""
    x, (shape, order) = node.inputs[0], _essentials(node)
    if len(order) <= 2 or order in ([0, 2, 1], [1, 0, 2], [0, 2, 1, 3]):
        return None
    current = list(range(len(order)))
    for place, axis in enumerate(order):
        found = current.index(axis)
        if found != place:
            blocks = current[:place], current[place:found], [axis], current[found + 1 :]
            sizes = [product(shape[member] for member in block) for block in blocks]
            x = b.transpose(reshape(b, x, sizes), [0, 2, 1, 3])
            current.insert(place, current.pop(found))
    return reshape(b, x, shape_of(node.output))


def _as_gather(node: Node, b: RuleBuilder, most_bytes: int) -> Value | None:
    shape, order = _essentials(node)
    first, stop = int(order[:1] == [0]), len(order) - (order[-1:] == [len(order) - 1])
    moved = [size for size in shape[first:stop] if size is not None]
    if len(moved) < stop - first or not moved or 4 * math.prod(moved) > most_bytes:
        return None
    table = np.arange(math.prod(moved)).reshape(moved).transpose([axis - first for axis in order[first:stop]])
    blocks = reshape(b, node.inputs[0], (product(shape[:first]), table.size, product(shape[stop:])))
    return reshape(b, gather(b, blocks, 1, table.reshape(-1)), shape_of(node.output))


@rule("move-by-gather", "tf.Transpose", quantized=True)
def small_transpose_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    return None if b.has("tf.Transpose") else _as_gather(node, b, SMALL_TABLE_BYTES)


@rule("transpose-by-slices", "tf.Transpose", quantized=True, priority=Tier.THIRD_CHOICE)
def transpose_by_slices(node: Node, b: RuleBuilder) -> Value | None:
    """Swap two axes, one of them short, by slicing along it and joining the slices along the other."""
    shape, order = _essentials(node)
    if order not in ([1, 0], [0, 2, 1], [1, 0, 2], [0, 2, 1, 3]):
        return None
    first = int(order[0] == 0)
    outer, (height, width), inner = product(shape[:first]), shape[first : first + 2], product(shape[first + 2 :])
    if height is None or width is None or min(height, width) > _FEW_SLICES:
        return None
    if height <= width:
        grid = reshape(b, node.inputs[0], (outer, height, product([width, inner])))
        lines = [take(b, grid, 1, range(row, row + 1)) for row in range(height)]
        joined = concat(b, [reshape(b, line, (product([outer, width]), inner)) for line in lines], 1)
    else:
        grid = reshape(b, node.inputs[0], (product([outer, height]), width, inner))
        lines = [take(b, grid, 1, range(column, column + 1)) for column in range(width)]
        joined = concat(b, [reshape(b, line, (outer, product([height, inner]))) for line in lines], 1)
    return reshape(b, joined, shape_of(node.output))


@rule("move-by-gather", "tf.Transpose", quantized=True, priority=Tier.FOURTH_CHOICE)
def large_transpose_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    return _as_gather(node, b, b.context.limits.folded_bytes)


@rule("reverse-to-slice", "tf.ReverseV2", quantized=True)
def reverse_to_slice(node: Node, b: RuleBuilder) -> Value:
    """Reverse by slicing with a stride of -1."""
    x = node.inputs[0]
    return strided_slice(
        b, x, {axis % x.static_rank(): slice(None, None, -1) for axis in np.ravel(node["axis"]).tolist()}
    )


@rule("move-by-gather", "tf.Roll", quantized=True)
def roll_to_gather(node: Node, b: RuleBuilder) -> Value:
    x, shifts, axes = node.inputs
    shifts = reshape(b, b.cast(shifts, "int32"), [axes.type.size])
    for position, axis in enumerate(axes.constant().reshape(-1) % x.static_rank()):
        sources = (Term(b, positions_along(b, x, axis)) - element(b, shifts, position)).op(
            "FloorMod", run_time_size(b, x, axis)
        )
        size, shift = shape_of(x)[axis], element(b, shifts, position).const
        if size is None or shift is None:
            x = gather(b, x, axis, sources.value)
        else:
            split = -shift.item() % size
            x = concat(b, [take(b, x, axis, range(split, size)), take(b, x, axis, range(split))], axis)
    return x


@rule("blocks-by-transposing", "tf.SpaceToDepth", "tf.DepthToSpace", quantized=True)
def space_and_depth(node: Node, b: RuleBuilder) -> Value | None:
    """Move blocks between space and depth or batch by reshaping and transposing."""
    (x,), block = node.inputs, node["block_size"]
    if node["data_format"] != "NHWC":
        return None
    batch, height, width, depth = shape_of(x)
    if node.op == "tf.SpaceToDepth":
        sizes = (
            product([batch, height and height // block]),
            block,
            width and width // block,
            product([block, depth]),
        )
    else:
        sizes = product([batch, height]), width, block, depth and depth // block
    return reshape(b, b.transpose(reshape(b, x, sizes), [0, 2, 1, 3]), shape_of(node.output))


@rule("blocks-in-four-axes", "tf.SpaceToBatchND", "tf.BatchToSpaceND", quantized=True)
def space_and_batch_in_four_axes(node: Node, b: RuleBuilder) -> Value | None:
    """Give a move between space and batch the two spatial axes that the target wants."""
    x, block, margins = node.inputs[0], node["block_shape"], node.inputs[2].constant().tolist()
    if x.static_rank() != 3 or len(block) != 1 or not b.has(node.op):
        return None
    moved = b.op(node.op, b.op("tf.ExpandDims", x, 2), [*block, 1], [*margins, [0, 0]])
    return b.op("tf.Squeeze", moved, squeeze_dims=[2])


@rule("separate-crops", "tf.BatchToSpaceND", quantized=True)
def separate_crops(node: Node, b: RuleBuilder) -> Value | None:
    """Crop by slicing, after moving the blocks."""
    x, block, crops = node.inputs
    if not crops.constant().any():
        return None
    x = b.op(node.op, x, block, np.zeros_like(crops.constant()))
    for axis, (before, after) in enumerate(node["crops"], 1):
        x = take(b, x, axis, range(before, size_of(x, axis) - after))
    return x


@rule("blocks-by-transposing", "tf.SpaceToBatchND", quantized=True, priority=Tier.SECOND_CHOICE)
def space_to_batch(node: Node, b: RuleBuilder) -> Value:
    x = pad(b, node.inputs[0], dict(enumerate(map(tuple, node["paddings"]), 1)))
    for axis, block in reversed(list(enumerate(node["block_shape"], 1))):
        batch, *sizes = shape_of(x)
        sizes[axis - 1] = size_of(x, axis) // block
        phases = reshape(b, x, (product([batch, *sizes[:axis]]), block, product(sizes[axis:])))
        x = reshape(b, move_axis(b, phases, 1, 0), (product([block, batch]), *sizes))
    return x


@rule("blocks-by-transposing", "tf.BatchToSpaceND", quantized=True, priority=Tier.SECOND_CHOICE)
def batch_to_space(node: Node, b: RuleBuilder) -> Value | None:
    x, _, crops = node.inputs
    if crops.constant().any():
        return None
    for axis, block in enumerate(node["block_shape"], 1):
        batch, *sizes = shape_of(x)
        batch = batch and batch // block
        phases = reshape(b, x, (block, product([batch, *sizes[:axis]]), product(sizes[axis:])))
        sizes[axis - 1] = size_of(x, axis) * block
        x = reshape(b, move_axis(b, phases, 0, 1), (batch, *sizes))
    return x
