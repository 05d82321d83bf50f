"""Old names reach the passes as the hub's."""

import numpy as np
import pytest

from surgery.testing import assert_repairs, build_model, f32, i32, one_op, op_counts


def test_inv_of_an_input_becomes_a_division():
    assert_repairs(one_op("tf.Inv", f32(2, 3)), "replace-inv", target="tf-mobile", absent=["tf.Inv", "tf.Reciprocal"])


def test_inv_of_a_constant_is_folded():
    def body(b, x):
        b.growth = -1 << 20  # or the builder would fold it first
        return b.op("tf.Mul", x, b.op("tf.Inv", np.float32([2, 4, 8])))

    assert op_counts(assert_repairs(build_model([f32(2, 3)], body), "replace-inv")) == {"tf.Mul": 1}


@pytest.mark.parametrize(("operand", "respelt"), [(f32(2), True), (i32(2), False)])
def test_div_is_real_division_for_floats_only(operand, respelt):
    node = one_op("tf.Div", operand, operand).graph.outputs[0].node
    assert node.spec.respelling(node) is respelt
