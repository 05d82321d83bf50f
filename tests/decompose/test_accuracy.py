"""Spelt-out functions, element by element, from the tiny to the huge."""

import math

import numpy as np
import pytest
from decompose.checking import run_repaired
from decompose.repairing import HANDFUL, repair, variant

from surgery.testing import f32, one_op


def magnitudes(low, high):
    return np.geomspace(low, high, 400)


def signed(low, high):
    return np.concatenate([-magnitudes(low, high), [0], magnitudes(low, high), np.linspace(-1, 1, 201) * min(high, 6)])


HALVES = np.array([0.5, 1.5, 2.5, 0.49999997, 0.50000006, 8388607.5, 8388609, 4194303.5, 3, 1e-30])
ROUNDED = np.concatenate([HALVES, -HALVES, signed(1e-3, 1e30)])
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)

# The op, the target, the reference, the inputs, the relative error allowed, and the absolute one.
CASES = [
    ("Erf", "tflite", erf, [*signed(1e-30, 1e38), np.inf, -np.inf], 1e-6, 0),
    ("Erf", "tflite-micro", erf, signed(1e-30, 1e38), 1e-6, 0),
    ("Erfc", "tflite", erfc, signed(1e-30, 1e38), 2e-5, 1e-37),
    ("Erfc", "nnapi-1.0", erfc, signed(1e-30, 1e38), 0, 5e-7),
    ("Expm1", "tflite", np.expm1, [*signed(1e-30, 88), -1e30], 1e-6, 0),
    ("Log1p", "tflite", np.log1p, [*magnitudes(1e-30, 1e38), *-magnitudes(1e-30, 0.9999)], 1e-6, 0),
    ("Sinh", "tflite", np.sinh, signed(1e-30, 89), 1e-6, 0),
    ("Cosh", "tflite", np.cosh, signed(1e-30, 89), 1e-6, 0),
    ("Asinh", "tflite", np.arcsinh, signed(1e-30, 1e38), 1e-6, 0),
    ("Acosh", "tflite", np.arccosh, 1 + magnitudes(1e-6, 1e38), 1e-6, 0),
    ("Atanh", "tflite", np.arctanh, signed(1e-30, 0.99999), 1e-6, 0),
    ("Atan", "tflite-micro", np.arctan, signed(1e-30, 1e37), 1e-6, 0),
    ("Asin", "tflite-micro", np.arcsin, signed(1e-30, 1), 1e-6, 0),
    ("Acos", "tflite-micro", np.arccos, signed(1e-30, 1), 1e-6, 0),
    ("Tan", "tflite-micro", np.tan, signed(1e-30, 1e6), 1e-6, 0),
    ("Cos", "armnn", np.cos, signed(1e-30, 1e6), 0, 5e-7),
    ("Sin", "nnapi-1.0", np.sin, signed(1e-30, 5e4), 0, 2e-6),
    ("Exp", "nnapi-1.1", np.exp, signed(1e-30, 80), 1e-6, 0),
    ("Log", "nnapi-1.0", np.log, [*magnitudes(2e-38, 3e38), *np.linspace(0.5, 2, 301)], 1e-6, 0),
    ("Sqrt", "armnn-parser", np.sqrt, [0, *magnitudes(2e-38, 1e38)], 1e-6, 0),
    ("Rsqrt", "armnn-parser", lambda x: x**-0.5, magnitudes(2e-38, 1e38), 1e-6, 0),
    ("Sqrt", "nnapi-1.0", np.sqrt, [0, *magnitudes(1e-16, 1e19)], 1e-6, 0),
    ("Reciprocal", "nnapi-1.0", np.reciprocal, [*magnitudes(1e-15, 1e19), *-magnitudes(1e-15, 1e19)], 1e-6, 0),
    ("Elu", "nnapi-1.0", lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), signed(1e-30, 1e38), 2e-6, 0),
    ("Softplus", "nnapi-1.0", lambda x: np.logaddexp(x, 0), signed(1e-30, 1e38), 1e-6, 1e-37),
    ("Sign", "nnapi-1.0", np.sign, signed(2e-38, 3e38), 0, 0),
    ("Round", "nnapi-1.0", np.round, ROUNDED, 0, 0),
    ("Round", "armnn-parser", np.round, ROUNDED, 0, 0),
    ("Floor", "armnn-parser", np.floor, ROUNDED, 0, 0),
    ("Ceil", "handful", np.ceil, ROUNDED, 0, 0),
]


def results(model, target, *inputs):
    context, refusal = repair(model, variant("tflite-micro", "ops", HANDFUL) if target == "handful" else target)
    assert not refusal
    return run_repaired(model, context, inputs)[0]


@pytest.mark.parametrize(
    ("op", "target", "reference", "points", "rtol", "atol"), CASES, ids=[f"{c[0]}-{c[1]}" for c in CASES]
)
def test_function_is_accurate_over_its_range(op, target, reference, points, rtol, atol):
    x = np.asarray(points, np.float32)
    actual = results(one_op(f"tf.{op}", f32(len(x))), target, x)
    np.testing.assert_allclose(actual, reference(x.astype(np.float64)), rtol=rtol, atol=atol)


@pytest.mark.parametrize("bound", [20.0, -20.0, 1e-6, 0.0, 6.0])
@pytest.mark.parametrize(("op", "reference"), [("Minimum", np.minimum), ("Maximum", np.maximum)])
def test_a_bound_erases_neither_tiny_nor_huge_values(op, reference, bound):
    x = signed(1e-20, 1e30).astype(np.float32)
    actual = results(one_op(f"tf.{op}", f32(len(x)), bound), "nnapi-1.0", x)
    np.testing.assert_allclose(actual, reference(x, bound), rtol=3e-7)


@pytest.mark.parametrize("target", ["nnapi-1.0", "handful"])
def test_a_maximum_is_exact_beside_a_mask(target):
    x, y = np.array([[0.25, -1e9, 3e38, 1e-30], [-1e9, 0.25, -3e38, 2e-30]], np.float32)
    np.testing.assert_array_equal(results(one_op("tf.Maximum", f32(4), f32(4)), target, x, y), np.maximum(x, y))


@pytest.mark.parametrize("target", ["tflite-micro", "tf-mobile", "nnapi-1.2"])
@pytest.mark.parametrize(("op", "reference"), [("IsNan", np.isnan), ("IsInf", np.isinf), ("IsFinite", np.isfinite)])
def test_special_values_are_told_apart(op, reference, target):
    x = np.array([0, np.nan, np.inf, -np.inf, 3.4e38, -1], np.float32)
    np.testing.assert_array_equal(results(one_op(f"tf.{op}", f32(6)), target, x), reference(x))


def test_powers_of_zero_and_of_negative_numbers():
    x, y = np.array([[0, 0, -2, -2, -0.5, 3], [0, 2, 3, 4, -3, 0]], np.float32)
    np.testing.assert_allclose(results(one_op("tf.Pow", f32(6), f32(6)), "tflite-micro", x, y), x**y, rtol=1e-6)


@pytest.mark.parametrize("target", ["tflite-micro", "armnn", "armnn-parser", "nnapi-1.0"])
def test_dividing_by_zero_gives_zero_where_it_should(target):
    x, y = np.array([[1, 0, 3], [0, 0, 2]], np.float32)
    np.testing.assert_allclose(results(one_op("tf.DivNoNan", f32(3), f32(3)), target, x, y), [0, 0, 1.5], rtol=1e-6)


def test_a_gathered_select_ignores_the_side_not_taken():
    model = one_op("tf.SelectV2", np.array([True, False]), f32(2), f32(2))
    x, y = np.array([[1, np.nan], [np.inf, 2]], np.float32)
    for target in ("armnn", "nnapi-1.0", "armnn-parser"):
        np.testing.assert_array_equal(results(model, target, x, y), [1, 2])
