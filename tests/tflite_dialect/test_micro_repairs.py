"""Repairs for the kernels of chips, and for the libraries that boards run."""

import numpy as np
import pytest
from decompose.checking import assert_runs
from decompose.repairing import repair, variant
from support import assert_close, run_in
from support.fixtures import assert_as_recorded, model_path
from support.micro_samples import layer, samples
from tflite_dialect.making import builtin, inputs_for, weight_types

import surgery
from surgery.ir import Type, build_graph
from surgery.testing import build_model, f32, i8, i32, one_op, op_counts, u8

SAMPLES = dict(samples())


def warnings(result):
    return " ".join(note.text for note in result.notes if note.kind == "warning")


@pytest.mark.parametrize(
    ("name", "target", "ops"),
    [
        ("FULLY_CONNECTED int8 one scale zero point", "tflite-micro", {"FULLY_CONNECTED": 1}),
        ("FULLY_CONNECTED int16 per channel", "tflite-micro", {"CONV_2D": 1, "FULLY_CONNECTED": 0}),
        ("FULLY_CONNECTED int8 per channel", "tflite-micro-2025", {"CONV_2D": 1, "FULLY_CONNECTED": 0}),
        ("DEPTHWISE_CONV_2D int16 per channel int32 bias", "tflite-micro", {"DEPTHWISE_CONV_2D": 1}),
        ("TRANSPOSE_CONV int16 per channel no bias", "tflite-micro-2024", {"TRANSPOSE_CONV": 1}),
        ("CONV_2D/grouped int8 per channel", "tflite-micro", {"CONV_2D": 2}),
        ("SOFTMAX int8 [1, 1, 1, 8]", "tflite-micro", {"SOFTMAX": 1, "RESHAPE": 2}),
        ("MAX_POOL_2D int8 batch 2", "tflite-micro-2026", {"MAX_POOL_2D": 2}),
    ],
)
def test_an_integer_layer_stays_integer(name, target, ops):
    context, refusal = repair(SAMPLES[name], target)
    counts = op_counts(context.model)
    assert not refusal and "float32" not in weight_types(context.model) and not counts["tfl.DEQUANTIZE"]
    assert {op: counts[f"tfl.{op}"] for op in ops} == ops


@pytest.mark.parametrize("zero_point", [-128, -3, 127])
@pytest.mark.parametrize("shape", [(2, 12), (2, 3, 4)])
def test_centered_weights_give_the_same_integers(shape, zero_point):
    model = layer("FULLY_CONNECTED", "int8", shape, (5, 12), (2, 5), None)
    x, weights, bias = model.graph.outputs[0].node.inputs
    stored = np.random.default_rng(0).integers(-128, 128, (5, 12)).astype(np.int8)
    stored[0, :2] = -128, 127
    shifted = weights.type._replace(quant=weights.type.quant._replace(zero_point=(zero_point,)))
    result = [i8(2, 5, scale=0.25)]
    model = builtin("FULLY_CONNECTED", x.type, (stored, shifted), (bias.const, bias.type), types=result)
    context, inputs = repair(model, "tflite-micro").context, inputs_for(model)
    assert "center-weights" in context.changes
    # The interpreter from the package index has no assertions, so it runs the original too.
    assert_close(run_in("tflite-micro", context.model, inputs), run_in("tflite-micro", model, inputs))


@pytest.mark.parametrize(("source", "result"), [(u8, "int8"), (i8, "uint8")])
def test_a_cast_between_bytes_wraps(source, result):
    model = one_op("tf.Cast", source(256), DstT=result)
    assert_runs(model, "tflite-micro", [np.arange(256).astype(source().dtype)])


def test_strings_are_refused():
    assert "strings" in repair(one_op("tf.Reshape", Type("string", (2, 2)), [4]), "tflite-micro").refusal


@pytest.mark.parametrize(
    ("model", "is_refused"),
    [
        (one_op("tfl.MAXIMUM", f32(2, 2, 2, 2, 2), f32(2, 2, 2, 2, 2)), True),
        (one_op("tfl.BATCH_MATMUL", f32(2, 2, 2, 2, 2), f32(2, 2, 2, 2, 2)), True),
        (one_op("tfl.TRANSPOSE", i8(2, 2, 2, 2, 2, scale=1.0), [4, 3, 2, 1, 0]), True),
        (one_op("tfl.PAD", i8(2, 2, 2, 2, 2, scale=1.0), [[1, 1]] * 5), True),
        (one_op("tfl.TRANSPOSE", f32(2, 2, 2, 2, 2), [4, 3, 2, 1, 0]), False),
    ],
)
def test_the_ranks_of_cmsis_nn(model, is_refused):
    assert bool(surgery.check(model, "tflite-micro").blockers) == is_refused
    assert_runs(model, "tflite-micro", inputs_for(model))


@pytest.mark.parametrize(("size", "is_kept"), [([8, 12], True), ([7, 6], False)])
def test_half_pixels_matter_only_where_they_pick_other_pixels(size, is_kept):
    model = one_op("tfl.RESIZE_NEAREST_NEIGHBOR", f32(1, 4, 4, 2), size, half_pixel_centers=True)
    _, ops = assert_runs(model, "tflite-micro-2026", inputs_for(model))
    assert ("RESIZE_NEAREST_NEIGHBOR" in ops) == is_kept


def test_conditions_become_arithmetic_where_no_kernel_reads_a_bool():
    model = build_model(
        [f32(9), f32(9)], lambda b, x, y: b.op("tf.SelectV2", b.op("tf.Less", x, y), x, b.op("tf.RealDiv", x, y))
    )
    context, _ = assert_runs(model, "tflite-micro-2022", inputs_for(model))
    assert all(value.dtype != "bool" for node in context.model.walk() for value in node.outputs)


def counting_loop(start):
    def loop(b, x):
        types = [i32(), x.type]
        condition = build_graph(types, lambda b, i, _: b.op("tf.Less", i, start + 40))
        body = build_graph(types, lambda b, i, x: [b.op("tf.Add", i, 1), b.op("tf.Tanh", b.op("tf.Add", x, 0.25))])
        return b.emit("while", b.const(start, "int32"), x, graphs=(condition, body), types=types)[1]

    return build_model([f32(3)], loop)


@pytest.mark.parametrize(("start", "is_known_exact"), [(0, True), (2**24 - 10, False)])
def test_a_counter_counts_in_float_without_a_word_only_if_that_is_exact(start, is_known_exact):
    context, refusal = repair(counting_loop(start), "tflite-micro-2023")
    assert not refusal
    assert any("16,777,216" in note.text for note in context.notes) != is_known_exact


@pytest.mark.parametrize("lacking", ["ABS", "SHAPE"])
def test_every_input_of_a_loop_is_read_in_2022(lacking):
    model, target = counting_loop(0), variant("tflite-micro-2022", "remove", lacking)
    context, ops = assert_runs(model, target, inputs_for(model))
    assert ops["while"] == 1 and all(value.is_used for graph in context.model.all_graphs() for value in graph.inputs)


def test_the_plain_target_prefers_a_repair_that_the_oldest_library_runs():
    result = surgery.fix(model_path("esp32-lstm"), target="tflite-micro", verify="off")
    assert result.target == "tflite-micro" and result.ops_after["WHILE"] == 1 and not warnings(result)
    assert surgery.check(result, "tflite-micro-2022").blockers == []
    assert_as_recorded("tflite-micro-2023", result.to_bytes(), "esp32-lstm")


@pytest.mark.parametrize(
    ("model", "needs"),
    [
        (SAMPLES["FULLY_CONNECTED int8 per channel"], "tflite-micro-2026 or later"),
        (one_op("tfl.DIV", f32(4), f32(4)), "tflite-micro-2023 or later"),
        (one_op("tf.RealDiv", f32(4000), f32(4000)), "tflite-micro-2023 or later"),  # its repair is not as good
        (SAMPLES["MAX_POOL_2D int8 batch 2"], "the newest release"),
    ],
)
def test_otherwise_it_says_which_year_the_file_needs(model, needs):
    result = surgery.fix(model, target="tflite-micro", verify="off")
    assert f"needs {needs}" in warnings(result) and sum(result.ops_after.values()) == 1
    assert "needs" not in warnings(surgery.fix(model, target="tflite-micro-2022", verify="off"))


def test_an_unused_input_of_the_model_is_read_too():
    model = build_model([f32(4), f32(4)], lambda b, x, _: b.op("tfl.TANH", x))
    result = surgery.fix(model, target="tflite-micro-2022", verify="off")
    assert [value.is_used for value in result.model.graph.inputs] == [True, True]
    assert surgery.check(result, "tflite-micro-2022").blockers == []
