"""Matrix products, batched or not."""

from __future__ import annotations

import numpy as np

from surgery.ext import Decline, Node, RuleBuilder, Term, Value, product, rule

from ..order import Tier
from .broadcasting import broadcast_to
from .views import concat, move_axis, reshape, rows, shape_of, size_of, squeeze, take

_MOST_PRODUCTS = 256
_MOST_TERMS = 1 << 24


def _flags(node: Node) -> tuple[bool, bool]:
    return (node["transpose_a"], node["transpose_b"]) if node.op == "tf.MatMul" else (node["adj_x"], node["adj_y"])


def _flipped(b: RuleBuilder, x: Value, wanted: bool) -> Value:
    return move_axis(b, x, -1, -2) if wanted else x


@rule("separate-transposes", "tf.MatMul", "tf.BatchMatMulV2", priority=Tier.SECOND_CHOICE)
def separate_transposes(node: Node, b: RuleBuilder) -> Value | None:
    """Transpose the operands of a matrix product beforehand."""
    if not any(_flags(node)) or not b.has(node.op):
        return None
    return b.op(node.op, *[_flipped(b, x, flag) for x, flag in zip(node.inputs, _flags(node))])


@rule("unbatch-matmul", "tf.BatchMatMulV2")
def shared_matrix(node: Node, b: RuleBuilder) -> Value | None:
    """Do a batched matrix product by plain ones."""
    (x, y), (flip_x, flip_y) = node.inputs, _flags(node)
    if product(shape_of(y)[:-2]) != 1:
        return None
    matrix = reshape(b, y, shape_of(y)[-2:])
    result = rows(b, _flipped(b, x, flip_x), lambda left: b.op("tf.MatMul", left, matrix, transpose_b=flip_y))
    return result if result.rank == node.output.rank else reshape(b, result, shape_of(node.output))


def _stacks(node: Node, b: RuleBuilder) -> list[Value]:
    """Both operands with one batch axis, of the same size."""
    batch = shape_of(node.output)[:-2]
    whole = [broadcast_to(b, x, (*batch, *shape_of(x)[-2:])) for x in node.inputs]
    return [reshape(b, x, (product(shape_of(x)[:-2]), *shape_of(x)[-2:])) for x in whole]


@rule("merge-axes", "tf.BatchMatMulV2")
def one_batch_axis(node: Node, b: RuleBuilder) -> Value | None:
    if not b.has(node.op) or not node.output.type.is_static:
        return None
    return reshape(b, b.op(node.op, *_stacks(node, b), **node.attrs), shape_of(node.output))


@rule("unbatch-matmul", "tf.BatchMatMulV2", priority=Tier.THIRD_CHOICE)
def matrix_by_matrix(node: Node, b: RuleBuilder) -> Value | None:
    count = product(shape_of(node.output)[:-2])
    if count is None or count > _MOST_PRODUCTS:
        return None
    (x, y), (flip_x, flip_y) = _stacks(node, b), _flags(node)
    # FULLY_CONNECTED wants its second operand transposed: do that once, for the whole batch.
    by_rows = b.has("tfl.FULLY_CONNECTED")
    stacks = _flipped(b, x, flip_x), _flipped(b, y, flip_y != by_rows)
    pairs = [[squeeze(b, take(b, stack, 0, range(item, item + 1)), [0]) for stack in stacks] for item in range(count)]
    products = [b.op("tf.MatMul", *pair, transpose_b=by_rows) for pair in pairs]
    return reshape(b, concat(b, products, 0), shape_of(node.output))


@rule("matmul-to-convolution", "tf.MatMul", priority=Tier.THIRD_CHOICE)
def matmul_to_convolution(node: Node, b: RuleBuilder) -> Value | None:
    """Do a matrix product as a convolution with a 1x1 kernel."""
    if b.has("tf.MatMul") or not b.has("tf.Conv2D"):
        return None
    x, y = (_flipped(b, value, flag) for value, flag in zip(node.inputs, _flags(node)))
    (count, depth), width = shape_of(x), size_of(y, 1)
    image, kernel = reshape(b, x, (count, 1, 1, depth)), reshape(b, y, (1, 1, depth, width))
    return reshape(b, b.op("tf.Conv2D", image, kernel, strides=[1, 1, 1, 1], padding="VALID"), (count, width))


@rule("matmul-to-sum", "tf.MatMul", "tf.BatchMatMulV2", priority=Tier.FIFTH_CHOICE)
def matmul_to_sum(node: Node, b: RuleBuilder) -> Value | None:
    """Do a matrix product by multiplying every pair of elements and summing."""
    x, y = (_flipped(b, value, flag) for value, flag in zip(node.inputs, _flags(node)))
    terms = int(np.prod([size or 1 for size in (*shape_of(node.output), shape_of(x)[-1])]))
    if terms > _MOST_TERMS:
        raise Decline(f"multiplying element by element would hold {terms:,} terms at once")
    pairs = Term(b, b.op("tf.ExpandDims", x, x.static_rank())) * b.op("tf.ExpandDims", y, y.static_rank() - 2)
    return pairs.reduce("Sum", -2, keep_dims=False).value
