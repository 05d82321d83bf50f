"""Repeating data: fills, tiles and broadcasts, and element-wise ops beyond a target's ranks or broadcasting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from surgery.ext import Decline, Node, RuleBuilder, Shape, Term, Value, product, rule

from ..order import Tier
from .terms import NUMBERS
from .views import concat, gather, reshape, shape_of, size_of, warn_finite_only

_FEW_COPIES = 8


def _aligned(x: Value, rank: int) -> Shape:
    return (1,) * (rank - x.static_rank()) + shape_of(x)


def broadcast_to(b: RuleBuilder, x: Value, shape: Shape) -> Value:
    """`x` repeated to fill `shape`. An axis of unknown size is left as it is."""
    own = _aligned(x, len(shape))
    multiples = [size if size is not None and had == 1 else 1 for had, size in zip(own, shape)]
    if max(multiples, default=1) == 1:
        return x if x.shape == own else reshape(b, x, own)
    if None in own:
        return b.op("tf.Tile", reshape(b, x, own), multiples)
    sizes = [had * multiple for had, multiple in zip(own, multiples) if had is not None]
    is_large_constant = x.const is not None and x.dtype == "float32" and 4 * math.prod(sizes) > b.growth
    if is_large_constant and b.has("tfl.MUL") and np.isfinite(x.constant()).all():
        return _times_ones(b, x, sizes)
    return b.op("tf.BroadcastTo", x, sizes)


def broadcast_operands(b: RuleBuilder, node: Node) -> list[Value]:
    """The operands of an element-wise op, each in the shape of its result."""
    shape = shape_of(node.output)
    if None not in shape or not b.has("tf.Shape"):
        return [broadcast_to(b, x, shape) for x in node.inputs]
    # Equal types do not prove equal shapes here: an unknown size may turn out to be 1.
    varying = [x for x in node.inputs if x.type.size != 1]
    sizes = b.op("tf.Shape", varying[0])
    for x in varying[1:]:
        sizes = b.op("tf.BroadcastArgs", sizes, b.op("tf.Shape", x))
    return [x if varying == [x] else b.op("tf.BroadcastTo", x, sizes) for x in node.inputs]


def _is_elementwise(node: Node) -> bool:
    spec = node.spec
    return spec is not None and spec.elementwise and node.output.shape is not None


@rule("merge-axes", "tf.*", "tfl.*", quantized=True, priority=Tier.DETOUR)
def merge_elementwise_axes(node: Node, b: RuleBuilder) -> Value | None:
    """Lower an op's rank by merging the axes that it treats alike."""
    if not _is_elementwise(node) or node.output.static_rank() <= 4 or not b.has(node.op):
        return None
    if any(x.type.quant and x.type.quant.per_channel for x in (*node.inputs, node.output)):
        return None
    shape = shape_of(node.output)
    shapes = [_aligned(x, len(shape)) for x in node.inputs]
    axes = [axis for axis, size in enumerate(shape) if size != 1] or [0]
    groups = [list(group) for _, group in groupby(axes, key=lambda axis: [own[axis] == 1 for own in shapes])]

    def merged(own: Shape) -> Shape:
        return tuple(product(own[axis] for axis in group) for group in groups)

    operands = [reshape(b, x, merged(own)) for x, own in zip(node.inputs, shapes)]
    (result,) = b.emit(node.op, *operands, types=[node.output.type.with_shape(merged(shape))], **node.attrs)
    return reshape(b, result, shape)


@rule("explicit-broadcast", "tf.*", quantized=True, priority=Tier.COSTLIEST)
def explicit_broadcast(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Repeat the operands of an element-wise op to the shape of its result."""
    if not _is_elementwise(node) or all(x.shape == node.output.shape for x in node.inputs) or not b.has(node.op):
        return None
    return b.like(node, node.op, *broadcast_operands(b, node), **node.attrs)


@rule("expand-broadcast-args", "tf.BroadcastArgs")
def expand_broadcast_args(node: Node, b: RuleBuilder) -> Value:
    """Compute the shape that two others broadcast to."""
    rank = max(size_of(shape, 0) for shape in node.inputs)
    first, second = (
        Term(b, concat(b, [b.const([1] * (rank - size_of(shape, 0)), shape.dtype), shape], 0)) for shape in node.inputs
    )
    return (first.op("Maximum", second) * first.op("Minimum", second).op("Minimum", 1)).value


@rule("fill-to-broadcast", "tf.Fill", quantized=True)
def fill_to_broadcast(node: Node, b: RuleBuilder) -> Value | None:
    """Fill by broadcasting the value."""
    sizes, value = node.inputs
    if (node.output.type.nbytes or 0) > b.context.limits.folded_bytes:
        raise Decline("broadcasting would only spell the same tensor out on every run")
    return b.op("tf.BroadcastTo", value, sizes)


@rule("fill-by-multiplying", "tf.ZerosLike", "tf.OnesLike", priority=Tier.AFTER_DEFINITION)
def fill_by_multiplying(node: Node, b: RuleBuilder) -> Value | None:
    """Make zeros or ones in a tensor's shape by multiplying it with zero."""
    if node.output.dtype not in NUMBERS:
        return None
    warn_finite_only(b, "filling a tensor")
    return (Term(b, node.inputs[0]) * 0 + int(node.op == "tf.OnesLike")).value


@rule("broadcast-to-tile", "tf.BroadcastTo", quantized=True)
def broadcast_to_native_tile(node: Node, b: RuleBuilder) -> Value | None:
    """Broadcast by tiling."""
    return _tiled(node, b) if b.has("tf.Tile") else None


@rule("broadcast-to-mul", "tf.BroadcastTo")
def broadcast_to_mul(node: Node, b: RuleBuilder) -> Value | None:
    """Broadcast by multiplying with ones."""
    x, sizes = node.inputs
    if x.dtype not in NUMBERS or not b.has("tf.Mul"):
        return None
    if node.output.type.is_static:
        return _times_ones(b, x, node.output.static_shape())
    return (Term(b, x) * b.op("tf.Fill", sizes, b.const(1, x.dtype))).value if b.has("tf.Fill") else None


def _times_ones(b: RuleBuilder, x: Value, shape: Sequence[int]) -> Value:
    """One vector of ones for each axis, so that the file grows by the sum of the sizes and not by their product."""
    result = Term(b, x)
    for axis, had in reversed(list(enumerate(_aligned(x, len(shape))))):
        if had != shape[axis]:
            result = result * b.full([shape[axis]] + [1] * (len(shape) - axis - 1), 1, x.dtype)
    return reshape(b, result.value, shape)


@rule("broadcast-to-tile", "tf.BroadcastTo", quantized=True, priority=Tier.SECOND_CHOICE)
def broadcast_to_any_tile(node: Node, b: RuleBuilder) -> Value | None:
    return None if b.has("tf.Tile") else _tiled(node, b)


def _tiled(node: Node, b: RuleBuilder) -> Value:
    x, sizes = node.inputs
    for _ in range(node.output.static_rank() - x.static_rank()):
        x = b.op("tf.ExpandDims", x, 0)
    if x.type.size != 1:
        sizes = b.op("tf.FloorDiv", sizes, b.op("tf.Shape", x, out_type=sizes.dtype))
    return b.op("tf.Tile", x, sizes)


@rule("tile-to-concat", "tf.Tile", quantized=True)
def tile_to_concat(node: Node, b: RuleBuilder) -> Value:
    """Tile by concatenating copies, doubling them where there are many."""
    x, multiples = node.inputs
    for axis, count in enumerate(multiples.constant().tolist()):
        parts: list[Value] = []
        while count > _FEW_COPIES:
            parts += [x] * (count % 2)
            x, count = concat(b, [x, x], axis), count // 2
        x = concat(b, [x] * count + parts, axis)
    return x


@rule("move-by-gather", "tf.Tile", quantized=True, priority=Tier.SECOND_CHOICE)
def tile_to_gather(node: Node, b: RuleBuilder) -> Value:
    """Move data by gathering it with a table of positions."""
    x, multiples = node.inputs
    for axis, count in enumerate(multiples.constant().tolist()):
        if count != 1:
            x = gather(b, x, axis, b.arange(size_of(x, axis) * count) % size_of(x, axis))
    return x
