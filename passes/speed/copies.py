"""Slices and concatenations cost a call for each pixel and part, so the fewer the better."""

from __future__ import annotations

from itertools import accumulate

from surgery.ext import Node, RuleBuilder, Value

from .building import joined, joining_axis, reshaped, runs_of, shape_of, size_of

_MOST_JOINED = 5  # the operands of a CONCATENATION that XNNPACK takes


def merge_reshapes(node: Node, b: RuleBuilder) -> Value | None:
    x, shape = node.inputs[0], shape_of(node.output)
    while x.node.op == "tfl.RESHAPE" and not x.node.is_quantized:
        x = x.node.inputs[0]
    if x.shape == shape and shape.count(None) <= 1 and not node.output.is_output:
        return x
    return None if x is node.inputs[0] else reshaped(b, x, shape)


def slice_of_concatenation(node: Node, b: RuleBuilder) -> Value | None:
    """Slice(Concat(x, y))   =>   y"""
    source = node.inputs[0].node
    axis = joining_axis(source)
    if axis is None or node.output.is_output or node.output.rank != source.output.rank:
        return None
    runs, starts = runs_of(node), list(accumulate((size_of(part, axis) for part in source.inputs), initial=0))
    found = (x for x, start, end in zip(source.inputs, starts, starts[1:]) if runs == {axis: range(start, end)})
    return next((x for x in found if x.shape == node.output.shape), None)


def reuse_concatenation(node: Node, b: RuleBuilder) -> Value | None:
    """Concat(w, x, y, z), where there is a Concat(x, y, z)   =>   Concat(w, that)"""
    axis, parts = joining_axis(node), node.inputs
    for at, part in enumerate(parts if axis is not None and len(parts) > 2 else ()):
        for other, slot in part.uses:
            end = at + len(other.inputs)
            is_inside = slot == 0 and 1 < len(other.inputs) < len(parts) and other.inputs == parts[at:end]
            if is_inside and axis is not None and joining_axis(other) == axis:
                return joined(b, [*parts[:at], other.output, *parts[end:]], axis)
    return None


def nest_concatenation(node: Node, b: RuleBuilder) -> Value | None:
    """The shortest neighbours are joined first, since those are copied twice."""
    axis, parts = joining_axis(node), list(node.inputs)
    if axis is None or len(parts) <= _MOST_JOINED:
        return None
    while len(parts) > _MOST_JOINED:
        count = min(_MOST_JOINED, len(parts) - _MOST_JOINED + 1)
        ends = list(accumulate((size_of(part, axis) for part in parts), initial=0))
        lengths = [end - start for start, end in zip(ends, ends[count:])]
        at = lengths.index(min(lengths))
        parts[at : at + count] = [joined(b, parts[at : at + count], axis)]
    return joined(b, parts, axis)
