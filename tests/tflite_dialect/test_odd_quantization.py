"""Quantized forms that a runtime takes wrongly or not at all."""

import numpy as np
import pytest
from support import assert_close, evaluate, run_in

import surgery
from surgery.ir import Quant, Type
from surgery.testing import build_model, f32, i8, one_op, weights

X = np.int8(weights(1, 4, 4, 2) * 60)


@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("tflite-micro", "tflite-micro")])
def test_a_convolution_whose_weights_have_a_zero_point(target, runtime):
    """A pruned int8 model quantizes its masked weights like activations."""

    def body(b, x):
        kernel = b.const(weights(3, 1, 1, 2) * 40 + 30, Type("int8", None, Quant((1 / 64,), (30,))))
        bias = b.const([0, 0, 0], Type("int32", None, Quant((1 / 64 / 32,), (0,))))
        options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
        return b.emit("tfl.CONV_2D", x, kernel, bias, types=[i8(1, 4, 4, 3, scale=1 / 32)], **options)

    model = build_model([i8(1, 4, 4, 2, scale=1 / 32)], body)
    (actual,) = run_in(runtime, surgery.fix(model, target=target, verify="off").to_bytes(), [X])
    assert np.abs(actual.astype(int) - evaluate(model, [X])[0]).max() <= 1


def test_onnx_pads_a_move_to_the_batch_with_the_zero_point():
    model = one_op("tfl.SPACE_TO_BATCH_ND", i8(1, 4, 4, 2, scale=0.1, zero_point=-72), [2, 2], [[2, 2], [2, 2]])
    result = surgery.fix(model, target="onnx", verify="off")
    assert_close(run_in("onnxruntime", result.to_bytes(), [X]), run_in("litert", model, [X]))


def test_a_weight_that_many_layers_use_is_written_to_a_pb_once():
    def body(b, x):
        kernel = b.const(weights(64, 64))
        for _ in range(8):
            x = b.op("tfl.TANH", b.op("tfl.FULLY_CONNECTED", x, kernel, None))
        return x

    assert surgery.fix(build_model([f32(1, 64)], body), target="tf-mobile").size_after < 1.5 * 64 * 64 * 4


def test_large_int8_products_do_not_saturate_in_onnx_runtime():
    def body(b, x):
        kernel = b.const(np.full((4, 1, 1, 32), 127), Type("int8", None, Quant((1 / 128,), (0,))))
        bias = b.const([0] * 4, Type("int32", None, Quant((1 / 128 / 128,), (0,))))
        stored = b.emit("tfl.QUANTIZE", x, types=[i8(1, 2, 2, 32, scale=1 / 128)])[0]
        options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
        sums = b.emit("tfl.CONV_2D", stored, kernel, bias, types=[i8(1, 2, 2, 4, scale=0.25)], **options)[0]
        return b.emit("tfl.DEQUANTIZE", sums, types=[f32(1, 2, 2, 4)])

    result = surgery.fix(build_model([f32(1, 2, 2, 32)], body), target="onnx", verify="off")
    (actual,) = run_in("onnxruntime", result.to_bytes(), [np.full((1, 2, 2, 32), 0.875, np.float32)])
    assert_close(actual, np.full((1, 2, 2, 4), 27.75, np.float32))


def test_the_checks_of_two_entries_for_one_op_add_up(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'extends = "tflite"\n[limits]\n"ADD MUL" = { checks = "no_broadcast" }\nADD = { checks = "unquantized" }\n'
    )
    assert surgery.check(one_op("tfl.ADD", f32(2, 3), f32(3)), tmp_path / "mine.toml").blockers
