"""Bitwise ops in arithmetic, and in the two that TFLite has: exclusive or, and the shift to the right."""

from __future__ import annotations

from surgery.ext import Node, RuleBuilder, Term, Value, numpy_dtype, rule

_NARROW = ("int8", "uint8", "int16", "uint16", "int32")


def _shared_bits(x: Term, y: Term) -> Term:
    """x + y is twice what they share, plus what they do not. Halving first keeps the sum in range."""
    halves = [term.op("RightShift", 1) for term in (x, y)]
    upper = (halves[0] + halves[1] - halves[0].op("BitwiseXor", halves[1])).op("RightShift", 1)
    return upper * 2 + (x - halves[0] * 2) * (y - halves[1] * 2)


@rule("decompose", "tf.BitwiseAnd", "tf.BitwiseOr", "tf.Invert", "tf.LeftShift")
def bits_by_arithmetic(node: Node, b: RuleBuilder) -> Value | None:
    dtype = node.output.dtype
    if dtype not in _NARROW:
        return None
    x, *others = (Term(b, value).cast("int32") for value in node.inputs)
    if node.op == "tf.Invert":
        result = -1 - x
    elif node.op == "tf.LeftShift":
        count = others[0].clip(0, 8 * numpy_dtype(dtype).itemsize - 1).value
        result = x * b.op("tf.GatherV2", b.const(1 << b.arange(32)), count, 0)
    else:
        result = _shared_bits(x, others[0])
        result = result + x.op("BitwiseXor", others[0]) if node.op == "tf.BitwiseOr" else result
    return result.cast(dtype).value
