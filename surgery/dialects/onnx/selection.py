"""The ops that mark or pick elements, and whose sizes mostly depend on the data."""

from __future__ import annotations

import numpy as np

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.sizes import normalize_axis
from .building import as_index, as_scalar, element, joined, product, reshaped, size_of, sizes_of
from .declare import define
from .names import OPSET
from .protos import dtype_of
from .quantized import in_float

_MOST_SUPPRESSIONS = 1000


@define("OneHot", "indices:index depth:index values", axis=-1)
def _one_hot(node: Node, b: Builder) -> Value:
    indices, depth = (as_index(b, value) for value in node.inputs[:2])
    depth, values = as_scalar(b, depth), node.inputs[2]
    indices = b.op("tf.SelectV2", b.op("tf.Less", indices, 0), b.op("tf.Add", indices, depth), indices)
    axis = normalize_axis(node["axis"], indices.static_rank() + 1)
    return b.op("tf.OneHot", indices, depth, element(b, values, 1), element(b, values, 0), axis=axis)


@define("Hardmax", "x")
def _hardmax(node: Node, b: Builder) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    (x,), is_old = node.inputs, node[OPSET] < 13
    axis, sizes = normalize_axis(node.get("axis", 1 if is_old else -1), x.static_rank()), sizes_of(b, x)
    rows = reshaped(b, x, [*sizes[:axis], product(b, sizes[axis:])]) if is_old else x
    best = b.op("tf.ArgMax", rows, axis, output_type="int32")
    marks = b.op("tf.OneHot", best, size_of(b, rows, axis), b.const(1, x.dtype), b.const(0, x.dtype), axis=axis)
    return reshaped(b, marks, sizes) if is_old else marks


@define("EyeLike", "x", k=0)
def _eye_like(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    rows, columns = (b.op("tf.Range", 0, size, 1) for size in sizes_of(b, x))
    is_on = b.op("tf.Equal", b.op("tf.ExpandDims", b.op("tf.Add", rows, node["k"]), 1), columns)
    return b.cast(is_on, dtype_of(node["dtype"]) if "dtype" in node.attrs else x.dtype)


@define("NonZero", "x")
def _non_zero(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    if x.static_rank() == 0:
        raise Decline("runtimes disagree on its result for a scalar")
    return b.transpose(b.op("tf.Where", b.cast(x, "bool")), [1, 0])


@define("Compress", "x condition:condition")
def _compress(node: Node, b: Builder) -> Value:
    x, condition = node.inputs
    kept = b.op("tf.Reshape", b.cast(b.op("tf.Where", condition), "int32"), [-1])
    x = x if "axis" in node.attrs else b.op("tf.Reshape", x, [-1])
    return b.op("tf.GatherV2", x, kept, normalize_axis(node.get("axis", 0), x.static_rank()))


@define("Unique", "x", sorted=1)
def _unique(node: Node, b: Builder) -> list[Value]:
    """Its further results are where each element first occurs, which of them each of `x` is, and their counts."""
    if "axis" in node.attrs and node.inputs[0].rank != 1:
        raise Decline("it can be converted only for single elements, not along an axis")
    x = b.op("tf.Reshape", node.inputs[0], [-1])
    found, kinds = b.emit("tf.Unique", x)
    count, places = size_of(b, found, 0), b.op("tf.Range", 0, size_of(b, x, 0), 1)
    if node["sorted"]:
        found, order = in_float(b, "TopK", found, count, results=2, largest=0)
        ranks = b.op("tf.UnsortedSegmentMax", b.op("tf.Range", 0, count, 1), as_index(b, order), count)
        kinds = b.op("tf.GatherV2", ranks, kinds, 0)
    firsts = b.op("tf.UnsortedSegmentMin", places, kinds, count)
    counts = b.op("tf.UnsortedSegmentSum", b.op("tf.OnesLike", places), kinds, count)
    return [found, *(b.cast(own, "int64") for own in (firsts, kinds, counts))][: len(node.outputs)]


@define("NonMaxSuppression", "boxes scores most:index iou_threshold score_threshold", center_point_box=0)
def _non_max_suppression(node: Node, b: Builder) -> Value:
    """One suppression for each image and class. Each row of the result is an image, a class and a box."""
    boxes, scores = node.inputs[:2]
    images, classes = (size_of(b, scores, axis).const for axis in (0, 1))
    if images is None or classes is None or images * classes > _MOST_SUPPRESSIONS:
        raise Decline(f"its images times its classes must be a fixed number, up to {_MOST_SUPPRESSIONS}; try --shape")
    if node["center_point_box"]:
        to_corners = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32)
        boxes = b.from_rows(b.op("tf.MatMul", b.as_rows(boxes, 4), to_corners), boxes, 4)
    given = [
        (node.operand(name), usual)
        for name, usual in (("most", 0), ("iou_threshold", 0.0), ("score_threshold", -np.inf))
    ]
    most, *thresholds = (as_scalar(b, value) if value else b.const(usual) for value, usual in given)
    most, rows = b.op("tf.Maximum", as_index(b, most), 0), []
    for image, kind in np.ndindex(int(images), int(classes)):
        own = element(b, element(b, scores, image), kind)
        picked = b.op("tf.NonMaxSuppressionV3", element(b, boxes, image), own, most, *thresholds)
        column = b.op("tf.Mul", b.op("tf.ExpandDims", picked, 1), [0, 0, 1])
        rows.append(b.op("tf.Add", column, [image, kind, 0]))
    return b.cast(joined(b, rows, 0), "int64")
