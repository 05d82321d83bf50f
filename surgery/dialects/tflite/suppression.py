"""The builtins for non-maximum suppression, both ways.

They always pad their results. They rule a box out when its overlap equals the threshold, which the hub's do not, and
they do so in the soft form too. A picked box stays a candidate until it has ruled itself out.
"""

from __future__ import annotations

from ...errors import Decline
from ...ir import Builder, Node, Type, Value
from ...ops.declare import composite
from ...ops.sizes import known_int

_OPERANDS = "boxes scores most:index iou_threshold score_threshold"
_STEP, _LEAST = 2.0**-23, 1e-37  # a float's neighbour is this share away; denormal numbers may be read as zero
_FAR = 1 << 22
HUB_FORMS = [f"tf.NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")]


def _infer(node: Node) -> list[Type]:
    shape = (known_int(node.inputs[2]),)
    return [Type("int32", shape), *[Type("float32", shape)] * (len(node.inputs) - 5), Type("int32", ())]


@composite("tfl.NON_MAX_SUPPRESSION_V4", _OPERANDS, infer=_infer)
@composite("tfl.NON_MAX_SUPPRESSION_V5", f"{_OPERANDS} sigma", infer=_infer)
def _as_hub(node: Node, b: Builder) -> list[Value]:
    boxes, scores, most, overlap, least, *sigma = node.inputs
    if sigma and sigma[0].constant() > 0 and overlap.constant() < 1:
        raise Decline("no other op both lowers scores and rules boxes out")
    overlap = b.op("tf.Sub", b.op("tf.Mul", overlap, 1 - _STEP), _LEAST)
    op = f"tf.NonMaxSuppression{node.op[-2:]}"
    return b.emit(op, boxes, scores, most, overlap, least, *sigma, pad_to_max_output_size=True)


def _with_area(b: Builder, boxes: Value) -> Value:
    """A box of no area overlaps nothing, and so would be picked over and over. Each becomes a square far away."""
    first, second = b.emit("tf.Split", 1, boxes, num_split=2)
    height, width = b.emit("tf.Split", 1, b.op("tf.Sub", second, first), num_split=2)
    rows = b.cast(b.op("tf.Range", 0, b.op("tf.Size", height), 1), "float32")
    squares = b.op("tf.Sub", [-_FAR, 0, -_FAR - 1, 1], b.op("tf.Mul", b.op("tf.ExpandDims", rows, 1), [1, 0, 1, 0]))
    return b.op("tf.SelectV2", b.op("tf.Equal", b.op("tf.Mul", height, width), 0), squares, boxes)


def lower(node: Node, b: Builder) -> list[Value] | None:
    boxes, scores, most, *given = node.inputs
    if boxes.dtype != "float32":
        return None
    given = [b.reshape(value, []) for value in given] or [b.const(node["iou_threshold"], "float32")]
    overlap, least, *sigma = given if len(given) > 1 else [*given, b.const(float("-inf"))]
    overlap = b.const(1.0) if sigma and sigma[0].constant() > 0 else overlap
    if overlap.const is not None and overlap.const >= 1:
        b.note("warning", "of boxes that are exactly alike, TFLite's suppression keeps only the best")
    overlap = b.op("tf.Minimum", b.op("tf.Add", b.op("tf.Mul", overlap, 1 + _STEP), _LEAST), 1)
    most, is_padded = b.reshape(b.cast(most, "int32"), []), node["pad_to_max_output_size"]
    if not is_padded and (boxes.type.is_static or most.const is None or most.const > 1 << 12):
        most = b.op("tf.Minimum", most, b.op("tf.Size", scores))
    builtin = f"tfl.NON_MAX_SUPPRESSION_V{4 + len(sigma)}"
    *lists, count = b.emit(builtin, _with_area(b, boxes), scores, most, overlap, least, *sigma)
    lists = lists if is_padded else [b.op("tf.Slice", x, [0], b.reshape(count, [1])) for x in lists]
    return [*lists, count][: len(node.outputs)]
