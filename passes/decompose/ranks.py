"""Lowers the rank of an op by merging the axes that it treats alike, for targets with a rank limit.

Each rule leaves its op between reshapes. Those between two such ops cancel, so no tensor of the high rank is left.
Element-wise ops, transposes, slices, joins, gathers and float reductions have their `merge-axes` in their own modules.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from surgery.ext import Node, RuleBuilder, Shape, Value, normalize_axes, product, rule

from ..order import Tier
from .broadcasting import broadcast_to
from .views import around, reshape, shape_of

_NAME = "merge-axes"
_USUAL_LIMIT = 4
_ALONG_LAST_AXIS = ("tf.TopKV2", "tfl.SOFTMAX", "tfl.LOG_SOFTMAX", "tfl.L2_NORMALIZATION")

Groups = list[list[int]]


def _is_deep(node: Node, b: RuleBuilder) -> bool:
    values = (*node.inputs, *node.outputs)
    is_deep = any((value.rank or 0) > _USUAL_LIMIT for value in values)
    return is_deep and b.has(node.op) and not any(value.type.is_per_channel for value in values)


def _groups(shape: Shape, roles: Sequence[Hashable]) -> Groups:
    """The runs of axes that have one role. An axis of size 1 has none."""
    axes = [axis for axis, size in enumerate(shape) if size != 1] or [0]
    return [list(group) for _, group in groupby(axes, key=roles.__getitem__)]


def _merged(shape: Shape, groups: Groups) -> Shape:
    return tuple(product(shape[axis] for axis in group) for group in groups)


def _aligned(x: Value, rank: int) -> Shape:
    return (1,) * (rank - x.static_rank()) + shape_of(x)


def _again(node: Node, b: RuleBuilder, shapes: Sequence[Shape], *operands: Any, **changed: Any) -> list[Value]:
    """The node's op on other operands, for which its results have `shapes`; and then in their old shapes."""
    types = [value.type.with_shape(shape) for value, shape in zip(node.outputs, shapes)]
    results = b.emit(node.op, *operands, types=types, **{**node.attrs, **changed})
    return [reshape(b, new, shape_of(old)) for new, old in zip(results, node.outputs)]


@rule(_NAME, "tf.SelectV2", "tfl.QUANTIZE", "tfl.DEQUANTIZE", quantized=True, priority=Tier.PREPARATION)
def merge_broadcast_axes(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not _is_deep(node, b):
        return None
    shape = shape_of(node.output)
    shapes = [_aligned(x, len(shape)) for x in node.inputs]
    groups = _groups(shape, [tuple(size == 1 for size in sizes) for sizes in zip(*shapes)])
    operands = [reshape(b, x, _merged(own, groups)) for x, own in zip(node.inputs, shapes)]
    return _again(node, b, [_merged(shape, groups)], *operands)


@rule(_NAME, *_ALONG_LAST_AXIS, quantized=True, priority=Tier.PREPARATION)
def merge_leading_axes(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not _is_deep(node, b):
        return None
    x, *others = node.inputs
    before, *after = ((product(shape_of(value)[:-1]), shape_of(value)[-1]) for value in (x, *node.outputs))
    return _again(node, b, after, reshape(b, x, before), *others)


@rule(
    _NAME,
    *("tf.Mean", "tf.Sum", "tf.Prod", "tf.Max", "tf.Min", "tf.All", "tf.Any", "tf.ReverseV2"),
    *("tfl.MEAN", "tfl.SUM", "tfl.REDUCE_PROD", "tfl.REDUCE_MAX", "tfl.REDUCE_MIN"),
    quantized=True,
    priority=Tier.PREPARATION,
)
def merge_listed_axes(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not _is_deep(node, b):
        return None
    shape = shape_of(node.inputs[0])
    listed = normalize_axes(np.ravel(node["axis"]).tolist(), len(shape))
    groups = _groups(shape, [axis in listed for axis in range(len(shape))])
    places = [place for place, group in enumerate(groups) if group[0] in listed]
    if len(groups) == len(shape) or not places:
        return None
    x = reshape(b, node.inputs[0], _merged(shape, groups))
    if node.op == "tf.ReverseV2":
        return _again(node, b, [shape_of(x)], x, places)
    reduced = tuple(1 if place in places else size for place, size in enumerate(shape_of(x)))
    return _again(node, b, [reduced], x, places, keep_dims=True)


@rule(_NAME, "tf.Split", "tf.SplitV", quantized=True, priority=Tier.PREPARATION)
def split_in_three_axes(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not _is_deep(node, b):
        return None
    x = node.inputs[node.op == "tf.Split"]
    axis = int(np.ravel(node["axis"])[0]) % x.static_rank()
    blocks = reshape(b, x, around(shape_of(x), axis))
    operands = (b.const(1), blocks) if node.op == "tf.Split" else (blocks, node.inputs[1], 1)
    return _again(node, b, [around(shape_of(part), axis) for part in node.outputs], *operands)


@rule(_NAME, "tf.Tile", quantized=True, priority=Tier.PREPARATION)
def tile_blocks(node: Node, b: RuleBuilder) -> Value | None:
    """Repeating along an axis repeats the block of that axis and all after it."""
    if not _is_deep(node, b):
        return None
    x, shape = node.inputs[0], list(shape_of(node.inputs[0]))
    for axis, count in reversed(list(enumerate(node["multiples"]))):
        if count != 1:
            x = b.op("tf.Tile", reshape(b, x, (product(shape[:axis]), product(shape[axis:]))), [1, count])
            shape[axis] = product([shape[axis], count])
    return reshape(b, x, shape_of(node.output))


@rule(_NAME, "tf.BatchMatMulV2", "tfl.BATCH_MATMUL", quantized=True, priority=Tier.PREPARATION)
def merge_batches(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Matrices that share their right operand become rows of one, as attention's heads do with shared keys.

    [B,H,G,T,D] @ [B,H,1,D,S]   =>   [BH,GT,D] @ [BH,D,S]
    """
    x, y = node.inputs
    if not (node.output.type.is_static and b.has(node.op)) or y.type.is_per_channel:
        return None
    if not _is_deep(node, b) and (node.op == "tf.BatchMatMulV2" or shape_of(x)[:-2] == shape_of(y)[:-2]):
        return None
    *batch, _, columns = shape_of(node.output)
    right = _aligned(y, len(batch) + 2)
    shared = len(batch)
    while shared and right[shared - 1] == 1 and not node["adj_x"]:
        shared -= 1
    count, tail = product(batch[:shared]), shape_of(x)[-2:]
    rows = product(shape_of(node.output)[shared:-1])
    left = reshape(b, broadcast_to(b, x, (*batch, *tail)), (count, *(tail if node["adj_x"] else (rows, tail[1]))))
    stack = reshape(b, broadcast_to(b, y, (*batch[:shared], *right[shared:])), (count, *right[-2:]))
    return _again(node, b, [(count, rows, columns)], left, stack)
