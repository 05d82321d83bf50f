"""The limits of the NNAPI and Arm NN delegates. They need a device, so LiteRT vouches for the numbers."""

import numpy as np
import pytest
from tflite_dialect.making import bias_for, builtin, inputs_for, lstm, quantized

import surgery
from surgery.ir import Type
from surgery.targets import load_target
from surgery.testing import boolean, build_model, f32, i8, i16, i32, i64, op_counts, u8, weights

from .mending import assert_mended, blocked_ops, repaired


def objection(target, model):
    return load_target(target).objection(model.graph.outputs[0].node)


def dense_16x8():
    x, taps = i16(1, 8, scale=1e-3), quantized(weights(4, 8))
    bias, type = bias_for(x, taps, 4)
    return builtin("FULLY_CONNECTED", x, taps, (bias, type._replace(dtype="int64")), types=[i16(1, 4, scale=1e-2)])


REFUSED_BY_ARM_NN = {
    "hybrid": builtin("FULLY_CONNECTED", f32(1, 48), quantized(weights(8, 48), axis=0), weights(8), types=[f32(1, 8)]),
    "batch_dims": builtin("GATHER", f32(2, 3), np.array([[2], [0]], np.int32), axis=1, batch_dims=1),
    "scalar index": builtin("GATHER", f32(3, 2), np.array(1, np.int32)),
    "int64 indices": builtin("GATHER", f32(3, 2), np.array([2, 0], np.int64)),
    "short slice": builtin("STRIDED_SLICE", f32(3, 2), [1], [3], [1]),
}


@pytest.mark.parametrize("form", REFUSED_BY_ARM_NN)
def test_what_arm_nn_refuses_is_repaired(form):
    model = REFUSED_BY_ARM_NN[form]
    assert blocked_ops(model, "armnn") == {model.graph.outputs[0].node.op[4:]}
    assert not blocked_ops(repaired(model, "armnn"), "armnn")
    assert_mended(model, "armnn", inputs_for(model))


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("armnn", dense_16x8()),
        ("armnn", builtin("CONCATENATION", boolean(2), boolean(2))),
        ("armnn", builtin("LESS", i64(2), i64(2))),
        ("armnn", builtin("ADD", i64(2), np.array([1, 2], np.int64))),
        ("armnn", builtin("LOG_SOFTMAX", i8(1, 2, scale=0.1), types=[i8(1, 2, scale=1 / 16, zero_point=127)])),
        ("armnn", builtin("CAST", f32(2), types=[Type("float64", (2,))])),
        ("armnn", builtin("STRIDED_SLICE", f32(4), i32(1), [4], [1], types=[f32(2)])),
        ("nnapi-1.2", builtin("SQUEEZE", i8(1, 2, scale=0.1), squeeze_dims=[0], types=[i8(2, scale=0.1)])),
        ("nnapi-1.3", lstm(i8(1, 3, 4, scale=0.1), 1, pack=quantized)),
        ("nnapi-1.3", builtin("DEQUANTIZE", Type("float16", (2,)))),
    ],
)
def test_refused(target, model):
    assert objection(target, model)


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("armnn", builtin("LEAKY_RELU", f32(2), alpha=0.1)),
        ("nnapi-1.0", builtin("RESHAPE", u8(2, 2), [4])),
        ("nnapi-1.3", builtin("SQUEEZE", i8(1, 2, scale=0.1), squeeze_dims=[0], types=[i8(2, scale=0.1)])),
    ],
)
def test_taken(target, model):
    assert objection(target, model) is None


@pytest.mark.parametrize("target", ["nnapi-1.0", "nnapi-1.2", "nnapi-1.3"])
def test_nnapi_keeps_float16_weights(target):
    def body(b, x):
        b.growth = -(1 << 20)  # so that nothing is folded here
        taps = b.op("tfl.DEQUANTIZE", weights(8, 16).astype(np.float16))
        return b.op("tfl.FULLY_CONNECTED", x, taps, weights(8))

    model = build_model([f32(1, 16)], body)
    assert not blocked_ops(model, target)
    assert op_counts(repaired(model, target))["tfl.DEQUANTIZE"] == 1
    assert_mended(model, target, inputs_for(model))


@pytest.mark.parametrize("sizes", [[1, 4], [1, -1], [2, 1, 2]])
def test_the_parser_splits_into_unequal_parts_rightly(sizes):
    model = builtin("SPLIT_V", f32(2, 5), sizes, 1, num_splits=len(sizes))
    assert_mended(model, "armnn-parser", inputs_for(model))


def test_the_parser_is_not_given_an_input_that_nothing_reads():
    model = build_model({"x": f32(2), "mask": f32(2)}, lambda b, x, mask: b.op("tfl.RELU", x))
    with pytest.raises(surgery.Refusal, match="--set mask=0"):
        repaired(model, "armnn-parser")
    assert [value.label for value in repaired(model, "armnn-parser", values={"mask": 0}).graph.inputs] == ["x"]
