"""The custom ops that come with TFLite itself. Their options are a FlexBuffer map."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from ...errors import Decline
from ...ir import Builder, Node, Type, Value
from ...ops.audio import MFCC_DEFAULTS
from ...ops.declare import composite
from ...ops.detection import best_of, suppressed
from .operands import real


def options_of(node: Node) -> dict[str, Any]:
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


@composite("custom.TFLite_Detection_PostProcess", "codes scores anchors", infer=_infer_detections)
def _detections(node: Node, b: Builder) -> list[Value]:
    """The fast form suppresses once, by each box's best class. The regular one does so for each class."""
    (codes, scores, anchors), options = (real(b, value) for value in node.inputs), options_of(node)
    if options["max_classes_per_detection"] != 1:
        raise Decline("it can be spelt out only for one class a detection")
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
        found = best_of(
            b, [suppressed(b, boxes, x, b.const(float(at)), each, thresholds) for at, x in enumerate(own)], most
        )
    else:
        kinds = b.cast(b.op("tf.ArgMax", scores, 1, output_type="int32"), "float32")
        found = suppressed(b, boxes, b.op("tf.Max", scores, [1]), kinds, most, thresholds)
    results = found.boxes, found.classes, found.scores, b.cast(found.used, "float32")
    return [b.op("tf.ExpandDims", x, 0) for x in results]
