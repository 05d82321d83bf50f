"""A repair is right for every finite input at which the original is finite."""

import numpy as np
import pytest
from support import evaluate

from surgery.testing import build_model, f32, one_op, op_counts

from .mending import repaired, run_repaired

MAGNITUDES = [1e-10, 1e-3, 0.5, 1, 2, 30, 90, 200, 1e4, 1e10, 1e25, 3e38]
X = np.array([[0, *MAGNITUDES, *np.negative(MAGNITUDES)]], np.float32)


def assert_right(model, target, inputs):
    (wanted,), (result,) = evaluate(model, inputs), run_repaired(model, target, inputs)
    finite = np.isfinite(wanted)
    assert finite.sum() > wanted.size / 2
    np.testing.assert_allclose(result.reshape(wanted.shape)[finite], wanted[finite], rtol=1e-4, atol=1e-5)


def where_positive(b, x, then, otherwise, op="tf.SelectV2"):
    return b.op(op, b.op("tf.Greater", x, 0), then, otherwise)


def huber(b, x):
    magnitude = b.op("tf.Abs", x)
    return b.op("tf.SelectV2", b.op("tf.Less", magnitude, 1), b.op("tf.Mul", x, x), magnitude)


def nested(b, x):
    inner = b.op("tf.SelectV2", b.op("tf.Less", x, 1), b.op("tf.Log", x), b.op("tf.Exp", b.op("tf.Neg", x)))
    return where_positive(b, x, inner, x)


def reshaped_log(b, x):
    return where_positive(b, x, b.reshape(b.op("tf.Log", b.reshape(x, [5, 5])), X.shape), 0)


def branch(b, x):
    condition = b.op("tf.Greater", b.op("tf.Min", x, [1], keep_dims=True), 0)
    return b.branch(condition, [x], lambda b, x: b.op("tf.Log", x), lambda b, x: b.op("tf.Neg", x))


SELECTS = {
    "log": lambda b, x: where_positive(b, x, b.op("tf.Log", x), np.zeros_like(X), "tf.Select"),
    "selu": lambda b, x: where_positive(b, x, x, b.op("tf.Mul", b.op("tf.Sub", b.op("tf.Exp", x), 1), 1.67)),
    "root": lambda b, x: where_positive(b, x, b.op("tf.Sqrt", x), x),
    "quotient": lambda b, x: where_positive(b, x, b.op("tf.RealDiv", 1, x), 7),
    "xlogy": lambda b, x: b.op("tf.Xlogy", b.op("tf.Relu6", x), x),
    **{form.__name__: form for form in (huber, nested, reshaped_log)},
}


@pytest.mark.parametrize("target", ["armnn-parser", "opencv", "nnapi-1.1"])
@pytest.mark.parametrize("form", SELECTS)
def test_the_side_not_taken_does_not_spoil_a_select(form, target):
    assert_right(build_model([f32(*X.shape)], SELECTS[form]), target, [X])


def test_the_branch_not_taken_does_not_spoil_an_if():
    assert_right(build_model([f32(*X.shape)], branch), "armnn-parser", [X])


def test_a_target_that_selects_gets_no_guard():
    assert op_counts(repaired(build_model([f32(*X.shape)], SELECTS["root"]), "tflite-micro"))["tfl.SELECT_V2"] == 1


@pytest.mark.parametrize("target", ["armnn-parser", "opencv", "nnapi-1.0", "tflite"])
@pytest.mark.parametrize("op", ["tf.Softplus", "tf.Selu", "tf.Elu", "tf.Erf", "tf.Sigmoid", "tf.Tanh", "nn.Gelu"])
def test_activations_do_not_overflow(op, target):
    assert_right(one_op(op, f32(*X.shape)), target, [X])


def test_a_small_power_of_zero_is_zero():
    assert_right(one_op("tf.Pow", f32(1, 3), 0.01), "nnapi-1.1", [np.array([[0, 1, 5]], np.float32)])
