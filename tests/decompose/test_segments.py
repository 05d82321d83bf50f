"""Segments, scatters and positions that are known only at run time, against TensorFlow."""

import numpy as np
import pytest
from support import run_in

import surgery
from surgery.testing import build_model, f32, i32, one_op, weights

ROWS = weights(6, 3)
SMALL_TARGETS = {"tflite-micro-2022": "tflite-micro", "nnapi-1.2": "litert", "litert-gpu": "litert"}


def assert_converts(model, inputs, target, runtime):
    """Verification runs the result in the target's own runtime, where that is at hand."""
    data = {value.label: array for value, array in zip(model.graph.inputs, inputs)}
    result = surgery.fix(model, target=target, data=data, verify="require")
    for got, want in zip(run_in(runtime, result.to_bytes(), inputs), run_in("tensorflow", model, inputs), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("target", SMALL_TARGETS)
@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min"])
def test_unsorted_segments_on_small_targets(kind, target):
    model = one_op(f"tf.UnsortedSegment{kind}", f32(6, 3), i32(6), 5)
    assert_converts(model, [ROWS, np.int32([3, 0, -1, 3, 3, 1])], target, SMALL_TARGETS[target])


@pytest.mark.parametrize("target", SMALL_TARGETS)
@pytest.mark.parametrize("kind", ["Update", "Add", "Sub", "Max", "Min"])
def test_scatters_on_small_targets(kind, target):
    model = one_op(f"tf.TensorScatter{kind}", f32(6, 3), i32(3, 2), f32(3))
    indices = np.int32([[4, 1], [0, 2], [5, 0] if kind == "Update" else [4, 1]])
    assert_converts(model, [ROWS, indices, weights(3, seed=1)], target, SMALL_TARGETS[target])


@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("onnx", "onnxruntime")])
@pytest.mark.parametrize("kind", ["Sum", "Mean", "Prod", "Max", "Min"])
def test_sorted_segments_with_an_open_size(kind, target, runtime):
    model = one_op(f"tf.Segment{kind}", f32(None, 3), i32(None))
    assert_converts(model, [ROWS, np.int32([1, 1, 1, 3, 4, 4])], target, runtime)


@pytest.mark.parametrize("target", SMALL_TARGETS)
def test_the_positions_of_maxima_on_small_targets(target):
    def pool(b, x):
        best, positions = b.emit("tf.MaxPoolWithArgmax", x, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME")
        return best, b.cast(positions, "float32")

    image = (weights(1, 5, 7, 4) * 2).round() - 3
    assert_converts(build_model([f32(1, 5, 7, 4)], pool), [image], target, SMALL_TARGETS[target])
