"""State that matters is kept, and state that does not is folded away."""

import numpy as np
import pytest
from support import assert_close, run_many
from support.fixtures import model_path, recorded_runs

import surgery
from surgery.ir import Effect, Variable
from surgery.testing import assert_repairs, build_model, f32, op_counts, weights

MASK = np.float32([1, 0, 1])


def read(b, name="v"):
    return b.emit("state.read", types=[f32(3)], effect=Effect.READS, variable=name)[0]


def write(b, value, name="v"):
    b.emit("state.write", value, effect=Effect.WRITES, variable=name)


def stateful(body):
    return build_model({"x": f32(3)}, body, variables={name: Variable(f32(3), weights(3)) for name in "vw"})


def masked_then_used(b, x):
    write(b, b.op("tf.Mul", read(b), MASK))
    return b.op("tf.Mul", x, read(b))


def masked_in_a_loop(b, x):
    def step(b, i, h):
        write(b, b.op("tf.Mul", read(b), MASK))
        return b.op("tf.Add", i, 1), b.op("tf.Tanh", b.op("tf.Add", h, read(b)))

    return b.loop([b.const(0), x], lambda b, i, h: b.op("tf.Less", i, 9), step)[1]


def counted_but_unused(b, x):
    write(b, b.op("tf.Add", read(b), x))
    write(b, b.op("tf.Neg", read(b)), "w")
    return b.op("tf.Tanh", x)


def never_written(b, x):
    return b.op("tf.Add", x, read(b))


def used_then_masked(b, x):
    """The first run differs from all later ones."""
    before = read(b)
    write(b, b.op("tf.Mul", before, MASK))
    return b.op("tf.Mul", x, before)


def counting(b, x):
    write(b, b.op("tf.Add", read(b), 1.0))
    return b.op("tf.Mul", x, read(b))


def delayed_twice(b, x):
    oldest = read(b, "w")
    write(b, read(b), "w")
    write(b, x)
    return b.op("tf.Sub", x, oldest)


def summed_in_a_loop(b, x):
    def step(b, i, x):
        write(b, b.op("tf.Tanh", b.op("tf.Add", read(b), x)))
        return b.op("tf.Add", i, 1), x

    b.loop([b.const(0), x], lambda b, i, x: b.op("tf.Less", i, 9), step)
    return b.op("tf.Neg", read(b))


def written_in_a_branch(b, x):
    def store(b, x):
        write(b, x)
        return []

    before = read(b)
    b.branch(b.op("tf.Greater", b.op("tf.Sum", x, [0]), 0.0), [x], store, lambda b, x: [])
    return b.op("tf.Add", before, x)


REAL_STATE = [used_then_masked, counting, delayed_twice, summed_in_a_loop, written_in_a_branch]


@pytest.mark.parametrize("body", [masked_then_used, masked_in_a_loop, counted_but_unused, never_written])
def test_idle_state_goes(body):
    assert_repairs(stateful(body), "fold-state", "tflite-micro", absent=["tfl.VAR_HANDLE"])


@pytest.mark.parametrize("body", REAL_STATE)
def test_real_state_stays_and_micro_is_warned(body):
    result = surgery.fix(stateful(body), target="tflite-micro", verify="require")
    assert op_counts(result.model)["tfl.ASSIGN_VARIABLE"]
    findings = surgery.check(result, "tflite-micro")
    assert findings.blockers == []
    assert any("state-to-io" in note.text for note in findings.notes)


@pytest.mark.parametrize("body", REAL_STATE)
def test_state_becomes_inputs_and_outputs(body):
    model = assert_repairs(stateful(body), "state-to-io", "tflite-micro", absent=["tfl.VAR_HANDLE"])
    assert "v_in" in [value.label for value in model.graph.inputs]
    assert "v_out" in model.graph.output_names


def test_a_caller_that_feeds_the_state_back_gets_the_recorded_runs():
    result = surgery.fix(model_path("stateful-lstm"), target="tflite-micro", passes="state-to-io", verify="require")
    state = [item.initial for item in result.state]
    for inputs, outputs in recorded_runs("stateful-lstm"):
        ((answer, *state),) = run_many("tflite-micro", result.to_bytes(), [[*inputs.values(), *state]])
        assert_close([answer], list(outputs.values()))


def test_a_variable_with_no_value_is_refused_by_name():
    model = build_model([f32(3)], never_written, "tflite", {"v": Variable(f32(3), None)})
    with pytest.raises(surgery.Refusal, match=r"\(v\).*not in the file"):
        surgery.fix(model, target="tflite")


def test_a_target_without_state_names_the_way_out():
    with pytest.raises(surgery.Refusal, match="state-to-io"):
        surgery.fix(stateful(counting), target="nnapi-1.2")
