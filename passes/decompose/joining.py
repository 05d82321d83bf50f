"""Joining and padding."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from surgery.ext import FLOATS, Decline, Node, RuleBuilder, Term, Value, rule

from ..order import Tier
from .broadcasting import broadcast_to
from .terms import NUMBERS
from .views import along, around, concat, gather, pad, reshape, shape_of, size_of, with_size, zero_like

_MOST_PARTS = 10  # TFLite Micro's limit


def _parts(node: Node) -> tuple[list[Value], int]:
    return list(node.inputs[:-1]), int(np.ravel(node["axis"])[0]) % node.output.static_rank()


@rule("pack-to-concat", "tf.Pack", quantized=True)
def pack_to_concat(node: Node, b: RuleBuilder) -> Value:
    """Give each operand the new axis, and concatenate along it."""
    axis = node["axis"] % node.output.static_rank()
    shape = shape_of(node.output)
    if len(shape) > 4:
        outer, _, inner = around(shape, axis)
        return reshape(b, concat(b, [reshape(b, x, (outer, inner)) for x in node.inputs], 1), shape)
    return concat(b, [b.op("tf.ExpandDims", x, axis) for x in node.inputs], axis)


@rule("concat-in-groups", "tf.ConcatV2", quantized=True)
def concat_in_groups(node: Node, b: RuleBuilder) -> Value | None:
    """Concatenate at most ten operands at a time, and none that is empty."""
    parts, axis = _parts(node)
    if 1 < len(parts) <= _MOST_PARTS and all(shape_of(part)[axis] != 0 for part in parts):
        return None
    while len(parts) > _MOST_PARTS:
        parts = [concat(b, parts[first : first + _MOST_PARTS], axis) for first in range(0, len(parts), _MOST_PARTS)]
    return concat(b, parts, axis)


@rule("merge-axes", "tf.ConcatV2", quantized=True)
def concat_in_three_axes(node: Node, b: RuleBuilder) -> Value | None:
    parts, axis = _parts(node)
    if node.output.static_rank() <= 4 or not b.has("tf.ConcatV2"):
        return None
    joined = concat(b, [reshape(b, part, around(shape_of(part), axis)) for part in parts], 1)
    return reshape(b, joined, shape_of(node.output))


@rule("concat-to-sum", "tf.ConcatV2", priority=Tier.SECOND_CHOICE)
def concat_to_sum(node: Node, b: RuleBuilder) -> Value | None:
    """Concatenate by padding each operand to the full size and adding them up."""
    parts, axis = _parts(node)
    if b.has("tf.ConcatV2") or node.output.dtype not in NUMBERS:
        return None
    ends = list(accumulate(size_of(part, axis) for part in parts))
    margins = [(end - size_of(part, axis), ends[-1] - end) for part, end in zip(parts, ends)]
    first, *others = (Term(b, pad(b, part, {axis: margin})) for part, margin in zip(parts, margins))
    return sum(others, first).value


def _margins(node: Node) -> dict[int, tuple[int, int]]:
    return {axis: (before, after) for axis, (before, after) in enumerate(node["paddings"]) if before or after}


def _filler(node: Node, b: RuleBuilder) -> Value:
    return reshape(b, node.inputs[2], []) if node.op == "tf.PadV2" else zero_like(b, node.inputs[0])


@rule("exchange-pads", "tf.Pad", "tf.PadV2", quantized=True)
def exchange_pads(node: Node, b: RuleBuilder) -> Value | None:
    """Turn padding with zeros into padding with a value, or the reverse."""
    x, amounts = node.inputs[:2]
    if node.op == "tf.Pad":
        op = "tfl.PADV2" if b.has("tfl.PADV2") else "tf.PadV2"  # the hub's op would be lowered back to PAD
        return b.op(op, x, amounts, zero_like(b, x)) if b.has(op) else None
    filler = node.inputs[2].const
    return b.op("tf.Pad", x, amounts) if filler is not None and filler == zero_like(b, x).const else None


def _pad_axis(b: RuleBuilder, x: Value, axis: int, margin: tuple[int, int], filler: Value | None) -> Value:
    return pad(b, x, {axis: margin}, filler)


@rule("merge-axes", "tf.Pad", "tf.PadV2", quantized=True)
def pad_axis_by_axis(node: Node, b: RuleBuilder) -> Value | None:
    x, _, *filler = node.inputs
    if x.static_rank() <= 4 or not b.has(node.op):
        return None
    for axis, margin in _margins(node).items():
        x = along(b, x, axis, _pad_axis, margin, filler[0] if filler else None)
    return x


@rule("pad-to-concat", "tf.Pad", "tf.PadV2", quantized=True, priority=Tier.SECOND_CHOICE)
def pad_to_concat(node: Node, b: RuleBuilder) -> Value | None:
    """Pad by concatenating blocks of the value."""
    x, filler = node.inputs[0], _filler(node, b)
    if not b.has("tf.ConcatV2"):
        return None
    for axis, margin in reversed(_margins(node).items()):
        before, after = (
            broadcast_to(b, filler, with_size(x.static_shape(), axis, size)) if size else None for size in margin
        )
        x = concat(b, [part for part in (before, x, after) if part], axis)
    return x


@rule("exchange-pads", "tf.PadV2", priority=Tier.THIRD_CHOICE)
def pad_then_add(node: Node, b: RuleBuilder) -> Value | None:
    x, filler = node.inputs[0], _filler(node, b).constant()
    if x.dtype not in NUMBERS:
        return None
    margins = _margins(node)
    b.reserve([size_of(node.output, axis) for axis in margins], x.dtype)
    inside = b.full([size_of(x, axis) if axis in margins else 1 for axis in range(x.static_rank())], 0, x.dtype)
    border = np.pad(inside, node["paddings"], constant_values=filler)
    return (Term(b, pad(b, x, margins)) + border).value


@rule("pad-by-masking", "tf.Pad", priority=Tier.FOURTH_CHOICE)
def pad_by_masking(node: Node, b: RuleBuilder) -> Value | None:
    """Pad by repeating the edge, and multiplying the margins with zero."""
    x = node.inputs[0]
    if x.dtype not in FLOATS or b.has("tf.ConcatV2"):
        return None
    for axis, margin in _margins(node).items():
        size = size_of(x, axis)
        b.reserve([size + sum(margin)])
        longer = gather(b, x, axis, np.pad(np.arange(size), margin, "edge"))
        x = (Term(b, longer) * np.pad(np.ones(size), margin).reshape([-1] + [1] * (x.static_rank() - 1 - axis))).value
    return x


@rule("move-by-gather", "tf.MirrorPad", quantized=True)
def mirror_pad_to_gather(node: Node, b: RuleBuilder) -> Value:
    x = node.inputs[0]
    for axis, margin in _margins(node).items():
        size = size_of(x, axis)
        if max(margin) > size - (node["mode"] == "REFLECT"):
            raise Decline("its margins are wider than the data that they mirror")
        x = gather(b, x, axis, np.pad(b.arange(size), margin, node["mode"].lower()))
    return x
