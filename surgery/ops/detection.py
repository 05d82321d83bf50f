"""Suppression of overlapping boxes over several classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import Decline, Reason
from ..ir import Array, Builder, Node, Type, Value
from ..ir.traits import give_traits
from .declare import composite
from .sizes import known_int, shape_of_rank
from .traits import Suppresses

_LOWEST = float(np.finfo(np.float32).min)


def _picked_scores(operands: Sequence[Array], results: Sequence[Array]) -> Array:
    """For an op that gives positions, and perhaps how many of them are real."""
    real = results[0][: results[-1].item()] if len(results) > 1 else results[0]
    return np.pad(operands[1][real], (0, len(results[0]) - len(real)))


for _op in (*(f"tf.NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4")), "tfl.NON_MAX_SUPPRESSION_V4"):
    give_traits(_op, Suppresses(_picked_scores))
for _op in ("tf.NonMaxSuppressionV5", "tfl.NON_MAX_SUPPRESSION_V5", "tf.CombinedNonMaxSuppression"):
    give_traits(_op, Suppresses(lambda operands, results: results[1]))
give_traits("onnx.NonMaxSuppression", Suppresses(lambda operands, results: operands[1][tuple(results[0].T)]))


class Detections(NamedTuple):
    """Lists of a fixed length, of which the first `used` entries are real and the rest are zeros."""

    boxes: Value
    scores: Value
    classes: Value
    used: Value


def suppressed(
    b: Builder, boxes: Value, scores: Value, classes: Value, most: int, thresholds: Sequence[Value | float]
) -> Detections:
    """`classes` has a float for each box, or one for all. The thresholds are for overlap and for score."""
    picked, count = b.emit("tf.NonMaxSuppressionV4", boxes, scores, most, *thresholds, pad_to_max_output_size=True)
    kinds = b.op("tf.GatherV2", classes, picked, 0) if classes.rank else b.op("tf.Fill", [most], classes)
    boxes, scores = (b.op("tf.GatherV2", x, picked, 0) for x in (boxes, scores))
    return _cleared(b, Detections(boxes, scores, kinds, count))


def is_real(b: Builder, found: Detections) -> Value:
    return b.op("tf.Less", b.arange(found.scores.static_shape()[0]), found.used)


def _cleared(b: Builder, found: Detections) -> Detections:
    real = is_real(b, found)
    boxes = b.op("tf.SelectV2", b.op("tf.ExpandDims", real, 1), found.boxes, 0)
    scores, classes = (b.op("tf.SelectV2", real, x, 0) for x in (found.scores, found.classes))
    return Detections(boxes, scores, classes, found.used)


def best_of(b: Builder, lists: Sequence[Detections], most: int) -> Detections:
    """The `most` best scores of several lists."""
    ranks = [b.op("tf.SelectV2", is_real(b, found), found.scores, _LOWEST) for found in lists]
    spare = max(most - sum(rank.static_shape()[0] for rank in ranks), 0)

    def whole(parts: Sequence[Value], *shape: int) -> Value:
        parts = [*parts, *[b.const(b.full([spare, *shape], _LOWEST))] * bool(spare)]
        return b.op("tf.ConcatV2", *parts, 0) if len(parts) > 1 else parts[0]

    scores, order = b.emit("tf.TopKV2", whole(ranks), most)
    boxes = b.op("tf.GatherV2", whole([found.boxes for found in lists], 4), order, 0)
    classes = b.op("tf.GatherV2", whole([found.classes for found in lists]), order, 0)
    count = b.op("tf.Sum", b.vector([found.used for found in lists]), [0])
    return _cleared(b, Detections(boxes, scores, classes, b.op("tf.Minimum", count, most)))


def _combined_length(node: Node) -> int | None:
    each, total, classes = known_int(node.inputs[2]), known_int(node.inputs[3]), shape_of_rank(node.inputs[1], 3)[2]
    if not node["pad_per_class"] or total is None:
        return total
    return None if each is None or classes is None else min(total, each * classes)


def _infer_combined(node: Node) -> list[Type]:
    batch, length = shape_of_rank(node.inputs[1], 3)[0], _combined_length(node)
    return [Type("float32", (batch, length, 4)), *[Type("float32", (batch, length))] * 2, Type("int32", (batch,))]


@composite(
    "tf.CombinedNonMaxSuppression", "boxes scores most_of_a_class:index most:index iou_threshold score_threshold",
    {"pad_per_class": False, "clip_boxes": True}, infer=_infer_combined,
)  # fmt: skip
def _combined(node: Node, b: Builder) -> list[Value]:
    boxes, scores, each, _, *thresholds = node.inputs
    (batch, _, classes), length, kinds = shape_of_rank(scores, 3), _combined_length(node), shape_of_rank(boxes, 4)[2]
    if batch is None or classes is None or kinds is None or length is None:
        raise Decline(Reason.unsized("its batch, its classes and its limits must be fixed"))
    images = []
    for own_boxes, own_scores in zip(*(b.emit("tf.Unpack", x, num=batch) for x in (boxes, scores))):
        by_class = b.emit("tf.Unpack", own_boxes, num=kinds, axis=1) * (classes // kinds)
        lists = [
            suppressed(b, by_class[kind], column, b.const(float(kind)), min(each.constant().item(), length), thresholds)
            for kind, column in enumerate(b.emit("tf.Unpack", own_scores, num=classes, axis=1))
        ]
        images.append(best_of(b, lists, length))
    found, *rest = (b.op("tf.Pack", *parts) for parts in zip(*images))
    return [b.op("tf.Minimum", b.op("tf.Relu", found), 1) if node["clip_boxes"] else found, *rest]
