"""Reductions by segment."""

from __future__ import annotations

import numpy as np

from surgery.ext import Decline, Node, RuleBuilder, Value, evaluate, rule

from .views import concat, gather, reshape, shape_of

_MOST_SEGMENTS = 256
_REDUCTIONS = {
    f"tf.{kind}{name}": f"tf.{name}"
    for kind in ("Segment", "UnsortedSegment")
    for name in ("Sum", "Prod", "Max", "Min")
}


@rule("reduce-each-segment", *_REDUCTIONS)
def reduce_each_segment(node: Node, b: RuleBuilder) -> Value:
    """Reduce constant segments one by one. Converters use them to work out the shapes of an einsum."""
    x, ids = node.inputs[0], node.inputs[1].constant()
    count, *row = shape_of(node.output)
    if not count or count > _MOST_SEGMENTS:
        raise Decline(f"it can be spelt out only for a fixed number of segments, up to {_MOST_SEGMENTS}")
    rows = x if ids.ndim == 1 else reshape(b, x, (ids.size, *row))
    parts = []
    for segment in range(count):
        members = np.flatnonzero(ids == segment)
        part = gather(b, rows, 0, members) if members.size else _empty_segment(node, b)
        parts.append(b.op(_REDUCTIONS[node.op], part, [0], keep_dims=True) if members.size > 1 else part)
    return concat(b, parts, 0)


def _empty_segment(node: Node, b: RuleBuilder) -> Value:
    """What the op gives for segment 0 when only segment 1 has a member."""
    arrays = [b.full([1], 0, node.output.dtype), np.array([1]), np.array(2)]
    neutral = (evaluate(node, arrays[: len(node.inputs)]) or [])[0][0]
    return b.const(b.full((1, *node.output.static_shape()[1:]), neutral, node.output.dtype))
