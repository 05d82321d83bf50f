"""Dilated, grouped, transposed and 3-D convolutions as plain ones, and plain ones as matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from surgery.ext import Array, Node, RuleBuilder, Term, Value, is_channels_first, product, rule

from ..order import Tier
from .convolution_forms import dilations, in_batches, without_dilation, without_groups
from .views import concat, pad, reshape, rows, shape_of, size_of, take
from .windows import CONVOLUTIONS, taps, visited, windows_of

_PLAIN: dict[str, Any] = {"strides": (1, 1, 1, 1), "padding": "VALID"}
_LARGEST_DENSE_KERNEL_BYTES = 1 << 18


@rule("dilate-by-batching", *CONVOLUTIONS)
def dilate_by_batching(node: Node, b: RuleBuilder) -> Value | None:
    """Run a dilated convolution as a plain one between SpaceToBatchND and BatchToSpaceND."""
    return in_batches(node, b) if b.has("tf.SpaceToBatchND") else None


@rule("dilate-kernel", *CONVOLUTIONS, "tf.Conv2DBackpropInput", priority=Tier.SECOND_CHOICE)
def dilate_kernel(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Run a dilated convolution as a plain one, with zeros between the taps of its kernel."""
    return without_dilation(node, b)


@rule("ungroup-convolution", "tf.Conv2D", "tf.Conv3D", "tf.Conv2DBackpropInput")
def ungroup_convolution(node: Node, b: RuleBuilder) -> Value | None:
    """Run a grouped convolution as one for each group, or as a depthwise one."""
    x, kernel = node.inputs[:2]
    *window, depth, width = kernel.static_shape()
    is_depthwise = node.op == "tf.Conv2D" and not is_channels_first(node) and depth == 1 < size_of(x, -1)
    if not (is_depthwise and b.has("tf.DepthwiseConv2dNative")):
        return without_groups(node, b)
    kernel = reshape(b, kernel, (*window, size_of(x, -1), width // size_of(x, -1)))
    return b.op("tf.DepthwiseConv2dNative", x, kernel, **node.attrs)


@rule("depthwise-to-dense", "tf.DepthwiseConv2dNative", priority=Tier.THIRD_CHOICE)
def depthwise_to_dense(node: Node, b: RuleBuilder) -> Value | None:
    """Run a small depthwise convolution as a plain one whose kernel is mostly zeros."""
    x, kernel = node.inputs
    height, width, channels, multiplier = kernel.static_shape()
    is_small = (kernel.type.nbytes or 0) * channels <= _LARGEST_DENSE_KERNEL_BYTES
    if kernel.const is None or not is_small or b.has(node.op) or not b.has("tf.Conv2D"):
        return None
    dense = kernel.const[:, :, :, None, :] * np.eye(channels, dtype=kernel.const.dtype)[:, :, None]
    return b.op("tf.Conv2D", x, dense.reshape(height, width, channels, channels * multiplier), **node.attrs)


@rule("window-by-slicing", "tf.DepthwiseConv2dNative", priority=Tier.FOURTH_CHOICE)
def depthwise_by_slicing(node: Node, b: RuleBuilder) -> Value | None:
    """Slide a window by combining one slice of the image for each of its elements."""
    if is_channels_first(node):
        return None
    x, kernel = node.inputs
    *_, channels, multiplier = kernel.static_shape()
    terms = []
    for view, weights in zip(taps(b, x, windows_of(node)), kernel.constant().reshape(-1, channels, multiplier)):
        if multiplier == 1:
            terms.append(Term(b, view) * weights[:, 0])
        else:
            terms.append(Term(b, reshape(b, view, (product(shape_of(view)[:-1]), channels, 1))) * weights)
    return reshape(b, sum(terms[1:], terms[0]).value, shape_of(node.output))


@rule("convolution-to-matmul", "tf.Conv2D", priority=Tier.FOURTH_CHOICE)
def convolution_to_matmul(node: Node, b: RuleBuilder) -> Value | None:
    """Run a convolution as the product of the image's patches with the kernel."""
    x, kernel = node.inputs
    height, width, depth, channels = kernel.static_shape()
    if is_channels_first(node) or shape_of(x)[3] != depth or not b.has("tf.MatMul"):
        return None
    patches = concat(b, taps(b, x, windows_of(node)), 3)
    matrix = reshape(b, kernel, (height * width * depth, channels))
    return rows(b, patches, lambda left: b.op("tf.MatMul", left, matrix))


@rule("transposed-to-convolution", "tf.Conv2DBackpropInput", priority=Tier.THIRD_CHOICE)
def transposed_to_convolution(node: Node, b: RuleBuilder) -> Value | None:
    """Run a transposed convolution as a plain one that computes each phase of the stride in channels of its own."""
    return in_phases(node, b, lambda x, kernel: b.op("tf.Conv2D", x, kernel, **_PLAIN))


def in_phases(node: Node, b: RuleBuilder, convolve: Callable[[Value, Array], Value]) -> Value | None:
    """`convolve(x, kernel)` builds the plain convolution, with no padding and strides of 1."""
    _, kernel, x = node.inputs
    weights = kernel.constant()
    *window, channels, depth = weights.shape
    if is_channels_first(node) or dilations(node) or size_of(node.output, 3) != channels:
        return None
    down, across = strides = node["strides"][1:3]
    spans = [-(-size // stride) for size, stride in zip(window, strides)]
    weights = np.pad(
        weights, [*[(0, span * stride - size) for span, stride, size in zip(spans, strides, window)], (0, 0), (0, 0)]
    )
    phases = weights.reshape(spans[0], down, spans[1], across, channels, depth)[::-1, :, ::-1]
    plain = phases.transpose(0, 2, 5, 1, 3, 4).reshape(*spans, depth, down * across * channels)

    # Compute only the blocks of the uncropped result that the wanted part touches.
    margins, kept = {}, {}
    for axis, span, stride, slide in zip((1, 2), spans, strides, windows_of(node)):
        length = size_of(node.output, axis)
        skipped, offset = divmod(slide.pads(length)[0], stride)
        skipped, offset = min(skipped, span - 1), offset + max(skipped - span + 1, 0) * stride
        margins[axis] = span - 1 - skipped, max(-(-(offset + length) // stride) + skipped - size_of(x, axis), 0)
        kept[axis] = range(offset, offset + length)
    blocks = convolve(pad(b, x, margins), plain)
    batch, height, width = shape_of(blocks)[0], size_of(blocks, 1), size_of(blocks, 2)
    if down == across > 1:
        result = b.op("tf.DepthToSpace", blocks, block_size=down)
    else:
        lines = b.transpose(
            reshape(b, blocks, (product([batch, height]), width, down, across * channels)), [0, 2, 1, 3]
        )
        result = reshape(b, lines, (batch, height * down, width * across, channels))
    return take(b, take(b, result, 1, kept[1]), 2, kept[2])


@rule("volume-by-planes", "tf.Conv3D", priority=Tier.SECOND_CHOICE)
def convolution_by_planes(node: Node, b: RuleBuilder) -> Value | None:
    """Run a 3-D convolution or pool by 2-D ones."""
    if is_channels_first(node):
        return None
    (x, kernel), window = node.inputs, windows_of(node)[0]
    batch, depth, *plane = shape_of(x)
    volume = pad(b, reshape(b, x, (batch, depth, product(plane))), {1: window.pads(depth)})
    flat = {name: [node[name][0], *node[name][2:]] for name in ("strides", "dilations")}
    terms = []
    for layer, positions in enumerate(visited(window, size_of(x, 1))):
        planes = reshape(b, take(b, volume, 1, positions), (product([batch, len(positions)]), *plane))
        if kernel.const is None:
            weights = reshape(b, take(b, kernel, 0, range(layer, layer + 1)), shape_of(kernel)[1:])
        else:
            weights = b.const(kernel.const[layer])
        terms.append(Term(b, b.op("tf.Conv2D", planes, weights, padding=node["padding"], **flat)))
    return reshape(b, sum(terms[1:], terms[0]).value, shape_of(node.output))
