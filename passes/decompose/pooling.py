"""Pools, morphological dilation, local response normalization and resizing."""

from __future__ import annotations

from functools import reduce

import numpy as np

from surgery.ext import FLOATS, Array, Builder, Node, RuleBuilder, Term, Value, Window, is_channels_first, product, rule

from ..order import Tier
from .terms import LARGEST
from .views import SMALL_TABLE_BYTES, gather, pad, reshape, rows, shape_of, size_of, take
from .windows import taps, visited, windows_of


@rule("volume-by-planes", "tf.MaxPool3D", "tf.AvgPool3D", quantized=True)
def pool_by_planes(node: Node, b: RuleBuilder) -> Value | None:
    if is_channels_first(node):
        return None

    def pooled(x: Value, *axes: int) -> Value:
        ksize, strides = ([1, *[node[name][axis] for axis in axes], 1] for name in ("ksize", "strides"))
        if max(*ksize, *strides) == 1:
            return x
        return b.op(node.op.removesuffix("3D"), x, ksize=ksize, strides=strides, padding=node["padding"])

    batch, depth, *plane = shape_of(node.inputs[0])
    planes = pooled(reshape(b, node.inputs[0], (product([batch, depth]), *plane)), 2, 3)
    _, height, width, channels = shape_of(planes)
    columns = reshape(b, planes, (batch, depth, product([height, width]), channels), node.inputs[0])
    return reshape(b, pooled(columns, 1, 0), shape_of(node.output), columns)


def _is_spatial(node: Node) -> bool:
    return not is_channels_first(node) and all(
        node[name][axis] == 1 for name in ("ksize", "strides") for axis in (0, 3)
    )


@rule("pool-to-reduction", "tf.MaxPool", "tf.AvgPool")
def global_pool_to_reduction(node: Node, b: RuleBuilder) -> Value | None:
    """Take a pool over the whole image as a mean or a maximum."""
    (x,), op = node.inputs, "tf.Max" if node.op == "tf.MaxPool" else "tf.Mean"
    is_global = node["padding"] == "VALID" and tuple(node["ksize"][1:3]) == shape_of(x)[1:3]
    return b.op(op, x, [1, 2], keep_dims=True) if is_global and _is_spatial(node) and b.has(op) else None


@rule("pool-channels", "tf.MaxPool", quantized=True)
def pool_channels(node: Node, b: RuleBuilder) -> Value | None:
    """Pool across channels by laying them out in space."""
    (x,), window = node.inputs, node["ksize"][3]
    if is_channels_first(node) or window == 1 or not [1, 1, 1, window] == list(node["ksize"]) == list(node["strides"]):
        return None
    groups = reshape(b, x, (product(shape_of(node.output)), window))
    return reshape(b, b.op("tf.Max", groups, [1]), shape_of(node.output))


def _shares(b: RuleBuilder, x: Value, windows: tuple[Window, ...]) -> Array:
    """For each position of an average pool, one over the number of elements under it that are not padding."""
    counts = []
    for axis, window in enumerate(windows, 1):
        inside = np.pad(b.full([size_of(x, axis)], 1, "float64"), window.pads(size_of(x, axis)))
        count = inside[np.array(visited(window, size_of(x, axis)))].sum(0)
        counts.append(count[:1] if np.ptp(count) == 0 else count)
    b.reserve([len(count) for count in counts])
    return 1 / np.outer(*counts)[:, :, None]


@rule("pool-to-convolution", "tf.AvgPool")
def average_to_convolution(node: Node, b: RuleBuilder) -> Value | None:
    """Take an average pool as a depthwise convolution with ones."""
    if not _is_spatial(node) or node.is_quantized or not b.has("tf.DepthwiseConv2dNative"):
        return None
    if not b.has("tfl.DEPTHWISE_CONV_2D") and node["strides"][1] != node["strides"][2]:
        return None  # TensorFlow's depthwise kernel has one stride
    (x,) = node.inputs
    ones = b.full((*node["ksize"][1:3], size_of(x, 3), 1), 1, x.dtype)
    sums = Term(b, x).op("DepthwiseConv2dNative", ones, strides=node["strides"], padding=node["padding"])
    return (sums * _shares(b, x, windows_of(node))).value


@rule("window-by-slicing", "tf.MaxPool", "tf.AvgPool", priority=Tier.SECOND_CHOICE)
def pool_by_slicing(node: Node, b: RuleBuilder) -> Value | None:
    (x,) = node.inputs
    if not _is_spatial(node) or x.dtype not in FLOATS:
        return None
    result, windows = Term(b, x), windows_of(node)
    for axis, window in enumerate(windows, 1):
        length = size_of(x, axis)
        before, after = window.pads(length)
        if node.op == "tf.MaxPool":
            # Repeating the edge leaves a maximum as it is, and needs no padding op.
            longer, combine = (
                gather(b, result.value, axis, np.pad(b.arange(length), (before, after), "edge")),
                "Maximum",
            )
        else:
            longer, combine = pad(b, result.value, {axis: (before, after)}), "Add"
        result, *others = (Term(b, take(b, longer, axis, positions)) for positions in visited(window, length))
        for other in others:
            result = result.op(combine, other)
    return (result if node.op == "tf.MaxPool" else result * _shares(b, x, windows)).value


@rule("window-by-slicing", "tf.Dilation2D")
def dilation_by_slicing(node: Node, b: RuleBuilder) -> Value | None:
    x, kernel = node.inputs
    if x.dtype != "float32":
        return None
    height, width, channels = kernel.static_shape()
    heights = reshape(b, kernel, (height * width, channels))
    views = taps(b, x, windows_of(node), -LARGEST)
    sums = [Term(b, view) + take(b, heights, 0, range(tap, tap + 1)) for tap, view in enumerate(views)]
    return reduce(lambda best, other: best.op("Maximum", other), sums).value


@rule("expand-lrn", "tf.LRN")
def expand_lrn(node: Node, b: RuleBuilder) -> Value:
    """Spell out a local response normalization."""
    x = Term(b, node.inputs[0])
    depth = size_of(x.value, -1)
    radius = min(node["depth_radius"], depth - 1)
    squares = (x * x).value
    if radius and 4 * depth**2 <= SMALL_TABLE_BYTES:
        band = np.abs(np.arange(depth)[:, None] - np.arange(depth)) <= radius
        sums = Term(b, rows(b, squares, lambda matrix: Term(b, matrix).op("MatMul", band).value))
    else:
        longer = pad(b, squares, {3: (radius, radius)})
        shifted = [Term(b, take(b, longer, 3, range(start, start + depth))) for start in range(2 * radius + 1)]
        sums = sum(shifted[1:], shifted[0])
    return (x * (sums * node["alpha"] + node["bias"]).op("Pow", -node["beta"])).value


def _resizings(node: Node, b: RuleBuilder) -> list[tuple[int, tuple[int, int, bool, bool]]]:
    """Each axis that a resize changes, with its old size, its new size and the flags."""
    flags = node["align_corners"], node["half_pixel_centers"]
    sizes = [(axis, size_of(node.inputs[0], axis), size_of(node.output, axis)) for axis in (2, 1)]
    b.reserve([max(max(old, new) for _, old, new in sizes)])
    return [(axis, (old, new, *flags)) for axis, old, new in sizes if old != new]


def _sources(op: str, old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Along one axis, the old position behind each new one. Resizing a row that counts up shows it."""
    row = np.arange(old, dtype=np.float32).reshape(1, 1, old, 1)
    resized = Builder(4 * new).op(op, row, [1, new], align_corners=align_corners, half_pixel_centers=half_pixel_centers)
    return resized.constant().reshape(-1)


@rule("plain-resize", "tf.ResizeNearestNeighbor", quantized=True)
def plain_nearest_resize(node: Node, b: RuleBuilder) -> Value | None:
    """Drop the flags of a resize where they change nothing."""
    same = [
        np.array_equal(_sources(node.op, *how), _sources(node.op, *how[:2], False, False))
        for _, how in _resizings(node, b)
    ]
    return b.op(node.op, *node.inputs) if all(same) and b.has(node.op) else None


@rule("resize-by-gather", "tf.ResizeNearestNeighbor", quantized=True, priority=Tier.SECOND_CHOICE)
def nearest_by_gather(node: Node, b: RuleBuilder) -> Value:
    """Resize by gathering rows and columns, and blending them."""
    x = node.inputs[0]
    for axis, how in _resizings(node, b):
        x = gather(b, x, axis, _sources(node.op, *how).astype(np.int32))
    return x


@rule("resize-by-gather", "tf.ResizeBilinear", priority=Tier.SECOND_CHOICE)
def bilinear_by_gather(node: Node, b: RuleBuilder) -> Value:
    x = b.cast(node.inputs[0], "float32")
    for axis, how in _resizings(node, b):
        positions = _sources(node.op, *how)
        lower, upper = np.floor(positions).astype(np.int32), np.ceil(positions).astype(np.int32)
        weight = (positions - np.floor(positions)).reshape([-1] + [1] * (3 - axis))
        if not weight.any():
            x = gather(b, x, axis, lower)
        else:
            x = (Term(b, gather(b, x, axis, lower)) * (1 - weight) + Term(b, gather(b, x, axis, upper)) * weight).value
    return x
