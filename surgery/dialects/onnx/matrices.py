"""Matrix products."""

from __future__ import annotations

from ...ir import Builder, Node, Value
from .building import product, reshaped, scaled, sizes_of
from .declare import define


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
