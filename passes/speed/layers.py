"""Layers that can do less arithmetic, or do it in fuller vectors."""

from __future__ import annotations

import numpy as np

from surgery.ext import Array, Context, Node, RuleBuilder, Value, Window, replace

from ..decompose.forms import ACTIVATION
from .building import boxed, is_float, is_taken, joined, joining_axis, reshaped, shape_of, size_of, sliced

_RESIZES = ("tfl.RESIZE_NEAREST_NEIGHBOR", "tfl.RESIZE_BILINEAR")
_CONVOLUTION_OPTIONS = ("padding", "stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor", ACTIVATION)
_LANES = 32  # filters that XNNPACK computes at once with AVX-512
# What slicing costs for each pixel, in multiplications: for each slice, and for each channel.
_SLICE_COST, _CHANNEL_COST = 500, 64
_FEWEST_ENLARGED = 32  # channels whose multiplications pay for one more ADD
_FEWEST_ROWS = 16
_FREE_WEIGHTS = 8192  # zeros that any layer may gain; a large one may grow by a quarter


def _weights(node: Node) -> tuple[Array, Array] | None:
    """The filters and the bias of a float convolution that has one group, and shares its filters with no other."""
    if node.op != "tfl.CONV_2D" or len(node.inputs) != 3 or not is_float(node):
        return None
    x, filters, bias = node.inputs
    if filters.const is None or bias.const is None or filters.sole_user is not node or not node.output.is_used:
        return None
    return (filters.const, bias.const) if (x.shape or ())[3:] == filters.const.shape[3:] else None


def _convolved(b: RuleBuilder, like: Node, x: Value, filters: Array, bias: Array, **changed: str) -> Value:
    return b.op(like.op, x, b.const(filters), b.const(bias), **{**like.attrs, **changed})


def _enlarges(x: Value, user: Node) -> bool:
    if x.node.op not in _RESIZES or x.sole_user is not user or not is_float(x.node):
        return False
    small = x.node.inputs[0]
    return size_of(x, 1) * size_of(x, 2) >= 4 * size_of(small, 1) * size_of(small, 2)


def convolve_before_enlarging(node: Node, b: RuleBuilder) -> Value | None:
    """A 1 x 1 convolution and a resize commute.

    Conv(Concat(Resize(x), y))   =>   Resize(Conv(x)) + Conv(y)
    """
    x = node.inputs[0]
    is_joined = joining_axis(x.node) == 3 and x.sole_user is node
    parts = list(x.node.inputs) if is_joined else [x]
    large = next((part for part in parts if _enlarges(part, x.node if is_joined else node)), None)
    weights = _weights(node) if large else None
    if large is None or weights is None or weights[0].shape[1:3] != (1, 1) or node["stride_h"] * node["stride_w"] != 1:
        return None
    (filters, bias), resize, at = weights, large.node, parts.index(large)
    start, depth, others = sum(size_of(part, 3) for part in parts[:at]), size_of(large, 3), parts[:at] + parts[at + 1 :]
    activation, linear = node[ACTIVATION], {ACTIVATION: "NONE"}
    if depth < max(len(bias), _FEWEST_ENLARGED if others else 0):
        return None
    if not others and activation != "NONE" and resize.op == "tfl.RESIZE_BILINEAR":
        return None
    small = _convolved(
        b, node, resize.inputs[0], filters[..., start : start + depth], bias, **(linear if others else {})
    )
    (enlarged,) = b.like(node, resize.op, small, resize.inputs[1], **resize.attrs)
    if not others:
        return enlarged
    remaining = np.delete(filters, range(start, start + depth), 3)
    rest = _convolved(b, node, joined(b, others, 3), remaining, np.zeros_like(bias), **linear)
    return b.like(node, "tfl.ADD", enlarged, rest, **{ACTIVATION: activation})[0]


def merge_siblings(node: Node, context: Context) -> None:
    """Convolutions of one tensor become one, where that leaves fewer lanes idle than the slices cost."""
    x = node.inputs[0]
    if x.sole_user is node or not (own := _weights(node)):
        return
    siblings = {
        other: weights
        for other, slot in x.uses
        if slot == 0 and (weights := _weights(other)) and weights[0].shape[1:] == own[0].shape[1:]
        if all(other[name] == node[name] for name in _CONVOLUTION_OPTIONS)
    }
    counts = [len(bias) for _, bias in siblings.values()]
    idle = sum(-count % _LANES for count in counts) - (-sum(counts) % _LANES)
    if idle * own[0][0].size < _SLICE_COST * len(counts) + _CHANNEL_COST * sum(counts):
        return
    b = RuleBuilder(context)
    filters, bias = (np.concatenate(arrays) for arrays in zip(*siblings.values()))
    merged = _convolved(b, node, x, filters, bias)
    sliced(b, merged, 3, 0, counts[0])  # only to ask the target
    if not is_taken(b):
        return
    for at, sibling in enumerate(siblings):
        replace(sibling, b, sliced(b, merged, 3, sum(counts[:at]), counts[at]))
        b = RuleBuilder(context)


def two_classes_by_sigmoid(node: Node, b: RuleBuilder) -> Value | None:
    """SOFTMAX takes as long over a short row as over a long one.

    Softmax([a, b])   =>   Sigmoid([a - b, b - a])
    """
    x = node.inputs[0]
    *leading, classes = shape_of(x)
    if classes != 2 or node["beta"] != 1 or np.prod([size or 1 for size in leading]) < _FEWEST_ROWS:
        return None
    operands = x, b.const([[1.0, -1.0], [-1.0, 1.0]]), b.const([0.0, 0.0])
    (differences,) = b.like(node, "tfl.FULLY_CONNECTED", *operands, keep_num_dims=x.rank != 2)
    return b.like(node, "tfl.LOGISTIC", differences)[0]


def separate_max_pool(node: Node, b: RuleBuilder) -> Value | None:
    """The maximum of a large window is that of its columns' maxima."""
    if min(node["filter_height"], node["filter_width"]) < 5 or node["stride_h"] * node["stride_w"] != 1:
        return None
    if node["padding"] != "SAME":
        return None
    (columns,) = b.like(node, node.op, node.inputs[0], **{**node.attrs, "filter_width": 1})
    return b.like(node, node.op, columns, **{**node.attrs, "filter_height": 1})[0]


def transposed_to_plain(node: Node, b: RuleBuilder) -> Value | None:
    """XNNPACK runs TRANSPOSE_CONV a pixel at a time. A convolution can give a block of the result for each it reads.

    TRANSPOSE_CONV   =>   PAD -> CONV_2D -> DEPTH_TO_SPACE -> SLICE
    """
    filters, x, bias = node.inputs[1].constant(), node.inputs[2], node.operand(3)
    (count, height, width, depth), down, across = filters.shape, node["stride_h"], node["stride_w"]
    is_signal = down == 1 or across == size_of(x, 2) == size_of(node.output, 2) == 1
    rows, columns = -(-height // down), -(-width // across)
    added = count * depth * (rows * down * columns * across - height * width)
    if not (is_signal or down == across) or added > max(filters.size // 4, _FREE_WEIGHTS):
        return None
    if node.inputs[1].sole_user is not node or depth != size_of(x, 3):
        return None
    paddings, kept = [[0, 0] for _ in range(4)], dict[int, range]()
    for axis, taps, stride in ((1, rows, down), (2, columns, across)):
        window, size = Window(filters.shape[axis], stride, 1, node["padding"]), size_of(node.output, axis)
        if window.positions(size) != size_of(x, axis):
            return None
        skipped, start = divmod(window.pads(size)[0], stride)
        blocks = -(-(start + size) // stride)
        paddings[axis] = [taps - 1 - skipped, skipped + blocks - size_of(x, axis)]
        if blocks * stride != size:
            kept[axis] = range(start, start + size)
    whole = np.pad(filters, [(0, 0), (0, rows * down - height), (0, columns * across - width), (0, 0)])
    phases = whole.reshape(count, rows, down, columns, across, depth)[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    y = b.op(
        "tfl.CONV_2D",
        b.op("tfl.PAD", x, b.const(paddings)) if np.any(paddings) else x,
        b.const(phases.reshape(-1, rows, columns, depth)),
        b.const(np.tile(bias.constant() if bias else np.zeros(count, np.float32), down * across)),
        **{"padding": "VALID", "stride_h": 1, "stride_w": 1, ACTIVATION: node.get(ACTIVATION, "NONE")},
    )
    if is_signal:
        y = reshaped(b, y, (shape_of(y)[0], size_of(y, 1) * down, size_of(y, 2) * across, count))
    else:
        y = b.op("tfl.DEPTH_TO_SPACE", y, block_size=down)
    return boxed(b, y, kept) if kept else y
