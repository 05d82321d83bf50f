"""The rules for .pb targets. TensorFlow checks the numbers; the forms are those that OpenCV 4.14 ran correctly."""

import numpy as np
import pytest

from surgery.targets import format_target, load_target
from surgery.testing import assert_repairs, build_model, f32, i32, one_op, op_counts, weights

IMAGE = f32(2, 4, 5, 3)
WINDOW = {"strides": (1, 1, 1, 1), "padding": "SAME"}


def convolve(b, x):
    return b.op("tf.Conv2D", x, weights(3, 3, 3, 3), **WINDOW)


@pytest.mark.parametrize(
    ("spelling", "model"),
    [
        ("AddV2", one_op("tf.Add", f32(2), f32(2))),
        ("Div", one_op("tf.Reciprocal", f32(2))),
        ("Div", one_op("tf.TruncateDiv", i32(9), 2)),
        ("Concat", one_op("tf.ConcatV2", f32(2, 3), f32(2, 1), -1)),
        ("Gather", one_op("tf.GatherV2", f32(4, 3), [3, 0], 0)),
        ("Reverse", one_op("tf.ReverseV2", f32(4, 3), [-1])),
        ("BatchMatMul", one_op("tf.BatchMatMulV2", f32(2, 4, 3), f32(2, 5, 3), adj_y=True)),
    ],
)
def test_a_build_gets_its_own_spelling(tmp_path, spelling, model):
    header = tmp_path / "ops_to_register.h"
    header.write_text(f'isequal(op, "{spelling}")')
    assert_repairs(model, "target-spelling", load_target(header), present=[f"tf.{spelling}"])


def test_without_a_target_an_old_graph_keeps_its_old_names():
    def old(b, x):
        return b.op("tf.Inv", b.op("tf.Gather", b.op("tf.Concat", 1, x, x), [1, 0]))

    repaired = assert_repairs(build_model([f32(2, 3)], old), [], format_target("pb"))
    assert op_counts(repaired).keys() == {"tf.Concat", "tf.Gather", "tf.Div"}


def test_truncating_floats_is_not_div():
    model = one_op("tf.TruncateDiv", f32(20), np.float32(0.1))
    assert op_counts(assert_repairs(model, [], "tf-mobile"))["tf.Floor"]


@pytest.mark.parametrize(
    "model",
    [
        one_op("tf.Sum", f32(2, 6), [1], keep_dims=True),
        one_op("tf.ConcatV2", f32(2, 3, 4), f32(2, 1, 4), 1),
        one_op("tf.Add", IMAGE, weights(4, 5, 3)),
        one_op("tf.Sub", f32(None, 1), f32(None, 6)),
    ],
)
def test_opencv_gets_matrices_and_images(model):
    assert_repairs(model, "as-matrix-or-image", "opencv")


def test_opencv_merges_a_bias_only_where_nothing_else_reads_the_layer():
    def shared(b, x):
        layer = convolve(b, x)
        return b.op("tf.Mul", b.op("tf.BiasAdd", layer, weights(3)), layer)

    assert_repairs(build_model([IMAGE], shared), "opencv-layout", "opencv", absent=["tf.BiasAdd"])


@pytest.mark.parametrize(
    ("type", "before"),
    [
        (f32(2, 60), lambda b, x: b.op("tf.Reshape", x, [2, 4, 5, 3])),
        (f32(1, 15), lambda b, x: b.op("tf.Reshape", x, [1, 1, 5, 3])),
        (IMAGE, lambda b, x: b.op("tf.Transpose", x, [0, 2, 1, 3])),
        (IMAGE, lambda b, x: b.op("tf.Pad", x, [[0, 0], [1, 1], [1, 1], [0, 0]])),
    ],
)
def test_opencv_is_told_what_is_an_image(type, before):
    model = build_model([type], lambda b, x: convolve(b, before(b, x)))
    assert_repairs(model, "opencv-layout", "opencv", present=["tf.MaxPool"])


def test_opencv_outputs_are_read_by_nothing():
    model = build_model([IMAGE], lambda b, x: [features := b.op("tf.Relu", convolve(b, x)), convolve(b, features)])
    assert_repairs(model, "opencv-layout", "opencv", present=["tf.LeakyRelu"])
