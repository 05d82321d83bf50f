"""`surgery.testing` must fail the tests of a rule that is wrong."""

import pytest

from surgery.errors import Decline
from surgery.rewrite import rule
from surgery.testing import assert_declines, assert_repairs, f32, one_op, op_counts

NEGATION = one_op("tf.Neg", f32(2, 3))


def negation_by(factor):
    @rule("negate-by-product", "tf.Neg")
    def negate_by_product(node, b):
        """Multiply instead."""
        if factor is None:
            raise Decline("there is no factor")
        return b.op("tf.Mul", node.inputs[0], factor)

    return negate_by_product


def test_a_right_rule_passes():
    repaired = assert_repairs(NEGATION, negation_by(-1.0), absent=["tf.Neg"], present=["tf.Mul"])
    assert op_counts(repaired) == {"tf.Mul": 1}
    assert op_counts(NEGATION) == {"tf.Neg": 1}


@pytest.mark.parametrize(
    ("factor", "options", "word"),
    [(-1.001, {}, "mismatch"), (None, {}, "there is no factor"), (-1.0, {"absent": ["tf.Mul"]}, "are left")],
)
def test_a_wrong_rule_fails(factor, options, word):
    with pytest.raises(AssertionError, match=word):
        assert_repairs(NEGATION, negation_by(factor), **options)


def test_a_rule_that_never_settles_fails():
    @rule("padded", "tf.Neg")
    def padded(node, b):
        """Negate, after a step that changes nothing."""
        return b.op("tf.Neg", b.op("tf.Maximum", node.inputs[0], node.inputs[0]))

    with pytest.raises(AssertionError, match="a second repair"):
        assert_repairs(NEGATION, padded)


def test_declining_needs_the_reason():
    assert_declines(NEGATION, negation_by(None), because="no factor")
    with pytest.raises(AssertionError, match="is in none of"):
        assert_declines(NEGATION, negation_by(None), because="--shape")
    with pytest.raises(AssertionError, match="fired"):
        assert_declines(NEGATION, negation_by(-1.0))
