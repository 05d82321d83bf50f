"""Reading and writing at positions that are known only at run time."""

from __future__ import annotations

import math
from functools import reduce
from operator import mul

import numpy as np

from surgery.ext import Node, RuleBuilder, Term, Value, product, rule

from ..order import Tier
from .terms import NUMBERS
from .views import (
    concat,
    element,
    gather,
    positions_along,
    reshape,
    run_time_size,
    shape_of,
    size_of,
    spread,
    take,
    warn_finite_only,
    zero_like,
)

_MOST_HITS = 1 << 16  # pairs of a row and an update, up to which comparing them all is cheap


def _flat_positions(b: RuleBuilder, indices: Value, x: Value) -> Value:
    """Coordinates in the leading axes of `x` as a vector of positions in those axes laid flat."""
    *listed, depth = shape_of(indices)[:-1] + (size_of(indices, -1),)
    coordinates = reshape(b, b.cast(indices, "int32"), (product(listed), depth))
    columns = [take(b, coordinates, 1, range(axis, axis + 1)) for axis in range(depth or 0)]
    position = Term(b, columns[0])
    for axis, column in enumerate(columns[1:], 1):
        position = position * run_time_size(b, x, axis) + column
    return reshape(b, position.value, [product(listed)])


def _as_matrix(b: RuleBuilder, x: Value, depth: int) -> Value:
    shape = shape_of(x)
    if None not in shape[:depth] or None not in shape[depth:]:
        return reshape(b, x, (product(shape[:depth]), product(shape[depth:])))
    sizes = [Term(b, run_time_size(b, x, axis)) for axis in range(len(shape))]
    return b.op("tf.Reshape", x, b.vector([reduce(mul, own).value for own in (sizes[:depth], sizes[depth:])]))


def _shaped_like(b: RuleBuilder, matrix: Value, x: Value) -> Value:
    shape = shape_of(x)
    return reshape(b, matrix, shape) if shape.count(None) < 2 else b.op("tf.Reshape", matrix, b.op("tf.Shape", x))


@rule("flatten-gather", "tf.GatherNd", quantized=True)
def gather_nd_to_gather(node: Node, b: RuleBuilder) -> Value:
    x, indices = node.inputs
    picked = gather(b, _as_matrix(b, x, size_of(indices, -1)), 0, _flat_positions(b, indices, x))
    return reshape(b, picked, shape_of(node.output))


def _hits(b: RuleBuilder, indices: Value, x: Value) -> Term:
    """A float matrix with a 1 where a row of `x` (down) is the one that an index (across) names."""
    row_numbers = positions_along(b, _as_matrix(b, x, size_of(indices, -1)), 0)
    named = b.cast(_flat_positions(b, indices, x), "float32")
    return Term(b, spread(b, b.cast(row_numbers, "float32"), 0, 2)).matches(named)


@rule("scatter-to-gather", "tf.TensorScatterUpdate", quantized=True)
def scatter_update_to_gather(node: Node, b: RuleBuilder) -> Value:
    """Scatter by gathering each row from the old data or from the updates."""
    x, indices, updates = node.inputs
    old, new = _as_matrix(b, x, size_of(indices, -1)), _as_matrix(b, updates, indices.static_rank() - 1)
    if indices.const is not None and None not in shape_of(x)[: size_of(indices, -1)]:
        table = b.arange(size_of(old, 0))
        table[_flat_positions(b, indices, x).constant()] = len(table) + np.arange(size_of(new, 0))
        sources = b.const(table, "int32")
    else:
        sources = _last_writers(b, x, indices, old, new)
    return _shaped_like(b, gather(b, concat(b, [old, new], 0), 0, sources), x)


def _last_writers(b: RuleBuilder, x: Value, indices: Value, old: Value, new: Value) -> Value:
    """The updates follow the old rows, so the highest number that applies to a row is the last update to it."""
    count, own = run_time_size(b, old, 0), positions_along(b, old, 0)
    numbers, pairs = Term(b, positions_along(b, new, 0)) + count, product([shape_of(old)[0], shape_of(new)[0]])
    if (pairs is None or pairs > _MOST_HITS) and b.has("tf.UnsortedSegmentMax"):
        writers = concat(b, [own, numbers.value], 0)
        return b.op("tf.UnsortedSegmentMax", writers, concat(b, [own, _flat_positions(b, indices, x)], 0), count)
    last = (_hits(b, indices, x) * numbers.cast("float32")).reduce("Max", 1, keep_dims=False)
    return last.op("Maximum", b.cast(own, "float32")).cast("int32").value


@rule("scatter-to-gather", "tf.ScatterNd")
def distinct_scatter_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    indices, updates, _ = node.inputs
    if indices.const is None:
        return None
    leading = node.output.static_shape()[: size_of(indices, -1)]
    named = np.ravel_multi_index(tuple(indices.const.reshape(-1, len(leading)).T), leading)
    if len(set(named.tolist())) < len(named):
        return None
    table = b.full([math.prod(leading)], len(named), "int32")
    table[named] = np.arange(len(named))
    listed = b.op("tf.Pad", _as_matrix(b, updates, indices.static_rank() - 1), [[0, 1], [0, 0]])
    return reshape(b, gather(b, listed, 0, table), shape_of(node.output))


@rule("scatter-to-product", "tf.ScatterNd", priority=Tier.SECOND_CHOICE)
def scatter_to_product(node: Node, b: RuleBuilder) -> Value | None:
    """Scatter and add by multiplying with a matrix of zeros and ones."""
    indices, updates, sizes = node.inputs
    if updates.dtype != "float32":
        return None
    warn_finite_only(b, "a scatter")
    hits = _hits(b, indices, b.op("tf.Fill", sizes, b.const(0.0)))
    summed = hits.op("MatMul", _as_matrix(b, updates, indices.static_rank() - 1))
    return reshape(b, summed.value, shape_of(node.output))


@rule("update-by-joining", "tf.XlaDynamicUpdateSlice", quantized=True)
def update_slice(node: Node, b: RuleBuilder) -> Value:
    """Overwrite part of a tensor by joining, selecting or gathering from the old data and the new."""
    x, update, starts = node.inputs
    known = starts.ints() or [None] * x.static_rank()
    # An unknown size that starts at 0 in both is taken to be the batch, which an update spans.
    partial = [
        (axis, Term(b, b.cast(element(b, starts, axis), "int32")))
        for axis, (whole, part) in enumerate(zip(shape_of(x), shape_of(update)))
        if whole != part or (whole is None and known[axis] != 0)
    ]
    if not partial:
        x.static_shape()
    return _overwritten(b, x, update, partial)


def _overwritten(b: RuleBuilder, x: Value, update: Value, partial: list[tuple[int, Term]]) -> Value:
    if not partial:
        return update
    (axis, start), *others = partial
    whole, length = shape_of(x)[axis], size_of(update, axis)
    if start.const is not None and whole is not None:
        first = min(max(start.const.item(), 0), whole - length)
        middle = _overwritten(b, take(b, x, axis, range(first, first + length)), update, others)
        return concat(b, [take(b, x, axis, range(first)), middle, take(b, x, axis, range(first + length, whole))], axis)
    size = Term(b, run_time_size(b, x, axis))
    start = start.op("Minimum", size - length).op("Maximum", 0)
    middle = _overwritten(b, gather(b, x, axis, (start + b.arange(length)).value), update, others)
    offsets = Term(b, positions_along(b, x, axis)) - start
    if length == 1:
        return b.op("tf.SelectV2", spread(b, offsets.op("Equal", 0).value, axis, x.static_rank()), middle, x)
    inside = offsets.exceeds(-1) * offsets.below(length)
    return gather(b, concat(b, [x, middle], axis), axis, (offsets + start + inside * (size - start)).value)


@rule("one-hot-by-comparing", "tf.OneHot", quantized=True)
def one_hot_by_comparing(node: Node, b: RuleBuilder) -> Value:
    """Compare the indices with each position."""
    indices, depth, on, off = node.inputs
    rank = indices.static_rank() + 1
    axis = node["axis"] % rank
    positions = spread(b, b.op("tf.Range", b.const(0), depth, b.const(1)), axis, rank)
    wide = indices if indices.dtype == "int64" else b.cast(indices, "int32")
    column = Term(b, b.op("tf.ExpandDims", wide, axis))
    if on.const == 1 and off.const == 0 and on.dtype in NUMBERS and not node.is_quantized:
        return column.op("Equal", b.cast(positions, wide.dtype)).cast(on.dtype).value
    return b.op("tf.SelectV2", column.op("Equal", b.cast(positions, wide.dtype)).value, on, off)


@rule("one-hot-by-lookup", "tf.OneHot", priority=Tier.SECOND_CHOICE)
def one_hot_by_lookup(node: Node, b: RuleBuilder) -> Value | None:
    """Look up rows of an identity matrix."""
    indices, depth, on, off = node.inputs
    count = depth.constant().item()
    if not b.has("tf.GatherV2", "tfl.EMBEDDING_LOOKUP") or 4 * count**2 > b.context.limits.folded_bytes:
        return None
    b.note(
        "warning", "a one-hot is looked up in a table, so an index out of range is an error, not a row that is all off"
    )
    hot = gather(b, b.const(np.where(np.eye(count, dtype=bool), on.constant(), off.constant())), 0, indices)
    order = list(range(indices.static_rank()))
    order.insert(node["axis"] % (len(order) + 1), len(order))
    return b.transpose(hot, order)


@rule("band-by-selecting", "tf.MatrixBandPart", quantized=True)
def band_by_selecting(node: Node, b: RuleBuilder) -> Value:
    """Select by each element's distance from the diagonal."""
    x = node.inputs[0]
    below = Term(b, spread(b, positions_along(b, x, -2), 0, 2)) - positions_along(b, x, -1)
    lower, upper = (2**30 if (width := node[name]) < 0 else width for name in ("num_lower", "num_upper"))
    if below.const is None:
        inside = below.op("LessEqual", lower).op("LogicalAnd", below.op("GreaterEqual", -upper)).value
    else:
        inside = b.const((below.const <= lower) & (below.const >= -upper))
    return b.op("tf.SelectV2", inside, x, zero_like(b, x))


@rule("move-by-gather", "tf.ReverseSequence", quantized=True)
def reverse_sequence_to_gather(node: Node, b: RuleBuilder) -> Value:
    x, lengths = node.inputs
    rank = x.static_rank()
    leading = [node["batch_dim"] % rank, node["seq_dim"] % rank]
    order = leading + [axis for axis in range(rank) if axis not in leading]
    sequences = b.transpose(x, order)
    step = Term(b, positions_along(b, sequences, 1))
    remaining = Term(b, spread(b, b.cast(lengths, "int32"), 0, 2)) - step
    sources = step + remaining.clip(0, 1) * (remaining - step - 1)
    reversed_ = b.op("tf.GatherV2", sequences, sources.value, 1, batch_dims=1)
    return b.transpose(reversed_, np.argsort(order).tolist())


@rule("scatter-then-combine", "tf.TensorScatterAdd", "tf.TensorScatterSub")
def scatter_into_zeros(node: Node, b: RuleBuilder) -> Value:
    """Scatter the updates on their own, and then combine them with the tensor."""
    x, indices, updates = node.inputs
    sums = b.op("tf.ScatterNd", b.cast(indices, "int32"), updates, b.op("tf.Shape", x))
    return b.op(f"tf.{node.op.removeprefix('tf.TensorScatter')}", x, sums)


@rule("scatter-then-combine", "tf.TensorScatterMax", "tf.TensorScatterMin")
def scatter_by_segments(node: Node, b: RuleBuilder) -> Value:
    (x, indices, updates), kind = node.inputs, node.op.removeprefix("tf.TensorScatter")
    old, new = _as_matrix(b, x, size_of(indices, -1)), _as_matrix(b, updates, indices.static_rank() - 1)
    extremes = b.op(f"tf.UnsortedSegment{kind}", new, _flat_positions(b, indices, x), run_time_size(b, old, 0))
    return _shaped_like(b, b.op(f"tf.{kind}imum", old, extremes), x)
