"""Reductions, running totals and the positions of extremes."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import numpy as np

from surgery.ext import FLOATS, Decline, Node, RuleBuilder, Term, Value, normalize_axes, product, rule

from ..order import Tier
from .terms import NUMBERS, SIGNED
from .views import (
    around,
    concat,
    move_axis,
    pad,
    positions_along,
    reshape,
    rows,
    run_time_size,
    shape_of,
    size_of,
    spread,
    take,
)

_COMBINED_BY = {
    "tf.Sum": "Add", "tf.Prod": "Mul", "tf.Max": "Maximum", "tf.Min": "Minimum", "tf.All": "LogicalAnd",
    "tf.Any": "LogicalOr",
}  # fmt: skip
_REDUCTIONS = ("tf.Mean", *_COMBINED_BY)
_OPPOSITE = {
    "tf.Max": "tf.Min", "tf.Min": "tf.Max", "tf.All": "tf.Any", "tf.Any": "tf.All", "tf.ArgMax": "tf.ArgMin",
    "tf.ArgMin": "tf.ArgMax",
}  # fmt: skip
_MOST_ROUNDS = 128


def _axes(node: Node) -> tuple[int, ...]:
    return normalize_axes(np.ravel(node["axis"]).tolist(), node.inputs[0].static_rank())


def _run_by_run(node: Node, b: RuleBuilder, reduce_middle: Callable[[Value], Value]) -> Value:
    """Reduce each run of neighbouring axes as the middle axis of a tensor of rank 3."""
    x, axes = node.inputs[0], _axes(node)
    shape = list(shape_of(x))
    for _, members in groupby(enumerate(axes), key=lambda pair: pair[1] - pair[0]):
        run = [axis for _, axis in members]
        if product(shape[axis] for axis in run) != 1:
            x = reduce_middle(reshape(b, x, around(tuple(shape), run[0], run[-1])))
            shape[run[0] : run[-1] + 1] = [1] * len(run)
    return reshape(b, x, shape_of(node.output))


@rule("to-reshape", *_REDUCTIONS, quantized=True)
def reduce_nothing(node: Node, b: RuleBuilder) -> Value | None:
    x = node.inputs[0]
    return reshape(b, x, shape_of(node.output)) if all(shape_of(x)[axis] == 1 for axis in _axes(node)) else None


@rule("merge-axes", *_REDUCTIONS, quantized=True)
def reduce_in_three_axes(node: Node, b: RuleBuilder) -> Value | None:
    if not b.has(node.op) or (node.op == "tf.Mean" and node.output.dtype not in FLOATS):
        return None  # a mean of whole means would be rounded twice
    return _run_by_run(node, b, lambda x: b.op(node.op, x, [1], keep_dims=True))


def _count(node: Node, b: RuleBuilder) -> Term:
    """How many elements go into each result."""
    count = Term(b, b.const(1))
    for axis in _axes(node):
        count = count * run_time_size(b, node.inputs[0], axis)
    return count.cast(node.output.dtype)


def _reduced_by(op: str, node: Node, x: Term) -> Term:
    return Term(x.b, x.b.op(op, x.value, list(_axes(node)), keep_dims=node["keep_dims"]))


@rule("exchange-reductions", "tf.Sum")
def sum_to_mean(node: Node, b: RuleBuilder) -> Value | None:
    """Express a reduction by a related one."""
    x = Term(b, node.inputs[0])
    if x.dtype not in FLOATS or not b.has("tf.Mean"):
        return None
    return (_reduced_by("tf.Mean", node, x) * _count(node, b)).value


@rule("exchange-reductions", "tf.Mean")
def mean_to_native_sum(node: Node, b: RuleBuilder) -> Value | None:
    return _mean_as_sum(node, b) if b.has("tf.Sum") else None


def _mean_as_sum(node: Node, b: RuleBuilder) -> Value | None:
    if node.output.dtype not in (*FLOATS, "int32", "int64"):
        return None  # the sum would overflow
    return (_reduced_by("tf.Sum", node, Term(b, node.inputs[0])) / _count(node, b)).value


@rule("exchange-reductions", "tf.Max", "tf.Min", "tf.All", "tf.Any")
def reduce_to_opposite(node: Node, b: RuleBuilder) -> Value | None:
    x, opposite = Term(b, node.inputs[0]), _OPPOSITE[node.op]
    pools = ["tf.MaxPool"] if opposite == "tf.Max" else []
    if b.has(node.op) or not b.has(opposite, *pools) or x.dtype not in (*SIGNED, "bool"):
        return None
    flip = "LogicalNot" if x.dtype == "bool" else "Neg"
    return _reduced_by(opposite, node, x.op(flip)).op(flip).value


@rule("reduce-to-pool", "tf.Mean", "tf.Max", quantized=True, priority=Tier.SECOND_CHOICE)
def reduce_to_pool(node: Node, b: RuleBuilder) -> Value | None:
    """Take a mean or a maximum by pooling."""
    x, op = node.inputs[0], "tf.AvgPool" if node.op == "tf.Mean" else "tf.MaxPool"
    if not b.has(op) or (x.dtype not in FLOATS and not x.type.quant):
        return None

    def pooled(image: Value, axes: tuple[int, ...]) -> Value:
        window = [size_of(image, axis) if axis in axes else 1 for axis in range(4)]
        return b.op(op, image, ksize=window, strides=[1, 1, 1, 1], padding="VALID")

    def pool_middle(block: Value) -> Value:
        outer, length, inner = shape_of(block)
        return pooled(reshape(b, block, (outer, length, 1, inner)), (1,))

    if x.rank == 4 and set(_axes(node)) <= {1, 2}:
        return reshape(b, pooled(x, _axes(node)), shape_of(node.output))
    return _run_by_run(node, b, pool_middle)


@rule("sum-to-product", "tf.Sum", "tf.Mean", priority=Tier.THIRD_CHOICE)
def sum_to_product(node: Node, b: RuleBuilder) -> Value | None:
    """Sum over the last axes by multiplying with a column of ones."""
    x, axes = node.inputs[0], _axes(node)
    if not axes or x.dtype not in FLOATS or not b.has("tf.MatMul"):
        return None
    outer, count, inner = around(shape_of(x), axes[0], axes[-1])
    if inner != 1 or count is None or len(axes) != axes[-1] - axes[0] + 1:
        return None
    column = b.full((count, 1), 1 if node.op == "tf.Sum" else 1 / count, x.dtype)
    return reshape(b, Term(b, reshape(b, x, (outer, count))).op("MatMul", column).value, shape_of(node.output))


@rule("exchange-reductions", "tf.Sum", priority=Tier.THIRD_CHOICE)
def sum_to_pooled_mean(node: Node, b: RuleBuilder) -> Value | None:
    x = Term(b, node.inputs[0])
    if x.dtype not in FLOATS or b.has("tf.Mean") or not b.has("tf.AvgPool"):
        return None
    return (_reduced_by("tf.Mean", node, x) * _count(node, b)).value


@rule("exchange-reductions", "tf.Mean", priority=Tier.FOURTH_CHOICE)
def mean_to_any_sum(node: Node, b: RuleBuilder) -> Value | None:
    return None if b.has("tf.Sum") else _mean_as_sum(node, b)


@rule("reduce-by-halving", *_COMBINED_BY, quantized=True, priority=Tier.FOURTH_CHOICE)
def reduce_by_halving(node: Node, b: RuleBuilder) -> Value:
    """Reduce by combining the two halves of an axis until one element is left."""

    def halve(block: Value) -> Value:
        result, leftovers = Term(b, block), []
        while (length := size_of(result.value, 1)) > 1:
            half = length // 2
            leftovers += [take(b, result.value, 1, range(2 * half, length))] if length % 2 else []
            first, second = (take(b, result.value, 1, range(start, start + half)) for start in (0, half))
            result = Term(b, first).op(_COMBINED_BY[node.op], second)
        for leftover in leftovers:
            result = result.op(_COMBINED_BY[node.op], leftover)
        return result.value

    return _run_by_run(node, b, halve)


@rule("scan-by-doubling", "tf.Cumsum", "tf.Cumprod", priority=Tier.SECOND_CHOICE)
def scan_by_doubling(node: Node, b: RuleBuilder) -> Value:
    """Take running sums or products by combining the data with itself, shifted by 1, 2, 4 and so on."""
    x, (axis,) = node.inputs[0], _axes(node)
    length = size_of(x, axis)
    combine, neutral = ("Add", None) if node.op == "tf.Cumsum" else ("Mul", 1)

    def shifted(data: Value, by: int) -> Value:
        if by == length:
            return b.op("tf.ZerosLike" if neutral is None else "tf.OnesLike", data)
        kept, margin = (range(by, length), (0, by)) if node["reverse"] else (range(length - by), (by, 0))
        return pad(b, take(b, data, axis, kept), {axis: margin}, neutral)

    x = shifted(x, 1) if node["exclusive"] else x
    for exponent in range((length - 1).bit_length()):
        x = Term(b, x).op(combine, shifted(x, 1 << exponent)).value
    return x


@rule("plain-cumsum", "tf.Cumsum")
def cumsum_on_rows(node: Node, b: RuleBuilder) -> Value | None:
    """Take a running sum along the rows of a matrix."""
    x, (axis,) = node.inputs[0], _axes(node)
    if not b.has("tf.Cumsum") or (x.rank, axis) == (2, 1):
        return None
    summed = rows(b, move_axis(b, x, axis, -1), lambda matrix: b.op(node.op, matrix, 1, **node.attrs))
    return move_axis(b, summed, -1, axis)


@rule("exchange-reductions", "tf.ArgMax", "tf.ArgMin")
def position_to_opposite(node: Node, b: RuleBuilder) -> Value | None:
    x, axis = node.inputs
    if b.has(node.op) or not b.has(_OPPOSITE[node.op]) or x.dtype not in SIGNED:
        return None
    return b.op(_OPPOSITE[node.op], b.op("tf.Neg", x), axis, **node.attrs)


@rule("merge-axes", "tf.ArgMax", "tf.ArgMin", quantized=True)
def position_in_three_axes(node: Node, b: RuleBuilder) -> Value | None:
    x, (axis,) = node.inputs[0], _axes(node)
    if x.static_rank() <= 4 or not b.has(node.op):
        return None
    return reshape(b, b.op(node.op, reshape(b, x, around(shape_of(x), axis)), 1, **node.attrs), shape_of(node.output))


@rule("position-by-comparing", "tf.ArgMax", "tf.ArgMin", priority=Tier.SECOND_CHOICE)
def position_by_comparing(node: Node, b: RuleBuilder) -> Value | None:
    """Find the first element that equals the maximum or minimum."""
    x, (axis,) = Term(b, node.inputs[0]), _axes(node)
    if x.dtype not in NUMBERS or b.has(node.op):
        return None
    length = size_of(x.value, axis)
    others = x.below(x.reduce("Max", axis)) if node.op == "tf.ArgMax" else x.exceeds(x.reduce("Min", axis))
    positions = spread(b, b.const(b.arange(length, "float32")), axis, x.value.static_rank())
    first = (others.cast("float32") * length + positions).reduce("Min", axis, keep_dims=False)
    return first.cast("int32").cast(node.output.dtype).value


@rule("top-k-by-repeating", "tf.TopKV2")
def top_k_by_repeating(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Find the k largest elements by taking the largest k times."""
    x, count = node.inputs[0], int(np.ravel(node["k"])[0])
    if x.dtype != "float32" or not count:
        return None
    if count > _MOST_ROUNDS:
        raise Decline(f"spelling it out would take {count} rounds of several ops, and at most {_MOST_ROUNDS} are made")
    if count > 1:
        b.note("warning", "a top-k is spelt out, and may repeat a position once only -inf is left")
    last, values, indices = x.static_rank() - 1, [], []
    for _ in range(count):
        values.append(Term(b, x).reduce("Max", last).value)
        indices.append(b.op("tf.ExpandDims", b.op("tf.ArgMax", x, last, output_type="int32"), last))
        x = b.op("tf.SelectV2", b.op("tf.Equal", indices[-1], positions_along(b, x, last)), -np.inf, x)
    return [concat(b, values, last), b.cast(concat(b, indices, last), node.outputs[1].dtype)]
