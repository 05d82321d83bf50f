"""What overflows in float16 is repaired, or else reported with its first cause."""

import numpy as np
import pytest
from decompose.repairing import repair
from gpu.forms import graph
from support import assert_close, evaluate

import surgery
from surgery import formats
from surgery.ext import Term
from surgery.runtimes import Call
from surgery.testing import f32, op_counts, shared_workers, weights

DATA = f32(1, 4, 64)
SCORES, MASK = f32(1, 4, 8), f32(1, 4, 4)
CAUSAL = np.tril(np.ones((1, 4, 4), np.float32))


def formula(function, *types):
    return graph(lambda b, *inputs: function(*[Term(b, x) for x in inputs]).value, *types or [DATA])


def layer_norm(x):
    mean = x.reduce("Mean", -1)
    factor = (x.op("SquaredDifference", mean).reduce("Mean", -1) + 1e-3).op("Rsqrt") * weights(64)
    return x * factor + (weights(64, seed=1) - mean * factor)


def scores(x):
    return x.op("BatchMatMulV2", x, adj_y=True)


# Each with the deviation of the inputs at which it overflows.
OVERFLOWING = {
    "root mean square": (formula(lambda x: x * (x.op("Square").reduce("Mean", -1) + 1e-6).op("Rsqrt")), 200),
    "mean by dividing": (formula(lambda x: x / ((x * x).reduce("Sum", -1) / 64 + 1e-5).op("Pow", 0.5)), 200),
    "layer norm": (formula(layer_norm), 200),
    "L2 normalization": (graph(lambda b, x: b.op("tfl.L2_NORMALIZATION", x), DATA), 200),
    "length": (formula(lambda x: x.op("Pow", 2).reduce("Sum", 1, keep_dims=False).op("Sqrt")), 200),
    "mean of squares": (formula(lambda x: x.op("Square").reduce("Mean", -1)), 150),
    "softplus": (formula(lambda x: (x.op("Exp") + 1).op("Log")), 10),
    "softplus by log1p": (formula(lambda x: x.op("Exp").op("Log1p")), 10),
    "sigmoid": (formula(lambda x: (power := x.op("Exp")) / (power + 1)), 10),
    "softmax": (formula(lambda x: (power := x.op("Exp")) / power.reduce("Sum", 1)), 10),
    "log of a sum of powers": (formula(lambda x: x.op("Exp").reduce("Sum", 1, keep_dims=False).op("Log")), 10),
}
MASKED = {
    "added": formula(lambda x, mask: (scores(x) + (1 - mask) * -1e9).op("Softmax"), SCORES, MASK),
    "subtracted": formula(lambda x, mask: ((scores(x) - (1 - mask) * 3e38) * 0.5).op("Softmax"), SCORES, MASK),
    "selected": formula(
        lambda x, mask: Term(x.b, x.b.op("tf.SelectV2", mask.op("Greater", 0.5).value, scores(x).value, -1e9)).op(
            "Softmax"
        ),
        SCORES,
        MASK,
    ),
}


def serialized(model):
    return b"".join(formats.serialize(model, "tflite"))


def in_float16(model, inputs):
    worker = shared_workers()["litert-gpu"]
    worker.submit(serialized(model), [[Call(inputs)]], in_float32=False)
    return worker.collect()[0][0]


def normal(type, deviation):
    return weights(*type.shape) * np.float32(2 * deviation)


@pytest.mark.parametrize("name", OVERFLOWING)
def test_the_safe_form_is_equivalent_and_final(name):
    model, deviation = OVERFLOWING[name]
    context = repair(model, "litert-gpu").context
    assert "avoid-overflow" in context.changes
    assert not [note for note in context.notes if note.kind == "inexact"]
    for x in (normal(DATA, size) for size in (deviation, 1, 1e-3, 1e-7)):
        assert_close(evaluate(context.model, [x]), evaluate(model, [x]))
    assert op_counts(repair(context.model, "litert-gpu").context.model) == op_counts(context.model)
    assert "avoid-overflow" not in repair(model, "tflite").context.changes


@pytest.mark.parametrize("name", OVERFLOWING)
def test_the_safe_form_holds_in_float16(device, name):
    model, deviation = OVERFLOWING[name]
    repaired = repair(model, "litert-gpu").context.model
    for x in (normal(DATA, deviation), normal(DATA, 0.01)):
        assert_close(in_float16(repaired, [x]), evaluate(model, [x]), 0.01)


def test_zeros_are_normalized_to_zeros(device):
    repaired, zeros = repair(OVERFLOWING["L2 normalization"][0], "litert-gpu").context.model, np.zeros(DATA.shape, "f")
    assert_close(in_float16(repaired, [zeros]), [zeros])


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_is_shrunk_and_a_row_that_is_all_masked_stays_even(device, name):
    context = repair(MASKED[name], "litert-gpu").context
    assert [note.kind for note in context.notes] == ["inexact"]
    inputs = [normal(SCORES, 1), np.tril(CAUSAL, -1)]
    (expected,) = evaluate(MASKED[name], inputs)
    assert_close(expected[0, 0], np.full(4, 0.25, np.float32))
    assert_close(evaluate(context.model, inputs), [expected])
    assert_close(in_float16(context.model, inputs), [expected], 0.01)


def test_a_constant_mask_costs_no_op():
    model = formula(lambda x: (x + (1 - CAUSAL) * np.float32(-1e9)).op("Softmax"), MASK)
    context = repair(model, "litert-gpu").context
    assert op_counts(context.model) == {"tfl.ADD": 1, "tfl.SOFTMAX": 1}
    assert_close(evaluate(context.model, [normal(MASK, 3)]), evaluate(model, [normal(MASK, 3)]))
    assert "shrink-mask" in context.changes


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask: x + mask * -1e9,
        lambda x, mask: (x + mask * -1e9).op("LogSoftmax"),
        lambda x, mask: (x * 1e9).op("Softmax") + mask,
        lambda x, mask: ((x + mask * -1e9) * 1e-9).op("Softmax"),
    ],
)
def test_a_large_constant_that_shows_in_the_result_stays(function):
    assert "shrink-mask" not in repair(formula(function, MASK, MASK), "litert-gpu").context.changes


@pytest.mark.parametrize("simulated", [False, True])
def test_what_cannot_be_repaired_is_reported(request, monkeypatch, tmp_path, simulated):
    if simulated:
        monkeypatch.setenv("SURGERY_VULKAN", str(tmp_path))
    else:
        request.getfixturevalue("device")
    model = repair(formula(lambda x: (x.op("Exp") + 2).op("Log")), "tflite").context.model
    (power,) = [node.output for node in model.walk() if node.op == "tfl.EXP"]
    power.name = "power"
    result = surgery.fix(serialized(model), target="litert-gpu", data={"input_0": normal(DATA, 10)})
    verdict = result.as_dict()["verification"]
    assert (verdict["status"], verdict["target_ran"]) == ("verified", not simulated)
    assert verdict["float16"] == {"error": None, "overflow": "power", "simulated": simulated}
    assert ("Not run in LiteRT's GPU accelerator" in verdict["reason"]) == simulated
    assert any("'power'" in text and "enforce_f32" in text for text in verdict["warnings"])
