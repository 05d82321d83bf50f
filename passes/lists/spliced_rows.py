"""Older converters write a row into a list by cutting the tensor around it and joining the three parts.

The parts change size on every step, which a runtime with fixed shapes cannot have. The whole never does.
"""

from __future__ import annotations

from surgery.ext import Node, Phase, RuleBuilder, Value, rule

from ..simplify.integers import Element, trace
from .forms import overwritten

_TO_THE_END = Element(None, 0, -1)
_ZERO = Element(None)


@rule("dense-lists", "tf.ConcatV2", quantized=True, phase=Phase.SIMPLIFY)
def splice_to_update(node: Node, b: RuleBuilder) -> Value | None:
    """Concat(Slice(table, :i), row, Slice(table, i+1:))   =>   DynamicUpdateSlice(table, row, i)"""
    takes_changing_sizes = b.target.has("while") and b.target.dialect == "tfl"
    if len(node.inputs) != 4 or (takes_changing_sizes and not b.target.static_shapes):
        return None
    head, row, tail, axis = node.inputs
    if axis.ints() != [0] or head.node.op != "tf.Slice" or tail.node.op != "tf.Slice" or not row.shape:
        return None
    table, rank = head.node.inputs[0], len(row.shape)
    if tail.node.inputs[0] is not table or row.shape[0] != 1 or table.type.quant != row.type.quant:
        return None
    vectors = (*head.node.inputs[1:], *tail.node.inputs[1:])
    if any(vector.shape != (rank,) for vector in vectors):
        return None
    head_start, head_size, tail_start, tail_size = ([trace(vector, i) for i in range(rank)] for vector in vectors)
    position, rest = head_size[0], rank - 1
    if position.source is None or position.is_size or position.source.type.size != 1:
        return None
    if head_start != [_ZERO] * rank or tail_start != [position.plus(1), *[_ZERO] * rest]:
        return None
    if head_size[1:] != [_TO_THE_END] * rest or tail_size != [_TO_THE_END] * rank:
        return None
    index = b.reshape(position.source, ())
    return overwritten(b, table, row, b.op("tf.Add", index, position.offset) if position.offset else index)
