"""What convolutions and pools share: layout, padding, and the slices that a window visits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.ext import (
    Decline,
    Layer,
    Node,
    RuleBuilder,
    Sliding,
    Value,
    Window,
    is_channels_first,
    ops_with,
    product,
    rule,
    shape_of_rank,
)

from ..order import Tier
from .terms import least
from .views import concat, gather, pad, reshape, shape_of, size_of, strided_slice, take

CONVOLUTIONS = ("tf.Conv2D", "tf.DepthwiseConv2dNative")
_FEW_TAPS = 9
_PER_AXIS = ("strides", "ksize", "dilations")


def windows_of(node: Node) -> tuple[Window, ...]:
    """The window along each spatial axis."""
    sliding = node.trait(Sliding)
    return sliding.windows if sliding else ()


def padded(b: RuleBuilder, x: Value, windows: Sequence[Window], value: Any = None) -> Value:
    return pad(b, x, {axis: window.pads(shape_of(x)[axis]) for axis, window in enumerate(windows, 1)}, value)


def visited(window: Window, length: int) -> list[range]:
    """For each element of a window, the positions that it visits on the padded axis."""
    count = window.positions(length) or 0
    return [range(tap.start, tap.start + count * tap.step, tap.step) for tap in window.taps(length)]


def taps(b: RuleBuilder, x: Value, windows: Sequence[Window], value: Any = None) -> list[Value]:
    """For each element of the window, in row-major order, the slice of the padded `x` that it visits."""
    views = [padded(b, x, windows, value)]
    for axis, window in enumerate(windows, 1):
        length = shape_of(x)[axis]
        if length is None:
            last = ((window.size or 1) - 1) * window.dilation
            cuts = [slice(start, start - last or None, window.stride) for start in range(0, last + 1, window.dilation)]
            views = [strided_slice(b, view, {axis: cut}) for view in views for cut in cuts]
        else:
            views = [take(b, view, axis, positions) for view in views for positions in visited(window, length)]
    return views


@rule(
    "channels-last",
    *ops_with(Sliding, "tf"),
    "tf.SpaceToDepth",
    "tf.DepthToSpace",
    quantized=True,
    priority=Tier.PREPARATION,
)
def to_channels_last(node: Node, b: RuleBuilder) -> Value | None:
    """Run an NCHW layer as NHWC, between two transposes."""
    if not is_channels_first(node):
        return None
    if (layout := node["data_format"]) not in ("NCHW", "NCDHW"):
        raise Decline(f"the layout {layout} has no equivalent")
    order, layer = [0, *range(2, len(layout)), 1], node.trait(Layer)
    operands, image = list(node.inputs), layer.data if layer else 0
    operands[image] = b.op("tf.Transpose", operands[image], order)
    if image and operands[0].shape == (len(order),):  # a transposed convolution is given its result's shape
        operands[0] = b.op("tf.GatherV2", operands[0], order, 0)
    attrs = {name: [node[name][axis] for axis in order] for name in _PER_AXIS if name in node.attrs}
    if margins := node.get("explicit_paddings"):
        attrs["explicit_paddings"] = [margins[2 * axis + end] for axis in order for end in (0, 1)]
    type = node.output.type.with_shape(shape_of_rank(node.output, len(order))[axis] for axis in order)
    result = b.op(node.op, *operands, types=[type], **{**node.attrs, **attrs, "data_format": f"N{layout[2:]}C"})
    return b.op("tf.Transpose", result, np.argsort(order).tolist())


@rule("separate-padding", *CONVOLUTIONS, "tf.MaxPool")
def separate_padding(node: Node, b: RuleBuilder) -> Value | None:
    """Pad beforehand, rather than by a layer's explicit padding."""
    if node["padding"] != "EXPLICIT" or is_channels_first(node):
        return None
    x = padded(b, node.inputs[0], windows_of(node), least(node.inputs[0].dtype) if node.op == "tf.MaxPool" else None)
    return b.op(node.op, x, *node.inputs[1:], **{**node.attrs, "padding": "VALID", "explicit_paddings": ()})


@rule("patches-by-slicing", "tf.ExtractImagePatches", quantized=True)
def patches_by_slicing(node: Node, b: RuleBuilder) -> Value | None:
    """Cut an image into patches by slicing or gathering its rows and columns."""
    windows = windows_of(node)
    can_gather = None not in shape_of(node.inputs[0])[1:]
    if can_gather and ((product(window.size for window in windows) or 0) > _FEW_TAPS or not b.has("tf.StridedSlice")):
        return None
    return concat(b, taps(b, node.inputs[0], windows), 3)


@rule("patches-by-slicing", "tf.ExtractImagePatches", quantized=True)
def patches_by_gathering(node: Node, b: RuleBuilder) -> Value:
    (image,), windows = node.inputs, windows_of(node)
    x = padded(b, image, windows)
    for axis, window in enumerate(windows, 1):
        x = gather(b, x, axis, np.array(visited(window, size_of(image, axis))).T.reshape(-1))
    batch, height, width, _ = shape_of(node.output)
    blocks = reshape(
        b, x, (product([batch, height]), windows[0].size, width, product([windows[1].size, shape_of(x)[3]]))
    )
    return reshape(b, b.transpose(blocks, [0, 2, 1, 3]), shape_of(node.output))
