"""Matrix products, normalization, and the layers that ONNX runs on channels-first data.

Each of those is wrapped in transposes here. `cancel-transposes` later removes the ones between layers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....errors import Decline
from ....ir import FLOATS, Builder, Node, Type, Value
from ....ops.images import nearest_sources
from ....ops.sizes import Size, normalize_axis, shape_of_rank
from ....ops.windows import Window, axis_windows, channels_last, is_channels_first, spatial_windows
from ..building import element, size_of
from .table import OnnxBuilder, lowers


@lowers("MatMul BatchMatMulV2", "MatMul")
def _matmul(node: Node, b: OnnxBuilder) -> Value:
    def turned(x: Value, rank: int) -> Value:
        return b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])

    is_plain = node.op == "tf.MatMul"
    flags = [node[name] for name in (("transpose_a", "transpose_b") if is_plain else ("adj_x", "adj_y"))]
    pair = [turned(x, 2 if is_plain else x.static_rank()) if flag else x for x, flag in zip(node.inputs, flags)]
    return b.onnx("MatMul", node.output.type, *pair)


@lowers("Softmax", "Softmax")
@lowers("LogSoftmax", "LogSoftmax")
def _softmax(node: Node, b: OnnxBuilder) -> Value:
    (x,) = node.inputs
    return b.onnx(node.op.removeprefix("tf."), node.output.type, x, axis=(x.rank or 0) - 1)


@lowers("nn.L2Normalize", "LpNormalization")
def _l2_normalize(node: Node, b: OnnxBuilder) -> Value:
    """LpNormalization has no least norm, and would blow up a vector that is nearly zero."""
    (x,), axis = node.inputs, node["axis"]
    if not node["epsilon"]:
        return b.onnx("LpNormalization", x.type, x, axis=axis, p=2)
    norm = b.op("tf.EuclideanNorm", x, [axis], keep_dims=True)
    return b.op("tf.RealDiv", x, b.op("tf.Maximum", norm, node["epsilon"] ** 0.5))


@lowers("nn.LayerNorm", "LayerNormalization")
def _layer_norm(node: Node, b: OnnxBuilder) -> Value | None:
    x, *terms = (value for value in node.inputs if not value.is_absent)
    if not b.offers("LayerNormalization") or x.shape is None:
        return None
    axis = normalize_axis(node["axis"], len(x.shape))
    fits = all(term.shape == x.shape[axis:] and term.type.is_static for term in terms)
    return b.onnx("LayerNormalization", x.type, x, *terms, axis=axis, epsilon=float(node["epsilon"])) if fits else None


def _first(b: Builder, node: Node, x: Value, rank: int) -> Value:
    return x if is_channels_first(node) else b.transpose(x, [0, rank - 1, *range(1, rank - 1)])


def _back(b: Builder, node: Node, x: Value) -> Value:
    return x if is_channels_first(node) else b.transpose(x, [0, *range(2, x.static_rank()), 1])


def _channels_first(b: OnnxBuilder, node: Node, rank: int, layer: Callable[[Value, Type], Value]) -> Value:
    """Apply `layer(data, result type)` to the node's first operand, with the channels on the second axis."""
    batch, *space, channels = channels_last(node, shape_of_rank(node.output, rank))
    x = _first(b, node, node.inputs[0], rank)
    return _back(b, node, layer(x, node.output.type.with_shape([batch, channels, *space])))


def _sliding(node: Node, windows: Sequence[Window]) -> dict[str, Any]:
    """The attributes that place a window. Padding is spelt out wherever the sizes allow."""
    lengths = channels_last(node, shape_of_rank(node.inputs[0], len(windows) + 2))[1:-1]
    attrs = {"kernel_shape": [w.size for w in windows], "strides": [w.stride for w in windows]}
    try:
        before, after = zip(*[window.pads(length) for window, length in zip(windows, lengths)])
    except Decline:
        # ONNX Runtime's own SAME is wrong for dilated windows, and for those that are smaller than their stride.
        if any(window.dilation > 1 or (window.size or 0) < window.stride for window in windows):
            raise
        return {**attrs, "auto_pad": "SAME_UPPER"}
    return {**attrs, "pads": [*before, *after]}


@lowers("Conv2D Conv3D DepthwiseConv2dNative", "Conv")
def _convolution(node: Node, b: OnnxBuilder) -> Value:
    x, weights = node.inputs
    *kernel, depth, outputs = weights.static_shape()
    count, windows = len(kernel), spatial_windows(node, kernel)
    groups = (channels_last(node, shape_of_rank(x, count + 2))[-1] or depth) // depth
    if node.op == "tf.DepthwiseConv2dNative":
        groups, weights = depth, b.op("tf.Reshape", weights, [*kernel, 1, depth * outputs])
    filters = b.transpose(weights, [count + 1, count, *range(count)])
    attrs = {**_sliding(node, windows), "group": groups, "dilations": [window.dilation for window in windows]}
    return _channels_first(b, node, count + 2, lambda data, type: b.onnx("Conv", type, data, filters, **attrs))


@lowers("MaxPool MaxPool3D", "MaxPool")
@lowers("AvgPool AvgPool3D", "AveragePool")
def _pool(node: Node, b: OnnxBuilder) -> Value | None:
    batch, *windows, channels = channels_last(node, axis_windows(node, node["ksize"]))
    if any(window.size != 1 or window.stride != 1 for window in (batch, channels)):
        return None
    op_type, attrs = "MaxPool" if "Max" in node.op else "AveragePool", _sliding(node, windows)
    return _channels_first(b, node, len(windows) + 2, lambda data, type: b.onnx(op_type, type, data, **attrs))


@lowers("Conv2DBackpropInput Conv3DBackpropInputV2", "ConvTranspose")
def _transposed_convolution(node: Node, b: OnnxBuilder) -> Value:
    """In the full result every input element has its whole window. The `surplus` is cropped off it."""
    sizes, weights, x = node.inputs
    *kernel, depth, _ = weights.static_shape()
    windows, count = spatial_windows(node, kernel), len(kernel)
    x = _first(b, node, x, count + 2)
    batch, *_, channels = channels_last(node, shape_of_rank(node.output, count + 2))
    wanted = [b.cast(element(b, sizes, at), "int32") for at in range(sizes.static_shape()[0])]
    wanted = wanted if len(wanted) == count else list(channels_last(node, wanted)[1:-1])
    before, surplus = [], []
    for axis, (window, taps, size) in enumerate(zip(windows, kernel, wanted), 2):
        overhang = (taps - 1) * window.dilation + 1 - window.stride
        full = b.op("tf.Add", b.op("tf.Mul", size_of(b, x, axis), window.stride), overhang)
        surplus.append(b.op("tf.Sub", full, size))
        half = b.op("tf.TruncateDiv", b.op("tf.Maximum", surplus[-1], 0), 2)
        before.append(half if window.padding == "SAME" else b.const(window.pads(None)[0]))

    def layer(crops: Sequence[int], extras: Sequence[int], spatial: Sequence[Size]) -> Value:
        return b.onnx(
            "ConvTranspose", Type(x.dtype, (batch, channels, *spatial)),
            x, b.transpose(weights, [count + 1, count, *range(count)]),
            group=(channels or depth) // depth, kernel_shape=kernel, pads=crops, output_padding=extras,
            strides=[w.stride for w in windows], dilations=[w.dilation for w in windows],
        )  # fmt: skip

    if all(value.const is not None for value in surplus):
        starts = [value.constant().item() for value in before]
        ends = [value.constant().item() - start for value, start in zip(surplus, starts)]
        crops, extras = starts + [max(end, 0) for end in ends], [max(-end, 0) for end in ends]
        return _back(b, node, layer(crops, extras, [size.constant().item() for size in wanted]))
    result = layer([0] * 2 * count, [window.stride - 1 for window in windows], [None] * count)
    return _back(b, node, b.op("tf.Slice", result, b.vector([0, 0, *before]), b.vector([-1, -1, *wanted])))


@lowers("LRN", "LRN")
def _lrn(node: Node, b: OnnxBuilder) -> Value | None:
    size = 2 * node["depth_radius"] + 1
    attrs = {"alpha": float(node["alpha"] * size), "beta": float(node["beta"]), "bias": float(node["bias"])}
    if min(attrs["alpha"], attrs["beta"]) <= 0:
        return None
    return _channels_first(b, node, 4, lambda data, type: b.onnx("LRN", type, data, size=size, **attrs))


@lowers("SpaceToDepth", "SpaceToDepth")
@lowers("DepthToSpace", "DepthToSpace")
def _blocks(node: Node, b: OnnxBuilder) -> Value:
    op_type = node.op.removeprefix("tf.")
    return _channels_first(b, node, 4, lambda data, type: b.onnx(op_type, type, data, blocksize=node["block_size"]))


def _whole_factors(node: Node) -> list[int] | None:
    """By how much an image grows on each axis, if both are whole numbers."""
    old, new = shape_of_rank(node.inputs[0], 4)[1:3], shape_of_rank(node.output, 4)[1:3]
    factors = [after // before for before, after in zip(old, new) if before and after and after % before == 0]
    return factors if len(factors) == 2 else None


def _resized(b: OnnxBuilder, node: Node, x: Value, **attrs: str) -> Value:
    def layer(data: Value, type: Type) -> Value:
        if factors := _whole_factors(node):
            return b.onnx("Resize", type, data, scales=[1, 1, *factors], **attrs)
        sizes = [size_of(b, data, 0), size_of(b, data, 1), *(element(b, node.inputs[1], at) for at in (0, 1))]
        return b.onnx("Resize", type, data, sizes=b.wide(b.vector(sizes)), **attrs)

    return _channels_first(b, node.clone([x, node.inputs[1]]), 4, layer)


@lowers("ResizeBilinear", "Resize")
def _resize_bilinear(node: Node, b: OnnxBuilder) -> Value:
    mode = "align_corners" if node["align_corners"] else "half_pixel" if node["half_pixel_centers"] else "asymmetric"
    x = b.cast(node.inputs[0], node.output.dtype)
    return _resized(b, node, x, mode="linear", coordinate_transformation_mode=mode)


@lowers("ResizeNearestNeighbor", "Resize")
def _resize_nearest(node: Node, b: OnnxBuilder) -> Value:
    """ONNX Runtime divides where TensorFlow multiplies, and so picks other pixels unless the factor is whole."""
    x, size = node.inputs
    factors = _whole_factors(node)
    sources = [_nearest_sources(node, b, size_of(b, x, axis), element(b, size, axis - 1)) for axis in (1, 2)]
    if factors and x.dtype in (*FLOATS, "int32", "uint8") and all(map(_repeats, sources, factors)):
        return _resized(b, node, x, mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric")
    for axis, positions in enumerate(sources, 1):
        x = b.op("tf.GatherV2", x, positions, axis)
    return x


def _repeats(sources: Value, factor: int) -> bool:
    return sources.const is not None and np.array_equal(sources.const, np.arange(sources.const.size) // factor)


def _nearest_sources(node: Node, b: Builder, old: Value, new: Value) -> Value:
    if old.const is not None and new.const is not None:
        return b.const(
            nearest_sources(old.const.item(), new.const.item(), node["align_corners"], node["half_pixel_centers"])
        )
    corner = int(node["align_corners"])
    lengths = b.op("tf.Sub", old, corner), b.op("tf.Maximum", b.op("tf.Sub", new, corner), 1)
    steps = b.op("tf.Add", b.cast(b.op("tf.Range", 0, new, 1), "float32"), 0.5 * node["half_pixel_centers"])
    places = b.op("tf.Mul", steps, b.op("tf.RealDiv", *[b.cast(length, "float32") for length in lengths]))
    return b.op("tf.Minimum", b.cast(b.op("tf.Add", places, 0.5 * corner), "int32"), b.op("tf.Sub", old, 1))
