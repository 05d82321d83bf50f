"""Full-integer models: no floats inside, and close to the original in the real runtime."""

import tracemalloc

import numpy as np
import pytest
from flatbuffers import flexbuffers
from quantizer.networks import classifier, conv, dense, error_of, float_ops, quantized, samples, types_of
from support import run_in
from support.fixtures import FIXTURES, model_path, recorded_runs
from tflite_dialect.making import lstm

import surgery
from surgery.ir import Effect, Signature, Type, Variable
from surgery.testing import build_model, f32, weights
from surgery.verification.mapping import mapped


@pytest.mark.parametrize(
    ("target", "mode", "limit"),
    [
        ("tflite", "int8", 0.04),
        ("tflite-micro", "int8", 0.04),
        ("tflite-micro-2022", "int8", 0.04),
        ("tflite-2.7", "int8", 0.04),
        ("tflite", "int16", 0.02),
        ("tflite-micro", "int16", 0.02),
    ],
)
def test_a_classifier_becomes_an_integer_model_with_float_ports(target, mode, limit):
    model = classifier()
    result = quantized(model, target, mode)
    assert float_ops(result) == []
    assert {type.dtype for type in types_of(result, "tfl.CONV_2D", 0)} == {mode}
    assert all(type.is_per_channel for type in types_of(result, "tfl.CONV_2D", 1))
    assert [value.dtype for value in (*result.model.graph.inputs, *result.model.graph.outputs)] == ["float32"] * 2
    assert surgery.check(result, target).blockers == []
    assert error_of(result, model) < limit


def test_an_open_batch_stays_open():
    model = classifier(None)
    result = quantized(model, "tflite", data={"image": samples(model)["image"][:, 0]})
    assert result.verdict.loss.held_out
    assert error_of(result, model, {"image": samples(model, 3)["image"].reshape(1, 3, 6, 6, 2)}) < 0.03


@pytest.mark.parametrize("name", ["esp32-lstm", "esp32-lstm-hybrid"])
def test_the_esp32_model_shrinks_and_runs_in_tflite_micro(name):
    result = surgery.fix(model_path(name), target="tflite-micro", quantize="int8", data=FIXTURES / name / "io.npz")
    assert float_ops(result) == []
    assert result.size_after < model_path("esp32-lstm").stat().st_size / 2
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in result.ops_after
    assert any("Reset it" in note.text for note in result.notes)
    assert not any("as large" in note.text for note in result.notes)
    runs = [(run_in("tflite-micro", result.to_bytes(), [*x.values()]), [*y.values()]) for x, y in recorded_runs(name)]
    got, wanted = np.array(runs).swapaxes(0, 1)
    assert np.linalg.norm(got - wanted) < 0.05 * np.linalg.norm(wanted)


@pytest.mark.parametrize("target", ["tflite", "tflite-micro", "tflite-micro-2022"])
def test_a_fused_lstm_gets_its_integer_form(target):
    model = lstm(f32(1, 5, 3), 1, cells=6)
    result = quantized(model, target)
    assert [type.dtype for type in types_of(result, "tfl.UNIDIRECTIONAL_SEQUENCE_LSTM", 19)] == ["int16"]
    assert error_of(result, model, samples(model, 1, seed=1)) < 0.03


FUNCTIONS = {
    "exp": lambda b, x: b.op("tf.Exp", x),
    "gelu": lambda b, x: b.op("nn.Gelu", x),
    "sine": lambda b, x: b.op("tf.Sin", x),
    "softplus": lambda b, x: b.op("tf.Softplus", x),
    "square root": lambda b, x: b.op("tf.Sqrt", b.op("tf.Add", x, 2.5)),
    "division": lambda b, x: b.op("tf.RealDiv", dense(b, x, 16), b.op("tf.Add", b.op("tf.Square", x), 1)),
    "negation": lambda b, x: b.op("tf.Neg", x),
    "layer norm": lambda b, x: b.op(
        "tf.RealDiv",
        centred := b.op("tf.Sub", x, b.op("tf.Mean", x, [1], keep_dims=True)),
        b.op("tf.Sqrt", b.op("tf.Add", b.op("tf.Mean", b.op("tf.Square", centred), [1], keep_dims=True), 1e-3)),
    ),
    "masked softmax": lambda b, x: b.op("tf.Softmax", b.op("tf.Add", x, np.float32([0] * 4 + [-1e9] * 12))),
    "tiny comparison": lambda b, x: b.op(
        "tf.SelectV2", b.op("tf.Greater", b.op("tf.Mul", dense(b, x, 16), 1e-4), 0), b.op("tf.Mul", x, 0.98), x
    ),
}


@pytest.mark.parametrize("target", ["tflite-micro", "ethos-u55"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_has_no_integer_kernel_is_spelt_in_ops_that_have(name, target):
    if name == "tiny comparison" and target == "ethos-u55":
        target = "tflite"  # the U55 cannot compare
    model = build_model([f32(2, 16)], FUNCTIONS[name])
    result = quantized(model, target, data=samples(model, 60))
    assert float_ops(result) == []
    assert error_of(result, model) < 0.03


def test_a_function_is_spelt_in_16_bits_too():
    model = build_model([f32(2, 16)], FUNCTIONS["softplus"])
    result = quantized(model, mode="int16")
    assert float_ops(result) == []
    assert error_of(result, model) < 0.003


def test_a_hard_swish_that_was_spelt_out_is_one_op_again():
    def body(b, x):
        return b.op("tf.Mul", x, b.op("tf.Mul", b.op("tf.Relu6", b.op("tf.Add", x, 3)), 1 / 6))

    assert set(quantized(build_model([f32(1, 16)], body)).ops_after) == {"QUANTIZE", "HARD_SWISH", "DEQUANTIZE"}


def test_an_island_that_must_stay_is_named():
    model = build_model(
        [f32(1, 8)], lambda b, x: b.op("tf.Cast", b.op("tf.Mul", dense(b, x, 4, "RELU6"), 3), DstT="int32")
    )
    result = quantized(model, "tflite", verify="off")
    assert float_ops(result) == ["tfl.DEQUANTIZE", "tfl.MUL", "tfl.CAST"]
    assert any(note.text.startswith("CAST") and "stays in float" in note.text for note in result.notes)


def test_a_loop_stays_a_loop_of_integers():
    def step(b, count, h):
        return b.op("tf.Add", count, 1), b.op("tf.Add", h, b.op("tf.Mul", b.op("tf.Tanh", dense(b, h, 8)), 0.25))

    model = build_model(
        [f32(1, 8)], lambda b, x: b.loop([b.const(0), x], lambda b, n, _: b.op("tf.Less", n, 9), step)[1]
    )
    result = quantized(model)
    assert "WHILE" in result.ops_after
    assert float_ops(result) == []
    assert error_of(result, model) < 0.05


def accumulator():
    """Its state grows to ten times its input, which only consecutive runs show."""

    def body(b, x):
        (old,) = b.emit("state.read", types=[f32(1, 4)], effect=Effect.READS, variable="sum")
        new = b.op("tf.Add", b.op("tf.Mul", old, 0.9), x)
        b.emit("state.write", new, effect=Effect.WRITES, variable="sum")
        return new

    return build_model([f32(1, 4)], body, "tflite", {"sum": Variable(f32(1, 4), np.ones((1, 4), np.float32))})


def test_state_is_calibrated_over_consecutive_runs():
    model = accumulator()
    result = quantized(model, data=samples(model, 60, low=0.5, high=1.5))
    assert float_ops(result) == []
    assert error_of(result, model, samples(model, 40, 1, low=0.5, high=1.5)) < 0.02


def test_state_that_became_ports_has_one_scale():
    model = accumulator()
    data = samples(model, 60, low=0.5, high=1.5)
    (state,) = surgery.fix(model, passes="state-to-io", verify="off").state
    ports = dict.fromkeys([state.input, state.output], "int8")
    graph = quantized(model, data=data, passes="state-to-io", port_types=ports).model.graph
    assert graph.inputs[1].type == graph.outputs[1].type
    assert graph.inputs[1].type.quant.scale[0] * 255 > 9


def test_a_branch_that_the_data_never_takes_stays_in_float():
    def body(b, x):
        is_large = b.op("tf.Greater", b.op("tf.Max", x, [0, 1]), 50.0)
        return b.branch(is_large, [x], lambda b, y: b.op("tf.Exp", dense(b, y, 4)), lambda b, y: dense(b, y, 4, seed=1))

    result = quantized(build_model([f32(1, 8)], body))
    assert "EXP" in result.ops_after
    assert any("never reaches" in note.text for note in result.notes)
    assert sorted(type.dtype for type in types_of(result, "tfl.FULLY_CONNECTED", 1)) == ["float32", "int8"]


def test_a_variable_that_such_a_branch_writes_stays_in_float_everywhere():
    def overwrite(b, y):
        b.emit("state.write", y, effect=Effect.WRITES, variable="peak")
        return y

    def body(b, x):
        (y,) = b.branch(b.op("tf.Greater", b.op("tf.Max", x, [0, 1]), 1.99), [x], overwrite, lambda b, y: y)
        return b.op("tf.Add", y, b.emit("state.read", types=[f32(1, 4)], effect=Effect.READS, variable="peak")[0])

    model = build_model([f32(1, 4)], body, "tflite", {"peak": Variable(f32(1, 4), np.zeros((1, 4), np.float32))})
    result = quantized(model, "tflite", data=samples(model, high=1.5))
    assert {own.type.dtype for own in result.model.variables.values()} <= {"float32"}
    assert {type.dtype for type in types_of(result, "tfl.ASSIGN_VARIABLE", 1) + types_of(result, "state.write", 0)} == {
        "float32"
    }


def test_a_target_without_such_kernels_is_refused():
    with pytest.raises(surgery.Refusal, match="none of this model's layers in int16"):
        quantized(classifier(), "nnapi-1.2", "int16")


def test_an_unrolled_loop_keeps_its_weights_shared():
    def step(b, count, h):
        return b.op("tf.Add", count, 1), b.op("tf.Tanh", b.op("tf.Mul", dense(b, h, 64), 0.5))

    model = build_model(
        [f32(1, 64)], lambda b, x: b.loop([b.const(0), x], lambda b, n, _: b.op("tf.Less", n, 6), step)[1]
    )
    result = quantized(model, "tflite", passes="unroll")
    assert len({node.inputs[1] for node in result.model.walk() if node.op == "tfl.FULLY_CONNECTED"}) == 1


def test_a_partly_quantized_model_keeps_its_integer_part():
    first = quantized(classifier(), "tflite").model

    def body(b, image):
        return b.op("tfl.LOGISTIC", dense(b, b.inline(first.graph, [b.op("tfl.MUL", image, 0.9)])[0], 3))

    model = build_model({"image": f32(1, 6, 6, 2)}, body)
    result = quantized(model)
    assert float_ops(result) == []
    assert (result.ops_after["QUANTIZE"], result.ops_after["DEQUANTIZE"]) == (1, 1)
    assert types_of(result, "tfl.CONV_2D", 1) == [n.inputs[1].type for n in first.walk() if n.op == "tfl.CONV_2D"]
    assert error_of(result, model) < 0.02


def test_indices_that_are_computed_in_float_stay_exact():
    table = weights(3000, 4)

    def body(b, ids):
        return dense(b, b.op("tf.GatherV2", table, b.op("tf.FloorDiv", ids, 3), 0), 4)

    model = build_model([Type("int32", (5,))], body)
    data = {"input_0": np.random.default_rng(0).integers(0, 9000, (40, 5), np.int32)}
    assert error_of(quantized(model, data=data), model, data) < 0.03


def test_token_numbers_that_come_as_floats_stay_exact():
    def body(b, tokens):
        ids = b.op("tf.Cast", b.op("tf.Slice", tokens, [1], [4]), DstT="int32")
        return dense(b, b.op("tf.GatherV2", weights(3000, 4), ids, 0), 4)

    model = build_model([f32(5)], body)
    data = {"input_0": np.float32(np.random.default_rng(0).integers(0, 3000, (40, 5)))}
    result = quantized(model, data=data)
    assert [type.dtype for type in types_of(result, "tfl.GATHER", 0)] == ["int8"]
    assert error_of(result, model, data) < 0.03


def test_channels_of_very_different_sizes_are_evened_out():
    sizes = np.float32([30, 1, 0.3, 3] * 2)

    def body(b, x):
        hidden = b.op("tfl.CONV_2D", x, weights(8, 1, 1, 4) * sizes[:, None, None, None], sizes * 0)
        pooled = b.op("tfl.MAX_POOL_2D", hidden, filter_height=2, filter_width=2)
        return b.op("tfl.DEPTHWISE_CONV_2D", pooled, weights(1, 3, 3, 8) / sizes, sizes * 0, depth_multiplier=1)

    model = build_model([f32(1, 5, 5, 4)], body)
    assert error_of(quantized(model), model) < 0.025


def test_a_large_bias_beside_tiny_weights_does_not_overflow():
    def body(b, x):
        return b.op("tfl.FULLY_CONNECTED", x, weights(2, 8) * np.float32([[1], [1e-9]]), np.float32([0, 3]))

    model = build_model([f32(1, 8)], body)
    assert error_of(quantized(model, "tflite"), model) < 0.02


def test_the_few_tensors_that_need_it_get_16_bits():
    def body(b, x):
        raised = b.op("tf.Add", conv(b, x, 4, 1, activation="NONE"), b.op("tf.Mul", y := conv(b, x, 4, 1, seed=1), 25))
        return b.op("tf.Sub", raised, b.op("tf.Mul", y, 24.9))

    model = build_model([f32(1, 4, 4, 3)], body)
    assert error_of(quantized(model, "tflite", tolerance=10), model) > 0.1
    result = quantized(model, "tflite")
    assert any(note.text.startswith("16 bits for") for note in result.notes)
    assert error_of(result, model) < 0.05


def test_memory_does_not_grow_with_the_samples():
    model = build_model([f32(1, 8, 8, 1)], lambda b, x: b.op("tf.Mean", conv(b, x, 256), [1, 2]))

    def peak(count):
        data = samples(model, count)
        tracemalloc.start()
        try:
            quantized(model, "tflite", data=data, verify="off")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(30)
    assert peak(150) < few + 500_000  # the activations of the further samples are 6 MB


def test_a_range_from_quantization_aware_training_is_adopted():
    def body(b, x):
        return dense(b, b.op("tf.FakeQuantWithMinMaxVars", dense(b, x, 16), -0.5, 1.5), 4)

    model = build_model([f32(1, 8)], body)
    result = quantized(model)
    assert result.ops_after == {"QUANTIZE": 1, "FULLY_CONNECTED": 2, "DEQUANTIZE": 1}
    assert types_of(result, "tfl.FULLY_CONNECTED", 0)[1].quant[:2] == ((pytest.approx(2 / 255),), (-64,))
    assert error_of(result, model) < 0.03


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_file_of_samples_is_mapped_if_it_can_be(save, tmp_path):
    arrays = {"a": weights(600, 512), "b": np.asfortranarray(weights(3, 5)), "c": np.int8(7)}
    save(tmp_path / "data.npz", **arrays)
    found = mapped(tmp_path / "data.npz")
    assert (found is None) == (save is np.savez_compressed)
    np.testing.assert_equal(found or arrays, arrays)
    model = build_model({"a": f32(20, 512)}, lambda b, x: dense(b, x, 2))
    assert quantized(model, data=tmp_path / "data.npz").verdict.loss.samples == 6


def test_the_layers_before_an_op_that_only_the_runtime_knows_are_quantized():
    def body(b, x):
        options = bytes(flexbuffers.Dumps({"window_size": 8, "stride": 4, "magnitude_squared": False}))
        wave = b.op("tfl.RESHAPE", dense(b, x, 16), [16, 1])
        return b.emit("custom.AudioSpectrogram", wave, types=[f32(1, 3, 5)], options=options)

    result = quantized(build_model([f32(1, 8)], body, "tflite"), "tflite")
    assert [type.dtype for type in types_of(result, "tfl.FULLY_CONNECTED", 1)] == ["int8"]
    assert any(note.text.startswith("AudioSpectrogram") for note in result.notes)
    assert 0 < result.verdict.error < 0.03


def test_each_signature_is_calibrated():
    first, second = (build_model({name: f32(1, 8)}, lambda b, x: dense(b, x, 4)) for name in "xy")
    first.graphs.append(second.graph)
    first.signatures = [Signature(name, at, {name: name}, {"out": "output_0"}) for at, name in enumerate("xy")]
    data = samples(first) | samples(second, low=-50, high=50)
    result = quantized(first, "tflite", data=data)
    narrow, wide = (type.quant.scale[0] for type in types_of(result, "tfl.FULLY_CONNECTED", 0))
    assert 20 < wide / narrow < 30
    assert len(result.verdict.loss.outputs) == 2
