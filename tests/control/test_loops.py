"""Unrolling, and branches."""

import numpy as np
import pytest
from support import assert_close, run_in

import surgery
from surgery.testing import assert_declines, assert_repairs, build_model, f32, i32, op_counts, weights


def recurrence(limit, width=32, start=0, stride=1, compare="tf.Less"):
    """Applies one layer once per step. `limit(b, n)` gives the bound from the model's second input."""

    def step(b, i, h, bound):
        return b.op("tf.Add", i, stride), b.op("tf.Tanh", b.op("tf.MatMul", h, weights(width, width) / 2)), bound

    def body(b, x, n):
        return b.loop([b.const(start), x, limit(b, n)], lambda b, i, h, bound: b.op(compare, i, bound), step)[:2][::-1]

    return build_model({"x": f32(1, width), "n": i32()}, body)


def fixed(count):
    return lambda b, n: b.const(count)


@pytest.mark.parametrize(
    ("start", "stride", "compare", "bound", "steps"),
    [(0, 1, "tf.Less", 5, 5), (1, 2, "tf.LessEqual", 7, 4), (6, -2, "tf.Greater", 0, 3), (3, 1, "tf.Less", 3, 0),
     (0, 1, "tf.NotEqual", 4, 4)],
)  # fmt: skip
def test_a_counted_loop_is_unrolled(start, stride, compare, bound, steps):
    model = assert_repairs(recurrence(fixed(bound), 4, start, stride, compare), "unroll", "tf-mobile")
    assert op_counts(model)["tf.MatMul"] == steps


@pytest.mark.parametrize("target", ["nnapi-1.2", "tf-mobile"])
def test_the_steps_share_their_weights(target):
    assert surgery.fix(recurrence(fixed(20), 128), target=target, verify="off").size_after < 1.25 * 128 * 128 * 4


@pytest.mark.parametrize("target", ["tflite", "tflite-micro"])
def test_a_long_loop_stays_where_the_target_has_loops(target):
    assert surgery.fix(recurrence(fixed(200), 4), target=target, verify="off").ops_after["WHILE"] == 1


def test_a_loop_of_run_time_length_is_unrolled_to_its_bound():
    result = surgery.fix(recurrence(lambda b, n: b.op("tf.Minimum", n, 4), 4), target="tf-mobile")
    x = weights(1, 4)
    for n in (-1, 0, 1, 3, 4, 9):
        wanted = x
        for _ in range(min(n, 4)):
            wanted = np.tanh(wanted @ (weights(4, 4) / 2))
        actual = run_in("tensorflow", result.to_bytes(), {"x": x, "n": np.int32(n)}, ["output_0", "output_1"])
        assert_close(actual, [wanted, np.int32(max(0, min(n, 4)))])


def test_a_loop_with_no_bound_is_explained():
    assert_declines(recurrence(lambda b, n: n), "unroll", "no bound", "tf-mobile")


def test_a_huge_loop_is_refused_at_once_with_the_flag():
    with pytest.raises(surgery.Refusal, match=r"1,000,000,000 steps.*--max-unrolled-nodes"):
        surgery.fix(recurrence(fixed(10**9)), target="tf-mobile")


def choice(condition, otherwise=lambda b, x: b.op("tf.Neg", x)):
    return build_model(
        [f32(2, 3)], lambda b, x: b.branch(condition(b, x), [x], lambda b, x: b.op("tf.Tanh", x), otherwise)
    )


def is_positive(b, x):
    return b.op("tf.Greater", b.op("tf.Sum", x, [0, 1]), 0.0)


@pytest.mark.parametrize("outcome", [True, False])
def test_a_constant_condition_leaves_one_branch(outcome):
    model = assert_repairs(choice(lambda b, x: b.const(outcome)), "dead-branches", absent=["tf.Switch"])
    assert op_counts(model)["tf.Tanh"] == outcome


@pytest.mark.parametrize("target", ["tf-mobile", "nnapi-1.2"])
def test_a_live_condition_becomes_a_select(target):
    assert_repairs(choice(is_positive), "if-to-select", target, absent=["if", "tf.Switch"])


def test_branches_of_different_shapes_are_explained():
    model = choice(is_positive, lambda b, x: b.op("tf.Slice", x, [0, 0], [1, 3]))
    assert_declines(model, "if-to-select", "depending on the data", "tf-mobile")


def test_a_loop_that_came_through_onnx_is_unrolled():
    """There the step works out whether to go on, and the count is only a safeguard."""
    exported = surgery.fix(recurrence(fixed(9), 32), target="onnx", verify="off")
    assert exported.ops_after["Loop"] == 1
    assert surgery.fix(exported, target="tf-mobile", verify="require").ops_after["MatMul"] == 9
