"""Ops that leave their operand as it is, and pairs that are one op."""

from __future__ import annotations

from functools import partial

import numpy as np

from surgery.ext import (
    FLOATS,
    INTEGERS,
    Context,
    Model,
    Node,
    Phase,
    Role,
    RuleBuilder,
    Value,
    graph_pass,
    numpy_dtype,
    rule,
    stored_bytes,
)

from ..order import Simplify, Structure
from ..training.editing import keeping_order

simplify = partial(rule, "simplify", phase=Phase.SIMPLIFY)

_RESHAPES = ("tf.Reshape", "tf.Squeeze", "tf.ExpandDims")
# The operand that changes nothing, and whether it may come first.
_NEUTRAL = {
    "tf.Add": (0, True),
    "tf.Sub": (0, False),
    "tf.Mul": (1, True),
    "tf.RealDiv": (1, False),
    "tf.LogicalAnd": (True, True),
    "tf.LogicalOr": (False, True),
}


@simplify("tf.Identity", quantized=True, priority=Simplify.SHORTCUTS, role=Role.TIDIES)
def drop_identity(node: Node, b: RuleBuilder) -> Value:
    """Remove ops that change nothing, and merge pairs that are one op."""
    return node.inputs[0]


@graph_pass("simplify", Phase.STRUCTURE, priority=Structure.IDENTITIES, role=Role.TIDIES)
def drop_plain_identities(model: Model, context: Context) -> None:
    """A frozen graph has one for each weight. Those that keep nothing in order go at once, which is far quicker."""
    for graph in model.all_graphs() if model.dialect == "tf" else ():
        found, tied = graph.find("tf.Identity", ordered=True), keeping_order(graph)
        if plain := [node for node in found if len(node.inputs) == 1 and node not in tied]:
            graph.bypass({node.output: node.inputs[0] for node in plain})
            context.record(plain)


def broadcasts_into(small: Value, large: Value) -> bool:
    """Whether broadcasting the two together is sure to give the shape of `large`."""
    if small.shape == ():
        return True
    if small.shape is None or large.shape is None or len(small.shape) > len(large.shape):
        return False
    return all(
        size == 1 or (size is not None and size == other) for size, other in zip(small.shape[::-1], large.shape[::-1])
    )


def is_all(value: Value, number: float) -> bool:
    const = value.const
    if const is None or const.size == 0 or const.flat[0] != number:
        return False
    return stored_bytes(const) == const.itemsize or bool((const == number).all())


@simplify(*_NEUTRAL)
def drop_neutral_operand(node: Node, b: RuleBuilder) -> Value | None:
    neutral, commutes = _NEUTRAL[node.op]
    for x, other in (node.inputs, node.inputs[::-1])[: 1 + commutes]:
        if is_all(other, neutral) and broadcasts_into(other, x):
            return x
    return None


@simplify("tf.Select", "tf.SelectV2")
def decide_select(node: Node, b: RuleBuilder) -> Value | None:
    condition, then, otherwise = node.inputs
    for outcome, taken, other in ((True, then, otherwise), (False, otherwise, then)):
        same_shape = node.op == "tf.Select" or (broadcasts_into(other, taken) and broadcasts_into(condition, taken))
        if is_all(condition, outcome) and same_shape:
            return taken
    return None


@simplify("tf.Cast")
def shorten_casts(node: Node, b: RuleBuilder) -> Value | None:
    (x,) = node.inputs
    if x.dtype == node.output.dtype != "unknown":
        return x
    if x.node.op == "tf.Cast" and not x.node.is_quantized:
        origin = x.node.inputs[0]
        if origin.dtype == node.output.dtype and _holds_exactly(x.dtype, origin.dtype):
            return origin
    return None


def _holds_exactly(wide: str, narrow: str) -> bool:
    numeric = {*FLOATS, *INTEGERS, "bool"} - {"bfloat16"}
    if not {wide, narrow} <= numeric or (narrow in ("int64", "uint64") and wide in FLOATS):
        return False
    return bool(np.can_cast(numpy_dtype(narrow), numpy_dtype(wide), "safe"))


@simplify(*_RESHAPES, quantized=True)
def merge_reshapes(node: Node, b: RuleBuilder) -> Value | None:
    x, shape = node.inputs[0], node.output.shape
    if shape is None or shape.count(None) > 1 or 0 in shape:
        return None
    if x.type == node.output.type:
        return x
    if x.node.op not in _RESHAPES or x.node.inputs[0].type.quant != x.type.quant:
        return None
    origin = x.node.inputs[0]
    if origin.type == node.output.type:
        return origin
    # Squeeze and ExpandDims become a Reshape only where one is used already, since the target may lack it.
    if "tf.Reshape" in (node.op, x.node.op):
        return b.op("tf.Reshape", origin, [-1 if size is None else size for size in shape])
    return None


@simplify("tf.Slice", "tf.Tile", "tf.Pad", "tf.PadV2", "tf.MirrorPad", "tf.BroadcastTo", quantized=True)
def drop_whole_copy(node: Node, b: RuleBuilder) -> Value | None:
    x, argument = node.inputs[:2]
    if node.op == "tf.Tile":
        return x if is_all(argument, 1) else None
    if "Pad" in node.op:
        return x if is_all(argument, 0) else None
    return x if x.type.is_static and x.type == node.output.type else None


@simplify("tf.ConcatV2", quantized=True)
def drop_empty_parts(node: Node, b: RuleBuilder) -> Value | None:
    *parts, axis = node.inputs
    if axis.const is None:
        return None
    kept = [part for part in parts if not part.shape or part.shape[axis.const.item()] != 0] or parts[:1]
    if len(kept) == 1:
        return kept[0]
    return b.op("tf.ConcatV2", *kept, axis) if len(kept) < len(parts) else None


@simplify("tf.SplitV", quantized=True)
def drop_empty_splits(node: Node, b: RuleBuilder) -> list[Value] | None:
    """A Keras GRU splits off a part of size 0, and TFLite Micro refuses any tensor of that size."""
    axis = node["axis"][0] if isinstance(node["axis"], list) else node["axis"]
    sizes = [value.shape[axis] if value.shape else None for value in node.outputs]
    empty = [value for value, size in zip(node.outputs, sizes) if size == 0]
    if not empty or None in sizes or not any(sizes) or not all(value.type.is_static for value in empty):
        return None
    kept = [size for size in sizes if size]
    parts = iter(
        node.inputs[:1] if len(kept) == 1 else b.emit(node.op, node.inputs[0], kept, axis, num_split=len(kept))
    )
    return [b.const(np.zeros(v.static_shape()), v.type) if v in empty else next(parts) for v in node.outputs]
