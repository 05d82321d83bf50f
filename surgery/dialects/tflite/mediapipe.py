"""MediaPipe's custom ops for crops that follow landmarks, and for pooling that remembers its positions.

A transform is a 4x4 matrix, of which only the plane's part counts.
"""

from __future__ import annotations

import struct

import numpy as np

from ...errors import Decline
from ...ir import Array, Builder, Node, Value
from ...ops.declare import composite
from ...ops.interpolation import linear_taps, sampled, within
from ...ops.maxima import MOST_TAPS, first_maximum, image_sizes
from ...ops.traits import FusesActivation
from ...ops.windows import Window
from .custom import options_of

_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")


def _transformed(b: Builder, points: Value, matrix: Value) -> Value:
    """Rows of x and y."""
    rows = b.op("tf.Slice", b.reshape(matrix, [4, 4]), [0, 0], [2, 4])
    linear, _, shift = b.emit("tf.SplitV", rows, [2, 1, 1], 1, num_split=3)
    return b.op("tf.Add", b.op("tf.MatMul", points, linear, transpose_b=True), b.reshape(shift, [2]))


@composite("custom.TransformLandmarks", "landmarks matrix")
def _transform_landmarks(node: Node, b: Builder) -> Value:
    x, matrix = node.inputs
    if x.rank != 3:
        raise Decline("only its second version is understood")
    width = x.static_shape()[2]
    plane, *depth = (
        b.emit("tf.SplitV", b.as_rows(x, width), [2, 1], 1, num_split=2) if width == 3 else [b.as_rows(x, 2)]
    )
    moved = _transformed(b, plane, matrix)
    return b.reshape(b.op("tf.ConcatV2", moved, *depth, 1) if depth else moved, x.static_shape())


@composite("custom.TransformTensorBilinear", "image matrix")
def _transform_image(node: Node, b: Builder) -> Value:
    """The matrix takes the centre of each new pixel to its place in the image. Outside the image are zeros."""
    (image, matrix), options = node.inputs, options_of(node)
    size, (_, height, width, channels) = (
        [int(options[f"output_{side}"]) for side in ("height", "width")],
        image.static_shape(),
    )
    b.reserve([*size, 2], "int64")
    centres = b.const(np.indices(size)[::-1].reshape(2, -1).T + 0.5, "float32")
    x, y = b.emit("tf.Unpack", b.op("tf.Sub", _transformed(b, centres, matrix), 0.5), num=2, axis=1)
    is_inside = b.op("tf.Mul", within(b, x, 0, width - 1), within(b, y, 0, height - 1))
    pixels = sampled(b, image, b.const(0), [linear_taps(b, y), linear_taps(b, x)])
    return b.reshape(b.op("tf.Mul", pixels, b.op("tf.ExpandDims", is_inside, 1)), [1, *size, channels])


@composite("custom.Landmarks2TransformMatrix", "landmarks")
def _crop_around(node: Node, b: Builder) -> Value:
    """The transform from a crop to the box around some landmarks, turned so that two of them lie at a given angle."""
    options = options_of(node)
    if "subset_idxs" not in options:
        raise Decline("only its second version is understood")
    points = b.op("tf.Slice", b.as_rows(node.inputs[0], 3), [0, 0], [-1, 2])
    left, right = (b.op("tf.GatherV2", points, [int(options[f"{side}_rotation_idx"])], 0) for side in ("left", "right"))
    line, angle = b.op("tf.Sub", right, left), options["target_rotation_radians"]
    line = b.op("tf.SelectV2", b.op("tf.Greater", b.op("tf.Sum", b.op("tf.Abs", line), [1]), 0), line, [[1.0, 0.0]])
    cos, sin = np.cos(angle), np.sin(angle)
    # The crop's two axes, as rows, are linear in the line's direction.
    to_axes = np.array([[cos, -sin, sin, cos], [sin, cos, -cos, sin]], np.float32)
    direction = b.op("tf.Mul", line, b.op("tf.Rsqrt", b.op("tf.Sum", b.op("tf.Square", line), [1])))
    axes = b.reshape(b.op("tf.MatMul", direction, to_axes), [2, 2])
    chosen = b.op("tf.GatherV2", points, np.ravel(options["subset_idxs"]).astype(np.int32), 0)
    turned = b.op("tf.MatMul", chosen, axes, transpose_b=True)
    low, high = (b.op(op, turned, [0], keep_dims=True) for op in ("tf.Min", "tf.Max"))
    extent = b.op("tf.Mul", b.op("tf.Sub", high, low), [options["scale_x"], options["scale_y"]])
    corner = b.op("tf.MatMul", b.op("tf.Mul", b.op("tf.Sub", b.op("tf.Add", low, high), extent), 0.5), axes)
    steps = b.op("tf.Mul", extent, [1 / options["output_width"], 1 / options["output_height"]])
    linear = b.op("tf.Mul", b.transpose(axes, [1, 0]), steps)
    rows = b.op("tf.ConcatV2", linear, np.zeros((2, 1), np.float32), b.reshape(corner, [2, 1]), 1)
    return b.reshape(b.op("tf.ConcatV2", rows, np.eye(4, dtype=np.float32)[2:], 0), [1, 4, 4])


def _windows(node: Node) -> tuple[list[Window], str]:
    """The options are the C struct of a pool. Gives the windows along the height and the width, and the activation."""
    if len(options := bytes(node["options"])) < 24:
        raise ValueError("its options are too short to hold a window")
    padding, across, down, width, height, activation = struct.unpack_from("<6i", options)
    if min(across, down, width, height) < 1:
        raise ValueError("its windows and strides must be positive")
    kind = "SAME" if padding == 1 else "VALID"
    return [Window(height, down, 1, kind), Window(width, across, 1, kind)], _ACTIVATIONS[activation]


@composite("custom.MaxPoolingWithArgmax2D", "image")
def _pool_with_positions(node: Node, b: Builder) -> list[Value]:
    """A position is that of the first maximum in its window, plus 0.1."""
    (x,), (windows, activation) = node.inputs, _windows(node)
    (height, width), sizes = (window.size or 0 for window in windows), image_sizes(x)[:2]

    def pooled(image: Value) -> Value:
        strides = [1, *(window.stride for window in windows), 1]
        return b.op("tf.MaxPool", image, ksize=[1, height, width, 1], strides=strides, padding=windows[0].padding)

    best = pooled(x)
    if any(window.stride != window.size or size % window.stride for window, size in zip(windows, sizes)):
        positions = b.op("tf.Add", first_maximum(b, x, best, windows, width), 0.1)
    else:  # windows that tile the image take far fewer ops
        is_best = b.cast(b.op("tf.GreaterEqual", x, b.op("tf.ResizeNearestNeighbor", best, sizes)), "float32")
        earliness = pooled(b.op("tf.Mul", is_best, height * width - _positions(b, sizes, height, width)))
        positions = b.op("tf.Sub", height * width + 0.1, earliness)
    return [FusesActivation.apply(b, best, activation), positions]


def _positions(b: Builder, sizes: list[int], height: int, width: int) -> Array:
    """Each pixel's position in its window."""
    rows, columns = (b.arange(size, "float32") for size in sizes)
    b.reserve(sizes)
    return (rows[:, None] % height * width + columns % width)[..., None]


@composite("custom.MaxUnpooling2D", "image positions")
def _unpool(node: Node, b: Builder) -> Value:
    """The result is a whole window for each pixel, whatever the strides. Where windows overlap, the last one wins."""
    (x, positions), (windows, _) = node.inputs, _windows(node)
    (height, width), (down, across) = (w.size or 0 for w in windows), (w.stride for w in windows)
    if positions.dtype != "float32" or down > height or across > width:
        raise Decline("it is understood only for MediaPipe's positions, and for strides no longer than the windows")
    rows, columns, _ = image_sizes(x)
    sizes = [rows * down, columns * across]
    values, places = (b.op("tf.ResizeNearestNeighbor", part, sizes) for part in (x, b.op("tf.Floor", positions)))
    if (down, across) == (height, width):
        return b.op("tf.Mul", values, b.cast(b.op("tf.Equal", places, _positions(b, sizes, height, width)), "float32"))
    if height * width > MOST_TAPS:
        raise Decline(f"it can be spelt out only for windows of up to {MOST_TAPS} pixels")
    # Each pixel stays only at its window's corner. Places count from 1, so that the zeros around name none.
    places = b.op("tf.Mul", b.op("tf.Add", places, 1), (_positions(b, sizes, down, across) == 0).astype(np.float32))
    kept = [sizes[0] - down + 1, sizes[1] - across + 1]
    corners = [b.op("tf.Slice", part, [0] * 4, [-1, *kept, -1]) for part in (values, places)]
    result = b.const(0.0)
    for tap in reversed(range(height * width)):
        shifts = zip(divmod(tap, width), (rows * height, columns * width), kept)
        pads = [[0, 0], *([shift, whole - size - shift] for shift, whole, size in shifts), [0, 0]]
        values, places = (b.op("tf.Pad", part, pads) for part in corners)
        result = b.op("tf.SelectV2", b.op("tf.Equal", places, tap + 1), values, result)
    return result
