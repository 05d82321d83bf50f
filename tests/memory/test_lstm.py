"""Whatever computes an LSTM becomes the fused op, and nothing else does."""

import numpy as np
import pytest
from memory.cells import DEPTH, STEPS, UNITS, cell, resolver, run, sequence_model
from onnx_models.making import fed, noise, one_node
from support import assert_close, evaluate, run_in, run_many
from support.fixtures import model_path, recorded_runs

import surgery
from surgery.testing import build_model, f32, weights

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def fuse(model, target="tflite-micro", **flags):
    """The repair, once TFLite Micro has given the original's numbers for it."""
    result = surgery.fix(model, target=target, verify="off", **{"passes": "fuse-lstm", **flags})
    inputs = [noise(*value.shape) * 2 for value in model.graph.inputs]
    assert_close(run_in("tflite-micro", result.to_bytes(), inputs), evaluate(model, inputs))
    return result


def assert_fused(result, count=1):
    assert result.ops_after[FUSED] == count
    assert not result.ops_after["WHILE"] + result.ops_after["MUL"]
    assert any("Reset it before each run" in note.text for note in result.notes)


@pytest.mark.parametrize("looped", [True, False])
@pytest.mark.parametrize(
    "form",
    [
        {"spelling": "split"},
        {"spelling": "separate", "order": "ogfi"},
        {"spelling": "joined", "order": "igfo", "forget_bias": 1.0},
        {"spelling": "weights first", "order": "iofg"},
        {"spelling": "interleaved", "clip": 0.4},
        {"coupled": True},
    ],
    ids=str,
)
def test_any_spelling_of_the_step(form, looped):
    assert_fused(fuse(sequence_model(lambda b, xs: run(b, xs, [cell(**form)], looped)[:2], batch=1 + looped)))


@pytest.mark.parametrize("looped", [True, False])
def test_cells_that_share_a_loop_become_a_stack(looped):
    result = fuse(sequence_model(lambda b, xs: run(b, xs, [cell(), cell("joined", seed=5)], looped)[1]))
    assert_fused(result, 2)
    assert result.ops_after.total() <= 4


@pytest.mark.parametrize("looped", [True, False])
def test_both_directions_feed_another_layer(looped):
    def body(b, xs):
        both = [run(b, xs, [cell(seed=2 * back)], looped, backward=back)[0] for back in (False, True)]
        return run(b, b.op("tf.ConcatV2", *both, 2), [cell(seed=9)], looped)[0]

    assert_fused(fuse(sequence_model(body, batch=2)), 3)


def test_a_sequence_that_is_cut_from_a_flat_input():
    def body(b, x):
        xs = b.op("tf.StridedSlice", b.reshape(x, [DEPTH, 1, 2 * STEPS]), [0, 0, 1], [DEPTH, 1, 2 * STEPS], [1, 1, 2])
        return run(b, b.transpose(xs, [2, 1, 0]), [cell()])[1]

    result = fuse(build_model([f32(1, 2 * STEPS * DEPTH)], body))
    assert_fused(result)
    assert not result.ops_after["GATHER"]


def test_each_step_may_have_an_input_of_its_own():
    def body(b, *xs):
        return run(b, b.op("tf.Pack", *xs), [cell()], looped=False)[1]

    assert_fused(fuse(build_model([f32(2, DEPTH)] * 4, body)))


def test_the_layer_before_stays_a_layer():
    """Folding it into the gates would be right too, but would multiply the weights where it is a bottleneck."""

    def body(b, x):
        narrow = b.op("tf.BatchMatMulV2", x, weights(200, DEPTH) / 8)
        return run(b, narrow, [cell()])[1]

    result = fuse(build_model([f32(STEPS, 1, 200)], body))
    assert_fused(result)
    assert result.size_after < 4 * 200 * 4 * UNITS


@pytest.mark.parametrize(
    ("steps", "direction", "layout"), [(3, "forward", 0), (12, "bidirectional", 0), (12, "reverse", 0)]
)
def test_onnx(steps, direction, layout):
    ways = 1 + (direction == "bidirectional")
    x = fed(steps, 2, DEPTH)
    operands = [noise(ways, 4 * UNITS, DEPTH), noise(ways, 4 * UNITS, UNITS) / 2, noise(ways, 8 * UNITS)]
    proto, feeds = one_node("LSTM", x, *operands, results=2, hidden_size=UNITS, direction=direction, layout=layout)
    result = surgery.fix(proto, target="tflite-micro", passes="fuse-lstm", verify="off")
    assert_fused(result, ways)
    wanted = run_in("onnxruntime", proto, feeds, [output.name for output in proto.graph.output])
    assert_close(run_in("tflite-micro", result.to_bytes(), [x.array]), wanted)


def test_keras_flex_loop_is_verified_with_a_reset_and_needs_one():
    result = surgery.fix(model_path("esp32-lstm"), target="tflite-micro", passes="fuse-lstm")
    assert_fused(result)
    assert result.verdict.status == "verified"
    inputs, outputs = recorded_runs("esp32-lstm")[0]
    first, second = run_many("tflite-micro", result.to_bytes(), [list(inputs.values())] * 2)
    assert_close(first, list(outputs.values()))
    assert not np.array_equal(first, second)


def feeding_back(b, xs):
    """Each step's input is made from the last output."""
    step, h, c = cell(), *[b.const(np.zeros((1, UNITS), np.float32))] * 2
    x = b.op("tf.GatherV2", xs, 0, 0)
    for _ in range(4):
        h, c = step(b, x, h, c)
        x = b.op("tf.Relu", b.op("tf.MatMul", h, weights(UNITS, DEPTH)))
    return h


def changing_weights(b, xs):
    h, c = [b.const(np.zeros((1, UNITS), np.float32))] * 2
    for time, x in enumerate(b.emit("tf.Unpack", xs)):
        h, c = cell(seed=time // 5)(b, x, h, c)
    return h


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda b, xs: run(b, xs, [cell()], start=0.25)[0], "does not start from zero"),
        (lambda b, xs: run(b, xs, [cell()])[1:], "last cell state"),
        (lambda b, xs: run(b, xs, [cell()], looped=False)[1:], "last cell state"),
        (lambda b, xs: run(b, xs, [cell(peep=True)])[0], "not the same affine maps"),
        (lambda b, xs: run(b, xs, [cell(gate="tf.Relu6")])[0], "found no float LSTM"),
        (changing_weights, "not the same affine maps"),
        (feeding_back, "computed along with its steps"),
    ],
)
def test_what_the_fused_op_cannot_do_is_left_with_a_reason(body, reason):
    result = fuse(sequence_model(body))
    assert not result.ops_after[FUSED]
    assert any(reason in note.text for note in result.notes), result.notes


def test_one_lstm_that_cannot_be_fused_does_not_stop_another():
    result = fuse(sequence_model(lambda b, xs: run(b, run(b, xs, [cell()])[0], [cell(seed=3)])[2]))
    assert (result.ops_after[FUSED], result.ops_after["WHILE"]) == (1, 1)


def test_a_model_with_state_of_its_own_is_not_fused():
    result = surgery.fix(model_path("stateful-lstm"), target="tflite-micro", passes="fuse-lstm", verify="off")
    assert not result.ops_after[FUSED]
    assert any("other state" in note.text for note in result.notes)


def test_it_is_the_last_resort_for_a_resolver(tmp_path):
    model = sequence_model(lambda b, xs: run(b, xs, [cell()])[0])
    fused_only = "UnidirectionalSequenceLSTM Reshape"
    assert_fused(fuse(model, resolver(tmp_path, fused_only), passes=None))
    findings = surgery.check(model, resolver(tmp_path, fused_only))
    assert findings.is_repairable and any("Reset it" in note.text for note in findings.notes)
    with_steps = resolver(tmp_path, f"{fused_only} FullyConnected Add Mul Tanh Logistic StridedSlice Concatenation")
    assert not fuse(model, with_steps, passes=None).ops_after[FUSED]
