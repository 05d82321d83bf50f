"""Reductions by segment."""

from __future__ import annotations

import numpy as np

from surgery.ext import Array, Decline, Node, RuleBuilder, Term, Value, evaluate, expand, product, rule

from ..order import Tier
from .views import concat, gather, reshape, shape_of, spread, warn_finite_only

_MOST_SEGMENTS = 256
_REDUCTIONS = {
    f"tf.{kind}{name}": f"tf.{name}"
    for kind in ("Segment", "UnsortedSegment")
    for name in ("Sum", "Prod", "Max", "Min")
}


@rule("reduce-each-segment", *_REDUCTIONS)
def reduce_each_segment(node: Node, b: RuleBuilder) -> Value | None:
    """Reduce by segment: constant segments one by one, and any others through a mask of each one's members."""
    x, ids = node.inputs[0], node.inputs[1].const
    if ids is None:
        return None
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
    return b.const(b.full((1, *node.output.static_shape()[1:]), _of_no_members(node).item(), node.output.dtype))


def _of_no_members(node: Node) -> Array:
    """What the op gives for segment 0 when only segment 1 has a member."""
    arrays = [np.zeros(1, node.output.dtype), np.array([1]), np.array(2)]
    return np.asarray((evaluate(node, arrays[: len(node.inputs)]) or [])[0][0])


@rule("reduce-each-segment", *(op for op in _REDUCTIONS if "Unsorted" in op), priority=Tier.SECOND_CHOICE)
def reduce_through_masks(node: Node, b: RuleBuilder) -> Value:
    x, ids, count = node.inputs
    members, row = product(shape_of(ids)), shape_of(x)[ids.static_rank() :]
    rows = reshape(b, x, (members, product(row)))
    segments = b.op("tf.Range", b.const(0), b.cast(b.reshape(count, []), "int32"), b.const(1))
    numbers = Term(b, spread(b, b.cast(segments, "float32"), 0, 2))
    listed = reshape(b, b.cast(ids, "float32"), [members])
    if node.op == "tf.UnsortedSegmentSum" and x.dtype == "float32":
        if x.const is None:
            warn_finite_only(b, "a sum by segment")
        reduced = numbers.matches(listed).op("MatMul", rows).value
    else:
        is_member = b.op("tf.ExpandDims", numbers.op("Equal", listed).value, -1)
        chosen = b.op("tf.SelectV2", is_member, b.op("tf.ExpandDims", rows, 0), _of_no_members(node))
        reduced = b.op(_REDUCTIONS[node.op], chosen, [1])
    return reshape(b, reduced, (shape_of(node.output)[0], *row))


@rule("reduce-each-segment", "tf.SegmentSum", priority=Tier.FUSION)
def sum_segments_that_may_be_empty(node: Node, b: RuleBuilder) -> list[Value] | None:
    """SEGMENT_SUM fails at run time if the ids skip a number, which TensorFlow allows."""
    ids = node.inputs[1].const
    is_safe = "SEGMENT_SUM" in node.source[0] or (ids is not None and np.diff(ids, prepend=-1).max(initial=0) <= 1)
    return None if is_safe or not b.has("tfl.SEGMENT_SUM") else expand(node, b)
