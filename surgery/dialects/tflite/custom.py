"""The custom ops that come with TFLite itself. Their options are a FlexBuffer map."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from ...ir import Array, Builder, Node, Type, Value
from ...ops.audio import MFCC_DEFAULTS
from ...ops.declare import composite
from ...ops.detection import Detections, best_of, is_real, suppressed
from ...ops.traits import Suppresses
from .operands import real


def options_of(node: Node) -> dict[str, Any]:
    from flatbuffers import flexbuffers  # few models need it

    try:
        return dict(flexbuffers.Loads(bytes(node["options"])))
    except (struct.error, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError("its options cannot be read") from error


@composite("custom.AudioSpectrogram", "input")
def _spectrogram(node: Node, b: Builder) -> Value:
    options = options_of(node)
    sizes = {name: int(options[name]) for name in ("window_size", "stride")}
    return b.op("tf.AudioSpectrogram", *node.inputs, **sizes, magnitude_squared=bool(options.get("magnitude_squared")))


@composite("custom.Mfcc", "spectrogram sample_rate:index")
def _mfcc(node: Node, b: Builder) -> Value:
    """TFLite reads the limits as whole numbers."""
    options = options_of(node)
    return b.op(
        "tf.Mfcc", *node.inputs, **{name: type(usual)(int(options[name])) for name, usual in MFCC_DEFAULTS.items()}
    )


def _infer_detections(node: Node) -> list[Type]:
    options = options_of(node)
    length = int(options["max_detections"]) * int(options["max_classes_per_detection"])
    return [Type("float32", shape) for shape in ((1, length, 4), (1, length), (1, length), (1,))]


def _decoded(b: Builder, codes: Value, anchors: Value, options: dict[str, Any]) -> Value:
    """Corners, from how far each box's centre and size are from its anchor's."""
    codes = b.op("tf.Slice", b.as_rows(codes, codes.static_shape()[-1]), [0, 0], [-1, 4])
    scales = np.array([options[f"{name}_scale"] for name in "yxhw"], np.float32)
    shifts, growths = b.emit("tf.Split", 1, b.op("tf.RealDiv", codes, scales), num_split=2)
    centres, sizes = b.emit("tf.Split", 1, anchors, num_split=2)
    centres = b.op("tf.Add", b.op("tf.Mul", shifts, sizes), centres)
    halves = b.op("tf.Mul", b.op("tf.Exp", growths), b.op("tf.Mul", sizes, 0.5))
    return b.op("tf.ConcatV2", b.op("tf.Sub", centres, halves), b.op("tf.Add", centres, halves), 1)


def written_rows(node: Node, count: int) -> Array:
    """Which rows of its lists the detection op writes. The others hold whatever was in memory."""
    options = options_of(node)
    each = int(options["max_classes_per_detection"])
    rows = np.arange(int(options["max_detections"]) * each)
    if options.get("use_regular_nms"):
        return rows < count
    return np.asarray((rows // each < count) & (rows % each < int(options["num_classes"])))


def _with_best_classes(b: Builder, found: Detections, scores: Value, each: int) -> Detections:
    """`each` rows for every box, of its best classes in turn. The classes of `found` number the rows of `scores`."""
    most, taken = found.scores.static_shape()[0], min(each, scores.static_shape()[1])
    best, kinds = b.emit("tf.TopKV2", b.op("tf.GatherV2", scores, b.cast(found.classes, "int32"), 0), taken)
    is_used = b.op("tf.ExpandDims", is_real(b, found), 1)
    best, kinds = (b.op("tf.SelectV2", is_used, b.cast(x, "float32"), 0) for x in (best, kinds))
    lists = [b.op("tf.Tile", found.boxes, [1, taken]), best, kinds]
    if taken < each:
        lists = [b.op("tf.Pad", x, [[0, 0], [0, (each - taken) * width]]) for x, width in zip(lists, (4, 1, 1))]
    boxes, best, kinds = (b.reshape(x, [most * each, *row]) for x, row in zip(lists, ([4], [], [])))
    return Detections(boxes, best, kinds, found.used)


@composite(
    "custom.TFLite_Detection_PostProcess",
    "codes scores anchors",
    infer=_infer_detections,
    traits=[Suppresses(lambda _, results: results[2])],
)
def _detections(node: Node, b: Builder) -> list[Value]:
    """The fast form suppresses once, by each box's best class. The regular one does so for each class."""
    (codes, scores, anchors), options = (real(b, value) for value in node.inputs), options_of(node)
    rows_a_box = int(options["max_classes_per_detection"])
    boxes, most, columns = (
        _decoded(b, codes, anchors, options),
        int(options["max_detections"]),
        scores.static_shape()[-1],
    )
    classes = int(options["num_classes"])
    scores = b.op("tf.Slice", b.as_rows(scores, columns), [0, columns - classes], [-1, classes])  # less the background
    least = np.float32(options["nms_score_threshold"])  # a score that equals it counts, unlike in the hub
    thresholds = [float(options["nms_iou_threshold"]), float(np.nextafter(least, -np.inf)) if least else -1e-37]
    if options.get("use_regular_nms"):
        each, own = (
            min(int(options.get("detections_per_class", 100)), most),
            b.emit("tf.Unpack", scores, num=classes, axis=1),
        )
        lists = [suppressed(b, boxes, x, b.const(float(at)), each, thresholds) for at, x in enumerate(own)]
        found = best_of(b, lists, most)
        if spare := most * (rows_a_box - 1):
            padded = (b.op("tf.Pad", x, [[0, spare], [0, 0]][: x.rank]) for x in found[:3])
            found = Detections._make([*padded, found.used])
    elif rows_a_box > 1:
        numbers = b.const(b.arange(scores.static_shape()[0], "float32"))
        found = suppressed(b, boxes, b.op("tf.Max", scores, [1]), numbers, most, thresholds)
        found = _with_best_classes(b, found, scores, rows_a_box)
    else:
        kinds = b.cast(b.op("tf.ArgMax", scores, 1, output_type="int32"), "float32")
        found = suppressed(b, boxes, b.op("tf.Max", scores, [1]), kinds, most, thresholds)
    results = found.boxes, found.classes, found.scores, b.cast(found.used, "float32")
    return [b.op("tf.ExpandDims", x, 0) for x in results]
