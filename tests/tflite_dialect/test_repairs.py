"""The passes of passes/tflite, each checked in a real runtime."""

import numpy as np
import pytest
from support import assert_close, run_in, run_many
from tflite_dialect.builtin_cases import IMAGE, QIMAGE, RELU, RELU1, int8_lstm
from tflite_dialect.making import State, bias_for, builtin, inputs_for, lstm, operand, quantized

import surgery
from surgery import formats
from surgery.formats.tflite.versions import written_version
from surgery.testing import assert_repairs, build_model, f32, i8, i32, one_op, op_counts, u8, weights

MICRO = "tflite-micro"


def only(tmp_path, ops, base="tflite"):
    path = tmp_path / "mine.toml"
    path.write_text(f'extends = "{base}"\nops = "{ops}"\n')
    return path


def notes_of(model, target):
    return " ".join(f"{note.kind}: {note.text}" for note in surgery.fix(model, target=target, verify="off").notes)


def weight_types(model):
    return {
        value.dtype
        for node in model.walk()
        for value in node.inputs
        if (value.rank or 0) > 1 and value.const is not None
    }


def dense(b, x, units=5):
    return b.op("tf.MatMul", x, weights(x.shape[-1], units))


def test_bias_and_relu_are_fused_where_the_target_has_neither(tmp_path):
    def body(b, x):
        rows = b.reshape(dense(b, x), [2, 3, 5])
        return b.op("tf.Relu", b.op("tf.Add", weights(1, 5), rows))

    assert_repairs(build_model([f32(6, 4)], body), "fuse-into-layers", only(tmp_path, "FULLY_CONNECTED RESHAPE"))


def test_residual_sum_takes_its_relu():
    model = build_model([f32(2, 4)], lambda b, x: b.op("tf.Relu6", b.op("tf.Add", x, dense(b, x, 4))))
    assert op_counts(assert_repairs(model, "fuse-into-layers", "tflite")) == {"tfl.FULLY_CONNECTED": 1, "tfl.ADD": 1}


@pytest.mark.parametrize(
    "tail",
    [
        lambda b, y: [b.op("tf.Relu", y), y],
        lambda b, y: b.op("tf.Add", y, weights(5, 1)),
        lambda b, y: b.op("tf.Add", b.reshape(y, [25, 1]), weights(5)),
    ],
    ids=["read twice", "per row", "broadcast"],
)
def test_what_is_no_bias_or_activation_stays_apart(tail):
    model = build_model([f32(5, 4)], lambda b, x: tail(b, dense(b, x)))
    repaired = surgery.fix(model, target="tflite", verify="require")
    assert "fuse-into-layers" not in [change.name for change in repaired.changes]


@pytest.mark.parametrize(("pads", "stride", "fuses"), [([1, 1], 1, True), ([0, 1], 2, True), ([1, 1], 2, False)])
def test_padding_becomes_same(pads, stride, fuses):
    def body(b, x):
        padded = b.op("tf.Pad", x, [[0, 0], pads, pads, [0, 0]])
        return b.op("tf.Conv2D", padded, weights(3, 3, 2, 4), strides=[1, stride, stride, 1], padding="VALID")

    repaired = surgery.fix(build_model([f32(1, 8, 8, 2)], body), target="tflite", verify="require")
    assert ("tfl.PAD" in op_counts(formats.load(repaired.to_bytes()))) != fuses


def hybrid_dense(axis=None, **options):
    return builtin("FULLY_CONNECTED", f32(2, 3, 64), quantized(weights(40, 64), axis=axis), weights(40), **options)


def integer_dense(axis=0, bias=True, **options):
    x, taps = i8(2, 3, 8, scale=0.02, zero_point=-5), quantized(weights(5, 8), axis=axis)
    result = i8(*((2, 3, 5) if options.get("keep_num_dims") else (6, 5)), scale=0.06, zero_point=4)
    return builtin("FULLY_CONNECTED", x, taps, bias_for(x, taps, 5) if bias else None, types=[result], **options)


def integer_conv(taps, **options):
    result = i8(1, 7, 6, len(taps[0]), scale=0.08)
    return builtin("CONV_2D", QIMAGE, taps, bias_for(QIMAGE, taps, len(taps[0])), types=[result], **options)


SMALL = {
    "dense-to-conv hybrid": (hybrid_dense(0, keep_num_dims=True, **RELU), "tflite-2.11"),
    "dense-to-conv int8": (integer_dense(keep_num_dims=True), "tflite-2.7"),
    "dense-to-conv without bias": (integer_dense(bias=False), "armnn-parser"),
    "symmetric-hybrid": (hybrid_dense(asymmetric_quantize_inputs=True), "nnapi-1.2"),
    "scale-after-layer": (hybrid_dense(0, **RELU), "tflite-2.3"),
    "flatten-dense": (integer_dense(None, keep_num_dims=True), "armnn-parser"),
    "add-zero-bias": (integer_dense(None, bias=False), "armnn-parser"),
    "split-groups": (integer_conv(quantized(weights(6, 2, 2, 2), axis=0)), "tflite-2.7"),
    "widen-weights": (integer_conv(quantized(weights(6, 2, 2, 4), "int4", axis=0)), "tflite-2.7"),
    "unfuse-activations": (integer_dense(None, **RELU1), "armnn-parser"),
}


@pytest.mark.parametrize("case", SMALL)
def test_weights_stay_quantized(case):
    model, target = SMALL[case]
    assert weight_types(assert_repairs(model, case.split()[0], target)) == {"int8"}


def test_hybrid_weights_become_float_on_a_microcontroller():
    assert weight_types(assert_repairs(hybrid_dense(0), "dequantize-weights", MICRO)) == {"float32"}
    notes = notes_of(hybrid_dense(), MICRO)
    assert "4 times as large" in notes and "inexact" in notes


def test_steps_go_on_sharing_dequantized_weights():
    taps = quantized(weights(64, 64))

    def body(b, x):
        for _ in range(6):
            x = b.op("tfl.FULLY_CONNECTED", x, operand(b, taps), None)
        return x

    assert surgery.fix(build_model([f32(1, 64)], body), target=MICRO).size_after < 1.2 * 64 * 64 * 4


@pytest.mark.parametrize(
    "packed", [(weights(60, 50).astype(np.float16), "float16"), quantized(weights(60, 50), axis=0)]
)
@pytest.mark.parametrize("target", [MICRO, "armnn-parser"])
def test_weights_behind_dequantize(packed, target):
    def body(b, x):
        return b.op("tfl.FULLY_CONNECTED", x, b.op("tfl.DEQUANTIZE", operand(b, packed)), weights(60))

    assert_repairs(build_model([f32(1, 50)], body), "dequantize-weights", target, absent=["tfl.DEQUANTIZE"])


def mixed_lstm():
    return lstm(f32(1, 5, 3), 1, cells=40, pack=lambda real: quantized(real) if real.size > 1000 else real)


@pytest.mark.parametrize(
    ("target", "name", "kept"), [("tflite", "dequantize-at-run-time", "int8"), (MICRO, "dequantize-weights", "float32")]
)
def test_lstm_with_mixed_weights(target, name, kept):
    repaired = assert_repairs(mixed_lstm(), name, target, present=["tfl.UNIDIRECTIONAL_SEQUENCE_LSTM"])
    assert kept in weight_types(repaired)


def test_lstm_of_20_operands():
    assert_repairs(lstm(f32(1, 5, 3), 1, operands=20), "complete-lstm", MICRO)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (lstm(f32(1, 90, 3), 1, peephole=True, cifg=True), MICRO),
        (lstm(f32(2, 6, 3), 2, options=RELU), MICRO),
        (lstm(f32(1, 6, 3), 1, options={"cell_clip": 10.0}), "nnapi-1.0"),
        (lstm(f32(1, 6, 3), 1, pack=quantized), "armnn-parser"),
        (int8_lstm(), "armnn-parser"),
    ],
)
def test_lstm_is_spelt_out(model, target):
    repaired = assert_repairs(model, [], target, absent=["tfl.UNIDIRECTIONAL_SEQUENCE_LSTM"])
    assert sum(op_counts(repaired).values()) < 400
    assert "starts from zero" in notes_of(model, target)


def test_single_step_keeps_its_state():
    model = builtin("RNN", f32(1, 3), weights(5, 3), weights(5, 5), weights(5), State(1, 5), **RELU)
    runs = [inputs_for(model, seed) for seed in range(4)]
    repaired = surgery.fix(model, target=MICRO, verify="require")
    assert_close(run_many(MICRO, repaired.to_bytes(), runs), run_many("litert", model, runs))


def test_fused_tanh_is_applied():
    model = builtin("ADD", f32(4), f32(4), fused_activation_function="TANH")
    x, y = inputs_for(model)
    assert_close(run_in(MICRO, surgery.fix(model, target=MICRO).to_bytes(), [x, y]), [np.tanh(x + y)])


def test_transposed_bias_becomes_a_sum():
    model = builtin("TRANSPOSE_CONV", [2, 14, 6, 3], weights(3, 3, 2, 4), IMAGE, weights(3), stride_h=2, **RELU)
    assert_repairs(model, "unfuse-activations", "armnn-parser", present=["tfl.ADD"])


@pytest.mark.parametrize(("factor", "name"), [(2, "spread-filter"), (3, "dilation-to-batches")])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_dilation(factor, name, padding):
    options = {"dilation_h_factor": factor, "dilation_w_factor": factor, "padding": padding}
    assert_repairs(builtin("CONV_2D", IMAGE, weights(3, 3, 2, 4), weights(3), **options), name, "nnapi-1.1")


def test_overstated_version_is_lowered():
    model = formats.load(b"".join(formats.serialize(hybrid_dense(), "tflite")))
    node = model.graph.outputs[0].node
    node.origin = node.origin._replace(declared_version=12)
    assert written_version(assert_repairs(model, "lower-op-version", "tflite-2.7").graph.outputs[0].node) == 3


def test_matmul_of_two_inputs(tmp_path):
    model = one_op("tf.MatMul", f32(4, 3), f32(4, 5), transpose_a=True)
    assert_repairs(model, "matmul-to-batched", only(tmp_path, "BATCH_MATMUL"))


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


def test_fused_state_becomes_inputs_and_outputs():
    model = lstm(f32(1, 1, 3), 1)
    with pytest.raises(surgery.Refusal):
        surgery.fix(model, target="nnapi-1.0")
    assert len(surgery.fix(model, target="nnapi-1.0", passes="state-to-io", verify="require").state) == 2


def test_float16_constants_stay_small_where_they_can():
    half = (weights(80, 80).astype(np.float16), "float16")
    model = build_model([f32(80, 80)], lambda b, x: b.op("tfl.MUL", x, b.op("tfl.DEQUANTIZE", operand(b, half))))
    assert surgery.fix(model, target="tflite", verify="off").size_after < 1.1 * half[0].nbytes
