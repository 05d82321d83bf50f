"""A hard sigmoid is written as ONNX's op for it if it is one, and only then."""

import numpy as np
import pytest
from support import assert_close, evaluate, run_in

import surgery
from surgery.ext import Term
from surgery.testing import build_model, f32


def clip(x, low, high):
    return x.op("Maximum", low).op("Minimum", high)


def builtin(op, x, y, activation="NONE"):
    other = y.value if isinstance(y, Term) else x.b.const(y, "float32")
    return Term(x.b, x.b.op(f"tfl.{op}", x.value, other, fused_activation_function=activation))


def converted(formula, target="onnx"):
    model = build_model({"x": f32(2, 50)}, lambda b, x: formula(Term(b, x)).value)
    result = surgery.fix(model, target=target, verify="off")
    x = np.linspace(-8, 8, 100, dtype=np.float32).reshape(2, 50)
    assert_close(run_in("onnxruntime", result.to_bytes(), [x]), evaluate(model, [x]))
    return result.ops_after


GATES = {
    "scaled last": (lambda x: x * (x + 3).op("Relu6") / 6, 1),
    "scaled first": (lambda x: x * ((x + 3).op("Relu6") * (1 / 6)), 1),
    "alone": (lambda x: (x + 3).op("Relu6") / 6, 0),
    "with a slope": (lambda x: clip(x * 0.2 + 0.5, 0, 1), 0),
    "in builtins": (lambda x: builtin("MUL", builtin("MUL", builtin("ADD", x, 3, "RELU6"), 1 / 6), x), 1),
    "falling": (lambda x: clip(x * -2 + 1, 0, 4) / 4, 0),
}


@pytest.mark.parametrize("target", ["onnx", "onnx-11"])
@pytest.mark.parametrize("gate", GATES)
def test_each_spelling_becomes_one_op(gate, target):
    formula, products = GATES[gate]
    assert +converted(formula, target) == {"HardSigmoid": 1, **({"Mul": products} if products else {})}


def test_the_sum_before_a_fused_clip_is_kept():
    assert +converted(lambda x: builtin("MUL", builtin("ADD", x, x, "RELU6"), 1 / 6)) == {"Add": 1, "HardSigmoid": 1}


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x + 3).op("Relu6") / 5,
        lambda x: clip(x, -1, 1),
        lambda x: clip(x, 0, 1),
        lambda x: x / (x + 9).op("Relu6") / 6,
        lambda x: (x + np.full((1, 1, 1), 3, np.float32)).op("Relu6") / 6,
    ],
)
def test_what_only_looks_like_one_stays(formula):
    assert "HardSigmoid" not in converted(formula)
