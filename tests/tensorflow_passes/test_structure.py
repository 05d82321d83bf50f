"""Live conditions, loops, calls and state keep TensorFlow's numbers once they are nested graphs."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close
from tensorflow_passes.sessions import (
    assert_absent,
    assert_same,
    building,
    ops,
    placeholder,
    run_repaired,
    saved,
    v1,
    variable,
)

import surgery
from surgery.errors import LimitError, ModelError, Refusal
from surgery.limits import Limits
from surgery.testing import weights

RUNS = [{"x": weights(4, seed=seed), "n": count} for seed, count in enumerate([2, 0, 3, 1])]
both_generations = pytest.mark.parametrize("functional", [False, True], ids=["frames", "functions"])
all_variables = pytest.mark.parametrize(("functional", "resource"), [(False, False), (False, True), (True, True)])


def inputs():
    return placeholder("x", 4), placeholder("n", dtype=tf.int32)


def repeat(count, step, x):
    return tf.while_loop(lambda at, x: at < count, lambda at, x: (at + 1, step(x)), [0, x], parallel_iterations=1)[1]


programs = st.recursive(
    st.sampled_from(["tanh", "constant", "outer", "same", "flip"]),
    lambda inner: st.tuples(st.sampled_from(["then", "if", "shared if", "two results", "while", "test"]), inner, inner),
    max_leaves=7,
)


def apply(program, x, outer, count, shared):
    if isinstance(program, str):
        leaves = {
            "tanh": lambda: tf.tanh(x + 0.3),
            "constant": lambda: tf.constant(weights(4, seed=9)),
            "outer": lambda: outer,
            "same": lambda: x,
            "flip": lambda: 0.1 - x,
        }
        return leaves[program]()
    kind, *parts = program
    first, second = (lambda x, part=part: apply(part, x, outer, count, shared) for part in parts)
    if kind == "then":
        return second(first(x)) + x
    if kind == "while":
        return repeat(count, first, second(x))
    if kind == "test":
        return tf.while_loop(lambda at, x: (at < 3) & (first(x)[0] > -0.2), lambda at, x: (at + 1, second(x)), [0, x])[
            1
        ]
    if kind == "two results":
        return tf.subtract(*tf.cond(x[1] > 0, lambda: (first(x), x), lambda: (outer, second(x))))
    return tf.cond(shared if kind == "shared if" else x[0] > 0, lambda: first(x), lambda: second(x))


@both_generations
@given(program=programs)
def test_any_nest_of_loops_and_conditions(functional, program):
    with building(functional) as graph:
        x, count = inputs()
        result = apply(program, x, x * 2, count, x[2] > 0)
        tf.add(result, x + tf.cast(count, tf.float32), "y")
    assert_same(graph, RUNS)


@both_generations
def test_a_case_takes_its_last_branch_when_out_of_range(functional):
    with building(functional) as graph:
        x, index = inputs()
        branches = [lambda: x + 1, lambda: x * 3, lambda: -x]
        tf.identity(
            tf.switch_case(index, branches)
            if functional
            else tf.case([(tf.equal(index, at), branch) for at, branch in enumerate(branches[:2])], branches[2]),
            "y",
        )
    assert_same(graph, RUNS)


def test_what_loops_and_conditions_keep_for_gradients_goes():
    with building(functional=True) as graph:
        x, count = inputs()
        y = repeat(count, lambda x: tf.cond(x[0] > 0, lambda: tf.tanh(x) * x, lambda: tf.exp(x) - 0.5), x)
        tf.gradients(tf.identity(y, "y"), x)
    assert_absent(assert_same(graph, RUNS), ["OptionalFromValue", "OptionalNone", "TensorListPushBack"])


def test_a_merge_reports_its_live_operand():
    with building() as graph:
        x, count = inputs()
        if_false, if_true = tf.raw_ops.Switch(data=x, pred=count > 1)
        merged, position = tf.raw_ops.Merge(inputs=[tf.tanh(if_true), if_false])
        tf.add(merged, tf.cast(position, tf.float32), "y")
    assert_same(graph, RUNS)


def test_a_merge_of_unrelated_tensors_is_refused():
    with building() as graph:
        x, _ = inputs()
        tf.raw_ops.Merge(inputs=[tf.tanh(x), -x], name="race")
    with pytest.raises(Refusal, match="Merge 'race'"):
        surgery.fix(graph.as_graph_def())


def test_an_output_inside_a_loop_is_refused():
    with building() as graph:
        x, count = inputs()
        repeat(count, lambda x: tf.tanh(x, "inner"), x)
    with pytest.raises(Refusal, match="inside a loop"):
        surgery.fix(graph.as_graph_def(), outputs="while/inner")


def test_an_input_inside_a_loop_is_refused():
    with building() as graph:
        x, count = inputs()
        tf.identity(repeat(count, lambda x: -tf.tanh(x, "inner"), x), "y")
    with pytest.raises(surgery.SurgeryError, match="inside a loop"):
        surgery.fix(graph.as_graph_def(), inputs="while/inner")


def test_nesting_has_a_limit():
    with building() as graph:
        x, count = inputs()
        repeat(count, lambda x: repeat(count, lambda x: repeat(count, tf.tanh, x), x), x)
    with pytest.raises(LimitError, match="--max-nesting-depth"):
        surgery.fix(graph.as_graph_def(), limits=Limits(nesting_depth=2))


def calling_graph():
    inner = tf.function(lambda x: tf.tanh(x) + 1, autograph=False)
    outer = tf.function(lambda x: inner(inner(x)) * x, autograph=False)
    with building(functional=True) as graph:
        x, count = inputs()
        tf.identity(repeat(count, outer, outer(x)), "y")
    return graph


def test_calls_are_inlined_everywhere():
    assert ops(assert_same(calling_graph(), RUNS))["Tanh"] == 4


def test_recursion_is_refused():
    definition = calling_graph().as_graph_def()
    for function in definition.library.function:
        for node in function.node_def:
            if node.op.endswith("PartitionedCall") and len(function.signature.input_arg) == 1:
                node.attr["f"].func.name = function.signature.name
    with pytest.raises(ModelError, match="calls itself"):
        surgery.fix(definition)


def after(effect, compute):
    with tf.control_dependencies([effect]):
        return compute()


def _read_then_write(state, x, count):
    result = state * 2 + x
    return after(v1.assign(state, result * 0.5), lambda: tf.identity(result))


STATEFUL = {
    "read, then write": _read_then_write,
    "write, then read": lambda state, x, count: after(v1.assign_add(state, x), lambda: state * 2),
    "result of the write": lambda state, x, count: v1.assign_sub(state, x) * 2,
    "two writes": lambda state, x, count: after(v1.assign_add(state, x), lambda: v1.assign(state, state * 0.5) + 1),
    "in a branch": lambda state, x, count: tf.cond(count > 1, lambda: v1.assign_add(state, x) * 2, lambda: state + x),
    "in a loop": lambda state, x, count: repeat(
        count, lambda x: after(v1.assign_add(state, x), lambda: x * 0.5 + state), x
    ),
    "after a loop": lambda state, x, count: after(
        repeat(count, lambda x: v1.assign_add(state, x) * 0.5, x), lambda: state + x
    ),
    "as a loop's start": lambda state, x, count: (
        v1.assign(state, repeat(count, lambda h: tf.tanh(h + x), tf.convert_to_tensor(state))) + x
    ),
    "running mean": lambda state, x, count: x - v1.assign_sub(state, (state - x) * 0.1),
    "reset by an input": lambda state, x, count: (
        v1.assign(state, x + tf.cond(tf.equal(count, 0), lambda: v1.assign(state, tf.zeros(4)) + 0, lambda: state + 0))
        + 0
    ),
}


@all_variables
@pytest.mark.parametrize("use", STATEFUL)
def test_state_is_kept_in_order(use, functional, resource, tmp_path):
    with building(functional) as graph:
        x, count = inputs()
        result = STATEFUL[use](variable("state", weights(4, seed=5), resource), x, count)
        tf.add(result, tf.cast(count, tf.float32), "y")
    assert_same(graph, RUNS, source=saved(graph, tmp_path))


@all_variables
def test_state_may_be_a_condition(functional, resource, tmp_path):
    with building(functional) as graph:
        x, started = placeholder("x", 4), variable("started", False, resource)
        result = tf.cond(started, lambda: x * 2, lambda: x - 1)
        after(after(result, lambda: v1.assign(started, x[0] > 0)), lambda: tf.identity(result, "y"))
    assert_same(graph, [{"x": np.float32([sign, 1, 2, 3])} for sign in (1, -1, 1, 1)], source=saved(graph, tmp_path))


def test_state_starts_from_its_initializer_and_survives_a_second_repair():
    with building() as graph:
        x, _ = inputs()
        tf.identity(_read_then_write(variable("state", tf.ones(4) * 3), x, None), "y")
    runs = [{"x": feeds["x"]} for feeds in RUNS]
    assert_same(graph, runs, source=assert_same(graph, runs).to_bytes())


def test_a_saved_model_keeps_the_effects_of_its_functions(tmp_path):
    class Accumulator(tf.Module):
        def __init__(self):
            self.total, self.gain = tf.Variable(weights(4)), tf.Variable(weights(4, seed=1))

        @tf.function(autograph=False)
        def add(self, x):
            self.total.assign_add(x * self.gain)

        @tf.function(input_signature=[tf.TensorSpec([4], name="x")], autograph=False)
        def step(self, x):
            before = self.total + 0
            self.add(x)
            tf.cond(x[0] > 0, lambda: self.add(x), lambda: self.add(-before))
            return {"y": before * self.total}

    module = Accumulator()
    tf.saved_model.save(module, str(tmp_path), signatures=module.step)
    runs = [{"x": feeds["x"]} for feeds in RUNS]
    expected = [[module.step(feeds["x"])["y"].numpy()] for feeds in runs]
    assert_close(run_repaired(surgery.fix(tmp_path, verify="require"), runs), expected)


def test_a_training_step_is_not_taken_for_state(tmp_path):
    with building() as graph:
        loss = tf.reduce_sum(placeholder("x", 4) * variable("w", np.ones(4, np.float32)))
        after(v1.train.GradientDescentOptimizer(0.1).minimize(loss), lambda: tf.identity(loss, "y"))
    with pytest.raises(Refusal, match="ApplyGradientDescent"):
        surgery.fix(saved(graph, tmp_path), outputs="y")
