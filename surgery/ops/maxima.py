"""Pools that also say where each maximum lies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from ..errors import Decline, Reason
from ..ir import Builder, Node, Type, Value
from .declare import composite
from .sizes import shape_of_rank
from .windows import Window, axis_windows, spatial_pads, spatial_windows

MOST_TAPS = 256
_EXACT_IN_FLOAT = 1 << 24


def image_sizes(x: Value) -> list[int]:
    """The height, the width and the channels of a batch of images; declines if one is not fixed."""
    sizes = [size for size in shape_of_rank(x, 4)[1:] if size is not None]
    if len(sizes) < 3:
        raise Decline(Reason.unsized(f"the size of the image '{x.label}' is not fixed"))
    return sizes


def first_maximum(b: Builder, x: Value, best: Value, windows: Sequence[Window], row_length: int) -> Value:
    """Where in each window `best` first occurs, as the float `row * row_length + column`."""
    lengths = image_sizes(x)[:2]
    if math.prod(window.size or 0 for window in windows) > MOST_TAPS:
        raise Decline(f"it can be spelt out only for windows of up to {MOST_TAPS} pixels")
    pads = spatial_pads(windows, lengths)
    padded = b.op("tf.Pad", x, pads) if np.any(pads) else x
    taps = [window.taps(length) for window, length in zip(windows, lengths)]
    # For each tap, ones where it lies in the image and zeros where it lies in the padding.
    inside = [np.pad(b.full([length], 1), margins) for length, margins in zip(lengths, pads[1:])]
    end, earliness = len(taps[0]) * row_length + len(taps[1]), None
    for rows, columns in product(*taps):
        stops = [min(tap.stop, len(mask)) for tap, mask in zip((rows, columns), inside)]
        steps = [1, rows.step, columns.step, 1]
        seen = b.op("tf.StridedSlice", padded, [0, rows.start, columns.start, 0], [0, *stops, 0], steps, end_mask=9)
        weights = (end - rows.start * row_length - columns.start) * inside[0][rows, None, None]
        own = b.cast(b.op("tf.GreaterEqual", seen, best), "float32")
        own = b.op("tf.Mul", own, weights if weights.min() == 0 else float(weights.max()))
        if not inside[1][columns].all():
            own = b.op("tf.Mul", own, inside[1][columns, None])
        earliness = own if earliness is None else b.op("tf.Maximum", earliness, own)
    return b.op("tf.Sub", end, earliness)


def _infer(node: Node) -> list[Type]:
    (x,) = node.inputs
    shape = tuple(
        window.positions(size) for window, size in zip(axis_windows(node, node["ksize"]), shape_of_rank(x, 4))
    )
    return [Type(x.dtype, shape), Type(node["Targmax"], shape)]


@composite("tf.MaxPoolWithArgmax", "input", {"Targmax": "int64", "include_batch_in_index": False}, infer=_infer)
def _pool_with_positions(node: Node, b: Builder) -> list[Value]:
    """A position counts the elements of the image, or of the whole batch, laid flat."""
    (x,), windows = node.inputs, spatial_windows(node, node["ksize"][1:3])
    height, width, channels = image_sizes(x)
    if height * width > _EXACT_IN_FLOAT:
        raise Decline("its image has too many pixels for a float to count")
    best = b.op("tf.MaxPool", x, ksize=node["ksize"], strides=node["strides"], padding=node["padding"])
    rows, columns = (
        b.arange(window.positions(length) or 0, "float32") * window.stride - window.pads(length)[0]
        for window, length in zip(windows, (height, width))
    )
    pixel = b.op("tf.Add", first_maximum(b, x, best, windows, width), rows[:, None, None] * width)
    pixel = b.op("tf.Add", pixel, columns[:, None])
    counting = "float32" if height * width * channels <= _EXACT_IN_FLOAT else "int32"  # small targets lack integers
    position = b.op("tf.Add", b.op("tf.Mul", b.cast(pixel, counting), channels), b.arange(channels, counting))
    if node["include_batch_in_index"] and shape_of_rank(x, 4)[0] != 1:
        batch = b.op("tf.StridedSlice", b.op("tf.Shape", x), [0], [1], [1], shrink_axis_mask=1)
        starts = b.op("tf.Mul", b.op("tf.Range", b.const(0), batch, b.const(1)), height * width * channels)
        position = b.op("tf.Add", b.cast(position, "int32"), b.reshape(starts, [-1, 1, 1, 1]))
    return [best, b.cast(position, node["Targmax"])]
