"""Fusion, weights, op features and recurrent ops, each checked in a real runtime."""

import numpy as np
import pytest
from support import assert_close, run_in, run_many
from tflite_dialect.builtin_cases import IMAGE, QIMAGE, RELU, RELU1, int8_lstm
from tflite_dialect.making import State, bias_for, builtin, inputs_for, lstm, only, operand, quantized, weight_types

import surgery
from surgery import formats
from surgery.formats.tflite.versions import written_version
from surgery.testing import assert_repairs, build_model, f32, i8, one_op, op_counts, weights

MICRO = "tflite-micro"


def notes_of(model, target):
    return " ".join(f"{note.kind}: {note.text}" for note in surgery.fix(model, target=target, verify="off").notes)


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


def test_fused_state_becomes_inputs_and_outputs():
    model = lstm(f32(1, 1, 3), 1)
    with pytest.raises(surgery.Refusal):
        surgery.fix(model, target="nnapi-1.0")
    assert len(surgery.fix(model, target="nnapi-1.0", passes="state-to-io", verify="require").state) == 2


def test_float16_constants_stay_small_where_they_can():
    half = (weights(80, 80).astype(np.float16), "float16")
    model = build_model([f32(80, 80)], lambda b, x: b.op("tfl.MUL", x, b.op("tfl.DEQUANTIZE", operand(b, half))))
    assert surgery.fix(model, target="tflite", verify="off").size_after < 1.1 * half[0].nbytes


def test_lstm_stays_fused_once_its_batch_is_fixed():
    assert_repairs(
        lstm(f32(None, 7, 3), None), "resize-fused-state", MICRO, present=["tfl.UNIDIRECTIONAL_SEQUENCE_LSTM"]
    )


def test_activation_of_a_concatenation():
    model = builtin("CONCATENATION", f32(2, 3), f32(2, 1), axis=1, **RELU)
    inputs = inputs_for(model)
    repaired = surgery.fix(model, target=MICRO, verify="off").to_bytes()
    assert_close(run_in(MICRO, repaired, inputs), [np.maximum(np.concatenate(inputs, 1), 0)])


def test_sparse_weights_are_stored_in_full():
    matrix = np.triu(weights(6, 6))

    def body(b, x):
        sparse = b.emit("tfl.SPARSE_CONSTANT", types=[f32(6, 6)], dense=lambda: matrix)[0]
        return b.op("tfl.FULLY_CONNECTED", x, sparse, weights(6))

    assert_repairs(build_model([f32(2, 6)], body), [], MICRO, absent=["tfl.SPARSE_CONSTANT"])
