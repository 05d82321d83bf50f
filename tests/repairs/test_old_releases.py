"""What a release of TFLite loads and then computes wrongly is a blocker, and its repair is right in that release."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import Builder
from support import assert_close, evaluate, run_in, run_many
from tflite_dialect.making import State, builtin, inputs_for, lstm_weights, quantized

import surgery
from surgery import formats
from surgery.testing import boolean, f32, i8, i16, i32, one_op, op_counts, u8, weights

from .mending import HERE, assert_mended, blocked_ops, repaired, run_repaired, runtime_of

OLD = ["tflite-2.7", "tflite-2.11"]


@pytest.mark.parametrize("target", OLD)
@pytest.mark.parametrize(("type", "zero_point"), [(i8, -20), (i8, 0), (u8, 100), (i16, 0)])
@pytest.mark.parametrize("factor", [1, 3])
def test_a_quantized_sum_saturates(target, type, zero_point, factor):
    x, y = type(6, 8, scale=0.03, zero_point=zero_point), type(6, scale=0.03 * factor, zero_point=zero_point)
    model = builtin("SUM", x, [1], types=[y])
    inputs = inputs_for(model)
    assert blocked_ops(model, target) == {"SUM"}
    difference = run_repaired(model, target, inputs)[0].astype(int) - run_in("litert", model, inputs)[0]
    assert np.abs(difference).max() <= 1


@pytest.mark.parametrize(
    "model",
    [
        builtin("NEG", i8(40, scale=0.03, zero_point=-20), types=[i8(40, scale=0.05, zero_point=9)]),
        builtin("PRELU", i16(5, 8, scale=1e-4), i16(8, scale=1e-5), types=[i16(5, 8, scale=1e-4)]),
        builtin("LESS", i16(40, scale=1e-4), i16(40, scale=1e-3), types=[boolean(40)]),
    ],
)
def test_kernels_that_ignore_scales_are_not_used(model):
    inputs = inputs_for(model)
    assert blocked_ops(model, "tflite")
    difference = run_repaired(model, "tflite", inputs)[0].astype(int) - evaluate(model, inputs)[0]
    assert np.abs(difference).max() <= (model.graph.outputs[0].dtype != "bool")


def in_blocks(values, scales, dtype):
    """A FULLY_CONNECTED whose weights have one scale for each 32 of a row."""
    taps = (values, quantized(values.astype(np.float32), dtype)[1])
    plain = builtin("FULLY_CONNECTED", f32(2, 64), taps, weights(4), types=[f32(2, 4)])
    model = schema.ModelT.InitFromPackedBuf(b"".join(formats.serialize(plain, "tflite")), 0)
    tensors = model.subgraphs[0].tensors
    model.buffers.append(schema.BufferT(data=np.frombuffer(scales.tobytes(), np.uint8)))
    tensors.append(schema.TensorT(shape=[4, 2], type=schema.TensorType.FLOAT16, buffer=len(model.buffers) - 1))
    tensors[model.subgraphs[0].operators[0].inputs[1]].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=len(tensors) - 1, zeroPoints=-1, blockSize=32),
    )
    builder = Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize("target", [*OLD, "nnapi-1.2"])
@pytest.mark.parametrize("dtype", ["int4", "int8"])
def test_weights_in_blocks_keep_their_scales(target, dtype):
    values = np.random.default_rng(0).integers(-7, 8, (4, 64)).astype(np.int8)
    scales, x = (np.abs(weights(4, 2)) + 0.1).astype(np.float16), weights(2, 64)
    data = in_blocks(values, scales, dtype)
    wanted = x @ (values * np.repeat(scales.astype(np.float32), 32, 1)).T + weights(4)
    assert blocked_ops(data, target) == {"FULLY_CONNECTED"}
    assert_close(run_in(runtime_of(target), repaired(data, target), [x]), [wanted])
    assert bool(blocked_ops(data, "tflite")) == (dtype == "int8")
    if dtype == "int4":
        assert_close(run_in("litert", data, [x]), [wanted], 0.02)


@pytest.mark.parametrize("target", OLD)
def test_a_hybrid_dense_layer_stays_one(target):
    taps = quantized(weights(16, 64), axis=0)
    options = {"asymmetric_quantize_inputs": True, "fused_activation_function": "RELU"}
    model = builtin("FULLY_CONNECTED", f32(2, 64), taps, weights(16), types=[f32(2, 16)], **options)
    result = surgery.fix(model, target=target, verify="off")
    (layer,) = [node for node in formats.load(result.to_bytes()).walk() if node.is_hybrid]
    assert layer.op == "tfl.FULLY_CONNECTED" and layer["asymmetric_quantize_inputs"]
    assert not [note for note in result.notes if note.kind == "warning"]
    inputs = inputs_for(model)
    assert_close(run_repaired(model, target, inputs), run_in("litert", model, inputs), 1e-4)


def bidirectional(op, time_major, merges, second_input=None):
    x = f32(3, 2, 4) if time_major else f32(2, 3, 4)
    if op == "LSTM":
        operands = [*lstm_weights(4, 5), *lstm_weights(4, 5, seed=1), *[State(2, 5) for _ in range(4)], *[None] * 9]
    else:
        cells = [[weights(5, 4, seed=n), weights(5, 5, seed=n), weights(5, seed=n), State(2, 5)] for n in (0, 1)]
        operands = [*cells[0], *cells[1], second_input and x, None, None]
    types = [f32(*x.shape[:2], 10)] if merges else [f32(*x.shape[:2], 5)] * 2
    options = {"time_major": time_major, "merge_outputs": merges, "fused_activation_function": "TANH"}
    return builtin(f"BIDIRECTIONAL_SEQUENCE_{op}", x, *operands, types=types, **options)


@pytest.mark.parametrize(
    ("target", "form"),
    [("tflite", ("LSTM", False, True)), ("tflite", ("RNN", False, False, True)), ("tflite-2.11", ("RNN", True, False))],
)
def test_a_bidirectional_layer_takes_the_layout_that_works(target, form):
    model = bidirectional(*form)
    (op,) = blocked_ops(model, target)
    result, runs = repaired(model, target), [inputs_for(model, seed) for seed in range(2)]
    assert op_counts(result)[f"tfl.{op}"] == 1
    evaluator = surgery.runtimes.Evaluator(model)
    assert_close(run_many(runtime_of(target), result, runs), [evaluator.run(inputs) for inputs in runs])


@pytest.mark.parametrize("target", ["tflite", "tflite-2.7", "armnn-parser"])
def test_a_bias_of_one_number_is_repeated(target):
    bias, window = np.array([0.1], np.float32), {"padding": "SAME", "stride_h": 2, "stride_w": 2}
    layers = [
        builtin("TRANSPOSE_CONV", [1, 4, 4, 3], weights(3, 2, 2, 2), f32(1, 2, 2, 2), bias, **window),
        builtin("FULLY_CONNECTED", f32(2, 4), weights(3, 4), bias),
    ]
    for model in layers:
        assert blocked_ops(model, target)
        assert_mended(model, target, inputs_for(model))


def test_a_broadcast_to_no_shape_is_a_blocker_and_is_dropped():
    path = HERE / "group-norm.tflite"
    assert blocked_ops(path, "tflite") == {"BROADCAST_TO"}
    model = formats.load(path)
    assert_mended(model, "tflite", inputs_for(model), 1e-4)


@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min"])
@pytest.mark.parametrize("type", [i32(4), f32(4, 2)])
def test_constant_segments_need_no_segment_op(kind, type):
    model = one_op(f"tf.UnsortedSegment{kind}", type, [0, 3, 3, -1], 4)
    inputs = inputs_for(model)
    np.testing.assert_allclose(run_repaired(model, "tflite-2.7", inputs)[0], evaluate(model, inputs)[0], 1e-6)
