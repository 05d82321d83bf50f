"""Small models of MediaPipe's custom ops. Each takes one row of numbers and gives one."""

import struct
from array import array

import numpy as np
from flatbuffers import flexbuffers

from surgery.testing import build_model, f32

ROW = np.random.default_rng(0).uniform(0, 5, (1, 1, 96, 1)).astype(np.float32).round(1)


def custom(b, name, *operands, **options):
    return b.op(f"custom.{name}", *operands, options=bytes(flexbuffers.Dumps(options)) if options else b"")


def joined(b, *parts):
    return b.op("tf.ConcatV2", *(b.reshape(part, [-1]) for part in parts), 0)


def crop(b, row):
    landmarks, sizes = b.reshape(row, [1, 32, 3]), {"output_height": 3, "output_width": 4}
    options = {"left_rotation_idx": 2, "right_rotation_idx": 7, "target_rotation_radians": 0.4, "multiplier": 1.0}
    options |= {"subset_idxs": array("i", [1, 4, 9, 20]), "scale_x": 1.5, "scale_y": 1.2}
    matrix = custom(b, "Landmarks2TransformMatrix", landmarks, **options, **sizes)
    image = custom(b, "TransformTensorBilinear", b.reshape(row, [1, 6, 8, 2]), matrix, **sizes)
    flat = b.reshape(row, [1, 48, 2])
    return joined(b, matrix, image, *(custom(b, "TransformLandmarks", x, matrix) for x in (landmarks, flat)))


def pool(b, row):
    window = struct.pack("<10i", 1, 3, 2, 3, 2, 0, 0, 0, 0, 0)
    best, places = b.emit(
        "custom.MaxPoolingWithArgmax2D", b.op("tf.Floor", b.reshape(row, [1, 4, 6, 4])), options=window
    )
    return joined(b, best, places, b.op("custom.MaxUnpooling2D", best, places, options=window))


def overlapping_pools(b, row):
    """Each window is its padding, then its strides and its sizes, across and down."""
    image, parts = b.op("tf.Sub", b.op("tf.Floor", b.reshape(row, [1, 4, 6, 4])), 9), []
    for form in ((1, 2, 1, 3, 3), (2, 1, 2, 2, 3), (1, 4, 3, 4, 3), (1, 1, 1, 3, 2)):
        window = struct.pack("<10i", *form, 0, 0, 0, 0, 0)
        best, places = b.emit("custom.MaxPoolingWithArgmax2D", image, options=window)
        parts += [best, places, b.op("custom.MaxUnpooling2D", best, places, options=window)]
    return joined(b, *parts)


MODELS = {body.__name__: build_model([f32(*ROW.shape)], body, "tflite") for body in (crop, pool, overlapping_pools)}
