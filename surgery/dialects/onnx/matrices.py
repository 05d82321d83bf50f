"""Matrix products."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ...errors import Decline
from ...ir import Builder, Node, Value
from .building import element, product, reshaped, scaled, size_of, sizes_of, sliced
from .declare import define

_LARGEST_DETERMINANT = 32


def times_matrix(b: Builder, x: Value, matrix: Value, transpose: bool = False) -> Value:
    """The last axis of `x` times one matrix, as the two-dimensional product that every target has."""
    if x.rank == 2:
        return b.op("tf.MatMul", x, matrix, transpose_b=transpose)
    *outer, depth = sizes_of(b, x)
    rows = b.op("tf.MatMul", reshaped(b, x, [product(b, outer), depth]), matrix, transpose_b=transpose)
    return reshaped(b, rows, [*outer, sizes_of(b, rows)[1]])


@define("MatMul", "x y")
def _matmul(node: Node, b: Builder) -> Value:
    x, y = node.inputs
    if y.static_rank() == 2 and (x.static_rank() <= 2 or (x.shape or ()).count(None) <= 1):
        return times_matrix(b, x, y)
    left = b.op("tf.ExpandDims", x, 0) if x.static_rank() == 1 else x
    right = b.op("tf.ExpandDims", y, 1) if y.static_rank() == 1 else y
    result = b.op("tf.MatMul" if left.rank == right.rank == 2 else "tf.BatchMatMulV2", left, right)
    added = [result.static_rank() - back for back, operand in ((2, x), (1, y)) if operand.rank == 1]
    return b.op("tf.Squeeze", result, squeeze_dims=added) if added else result


@define("Gemm", "x y bias", alpha=1.0, beta=1.0, transA=0, transB=0)
def _gemm(node: Node, b: Builder) -> Value:
    x, y, bias = *node.inputs[:2], node.operand("bias")
    result = b.op("tf.MatMul", x, y, transpose_a=bool(node["transA"]), transpose_b=bool(node["transB"]))
    result = scaled(b, result, node["alpha"])
    return result if bias is None or not node["beta"] else b.op("tf.Add", result, scaled(b, bias, node["beta"]))


@define("Einsum", "*operands")
def _einsum(node: Node, b: Builder) -> Value:
    equation = node["equation"].replace(" ", "")
    if "->" not in equation:
        once = sorted(letter for letter in equation if letter.isalpha() and equation.count(letter) == 1)
        equation += "->" + ("..." if "..." in equation else "") + "".join(once)
    return b.op("tf.Einsum", *node.inputs, equation=equation)


@define("Det", "x")
def _determinant(node: Node, b: Builder) -> Value:
    """Gaussian elimination. Each step takes out the first column, and the row that has its largest element."""
    (x,), count = node.inputs, size_of(b, node.inputs[0], -1).const
    if count is None or not 0 < count <= _LARGEST_DETERMINANT:
        raise Decline(f"it can be converted only for a fixed number of rows, up to {_LARGEST_DETERMINANT}")
    rest, factors = b.op("tf.Reshape", x, [-1, int(count), int(count)]), []
    for size in range(int(count), 1, -1):
        at = b.op("tf.ArgMax", b.op("tf.Abs", element(b, rest, 0, 2)), 1, output_type="int32")
        at, rows = b.op("tf.Reshape", at, [-1, 1, 1]), b.const(np.arange(size)[:, None], "int32")
        marks = b.cast(b.op("tf.Equal", rows, at), x.dtype)
        pivots = b.op("tf.Sum", b.op("tf.Mul", rest, marks), [1], keep_dims=True)
        signs = b.op("tf.Sum", b.op("tf.Mul", marks, b.const((-1) ** np.arange(size)[:, None], x.dtype)), [1, 2])
        above, below = (sliced(b, rest, {1: run}) for run in (slice(-1), slice(1, None)))
        others = b.op("tf.SelectV2", b.op("tf.Less", sliced(b, rows, {0: slice(-1)}), at), above, below)
        pivot, first, later = sliced(b, pivots, {2: slice(1)}), {2: slice(1)}, {2: slice(1, None)}
        shares = b.op("tf.DivNoNan", sliced(b, others, first), pivot)
        rest = b.op("tf.Sub", sliced(b, others, later), b.op("tf.Mul", shares, sliced(b, pivots, later)))
        factors += [b.op("tf.Reshape", pivot, [-1]), signs]
    result = reduce(lambda first, second: b.op("tf.Mul", first, second), factors, b.op("tf.Reshape", rest, [-1]))
    return reshaped(b, result, sizes_of(b, x)[:-2])
