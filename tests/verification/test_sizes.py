"""Open sizes are large enough to show a fault, and the search for them is bounded."""

import numpy as np
import pytest

import surgery
from surgery.ir import Type
from surgery.testing import build_model, f32, weights
from surgery.verification import Subject, budget, compare, comparison, feature_maps


@pytest.fixture
def only_evaluator(monkeypatch):
    """TensorFlow would be tried next, and is slow to load."""
    monkeypatch.setattr(comparison, "runners", lambda evaluated, *_, **__: iter([evaluated]))


def strided(shape, layers=5, dilation=1, is_broken=False):
    """The last kernel's middle is right in both versions, so that only its other taps can tell them apart."""

    def body(b, x):
        x = b.op("tf.ExpandDims", x, 0) if len(shape) == 3 else x
        for seed in range(layers):
            x = b.op("tf.Conv2D", x, weights(3, 3, 3, 3, seed=seed), strides=[1, 2, 2, 1], padding="SAME")
        kernel = weights(3, 3, 3, 3)[:: -1 if is_broken else 1]
        x = b.op("tf.Conv2D", x, kernel, strides=[1] * 4, padding="SAME", dilations=[1, dilation, dilation, 1])
        return b.op("tf.Mean", x, [1, 2])

    return Subject(build_model([Type("float32", shape)], body))


@pytest.mark.parametrize("shape", [(1, None, None, 3), (None, None, None, None), (None, None, 3)])
def test_every_feature_map_is_more_than_1x1(shape):
    verdict = compare(strided(shape), strided(shape, is_broken=True))
    assert verdict.status == "mismatch" and "64, 64, 3]" in verdict.reason


def test_all_of_a_dilated_kernel_is_used():
    models = (strided((1, None, None, 3), layers=2, dilation=12, is_broken=is_broken) for is_broken in (False, True))
    assert compare(*models).status == "mismatch"


def channels_first(last, pools=False):
    typed = {"_opset": 17, "types": [f32(None, 3, None, None)]}

    def body(b, x):
        for seed in range(5):
            if pools:
                x = b.op("onnx.MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], **typed)
            else:
                x = b.op("onnx.Conv", x, weights(3, 3, 3, 3, seed=seed), pads=[1] * 4, strides=[2, 2], **typed)
        return b.op("onnx.Conv", x, last, pads=[1] * 4, **typed)

    return build_model([f32(None, 3, None, None)], body)


def test_a_flipped_kernel_at_the_end_of_an_onnx_model():
    kernel = weights(3, 3, 3, 3, seed=9)
    assert surgery.verify(channels_first(kernel), channels_first(kernel[..., ::-1, ::-1].copy())).status == "mismatch"


def test_no_image_is_so_small_that_the_result_refuses_it():
    assert (
        surgery.fix(channels_first(weights(3, 3, 3, 3, seed=9), pools=True), target="tflite").verdict.status
        == "verified"
    )


def test_a_size_beyond_the_budget_is_reported(monkeypatch):
    model = strided((1, None, None, 3))
    assert compare(model, model).warnings == []
    monkeypatch.setattr(feature_maps, "RUN_BYTES", 10_000)
    assert "a feature map is 1x1" in compare(model, model).warnings[0]


def test_a_size_that_would_take_gigabytes_is_not_tried(only_evaluator):
    def body(b, x):
        column = b.op("tf.Reshape", x, [16000, 1])
        return b.op("tf.Sum", b.op("tf.Mul", column, b.op("tf.Transpose", column, [1, 0])), 0)

    model = Subject(build_model([f32(1, None)], body))
    assert compare(model, model).status == "not verified"


def test_inputs_that_keep_a_loop_going_end_the_search(monkeypatch):
    def body(b, x):
        def goes_on(b, value):
            return b.op("tf.Less", b.op("tf.Max", value, [0, 1]), 100.0)

        return b.loop([x], goes_on, lambda b, value: b.op("tf.Neg", value))

    monkeypatch.setattr(budget, "_STEPS", 500)
    monkeypatch.setattr(budget, "_CPU_SECONDS", 0.05)
    model = Subject(build_model([f32(1, None)], body))
    verdict = compare(model, model)
    assert verdict.status == "not verified" and "--data" in verdict.reason
    assert "ran out of time" in verdict.warnings[0]
    assert compare(model, model, data={"input_0": np.float32([[[200, 1]], [[300, 2]]])}).status == "verified"


def counting_to(b, limit):
    return b.op("tf.Range", 0.0, b.op("tf.Add", b.op("tf.Abs", b.reshape(limit, ())), 1), 1.0)


def test_a_size_that_follows_from_made_up_numbers_is_bounded_too(only_evaluator, monkeypatch):
    monkeypatch.setattr(budget, "_TENSOR_BYTES", 1000)
    model = Subject(build_model([f32(1)], lambda b, x: counting_to(b, b.op("tf.Add", b.op("tf.Abs", x), 5000))))
    assert "too much time or memory" in compare(model, model).reason
    assert compare(model, model, data={"input_0": np.float32([[1], [2]])}).status != "mismatch"


def test_outputs_of_a_random_size_are_no_mismatch(only_evaluator):
    def drawing(extra):
        def body(b, x):
            noise = b.op("tf.RandomUniform", [1], dtype="float32")
            return b.op("tf.Mul", counting_to(b, b.op("tf.Add", b.op("tf.Mul", noise, 1e-3), extra)), x)

        return Subject(build_model([f32(1)], body))

    verdict = compare(drawing(0.5), drawing(1.5))  # as if another number had been drawn
    assert (verdict.status, verdict.reason) == ("not verified", "the sizes of the outputs depend on random numbers")
