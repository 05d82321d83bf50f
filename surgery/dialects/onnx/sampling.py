"""The ops that read an image at computed positions."""

from __future__ import annotations

import math

import numpy as np

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.interpolation import Tap, cubic_taps, extent, linear_taps, sampled, within, zero_outside
from .building import as_index, clamped, element, moved, reshaped, size_of, sizes_of, sliced
from .declare import define
from .names import OPSET


def _reflected(b: Builder, at: Value, size: Value, about_centres: bool) -> Value:
    period = b.op("tf.Maximum", b.op("tf.Mul", b.op("tf.Sub", size, int(about_centres)), 2), 1)
    at = b.op("tf.FloorMod", at, period)
    return b.op("tf.Minimum", at, b.op("tf.Sub", b.op("tf.Sub", period, int(not about_centres)), at))


def _each_image(b: Builder, count: Value) -> Value:
    return b.op("tf.ExpandDims", b.op("tf.Range", 0, count, 1), 1)


@define("GridSample", "x grid", mode="linear", padding_mode="zeros", align_corners=0)
def _grid_sample(node: Node, b: Builder) -> Value:
    x, grid = node.inputs
    count, is_aligned, axes = x.static_rank() - 2, bool(node["align_corners"]), []
    batch, *places, _ = sizes_of(b, grid)
    points = reshaped(b, b.cast(grid, "float32"), [batch, -1, count])
    for axis in range(count):
        size = extent(b, x, axis + 2)
        span = b.op(
            "tf.Mul", b.op("tf.Add", element(b, points, count - 1 - axis, 2), 1), b.op("tf.Sub", size, int(is_aligned))
        )
        at = b.op("tf.Mul", b.op("tf.Sub", span, int(not is_aligned)), 0.5)
        if node["mode"] == "nearest":
            taps = [Tap(b.op("tf.Round", at), b.const(1.0))]
        else:
            taps = cubic_taps(b, at) if "cubic" in node["mode"] else linear_taps(b, at)
        if node["padding_mode"] == "reflection":
            taps = [tap._replace(position=_reflected(b, tap.position, size, is_aligned)) for tap in taps]
        axes.append(zero_outside(b, taps, size) if node["padding_mode"] == "zeros" else taps)
    pixels = sampled(b, moved(b, b.cast(x, "float32"), 1, -1), _each_image(b, batch), axes)
    return b.cast(moved(b, reshaped(b, pixels, [batch, *places, size_of(b, x, 1)]), -1, 1), x.dtype)


@define(
    "RoiAlign", "x rois owners:index", mode="avg", output_height=1, output_width=1, sampling_ratio=0, spatial_scale=1.0
)
def _roi_align(node: Node, b: Builder) -> Value:
    x, rois, owners = node.inputs
    ratio = node["sampling_ratio"]
    if node["mode"] != "avg" or ratio < 1:
        raise Decline("it can be converted only in the mode 'avg', with a fixed sampling_ratio")
    is_shifted = node.get("coordinate_transformation_mode", "half_pixel" if node[OPSET] >= 16 else "") == "half_pixel"
    corners = b.op("tf.Sub", b.op("tf.Mul", rois, node["spatial_scale"]), 0.5 * is_shifted)
    axes = []
    for axis, count in enumerate((node["output_height"] * ratio, node["output_width"] * ratio)):
        start, stop = (sliced(b, corners, {1: slice(column - axis, column - axis + 1)}) for column in (1, 3))
        length = b.op("tf.Sub", stop, start) if is_shifted else b.op("tf.Maximum", b.op("tf.Sub", stop, start), 1)
        at = b.op("tf.Add", start, b.op("tf.Mul", length, (b.arange(count, "float32") + 0.5) / count))
        at, size = b.op("tf.ExpandDims", at, 2 - axis), extent(b, x, axis + 2)
        counts = within(b, at, -1, size)
        taps = linear_taps(b, clamped(b, at, 0, b.op("tf.Sub", size, 1)))
        axes.append([tap._replace(weight=b.op("tf.Mul", tap.weight, counts)) for tap in taps])
    samples = sampled(b, moved(b, x, 1, -1), b.op("tf.Reshape", as_index(b, owners), [-1, 1, 1]), axes)
    window = [1, ratio, ratio, 1]
    return moved(b, b.op("tf.AvgPool", samples, ksize=window, strides=window, padding="VALID"), -1, 1)


@define("DeformConv", "x weights offsets bias mask", group=1, offset_group=1)
def _deform_conv(node: Node, b: Builder) -> Value:
    (x, weights, offsets), bias, mask = node.inputs[:3], node.operand("bias"), node.operand("mask")
    if x.rank != 4:
        raise Decline("it can be converted only for images")
    (batch, channels, *sizes), (filters, _, *kernel) = x.static_shape(), weights.static_shape()
    places, parts, groups = offsets.static_shape()[2:], node["offset_group"], node["group"]
    b.reserve([*kernel, *places], "int64")
    grid, moves, axes = (
        np.indices([*kernel, *places]),
        b.reshape(offsets, [batch * parts, -1, 2, math.prod(places)]),
        [],
    )
    for axis, size in enumerate(sizes):
        dilation, stride = (node.get(name, [1, 1])[axis] for name in ("dilations", "strides"))
        usual = grid[axis] * dilation + grid[axis + 2] * stride - node.get("pads", [0, 0])[axis]
        at = b.op(
            "tf.Add", b.reshape(element(b, moves, axis, 2), [batch * parts, -1]), usual.astype(np.float32).ravel()
        )
        axes.append(zero_outside(b, linear_taps(b, at), b.const(size, "float32")))
    images = moved(b, b.reshape(x, [batch * parts, channels // parts, *sizes]), 1, -1)
    samples = sampled(b, images, _each_image(b, b.const(batch * parts)), axes)
    samples = b.op("tf.Mul", samples, b.reshape(mask, [batch * parts, -1, 1])) if mask else samples
    columns = b.reshape(moved(b, samples, -1, 1), [batch, groups, -1, math.prod(places)])
    products = b.op("tf.BatchMatMulV2", b.reshape(weights, [1, groups, filters // groups, -1]), columns)
    result = b.reshape(products, [batch, filters, *places])
    return b.op("tf.Add", result, b.reshape(bias, [filters, 1, 1])) if bias else result
