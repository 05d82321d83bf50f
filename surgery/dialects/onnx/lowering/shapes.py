"""Ops that read shapes, change them, join and split tensors, or make new ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....ir import Node, Type, Value
from ....ops.sizes import normalize_axes, normalize_axis
from ..building import as_scalar, element, joined, product, reshaped, size_of, sizes_of, sliced
from ..protos import code_of
from .elementwise import packed_weights, unpacked
from .table import OnnxBuilder, lowers


@lowers("Shape", "Shape")
@lowers("Size", "Size")
def _measure(node: Node, b: OnnxBuilder) -> Value:
    result = node.output.type
    return b.cast(b.onnx(node.op.removeprefix("tf."), Type("int64", result.shape), *node.inputs), result.dtype)


def _reshaped_weights(b: OnnxBuilder, x: Value, shape: Sequence[int]) -> Value | None:
    """Packed weights are reshaped as they are, unless that splits or merges the axis of their scales."""
    packed = packed_weights(x)
    if packed is None:
        return None
    old, quant = packed.static_shape(), packed.type.quant
    axes = [0]
    if quant and quant.per_channel:
        place = math.prod(old[: quant.axis]), old[quant.axis]
        axes = [axis for axis, size in enumerate(shape) if (math.prod(shape[:axis]), size) == place]
    return unpacked(b, packed, packed.constant().reshape(shape), axes[0]) if axes else None


@lowers("Reshape", "Reshape")
def _reshape(node: Node, b: OnnxBuilder) -> Value:
    (x, shape), result = node.inputs, node.output.type
    if result.is_static:
        x = x.node.inputs[0] if x.node.op == "onnx.Reshape" and x.node.inputs[0].type.quant == x.type.quant else x
        sizes = node.output.static_shape()
        return _reshaped_weights(b, x, sizes) or (x if x.shape == sizes else b.onnx("Reshape", result, x, shape=sizes))
    # To ONNX, a 0 means "as in the operand", unless it is told otherwise.
    may_be_empty = shape.const is None or not shape.const.all()
    allowzero = 1 if may_be_empty and b.offers("Reshape", "allowzero") else None
    return b.onnx(
        "Reshape", result, x, b.wide(shape if shape.rank != 0 else b.reshape(shape, [1])), allowzero=allowzero
    )


def _with_ones(node: Node, b: OnnxBuilder, op_type: str, axes: Sequence[int] | None) -> Value:
    x, result = node.inputs[0], node.output.type
    weights = _reshaped_weights(b, x, node.output.static_shape()) if result.is_static else None
    return weights or b.onnx(op_type, result, x, axes=axes)


@lowers("ExpandDims", "Unsqueeze")
def _expand_dims(node: Node, b: OnnxBuilder) -> Value:
    axis, rank = node.inputs[1].constant().item(), node.output.rank
    return _with_ones(node, b, "Unsqueeze", [axis % rank if rank else axis])


@lowers("Squeeze", "Squeeze")
def _squeeze(node: Node, b: OnnxBuilder) -> Value:
    x, axes = node.inputs[0], list(node["squeeze_dims"])
    if not axes and x.type.is_static:
        axes = [axis for axis, size in enumerate(x.static_shape()) if size == 1]
        if not axes:
            return x
    return _with_ones(node, b, "Squeeze", list(normalize_axes(axes, x.rank) if x.rank else axes) or None)


@lowers("Transpose", "Transpose")
def _transpose(node: Node, b: OnnxBuilder) -> Value:
    x, order = node.inputs[0], [axis % len(node["perm"]) for axis in node["perm"]]
    if packed := packed_weights(x):
        axis = packed.type.quant.axis % len(order) if packed.type.quant else 0
        return unpacked(b, packed, packed.constant().transpose(order), order.index(axis))
    return x if order == sorted(order) else b.onnx("Transpose", node.output.type, x, perm=order)


def _axis(axis: int, x: Value) -> int:
    """Counted from the front if that can be done, as some importers need it."""
    return normalize_axis(axis, x.rank) if x.rank else axis


@lowers("ConcatV2", "Concat")
def _concat(node: Node, b: OnnxBuilder) -> Value:
    return b.onnx("Concat", node.output.type, *node.inputs[:-1], axis=_axis(node["axis"], node.output))


@lowers("Pack", "Concat")
def _pack(node: Node, b: OnnxBuilder) -> Value:
    return joined(b, [b.op("tf.ExpandDims", value, node["axis"]) for value in node.inputs], node["axis"])


@lowers("Unpack", "Split")
def _unpack(node: Node, b: OnnxBuilder) -> list[Value]:
    parts = b.emit("tf.Split", node["axis"], *node.inputs, num_split=len(node.outputs))
    return [b.op("tf.Squeeze", part, squeeze_dims=[node["axis"]]) for part in parts]


@lowers("Split SplitV", "Split")
def _split(node: Node, b: OnnxBuilder) -> Sequence[Value]:
    (x,) = node.data_inputs()
    axis, types = _axis(node["axis"], x), [value.type for value in node.outputs]
    sizes = [type.shape[axis] if type.shape else None for type in types]
    if len(types) == 1:
        return [x]
    if None not in sizes:
        return b.node("Split", [x], types, axis=axis, split=sizes).outputs
    if node.op == "tf.Split":
        count = len(types) if b.offers("Split", "num_outputs") else None
        return b.node("Split", [x], types, axis=axis, num_outputs=count).outputs
    given = b.cast(node.inputs[1], "int32")
    rest = b.op("tf.Sub", size_of(b, x, axis), b.op("tf.Sum", b.op("tf.Maximum", given, 0), [0]))
    lengths = b.op("tf.SelectV2", b.op("tf.Less", given, 0), rest, given)
    starts, rank = b.op("tf.Cumsum", lengths, 0, exclusive=True), x.static_rank()

    def along(vector: Value, part: int, elsewhere: int) -> Value:
        return b.vector([element(b, vector, part) if other == axis else elsewhere for other in range(rank)])

    return [b.op("tf.Slice", x, along(starts, part, 0), along(lengths, part, -1)) for part in range(len(types))]


@lowers("Tile", "Tile")
def _tile(node: Node, b: OnnxBuilder) -> Value:
    return b.onnx("Tile", node.output.type, node.inputs[0], b.wide(node.inputs[1]))


@lowers("BroadcastTo Fill", "Expand")
def _broadcast(node: Node, b: OnnxBuilder) -> Value:
    x, shape = node.inputs[::-1] if node.op == "tf.Fill" else node.inputs
    return b.onnx("Expand", node.output.type, x, b.wide(shape))


@lowers("Range", "Range")
def _range(node: Node, b: OnnxBuilder) -> Value:
    return b.onnx("Range", node.output.type, *[as_scalar(b, value) for value in node.inputs])


@lowers("RandomUniform", "RandomUniform")
@lowers("RandomStandardNormal", "RandomNormal")
def _random(node: Node, b: OnnxBuilder) -> Value:
    op_type, result = "RandomUniform" if node.op == "tf.RandomUniform" else "RandomNormal", node.output.type
    if result.is_static and result.shape:
        return b.onnx(op_type, result, shape=result.shape, dtype=code_of(result.dtype))
    like = b.onnx("Expand", result, b.const(0, result.dtype), b.wide(node.inputs[0]))
    return b.onnx(f"{op_type}Like", result, like)


@lowers("SpaceToBatchND")
def _space_to_batch(node: Node, b: OnnxBuilder) -> Value:
    x, block = node.inputs[0], node["block_shape"]
    count, untouched = len(block), x.static_rank() - len(block) - 1
    margins = [b.const(np.zeros((rows, 2)), "int32") for rows in (1, untouched)]
    x = b.op("tf.Pad", x, joined(b, [margins[0], b.cast(node.inputs[2], "int32"), *margins[1:][:untouched]], 0))
    batch, *sizes = sizes_of(b, x)
    shrunk, rest = [b.op("tf.TruncateDiv", size, step) for size, step in zip(sizes, block)], sizes[count:]
    x = reshaped(b, x, [batch, *(size for pair in zip(shrunk, block) for size in pair), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.static_rank())]
    return reshaped(b, b.transpose(x, order), [product(b, [batch, b.const(math.prod(block))]), *shrunk, *rest])


@lowers("BatchToSpaceND")
def _batch_to_space(node: Node, b: OnnxBuilder) -> Value:
    (x, _, crops), block = node.inputs, node["block_shape"]
    (stacked, *sizes), count = sizes_of(b, x), len(block)
    batch, rest = b.op("tf.TruncateDiv", stacked, math.prod(block)), sizes[count:]
    x = reshaped(b, x, [*block, batch, *sizes])
    pairs = (axis for position in range(count) for axis in (count + 1 + position, position))
    grown = [b.op("tf.Mul", size, step) for size, step in zip(sizes, block)]
    x = reshaped(b, b.transpose(x, [count, *pairs, *range(2 * count + 1, x.static_rank())]), [batch, *grown, *rest])
    if crops.const is not None:
        return sliced(b, x, {at: slice(before, -after or None) for at, (before, after) in enumerate(node["crops"], 1)})
    rows = [element(b, b.cast(crops, "int32"), position) for position in range(count)]
    kept = [b.op("tf.Sub", size, b.op("tf.Sum", row, [0])) for size, row in zip(grown, rows)]
    starts = b.vector([0, *(element(b, row, 0) for row in rows), *[0] * len(rest)])
    return b.op("tf.Slice", x, starts, b.vector([-1, *kept, *[-1] * len(rest)]))
