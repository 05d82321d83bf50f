"""Ops above a target's rank limit run on merged axes, with few ops added."""

import numpy as np
import pytest
from decompose.repairing import repair
from support import assert_close, run_in

from surgery.testing import build_model, f32, i8, op_counts, weights

DEEP = (2, 3, 2, 2, 4)


def shared_keys(b, x):
    return b.op("tf.BatchMatMulV2", x, b.op("tf.Max", x, [2], keep_dims=True), adj_y=True)


def quantized(op, *operands, shape, scale=0.05, zero_point=0, **attrs):
    def body(b, x):
        (stored,) = b.emit("tfl.QUANTIZE", x, types=[i8(*DEEP, scale=0.05)])
        (result,) = b.emit(op, stored, *operands, types=[i8(*shape, scale=scale, zero_point=zero_point)], **attrs)
        return b.emit("tfl.DEQUANTIZE", result, types=[f32(*shape)])[0]

    return body


# Each body, and the ops that it needs besides RESHAPE.
CASES = {
    "select": (lambda b, x: b.op("tf.SelectV2", weights(*DEEP) > 0, x, np.float32(1)), ["SELECT_V2"]),
    "tile": (lambda b, x: b.op("tf.Tile", x, [1, 1, 3, 1, 2]), ["TILE", "TILE"]),
    "split": (lambda b, x: b.emit("tf.SplitV", x, [1, 2], 1, num_split=2)[1], ["SPLIT_V"]),
    "reverse": (lambda b, x: b.op("tf.ReverseV2", x, [1, 2]), ["REVERSE_V2"]),
    "sum": (lambda b, x: b.op("tf.Sum", x, [1, 2, 4]), ["SUM"]),
    "top": (lambda b, x: b.emit("tf.TopKV2", x, 2)[0], ["TOPK_V2"]),
    "channel shuffle": (lambda b, x: b.transpose(x, [0, 1, 2, 4, 3]), ["TRANSPOSE"]),
    "shared keys": (shared_keys, ["BATCH_MATMUL", "REDUCE_MAX"]),
    "quantized softmax": (
        quantized("tfl.SOFTMAX", shape=DEEP, scale=1 / 256, zero_point=-128),
        ["DEQUANTIZE", "QUANTIZE", "SOFTMAX"],
    ),
    "quantized mean": (quantized("tfl.MEAN", [1, 2], shape=(2, 2, 4)), ["DEQUANTIZE", "MEAN", "QUANTIZE"]),
}


@pytest.mark.parametrize("name", CASES)
def test_axes_are_merged(name):
    body, needed = CASES[name]
    model = build_model([f32(6, 16)], lambda b, x: b.reshape(body(b, b.reshape(x, DEEP)), [1, -1]), "tflite")
    context, refusal = repair(model, "litert-gpu")
    assert not refusal
    assert max(value.rank for node in context.model.walk() for value in node.outputs) <= 4
    assert sorted(op[4:] for op in op_counts(context.model).elements() if op != "tfl.RESHAPE") == needed
    inputs = [weights(6, 16)]
    expected = run_in("litert", repair(model, "tflite").context.model, inputs)
    assert_close(run_in("litert", context.model, inputs), expected)
