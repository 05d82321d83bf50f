"""Resizing and cropping images, and picking among boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import Array, Builder, Node, Shape, Type, Value
from .declare import composite, primitive
from .indexing import check_indices
from .interpolation import Tap, extent, linear_taps, sampled, within
from .sizes import flat, given_shape, known_int, moved_type, shape_of_rank

_RESIZE_DEFAULTS = {"align_corners": False, "half_pixel_centers": False}
_HALF = np.float32(0.5)


def _source_positions(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """In single precision, as in TensorFlow: rounding decides which neighbour is taken."""
    corner = int(align_corners and new > 1)
    positions = np.arange(new, dtype=np.float32) + (_HALF if half_pixel_centers else 0)
    return positions * (np.float32(old - corner) / np.float32(new - corner))


def nearest_sources(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Along one axis, the old position that each new one is copied from."""
    positions = _source_positions(old, new, align_corners, half_pixel_centers).astype(np.float64)
    return np.minimum(np.floor(positions + 0.5 * align_corners), old - 1).astype(np.int32)


def linear_sources(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> tuple[Array, Array, Array]:
    """Along one axis, the two old positions that each new one lies between, and the weight of the second."""
    positions = _source_positions(old, new, align_corners, half_pixel_centers)
    return _neighbours(positions - _HALF if half_pixel_centers else positions, old)


def _neighbours(positions: Array, size: int) -> tuple[Array, Array, Array]:
    lower, upper = (np.clip(edge(positions), 0, size - 1).astype(np.int32) for edge in (np.floor, np.ceil))
    return lower, upper, positions - np.floor(positions)


def _interpolate(x: Array, axis: int, lower: Array, upper: Array, weight: Array) -> Array:
    first = x.take(lower, axis).astype(np.float32, copy=False)
    return first + (x.take(upper, axis).astype(np.float32, copy=False) - first) * weight.reshape(
        -1, *[1] * (x.ndim - axis - 1)
    )


def _resized_shape(node: Node) -> Shape:
    x, (height, width) = shape_of_rank(node.inputs[0], 4), given_shape(node.inputs[-1]) or (None, None)
    return x[0], height, width, x[3]


@primitive(
    "tf.ResizeBilinear", "images size:index", lambda node: Type("float32", _resized_shape(node)), _RESIZE_DEFAULTS
)
def _resize_bilinear(node: Node, x: Array, size: Array) -> Array:
    for axis in (2, 1):
        sources = linear_sources(x.shape[axis], flat(size)[axis - 1], node["align_corners"], node["half_pixel_centers"])
        x = _interpolate(x, axis, *sources)
    return x


def _infer_nearest(node: Node) -> Type:
    return moved_type(node.inputs[0], _resized_shape(node))


@primitive("tf.ResizeNearestNeighbor", "images size:index", _infer_nearest, _RESIZE_DEFAULTS, moves_data=True)
def _resize_nearest(node: Node, x: Array, size: Array) -> Array:
    for axis, new in enumerate(flat(size), 1):
        x = x.take(nearest_sources(x.shape[axis], new, node["align_corners"], node["half_pixel_centers"]), axis)
    return x


def _infer_crops(node: Node) -> Type:
    return Type("float32", (shape_of_rank(node.inputs[1], 2)[0], *_resized_shape(node)[1:]))


def _crop_axis(node: Node, image: Array, axis: int, start: Any, stop: Any, count: int) -> tuple[Array, Array]:
    """The image sampled along one axis, and which of the samples lie inside it."""
    last = np.float32(image.shape[axis] - 1)
    if count > 1:
        positions = start * last + np.arange(count, dtype=np.float32) * ((stop - start) * last / np.float32(count - 1))
    else:
        positions = np.array([_HALF * (start + stop) * last])
    samples = np.floor(positions + _HALF) if node["method"] == "nearest" else positions
    return _interpolate(image, axis, *_neighbours(samples, image.shape[axis])), (positions >= 0) & (positions <= last)


def _crop_and_resize(node: Node, x: Array, boxes: Array, owners: Array, size: Array) -> Array:
    check_indices(owners, len(x))
    height, width = flat(size)
    crops = np.empty((len(boxes), height, width, x.shape[3]), np.float32)
    for crop, (top, left, bottom, right), owner in zip(crops, boxes, owners):
        rows, in_rows = _crop_axis(node, x[owner], 0, top, bottom, height)
        samples, in_columns = _crop_axis(node, rows, 1, left, right, width)
        crop[...] = np.where((in_rows[:, None] & in_columns)[..., None], samples, node["extrapolation_value"])
    return crops


@composite(
    "tf.CropAndResize", "image boxes box_ind:index crop_size:index", {"method": "bilinear", "extrapolation_value": 0.0},
    infer=_infer_crops, kernel=_crop_and_resize,
)  # fmt: skip
def _crops_by_gathering(node: Node, b: Builder) -> Value:
    x, boxes, owners, size = node.inputs
    corners, axes, is_inside = b.emit("tf.Split", 1, boxes, num_split=4), [], []
    for axis, count in enumerate(flat(size.constant())):
        last, (start, stop) = b.op("tf.Sub", extent(b, x, axis + 1), 1), corners[axis::2]
        if count > 1:
            step = b.op("tf.RealDiv", b.op("tf.Mul", b.op("tf.Sub", stop, start), last), count - 1)
            at = b.op("tf.Add", b.op("tf.Mul", start, last), b.op("tf.Mul", step, b.arange(count, "float32")))
        else:
            at = b.op("tf.Mul", b.op("tf.Mul", b.op("tf.Add", start, stop), 0.5), last)
        at = b.op("tf.ExpandDims", at, 2 - axis)
        is_nearest = node["method"] == "nearest"
        axes.append(
            [Tap(b.op("tf.Floor", b.op("tf.Add", at, 0.5)), b.const(1.0))] if is_nearest else linear_taps(b, at)
        )
        is_inside.append(within(b, at, 0, last))
    crops = sampled(b, b.cast(x, "float32"), b.op("tf.ExpandDims", b.op("tf.ExpandDims", owners, 1), 1), axes)
    is_kept = b.op("tf.Greater", b.op("tf.ExpandDims", b.op("tf.Mul", *is_inside), -1), 0)
    return b.op("tf.SelectV2", is_kept, crops, node["extrapolation_value"])


def _overlaps(box: Array, boxes: Array) -> Array:
    """Intersection over union of one box with many. Either pair of opposite corners may be given."""
    corners = np.sort(np.vstack([box, boxes]).reshape(-1, 2, 2), axis=1)
    areas = (corners[:, 1] - corners[:, 0]).prod(-1)
    shared = np.maximum(np.minimum(corners[0, 1], corners[1:, 1]) - np.maximum(corners[0, 0], corners[1:, 0]), 0).prod(
        -1
    )
    return np.where((areas[0] > 0) & (areas[1:] > 0), shared / (areas[0] + areas[1:] - shared), 0)


def _suppress(boxes: Array, scores: Array, limit: int, most_overlap: Any, least_score: Any, sigma: Any) -> list[Array]:
    """The picked boxes' indices and scores. With `sigma`, overlap lowers a score rather than ruling the box out."""
    left = np.flatnonzero(scores > least_score)
    current, picked_scores = scores[left], []
    picked: list[int] = []
    while left.size and len(picked) < limit:
        best = int(current.argmax())
        picked.append(left[best])
        picked_scores.append(current[best])
        overlaps = _overlaps(boxes[left[best]], boxes[left])
        if sigma > 0:
            current = current * np.exp(-0.5 / sigma * overlaps * overlaps)
        kept = current > least_score if sigma > 0 else overlaps <= most_overlap
        kept[best] = False
        left, current = left[kept], current[kept]
    return [np.array(picked, np.int32), np.array(picked_scores, scores.dtype)]


def _describe_suppression(version: str, thresholds: str, results: tuple[str, ...]) -> None:
    def infer(node: Node) -> list[Type]:
        shape = (known_int(node.inputs[2]) if node["pad_to_max_output_size"] else None,)
        types = {
            "indices": Type("int32", shape),
            "scores": Type(node.inputs[1].dtype, shape),
            "count": Type("int32", ()),
        }
        return [types[name] for name in results]

    defaults = {"pad_to_max_output_size": False, **({} if thresholds else {"iou_threshold": 0.5})}

    @primitive(f"tf.NonMaxSuppression{version}", f"boxes scores max_output_size:index {thresholds}", infer, defaults)
    def kernel(node: Node, boxes: Array, scores: Array, limit: Array, *given: Array) -> list[Array]:
        settings = [*given, *(node.attrs.get("iou_threshold", 0.5), -np.inf, 0)[len(given) :]]
        found = _suppress(boxes, scores, limit.item(), *settings)
        spare = limit.item() - len(found[0]) if node["pad_to_max_output_size"] else 0
        values = dict(zip(("indices", "scores"), (np.pad(array, (0, spare)) for array in found)))
        return [values.get(name, np.array(len(found[0]), np.int32)) for name in results]


_describe_suppression("", "", ("indices",))
_describe_suppression("V2", "iou_threshold", ("indices",))
_describe_suppression("V3", "iou_threshold score_threshold", ("indices",))
_describe_suppression("V4", "iou_threshold score_threshold", ("indices", "count"))
_describe_suppression("V5", "iou_threshold score_threshold soft_nms_sigma", ("indices", "scores", "count"))
