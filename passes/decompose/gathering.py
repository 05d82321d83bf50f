"""Gathers, which every other way of moving data can be reduced to, in terms of whatever a target has left."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from surgery.ext import Array, Decline, Node, Quant, RuleBuilder, Shape, Term, Type, Value, product, rule

from ..order import Tier
from .slicing import SLICERS
from .views import (
    SMALL_TABLE_BYTES,
    along,
    around,
    concat,
    gather,
    move_axis,
    positions_along,
    reshape,
    rows,
    shape_of,
    size_of,
    spread,
    take,
    warn_finite_only,
    with_size,
)

_FEW_SLICES = 8
_MOST_SLICES = 1024
_LONGEST_PERIOD = 16
_LARGEST_MATRIX_BYTES = 1 << 22


def _axis(node: Node) -> int:
    return int(np.ravel(node["axis"])[0]) % node.inputs[0].static_rank()


def _is_plain(node: Node) -> bool:
    return not node["batch_dims"] and node.inputs[1].rank == 1


def _table(node: Node) -> Array | None:
    """The positions of a gather along one axis with a constant vector of them."""
    table = node.inputs[1].const
    if table is None or not table.size or not _is_plain(node):
        return None
    if table.min() < 0 or table.max() >= (shape_of(node.inputs[0])[_axis(node)] or math.inf):
        raise Decline("one of its indices is out of range")
    return table.astype(np.int32, copy=False)


@rule("flatten-gather", "tf.GatherV2", quantized=True)
def flatten_indices(node: Node, b: RuleBuilder) -> Value | None:
    """Reduce a gather to one with a vector of indices and no batch axes."""
    x, indices, _ = node.inputs
    if node["batch_dims"] or indices.rank == 1:
        return None
    picked = gather(b, x, _axis(node), reshape(b, indices, [product(shape_of(indices))]))
    return reshape(b, picked, shape_of(node.output))


@rule("flatten-gather", "tf.GatherV2", quantized=True)
def flatten_batches(node: Node, b: RuleBuilder) -> Value | None:
    x, indices, _ = node.inputs
    batch_axes = node["batch_dims"] + indices.static_rank() * (node["batch_dims"] < 0)
    if not batch_axes:
        return None
    axis, shape = _axis(node), shape_of(x)
    batches, between, inner = around(shape, batch_axes, axis - 1)[:2] + (product(shape[axis + 1 :]),)
    lists = reshape(b, x, (product([batches, between]), size_of(x, axis), inner))
    starts = reshape(b, (Term(b, positions_along(b, lists, 0)) * size_of(x, axis)).value, (batches, between, 1))
    picks = reshape(b, b.cast(indices, "int32"), (batches, 1, product(shape_of(indices)[batch_axes:])))
    picked = gather(b, reshape(b, x, (product(shape[: axis + 1]), inner)), 0, (Term(b, picks) + starts).value)
    return reshape(b, picked, shape_of(node.output))


@rule("merge-axes", "tf.GatherV2", quantized=True)
def gather_in_three_axes(node: Node, b: RuleBuilder) -> Value | None:
    x, indices, _ = node.inputs
    if not _is_plain(node) or x.static_rank() <= 4 or not b.has("tf.GatherV2"):
        return None
    return along(b, x, _axis(node), gather, indices)


def _runs(table: Array, strided: bool) -> list[range]:
    """A list of positions as few evenly spaced runs."""
    runs: list[range] = []
    for position in table.tolist():
        last = runs[-1] if runs else None
        step = position - last[-1] if last else 0
        if last and (step == 1 or (strided and step)) and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, position + step, step)
        else:
            runs.append(range(position, position + 1))
    return runs


def _as_slices(node: Node, b: RuleBuilder, most: int) -> Value | None:
    """Slices, joined. A periodic table, such as an upsampling's, is sliced phase by phase and interleaved."""
    table = _table(node)
    if table is None or not b.has(*SLICERS):
        return None
    x, axis, strided = node.inputs[0], _axis(node), b.has("tf.StridedSlice")
    periods = [period for period in range(1, _LONGEST_PERIOD + 1) if table.size % period == 0]
    plans = [[_runs(table[phase::period], strided) for phase in range(period)] for period in periods]
    plan = min(plans, key=lambda phases: sum(map(len, phases)) + len(phases))
    if sum(map(len, plan)) > most:
        return None
    pieces = {run: take(b, x, axis, run) for runs in plan for run in runs}
    phases = [concat(b, [pieces[run] for run in runs], axis) for runs in plan]
    if len(phases) == 1:
        return phases[0]
    outer, length, inner = around(shape_of(phases[0]), axis)
    columns = [reshape(b, phase, (product([outer, length]), inner)) for phase in phases]
    return reshape(b, concat(b, columns, 1), shape_of(node.output))


@rule("gather-to-slices", "tf.GatherV2", quantized=True)
def gather_to_few_slices(node: Node, b: RuleBuilder) -> Value | None:
    """Gather constant positions by joining slices."""
    return _as_slices(node, b, _FEW_SLICES)


def _as_lookup(node: Node, b: RuleBuilder, most_bytes: float) -> Value | None:
    x, indices, _ = node.inputs
    if not _is_plain(node) or not b.has("tfl.EMBEDDING_LOOKUP", "tf.GatherV2"):
        return None
    axis, table = _axis(node), _table(node)
    outer, length, inner = around(shape_of(x), axis)
    if outer is None or length is None or inner is None:
        return None
    if table is not None:
        block = _common_block(table, length)
        table, length, inner = table[::block] // block, length // block, inner * block
        if 4 * outer * table.size > most_bytes:
            return None
        indices = b.const((np.arange(outer, dtype=np.int32)[:, None] * length + table).reshape(-1))
    elif outer > 1:
        starts = b.arange(outer)[:, None] * length
        ids = (Term(b, b.cast(indices, "int32")) + starts).value
        indices = reshape(b, ids, [product(shape_of(ids))])
    matrix = reshape(b, x, (outer * length, inner))
    if b.has("tfl.EMBEDDING_LOOKUP") and x.dtype == "float32":
        looked_up = x.type.with_shape((*shape_of(indices), inner))
        (picked,) = b.emit("tfl.EMBEDDING_LOOKUP", b.cast(indices, "int32"), matrix, types=[looked_up])
    elif axis:
        picked = gather(b, matrix, 0, indices)
    else:
        return None
    return reshape(b, picked, shape_of(node.output))


def _common_block(table: Array, length: int) -> int:
    """The longest blocks, aligned to their own length, that a table moves whole."""
    breaks = np.flatnonzero(np.diff(table) != 1) + 1
    return math.gcd(length, table.size, int(table[0]), *breaks.tolist(), *table[breaks].tolist())


@rule("gather-to-lookup", "tf.GatherV2", quantized=True)
def gather_to_small_lookup(node: Node, b: RuleBuilder) -> Value | None:
    """Gather along any axis by looking up rows of the data seen as a matrix."""
    return _as_lookup(node, b, SMALL_TABLE_BYTES)


@rule("gather-on-first-axis", "tf.GatherV2", quantized=True, priority=Tier.SECOND_CHOICE)
def gather_on_first_axis(node: Node, b: RuleBuilder) -> Value | None:
    """Move the gathered axis to the front, and back afterwards."""
    x, indices, _ = node.inputs
    axis = _axis(node)
    if not _is_plain(node) or not axis or not b.has("tf.Transpose") or not b.has("tf.GatherV2", "tfl.EMBEDDING_LOOKUP"):
        return None
    return move_axis(b, gather(b, move_axis(b, x, axis, 0), 0, indices), 0, axis)


@rule("gather-to-slices", "tf.GatherV2", quantized=True, priority=Tier.SECOND_CHOICE)
def gather_to_many_slices(node: Node, b: RuleBuilder) -> Value | None:
    return _as_slices(node, b, _MOST_SLICES)


def _is_selectable(b: RuleBuilder, x: Value) -> bool:
    if x.type.quant:
        return x.dtype in ("int8", "uint8") and not x.type.quant.per_channel and b.target.dialect == "tfl"
    return x.dtype == "float32"


def _select_quantized(b: RuleBuilder, op: str, x: Value, ones: Array, shape: Shape, **options: Any) -> Value:
    """A quantized layer that copies stored values. Each 1 is stored as 2 halves: NNAPI wants a scale below 1."""
    assert x.type.quant is not None
    weights = b.const(2 * ones, Type(x.dtype, None, Quant((0.5,), (0,))))
    bias = b.const(np.zeros(len(ones)), Type("int32", None, Quant((0.5 * x.type.quant.scale[0],), (0,))))
    return b.emit(op, x, weights, bias, types=[x.type.with_shape(shape)], **options)[0]


def _as_product(node: Node, b: RuleBuilder, most_bytes: int) -> Value | None:
    x, table = node.inputs[0], _table(node)
    if table is None or not _is_selectable(b, x) or not b.has("tf.MatMul", "tf.Conv2D"):
        return None
    outer, length, inner = around(shape_of(x), _axis(node))
    if length is None or inner is None or 4 * length * table.size * inner**2 > most_bytes:
        return None
    matrix = reshape(b, x, (outer, length * inner))
    selection = np.kron(table[:, None] == np.arange(length), np.eye(inner)).astype(np.float32)
    if x.type.quant:
        picked = _select_quantized(b, "tfl.FULLY_CONNECTED", matrix, selection, (outer, len(selection)))
    else:
        warn_finite_only(b, "slicing")
        picked = b.op("tf.MatMul", matrix, selection.T)
    return reshape(b, picked, shape_of(node.output))


@rule("gather-to-product", "tf.GatherV2", quantized=True, priority=Tier.THIRD_CHOICE)
def gather_to_small_product(node: Node, b: RuleBuilder) -> Value | None:
    """Gather by multiplying with a matrix or a kernel of zeros and ones."""
    return _as_product(node, b, SMALL_TABLE_BYTES)


@rule("gather-to-product", "tf.GatherV2", quantized=True, priority=Tier.THIRD_CHOICE)
def gather_to_convolution(node: Node, b: RuleBuilder) -> Value | None:
    x, table = node.inputs[0], _table(node)
    if table is None or not _is_selectable(b, x) or not b.has("tf.Conv2D", "tf.DepthwiseConv2dNative"):
        return None
    runs = _runs(table, strided=True)
    if len(runs) > _FEW_SLICES or any(run.step < 0 for run in runs):
        return None
    if not b.has("tf.Conv2D", "tfl.DEPTHWISE_CONV_2D"):
        return None
    image = reshape(b, x, (*around(shape_of(x), _axis(node)), 1))
    return reshape(b, concat(b, [_convolved(b, image, run) for run in runs], 1), shape_of(node.output))


def _convolved(b: RuleBuilder, image: Value, run: range) -> Value:
    """Rows of a one-channel image, by a kernel just so long that it fits in as many places as there are rows."""
    kernel = b.full([size_of(image, 1) - (len(run) - 1) * run.step], 0)
    kernel[run.start] = 1
    if image.type.quant:
        shape, window = (
            with_size(shape_of(image), 1, len(run)),
            {"padding": "VALID", "stride_h": run.step, "stride_w": 1},
        )
        return _select_quantized(b, "tfl.CONV_2D", image, kernel.reshape(1, -1, 1, 1), shape, **window)
    warn_finite_only(b, "slicing")
    op = "tf.Conv2D" if b.has("tf.Conv2D") else "tf.DepthwiseConv2dNative"
    return b.op(op, image, kernel.reshape(-1, 1, 1, 1), strides=[1, run.step, 1, 1], padding="VALID")


@rule("gather-to-lookup", "tf.GatherV2", quantized=True, priority=Tier.FOURTH_CHOICE)
def gather_to_large_lookup(node: Node, b: RuleBuilder) -> Value | None:
    return None if _table(node) is None else _as_lookup(node, b, b.context.limits.folded_bytes)


@rule("gather-to-product", "tf.GatherV2", quantized=True, priority=Tier.FOURTH_CHOICE)
def gather_to_large_product(node: Node, b: RuleBuilder) -> Value | None:
    return _as_product(node, b, _LARGEST_MATRIX_BYTES)


@rule("gather-to-product", "tf.GatherV2", priority=Tier.COSTLY)
def run_time_gather_to_product(node: Node, b: RuleBuilder) -> Value | None:
    x, indices, _ = node.inputs
    if not _is_plain(node) or indices.const is not None or x.dtype != "float32":
        return None
    if x.const is None:
        warn_finite_only(b, "a gather")
    axis = _axis(node)
    length = size_of(x, axis)
    hot = Term(b, spread(b, b.cast(indices, "float32"), 0, 2)).matches(b.arange(length))
    table = reshape(b, move_axis(b, x, axis, 0), (length, product(with_size(shape_of(x), axis))))
    picked = rows(b, hot.value, lambda matrix: b.op("tf.MatMul", matrix, table))
    return move_axis(b, reshape(b, picked, (*shape_of(indices), *with_size(shape_of(x), axis))), 0, axis)
