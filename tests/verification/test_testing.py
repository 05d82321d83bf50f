"""`surgery.testing` must fail the tests of a rule that is wrong."""

import pytest

from surgery.errors import Decline
from surgery.rewrite import rule
from surgery.testing import assert_declines, assert_repairs, f32, one_op, op_counts

NEGATION = one_op("tfl.NEG", f32(2, 3))


def negation_by(factor):
    @rule("neg-to-mul", "tfl.NEG")
    def neg_to_mul(node, b):
        """Multiply instead."""
        if factor is None:
            raise Decline("there is no factor")
        return b.op("tfl.MUL", node.inputs[0], factor)

    return neg_to_mul


def test_a_right_rule_passes():
    repaired = assert_repairs(NEGATION, negation_by(-1.0), absent=["tfl.NEG"], present=["tfl.MUL"])
    assert op_counts(repaired) == {"tfl.MUL": 1}
    assert op_counts(NEGATION) == {"tfl.NEG": 1}


@pytest.mark.parametrize(
    ("factor", "options", "word"),
    [(-1.001, {}, "mismatch"), (None, {}, "there is no factor"), (-1.0, {"absent": ["tfl.MUL"]}, "are left")],
)
def test_a_wrong_rule_fails(factor, options, word):
    with pytest.raises(AssertionError, match=word):
        assert_repairs(NEGATION, negation_by(factor), **options)


def test_a_rule_that_never_settles_fails():
    @rule("thrice", "tfl.NEG")
    def thrice(node, b):
        """Negate three times."""
        return b.op("tfl.NEG", b.op("tfl.MUL", b.op("tfl.NEG", node.inputs[0]), -1.0))

    with pytest.raises(AssertionError, match="a second repair"):
        assert_repairs(NEGATION, thrice)


def test_declining_needs_the_reason():
    assert_declines(NEGATION, negation_by(None), because="no factor")
    with pytest.raises(AssertionError, match="is in none of"):
        assert_declines(NEGATION, negation_by(None), because="--shape")
    with pytest.raises(AssertionError, match="fired"):
        assert_declines(NEGATION, negation_by(-1.0))
