"""Ops that XNNPACK hands back to LiteRT's own kernels, spelt in ones that it takes."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from surgery.ext import Node, RuleBuilder, Value, product

from ..decompose.forms import ACTIVATION
from .building import boxed, joined, reshaped, runs_of, shape_of, size_of, sliced, with_size

_MOST_SPLIT = 4  # the results of a SPLIT that XNNPACK takes
_MOST_SLICES = 64  # for one op, so that the file stays small
_FEWEST_PIXELS = 256  # in a PAD that is worth two reshapes
_WIDEST_NORMALIZATION = 5  # the radius up to which adding shifted copies beats the builtin


def as_reshape(node: Node, b: RuleBuilder) -> Value:
    return reshaped(b, node.inputs[0], shape_of(node.output))


def strided_slice_to_slice(node: Node, b: RuleBuilder) -> Value | None:
    """XNNPACK takes no slice that adds or drops an axis."""
    if not any(node[mask] for mask in ("shrink_axis_mask", "new_axis_mask", "ellipsis_mask")):
        return None
    x, runs = node.inputs[0], runs_of(node)
    return reshaped(b, boxed(b, x, runs) if runs else x, shape_of(node.output))


def split_to_slices(node: Node, b: RuleBuilder) -> list[Value] | None:
    if len(node.outputs) > _MOST_SLICES or (node.op == "tfl.SPLIT" and 1 < len(node.outputs) <= _MOST_SPLIT):
        return None
    (x,) = node.data_inputs()
    axis = int(np.ravel(node["axis"])[0]) % x.static_rank()
    sizes = [size_of(part, axis) for part in node.outputs]
    return [sliced(b, x, axis, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes)]


def unpack_to_slices(node: Node, b: RuleBuilder) -> list[Value] | None:
    x, shape, count = node.inputs[0], shape_of(node.output), len(node.outputs)
    axis = node["axis"] % x.static_rank()
    if count == 1:
        return [reshaped(b, x, shape)]
    if count > _MOST_SLICES:
        return None
    if axis == len(shape) or not (size := shape[axis]):
        return [reshaped(b, sliced(b, x, axis, at, 1), shape) for at in range(count)]
    x = reshaped(b, x, with_size(shape, axis, count * size))
    return [sliced(b, x, axis, at * size, size) for at in range(count)]


def pack_to_concatenation(node: Node, b: RuleBuilder) -> Value | None:
    shape, parts = shape_of(node.output), list(node.inputs)
    axis = node["axis"] % len(shape)
    if len(parts) > _MOST_SLICES or len(shape) == 1:
        return None
    if len(parts) > 1 and (axis == len(shape) - 1 or not shape[axis + 1]):
        parts = [reshaped(b, part, with_size(shape, axis, 1)) for part in parts]
    return reshaped(b, joined(b, parts, axis), shape)


def mirror_to_concatenation(node: Node, b: RuleBuilder) -> Value | None:
    """MIRROR_PAD works out where each element comes from, one at a time."""
    x, skipped = node.inputs[0], int(node["mode"] == "REFLECT")

    def mirrored(axis: int, start: int, size: int) -> list[Value]:
        if size <= 2:
            return [sliced(b, x, axis, start + at, 1) for at in reversed(range(size))]
        return [b.op("tfl.REVERSE_V2", sliced(b, x, axis, start, size), b.const([axis]))]

    for axis, (before, after) in reversed(list(enumerate(node["paddings"]))):
        if before or after:
            start = size_of(x, axis) - skipped - after
            x = joined(b, [*mirrored(axis, skipped, before), x, *mirrored(axis, start, after)], axis)
    return None if x is node.inputs[0] else x


def upsampling_to_concatenation(node: Node, b: RuleBuilder) -> Value | None:
    """Doubling an image repeats each pixel's channels, and then each row."""
    x, shape = node.inputs[0], shape_of(node.output)
    height, width, channels = (size_of(x, axis) for axis in (1, 2, 3))
    if shape[1:3] != (2 * height, 2 * width) or node["align_corners"]:
        return None
    rows = reshaped(b, joined(b, [x, x], 3), (shape[0], height, 2 * width, channels))
    return reshaped(b, joined(b, [rows, rows], 2), shape)


def pad_whole_rows(node: Node, b: RuleBuilder) -> Value | None:
    """XNNPACK folds a PAD into the convolution that reads it, and runs any other one pixel at a time."""
    x, paddings, user = node.inputs[0], node["paddings"], node.output.sole_user
    last = max((axis for axis, margins in enumerate(paddings) if any(margins)), default=len(paddings))
    is_folded = user is not None and user.op in ("tfl.CONV_2D", "tfl.DEPTHWISE_CONV_2D")
    if node.op == "tfl.PAD" and (is_folded or last >= len(paddings) - 1):
        return None
    if node.op == "tfl.PADV2" and not (last < len(paddings) and _zeros_would_do(node)):
        return None
    if node.op == "tfl.PAD" and np.prod([size or 1 for size in shape_of(x)[: last + 1]]) < _FEWEST_PIXELS:
        return None
    step = product(size_of(x, axis) for axis in range(last + 1, len(paddings))) or 1
    rows = reshaped(b, x, (*shape_of(x)[:last], size_of(x, last) * step))
    margins = b.const([*paddings[:last], [margin * step for margin in paddings[last]]])
    return reshaped(b, b.op("tfl.PAD", rows, margins), shape_of(node.output))


def _zeros_would_do(pad: Node) -> bool:
    """They do before a max pool of what is never negative, if each window holds some of that."""
    source, pool, fill = pad.inputs[0].node, pad.output.sole_user, pad.inputs[2].constant().item()
    if fill >= 0 or pool is None or pool.op != "tfl.MAX_POOL_2D" or pool["padding"] != "VALID":
        return fill == 0
    is_rectified = source.op in ("tfl.RELU", "tfl.RELU6") or source.attrs.get(ACTIVATION) in ("RELU", "RELU6")
    window = 1, pool["filter_height"], pool["filter_width"], 1
    return is_rectified and all(max(margins) < size for margins, size in zip(pad["paddings"], window))


def subsample_by_convolution(node: Node, b: RuleBuilder) -> Value | None:
    """XNNPACK takes no strided pool of one pixel, which is what a ResNet's shortcut may be."""
    if (node["filter_height"], node["filter_width"]) != (1, 1) or node["stride_h"] * node["stride_w"] == 1:
        return None
    ones = np.ones((1, 1, 1, size_of(node.output, 3)), np.float32)
    options = {name: node[name] for name in ("padding", "stride_h", "stride_w", ACTIVATION)}
    operands = node.inputs[0], b.const(ones), b.const(0 * ones.ravel())
    return b.like(node, "tfl.DEPTHWISE_CONV_2D", *operands, depth_multiplier=1, **options)[0]


def spell_out_normalization(node: Node, b: RuleBuilder) -> Value | None:
    """LOCAL_RESPONSE_NORMALIZATION takes a power of each element, one at a time."""
    x, radius = node.inputs[0], node["radius"]
    if not 0 < radius <= _WIDEST_NORMALIZATION or node["bias"] <= 0 or node["alpha"] <= 0 or node["beta"] in (0.5, 1):
        return None
    channels = size_of(x, 3)
    squares = b.op("tfl.PAD", b.op("tfl.SQUARE", x), b.const([[0, 0], [0, 0], [0, 0], [radius, radius]]))
    total = sliced(b, squares, 3, 0, channels)
    for start in range(1, 2 * radius + 1):
        total = b.op("tfl.ADD", total, sliced(b, squares, 3, start, channels))
    base = b.op("tfl.ADD", b.op("tfl.MUL", total, b.const(node["alpha"])), b.const(node["bias"]))
    return b.op("tfl.MUL", x, b.op("tfl.EXP", b.op("tfl.MUL", b.op("tfl.LOG", base), b.const(-node["beta"]))))
