"""Defines convolutions, pools and matrix products."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from ...errors import Decline, Reason
from ...ir import Builder, Node, Shape, Value
from ...ir.traits import ByNode
from ...ops.matrices import matrix_layer
from ...ops.sizes import (
    Size,
    broadcast_shapes,
    exact_quotient,
    given_shape,
    product,
    same_size,
    shape_of_rank,
    unknown_sizes,
)
from ...ops.traits import Convolution, Layer, Sliding
from ...ops.windows import Window
from .describe import computes
from .table import FUSES

_WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1, **FUSES}
_CONVOLUTION = {**_WINDOW, "dilation_h_factor": 1, "dilation_w_factor": 1}
_VOLUME = {**_CONVOLUTION, "stride_d": 1, "dilation_d_factor": 1}
_POOL = {**_WINDOW, "filter_height": 1, "filter_width": 1}
_TRANSPOSED = "output_shape:index filter input bias"


def _strides(node: Node, axes: str = "hw") -> list[int]:
    return [node[f"stride_{axis}"] for axis in axes]


def _dilations(node: Node, axes: str = "hw") -> list[int]:
    return [node[f"dilation_{axis}_factor"] for axis in axes]


def _hub_window(node: Node, axes: str = "hw") -> dict[str, Any]:
    attrs = {"strides": (1, *_strides(node, axes), 1), "padding": node["padding"]}
    dilations = [node.get(f"dilation_{axis}_factor", 1) for axis in axes]
    return attrs if set(dilations) == {1} else {**attrs, "dilations": (1, *dilations, 1)}


def _windowed(node: Node, window: Sequence[Size], dilations: Sequence[int], axes: str = "hw") -> list[Size]:
    """The batch and the spatial sizes of the result."""
    batch, *sizes, _ = shape_of_rank(node.inputs[0], len(axes) + 2)
    result = [batch]
    for size, taps, stride, dilation in zip(sizes, window, _strides(node, axes), dilations):
        if size is not None and node["padding"] == "VALID":
            size = None if taps is None else max(size - (taps - 1) * dilation, 0)
        result.append(None if size is None else -(-size // stride))
    return result


def _with_bias(b: Builder, x: Value, bias: Value | None) -> Value:
    return x if bias is None or (bias.const is not None and not bias.const.any()) else b.op("tf.BiasAdd", x, bias)


def _convolution(channel_axis: int, depth_axis: int | None) -> list[object]:
    def slide(node: Node) -> Sliding:
        axes = zip(node.inputs[1].static_shape()[1:3], _strides(node), _dilations(node))
        return Sliding(tuple(Window(*axis, node["padding"]) for axis in axes))

    def dilated(steps: Sequence[int]) -> dict[str, Any]:
        return {"dilation_h_factor": steps[0], "dilation_w_factor": steps[1]}

    return [Layer((channel_axis,), bias=2), ByNode(Sliding, slide), Convolution(1, depth_axis, 0, dilated)]


def _convolution_shape(node: Node) -> list[Shape]:
    weights = shape_of_rank(node.inputs[1], 4)
    channels = weights[0] if node.op == "tfl.CONV_2D" else weights[3]
    return [(*_windowed(node, weights[1:3], _dilations(node)), channels)]


@computes("tfl.CONV_2D", "input filter bias", _CONVOLUTION, shapes=_convolution_shape, traits=_convolution(0, 3))
def _conv_2d(node: Node, b: Builder) -> Value:
    x, weights = node.inputs[:2]
    result = b.op("tf.Conv2D", x, b.op("tf.Transpose", weights, [1, 2, 3, 0]), **_hub_window(node))
    return _with_bias(b, result, node.operand(2))


@computes(
    "tfl.DEPTHWISE_CONV_2D", "input filter bias", _CONVOLUTION, shapes=_convolution_shape, traits=_convolution(3, None)
)
def _depthwise_conv_2d(node: Node, b: Builder) -> Value:
    x, weights = node.inputs[:2]
    _, height, width, results = weights.static_shape()
    # The runtime trusts the shapes over the option, which some converters leave at 0.
    channels = shape_of_rank(x, 4)[3] or results // node["depth_multiplier"]
    weights = b.reshape(weights, [height, width, channels, results // channels])
    return _with_bias(b, b.op("tf.DepthwiseConv2dNative", x, weights, **_hub_window(node)), node.operand(2))


def _conv_3d_shape(node: Node) -> list[Shape]:
    weights = shape_of_rank(node.inputs[1], 5)
    return [(*_windowed(node, weights[:3], _dilations(node, "dhw"), "dhw"), weights[4])]


@computes("tfl.CONV_3D", "input filter bias", _VOLUME, shapes=_conv_3d_shape, traits=[Layer((4,), bias=2)])
def _conv_3d(node: Node, b: Builder) -> Value:
    return _with_bias(b, b.op("tf.Conv3D", *node.inputs[:2], **_hub_window(node, "dhw")), node.operand(2))


def _transpose_conv_shape(node: Node) -> list[Shape | None]:
    return [given_shape(node.inputs[0]) or unknown_sizes(node.inputs[2].rank)]


@computes("tfl.TRANSPOSE_CONV", _TRANSPOSED, _WINDOW, shapes=_transpose_conv_shape, traits=[Layer((0,), 2, bias=3)])
def _transpose_conv(node: Node, b: Builder) -> Value:
    sizes, weights, x = node.inputs[:3]
    weights = b.op("tf.Transpose", weights, [1, 2, 0, 3])
    return _with_bias(b, b.op("tf.Conv2DBackpropInput", sizes, weights, x, **_hub_window(node)), node.operand(3))


@computes("tfl.CONV_3D_TRANSPOSE", _TRANSPOSED, _VOLUME, shapes=_transpose_conv_shape)
def _conv_3d_transpose(node: Node, b: Builder) -> Value:
    result = b.op("tf.Conv3DBackpropInputV2", *node.inputs[:3], **_hub_window(node, "dhw"))
    return _with_bias(b, result, node.operand(3))


def _mediapipe_window(node: Node) -> tuple[str, list[int]]:
    """The options are the C struct of TRANSPOSE_CONV, as it was in 2019."""
    options = bytes(node["options"])
    if len(options) < 12:
        raise ValueError("its options are too short to hold the padding and strides")
    padding, stride_w, stride_h = struct.unpack_from("<3i", options)
    return "SAME" if padding == 1 else "VALID", [stride_h, stride_w]


def _mediapipe_shape(node: Node) -> list[Shape]:
    padding, strides = _mediapipe_window(node)
    (batch, *sizes, _), (channels, *window, _) = (shape_of_rank(value, 4) for value in node.inputs[:2])

    def grown(size: Size, taps: Size, stride: int) -> Size:
        if size is None or taps is None:
            return None
        return stride * (size - 1) + taps - (max(0, taps - (size - 1) % stride - 1) if padding == "SAME" else 0)

    return [(batch, *map(grown, sizes, window, strides), channels)]


@computes("custom.Convolution2DTransposeBias", "input filter bias", shapes=_mediapipe_shape)
def _mediapipe_transpose_conv(node: Node, b: Builder) -> Value:
    x, weights, bias = node.inputs
    (padding, strides), ((_, *sizes),) = _mediapipe_window(node), _mediapipe_shape(node)
    if None in sizes:
        raise Decline(Reason.unsized(f"the height and width of '{x.label}' are not fixed"))
    shape = b.op("tf.ConcatV2", b.op("tf.Slice", b.op("tf.Shape", x), [0], [1]), sizes, 0)
    weights = b.op("tf.Transpose", weights, [1, 2, 0, 3])
    result = b.op("tf.Conv2DBackpropInput", shape, weights, x, strides=(1, *strides, 1), padding=padding)
    return _with_bias(b, result, bias)


def _pool_shape(node: Node) -> list[Shape]:
    sizes = _windowed(node, [node["filter_height"], node["filter_width"]], [1, 1])
    return [(*sizes, shape_of_rank(node.inputs[0], 4)[3])]


def _pool(b: Builder, op: str, node: Node, x: Value) -> Value:
    return b.op(op, x, ksize=(1, node["filter_height"], node["filter_width"], 1), **_hub_window(node))


@computes("tfl.MAX_POOL_2D", "input", _POOL, shapes=_pool_shape)
def _max_pool(node: Node, b: Builder) -> Value:
    return _pool(b, "tf.MaxPool", node, node.inputs[0])


@computes("tfl.AVERAGE_POOL_2D", "input", _POOL, shapes=_pool_shape)
def _average_pool(node: Node, b: Builder) -> Value:
    return _pool(b, "tf.AvgPool", node, node.inputs[0])


@computes("tfl.L2_POOL_2D", "input", _POOL, shapes=_pool_shape)
def _l2_pool(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.op("tf.Sqrt", _pool(b, "tf.AvgPool", node, b.op("tf.Mul", x, x)))


def _fully_connected_shape(node: Node) -> list[Shape | None]:
    x, (units, depth) = node.inputs[0].shape, shape_of_rank(node.inputs[1], 2)
    if node["keep_num_dims"]:
        return [None if x is None else (*x[:-1], units)]
    if x is not None and len(x) == 2 and x[1] == depth:
        return [(x[0], units)]
    return [(None if x is None else exact_quotient(product(x), depth), units)]


@computes(
    "tfl.FULLY_CONNECTED", "input weights bias",
    {"keep_num_dims": False, "weights_format": "DEFAULT", "asymmetric_quantize_inputs": False, **FUSES},
    shapes=_fully_connected_shape, traits=[Layer((0,), bias=2)],
)  # fmt: skip
def _fully_connected(node: Node, b: Builder) -> Value:
    if node["weights_format"] != "DEFAULT":
        raise Decline(f"its weights are in the format {node['weights_format']}")
    x, weights = node.inputs[:2]
    units, depth = weights.static_shape()
    if weights.const is None:
        rows = b.op("tf.MatMul", b.as_rows(x, depth), weights, transpose_b=True)
    else:
        rows = b.op("tf.MatMul", b.as_rows(x, depth), b.op("tf.Transpose", weights, [1, 0]))
    bias = node.operand(2)
    rows = _with_bias(b, rows, bias and b.reshape(bias, [bias.type.size or units]))
    return b.from_rows(rows, x, units) if node["keep_num_dims"] else rows


def _batch_matmul_shape(node: Node) -> list[Shape | None]:
    x, y = (value.shape for value in node.inputs)
    if x is None or y is None:
        return [None]
    rows, depth = x[:-3:-1] if node["adj_x"] else x[-2:]
    other_depth, columns = y[:-3:-1] if node["adj_y"] else y[-2:]
    same_size(depth, other_depth)
    return [(*(broadcast_shapes(x[:-2], y[:-2]) or ()), rows, columns)]


@computes(
    "tfl.BATCH_MATMUL", "x y", {"adj_x": False, "adj_y": False, "asymmetric_quantize_inputs": False},
    shapes=_batch_matmul_shape, traits=[matrix_layer("adj_y")],
)  # fmt: skip
def _batch_matmul(node: Node, b: Builder) -> Value:
    return b.op("tf.BatchMatMulV2", *node.inputs, adj_x=node["adj_x"], adj_y=node["adj_y"])
