"""Casts, conversions and whole quantized models, each checked in a real runtime."""

import numpy as np
import pytest
from support import assert_close, run_in
from tflite_dialect.builtin_cases import QIMAGE
from tflite_dialect.making import bias_for, builtin, only, operand, quantized, weight_types

import surgery
from surgery.ir import Type
from surgery.testing import assert_repairs, build_model, f32, i8, i32, one_op, op_counts, u8, weights

MICRO = "tflite-micro"


@pytest.mark.parametrize("image", [u8(2, 6), u8(2, 6, scale=0.3, zero_point=7)])
@pytest.mark.parametrize("target", [MICRO, "nnapi-1.0"])
def test_cast_of_bytes(image, target):
    model = build_model([image], lambda b, x: b.op("tf.Mul", b.cast(b.reshape(x, [3, 4]), "float32"), 0.5), "tflite")
    repaired = assert_repairs(model, "cast-to-dequantize", target, absent=["tfl.CAST"])
    assert repaired.graph.inputs[0].type == (image if image.quant else u8(2, 6, scale=1))


def test_cast_of_quantized_bytes_to_integers_is_exact():
    model = one_op("tf.Cast", u8(256, scale=0.0371, zero_point=77), DstT="int32")
    every = np.arange(256, dtype=np.uint8)
    assert_close(run_in(MICRO, surgery.fix(model, target=MICRO).to_bytes(), [every]), [every.astype(np.int32)])


def test_float_to_uint8_goes_by_int8():
    assert_repairs(builtin("QUANTIZE", f32(9), types=[u8(9, scale=0.02, zero_point=99)]), "convert-in-steps", MICRO)


def test_quantized_data_moves_in_float(tmp_path):
    model = builtin("TRANSPOSE", i8(2, 3, scale=0.1, zero_point=5), [1, 0])
    target = tmp_path / "mine.toml"
    target.write_text('extends = "tflite"\nops = "TRANSPOSE QUANTIZE DEQUANTIZE"\nlimits.TRANSPOSE.types = "float32"')
    assert_repairs(model, "move-in-float", target, tolerance=0)


def network(b, x, dtype):
    """Convolution, pooling, a dense layer and softmax, quantized as the converters of each era did."""
    tensor, middle = (u8, 128) if dtype == "uint8" else (i8, 0)

    def parameters(x, real):
        taps = quantized(real * 0.8, dtype, None if dtype == "uint8" else 0, middle - 9 * (dtype == "uint8"))
        return operand(b, taps), operand(b, bias_for(x.type, taps, len(real)))

    features = tensor(1, 6, 6, 4, scale=0.02, zero_point=middle - 128)
    x = b.op("tfl.CONV_2D", x, *parameters(x, weights(4, 3, 3, 2)), types=[features])
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    x = b.reshape(b.op("tfl.AVERAGE_POOL_2D", x, types=[features.with_shape((1, 3, 3, 4))], **window), [1, 36])
    logits = tensor(1, 5, scale=0.04, zero_point=middle)
    x = b.op("tfl.FULLY_CONNECTED", x, *parameters(x, weights(5, 36) / 4), types=[logits])
    return b.op("tfl.SOFTMAX", x, types=[tensor(1, 5, scale=1 / 256, zero_point=middle - 128)])


BYTES, SIGNED = u8(1, 6, 6, 2, scale=1 / 128, zero_point=128), i8(1, 6, 6, 2, scale=1 / 128)


def test_uint8_model_runs_in_int8():
    repaired = assert_repairs(build_model([BYTES], lambda b, x: network(b, x, "uint8")), "switch-signedness", MICRO)
    assert op_counts(repaired)["tfl.QUANTIZE"] == 2 and weight_types(repaired) == {"int8"}


def test_int8_model_runs_in_uint8():
    def body(b, x):
        scores = network(b, b.op("tfl.QUANTIZE", x, types=[SIGNED]), "int8")
        return b.op("tfl.QUANTIZE", scores, types=[u8(1, 5, scale=1 / 256)])

    assert weight_types(assert_repairs(build_model([BYTES], body), "switch-signedness", "nnapi-1.0")) == {"uint8"}


@pytest.mark.parametrize("target", ["nnapi-1.0", "tf-mobile"])
def test_quantized_model_runs_in_float(target):
    def body(b, x):
        return b.op("tfl.DEQUANTIZE", network(b, b.op("tfl.QUANTIZE", x, types=[SIGNED]), "int8"))

    assert_repairs(build_model([f32(1, 6, 6, 2)], body), "dequantize-model", target, absent=["tfl.QUANTIZE"])


def test_integer_layer_keeps_small_weights_in_float():
    def body(b, x):
        x, taps = b.op("tfl.QUANTIZE", x, types=[i8(1, 64, scale=0.03)]), quantized(weights(40, 64), axis=0)
        y = b.op("tfl.FULLY_CONNECTED", x, operand(b, taps), None, types=[i8(1, 40, scale=0.1, zero_point=3)])
        return b.op("tfl.DEQUANTIZE", y)

    assert "int8" in weight_types(assert_repairs(build_model([f32(1, 64)], body), "dequantize-model", "nnapi-1.2"))


@pytest.mark.parametrize("narrow_range", [False, True])
def test_fake_quant(narrow_range):
    model = one_op("tf.FakeQuantWithMinMaxVars", f32(50), -0.7, 1.9, num_bits=5, narrow_range=narrow_range)
    assert_repairs(model, "expand-fake-quant", MICRO)


@pytest.mark.parametrize("op", ["MEAN", "SUM"])
@pytest.mark.parametrize("axes", [[1, 2], [1]])
def test_quantized_reduction_without_quantize(op, axes):
    result = u8(*np.delete(BYTES.shape, axes).tolist(), scale=0.004 if op == "MEAN" else 0.05, zero_point=120)
    assert_repairs(builtin(op, BYTES, axes, types=[result]), "reduce-by-convolving", "nnapi-1.0")


@pytest.mark.parametrize("op", ["QUANTIZE", "RELU", "RELU6"])
def test_rescaling_without_quantize(op, tmp_path):
    model = builtin(op, u8(40, scale=0.07, zero_point=100), types=[u8(40, scale=0.05, zero_point=30)])
    assert_repairs(model, "rescale-by-adding", only(tmp_path, "ADD"))


@pytest.mark.parametrize(("target", "kept"), [("nnapi-1.0", "float32"), ("armnn", "int8")])
@pytest.mark.parametrize("fused", [False, True])
def test_quantized_embedding(target, kept, fused):
    def body(b, rows):
        table = operand(b, quantized(weights(300, 8)))
        if fused:
            return b.op("tfl.EMBEDDING_LOOKUP", rows, table, types=[f32(3, 8)])
        return b.op("tfl.DEQUANTIZE", b.op("tfl.GATHER", table, rows))

    assert weight_types(assert_repairs(build_model([i32(3)], body), [], target)) == {kept}


def test_batching_pads_with_the_zero_point():
    model = builtin("SPACE_TO_BATCH_ND", QIMAGE, [2, 3], [[1, 0], [1, 2]])
    assert_repairs(model, "pad-before-batching", MICRO, tolerance=0)


@pytest.mark.parametrize(
    "values", [np.array([-0.5, 0.9, 17.5, 255.9], np.float32), np.array([-3, 0, 255, 700], np.int32)]
)
def test_cast_to_bytes(values):
    model = one_op("tf.Cast", Type.of(values), DstT="uint8")
    repaired = assert_repairs(model, "cast-to-quantize", MICRO, data={"input_0": values})
    assert repaired.graph.outputs[0].type == u8(4)


def test_bytes_that_are_also_an_output_keep_their_type():
    model = build_model([u8(2, 3)], lambda b, x: [b.cast(x, "float32"), b.reshape(x, [6])], "tflite")
    assert assert_repairs(model, "cast-to-dequantize", MICRO).graph.inputs[0].type == u8(2, 3)
