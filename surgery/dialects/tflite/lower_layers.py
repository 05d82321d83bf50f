"""Lowers convolutions, pools and matrix products. Constant weights change their layout as views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import FLOATS, Array, Builder, Node, Type, Value, numpy_dtype
from ...ops.sizes import known_ints, shape_of_rank
from .table import FUSES

Lowering = Callable[[Node, Builder], Value | None]


def _spatial(node: Node, name: str, axes: str = "hw") -> list[int]:
    batch, *sizes, channel = node.get(name) or [1] * (len(axes) + 2)
    if (batch, channel) != (1, 1):
        raise Decline(f"its {name} act on the batch or the channels, which no builtin's do")
    return sizes


def _window(node: Node, axes: str = "hw", dilated: bool = False) -> dict[str, Any]:
    options: dict[str, Any] = {"padding": "SAME" if node["padding"] == "SAME" else "VALID", **FUSES}
    options.update({f"stride_{axis}": size for axis, size in zip(axes, _spatial(node, "strides", axes))})
    if dilated:
        options.update({f"dilation_{axis}_factor": n for axis, n in zip(axes, _spatial(node, "dilations", axes))})
    return options


def _explicit_padding(node: Node) -> Array:
    return np.array(node["explicit_paddings"] if node["padding"] == "EXPLICIT" else [0] * 8, np.int32).reshape(4, 2)


def _padded_input(node: Node, b: Builder, fill: float = 0.0) -> Value:
    x = node.inputs[0]
    if node["padding"] != "EXPLICIT" or not (paddings := _explicit_padding(node)).any():
        return x
    return b.op("tf.PadV2", x, paddings, fill) if fill else b.op("tf.Pad", x, paddings)


def _transposed(b: Builder, weights: Value, order: Sequence[int]) -> Value:
    if weights.const is None or weights.type.quant:
        return b.op("tf.Transpose", weights, list(order))
    return b.const(weights.const.transpose(order), weights.dtype)


def _zero_bias(b: Builder, node: Node, channels: int | None) -> Value:
    """Several runtimes need a bias, and every one takes it."""
    if node.output.dtype not in FLOATS:
        raise Decline(f"TFLite's layers compute in float or on quantized values, not in plain {node.output.dtype}")
    if channels is None:
        return b.absent()
    return b.const(np.zeros(channels, numpy_dtype(node.output.dtype)), node.output.dtype)


def _depthwise(node: Node, b: Builder) -> Value:
    height, width, channels, multiplier = node.inputs[1].static_shape()
    weights = b.reshape(node.inputs[1], [1, height, width, channels * multiplier])
    operands = _padded_input(node, b), weights, _zero_bias(b, node, channels * multiplier)
    multiplier = channels * multiplier // (shape_of_rank(node.inputs[0], 4)[3] or channels)
    options = _window(node, dilated=True)
    return b.like(node, "tfl.DEPTHWISE_CONV_2D", *operands, depth_multiplier=multiplier, **options)[0]


def _conv_2d(node: Node, b: Builder) -> Value:
    x, weights = node.inputs
    _, _, depth, channels = shape_of_rank(weights, 4)
    if depth == 1 and (shape_of_rank(x, 4)[3] or 1) > 1:
        return _depthwise(node, b)
    operands = _padded_input(node, b), _transposed(b, weights, [3, 0, 1, 2]), _zero_bias(b, node, channels)
    return b.like(node, "tfl.CONV_2D", *operands, **_window(node, dilated=True))[0]


def _conv_3d(node: Node, b: Builder) -> Value:
    bias = _zero_bias(b, node, shape_of_rank(node.inputs[1], 5)[4])
    return b.like(node, "tfl.CONV_3D", *node.inputs, bias, **_window(node, "dhw", dilated=True))[0]


def _transpose_conv(node: Node, b: Builder) -> Value | None:
    if _spatial(node, "dilations") != [1, 1]:
        return None
    sizes, weights, x = node.inputs
    depth, channels = shape_of_rank(weights, 4)[2], shape_of_rank(node.output, 4)[3]
    if None not in (depth, channels) and depth != channels:
        raise Decline("TRANSPOSE_CONV has no groups")
    if sizes.shape == (2,):
        batch = b.op("tf.Slice", b.op("tf.Shape", x), [0], [1])
        sizes = b.op("tf.ConcatV2", batch, b.cast(sizes, "int32"), [weights.static_shape()[2]], 0)
    weights = _transposed(b, weights, [2, 0, 1, 3])
    paddings = _explicit_padding(node)
    if not paddings.any():
        return b.like(node, "tfl.TRANSPOSE_CONV", b.cast(sizes, "int32"), weights, x, **_window(node))[0]
    whole = b.op("tf.Add", sizes, paddings.sum(1, np.int32))
    type = Type(node.output.dtype, tuple(known_ints(whole) or [None] * 4))
    (uncropped,) = b.emit("tfl.TRANSPOSE_CONV", whole, weights, x, types=[type], **_window(node))
    return b.op("tf.Slice", uncropped, paddings[:, 0].copy(), sizes)


def _conv_3d_transpose(node: Node, b: Builder) -> Value:
    sizes, weights, x = node.inputs
    options = _window(node, "dhw", dilated=True)
    return b.like(node, "tfl.CONV_3D_TRANSPOSE", b.cast(sizes, "int32"), weights, x, **options)[0]


def _pool(node: Node, b: Builder) -> Value:
    height, width = _spatial(node, "ksize")
    if node.op == "tf.AvgPool":
        op, x = "tfl.AVERAGE_POOL_2D", node.inputs[0]
    else:
        op, x = "tfl.MAX_POOL_2D", _padded_input(node, b, float(np.finfo(np.float32).min))
    return b.like(node, op, x, filter_height=height, filter_width=width, **_window(node))[0]


def _fully_connected(node: Node, b: Builder, x: Value, weights: Value, transposed: bool) -> Value:
    weights = weights if transposed else _transposed(b, weights, [1, 0])
    bias = _zero_bias(b, node, shape_of_rank(weights, 2)[0])
    return b.like(node, "tfl.FULLY_CONNECTED", x, weights, bias, keep_num_dims=node.output.rank != 2, **FUSES)[0]


def _matmul(node: Node, b: Builder) -> Value:
    x, weights = node.inputs
    x = _transposed(b, x, [1, 0]) if node["transpose_a"] else x
    return _fully_connected(node, b, x, weights, node["transpose_b"])


def _batch_matmul(node: Node, b: Builder) -> Value:
    x, y = node.inputs
    if y.rank == 2 and y.const is not None and x.rank and not node["adj_x"]:
        return _fully_connected(node, b, x, y, node["adj_y"])
    return b.like(node, "tfl.BATCH_MATMUL", x, y, adj_x=node["adj_x"], adj_y=node["adj_y"])[0]


LOWERINGS: dict[str, Lowering] = {
    "tf.Conv2D": _conv_2d,
    "tf.DepthwiseConv2dNative": _depthwise,
    "tf.Conv3D": _conv_3d,
    "tf.Conv2DBackpropInput": _transpose_conv,
    "tf.Conv3DBackpropInputV2": _conv_3d_transpose,
    "tf.MaxPool": _pool,
    "tf.AvgPool": _pool,
    "tf.MatMul": _matmul,
    "tf.BatchMatMulV2": _batch_matmul,
}
