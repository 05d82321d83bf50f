"""The ops whose results are linear in their weights, and which weights make which channel."""

from __future__ import annotations

import math
from typing import NamedTuple

from surgery.ir import Array, Node

from .channels import Channels

WEIGHTS = 1  # the position of the weights, in every layer


class Layer(NamedTuple):
    """`axes` are those of the weights that run over the channels. TFLite's layers may hold a bias too."""

    node: Node
    axes: tuple[int, ...]
    bias_slot: int | None

    @property
    def weights(self) -> Array:
        return self.node.inputs[WEIGHTS].constant()

    @property
    def channels(self) -> Channels:
        layout = self.node.attrs.get("data_format", "")
        count = math.prod(self.weights.shape[axis] for axis in self.axes)
        if self.node.op in _ONNX_CHANNEL_AXES:
            return Channels((count,), self.weights.ndim - 2)
        return Channels((count,), len(layout) - 2 if layout.startswith("NC") else 0)

    def scaled_weights(self, scale: Array) -> Array:
        shape = [1] * self.weights.ndim
        for axis in self.axes:
            shape[axis] = self.weights.shape[axis]
        return self.weights * scale.astype(self.weights.dtype).reshape(shape)


# For each op: the rank of its weights, the axes of the channels in them, and the position of its bias.
_LAYOUTS: dict[str, tuple[int, tuple[int, ...], int | None]] = {
    "tf.Conv2D": (4, (3,), None),
    "tf.Conv3D": (5, (4,), None),
    "tf.DepthwiseConv2dNative": (4, (2, 3), None),
    "tf.Conv2DBackpropInput": (4, (2,), None),
    "tf.Conv3DBackpropInputV2": (5, (3,), None),
    "tfl.CONV_2D": (4, (0,), 2),
    "tfl.CONV_3D": (5, (4,), 2),
    "tfl.DEPTHWISE_CONV_2D": (4, (3,), 2),
    "tfl.FULLY_CONNECTED": (2, (0,), 2),
    "tfl.TRANSPOSE_CONV": (4, (0,), 3),
}
_TRANSPOSING_ATTRIBUTE = {"tf.MatMul": "transpose_b", "tf.BatchMatMulV2": "adj_y", "tfl.BATCH_MATMUL": "adj_y"}
_ONNX_CHANNEL_AXES = {"onnx.Conv": 0, "onnx.ConvTranspose": 1}


def as_layer(node: Node) -> Layer | None:
    """None unless a node is a float layer with constant weights and no activation."""
    axes: tuple[int, ...]
    if node.op in _TRANSPOSING_ATTRIBUTE:
        rank = max(node.inputs[WEIGHTS].rank or 0, 2)
        axes, bias_slot = (rank - 1 - bool(node[_TRANSPOSING_ATTRIBUTE[node.op]]),), None
    elif node.op in _ONNX_CHANNEL_AXES:
        rank, axes, bias_slot = max(node.inputs[WEIGHTS].rank or 0, 3), (_ONNX_CHANNEL_AXES[node.op],), 2
    elif node.op == "onnx.Gemm" and node["beta"] == 1:
        rank, axes, bias_slot = 2, (0 if node["transB"] else 1,), 2
    elif node.op == "onnx.MatMul":
        rank = max(node.inputs[WEIGHTS].rank or 0, 2)
        axes, bias_slot = (rank - 1,), None
    elif node.op in _LAYOUTS:
        rank, axes, bias_slot = _LAYOUTS[node.op]
    else:
        return None
    weights = node.inputs[WEIGHTS]
    if weights.const is None or weights.rank != rank or weights.dtype not in ("float32", "float64"):
        return None
    if node.output.dtype != weights.dtype:
        return None
    if node.is_quantized or node.attrs.get("fused_activation_function", "NONE") != "NONE":
        return None
    if bias_slot is not None and (bias_slot >= len(node.inputs) or node.inputs[bias_slot].is_absent):
        bias_slot = None
    if bias_slot is not None and node.inputs[bias_slot].const is None:
        return None
    if node.op == "onnx.ConvTranspose" and node["group"] != 1:
        return None
    layer = Layer(node, axes, bias_slot)
    # A transposed convolution in groups has more channels than its weights say.
    shape, channels = node.output.shape, layer.channels
    is_regular = shape is None or (
        len(shape) > channels.trailing and shape[-1 - channels.trailing] in (None, channels.total)
    )
    return layer if is_regular and channels.total else None
